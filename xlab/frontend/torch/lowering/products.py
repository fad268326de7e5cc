"""Matrix products and convolutions. They use TF32 only where PyTorch's settings allow it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from xlab.frontend.torch.lowering.call import Call, Lowering, NotLowered, per_axis, spread, wide, widened
from xlab.frontend.torch.lowering.reductions import fold
from xlab.hlo import ops
from xlab.hlo.shapes import Shape
from xlab.hlo.types import F32, ElementType
from xlab.hlo.values import Value, constant
from xlab.passes.layout.arrangements import inverse, reordered

HIGHEST = ("highest", "highest")


def _is_exact(a: Value) -> bool:
    return a.type is F32 and torch.backends.cuda.matmul.fp32_precision != "tf32"


def dot(a: Value, b: Value, contracting: tuple[int, int], type: ElementType, batch: int = 0) -> Value:
    """The first `batch` axes of both are batch axes."""
    leading, (left, right) = tuple(range(batch)), contracting
    return Value(
        ops.Dot(type, (left % a.rank,), (right % b.rank,), leading, leading, HIGHEST * _is_exact(a)), a, b
    )


def _product(call: Call, a: Value, b: Value, *_: Any) -> Value:
    batch = max(a.rank - 2, 0)
    return dot(a, b, (-1, batch), call.type, batch)


def _add_product(call: Call, bias: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    product = _product(call, a, b)
    if (alpha, beta) == (1, 1):
        return product + spread(bias, call.type, call.sizes)
    if call.type.kind in ("signed", "unsigned"):
        alpha, beta = int(alpha), int(beta)
    scaled = widened(product) * alpha
    return scaled + spread(bias, wide(call.type), call.sizes) * beta if beta else scaled


def _grouped_product(
    call: Call, a: Value, b: Value, ends: Value | None, bias: Value | None, *_: Any
) -> Value:
    """A product for each run of `a`'s rows if `b` is a stack of matrices, and else for each run of K."""
    if bias or ends is None or a.rank != 2:
        raise NotLowered
    return _ragged_dot(a, b, ends)


def _ragged_dot(a: Value, b: Value, ends: Value) -> Value:
    lengths = ends - Value(ops.Pad((1,), (-1,), (0,)), ends, constant(0, ends.type))
    shape = Shape(a.type, (*ends.sizes * (b.rank == 2), a.sizes[0], b.sizes[-1]))
    axes = {"lhs_contracting": 1, "rhs_contracting": b.rank - 2, "lhs_ragged": 3 - b.rank}
    axes |= {"rhs_group": 0} if b.rank == 3 else {}
    attributes = tuple((f"{name}_dims", f"{{{axis}}}") for name, axis in axes.items())
    attributes += (("operand_precision", "{highest,highest}"),) * _is_exact(a)
    return Value(ops.Opaque("ragged-dot", shape, attributes), a, b, lengths)


def _grouped_gradients(call: Call, a: Value, b: Value, ends: Value, grad: Value) -> list[Value]:
    return [_ragged_dot(grad, b.transpose((0, 2, 1)), ends), _ragged_dot(a.transpose((1, 0)), grad, ends)]


@dataclass(frozen=True)
class _Convolution:
    """y = x * w, and its two transposes. A transposed convolution is the one that gives x from y."""

    strides: Sequence[int]
    padding: Sequence[int]
    dilations: Sequence[int]
    groups: int
    precision: tuple[str, ...]
    is_channels_last: bool

    @staticmethod
    def of(call: Call, x: Value, geometry: Sequence[Any]) -> "_Convolution":
        strides, padding, dilations = (per_axis(each, x.rank - 2) for each in geometry[:3])
        allows_tf32 = call.device != "cpu" and torch.backends.cudnn.conv.fp32_precision == "tf32"
        precision = HIGHEST * (x.type is F32 and not allows_tf32)
        is_channels_last = suggest_memory_format(call.arguments[0]) is torch.channels_last
        return _Convolution(strides, padding, dilations, geometry[5], precision, is_channels_last)

    def output(self, x: Value, w: Value, sizes: Sequence[int]) -> Value:
        window = [ops.WindowDimension(k, s, p, p, 1, d) for k, s, p, d in self._each(w.sizes)]
        y = self._apply(x, w, window, (0, 1), (1, 0), feature_groups=self.groups)
        return y.slice([0] * y.rank, sizes)

    def input(self, y: Value, w: Value, sizes: Sequence[int]) -> Value:
        outputs, inputs, *taps = w.sizes
        if (groups := self.groups) > 1:
            w = w.reshape((groups, outputs // groups, inputs, *taps)).transpose((1, 0, *range(2, w.rank + 1)))
            w = w.reshape((outputs // groups, groups * inputs, *taps))
        window = [
            ops.WindowDimension(k, 1, d * (k - 1) - p, n + p - (m - 1) * s - 1, s, d)
            for k, n, m, s, p, d in self._each(w.sizes, sizes, y.sizes)
        ]
        flipped = Value(ops.Reverse(tuple(range(2, w.rank))), w)
        return self._apply(y, flipped, window, (0, 1), (0, 1), feature_groups=groups)

    def weight(self, x: Value, y: Value, sizes: Sequence[int]) -> Value:
        window = [
            ops.WindowDimension(m, d, p, (k - 1) * d + (m - 1) * s + 1 - n - p, 1, s)
            for k, n, m, s, p, d in self._each(sizes, x.sizes, y.sizes)
        ]
        return self._apply(x, y, window, (1, 0), (0, 1), batch_groups=self.groups)

    def _each(self, *sizes: Sequence[int]) -> list[tuple[int, ...]]:
        return list(
            zip(*(each[2:] for each in sizes), self.strides, self.padding, self.dilations, strict=True)
        )

    def _apply(
        self,
        a: Value,
        b: Value,
        window: Sequence[ops.WindowDimension],
        batch_and_feature: tuple[int, int],
        input_and_output: tuple[int, int],
        **groups: int,
    ) -> Value:
        spatial = tuple(range(2, a.rank))
        axes = ops.ConvolutionAxes(
            *batch_and_feature, spatial, *input_and_output, spatial, *batch_and_feature, spatial
        )
        order = (
            (0, *spatial, 1)
            if self.is_channels_last and batch_and_feature == (0, 1)
            else tuple(range(a.rank))
        )
        op = ops.Convolution(
            a.type, tuple(window), reordered(axes, result=order), precision=self.precision, **groups
        )
        return Value(op, a, b).transpose(inverse(order))


def _convolve(call: Call, x: Value, w: Value, bias: Value | None, *geometry: Any) -> Value:
    """`geometry` is stride, padding, dilation, whether it is transposed, output padding and groups."""
    convolution = _Convolution.of(call, x, geometry)
    y = (convolution.input if geometry[3] else convolution.output)(x, w, call.sizes)
    return y + bias.convert(y.type).broadcast(y.sizes, [1]) if bias else y


def _convolution_gradients(
    call: Call, grad: Value, x: Value, w: Value, _: Any, *geometry: Any
) -> list[Value]:
    convolution = _Convolution.of(call, x, geometry)
    of_bias = fold(widened(grad), "add", [0, *range(2, grad.rank)])
    if geometry[3]:
        return [convolution.output(grad, w, x.sizes), convolution.weight(grad, x, w.sizes), of_bias]
    return [convolution.input(grad, w, x.sizes), convolution.weight(x, grad, w.sizes), of_bias]


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("_int_mm", "bmm", "dot", "mm", "mv"), _product),
    **dict.fromkeys(("addmm.default", "addmv", "baddbmm.default"), _add_product),
    "_grouped_mm": _grouped_product,
    "convolution": _convolve,
    "convolution_backward": _convolution_gradients,
    # What the experts of `transformers` call instead of `_grouped_mm`, in types other than bf16.
    "grouped_mm_fallback": lambda call, a, b, ends: _ragged_dot(a, b, ends),
    "grouped_mm_fallback_backward": _grouped_gradients,
}
