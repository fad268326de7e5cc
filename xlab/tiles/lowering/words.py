"""Narrow elements, several to a 32-bit register, which is how tensor cores and `ldmatrix` take them."""

from collections.abc import Mapping, Sequence
from functools import reduce

from xlab.gpu.builder import UNSIGNED, Cell, Scalar
from xlab.hlo.types import U32, ElementType
from xlab.tiles.layouts import Distribution, Position


def pack(elements: Sequence[Scalar]) -> Scalar:
    """Elements as one word, the first lowest. If they were loaded as one, LLVM sees that this is it."""
    bits = 32 // len(elements)
    return reduce(
        Scalar.__or__, (x.bitcast(UNSIGNED[bits]).resize(U32) << bits * n for n, x in enumerate(elements))
    )


def unpack(word: Scalar, type: ElementType) -> list[Scalar]:
    bits = 8 * type.bytes
    parts = [(word >> shift).resize(UNSIGNED[bits]) for shift in range(0, 32, bits)]
    return [each.resize(type) if type.is_integer else each.bitcast(type) for each in parts]


class Carried:
    """A thread's share of a tile that a loop carries. Neighbours of 16 bits go round it in one register."""

    def __init__(self, layout: Distribution, initial: Scalar) -> None:
        self._type, offsets = initial.type, layout.offsets
        count = 2 if initial.type.bytes == 2 and layout.vector % 2 == 0 else 1
        groups = (tuple(offsets[n : n + count]) for n in range(0, len(offsets), count))
        self._cells = {group: Cell(_joined([initial] * count)) for group in groups}

    def get(self) -> dict[Position, Scalar]:
        found: dict[Position, Scalar] = {}
        for group, cell in self._cells.items():
            found.update(
                zip(group, unpack(cell.get(), self._type) if group[1:] else [cell.get()], strict=True)
            )
        return found

    def set(self, share: Mapping[Position, Scalar]) -> None:
        for group, cell in self._cells.items():
            cell.set(_joined([share[at] for at in group]))


def _joined(elements: Sequence[Scalar]) -> Scalar:
    return pack(elements) if elements[1:] else elements[0]
