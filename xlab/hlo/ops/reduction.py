"""Ops that apply a computation across many elements.

A reducer must be associative with the initial value as its identity, because the order is not defined.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from xlab.hlo.ops.base import (
    Axes,
    Callees,
    Op,
    Signature,
    Value,
    check_axes,
    check_same_sizes,
    check_same_type,
    check_scalar_of,
    listed,
    one_or_many,
    other_axes,
    scalars,
)
from xlab.hlo.ops.indexed import batches_without_repeats
from xlab.hlo.ops.windows import Index, Window, taps, window_positions
from xlab.hlo.shapes import AnyShape, Shape, ShapeError, TupleShape, one_or_tuple
from xlab.hlo.types import PRED, ElementType, type_of

_Arrays = list[np.ndarray]


@dataclass(frozen=True, slots=True)
class Reduce(Op):
    """Fold `dimensions` away. The operands are n arrays, then their n initial values."""

    dimensions: Axes
    to_apply: str

    opcode = "reduce"
    callee_fields = ("to_apply",)

    def infer_shape(self, *operands: Shape) -> AnyShape:
        arrays = _reduced_arrays(operands)
        check_axes("dimensions", self.dimensions, arrays[0].rank)
        sizes = [arrays[0].sizes[axis] for axis in other_axes(arrays[0].rank, self.dimensions)]
        return one_or_tuple(each.with_sizes(sizes) for each in arrays)

    def signatures(self, *operands: Shape) -> Sequence[Signature]:
        return [_reducer_signature(operands)]

    def evaluate(self, callees: Callees, *operands: np.ndarray) -> Value:
        """Neighbours are combined in a tree, which keeps their order and loses little to rounding."""
        arrays, initial = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        kept = other_axes(arrays[0].ndim, self.dimensions)
        sizes = [arrays[0].shape[axis] for axis in kept]
        length = math.prod(arrays[0].shape[axis] for axis in self.dimensions)
        rows = [x.transpose(*sorted(self.dimensions), *kept).reshape(length, *sizes) for x in arrays]
        combine = callees.lift(self.to_apply)
        while (length := len(rows[0])) > 1:
            pairs = combine(*(x[: length - 1 : 2] for x in rows), *(x[1::2] for x in rows))
            if length % 2:
                pairs = [np.concatenate([paired, x[-1:]]) for paired, x in zip(pairs, rows, strict=True)]
            rows = pairs
        results = [np.broadcast_to(each, sizes) for each in initial]
        return one_or_many(combine(*results, *(x[0, ...] for x in rows)) if length else results)


@dataclass(frozen=True, slots=True)
class ReduceWindow(Op):
    """A reduction at every position of a sliding window. The operands are those of `Reduce`."""

    window: Window
    to_apply: str

    opcode = "reduce-window"
    callee_fields = ("to_apply",)

    def infer_shape(self, *operands: Shape) -> AnyShape:
        arrays = _reduced_arrays(operands)
        sizes = window_positions(self.window, arrays[0].sizes)
        return one_or_tuple(each.with_sizes(sizes) for each in arrays)

    def signatures(self, *operands: Shape) -> Sequence[Signature]:
        return [_reducer_signature(operands)]

    def evaluate(self, callees: Callees, *operands: np.ndarray) -> Value:
        arrays, initial = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        sizes = window_positions(self.window, arrays[0].shape)
        results = [np.full(sizes, each, each.dtype) for each in initial]
        combine = callees.lift(self.to_apply)
        if _has_narrow_floats(arrays):
            return one_or_many(self._in_a_tree(combine, arrays, results))
        for _, to, source in taps(self.window, arrays[0].shape):
            combined = combine(*(x[*to, ...] for x in results), *(x[*source, ...] for x in arrays))
            # A result may be a view of another's old value, so none is stored until all are copied.
            for result, values in zip(results, [each.copy() for each in combined], strict=True):
                result[to] = values
        return one_or_many(results)

    def _in_a_tree(
        self, combine: Callable[..., _Arrays], arrays: Sequence[np.ndarray], initial: _Arrays
    ) -> _Arrays:
        """Fold runs of taps, each kept with its length and the results that it reaches at all."""
        runs = [(0, np.ones(initial[0].shape, bool), initial)]

        def join_last_two() -> None:
            (m, in_b, b), (n, in_a, a) = runs.pop(), runs.pop()
            triples = zip(a, b, combine(*a, *b), strict=True)
            runs.append(
                (n + m, in_a | in_b, [np.where(in_a, np.where(in_b, z, x), y) for x, y, z in triples])
            )

        for _, to, source in taps(self.window, arrays[0].shape):
            reached, values = np.zeros_like(runs[0][1]), [each.copy() for each in initial]
            reached[to] = True
            for value, array in zip(values, arrays, strict=True):
                value[to] = array[source]
            runs.append((1, reached, values))
            while runs[-1][0] == runs[-2][0]:
                join_last_two()
        while len(runs) > 1:
            join_last_two()
        return runs[0][2]


@dataclass(frozen=True, slots=True)
class SelectAndScatter(Op):
    """The gradient of pooling: `select` picks one element in each window, which gets that window's source.

    `select(best, next)` says whether to keep `best`. An element picked twice combines by `scatter`.
    """

    window: Window
    select: str
    scatter: str

    opcode = "select-and-scatter"
    callee_fields = ("select", "scatter")

    def infer_shape(self, operand: Shape, source: Shape, initial: Shape) -> Shape:
        check_same_type((operand, source))
        check_scalar_of("the initial value", initial, operand)
        if (sizes := window_positions(self.window, operand.sizes)) != source.sizes:
            raise ShapeError(f"the source needs one element for each of {list(sizes)} windows, got {source}")
        return operand.without_layout()

    def signatures(self, operand: Shape, source: Shape, initial: Shape) -> Sequence[Signature]:
        pair = scalars((operand, operand))
        return [(pair, Shape(PRED)), (pair, pair[0])]

    def evaluate(
        self, callees: Callees, operand: np.ndarray, source: np.ndarray, initial: np.ndarray
    ) -> np.ndarray:
        places = np.arange(operand.size).reshape(operand.shape)
        picked, best = np.full(source.shape, -1), np.zeros_like(source)
        select, scatter = callees.lift(self.select), callees.lift(self.scatter)
        for _, to, at in taps(self.window, operand.shape):
            keep = select(best[*to, ...], operand[*at, ...])[0] & (picked[to] >= 0)
            best[to] = np.where(keep, best[to], operand[at])
            picked[to] = np.where(keep, picked[to], places[at])
        result = np.full(operand.size, initial, operand.dtype)
        targets, values = picked[picked >= 0], source[picked >= 0]
        for batch in batches_without_repeats(targets):
            result[targets[batch]] = scatter(result[targets[batch]], values[batch])[0]
        return result.reshape(operand.shape)


@dataclass(frozen=True, slots=True)
class Map(Op):
    """Apply a computation on scalars at every index."""

    to_apply: str
    element_type: ElementType

    opcode = "map"
    callee_fields = ("to_apply",)

    def infer_shape(self, *operands: Shape) -> Shape:
        check_same_sizes(operands)
        return operands[0].with_type(self.element_type)

    def signatures(self, *operands: Shape) -> Sequence[Signature]:
        return [(scalars(operands), Shape(self.element_type))]

    def evaluate(self, callees: Callees, *operands: np.ndarray) -> np.ndarray:
        return callees.lift(self.to_apply)(*operands)[0]


@dataclass(frozen=True, slots=True)
class Scan(Op):
    """Walk along `dimension`, carrying values from each step to the next.

    The operands are the inputs, then the carries' initial values. A step takes one slice of each input and
    the carries, and gives one slice of each output and the new carries. The result is the outputs, then the
    carries.
    """

    to_apply: str
    dimension: int
    num_carries: int
    shape: AnyShape
    is_reverse: bool = False
    is_associative: bool | None = None

    opcode = "scan"
    callee_fields = ("to_apply",)
    spelling = {"dimension": "dimensions"}

    def infer_shape(self, *operands: Shape) -> AnyShape:
        results = self.shape.leaves
        if not 0 <= self.num_carries <= min(len(operands) - 1, len(results)):
            raise ShapeError(f"{self.num_carries} carries leave no input among {len(operands)} operands")
        (inputs, initial), (outputs, carries) = self._split(operands), self._split(results)
        for each in (*inputs, *outputs):
            check_axes("dimensions", [self.dimension], each.rank)
        if len({each.sizes[self.dimension] for each in (*inputs, *outputs)}) > 1:
            raise ShapeError(f"{listed((*inputs, *outputs))} must be equally long on axis {self.dimension}")
        if [x.without_layout() for x in initial] != [x.without_layout() for x in carries]:
            raise ShapeError(f"the carries start as {listed(initial)} but end as {listed(carries)}")
        return self.shape

    def signatures(self, *operands: Shape) -> Sequence[Signature]:
        def step(shapes: Sequence[Shape]) -> tuple[Shape, ...]:
            arrays, carries = self._split(shapes)
            axis = self.dimension
            return (*(x.with_sizes(x.sizes[:axis] + x.sizes[axis + 1 :]) for x in arrays), *carries)

        results = step(self.shape.leaves)
        return [(step(operands), TupleShape(results) if isinstance(self.shape, TupleShape) else results[0])]

    def evaluate(self, callees: Callees, *operands: np.ndarray) -> Value:
        inputs, carries = self._split(operands)
        outputs = [np.empty(x.sizes, x.element_type.dtype) for x in self._split(self.shape.leaves)[0]]

        def step(slices: Sequence[Value], carries: Sequence[Value]) -> tuple[Sequence[Value], ...]:
            results = callees.run(self.to_apply, *slices, *carries)
            return self._split(results if isinstance(results, tuple) else (results,))

        # A narrow carry is folded from runs whose lengths are powers of two. Each is kept with its total and
        # the carry before it.
        in_runs = self._combines_narrow_floats(operands)
        runs: list[tuple[int, Sequence[Value], Sequence[Value]]] = []
        for position in range(inputs[0].shape[self.dimension])[:: -1 if self.is_reverse else 1]:
            at: Index = (*[slice(None)] * self.dimension, position, ...)
            length, total, before = 1, cast(Sequence[Value], [each[at] for each in inputs]), carries
            slices, carries = step(total, before)
            for output, values in zip(outputs, slices, strict=True):
                output[at] = values
            while runs and runs[-1][0] == length:
                _, earlier, before = runs.pop()
                length, total = 2 * length, step(total, earlier)[1]
                carries = step(total, before)[1]
            if in_runs:
                runs.append((length, total, before))
        results = (*outputs, *carries)
        return results if isinstance(self.shape, TupleShape) else results[0]

    def _combines_narrow_floats(self, operands: Sequence[np.ndarray]) -> bool:
        shapes = [Shape(type_of(each.dtype), each.shape) for each in operands]
        slices, carries = self._split(self.signatures(*shapes)[0][0])
        return bool(self.is_associative) and slices == carries and _has_narrow_floats(operands)

    def _split(self, items: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        cut = len(items) - self.num_carries
        return items[:cut], items[cut:]


def _has_narrow_floats(arrays: Sequence[np.ndarray]) -> bool:
    """Those stall if they are summed one by one: in bf16, 256 + 1 is 256."""
    return any(type_of(each.dtype).is_narrow_float for each in arrays)


def _reduced_arrays(operands: Sequence[Shape]) -> Sequence[Shape]:
    if not operands or len(operands) % 2:
        raise ShapeError(f"takes n arrays and n initial values, got ({listed(operands)})")
    arrays = operands[: len(operands) // 2]
    check_same_sizes(arrays)
    for array, initial in zip(arrays, operands[len(arrays) :], strict=True):
        check_scalar_of("the initial value", initial, array)
    return arrays


def _reducer_signature(operands: Sequence[Shape]) -> Signature:
    elements = scalars(operands)
    return elements, one_or_tuple(elements[: len(elements) // 2])
