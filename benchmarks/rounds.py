"""Jobs share one card in rounds: all prepare side by side, and then each is timed with the card to itself.

Each job has its own process, since a faulting kernel spoils a process and allocators keep their memory.
"""

import multiprocessing
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

Result = dict[str, Any]

#: What the jobs of a round may hold together, on a card of 80 GB.
ROUND_GIGABYTES = 72
WORKER = (sys.executable, "-m", "benchmarks.worker")
_OUT_OF_MEMORY = re.compile(r"out.?of.?memory|RESOURCE_EXHAUSTED|ALLOC_FAILED", re.IGNORECASE)


@dataclass(frozen=True)
class Job:
    """A program through PyTorch if `is_peer`, or else through xlab and XLA. A low `rank` starts early.

    One that `is_training` is a model of `benchmarks.pytorch`, and its peer is Inductor.
    """

    name: str
    is_peer: bool
    rank: int
    gigabytes: float
    timeout_s: float
    may_retry: bool = True
    is_training: bool = False


class Worker:
    def __init__(self, job: Job, small: bool, per_kernel: bool) -> None:
        self.job = job
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            command = [*WORKER, str(theirs.fileno())]
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True)
        self._pipe.send((job, small, per_kernel))

    def proceed(self) -> None:
        self._deadline = time.monotonic() + self.job.timeout_s
        with suppress(OSError):  # `answer` reports a worker that has ended.
            self._pipe.send(True)

    def answer(self) -> Result | bool:
        """Its result. Or, from a worker that now waits for its turn, whether it will need much memory."""
        try:
            if self._pipe.poll(max(self._deadline - time.monotonic(), 0)):
                return self._pipe.recv()
        except (EOFError, OSError):
            return {"failure": "its process ended without a result"}
        return {"failure": f"no result in {self.job.timeout_s:.0f} s"}

    def kill(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def join(self) -> None:
        self._process.wait()
        self._pipe.close()


def run(jobs: Sequence[Job], workers: int, small: bool, per_kernel: bool) -> Iterator[tuple[Job, Result]]:
    """A job that ran out of memory beside others gets one more try, with more room."""
    pending = list(jobs)

    def start_round() -> list[Worker]:
        return [Worker(each, small, per_kernel) for each in take_round(pending, workers)]

    current: list[Worker] = []
    following: list[Worker] = []
    try:
        while current := following or start_round():
            following = start_round() if workers > 1 else []  # These import meanwhile.
            for job, result in _run_round(current):
                if len(current) > 1 and job.may_retry and _OUT_OF_MEMORY.search(repr(result)):
                    pending.append(replace(job, gigabytes=3 * job.gigabytes, may_retry=False))
                yield job, result
    finally:
        _end([*current, *following])


def take_round(pending: list[Job], workers: int) -> list[Job]:
    """Removes the most urgent jobs that fit on the card together."""
    chosen: list[Job] = []
    for job in sorted(pending, key=lambda each: each.rank):
        fits = sum(each.gigabytes for each in [*chosen, job]) <= ROUND_GIGABYTES
        if not chosen or (fits and len(chosen) < workers):
            chosen.append(job)
            pending.remove(job)
    return chosen


def _run_round(workers: Sequence[Worker]) -> Iterator[tuple[Job, Result]]:
    """The large jobs go last, each with the memory of all that went before it."""
    for worker in workers:
        worker.proceed()
    is_large = {}
    for worker in sorted(workers, key=lambda each: each.job.timeout_s):
        if isinstance(answer := worker.answer(), bool):
            is_large[worker] = answer
        else:
            _end([worker])
            yield worker.job, answer
    done: list[Worker] = []
    for worker in sorted(is_large, key=lambda each: (is_large[each], each.job.gigabytes)):
        if is_large[worker]:
            _end(done)
        worker.proceed()
        result = worker.answer()
        assert not isinstance(result, bool)
        done.append(worker)
        if "failure" in result:  # Its kernels may still be running.
            _end([worker])
        yield worker.job, result
    _end(done)


def _end(workers: Sequence[Worker]) -> None:
    for worker in workers:
        worker.kill()
    for worker in workers:
        worker.join()
