"""The ways in which a convolution's three arrays could lie in memory, and the search for the fastest.

An *order* lists an array's axes from slowest to fastest. A tile is loaded fastest along the image's channels.
They are its features in a forward convolution or an input's gradient, and its batch in a weight's gradient.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from xlab.analysis.control_flow import launching_names
from xlab.cost.hardware import SECTOR_BYTES, VECTOR_BYTES
from xlab.cost.targets import Target
from xlab.hlo import ops
from xlab.hlo.editor import Editor
from xlab.hlo.ops import Axes, ConvolutionAxes
from xlab.hlo.sizes import round_up
from xlab.hlo.values import Existing, Value, constant
from xlab.passes.context import Context
from xlab.passes.layout.pricing import kernel_us

#: Channels are padded to half a vector, to a vector, or to the copy engine's shortest swizzled line.
CHANNEL_BYTES = (VECTOR_BYTES // 2, VECTOR_BYTES, SECTOR_BYTES)


@dataclass(frozen=True)
class Arrangement:
    """`result` is `convolution` with its axes back in place. `copies_us` is the time of all the moves."""

    convolution: Value[ops.Convolution]
    result: Value
    convolution_us: float
    copies_us: float

    @property
    def total_us(self) -> float:
        return self.convolution_us + self.copies_us


def convolutions(editor: Editor) -> Iterator[Existing[ops.Convolution]]:
    """Each convolution as it is when its turn comes, except where control dependencies fix the order."""
    for name in launching_names(editor.module):
        instructions = editor.instructions(name)
        if not any(each.control_predecessors for each in instructions):
            ids = [each.id for each in instructions if isinstance(each.op, ops.Convolution)]
            yield from (Existing(editor, editor[id]) for id in ids if id in editor)


def must_stay_whole(convolution: Existing, context: Context) -> bool:
    """Whether the user chose its emitter, and so expects to find a convolution under its name."""
    named = context.options.matmul + context.options.library
    return convolution.name in named or bool(convolution.instruction.marks.emitter)


def fastest(
    convolution: Value[ops.Convolution],
    target: Target,
    copy_us: Callable[[Value], float],
    keep_result: bool = False,
    to_beat: float = math.inf,
) -> Arrangement | None:
    """The fastest arrangement that takes under `to_beat`. `copy_us` prices the making of an operand."""
    found, least_us = None, _least_us(convolution, target)
    candidates = [
        (sum(map(copy_us, inner.operands)) + kernel_us(result, target, [inner]), inner, result)
        for inner, result in _candidates(convolution)
        if inner is result or not keep_result
    ]
    for copies_us, inner, result in sorted(candidates, key=lambda each: each[0]):
        if copies_us + least_us >= to_beat:
            break
        candidate = Arrangement(inner, result, kernel_us(inner, target, inner.operands), copies_us)
        if candidate.total_us < to_beat:
            found, to_beat = candidate, candidate.total_us
    return found


def reordered(
    axes: ConvolutionAxes, image: Axes = (), kernel: Axes = (), result: Axes = ()
) -> ConvolutionAxes:
    """The labels for arrays whose axes have been put in these orders. With no order, an array stays."""
    x, w, y = (
        tuple(map(order.index, own)) if order else own
        for order, own in ((image, axes.input), (kernel, axes.kernel), (result, axes.output))
    )
    return ConvolutionAxes(x[0], x[1], x[2:], w[0], w[1], w[2:], y[0], y[1], y[2:])


def in_order(op: ops.Op, order: Axes) -> ops.Op:
    """The same op, for arrays whose axes are in this order."""

    def each_of(items: tuple) -> tuple:
        return tuple(items[axis] for axis in order)

    match op:
        case ops.Convolution():
            return replace(op, axes=reordered(op.axes, result=order))
        case ops.Pad():
            return ops.Pad(each_of(op.low), each_of(op.high), each_of(op.interior))
        case ops.Slice():
            return ops.Slice(each_of(op.starts), each_of(op.limits), each_of(op.strides))
        case ops.Concatenate():
            return ops.Concatenate(order.index(op.dimension))
        case ops.Reverse() | ops.Reduce():
            return replace(op, dimensions=tuple(sorted(map(order.index, op.dimensions))))
        case ops.ReduceWindow() | ops.SelectAndScatter():
            return replace(op, window=each_of(op.window))
    return op


def inverse(order: Sequence[int]) -> Axes:
    return tuple(map(order.index, range(len(order))))


def source_of(value: Value) -> tuple[Value, Axes]:
    """The array behind a transpose, and the order in which the value's axes lie there."""
    if isinstance(value.op, ops.Transpose):
        return value.operands[0], inverse(value.op.dimensions)
    return value, tuple(range(value.rank))


def transposed(value: Value, order: Sequence[int]) -> Value:
    """`value` with its axes in this order, by one transpose at most."""
    if list(order) == sorted(order):
        return value
    source, lying = source_of(value)
    order = [lying.index(axis) for axis in order]
    moved = [axis for axis in order if source.sizes[axis] != 1]
    return (
        source.reshape(source.sizes[a] for a in order) if moved == sorted(moved) else source.transpose(order)
    )


def padded(value: Value, low: Sequence[int], high: Sequence[int], interior: Sequence[int] = ()) -> Value:
    op = ops.Pad(tuple(low), tuple(high), tuple(interior) or (0,) * value.rank)
    return Value(op, value, constant(0, value.type)) if any(op.low + op.high + op.interior) else value


def _candidates(convolution: Value[ops.Convolution]) -> Iterator[tuple[Value[ops.Convolution], Value]]:
    """Each rearranged convolution, with the value that puts its result back."""
    op, (image, kernel) = convolution.op, convolution.operands
    (b, f, *places), (i, o, *taps), (n, c, *positions) = op.axes.input, op.axes.kernel, op.axes.output
    stays = tuple(range(convolution.rank))
    for_features, for_batch = (b, *places, f), (f, *places, b)

    yield _arranged(convolution, stays, stays, stays)
    for orders in itertools.product({source_of(image)[1], for_features}, [source_of(kernel)[1]], [stays]):
        yield _arranged(convolution, *orders)
    for result in dict.fromkeys([stays, (n, *positions, c)]):
        for weights in ((*taps, i, o), (o, *taps, i)):
            yield _arranged(convolution, for_features, weights, result)
        for extra in _paddings(op, image, f):
            yield _arranged(convolution, for_features, (*taps, i, o), result, features=extra)
    for result in dict.fromkeys([stays, (*positions, n, c)]):
        for extra in (0, *_paddings(op, image, b)):
            yield _arranged(convolution, for_batch, (i, *taps, o), result, batch=extra)


def _paddings(op: ops.Convolution, image: Value, axis: int) -> list[int]:
    """How many channels of zeros might be worth adding."""
    if op.feature_groups * op.batch_groups > 1:
        return []
    size = image.sizes[axis]
    return sorted({round_up(size, max(each // image.type.bytes, 1)) - size for each in CHANNEL_BYTES} - {0})


def _arranged(
    convolution: Value[ops.Convolution],
    image: Axes,
    kernel: Axes,
    result: Axes,
    features: int = 0,
    batch: int = 0,
) -> tuple[Value[ops.Convolution], Value]:
    """The arrays in these orders, with so many more `features` or so much more `batch`, all zeros."""
    axes = reordered(convolution.op.axes, image, kernel, result)
    x, w = (transposed(*each) for each in zip(convolution.operands, (image, kernel), strict=True))
    x = _extended(x, {axes.input_feature: features, axes.input_batch: batch})
    inner = Value(replace(convolution.op, axes=axes), x, _extended(w, {axes.kernel_input: features}))
    wanted = inner.slice([0] * inner.rank, (convolution.sizes[axis] for axis in result))
    return inner, transposed(wanted, inverse(result))


def _extended(value: Value, extra: dict[int, int]) -> Value:
    return padded(value, [0] * value.rank, [extra.get(axis, 0) for axis in range(value.rank)])


def _least_us(convolution: Value[ops.Convolution], target: Target) -> float:
    """A time that no arrangement beats. It spares planning those whose copies alone take too long."""
    image, kernel = convolution.operands
    terms = kernel.array.elements // kernel.sizes[convolution.op.axes.kernel_output]
    rate = max(target.mma_flops_per_us * 2 / image.type.bytes, 2 * target.operations_per_us)
    is_all_read = all(x.stride == x.window_dilation == 1 for x in convolution.op.window)
    moved = convolution.array.bytes + (image.array.bytes + kernel.array.bytes) * is_all_read
    return max(2 * terms * convolution.array.elements / rate, moved / target.bytes_per_us)
