"""A what-if of shardings or of the mesh is the program as it would have been traced that way."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding

import xlab
from benchmarks.programs.sharded import arg, draw, ring_matmul

P = jax.P


def traced(x=("data",), w=(None, "model"), out=("data",), **sizes):
    sizes = {"data": 2, "model": 4} | sizes
    on = AbstractMesh(tuple(sizes.values()), tuple(sizes), (AxisType.Auto,) * len(sizes))

    def layer(x, weights):
        h = jax.lax.with_sharding_constraint(
            jnp.tanh(x @ weights["w"]), NamedSharding(on, P("data", "model"))
        )
        return h @ weights["w"].T, h.sum()

    function = jax.jit(layer, out_shardings=(NamedSharding(on, P(*out)), NamedSharding(on, P())))
    return xlab.explore(function, arg(on, (16, 8), *x), {"w": arg(on, (8, 24), *w)})


def outline(c):
    collectives = sorted((row["kind"], row["axes"], row["bytes"]) for row in c.rows("collectives"))
    final = c.steps[-1].after.entry
    return collectives, [str(each.shape) for each in (*final.parameters, final.root)]


@pytest.fixture(scope="module")
def c():
    return traced()


@pytest.mark.parametrize(
    ("changes", "same"),
    [
        ({"shardings": {"x": P(None, ("data", "model"))}}, {"x": (None, ("data", "model"))}),
        ({"shardings": {"weights": "P('model')", 0: None}}, {"w": ("model",), "x": ()}),
        ({"shardings": {"result[0]": (None, "model")}}, {"out": (None, "model")}),
        ({"mesh": {"data": 4, "model": 3}}, {"data": 4, "model": 3}),
        ({"mesh": {"z": 2}, "shardings": {"x": P("z")}}, {"z": 2, "x": ("z",)}),
    ],
)
def test_it_is_what_tracing_would_give(c, changes, same):
    variant = c.what_if(**changes)
    assert outline(variant) == outline(traced(**same)) != outline(c)
    x, w = draw([jax.ShapeDtypeStruct(shape, "float32") for shape in ((16, 8), (8, 24))])
    got = xlab.evaluate(variant.steps[-1].after, x, w)[0]
    np.testing.assert_allclose(got, np.tanh(x @ w) @ w.T, atol=1e-4)


def test_an_axis_of_size_one_keeps_its_shardings(c):
    assert outline(traced(model=1).what_if(mesh={"model": 4})) == outline(c)


def test_a_program_with_no_mesh_can_be_given_one():
    plain = xlab.explore(lambda x: x.sum(), jax.ShapeDtypeStruct((16,), "float32"))
    (row,) = plain.what_if(mesh={"data": 4}, shardings={"x": P("data")}).rows("collectives")
    assert (row["kind"], row["axes"]) == ("all-reduce", ("data",))


def test_lists_of_devices_lie_on_one_axis():
    listed = xlab.explore(
        "x = f32[16,4] parameter(0), sharding={devices=[8,1]<=[8]}\nROOT y = f32[16,4] sine(x)"
    )
    assert outline(listed.what_if(mesh={"devices": 4}))[1] == ["f32[4,4]"] * 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shardings": {"y": P()}}, r"no argument or result 'y'; it has x, weights\['w'\], result\[0\]"),
        ({"shardings": {"x": P("batch")}}, "cannot shard x: the mesh has no axis 'batch'"),
        ({"shardings": {"x": ("data", "data")}}, "uses a mesh axis twice"),
        ({"shardings": {"x": P(None, None, "data")}}, "more entries than the array's 2 dimensions"),
        ({"shardings": {"x": "data"}}, "a sharding is a PartitionSpec"),
        ({"shardings": P("data")}, "shardings takes a dict"),
        ({"mesh": {"data": 0}}, "a positive size"),
        ({"mesh": {"data": 1 << 20}}, "the limit is"),
    ],
)
def test_a_wrong_change_is_refused(c, changes, message):
    with pytest.raises(xlab.InvalidInputError, match=message):
        c.what_if(**changes)


def test_a_shard_map_keeps_its_mesh():
    function, arguments = ring_matmul(1)
    with pytest.raises(xlab.InvalidInputError, match="traced for one mesh"):
        xlab.explore(function, *arguments).what_if(mesh={"model": 4})


def test_an_axis_may_have_a_colon_in_its_name():
    plain = xlab.explore(lambda x: x.reshape(-1), jax.ShapeDtypeStruct((3, 8), "float32"))
    (row,) = plain.what_if(mesh={"tp:0": 4}, shardings={"x": P(None, "tp:0")}).rows("collectives")
    assert row["axes"] == ("tp:0",)
