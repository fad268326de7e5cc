"""Collectives as NCCL's calls, through CuPy's binding.

NCCL deals in flat runs of elements, one for each member of a group, laid end to end. Where a collective
splits or joins any dimension but the first, those runs are *staged* in the workspace, by strided copies.
Whatever only moves data goes as bytes, so it takes any element type.
"""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np

from xlab.errors import DeviceError, UnsupportedError
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.collectives import PARTITION_ID, Collective
from xlab.hlo.sizes import round_up
from xlab.libraries.library import Call

INSTALL = "xlab's `nccl-cuda13` extra (`nccl-cuda12` for drivers before 580)"

#: NCCL's numbers for element types and reductions, from nccl.h.
_TYPES = {"s8": 0, "u8": 1, "s32": 2, "u32": 3, "s64": 4, "u64": 5, "f16": 6, "f32": 7, "f64": 8, "bf16": 9}
_REDUCTIONS = {"add": 0, "multiply": 1, "maximum": 2, "minimum": 3}
_BYTES = _TYPES["u8"]
_OF_TRUTHS = {"or": "maximum", "add": "maximum", "and": "minimum", "multiply": "minimum"}
_ALIGNMENT = 16

Groups = tuple[tuple[int, ...], ...]


def reduction_for(name: str, element_type: str) -> tuple[int, int] | None:
    """NCCL's numbers for the type and the reduction, if it has them. Its maximum passes over a NaN."""
    if element_type == "pred":
        name, element_type = _OF_TRUTHS.get(name, name), "u8"
    is_known = element_type in _TYPES and name in _REDUCTIONS
    return (_TYPES[element_type], _REDUCTIONS[name]) if is_known else None


def staged_bytes(collective: Collective, operands: Sequence[Shape]) -> list[int]:
    """The workspace that each operand takes: none, unless something lies in front of the dimension."""
    members = len(collective.groups[0]) if collective.groups else 1
    copies = {"all-gather": members, "reduce-scatter": 1, "all-to-all": 2}.get(collective.kind, 0)
    return [round_up(copies * x.bytes, _ALIGNMENT) if _rows(collective, x) > 1 else 0 for x in operands]


def _rows(collective: Collective, operand: Shape) -> int:
    return math.prod(operand.sizes[: collective.dimension or 0])


@cache
def binding() -> Any:
    """CuPy's module for NCCL, with the library loaded."""
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        load_nvidia_dynamic_lib("nccl")
        from cupy.cuda import nccl
    except (DynamicLibNotFoundError, ImportError):
        nccl = None
    if not (nccl and nccl.available):
        raise DeviceError(
            f"running on several GPUs needs NCCL, which is not installed. Install {INSTALL}. Without it, "
            "one process that sees one GPU runs every partition in turn."
        )
    return nccl


class Communicator:
    """One partition's connection to all the others, on the current GPU.

    Making it and preparing a call both wait for the other partitions, which must do so in the same order.
    """

    def __init__(self, partition: int, partitions: int, unique_id: bytes) -> None:
        import cupy

        self.partition, self._nccl, self._cuda = partition, binding(), cupy.cuda.runtime
        self._own_number = cupy.asarray(np.array(partition, np.uint32))
        self._world = _lasting(self._nccl.NcclCommunicator(partitions, unique_id, partition))
        self._by_groups: dict[Groups, Any] = {(tuple(range(partitions)),): self._world}

    def aborts(self) -> list[Callable[[], None]]:
        """Each ends a group's collectives at once, but returns only when no graph holds one any more."""
        return [each.abort for each in self._by_groups.values()]

    def prepare(self, collective: Collective, operands: Sequence[Shape]) -> Call:
        if collective.kind == PARTITION_ID:
            return lambda arrays, _, stream: self._copy(arrays[0], self._own_number.data.ptr, 4, stream)
        if collective.kind == "collective-permute":
            return self._permute(collective, operands)
        group = next(each for each in collective.groups if self.partition in each)
        if collective.kind == "all-to-all" and collective.dimension is None:
            return self._swap_operands(group, operands)
        return self._in_runs(collective, operands, len(group), self._exchange(collective, group, operands))

    def _permute(self, collective: Collective, operands: Sequence[Shape]) -> Call:
        target = next((to for by, to in collective.groups if by == self.partition), None)
        source = next((by for by, to in collective.groups if to == self.partition), None)

        def call(arrays: Sequence[int], workspace: int, stream: int) -> None:
            with self._together():
                for shape, given, taken in zip(operands, arrays, arrays[len(operands) :], strict=False):
                    if target is not None:
                        self._world.send(given, shape.bytes, _BYTES, target, stream)
                    if source is not None:
                        self._world.recv(taken, shape.bytes, _BYTES, source, stream)
                    else:
                        self._cuda.memsetAsync(taken, 0, shape.bytes, stream)

        return call

    def _swap_operands(self, group: Sequence[int], operands: Sequence[Shape]) -> Call:
        def call(arrays: Sequence[int], workspace: int, stream: int) -> None:
            with self._together():
                for n, (member, shape) in enumerate(zip(group, operands, strict=True)):
                    self._swap(member, arrays[n], arrays[len(group) + n], shape.bytes, stream)

        return call

    def _exchange(
        self, collective: Collective, group: Sequence[int], operands: Sequence[Shape]
    ) -> Callable[[Shape, int, int, int], None]:
        """The call for one operand, between addresses at which the members' runs lie end to end."""

        def all_to_all(shape: Shape, given: int, taken: int, stream: int) -> None:
            size = shape.bytes // len(group)
            for number, member in enumerate(group):
                self._swap(member, given + number * size, taken + number * size, size, stream)

        if collective.kind == "all-to-all":
            return all_to_all
        reductions = {x: _reduction(collective, x) for x in operands if collective.reduction}
        among = self._among(collective.groups)

        def gather(shape: Shape, given: int, taken: int, stream: int) -> None:
            among.allGather(given, taken, shape.bytes, _BYTES, stream)

        def reduce(shape: Shape, given: int, taken: int, stream: int) -> None:
            type, op = reductions[shape]
            if collective.kind == "all-reduce":
                among.allReduce(given, taken, shape.elements, type, op, stream)
            else:
                among.reduceScatter(given, taken, shape.elements // len(group), type, op, stream)

        return reduce if collective.reduction else gather

    def _in_runs(
        self,
        collective: Collective,
        operands: Sequence[Shape],
        members: int,
        exchange: Callable[[Shape, int, int, int], None],
    ) -> Call:
        staged = staged_bytes(collective, operands)
        offsets = list(accumulate(staged, initial=0))
        splits, joins = collective.kind != "all-gather", collective.kind != "reduce-scatter"

        def call(arrays: Sequence[int], workspace: int, stream: int) -> None:
            given, taken = list(arrays[: len(operands)]), list(arrays[len(operands) :])
            to_join = []
            for n in (n for n, size in enumerate(staged) if size):
                size, rows, stage = operands[n].bytes, _rows(collective, operands[n]), workspace + offsets[n]
                width = size // rows // (members if splits else 1)
                if splits:
                    self._transpose(stage, given[n], rows, members, width, stream, to_runs=True)
                    given[n], stage = stage, stage + size
                if joins:
                    to_join.append((stage, taken[n], rows, members, width))
                    taken[n] = stage
            with self._together():
                for shape, source, destination in zip(operands, given, taken, strict=True):
                    exchange(shape, source, destination, stream)
            for each in to_join:
                self._transpose(*each, stream, to_runs=False)

        return call

    def _transpose(
        self, runs: int, array: int, rows: int, members: int, width: int, stream: int, to_runs: bool
    ) -> None:
        """Copy between an `array` of [rows, members, width] bytes and `runs` of [members, rows, width]."""
        for member in range(members):
            run, column = (runs + member * rows * width, width), (array + member * width, members * width)
            ends = (*run, *column) if to_runs else (*column, *run)
            self._cuda.memcpy2DAsync(*ends, width, rows, self._cuda.memcpyDeviceToDevice, stream)

    def _swap(self, member: int, given: int, taken: int, size: int, stream: int) -> None:
        self._world.send(given, size, _BYTES, member, stream)
        self._world.recv(taken, size, _BYTES, member, stream)

    def _copy(self, destination: int, source: int, size: int, stream: int) -> None:
        self._cuda.memcpyAsync(destination, source, size, self._cuda.memcpyDeviceToDevice, stream)

    def _among(self, groups: Groups) -> Any:
        """NCCL's communicator for this partition's group, whose members it ranks in the group's order."""
        if groups not in self._by_groups:
            color = next(number for number, each in enumerate(groups) if self.partition in each)
            split = self._world.commSplit(color, groups[color].index(self.partition))
            self._by_groups[groups] = _lasting(split)
        return self._by_groups[groups]

    @contextmanager
    def _together(self) -> Iterator[None]:
        """One launch for all the calls inside, so that no send waits for a receive that comes after it."""
        self._nccl.groupStart()
        try:
            yield
        finally:
            self._nccl.groupEnd()


def _reduction(collective: Collective, operand: Shape) -> tuple[int, int]:
    name, element_type = collective.reduction or "", operand.element_type.name
    if (found := reduction_for(name, element_type)) is None:
        raise UnsupportedError(f"NCCL has no {collective.kind} of {element_type} by {name}")
    return found


def _lasting(communicator: Any) -> Any:
    """Never destroyed: that waits for every graph that uses it, and at exit objects go in any order."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(communicator))
    return communicator
