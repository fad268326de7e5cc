"""A thread's share of each tile, and the code that computes it or moves it to and from global memory."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from xlab.analysis.affine import Expr, Variable, as_expr, linearize
from xlab.analysis.indexing_map import IndexingMap, indexing_map
from xlab.cost.hardware import WARP
from xlab.gpu import elementwise
from xlab.gpu.addressing import lane
from xlab.gpu.builder import Cell, Lanes, Scalar, both, spread
from xlab.gpu.conversions import convert
from xlab.gpu.elemental import Elements, select
from xlab.gpu.hopper_thread import HopperThread
from xlab.gpu.thread import Buffer
from xlab.hlo.ops import Elementwise
from xlab.hlo.types import S32
from xlab.tiles import ops
from xlab.tiles.layouts import Distribution, Position, spell
from xlab.tiles.lowering.words import Carried
from xlab.tiles.program import Kernel, Scratch, Tile

#: A thread's elements of a tile, each by its distance from the thread's first.
Share = dict[Position, Scalar]


@dataclass(frozen=True)
class Registers:
    """One role's state. `values` binds the kernel's variables, and `threads` is how many threads it has."""

    code: Elements
    thread: HopperThread
    kernel: Kernel
    threads: int
    first_warp: Expr
    #: The thread's number within the role, as a value and as a variable.
    number: Scalar
    position: Expr
    values: Mapping[Variable, Expr]
    shares: dict[str, Share] = field(default_factory=dict)
    carried: dict[str, Carried] = field(default_factory=dict)
    scalars: dict[Variable, Cell] = field(default_factory=dict)

    def binding(self, variable: Variable, value: Expr) -> "Registers":
        return replace(self, values={**self.values, variable: value})

    def refreshed(self) -> "Registers":
        """With the present values of the variables that `Let` sets."""
        now = {x: self.code.bind(x.name, cell.get(), x.extent) for x, cell in self.scalars.items()}
        return replace(self, values={**self.values, **now}) if now else self

    def let(self, variable: Variable, value: Scalar) -> None:
        if variable not in self.scalars:
            self.scalars[variable] = Cell(self.thread.constant(0))
        self.scalars[variable].set(value.resize(S32))

    def number_in(self, tile: Tile, number: float) -> Scalar:
        return elementwise.constant(self.thread, np.asarray(number).astype(tile.type.dtype), tile.type)

    def spread_over(self, name: str, tile: Tile) -> Share:
        """A tile's elements at the places of another, which may have more axes."""
        share, axes = self.get(name), [[*tile.sizes].index(axis) for axis in self.kernel.tiles[name].sizes]
        return {at: share[tuple(at[n] for n in axes)] for at in self.spread(tile).offsets}

    def scalar(self, x: Expr) -> Scalar:
        return self.code.evaluate(x.substitute(self.values))[0]

    def spread(self, tile: Tile) -> Distribution:
        assert tile.layout
        return tile.layout.distribute(tile.sizes, self.threads)

    def is_distinct(self, tile: Tile) -> Scalar | None:
        """Whether this thread holds elements of its own, and not copies of another's."""
        distinct = self.spread(tile).distinct_threads
        return self.number < distinct if distinct < self.threads else None

    def get(self, name: str) -> Share:
        return self.carried[name].get() if name in self.carried else self.shares[name]

    def set(self, name: str, share: Share) -> None:
        if name in self.carried:
            self.carried[name].set(share)
        self.shares[name] = share

    def vectors(self, tile: Tile, index: IndexingMap) -> Iterator[tuple[list[Position], IndexingMap]]:
        """For each vector of this thread's, where its lanes are in the tile, and the index that they have."""
        layout = self.spread(tile)
        origin, lanes = (
            layout.origin(self.position),
            spell(lane(layout.vector), layout.registers, layout.axes),
        )
        for first in range(0, len(layout.offsets), layout.vector):
            offsets = layout.offsets[first : first + layout.vector]
            places = zip(tile.variables.items(), offsets[0], strict=True)
            here = {variable: origin[axis] + lanes[axis] + offset for (axis, variable), offset in places}
            yield offsets, index.substitute({**self.values, **here})

    def address(self, array: int | str, index: IndexingMap) -> Expr:
        declared = self.kernel.declared.get(str(array))
        return linearize(
            index.results,
            declared.sizes if isinstance(declared, Scratch) else self.code.body.sizes(int(array)),
        )

    def buffers(self, array: int | str) -> list[Buffer]:
        """An output that the kernel returns twice has two."""
        if isinstance(scratch := self.kernel.declared.get(str(array)), Scratch):
            return [self.thread.scratch(scratch.type, math.prod(scratch.sizes), scratch.offset)]
        return (
            [self.code.inputs[int(array)]] if array in self.code.inputs else self.code.buffers_of(int(array))
        )


def full(state: Registers, op: ops.Zeros | ops.Full) -> None:
    tile = state.kernel.tiles[op.result]
    number = state.number_in(tile, op.number if isinstance(op, ops.Full) else 0)
    state.carried[op.result] = Carried(state.spread(tile), number)


def index(state: Registers, op: ops.Index) -> None:
    share = Share()
    for offsets, at in state.vectors(state.kernel.tiles[op.result], indexing_map((), [op.of_each])):
        share.update(zip(offsets, spread(state.code.evaluate(at.results[0]), len(offsets)), strict=True))
    state.set(op.result, share)


def let(state: Registers, op: ops.Let) -> None:
    if isinstance(op.be, Expr):
        return state.let(op.variable, state.scalar(op.be))
    address = state.address(op.be.array, op.be.index)
    state.let(op.variable, state.thread.load(state.buffers(op.be.array)[0], state.scalar(address))[0])


def compute(state: Registers, op: ops.Map) -> None:
    code, tile, share = state.code, state.kernel.tiles[op.result], Share()
    given = {id: state.spread_over(name, tile) for id, name in op.given}
    for offsets, index in state.vectors(tile, op.value.index):
        with code.given({id: [each[at] for at in offsets] for id, each in given.items()}):
            lanes = None if index.is_empty else code.lanes(int(op.value.array), index)
        share.update(
            zip(offsets, spread(_filled(state, lanes, index, tile, op.fill), len(offsets)), strict=True)
        )
    state.set(op.result, share)


def change_type(state: Registers, op: ops.Convert) -> None:
    share, type = state.get(op.value), state.kernel.tiles[op.result].type
    state.set(op.result, dict(zip(share, convert(state.thread, [*share.values()], type), strict=True)))


def pin(state: Registers, name: str) -> None:
    """A tile is computed no later than here, and what follows reads it no earlier."""
    share = state.get(name)
    state.set(name, dict(zip(share, state.thread.pin([*share.values()]), strict=True)))


def apply(state: Registers, op: ops.Apply) -> None:
    shares = [state.spread_over(each, state.kernel.tiles[op.result]) for each in op.operands]
    found = elementwise.apply(state.thread, Elementwise(op.opcode), [[*each.values()] for each in shares])
    state.set(op.result, dict(zip(shares[0], found, strict=True)))


def take_slice(state: Registers, op: ops.Slice) -> None:
    whole = state.get(op.value)
    state.set(op.result, {at: whole[source] for source, at in sliced(state, op).items()})


def sliced(state: Registers, op: ops.Slice) -> dict[Position, Position]:
    """The positions that a thread takes from the whole tile, each with its position in the slice."""
    tile, start = state.kernel.tiles[op.result], op.start.substitute(state.values)
    assert not start.terms, "registers cannot be chosen at run time"
    shift = [start.constant * (axis == op.axis) for axis in tile.sizes]
    return {tuple(map(sum, zip(at, shift, strict=True))): at for at in state.spread(tile).offsets}


def reduce(state: Registers, op: ops.Reduce) -> None:
    """A thread folds its own elements as a tree, whose branches run side by side. Then lanes swap."""
    whole, thread, rows = state.kernel.tiles[op.value], state.thread, dict[Position, Lanes]()
    ((position, axis),) = (
        (n, x) for n, x in enumerate(whole.sizes) if x not in state.kernel.tiles[op.result].sizes
    )
    for at, value in state.get(op.value).items():
        rows.setdefault(at[:position] + at[position + 1 :], []).append(value)

    def combine(left: Lanes, right: Lanes) -> Lanes:
        return elementwise.apply(thread, Elementwise(op.opcode), [left, right])

    def tree(values: Lanes) -> Lanes:
        half = len(values) // 2
        return combine(tree(values[:half]), tree(values[half:])) if half else values

    totals, below = [tree(each)[0] for each in rows.values()], 1
    for digit in state.spread(whole).threads:
        for bit in range(digit.size.bit_length() - 1) if digit.axis == axis else ():
            assert below << bit < WARP, "an axis that is folded lies within a warp"
            totals = combine(totals, [thread.shuffle(each, "butterfly", below << bit) for each in totals])
        below *= digit.size
    if op.accumulator:
        totals = combine([*map(state.get(op.accumulator).__getitem__, rows)], totals)
    state.set(op.result, dict(zip(rows, totals, strict=True)))


def load(state: Registers, op: ops.Load) -> None:
    tile, (buffer,), share = state.kernel.tiles[op.result], state.buffers(op.source.array), Share()
    for offsets, index in state.vectors(tile, op.source.index):
        lanes = None if index.is_empty else _load(state, buffer, op.source.array, index, len(offsets))
        share.update(
            zip(offsets, spread(_filled(state, lanes, index, tile, op.fill), len(offsets)), strict=True)
        )
    state.set(op.result, share)


def store(state: Registers, op: ops.Store) -> None:
    code, tile, share = state.code, state.kernel.tiles[op.value], state.get(op.value)
    for offsets, index in state.vectors(tile, op.target.index):
        inside: Sequence[Scalar | None] = code.holds(index.constraints) or [None]
        lanes = [share[at] for at in offsets]
        # A vector that the mask may cut through is stored one element at a time.
        runs = (
            [(index, lanes)]
            if len(inside) == 1
            else [(one_lane(index, len(lanes), n), [x]) for n, x in enumerate(lanes)]
        )
        for wanted, (where, values) in zip(inside, runs, strict=True):
            with code.when(both(wanted, state.is_distinct(tile))):
                for buffer in state.buffers(op.target.array) if not where.is_empty else ():
                    code.store(buffer, state.address(op.target.array, where), values)


def prefetch(state: Registers, op: ops.Prefetch) -> None:
    for offsets, index in state.vectors(state.kernel.tiles[op.like], op.source.index):
        address = state.address(op.source.array, one_lane(index, len(offsets)))
        state.thread.prefetch(state.buffers(op.source.array)[0], state.scalar(address))


def one_lane(index: IndexingMap, lanes: int, number: int = 0) -> IndexingMap:
    return index.substitute({Variable("lane", 0, lanes - 1): as_expr(number)})


def _load(state: Registers, buffer: Buffer, array: int | str, index: IndexingMap, lanes: int) -> Lanes:
    """Where two lanes share each element, as packed 4-bit weights do, half a vector serves."""
    half = Variable("half", 0, 1)
    pairs = index.substitute({Variable("lane", 0, lanes - 1): lane(lanes // 2) * 2 + as_expr(half)})
    if lanes >= 4 and pairs is not index and half not in pairs.variables:
        loaded = state.code.load(buffer, state.address(array, pairs), pairs.constraints)
        return [each for each in spread(loaded, lanes // 2) for _ in range(2)]
    return state.code.load(buffer, state.address(array, index), index.constraints)


def _filled(
    state: Registers, lanes: Lanes | None, index: IndexingMap, tile: Tile, fill: float | None
) -> Lanes:
    filler = [state.number_in(tile, fill or 0)]
    return (
        select(None if fill is None else state.code.holds(index.constraints), lanes, filler)
        if lanes
        else filler
    )
