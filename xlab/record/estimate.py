"""The predicted time of a whole module as it stands, fused or not, with each instruction as a kernel."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from xlab.analysis.control_flow import launching_computations
from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.sharding.asynchronous import is_start
from xlab.record.plans import NO_KERNEL, Plan
from xlab.record.streams import on_streams


@dataclass(frozen=True, slots=True)
class Estimate:
    """A snapshot's cost if it were launched as it stands, each unfused op as a kernel of its own.

    With `at_least`, the time holds the floor of an op that has no kernel, or one trip of an uncounted loop.
    """

    kernels: int
    predicted_us: float
    bytes_moved: int = 0
    at_least: bool = False


def estimate(module: Module, plan_of: Callable[[Computation, Instruction], Plan | None]) -> Estimate:
    """Loops count once for each trip where that is known, and a conditional as its slowest branch.

    Of a collective, only the exposed part counts.
    """
    totals: dict[str, Estimate] = {}
    for computation in launching_computations(module):
        parts = {
            each.id: _control_flow(each.op, totals)
            if isinstance(each.op, ops.While | ops.Call | ops.Conditional)
            else _alone(plan_of(computation, each))
            for each in computation
        }
        totals[computation.name] = _overlapped(computation, parts)
    return totals[module.entry_name]


def _overlapped(computation: Computation, parts: dict[int, Estimate]) -> Estimate:
    total = _total(list(parts.values()))
    if not any(map(is_start, computation)):
        return total
    return replace(total, predicted_us=on_streams(computation, lambda each: parts[each.id].predicted_us).now)


def _total(parts: list[Estimate]) -> Estimate:
    kernels, time = sum(each.kernels for each in parts), sum(each.predicted_us for each in parts)
    return Estimate(
        kernels, time, sum(each.bytes_moved for each in parts), any(each.at_least for each in parts)
    )


def _control_flow(op: ops.While | ops.Call | ops.Conditional, totals: dict[str, Estimate]) -> Estimate:
    if isinstance(op, ops.While) and op.trip_count is not None:  # A counted loop never asks its condition.
        body, trips = totals[op.body], op.trip_count or 1
        return replace(body, predicted_us=body.predicted_us * trips, bytes_moved=body.bytes_moved * trips)
    called = [totals[name] for name in op.calls]
    if isinstance(op, ops.Conditional):
        slowest = max(called, key=lambda each: each.predicted_us)
        return replace(_total(called), predicted_us=slowest.predicted_us, bytes_moved=slowest.bytes_moved)
    return replace(_total(called), at_least=True) if isinstance(op, ops.While) else _total(called)


def _alone(plan: Plan | None) -> Estimate:
    if plan is None or not plan.predicted_us:
        return Estimate(0, 0.0)
    return Estimate(1, plan.predicted_us, plan.work.bytes_moved, plan.emitter == NO_KERNEL)
