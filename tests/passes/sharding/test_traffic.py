"""Programs that a gather would get right too, but at many times the bytes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax

import xlab
from tests.passes.sharding.small_mesh import MESH, evaluate, on


def moved(function, *arguments, **options):
    """Each argument is its sizes and its spec. The result is checked against the whole program's."""
    arrays = [np.random.default_rng(0).integers(-3, 4, sizes).astype("f") for sizes, _ in arguments]
    jitted = jax.jit(function, in_shardings=tuple(on(*spec) for _, spec in arguments))
    c = xlab.explore(jitted, *arrays, options=xlab.Options(**options))
    np.testing.assert_equal(evaluate(c, *arrays), xlab.evaluate(c.steps[0].before, *arrays))
    assert all(row["rule"] != "not_logged" for row in c.rows("collectives"))
    return sorted((row["kind"], row["bytes"] // 4) for row in c.rows("collectives"))


def test_a_roll_sends_only_the_edges():
    assert moved(lambda x: jnp.roll(x, 1), ((64,), [("a", "b")])) == [("collective-permute", 1)] * 2


@pytest.mark.parametrize(
    ("spec", "groups", "most"), [(["a"], 4, 36), ([None, "a"], 1, 144), ([None] * 3 + ["a"], 4, 0)]
)
def test_a_filters_gradient_gathers_no_image(spec, groups, most):
    def loss(w, x):
        numbers = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(
            x, w, (1, 1), "SAME", dimension_numbers=numbers, feature_group_count=groups
        )
        return (y * y).sum()

    found = moved(jax.grad(loss), ((3, 3, 4 // groups, 4), spec if most == 0 else []), ((2, 32, 8, 4), spec))
    assert max((size for _, size in found), default=0) == most


@pytest.mark.parametrize(("strict_math", "count"), [(False, 1), (True, 3)])
def test_partial_sums_are_added_before_they_cross(strict_math, count):
    def function(x, w):
        return lax.with_sharding_constraint(x @ w, on()) + (x + 1) @ w - (w.T @ x.T).T

    arguments = ((4, 64), [None, "a"]), ((64, 2), ["a"])
    found = moved(function, *arguments, strict_math=strict_math, disable_hlo_passes="collective-combiner")
    assert found == [("all-reduce", 8)] * count


def test_a_total_that_does_not_divide_is_padded_and_scattered():
    def function(x):
        return lax.with_sharding_constraint(x.sum(0), on(("a", "b")))

    assert moved(function, ((64, 7), [("a", "b")])) == [("reduce-scatter", 2)]


@pytest.mark.parametrize(("shift", "expected"), [(0, ("reduce-scatter", 16)), (1, ("all-reduce", 32))])
def test_a_sum_of_which_each_device_keeps_its_own_part(shift, expected):
    def body(x):
        return lax.dynamic_slice_in_dim(lax.psum(x, "b"), (lax.axis_index("b") + shift) % 2 * 4, 4, 1)

    function = jax.shard_map(body, mesh=MESH, in_specs=P("b"), out_specs=P(None, "b"))
    assert moved(function, ((8, 8), ["b"])) == [expected]


@pytest.mark.parametrize("spec", [["a", "b"], [("a", "b")]])
def test_arrays_stay_split_along_a_shard_maps_automatic_axes(spec):
    def body(x):
        return lax.psum(x * 2, "a")

    function = jax.shard_map(body, mesh=MESH, in_specs=P("a"), out_specs=P(), axis_names={"a"})
    assert moved(function, ((8, 8), spec)) == [("all-reduce", 16)]


def test_an_array_does_not_stay_split_along_a_manual_axis():
    def body(x):
        return x * lax.axis_index("a")

    function = jax.shard_map(body, mesh=MESH, in_specs=P(), out_specs=P("a"), axis_names={"a"})
    assert moved(function, ((8, 8), ["b", "a"])) == [("all-gather", 32)]
