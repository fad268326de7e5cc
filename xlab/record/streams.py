"""The model of overlap. Kernels run in order on one stream, and collectives in order on another.

A collective begins when the compute stream has reached its start, and the one before it has ended. At its
done the compute stream waits for it, and that wait is the *exposed* part of the communication. Kernels are
taken to run as fast beside a collective as alone.
"""

from collections.abc import Callable
from dataclasses import dataclass

from xlab.hlo.module import Computation, Instruction
from xlab.hlo.sharding.asynchronous import is_done, is_start
from xlab.hlo.sharding.collectives import KINDS, marked_devices


@dataclass(slots=True)
class Transfer:
    start_us: float
    end_us: float
    exposed_us: float = 0.0


class Streams:
    """`now` is the compute stream's time, and `free` when the other will have nothing left to do."""

    def __init__(self) -> None:
        self.now = self.free = 0.0
        #: When each instruction on the compute stream began, and each collective's times, by id.
        self.begun: dict[int, float] = {}
        self.transfers: dict[int, Transfer] = {}

    def run(self, instruction: Instruction, us: float) -> None:
        if is_done(instruction):
            self._wait(instruction.operands[0])
        elif is_start(instruction):
            self._start(instruction.id, us)
        elif instruction.opcode in KINDS and marked_devices(instruction):
            self._start(instruction.id, us)
            self._wait(instruction.id)
        else:
            self.begun[instruction.id] = self.now
            self.now += us

    def _start(self, id: int, us: float) -> None:
        start = max(self.now, self.free)
        self.free = start + us
        self.transfers[id] = Transfer(start, self.free)

    def _wait(self, id: int) -> None:
        """The wait is charged to whichever collectives run meanwhile."""
        until = max(self.now, self.transfers[id].end_us)
        for each in reversed(self.transfers.values()):
            if each.end_us <= self.now:
                break
            each.exposed_us += max(min(each.end_us, until) - max(each.start_us, self.now), 0)
        self.now = until


def on_streams(computation: Computation, time_of: Callable[[Instruction], float]) -> Streams:
    streams = Streams()
    for each in computation:
        streams.run(each, time_of(each))
    return streams
