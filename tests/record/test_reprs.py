"""What a notebook prints for the parts of a record is a line each, and never their workings."""

import re

import pytest

import xlab
from tests.frontend.dumps.samples import archive
from xlab.record.wording import format_count, listed

PROGRAM = """
x = f32[4096,1024] parameter(0)
r = f32[1024,4096] reshape(x)
s = f32[4096,1024] reshape(r)
e = f32[4096,1024] exponential(s)
ROOT n = f32[4096,1024] negate(e)
"""


@pytest.fixture(scope="module")
def c():
    return xlab.compile(xlab.parse(PROGRAM), xlab.Options(target="h100"))


def test_a_decision_names_its_move_and_calls_its_time_a_prediction(c):
    assert re.fullmatch(r"<Decision copy e into n: fused, predicted to save [\d.]+ µs>", repr(c.decisions[0]))
    refused = c.what_if(split=[("e", "n")]).decisions[-1]
    assert repr(refused) == f"<Decision copy e into n: refused, {refused.refusal.rule}>"
    assert repr(refused.refusal) == f"<Refusal {refused.refusal.rule}: {refused.refusal}>"


def test_an_emitters_plan_prints_as_the_saved_one_does(c, tmp_path):
    told = repr(c.kernels[0].plan)
    assert re.fullmatch(r"<Plan loop: .* threads; reads 16.8 MB, writes 16.8 MB; predicted [\d.]+ µs>", told)
    c.save(tmp_path / "c.xlab")
    assert repr(xlab.load_history(tmp_path / "c.xlab").kernels[0].plan) == told


def test_a_plan_of_xlas_has_no_time():
    told = repr(xlab.load_history(archive("int8_matmul")).kernels[0].plan)
    assert told.startswith("<Plan XLA ") and "predicted" not in told


def test_events_instructions_and_buffers(c):
    event = next(each for step in c.steps for each in step.events if each.rule == "merge_reshapes")
    assert repr(event) == "<Event merge_reshapes: reshape(reshape(x)) -> reshape(x)>"
    assert repr(c.steps[0].before.entry.root) == "<Instruction n: negate, f32[4096,1024]>"
    assert repr(c.buffers.buffers[0]) == "<Buffer x: f32[4096,1024], 16.8 MB, argument, in use from 0 to 1>"


def test_wording():
    assert [listed("abcde"[:n]) for n in (0, 1, 2, 4, 5)] == [
        *("", "a", "a and b", "a, b, c and d", "a, b, c and 2 more")
    ]
    assert [format_count(each) for each in (0.25, 9999, 10_000, 2.5e9)] == [
        "0.25",
        "9,999",
        "10.0 k",
        "2.5 G",
    ]
