"""XLA's calls of cuDNN: convolutions, their gradients, and attention.

A call gives a tuple that ends in a workspace. Dropout draws cuDNN's own random numbers, so attention with it
has no definition. Nor have packed, paged or f8 attention, and convolutions of integers.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from xlab.hlo import ops
from xlab.hlo.definitions.attributes import Attributes, Definition
from xlab.hlo.ops import ConvolutionAxes, WindowDimension
from xlab.hlo.syntax import values
from xlab.hlo.types import F32, F64, S32
from xlab.hlo.values import Value, constant, iota, tuple_of

#: What a masked score becomes. It is finite, as in JAX, so a row with no score left makes no NaN.
_MASKED = -0.7 * float(np.finfo(np.float32).max)
_ACTIVATIONS: dict[str, Callable[[Value, float], Value]] = {
    "kNone": lambda y, slope: y,
    "kRelu": lambda y, slope: y.apply("maximum", 0),
    "kRelu6": lambda y, slope: y.apply("maximum", 0).apply("minimum", 6),
    "kLeakyRelu": lambda y, slope: y.compare("GT", 0).select(y, y * slope),
    "kElu": lambda y, slope: y.compare("GT", 0).select(y, y.apply("exponential-minus-one")),
    "kSigmoid": lambda y, slope: y.apply("logistic"),
    "kTanh": lambda y, slope: y.apply("tanh"),
}


def _config(call: Attributes, key: str) -> dict[str, Any]:
    whole = json.loads(call.word("backend_config", "{}"))
    return dict(dict(whole).get(key, whole))


def _with_workspace(call: Attributes, *results: Value) -> Value:
    *wanted, workspace = call.results
    converted = [x.convert(shape.element_type) for x, shape in zip(results, wanted, strict=True)]
    return tuple_of([*converted, constant(0, workspace.element_type).broadcast(workspace.sizes)])


# Convolutions. Whatever the direction, the call's attributes are those of the forward one.


def _as_written(call: Attributes) -> ops.Convolution:
    window, axes = values.WINDOW.read(call.word("window")), values.LABELS.read(call.word("dim_labels"))
    features, batch = (int(call.word(f"{each}_group_count", "1")) for each in ("feature", "batch"))
    precision = tuple(map(str.lower, call.words("operand_precision")))
    return ops.Convolution(call.results[0].element_type, window, axes, features, batch, precision)


def _forward(call: Attributes) -> ops.Convolution:
    op = _as_written(call)
    if not op.element_type.is_float or op.element_type.bits < 16 or op.batch_groups > 1:
        raise ValueError
    return op


def _scaled(call: Attributes, y: Value) -> Value:
    scale = _config(call, "cudnn_conv_backend_config").get("conv_result_scale", 1)
    return y if scale == 1 else y * scale


def convolution(call: Attributes, image: Value, weights: Value) -> Value:
    return _with_workspace(call, _scaled(call, Value(_forward(call), image, weights)))


def fused_convolution(call: Attributes, image: Value, weights: Value, bias: Value, *sides: Value) -> Value:
    """activation(scale × convolution + bias + side_scale × side)"""
    op, config = _forward(call), _config(call, "cudnn_conv_backend_config")
    wide = F64 if op.element_type is F64 else F32
    y = _scaled(call, Value(replace(op, element_type=wide), image, weights))
    y = y + bias.convert(wide).broadcast(y.sizes, [op.axes.output_feature])
    for side in sides:
        y = y + side.convert(wide) * config["side_input_scale"]
    activation = _ACTIVATIONS[config.get("activation_mode", "kNone")]
    return _with_workspace(call, activation(y, config.get("leakyrelu_alpha", 0)))


def image_gradient(call: Attributes, gradient: Value, weights: Value) -> Value:
    op = _forward(call)
    (b, f, *places), (i, o, *taps), (n, c, *positions) = op.axes.input, op.axes.kernel, op.axes.output
    window = []
    for each, place, position in zip(op.window, places, positions, strict=True):
        low = each.window_dilation * (each.size - 1) - each.pad_low
        high = call.results[0].sizes[place] + each.pad_low - 1 - each.stride * (gradient.sizes[position] - 1)
        window.append(
            WindowDimension(each.size, 1, low, high, each.stride, each.window_dilation, not each.reversed)
        )
    if (groups := op.feature_groups) > 1:  # The groups move from the filters to the channels.
        sizes = [weights.sizes[axis] for axis in taps]
        grouped = weights.transpose([i, o, *taps]).reshape(
            [weights.sizes[i], groups, weights.sizes[o] // groups, *sizes]
        )
        weights = grouped.transpose([1, 0, *range(2, grouped.rank)]).reshape(
            [groups * grouped.sizes[0], *grouped.sizes[2:]]
        )
        i, o, *taps = range(weights.rank)
    axes = ConvolutionAxes(n, c, tuple(positions), o, i, tuple(taps), b, f, tuple(places))
    return _with_workspace(
        call, _scaled(call, Value(replace(op, window=tuple(window), axes=axes), gradient, weights))
    )


def weight_gradient(call: Attributes, image: Value, gradient: Value) -> Value:
    op = _forward(call)
    (b, f, *places), (i, o, *taps), (n, c, *positions) = op.axes.input, op.axes.kernel, op.axes.output
    window = []
    for each, place, position in zip(op.window, places, positions, strict=True):
        size = gradient.sizes[position]
        reach = each.window_dilation * (each.size - 1) + each.stride * (size - 1) + 1
        high = reach - each.pad_low - image.sizes[place]
        window.append(
            WindowDimension(size, each.window_dilation, each.pad_low, high, window_dilation=each.stride)
        )
    axes = ConvolutionAxes(f, b, tuple(places), n, c, tuple(positions), i, o, tuple(taps))
    swapped = replace(op, window=tuple(window), axes=axes, feature_groups=1, batch_groups=op.feature_groups)
    result: Value = Value(swapped, image, gradient)
    if flipped := tuple(axis for axis, each in zip(taps, op.window, strict=True) if each.reversed):
        result = Value(ops.Reverse(flipped), result)
    return _with_workspace(call, _scaled(call, result))


def labelled_convolution(call: Attributes, lhs: Value, rhs: Value) -> Value:
    """In a fusion for cuDNN, a convolution names its direction. An image's gradient implies a reversal."""
    kind = call.word("convolution_kind" if "convolution_kind" in call else "conv_kind").lower()
    if kind not in ("fprop", "dgrad", "wgrad") or "sparsity_config" in call:
        raise ValueError
    op = _as_written(call)
    return Value(op, lhs, Value(ops.Reverse(op.axes.kernel_spatial), rhs) if kind == "dgrad" else rhs)


# Attention. Inside, an array is [batch, heads of the keys, queries' heads for each, places, features].


class _Attention:
    """`lengths` are the queries' and the keys', for each member of the batch, if they are padded."""

    def __init__(
        self, call: Attributes, q: Value, k: Value, bias: Value | None, lengths: Sequence[Value]
    ) -> None:
        config = _config(call, "cudnn_fmha_backend_config")
        mask = config["mask_type"]
        is_known = mask in ("NO_MASK", "CAUSAL", "PADDING", "PADDING_CAUSAL") and len(lengths) == 2 * (
            "PADDING" in mask
        )
        if not is_known or config.get("is_paged_attention") or int(config.get("max_seg_per_batch", 1)) > 1:
            raise ValueError
        numbers = config.get("bmm1_dot_dimension_numbers") or config["bmm2_grad_gemm2_dot_dimension_numbers"]
        self._heads = int(numbers["lhs_batch_dimensions"][1])
        self._groups, self.scale = k.sizes[self._heads], config["fmha_scale"]
        self.q, self.k = self.of_queries(q), self.of_keys(k)
        scores = _dot(self.q, self.k, 4, 3) * self.scale
        if bias is not None:
            whole = (scores.sizes[0], q.sizes[self._heads], *scores.sizes[3:])
            kept = [axis for axis in range(4) if bias.sizes[axis] == whole[axis]]
            spread = bias.convert(F32).reshape(whole[axis] for axis in kept).broadcast(whole, kept)
            scores = scores + spread.reshape(scores.sizes)
        row, column = (iota(S32, scores.sizes, axis) for axis in (3, 4))
        tests = [row.compare("GE", column)] * ("CAUSAL" in mask)
        if window := int(config.get("sliding_window_length", 0)):
            tests.append((row - window).compare("LT", column))
        tests += [
            x.compare("LT", n.broadcast(x.sizes, [0])) for x, n in zip((row, column), lengths, strict=False)
        ]
        self.scores = reduce(and_, tests).select(scores, scores.filled(_MASKED)) if tests else scores
        self._lengths = lengths

    def of_keys(self, x: Value) -> Value:
        return x.transpose([0, self._heads, 3 - self._heads, 3])

    def of_queries(self, x: Value) -> Value:
        batch, heads, *rest = (x := self.of_keys(x)).sizes
        return x.reshape([batch, self._groups, heads // self._groups, *rest])

    def unpadded(self, x: Value) -> Value:
        """Zeros in the rows past the queries' length."""
        if not self._lengths:
            return x
        return (
            iota(S32, x.sizes, 3)
            .compare("LT", self._lengths[0].broadcast(x.sizes, [0]))
            .select(x, x.filled(0))
        )


def _dot(lhs: Value, rhs: Value, left: int, right: int) -> Value:
    return Value(ops.Dot(F32, (left,), (right,), (0, 1), (0, 1)), lhs, rhs)


def _each_row(x: Value, like: Value) -> Value:
    return x.broadcast(like.sizes, range(4))


def _by_head(x: Value) -> Value:
    return x.reshape([x.sizes[0], x.sizes[1] * x.sizes[2], *x.sizes[3:]])


def attention(call: Attributes, q: Value, k: Value, v: Value, bias: Value | None, *lengths: Value) -> Value:
    """For training it also gives the logarithm of each row's sum."""
    own = _Attention(call, q, k, bias, lengths)
    largest = own.scores.reduce("maximum", -np.inf, [4])
    terms = (own.scores - _each_row(largest, own.scores)).apply("exponential")
    total = terms.reduce("add", 0, [4])
    weights = (terms / _each_row(total, terms)).convert(v.type)
    results = own.unpadded(_dot(weights, own.of_keys(v), 4, 2)), largest + total.apply("log")
    return _with_workspace(call, *map(_by_head, results[: len(call.results) - 1]))


def attention_gradient(
    call: Attributes, q: Value, k: Value, v: Value, logarithms: Value, gradient: Value,
    bias: Value | None, result: Value, *lengths: Value,
) -> Value:  # fmt: skip
    """Those of the queries, the keys and the values, and perhaps of the bias."""
    own = _Attention(call, q, k, bias, lengths)
    scores, gradient = own.scores, own.of_queries(gradient)
    weights = own.unpadded(
        (scores - _each_row(logarithms.reshape(scores.sizes[:4]), scores)).apply("exponential")
    )
    mean = (gradient.convert(F32) * own.of_queries(result).convert(F32)).reduce("add", 0, [4])
    of_scores = weights * (_dot(gradient, own.of_keys(v), 4, 3) - _each_row(mean, scores))
    over_queries = ops.Dot(F32, (2, 3), (2, 3), (0, 1), (0, 1))
    results = [
        _by_head(_dot(of_scores.convert(q.type), own.k, 4, 2) * own.scale),
        Value(over_queries, of_scores.convert(q.type), own.q) * own.scale,
        Value(over_queries, weights.convert(v.type), gradient),
    ]
    if bias is not None and len(call.results) > len(results) + 1:
        whole = _by_head(of_scores)
        repeated = [axis for axis in range(4) if bias.sizes[axis] != whole.sizes[axis]]
        results.append(whole.reduce("add", 0, repeated).reshape(bias.sizes))
    return _with_workspace(call, *results)


DEFINITIONS: dict[str, Definition] = {
    "convolution": labelled_convolution,
    "__cudnn$convForward": convolution,
    "__cudnn$convBiasActivationForward": fused_convolution,
    "__cudnn$convBackwardInput": image_gradient,
    "__cudnn$convBackwardFilter": weight_gradient,
    "__cudnn$fmhaScaleBiasSoftmax": attention,
    "__cudnn$fmhaScaleBiasSoftmaxBackward": attention_gradient,
    "__cudnn$fmhaSoftmax": lambda call, *x: attention(call, x[0], x[1], x[2], None, *x[3:]),
    "__cudnn$fmhaSoftmaxBackward": lambda call, *x: attention_gradient(
        call, x[0], x[1], x[2], x[3], x[4], None, *x[5:]
    ),
}
