"""The executable: all that a run needs, as plain data, with no HLO left in it.

A *thunk* is one thing for the device to do. Thunks name memory by slices of the executable's allocations, and
a kernel by its number in the record's list of kernels.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from xlab.hlo.shapes import AnyShape
from xlab.hlo.sharding.partitioning import Partitioning
from xlab.hlo.types import ElementType
from xlab.record.buffers import Allocation, Slice


@dataclass(frozen=True, slots=True)
class KernelThunk:
    """Run every launch of a generated kernel. `arguments` are its operands, its outputs, then any scratch."""

    kernel: int
    arguments: tuple[Slice, ...]


class LibraryConfig:
    """All about a library's call but its addresses. Each library has a frozen dataclass of plain values."""


@dataclass(frozen=True, slots=True)
class LibraryThunk:
    """Call the library of this `name`. `arguments` are the instruction's operands, then its results.

    `order` numbers the arguments as the library takes them, and `workspace` is its to use during the call.
    A call that `is_async` goes on beside the thunks that follow, until its `DoneThunk`.
    """

    kernel: int
    name: str
    config: LibraryConfig
    arguments: tuple[Slice, ...]
    order: tuple[int, ...]
    workspace: Slice | None = None
    is_async: bool = False

    @property
    def arrays(self) -> list[Slice]:
        return [self.arguments[number] for number in self.order]


@dataclass(frozen=True, slots=True)
class DoneThunk:
    """Wait for the asynchronous call that is this `kernel`."""

    kernel: int


@dataclass(frozen=True, slots=True)
class CopyThunk:
    kernel: int
    source: Slice
    destination: Slice


@dataclass(frozen=True, slots=True)
class WhileThunk:
    """`condition` leaves its answer in `predicate`. With a known `trip_count` it need not run at all."""

    condition: tuple[Thunk, ...]
    predicate: Slice
    body: tuple[Thunk, ...]
    trip_count: int | None


@dataclass(frozen=True, slots=True)
class ConditionalThunk:
    """A pred `selector` picks from (true, false). An s32 one is an index; out of range, it picks the last."""

    selector: Slice
    selector_type: ElementType
    branches: tuple[tuple[Thunk, ...], ...]


LaunchThunk = KernelThunk | LibraryThunk | DoneThunk | CopyThunk
Thunk = LaunchThunk | WhileThunk | ConditionalThunk


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Executable:
    """`parameters` are the shapes that a caller passes, and `result` the shape that comes back.

    `arguments` and `results` hold a slice for each array in those, depth first. The allocations numbered in
    `donated` are arguments that a run may overwrite. `seed` is a u64 that is drawn afresh for each run.
    With a `partitioning`, all this is one device's, and a caller deals in the whole arrays that it lists.
    """

    compute_capability: int
    allocations: tuple[Allocation, ...]
    thunks: tuple[Thunk, ...]
    constants: tuple[tuple[Slice, np.ndarray], ...]
    parameters: tuple[AnyShape, ...]
    arguments: tuple[Slice, ...]
    donated: tuple[int, ...]
    result: AnyShape
    results: tuple[Slice, ...]
    seed: Slice | None = None
    partitioning: Partitioning | None = None

    @property
    def total_bytes(self) -> int:
        return sum(each.size for each in self.allocations)


def launch_thunks(thunks: Iterable[Thunk]) -> Iterator[LaunchThunk]:
    """Every thunk that launches something, once, however often it runs."""
    for thunk in thunks:
        if isinstance(thunk, WhileThunk):
            yield from launch_thunks(thunk.condition + thunk.body)
        elif isinstance(thunk, ConditionalThunk):
            yield from launch_thunks(each for branch in thunk.branches for each in branch)
        else:
            yield thunk
