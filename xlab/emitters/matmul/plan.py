"""Plans for the matmul emitter: a block computes one tile of a product, and what is fused around it.

The space is [batch, m, n, k]. The tiling analysis says whether the region can be computed by tiles, and its
iteration specs decide the rest: which way each operand's tile lies, how wide its loads are, and which operand
gives n, since the result is always stored along it. The search then picks a schedule.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from xlab.analysis.affine import Expr, Variable, delinearize, variable
from xlab.analysis.dimension_orders import Untileable
from xlab.analysis.dot_tiling import OPERAND_SCOPES, DotTiling, Scope, analyze
from xlab.analysis.indexing_map import IndexingMap, indexing_map, symbols
from xlab.analysis.products import Arithmetic, Axes, Contraction, arithmetic_of, digits, extent, product_of
from xlab.cost.accesses import Placed
from xlab.cost.graph import Node, Region
from xlab.cost.hardware import LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES
from xlab.cost.refusals import Refused
from xlab.emitters.matmul.arrays import (
    Operand,
    Side,
    arrays_read,
    bytes_touched,
    describe_operand,
    find_boxes,
    largest_input,
)
from xlab.emitters.matmul.problem import OperandCost, Problem, ResultCost
from xlab.emitters.matmul.search import best_schedule
from xlab.hlo import ops
from xlab.hlo.editor import Reason
from xlab.hlo.tuning import Tuning
from xlab.hlo.types import F8E4M3FN, F8E5M2, PRED
from xlab.record.decisions import Refusal
from xlab.record.plans import Plan, Work
from xlab.record.tensor_maps import TensorMap
from xlab.tiles.layouts import Swizzled
from xlab.tiles.schedule import Schedule
from xlab.tiles.tensors import Boxed, Im2col, Tensor

#: Positions along each axis are counted in 32 bits.
MAX_EXTENT = 2**30
#: Enough for a value before and after its activation. To make any output again takes the whole product.
MAX_OUTPUTS = 2
#: The copy engine fetches no more arrays than this for an epilogue.
MAX_SIDES = 3
#: Issue slots for the address of a vector of results, counted from the code.
RESULT_ADDRESS_SLOTS = 6

Strides = Mapping[Variable, int]
Tensors = Sequence[Tensor | Im2col]


@dataclass(frozen=True, slots=True, kw_only=True)
class MatmulPlan(Plan):
    """`operands` are A, which gives m, and B. `outputs` are placed by batch, m and n, and perhaps `boxed`.

    `sides` are the arrays that the copy engine fetches for the epilogue.
    """

    batch: Expr
    k: Expr
    operands: tuple[Operand, Operand]
    outputs: tuple[Placed, ...]
    boxed: tuple[Boxed, ...]
    sides: tuple[Boxed, ...]
    schedule: Schedule
    problem: Problem


def arithmetic_for(node: Node) -> Arithmetic | None:
    """How tiles would compute this instruction, if it is a product that they can."""
    if not isinstance(node.op, Contraction) or node.refusal or not node.elements:
        return None
    lhs, rhs = (node.graph[id].leaves[0] for id in node.operands)
    product = product_of(node.op, lhs, rhs)
    if max(map(extent, (product.batch, *product.free, product.summed))) >= MAX_EXTENT:
        return None
    return arithmetic_of(node.op, lhs.element_type, rhs.element_type, node.graph.target.compute_capability)


def tile_region(region: Region, hero: Node) -> DotTiling:
    try:
        tiling = analyze(region.graph.computation, hero.instruction, [x.instruction for x in region.members])
    except Untileable as stop:
        raise Refused(Refusal(stop.rule, stop.reason, stop.blocker.id, remedy=stop.remedy)) from None
    if (count := len(region.outputs)) > MAX_OUTPUTS:
        reason = Reason(
            "the kernel of '{dot}' would write {n} arrays, and the limit is {limit}",
            dot=hero.name,
            n=count,
            limit=MAX_OUTPUTS,
        )
        raise Refused(Refusal("too_many_outputs", reason, hero.id, MAX_OUTPUTS, count))
    for node in region.outputs:
        if node.id not in tiling.epilogue:
            reason = Reason(
                "'{name}' must go to memory, and the kernel of '{dot}' writes only what comes after it",
                name=node.name,
                dot=hero.name,
            )
            raise Refused(Refusal("not_from_product", reason, node.id))
    return tiling


def plan_matmul(region: Region, hero: Node, tiling: DotTiling, tuning: Tuning) -> MatmulPlan:
    graph, arithmetic = region.graph, arithmetic_for(hero)
    assert isinstance(hero.op, Contraction) and arithmetic is not None
    product = product_of(hero.op, *(graph[id].leaves[0] for id in hero.operands))
    reads = [product.result.then(step) if step else product.result for _, step in hero.edges]
    reads = [each.substitute(_reversed_taps(hero.op)) for each in reads]
    strides = [
        _strides(tiling, scope, largest_input(region, tiling, scope), read)
        for scope, read in zip(OPERAND_SCOPES, reads, strict=True)
    ]
    widest = max(region.outputs, key=lambda node: node.leaves[0].bytes)
    written = _strides(tiling, "OUTPUT", widest, product.result)

    # The side along whose axes the result's memory runs gives n.
    a, b = (1, 0) if _least(written, product.free[0]) < _least(written, product.free[1]) else (0, 1)
    along_k = [
        _least(x, product.summed) < _least(x, free) for x, free in zip(strides, product.free, strict=True)
    ]
    # Within each group of axes, the one along which memory runs goes last.
    leader = max((0, 1), key=lambda side: (along_k[side], extent(product.free[side])))
    summed = _by_stride(product.summed, strides[leader])
    free = {a: _by_stride(product.free[a], strides[a]), b: _by_stride(product.free[b], written)}
    groups = {"batch": product.batch, "m": free[a], "n": free[b], "k": summed}
    batch, m, n, k = space = [variable(name, extent(axes)) for name, axes in groups.items()]
    values = {
        axis: x for each in zip(space, groups.values(), strict=True) for axis, x in digits(*each).items()
    }

    sides = [
        Side(
            id=hero.operands[side],
            scope=OPERAND_SCOPES[side],
            read=reads[side],
            values=values,
            free=position,
            k=k,
            axes=(free[side], summed),
            along_k=along_k[side],
            stride=_least(strides[side], (summed if along_k[side] else free[side])[-1:]),
        )
        for side, position in ((a, m), (b, n))
    ]
    first, second = _as_f8(region, hero, tiling, sides) or [
        describe_operand(region, tiling, side, arithmetic.factor) for side in sides
    ]

    result, orders = product.result.substitute(values).results, tiling.orders["OUTPUT"]
    outputs = tuple(
        Placed(node.id, indexing_map((), delinearize(orders[node.id].position(result), node.sizes)))
        for node in dict.fromkeys(region.outputs)
    )
    boxes = (find_boxes(graph[x.id], x.index, m, n) for x in outputs if region.target.has_wgmma)
    boxed = tuple(found) if len(found := [*filter(None, boxes)]) == len(region.outputs) else ()
    beside = _side_inputs(region, tiling, outputs, m, n) if boxed else ()
    cost = _result_cost(region, tiling, free[b], boxed, beside)
    stride = _least(written, free[b][-1:])
    waste = 1 if stride in (1, math.inf) else min(stride, SECTOR_BYTES / min(cost.output_sizes))
    problem = Problem(
        batch=batch.high + 1,
        m=m.high + 1,
        n=n.high + 1,
        k=k.high + 1,
        arithmetic=replace(arithmetic, factor=first.type),
        operands=(first.cost, second.cost),
        result=cost,
        work=_fixed_work(region, tiling, cost.vector, waste),
    )
    best = best_schedule(problem, region.target, tuning)
    main, *finish = best.launches
    fetched = [each.boxed.tensor for each in (first, second) if each.boxed]
    beside = beside if best.schedule.side_stages else ()
    maps = tensor_maps(region, best.schedule, problem.operands, fetched, [x.tensor for x in boxed + beside])
    return MatmulPlan(
        emitter="matmul",
        space=tuple((name, extent(axes)) for name, axes in groups.items()),
        launches=(replace(main, tensor_maps=maps), *finish),
        work=best.work,
        predicted_us=best.predicted_us,
        vector=cost.vector,
        registers=best.registers,
        heroes=(hero.id,),
        scratch_bytes=best.scratch_bytes,
        batch=batch,
        k=k,
        operands=(first, second),
        outputs=outputs,
        boxed=boxed,
        sides=beside,
        schedule=best.schedule,
        problem=problem,
    )


def _as_f8(region: Region, hero: Node, tiling: DotTiling, sides: list[Side]) -> list[Operand] | None:
    """f8 operands as they are, where `wgmma` can take them. Elsewhere they are widened, which is exact."""
    types = [region.graph[each.id].leaves[0].element_type for each in sides]
    assert isinstance(hero.op, Contraction)
    if not set(types) <= {F8E4M3FN, F8E5M2} or "highest" in hero.op.precision:
        return None
    found = [describe_operand(region, tiling, *each) for each in zip(sides, types, strict=True)]
    costs = [each.cost for each in found]
    fit = all(
        x.direct and x.along_k and x.runs and not any(run % LINE_BYTES for run in x.runs) for x in costs
    )
    return found if fit else None


def _reversed_taps(op: Contraction) -> Mapping[Variable, Expr]:
    """A reversed window is summed from its end, so that the weights are read forwards, as a box must be."""
    window = op.window if isinstance(op, ops.Convolution) else ()
    taps = zip(symbols([each.size for each in window]), window, strict=True)
    return {x.atom: x.high - x for x, each in taps if each.reversed and isinstance(x.atom, Variable)}


def _strides(tiling: DotTiling, scope: Scope, node: Node, index: IndexingMap) -> Strides:
    """How far one step along each axis of the product moves in the memory of `node`."""
    found: dict[Variable, int] = {}
    for label, spec in tiling.orders[scope][node.id].specs().items():
        factors = dict(index.results[label].terms)
        for axis in index.results[label].variables:
            found[axis] = spec[0].stride * abs(factors.get(axis, 1))
    return found


def _least(strides: Strides, axes: Axes) -> float:
    return min((strides[axis] for axis in axes if axis in strides), default=math.inf)


def _by_stride(axes: Axes, strides: Strides) -> Axes:
    return tuple(sorted(axes, key=lambda axis: -strides.get(axis, math.inf)))


def _side_inputs(
    region: Region, tiling: DotTiling, outputs: Sequence[Placed], m: Expr, n: Expr
) -> tuple[Boxed, ...]:
    """What the epilogue reads an element of for each result, where the copy engine can fetch it."""
    graph, reads = region.graph, arrays_read(region, {x.id: x.index for x in outputs}, given=tiling.dot)
    found = (
        find_boxes(graph[id], index, m, n)
        for id, index in reads.items()
        if graph[id].elements >= graph[tiling.dot].elements
        and not index.constraints
        and graph[id].leaves[0].element_type is not PRED
    )
    return tuple(filter(None, found))[:MAX_SIDES]


def _result_cost(
    region: Region, tiling: DotTiling, axes: Axes, boxed: tuple[Boxed, ...], sides: tuple[Boxed, ...]
) -> ResultCost:
    hero, sizes = region.graph[tiling.dot], tuple(leaf.element_type.bytes for leaf in region.written)
    read = sum(bytes_touched(tiling, "OUTPUT", region.graph[id]) for id in tiling.parameters["OUTPUT"])
    lines, along = (math.gcd(*(each.runs[n] for each in boxed + sides)) for n in (0, 1))
    return ResultCost(
        size=hero.leaves[0].element_type.bytes,
        output_sizes=sizes,
        vector=math.gcd(VECTOR_BYTES // max(min(sizes), 2), axes[-1].extent if axes else 1),
        bytes_read=round(read / hero.elements, 1),
        runs=(lines, along) if boxed else None,
        side_sizes=tuple(region.graph[x.tensor.of].leaves[0].element_type.bytes for x in sides),
    )


def _fixed_work(region: Region, tiling: DotTiling, vector: int, waste: float) -> Work:
    graph, hero = region.graph, region.graph[tiling.dot]
    read = sum(
        bytes_touched(tiling, scope, graph[id]) for scope, ids in tiling.parameters.items() for id in ids
    )
    after = [graph[id] for id in tiling.orders["OUTPUT"] if id in region.ids and id != hero.id]
    accesses = len(region.outputs) + len(tiling.parameters["OUTPUT"])
    slots = sum(node.slots for node in after) + 1 + accesses * (1 + RESULT_ADDRESS_SLOTS / vector)
    return Work(read, int(region.bytes_written * waste), operations=slots * hero.elements)


def tensor_maps(
    region: Region, schedule: Schedule, costs: Sequence[OperandCost], operands: Tensors, outputs: Tensors
) -> tuple[TensorMap, ...]:
    """The boxes that the copy engine moves, which the launch must describe before the kernel runs."""
    tiles: list[tuple[Tensor | Im2col, int, int]] = []
    for axis, cost, each in zip("mn", costs, operands, strict=True) if schedule.specialized else ():
        lines, along = (
            (schedule.size(axis), schedule.k) if cost.along_k else (schedule.k, schedule.size(axis))
        )
        tiles.append((each, lines // (1 if axis == schedule.leading else schedule.cluster), along))
    chunk = (schedule.m, schedule.chunk) if schedule.rows == "m" else (schedule.chunk, schedule.n)
    tiles += [(each, *chunk) for each in outputs if schedule.epilogue == "engine"]

    maps = []
    for tensor, lines, along in tiles:
        size = region.graph[tensor.of].leaves[0].element_type.bytes
        line_bytes = Swizzled.widest(along * size).line_bytes
        maps.append(tensor.tensor_map(region.arguments.index(tensor.of), size, lines, line_bytes))
    return tuple(dict.fromkeys(maps))
