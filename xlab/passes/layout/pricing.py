"""The predicted time of values that are only described, so that a pass can compare before it builds."""

import math
from collections.abc import Collection
from functools import lru_cache

from xlab.cost.graph import Graph, Region
from xlab.cost.targets import Target
from xlab.emitters.planner import plan
from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction
from xlab.hlo.shapes import AnyShape
from xlab.hlo.values import Existing, Value
from xlab.record.plans import Plan

#: A rewrite must take under this part of the time, since the model cannot tell closer rivals apart.
WORTHWHILE = 0.95

#: An op of a kernel, with its shape and the positions of its operands. A listing's last is the result.
_Entry = tuple[ops.Op, AnyShape, tuple[int, ...]]


def kernel_us(value: Value, target: Target, inputs: Collection[Value] = ()) -> float:
    """One kernel that computes `value` from `inputs` and existing values. Infinite if there is none."""
    entries: dict[Value, tuple[int, _Entry]] = {}
    _enter(value, inputs, entries)
    listing = tuple(entry for _, entry in entries.values())
    is_free = all(isinstance(op, ops.Parameter | ops.Reshape) for op, _, _ in listing)
    return 0 if is_free else _listing_us(listing, target)


def _enter(value: Value, inputs: Collection[Value], entries: dict[Value, tuple[int, _Entry]]) -> int:
    """The value's position among the entries, which is after its operands'."""
    if value not in entries:
        is_given = isinstance(value, Existing) or value in inputs
        operands = () if is_given else tuple(_enter(each, inputs, entries) for each in value.operands)
        op = ops.Parameter(len(entries), value.shape) if is_given else value.op
        entries[value] = len(entries), (op, value.shape, operands)
    return entries[value][0]


@lru_cache(maxsize=1 << 12)
def _listing_us(listing: tuple[_Entry, ...], target: Target) -> float:
    table = {id: Instruction(id, f"v{id}", op, reads, shape) for id, (op, shape, reads) in enumerate(listing)}
    graph = Graph({}, Computation("priced", table, len(table) - 1), target)
    members = [id for id, each in table.items() if not isinstance(each.op, ops.Parameter)]
    found = plan(Region(graph, members, members[-1:]))
    return found.predicted_us if isinstance(found, Plan) else math.inf
