"""The scheduler for kernels that use Hopper's instructions, whose warps wait for different things.

for each cluster:
    until its threads are done:
        for each warp group of each block, for as long as it gets anywhere:
            resume the threads that are ready, each as far as its next request
            perform their requests, and try again those that were blocked
        if none got anywhere, that is a deadlock
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from xlab.cost.hardware import WARP, WARP_GROUP
from xlab.gpu.simulator import barriers
from xlab.gpu.simulator.block import OPERANDS, Block, Callers, Cluster, Request
from xlab.gpu.simulator.races import SimulatedFault
from xlab.gpu.simulator.scheduler import scheduler
from xlab.gpu.simulator.thread import Fault, State
from xlab.record.plans import Launch
from xlab.record.tensor_maps import PIECE_BYTES


def run_clusters(
    entry: int, launch: Launch, requests: Mapping[int, Request], arrays: Sequence[np.ndarray]
) -> State | None:
    """Raises `SimulatedFault`, or returns the state of a block in which a thread's own access faulted."""
    if launch.blocks % launch.cluster:
        raise SimulatedFault(f"{launch.blocks} blocks do not make clusters of {launch.cluster}")
    for first in range(0, launch.blocks, launch.cluster):
        cluster = Cluster(launch, first, arrays)
        starts = range(0, launch.threads, WARP_GROUP)
        groups = [_Group(entry, requests, block, start) for block in cluster.blocks for start in starts]
        progress = True
        while progress:
            progress = False
            for group in groups:
                while group.step():
                    progress = True
                if group.block.state.fault:
                    return group.block.state
        if waits := [wait for group in groups for wait in group.waits()]:
            raise SimulatedFault("\n  ".join(["deadlock:", *waits]))
        for block in cluster.blocks:
            _check_ended(block)
    return None


@dataclass
class _Task:
    callers: Callers
    steps: Iterator[str]
    waits_for: str = ""


class _Group:
    """Up to four warps. A thread is ready, held by a task, or waiting for others to join its request."""

    def __init__(self, entry: int, requests: Mapping[int, Request], block: Block, first: int) -> None:
        threads = block.cluster.launch.threads
        self.block, self._requests, self._first = block, requests, first
        self._advance = partial(scheduler().advance, entry, block.address, block.number, first)
        self._last = min(first + WARP_GROUP, threads)
        self._sites = np.ctypeslib.as_array(block.state.waiting)[first : self._last]
        self._ready = np.ctypeslib.as_array(block.state.ready)
        self._ready[first : self._last] = 1
        self._can_run = True
        self._held = np.zeros(self._last - first, bool)
        self._tasks: list[_Task] = []
        meet = partial(barriers.named_barrier, number=0, threads=threads, wait=True)
        self._barrier = Request("a barrier", meet, together=WARP)

    def step(self) -> bool:
        """Whether any thread ran, or can now."""
        ran, self._can_run = self._can_run, False
        if ran:
            self._advance(self._last)
            if self.block.state.fault:
                self._explain_race()
                return False
            for request, threads, operands in self._gather():
                self._held[threads - self._first] = True
                callers = Callers(self.block, threads)
                self._tasks.append(_Task(callers, _perform(request, callers, operands)))
        self._tasks = [task for task in self._tasks if self._is_blocked(task)]
        return ran or self._can_run

    def waits(self) -> Iterator[str]:
        for cause in dict.fromkeys(task.waits_for for task in self._tasks):
            threads = np.concatenate([x.callers.threads for x in self._tasks if x.waits_for == cause])
            yield f"{Callers(self.block, np.sort(threads))}: waiting for {cause}"
        for site, threads in self._stopped(self._sites != 0):
            request = self._requests.get(site, self._barrier)
            name, whole = ("a shuffle", WARP) if site < 0 else (request.name, request.together)
            others = "warp" if whole == WARP else "warp group"
            yield f"{Callers(self.block, threads)}: waiting at {name} for the rest of the {others}"

    def _stopped(self, which: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        which = which & ~self._held
        for site in sorted(set(self._sites[which].tolist())):
            yield site, np.flatnonzero(which & (self._sites == site)) + self._first

    def _gather(self) -> Iterator[tuple[Request, np.ndarray, list[int]]]:
        """The requests that all their threads have reached."""
        for site, threads in self._stopped(self._sites > 0):
            request = self._requests.get(site, self._barrier)
            while threads.size:
                operands = self.block.registers[OPERANDS : OPERANDS + request.operands, threads]
                alike = (operands == operands[:, :1]).all(axis=0)
                callers, threads = threads[alike], threads[~alike]
                if request.together > 1 and len(callers) < WARP_GROUP:
                    sets = callers // request.together
                    callers = callers[np.bincount(sets)[sets] == request.together]
                if callers.size:
                    yield request, callers, operands[:, 0].tolist()

    def _is_blocked(self, task: _Task) -> bool:
        task.waits_for = next(task.steps, "")
        if not task.waits_for:
            self._held[task.callers.threads - self._first] = False
            self._ready[task.callers.threads] = self._can_run = True
        return bool(task.waits_for)

    def _explain_race(self) -> None:
        state, history = self.block.state, self.block.history
        if state.fault == Fault.RACE:
            callers, piece = Callers(self.block, np.array([state.thread])), np.array([state.offset])
            where = f"byte {state.offset * PIECE_BYTES} of shared memory"
            history.check_loaded(piece, callers.clock, f"{callers} used {where}")
            history.check_store(piece, callers.clock, f"{callers} wrote to {where}")


def _perform(request: Request, callers: Callers, operands: list[int]) -> Iterator[str]:
    try:
        yield from request.perform(callers, *operands) or ()
    except SimulatedFault as fault:
        raise SimulatedFault(f"{callers} {fault}") from None


def _check_ended(block: Block) -> None:
    """Shared memory goes with the block, so nothing may still be on its way to it or from it."""
    cluster = block.cluster
    heard = cluster.clocks[block.first_warp :][: cluster.launch.threads // WARP].max(axis=0)
    loads = [x.name for x in block.mbarriers.values() if x.loads or x.ready]
    unfinished = {
        "a tensor store": any(block.stores.values()),
        "a wgmma": any(group.products for group in block.groups.values()),
        f"a load on {' and '.join(loads)}": loads,
        "another block's arrival at its mbarrier": (block.visits > heard).any(),
    }
    for work, is_unfinished in unfinished.items():
        if is_unfinished:
            raise SimulatedFault(f"block {block.number} ended without waiting for {work}")
