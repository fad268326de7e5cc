"""Which collectives the partitioner makes, what it says of them, and what it leaves whole."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.sharding import AbstractMesh, AxisType

import xlab
from tests.frontend.dumps.samples import opened
from tests.passes.sharding.small_mesh import MESH, X, evaluate, explore, kinds, on
from xlab.cost.targets import TARGETS
from xlab.cost.topology import collective_us
from xlab.hlo.sharding.collectives import Collective
from xlab.hlo.sharding.mesh import Axis, Sharding
from xlab.hlo.sharding.text import named_axes, read_groups, read_named, read_shardings
from xlab.views import details


def test_every_spelling_is_the_same_sharding():
    meshes, expected = {"mesh": named_axes('"data"=2, "model"=4')}, Sharding(((), (Axis(1, 4),)))
    texts = [
        "{devices=[1,4,2]<=[2,4]T(1,0) last_tile_dim_replicate}",
        "{devices=[1,4,2]0,4,1,5,2,6,3,7 last_tile_dims={replicated}}",
        "{mesh['data'=2,'model'=4], [{}, {'model'}]}",
    ]
    assert {read_shardings(each, (2,))[0].sharding for each in texts} == {expected}
    assert read_named('#sdy.sharding<@mesh, [{?}, {"model"}]>', [2], meshes)[0][:2] == (expected, {0})
    groups = ["{{0,2},{1,3}}", "[2,2]<=[2,2]T(1,0)", "mesh['a'=2,'b'=2] {'a'}"]
    assert set(map(read_groups, groups)) == {((0, 2), (1, 3))}


@pytest.mark.parametrize(
    ("given", "wanted", "expected"),
    [
        ((), ("a", "b"), []),
        (("a", "b"), ("a",), [("all-gather", "b")]),
        (("a",), (None, "a"), [("all-to-all", "a")]),
        (("a", "b"), ("b", "a"), [("collective-permute", "a", "b")]),
    ],
)
def test_resharding(given, wanted, expected):
    c = explore(lambda x: x, given, out=on(*wanted))
    assert kinds(c) == expected
    np.testing.assert_array_equal(evaluate(c, X), X)


@pytest.mark.parametrize(("out", "kind"), [((), "all-reduce"), (("b",), "reduce-scatter")])
def test_partial_products(out, kind):
    c = explore(jnp.matmul, (None, "b"), ("b",), out=on(*out))
    assert kinds(c) == [(kind, "b")] and c.rows("collectives")[0]["rule"] == "partial_result"
    np.testing.assert_array_equal(evaluate(c, X, X), X @ X)


def test_an_op_with_no_rule_gathers_and_says_so():
    c = xlab.explore("""x = f32[8,8] parameter(0), sharding={devices=[2,1]<=[2]}
        ROOT y = f32[8,8] custom-call(x), custom_call_target="mine" """)
    (row,) = c.rows("collectives")
    assert row["kind"] == "all-gather" and "no sharding rule for the mine" in str(c.why(row["collective"]))


def test_a_batch_of_transforms_and_factorizations_stays_split():
    def function(x):
        return jnp.fft.rfft(x).real, jnp.linalg.inv(x.reshape(4, 4, 4) + 20 * jnp.eye(4))

    c = explore(function, ("a",))
    assert not kinds(c)
    for found, expected in zip(evaluate(c, X), function(X), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_an_argmax_gathers_only_each_devices_best():
    c = explore(lambda x: x.argmax(1), (None, "a"))
    assert sum(row["bytes"] for row in c.rows("collectives")) == 2 * 2 * 8 * 4
    np.testing.assert_array_equal(evaluate(c, X), X.argmax(1))


def test_a_split_bias_is_gathered_and_the_activation_stays():
    c = explore(lambda x, b: x @ np.eye(8, dtype="f") + b[0], ("a",), (None, "a"))
    assert [(row["kind"], row["bytes"]) for row in c.rows("collectives")] == [("all-gather", 32)]


def test_advice_and_the_explorer_name_an_accidental_collective():
    x = jax.ShapeDtypeStruct((4096, 3, 4096), "float32", sharding=on(None, None, "a"))
    c = xlab.explore(lambda x: x.reshape(4096, -1) * 2, x)
    finding, unused_axis = c.advice()
    assert finding.kind == "collective" and "that reshape" in finding.problem and finding.saved_us > 0
    assert "is replicated along 'b'" in unused_axis.problem
    (kernel,) = (each for each in c.kernels if each.name == c.rows("collectives")[0]["collective"])
    facts = dict(details.instruction(c._subject(), kernel.instruction.id)["facts"])
    assert "that reshape" in facts["why"] and "uncalibrated" in facts["links"]


def test_independent_collectives_are_combined_and_dependent_ones_are_not():
    def sums(x, y):
        return x.sum(0), y.sum(0), (x * y.sum(0)).sum(0)

    assert len(kinds(explore(sums, ("a",), ("a",), disable_hlo_passes="collective-combiner"))) > 2
    c = explore(sums, ("a",), ("a",))
    assert len(kinds(c)) == 2 and "partial result" in c.rows("collectives")[0]["reason"]
    np.testing.assert_array_equal(c.run(X, X + 1, on="simulator"), sums(X, X + 1))


def test_arguments_and_results_can_be_kept_replicated():
    function = jax.jit(lambda x: lax.with_sharding_constraint(x * 2, on("a")) + 1)
    options = xlab.Options(
        allow_spmd_sharding_propagation_to_parameters=False, allow_spmd_sharding_propagation_to_output=False
    )
    for given, rows in ((None, 4), (options, 8)):
        entry = xlab.explore(function, X, options=given).steps[-1].after.entry
        assert entry.parameters[0].shape.sizes == entry.root.shape.sizes == (rows, 8)


def test_in_shardings_pass_over_static_arguments():
    function = jax.jit(lambda x, n, y: (x * n, y), static_argnums=1, in_shardings=(on("a"), on(None, "b")))
    entry = xlab.explore(function, X, 3, X).steps[-1].after.entry
    assert [each.shape.sizes for each in entry.parameters] == [(4, 8), (8, 4)]


@pytest.mark.parametrize("shardy", [True, False])
def test_a_shard_map_over_some_axes(shardy):
    total = jax.shard_map(
        lambda x: lax.psum(x, "a"), mesh=MESH, in_specs=P("a"), out_specs=P(), axis_names={"a"}
    )
    was = jax.config.jax_use_shardy_partitioner
    jax.config.update("jax_use_shardy_partitioner", shardy)
    try:
        c = explore(total, ("a", "b"))
    finally:
        jax.config.update("jax_use_shardy_partitioner", was)
    np.testing.assert_array_equal(evaluate(c, X), X[:4] + X[4:])


def test_resharding_inside_a_shard_map_does_not_cross_its_axis():
    mesh = AbstractMesh((2, 2, 2), ("a", "manual", "b"), (AxisType.Auto,) * 3)

    def body(x):
        return lax.with_sharding_constraint(lax.with_sharding_constraint(x, P("a")) + 1, P("b"))

    function = jax.shard_map(
        body, mesh=mesh, in_specs=P("manual"), out_specs=P("manual"), axis_names={"manual"}
    )
    c = xlab.explore(function, X)
    assert ("collective-permute", "a", "b") in kinds(c)
    np.testing.assert_array_equal(evaluate(c, X), X + 1)


def test_devices_that_part_ways_are_an_error_and_no_hang():
    def body(x):
        return lax.cond(lax.axis_index("a") == 0, lambda: lax.psum(x, "b"), lambda: x)

    c = explore(jax.shard_map(body, mesh=MESH, in_specs=P("a"), out_specs=P("a"), check_vma=False), ("a",))
    for run in (lambda: evaluate(c, X), lambda: c.run(X, on="simulator")):
        with pytest.raises(xlab.UnsupportedError, match="different collectives"):
            run()


def test_a_saved_file_and_the_text_still_run_on_whole_arrays(tmp_path):
    c = explore(jnp.matmul, ("a", "b"), ("b",))
    c.save(tmp_path / "c.xlab")
    saved = xlab.load_history(tmp_path / "c.xlab")
    assert saved.rows("collectives") == c.rows("collectives")
    for each in (saved, xlab.explore(c.ir("optimized_hlo"))):
        np.testing.assert_array_equal(each.run(X, X, on="simulator"), X @ X)


@pytest.mark.parametrize(
    ("sharding", "cause"),
    [("{devices=[4]0,3,1,2}", "do not form a grid"), ("{devices=[2,2]<=[4]}", "cannot follow")],
)
def test_what_cannot_be_partitioned_is_compiled_whole_and_says_why(sharding, cause):
    c = xlab.explore(f"x = f32[8] parameter(0), sharding={sharding}\nROOT y = f32[8] negate(x)")
    assert "was not partitioned" in c.notes[0] and cause in c.notes[0]
    np.testing.assert_array_equal(c.run(X[0], on="simulator"), -X[0])


def test_an_unsharded_program_has_no_such_steps():
    c = xlab.explore("x = f32[8] parameter(0)\nROOT y = f32[8] negate(x)")
    assert not c.notes and not c.rows("collectives") and all(x.path[0] != "spmd" for x in c.steps)


def test_xlas_collectives_are_listed_with_no_cause_and_no_prediction():
    rows = opened("accidental_gather").rows("collectives")
    assert [(x["kind"], x["rule"], x["predicted_us"]) for x in rows] == [
        ("all-to-all", "not_logged", None)
    ] * 3
    assert sum(x["bytes"] for x in rows) == 33_554_432


def test_xlas_input_is_partitioned_into_the_same_collectives_under_the_same_names():
    theirs = opened("accidental_gather")
    ours = xlab.compile(theirs.steps[0].before)
    assert kinds(ours) == kinds(theirs) and "P(None, None, 'model')" in ours.rows("collectives")[0]["reason"]


def test_a_ring_is_priced_by_its_slowest_link():
    def price(kind, members, stride=1):
        group = tuple(range(0, members * stride, stride))
        return collective_us(Collective(kind, 64, (group,)), 10**9, TARGETS["h100"].topology)

    assert price("all-reduce", 8) == pytest.approx(2 * 7 / 8 * 1e9 / 450e3, rel=0.01)
    assert price("reduce-scatter", 8, stride=8) == pytest.approx(7 / 8 * 1e9 / 50e3, rel=0.01)
