"""Batch normalisation, which older front ends hand over as one op."""

from dataclasses import dataclass

import numpy as np

from xlab.hlo.numerics import widen
from xlab.hlo.ops.base import Op, Value, check_axes, check_same_sizes, listed, one_or_many, other_axes
from xlab.hlo.shapes import AnyShape, Shape, ShapeError, TupleShape

BATCH_NORM_ARITY = {"batch-norm-training": 3, "batch-norm-inference": 5, "batch-norm-grad": 5}


@dataclass(frozen=True, slots=True)
class BatchNorm(Op):
    """y = (x - mean) / sqrt(variance + epsilon) * scale + offset, with statistics for each feature.

    batch-norm-training(x, scale, offset) -> (y, mean, variance)
    batch-norm-inference(x, scale, offset, mean, variance) -> y
    batch-norm-grad(x, scale, mean, variance, dy) -> (dx, dscale, doffset)
    """

    opcode: str
    epsilon: float
    feature_index: int

    def infer_shape(self, x: Shape, *rest: Shape) -> AnyShape:
        if 1 + len(rest) != BATCH_NORM_ARITY[self.opcode]:
            raise ShapeError(f"takes {BATCH_NORM_ARITY[self.opcode]} operands, got {1 + len(rest)}")
        check_axes("feature_index", [self.feature_index], x.rank)
        if self.opcode == "batch-norm-grad":
            check_same_sizes((x, rest[-1]))
            rest = rest[:-1]
        features = (x.sizes[self.feature_index],)
        if any(each.sizes != features or not each.element_type.is_float for each in rest):
            raise ShapeError(f"needs one float for each of {features[0]} features, got {listed(rest)}")
        y, statistic = x.without_layout(), rest[0].without_layout()
        return y if self.opcode == "batch-norm-inference" else TupleShape((y, statistic, statistic))

    def evaluate(self, *operands: np.ndarray) -> Value:
        x, others = widen(operands[0]), other_axes(operands[0].ndim, [self.feature_index])
        scale, *rest = (widen(y) if y.ndim > 1 else np.expand_dims(widen(y), others) for y in operands[1:])
        count = x.size // max(scale.size, 1)

        def total(values: np.ndarray) -> np.ndarray:
            return values.sum(others, keepdims=True)

        if self.opcode == "batch-norm-grad":
            mean, variance, dy = rest
            inverse = 1 / np.sqrt(variance + self.epsilon)
            normal = (x - mean) * inverse
            statistics = [total(dy * normal), total(dy)]
            y = scale * inverse * (dy - (statistics[1] + normal * statistics[0]) / count)
        else:
            offset, *given = rest
            mean = given[0] if given else total(x) / count
            variance = given[1] if given else total((x - mean) ** 2) / count
            statistics = [] if given else [mean, variance]
            y = (x - mean) / np.sqrt(variance + self.epsilon) * scale + offset
        flat = [each.reshape(-1).astype(operands[1].dtype) for each in statistics]
        return one_or_many([y.astype(operands[0].dtype), *flat])
