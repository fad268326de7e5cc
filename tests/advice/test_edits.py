"""An experiment's variant computes what the program does, wherever the change should leave results alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xlab
from xlab.advice import finding
from xlab.advice.edits import upstream
from xlab.advice.kinds import contention, copies, indexing, loops, promotion, transposes
from xlab.advice.program import Program
from xlab.frontend.jax.clock import time_under_xla

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(12, 10)).astype(np.float32), RANDOM.normal(size=(12, 5)).astype(np.float32)
LABELS = RANDOM.integers(0, 10, 12).astype(np.int32)
MANY = RANDOM.integers(0, 4, 2000).astype(np.int32)


@pytest.fixture
def variant(monkeypatch):
    """The variant of a kind's one suspect, whether or not it is faster at this size."""
    monkeypatch.setattr(finding.Pair, "saves_time", True)

    def of(kind, function, *arguments):
        c = xlab.explore(function, *arguments)
        (suspect,) = kind.suspects(Program(c, c.options, c._context.target, c._experiment))
        return suspect.test().variant.steps[0].before

    return of


def summed(x):
    return lax.scan(lambda total, row: (total + row @ X.T, jnp.tanh(row)), jnp.zeros(12), x)


def filled(x):
    return lax.fori_loop(0, 10, lambda i, out: out.at[:, i].set(x[:, i] / x[:, i].sum()), jnp.zeros_like(x))


def recurrent(x):
    return lax.scan(lambda h, row: (jnp.tanh(h + row), h), x[0], jnp.tile(x, (3, 1)))


SAME = {
    "strided gather": (indexing, lambda x: x[:, jnp.arange(1, 10, 2)], X),
    "reversed gather": (indexing, lambda x: x[np.arange(12)[::-3]], X),
    "grid gather": (indexing, lambda x: x[jnp.arange(2, 8)[None], jnp.arange(4)[:, None]], X),
    "moving gather": (indexing, lambda x, i: x[i + jnp.arange(4)], X, np.int32(3)),
    "scatter": (indexing, lambda x, y: x.at[:, jnp.arange(2, 7)].add(y), X, Y),
    "strided scatter": (indexing, lambda x, y: x.at[:, jnp.arange(9, 0, -2)].max(y), X, Y),
    "moving scatter": (indexing, lambda x, y, i: x.at[:, i + jnp.arange(5)].set(y), X, Y, np.int32(2)),
    "row gather": (indexing, lambda x, i: jnp.take_along_axis(x, i[:, None], 1), X, LABELS),
    "row scatter": (indexing, lambda x, i: x.at[jnp.arange(12), i].mul(3.0), X, LABELS),
    "diagonal scatter": (indexing, lambda x: x.at[jnp.arange(10), jnp.arange(10)].set(7.0), X[:10]),
    "mask scatter": (indexing, lambda x: x.at[jnp.triu_indices(12, m=10)].set(7.0), X),
    "mapped": (loops, lambda x: lax.map(jax.nn.softmax, x), X),
    "filled": (loops, filled, X),
    "summed": (loops, summed, X),
    "recurrent": (loops, recurrent, X),
    "counted": (contention, lambda i: jnp.bincount(i, length=4), MANY),
    "greatest": (contention, lambda x, i: jax.ops.segment_max(x, i, 4), np.resize(X, (2000, 3)), MANY),
}


@pytest.mark.parametrize("name", SAME)
def test_the_results_are_the_same(variant, name):
    kind, function, *arguments = SAME[name]
    module = variant(kind, function, *arguments)
    used = [module.entry.root, *upstream(module.entry, module.entry.root, lambda _: False)]
    assert kind is not indexing or not {"gather", "scatter"} & {x.opcode for x in used}
    wanted = jax.tree.leaves(jax.jit(function)(*arguments))
    for got, each in zip(jax.tree.leaves(xlab.evaluate(module, *arguments)), wanted, strict=True):
        np.testing.assert_allclose(got, each, rtol=1e-4, atol=1e-4)
    assert time_under_xla(module) > 0


def test_a_loop_that_sets_rows_is_told_to_set_them_all_at_once():
    assert "No trip needs the one before" in str(xlab.explore(filled, X).advice()[0])


def test_uneven_indices_are_no_slice():
    c = xlab.explore(lambda x: x[:, np.array([0, 1, 3, 4])], X)
    assert not list(indexing.suspects(Program(c, c.options, c._context.target, c._experiment)))


def test_rearranged_arguments_give_the_same_results(variant):
    module = variant(transposes, lambda x: jnp.cumsum(x.T, 1), X)
    np.testing.assert_allclose(xlab.evaluate(module, X.T), np.cumsum(X.T, 1), atol=1e-5)
    module = variant(copies, lambda x, y: jnp.concatenate([x, y], 1) * 2, X, Y)
    np.testing.assert_array_equal(xlab.evaluate(module, np.hstack([X, Y]), Y[0, :0]), 2 * np.hstack([X, Y]))


def test_the_narrow_variant_is_the_program_with_a_cast(variant):
    x = X.astype(jnp.bfloat16)
    got = xlab.evaluate(variant(promotion, lambda x, w: jnp.tanh(x * w).sum(1), x, X[0]), x, X[0])
    wanted = jnp.tanh(x * X[0].astype(jnp.bfloat16)).sum(1)
    assert got.dtype == wanted.dtype
    np.testing.assert_allclose(got.astype(np.float32), wanted.astype(np.float32), atol=0.05)
