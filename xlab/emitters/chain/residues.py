"""What is left of a fold's term where a predicate is off, worked out as far as constants take it.

A *residue* is a value that decides whether such an element counts: a sum's term is zero if its residues are.
It may not depend on a product. It has one value for each row, as exp(fill - maximum) does, or one for each
place along n, so a kernel can look at it without walking the tiles.

A product plus a fill such as -1e9 does depend on the product. But while the product's operands are within
some limit, the sum stays under a *cap* of half the fill. What grows with the sum is zero if it is so at
the cap.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from xlab.analysis.affine import Variable
from xlab.cost.accesses import Placed
from xlab.cost.support import MOVEMENT
from xlab.emitters.chain.magnitudes import magnitude, splat_of
from xlab.emitters.chain.space import Hero, Space
from xlab.hlo import ops

#: Added to a number at least this negative, any product is taken to vanish.
ABSORBING = -1e30
#: The limits that are tried for the operands. Under a smaller one, a skip would seldom be allowed.
_LIMITS = [2.0**power for power in range(15, 2, -1)]


@dataclass(frozen=True, slots=True)
class Residue:
    hero: int
    value: Placed
    per: Literal["row", "column"]


@dataclass(frozen=True, slots=True)
class Cap:
    """`value` is at most `number` where the mask is off, if no operand of its products passes a `limit`."""

    value: Placed
    number: float
    limit: float | None


class _Known(NamedTuple):
    """A constant's `value`; or else the variables that it depends on, and whether on a fold's result.

    What is computed from a cap in place of a sum is an upper `bound` on the true value, or on its size.
    """

    value: np.ndarray | None
    variables: frozenset[Variable] = frozenset()
    waits: bool = False
    bound: Literal["value", "size"] | None = None


class WhereOff:
    def __init__(self, space: Space, predicate: Placed, on: bool) -> None:
        self.space, self.predicate = space, predicate
        self.caps: list[Cap] = []
        self._known = {predicate: _Known(np.array(not on))}

    def residues(self, hero: Hero) -> list[Residue] | None:
        """None if the term may count in ways that only its tile could tell."""
        if any(x.id == self.predicate.id and x != self.predicate for x in self.space.cone(hero.term)):
            return None
        found = self.known(hero.term)
        if hero.opcode == "add":
            return self.zero_if(hero, hero.term) if found.value is not None else self.of_sum(hero)
        is_sound = not found.bound or (hero.opcode, found.bound) == ("maximum", "value")
        return [Residue(hero.id, hero.term, "row")] if is_sound and self.per(found) == "row" else None

    def of_sum(self, hero: Hero) -> list[Residue] | None:
        per = self.per(found := self.known(hero.term))
        if per and found.bound != "value":
            return [Residue(hero.id, hero.term, per)]
        return self.zero_if(hero, hero.term)

    def zero_if(self, hero: Hero, at: Placed, depth: int = 12) -> list[Residue] | None:
        """Factors that would make a value zero. Only a masked exponential is likely to be one."""
        space, found = self.space, self.known(at := self.space.behind_moves(at))
        if found.value is not None:
            return [] if found.value == 0 else None
        if at.id in space.heroes or at.id not in space.region.ids or not depth:
            return None
        if per := self.per(found):
            can_vanish = found.bound != "value" and self.has_masked_exponential(at)
            return [Residue(hero.id, at, per)] if can_vanish else None
        opcode, operands = space.graph[at.id].instruction.opcode, space.operands(at)
        if opcode == "select":
            choice = self.known(operands[0]).value
            operands = operands[1:] if choice is None else (operands[1 if choice else 2],)
        elif opcode not in ("add", "subtract", "multiply", "divide", "negate", "convert"):
            return None
        parts = [
            self.zero_if(hero, each, depth - 1) for each in operands[: 1 if opcode == "divide" else None]
        ]
        possible = [each for each in parts if each is not None]
        if opcode == "multiply":
            return min(possible, key=len, default=None)
        return list(dict.fromkeys(x for each in possible for x in each)) if possible == parts else None

    def has_masked_exponential(self, at: Placed) -> bool:
        space = self.space
        powers = (x for x in space.cone(at) if space.graph[x.id].instruction.opcode == "exponential")
        return any(self.predicate in space.cone(each) for each in powers)

    def per(self, found: _Known) -> Literal["row", "column"] | None:
        if found.variables.isdisjoint([self.space.variable("n"), *self.space.outer]):
            return "row"
        return None if found.waits or self.space.variable("m") in found.variables else "column"

    def known(self, at: Placed) -> _Known:
        if at not in self._known:
            self._known[at] = self.worked_out(at)
        return self._known[at]

    def worked_out(self, at: Placed) -> _Known:
        space, node = self.space, self.space.graph[at.id]
        if at.id in space.heroes or at.id not in space.region.ids:
            return _Known(None, at.index.variables, at.id in space.heroes)
        if isinstance(node.op, ops.Constant):
            return _Known(node.op.value.reshape(()))
        if isinstance(node.op, ops.Iota):
            return _Known(None, at.index.results[node.op.dimension].variables)
        opcode, operands = node.instruction.opcode, [self.known(each) for each in space.operands(at)]
        values = [each.value for each in operands if each.value is not None]
        if len(values) == len(operands) and node.op.is_elementwise:
            with np.errstate(all="ignore"):
                return _Known(np.asarray(node.op.evaluate(*values)))
        if isinstance(node.op, MOVEMENT) and len(operands) == 1:
            return operands[0]
        if opcode == "select" and operands[0].value is not None:
            if operands[0].value and (cap := self.cap_by_test(at)):
                self.caps.append(cap)
                return _Known(None, bound="value")
            return operands[1 if operands[0].value else 2]
        if values and node.leaves[0].element_type.is_float:
            if (opcode == "multiply" and values[0] == 0) or (opcode == "add" and values[0] <= ABSORBING):
                return _Known(values[0])
            if opcode == "divide" and operands[0].value == 0:
                return operands[0]
            if opcode == "add" and values[0] < 0 and (cap := self.cap_of(at, float(values[0]))):
                self.caps.append(cap)
                return _Known(None, bound="value")
        bound = _bound_after(opcode, operands) if node.leaves[0].element_type.is_float else None
        if not bound and any(each.bound for each in operands):
            return _Known(None, frozenset(map(space.variable, "mn")), True)
        own = frozenset() if node.op.is_elementwise else at.index.variables
        variables = own.union(*(each.variables for each in operands))
        return _Known(None, variables, any(each.waits for each in operands), bound)

    def cap_by_test(self, select: Placed) -> Cap | None:
        """select(x <= number, x, ...) is at most that number where it takes x, whatever the products are."""
        space = self.space
        test, taken, _ = map(space.behind_moves, space.operands(select))
        if test.id not in space.region.ids or space.graph[test.id].op != ops.Compare("LE"):
            return None
        tested, bound = map(space.behind_moves, space.operands(test))
        number = splat_of(space, bound)
        return Cap(select, number, None) if tested == taken and number is not None else None

    def cap_of(self, total: Placed, fill: float) -> Cap | None:
        """The rest must stay within a quarter of the fill, which leaves room for every rounding."""
        rest, filled = sorted(self.space.operands(total), key=lambda x: self.known(x).value is not None)
        if self.predicate not in self.space.cone(filled):
            return None
        limits = (each for each in _LIMITS if magnitude(self.space, rest, each) <= -fill / 4)
        return next((Cap(total, fill / 2, each) for each in limits), None)


def _bound_after(opcode: str, operands: list[_Known]) -> Literal["value", "size"] | None:
    """What an op makes of one operand's upper bound, if it keeps its order."""
    bounded = [each for each in operands if each.bound]
    if len(bounded) != 1:
        return None
    bound, is_first = bounded[0].bound, bounded[0] is operands[0]
    if bound == "size":
        return (
            bound
            if opcode in ("convert", "negate", "multiply") or (opcode == "divide" and is_first)
            else None
        )
    if opcode == "exponential":
        return "size"
    is_scaled = opcode == "multiply" and any(each.value is not None and each.value > 0 for each in operands)
    return bound if is_scaled or opcode in ("convert", "add") or (opcode == "subtract" and is_first) else None
