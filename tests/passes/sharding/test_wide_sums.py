"""A sum that is split between devices is rounded once, as it is on one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xlab
from tests.passes.sharding.small_mesh import on

#: The first half adds up to what 16 bits cannot hold, and the halves all but cancel.
ROW = np.pad(np.array([2048, 1, -2048], np.float32), (30, 31))
ONES = np.ones((64, 8), np.float32)
SUMS = {
    "dot": lambda x, w: x @ w,
    "algorithm": lambda x, w: lax.dot(x.astype("f"), w.astype("f"), precision="BF16_BF16_BF16"),
    "convolution": lambda x, w: lax.conv(x[:, :, None], w.T[:, :, None], (1,), "VALID"),
    "reduce": lambda x, w: lax.reduce(x, x.dtype.type(0), lax.add, (1,)),
    "initial value": lambda x, w: lax.reduce(jnp.maximum(x, 0), x.dtype.type(-2048), lax.add, (1,)),
    "scatter": lambda x, w: jnp.zeros(1, x.dtype).at[(w[:, 0] - 1).astype(int)].add(x[0]),
}


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("name", SUMS)
def test_parts_that_cancel(name, dtype):
    x, w = np.tile(ROW, (8, 1)).astype(dtype), ONES.astype(dtype)
    c = xlab.explore(jax.jit(SUMS[name], in_shardings=(on(None, "a"), on("a")), out_shardings=on()), x, w)
    assert any(row["rule"] == "partial_result" for row in c.rows("collectives"))
    found = c.run(x, w, on="simulator") if dtype == jnp.bfloat16 else xlab.evaluate(c.steps[-1].after, x, w)
    assert (found.astype("f") == 1).all()


def test_a_large_total_is_rounded_before_it_is_gathered():
    x = np.tile(np.pad(ROW, (2016, 2016)), (2048, 1)).astype(jnp.bfloat16)
    w = np.ones((4096, 1024), jnp.bfloat16)
    both = ("a", "b")
    c = xlab.explore(jax.jit(jnp.matmul, in_shardings=(on(None, both), on(both)), out_shardings=on()), x, w)
    moved = [(row["kind"], row["bytes"]) for row in c.rows("collectives")]
    assert moved == [("reduce-scatter", 512 * 1024 * 4), ("all-gather", 2048 * 1024 * 2)]
    assert (xlab.evaluate(c.steps[-1].after, x, w).astype("f") == 1).all()


@pytest.mark.parametrize("function", [lambda x: x.max(0), lambda x: x[np.arange(4) * 19]])
def test_what_does_not_round_crosses_narrow(function):
    x = ONES.astype(jnp.bfloat16)
    options = xlab.Options(enable_fast_min_max=True)  # To keep a NaN, a maximum would cross as integers.
    c = xlab.explore(jax.jit(function, in_shardings=on("a"), out_shardings=on()), x, options=options)
    assert [row["bytes"] for row in c.rows("collectives")] == [function(x).nbytes]
