"""The ranks of this process: one in a launcher's job, or else a thread for each GPU.

They are kept from run to run, since NCCL takes seconds to connect. After a failure they start afresh.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from functools import partial
from typing import Any, TypeVar

from xlab.emitters.parallel import with_code
from xlab.errors import InvalidInputError
from xlab.libraries.nccl import binding
from xlab.runtime.card import count_gpus, numbered_card
from xlab.runtime.ranks.job import Job, find_job
from xlab.runtime.ranks.on_gpu import GpuRank
from xlab.runtime.ranks.rank import Partitioned, Rank, in_background
from xlab.runtime.ranks.rendezvous import RankError, Rendezvous
from xlab.runtime.ranks.simulated import SimulatedRank

T = TypeVar("T")
_PURPOSE = 'run(on="gpu")'

#: A process takes part in one run at a time.
_TURN = threading.RLock()
_in_job: dict[Job, dict[bool, Rank]] = {}
_on_gpus: dict[tuple[int, ...], list[GpuRank]] = {}


def has_ranks(program: Partitioned, on_gpu: bool) -> bool:
    """Whether each partition has a process or a GPU to itself. If not, they run in turn."""
    return find_job() is not None or (on_gpu and max(program.assignment) < count_gpus(_PURPOSE))


def on_each_rank(program: Partitioned, on_gpu: bool, work: Callable[[Any], T]) -> list[T]:
    """What `work` gives for each rank of this process."""
    with _TURN:
        if job := find_job():
            return [work(_rank_in(job, program, on_gpu))]
        for _ in with_code(program.kernels):  # Once, and not in every thread.
            pass
        return in_threads(_ranks_on_gpus(program), work)


def in_threads(ranks: Sequence[Rank], work: Callable[[Any], T]) -> list[T]:
    futures = [in_background(partial(work, each)) for each in ranks]
    try:
        wait(futures)
    except BaseException:
        for each in ranks:
            each.has_failed = True
            each.abandon()
        raise
    # The rank at fault has the error itself, and the others only word of it.
    errors = [error for each in futures if (error := each.exception())]
    if errors:
        raise min(errors, key=lambda each: isinstance(each, RankError))
    return [each.result() for each in futures]


def _rank_in(job: Job, program: Partitioned, on_gpu: bool) -> Rank:
    if (devices := program.partitioning.devices) != job.size:
        raise InvalidInputError(
            f"{program.module.name} has {devices} partitions, and this job has {job.size} processes. "
            f"Start one for each partition, or unset {job.variable} to run them all in this process."
        )
    if max(program.assignment) >= job.size:
        raise InvalidInputError(
            f"device_assignment names device {max(program.assignment)}, "
            f"and this job's ranks end at {job.size - 1}"
        )
    ranks = _in_job.setdefault(job, {})
    if any(each.has_failed for each in ranks.values()):
        ranks.clear()
    if on_gpu not in ranks:
        card = numbered_card(job.local_rank % count_gpus(_PURPOSE)) if on_gpu else None
        joined = next((each.rendezvous for each in ranks.values()), None)
        rendezvous = joined or Rendezvous.in_job(job, program.seconds)
        ranks[on_gpu] = GpuRank(rendezvous, True, card) if card else SimulatedRank(rendezvous, True)
        if card:
            _configure_nccl(is_one_machine=job.host is None)
    return ranks[on_gpu]


def _ranks_on_gpus(program: Partitioned) -> list[GpuRank]:
    gpus = program.assignment
    if gpus not in _on_gpus or any(each.has_failed for each in _on_gpus[gpus]):
        _configure_nccl(is_one_machine=True)
        binding()
        ends = zip(Rendezvous.among_threads(len(gpus), program.seconds), gpus, strict=True)
        _on_gpus[gpus] = [GpuRank(rendezvous, False, numbered_card(gpu)) for rendezvous, gpu in ends]
    return _on_gpus[gpus]


def _configure_nccl(is_one_machine: bool) -> None:
    """NCCL is set by variables alone, and the user's own win."""
    if is_one_machine:  # It would listen on the network.
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    # Registering a graph's buffers waits for the other ranks, which need not capture at the same time.
    os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")
