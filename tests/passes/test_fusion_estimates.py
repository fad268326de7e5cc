"""A large computation prices a move only when its estimate comes up, and must fuse as well for that."""

import math

import jax
import pytest

import xlab
from tests.emitters.check import parse
from xlab.passes.fusion import estimates, search
from xlab.passes.fusion.groups import Grouping


def compiled(monkeypatch, module, limit):
    """The compilation, and how many groups fusion tried."""
    tried, make = [], Grouping.make_whole
    with monkeypatch.context() as patch:
        patch.setattr(search, "PRICED_AT_ONCE", limit)
        patch.setattr(Grouping, "make_whole", lambda *given: tried.append(1) or make(*given))
        return xlab.compile(module, xlab.Options(target="h100")), len(tried)


@pytest.mark.parametrize("axis", [0, 1])
def test_waiting_tries_fewer_groups_for_kernels_as_fast(monkeypatch, axis):
    def loss(x, weights):
        for each in weights:
            x = x + jax.nn.gelu(jax.nn.standardize(x, axis) @ each)
        return (x * x).mean()

    x, w = (jax.ShapeDtypeStruct(sizes, "float32") for sizes in ((16384, 512), (512, 512)))
    module = xlab.trace(jax.grad(loss, (0, 1)), x, [w, w])
    eager, all_tried = compiled(monkeypatch, module, math.inf)
    lazy, tried = compiled(monkeypatch, module, 0)
    assert lazy.predicted_us == pytest.approx(eager.predicted_us, rel=0.01)
    assert tried < 0.8 * all_tried


def test_a_move_is_still_made_if_its_estimate_is_far_too_low(monkeypatch):
    for name in ("copy_saves_us", "merge_saves_us"):
        monkeypatch.setattr(estimates, name, lambda *_: -1.0)
    entry = """
        x = f32[512,512] parameter(0)
        e = f32[512,512] exponential(x)
        s = f32[512,512] sine(x)
        t = f32[512,512] tanh(e)
        ROOT both = (f32[512,512], f32[512,512]) tuple(t, s)"""
    assert len(compiled(monkeypatch, parse(entry), 0)[0].kernels) == 1


def test_a_slice_of_a_large_array_takes_its_turn_by_what_it_reads(monkeypatch):
    entry = """
        x = f32[8192,4096] parameter(0)
        part = f32[1024,4096] slice(x), slice={[0:1024], [0:4096]}
        e = f32[1024,4096] exponential(part)
        y = f32[512,512] parameter(1)
        s = f32[512,512] sine(y)
        t = f32[512,512] tanh(s)
        ROOT both = (f32[1024,4096], f32[512,512]) tuple(e, t)"""
    lazy, _ = compiled(monkeypatch, parse(entry), 0)
    assert [each.producer for each in lazy.decisions if each.fused] == ["part", "s"]
