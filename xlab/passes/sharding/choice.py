"""How to split one op whose arrays disagree: of a few candidates, the one that moves the fewest bytes."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import permutations

from xlab.hlo.ops import Op
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.mesh import MeshAxes, Sharding, count
from xlab.hlo.sizes import ceil_div
from xlab.hlo.types import ElementType
from xlab.passes.sharding.factors import Assignment, Factors
from xlab.passes.sharding.moves import elements_moved, scattered, unused_prefix
from xlab.passes.sharding.wide_sums import rounded_in, summing_type

#: An H100 does about 1,600 multiply-adds, of 16 bits or of 32, while one such element goes to the next card.
_OPERATIONS_PER_ELEMENT = 1600
#: Of an op with more arrays than this, only the largest take turns at choosing first.
_LEADERS = 3


def choose(
    op: Op, rule: Factors, shardings: Sequence[Sharding], is_at_hand: Callable[[int, Sharding], bool]
) -> Assignment:
    """`shardings` are those of the rule's arrays. An operand may be at hand in other shardings too."""

    def cost(assignment: Assignment) -> float:
        operations = math.prod(ceil_div(x, count(assignment.get(n, ()))) for n, x in enumerate(rule.sizes))
        total = operations / _OPERATIONS_PER_ELEMENT * rule.arrays[0].element_type.bytes
        for number, (shape, given) in enumerate(zip(rule.arrays, shardings, strict=True)):
            own = rule.sharding(number, assignment)
            if number >= rule.operands:
                total += _to_result(shape, summing_type(op, rule), partial_axes(rule, assignment), own, given)
            elif not is_at_hand(number, own):
                total += elements_moved(shape.sizes, given, own) * shape.element_type.bytes
        return total

    candidates = {tuple(sorted(each.items())): each for each in _candidates(rule, shardings)}
    return min(candidates.values(), key=cost) if len(candidates) > 1 else candidates.popitem()[1]


def partial_axes(rule: Factors, assignment: Assignment) -> MeshAxes:
    return tuple(sorted((axis for x in rule.reduced for axis in assignment.get(x, ())), reverse=True))


def _to_result(result: Shape, summed: ElementType, partial: MeshAxes, own: Sharding, goal: Sharding) -> int:
    """In bytes. A reduce-scatter moves about its operand, and an all-reduce twice that."""
    sizes, moved, left = result.sizes, 0, len(partial)
    halfway = goal if summed is result.element_type else rounded_in(result, partial, own, goal)
    for each in scattered(sizes, partial, own, halfway):
        moved, left, own = moved + math.prod(own.piece_sizes(sizes)), left - len(each.axes), each.after
    moved += 2 * math.prod(own.piece_sizes(sizes)) * bool(left)
    return moved * summed.bytes + elements_moved(sizes, own, goal) * result.element_type.bytes


def _candidates(rule: Factors, shardings: Sequence[Sharding]) -> Iterator[Assignment]:
    split = [n for n in reversed(range(len(shardings))) if shardings[n].axes]
    wishes = {n: rule.project(n, shardings[n]) for n in split}
    first = _granted(rule, list(wishes.values()), rule.whole)
    yield first
    if all(rule.sharding(n, first) == each for n, each in enumerate(shardings)) and not rule.reduced:
        return
    split.sort(key=lambda n: -rule.arrays[n].bytes)
    for leaders in permutations(split[:_LEADERS]):
        in_order = [wishes[n] for n in (*leaders, *split[_LEADERS:])]
        for barred in (rule.whole, rule.whole | rule.reduced):
            yield (found := _granted(rule, in_order, barred))
            yield _granted(rule, in_order[:1], barred)
            if rule.whole and leaders:
                yield from _displaced(rule, found, shardings[leaders[0]], barred)


def _granted(rule: Factors, wishes: Sequence[Assignment], barred: set[int]) -> Assignment:
    """Each array in turn gets what it wishes of the mesh axes that are still free."""
    found: dict[int, MeshAxes] = {}
    for wish in wishes:
        for factor, axes in wish.items():
            known, used = found.get(factor, ()), {axis for each in found.values() for axis in each}
            if factor not in barred and axes[: len(known)] == known:
                found[factor] = known + unused_prefix(axes[len(known) :], used)
    return possible(rule, found)


def _displaced(
    rule: Factors, found: Assignment, sharding: Sharding, barred: set[int]
) -> Iterator[Assignment]:
    """The axes of a dimension that the op needs whole can split another, which is cheaper than a gather."""
    axes = tuple(axis for axis in sharding.axes if not any(axis in each for each in found.values()))
    for factor, size in enumerate(rule.sizes):
        if axes and factor not in barred and not size % count(longer := found.get(factor, ()) + axes):
            yield possible(rule, {**found, factor: longer})


def possible(rule: Factors, found: dict[int, MeshAxes]) -> Assignment:
    """Without the minor factors whose major ones are not split completely."""
    while blocked := [
        minor
        for array in rule.dimensions
        for factors in array
        for position, minor in enumerate(factors)
        if found.get(minor) and any(count(found.get(x, ())) != rule.sizes[x] for x in factors[:position])
    ]:
        del found[blocked[0]]
    return {factor: axes for factor, axes in found.items() if axes}
