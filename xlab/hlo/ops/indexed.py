"""Ops that read or write at positions known only at run time.

Indices never wrap. A window that would stick out is moved back inside, except that scatter skips it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xlab.hlo.numerics import as_indices
from xlab.hlo.ops.base import (
    Axes,
    Callees,
    Op,
    Signature,
    Value,
    check_axes,
    check_one_per_axis,
    check_same_sizes,
    check_same_type,
    listed,
    one_or_many,
    other_axes,
    scalars,
)
from xlab.hlo.shapes import AnyShape, Shape, ShapeError, one_or_tuple


@dataclass(frozen=True, slots=True)
class DynamicSlice(Op):
    """The window of these sizes that starts at the given scalars, one for each axis."""

    sizes: tuple[int, ...]

    opcode = "dynamic-slice"
    spelling = {"sizes": "dynamic_slice_sizes"}

    def infer_shape(self, operand: Shape, *starts: Shape) -> Shape:
        _check_starts(operand, starts)
        _check_window_fits(self.sizes, operand)
        return operand.with_sizes(self.sizes)

    def evaluate(self, operand: np.ndarray, *starts: np.ndarray) -> np.ndarray:
        return operand[_clamped_window(operand, starts, self.sizes)]


@dataclass(frozen=True, slots=True)
class DynamicUpdateSlice(Op):
    """The operand with `update` written over the window that starts at the given scalars."""

    opcode = "dynamic-update-slice"

    def infer_shape(self, operand: Shape, update: Shape, *starts: Shape) -> Shape:
        check_same_type((operand, update))
        _check_starts(operand, starts)
        _check_window_fits(update.sizes, operand)
        return operand.without_layout()

    def evaluate(self, operand: np.ndarray, update: np.ndarray, *starts: np.ndarray) -> np.ndarray:
        result = operand.copy()
        result[_clamped_window(operand, starts, update.shape)] = update
        return result


@dataclass(frozen=True, slots=True)
class Gather(Op):
    """Many dynamic slices at once, one for each index vector.

    `start_index_map` says which operand axes a vector's entries start. In the result, `offset_dims` walk
    through a slice and the other axes through the vectors. Collapsed axes have slices of one element, and are
    dropped. So are batching axes, along which the operand is read in step with the indices.
    """

    offset_dims: Axes
    collapsed_slice_dims: Axes
    start_index_map: Axes
    index_vector_dim: int
    slice_sizes: tuple[int, ...]
    operand_batching_dims: Axes = ()
    start_indices_batching_dims: Axes = ()
    indices_are_sorted: bool = False

    opcode = "gather"

    def infer_shape(self, operand: Shape, indices: Shape) -> Shape:
        addressing = self.addressing()
        addressing.check(operand, indices)
        _check_window_fits(self.slice_sizes, operand)
        if any(self.slice_sizes[axis] > 1 for axis in addressing.dropped):
            raise ShapeError(f"collapsed and batching axes need slices of 1, got {list(self.slice_sizes)}")
        return operand.with_sizes(addressing.windows_sizes(indices.sizes, self.slice_sizes))

    def evaluate(self, operand: np.ndarray, indices: np.ndarray) -> np.ndarray:
        addressing = self.addressing()
        sizes = addressing.windows_sizes(indices.shape, self.slice_sizes)
        if not operand.size:
            return np.zeros(sizes, operand.dtype)
        starts, offsets = addressing.locate(operand.ndim, indices, sizes)
        axes = zip(starts, offsets, operand.shape, self.slice_sizes, strict=True)
        places = [np.clip(start, 0, size - max(window, 1)) + offset for start, offset, size, window in axes]
        return np.broadcast_to(operand[tuple(places)], sizes)

    def addressing(self) -> "Addressing":
        return Addressing(
            self.offset_dims,
            self.collapsed_slice_dims,
            self.start_index_map,
            self.index_vector_dim,
            self.operand_batching_dims,
            self.start_indices_batching_dims,
        )


@dataclass(frozen=True, slots=True)
class Scatter(Op):
    """Gather's inverse: combine windows of updates into the operand, as `to_apply(old, update)`.

    The operands are n arrays, the indices, then n updates. The order among equal indices is not defined; the
    reference takes them as they come.
    """

    to_apply: str
    update_window_dims: Axes
    inserted_window_dims: Axes
    scatter_dims_to_operand_dims: Axes
    index_vector_dim: int
    input_batching_dims: Axes = ()
    scatter_indices_batching_dims: Axes = ()
    indices_are_sorted: bool = False
    unique_indices: bool = False

    opcode = "scatter"
    callee_fields = ("to_apply",)

    def infer_shape(self, *operands: Shape) -> AnyShape:
        count = len(operands) // 2
        if not count or len(operands) % 2 == 0:
            raise ShapeError(f"takes n arrays, indices and n updates, got {len(operands)} operands")
        arrays, indices, updates = operands[:count], operands[count], operands[count + 1 :]
        check_same_sizes(arrays)
        check_same_sizes(updates)
        for pair in zip(arrays, updates, strict=True):
            check_same_type(pair)
        addressing = self.addressing()
        addressing.check(arrays[0], indices)
        check_axes("update_window_dims", self.update_window_dims, updates[0].rank)
        window = self._window(arrays[0].rank, updates[0].sizes)
        if any(window[axis] > arrays[0].sizes[axis] for axis in other_axes(len(window), addressing.dropped)):
            raise ShapeError(f"a window of {window} does not fit in {arrays[0]}")
        if (wanted := addressing.windows_sizes(indices.sizes, window)) != updates[0].sizes:
            raise ShapeError(f"indices {indices} need updates of sizes {list(wanted)}, got {updates[0]}")
        return one_or_tuple(each.without_layout() for each in arrays)

    def signatures(self, *operands: Shape) -> Sequence[Signature]:
        elements = scalars(operands[: len(operands) // 2])
        return [(elements + elements, one_or_tuple(elements))]

    def evaluate(self, callees: Callees, *operands: np.ndarray) -> Value:
        count = len(operands) // 2
        results = [each.flatten() for each in operands[:count]]
        updates = [each.reshape(-1) for each in operands[count + 1 :]]
        sources, targets = self._moves(operands[0].shape, operands[count], operands[-1].shape)
        combine = callees.lift(self.to_apply)
        for batch in batches_without_repeats(targets):
            source, target = sources[batch], targets[batch]
            combined = combine(*(each[target] for each in results), *(each[source] for each in updates))
            for result, values in zip(results, combined, strict=True):
                result[target] = values
        return one_or_many([each.reshape(operands[0].shape) for each in results])

    def _moves(
        self, sizes: tuple[int, ...], indices: np.ndarray, update_sizes: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The flat position of each update that is in bounds, and of the element that it goes to."""
        starts, offsets = self.addressing().locate(len(sizes), indices, update_sizes)
        inside, targets = np.ones(update_sizes, bool), np.zeros(update_sizes, np.int64)
        windows = self._window(len(sizes), update_sizes)
        for start, offset, size, window in zip(starts, offsets, sizes, windows, strict=True):
            inside &= (start >= 0) & (start + window <= size)
            targets = targets * size + np.clip(start, 0, size) + offset
        sources = np.flatnonzero(inside)
        return sources, np.reshape(targets, -1)[sources]

    def _window(self, rank: int, update_sizes: tuple[int, ...]) -> list[int]:
        """A window's size along each axis of the operand."""
        walked = other_axes(rank, self.addressing().dropped)
        sizes = dict(zip(walked, (update_sizes[axis] for axis in self.update_window_dims), strict=True))
        return [sizes.get(axis, 1) for axis in range(rank)]

    def addressing(self) -> "Addressing":
        return Addressing(
            self.update_window_dims,
            self.inserted_window_dims,
            self.scatter_dims_to_operand_dims,
            self.index_vector_dim,
            self.input_batching_dims,
            self.scatter_indices_batching_dims,
        )


@dataclass(frozen=True, slots=True)
class Addressing:
    """What gather and scatter share: how an array of windows (result or updates) maps to the operand."""

    window_axes: Axes
    collapsed: Axes
    index_map: Axes
    vector_axis: int
    operand_batch: Axes
    indices_batch: Axes

    @property
    def dropped(self) -> Axes:
        return self.collapsed + self.operand_batch

    def check(self, operand: Shape, indices: Shape) -> None:
        if not indices.element_type.is_integer:
            raise ShapeError(f"indices must be integers, got {indices}")
        check_axes("index_vector_dim", [self.vector_axis], indices.rank + 1)
        check_axes("collapsed and batching axes", self.dropped, operand.rank)
        check_axes("indexed and batching axes", self.index_map + self.operand_batch, operand.rank)
        check_axes("the batching axes of the indices", self.indices_batch, indices.rank)
        length = (*indices.sizes, 1)[self.vector_axis]
        if length != len(self.index_map):
            raise ShapeError(f"index vectors have {length} entries, but address axes {list(self.index_map)}")
        if len(self.window_axes) + len(self.dropped) != operand.rank:
            raise ShapeError(f"each axis of {operand} must be one of a window, collapsed or batching axis")
        rank = len(self.window_axes) + len(other_axes(indices.rank, [self.vector_axis]))
        check_axes("window axes", self.window_axes, rank)
        if list(self.window_axes) != sorted(self.window_axes):
            raise ShapeError(f"window axes must ascend, got {list(self.window_axes)}")
        operand_batch = [operand.sizes[axis] for axis in self.operand_batch]
        indices_batch = [indices.sizes[axis] for axis in self.indices_batch]
        if operand_batch != indices_batch or self.vector_axis in self.indices_batch:
            raise ShapeError(f"the batching axes of {operand} and {indices} must pair up")

    def windows_sizes(self, index_sizes: Sequence[int], window: Sequence[int]) -> tuple[int, ...]:
        sizes = [size for axis, size in enumerate(index_sizes) if axis != self.vector_axis]
        for axis, operand_axis in zip(self.window_axes, other_axes(len(window), self.dropped), strict=True):
            sizes.insert(axis, window[operand_axis])
        return tuple(sizes)

    def locate(
        self, rank: int, indices: np.ndarray, sizes: tuple[int, ...]
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Per operand axis, each window's start and each element's offset in it, broadcastable to `sizes`."""
        if self.vector_axis == indices.ndim:
            indices = indices[..., None]
        entries = np.moveaxis(as_indices(indices), self.vector_axis, 0)
        grid = np.indices(sizes, sparse=True)
        vector_axes = other_axes(len(sizes), self.window_axes)
        starts, offsets = [np.zeros((), np.int64)] * rank, [np.zeros((), np.int64)] * rank
        for axis, entry in zip(self.index_map, entries, strict=True):
            starts[axis] = np.expand_dims(entry, self.window_axes)
        for axis, partner in zip(self.operand_batch, self.indices_batch, strict=True):
            starts[axis] = grid[vector_axes[partner - (partner > self.vector_axis)]]
        for axis, window_axis in zip(other_axes(rank, self.dropped), self.window_axes, strict=True):
            offsets[axis] = grid[window_axis]
        return starts, offsets


def batches_without_repeats(targets: np.ndarray) -> list[np.ndarray]:
    """Positions in `targets`: those of each value's first occurrence, then of its second, and so on."""
    if not targets.size:
        return []
    order = np.argsort(targets, kind="stable")
    occurrence = np.arange(targets.size) - np.searchsorted(targets[order], targets[order])
    return np.split(order[np.argsort(occurrence, kind="stable")], np.cumsum(np.bincount(occurrence))[:-1])


def _check_starts(operand: Shape, starts: Sequence[Shape]) -> None:
    if len(starts) != operand.rank or any(each.sizes or not each.element_type.is_integer for each in starts):
        raise ShapeError(f"needs one integer scalar for each axis of {operand}, got ({listed(starts)})")


def _check_window_fits(window: Sequence[int], operand: Shape) -> None:
    check_one_per_axis("the window", window, operand)
    if not all(0 <= part <= whole for part, whole in zip(window, operand.sizes, strict=True)):
        raise ShapeError(f"a window of {list(window)} does not fit in {operand}")


def _clamped_window(
    operand: np.ndarray, starts: Sequence[np.ndarray], sizes: Sequence[int]
) -> tuple[slice, ...]:
    axes = zip(starts, sizes, operand.shape, strict=True)
    clamped = [(min(max(int(start.item()), 0), whole - size), size) for start, size, whole in axes]
    return tuple(slice(start, start + size) for start, size in clamped)
