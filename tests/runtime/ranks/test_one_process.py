"""A partitioned program in one process with a GPU: profiled alone, and with a thread for each partition."""

import jax
import pytest

from tests.runtime.ranks.worker import compare, compiled
from xlab.runtime.card import attached_card, why_no_gpu

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(bool(why_no_gpu()), reason="needs a GPU")]


@pytest.mark.parametrize("name", ["two_axes", "until_small"])
def test_with_one_card_kernels_are_timed_and_collectives_are_not(name, monkeypatch):
    monkeypatch.setattr("xlab.runtime.ranks.team.count_gpus", lambda purpose: 1)
    c, arrays, _ = compiled(name)
    collectives = {row["collective"] for row in c.rows("collectives")}
    for profile in [c.profile(*arrays), c.profile()]:
        assert set(profile.unmatched) >= collectives and profile.program_us > 0
        assert "One of 4 devices" in repr(profile) and "without its collectives" in repr(profile)
        assert any(each.measured_us for each in profile)


@pytest.mark.parametrize("name", ["two_axes", "every_collective", "until_small"])
def test_several_gpus(name):
    import cupy

    if attached_card("a test").cuda.runtime.getDeviceCount() < 4:
        pytest.skip("needs four GPUs")
    c, arrays, expected = compiled(name)
    compare(c.run(*arrays), expected)
    compare([each.get() for each in jax.tree.leaves(c.run(*map(cupy.asarray, arrays)))], expected)
