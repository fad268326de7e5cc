"""Give every array an address, letting arrays that are never alive together share one.

    a = exponential(x)      # scratch, offset 0
    b = dot(a, w)           # scratch, offset 4096
    c = tanh(b)             # scratch, offset 0: nothing reads a any more
    ROOT d = dot(c, w)      # the output

Arguments and outputs each have an allocation of their own, though an output takes over a donated argument's
if that is free in time. Everything else lies in one scratch arena. Packing it is like stacking boxes of given
widths (lifetimes) and heights (sizes): the tallest go first, each into the tightest gap that it fits.

The pass changes no instruction. XLA's counterparts are BufferAssigner and GlobalDecreasingSizeBestFitHeap.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xlab.analysis.aliasing import Aliasing
from xlab.analysis.liveness import Lifetime, Liveness
from xlab.hlo import ops
from xlab.hlo.editor import Editor
from xlab.hlo.module import Module
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.asynchronous import is_done
from xlab.hlo.sizes import ceil_div, round_up
from xlab.hlo.types import U8
from xlab.passes.context import Context
from xlab.passes.memory.plans import aliasing_and_plans
from xlab.record.buffers import ALIGNMENT, Allocation, Buffer, BufferAssignment, Role, Slice


def buffer_assignment(editor: Editor, context: Context) -> BufferAssignment:
    return assign_buffers(editor.module, context)


def assign_buffers(module: Module, context: Context) -> BufferAssignment:
    aliasing, plans = aliasing_and_plans(module, context)
    liveness = Liveness(aliasing)
    dones = {x.operands[0]: position for position, x in enumerate(liveness.schedule) if is_done(x)}
    workspaces = {
        each.id: Lifetime([], plans[each.id].scratch_bytes, position, dones.get(each.id, position))
        for position, each in enumerate(liveness.schedule)
        if each.id in plans and plans[each.id].scratch_bytes
    }
    memory = _Memory(aliasing, liveness)
    memory.place_arguments()
    memory.place_outputs()
    memory.place_constants()
    memory.place_scratch([*liveness.lifetimes, *workspaces.values()])

    names = {each.id: each.name for each in liveness.schedule}
    buffers = [
        memory.buffer(each, names[each.values[0].instruction], aliasing.shapes[each.values[0]])
        for each in liveness.lifetimes
    ]
    buffers += [
        memory.buffer(each, f"{names[id]} workspace", Shape(U8, (each.size,)), id)
        for id, each in workspaces.items()
    ]
    return BufferAssignment(
        allocations=tuple(memory.allocations),
        buffers=tuple(each for each in buffers if each.size),
        schedule=tuple(names),
        slices={
            id: tuple(memory.slices[liveness.of[value]] for value in aliasing.values[id]) for id in names
        },
        workspaces={id: memory.slices[each] for id, each in workspaces.items()},
    )


@dataclass
class _Memory:
    aliasing: Aliasing
    liveness: Liveness

    def __post_init__(self) -> None:
        self.allocations: list[Allocation] = []
        self.slices: dict[Lifetime, Slice] = {}
        self._last = len(self.liveness.schedule) - 1
        #: Donated arguments by size, each with the position after which nothing reads it.
        self._donated: dict[int, list[tuple[Lifetime, int]]] = defaultdict(list)

    def place_arguments(self) -> None:
        donated = set(self.aliasing.donated)
        for parameter in self.aliasing.module.entry.parameters:
            for value in self.aliasing.values[parameter.id]:
                lifetime = self.liveness.of[value]
                if value in donated:
                    self._donated[lifetime.size].append((lifetime, lifetime.end))
                lifetime.start, lifetime.end = 0, self._last
                self._allocate("argument", lifetime)

    def place_outputs(self) -> None:
        outputs = [
            self.liveness.of[each] for each in self.aliasing.values[self.aliasing.module.entry.root_id]
        ]
        for donors in self._donated.values():
            donors.sort(key=lambda donor: -donor[1])
        for output in sorted(outputs, key=lambda each: each.start):
            if output not in self.slices:
                donors = self._donated[output.size]
                if donors and donors[-1][1] < output.start:
                    donor, _ = donors.pop()
                    donor.end = output.start - 1
                    self.slices[output] = self.slices[donor]
                else:
                    self._allocate("output", output)

    def place_constants(self) -> None:
        offset = 0
        for instruction in self.liveness.schedule:
            if isinstance(instruction.op, ops.Constant):
                for lifetime in (self.liveness.of[value] for value in self.aliasing.values[instruction.id]):
                    lifetime.start, lifetime.end = 0, self._last
                    self.slices[lifetime] = Slice(len(self.allocations), offset, lifetime.size)
                    offset += round_up(lifetime.size, ALIGNMENT)
        self.allocations.append(Allocation("constant", offset))

    def place_scratch(self, lifetimes: Sequence[Lifetime]) -> None:
        rest = sorted((each for each in lifetimes if each not in self.slices), key=lambda each: -each.size)
        top = 0
        for lifetime, offset in zip(rest, _pack(rest), strict=True):
            self.slices[lifetime] = Slice(len(self.allocations), offset, lifetime.size)
            top = max(top, offset + round_up(lifetime.size, ALIGNMENT))
        self.allocations.append(Allocation("scratch", top))

    def buffer(self, lifetime: Lifetime, name: str, shape: Shape, *writers: int) -> Buffer:
        slice = self.slices[lifetime]
        instructions = (*writers, *dict.fromkeys(value.instruction for value in lifetime.values))
        role = self.allocations[slice.allocation].role
        return Buffer(name, shape, role, slice, lifetime.start, lifetime.end, instructions)

    def _allocate(self, role: Role, lifetime: Lifetime) -> None:
        self.slices[lifetime] = Slice(len(self.allocations), 0, lifetime.size)
        self.allocations.append(Allocation(role, lifetime.size))


def _pack(lifetimes: Sequence[Lifetime]) -> list[int]:
    """An offset for each lifetime, such that no two overlap in both time and memory."""
    starts = np.array([each.start for each in lifetimes], np.int32)
    ends = np.array([each.end for each in lifetimes], np.int32)
    # Counted in aligned units, and as floats, which are exact for any real arena and cannot overflow.
    bottoms, tops = np.zeros(len(lifetimes)), np.zeros(len(lifetimes))
    for number, lifetime in enumerate(lifetimes):
        height = ceil_div(lifetime.size, ALIGNMENT)
        (others,) = np.nonzero((starts[:number] <= lifetime.end) & (ends[:number] >= lifetime.start))
        if height and len(others):
            others = others[np.argsort(bottoms[others], kind="stable")]
            floors = np.concatenate(([0], np.maximum.accumulate(tops[others])))
            gaps = bottoms[others] - floors[:-1]
            (fitting,) = np.nonzero(gaps >= height)
            bottoms[number] = floors[fitting[np.argmin(gaps[fitting])] if len(fitting) else -1]
        tops[number] = bottoms[number] + height
    return [int(bottom) * ALIGNMENT for bottom in bottoms]
