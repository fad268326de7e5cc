"""Rules for reductions, windows and sorts."""

import math
from collections.abc import Sequence
from dataclasses import replace

from xlab.analysis.reducers import identity, simple_opcode
from xlab.hlo import ops
from xlab.hlo.editor import Reason
from xlab.hlo.number_ranges import extremes
from xlab.hlo.ops.base import other_axes
from xlab.hlo.shapes import TupleShape
from xlab.hlo.types import F32
from xlab.hlo.values import Existing, Function, Value, call_elementwise, constant, pack, tuple_of
from xlab.passes.rules import Rewrite, rule
from xlab.passes.simplify.algebraic.axes import long_axes, squeezed

_PLAIN = (ops.Parameter, ops.Constant, ops.Tuple)
#: One thread folds a whole window. From a warp's worth of elements, a reduction's threads can share them.
_LARGE_BLOCK = 32


@rule("reduce(*operands)")
def reduce_one_element(root: Existing[ops.Reduce], operands: Sequence[Value]) -> Value | None:
    """reduce(x, init) over axes of size 1 -> combine(init, reshape(x))"""
    arrays, initial = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    if any(arrays[0].sizes[axis] != 1 for axis in root.op.dimensions):
        return None
    sizes = root.shape.leaves[0].sizes
    arguments = [each.broadcast(sizes) for each in initial] + [each.reshape(sizes) for each in arrays]
    return call_elementwise(root.callee(), arguments)


@rule("reduce(inner = reshape(x), initial)")
def reduce_without_unit_axes(root: Value[ops.Reduce], inner: Value, x: Value, initial: Value) -> Value | None:
    """reduce(reshape(x)) -> reshape(reduce(x)), if the reshape only adds axes of size 1"""
    if x.sizes != squeezed(inner.sizes):
        return None
    axes = tuple(new for new, old in enumerate(long_axes(inner.sizes)) if old in root.op.dimensions)
    return Value(replace(root.op, dimensions=axes), x, initial).reshape(root.sizes)


@rule("reduce(inner = transpose(x), initial)", exact=False)
def reduce_before_transpose(
    root: Existing[ops.Reduce], inner: Existing[ops.Transpose], x: Value, initial: Value
) -> Value | None:
    """reduce(transpose(x)) -> transpose(reduce(x)), which may add in another order"""
    if not inner.has_one_user or simple_opcode(root.callee()) is None:
        return None
    order = inner.op.dimensions
    axes = tuple(sorted(order[axis] for axis in root.op.dimensions))
    kept = [axis for axis in order if axis not in axes]
    return Value(replace(root.op, dimensions=axes), x, initial).transpose(map(sorted(kept).index, kept))


@rule("reduce(inner = broadcast(x), initial)", exact=False)
def reduce_of_repeats(
    root: Existing[ops.Reduce], inner: Value[ops.Broadcast], x: Value, initial: Value
) -> Rewrite | None:
    """sum(broadcast(x)) -> x * n, max(broadcast(x)) -> x, over the axes that only repeat x"""
    repeats = [axis for axis in root.op.dimensions if axis not in inner.op.dimensions]
    opcode = simple_opcode(root.callee())
    if not repeats or opcode not in ("add", "maximum", "minimum", "and", "or") or initial.splat is None:
        return None
    count = math.prod(inner.sizes[axis] for axis in repeats)
    if not count or initial.splat.item() != identity(opcode, x.type):
        return None
    own = tuple(number for number, axis in enumerate(inner.op.dimensions) if axis in root.op.dimensions)
    once = Value(replace(root.op, dimensions=own), x, initial) if own else x
    if opcode == "add":
        # A narrow float may hold the sum and yet not the count.
        once = (once.convert(F32 if x.type.is_narrow_float else x.type) * count).convert(x.type)
    kept = other_axes(inner.rank, root.op.dimensions)
    result = once.broadcast(root.sizes, (kept.index(axis) for axis in inner.op.dimensions if axis in kept))
    return Rewrite(result, Reason("it combines {count:,} copies of each element", count=count))


@rule("reduce(negated = negate(x), initial = 0)", exact=False)
def sum_of_negations(root: Existing[ops.Reduce], negated: Existing, x: Value, initial: Value) -> Value | None:
    """sum(-x) -> -sum(x), though a sum of zero changes its sign"""
    is_sum = simple_opcode(root.callee()) == "add"
    return -Value(root.op, x, initial) if is_sum and negated.has_one_user else None


@rule("reduce(select(test = compare(position = iota(), index), x, 0), 0)", exact=False)
def sum_of_one_hot(
    root: Existing[ops.Reduce], test: Value[ops.Compare], position: Value[ops.Iota], index: Value, x: Value
) -> Value | None:
    """sum(select(iota == i, x, 0)) -> select(i is in range, x, 0), if i and x are the same along the row"""
    axis = position.op.dimension
    if root.op.dimensions != (axis,) or test.op.direction != "EQ" or simple_opcode(root.callee()) != "add":
        return None
    if not index.type.is_integer or position.sizes[axis] > extremes(index.type)[1]:
        return None
    per_row = []
    for each in (index, x):
        if not isinstance(each.op, ops.Broadcast) or axis in each.op.dimensions:
            return None
        per_row.append(each.operands[0].broadcast(root.sizes, (a - (a > axis) for a in each.op.dimensions)))
    i, value = per_row
    return (i.compare("GE", 0) & i.compare("LT", position.sizes[axis])).select(value, root.filled(0))


@rule("reduce-window(x, initial)")
def window_of_one(root: Existing[ops.ReduceWindow], x: Value, initial: Value) -> Value | None:
    """reduce-window(x, init) with a window of one element -> combine(init, slice(x))"""
    window = root.op.window
    if any(each != ops.WindowDimension(1, each.stride) for each in window):
        return None
    taken = x.slice([0] * x.rank, x.sizes, (each.stride for each in window))
    return call_elementwise(root.callee(), [initial.broadcast(root.sizes), taken])


@rule("reduce-window(x, initial)", exact=False)
def window_of_blocks(root: Existing[ops.ReduceWindow], x: Value, initial: Value) -> Rewrite | None:
    """reduce-window(x) that moves by whole blocks -> reduce-window(reduce(each block)): global pooling"""
    window, opcode = root.op.window, simple_opcode(root.callee())
    if opcode is None or any(each.base_dilation * each.window_dilation > 1 for each in window):
        return None
    # A window that has only one position never takes its stride.
    strides = [
        each.stride if count > 1 else each.size for each, count in zip(window, root.sizes, strict=True)
    ]
    block = [math.gcd(each.size, stride) for each, stride in zip(window, strides, strict=True)]
    if math.prod(block) < _LARGE_BLOCK or not root.array.elements:
        return None
    if x.type.is_narrow_float:
        x, initial = x.convert(F32), initial.convert(F32)
    neutral = identity(opcode, x.type)
    covered = [
        (n - 1) * stride + each.size for n, stride, each in zip(root.sizes, strides, window, strict=True)
    ]
    x = x.pad_to(covered, [each.pad_low for each in window], constant(neutral, x.type))
    cut = x.reshape(n for size, side in zip(covered, block, strict=True) for n in (size // side, side))
    totals = cut.reduce(opcode, neutral, range(1, cut.rank, 2))
    over_blocks = tuple(
        ops.WindowDimension(each.size // side, stride // side)
        for each, stride, side in zip(window, strides, block, strict=True)
    )
    result = Value(ops.ReduceWindow(over_blocks, ""), totals, initial, calls=totals.calls)
    reason = Reason(
        "threads can share a block of {count:,} elements, but not a window", count=math.prod(block)
    )
    return Rewrite(result.convert(root.type), reason)


@rule("reduce-window(padded = pad(x, filler), initial)", exact=False)
def window_over_gaps(
    root: Existing[ops.ReduceWindow], padded: Value[ops.Pad], x: Value, filler: Value, initial: Value
) -> Rewrite | None:
    """reduce-window(x with wide gaps) -> repeat(reduce-window(x)): the gradient of a large average pool"""
    window, pad, opcode = root.op.window, padded.op, simple_opcode(root.callee())
    if opcode is None or filler.splat is None or filler.splat.item() != identity(opcode, x.type):
        return None
    if any(each != ops.WindowDimension(each.size) for each in window) or not x.array.elements:
        return None
    # An element that is alone on its axis may as well be a whole window away from the next.
    spacings = [
        gap + 1 if n > 1 else each.size for gap, n, each in zip(pad.interior, x.sizes, window, strict=True)
    ]
    block = [math.gcd(each.size, spacing) for each, spacing in zip(window, spacings, strict=True)]
    if math.prod(block) < _LARGE_BLOCK or not root.array.elements:
        return None
    # Every position that meets an element. Those of a block meet the same ones, so one stands for them all.
    spans = [each.size // side for each, side in zip(window, block, strict=True)]
    over_blocks = tuple(
        ops.WindowDimension(span, pad_low=span - 1, pad_high=span - 1, base_dilation=spacing // side)
        for span, spacing, side in zip(spans, spacings, block, strict=True)
    )
    once = Value(replace(root.op, window=over_blocks), x, initial)
    low = [before - (each.size - 1) for before, each in zip(pad.low, window, strict=True)]
    reason = Reason("{count:,} neighbouring windows hold the same elements", count=math.prod(block))
    return Rewrite(once.repeat(block).pad_to(root.sizes, low, initial), reason)


@rule("reduce-window(*operands)", exact=False)
def window_of_all_before(root: Existing[ops.ReduceWindow], operands: Sequence[Value]) -> Rewrite | None:
    """reduce-window(x) over everything up to each element -> scan(x): how JAX writes cumsum for a CPU"""
    moving = [axis for axis, each in enumerate(root.op.window) if each != ops.WindowDimension(1)]
    if len(moving) != 1:
        return None
    (axis,), sizes, count = moving, operands[0].sizes, len(operands) // 2
    length, window = sizes[axis], root.op.window[axis]
    is_reverse = window == ops.WindowDimension(length, pad_high=length - 1)
    if not is_reverse and window != ops.WindowDimension(length, pad_low=length - 1):
        return None
    reducer = root.callee()
    if (opcode := simple_opcode(reducer)) and root.type.is_narrow_float:
        operands = [each.convert(F32) for each in operands]
    arrays, starts = (
        operands[:count],
        [x.broadcast(sizes[:axis] + sizes[axis + 1 :]) for x in operands[count:]],
    )
    parameters = [Value(ops.Parameter(number, each.shape)) for number, each in enumerate(starts * 2)]
    elements, carries = parameters[:count], parameters[count:]
    folded = call_elementwise(reducer, elements + carries if is_reverse or opcode else carries + elements)
    if folded is None or not all(each.op.is_elementwise or isinstance(each.op, _PLAIN) for each in reducer):
        return None
    step = Function(opcode or reducer.name, parameters, tuple_of(folded.items() * 2))
    shape = TupleShape(tuple(each.shape for each in (*arrays, *starts)))
    op = ops.Scan("", axis, count, shape, is_reverse, is_associative=True)
    scanned = zip(Value(op, *arrays, *starts, calls=[step]).items(), root.shape.leaves, strict=False)
    reason = Reason(
        "each window folds up to {length:,} elements that its neighbour has folded", length=length
    )
    return Rewrite(pack([each.convert(leaf.element_type) for each, leaf in scanned]), reason)


@rule("sort(*operands)")
def sort_one_element(root: Value[ops.Sort], operands: Sequence[Value]) -> Value | None:
    """sort(x) along an axis of size 1 -> x"""
    return pack(operands) if operands[0].sizes[root.op.dimension] == 1 else None
