"""What the pattern of a kernel's loads, stores and atomics does to its price."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlab
from xlab.cost.model import dispatch_us

X = jax.ShapeDtypeStruct((8192, 4096), jnp.float32)
INDEX, START = jax.ShapeDtypeStruct((2048,), jnp.int32), jax.ShapeDtypeStruct((), jnp.int32)


def compiled(function, *arguments):
    return xlab.explore(function, *arguments, options=xlab.Options(target="h100"))


@pytest.mark.parametrize(
    ("index", "same"),
    [
        (lambda _: jnp.arange(0, 4096, 2), slice(None, None, 2)),
        (lambda _: jnp.arange(2048)[::-1], slice(2048)),
        (lambda start: start + jnp.arange(2048), slice(2048)),
    ],
)
def test_a_gather_by_computed_indices_costs_what_its_slice_does(index, same):
    gather = compiled(lambda x, start: x[:, index(start)] * 2, X, START).predicted_us
    assert gather == pytest.approx(compiled(lambda x: x[:, same] * 2, X).predicted_us, rel=0.05)
    assert compiled(lambda x, index: x[:, index] * 2, X, INDEX).predicted_us > 2 * gather


def test_atomics_that_share_a_sector_are_one_request():
    known = compiled(lambda x: x.at[:, jnp.arange(2048)].add(1.0), X).kernels[-1]
    unknown = compiled(lambda x, index: x.at[:, index].add(1.0), X, INDEX).kernels[-1]
    assert known.predicted_us == pytest.approx(unknown.predicted_us / 2, rel=0.05)


def test_a_vector_may_take_two_loads_but_never_two_stores():
    (widening,) = compiled(lambda x: x.astype(jnp.float32), X.update(dtype=jnp.bfloat16)).kernels
    (narrowing,) = compiled(lambda x: x.astype(jnp.bfloat16), X).kernels
    assert (widening.plan.vector, narrowing.plan.vector) == (4, 8)


def test_threads_that_each_read_their_own_line_wait_for_the_cache():
    def sums(x):
        spread = jnp.broadcast_to(x, (4096, *x.shape)) + jnp.arange(4096.0)[:, None]
        return jax.lax.reduce_window(spread, 0.0, jax.lax.add, (1, 8), (1, 8), "VALID")

    (kernel,) = compiled(sums, jax.ShapeDtypeStruct((32768,), jnp.float32)).kernels
    # Each result takes two loads, and each of those a clock of 128 slots.
    assert (kernel.emitter, kernel.plan.work.operations) == ("loop", 4096**2 * 2 * 128)


def test_a_gather_says_what_its_price_assumes():
    (kernel,) = compiled(lambda x, index: x[index], X, INDEX).kernels
    assert "far apart" in kernel.plan.assumes


@pytest.mark.parametrize("depth", [12, 16, 24, 31])
def test_threads_do_not_each_loop_along_a_row_of_their_own(depth):
    points = jax.ShapeDtypeStruct((2000, depth), jnp.float32)
    (kernel,) = compiled(lambda x, y: jnp.abs(x[:, None] - y).sum(-1), points, points).kernels
    assert kernel.emitter == "row" and kernel.plan.work.cached_bytes <= 2000 * 2000 * 2 * depth * 4


def test_tiny_rows_share_larger_blocks_where_the_card_could_not_start_enough():
    def nearest(x, y):
        return jnp.abs(x[:, None] - y).sum(-1)

    x, y = (np.random.default_rng(n).standard_normal((n, 12), np.float32) for n in (601, 499))
    c = compiled(nearest, x, y)
    (launch,) = c.kernels[0].plan.launches
    assert launch.threads > 128 and c.predicted_us > dispatch_us(launch.blocks)
    np.testing.assert_allclose(c.run(x, y, on="simulator"), nearest(x, y), rtol=1e-5)
