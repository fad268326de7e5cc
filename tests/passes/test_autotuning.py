"""The autotuner with a stand-in for the card. tests/tuning/test_trials.py has it on a real one."""

import json

import pytest

import xlab
from tests.passes.check import arguments_for, assert_identical, module_of
from tests.passes.stand_in_card import BEST, TWINS, Card, compiled
from xlab.hlo.canonical import isolate
from xlab.record.autotuning import Timing
from xlab.tuning import autotuner
from xlab.tuning.autotuner import choose


@pytest.fixture
def card(monkeypatch):
    card = Card()
    monkeypatch.setattr(autotuner, "measure_for", lambda target: card)
    return card


def tunings(compilation):
    return [dict(each.plan.tuning) for each in compilation.kernels]


def test_nothing_is_tuned_unless_asked(card):
    assert tunings(compiled()) == [{}, {}] and not card.searches


def test_twins_are_timed_once_and_get_the_fastest_right_candidate(card):
    tuned = compiled(autotune_level=4)
    assert tunings(tuned) == [BEST, BEST] and card.searches == 1
    assert [each.plan.launches[0].threads for each in tuned.kernels] == [256, 256]
    step = next(each for each in tuned.steps if each.name == "autotuning")
    assert "it took 5.0 µs on Some card, and as planned 10.0 µs" in str(step.events[0].reason)
    rows = [each for each in tuned.rows("autotuning") if each["kernel"] == tuned.kernels[1].name]
    assert [each["choices"] for each in rows if each["chosen"]] == [BEST]
    assert len(rows) == 9 and sum(bool(each["problem"]) for each in rows) == 3


def test_a_tuned_program_gives_the_same_results(card):
    text = TWINS.replace("3000000", "5000")
    tuned, arguments = compiled(text, autotune_level=4), arguments_for(module_of(text))
    assert tunings(tuned) == [BEST, BEST]
    assert_identical(tuned.run(*arguments, on="simulator"), xlab.evaluate(module_of(text), *arguments))


def test_a_gain_within_the_noise_is_not_taken():
    own = Timing(measured_us=100, spread_us=1)
    assert choose([own, Timing(measured_us=99, spread_us=0)]) == 0
    assert choose([own, Timing(measured_us=95, spread_us=6)]) == 0
    assert choose([own, Timing(measured_us=95, spread_us=1), Timing(measured_us=90, spread_us=1)]) == 2


def test_the_key_is_the_device_the_kernel_and_its_arithmetic(card, tmp_path, monkeypatch):
    monkeypatch.setenv("XLAB_CACHE_DIR", str(tmp_path))
    compiled(autotune_level=4)
    again = compiled(TWINS.replace("x", "renamed"), autotune_level=4)
    assert card.searches == 1 and tunings(again) == [BEST, BEST]
    assert {each["source"] for each in again.rows("autotuning")} == {"cache"}
    assert tunings(compiled()) == [{}, {}]
    compiled(autotune_level=4, target="a100")
    compiled(autotune_level=4, strict_math=True)
    compiled(TWINS.replace("negate", "abs"), autotune_level=4)
    assert card.searches == 4


def test_read_mode_never_writes(card, tmp_path):
    options = {"autotune_level": 4, "per_fusion_autotune_cache_dir": tmp_path}
    for mode, searches, entries in [("read", 1, 0), ("update", 2, 1), ("read", 2, 1)]:
        assert tunings(compiled(**options, autotune_cache_mode=mode)) == [BEST, BEST]
        assert (card.searches, len(list(tmp_path.iterdir()))) == (searches, entries)


def test_a_corrupt_entry_is_measured_again(card, tmp_path):
    for searches in (1, 2):
        assert tunings(compiled(autotune_level=4, per_fusion_autotune_cache_dir=tmp_path)) == [BEST, BEST]
        assert card.searches == searches
        (entry,) = tmp_path.iterdir()
        entry.write_bytes(entry.read_bytes()[:50])


def test_places_that_cannot_be_written_fail_nothing(card, tmp_path):
    (file := tmp_path / "file").touch()
    options = {"per_fusion_autotune_cache_dir": file, "dump_autotune_results_to": file / "results.json"}
    with pytest.warns(UserWarning, match="results were not written"):
        assert tunings(compiled(autotune_level=4, **options)) == [BEST, BEST]


@pytest.fixture
def results(card, tmp_path, monkeypatch):
    """A dumped file, on a machine that has since lost its GPU."""
    for text in (TWINS, TWINS.replace("negate", "abs")):
        compiled(text, autotune_level=4, dump_autotune_results_to=tmp_path / "results.json")
    monkeypatch.setattr(autotuner, "measure_for", lambda target: None)
    return tmp_path / "results.json"


def test_dumped_results_serve_a_compile_with_no_gpu(results):
    for text in (TWINS, TWINS.replace("negate", "abs")):
        tuned = compiled(text, load_autotune_results_from=results, require_complete_aot_autotune_results=True)
        assert tunings(tuned) == [BEST, BEST]
        assert {(x["source"], x["measured_on"]) for x in tuned.rows("autotuning")} == {("file", "Some card")}


def test_a_miss_with_no_gpu_keeps_the_plan_or_stops(results):
    options = {"autotune_level": 4, "load_autotune_results_from": results, "target": "t4"}
    with pytest.warns(UserWarning, match=r"no t4 is attached .* and 1 more will not be autotuned"):
        assert tunings(compiled(**options)) == [{}, {}]
    with pytest.raises(xlab.InvalidInputError, match=r"there is no result for fusion .* on t4"):
        compiled(**options, require_complete_aot_autotune_results=True)


@pytest.mark.parametrize("change", [{"choices": {"threads": 7}}, {"launches": []}])
def test_a_result_that_todays_planner_would_not_give_is_a_miss(results, change):
    document = json.loads(results.read_text())
    for each in document["results"]:
        each["trials"][each["chosen"]] |= change
    results.write_text(json.dumps(document))
    with pytest.warns(UserWarning, match="no stored result holds"):
        assert tunings(compiled(load_autotune_results_from=results)) == [{}, {}]


def test_a_damaged_result_is_left_out_and_a_damaged_file_refused(results):
    document = json.loads(results.read_text())
    document["results"].insert(0, {"chosen": "?"})
    results.write_text(json.dumps(document))
    with pytest.warns(UserWarning, match="1 of the autotuning results"):
        assert tunings(compiled(load_autotune_results_from=results)) == [BEST, BEST]
    results.write_text(results.read_text()[:300])
    with pytest.raises(xlab.InvalidInputError, match="is damaged, or is not a file"):
        compiled(load_autotune_results_from=results)
    with pytest.raises(xlab.InvalidInputError, match="cannot read autotuning results"):
        compiled(load_autotune_results_from=results.with_name("absent.json"))


def test_trials_and_tunings_survive_saving(card, tmp_path):
    tuned = compiled(autotune_level=4)
    tuned.save(tmp_path / "tuned.xlab")
    loaded = xlab.load_history(tmp_path / "tuned.xlab")
    assert loaded.rows("autotuning") == tuned.rows("autotuning") and tunings(loaded) == [BEST, BEST]


def test_xlas_flags_name_the_options():
    flags = "--xla_gpu_autotune_level=4 --xla_gpu_experimental_autotune_cache_mode=AUTOTUNE_CACHE_MODE_READ"
    assert xlab.Options.from_xla_flags(flags) == xlab.Options(autotune_level=4, autotune_cache_mode="read")


def test_a_canonical_kernel_is_hlo_without_its_names():
    first, second = (str(isolate(x.module, x.module.entry, x.instruction)) for x in compiled().kernels)
    assert first == second == str(xlab.parse(first))
