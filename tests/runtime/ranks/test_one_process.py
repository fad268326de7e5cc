"""A partitioned program in one process with a GPU: profiled alone, and with a thread for each partition."""

import threading
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import xlab
from tests.runtime.ranks.worker import compare, compiled
from xlab.libraries.nccl import binding
from xlab.runtime import executor
from xlab.runtime.card import Card, count_gpus
from xlab.runtime.ranks import team
from xlab.runtime.ranks.on_gpu import GpuRank

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["two_axes", "until_small"])
def test_with_one_card_kernels_are_timed_and_collectives_are_not(name, monkeypatch):
    monkeypatch.setattr("xlab.runtime.ranks.team.count_gpus", lambda purpose: 1)
    c, arrays, _ = compiled(name)
    collectives = {row["collective"] for row in c.rows("collectives")}
    for profile in [c.profile(*arrays), c.profile()]:
        assert set(profile.unmatched) >= collectives and profile.program_us > 0
        assert "One of 4 devices" in repr(profile) and "without its collectives" in repr(profile)
        assert any(each.measured_us for each in profile)


@pytest.fixture
def four_gpus(monkeypatch):
    """Where there are fewer, four threads share one card, and the host stands in for NCCL, outside graphs."""
    if count_gpus("a test") >= 4:
        return
    barrier, brought = threading.Barrier(4, timeout=60), [None] * 4

    def connect(rank, partition):
        def call(collective, shapes, arrays, workspace, stream):
            card = rank._card
            barrier.wait()  # The card cannot be awaited while another thread captures a graph on it.
            card.cuda.runtime.deviceSynchronize()
            given = zip(arrays, shapes, strict=False)
            brought[partition] = [
                card.download(x, y.element_type.dtype, y.sizes, card.stream()) for x, y in given
            ]
            barrier.wait()
            results = collective.evaluate(brought)[partition] if shapes else [np.uint32(partition)]
            for address, array in zip(arrays[len(shapes) :], results, strict=True):
                card.upload(address, array, card.stream())
            barrier.wait()

        return SimpleNamespace(prepare=lambda *config: partial(call, *config), aborts=lambda: [barrier.abort])

    monkeypatch.setattr(GpuRank, "_connect", connect)
    monkeypatch.setattr(executor, "is_captured", lambda thunk: not executor.is_collective(thunk))
    monkeypatch.setattr(team, "count_gpus", lambda purpose: 4)
    monkeypatch.setattr(team, "numbered_card", lambda number: Card(0))
    monkeypatch.setattr(team, "_on_gpus", {})


@pytest.mark.parametrize("name", ["ring_matmul", "every_collective", "until_small"])
def test_several_gpus(name, four_gpus):
    import cupy

    c, arrays, expected = compiled(name)
    compare(c.run(*arrays), expected)
    compare([each.get() for each in jax.tree.leaves(c.run(*map(cupy.asarray, arrays)))], expected)
    assert list(team._on_gpus) == [(0, 1, 2, 3)]


def test_without_nccl_the_message_names_the_extra(monkeypatch):
    from cuda import pathfinder

    def not_found(name):
        raise pathfinder.DynamicLibNotFoundError(name)

    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", not_found)
    with pytest.raises(xlab.DeviceError, match=r"needs NCCL.*nccl-cuda13"):
        binding.__wrapped__()
