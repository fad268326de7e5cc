"""Which of cuDNN's three operations an HLO convolution is.

HLO has one op for all three. An image's gradient is a convolution with the window reversed and the image
dilated by the stride. The weights' gradient takes the batch for its features, the features' gradient for its
window, and swaps stride and dilation. So the direction shows in which axis of the image is fastest.

XLA's counterpart is `conv_rewriter.cc`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

from xlab.cost.hardware import VECTOR_BYTES
from xlab.hlo import ops
from xlab.hlo.ops import WindowDimension
from xlab.hlo.shapes import Shape
from xlab.hlo.types import BF16, F16, F32
from xlab.libraries.cudnn.graph import ConvolutionGraph, Direction

_MAX_ELEMENTS = 2**31 - 1


@lru_cache(maxsize=1 << 10)
def as_graph(op: ops.Convolution, lhs: Shape, rhs: Shape) -> ConvolutionGraph | str:
    """The convolution as a call on its operands as they lie, or else what the library requires."""
    result, type = op.infer_shape(lhs, rhs), lhs.element_type
    (b, f, *places), (i, o, *taps), (n, c, *positions) = op.axes.input, op.axes.kernel, op.axes.output
    if type not in (F16, BF16, F32) or rhs.element_type is not type or op.element_type is not type:
        return "the operands and the result must all be f16, bf16 or f32"
    if "highest" in op.precision:
        return "the precision may not be the highest, as it is under strict math"
    if op.feature_groups * op.batch_groups > 1 or not 1 <= len(places) <= 3:
        return "there must be no groups, and one to three spatial axes"
    if not all(0 < each.elements <= _MAX_ELEMENTS for each in (lhs, rhs, result)):
        return f"an array must have 1 to {_MAX_ELEMENTS:,} elements"
    flips = {each.reversed for each in op.window if each.size > 1}
    is_dilated, is_flipped = any(each.base_dilation > 1 for each in op.window), True in flips

    direction: Direction
    if _lies_as(lhs, (b, *places, f)) and _lies_as(result, (n, *positions, c)):
        direction = "image gradient" if is_dilated or is_flipped else "forward"
    elif _lies_as(lhs, (f, *places, b)) and _lies_as(rhs, (i, *taps, o)) and not (is_dilated or is_flipped):
        direction = "weight gradient"
    else:
        return "the channels must be the fastest axis, and the batch the slowest"
    sizes = [[x.sizes[axis] for axis in axes] for x, axes in ((lhs, places), (result, positions))]
    window = tuple(map(_forward_window, [direction] * len(places), op.window, *sizes))
    match direction:
        case "forward":
            image, strides = sizes[0], _strides(rhs, o, taps, i)
            batch, channels, filters = lhs.sizes[b], lhs.sizes[f], result.sizes[c]
        case "image gradient":
            image, strides = sizes[1], _strides(rhs, i, taps, o, reverse=not is_flipped)
            batch, channels, filters = lhs.sizes[b], result.sizes[c], lhs.sizes[f]
        case "weight gradient":
            image, strides = sizes[0], _strides(result, c, positions, n)
            batch, channels, filters = lhs.sizes[f], lhs.sizes[b], result.sizes[c]
    if len(flips) > 1 or None in window:
        return (
            "the window must be that of a forward convolution or of its gradients, with no negative padding"
        )
    if strides is None:
        return "the weights' spatial axes must lie side by side, in order"
    if math.gcd(channels, filters) * type.bytes % VECTOR_BYTES:
        return f"the channels, in and out, must be multiples of {VECTOR_BYTES // type.bytes}"
    return ConvolutionGraph(
        direction=direction,
        element_type=type,
        batch=batch,
        places=tuple(image),
        channels=channels,
        filters=filters,
        window=tuple(filter(None, window)),
        weight_strides=strides,
    )


def _forward_window(
    direction: Direction, own: WindowDimension, read: int, made: int
) -> WindowDimension | None:
    """The forward window along an axis on which this convolution has `read` elements and `made` results."""
    match direction:
        case "forward":
            window, places, positions = replace(own, reversed=False), read, made
        case "image gradient" if own.stride == 1:
            reach = own.window_dilation * (own.size - 1)
            pads = reach - own.pad_low, reach - own.pad_high
            window = WindowDimension(own.size, own.base_dilation, *pads, window_dilation=own.window_dilation)
            places, positions = made, read
        case "weight gradient":
            pads = own.pad_low, own.pad_high
            window = WindowDimension(made, own.window_dilation, *pads, window_dilation=own.stride)
            places, positions = read, own.size
        case _:
            return None
    # Padding that no position reaches is a matter of taste, and more engines take it if it is even.
    candidates = (replace(window, pad_high=each) for each in (window.pad_low, max(window.pad_high, 0)))
    return next((x for x in candidates if x.pad_low >= 0 and x.positions(places) == positions), None)


def _lies_as(shape: Shape, order: Sequence[int]) -> bool:
    return all(a < b for a, b in pairwise(axis for axis in order if shape.sizes[axis] > 1))


def _strides(
    weights: Shape, filters: int, taps: Sequence[int], channels: int, reverse: bool = False
) -> tuple[int, int, int] | None:
    """Along (filters, taps, channels), if the taps lie as one axis would."""
    strides = [math.prod(weights.sizes[axis + 1 :]) for axis in range(weights.rank)]
    axes = [axis for axis in taps if weights.sizes[axis] > 1]
    if any(strides[a] != strides[b] * weights.sizes[b] for a, b in pairwise(axes)):
        return None
    between_taps = strides[axes[-1]] * (-1 if reverse else 1) if axes else weights.sizes[channels]
    return strides[filters], between_taps, strides[channels]
