"""Tensors: arrays as Hopper's copy engine sees them.

The copy engine takes no indexing map. It takes sizes and strides, and copies a box from a corner. So an
access can go to it only if its address is a sum of strided coordinates, or walks the windows of an image. The
two functions at the end find that form. A tensor's last two coordinates are those along which its box
extends, and whatever lies outside a tensor reads as zero and is never written, so its accesses need no mask.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xlab.analysis.affine import Atom, Expr, Mod, Variable, as_expr, linearize, total
from xlab.analysis.indexing_map import Constraint, IndexingMap, indexing_map
from xlab.record.tensor_maps import TensorMap

#: A count of lines, and a stride, whose product is zero in the 64 bits of an address.
_MANY_LINES, _FAR = 2**30, 2**34


@dataclass(frozen=True)
class Tensor:
    """The memory of instruction `of`, from element `start` on."""

    of: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    start: int = 0

    def locate(self, index: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The places of elements in the instruction's memory, and whether each is inside."""
        inside = [(x >= 0) & (x < size) for x, size in zip(index, self.sizes, strict=True)]
        place = self.start + sum(x * stride for x, stride in zip(index, self.strides, strict=True))
        return np.asarray(place), np.logical_and.reduce(np.broadcast_arrays(*inside))

    def corner(self, index: Sequence[Expr]) -> tuple[Sequence[Expr], Sequence[Expr]]:
        """The coordinates and the offsets that the hardware takes for a box that starts at `index`."""
        return index, ()

    def tensor_map(self, argument: int, element_bytes: int, lines: int, line_bytes: int) -> TensorMap:
        box = (*[1] * (len(self.sizes) - 2), lines, line_bytes // element_bytes)
        return TensorMap(
            argument, element_bytes, self.sizes, self.strides, box, line_bytes, self.start * element_bytes
        )

    def vector_map(self, argument: int, element_bytes: int, count: int) -> TensorMap:
        """For a tile of one axis, which is not swizzled."""
        box = (*[1] * (len(self.sizes) - 1), count)
        return TensorMap(
            argument, element_bytes, self.sizes, self.strides, box, 0, self.start * element_bytes
        )


@dataclass(frozen=True)
class RaggedTensor(Tensor):
    """A tensor whose lines end where its first coordinate says, so that a box can stop at a group's end.

    The hardware knows only fixed sizes. So it is told of very many lines, and a box starts as far before the
    last of them as it lies before the end. One more coordinate adds the end, and another takes the many lines
    off again, by letting the address wrap around. Triton's ragged descriptors work the same way.
    """

    @staticmethod
    def over(tensor: Tensor) -> "RaggedTensor":
        return RaggedTensor(
            tensor.of, (tensor.sizes[-2] + 1, *tensor.sizes), (0, *tensor.strides), tensor.start
        )

    def locate(self, index: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        places, inside = super().locate(index)
        return places, inside & (index[-2] < index[0])

    def corner(self, index: Sequence[Expr]) -> tuple[Sequence[Expr], Sequence[Expr]]:
        end, *outer, line, minor = index
        return [as_expr(_MANY_LINES), end, *outer, line - end + _MANY_LINES, minor], ()

    def tensor_map(self, argument: int, element_bytes: int, lines: int, line_bytes: int) -> TensorMap:
        sizes = (_MANY_LINES + 1, *self.sizes[:-2], _MANY_LINES, self.sizes[-1])
        strides = (_FAR - self.strides[-2], self.strides[-2], *self.strides[1:])
        return Tensor(self.of, sizes, strides, self.start).tensor_map(
            argument, element_bytes, lines, line_bytes
        )


@dataclass(frozen=True)
class Im2col:
    """The windows of an array [image, *spatial, channel], by (*offset in the window, window, channel).

    On each spatial axis there are `windows` of them, which start at `lower` and are `steps` apart. They are
    numbered in row-major order, through all the images.
    """

    of: int
    sizes: tuple[int, ...]
    windows: tuple[int, ...]
    lower: tuple[int, ...]
    steps: tuple[int, ...]

    def locate(self, index: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        (image, *spatial, channel), offsets = self.corner(index)
        moved = (x + offset for x, offset in zip(spatial, offsets, strict=True))
        return self._dense.locate([image, *moved, channel])

    def corner(self, index: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        *offsets, window, channel = index
        starts: list[Any] = []
        for count, lower, step in zip(self.windows[::-1], self.lower[::-1], self.steps[::-1], strict=True):
            window, starts = window // count, [window % count * step + lower, *starts]
        return [window, *starts, channel], offsets

    def tensor_map(self, argument: int, element_bytes: int, lines: int, line_bytes: int) -> TensorMap:
        spatial = zip(self.sizes[1:-1], self.windows, self.lower, self.steps, strict=True)
        return replace(
            self._dense.tensor_map(argument, element_bytes, lines, line_bytes),
            box=(lines, line_bytes // element_bytes),
            steps=(1, *self.steps, 1),
            corners=tuple((low, low + (count - 1) * step - (size - 1)) for size, count, low, step in spatial),
        )

    @property
    def _dense(self) -> Tensor:
        return Tensor(
            self.of, self.sizes, tuple(math.prod(self.sizes[n + 1 :]) for n in range(len(self.sizes)))
        )


@dataclass(frozen=True)
class Boxed:
    """An access in the copy engine's terms.

    Along its lines and along memory, a box must not straddle a multiple of `runs`; 0 sets no such limit.
    """

    tensor: Tensor | Im2col
    index: IndexingMap
    runs: tuple[int, int]


def as_tensor(id: int, sizes: tuple[int, ...], index: IndexingMap, *axes: Expr) -> Boxed | None:
    """An access whose memory runs along the last of these variables, in lines along any before it."""
    address = linearize(index.results, sizes)
    strides = dict(address.terms)
    lowest = [digit for axis in axes if (digit := _lowest_digit(address, axis))]
    if index.constraints or len(lowest) < len(axes) or strides[lowest[-1]] != 1:
        return None
    coordinates = [*(atom for atom in strides if atom not in lowest), *lowest]
    if any(atom.low for atom in coordinates):
        return None
    extents = tuple(atom.high + 1 for atom in coordinates)
    tensor = Tensor(id, extents, tuple(strides[atom] for atom in coordinates), address.constant)
    return Boxed(tensor, indexing_map((), map(as_expr, coordinates)), (_run(lowest[0]), _run(lowest[-1])))


def as_im2col(
    id: int, sizes: tuple[int, ...], index: IndexingMap, windows: Sequence[Variable], line: Expr, minor: Expr
) -> Boxed | None:
    """An access to windows of an image, in which the variables `windows` are still the digits of `line`."""
    *outer, channel = index.results
    bounds = [Constraint(x, 0, size - 1) for x, size in zip(index.results, sizes, strict=True)]
    lowest, own = _lowest_digit(channel, minor), frozenset(windows)
    if len(sizes) < 3 or indexing_map((), index.results, bounds).constraints != index.constraints:
        return None
    if lowest is None or dict(channel.terms)[lowest] != 1 or own & channel.variables:
        return None
    found, counts, steps, offsets = [], [], [], []
    for x in outer:
        moving = [(atom, k) for atom, k in x.terms if own & as_expr(atom).variables]
        atom, step = moving[0] if moving else (Variable("", 0, 0), 1)
        if len(moving) > 1 or not isinstance(atom, Variable):
            return None
        found += [atom] * len(moving)
        counts.append(atom.extent)
        steps.append(step)
        offsets.append(x - as_expr(atom) * step)
    if found != list(windows) or steps[0] != 1 or offsets[0] is not as_expr(0) or counts[0] != sizes[0]:
        return None
    if not all(_is_blockwise(x, minor, _run(lowest)) for x in offsets):
        return None
    # A channel's coordinate wraps, or goes on into the next group's, unless it is all of the axis.
    run = (
        0
        if as_expr(lowest) is channel and lowest.high + 1 == sizes[-1] and not _run(lowest)
        else lowest.high + 1
    )
    tensor = Im2col(id, sizes, tuple(counts[1:]), tuple(x.low for x in offsets[1:]), tuple(steps[1:]))
    return Boxed(tensor, indexing_map((), [*(x - x.low for x in offsets[1:]), line, channel]), (0, run))


def _lowest_digit(x: Expr, axis: Expr) -> Atom | None:
    """The term of `x` that is `axis`, or `axis` modulo a run, if no other term changes within a run."""
    for atom, _ in x.terms:
        if as_expr(atom) is axis or (isinstance(atom, Mod) and atom.inner is axis):
            rest = total(as_expr(other) * k for other, k in x.terms if other != atom)
            return atom if _is_blockwise(rest, axis, _run(atom)) else None
    return None


def _run(digit: Atom) -> int:
    return digit.divisor if isinstance(digit, Mod) else 0


def _is_blockwise(x: Expr, axis: Expr, run: int) -> bool:
    """Whether `x` stays the same along each aligned run of `axis`, or along all of it."""
    if not run or not isinstance(axis.atom, Variable):
        return x.variables.isdisjoint(axis.variables)
    within = Variable("within", 0, run - 1)
    whole = as_expr(Variable("run", 0, axis.high // run)) * run + as_expr(within)
    return within not in x.substitute({axis.atom: whole}).variables
