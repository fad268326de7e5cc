import gc
import subprocess
import sys

import networkx as nx
import pytest

import xlab
from tests.corpus import case

WIDGET = "application/vnd.jupyter.widget-view+json"


@pytest.fixture(scope="module")
def c():
    return xlab.compile(case("mlp").module())


def test_the_stages(c):
    assert str(xlab.parse(c.ir("hlo"))) == c.ir("hlo") != c.ir("optimized_hlo")
    assert " fusion(" in c.ir("optimized_hlo")
    for stage, marker in (("ptx", ".entry"), ("llvm_ir", "define ptx_kernel")):
        assert c.ir(stage).count(marker) == sum(len(each.plan.launches) for each in c.kernels if each.code)


@pytest.mark.parametrize("method", ["ir", "view", "rows", "chart"])
def test_a_wrong_name_lists_the_right_ones(c, method):
    with pytest.raises(xlab.InvalidInputError, match=r"there is no \w+ 'nothing'; the \w+ are \w+, "):
        getattr(c, method)("nothing")


@pytest.mark.parametrize("table", ["steps", "kernels", "edges", "lines", "decisions", "memory", "buffers"])
def test_rows_have_the_same_columns(c, table):
    assert len({tuple(row) for row in c.rows(table)}) == 1


def test_the_rows_agree_with_the_record(c):
    assert [row["kernel"] for row in c.rows("kernels")] == [each.name for each in c.kernels]
    assert c.rows("steps")[-1]["predicted_us"] == pytest.approx(sum(each.predicted_us for each in c.kernels))
    assert max(row["live_bytes"] for row in c.rows("memory")) == c.buffers.peak_bytes
    assert sum(row["bytes"] for row in c.rows("buffers") if row["at_peak"]) == c.buffers.peak_bytes
    assert sum(row["bytes"] for row in c.rows("lines")) == sum(x.instruction.shape.bytes for x in c.kernels)


@pytest.mark.parametrize("name", ["steps", "kernels", "roofline", "memory"])
def test_plotly_takes_every_chart(c, name):
    assert len(c.chart(name).data[0].x) > 1


def test_any_computation_is_a_graph():
    c = xlab.explore(
        "x = f32[4] parameter(0)\nROOT y = f32[4] subtract(x, x)", options=xlab.Options(strict_math=True)
    )
    module = c.steps[0].before
    assert list(module.to_networkx().edges) == [("x", "y", 0), ("x", "y", 1)]
    body = c.to_networkx(c.kernels[0].instruction.op.body)
    assert nx.is_directed_acyclic_graph(body) and body.nodes["y"]["opcode"] == "subtract"
    with pytest.raises(xlab.InvalidInputError, match="no computation 'z'"):
        module.to_networkx("z")


def test_everything_shows_as_a_widget_with_a_picture(c):
    for shown in (c, c.steps[0], c.steps[0].before, c.kernels[0], c.kernels[1], xlab.compare(c, c)):
        assert shown._repr_mimebundle_().keys() == {WIDGET, "image/svg+xml", "text/plain"}


def test_parts_that_outlive_their_history_still_show():
    c = xlab.compile(case("softmax").module())
    parts = next(each for each in c.steps if each.name == "priority-fusion"), c.kernels[0]
    del c
    gc.collect()
    assert all("exponential" in each._repr_mimebundle_()["image/svg+xml"] for each in parts)


def test_a_static_view_is_only_a_picture(c, monkeypatch):
    assert WIDGET not in c.view(static=True)._repr_mimebundle_()
    monkeypatch.setenv("XLAB_STATIC", "1")
    assert WIDGET not in c._repr_mimebundle_()


def test_any_two_histories_compare(c):
    text = repr(xlab.compare(c, xlab.compile(case("softmax").module(), xlab.Options(target="t4"))))
    assert f"kernels: {len(c.kernels)} → 1" in text and "→ t4" in text and "peak memory" in text
    with pytest.raises(xlab.InvalidInputError, match="got Module"):
        xlab.compare(c, c.steps[0].before)


def test_a_file_that_cannot_be_written_is_named(c, tmp_path):
    with pytest.raises(xlab.InvalidInputError, match=r"cannot write .*missing"):
        c.view().to_svg(tmp_path / "missing" / "picture.svg")


def test_importing_xlab_loads_no_notebook_package():
    heavy = "{'anywidget', 'ipywidgets', 'plotly', 'pygraphviz', 'IPython'}"
    check = f"import sys, xlab; assert not {heavy} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_picture_with_times_says_that_they_are_predictions(c):
    def picture(view):
        return view._repr_mimebundle_()["image/svg+xml"]

    assert "Times are predictions for" in picture(c.view("fusion", static=True))
    assert "predictions" not in picture(c.view(c.steps[0], static=True))


def test_a_name_with_a_tilde_is_a_name_and_a_private_file_stays_private(c, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "~draft.xlab").touch(mode=0o600)
    c.save("~draft.xlab")
    assert file.stat().st_mode & 0o777 == 0o600
    assert len(xlab.load_history("~draft.xlab").kernels) == len(c.kernels)
