"""Where every array lives, and for how long.

An *allocation* is one block of device memory, and a *slice* a stretch of one. A *buffer* is a slice together
with the span of the schedule over which it is in use. Arrays that must share memory, such as an in-place
update and its operand, or a loop carry on every trip, are one buffer.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

from xlab.hlo.shapes import Shape
from xlab.record.wording import format_bytes, plural

#: Every slice starts on a multiple of this many bytes, as blocks from CUDA's allocator do.
ALIGNMENT = 256

Role = Literal["argument", "constant", "output", "scratch", "thread-local"]


@dataclass(frozen=True, slots=True)
class Allocation:
    """Each argument and each output has its own. The constants share one, and so does all scratch."""

    role: Role
    size: int


@dataclass(frozen=True, slots=True)
class Slice:
    allocation: int
    offset: int
    size: int


@dataclass(frozen=True, slots=True)
class Buffer:
    """In use from position `start` of the schedule to position `end`, inclusive.

    `instructions` write it, in order, and it is named after the first.
    """

    name: str
    shape: Shape
    role: Role
    slice: Slice
    start: int
    end: int
    instructions: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.slice.size

    def __repr__(self) -> str:
        size, span = format_bytes(self.size), f"{self.start} to {self.end}"
        return f"<Buffer {self.name}: {self.shape}, {size}, {self.role}, in use from {span}>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BufferAssignment:
    """`schedule` holds instruction ids in launch order, with loop bodies and branches spelled out once.

    `slices` gives, for every instruction in it, a slice for each array of its result. `workspaces` gives the
    scratch of the kernels whose plans ask for some.
    """

    allocations: tuple[Allocation, ...]
    buffers: tuple[Buffer, ...]
    schedule: tuple[int, ...]
    slices: Mapping[int, tuple[Slice, ...]]
    workspaces: Mapping[int, Slice]

    @property
    def total_bytes(self) -> int:
        """The device memory that a run needs: arguments, constants, outputs and scratch."""
        return sum(each.size for each in self.allocations)

    @property
    def scratch_bytes(self) -> int:
        return sum(each.size for each in self.allocations if each.role == "scratch")

    @cached_property
    def live_bytes(self) -> tuple[int, ...]:
        """The bytes in use at each position of the schedule."""
        changes = [0] * (len(self.schedule) + 1)
        for buffer in self.buffers:
            changes[buffer.start] += buffer.size
            changes[buffer.end + 1] -= buffer.size
        return tuple(accumulate(changes[:-1]))

    @property
    def peak_bytes(self) -> int:
        """The most bytes in use at once. `total_bytes` is never less."""
        return max(self.live_bytes)

    @property
    def peak_position(self) -> int:
        return self.live_bytes.index(self.peak_bytes)

    def live_at(self, position: int) -> list[Buffer]:
        """The buffers in use at a position of the schedule, largest first."""
        live = (each for each in self.buffers if each.start <= position <= each.end)
        return sorted(live, key=lambda each: -each.size)

    def rows(self) -> list[dict[str, Any]]:
        """One row per buffer, as `pandas.DataFrame` takes them."""
        return [
            {
                "buffer": each.name,
                "shape": str(each.shape),
                "role": each.role,
                "allocation": each.slice.allocation,
                "offset": each.slice.offset,
                "bytes": each.size,
                "start": each.start,
                "end": each.end,
            }
            for each in self.buffers
        ]

    def __repr__(self) -> str:
        peak, scratch = format_bytes(self.peak_bytes), format_bytes(self.scratch_bytes)
        return f"<BufferAssignment: {plural(len(self.buffers), 'buffer')}, peak {peak}, scratch {scratch}>"
