"""The options for several devices: their numbers, their places, their links, and the search for shardings."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlab
from tests.passes.sharding.small_mesh import X, evaluate, explore, kinds, on
from xlab import Options
from xlab.cli.main import main

ADD = "add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }"


def per_device(lines, header="", x="x = f32[2] parameter(0)"):
    return f"HloModule m{header}\n{ADD}\nENTRY e {{\n{x}\n{lines}\n}}"


@pytest.mark.parametrize(
    ("mode", "groups"),
    [
        ("replica_groups={}", [[0, 2], [1, 3]]),
        ("replica_groups={{0},{1}}, channel_id=1", [[0, 1], [2, 3]]),
        ("replica_groups={{0,3},{1,2}}, channel_id=1, use_global_device_ids=true", [[0, 3], [1, 2]]),
    ],
)
def test_groups_list_replicas_or_devices(mode, groups):
    text = per_device(
        f"s = f32[2] all-reduce-start(x), to_apply=add, {mode}\nROOT y = f32[2] all-reduce-done(s)"
    )
    x, expected = X[:4, :2], np.empty((4, 2), "f")
    for group in groups:
        expected[group] = x[group].sum(0)
    c = xlab.explore(text, options=Options(num_replicas=2, num_partitions=2))
    np.testing.assert_array_equal(evaluate(c, x), expected)


def test_a_device_knows_its_replica_and_its_partition():
    text = "r = u32[] replica-id()\np = u32[] partition-id()\nROOT t = (u32[], u32[]) tuple(r, p)"
    c = xlab.explore(text, options=Options(num_replicas=2, num_partitions=3))
    np.testing.assert_array_equal(c.run(on="simulator"), np.divmod(range(6), 3))


def test_a_modules_own_replicas_run_and_are_saved(tmp_path):
    text = per_device(
        "ROOT y = f32[2] collective-permute(x), source_target_pairs={{0,1},{1,2}}", ", replica_count=3"
    )
    xlab.explore(text).save(tmp_path / "c.xlab")
    c = xlab.load_history(tmp_path / "c.xlab")
    assert kinds(c) == [("collective-permute", "replicas")]
    np.testing.assert_array_equal(c.run(X[:3, :2], on="simulator"), [[0, 0], *X[:2, :2]])


def test_replicas_that_cannot_run_are_refused_only_if_they_were_asked_for():
    text = per_device(
        "ROOT y = f32[2] all-reduce(x), to_apply=add, replica_groups={{0,1},{2}}", ", replica_count=3"
    )
    assert "leave out the transfers" in xlab.explore(text).notes[0]
    with pytest.raises(xlab.UnsupportedError, match="not among equal groups"):
        xlab.explore(text, options=Options(num_replicas=3))


def test_replicas_of_a_sharded_program_each_have_their_own_arguments():
    c = explore(jnp.matmul, (None, "b"), ("b",), out=on(), num_replicas=3)
    x = np.stack([X, X.T, -X])
    assert kinds(c) == [("all-reduce", "b")] and "12 devices" in c.notes[0]
    np.testing.assert_array_equal(evaluate(c, x, x + 1), x @ (x + 1))
    again = xlab.compile(c.steps[0].before, c.options)
    assert again.steps[0].before is c.steps[0].before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_partitions": 8}, "asks for 8 partitions, but .* is written for 4"),
        ({"num_replicas": 0}, "a positive whole number"),
        ({"num_replicas": 2, "use_auto_spmd_partitioning": True}, "needs one replica"),
        ({"device_assignment": [0, 1]}, "lists 2 devices"),
        ({"device_assignment": [0, 1, 1, 2]}, "different cards"),
        ({"topology": {"cards": 4}}, "topology has no 'cards'"),
        ({"topology": {"link_gb_per_s": 0}}, "positive numbers"),
        ({"auto_spmd_partitioning_mesh_shape": (2, 2)}, "needs use_auto_spmd_partitioning"),
        ({"fdo_profile": "nowhere.json"}, "cannot read the fdo_profile"),
    ],
)
def test_what_is_wrong_is_named(options, message):
    with pytest.raises(xlab.InvalidInputError, match=message):
        explore(jnp.tanh, ("a",), **options)


def test_a_collective_is_priced_by_where_its_devices_are(tmp_path, capsys):
    path = tmp_path / "m.hlo"
    x = "x = f32[2,1000000] parameter(0), sharding={devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}"
    path.write_text(f"{x}\nROOT y = f32[2,1000000] negate(x), sharding={{replicated}}")
    topology = {"cards_per_node": 2, "link_gb_per_s": 100, "network_gb_per_s": 1}
    near, far = (
        xlab.explore(path, options=Options(topology=topology, device_assignment=each))
        for each in ([[0, 1, 2, 3]], [0, 2, 1, 3])
    )
    times = [each.rows("collectives")[0]["predicted_us"] for each in (near, far)]
    assert times == pytest.approx([4e6 / 100e3 + 6, 4e6 / 1e3 + 10])

    flags = (
        "--xla_topology=cards_per_node=2,link_gb_per_s=100,network_gb_per_s=1",
        "--xla_device_assignment=0,2,1,3",
    )
    assert main(["compile", str(path), "--json", "-o", str(tmp_path / "m.xlab"), *flags]) == 0
    assert json.loads(capsys.readouterr().out)["predicted_us"] == far.predicted_us
    saved = xlab.load_history(tmp_path / "m.xlab")
    assert (
        saved.options == far.options
        and saved.what_if(disable_hlo_passes="cse").predicted_us == far.predicted_us
    )


def searched(rows, width=8192, **options):
    shapes = [jax.ShapeDtypeStruct(each, "float32") for each in ((rows, 1024), (1024, width), (width, 1024))]
    options = Options(use_auto_spmd_partitioning=True, auto_spmd_partitioning_mesh_shape=4, **options)
    c = xlab.explore(lambda x, up, down: jnp.tanh(x @ up) @ down, *shapes, options=options)
    return c, [each.shape.sizes for each in c.steps[-1].after.entry.parameters]


def test_the_search_splits_a_large_batch_or_else_the_weights():
    assert searched(65536)[1] == [(16384, 1024), (1024, 8192), (8192, 1024)]
    assert searched(64, 65536)[1][1:] == [(1024, 16384), (16384, 1024)]


def test_the_search_takes_a_slower_choice_that_fits():
    free, _ = searched(8192)
    limit = free.buffers.total_bytes * 0.8
    limited, _ = searched(8192, memory_limit=limit)
    assert limited.buffers.total_bytes <= limit and limited.predicted_us > free.predicted_us


def test_the_search_keeps_the_shardings_that_were_given():
    x = jax.ShapeDtypeStruct((8, 8), "float32", sharding=on(None, "a"))
    c = xlab.explore(jnp.matmul, x, X, options=Options(use_auto_spmd_partitioning=True))
    assert c.steps[-1].after.entry.parameters[0].shape.sizes == (8, 4)
    np.testing.assert_array_equal(evaluate(c, X, X), X @ X)
