"""Read a sort's comparator as a list of keys, so that the sort can go by their digits and never compare.

A comparator has a key f if it is `f(a) < f(b)`, where a stands for one element of each operand, and b for the
other. Several keys are `f(a) < f(b) or (f(a) == f(b) and ...)`. JAX's key for floats, for one, makes -0 into
0 and every NaN the same NaN.
"""

from dataclasses import replace
from typing import NamedTuple

from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction
from xlab.hlo.types import ElementType


class SortKey(NamedTuple):
    """`id` is f(a) in the comparator, and `operands` are the numbers of the sort's operands that it reads.

    It `is_total` unless it is a float that is compared as IEEE says, where -0 equals 0 and NaN has no place.
    """

    id: int
    type: ElementType
    descending: bool
    is_total: bool
    operands: frozenset[int]

    def function(self, comparator: Computation) -> Computation:
        """The comparator cut down to this key. It needs only the parameters for a of the key's operands."""
        needed = comparator.upstream([self.id])
        return replace(
            comparator, instructions={x.id: x for x in comparator if x.id in needed}, root_id=self.id
        )


def sort_keys(comparator: Computation) -> list[SortKey] | None:
    """The keys, most significant first, or None if the comparator has another form."""
    keys, rest = [], comparator.root
    while rest.opcode == "or":
        before, tied = sorted(comparator.operands(rest), key=lambda each: each.opcode != "compare")
        if tied.opcode != "and" or not (key := _key(comparator, before, ("LT", "GT"))):
            return None
        equal, rest = comparator.operands(tied)
        if not _is_tie(comparator, equal, key):
            equal, rest = rest, equal
        if not _is_tie(comparator, equal, key):
            return None
        keys.append(key)
    last = _key(comparator, rest, ("LT", "GT"))
    return [*keys, last] if last else None


def _key(comparator: Computation, compare: Instruction, directions: tuple[str, ...]) -> SortKey | None:
    if not isinstance(op := compare.op, ops.Compare) or op.direction not in directions:
        return None
    left, right = comparator.operands(compare)
    type = left.array.element_type
    is_total = op.total_order or not type.is_float
    for of_a, of_b, descending in ((left, right, "GT"), (right, left, "LT")):
        if _mirrors(comparator, of_a, of_b):
            reached = (comparator[id].op for id in comparator.upstream([of_a.id]))
            operands = frozenset(x.number // 2 for x in reached if isinstance(x, ops.Parameter))
            return SortKey(of_a.id, type, op.direction == descending, is_total, operands)
    return None


def _is_tie(comparator: Computation, compare: Instruction, key: SortKey) -> bool:
    same = _key(comparator, compare, ("EQ",))
    return same is not None and (same.id, same.is_total) == (key.id, key.is_total)


def _mirrors(comparator: Computation, of_a: Instruction, of_b: Instruction) -> bool:
    """Whether the second does to b just what the first does to a."""
    pending, seen = [(of_a.id, of_b.id)], set()
    while pending:
        if (pair := pending.pop()) in seen:
            continue
        seen.add(pair)
        x, y = (comparator[id] for id in pair)
        if isinstance(x.op, ops.Parameter) and isinstance(y.op, ops.Parameter):
            if x.op.number % 2 or y.op.number != x.op.number + 1:
                return False
        elif x.op != y.op or len(x.operands) != len(y.operands):
            return False
        pending += zip(x.operands, y.operands, strict=True)
    return True
