"""Plans for the grouped emitter. The schedules and their prices are the matmul emitter's.

The groups' sizes are not known until the kernel runs, so it is priced as a batch of products of the average
size. Whatever they turn out to be, the result is right.
"""

import math
from dataclasses import dataclass, replace

from xlab.analysis.products import arithmetic_of
from xlab.analysis.ragged import RaggedProduct, is_ragged_dot, ragged_product
from xlab.cost.graph import Node, Region
from xlab.cost.hardware import VECTOR_BYTES
from xlab.cost.refusals import Refused
from xlab.emitters.matmul.arrays import is_legal, plain_operand_cost
from xlab.emitters.matmul.plan import RESULT_ADDRESS_SLOTS, tensor_maps
from xlab.emitters.matmul.problem import OperandCost, Problem, ResultCost
from xlab.emitters.matmul.search import best_schedule
from xlab.hlo.editor import Reason
from xlab.hlo.sizes import ceil_div
from xlab.hlo.tuning import Tuning
from xlab.record.decisions import Refusal
from xlab.record.plans import Plan, Work
from xlab.tiles.schedule import Schedule
from xlab.tiles.tensors import RaggedTensor, Tensor

#: The part of a load's latency that a block spends on each group that it passes. It is a guess.
_GROUP_LATENCY = 0.1


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupedPlan(Plan):
    """`tensors` are the two operands and the result, as the copy engine would see them."""

    product: RaggedProduct
    tensors: tuple[Tensor, ...]
    schedule: Schedule
    problem: Problem


def grouped_product(node: Node) -> RaggedProduct | None:
    if not is_ragged_dot(node.op):
        return None
    return ragged_product(node.op, [node.graph[id].instruction.shape for id in node.operands])


def stands_alone(node: Node) -> Refusal:
    reason = Reason("'{name}' is a ragged dot, whose operands and result lie in memory", name=node.name)
    return Refusal("ragged_dot", reason, node.id, remedy="Nothing fuses with it.")


def plan_grouped(region: Region, hero: Node, tuning: Tuning) -> GroupedPlan:
    if len(region.members) > 1 or region.outputs != [hero]:
        raise Refused(stands_alone(hero))
    product, target = grouped_product(hero), region.target
    assert product
    arrays = [*(region.graph[id] for id in hero.operands[:2]), hero]
    tensors = tuple(_tensor(product, *each) for each in zip(arrays, product.axes, strict=True))
    problem = _problem(region, product, arrays, tensors)
    best = best_schedule(problem, target, tuning)
    if not best.schedule.blocks:  # Each block walks through all the groups, so there had better be few.
        best = replace(best, schedule=replace(best.schedule, blocks=best.resident * target.multiprocessors))
    maps = tensor_maps(region, best.schedule, problem.operands, tensors[:2], tensors[2:])
    sizes = product.sizes
    return GroupedPlan(
        emitter="grouped",
        space=tuple((name, sizes[name]) for name in ("batch", "group", "m", "n", "k")),
        launches=tuple(replace(x, name=f"grouped_{x.name}", tensor_maps=maps) for x in best.launches),
        work=replace(best.work, matrix_flops=2.0 * math.prod(sizes.values()) / sizes["group"]),
        predicted_us=best.predicted_us
        + sizes["batch"] * sizes["group"] * _GROUP_LATENCY * target.load_latency_us,
        assumes="the groups fill the ragged axis, and are of about one size",
        vector=problem.result.vector,
        registers=best.registers,
        heroes=(hero.id,),
        product=product,
        tensors=tensors,
        schedule=best.schedule,
        problem=problem,
    )


def _tensor(product: RaggedProduct, array: Node, axes: tuple[str, ...]) -> Tensor:
    """The axis of the box's lines is moved to be last but one."""
    sizes = dict(zip(axes, array.sizes, strict=True))
    strides = {axis: math.prod(array.sizes[n + 1 :]) for n, axis in enumerate(axes)}
    order = tensor_axes(axes)
    tensor = Tensor(array.id, tuple(map(sizes.__getitem__, order)), tuple(map(strides.__getitem__, order)))
    return RaggedTensor.over(tensor) if product.ragged in axes else tensor


def tensor_axes(axes: tuple[str, ...]) -> list[str]:
    return sorted(axes, key=lambda axis: axis in ("m", "n", "k"))


def _problem(
    region: Region, product: RaggedProduct, arrays: list[Node], tensors: tuple[Tensor, ...]
) -> Problem:
    sizes, target, ragged = product.sizes, region.target, product.ragged
    lhs, rhs, result = (each.leaves[0] for each in arrays)
    arithmetic = arithmetic_of(product.dot, lhs.element_type, rhs.element_type, target.compute_capability)
    assert arithmetic and arithmetic.factor is lhs.element_type
    runs = [
        (0, 0) if target.has_wgmma and is_legal(tensor, array) else None
        for tensor, array in zip(tensors, arrays, strict=True)
    ]

    def operand(number: int) -> OperandCost:
        array = (lhs, rhs)[number]
        return plain_operand_cost(array, product.axes[number][-1] == "k", runs[number], target)

    # With fewer rows than groups some are empty, and their right operands are never read.
    groups = min(sizes["group"], sizes["m"]) if ragged == "m" else sizes["group"]
    average = {**sizes, ragged: ceil_div(sizes[ragged], groups)}
    size = result.element_type.bytes
    vector = math.gcd(VECTOR_BYTES // max(size, 2), sizes["n"])
    return Problem(
        batch=sizes["batch"] * groups,
        m=average["m"],
        n=average["n"],
        k=average["k"],
        arithmetic=arithmetic,
        operands=(operand(0), operand(1)),
        result=ResultCost(size, (size,), vector, 0, runs[2]),
        work=Work(
            lhs.bytes + rhs.bytes * groups // sizes["group"],
            result.bytes,
            operations=(2 + RESULT_ADDRESS_SLOTS / vector) * result.elements,
        ),
        ragged=ragged,
    )
