"""Chain kernels compute what the plain formula does. Each runs on the GPU too, where there is one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlab
from tests.emitters.chains import (
    SLOW_ARITHMETIC,
    attention,
    errors,
    normal,
    random_attention,
    slow_memory,
    with_gradients,
)
from tests.emitters.check import PLACES
from xlab.runtime.card import why_no_gpu

bf16, f32 = jnp.bfloat16, jnp.float32


def chains_in(compiled):
    return [each.plan for each in compiled.kernels if each.emitter == "chain"]


def check(function, arguments, folder, card="h100", places=PLACES, rates=None, **options):
    """No further from the result in f32 than twice what XLA is, or than a rounding to bf16."""
    options = xlab.Options(target=slow_memory(folder, card, **rates or {}), **options)
    compiled = xlab.compile(xlab.trace(function, *arguments), options)
    theirs = errors(jax.jit(function)(*arguments), function, arguments)
    for place in places:
        ours = errors(compiled.run(*map(np.asarray, arguments), on=place), function, arguments)
        np.testing.assert_array_less(ours, np.maximum(2 * np.array(theirs), 2**-9))
    return compiled


#: Those that the simulator is quick at. A GPU takes more.
SEEDS = (2, 4, 7, 9, 13, 15, 16) if why_no_gpu() else range(60)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_masks_scores_sizes_and_gradients(seed, tmp_path):
    function, arguments, card, _ = random_attention(seed)
    rates = SLOW_ARITHMETIC if seed % 2 else None
    compiled = check(function, arguments, tmp_path, card, PLACES[-1:], rates, force_chains=True)
    assert chains_in(compiled)


def padded(fill, lengths):
    q, k, v = normal(0, bf16, (1, 70, 1, 1, 16), (1, 400, 1, 16), (1, 400, 1, 16))
    function = attention("padded rows", "plain", "softmax", fill)
    return function, [q, k, v, jnp.array([lengths]), jnp.zeros((1, 400), jnp.int32)]


@pytest.mark.parametrize("fill", [-np.inf, -1e30, -1e9])
def test_a_wholly_masked_row_is_the_mean_of_all_values_or_nan(fill, tmp_path):
    function, arguments = padded(fill, 50)
    (plan,) = chains_in(compiled := check(function, arguments, tmp_path))
    assert plan.chain.mask_under(plan.schedule)
    last = np.asarray(compiled.run(*arguments, on="simulator"), np.float32)[0, -1, 0, 0]
    mean = np.asarray(arguments[2], np.float32).mean((0, 1, 2))
    np.testing.assert_allclose(last, mean if np.isfinite(fill) else np.full(16, np.nan), atol=2e-3)


def test_strict_math_keeps_a_loop_for_each_fold(tmp_path):
    (plan,) = chains_in(check(*padded(-1e30, 60), tmp_path, strict_math=True))
    assert len(plan.chain.loops) == 3 and not plan.chain.mask


def scores(q, k):
    return jnp.einsum("hqd,hkd->hqk", q, k, preferred_element_type=f32) * 0.2


def biased(q, k, v, bias):
    return jax.nn.softmax(scores(q, k) + bias).astype(bf16) @ v


def dropped(q, k, v, keep):
    return jnp.where(keep, jax.nn.softmax(scores(q, k)) / 0.9, 0).astype(bf16) @ v


@pytest.mark.parametrize("function", [biased, dropped])
def test_the_copy_engine_fetches_a_bias_or_a_dropout_mask_in_the_gradient_too(function, tmp_path):
    q, k, v, side = normal(1, bf16, (1, 64, 16), (1, 272, 16), (1, 272, 16), (1, 64, 272))

    def both(q, k, v, side):
        y, back = jax.vjp(lambda *qkv: function(*qkv, side), q, k, v)
        return y, *back(y)

    plans = chains_in(check(both, [q, k, v, side if function is biased else side > -1], tmp_path))
    assert any(each.schedule.engine_reads for each in plans)


def test_threads_end_their_reads_before_the_copy_engine_may_overwrite_a_tile():
    """The simulator cannot see this race, in which a GPU gave one row in a hundred another tile's bias."""
    shapes = (jax.ShapeDtypeStruct(each, bf16) for each in ((8192, 128), (8192, 128), (8192,)))
    c = xlab.explore(lambda x, y, bias: (x @ y.T + bias).argmin(1), *shapes)
    c = c.what_if(tuning={c.kernels[-1]: {"tile": "128x64x128"}})  # A step's bias is then one whole line.
    releases = [
        x for x in str(c.kernels[-1].steps[-1].after).splitlines() if "arrive(" in x and "_empty" in x
    ]
    assert {("(c_" in each, "fence=True" in each) for each in releases} == {(True, True), (False, False)}


def test_f32_weights_meet_bf16_values_with_more_bits_than_tf32_and_keep_an_infinity(tmp_path):
    def weighted(q, k, v):
        return jnp.exp(scores(q, k)) @ v.astype(f32)

    q, k, v = normal(2, bf16, (1, 64, 16), (1, 272, 16), (1, 272, 16))
    q, v = q.at[0, 0].set(k[0, 0] * 64), abs(v) + 1
    compiled = xlab.compile(xlab.trace(weighted, q, k, v), xlab.Options(target=slow_memory(tmp_path)))
    assert [each.emitter for each in compiled.kernels] == ["chain"]
    wanted = weighted(q, k, v)
    assert np.isposinf(wanted[0, 0]).all()
    for place in PLACES:
        np.testing.assert_allclose(compiled.run(*map(np.asarray, (q, k, v)), on=place), wanted, rtol=2e-5)


def normalized(x, w, residual, gain):
    y = (x @ w + residual).astype(f32)
    return (y * jax.lax.rsqrt((y * y).mean(-1, keepdims=True))).astype(bf16) * gain


def divided_last(q, k, v):
    s = scores(q, k)
    e = jnp.exp(s - (top := s.max(-1, keepdims=True)))
    total = e.sum(-1, keepdims=True)
    return (jnp.matmul(e.astype(bf16), v, preferred_element_type=f32) / total).astype(bf16), top + jnp.log(
        total
    )


ONE_KERNEL = {
    "norm": (normalized, [(700, 48), (48, 40), (700, 40), (40,)]),
    "layers": (lambda x, a, b: x + jax.nn.relu(x @ a) @ b, [(700, 48), (48, 48), (48, 48)]),
    "hidden layer": (lambda x, a, b: jnp.tanh(x @ a) @ b, [(90, 32), (32, 280), (280, 24)]),
    "nearest": (lambda x, y, c: (c - 2 * scores(x, y)).min(-1), [(1, 70, 24), (1, 300, 24), (300,)]),
    "few rows": (biased, [(1, 3, 16), (1, 1100, 16), (1, 1100, 16), (1100,)]),
    "divided last": (divided_last, [(1, 70, 16), (1, 300, 16), (1, 300, 16)]),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_other_chains(name, tmp_path):
    function, shapes = ONE_KERNEL[name]
    (plan,) = chains_in(check(function, normal(3, bf16, *shapes), tmp_path))
    assert (plan.schedule.parts > 1) == (name == "few rows")


def test_the_gradient_of_a_plain_sum_stores_no_scores(tmp_path):
    function = jax.grad(lambda *qkv: biased(*qkv, 0).astype(f32).sum(), (0, 1, 2))
    compiled = check(function, normal(4, bf16, (1, 64, 16), (1, 272, 16), (1, 272, 16)), tmp_path)
    assert len(chains_in(compiled)) == 2


def test_a_window_made_from_a_list_of_positions_is_known_before_the_run():
    def attend(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True, local_window_size=(255, 0))

    (plan,) = chains_in(xlab.compile(xlab.trace(attend, *[jax.ShapeDtypeStruct((1, 4096, 8, 64), bf16)] * 3)))
    assert plan.chain.mask and not plan.assumes


def test_65536_tokens_train_in_twice_the_memory_of_the_inputs_and_outputs():
    def attend(q, k, v, *_):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True)

    each = jax.ShapeDtypeStruct((1, 65536, 8, 64), bf16)
    compiled = xlab.compile(xlab.trace(with_gradients(attend), each, each, each, None, None, each))
    assert len(chains_in(compiled)) == 3
    scratch = compiled.buffers.scratch_bytes
    assert scratch < 8 * each.size * each.dtype.itemsize
