"""Which of a chain's folds along n can share a loop.

A fold whose term needs the result of another must wait for it, and so takes a loop of its own that computes
the tiles again. That needs no algebra. Two rules let it join the earlier loop instead, if its term
*separates* into factors that either do not wait, or have one of these forms:

    factor-out         Σ f(x) · g(r)          = g(r) · Σ f(x)
    running-maximum    Σ f(x) · exp(y - u(r)) = exp(top - u(r)) · Σ f(x) · exp(y - top)

Here r is what is waited for, which has one value for each row, and top is the largest y so far. Whenever top
grows, the sum so far is *repaired* by exp(old top - new top). A constant may scale the exponent.

u must come from the maximum of y itself. Otherwise a large y that is masked, or has no weight, could be top,
and every term that counts would underflow.

A fold over just the places where y is its own maximum or minimum, as in an argmax, is of the same kind. It
takes the extreme so far for the last one, and its repair is to start again whenever that moves.

A term is rounded at another scale than the program's. That is no matter for a rounding to 16 bits on the way
into a product. It is not done where the rounding is the point: a convert to 8 bits, one whose error the
program measures, as in x - bf16(x), or one to f16 that could overflow at the new scale.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from xlab.analysis.reducers import identity
from xlab.cost.accesses import Placed
from xlab.cost.graph import Node
from xlab.cost.support import MOVEMENT
from xlab.emitters.chain.magnitudes import F16_MAX, magnitude, splat_of
from xlab.emitters.chain.space import Hero, Space
from xlab.hlo import ops
from xlab.hlo.marks import ChainRule
from xlab.hlo.types import F16, F32

#: Each rule in a line, in the order in which they are applied.
EQUATIONS: dict[ChainRule, str] = {
    "factor-out": "Σ f(x) · g(r) = g(r) · Σ f(x)",
    "running-maximum": "Σ f(x) · exp(y - u) = exp(top - u) · Σ f(x) · exp(y - top)",
    "skip-tiles": "Σ all tiles = Σ tiles that the mask leaves",
}


#: The selects that a factor goes through, against a 0: each predicate, and the value that lets the factor by.
Guard = tuple[tuple[Placed, bool], ...]


@dataclass(frozen=True, slots=True)
class Factor:
    """g(r), or its reciprocal."""

    value: Placed
    divides: bool
    guard: Guard


@dataclass(frozen=True, slots=True)
class Shift:
    """exp((`value` - `subtracted`) × `scale`)"""

    value: Placed
    subtracted: Placed
    scale: float
    guard: Guard


@dataclass(frozen=True, slots=True)
class Match:
    """`predicate` says whether `value` equals the result of `extreme`, its own maximum or minimum."""

    predicate: Placed
    value: Placed
    extreme: Hero


@dataclass(frozen=True, slots=True)
class Fold:
    """In its loop, `factors` are taken as 1, and the shift subtracts the running maximum.

    A row's sum then gets each of those only if its guard let some term by, since it may be infinite or NaN.
    """

    hero: Hero
    factors: tuple[Factor, ...] = ()
    shift: Shift | None = None
    match: Match | None = None

    @property
    def replaced(self) -> set[int]:
        if self.match:
            return {self.match.extreme.id}
        subtracted = [self.shift.subtracted] if self.shift else []
        return {each.id for each in (*(x.value for x in self.factors), *subtracted)}

    @property
    def guards(self) -> list[Guard]:
        return [each.guard for each in (*self.factors, self.shift) if each and each.guard]


Loop = tuple[Fold, ...]


def find_loops(space: Space, rules: Collection[ChainRule]) -> tuple[Loop, ...]:
    loops: list[list[Fold]] = []
    level: dict[int, int] = {}
    for hero in space.heroes.values():
        waits = {each.id: level[each.id] for each in space.heroes_behind(hero.term) if each.id in level}
        latest = max(waits.values(), default=0)
        if hero.along != "n":  # It runs between loops, so whatever needs it comes later still.
            if waits:
                level[hero.id] = latest
            continue
        awaited = {id for id, each in waits.items() if each == latest}
        can_join = all(space.heroes[id].along == "n" for id in awaited)
        fold = _Separator(space, awaited, rules).fold(hero) if can_join else None
        level[hero.id] = latest if fold else latest + 1
        if level[hero.id] == len(loops):
            loops.append([])
        loops[level[hero.id]].append(fold or Fold(hero))
    return tuple(map(tuple, loops))


class _Separator:
    def __init__(self, space: Space, awaited: set[int], rules: Collection[ChainRule]) -> None:
        self.space, self.awaited, self.rules = space, awaited, rules
        self.factors: list[Factor] = []
        self.shifts: list[Shift] = []
        #: A bound on what multiplies the exponential before it is rounded to f16.
        self.largest = 1.0

    def fold(self, hero: Hero) -> Fold | None:
        if not self.waits(hero.term):
            return Fold(hero)
        if "running-maximum" in self.rules and (match := self.match(hero)):
            return Fold(hero, match=match)
        if hero.opcode != "add" or not self.separate(hero.term) or len(self.shifts) > 1:
            return None
        # Only an exponential that is at most 1 keeps a term in f16's range without its factor.
        types = (self.space.graph[x.id].leaves[0].element_type for x in self.space.cone(hero.term))
        if self.largest > F16_MAX or (not self.shifts and F16 in types):
            return None
        if self.factors and "factor-out" not in self.rules:
            return None
        return Fold(hero, tuple(self.factors), next(iter(self.shifts), None))

    def match(self, hero: Hero) -> Match | None:
        """If the term is select(y == extreme of y, f(x), the fold's identity), or counts the equal ones.

        A NaN may be taken as equal.
        """
        space = self.space
        chosen = self.operands_if("select", hero.term)
        if chosen:
            is_plain = splat_of(space, chosen[2]) == identity(hero.opcode, F32) and not self.waits(chosen[1])
        else:
            chosen, is_plain = self.operands_if("convert", self.unwrapped(hero.term)), hero.opcode == "add"
        if not (chosen and is_plain) or hero.other:
            return None
        predicate = space.behind_moves(chosen[0])
        equal, *is_nan = self.operands_if("or", predicate) or (predicate,)
        compared = self.operands_if("compare", equal)
        if not compared or space.graph[space.behind_moves(equal).id].op != ops.Compare("EQ"):
            return None
        value, result = map(space.behind_moves, compared)
        extreme = space.heroes.get(result.id)
        if not extreme or extreme.opcode == "add" or space.behind_moves(extreme.term) != value:
            return None
        for each in map(space.behind_moves, is_nan):
            same = [*map(space.behind_moves, self.operands_if("compare", each))] == [value, value]
            if not same or space.graph[each.id].op != ops.Compare("NE"):
                return None
        return None if self.waits(value) else Match(predicate, value, extreme)

    def operands_if(self, opcode: str, at: Placed) -> tuple[Placed, ...]:
        at = self.space.behind_moves(at)
        is_one = at.id in self.space.region.ids and self.space.graph[at.id].instruction.opcode == opcode
        return self.space.operands(at) if is_one else ()

    def waits(self, at: Placed) -> bool:
        return any(each.id in self.awaited for each in self.space.cone(at))

    def is_per_row(self, at: Placed) -> bool:
        space = self.space
        varying = {space.variable("n"), *space.outer}

        def is_end(id: int) -> bool:
            return id in space.heroes or id not in space.region.ids or not space.graph[id].operands

        ends = (each for each in space.cone(at) if is_end(each.id))
        return all(varying.isdisjoint(x.index.variables) or splat_of(space, x) is not None for x in ends)

    def separate(self, at: Placed, guard: Guard = (), in_f16: bool = False) -> bool:
        """Whether this is a product of factors of the known forms, which are then listed."""
        if not self.waits(at):
            self.largest *= magnitude(self.space, at) if in_f16 else 1
            return True
        if self.is_per_row(at):
            self.factors.append(Factor(at, False, guard))
            return True
        node = self.space.graph[(at := self.space.behind_moves(at)).id]
        opcode, operands = node.instruction.opcode, self.space.operands(at)
        in_f16 |= node.leaves[0].element_type is F16
        if self.only_rounds(node):
            return node.id not in self.measured and self.separate(operands[0], guard, in_f16)
        if opcode in ("multiply", "negate"):
            return all(self.separate(each, guard, in_f16) for each in operands)
        if opcode == "divide" and self.is_per_row(operands[1]):
            if self.waits(operands[1]):
                self.factors.append(Factor(operands[1], True, guard))
            elif in_f16:
                divisor = splat_of(self.space, operands[1])
                self.largest *= 1 / abs(divisor) if divisor else math.inf
            return self.separate(operands[0], guard, in_f16)
        if opcode == "select" and not self.waits(operands[0]):
            others = [each for each in operands[1:] if splat_of(self.space, each) != 0]
            guard += ((self.space.behind_moves(operands[0]), operands[1] in others),)
            return len(others) == 1 and self.separate(others[0], guard, in_f16)
        return opcode == "exponential" and "running-maximum" in self.rules and self.shift(operands[0], guard)

    def shift(self, exponent: Placed, guard: Guard, scale: float = 1) -> bool:
        at = self.unwrapped(exponent)
        opcode = self.space.graph[at.id].instruction.opcode
        if opcode not in ("multiply", "subtract"):
            return False
        left, right = self.space.operands(at)
        if opcode == "multiply":
            constant = splat_of(self.space, right)
            return constant is not None and constant > 0 and self.shift(left, guard, scale * constant)
        self.shifts.append(Shift(left, right, scale, guard))
        maxima = (each.term for each in self.space.heroes_behind(right) if each.opcode == "maximum")
        is_its_maximum = self.unscaled(left) in map(self.unscaled, maxima)
        return is_its_maximum and not self.waits(left) and self.is_per_row(right)

    def unwrapped(self, at: Placed) -> Placed:
        """Behind any moves, and converts that only round."""
        while self.only_rounds(self.space.graph[(at := self.space.behind_moves(at)).id]):
            at = self.space.operands(at)[0]
        return at

    def unscaled(self, at: Placed) -> Placed:
        """Behind a positive constant factor too, which moves no maximum."""
        node = self.space.graph[(at := self.unwrapped(at)).id]
        if node.instruction.opcode == "multiply" and node.id in self.space.region.ids:
            value, factor = self.space.operands(at)
            if (splat_of(self.space, factor) or 0) > 0:
                return self.unwrapped(value)
        return at

    def only_rounds(self, node: Node) -> bool:
        """Whether this converts a float to one of 16 bits or more."""
        if not isinstance(node.op, ops.Convert) or node.id not in self.space.region.ids:
            return False
        source, result = (each.leaves[0].element_type for each in (node.graph[node.operands[0]], node))
        return source.is_float and result.is_float and result.bits >= 16

    @cached_property
    def measured(self) -> set[int]:
        """The values that are added, subtracted or compared, perhaps in another type or arrangement."""
        readers = (
            x for x in self.space.region.members if x.instruction.opcode in ("add", "subtract", "compare")
        )
        return {each.id for reader in readers for id in reader.operands for each in self.forms_of(id)}

    def forms_of(self, id: int) -> Iterator[Node]:
        """A value, and what it is moved or converted from."""
        yield (node := self.space.graph[id])
        if id in self.space.region.ids and isinstance(node.op, (*MOVEMENT, ops.Copy, ops.Convert)):
            yield from self.forms_of(node.operands[0])
