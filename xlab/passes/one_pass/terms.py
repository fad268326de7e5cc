"""Take the term of a sum apart, to see how it depends on what is the same along the summed axes.

A *row* is all the elements of one result, whichever axes they lie along.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from xlab.analysis.reducers import simple_opcode
from xlab.hlo import ops
from xlab.hlo.ops.base import Axes, other_axes
from xlab.hlo.types import BF16, F16, F32, F64, ElementType
from xlab.hlo.values import Existing, Value

#: The type in which each float is accumulated. 8-bit floats are left out, as their rounding is their purpose.
WIDE = {BF16: F32, F16: F32, F32: F32, F64: F64}
#: A term is followed through no more products, selects and converts than this.
MAX_DEPTH = 8


@dataclass(frozen=True)
class Term:
    """A function of `x - center`, where `center` has one value for each row.

    It is multiplied by the `weights`, and is 0 unless each of the `masks` has the value that goes with it.
    `form` is the number that tells one function from another of its kind: a power, or a rate of growth.
    """

    x: Value
    center: Value
    form: float
    masks: tuple[tuple[Value, bool], ...] = ()
    weights: tuple[Value, ...] = ()

    @property
    def inputs(self) -> list[Value]:
        return [self.x, *(mask for mask, _ in self.masks), *self.weights]

    def masked(self, value: Value, fill: float) -> Value:
        for mask, is_kept in self.masks:
            has_this_mask = value.opcode == "select" and value.operands[0] == mask
            if has_this_mask and value.operands[1 + is_kept].splat == fill:
                continue
            blank = value.filled(fill)
            value = mask.select(value, blank) if is_kept else mask.select(blank, value)
        return value

    def weight(self, type: ElementType) -> Value:
        factors = [each.convert(type) for each in self.weights] or [self.x.convert(type).filled(1)]
        return self.masked(reduce(Value.__mul__, factors), 0)


#: Reads the operand of a sum over some axes as a term of one kind, if it is one.
Reader = Callable[[Value, Axes], Term | None]


def is_float_sum(value: Existing) -> bool:
    if not isinstance(value.op, ops.Reduce) or len(value.operands) != 2 or value.type not in WIDE:
        return False
    return value.operands[1].splat == 0 and simple_opcode(value.callee()) == "add"


def per_row(value: Value, axes: Axes) -> Value | None:
    """The one value that each row has, if `value` only repeats it along `axes`."""
    if not isinstance(value.op, ops.Broadcast) or set(axes) & set(value.op.dimensions):
        return None
    kept = other_axes(value.rank, axes)
    return value.operands[0].broadcast((value.sizes[x] for x in kept), map(kept.index, value.op.dimensions))


def before_widening(value: Value) -> Value:
    while isinstance(value.op, ops.Convert) and value.type in (F32, F64):
        (source,) = value.operands
        if source.type not in WIDE or source.type.bits > value.type.bits:
            break
        value = source
    return value


def difference(value: Value, axes: Axes) -> tuple[Value, Value, int] | None:
    """x, c and a sign, if `value` is ±(x - c) and c has one value for each row."""
    value = before_widening(value)
    if value.opcode not in ("add", "subtract"):
        return None
    for sign in (1, -1):
        x, other = value.operands[::sign]
        if center := per_row(other, axes):
            return (x, center, sign) if value.opcode == "subtract" else (x, -center, 1)
    return None


def product(value: Value) -> tuple[list[Value], tuple[tuple[Value, bool], ...]]:
    """The factors of `value`, and the masks that replace it by 0."""
    masks: dict[tuple[Value, bool], None] = {}
    factors, pending = list[Value](), [(value, MAX_DEPTH)]
    while pending:
        value, depth = pending.pop()
        operands = (value := before_widening(value)).operands
        if depth and value.opcode == "multiply":
            pending += [(each, depth - 1) for each in reversed(operands)]
        elif depth and value.opcode == "select" and 0 in (operands[1].splat, operands[2].splat):
            is_kept = bool(operands[2].splat == 0)
            masks[operands[0], is_kept] = None
            pending.append((operands[1 if is_kept else 2], depth - 1))
        else:
            factors.append(value)
    return factors, tuple(masks)
