"""Plans for the kernels that a training step is full of, at sizes where a poor one costs much."""

import jax
import jax.numpy as jnp
import pytest

import xlab
from xlab.emitters.chain.passes.block_order import _band
from xlab.tuning.stream_probes import streams


def plans(function, *shapes):
    module = xlab.trace(function, *(jax.ShapeDtypeStruct(each, "bfloat16") for each in shapes))
    return [each.plan for each in xlab.compile(module, xlab.Options(target="h100")).kernels]


@pytest.fixture(scope="module")
def attention_gradient():
    def step(q, k, v, cotangent):
        def attend(*qkv):
            return jax.nn.dot_product_attention(*qkv, is_causal=True)

        dq, dk, dv = jax.vjp(attend, q, k, v)[1](cotangent)
        return [jnp.split(each.astype("float32"), 2, -1) for each in (dq, dk)], dv

    queries, keys = (2, 4096, 12, 128), (2, 4096, 3, 128)
    return [each for each in plans(step, queries, keys, keys, queries) if each.emitter == "chain"]


def test_a_band_is_widened_beyond_the_cache_to_balance_a_causal_mask(attention_gradient):
    (chain,) = (each.chain for each in attention_gradient if each.chain.space.outer)
    assert (_band(chain, 6, balanced=1), _band(chain, 6, balanced=8)) == (1, 6)


def test_a_chain_leaves_widening_to_the_kernel_that_reads_its_result(attention_gradient):
    written = (x for each in attention_gradient for x in each.chain.outputs if len(x.axes) == 2)
    assert {each.type.name for each in written} == {"bf16"}


def test_a_row_kernel_that_stays_has_registers_for_all_its_loads():
    few, many = (
        xlab.compile(xlab.parse(streams(6144, 1536, inputs, centred=True, results="whole columns")))
        .kernels[0]
        .plan
        for inputs in (1, 3)
    )
    assert few.groups.per_block == many.groups.per_block == 1
    assert many.registers - few.registers >= 2 * 8 + 2 * 2, (
        "two more arrays, of two vectors and an address each"
    )


@pytest.mark.parametrize(("inputs", "resident", "blocks"), [(1, None, 528), (3, 2, 264), (7, 1, 132)])
def test_a_column_kernel_has_only_the_blocks_that_its_registers_allow(inputs, resident, blocks):
    (kernel,) = xlab.compile(xlab.parse(streams(67584, 256, inputs, scaled=True, results="columns"))).kernels
    assert (kernel.plan.launches[0].resident, kernel.plan.launches[0].blocks) == (resident, blocks)


@pytest.mark.parametrize(("side", "stride", "scatters"), [(3, 2, False), (3, 1, False), (5, 1, True)])
def test_poolings_gradient_scatters_only_where_many_windows_overlap(side, stride, scatters):
    def pooled(x):
        return jax.lax.reduce_window(
            x, -jnp.inf, jax.lax.max, (1, side, side, 1), (1, stride, stride, 1), "SAME"
        ).sum()

    assert any(each.emitter == "scatter" for each in plans(jax.grad(pooled), (8, 40, 40, 32))) == scatters
