"""Ops that only move elements, by a pattern that is known when compiling."""

import math
from dataclasses import dataclass

import numpy as np

from xlab.hlo.numerics import reinterpret
from xlab.hlo.ops.base import (
    Axes,
    Op,
    check_axes,
    check_one_per_axis,
    check_same_type,
    check_scalar_of,
    listed,
    other_axes,
)
from xlab.hlo.shapes import Layout, Shape, ShapeError
from xlab.hlo.sizes import ceil_div
from xlab.hlo.types import type_of


@dataclass(frozen=True, slots=True)
class Broadcast(Op):
    """Repeat along new axes: axis i of the operand becomes axis `dimensions[i]` of the result."""

    sizes: tuple[int, ...]
    dimensions: Axes

    opcode = "broadcast"

    def infer_shape(self, operand: Shape) -> Shape:
        check_one_per_axis("dimensions", self.dimensions, operand)
        check_axes("dimensions", self.dimensions, len(self.sizes))
        result = operand.with_sizes(self.sizes)
        if tuple(self.sizes[axis] for axis in self.dimensions) != operand.sizes:
            raise ShapeError(f"axes {list(self.dimensions)} of {result} must have the sizes of {operand}")
        return result

    def evaluate(self, operand: np.ndarray) -> np.ndarray:
        in_order = operand.transpose(sorted(range(operand.ndim), key=self.dimensions.__getitem__))
        new_axes = other_axes(len(self.sizes), self.dimensions)
        return np.broadcast_to(np.expand_dims(in_order, new_axes), self.sizes)


@dataclass(frozen=True, slots=True)
class Reshape(Op):
    """The same elements in row-major order, under other sizes."""

    sizes: tuple[int, ...]

    opcode = "reshape"

    def infer_shape(self, operand: Shape) -> Shape:
        if math.prod(self.sizes) != operand.elements:
            raise ShapeError(f"the {operand.elements} elements of {operand} do not fill {list(self.sizes)}")
        return operand.with_sizes(self.sizes)

    def evaluate(self, operand: np.ndarray) -> np.ndarray:
        return operand.reshape(self.sizes)


@dataclass(frozen=True, slots=True)
class Bitcast(Op):
    """The same memory under another shape. This is the one op whose value depends on layouts."""

    shape: Shape

    opcode = "bitcast"

    def infer_shape(self, operand: Shape) -> Shape:
        before, after = (each.elements * each.element_type.bits for each in (operand, self.shape))
        is_tiled = any(each.layout and each.layout.is_tiled for each in (operand, self.shape))
        if before != after and not is_tiled:
            raise ShapeError(f"{operand} and {self.shape} must take the same memory")
        return self.shape

    def evaluate(self, operand: np.ndarray, *, layout: Layout | None = None) -> np.ndarray:
        """`layout` is the operand's."""
        source = Shape(type_of(operand.dtype), operand.shape, layout)
        memory = reinterpret(operand.transpose(source.major_to_minor), self.shape.element_type)
        order = self.shape.major_to_minor
        stored = memory.reshape([self.shape.sizes[axis] for axis in order])
        return stored.transpose([order.index(axis) for axis in range(len(order))])


@dataclass(frozen=True, slots=True)
class Transpose(Op):
    """Reorder axes: axis i of the result is axis `dimensions[i]` of the operand."""

    dimensions: Axes

    opcode = "transpose"

    def infer_shape(self, operand: Shape) -> Shape:
        if sorted(self.dimensions) != list(range(operand.rank)):
            raise ShapeError(f"needs each axis of {operand} once, got {list(self.dimensions)}")
        return operand.with_sizes(operand.sizes[axis] for axis in self.dimensions)

    def evaluate(self, operand: np.ndarray) -> np.ndarray:
        return operand.transpose(self.dimensions)


@dataclass(frozen=True, slots=True)
class Reverse(Op):
    """Walk these axes backwards."""

    dimensions: Axes

    opcode = "reverse"

    def infer_shape(self, operand: Shape) -> Shape:
        check_axes("dimensions", self.dimensions, operand.rank)
        return operand.without_layout()

    def evaluate(self, operand: np.ndarray) -> np.ndarray:
        return np.flip(operand, self.dimensions)


@dataclass(frozen=True, slots=True)
class Slice(Op):
    """Python's `operand[start:limit:stride]` on each axis."""

    starts: tuple[int, ...]
    limits: tuple[int, ...]
    strides: tuple[int, ...]

    opcode = "slice"

    def infer_shape(self, operand: Shape) -> Shape:
        check_one_per_axis("slice", self.starts, operand)
        sizes = []
        for start, limit, stride, size in zip(
            self.starts, self.limits, self.strides, operand.sizes, strict=True
        ):
            if not (0 <= start <= limit <= size and stride > 0):
                raise ShapeError(
                    f"[{start}:{limit}:{stride}] must run forwards within an axis of size {size}"
                )
            sizes.append(ceil_div(limit - start, stride))
        return operand.with_sizes(sizes)

    def evaluate(self, operand: np.ndarray) -> np.ndarray:
        return operand[tuple(map(slice, self.starts, self.limits, self.strides))]


@dataclass(frozen=True, slots=True)
class Concatenate(Op):
    """Join arrays end to end along `dimension`."""

    dimension: int

    opcode = "concatenate"
    spelling = {"dimension": "dimensions"}

    def infer_shape(self, first: Shape, *rest: Shape) -> Shape:
        operands, axis = (first, *rest), self.dimension
        check_axes("dimensions", [axis], first.rank)
        check_same_type(operands)
        before, after = first.sizes[:axis], first.sizes[axis + 1 :]
        if any((x.rank, x.sizes[:axis], x.sizes[axis + 1 :]) != (first.rank, before, after) for x in rest):
            raise ShapeError(f"operands may differ only along axis {axis}, got {listed(operands)}")
        return first.with_sizes((*before, sum(each.sizes[axis] for each in operands), *after))

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        return np.concatenate(operands, self.dimension)


@dataclass(frozen=True, slots=True)
class Pad(Op):
    """Put a scalar before, after and between the elements of each axis. A negative amount crops."""

    low: tuple[int, ...]
    high: tuple[int, ...]
    interior: tuple[int, ...]

    opcode = "pad"

    def infer_shape(self, operand: Shape, value: Shape) -> Shape:
        check_one_per_axis("padding", self.low, operand)
        check_scalar_of("the padding value", value, operand)
        sizes = self._padded(operand.sizes)
        if min((*sizes, *self.interior), default=0) < 0:
            raise ShapeError(f"neither interior padding nor a padded size may be negative, got sizes {sizes}")
        return operand.with_sizes(sizes)

    def evaluate(self, operand: np.ndarray, value: np.ndarray) -> np.ndarray:
        result = np.full(self._padded(operand.shape), value, operand.dtype)
        sources, targets = [], []
        for size, padded, low, interior in zip(
            operand.shape, result.shape, self.low, self.interior, strict=True
        ):
            places = low + np.arange(size) * (interior + 1)
            kept = np.flatnonzero((places >= 0) & (places < padded))
            sources.append(kept)
            targets.append(places[kept])
        result[np.ix_(*targets)] = operand[np.ix_(*sources)]
        return result

    def _padded(self, sizes: tuple[int, ...]) -> list[int]:
        axes = zip(sizes, self.low, self.high, self.interior, strict=True)
        return [low + size + max(size - 1, 0) * interior + high for size, low, high, interior in axes]
