"""Plans for kernels that change part of an array in place: threads cover the update, not the array."""

from dataclasses import dataclass, replace
from typing import TypeVar

from xlab.analysis.affine import Variable, delinearize, linearize
from xlab.analysis.indexing import scatter_target
from xlab.analysis.reducers import simple_opcode
from xlab.cost.graph import Node, Region
from xlab.cost.hardware import LINE_BYTES, SECTOR_BYTES, WARP, aligned
from xlab.cost.model import PLAIN_REGISTERS, add_work, predict_us
from xlab.cost.spacing import Spacing, has_runtime
from xlab.emitters.loop.plan import Sweep, plan_sweep
from xlab.emitters.update.atomics import SPREAD_EVENLY, is_native, most_turns, queueing_us
from xlab.gpu.builder import counter_type
from xlab.hlo import ops
from xlab.hlo.sizes import ceil_div
from xlab.hlo.tuning import Tuning
from xlab.hlo.types import U32, ElementType
from xlab.record.plans import Plan

#: Issue slots to find where one element goes, and to put it there. `tuning/constants.py` measures it.
_PLACING_SLOTS = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class FilledPlan(Plan):
    """`fill` first writes the array to be updated, unless that is already in place."""

    fill: Sweep | None


_Filled = TypeVar("_Filled", bound=FilledPlan)


@dataclass(frozen=True, slots=True, kw_only=True)
class UpdatePlan(FilledPlan):
    """No atomic instruction covers several arrays, so such a scatter `is_linked`: see `code.py`."""

    sweep: Sweep
    is_linked: bool


def can_update_in_place(region: Region, node: Node, count: int = 1) -> bool:
    """Whether `node` alone reads its first `count` operands, from memory, and so may overwrite them."""
    arrays = node.operands[:count]
    if any(isinstance(each.op, ops.Scan) for each in region.members):  # Only a row kernel can hold one.
        return False
    return len(region.outputs) == 1 and all(id not in region.ids and region.readers(id) == 1 for id in arrays)


def plan_update(region: Region, node: Node, tuning: Tuning) -> UpdatePlan:
    graph, target, count = region.graph, region.target, len(node.leaves)
    is_scatter = isinstance(node.op, ops.Scatter)
    updates = [graph[id] for id in (node.operands[-count:] if is_scatter else node.operands[1:2])]
    indices = node.operands[count : count + 1] if is_scatter else node.operands[2:]
    name = "scatter" if is_scatter else "update"

    sweep, work = plan_sweep(region, updates, name, replace(tuning, steps=1))
    # Only the updated elements are written. A scatter first reads them, to combine each with its update.
    moved = sum(each.leaves[0].bytes for each in updates)
    work = replace(
        work,
        bytes_read=work.bytes_read + sum(graph[id].leaves[0].bytes for id in indices) + moved * is_scatter,
        bytes_written=moved,
        operations=work.operations + sweep.elements * (node.slots + _PLACING_SLOTS),
        serial_steps=work.serial_steps + 1,
    )
    # The index operands are computed once for every element of the update.
    producers = Region(graph, _upstream(region, indices), ())
    work = replace(
        work, operations=work.operations + sweep.elements * sum(x.slots for x in producers.members)
    )
    launches, assumes = [sweep.launch], "neighbouring updates land side by side" * is_scatter
    predicted = predict_us(sweep.launch, work, target)
    is_linked = isinstance(node.op, ops.Scatter) and count > 1 and not node.op.unique_indices
    if is_linked:
        launches = [replace(sweep.launch, name=each) for each in ("clear", "link", name)]
        # Following a link and loading its update are two trips to memory.
        chain = 2 * ceil_div(sweep.elements, node.elements) * target.load_latency_us
        predicted = 3 * max(predicted, _contention_us(region, node, sweep, "exchange", U32)) + chain
        assumes = SPREAD_EVENLY
    elif _needs_atomics(node):
        opcode = simple_opcode(graph.computations[node.op.calls[0]])
        predicted = max(predicted, _contention_us(region, node, sweep, opcode, node.leaves[0].element_type))
        assumes = SPREAD_EVENLY
    link_bytes = counter_type(sweep.elements).bytes
    plan = UpdatePlan(
        emitter=name,
        space=(("elements", sweep.elements),),
        launches=tuple(launches),
        work=work,
        predicted_us=predicted,
        assumes=assumes,
        vector=sweep.vector,
        registers=PLAIN_REGISTERS,
        heroes=(node.id,),
        scratch_bytes=is_linked * sum(aligned(n * link_bytes) for n in (node.elements, sweep.elements)),
        fill=None,
        sweep=sweep,
        is_linked=is_linked,
    )
    return filled_first(plan, region, node, tuning)


def filled_first(plan: _Filled, region: Region, node: Node, tuning: Tuning) -> _Filled:
    """A plan that updates `node`'s arrays: in place if it can, and else after a launch that fills them."""
    arrays = node.operands[: len(node.leaves)]
    if can_update_in_place(region, node, len(arrays)):
        inputs = [each.id for each in region.inputs]
        return replace(plan, in_place=tuple((n, inputs.index(id)) for n, id in enumerate(arrays)))
    fill, work = plan_sweep(region, [region.graph[id] for id in arrays], "fill", tuning)
    return replace(
        plan,
        fill=fill,
        launches=(fill.launch, *plan.launches),
        work=add_work(plan.work, work),
        predicted_us=plan.predicted_us + predict_us(fill.launch, work, region.target),
    )


def _needs_atomics(node: Node) -> bool:
    """Whether this is a scatter whose indices may repeat, and that does more than store."""
    if not isinstance(node.op, ops.Scatter) or node.op.unique_indices:
        return False
    combiner = node.graph.computations[node.op.to_apply]
    return combiner.root is not combiner.parameters[-1]


def _contention_us(region: Region, node: Node, sweep: Sweep, opcode: str | None, type: ElementType) -> float:
    assert isinstance(node.op, ops.Scatter)
    updates = node.graph[node.operands[-1]]
    # Neighbouring threads that update one window's row make one request for each line.
    is_row = (len(updates.sizes) - 1) in node.op.update_window_dims
    together = (
        max(min(updates.sizes[-1], LINE_BYTES // type.bytes, WARP), 1)
        if is_row
        else _sharing_a_sector(region, node, sweep, type)
    )
    lines = ceil_div(node.elements * type.bytes, LINE_BYTES)
    requests = updates.elements / together
    if is_native(opcode, type):
        requests = min(requests, updates.elements / WARP * lines * most_turns(node.elements))
    return queueing_us(requests, lines, opcode, type, node.graph.target)


def _sharing_a_sector(region: Region, node: Node, sweep: Sweep, type: ElementType) -> float:
    """How many of a warp's atomics go to one sector, if the kernel computes where they go. Otherwise one."""
    at = delinearize(sweep.element, node.graph[node.operands[-1]].sizes)
    index, _ = scatter_target(node.graph.computation, node.instruction, at)
    place = linearize(tuple(map(Spacing(region).formula, index)), node.sizes)
    if has_runtime(place) or not isinstance(element := sweep.element.atom, Variable):
        return 1
    # Each lane has its own index, so one instruction takes one lane of each thread's vector.
    places = {place.evaluate({element: thread * sweep.vector}) for thread in range(WARP)}
    return len(places) / len({each * type.bytes // SECTOR_BYTES for each in places})


def _upstream(region: Region, ids: tuple[int, ...]) -> set[int]:
    reached = set(ids)
    for node in reversed(region.members):
        if node.id in reached:
            reached.update(node.operands)
    return reached & region.ids
