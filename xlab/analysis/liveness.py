"""Liveness: over which stretch of the schedule each piece of memory is in use.

The whole program lies on one timeline. A loop's condition and body, or a conditional's branches, appear once,
just before the instruction that calls them. That instruction holds its operands and its results from the
first of those positions to its own, which is what makes one pass over a body stand for every trip.

Values that must share memory form one *lifetime*. Copy insertion has made sure that they can.

XLA's counterpart is HloLiveRange.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from xlab.analysis.aliasing import Aliasing, Value
from xlab.analysis.control_flow import CONTROL_FLOW
from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction


@dataclass(slots=True, eq=False)
class Lifetime:
    """`values` take turns in one piece of memory, from position `start` to position `end`, inclusive."""

    values: list[Value]
    size: int
    start: int
    end: int


class Liveness:
    def __init__(self, aliasing: Aliasing) -> None:
        from networkx.utils import UnionFind  # slow to import

        self._aliasing = aliasing
        self._shared: UnionFind[Value] = UnionFind()
        self._starts: dict[Value, int] = {}
        self._ends: dict[Value, int] = {}
        self.schedule: list[Instruction] = []
        self._lay_out(aliasing.module.entry)

        merged: dict[Value, Lifetime] = {}
        #: The lifetime that each value is part of.
        self.of: dict[Value, Lifetime] = {}
        for value, start in self._starts.items():
            first = Lifetime([], aliasing.shapes[value].bytes, start, start)
            lifetime = self.of[value] = merged.setdefault(self._shared[value], first)
            lifetime.values.append(value)
            lifetime.start = min(lifetime.start, start)
            lifetime.end = max(lifetime.end, self._ends[value])
        self.lifetimes = list(merged.values())

    def _lay_out(self, computation: Computation) -> None:
        aliasing = self._aliasing
        for instruction in computation:
            start = len(self.schedule)
            if isinstance(instruction.op, CONTROL_FLOW):
                for callee in _callees_in_order(instruction.op):
                    self._lay_out(aliasing.module.computations[callee])
                self._share(self._across_call(instruction))
            self._share((each.new, each.old) for each in aliasing.overwrites[instruction.id])
            self.schedule.append(instruction)
            self._starts.update((value, start) for value in aliasing.defines[instruction.id])
            self._use(aliasing.reads[instruction.id] + aliasing.defines[instruction.id])
        self._use(aliasing.values[computation.root_id])

    def _use(self, values: Iterable[Value]) -> None:
        self._ends.update((value, len(self.schedule) - 1) for value in values)

    def _share(self, pairs: Iterable[tuple[Value, Value]]) -> None:
        for one, other in pairs:
            if self._aliasing.shapes[one].bytes:
                self._shared.union(one, other)

    def _across_call(self, caller: Instruction) -> Iterator[tuple[Value, Value]]:
        """A callee's parameters are the caller's operands, and its root is the caller's result."""
        op, values = caller.op, self._aliasing.values
        for number, name in enumerate(_callees_in_order(op)):
            callee = self._aliasing.module.computations[name]
            operands = [caller.operands[number + 1]] if isinstance(op, ops.Conditional) else caller.operands
            for parameter, operand in zip(callee.parameters, operands, strict=True):
                yield from zip(values[parameter.id], values[operand], strict=True)
            if not (isinstance(op, ops.While) and name == op.condition):
                yield from zip(values[callee.root_id], values[caller.id], strict=True)


def _callees_in_order(op: ops.Op) -> tuple[str, ...]:
    return (op.condition, op.body) if isinstance(op, ops.While) else op.calls


def last_uses(aliasing: Aliasing, order: Iterable[int], root_id: int) -> dict[Value, int]:
    """For one computation run in `order`, the position at which each value is last needed.

    What the computation returns is needed one position past the end.
    """
    last: dict[Value, int] = {}
    position = 0
    for position, id in enumerate(order):
        last.update((value, position) for value in aliasing.defines[id] + aliasing.reads[id])
    last.update((value, position + 1) for value in aliasing.values[root_id])
    return last
