"""Readers that would need a product whole are written so that they join its chain."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlab
from tests.emitters.chains import f32, normal, slow_memory
from tests.emitters.check import PLACES

bf16 = jnp.bfloat16


def scores(x, y):
    return jnp.dot(x, y.T, preferred_element_type=f32)


@pytest.mark.parametrize(
    ("find", "rows", "columns", "off"),
    [(jnp.argmin, 70, 300, ()), (jnp.argmax, 5, 1100, ()), (jnp.argmin, 70, 300, ("running-maximum",))],
)
def test_an_argmin_gives_the_first_extreme_or_the_first_nan(find, rows, columns, off, tmp_path):
    def position(x, y, bias):
        return find((scores(x, y) + bias).astype(bf16), 1)

    x, y = (jnp.round(each) for each in normal(0, bf16, (rows, 16), (columns, 16)))  # Many are equal.
    bias = np.zeros((rows, columns), np.float32)
    bias[0, [200, 290]], bias[1], bias[2], bias[3, [140, 280]] = np.nan, np.inf, -np.inf, (-np.inf, np.inf)
    options = xlab.Options(target=slow_memory(tmp_path), disable_hlo_passes=off)
    compiled = xlab.compile(xlab.trace(position, x, y, bias), options)
    (kernel,) = compiled.kernels
    assert (len(kernel.plan.chain.loops), kernel.plan.schedule.parts > 1) == (1 + len(off), rows == 5)
    for place in PLACES:
        np.testing.assert_array_equal(
            compiled.run(*map(np.asarray, (x, y)), bias, on=place), position(x, y, bias)
        )


def test_a_reducer_that_keeps_the_last_extreme_is_left_alone(tmp_path):
    def last(x, y):
        def keep(a, b):
            wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] > b[1]))
            return jax.lax.select(wins, a[0], b[0]), jax.lax.select(wins, a[1], b[1])

        s = scores(x, y)
        return jax.lax.reduce((s, jax.lax.broadcasted_iota("int32", s.shape, 1)), (-jnp.inf, 0), keep, [1])[1]

    module = xlab.trace(last, *normal(0, bf16, (70, 16), (300, 16)))
    compiled = xlab.compile(module, xlab.Options(target=slow_memory(tmp_path)))
    assert all(each.emitter != "chain" for each in compiled.kernels)


def test_predicates_are_counted_in_the_chain():
    def counts(x, y):
        is_near = scores(x, y) > 9
        return is_near.sum(1), is_near.any(1), (~is_near).all(1)

    arguments = [jnp.round(each) for each in normal(0, bf16, (70, 16), (300, 16))]
    compiled = xlab.compile(xlab.trace(counts, *arguments), xlab.Options(force_chains=True))
    assert [each.emitter for each in compiled.kernels] == ["chain"]
    for got, wanted in zip(compiled.run(*map(np.asarray, arguments)), counts(*arguments), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_a_loss_over_rows_and_columns_folds_each_row_in_the_chain(tmp_path):
    def loss(x, y):
        return jnp.tanh(scores(x, y) + 3).sum()

    arguments = normal(0, bf16, (70, 16), (300, 16))
    compiled = xlab.compile(xlab.trace(loss, *arguments), xlab.Options(target=slow_memory(tmp_path)))
    assert compiled.kernels[0].emitter == "chain"
    np.testing.assert_allclose(compiled.run(*map(np.asarray, arguments)), loss(*arguments), rtol=1e-5)


def test_strict_math_keeps_a_row_s_division():
    arguments = normal(0, bf16, (40, 16), (70, 16))
    options = xlab.Options(force_chains=True, strict_math=True)
    c = xlab.explore(lambda x, y: jax.nn.softmax(x @ y.T) @ y, *arguments, options=options)
    assert not next(each for each in c.steps if each.name == "chain-preparation").changed
