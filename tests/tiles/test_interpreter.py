"""The tile interpreter does background work as late as it may, so a planted fault shows."""

import numpy as np
import pytest

import xlab
from tests.emitters.check import draw
from tests.tiles.programs import HLO, SPECIALIZED, UNIFORM, edited
from xlab import tiles


def is_right(text):
    program = tiles.parse(text)
    inputs = draw(program.hlo)
    return np.allclose(tiles.evaluate(program, *inputs), xlab.evaluate(program.hlo, *inputs), atol=1e-4)


def test_the_programs_are_right_as_they_are():
    assert is_right(UNIFORM + HLO) and is_right(SPECIALIZED + HLO)


FAULTS = {
    "no wait for copies": (UNIFORM, "await_copies(pending=1)", "barrier()"),
    "a wait for too few copies": (UNIFORM, "await_copies(pending=1)", "await_copies(pending=2)"),
    "a copy into the stage in use": (UNIFORM, "copy_async(a_tiles[step + 2]", "copy_async(a_tiles[step + 3]"),
    "no wait for a full stage": (SPECIALIZED, "wait(full[step])", "wait(full[step - 1])"),
    "a stage let go while wgmma reads it": (SPECIALIZED, "await_dots(pending=1)", "await_dots(pending=2)"),
    "no wait for the last product": (SPECIALIZED, "await_dots(pending=0)", "barrier()"),
    "a result overwritten before it is stored": (SPECIALIZED, "n=32), stages=2", "n=32), stages=1"),
    "no wait for the last store": (SPECIALIZED, "await_stores(pending=0)", "barrier()"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_missing_wait_or_an_early_reuse_gives_a_wrong_result(fault):
    assert not is_right(edited(*FAULTS[fault])[0])


@pytest.mark.parametrize(
    ("old", "new", "waits"),
    [
        ("arrive(empty[step - 1])", "barrier()", r"consumer waits for full\[2\]; the producer .* empty\[0\]"),
        ("expect_bytes=16384", "expect_bytes=20000", r"the consumer waits for full\[0\]"),
        ("wait(empty[step - 2])", "barrier()", r"the consumer waits for full\[0\]"),  # It is lapped.
        ("arrivals=4", "arrivals=5", r"the producer waits for empty\[0\]"),
    ],
)
def test_a_deadlock_says_who_waits_for_what(old, new, waits):
    with pytest.raises(xlab.InvalidInputError, match=f"product deadlocks: .*{waits}"):
        is_right(edited(SPECIALIZED, old, new)[0])


def test_an_access_past_the_edge_needs_a_mask():
    with pytest.raises(xlab.InvalidInputError, match="reaches outside an array with no mask"):
        is_right(edited(UNIFORM, "0 <= step <= 5", "0 <= step <= 6")[0])


@pytest.mark.parametrize("strides", ["[256, 3]", "[-256, 1]"])
def test_a_tensor_must_lie_in_its_array(strides):
    with pytest.raises(xlab.InvalidInputError, match="'a_tensor' reach outside its array of 16384 elements"):
        is_right(edited(SPECIALIZED, "strides=[256, 1]", f"strides={strides}")[0])


def test_arguments_are_checked():
    program = tiles.parse(UNIFORM + HLO)
    a, b = draw(program.hlo)
    with pytest.raises(xlab.InvalidInputError, match="takes 2 arguments"):
        tiles.evaluate(program, a)
    with pytest.raises(xlab.InvalidInputError, match=r"bf16\[64,256\]"):
        tiles.evaluate(program, b, a)
