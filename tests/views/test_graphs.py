import re
import xml.etree.ElementTree as ET

import pygraphviz
import pytest

import xlab
from tests.corpus import case
from tests.views.asking import ask
from tests.views.programs import HOSTILE, layers
from xlab.views.graphs import graphviz
from xlab.views.graphs.excerpt import WHOLE
from xlab.views.session import Session


def nodes(drawing, style=""):
    """Each node's position by its key, for those with a style."""
    groups = ET.fromstring(f"<g>{drawing['markup']}</g>").findall("g[@data-key]")
    return {x.get("data-key"): x.get("transform") for x in groups if style in x.get("class")}


def step_number(history, name):
    return next(n for n, each in enumerate(history.steps, 1) if each.name == name and each.changed)


def test_a_node_is_at_the_same_place_before_and_after():
    c = xlab.compile(case("layernorm_grad").module())
    before, after = ask(c, "scene", snapshot=step_number(c, "algsimp"), paired=True)["drawings"]
    shared = nodes(before).keys() & nodes(after).keys()
    assert len(shared) > 30 and all(nodes(before)[key] == nodes(after)[key] for key in shared)
    assert nodes(before, "removed") and not nodes(after, "removed") and not nodes(before, "added")


def test_every_instruction_of_a_large_module_is_on_one_small_page():
    c = xlab.explore(layers(8, 40))
    session = Session(c._subject())
    places = session.answer("places", {"snapshot": 0, "paired": False, "collapse": False})
    first, seen = session.answer("scene", {"snapshot": 0, "show": "all"}), []
    for page in range(first["pages"]):
        (drawing,) = session.answer("scene", {"snapshot": 0, "show": "all", "page": page})["drawings"]
        own = [int(key) for key in nodes(drawing) if key.isdigit()]
        assert len(nodes(drawing)) <= WHOLE and all(places[id][1] == page for id in own)
        seen += own
    assert sorted(seen) == sorted(c.steps[0].before.entry.instructions)


def test_many_scopes_are_bucketed_and_none_is_lost():
    scene = ask(xlab.explore(layers(100, 3)), "scene", snapshot=0)
    markup = scene["drawings"][0]["markup"]
    assert scene["show"] == "overview" and len(nodes(scene["drawings"][0])) <= 26
    assert sum(map(int, re.findall(r">(\d+) instructions?<", markup))) == 301


def test_a_step_in_a_large_module_opens_on_what_it_changed():
    c = xlab.explore(layers(8, 40) + "\nn = f32[64,64] negate(v7_39)\nROOT m = f32[64,64] negate(n)")
    scene = ask(c, "scene", snapshot=step_number(c, "algsimp"), paired=True)
    assert scene["show"] == "changes" and len(nodes(scene["drawings"][0])) < 10
    assert len(nodes(scene["drawings"][0], "removed")) == 2


def test_a_node_with_hundreds_of_operands_is_not_a_hairball():
    lines = [f"p{n} = f32[1] parameter({n})" for n in range(500)]
    lines.append(f"ROOT c = f32[500] concatenate({', '.join(f'p{n}' for n in range(500))}), dimensions={{0}}")
    session = Session(xlab.explore("\n".join(lines))._subject())
    last = session.answer("scene", {"snapshot": 0})["pages"] - 1
    (drawing,) = session.answer("scene", {"snapshot": 0, "page": last})["drawings"]
    assert len(nodes(drawing)) < 80 and " more<" in drawing["markup"]


def test_a_layout_that_runs_out_of_time_is_an_error_and_the_next_one_works(monkeypatch):
    edges = " ".join(f"{a} -> {(a * 37 + b * 101) % 900};" for a in range(900) for b in range(4))
    with monkeypatch.context() as patch, pytest.raises(xlab.UnsupportedError, match="Graphviz"):
        patch.setattr(graphviz, "TIME_LIMIT_S", 0.2)
        graphviz.WORKER.ask(f"digraph {{ {edges} }}")
    assert len(graphviz.WORKER.ask("digraph { 1 -> 2 }")["objects"]) == 2


def test_a_missing_system_library_is_named(monkeypatch, tmp_path):
    (tmp_path / "pygraphviz.py").write_text("raise ImportError('libgobject-2.0.so.0: cannot open')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(xlab.UnsupportedError, match=r"libgobject-2\.0.*apt install"):
        graphviz.Worker().ask("digraph { 1 -> 2 }")


@pytest.mark.parametrize("name", ["steps", "fusion", "kernels", "cost", "what-if"])
def test_a_saved_picture_is_well_formed_and_needs_no_css_variables(name, tmp_path):
    xlab.explore(HOSTILE).view(name).to_svg(tmp_path / "picture.svg")
    text = (tmp_path / "picture.svg").read_text()
    assert ET.fromstring(text).tag.endswith("svg") and ("exponential" in text or name == "cost")
    assert "var(" not in text and "<img" not in text


def test_graphviz_reads_the_dot_stage():
    graph = pygraphviz.AGraph(string=xlab.compile(case("softmax").module()).ir("optimized_hlo_dot"))
    (fusion,) = graph.subgraphs()[0].subgraphs()
    assert len(graph) == len(fusion) + 1 and graph.number_of_edges() == 11
