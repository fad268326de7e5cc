"""Four processes share one card, and their collectives are NCCL's. That checks results, and never speed."""

import signal

import pytest

from tests.runtime.ranks.launching import launch

pytestmark = pytest.mark.gpu


def check(*names, statuses=(0, 0, 0, 0)):
    found, outputs = launch(4, "-m", "tests.runtime.ranks.worker", "gpu", *names)
    assert tuple(found) == statuses, "\n".join(outputs)
    assert all(f"passed {name}" in outputs[0] for name in names)


def test_training_steps_and_a_ring_give_the_results_of_one_device():
    check("data_parallel", "two_axes", "ring_matmul", "assigned", "overlapped")


def test_every_collective_and_reduction():
    check("every_collective", "staged", "awkward_reductions", "until_small", "random_programs", "profile")


def test_ranks_that_disagree_all_raise_and_can_go_on():
    check("different", "ring_matmul", "diverges", "until_small")


def test_ranks_that_share_a_card_are_told_so():
    check("one_card")


def test_a_rank_that_dies_in_a_collective():
    check("dies", statuses=(0, 0, -signal.SIGKILL, 0))


def test_a_rank_that_stalls_in_a_collective():
    check("stalls")
