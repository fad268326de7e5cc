"""A chain's rules take a term to another scale, which may change no more than its last bits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlab
from tests.emitters.chains import f32, normal, slow_memory

bf16, f16, f8 = jnp.bfloat16, jnp.float16, jnp.float8_e4m3fn


def scores(q, k):
    return jnp.dot(q, k.T, preferred_element_type=f32)


def weights(q, k):
    return jax.nn.softmax(scores(q, k) / 100)


def product(p, v):
    return jnp.dot(p, v, preferred_element_type=f32)


def in_three_passes(q, k, v):
    return jnp.dot(weights(q, k), v.astype(f32), precision="BF16_BF16_F32_X3")


def with_its_rest(q, k, v):
    high = (p := weights(q, k)).astype(bf16)
    return product(high, v) + product((p - high).astype(bf16), v)


def quantised(q, k, v):
    return product(weights(q, k).astype(f8).astype(bf16), v)


def quantised_exponent(q, k, v):
    s = scores(q, k)
    return jnp.exp((s - s.max(1, keepdims=True)).astype(f8).astype(f32)).sum(1)


def scaled(q, k, v):
    return product((weights(q, k) * 1e5).astype(f16), v)


def divided(q, k, v):
    return product((weights(q, k) / (1e-5 + 0 * q[:, :1].astype(f32))).astype(f16), v)


def below_the_diagonal(s):
    """The first row is wholly masked."""
    return jnp.arange(s.shape[1]) < jnp.arange(s.shape[0])[:, None]


def with_where(q, k, v):
    s = scores(q, k)
    return product(jax.nn.softmax(s, where=below_the_diagonal(s)).astype(bf16), v)


def masked_after_the_exponential(q, k, v):
    s = scores(q, k) * 100
    top = s.max(1, keepdims=True, where=(on := below_the_diagonal(s)), initial=-jnp.inf)
    return jnp.where(on, jnp.exp(s - top), 0).sum(1)


def with_nan_in_a_masked_row(q, k, v):
    s = scores(q * jnp.where(jnp.arange(64) == 0, jnp.nan, 1).astype(bf16)[:, None], k)
    return product(jnp.where(below_the_diagonal(s), jax.nn.softmax(s), 0).astype(bf16), v)


def dropped_from_an_empty_row(q, k, v):
    """The first row keeps some of its NaN weights, and the second, which is as empty, keeps none."""
    s, row = scores(q, k), jnp.arange(len(q))[:, None]
    keep = (jnp.arange(len(k)) % 100 == 99) & (row != 1)
    return product(jnp.where(keep, jax.nn.softmax(jnp.where(row < 2, -jnp.inf, s / 100)), 0).astype(bf16), v)


def divided_after_the_mask(q, k, v):
    s = scores(q, k) / 100
    e = jnp.where(below_the_diagonal(s), jnp.exp(s - s.max(1, keepdims=True)), 0)
    return product((e / e.sum(1, keepdims=True)).astype(bf16), v)


def overflowing(q, k, v):
    s = scores(q, k)
    return jnp.exp(s - s.min(1, keepdims=True)).astype(f16).astype(f32).sum(1)


def chain_of(function, arguments, folder):
    c = xlab.explore(function, *arguments, options=xlab.Options(target=slow_memory(folder)))
    (kernel,) = (each for each in c.kernels if each.emitter == "chain")
    return c, kernel


@pytest.mark.parametrize(
    ("function", "dtype", "tolerance"),
    [
        (with_its_rest, bf16, 2e-5),
        (quantised, bf16, 1e-5),
        (quantised_exponent, bf16, 1e-5),
        (scaled, f16, 2e-4),
        (divided, f16, 2e-4),
        (overflowing, f16, 0),
        (with_where, bf16, 1e-2),
        (with_nan_in_a_masked_row, bf16, 1e-2),
        (masked_after_the_exponential, bf16, 1e-3),
        (dropped_from_an_empty_row, bf16, 1e-2),
        (divided_after_the_mask, bf16, 1e-2),
    ],
)
def test_a_term_keeps_its_scale_where_that_matters(function, dtype, tolerance, tmp_path):
    arguments = normal(0, dtype, (64, 16), (272, 16), (272, 16))
    c, _ = chain_of(function, arguments, tmp_path)
    wanted = function(*arguments)
    largest = np.abs(np.nan_to_num(wanted)).max()
    np.testing.assert_allclose(c.run(*arguments), wanted, rtol=0, atol=tolerance * largest)


def test_a_split_loop_knows_which_rows_kept_a_term(tmp_path):
    arguments = normal(0, bf16, (3, 16), (1100, 16), (1100, 16))
    c, kernel = chain_of(dropped_from_an_empty_row, arguments, tmp_path)
    assert kernel.plan.schedule.parts > 1
    np.testing.assert_allclose(c.run(*arguments), dropped_from_an_empty_row(*arguments), atol=1e-4)
    assert c.rows("steps")[-1]["bytes"] == c.rows("kernels")[0]["bytes"]


def test_a_product_in_three_passes_waits_for_its_weights(tmp_path):
    _, kernel = chain_of(in_three_passes, normal(0, bf16, (64, 16), (272, 16), (272, 16)), tmp_path)
    assert not any(fold.hero.other for fold in kernel.plan.chain.loops[0])


def test_f16_weights_with_dropout_keep_their_one_loop(tmp_path):
    def dropped(q, k, v, keep):
        return product((weights(q, k) * (keep / 0.9)).astype(f16), v)

    arguments = [*normal(0, f16, (64, 16), (272, 16), (272, 16)), np.ones((64, 272), bool)]
    assert len(chain_of(dropped, arguments, tmp_path)[1].plan.chain.loops) == 1
