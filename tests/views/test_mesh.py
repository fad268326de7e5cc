"""The Mesh view's answers agree with the record."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

import xlab
from benchmarks.programs.sharded import halo_stencil, two_axes
from tests.frontend.dumps.samples import opened
from tests.views.asking import ask
from xlab.hlo.sharding.specs import read_spec, sharding_of


@pytest.fixture(scope="module")
def c():
    function, arguments = two_axes(8)
    return xlab.explore(function, *arguments)


@pytest.mark.parametrize(
    "spec", ["P('model', None, 'data')", "P(None, ('model', 'data'))", "P('data')", "P()"]
)
def test_each_device_is_drawn_with_the_piece_that_it_holds(c, spec):
    whole = np.arange(7 * 16 * 4).reshape(7, 16, 4) + 1
    sharding = sharding_of(read_spec(spec), 3, {"data": 2, "model": 4})
    markup = ask(c, "pieces", sizes=whole.shape, spec=spec)["markup"]
    array, mesh = ElementTree.fromstring(f"<svg>{markup}</svg>")
    colours = {each[0].text: each.get("fill") for each in array.iter("rect")}
    assert len(set(colours.values())) == len(colours) and len(mesh.findall("rect")) == 8
    for device, each in enumerate(mesh.iter("rect")):
        index = each[0].text.removeprefix(f"device {device} holds ")
        held = sharding.piece(whole, device)
        assert eval(f"whole{index}").ravel().tolist() == held[held > 0].tolist()
        assert each.get("fill") == colours[index]


def test_a_large_mesh_takes_a_small_drawing():
    large = xlab.explore(lambda x: -x, np.ones((1024, 128), "float32"))
    large = large.what_if(mesh={"data": 512}, shardings={"x": "P('data')"})
    assert ask(large, "pieces", sizes=[1024], spec="P('data')")["markup"].count("<rect") == 32 + 512
    assert "512 pieces of f32[2,128]" in str(ask(large, "mesh")["arrays"])


def test_the_timeline_exposes_what_the_rows_do(c):
    lanes = ask(c, "mesh")["lanes"]
    exposed = sum(each["exposed"] for each in lanes["bars"]) * lanes["total_us"]
    assert exposed == pytest.approx(sum(row["exposed_us"] for row in c.rows("collectives")))
    computing = sum(each["end"] - each["start"] for each in lanes["bars"] if not each["is_collective"])
    assert computing * lanes["total_us"] + exposed == pytest.approx(c.predicted_us)


def test_a_loop_is_drawn_once():
    function, arguments = halo_stencil(1)
    ((start, end, text),) = ask(xlab.explore(function, *arguments), "mesh")["lanes"]["loops"]
    assert text == "the rest of 4 trips" and end - start == pytest.approx(0.75, abs=0.1)


def test_xlas_collectives_lie_in_its_order_and_have_no_times():
    theirs = opened("two_axes")
    answer = ask(theirs, "mesh")
    bars = [each for each in answer["lanes"]["bars"] if each["is_collective"]]
    assert len(bars) == len(theirs.rows("collectives")) == 13 and "not to scale" in answer["lanes"]["caption"]
    assert [each["name"] for each in bars if each["exposed"]] == ["all-reduce.2.2"]
    assert {each["time"] for each in answer["collectives"]} == {None}
    assert answer["collectives"][-1]["cause"] == "argument weights[5]"
    facts = dict(ask(theirs, "instruction", id=bars[0]["id"])["facts"])
    assert facts["mesh axes"] == "data" and "XLA logs no cause" in facts["why"]


def test_the_picture_and_the_graph_show_the_collectives(c, tmp_path):
    c.view("mesh").to_svg(tmp_path / "mesh.svg")
    assert c.rows("collectives")[0]["source"] in "".join(
        ElementTree.parse(tmp_path / "mesh.svg").getroot().itertext()
    )
    (drawing,) = ask(c, "scene", snapshot=len(c.steps), paired=False)["drawings"]
    assert re.search(r"xlab-(collective|communicates)", drawing["markup"])
