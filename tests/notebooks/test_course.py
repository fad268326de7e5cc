import json

import jax.numpy as jnp
import pytest

import xlab
from notebooks import course
from xlab.runtime.card import why_no_gpu


def compiled(function, *sizes):
    return xlab.explore(function, course.array(*sizes))


@pytest.mark.skipif(why_no_gpu() is None, reason="with a GPU nothing is looked up")
def test_a_recording_is_labelled_and_shown_only_for_the_program_that_was_recorded(tmp_path, monkeypatch):
    timing = {"card": "imaginary card", "date": "2000-01-01", "program_us": 12.5, "kernels": []}
    monkeypatch.setattr(course, "RECORDINGS", tmp_path / "timings.json")
    course.RECORDINGS.write_text(json.dumps({course._fingerprint(compiled(jnp.exp, 64, 32)): timing}))

    same = course.race({"renamed": compiled(lambda other: jnp.exp(other), 64, 32)})
    assert same["measured µs"] == [12.5]
    assert "Recorded on an imaginary card on 2000-01-01, not measured here" in same.caption
    edited = course.race({"op": compiled(jnp.sin, 64, 32), "shape": compiled(jnp.exp, 32, 64)})
    assert edited["measured µs"] == [None, None] and "Recorded" not in edited.caption


def test_text_in_a_table_stays_text():
    assert "<b>" not in course.Table([{"<b>": "<b>"}], "<b>")._repr_html_()
    assert "<table>" in course.table([])._repr_html_()


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [(2, "✓ Correct."), (3, "✗ Not yet: a hint"), ("two", "✗ Not yet: TypeError"), (..., "three dots")],
)
def test_a_check_gives_a_verdict_and_never_raises(answer, verdict, capsys):
    with course.check(answer):
        if answer + 1 != 3:
            raise AssertionError("a hint")
    assert verdict in capsys.readouterr().out
