"""The one executor of thunks, for the GPU and the simulator alike.

Thunks are first sorted into what the device can do alone and what needs the host. A *stretch* is a run of
launches with no decision among them, counted loops spelled out, which a GPU replays as one graph. Between
stretches the host reads a predicate or a branch index, and picks the next. A library call that no graph can
hold is in a stretch apart, which is launched anew each time.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from xlab.hlo.shapes import Shape
from xlab.hlo.types import PRED
from xlab.libraries.registry import library_named
from xlab.record.buffers import Slice
from xlab.record.executable import (
    ConditionalThunk,
    DoneThunk,
    Executable,
    LaunchThunk,
    LibraryThunk,
    Thunk,
    WhileThunk,
)
from xlab.runtime.layouts import in_logical_order

#: A counted loop with more launches than this is not spelled out, but repeats its body's stretches.
MAX_UNROLLED_LAUNCHES = 10_000


@dataclass(frozen=True, eq=False)
class Stretch:
    launches: list[LaunchThunk]

    @property
    def is_captured(self) -> bool:
        return not self.launches or is_captured(self.launches[0])


@dataclass(frozen=True)
class Loop:
    thunk: WhileThunk
    condition: Program
    body: Program


@dataclass(frozen=True)
class Choice:
    thunk: ConditionalThunk
    branches: tuple[Program, ...]


Program = Sequence[Stretch | Loop | Choice]


class Device(Protocol):
    def launch(self, stretch: Stretch) -> None: ...

    def fetch(self, slice: Slice, shape: Shape) -> np.ndarray:
        """A copy of an array on the host, once all earlier launches are done."""


def arrange(thunks: Iterable[Thunk]) -> Program:
    program: list[Stretch | Loop | Choice] = []
    for thunk in thunks:
        if isinstance(thunk, ConditionalThunk):
            program.append(Choice(thunk, tuple(map(arrange, thunk.branches))))
        elif isinstance(thunk, WhileThunk):
            body, trips = arrange(thunk.body), thunk.trip_count
            launches = fixed_launches(body)
            if trips is None or launches is None or trips * len(launches) > MAX_UNROLLED_LAUNCHES:
                program.append(Loop(thunk, arrange(thunk.condition), body))
            elif launches and trips:
                _last_stretch(program, launches[0]).launches.extend(launches * trips)
        else:
            _last_stretch(program, thunk).launches.append(thunk)
    return program


def fixed_launches(program: Program) -> list[LaunchThunk] | None:
    """All that a program launches, if the host has no part in it."""
    match program:
        case []:
            return []
        case [Stretch(launches) as stretch] if stretch.is_captured:
            return launches
    return None


def is_captured(thunk: LaunchThunk) -> bool:
    return not isinstance(thunk, LibraryThunk) or library_named(thunk.name).is_captured(thunk.config)


def is_collective(thunk: LaunchThunk) -> bool:
    """Whether it starts or awaits a call that no device can make alone."""
    if isinstance(thunk, LibraryThunk):
        return library_named(thunk.name).is_collective
    return isinstance(thunk, DoneThunk)


def execute(program: Program, device: Device) -> None:
    for stretch in stretches(program, device):
        device.launch(stretch)


def stretches(program: Program, device: Device) -> Iterator[Stretch]:
    """What to launch, in order. Each must have been launched before the next is asked for."""
    for part in program:
        if isinstance(part, Stretch):
            yield part
        elif isinstance(part, Choice):
            selector = int(device.fetch(part.thunk.selector, Shape(part.thunk.selector_type)))
            index = int(not selector) if part.thunk.selector_type is PRED else selector
            yield from stretches(part.branches[index if 0 <= index < len(part.branches) else -1], device)
        elif part.thunk.trip_count is not None:
            for _ in range(part.thunk.trip_count):
                yield from stretches(part.body, device)
        else:
            yield from stretches(part.condition, device)
            while device.fetch(part.thunk.predicate, Shape(PRED)):
                yield from stretches(part.body, device)
                yield from stretches(part.condition, device)


def fetch_results(executable: Executable, device: Device) -> list[np.ndarray]:
    pairs = zip(executable.results, executable.result.leaves, strict=True)
    return in_logical_order(executable, [device.fetch(*each) for each in pairs])


def _last_stretch(program: list[Stretch | Loop | Choice], next: LaunchThunk) -> Stretch:
    if program and isinstance(last := program[-1], Stretch) and last.is_captured == is_captured(next):
        return last
    program.append(fresh := Stretch([]))
    return fresh
