"""Recognise reducers: one commutative op on the two parameters, and by trial those of argmax and argmin."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from xlab.hlo import ops
from xlab.hlo.module import Computation
from xlab.hlo.number_ranges import extremes
from xlab.hlo.ops.elementwise import COMMUTATIVE
from xlab.hlo.types import ElementType

_TRIED = (ops.Parameter, ops.Constant, ops.Tuple, ops.GetTupleElement)
#: A value and its position on the left, and another pair on the right.
Trial = tuple[float, int, float, int]


def simple_opcode(reducer: Computation) -> str | None:
    parameters = sorted(each.id for each in reducer.parameters)
    root = reducer.root
    return root.opcode if root.opcode in COMMUTATIVE and sorted(root.operands) == parameters else None


def identity(opcode: str, type: ElementType) -> Any:
    """The number e for which opcode(e, x) is x, or None if the type has none."""
    if opcode in ("add", "or", "xor"):
        return 0
    if opcode == "multiply":
        return 1
    if type.kind == "complex":
        return None
    low, high = extremes(type)
    return {"maximum": low, "minimum": high, "and": -1 if type.kind == "signed" else high}[opcode]


def positions_kept(reducer: Computation, value: int, trials: Iterable[Trial]) -> list[int] | None:
    """By a reducer of pairs, in which the value has this number. None if it cannot be tried."""
    if not all(each.op.is_elementwise or isinstance(each.op, _TRIED) for each in reducer):
        return None
    if any(isinstance(each.op, ops.Constant) and each.op.is_elided for each in reducer):
        return None
    kept = []
    for a, i, b, j in trials:
        arguments, found = (a, i, b, j) if value == 0 else (i, a, j, b), dict[int, Any]()
        with np.errstate(all="ignore"):
            for each in reducer:
                if isinstance(each.op, ops.Parameter):
                    found[each.id] = np.asarray(arguments[each.op.number]).astype(
                        each.array.element_type.dtype
                    )
                else:
                    found[each.id] = each.op.evaluate(*(found[id] for id in each.operands))
        kept.append(int(found[reducer.root_id][1 - value]))
    return kept


def extreme_sought(reducer: Computation) -> str | None:
    """The opcode of the extreme whose first position a reducer of pairs keeps, or else the first NaN's.

    It may only compare its operands and pick among them, so a trial of each way to order them is a proof.
    """
    picking = ("parameter", "tuple", "get-tuple-element", "compare", "select", "and", "or", "not", "minimum")
    if not all(each.opcode in picking for each in reducer):
        return None
    numbers, positions = (-1, -0.0, 0.0, 1, np.nan), ((0, 1), (1, 0))
    trials = [(a, i, b, j) for a, b, (i, j) in itertools.product(numbers, numbers, positions)]
    kept, in_order = positions_kept(reducer, 0, trials), [(b, a) if i else (a, b) for a, i, b, _ in trials]
    sought = (("maximum", np.argmax), ("minimum", np.argmin))
    return next((opcode for opcode, find in sought if kept == list(find(in_order, 1))), None)
