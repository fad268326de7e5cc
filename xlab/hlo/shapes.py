"""Shapes: the static type of a value, either an array or a tuple of values."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from xlab.errors import InvalidInputError
from xlab.hlo.types import ElementType


class ShapeError(InvalidInputError):
    """An op was given operands or attributes that do not fit together."""


@dataclass(frozen=True, slots=True)
class Layout:
    """How an array lies in memory: its axes from fastest to slowest, and whatever followed the colon."""

    minor_to_major: tuple[int, ...]
    details: str = ""

    @property
    def is_tiled(self) -> bool:
        """A TPU's layouts cut an array into tiles, as in `{1,0:T(8,128)}`, and pad the last ones."""
        return "T(" in self.details


@dataclass(frozen=True, slots=True)
class Shape:
    """An array's element type and sizes. A `layout` of None is row-major, the usual case.

    `dynamic` is empty unless a size is known only at run time. It then marks each axis as HLO text does:
    "" if it is static, "<=" if its size is a bound, "?" if it has none (its size is then 1).
    """

    element_type: ElementType
    sizes: tuple[int, ...] = ()
    layout: Layout | None = None
    dynamic: tuple[str, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def elements(self) -> int:
        return math.prod(self.sizes)

    @property
    def bytes(self) -> int:
        return self.elements * self.element_type.bytes

    @property
    def leaves(self) -> tuple[Shape, ...]:
        return (self,)

    @property
    def major_to_minor(self) -> tuple[int, ...]:
        """The axes from slowest to fastest in memory."""
        return self.layout.minor_to_major[::-1] if self.layout else tuple(range(self.rank))

    def without_layout(self) -> Shape:
        return Shape(self.element_type, self.sizes, None, self.dynamic) if self.layout else self

    def with_sizes(self, sizes: Iterable[int]) -> Shape:
        return Shape(self.element_type, tuple(sizes))

    def with_type(self, element_type: ElementType) -> Shape:
        return Shape(element_type, self.sizes)

    def __str__(self) -> str:
        sizes = [str(size) for size in self.sizes]
        for axis, mark in enumerate(self.dynamic):
            sizes[axis] = mark if mark == "?" else mark + sizes[axis]
        return f"{self.element_type}[{','.join(sizes)}]"


@dataclass(frozen=True, slots=True)
class TupleShape:
    items: tuple[AnyShape, ...]

    @property
    def leaves(self) -> tuple[Shape, ...]:
        """The arrays inside, depth first."""
        return tuple(leaf for item in self.items for leaf in item.leaves)

    @property
    def bytes(self) -> int:
        return sum(leaf.bytes for leaf in self.leaves)

    def without_layout(self) -> TupleShape:
        return TupleShape(tuple(item.without_layout() for item in self.items))

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.items))})"


AnyShape = Shape | TupleShape


def same_but_for_layout(a: AnyShape, b: AnyShape) -> bool:
    return a is b or a == b or a.without_layout() == b.without_layout()


def one_or_tuple(shapes: Iterable[AnyShape]) -> AnyShape:
    """The result of a variadic op: a tuple, unless there is just one."""
    items = tuple(shapes)
    return items[0] if len(items) == 1 else TupleShape(items)
