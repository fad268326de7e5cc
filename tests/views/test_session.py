import json
import re
from dataclasses import replace

import numpy as np
import pytest

import xlab
from tests.corpus import case
from tests.views.asking import ask
from xlab.api.history import History
from xlab.record.profile import KernelTime, Profile
from xlab.record.steps import Step
from xlab.views.session import Session
from xlab.views.what_if.measuring import compare_outputs

SPLIT = [["split", "exp.1", "div.7"]]


@pytest.fixture(scope="module")
def softmax():
    return xlab.compile(case("softmax").module())


def reads(text, **where):
    c = xlab.explore(text)
    return ask(c, "reads", id=c.kernels[0].instruction.id, **{"warp": False} | where)


def test_a_transposed_element_is_read_from_its_mirror_image():
    grids = reads(
        "x = f32[20,6] parameter(0)\nt = f32[6,20] transpose(x), dimensions={1,0}", row=2, column=13
    )
    (operand,) = grids["inputs"]
    ((row, column),) = operand["cells"]
    assert (operand["rows"][row], operand["columns"][column]) == ("13", 2)


def test_a_warp_reads_its_threads_vectors():
    c = xlab.explore("x = f32[4096,4096] parameter(0)\ny = f32[4096,4096] sine(x)")
    grids = ask(c, "reads", id=c.kernels[0].instruction.id, row=1, column=5, warp=True)
    assert f"{32 * c.kernels[0].plan.vector} elements read" in grids["inputs"][0]["caption"]
    assert {row for row, _ in grids["inputs"][0]["cells"]} == {1}


def test_an_element_of_softmax_reads_its_whole_row_and_no_other(softmax):
    (operand,) = ask(softmax, "reads", id=softmax.kernels[0].instruction.id, row=3, column=0, warp=False)[
        "inputs"
    ]
    assert {row for row, _ in operand["cells"]} == {3}
    assert f"{case('softmax').inputs()[0].shape[1]:,} elements read" in operand["caption"]


def test_finding_a_trip_count_does_not_look_like_a_slowdown():
    rows = xlab.compile(case("lstm").module()).rows("steps")
    assert rows[0]["flops"] == pytest.approx(rows[-1]["flops"], rel=0.1)
    assert not any(row["at_least"] for row in rows)


def test_a_loop_of_unknown_length_makes_costs_a_lower_bound():
    changes = ask(xlab.compile(case("branches_and_while").module()), "changes", snapshot=0)
    assert next(each for each in changes if each["label"] == "flops")["after"].startswith("at least")


def measurable(history, **how):
    """A subject whose "card" takes 100 µs a kernel, and whose outputs are the simulator's."""
    times = (
        KernelTime(name=k.name, emitter="", predicted_us=0, measured_us=100, spread_us=1, registers=40)
        for k in history.kernels
    )
    profile = Profile(
        card="Test",
        target="h100",
        kernels=tuple(times),
        program_us=100 * len(history.kernels),
        samples=1,
        **how,
    )
    return replace(
        history._subject(),
        last_profile=lambda: profile,
        outputs=lambda: [history.run(*case("softmax").inputs(), on="simulator")],
        what_if=lambda **changes: measurable(history.what_if(**changes)),
    )


def test_measurements_are_labelled_apart_from_predictions(softmax):
    session = Session(measurable(softmax))
    measured = session.answer("measurement", {"edits": SPLIT})
    assert measured == [
        {"label": "measured on Test", "before": "100.0 µs", "after": "200.0 µs", "trend": 100}
    ]
    assert re.fullmatch(
        r"The outputs (are equal|differ by up to .*e-0[78] .*)\.",
        session.answer("agreement", {"edits": SPLIT}),
    )
    facts = dict(session.answer("kernel", {"id": softmax.kernels[0].instruction.id})["facts"])
    assert (facts["measured"], facts["registers"], facts["spills"]) == (
        "100.0 µs on Test",
        "40 a thread",
        "none",
    )
    names = [each["name"] for each in session.answer("chart", {"name": "kernels"})["data"]]
    assert names == [f"predicted for {softmax._record.target}", "measured on Test"]


def test_a_recording_is_never_called_a_measurement():
    c = xlab.explore(
        "a = bf16[64,64] parameter(0)\nd = bf16[64,64] dot(a, a), lhs_contracting_dims={1}, "
        "rhs_contracting_dims={0}"
    )
    first, second = (replace(measurable(c, recorded=True, date="2026-01-02"), profile=None) for _ in "12")
    session, kernel = Session(first, {"Other": second}), {"id": c.kernels[0].instruction.id}
    assert dict(session.answer("kernel", kernel)["facts"])["recorded"] == "100.0 µs on Test, 2026-01-02"
    chosen = [each for each in session.answer("product", kernel)["candidates"] if each["isChosen"]]
    assert {each["measured"] for each in chosen} == {"100.0 µs (recorded)"}
    (figure,) = session.answer("measurement", {"edits": session.prepared["Other"]})
    assert figure["label"] == "recorded on Test, 2026-01-02"
    for name in ("kernels", "roofline"):
        told = json.dumps(session.answer("chart", {"name": name}))
        assert figure["label"] in told and "measured" not in told


def test_a_recording_gives_way_where_both_variants_can_be_measured(softmax):
    saved = replace(measurable(softmax, recorded=True), profile=measurable(softmax).last_profile)
    assert Session(saved).answer("measurement", {"edits": SPLIT})[0]["label"] == "measured on Test"
    figures = Session(replace(saved, profile=None)).answer("measurement", {"edits": SPLIT})
    assert figures[0]["label"] == "recorded on Test → measured on Test"


def test_nothing_is_shown_as_measured_without_a_measurement(softmax):
    session = Session(replace(softmax._subject(), profile=None, last_profile=lambda: None))
    assert session.answer("measurement", {"edits": SPLIT}) == []
    assert len(session.answer("chart", {"name": "kernels"})["data"]) == 1


@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        ([np.nan, np.inf, 4], "are equal"),
        ([np.nan, np.inf, 3], "differ by up to 2.5e-01"),
        ([0, np.inf, 4], "DIFFER"),
        ([np.nan, -np.inf, 4], "DIFFER"),
        ([1], "different shapes"),
    ],
)
def test_the_output_check(other, verdict):
    assert verdict in compare_outputs([np.array([np.nan, np.inf, 4.0])], [np.array(other, float)])


def test_opening_the_explorer_reads_no_step_but_the_last(softmax):
    """What a history whose steps are parsed on demand relies on."""
    read = set()

    class Lazy(Step):
        changed = True

        def __getattribute__(self, name):
            if name in ("before", "after"):
                read.add(id(self))
            return super().__getattribute__(name)

    steps = tuple(Lazy(name=x.name, before=x.before, after=x.after) for x in softmax.steps)
    History(replace(softmax._record, steps=steps, compiler="XLA"))._repr_mimebundle_()
    assert read == {id(steps[-1])}


def test_only_python_files_are_quoted(tmp_path):
    for name, quoted in (("model.py", "y = sin(x)"), ("notes.txt", "")):
        (tmp_path / name).write_text("y = sin(x)\n")
        where = f'metadata={{source_file="{tmp_path / name}" source_line=1}}'
        assert (
            xlab.explore(f"x = f32[4] parameter(0)\ny = f32[4] sine(x), {where}").rows("lines")[0]["code"]
            == quoted
        )


@pytest.mark.parametrize("name", ["lstm", "sort_and_top_k", "branches_and_while", "embedding_grad"])
def test_every_query_of_an_export_has_an_answer(name, tmp_path, monkeypatch):
    answer, failures = Session.answer, []

    def strict(self, query, arguments):
        try:
            return answer(self, query, arguments)
        except xlab.Error as error:
            failures.append((query, arguments, error))
            raise

    monkeypatch.setattr(Session, "answer", strict)
    monkeypatch.setattr("xlab.views.page.KERNELS_WITH_CODE", 1)
    monkeypatch.setattr("xlab.views.page.FURTHER_PAGES", 10)
    xlab.compile(case(name).module()).to_html(tmp_path / "page.html")
    assert not failures


def test_a_missing_folder_is_found_before_anything_is_exported(softmax, tmp_path, monkeypatch):
    monkeypatch.setattr(Session, "answer", lambda *_: pytest.fail("the export began"))
    for save in (softmax.to_html, softmax.view().to_svg):
        with pytest.raises(xlab.InvalidInputError, match="cannot write"):
            save(tmp_path / "missing" / "page")


def test_a_kernel_is_not_credited_with_elements_that_it_never_computes():
    text = """x = f32[4096,4096] parameter(0)
        i = s32[] parameter(1)
        e = f32[4096,4096] exponential(x)
        ROOT y = f32[1,4096] dynamic-slice(e, i, i), dynamic_slice_sizes={1,4096}"""
    (row,) = xlab.explore(text).rows("kernels")
    assert 4096 <= row["flops"] < 4096 * 100
