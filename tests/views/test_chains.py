"""What the explorer says of a chain: its derivation, its tiles, and the views that any kernel has."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlab
from tests.views.chains import array, chains, compiled, gradient, mlp
from xlab import tiles
from xlab.record.wording import format_time
from xlab.views.chains import tile_map
from xlab.views.session import Session
from xlab.views.subject import subject_around
from xlab.views.tiles.playback import Playback


def ask(history, query, kernel=None, **arguments):
    id = (kernel or chains(history)[0]).instruction.id
    return Session(history._subject()).answer(query, {"id": id, **arguments})


def stages(history, kernel=None):
    return {each["name"]: each for each in ask(history, "derivation", kernel)["stages"]}


def loops(stage):
    return [[fold["kind"] for fold in loop] for each in stage["kernels"] for loop in each["loops"]]


def drawn(history):
    rows = ask(history, "tile_map")["rows"]
    return np.array([[kind for kind, length in row for _ in range(length)] for row in rows])


def test_each_rule_takes_away_a_loop_or_tiles_and_the_last_line_is_the_kernel():
    c = compiled()
    found = stages(c)
    assert [*found] == ["Stored", "Recomputed", "factor-out", "running-maximum", "skip-tiles"]
    assert loops(found["Recomputed"]) == [["max"], ["sum"], ["product"]]
    assert loops(found["factor-out"]) == [["max"], ["sum", "product"]]
    assert loops(found["running-maximum"]) == [["max", "sum", "product"]]
    assert found["Stored"]["figures"]["flops"] == "8.6 G"
    assert found["Stored"]["figures"]["time"] == format_time(c.decisions[0].unfused_us)
    assert found["skip-tiles"]["figures"]["time"] == format_time(c.kernels[0].predicted_us)
    without = c.what_if(disable_hlo_passes=["skip-tiles"])
    assert found["running-maximum"]["figures"]["time"] == format_time(without.predicted_us)
    assert stages(without)["skip-tiles"]["state"] == "off"
    assert "skip-tiles off" in ask(without, "tile_map")["notes"][0]


def test_rules_that_are_forbidden_or_find_nothing_have_no_figures():
    strict = stages(compiled(strict_math=True))
    assert len(loops(strict["Recomputed"])) == 3
    assert (strict["factor-out"]["text"], strict["factor-out"]["figures"]) == (
        "Strict math forbids it.",
        None,
    )
    narrow = stages(mlp(262144, 64, 128))
    assert [each["state"] for each in narrow.values()] == ["applied"] * 2 + ["idle"] * 3


def test_a_split_loop_is_not_put_down_to_a_rule():
    found = stages(compiled(None, heads=8, rows=16, columns=65536))
    assert [*found][-1] == "Split loop"
    assert found["Split loop"]["figures"]["share"] < found["running-maximum"]["figures"]["share"] / 4


def test_a_gradient_is_derived_whole_from_any_of_its_kernels():
    c = gradient()
    for kernel in chains(c):
        found = stages(c, kernel)
        assert found["forward-result"]["state"] == "applied"
        assert [x["isCurrent"] for x in found["skip-tiles"]["kernels"]] == [x is kernel for x in chains(c)]
        assert found["skip-tiles"]["figures"]["time"] == format_time(sum(x.predicted_us for x in chains(c)))


def test_a_saved_file_and_a_lone_kernel_have_the_derivation_too(tmp_path):
    c = compiled()
    c.save(tmp_path / "chain.xlab")
    saved = xlab.load_history(tmp_path / "chain.xlab")
    for query in ("derivation", "tile_map"):
        assert ask(saved, query) == ask(c, query)
    last = {"step": len(c.kernels[0].steps), "picture": "timeline"}
    assert ask(saved, "tile_picture", **last) == ask(c, "tile_picture", **last)
    lone = Session(subject_around(type(kernel := c.kernels[0])(*[*vars(kernel).values()][:5])))
    assert lone.answer("derivation", {"id": kernel.instruction.id})["stages"][0]["name"] == "Recomputed"


MASKS = {
    "causal": lambda i, j, lengths: i >= j,
    "negated": lambda i, j, lengths: ~((j > i) | (i - j > 300)),
    # It is on at every corner of a tile, and off within.
    "combed": lambda i, j, lengths: (j % 16 != 7) & (j // 256 <= i // 256),
    "with a gap": lambda i, j, lengths: (j < 8) | ((i >= j) & (i - j < 8)),
}


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_the_tiles_are_drawn_as_every_element_of_the_mask_says(mask):
    c = compiled(mask, rows=1000, columns=1032)
    m, n = chains(c)[0].plan.schedule.m, chains(c)[0].plan.schedule.n
    on = np.pad(mask(np.arange(1000)[:, None], np.arange(1032), None), [(0, -1000 % m), (0, -1032 % n)])
    for row, kinds in zip(np.split(on, len(on) // m), drawn(c), strict=True):
        parts = np.split(row, len(kinds), axis=1)
        assert [*kinds] == ["whole" if x.all() else "masked" if x.any() else "skipped" for x in parts]


def test_a_mask_that_reads_data_is_not_drawn_as_if_it_were_known():
    both = compiled(lambda i, j, lengths: (i >= j) & (j < lengths))
    assert set(drawn(both)[0]) == {"unknown", "skipped"} and set(drawn(both)[-1]) == {"unknown"}
    assert "decided at run time" in ask(both, "tile_map")["notes"][0]
    assert set(drawn(compiled(lambda i, j, lengths: ~((i >= j) & (j < lengths)))).flat) == {"unknown"}


def test_a_large_mask_is_drawn_from_some_of_its_rows(monkeypatch):
    schedule = chains(compiled())[0].plan.schedule
    monkeypatch.setattr(tile_map, "MOST_ELEMENTS", 3 * schedule.m * 1024)
    assert len(drawn(compiled())) == 3 and "3 are drawn" in ask(compiled(), "tile_map")["notes"][0]
    monkeypatch.setattr(tile_map, "MOST_ELEMENTS", 1024)
    assert "too long" in ask(compiled(), "tile_map")["notes"][0]


def test_the_timeline_follows_the_rings_through_a_loop_whose_bounds_are_read_at_run_time():
    kernel = chains(compiled())[0]
    played = Playback(kernel.steps[-1].after.kernels[-1])
    steps = kernel.plan.schedule.steps
    assert played.cut is None and played.reads_mask
    positions = [each.position for each in played.spans if each.kind == "product"]
    assert sorted(positions) == sorted([*range(steps)] * 2)


def test_every_step_of_a_gradient_reads_back_as_it_was_printed():
    for step in chains(gradient())[-1].steps:
        tiles.verify(again := tiles.parse(text := str(step.after)))
        assert str(again) == text
    assert gradient().ir("tile_ir").count("def chain(") == len(chains(gradient()))


def test_a_chain_of_one_product_has_no_product_tab_and_offers_its_own_tile():
    c = xlab.explore(
        lambda x, w: jax.nn.logsumexp((x @ w).astype(jnp.float32), 1), array(8192, 64), array(64, 8192)
    )
    panel = ask(c, "kernel")
    assert panel["isChain"] and panel["hasTiles"] and not panel["hasProduct"]
    wish = ask(c, "tile_steps")["wish"]
    assert chains(c.what_if(tuning={wish["product"]: {"tile": wish["tile"], "stages": 2}}))


def test_a_chain_s_time_is_shared_among_its_scopes():
    c = compiled()
    answer = Session(c._subject()).answer("attribution", {})
    inside = sum(x["weight"] for x in answer["parts"] if "scores" in answer["scopes"][x["scope"]])
    assert sum(x["weight"] for x in answer["parts"]) == pytest.approx(c.predicted_us, rel=1e-3)
    assert 0.2 < inside / c.predicted_us < 0.5
