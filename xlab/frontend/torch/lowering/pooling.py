"""Pooling over the last two or three axes, and its gradients."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from xlab.frontend.torch.lowering.call import Call, Lowering, expand, per_axis, spread, widened
from xlab.frontend.torch.lowering.indexing import read, write
from xlab.frontend.torch.lowering.products import HIGHEST
from xlab.frontend.torch.lowering.reductions import best_with_position, fold, slide
from xlab.hlo import ops
from xlab.hlo.shapes import Shape
from xlab.hlo.types import S32
from xlab.hlo.values import Function, Value, constant, iota

Sizes = Sequence[int]


def _window(
    count: int,
    before: Sizes,
    after: Sizes,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes = (1,),
) -> ops.Window:
    """The padding at the high end is whatever gives the sizes `after`, which covers `ceil_mode`."""
    settings = (per_axis(each, count) for each in (kernel, stride or kernel, padding, dilation))
    pooled = [
        ops.WindowDimension(k, s, p, max((m - 1) * s + (k - 1) * d + 1 - n - p, 0), 1, d)
        for n, m, k, s, p, d in zip(before[-count:], after[-count:], *settings, strict=True)
    ]
    return (*[ops.WindowDimension(1)] * (len(before) - count), *pooled)


def _positions(count: int, x: Value) -> Value:
    """Each element's place among those of its own channel."""
    plane = x.sizes[-count:]
    return expand(iota(S32, [math.prod(plane)], 0).reshape(plane), x.sizes)


def _max_pool(count: int, call: Call, x: Value, *settings: Sizes) -> list[Value]:
    window = _window(count, x.sizes, call.sizes, *settings[:4])
    return [slide(x, "maximum", window), _chosen(count, x, window)]


def _chosen(count: int, x: Value, window: ops.Window) -> Value:
    return best_with_position(ops.ReduceWindow(window, ""), "maximum", x, _positions(count, x))[1]


def _max_pool_gradient(count: int, call: Call, grad: Value, x: Value, *settings: Sizes) -> Value:
    """It finds the maxima again, which costs less than keeping their 64-bit positions."""
    window = _window(count, x.sizes, grad.sizes, *settings[:4])
    if any(each.window_dilation > 1 for each in window):
        return _to_positions(count, call, grad, x, _chosen(count, x, window))
    pair = [Shape(x.type)] * 2
    keeps = Function.of("keeps", pair, lambda best, next: best.compare("GE", next) | best.compare("NE", best))
    calls = [keeps, Function.of("add", pair, lambda a, b: a + b)]
    return Value(ops.SelectAndScatter(window, "", ""), x, grad, constant(0, x.type), calls=calls)


def _to_positions(count: int, call: Call, grad: Value, x: Value, chosen: Value) -> Value:
    grad, leading = widened(grad), x.sizes[:-count]
    zeros = spread(0, grad.type, (*leading, math.prod(x.sizes[-count:])))
    indices = [*(iota(S32, grad.sizes, axis) for axis in range(len(leading))), chosen]
    return write(zeros, indices, grad, "add").reshape(x.sizes)


def _divided(
    sums: Value, before: Sizes, window: ops.Window, counts_padding: bool, divisor: int | None
) -> Value:
    """By the number of elements in each window. What `ceil_mode` adds to the padding never counts."""
    if divisor:
        return sums / divisor
    common = 1
    for axis, (size, each) in enumerate(zip(before, window, strict=True)):
        starts, margin = (
            np.arange(sums.sizes[axis]) * each.stride - each.pad_low,
            each.pad_low * counts_padding,
        )
        counts = np.minimum(starts + each.size, size + margin) - np.maximum(starts, -margin)
        if np.ptp(counts):
            sums /= constant(counts, sums.type).broadcast(sums.sizes, [axis])
        else:
            common *= int(counts[0])
    return sums / common


def _average_pool(
    count: int, call: Call, x: Value, kernel: Sizes, stride: Sizes, padding: Sizes, _: bool, *divisor: bool
) -> Value:
    window = _window(count, x.sizes, call.sizes, kernel, stride, padding)
    return _divided(slide(widened(x), "add", window), x.sizes, window, *divisor)


def _average_pool_gradient(
    count: int,
    call: Call,
    grad: Value,
    x: Value,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    _: bool,
    *divisor: bool,
) -> Value:
    window = _window(count, x.sizes, grad.sizes, kernel, stride, padding)
    low = tuple(each.size - 1 - each.pad_low for each in window)
    high = tuple(
        n + w.pad_low - (m - 1) * w.stride - 1 for n, m, w in zip(x.sizes, grad.sizes, window, strict=True)
    )
    shares = _divided(widened(grad), x.sizes, window, *divisor)
    apart = Value(
        ops.Pad(low, high, tuple(each.stride - 1 for each in window)), shares, constant(0, shares.type)
    )
    return slide(apart, "add", [replace(each, stride=1, pad_low=0, pad_high=0) for each in window])


def _averages(before: int, after: int) -> np.ndarray:
    """The matrix whose column i averages the elements of adaptive pooling's window i."""
    element, window = np.arange(before)[:, None], np.arange(after)
    inside = (window * before // after <= element) & (element < -(-(window + 1) * before // after))
    return inside / inside.sum(0)


def _times(x: Value, axis: int, matrix: np.ndarray) -> Value:
    product = Value(ops.Dot(x.type, (axis,), (0,), precision=HIGHEST), x, constant(matrix, x.type))
    return product.transpose((*range(axis), x.rank - 1, *range(axis, x.rank - 1)))


def _adaptive_average(call: Call, x: Value, _: Sizes) -> Value:
    x = widened(x)
    for axis, (n, m) in enumerate(zip(x.sizes, call.sizes, strict=True)):
        if n % m:
            x = _times(x, axis, _averages(n, m))
        elif n != m:
            x = fold(x.reshape((*x.sizes[:axis], m, n // m, *x.sizes[axis + 1 :])), "add", [axis + 1]) / (
                n // m
            )
    return x


def _adaptive_average_gradient(call: Call, grad: Value, _: Value) -> Value:
    grad = widened(grad)
    for axis, (n, m) in enumerate(zip(call.sizes, grad.sizes, strict=True)):
        grad = grad if n == m else _times(grad, axis, _averages(n, m).T)
    return grad


def _adaptive_max(count: int, call: Call, x: Value, _: Sizes) -> list[Value]:
    """Each window gets an axis of its own, in which a short one repeats its last element."""
    both, first = [x, _positions(count, x)], x.rank - count
    for axis in reversed(range(first, x.rank)):
        inside = _averages(x.sizes[axis], call.sizes[axis]) > 0
        starts, lengths = inside.argmax(0)[:, None], inside.sum(0)[:, None]
        taken = constant(starts + np.minimum(np.arange(lengths.max()), lengths - 1), S32)
        both = [read(each, [*[None] * axis, taken]) for each in both]
    return best_with_position(ops.Reduce(tuple(range(first + 1, both[0].rank, 2)), ""), "maximum", *both)


def _over_axes(count: int) -> dict[str, Lowering]:
    return {
        f"_adaptive_avg_pool{count}d": _adaptive_average,
        f"_adaptive_avg_pool{count}d_backward": _adaptive_average_gradient,
        f"adaptive_max_pool{count}d": partial(_adaptive_max, count),
        f"adaptive_max_pool{count}d_backward": partial(_to_positions, count),
        f"avg_pool{count}d": partial(_average_pool, count),
        f"avg_pool{count}d_backward": partial(_average_pool_gradient, count),
        f"max_pool{count}d_with_indices": partial(_max_pool, count),
        f"max_pool{count}d_with_indices_backward": partial(_max_pool_gradient, count),
    }


LOWERINGS = _over_axes(2) | _over_axes(3)
