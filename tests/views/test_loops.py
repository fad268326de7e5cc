"""Figures in loops, where a kernel runs many times and touches a slice of its arrays."""

import pytest

import xlab
from tests.corpus import case
from tests.views.asking import ask
from tests.views.programs import recording_loop
from xlab.record.wording import format_bytes, format_count

TRIPS, WIDE, NARROW = 100, 64 * 256 * 4, 256 * 4


@pytest.fixture(scope="module")
def loop():
    return recording_loop()


def test_a_line_is_charged_for_the_slice_that_it_updates(loop):
    assert any(len(each.plan.in_place) > 1 for each in loop.kernels)
    written = {row["code"].partition(" =")[0]: row["bytes"] for row in loop.rows("lines")}
    assert (written["wide"], written["narrow"]) == (TRIPS * WIDE, TRIPS * NARROW)


def test_an_edge_costs_what_its_two_kernels_touch_of_the_array(loop):
    launches = {row["kernel"]: row["launches"] for row in loop.rows("kernels")}
    # An update in place writes its slice, and reads nothing of the array.
    sizes = {"f32[100,64,256]": WIDE, "f32[50000,256]": NARROW}
    updates = [row for row in loop.rows("edges") if row["shape"] in sizes]
    assert {row["shape"] for row in updates} == set(sizes)
    for row in updates:
        assert row["bytes"] == sizes[row["shape"]] * launches[row["consumer"]]
        assert loop.why(row["value"], row["consumer"]).bytes == row["bytes"]


def test_a_slice_is_all_that_is_read_of_an_array():
    text = """x = f32[512,512] parameter(0)
        y = f32[256,512] parameter(1)
        e = f32[512,512] exponential(x)
        s = f32[1,512] slice(e), slice={[0:1], [0:512]}
        r = f32[512] reshape(s)
        w = f32[256,512] broadcast(r), dimensions={1}
        a = f32[256,512] add(w, y)
        ROOT t = (f32[512,512], f32[256,512]) tuple(e, a)"""
    c = xlab.explore(text, options=xlab.Options(split=[("e", "s")]))
    assert [row["bytes"] for row in c.rows("edges") if row["value"] == "e"] == [(512 + 1) * 512 * 4]


def test_the_kernels_view_says_how_often_each_is_launched(loop):
    listed = ask(loop, "outline")["kernels"]
    rows = loop.rows("kernels")
    longest = max(row["predicted_us"] * row["launches"] for row in rows)
    assert sum(row["launches"] for row in rows if row["emitter"] == "sort") == TRIPS
    for each, row in zip(listed, rows, strict=True):
        assert each["share"] == pytest.approx(row["predicted_us"] * row["launches"] / longest)
        assert each["time"].startswith(f"{row['launches']} × ") == (row["launches"] > 1)
        for query in ("kernel", "instruction"):
            told = dict(ask(loop, query, id=each["id"])["facts"]).get("launched", "1 time")
            assert told.startswith(f"{row['launches']} time")


def test_launches_that_are_not_known_get_no_number():
    c = xlab.compile(case("branches_and_while").module())
    told = {dict(ask(c, "kernel", id=x.instruction.id)["facts"]).get("launched") for x in c.kernels}
    assert {"once for each trip of a loop of unknown length", "at most once a run, in a branch"} <= told


@pytest.mark.parametrize("name", ["softmax", "embedding_grad", "lstm"])
def test_the_detail_pane_and_the_charts_give_a_kernel_the_same_figures(name):
    c = xlab.compile(case(name).module())
    for kernel, row in zip(c.kernels, c.rows("kernels"), strict=True):
        facts = dict(ask(c, "instruction", id=kernel.instruction.id)["facts"])
        assert facts.get("flops", "0") == format_count(row["flops"])
        assert facts["accesses"] == format_bytes(row["bytes"])


def test_equal_kernels_share_a_point_of_the_roofline_that_names_them_all(loop):
    (points,) = (each for each in ask(loop, "chart", name="roofline")["data"] if each.get("meta"))
    assert len(set(zip(points["x"], points["y"], strict=True))) == len(points["x"])
    sorts = [each for each in loop.kernels if each.emitter == "sort"]
    place = points["customdata"].index([each.instruction.id for each in sorts])
    assert points["text"][place] == str(len(sorts)) != "1"
    assert all(each.name in points["hovertext"][place] for each in sorts)
