"""Reading and writing at indices that are data. All of it is NumPy's advanced indexing.

PyTorch raises an error at an index that is out of range. A kernel cannot: as in XLA, such a read takes the
nearest element, and such a write is dropped.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from xlab.analysis.reducers import identity
from xlab.frontend.torch.lowering.call import (
    Call,
    Lowering,
    NotLowered,
    Operand,
    cast,
    element_type,
    expand,
    reshape,
    spread,
    widened,
)
from xlab.frontend.torch.lowering.reductions import fold, slide
from xlab.hlo import ops
from xlab.hlo.shapes import Shape
from xlab.hlo.types import F32, F64, PRED, S32, S64, U8
from xlab.hlo.values import Function, Value, iota

#: An array of indices for each leading axis, or None where the axis is taken whole.
Indices = Sequence[Value | None]


class _Access:
    """`x[indices]`, whose elements have `sizes`. `whole` are the axes of those that no index moves along."""

    def __init__(self, x: Value, indices: Indices) -> None:
        given = {axis: each for axis, each in enumerate(indices) if each is not None}
        self.axes = tuple(given)
        common = np.broadcast_shapes(*(each.sizes for each in given.values()))
        type = S32 if max(x.sizes) < 2**31 else S64
        columns = [spread(each, type, common).reshape((*common, 1)) for each in given.values()]
        self.vectors = Value(ops.Concatenate(len(common)), *columns) if len(columns) > 1 else columns[0]
        # The indices' axes take the place of those that they index if these are neighbours, else go first.
        first = self.axes[0] if self.axes[-1] - self.axes[0] < len(given) else 0
        others = [size for axis, size in enumerate(x.sizes) if axis not in given]
        self.sizes = (*others[:first], *common, *others[first:])
        self.whole = (*range(first), *range(first + len(common), len(self.sizes)))


def read(x: Value, indices: Indices) -> Value:
    at = _Access(x, indices)
    slices = tuple(1 if axis in at.axes else size for axis, size in enumerate(x.sizes))
    return Value(ops.Gather(at.whole, at.axes, at.axes, at.vectors.rank - 1, slices), x, at.vectors)


def write(x: Value, indices: Indices, new: Operand, opcode: str | None = None) -> Value:
    """`opcode` combines the old element with the new one, which otherwise replaces it."""
    at = _Access(x, indices)
    if isinstance(new, Value) and new.rank > len(at.sizes):
        new = reshape(new, new.sizes[new.rank - len(at.sizes) :])
    combine = Function.of(
        opcode or "replace", [Shape(x.type)] * 2, lambda a, b: a.apply(opcode, b) if opcode else b
    )
    op = ops.Scatter("", at.whole, at.axes, at.axes, at.vectors.rank - 1)
    return Value(op, x, at.vectors, spread(new, x.type, at.sizes), calls=[combine])


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.type in (PRED, U8)


def _from_the_end(x: Value, indices: Indices) -> Indices:
    """A negative index counts back from its axis's end."""
    if any(map(_is_mask, indices)):
        raise NotLowered
    return [i and i.compare("LT", 0).select(i + size, i) for i, size in zip(indices, x.sizes, strict=False)]


def _index_put(call: Call, x: Value, indices: Indices, new: Value, accumulate: bool) -> Value:
    (axis, mask), *others = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    if _is_mask(mask) and not others:
        mask = cast(mask, PRED)
        new = _in_marked_places(x, axis, mask, cast(new, x.type))
        chosen = mask.broadcast(x.sizes, range(axis, axis + mask.rank))
        return chosen.select(x + new if accumulate else new, x)
    return write(
        widened(x) if accumulate else x, _from_the_end(x, indices), new, "add" if accumulate else None
    )


def _in_marked_places(x: Value, axis: int, mask: Value, new: Value) -> Value:
    """`new`, which has the shape of `x[..., mask]`, in the shape of `x`. The mask starts at `axis`."""
    before, after = x.sizes[:axis], x.sizes[axis + mask.rank :]
    rank = len(before) + 1 + len(after)
    sizes = ((1,) * rank + new.sizes)[-rank:]
    if not new.array.elements:
        return x
    if sizes[axis] == 1:
        return expand(reshape(new, (*sizes[:axis], *[1] * mask.rank, *sizes[axis + 1 :])), x.sizes)
    whole = expand(reshape(new, sizes), (*before, sizes[axis], *after))
    return read(whole, [*[None] * axis, _ranks(mask).reshape(mask.sizes)])


def _ranks(mask: Value) -> Value:
    """For each marked element, how many come before it."""
    count = mask.array.elements
    return (
        slide(mask.reshape([count]).convert(S32), "add", [ops.WindowDimension(count, pad_low=count - 1)]) - 1
    )


def _along(index: Value, axis: int) -> Indices:
    """`index` on one axis, and each element's own position on the others."""
    return [index if each == axis else iota(S32, index.sizes, each) for each in range(index.rank)]


def _at_least_vector(x: Value) -> Value:
    return reshape(x, x.sizes or [1])


def _gather(call: Call, x: Value, dim: int, index: Value, **_: Any) -> Value:
    x = _at_least_vector(x)
    return reshape(read(x, _along(_at_least_vector(index), dim % x.rank)), call.sizes)


def _index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    x = _at_least_vector(x)
    return reshape(read(x, [*[None] * (dim % x.rank), index]), call.sizes)


def _scatter(x: Value, dim: int, index: Value, new: Operand, opcode: str | None) -> Value:
    if not index.array.elements:
        return x
    sizes, x, index = x.sizes, _at_least_vector(x), _at_least_vector(index)
    if isinstance(new, Value):
        new = _at_least_vector(new).slice([0] * x.rank, index.sizes)
    axis = dim % x.rank
    if index.sizes != (*x.sizes[:axis], 1, *x.sizes[axis + 1 :]):
        return reshape(write(x, _along(index, axis), new, opcode), sizes)
    # One element of each row, as in a loss's gradient. As a select, it fuses with its users.
    chosen, new = (
        iota(index.type, x.sizes, axis).compare("EQ", expand(index, x.sizes)),
        spread(new, x.type, x.sizes),
    )
    return reshape(chosen.select(x.apply(opcode, new) if opcode else new, x), sizes)


def _scatter_reduce(
    call: Call, x: Value, dim: int, index: Value, new: Value, how: str, include_self: bool
) -> Value:
    opcode = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}[how]
    x = widened(x)
    start = x if include_self else _scatter(x, dim, index, identity(opcode, x.type), None)
    combined = _scatter(start, dim, index, new, opcode)
    if how != "mean":
        return combined
    counts = _scatter(x.filled(int(include_self)), dim, index, 1, "add").apply("maximum", 1)
    quotient = combined / counts
    return (
        quotient
        if x.type.is_float
        else quotient - (quotient * counts).compare("GT", combined).convert(x.type)
    )


def _masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    if not source.array.elements:
        return x
    mask = expand(mask, call.sizes)
    taken = read(reshape(source, [source.array.elements]), [_ranks(mask)])
    return mask.select(taken.reshape(call.sizes), expand(x, call.sizes))


def _masked_scatter_gradient(call: Call, grad: Value, mask: Value, _: Sequence[int]) -> Value:
    """The marked elements, and then zeros. The others are written out of range."""
    count, mask = call.result.elements, expand(mask, grad.sizes)
    ranks = _ranks(mask).reshape(grad.sizes)
    return write(spread(0, grad.type, [count]), [mask.select(ranks, ranks.filled(count))], grad).reshape(
        call.sizes
    )


def _replication_gradient(call: Call, grad: Value, x: Value, amounts: Sequence[int]) -> Value:
    """Each element of the padding adds to the one at the edge."""
    grad = widened(grad)
    for axis, low in zip(reversed(range(x.rank)), amounts[::2], strict=False):
        sources = (
            (iota(S32, [grad.sizes[axis]], 0) - low).apply("maximum", 0).apply("minimum", x.sizes[axis] - 1)
        )
        zeros = spread(0, grad.type, grad.sizes[:axis] + x.sizes[axis:])
        grad = write(zeros, [*[None] * axis, sources], grad, "add")
    return grad


def _histogram(call: Call, x: Value, bins: int, low: Any, high: Any) -> Value:
    x = reshape(x, [x.array.elements]).convert(F64 if x.type is F64 else F32)
    if low == high:  # The data's own range, which is widened if it is a point.
        low, high = (fold(x, each, [0]).broadcast(x.sizes) for each in ("minimum", "maximum"))
        margin = low.compare("EQ", high).convert(x.type)
        low, high = low - margin, high + margin
    bin = ((x - low) * bins / (high - low)).convert(S32).apply("minimum", bins - 1)
    return write(spread(0, S32, [bins]), [bin], x.compare("GE", low) & x.compare("LE", high), "add")


def _search_sorted(
    call: Call, edges: Value, x: Value, right: bool, side: str | None, sorter: Any, **_: Any
) -> Value:
    """By counting the edges that come before each element."""
    if sorter or not isinstance(x, Value):
        raise NotLowered
    sizes, type = (*x.sizes, edges.sizes[-1]), element_type(torch.result_type(*call.arguments[:2]))
    edges = edges.convert(type).broadcast(sizes, (*range(edges.rank - 1), x.rank))
    is_after = edges.compare(
        "GT" if right or side == "right" else "GE", x.convert(type).broadcast(sizes, range(x.rank))
    )
    return sizes[-1] - fold(is_after.convert(S32), "add", [x.rank])


LOWERINGS: dict[str, Lowering] = {
    **{f"replication_pad{count}d_backward": _replication_gradient for count in (1, 2, 3)},
    **dict.fromkeys(("index", "_unsafe_index"), lambda call, x, indices: read(x, _from_the_end(x, indices))),
    **dict.fromkeys(("index_put", "_unsafe_index_put"), _index_put),
    "_index_put_impl": lambda call, x, indices, new, adds, unsafe: _index_put(call, x, indices, new, adds),
    "gather": _gather,
    "histc": _histogram,
    "index_select": _index_select,
    "masked_scatter": _masked_scatter,
    "masked_scatter_backward": _masked_scatter_gradient,
    "scatter": lambda call, x, dim, index, new, reduce=None: _scatter(x, dim, index, new, reduce),
    "scatter_add": lambda call, x, dim, index, new: _scatter(widened(x), dim, index, new, "add"),
    "scatter_reduce": _scatter_reduce,
    "searchsorted": _search_sorted,
}
