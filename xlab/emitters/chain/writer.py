"""Write a chain's kernel as tile operations: each hero once, and a map for whatever lies between them."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import ml_dtypes

from xlab.analysis.affine import Expr, Variable, as_expr, variable
from xlab.analysis.indexing_map import Constraint, IndexingMap, indexing_map
from xlab.cost.accesses import Placed
from xlab.emitters.chain.columns import staged_columns
from xlab.emitters.chain.plan import Array, Chain
from xlab.emitters.chain.schedule import ChainSchedule
from xlab.emitters.chain.space import Hero
from xlab.hlo.types import BF16, F32, ElementType
from xlab.tiles import ops
from xlab.tiles.program import Declaration, Kernel, Tile

IDENTITIES = {"add": 0.0, "maximum": -math.inf, "minimum": math.inf}
Given = Mapping[int, str]


class Writer:
    """`corner` says where the present tile starts along each axis, and `values` names the heroes' tiles."""

    def __init__(self, chain: Chain, schedule: ChainSchedule) -> None:
        self.chain, self.space, self.schedule = chain, chain.space, schedule
        self.sizes = {axis: chain.tile_size(axis, schedule) for axis in chain.space.sizes}
        self.row_tile = Variable("i", 0, chain.row_tiles(schedule) - 1)
        self.corner: dict[str, Expr] = {"m": as_expr(self.row_tile) * schedule.m}
        self.body: list[ops.Op] = []
        self.tiles: dict[str, Tile] = {}
        self.declared: dict[str, Declaration] = {}
        self.values: dict[int, str] = {}
        self._constants: list[ops.Op] = []
        self._names: dict[object, str] = {}
        self._loaded: set[tuple[Array, Expr]] = set()

    def kernel(self, name: str, grid: Sequence[Variable], threads: int) -> Kernel:
        varying = tuple(each for each in grid if each.high)
        return Kernel(name, varying, (*self._constants, *self.body), self.tiles, self.declared, threads)

    # Tiles and statements.

    def name(self, stem: str, key: object = None) -> str:
        """A new name, or the one that `key` had before."""
        key = object() if key is None else key
        taken = set(self._names.values())
        numbered = (f"{stem}{number or ''}" for number in itertools.count())
        return self._names.setdefault(key, next(each for each in numbered if each not in taken))

    def add(self, op: ops.Op, type: ElementType, axes: Sequence[str]) -> str:
        name = str(ops.result_of(op))
        self.body.append(op)
        self.tiles[name] = Tile(type, tuple((axis, self.sizes[axis]) for axis in axes))
        return name

    def full(self, stem: str, number: float, type: ElementType = F32, axes: Sequence[str] = ("m",)) -> str:
        name = self.name(stem)
        return self.add(ops.Full(name, number) if number else ops.Zeros(name), type, axes)

    def constant(self, stem: str, number: float, type: ElementType = F32) -> str:
        """A tile of one number for each row, made once at the top of the kernel."""
        if (name := self.name(stem, (number, type))) not in self.tiles:
            outer, self.body = self.body, self._constants
            self.add(ops.Full(name, number), type, ["m"])
            self.body = outer
        return name

    def apply(self, name: str, opcode: str, *operands: str) -> str:
        """`name` is a stem, unless it is one of the operands, which is then updated."""
        widest = max((self.tiles[each] for each in operands), key=lambda each: len(each.axes))
        result = name if name in operands else self.name(name)
        return self.add(ops.Apply(result, opcode, operands), widest.type, [*widest.sizes])

    def selected(self, stem: str, condition: str, on_true: str, on_false: str) -> str:
        choice, tile = (
            ops.Apply(self.name(stem), "select", (condition, on_true, on_false)),
            self.tiles[on_true],
        )
        return self.add(choice, tile.type, [*tile.sizes])

    def converted(self, name: str, type: ElementType) -> str:
        tile = self.tiles[name]
        if tile.type is type:
            return name
        return self.add(ops.Convert(self.name(f"{name}_{type}"), name), type, [*tile.sizes])

    def clamped(self, stem: str, name: str, type: ElementType) -> str:
        """To the finite numbers of a type."""
        largest = float(ml_dtypes.finfo(type.dtype).max)
        raised = self.apply("raised", "maximum", name, self.constant("lowest", -largest))
        return self.apply(stem, "minimum", raised, self.constant("highest", largest))

    @contextmanager
    def nested(self) -> Iterator[list[ops.Op]]:
        """What is written inside the `with` goes to the list. Tiles that it loads are forgotten after it."""
        outer, loaded, self.body = self.body, set(self._loaded), []
        yield self.body
        self.body, self._loaded = outer, loaded

    # Indices.

    def position(self, axis: str) -> Expr:
        return self.corner.get(axis, ops.ZERO) + variable(axis, self.sizes[axis])

    def index(self, index: IndexingMap, axes: Sequence[str], masked: Sequence[str] = ()) -> IndexingMap:
        """An index for a tile of these axes, with a mask for the edges of those that are `masked`."""
        space = self.space
        values = {space.variable(x): self.position(x) if x in axes else ops.ZERO for x in space.sizes}
        values |= {each: ops.ZERO for each in space.outer if "n" not in self.corner}
        moved = index.substitute(values)
        edges = (Constraint(self.position(axis), 0, space.sizes[axis] - 1) for axis in masked)
        return indexing_map((), moved.results, (*moved.constraints, *edges))

    def access(self, array: Array, by_engine: bool, stem: str) -> ops.Access:
        if not by_engine or not array.boxed:
            return ops.Access(array.at.id, self.index(array.at.index, array.axes, array.axes))
        name = self.name(f"{stem}_tensor", array.boxed.tensor)
        self.declared[name] = array.boxed.tensor
        return ops.Access(name, self.index(array.boxed.index, array.axes))

    # Values.

    def map(
        self,
        stem: str,
        at: Placed,
        axes: Sequence[str],
        given: Given | None = None,
        fill: float | None = None,
    ) -> str:
        """`fill` is what it has past the end of its last axis."""
        known = {**self.values, **(given or {})}
        index = self.index(at.index, axes, axes[-1:] if fill is not None else ())
        is_computed = at.id in known and at.id in self.space.region.ids
        if is_computed and not index.constraints and [*self.tiles[known[at.id]].sizes] == [*axes]:
            return known[at.id]
        used = tuple({x.id: known[x.id] for x in self.space.cone(at, known) if x.id in known}.items())
        op = ops.Map(self.name(stem), ops.Access(at.id, index), used, fill if index.constraints else None)
        return self.add(op, self.space.graph[at.id].leaves[0].element_type, axes)

    def load(self, at: Placed) -> str:
        """An operand's tile. The chunks of one that changes from step to step take turns under one name."""
        array = self.chain.inputs[at]
        held = (axis for axis in array.axes if axis not in ("m", "n"))
        start = next((self.corner[axis] for axis in held if axis in self.corner), ops.ZERO)
        streams = "n" in array.axes
        name = self.name("b" if "m" not in array.axes else "a", array if streams else (array, start))
        if (array, start) not in self._loaded:
            if streams:
                self._loaded = {each for each in self._loaded if each[0] != array}
            self._loaded.add((array, start))
            access = self.access(array, self.schedule.specialized, name)
            self.add(ops.Load(name, access, fill=0), array.type, array.axes)
        return name

    def fetch(self, at: Placed) -> None:
        """Read what a value needs from memory ahead of its map, while the products are still under way."""
        staged = self.chain.staged(self.schedule) | staged_columns(self.chain, self.schedule)
        for each in (x for x in self.space.cone(at) if x.id not in self.values):
            if array := staged.get(each):
                name = self.name("c", each)
                load = ops.Load(name, self.access(array, True, name), fill=0)
                self.values[each.id] = self.add(load, array.type, array.axes)
            elif each in self.chain.column_inputs and self.schedule.specialized:
                self.values[each.id] = self.map("column", each, ("m", "n"), fill=0)

    def chunks(self, hero: Hero) -> Iterator[None]:
        """Put the corner at each chunk of a product's sum in turn."""
        for number in range(self.chain.chunks(hero.along, self.schedule)):
            self.corner[hero.along] = as_expr(number * self.sizes[hero.along])
            yield
        del self.corner[hero.along]

    def halves(self, product: Hero, term: str) -> list[str]:
        """The term, or for two passes its leading bits and the rest. An infinity goes in the rest."""
        if self.chain.passes(product) == 1:
            return [term]
        high = self.converted(self.clamped("clamped", term, BF16), BF16)
        return [high, self.converted(self.apply("rest", "subtract", term, self.converted(high, F32)), BF16)]

    def compute(self, hero: Hero) -> None:
        """A hero that folds a held axis."""
        name = self.name("sums" if hero.other else "folded")
        is_input, axes = self.space.is_input(hero.term), ("m", hero.along)
        if hero.columns != "n" and not is_input:
            self.fetch(hero.term)
        if hero.other:
            assert hero.columns
            sums, result_axes = None, ("m", hero.columns)
            for _ in self.chunks(hero):
                term = self.load(hero.term) if is_input else self.map("term", hero.term, axes, fill=0)
                for half in self.halves(hero, term):
                    sums = self.add(ops.Dot(name, half, self.load(hero.other), sums), F32, result_axes)
        else:
            term = self.map("term", hero.term, axes, fill=IDENTITIES[hero.opcode])
            self.add(ops.Reduce(name, self.converted(term, F32), opcode=hero.opcode), F32, ["m"])
        self.values[hero.id] = name

    def finish(self, hero: Hero) -> None:
        """Round a hero's f32 tile to its own type."""
        type = self.space.graph[hero.id].leaves[0].element_type
        self.values[hero.id] = self.converted(self.values[hero.id], type)

    def store_outputs(self, by_engine: bool) -> None:
        for each in self.chain.outputs:
            self.fetch(each.at)
        values = [self.map("out", each.at, self.space.axes_of(each.at.index)) for each in self.chain.outputs]
        for array, value in zip(self.chain.outputs, values, strict=True):
            in_order = array.axes == self.space.axes_of(array.at.index)
            self.body.append(ops.Store(self.access(array, by_engine and in_order, "out"), value))
