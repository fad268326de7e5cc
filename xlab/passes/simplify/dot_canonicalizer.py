"""Bring each dot to the form that runs best: a plain matrix product, or no dot at all.

A library multiplies transposed matrices at no extra cost, so a transpose beside a dot is often a kernel that
need not run.

    t = f32[64,32] transpose(w), dimensions={1,0}
    ROOT y = dot(x, t), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        ->    ROOT y = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}

A product with a vector, or with nothing to sum, uses each element of its larger side once. It is bound by
memory and gains nothing from tensor cores, so it becomes a multiply and a reduce, which fuse with their
neighbours. Operands that are still not matrices in memory are left to layout assignment.

XLA's counterparts are TransposeFolding, DotDimensionSorter, OperandUpcaster and DotStrengthReduction.
"""

import math
from dataclasses import replace

from xlab.analysis.control_flow import launching_names
from xlab.hlo import ops
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.number_ranges import holds
from xlab.hlo.types import BF16, F16, F32, F64, PRED, S8, S32, ElementType
from xlab.hlo.values import Existing, Value
from xlab.passes.context import Context
from xlab.passes.layout.matrices import Side, dot_of, sides
from xlab.passes.rules import Rewrite, apply_rules, rule, rules_in


@rule("dot(lhs, rhs)")
def count_matches(root: Value[ops.Dot], lhs: Value, rhs: Value) -> Value | None:
    """dot(x, y) of booleans -> dot(s8(x), s8(y)) != 0, since only sums of numbers are shared among threads"""
    if (
        any(each.type is not PRED for each in (root, lhs, rhs))
        or _count(lhs, root.op.lhs_contracting) >= 2**32
    ):
        return None
    return Value(replace(root.op, element_type=S32), lhs.convert(S8), rhs.convert(S8)).compare("NE", 0)


@rule("dot(lhs, rhs)")
def outer_product(root: Value[ops.Dot], lhs: Value, rhs: Value) -> Value | None:
    """dot(x, y) with nothing to sum -> broadcast(x) * broadcast(y)"""
    return _multiply_and_sum(root, lhs, rhs) if _count(lhs, root.op.lhs_contracting) == 1 else None


@rule("dot(lhs, rhs)", exact=False)
def product_with_vector(root: Value[ops.Dot], lhs: Value, rhs: Value) -> Value | None:
    """dot(matrix, vector) -> sum(matrix * broadcast(vector)), which may add in another order"""
    left, right = sides(root.op, lhs.array, rhs.array)
    return (
        _multiply_and_sum(root, lhs, rhs) if 1 in (_count(lhs, left.free), _count(rhs, right.free)) else None
    )


@rule("dot(lhs, rhs)")
def one_operand_type(root: Value[ops.Dot], lhs: Value, rhs: Value) -> Value | None:
    """dot(x, y) of two types -> dot(convert(x), y), in the one that holds both"""
    if lhs.type is rhs.type or not root.type.is_float or (lhs.type.bits, rhs.type.bits) == (8, 8):
        return None
    common = _holding((lhs.type, rhs.type, F32, F64), lhs.type, rhs.type)
    return Value(root.op, lhs.convert(common), rhs.convert(common)) if common else None


@rule("dot(convert(x), convert(y))", exact=False)
def narrow_operands(root: Value[ops.Dot], x: Value, y: Value) -> Value | None:
    """dot(f32(x), f32(y)) -> dot(x, y) for 16-bit floats, whose products are summed in f32 anyway"""
    is_widening = (
        x.type is y.type and x.type in (F16, BF16) and all(z.type is F32 for z in (root, *root.operands))
    )
    return Value(root.op, x, y) if is_widening else None


@rule("dot(lhs, rhs)")
def fold_operand_transpose(root: Value[ops.Dot], lhs: Existing, rhs: Existing) -> Rewrite | None:
    """dot(transpose(x), y) -> dot(x, y), unless only the transposed x is a matrix in memory"""
    for position, operand in enumerate((lhs, rhs)):
        if not isinstance(operand.op, ops.Transpose):
            continue
        both, operands, order = sides(root.op, lhs.array, rhs.array), [lhs, rhs], operand.op.dimensions
        old = both[position]
        both[position] = new = old.transposed([order.index(axis) for axis in range(operand.rank)])
        operands[position] = operand.operands[0]
        # If layout assignment must transpose after all, it will at least keep the fastest axis.
        is_no_worse = new.is_matrix or not old.is_matrix or (operand.has_one_user and order[-1] != max(order))
        if new.free == tuple(order[axis] for axis in old.free) and is_no_worse:
            reason = Reason("the dot reads its operand in the axis order {order} itself", order=order)
            return Rewrite(Value(dot_of(root.op, *both), *operands), reason)
    return None


@rule("dot(lhs, rhs)", exact=False)
def order_contracting_axes(root: Value[ops.Dot], lhs: Value, rhs: Value) -> Value | None:
    """dot(x, y) -> the same, with the summed axes listed in the order that needs the least transposing"""
    now = sides(root.op, lhs.array, rhs.array)

    def sorted_by(leader: Side) -> list[Side]:
        order = sorted(range(len(leader.contracting)), key=leader.contracting.__getitem__)
        return [replace(each, contracting=tuple(each.contracting[i] for i in order)) for each in now]

    best = min([now, *map(sorted_by, now)], key=lambda both: sum(each.bytes_to_move for each in both))
    return None if best is now else Value(dot_of(root.op, *best), lhs, rhs)


@rule("transpose(dot = dot(lhs, rhs))")
def swap_operands(root: Value[ops.Transpose], dot: Existing[ops.Dot], lhs: Value, rhs: Value) -> Value | None:
    """transpose(dot(x, y)) -> dot(y, x), and what is left of the transpose keeps the fastest axis"""
    left, right = sides(dot.op, lhs.array, rhs.array)
    batch, rows = len(left.batch), len(left.batch) + len(left.free)
    if not dot.has_one_user or not left.free or not right.free or root.op.dimensions[-1] != rows - 1:
        return None
    swapped = Value(replace(dot_of(dot.op, right, left), precision=dot.op.precision[::-1]), rhs, lhs)
    order = [*range(batch), *range(rows, dot.rank), *range(batch, rows)]
    return swapped.transpose(map(order.index, root.op.dimensions))


def _count(value: Value, axes: ops.Axes) -> int:
    return math.prod(value.sizes[axis] for axis in axes)


def _holding(candidates: tuple[ElementType, ...], *types: ElementType) -> ElementType | None:
    return next((each for each in candidates if all(holds(each, type) for type in types)), None)


def _multiply_and_sum(dot: Value[ops.Dot], lhs: Value, rhs: Value) -> Value | None:
    types = (dot.type, lhs.type, rhs.type)
    work = dot.type if all(each.is_integer for each in types) else _holding((F32, F64), *types)
    if work is None or dot.type.kind == "pred":
        return None
    # Name each axis by its place in the result, the summed ones after those.
    left, right = sides(dot.op, lhs.array, rhs.array)
    batch, rows = list(range(len(left.batch))), len(left.batch) + len(left.free)
    summed = list(range(dot.rank, dot.rank + len(left.contracting)))
    names = []
    for side, free in ((left, range(len(batch), rows)), (right, range(rows, dot.rank))):
        by_axis = dict(zip(side.batch + side.free + side.contracting, [*batch, *free, *summed], strict=True))
        names.append([by_axis[axis] for axis in range(side.shape.rank)])
    size = dict(zip(names[0] + names[1], lhs.sizes + rhs.sizes, strict=True))
    # The products lie as the larger operand does, so that it is read in order.
    larger = names[rhs.array.elements > lhs.array.elements]
    space = sorted(size) if _count(lhs, left.contracting) == 1 else list(dict.fromkeys(larger + sorted(size)))
    # Axes of size 1 are left out, or the simplifier would shed them from one instruction after another.
    space, summed, *names = ([x for x in each if size[x] != 1] for each in (space, summed, *names))
    a, b = (
        operand.convert(work)
        .reshape(size[name] for name in own)
        .broadcast((size[name] for name in space), map(space.index, own))
        for operand, own in zip((lhs, rhs), names, strict=True)
    )
    total = a * b + 0 if left.contracting and not summed else a * b  # A sum turns -0 into 0.
    total = total.reduce("add", 0, sorted(map(space.index, summed))) if summed else total
    kept = [name for name in space if name not in summed]
    return total.transpose(map(kept.index, sorted(kept))).convert(dot.type).reshape(dot.sizes)


def canonicalize_dots(editor: Editor, context: Context) -> None:
    apply_rules(editor, context, rules_in(__name__), launching_names(editor.module))
