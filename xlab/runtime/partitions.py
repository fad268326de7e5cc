"""Running a partitioned program with no NCCL: the host carries the arrays of each collective.

Each device has memory of its own, and runs until it comes to a collective. When all have come, the host
hands the arrays over. That gives the real results, and says nothing about speed. An asynchronous collective
may touch its arrays at any time from its start to its done, so here its results are poisoned at the start,
and its operands are read only at the done.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import Protocol

import numpy as np

from xlab.errors import UnsupportedError
from xlab.gpu.simulator.thread import POISON
from xlab.hlo.sharding.collectives import DIVERGED, PARTITION_ID, Arrays, Collective
from xlab.libraries.collectives import CollectiveConfig
from xlab.record.buffers import Slice
from xlab.record.executable import LaunchThunk, LibraryThunk
from xlab.runtime.executor import Device, Program, Stretch, is_collective, stretches


class Partition(Device, Protocol):
    def store(self, slice: Slice, array: np.ndarray) -> None:
        """Copy an array from the host, after all earlier launches."""


def run_in_turn(program: Program, devices: Sequence[Partition]) -> Counter[int]:
    """`devices` already hold their pieces of the arguments. Gives how often each collective's kernel ran."""
    calls: Counter[int] = Counter()
    runs = [collectives_of(program, device, number) for number, device in enumerate(devices)]
    while any(waiting := [next(each, None) for each in runs]):
        if (thunk := waiting[0]) is None or any(each is not thunk for each in waiting):
            raise UnsupportedError(DIVERGED)
        results = collective_in(thunk).evaluate([operands_of(thunk, each) for each in devices])
        for device, arrays in zip(devices, results, strict=True):
            deliver(thunk, device, arrays)
        calls[thunk.kernel] += 1
    return calls


def run_alone(program: Program, device: Partition) -> Counter[int]:
    """As `run_in_turn`, on made-up inputs: one device, whose collectives give its own operands, repeated."""
    calls: Counter[int] = Counter()
    for thunk in collectives_of(program, device, 0):
        pairs = zip(operands_of(thunk, device), results_of(thunk), strict=True)
        deliver(thunk, device, [np.resize(x, result.size // x.itemsize) for x, result in pairs])
        calls[thunk.kernel] += 1
    return calls


def collectives_of(program: Program, device: Partition, number: int) -> Iterator[LibraryThunk]:
    """Runs the device of this `number`, and stops wherever the results of a collective are due."""
    started: dict[int, LibraryThunk] = {}
    cut = cache(_cut)  # A GPU keeps a graph for each stretch, so a loop must meet the same ones again.
    for part in (each for stretch in stretches(program, device) for each in cut(stretch)):
        if isinstance(part, Stretch):
            device.launch(part)
        elif not isinstance(part, LibraryThunk):
            yield started.pop(part.kernel)
        elif collective_in(part).kind == PARTITION_ID:
            device.store(part.arrays[0], np.array(number, np.uint32))
        elif part.is_async:
            started[part.kernel] = part
            for each in set(results_of(part)) - set(part.arrays[: len(_config(part).operands)]):
                device.store(each, np.full(each.size, POISON, np.uint8))
        else:
            yield part


def collective_in(thunk: LibraryThunk) -> Collective:
    return _config(thunk).collective


def operands_of(thunk: LibraryThunk, device: Device) -> list[np.ndarray]:
    return list(map(device.fetch, thunk.arrays, _config(thunk).operands))


def results_of(thunk: LibraryThunk) -> list[Slice]:
    return thunk.arrays[len(_config(thunk).operands) :]


def deliver(thunk: LibraryThunk, device: Partition, results: Arrays) -> None:
    for destination, array in zip(results_of(thunk), results, strict=True):
        device.store(destination, array)


def _config(thunk: LibraryThunk) -> CollectiveConfig:
    assert isinstance(thunk.config, CollectiveConfig)
    return thunk.config


def _cut(stretch: Stretch) -> list[Stretch | LaunchThunk]:
    """The collectives' thunks, and stretches of what lies between them."""
    parts: list[Stretch | LaunchThunk] = []
    for are_collectives, group in groupby(stretch.launches, is_collective):
        thunks = list(group)
        parts += thunks if are_collectives else [Stretch(thunks)]
    return parts
