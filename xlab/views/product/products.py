"""What the Product view asks: a dot's scopes and iteration specs, one tile's walk, and the choices made."""

from dataclasses import replace
from typing import Any

from xlab.analysis.dimension_orders import Entry
from xlab.analysis.dot_tiling import DotTiling, Scope
from xlab.cost.graph import Graph, Region
from xlab.cost.targets import DEFAULT_TARGET
from xlab.emitters.matmul.plan import MatmulPlan
from xlab.emitters.matmul.search import shortlist
from xlab.errors import InvalidInputError
from xlab.hlo import ops
from xlab.hlo.module import Instruction
from xlab.record.at_fusion import at_fusion
from xlab.record.decisions import Refusal
from xlab.record.kernels import Kernel
from xlab.record.plans import Launch, Plan
from xlab.record.wording import format_time, plural, sentence
from xlab.views.kernels.autotuning import tuned
from xlab.views.kernels.facts import find
from xlab.views.kernels.kernel_graph import as_known_outside, body_of
from xlab.views.product.scopes import COLOURS, tiling_of
from xlab.views.product.tile_walks import walks
from xlab.views.subject import Subject
from xlab.views.tiles.steps import wish

_TILINGS_LISTED = 6

Json = dict[str, Any]


def product(subject: Subject, id: int) -> Json:
    kernel = find(subject, id)
    body = body_of(kernel)
    if (tiling := tiling_of(kernel, body)) is None:
        raise InvalidInputError("this kernel is not built around a matrix product")
    graph = Graph(kernel.module.computations, body, subject.target or DEFAULT_TARGET)
    members = [each.id for each in body if not isinstance(each.op, ops.Parameter | ops.Tuple)]
    written = [each.id for each in body.outputs]
    region, hero = Region(graph, members, written), graph[tiling.dot]
    libraries = dict(subject.record.alternatives(kernel))
    plan = next((x for x in (kernel.plan, libraries.pop("matmul", None)) if isinstance(x, MatmulPlan)), None)

    seen = [] if subject.is_fragment else at_fusion(subject.record, kernel.instruction, "consumer")
    dot = next((each for each in seen if each.opcode == hero.instruction.opcode), None)
    other = "library" if kernel.emitter == "matmul" else "matmul"
    can_switch = dot and subject.what_if and (libraries if other == "library" else plan)
    return {
        "scopes": [_scope(kernel, region, tiling, scope) for scope in COLOURS],
        "tile": _tile(plan, is_real=plan is kernel.plan) if plan else "",
        "walks": walks(kernel, region, tiling, plan) if plan else [],
        "stops": _stops(subject, dot) if dot else [],
        "candidates": _candidates(subject, kernel, region, libraries, plan) if subject.target else [],
        "edit": [other, dot.name] if dot and can_switch else None,
        "wish": wish(subject, kernel),
    }


def _scope(kernel: Kernel, region: Region, tiling: DotTiling, scope: Scope) -> Json:
    """A row for each dimension of each array that the scope reads or writes."""
    graph, roles = region.graph, _roles(region.graph[tiling.dot].op, tiling, scope)
    arrays = [*tiling.parameters[scope], *(node.id for node in region.outputs if scope == "OUTPUT")]
    rows = []
    for node in (graph[id] for id in arrays if graph[id].elements > 1):
        named = as_known_outside(kernel, node.instruction)
        for dimension, role in enumerate(roles):
            spec = tiling.spec(scope, node.id, dimension)
            for cells in map(_cells, spec) if spec else [["broadcast", "", "", "", ""]]:
                rows.append({"id": named.id, "name": named.name, "cells": [f"{dimension} ({role})", *cells]})
    inside = [node.instruction for node in region.members if node.id in tiling.orders[scope]]
    return {
        "name": scope,
        "colour": COLOURS[scope],
        "instructions": [{"id": each.id, "name": each.name} for each in inside if each.opcode != "constant"],
        "rows": rows,
    }


def _cells(entry: Entry) -> list[str]:
    repeated = f", each {entry.broadcast_multiplier} times" if entry.broadcast_multiplier > 1 else ""
    numbers = (entry.stride, entry.count, entry.slice_start, entry.sliced_count)
    return [*(f"{each:,}" for each in numbers), " × ".join(map(str, entry.subfragments)) + repeated]


def _roles(op: ops.Op, tiling: DotTiling, scope: Scope) -> list[str]:
    rank = len(tiling.sizes[scope])
    if isinstance(op, ops.Convolution):
        axes = {"LHS": op.axes.input, "RHS": op.axes.kernel, "OUTPUT": op.axes.output}[scope]
        first = ("in", "out") if scope == "RHS" else ("batch", "feature")
        return [(*first, *["spatial"] * rank)[axes.index(axis)] for axis in range(rank)]
    assert isinstance(op, ops.Dot)
    if scope == "OUTPUT":
        columns = len(tiling.sizes["LHS"]) - len(op.lhs_contracting)
        return ["batch" if n < len(op.lhs_batch) else "m" if n < columns else "n" for n in range(rank)]
    batch, summed, free = (
        (op.lhs_batch, op.lhs_contracting, "m") if scope == "LHS" else (op.rhs_batch, op.rhs_contracting, "n")
    )
    return ["batch" if axis in batch else "k" if axis in summed else free for axis in range(rank)]


def _tile(plan: MatmulPlan, is_real: bool) -> str:
    tiles = plan.schedule
    who = "The first block" if is_real else "In a generated kernel, the first block"
    shared = f", as one of {tiles.split_k} that share the sum" if tiles.split_k > 1 else ""
    return (
        f"{who} {'computes' if is_real else 'would compute'} {tiles.m} × {tiles.n} results in "
        f"{plural(tiles.steps, 'step')} of {tiles.k} along K{shared}. Its first step is dark."
    )


def _stops(subject: Subject, dot: Instruction) -> list[Json]:
    found = {
        (f"{each.producer} → {', '.join(each.consumers)}", each.refusal.rule): sentence(str(each.refusal))
        for each in subject.record.decisions
        if each.refusal and any(dot.id in group.members for group in each.before)
    }
    return [{"edge": edge, "rule": rule, "reason": reason} for (edge, rule), reason in found.items()]


def _candidates(
    subject: Subject,
    kernel: Kernel,
    region: Region,
    libraries: dict[str, Plan | Refusal],
    plan: MatmulPlan | None,
) -> list[Json]:
    """Ways to run this same group. A time is measured only if the autotuner or the profiler took it."""
    search, profile = tuned(subject.record, kernel), subject.last_profile()
    own = _bare(kernel.plan.launches)
    measured = (
        {_bare(each.launches): each.timing.measured_us for each in reversed(search.search.trials)}
        if search
        else {}
    )
    times = {launches: format_time(us) for launches, us in measured.items() if us is not None}
    if profile and (us := profile[kernel.name].measured_us) is not None:
        times[own] = format_time(us) + (" (recorded)" if profile.recorded else "")

    def row(name: str, launches: tuple[Launch, ...], predicted_us: float) -> Json:
        return {
            "name": name,
            "predicted": format_time(predicted_us),
            "measured": times.get(launches, ""),
            "isChosen": launches == own,
        }

    rows = [
        row(name, (), call.predicted_us)
        if isinstance(call, Plan)
        else {"name": name, "predicted": "cannot do all of this", "measured": "", "isChosen": False}
        for name, call in libraries.items()
    ]
    for number, each in enumerate(shortlist(plan.problem, region.target) if plan else []):
        if number < _TILINGS_LISTED or each.launches == own:
            rows.append(row(each.schedule.describe(), each.launches, each.predicted_us))
    if plan is kernel.plan and not any(each["isChosen"] for each in rows):  # A user's choice, say.
        rows.append(row(plan.schedule.describe(), own, plan.predicted_us))
    return rows


def _bare(launches: tuple[Launch, ...]) -> tuple[Launch, ...]:
    """As the search gives them. Tensor maps are made only for a schedule that is taken."""
    return tuple(replace(each, tensor_maps=()) for each in launches)
