"""A quick guess at a partitioned program's time and memory, before fusion. It only ranks candidates."""

import math
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from xlab.analysis.control_flow import CONTROL_FLOW, launching_computations
from xlab.analysis.trip_counts import count_trips
from xlab.cost.floor import plan_floor
from xlab.emitters.planner import LAUNCH_NOTHING
from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.sharding.collectives import KINDS
from xlab.passes.context import Context

#: Ops that fusion mostly does for nothing, inside another's kernel.
_FUSED_AWAY = (ops.Broadcast, ops.Reshape, ops.Transpose, ops.Iota, ops.Slice, ops.Pad, ops.Convert)
#: Guesses: the share of an elementwise op's traffic that is left after fusion, and the share of what could
#: overlap that does not.
_LEFT_BY_FUSION, _EXPOSED = 0.15, 0.15


class Sketch(NamedTuple):
    """`hideable_us` is for the collectives that could run beside kernels, and `serial_us` for all else."""

    serial_us: float
    hideable_us: float
    bytes: int

    def cost(self, memory_weight: float) -> float:
        """The logarithm of time by a power of memory."""
        shorter, longer = sorted((self.serial_us, self.hideable_us))
        return math.log1p(longer + _EXPOSED * shorter) + memory_weight * math.log1p(self.bytes)


class Sketcher:
    """Candidates have most of their ops in common, so each op's time is kept."""

    def __init__(self, context: Context) -> None:
        self._context, self._times = context, dict[Hashable, float]()

    def of(self, module: Module) -> Sketch:
        totals: dict[str, Sketch] = {}
        for home in launching_computations(module):
            totals[home.name] = self._totals(module, home, totals)
        own = totals[module.entry_name]
        lasting = sum(each.shape.bytes for each in (*module.entry.parameters, module.entry.root))
        return own._replace(bytes=own.bytes + lasting)

    def _totals(self, module: Module, home: Computation, callees: dict[str, Sketch]) -> Sketch:
        serial, hideable, between = 0.0, 0.0, _between_products(home)
        unread, held, live, peak = home.use_counts(), Counter[int](), 0, 0
        for each in home:
            if isinstance(each.op, CONTROL_FLOW):
                trips = isinstance(each.op, ops.While) and count_trips(module.computations, home, each)
                inside = max(callees[name] for name in each.op.calls)
                serial += inside.serial_us * (trips[0] if trips else 1)
                hideable += inside.hideable_us * (trips[0] if trips else 1)
                peak = max(peak, live + inside.bytes)
            elif each.opcode in KINDS and each.id not in between:
                hideable += self._time(module, home, each)
            elif not isinstance(each.op, LAUNCH_NOTHING + _FUSED_AWAY):
                serial += self._time(module, home, each)
            if not (isinstance(each.op, LAUNCH_NOTHING + _FUSED_AWAY) or each.op.is_elementwise):
                held[each.id] = each.shape.bytes
            peak = max(peak, live := live + held[each.id])
            for id in each.operands:
                unread[id] -= 1
                live -= 0 if unread[id] else held[id]
        return Sketch(serial, hideable, peak)

    def _time(self, module: Module, home: Computation, each: Instruction) -> float:
        if each.opcode in KINDS:
            plan = self._context.plans.cost_of(module, home, each)
            return plan.predicted_us if plan else 0.0
        if (key := (each.op, *(x.shape for x in home.operands(each)))) not in self._times:
            target = self._context.target
            floor = plan_floor(module, home, each, target)
            us = floor.predicted_us if floor else target.launch_us
            self._times[key] = (us - target.launch_us) * _LEFT_BY_FUSION if each.op.is_elementwise else us
        return self._times[key]


def _between_products(home: Computation) -> set[int]:
    """What both follows a product and leads to one. A weight's gather and a gradient's sum do not.

    With no products at all, there is little to hide behind, so that is everything.
    """
    products = {each.id for each in home if isinstance(each.op, ops.Dot | ops.Convolution)}
    after = set(products)
    for each in home:
        after.update(() if after.isdisjoint(each.operands) else [each.id])
    return after & home.upstream(products) if products else set(home.instructions)
