"""The tile passes' queries, and the pictures that are derived from a tile program."""

import xml.etree.ElementTree as ET
from dataclasses import replace
from itertools import pairwise

import pytest

import xlab
from tests.passes.products import product
from tests.storage.format_1 import FILE
from xlab import tiles
from xlab.errors import InvalidInputError
from xlab.views.session import Session
from xlab.views.tiles.memory import memory_map
from xlab.views.tiles.playback import Playback
from xlab.views.tiles.steps import PICTURES
from xlab.views.tiles.threads import holdings
from xlab.views.tiles.timeline import timeline

WISH = {"d": {"tile": "128x256x64", "stages": 3}}


@pytest.fixture(scope="module")
def hopper():
    return product(4096, 4096, 2048, tuning=WISH)


@pytest.fixture(scope="module")
def ampere():
    return product(4096, 4096, 2048, tuning=WISH, target="a100")


def after(compilation, name="insert-barriers"):
    return next(each for each in compilation.kernels[0].steps if each.name == name).after.kernels[0]


def ask(history, query, **arguments):
    return Session(history._subject()).answer(query, {"id": history.kernels[0].instruction.id, **arguments})


def test_an_accumulator_is_held_as_the_ptx_manual_says(hopper):
    sums = holdings(after(hopper))["tiles"][0]
    assert sums["origins"][32 + 6] == (16 + 1, 4)
    assert sums["offsets"][:5] == [(0, 0), (0, 1), (8, 0), (8, 1), (0, 8)]
    assert holdings(after(hopper, "tile")) is None


def test_every_element_of_every_tile_has_a_thread(ampere):
    for tile in holdings(after(ampere))["tiles"]:
        held = {(a + c, b + d) for a, b in tile["origins"] for c, d in tile["offsets"]}
        assert held == {(a, b) for a in range(tile["shape"][0]) for b in range(tile["shape"][1])}


def test_rings_have_their_addresses_and_the_swizzle_removes_the_conflict(ampere):
    a, b, staging = memory_map(after(ampere))["rings"]
    assert (a["offset"], b["offset"], staging["shares"]) == (0, 3 * 128 * 64 * 2, ["a_tiles", "b_tiles"])
    assert (a["swizzle"]["plain"]["turns"], a["swizzle"]["swizzled"]["turns"]) == (8, 1)
    assert all(x == (x[0], x[1], x[0], x[0] ^ x[1]) for x in a["swizzle"]["swizzled"]["cells"])
    assert "no addresses yet" in memory_map(after(ampere, "pipeline"))["caption"]


@pytest.mark.parametrize("which", ["hopper", "ampere"])
def test_loads_overlap_products_only_once_they_are_pipelined(which, request):
    def spans(name):
        played = Playback(after(request.getfixturevalue(which), name)).spans
        return [[each for each in played if each.kind == kind] for kind in ("load", "product")]

    def overlap(loads, products):
        return any(a.start < b.end and b.start < a.end for a in loads for b in products)

    assert not overlap(*spans("assign-layouts"))
    loads, products = spans("insert-barriers")
    assert overlap(loads, products)
    used = {each.position: each for each in products}
    for load in (each for each in loads if each.position in used):
        assert load.end <= used[load.position].start
        assert load.position < 3 or load.start >= used[load.position - 3].end


def test_a_long_loop_is_folded_and_the_next_tile_loads_during_the_epilogue(hopper):
    drawn = timeline(after(hopper))
    assert [each["text"] for each in drawn["folds"]] == ["24 more of 'step'"] and drawn["goesOn"]
    assert [each["who"] for each in drawn["roles"]] == ["one thread of warp group 2", "warp groups 0–1"]
    spans = [span for role in drawn["roles"] for lane in role["lanes"] for span in lane["spans"]]
    assert all(0 <= each["left"] <= each["left"] + each["width"] <= 1.001 for each in spans)
    next_tile = next(each for each in spans if (each["kind"], each["position"]) == ("load", 32))
    assert next_tile["left"] < next(each for each in spans if each["kind"] == "store")["left"]


def test_a_program_with_two_loops_and_two_products_is_drawn_whole():
    loop = """
    for step in range(16):
        a{n}: f32(m=16, k=16) = load("x"[m, step * 16 + k])
        b{n}: f32(k=16, n=16) = load("w"[step * 16 + k, n])
        sums = dot(a{n}, b{n}, accumulator=sums)"""
    program = tiles.parse(f"""@launch()
def twice():
    sums: f32(m=16, n=16) = zeros(){loop.format(n=1)}{loop.format(n=2)}
    store("d"[m, n], sums)

{product(16, 16, 256, "f32").steps[0].before}""")
    drawn = timeline(program.kernels[0])
    assert len(drawn["folds"]) == 2 and not drawn["goesOn"]
    products = [each for each in drawn["roles"][0]["lanes"][0]["spans"] if each["kind"] == "product"]
    assert len(products) == 16 and all(a["left"] < b["left"] for a, b in pairwise(products))


def test_a_saved_file_gives_the_same_answers(tmp_path):
    live = product(64, 64, 8192, tuning={"d": {"parts": 4}})
    live.save(tmp_path / "product.xlab")
    saved = xlab.load_history(tmp_path / "product.xlab")
    assert ask(saved, "kernel")["hasTiles"]
    assert ask(saved, "tile_steps") == ask(live, "tile_steps")
    for step in range(len(live.kernels[0].steps) + 1):
        assert ask(saved, "tile_step", step=step) == ask(live, "tile_step", step=step)
        for picture in PICTURES:
            found = (ask(each, "tile_picture", step=step, picture=picture) for each in (saved, live))
            assert next(found) == next(found)

    kernel = saved.kernels[0]
    vars(kernel)["steps"] = tuple(replace(x, after=x.after.replace("dot(", "mma(")) for x in kernel.steps)
    assert any("mma" in line for _, line in ask(saved, "tile_step", step=2)["lines"])
    with pytest.raises(InvalidInputError, match="can be read as text"):
        ask(saved, "tile_picture", step=2, picture="timeline")


def test_a_library_call_has_no_passes_but_can_be_given_a_tile():
    called = product(library=["d"])
    answer = ask(called, "tile_steps")
    assert not ask(called, "kernel")["hasTiles"] and not answer["steps"]
    assert answer["wish"]["product"] == "d"


def test_a_users_schedule_is_among_the_ways_to_run_a_product():
    rows = ask(product(4096, 4096, tuning={"d": {"tile": "64x16x32", "stages": 2}}), "product")["candidates"]
    (chosen,) = (each for each in rows if each["isChosen"])
    assert "64 × 16 × 32, 2 stages" in chosen["name"]


def test_a_file_of_format_1_has_no_passes():
    session = Session(xlab.load_history(FILE)._subject())
    for each in session.answer("outline", {})["kernels"]:
        assert not session.answer("kernel", {"id": each["id"]})["hasTiles"]
        assert not session.answer("tile_steps", {"id": each["id"]})["steps"]


def test_a_step_shows_itself_even_when_its_history_is_gone(monkeypatch):
    monkeypatch.setenv("XLAB_STATIC", "1")
    step = product(tuning=WISH).kernels[0].steps[1]
    bundle = step._repr_mimebundle_()
    assert bundle["text/plain"] == "<TileStep tile: changed>"
    text = "".join(ET.fromstring(bundle["image/svg+xml"]).itertext()).replace("\xa0", " ")
    assert "+     for step in range(16):" in text
