"""Each partition on a rank of its own, with no GPU: threads where they will do, and once real processes."""

import threading
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import xlab
from tests.runtime.ranks.launching import launch, variables
from xlab.runtime.ranks.rank import in_background
from xlab.runtime.ranks.rendezvous import Rendezvous
from xlab.runtime.ranks.simulated import SimulatedRank
from xlab.runtime.ranks.team import in_threads

PRODUCT = """HloModule product, num_partitions=2
ENTRY main {
  x = s32[3,4] parameter(0), sharding={devices=[1,2]<=[2]}
  scale = s32[] constant(SCALE)
  scales = s32[4,3] broadcast(scale), dimensions={}
  ROOT y = s32[3,3] dot(x, scales), lhs_contracting_dims={1}, rhs_contracting_dims={0}, sharding={devices=[2,1]<=[2]}
}"""  # noqa: E501
X = np.arange(12, dtype=np.int32).reshape(3, 4)


@cache
def product(scale=2):
    return xlab.explore(PRODUCT.replace("SCALE", str(scale)))


def program(scale=2, **changes):
    return replace(product(scale)._runnable()._partitioned, **changes)


def on_ranks(work, size=2):
    """What each rank gives or raises."""
    ranks = [SimulatedRank(each, is_process=True) for each in Rendezvous.among_threads(size, 30)]
    futures = [in_background(lambda rank=rank: work(rank)) for rank in ranks]
    return [each.exception(60) or each.result() for each in futures]


@pytest.mark.parametrize("assignment", [(0, 1), (1, 0)])
def test_every_rank_gives_the_whole_result(assignment):
    for (y,) in on_ranks(lambda rank: rank.run(program(assignment=assignment), [X])):
        np.testing.assert_array_equal(y, X @ np.full((4, 3), 2))


def test_programs_that_differ_in_one_constant_are_refused_and_the_ranks_can_go_on():
    programs = program(2), program(3)

    def work(rank):
        with pytest.raises(xlab.InvalidInputError, match=r"different programs: rank 0 .*product.*; rank 1 "):
            rank.run(programs[rank.rendezvous.rank], [X])
        return rank.run(programs[0], [X])[0].sum()

    assert on_ranks(work) == [X.sum() * 6] * 2


def test_a_loop_that_goes_differently_on_one_rank():
    from benchmarks.programs.sharded import draw
    from tests.runtime.ranks.programs import diverging

    function, args, _ = diverging()
    partitioned = xlab.explore(function, *args)._runnable()._partitioned
    for error in on_ranks(lambda rank: rank.run(partitioned, draw(args)), size=4):
        assert "ranks 0, 1 and 2: the end; rank 3: " in str(error)


def stuck_unless(failing, seconds):
    """Each rank waits on a device that never finishes, as in a collective that another never joins."""
    aborted, partitioned = threading.Event(), program(seconds=seconds)

    def work(rank):
        rank.abandon = aborted.set if rank.rendezvous.rank == 0 else lambda: None
        with rank.together(partitioned, "run"):
            if rank.rendezvous.rank == failing:
                raise MemoryError("no room")
            rank.watch(aborted.wait)

    return work, aborted


def test_an_error_on_one_rank_ends_the_wait_of_the_others():
    work, aborted = stuck_unless(1, seconds=600)
    waiting, failed = on_ranks(work)
    assert str(waiting) == "rank 1 failed: MemoryError('no room')" and isinstance(failed, MemoryError)
    assert isinstance(waiting, xlab.DeviceError) and aborted.is_set()


def test_a_device_that_never_finishes_is_given_up():
    work, aborted = stuck_unless(None, seconds=0.2)
    assert all("was still busy after 0.2 s" in str(each) for each in on_ranks(work)) and aborted.is_set()


def test_threads_raise_the_cause_and_not_word_of_it():
    ranks = [SimulatedRank(each, is_process=False) for each in Rendezvous.among_threads(2, 30)]
    with pytest.raises(MemoryError):
        in_threads(ranks, stuck_unless(1, seconds=600)[0])


def test_a_job_of_the_wrong_size(monkeypatch):
    for name, value in variables(0, 3, "wrong size").items():
        monkeypatch.setenv(name, value)
    with pytest.raises(
        xlab.InvalidInputError, match="product has 2 partitions, and this job has 3 processes"
    ):
        product().run(X, on="simulator")


def test_processes_run_a_saved_program_until_one_of_them_is_killed(tmp_path):
    product().save(tmp_path / "product.xlab")
    script = """
import os, sys, numpy as np, xlab
c, x = xlab.load_history(sys.argv[1]), np.arange(12, dtype=np.int32).reshape(3, 4)
print(c.run(x, on="simulator")[:, 0], flush=True)
if os.environ["RANK"] == "1":
    os.kill(os.getpid(), 9)
c.run(x, on="simulator")
"""
    statuses, outputs = launch(2, "-c", script, str(tmp_path / "product.xlab"))
    assert statuses == [1, -9] and all("[12 44 76]" in each for each in outputs)
    assert "rank 1 is gone" in outputs[0]
