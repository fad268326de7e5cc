import ast
import json
import re
from pathlib import Path

import pytest

import xlab
from tests.notebooks.running import (
    FOLDER,
    LESSONS,
    lacking,
    read,
    role,
    run,
    solution_of,
    text_of,
    with_solutions,
)
from xlab.runtime.card import default_target, why_no_gpu

WIDGET = "application/vnd.jupyter.widget-view+json"
LARGEST_BYTES = 400_000
HAS_GPU = why_no_gpu() is None

each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


@each_lesson
def test_it_runs_and_its_checks_fail_on_the_blanks_and_pass_on_the_solutions(path):
    if packages := lacking(read(path)):
        pytest.skip(f"the lesson needs {packages[0]}")
    cells = run(with_solutions(read(path))).cells
    verdicts = {
        part: [text_of(each) for each in cells if role(each) == part] for part in ("check", "recheck")
    }
    assert len(verdicts["check"]) == len(verdicts["recheck"]) >= 2
    for blank, solved in zip(*verdicts.values(), strict=True):
        assert "✗ Not yet" in blank and "✓" not in blank
        assert "✓ Correct" in solved and "✗" not in solved

    text = "".join(map(text_of, cells))
    assert "Measured just now" not in text or HAS_GPU
    assert "profiling needs a GPU" not in text or not HAS_GPU
    if default_target().compute_capability == 90:  # The prose describes the H100's kernels.
        for cell in cells:
            for pattern in cell.metadata.get("shows", ()):
                assert re.search(pattern, text_of(cell)), f"the prose relies on {pattern!r}"
    shown = [each.get("data", {}) for cell in cells for each in cell.get("outputs", ())]
    assert all(WIDGET in each for each in shown if "image/svg+xml" in each)
    _expect_recordings(text)


@each_lesson
def test_it_says_what_it_teaches_asks_before_it_shows_and_ends_with_exercises(path):
    cells = read(path).cells
    assert "**In this lesson**" in cells[0].source
    roles = " ".join(role(each) or "text" for each in cells)
    asked, exercises = roles.count("predict answer"), roles.count("exercise check solution")
    assert asked == roles.count("predict") == roles.count("answer") > 0
    assert exercises == roles.count("exercise") == roles.count("check") == roles.count("solution") > 0
    assert roles.rindex("predict") < roles.index("exercise")
    assert all(each.metadata.jupyter.outputs_hidden for each in cells if role(each) == "answer")
    assert all(each.source.startswith("<details>") for each in cells if role(each) == "solution")
    following = LESSONS[LESSONS.index(path) + 1 :]
    assert not following or f"({following[0].name})" in cells[-1].source


@each_lesson
def test_it_is_stored_as_run_with_pictures_and_nothing_live(path):
    lesson = read(path)
    code = [each for each in lesson.cells if each.cell_type == "code"]
    assert [each.execution_count for each in code] == list(range(1, len(code) + 1)), "run `make lessons`"
    kinds = {kind for cell in code for each in cell.outputs for kind in each.get("data", ())}
    assert "image/png" in kinds and kinds <= {"image/png", "text/html", "text/plain"}
    text = "".join(map(text_of, code))
    assert not re.search(r"Measured just now|ipykernel_\d|site-packages", text)
    assert all(text_of(each).startswith("(Predict first") for each in code if role(each) == "answer")
    assert path.stat().st_size < LARGEST_BYTES
    _expect_recordings(text)


@pytest.mark.parametrize("path", [*LESSONS, *sorted(FOLDER.glob("*.py"))], ids=lambda path: path.stem)
def test_it_uses_only_the_public_api(path):
    for node in ast.walk(ast.parse(_code_of(path))):
        match node:
            case ast.ImportFrom(module=name) | ast.alias(name=name) if name != "xlab":
                assert not name.startswith("xlab")
            case ast.ImportFrom(names=names):
                assert {each.name for each in names} <= set(xlab.__all__)
            case ast.Attribute(value=ast.Name(id="xlab"), attr=name):
                assert name in xlab.__all__
            case ast.Attribute(attr=name) if not _is_on_self(node):
                assert not re.fullmatch(r"_[^_].*", name)


def test_every_recording_is_of_an_h100():
    timings = json.loads((FOLDER / "recorded" / "timings.json").read_bytes()).values()
    dump = xlab.load_history(FOLDER / "recorded" / "slow_loss.xlab")
    assert timings and all("H100" in card for card in [dump.last_profile.card, *(x["card"] for x in timings)])


def _expect_recordings(text):
    assert "never recorded" not in text, "it times a new program: run `make recordings`, then `make lessons`"


def _code_of(path: Path):
    if path.suffix == ".py":
        return path.read_text(encoding="utf-8")
    cells = [each for each in read(path).cells if each.cell_type == "code" or role(each) == "solution"]
    return "\n".join(each.source if each.cell_type == "code" else solution_of(each) for each in cells)


def _is_on_self(attribute):
    return isinstance(attribute.value, ast.Name) and attribute.value.id == "self"
