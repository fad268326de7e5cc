"""Attention as its plain formula, from which fusion can derive a kernel that never stores the scores.

    s = q kᵀ * scale, masked        o = softmax(s) v        l = log Σ exp s

The gradient keeps only o and l, and computes the probabilities again as p = exp(s - l). Batch and head axes
stay apart. `frontend/torch/attention.py` makes `scaled_dot_product_attention` arrive as these two ops.
"""

import math

from xlab.frontend.torch.lowering import random
from xlab.frontend.torch.lowering.call import Call, Lowering, expand, restored, spread, wide, widened
from xlab.frontend.torch.lowering.products import dot
from xlab.frontend.torch.lowering.reductions import fold
from xlab.hlo.types import PRED, S32
from xlab.hlo.values import Value, iota


def _scores(q: Value, k: Value, mask: Value | None, is_causal: bool, scale: float) -> Value:
    scores = dot(q, k, (-1, -1), wide(q.type), q.rank - 2) * scale
    if is_causal:
        rows, columns = (iota(S32, scores.sizes, axis) for axis in (q.rank - 2, q.rank - 1))
        scores = rows.compare("GE", columns).select(scores, scores.filled(-math.inf))
    if mask and mask.type is PRED:
        return expand(mask, scores.sizes).select(scores, scores.filled(-math.inf))
    return scores + spread(mask, scores.type, scores.sizes) if mask else scores


def _dropped(x: Value, seed: Value | None, p: float) -> Value:
    if seed is None:
        return x
    kept = random.mask(seed, 0, x.sizes, 1 - p)
    return kept.select(x * (1 / (1 - p) if p < 1 else 0), x.filled(0))


def _attend(
    call: Call,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    seed: Value | None,
    p: float,
    is_causal: bool,
    scale: float,
) -> list[Value]:
    scores, last = _scores(q, k, mask, is_causal, scale), [q.rank - 1]
    peak = fold(scores, "maximum", last)
    weights = (scores - restored(peak, scores, last)).apply("exponential")
    total = fold(weights, "add", last)
    probabilities = _dropped(weights / restored(total, scores, last), seed, p)
    result, logarithm = (
        dot(probabilities.convert(v.type), v, (-1, -2), v.type, q.rank - 2),
        peak + total.apply("log"),
    )
    if mask is None:
        return [result, logarithm]
    # A row that is masked whole gives zeros. An infinite l makes its probabilities zero in the gradient too.
    is_empty = peak.compare("EQ", -math.inf)
    return [
        restored(is_empty, result, last).select(result.filled(0), result),
        is_empty.select(peak.filled(math.inf), logarithm),
    ]


def _gradients(
    call: Call,
    grad: Value,
    result: Value,
    logarithm: Value,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    seed: Value | None,
    p: float,
    is_causal: bool,
    scale: float,
) -> list[Value]:
    """Of q, k, v and the scores."""
    scores, last, batch = _scores(q, k, mask, is_causal, scale), [q.rank - 1], q.rank - 2
    probabilities = (scores - restored(logarithm, scores, last)).apply("exponential")
    of_probabilities = _dropped(dot(grad, v, (-1, -1), scores.type, batch), seed, p)
    along = fold(widened(grad) * widened(result), "add", last)
    of_scores = probabilities * (of_probabilities - restored(along, scores, last))
    of_product = (of_scores * scale).convert(q.type)
    return [
        dot(of_product, k, (-1, -2), q.type, batch),
        dot(of_product, q, (-2, -2), q.type, batch),
        dot(_dropped(probabilities, seed, p).convert(v.type), grad, (-2, -2), v.type, batch),
        of_scores,
    ]


LOWERINGS: dict[str, Lowering] = {"attention": _attend, "attention_backward": _gradients}
