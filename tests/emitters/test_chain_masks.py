"""A tile is skipped only where that gives what JAX gives, however the mask is spelled."""

import jax
import jax.numpy as jnp
import numpy as np

import xlab
from tests.emitters.chains import SLOW_ARITHMETIC, errors, f32, normal, slow_memory
from tests.emitters.check import PLACES
from tests.emitters.test_chain import chains_in, check

bf16 = jnp.bfloat16
SHORT_STEPS = {"dot_general.2": {"tile": "64x32x16", "parts": 1}}


def scores(q, k):
    return jnp.dot(q, k.T, preferred_element_type=f32) / 4


def visible(q, k):
    """The first row sees nothing."""
    return jnp.arange(len(k)) < jnp.arange(len(q))[:, None]


def added(fill):
    def attend(q, k, v):
        return jax.nn.softmax(scores(q, k) + jnp.where(visible(q, k), 0, fill)).astype(bf16) @ v

    return attend


def skipping(compiled):
    return [bool(each.chain.mask_under(each.schedule)) for each in chains_in(compiled)]


def forced(function, arguments, tmp_path):
    card = slow_memory(tmp_path, multiprocessors=1, **SLOW_ARITHMETIC)
    return xlab.compile(xlab.trace(function, *arguments), xlab.Options(target=card, force_chains=True))


def test_an_added_fill_skips_tiles_in_the_gradient_too(tmp_path):
    def function(q, k, v):
        return jax.vjp(lambda k: added(-1e4)(q, k, v), k)[1](q)

    arguments = normal(0, bf16, *[(272, 16)] * 3)
    compiled = forced(function, arguments, tmp_path)
    assert skipping(compiled) == [True] * 2
    for place in PLACES:
        assert max(errors(compiled.run(*map(np.asarray, arguments), on=place), function, arguments)) < 4e-3


def test_a_product_that_outweighs_an_added_fill_is_not_skipped(tmp_path):
    q, k, v = normal(0, bf16, *[(200, 16)] * 3)
    arguments = q, k.at[199].set(q[9] * 2.0**31), v
    wanted = np.asarray(added(-1e9)(*arguments), f32)
    np.testing.assert_array_equal(wanted[9], v[199])
    compiled = forced(added(-1e9), arguments, tmp_path)
    assert skipping(compiled) == [True]
    for place in PLACES:
        got = np.asarray(compiled.run(*map(np.asarray, arguments), on=place), f32)
        np.testing.assert_allclose(got[64:], wanted[64:], atol=0.02)
        np.testing.assert_array_equal(got[9], v[199])


def test_dropout_after_a_mask_skips_tiles_and_keeps_the_nan_of_an_empty_row(tmp_path):
    def attend(q, k, v):
        weights = jax.nn.softmax(jnp.where(visible(q, k), scores(q, k), -jnp.inf))
        is_kept = (jnp.arange(len(k)) + jnp.arange(len(q))[:, None]) % 300 > 250
        return jnp.where(is_kept | visible(q, k), weights, 0).astype(bf16) @ v

    arguments = normal(0, bf16, (20, 16), (272, 16), (272, 16))
    assert np.isnan(np.asarray(attend(*arguments), f32)[0]).all()
    assert skipping(check(attend, arguments, tmp_path, tuning=SHORT_STEPS)) == [True]


def test_an_added_array_hides_tiles_and_still_counts_as_a_bias(tmp_path):
    def attend(q, k, v, mask):
        return (
            jax.nn.softmax(jnp.einsum("hid,hjd->hij", q, k, preferred_element_type=f32) / 4 + mask).astype(
                bf16
            )
            @ v
        )

    q, k, v, bias = normal(0, bf16, (4, 64, 16), (4, 272, 16), (4, 272, 16), (64, 272))
    lowest = jnp.finfo(bf16).min
    mask = jnp.where(jnp.arange(272) < 140, bias * (jnp.arange(272) > 130), lowest).at[3].set(lowest)
    (plan,) = chains_in(check(attend, [q, k, v, mask], tmp_path, tuning=SHORT_STEPS))
    assert plan.chain.mask_under(plan.schedule).is_zero
    assert plan.launches[0].blocks == plan.schedule.steps, "one head's tiles are classified"


def test_the_gap_between_a_window_and_the_first_tokens_is_skipped(tmp_path):
    def attend(q, k, v):
        i, j = jnp.arange(len(q))[:, None], jnp.arange(len(k))
        is_seen = ((abs(i + 430 - j) < 20) | (j < 3)) & (i != 70)
        return jax.nn.softmax(jnp.where(is_seen, scores(q, k), -1e30)).astype(bf16) @ v

    q, k, v = normal(0, bf16, (80, 16), (520, 16), (520, 16))
    compiled = check(attend, [q, k, v], tmp_path, tuning=SHORT_STEPS)
    (plan,) = chains_in(compiled)
    assert plan.chain.skips_gaps(plan.schedule)
    rows = np.asarray(compiled.run(*map(np.asarray, (q, k, v.at[200].set(np.nan)))), f32)
    assert np.isnan(rows[[0, 70], 0]).tolist() == [False, True], "only an empty row's block reads the gap"


def test_a_mask_is_computed_in_the_kernel_from_small_arrays_that_take_long():
    def attend(q, k, v, keys):
        for _ in range(30):
            keys = keys * 747796405 ^ keys >> 7
        return jax.nn.softmax(jnp.where(keys[:, None] ^ keys > 9, scores(q, k), -1e30)).astype(bf16) @ v

    shapes = *[jax.ShapeDtypeStruct((8192, 64), bf16)] * 3, jax.ShapeDtypeStruct((8192,), "uint32")
    assert xlab.compile(xlab.trace(attend, *shapes)).buffers.scratch_bytes < 8192**2 / 8
