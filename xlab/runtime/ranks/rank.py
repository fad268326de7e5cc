"""What every rank does, wherever it computes: keep in step with the others, and give up together.

A collective that one device never joins would wait for ever. So the ranks first agree on what they are about
to run, and again after any loop or branch that they could take differently. What is left, a rank that dies or
stalls in mid-run, is met by waiting for the device in another thread, while this one watches the clock and
the other ranks.
"""

from __future__ import annotations

import hashlib
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from xlab.errors import Error, InvalidInputError, UnsupportedError
from xlab.hlo.module import Module
from xlab.hlo.printer import print_module
from xlab.hlo.sharding.collectives import DIVERGED
from xlab.hlo.sharding.partitioning import Partitioning
from xlab.record.executable import Executable, LibraryThunk, launch_thunks
from xlab.record.kernels import Kernel
from xlab.runtime.executor import is_collective
from xlab.runtime.ranks.rendezvous import HOW_TO_WAIT_LONGER, RankError, Rendezvous, name_ranks

T = TypeVar("T")
_WATCH_SECONDS = 0.05


@dataclass(frozen=True, eq=False)
class Partitioned:
    """A compiled program, and how to run it. `assignment` has the GPU or the process of each partition."""

    module: Module
    executable: Executable
    kernels: Sequence[Kernel]
    partitioning: Partitioning
    assignment: tuple[int, ...]
    seconds: float

    @cached_property
    def summary(self) -> str:
        """Equal for ranks that compute the same with the same collectives. Their kernels may differ."""
        thunks = filter(is_collective, launch_thunks(self.executable.thunks))
        collectives = [each.config for each in thunks if isinstance(each, LibraryThunk)]
        source = _digest(print_module(self.module, metadata=False), *(x.tobytes() for x in self.module.bound))
        exchanges = _digest(repr((collectives, self.partitioning, self.assignment)))
        return f"{self.module.name} (program {source}, collectives {exchanges})"


def _digest(text: str, *more: bytes) -> str:
    digest = hashlib.sha256(text.encode())
    for each in more:
        digest.update(each)
    return digest.hexdigest()[:12]


class Rank(ABC):
    """Threads are numbered as their partitions, and processes by their launcher."""

    def __init__(self, rendezvous: Rendezvous, is_process: bool) -> None:
        self.rendezvous, self.is_process = rendezvous, is_process
        self.has_failed = False
        self._seconds = 0.0

    @abstractmethod
    def run(self, program: Partitioned, arrays: Sequence[Any]) -> list[Any]:
        """Given whole arrays, a process gives the whole results, and a thread its own pieces of them."""

    def abandon(self) -> None:  # noqa: B027
        """Stop whatever still waits for the other ranks."""

    def partition(self, program: Partitioned) -> int:
        return program.assignment.index(self.rendezvous.rank) if self.is_process else self.rendezvous.rank

    @contextmanager
    def together(self, program: Partitioned, doing: str) -> Iterator[None]:
        """All ranks are `doing` the same to the same program, and none leaves before the last is through."""
        self._seconds = program.seconds
        with self._failing_together():
            tasks = self._different(f"{doing} {program.summary}")
        if tasks:
            listed = "; ".join(f"{name_ranks(ranks)} came to {task}" for task, ranks in tasks.items())
            raise InvalidInputError(
                f"the ranks have different programs: {listed}. All must have the same function, shapes, "
                "shardings, captured arrays and options."
            )
        with self._failing_together():
            yield
            self.agree("finished")

    def gather(self, message: bytes) -> list[bytes]:
        return self.rendezvous.gather(message, self._seconds)

    def agree(self, place: str) -> None:
        """Wait until all have come to this place in the program."""
        if places := self._different(place):
            listed = "; ".join(f"{name_ranks(ranks)}: {each}" for each, ranks in places.items())
            raise UnsupportedError(f"{DIVERGED} ({listed})")

    def watch(self, work: Callable[[], T]) -> T:
        """Do what may wait for other ranks, and cannot be interrupted."""
        future, deadline = in_background(work), time.monotonic() + self._seconds
        while not wait([future], _WATCH_SECONDS).done:
            self.rendezvous.check()
            if self.rendezvous.time_is_up or time.monotonic() > deadline:
                raise RankError(
                    f"the device of rank {self.rendezvous.rank} was still busy after {self._seconds:g} s. "
                    "Another rank may have stalled, or NCCL may not reach it: NCCL_DEBUG=WARN shows its "
                    f"messages. If the program does take so long, {HOW_TO_WAIT_LONGER}."
                )
        return future.result()

    def _different(self, text: str) -> dict[str, list[int]]:
        """The ranks by what they sent, unless all sent the same."""
        ranks: dict[str, list[int]] = {}
        for rank, each in enumerate(self.gather(text.encode())):
            ranks.setdefault(each.decode(errors="replace"), []).append(rank)
        return ranks if len(ranks) > 1 else {}

    @contextmanager
    def _failing_together(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.has_failed = True
            cause = str(error) if isinstance(error, Error) else repr(error)
            is_own = not isinstance(error, RankError)
            self.rendezvous.close(f"rank {self.rendezvous.rank} failed: {cause}" if is_own else cause)
            self.abandon()
            raise


def in_background(work: Callable[[], T]) -> Future[T]:
    """Unlike a pool's thread, this one does not keep the process from ending."""
    future: Future[T] = Future()

    def settle() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=settle, daemon=True).start()
    return future
