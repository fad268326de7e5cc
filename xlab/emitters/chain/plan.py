"""Plans for the chain emitter: what is known of a chain, and the schedule that it takes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from xlab.analysis.affine import as_expr
from xlab.cost.accesses import Placed
from xlab.cost.graph import Region
from xlab.cost.hardware import REGISTER_BYTES, VECTOR_BYTES
from xlab.cost.refusals import Refused
from xlab.emitters.chain.loops import Fold, Loop, Shift, find_loops
from xlab.emitters.chain.masks import Mask, find_mask, may_have_gaps
from xlab.emitters.chain.schedule import CHUNK_DEPTH, ChainSchedule
from xlab.emitters.chain.space import MAX_HELD, Hero, Space
from xlab.emitters.matmul.arrays import find_boxes, is_aligned_vector
from xlab.hlo import ops
from xlab.hlo.marks import ChainRule
from xlab.hlo.sizes import ceil_div, round_up
from xlab.hlo.types import F32, ElementType
from xlab.record.plans import Plan
from xlab.tiles.layouts import MMA_ROWS
from xlab.tiles.tensors import Boxed, as_tensor

#: Ops whose every element is one of their only operand's, perhaps rounded.
_PASSING = (ops.Convert, ops.Reshape, ops.Bitcast, ops.Transpose, ops.Copy)


@dataclass(frozen=True, slots=True)
class Array:
    """An input or an output whose tile has these `axes`, the last of which runs along its memory.

    Threads can copy it in vectors of `vector` elements, and the copy engine can if it is `boxed`.
    """

    at: Placed
    type: ElementType
    axes: tuple[str, ...]
    vector: int
    boxed: Boxed | None


class Chain:
    """What is known of a chain before it has a schedule."""

    def __init__(self, space: Space, rules: Sequence[ChainRule]) -> None:
        self.space, self.rules = space, tuple(rules)
        self.loops: tuple[Loop, ...] = find_loops(space, rules)
        self.mask = find_mask(space, self.loops) if "skip-tiles" in rules and self.loops else None
        #: The products' operands that come from memory, by where the product asks for them.
        self.inputs = {
            each: self._array(space.source(each), space.axes_of(each.index))
            for hero in space.heroes.values()
            for each in self.inputs_of(hero)
        }
        self.outputs = [self._array(each, space.axes_of(each.index)) for each in space.outputs]

    @cached_property
    def side_inputs(self) -> dict[Placed, Array]:
        """The inputs of which a map reads a whole tile, such as a bias or a residual."""
        tiles = (at for at, axes in self._mapped.items() if len(axes) == 2 and axes[0] == "m")
        return {at: self._array(at, self._mapped[at]) for at in tiles}

    @cached_property
    def column_inputs(self) -> list[Placed]:
        """The inputs of which a step reads one number for each column."""
        return [at for at, axes in self._mapped.items() if axes == ("n",)]

    @cached_property
    def boxed_columns(self) -> list[Array]:
        """The column inputs that lie so that the copy engine could fetch them."""
        found = []
        for at in self.column_inputs:
            node = self.space.graph[at.id]
            type = node.leaves[0].element_type
            boxed = as_tensor(node.id, node.sizes, at.index, as_expr(self.space.variable("n")))
            if boxed and not any(boxed.runs) and type.bytes <= REGISTER_BYTES:
                found.append(Array(at, type, ("n",), 1, boxed))
        return found

    @cached_property
    def _mapped(self) -> dict[Placed, tuple[str, ...]]:
        """What the maps read from memory in one way, except for the mask, which whole tiles skip."""
        space, places = self.space, dict[int, set[Placed]]()
        terms = (each.term for each in space.heroes.values() if each.columns != "n")
        for value in (*(each for each in terms if not space.is_input(each)), *space.outputs):
            for each in (x for x in space.cone(value) if x.id not in space.region.ids):
                places.setdefault(each.id, set()).add(each)
        masking = {each.id for each in space.cone(self.mask.predicate)} if self.mask else set()
        lone = (at for id, (at, *others) in places.items() if not others and id not in masking)
        return {at: space.axes_of(at.index) for at in lone if not at.index.constraints}

    def staged(self, schedule: ChainSchedule) -> dict[Placed, Array]:
        """The side inputs that the copy engine fetches. Threads read the others straight from memory."""
        wide = {at: x for at, x in self.side_inputs.items() if x.boxed and x.type.bytes <= 4}
        return wide if schedule.engine_reads else {}

    def inputs_of(self, hero: Hero) -> list[Placed]:
        return [each for each in (hero.term, hero.other) if each and self.space.is_input(each)]

    def unrounded(self, at: Placed) -> Placed | None:
        """The f32 value of which a term is only the rounding, if there is one."""
        space = self.space
        while at.id in space.region.ids and isinstance(op := space.graph[at.id].op, _PASSING):
            (at,) = space.operands(at)
            if isinstance(op, ops.Convert):
                return at if space.graph[at.id].leaves[0].element_type is F32 else None
        return None

    def passes(self, product: Hero) -> int:
        """A computed f32 term meets a bf16 operand in two halves, which keep more bits than TF32 does."""
        assert product.other
        term_type = self.space.graph[product.term.id].leaves[0].element_type
        is_wide = term_type is not self.inputs[product.other].type
        return 1 + (is_wide and not self.space.is_input(product.term))

    def products_in(self, loop: Loop) -> list[Hero]:
        """The products that make a loop's tiles."""
        behind = {x.id for fold in loop for x in self.space.heroes_behind(fold.hero.term, fold.replaced)}
        return [hero for hero in self.space.heroes.values() if hero.id in behind and hero.columns == "n"]

    def tile_size(self, axis: str, schedule: ChainSchedule) -> int:
        """A held axis is padded to what the tensor cores take."""
        if axis in ("m", "n"):
            return schedule.m if axis == "m" else schedule.n
        size = self.space.sizes[axis]
        if schedule.specialized and size > MMA_ROWS:  # The copy engine is slow with lines of one sector.
            return CHUNK_DEPTH if size > MAX_HELD else round_up(size, 2 * MMA_ROWS)
        return round_up(size, MMA_ROWS)

    def chunks(self, axis: str, schedule: ChainSchedule) -> int:
        return 1 if axis in ("m", "n") else ceil_div(self.space.sizes[axis], self.tile_size(axis, schedule))

    def row_tiles(self, schedule: ChainSchedule) -> int:
        return ceil_div(self.space.sizes["m"], schedule.m)

    def tiles(self, schedule: ChainSchedule) -> int:
        """The pieces of work, each of which one block does."""
        return math.prod(each.extent for each in self.space.batch) * self.row_tiles(schedule) * schedule.parts

    def mask_under(self, schedule: ChainSchedule) -> Mask | None:
        """A walk that is split or short skips nothing."""
        return self.mask if schedule.parts == 1 and schedule.steps > 2 else None

    def skips_gaps(self, schedule: ChainSchedule) -> bool:
        return schedule.specialized and bool(self.mask_under(schedule)) and self._has_gaps

    @cached_property
    def _has_gaps(self) -> bool:
        return bool(self.mask and may_have_gaps(self.space, self.mask))

    def tracks(self, fold: Fold, shift: Shift) -> bool:
        """Whether a fold is itself the running maximum that a shift needs."""
        same = self.space.behind_moves(fold.hero.term) == self.space.behind_moves(shift.value)
        return same and fold.hero.opcode == "maximum"

    def _array(self, at: Placed, axes: tuple[str, ...]) -> Array:
        node, space = self.space.graph[at.id], self.space
        type, options = node.leaves[0].element_type, []
        for order in (axes, axes[::-1]):
            minor, length = as_expr(space.variable(order[-1])), space.sizes[order[-1]]
            widths = (x for x in (8, 4, 2) if x * type.bytes <= VECTOR_BYTES and length % x == 0)
            vector = next((x for x in widths if is_aligned_vector(at.index, node.sizes, minor, x)), 1)
            can_box = len(axes) == 2 and space.region.target.has_wgmma
            boxed = find_boxes(node, at.index, as_expr(space.variable(order[0])), minor) if can_box else None
            options.append(Array(at, type, order, vector, boxed if boxed and boxed.runs == (0, 0) else None))
        return max(options, key=lambda each: (bool(each.boxed), each.vector))


@dataclass(frozen=True, kw_only=True)
class ChainPlan(Plan):
    chain: Chain
    schedule: ChainSchedule

    @cached_property
    def boundaries(self) -> frozenset[int]:
        folds = [fold for loop in self.chain.loops for fold in loop]
        shifted = {fold.shift.value.id for fold in folds if fold.shift}
        matched = {at.id for fold in folds if fold.match for at in (fold.match.predicate, fold.match.value)}
        masks = {at.id for at in self.chain.mask.values} if self.chain.mask else set()
        guards = {at.id for fold in folds for guard in fold.guards for at, _ in guard}
        terms = (self.chain.unrounded(x.hero.term) for x in folds if x.hero.other and self.schedule.overlaps)
        wide = (each.id for each in terms if each)
        return frozenset(shifted.union(matched, masks, guards, wide, *(fold.replaced for fold in folds)))


def for_twin(plan: ChainPlan, region: Region) -> ChainPlan:
    """The schedule, launches and time are the same. Only the chain names instructions."""
    chain = Chain(Space(region, plan.chain.space.loops), plan.chain.rules)
    return replace(plan, chain=chain, heroes=tuple(chain.space.heroes))


def chains_of(region: Region, rules: Sequence[ChainRule]) -> Iterator[Chain]:
    """The region with every axis held, and with a loop, as far as each is possible.

    A mask with a limit has the operands read once more, so then the chain that skips nothing is offered too.
    """
    refusals = []
    for loops in (False, True):
        try:
            yield (chain := Chain(Space(region, loops), rules))
            if chain.mask and chain.mask.limit:
                yield Chain(chain.space, [each for each in rules if each != "skip-tiles"])
        except Refused as refused:
            refusals.append(refused.refusal)
    if len(refusals) == 2:
        raise Refused(refusals[-1])
