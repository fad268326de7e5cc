"""Partial sums cross between devices in the type that one device would sum in, and the total is rounded once.

Rounded to bf16 first, the parts 257 and -256 would add up to 0.

    y = bf16[8] dot(x, w)    ->    p = f32[8] dot(x, w)
                                   s = f32[8] all-reduce(p)
                                   y = bf16[8] convert(s)

That doubles the bytes. But an all-reduce is a reduce-scatter and then an all-gather, and only the first half
adds. So a large total is rounded between the two, which gives the same bits for a quarter less traffic.
"""

from dataclasses import replace

from xlab.hlo import ops
from xlab.hlo.ops.contraction import ALGORITHMS
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.mesh import MeshAxes, Sharding, count
from xlab.hlo.types import F32, F64, ElementType
from xlab.passes.sharding.factors import Factors

#: Sending this many bytes takes about twice as long as starting another collective.
_WORTH_HALVES = 4 << 20


def summing_type(op: ops.Op, rule: Factors) -> ElementType:
    """The type of the op's partial results."""
    own, types = rule.arrays[rule.operands].element_type, {each.element_type for each in rule.arrays}
    if isinstance(op, ops.Dot | ops.Convolution):
        if own.kind == "complex" or not any(each.is_float for each in types):
            return own
        return F64 if F64 in (*types, _accumulator(op)) else F32
    # A maximum does not round, and nor do the zeros that a gather adds.
    rounds = isinstance(op, ops.Reduce | ops.Scatter) and rule.reduction in ("add", "multiply")
    return F32 if rounds and own.is_narrow_float else own


def unrounded(op: ops.Dot | ops.Convolution, type: ElementType) -> ops.Op:
    """The product with its sum left in `type`."""
    if isinstance(op, ops.Dot) and (kept := _accumulator(op)) and kept.is_narrow_float:
        op = replace(op, algorithm=f"dot_{kept}_{kept}_f32")
    return replace(op, element_type=type)


def roundings(op: ops.Op, result: Shape) -> list[ElementType]:
    """The types that the total then goes through."""
    kept = _accumulator(op)
    return [kept, result.element_type] if kept and kept.is_narrow_float else [result.element_type]


def rounded_in(result: Shape, partial: MeshAxes, own: Sharding, goal: Sharding) -> Sharding:
    """The sharding in which to round a total that is wanted in `goal`: a finer one, if that saves traffic."""
    left = tuple(axis for axis in partial if axis not in goal.axes)
    is_finer = all(y[: len(x)] == x for x, y in zip(own.dimensions, goal.dimensions, strict=True))
    is_reached = is_finer and {*goal.axes} <= {*own.axes, *partial}
    if is_reached and result.with_sizes(goal.piece_sizes(result.sizes)).bytes >= _WORTH_HALVES:
        for axis, axes in enumerate(goal.dimensions):
            if not result.sizes[axis] % count(axes + left):
                return Sharding((*goal.dimensions[:axis], axes + left, *goal.dimensions[axis + 1 :]))
    return goal


def _accumulator(op: ops.Op) -> ElementType | None:
    """The type that a dot's algorithm sums in, if it has one."""
    algorithm = ALGORITHMS.get(op.algorithm or "") if isinstance(op, ops.Dot) else None
    return algorithm.accumulator if algorithm else None
