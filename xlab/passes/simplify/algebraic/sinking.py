"""Rules that move a broadcast, reshape or transpose from before an elementwise op to after it.

The op then runs on fewer elements, or on the same shape as its producers, and the moved op may meet its
inverse further down.
"""

import math

from xlab.hlo import ops
from xlab.hlo.editor import Reason
from xlab.hlo.shapes import Shape
from xlab.hlo.values import Existing, Value
from xlab.passes.rules import Rewrite, rule
from xlab.passes.simplify.algebraic.axes import as_broadcast, reshape_broadcast, squeezed

_OF_A_RESHAPE = (
    "elementwise(reshape(x), *rest)",
    "elementwise(a, reshape(x), *rest)",
    "elementwise(a, b, reshape(x))",
)


@rule("elementwise(broadcast(x), *rest)", "elementwise(iota(), *rest)")
def compute_before_broadcast(root: Value) -> Rewrite | None:
    """f(broadcast(x), broadcast(y)) -> broadcast(f(x, y))"""
    operands = root.operands
    if not all(isinstance(each.op, ops.Broadcast | ops.Iota) for each in operands):
        return None
    sources = [found for each in operands if (found := as_broadcast(each))]
    axes = sorted({axis for _, own in sources for axis in own})
    if len(sources) < len(operands) or len(axes) == root.rank:
        return None
    sizes = [root.sizes[axis] for axis in axes]
    small = Value(root.op, *(source.broadcast(sizes, map(axes.index, own)) for source, own in sources))
    reason = Reason(
        "only {few:,} of its {all:,} elements differ", few=math.prod(sizes), all=root.array.elements
    )
    return Rewrite(small.broadcast(root.sizes, axes), reason)


@rule(*_OF_A_RESHAPE)
def compute_without_unit_axes(root: Value, x: Value) -> Value | None:
    """f(reshape(x), y) -> reshape(f(x, reshape(y))), if that sheds the axes of size 1"""
    if not isinstance(root.shape, Shape) or 1 not in root.sizes:
        return None
    sizes = squeezed(root.sizes)
    if x.sizes != sizes:
        return None
    return Value(root.op, *(each.reshape(sizes) for each in root.operands)).reshape(root.sizes)


@rule(*_OF_A_RESHAPE)
def compute_before_reshape(root: Existing) -> Value | None:
    """f(reshape(x), reshape(y)) -> reshape(f(x, y)), if no operand needs a new reshape"""
    operands = root.operands
    reshapes = [each for each in operands if isinstance(each.op, ops.Reshape)]
    if not any(each.has_one_user for each in reshapes):
        return None
    sizes = reshapes[0].operands[0].sizes
    if 1 in sizes:
        return None
    moved = []
    for each in operands:
        before = each.operands[0] if each in reshapes else reshape_broadcast(each, sizes)
        if before is None or before.sizes != sizes:
            return None
        moved.append(before)
    return Value(root.op, *moved).reshape(root.sizes)


@rule("elementwise(a = transpose(x), b = transpose(y))")
def compute_before_transpose(
    root: Value, a: Existing[ops.Transpose], b: Existing, x: Value, y: Value
) -> Value | None:
    """f(transpose(x), transpose(y)) -> transpose(f(x, y))"""
    if a == b or a.op != b.op or not (a.has_one_user and b.has_one_user):
        return None
    return Value(root.op, x, y).transpose(a.op.dimensions)
