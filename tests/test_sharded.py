"""A sharded program says on every view whose work is shown, and is compared share against share."""

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding

import xlab
from tests.frontend.dumps.samples import archive, opened, unpack
from xlab.cli.main import main

WHOLE, SHARE = "sharded over 8 devices, but was not partitioned", "one device's share of a program"
MESH = AbstractMesh((2, 4), ("data", "model"), (AxisType.Auto,) * 2)
ROWS = NamedSharding(MESH, jax.P("data"))
X = jax.ShapeDtypeStruct((16, 16), "float32")
UNPARTITIONED = xlab.Options(use_spmd_partitioning=False)


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (jnp.tanh, X.update(sharding=ROWS)),
        (jax.jit(jnp.tanh, in_shardings=ROWS), X),
        (jax.jit(jnp.tanh, out_shardings=ROWS), X),
        (lambda x: jax.lax.with_sharding_constraint(x * 2, ROWS), X),
        (jax.shard_map(jnp.tanh, mesh=MESH, in_specs=jax.P("data"), out_specs=jax.P("data")), X),
    ],
)
def test_a_traced_program_says_whose_work_is_shown(function, argument):
    c = xlab.explore(function, argument)
    assert SHARE in repr(c) and SHARE in repr(xlab.explore(c.ir("optimized_hlo")))
    assert shapes(c.steps[-1].after)[0].sizes == (8, 16)
    whole = xlab.explore(function, argument, options=UNPARTITIONED)
    assert WHOLE in repr(whole) and WHOLE in repr(xlab.explore(whole.ir("optimized_hlo")))


def test_a_bare_partition_spec_is_for_the_mesh_that_is_set():
    with jax.sharding.use_abstract_mesh(MESH):
        assert SHARE in repr(xlab.explore(jax.jit(jnp.tanh, in_shardings=jax.P("data")), X))


@pytest.mark.parametrize("sharding", ["{devices=[8]<=[8]}", "{mesh['a'=2,'b'=4], [{'a'}]}"])
def test_every_view_has_the_note(sharding, tmp_path, capsys):
    path = tmp_path / "m.hlo"
    path.write_text(f"x = f32[16] parameter(0), sharding={sharding}\nROOT y = f32[16] sine(x)")
    c = xlab.explore(path)
    c.save(tmp_path / "m.xlab")
    views = [c.view(), c.view("kernels"), xlab.compare(c, c), xlab.load_history(tmp_path / "m.xlab")]
    assert all(SHARE in repr(each) for each in views)
    assert "sharded over 8 devices" in c.chart("kernels").layout.title.text
    assert main(["compile", str(path)]) == 0 and SHARE in capsys.readouterr().err


def figures(first, second):
    view = xlab.compare(first, second)
    changes = view._session.answer("comparison", {"edits": view._selection["edits"]})["changes"]
    return {each["label"]: each for each in changes}


def shapes(module):
    return [each.shape.without_layout() for each in module.entry.parameters]


@pytest.mark.parametrize("step", [None, 0, 30])
def test_a_second_opinion_compiles_one_devices_share(step):
    theirs = opened("accidental_gather")
    ours = theirs.second_opinion(step)
    assert shapes(ours.steps[-1].after) == shapes(theirs.steps[-1].after) != shapes(theirs.steps[0].before)
    assert all(SHARE in repr(each) for each in (theirs, ours, xlab.compare(theirs, ours)))
    # After XLA's partitioner the collectives are XLA's, and have only a floor.
    floors = [each.instruction.opcode for each in ours.kernels if each.at_least]
    assert floors == ["all-to-all"] * 3 * (step == 30)
    shown = figures(theirs, ours)
    assert shown["bytes in collectives"]["before"] == shown["bytes in collectives"]["after"] == "33.6 MB"
    assert (shown["kernels"]["before"], shown["collectives"]["before"]) == ("6", "3")


@pytest.mark.parametrize("kept", [("after_spmd_partitioner.txt",), (".spmd-",), ()])
def test_xlas_share_is_taken_where_xlab_cannot_partition(kept, tmp_path, monkeypatch):
    monkeypatch.setattr("xlab.api.xla_history.can_partition", lambda module: False)
    wanted = ("_optimizations.txt", *kept)
    theirs = xlab.load_history(unpack("accidental_gather", tmp_path, lambda x: any(map(x.count, wanted))))
    assert shapes(theirs.second_opinion().steps[0].before) == shapes(theirs.steps[-1].after)
    assert "the reshape at sharded.py:96" in theirs.rows("collectives")[0]["reason"]


def test_the_command_line_says_that_a_dump_is_one_devices(capsys):
    assert main(["opt", str(archive("accidental_gather"))]) == 0 and SHARE in capsys.readouterr().err


def test_a_second_opinion_counts_the_calls_that_it_keeps_as_xlas_side_does(tmp_path):
    for file in unpack("cudnn_attention_grad", tmp_path).iterdir():  # With dropout, no other ops define it.
        file.write_bytes(file.read_bytes().replace(b"fmhaSoftmax", b"fmhaSoftmaxDropout"))
    theirs = xlab.load_history(tmp_path)
    ours = theirs.second_opinion()
    calls = [
        [(x["flops"], x["bytes"]) for x in each.rows("kernels") if x["at_least"]] for each in (theirs, ours)
    ]
    scores = 4 * 16 * 4096 * 4096 // 2  # causal
    assert calls[0] == calls[1] and [flops for flops, _ in calls[0]] == [4 * 128 * scores, 8 * 128 * scores]
    shown = figures(theirs, ours)
    assert shown["bytes moved"]["after"].startswith("at least") and shown["bytes moved"]["trend"] > 0
    assert shown["peak memory"]["after"].startswith("at least") and shown["peak memory"]["trend"] == 0


def test_a_share_is_not_called_better_than_the_whole():
    theirs = opened("accidental_gather")
    whole = xlab.compile(theirs.steps[0].before, UNPARTITIONED)
    assert {each["trend"] for each in figures(whole, theirs).values()} == {0}
    assert all(each in repr(xlab.compare(whole, theirs)) for each in (WHOLE, SHARE))
