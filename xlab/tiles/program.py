"""Tile programs: kernels, and what they declare. All are immutable, so a pass's input is its record."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from xlab.analysis.affine import Expr, Variable, variable
from xlab.cost.hardware import LINE_BYTES, WARP
from xlab.hlo.module import Computation, Module
from xlab.hlo.types import ElementType
from xlab.tiles.layouts import Layout, Swizzled
from xlab.tiles.ops import Op, Ops, Role, Slot, pieces, result_of, walk
from xlab.tiles.tensors import Im2col, RaggedTensor, Tensor

MBARRIER_BYTES = 8


@dataclass(frozen=True)
class Tile:
    """A tile's type. Its last axis is the one along which its memory runs.

    Until it has a `layout`, the tile is the block's as a whole.
    """

    type: ElementType
    axes: tuple[tuple[str, int], ...]
    layout: Layout | None = None

    @property
    def sizes(self) -> dict[str, int]:
        return dict(self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(size for _, size in self.axes)

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.type.bytes

    @property
    def variables(self) -> dict[str, Variable]:
        """What stands for each axis in an index."""
        return {axis: Variable(axis, 0, size - 1) for axis, size in self.axes}

    def along(self, axis: str) -> Expr:
        return variable(axis, self.sizes[axis])

    def resized(self, **sizes: int) -> Tile:
        return replace(self, axes=tuple((axis, sizes.get(axis, size)) for axis, size in self.axes))


@dataclass(frozen=True)
class Shared:
    """A ring of `stages` tiles in shared memory, from byte `offset` on."""

    tile: Tile
    stages: int = 1
    layout: Swizzled | None = None
    offset: int | None = None

    @property
    def bytes(self) -> int:
        return self.stages * self.tile.bytes

    @property
    def alignment(self) -> int:
        """A swizzle repeats after eight lines, and the hardware counts those from address 0."""
        return max(8 * self.layout.line_bytes if self.layout else 0, LINE_BYTES)


@dataclass(frozen=True)
class Mbarriers:
    """A ring of mbarriers. A phase of one ends after `arrivals`, and all the bytes that they announced."""

    stages: int
    arrivals: int
    offset: int | None = None

    alignment = MBARRIER_BYTES

    @property
    def bytes(self) -> int:
        return self.stages * MBARRIER_BYTES


@dataclass(frozen=True)
class Scratch:
    """An array at byte `offset` of scratch memory, where one kernel leaves values for the next."""

    type: ElementType
    sizes: tuple[int, ...]
    offset: int = 0

    @property
    def bytes(self) -> int:
        return math.prod(self.sizes) * self.type.bytes


Ring = Shared | Mbarriers
Declaration = Ring | Scratch | Tensor | RaggedTensor | Im2col
Kind = TypeVar("Kind")


@dataclass(frozen=True)
class Kernel:
    """One launch. It has a block for each value of its `grid` variables, and `threads` in each."""

    name: str
    grid: tuple[Variable, ...]
    body: Ops
    tiles: Mapping[str, Tile]
    declared: Mapping[str, Declaration] = field(default_factory=dict)
    threads: int | None = None
    cluster: int = 1

    def all(self, kind: type[Kind]) -> dict[str, Kind]:
        return {name: each for name, each in self.declared.items() if isinstance(each, kind)}

    def shared(self, slot: Slot) -> Shared:
        found = self.declared[slot.ring]
        assert isinstance(found, Shared)
        return found

    def tile_of(self, operand: str | Slot) -> Tile:
        return self.tiles[operand] if isinstance(operand, str) else self.shared(operand).tile

    def moved_tile(self, op: Op) -> Tile | None:
        """The tile whose axes an operation's access speaks of."""
        name = result_of(op) or getattr(op, "like", None) or getattr(op, "value", None)
        operand = name or next(
            (x for x in pieces(op, Slot) if isinstance(self.declared[x.ring], Shared)), None
        )
        return self.tile_of(operand) if operand else None

    @property
    def roles(self) -> list[Role | None]:
        """Whatever runs at once: each instance of each role, or None for a block that has no roles."""
        return [each for op in self.body if isinstance(op, Role) for each in op.separated()] or [None]

    def threads_in(self, role: Role | None) -> int:
        assert self.threads is not None, "a kernel has threads by the time that it has layouts"
        return role.warps * WARP if role else self.threads

    def updated(self, body: Ops, new: Mapping[str, Tile | Declaration] | None = None) -> Kernel:
        """With another body, and `new` or changed names. Tiles that the body never assigns are dropped."""
        names = {**self.tiles, **self.declared, **(new or {})}
        assigned = {result_of(op) for op in walk(body)}
        tiles = {name: x for name, x in names.items() if isinstance(x, Tile) and name in assigned}
        declared = {name: x for name, x in names.items() if not isinstance(x, Tile)}
        return replace(self, body=body, tiles=tiles, declared=declared)


@dataclass(frozen=True, repr=False)
class Program:
    """Kernels that run one after another, and the fused computation that their accesses refer to."""

    hlo: Module
    kernels: tuple[Kernel, ...]

    def __str__(self) -> str:
        from xlab.tiles.printer import print_program

        return print_program(self)

    def __repr__(self) -> str:
        return f"<Program of tiles: {', '.join(each.name for each in self.kernels)}>"


def fused_module(computations: Mapping[str, Computation], body: Computation) -> Module:
    """A fusion's body as the entry of a module, with what it calls, and with its ids as they are."""

    def with_callees(caller: Computation) -> dict[str, Computation]:
        called = (with_callees(computations[name]) for each in caller for name in each.op.calls)
        return {name: each for found in called for name, each in found.items()} | {caller.name: caller}

    found = with_callees(body)
    return Module("fusion", found, body.name, max(x.id for each in found.values() for x in each) + 1)
