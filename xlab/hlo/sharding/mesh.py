"""Meshes and shardings: which device holds which piece of an array.

Devices are numbered from 0, and a mesh lays those numbers out as a grid. So a *mesh axis* is one digit of a
device's number, and that is all that xlab keeps of it. XLA's lists of devices and Shardy's named axes then
mean the same thing, and part of an axis is an axis too. Names matter only when a sharding is shown.

A *sharding* lists, for each dimension of an array, the axes that split it, major first. The array is
*replicated* along all other axes. Pieces have equal sizes, so where a size does not divide, the last pieces
end in *padding*, which may hold anything.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from xlab.errors import UnsupportedError
from xlab.hlo.sizes import ceil_div


class Axis(NamedTuple):
    """Device `d` is at position `d // stride % size` along it."""

    stride: int
    size: int

    @property
    def end(self) -> int:
        return self.stride * self.size


MeshAxes = tuple[Axis, ...]


def count(axes: Iterable[Axis]) -> int:
    return math.prod(each.size for each in axes)


def position(axes: MeshAxes, device: Any) -> Any:
    """Which of `count(axes)` pieces a device holds. `device` may be an array of numbers."""
    found = device * 0
    for each in axes:
        found = found * each.size + device // each.stride % each.size
    return found


def merged(axes: Iterable[Axis]) -> MeshAxes:
    """The same split, with neighbouring digits joined."""
    found: list[Axis] = []
    for each in axes:
        if found and found[-1].stride == each.end:
            found[-1] = Axis(each.stride, each.size * found[-1].size)
        elif each.size > 1:
            found.append(each)
    return tuple(found)


def other_axes(axes: Iterable[Axis], devices: int) -> MeshAxes:
    """The digits of a device's number that `axes` leave out, major first."""
    edges = [1, *(edge for each in sorted(axes) for edge in (each.stride, each.end)), devices]
    gaps = zip(edges[::2], edges[1::2], strict=True)
    return tuple(Axis(start, end // start) for start, end in gaps if end > start)[::-1]


def device_order(axes: MeshAxes) -> np.ndarray:
    """The devices at position 0, 1, 2 and so on along `axes`, starting from device 0."""
    order = np.zeros(1, np.int64)
    for each in axes:
        order = np.add.outer(order, np.arange(each.size) * each.stride).reshape(-1)
    return order


def axes_in(order: Sequence[int]) -> MeshAxes | None:
    """The inverse of `device_order`, if the devices do form a grid."""
    found: list[Axis] = []
    while (step := count(found)) < len(order):
        stride, size = int(order[step]), 1
        while size * step < len(order) and order[size * step] == size * stride:
            size += 1
        if stride <= 0:
            return None
        found.insert(0, Axis(stride, size))
    return tuple(found) if np.array_equal(device_order(tuple(found)), order) else None


@dataclass(frozen=True, slots=True)
class Sharding:
    dimensions: tuple[MeshAxes, ...]

    @staticmethod
    def replicated(rank: int) -> Sharding:
        return Sharding(((),) * rank)

    @property
    def axes(self) -> MeshAxes:
        return tuple(axis for each in self.dimensions for axis in each)

    def piece_sizes(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(ceil_div(size, count(axes)) for size, axes in zip(sizes, self.dimensions, strict=True))

    def piece(self, whole: np.ndarray, device: int) -> np.ndarray:
        """What a device holds, with zeros for padding."""
        sizes = self.piece_sizes(whole.shape)
        part = whole[self._region(sizes, device)]
        piece = np.zeros_like(whole, shape=sizes, order="C")  # CuPy's arrays do too
        piece[tuple(slice(size) for size in part.shape)] = part
        return piece

    def holders(self, device: int) -> list[int]:
        """The devices that hold one replica between them: the one that `device` has a piece of."""
        first = device - sum(position((each,), device) * each.stride for each in self.axes)
        return (first + device_order(self.axes)).tolist()

    def whole(
        self, pieces: Sequence[np.ndarray] | Mapping[int, np.ndarray], sizes: Sequence[int], device: int = 0
    ) -> np.ndarray:
        """The array of the `pieces` that `holders(device)` have."""
        whole = np.empty_like(pieces[device], shape=tuple(sizes), order="C")
        for holder in self.holders(device):
            part = whole[self._region(pieces[holder].shape, holder)]
            part[...] = pieces[holder][tuple(slice(size) for size in part.shape)]
        return whole

    def _region(self, sizes: Sequence[int], device: int) -> tuple[slice | EllipsisType, ...]:
        """It ends in an ellipsis, so that even of a scalar it gives a view."""
        starts = (position(axes, device) * size for axes, size in zip(self.dimensions, sizes, strict=True))
        return (*(slice(start, start + size) for start, size in zip(starts, sizes, strict=True)), ...)


@dataclass(frozen=True)
class Mesh:
    """All of a program's devices. `names` are the user's for its axes, where the program has any."""

    devices: int
    names: tuple[tuple[str, Axis], ...] = ()

    @staticmethod
    def of(sizes: Mapping[str, int]) -> Mesh:
        """The first axis is the major one."""
        devices = stride = math.prod(sizes.values())
        axes = [(name, Axis(stride := stride // size, size)) for name, size in sizes.items()]
        return Mesh(devices, tuple((name, axis) for name, axis in axes if axis.size > 1))

    def name_axes(self, axes: Iterable[Axis]) -> tuple[str, ...]:
        """A part of an axis is written as Shardy does: `data:(2)4` is 4 long, inside a part of 2."""
        found = []
        for axis in merged(axes):
            inside = [(name, x) for name, x in self.names if x.stride < axis.end and axis.stride < x.end]
            for name, named in inside or [("devices", Axis(1, self.devices))]:
                start, end = max(axis.stride, named.stride), min(axis.end, named.end)
                is_all = end // start == named.size
                found.append(name if is_all else f"{name}:({named.end // end}){end // start}")
        return tuple(found)

    def spell(self, sharding: Sharding) -> str:
        """As JAX's `PartitionSpec`."""
        names = [self.name_axes(each) for each in sharding.dimensions]
        entries = (repr(each[0] if len(each) == 1 else each or None) for each in names)
        return f"P({', '.join(entries)})" if sharding.axes else "replicated"

    def prime_axes(self, used: Iterable[Axis]) -> MeshAxes:
        """The finest axes, major first, that all of `used` are made of. Any two are equal or independent."""
        edges = sorted({1, self.devices, *(edge for each in used for edge in (each.stride, each.end))})
        found = []
        for start, end in pairwise(edges):
            if end % start or end > self.devices:
                raise UnsupportedError("its shardings do not lie on one mesh")
            while start < end:
                size = next(n for n in range(2, end + 1) if end // start % n == 0)
                found.append(Axis(start, size))
                start *= size
        return tuple(found[::-1])


def refined(sharding: Sharding, primes: MeshAxes) -> Sharding:
    """The same sharding in terms of `Mesh.prime_axes`."""
    return Sharding(
        tuple(
            tuple(prime for axis in axes for prime in primes if axis.stride <= prime.stride < axis.end)
            for axes in sharding.dimensions
        )
    )
