import numpy as np
import pytest

import xlab
from tests.passes.check import module_of
from tests.passes.control_flow import loop
from xlab.runtime import cpu, executor


def test_a_program_too_large_for_the_simulator_is_refused_before_it_starts():
    huge = xlab.explore("x = f32[] parameter(0)\n ROOT y = f32[50000,50000] broadcast(x), dimensions={}")
    with pytest.raises(xlab.UnsupportedError, match=r"needs 10\.0 GB, and the simulator's limit is 4\.0 GB"):
        huge.run(1.0, on="simulator")
    endless = xlab.compile(module_of(loop(["f32[8]"], "b = f32[8] sine(a)", "b", trips=2 * 10**9)))
    with pytest.raises(xlab.UnsupportedError, match="operations, and the simulator's limit"):
        endless.run(np.ones(8, np.float32), on="simulator")


def test_a_loop_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(cpu, "MAX_WORK", 1e7)
    text = loop(["f32[8]"], "b = f32[8] sine(a)", "b").replace("constant(1)", "constant(0)")
    with pytest.raises(xlab.UnsupportedError, match="never end"):
        xlab.compile(module_of(text)).run(np.ones(8, np.float32), on="simulator")


def test_what_a_kernel_fails_to_write_is_poison(monkeypatch):
    monkeypatch.setattr(cpu, "simulate", lambda kernel, buffers: None)
    compiled = xlab.explore("x = f32[8] parameter(0)\n ROOT y = f32[8] negate(x)")
    assert np.isnan(compiled.run(np.ones(8, np.float32), on="simulator")).all()


@pytest.mark.parametrize("most", [4, 10_000])
def test_a_counted_loop_gives_the_same_spelled_out_or_not(monkeypatch, most):
    monkeypatch.setattr(executor, "MAX_UNROLLED_LAUNCHES", most)
    compiled = xlab.compile(module_of(loop(["s32[8]"] * 2, "c = s32[8] add(a, b)", "c, b", trips=9)))
    one = np.ones(8, np.int32)
    np.testing.assert_array_equal(compiled.run(one, one, on="simulator")[1], -10 * one)


def test_arguments_may_be_strided():
    compiled = xlab.explore("x = f32[2,3] parameter(0)\n ROOT y = f32[2,3] negate(x)")
    x = np.arange(6, dtype=np.float32).reshape(3, 2).T
    np.testing.assert_array_equal(compiled.run(x, on="simulator"), -x)
