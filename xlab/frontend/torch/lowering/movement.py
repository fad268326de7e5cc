"""Ops that make arrays, or copy elements without looking at them."""

from collections.abc import Sequence
from typing import Any

from xlab.frontend.torch.lowering.call import Call, Lowering, Operand, axes_of, cast, reshape, spread, wide
from xlab.hlo import ops
from xlab.hlo.types import S32, S64
from xlab.hlo.values import Value, iota


def _filled(call: Call, value: Operand) -> Value:
    return spread(value, call.type, call.sizes)


def _range(call: Call, start: float = 0, step: float = 1) -> Value:
    is_whole = isinstance(start, int) and isinstance(step, int)
    counted = iota(S64 if is_whole or not call.type.is_float else wide(call.type), call.sizes, 0)
    scaled = counted if step == 1 else counted * _like(step, counted)
    return scaled + _like(start, counted) if start else scaled


def _like(number: float, x: Value) -> Value:
    return spread(number, x.type, x.sizes)


def _concatenate(call: Call, arrays: Sequence[Value], dim: int) -> Value:
    parts = [cast(each, call.type) for each in arrays if each.array.elements]
    return Value(ops.Concatenate(dim % call.result.rank), *parts) if len(parts) > 1 else parts[0]


def _pad(call: Call, x: Value, amounts: Sequence[int], value: Operand) -> Value:
    """`amounts` are pairs, from the last axis backwards."""
    amounts = [*amounts, *[0] * (2 * x.rank - len(amounts))]
    op = ops.Pad(tuple(amounts[::2][::-1]), tuple(amounts[1::2][::-1]), (0,) * x.rank)
    return Value(op, x, cast(value, x.type))


def _slice_gradient(call: Call, grad: Value, _: Any, dim: int, start: int, end: int, step: int) -> Value:
    if not grad.array.elements:
        return _filled(call, 0)
    axis = dim % grad.rank
    taken = range(call.sizes[axis])[start:end:step]
    amounts = (taken[0], call.sizes[axis] - 1 - taken[-1], step - 1)
    op = ops.Pad(*(tuple(amount * (each == axis) for each in range(grad.rank)) for amount in amounts))
    return Value(op, grad, cast(0, grad.type))


def _select_gradient(call: Call, grad: Value, sizes: Sequence[int], dim: int, index: int) -> Value:
    axis = dim % len(sizes)
    start, thin = index % sizes[axis], reshape(grad, (*sizes[:axis], 1, *sizes[axis + 1 :]))
    return _slice_gradient(call, thin, sizes, axis, start, start + 1, 1)


def _flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return Value(ops.Reverse(tuple(axes_of(x, dims))), x) if dims and x.rank else x


def _repeat(call: Call, x: Value, repeats: Sequence[int]) -> Value:
    sizes = (1,) * (len(repeats) - x.rank) + x.sizes
    pairs = [size for pair in zip(repeats, sizes, strict=True) for size in pair]
    return reshape(x, sizes).broadcast(pairs, range(1, len(pairs), 2)).reshape(call.sizes)


def _triangle(direction: str) -> Lowering:
    def lower(call: Call, x: Value, diagonal: int) -> Value:
        rows, columns = (iota(S32, x.sizes, axis) for axis in (x.rank - 2, x.rank - 1))
        return columns.compare(direction, rows + diagonal).select(x, x.filled(0))

    return lower


def _constant(number: int) -> Lowering:
    return lambda call, *arguments, **keywords: _filled(call, number)


def _from_argument(position: int) -> Lowering:
    """The result is that argument, converted and broadcast."""

    def lower(call: Call, *arguments: Any, **keywords: Any) -> Value:
        return _filled(call, arguments[position])

    return lower


_BLANK = ("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided")

LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(
        (*_BLANK, "new_zeros", "zero", "zeros", "zeros_like", "_efficientzerotensor"), _constant(0)
    ),
    **dict.fromkeys(("new_ones", "ones", "ones_like"), _constant(1)),
    **dict.fromkeys(("_to_copy", "clone", "convert_element_type", "scalar_tensor"), _from_argument(0)),
    **dict.fromkeys(("copy", "fill", "full", "full_like"), _from_argument(1)),
    "arange.default": lambda call, end, **_: _range(call),
    "arange.start": lambda call, start, end, **_: _range(call, start),
    "arange.start_step": lambda call, start, end, step, **_: _range(call, start, step),
    "cat": _concatenate,
    "constant_pad_nd": _pad,
    "flip": _flip,
    "iota": lambda call, length, start, step, **_: _range(call, start, step),
    "new_full": _from_argument(2),
    "repeat": _repeat,
    "select_backward": _select_gradient,
    "slice_backward": _slice_gradient,
    "tril": _triangle("LE"),
    "triu": _triangle("GE"),
}
