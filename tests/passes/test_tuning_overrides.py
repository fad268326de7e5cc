"""A user's wishes for a product's tile and stages are met, or refused with the reason."""

import numpy as np
import pytest

import xlab
from tests.passes.products import product
from xlab.errors import InvalidInputError
from xlab.record.autotuning import Timing
from xlab.tuning import autotuner
from xlab.views.session import Session

WISH = {"tile": "128x128x64", "stages": 3}


def chosen(compilation):
    (kernel,) = compilation.kernels
    schedule = kernel.plan.schedule
    return {"tile": f"{schedule.m}x{schedule.n}x{schedule.k}", "stages": schedule.stages}


@pytest.mark.parametrize("target", ["h100", "a100"])
def test_a_library_call_becomes_a_kernel_with_those_choices(target):
    called = product(target=target, library=["d"])
    tuned = called.what_if(tuning={called.kernels[0]: WISH})
    assert chosen(tuned) == WISH and not tuned.options.library
    assert "a_tiles = shared(bf16(m=128, k=64), stages=3" in tuned.kernels[0].tile_ir
    back = tuned.what_if(library=["d"])
    assert back.kernels[0].emitter == called.kernels[0].emitter and not back.options.tuning


@pytest.mark.parametrize("stages", range(2, 7))
def test_each_number_of_stages_is_taken_though_another_is_faster(stages):
    wish = WISH | {"stages": stages}
    assert chosen(product(4096, 4096, tuning={"d": wish})) == wish


def test_later_wishes_add_to_earlier_ones():
    tuned = product(tuning={"d": {"tile": (64, 128, 64), "stages": 4}}).what_if(tuning={"d": {"stages": 2}})
    assert chosen(tuned) == {"tile": "64x128x64", "stages": 2}


@pytest.mark.parametrize(
    ("sizes", "wish", "reason"),
    [
        ({}, {"tile": "256x256x64"}, "65,536 sums do not fit.*nearest that it can have: 128x256x64"),
        ({}, {"tile": "100x128x64"}, "m and n are powers of two"),
        ({}, {"tile": "128x128x48"}, "k is a power of two from 16"),
        ({}, {"tile": "128x256x64", "stages": 6}, "6 stages take 294.9 kB.*most that it can have is 4"),
        ({}, {"stages": 1}, "2 to 8 stages"),
        ({"k": 128, "target": "a100"}, {"tile": "64x64x64", "stages": 5}, "only 2 steps"),
        ({"target": "t4"}, {"stages": 3}, "through registers.*most that it can have is 2"),
        ({"target": "a100"}, {"unit": "wgmma"}, "no schedule of this product has unit=wgmma"),
        ({"optimization_level": 1}, WISH, "fusion pass did not run"),
        ({}, {"tile": "128x128"}, "tuning must be choices for each product"),
        ({}, {"stages": "3"}, "tuning must be choices for each product"),
        ({}, {}, "tuning must be choices for each product"),
        ({}, {"tiles": "64x64x64"}, "no choice 'tiles'"),
    ],
)
def test_a_wish_that_cannot_be_met_is_refused(sizes, wish, reason):
    with pytest.raises(InvalidInputError, match=reason):
        product(**sizes, tuning={"d": wish})


TWINS = """HloModule twins
ENTRY main {
  x = bf16[512,512] parameter(0)
  w = bf16[512,512] parameter(1)
  first = bf16[512,512] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT second = bf16[512,512] dot(first, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}"""


def test_a_wish_spares_its_products_twin_and_outranks_the_autotuner(monkeypatch):
    def last_is_fastest(candidates, context):
        times = [1.0 if each is candidates[-1] else 9.0 for each in candidates]
        return "Some card", [Timing(measured_us=each, spread_us=0.1, difference=0.0) for each in times]

    monkeypatch.setattr(autotuner, "measure_for", lambda target: last_is_fastest)
    options = {"target": "h100", "matmul": "second", "tuning": {"first": WISH}}
    plain = xlab.explore(TWINS, options=xlab.Options(**options))
    assert [bool(each.plan.tuning) for each in plain.kernels] == [True, False]
    tuned = xlab.explore(TWINS, options=xlab.Options(**options, autotune_level=4))
    assert WISH.items() <= dict(tuned.kernels[0].plan.tuning).items()
    assert {each["kernel"] for each in tuned.rows("autotuning")} == {tuned.kernels[1].name}


def test_wishes_survive_saving_and_still_compute_the_product(tmp_path):
    wish = {"tile": "32x16x16", "stages": 3}
    tuned = product(40, 24, 72, "f32").what_if(tuning={"d": wish})
    assert xlab.Options.from_json(tuned.options.to_json()) == tuned.options
    tuned.save(tmp_path / "tuned.xlab")
    opened = xlab.load_history(tmp_path / "tuned.xlab")
    assert chosen(opened.what_if(disable_hlo_passes=["cse"])) == wish
    x, w = (np.random.default_rng(0).integers(-4, 4, each).astype("f4") for each in ((40, 72), (72, 24)))
    np.testing.assert_array_equal(opened.run(x, w, on="simulator"), x @ w)


def test_the_explorers_edit_makes_the_variant_and_its_line_of_python():
    base = product()
    session = Session(base._subject())
    edits = [["tuning", "d", "tile=128 × 128 × 64", "stages=3"]]
    answer = session.answer("comparison", {"edits": edits})
    assert answer["code"].endswith(f".what_if(tuning={ {'d': WISH} })")
    prepared = Session(base._subject(), {"Tuned": base.what_if(tuning={"d": WISH})._subject()}).prepared
    assert prepared["Tuned"] == (("tuning", "d", "tile=128x128x64", "stages=3"),)


@pytest.mark.gpu
def test_both_variants_are_timed_and_agree():
    session = Session(product(target=None)._subject())
    edits = {"edits": [["tuning", "d", "tile=64x64x64", "stages=2"]]}
    (times,) = session.answer("measurement", edits)
    assert times["label"].startswith("measured on")
    first, second = (session.variant(each).outputs()[0] for each in ((), (tuple(edits["edits"][0]),)))
    first, second = first.astype("f4"), second.astype("f4")
    np.testing.assert_allclose(second, first, atol=abs(first).max() / 64)
