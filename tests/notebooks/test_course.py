import json
import sys
from functools import partial

import jax
import jax.numpy as jnp
import pytest

import xlab
from notebooks import course
from xlab.runtime.card import why_no_gpu


def original(a, b):
    return jnp.exp(a @ b) * 3


def compiled(function, side=64, **options):
    square = course.array(side, side)
    return xlab.explore(function, square, square, options=xlab.Options(**options))


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    if why_no_gpu() is None:
        pytest.skip("with a GPU nothing is looked up")
    timing = {"card": "imaginary card", "date": "2000-01-01", "program_us": 12.5, "kernels": []}
    monkeypatch.setattr(course, "RECORDINGS", tmp_path / "timings.json")
    monkeypatch.setattr(course, "to_record", [])
    c = compiled(original)
    course.RECORDINGS.write_text(json.dumps({course._program("it", c): timing | {"code": course._code(c)}}))


def test_a_recording_is_labelled_and_shown_only_for_the_program_that_was_recorded(recorded):
    same = course.race({"renamed": compiled(lambda x, y: jnp.exp(x @ y) * 3)})
    assert same["measured µs"] == [12.5]
    assert "Recorded on an imaginary card on 2000-01-01, not measured here" in same.caption
    assert "stale" not in repr(same) and not course.to_record
    edits = {
        "op": compiled(lambda a, b: jnp.sin(a @ b) * 3),
        "attribute": compiled(lambda a, b: jnp.exp(a @ b.T) * 3),
        "constant": compiled(lambda a, b: jnp.exp(a @ b) * 5),
        "shape": compiled(original, 32),
        "strictness": compiled(original, strict_math=True),
        "target": compiled(original, target="h200"),
    }
    for each in edits.values():
        edited = course.race({"it": each})
        assert edited["measured µs"] == [None] and "Recorded" not in edited.caption
    assert course.to_record == [("it", "missing")] * len(edits)


def test_a_recording_of_earlier_kernels_is_shown_as_stale(recorded):
    course.RECORDINGS.write_text(course.RECORDINGS.read_text().replace('"code": "', '"code": "earlier'))
    shown = course.race({"it": compiled(original)})
    assert (shown["measured µs"], shown["recording"]) == ([12.5], ["stale"])
    assert "of earlier kernels" in shown.caption and course.to_record == [("it", "stale")]


def test_other_kernels_for_the_same_program_have_other_code():
    c = compiled(original)
    assert course._code(c) == course._code(compiled(original))
    assert course._code(c.what_if(library=["dot"])) != course._code(c.what_if(matmul=["dot"]))


def test_a_kernel_has_the_same_code_with_any_release_of_libdevice_or_none(monkeypatch):
    monkeypatch.setenv("XLAB_CACHE_DIR", "")
    sine, cosine = compiled(lambda a, b: jnp.sin(a) * b), compiled(lambda a, b: jnp.cos(a) * b)
    linked, ptx = course._code(sine), sine.kernels[0].ptx
    assert linked != course._code(cosine)
    monkeypatch.setattr("xlab.gpu.nvptx.libdevice._bitcode", lambda: None)
    monkeypatch.setattr("xlab.emitters.kernel._GENERATORS", {})
    unlinked = compiled(lambda a, b: jnp.sin(a) * b)
    assert course._code(unlinked) == linked and unlinked.kernels[0].ptx != ptx


def test_a_decorated_or_partial_function_is_not_taken_for_the_original():
    functions = original, jax.checkpoint(original), jax.grad(jax.checkpoint(original)), partial(original)
    assert len(set(map(course._text, functions))) == len(functions)


def test_text_in_a_table_stays_text():
    assert "<b>" not in course.Table([{"<b>": "<b>"}], "<b>")._repr_html_()
    assert "<table>" in course.table([])._repr_html_()


@pytest.mark.parametrize(("answer", "verdict"), [(2, "✓ Correct."), (3, "✗ Not yet: a hint"), (..., "dots")])
def test_a_check_of_a_value_gives_a_verdict_and_never_raises(answer, verdict, capsys):
    with course.check(answer):
        if answer + 1 != 3:
            raise AssertionError("a hint")
    assert verdict in capsys.readouterr().out


def test_a_generator_is_a_list_however_often_it_is_checked(capsys):
    names = {"check": course.check, "sizes": (2**n for n in range(2))}
    for _ in range(2):
        exec("with check(sizes='a list of numbers'): assert sizes == [1, 2]", names)
    assert capsys.readouterr().out == "✓ Correct.\n" * 2


def test_a_missing_package_is_named_with_how_to_install_it(monkeypatch):
    assert course.require("json") is json
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(course.MissingPackageError, match="`%pip install torch`") as caught:
        course.require("torch")
    assert caught.value._render_traceback_() == [str(caught.value)]
