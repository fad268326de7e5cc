"""Arithmetic, logic and comparison: each result element depends on the operands' elements at its own index.

Operands have equal sizes, as HLO has no implicit broadcasting. Narrow types are computed in a wider one and
rounded or wrapped once. Nothing traps: division by zero and overlong shifts have defined results.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from xlab.hlo.numerics import bits_of, total_order_key, widen
from xlab.hlo.ops.base import Op, check_same_sizes, check_same_type
from xlab.hlo.shapes import Shape, ShapeError
from xlab.hlo.types import F32, F64, PRED, ElementType, complex_type, real_type, type_of

Array = np.ndarray


def _divide(x: Array, y: Array) -> Array:
    """Integers round towards zero, and x / 0 has all bits set."""
    if x.dtype.kind not in "iu":
        return x / y
    return np.where(y == 0, ~np.zeros_like(x), (x - _remainder(x, y)) // np.where(y == 0, 1, y))


def _remainder(x: Array, y: Array) -> Array:
    """The sign is the dividend's, and an integer x rem 0 is x."""
    if x.dtype.kind == "f":
        return np.fmod(x, y)
    return np.where(y == 0, x, np.fmod(x, np.where((y == 0) | (y == -1), 1, y)))


def _power(x: Array, y: Array) -> Array:
    """An integer to a negative power is 0, except that 1 and -1 keep their magnitude."""
    if x.dtype.kind == "f":
        # NumPy may take a square root for a power of 0.5, and the two differ at -0 and -inf.
        return np.power(np.where((y == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), x), y)
    if x.dtype.kind != "i":
        return np.power(x, y)
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))


def _maximum(x: Array, y: Array) -> Array:
    """NaN wins, and +0 is above -0."""
    if x.dtype.kind != "f":
        return np.maximum(x, y)
    return np.where((x == y) & np.signbit(x), y, np.where(x == y, x, np.maximum(x, y)))


def _minimum(x: Array, y: Array) -> Array:
    if x.dtype.kind != "f":
        return np.minimum(x, y)
    return np.where((x == y) & np.signbit(x), x, np.where(x == y, y, np.minimum(x, y)))


def _fused_multiply_add(x: Array, y: Array, z: Array) -> Array:
    """x * y + z with the product not rounded. No wider type holds an f64's, so those go through fractions."""
    rough = np.asarray(x.astype(np.float64) * y + z)
    if x.dtype == np.float64:
        for at in map(tuple, np.argwhere(np.isfinite(rough) & (np.abs(rough) < 2.0**1023))):
            if exact := Fraction(x[at]) * Fraction(y[at]) + Fraction(z[at]):
                rough[at] = float(exact)
    return rough


def _sign(x: Array) -> Array:
    return np.where(x == 0, x, np.sign(x))


def _round_away_from_zero(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.reshape(-1).tolist()), np.float64, x.size).reshape(x.shape)


def _complex(real: Array, imaginary: Array) -> Array:
    return np.stack(np.broadcast_arrays(real, imaginary), axis=-1).view(f"c{2 * real.itemsize}")[..., 0]


def _log_plus_one(x: Array) -> Array:
    """NumPy's adds the 1 to a complex number first, and so loses a small one."""
    if x.dtype.kind != "c":
        return np.log1p(x)
    far, near = np.log1p(x), 0.5 * np.log1p(x.real * (x.real + 2) + x.imag * x.imag)
    return _complex(np.where(np.abs(x) < 0.5, near, far.real), far.imag)


def _atan2(y: Array, x: Array) -> Array:
    if x.dtype.kind == "c":
        return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))
    return np.arctan2(y, x)


# These depend on a type's true width, so they get their operands as they are. NumPy, like XLA, shifts
# everything out once the amount reaches the width.


def _shift_left(x: Array, amount: Array) -> Array:
    return bits_of(x) << bits_of(amount)


def _shift_right_logical(x: Array, amount: Array) -> Array:
    return bits_of(x) >> bits_of(amount)


def _shift_right_arithmetic(x: Array, amount: Array) -> Array:
    width = type_of(x.dtype).bits
    signed = (bits_of(x).astype(np.uint64) << np.uint64(64 - width)).astype(np.int64) >> (64 - width)
    return signed >> np.minimum(bits_of(amount), width - 1).astype(np.int64)


def _count_leading_zeros(x: Array) -> Array:
    smeared = bits_of(x)
    for distance in (1, 2, 4, 8, 16, 32):
        smeared = smeared | (smeared >> distance)
    return type_of(x.dtype).bits - np.bitwise_count(smeared)


def _check_nothing_is_broadcast(operands: Sequence[Shape]) -> None:
    try:
        check_same_sizes(operands)
    except ShapeError as error:
        raise ShapeError(
            f"{error}. Unlike NumPy, HLO repeats an array only where a broadcast says so"
        ) from None


def _complex_type(type: ElementType) -> ElementType:
    if type not in (F32, F64):
        raise ShapeError(f"a complex number has f32 or f64 parts, got {type}")
    return complex_type(type)


@dataclass(frozen=True, slots=True)
class Row:
    """One elementwise op: how many operands it takes, of which kinds of type, and what it computes."""

    arity: int
    kinds: tuple[str, ...]
    reference: Callable[..., Array]
    result_type: Callable[[ElementType], ElementType] = lambda type: type
    widens: bool = True


_FLOAT = ("float",)
_INEXACT = ("float", "complex")
_INTEGER = ("signed", "unsigned")
_BITS = ("pred", *_INTEGER)
_NUMBER = _INTEGER + _INEXACT
_ANY = ("pred", *_NUMBER)

ELEMENTWISE = {
    "add": Row(2, _ANY, np.add),
    "subtract": Row(2, _NUMBER, np.subtract),
    "multiply": Row(2, _ANY, np.multiply),
    "fma": Row(3, _FLOAT, _fused_multiply_add),
    "divide": Row(2, _NUMBER, _divide),
    "remainder": Row(2, _INTEGER + _FLOAT, _remainder),
    "power": Row(2, _NUMBER, _power),
    "maximum": Row(2, _ANY, _maximum),
    "minimum": Row(2, _ANY, _minimum),
    "atan2": Row(2, _INEXACT, _atan2),
    "negate": Row(1, _NUMBER, np.negative),
    "abs": Row(1, _NUMBER, np.abs, real_type),
    "sign": Row(1, _NUMBER, _sign),
    "floor": Row(1, _FLOAT, np.floor),
    "ceil": Row(1, _FLOAT, np.ceil),
    "round-nearest-afz": Row(1, _FLOAT, _round_away_from_zero),
    "round-nearest-even": Row(1, _FLOAT, np.rint),
    "is-finite": Row(1, _FLOAT, np.isfinite, lambda _: PRED),
    "exponential": Row(1, _INEXACT, np.exp),
    "exponential-minus-one": Row(1, _INEXACT, np.expm1),
    "exp2": Row(1, _INEXACT, np.exp2),
    "log": Row(1, _INEXACT, np.log),
    "log-plus-one": Row(1, _INEXACT, _log_plus_one),
    "log2": Row(1, _INEXACT, np.log2),
    "logistic": Row(1, _INEXACT, lambda x: 1 / (1 + np.exp(-x))),
    "sqrt": Row(1, _INEXACT, np.sqrt),
    "rsqrt": Row(1, _INEXACT, lambda x: 1 / np.sqrt(x)),
    "cbrt": Row(1, _INEXACT, lambda x: x ** (1 / 3) if x.dtype.kind == "c" else np.cbrt(x)),
    "sine": Row(1, _INEXACT, np.sin),
    "cosine": Row(1, _INEXACT, np.cos),
    "tan": Row(1, _INEXACT, np.tan),
    "asin": Row(1, _INEXACT, np.arcsin),
    "acos": Row(1, _INEXACT, np.arccos),
    "sinh": Row(1, _INEXACT, np.sinh),
    "cosh": Row(1, _INEXACT, np.cosh),
    "tanh": Row(1, _INEXACT, np.tanh),
    "asinh": Row(1, _INEXACT, np.arcsinh),
    "acosh": Row(1, _INEXACT, np.arccosh),
    "atanh": Row(1, _INEXACT, np.arctanh),
    "erf": Row(1, _FLOAT, _erf),
    "and": Row(2, _BITS, np.bitwise_and),
    "or": Row(2, _BITS, np.bitwise_or),
    "xor": Row(2, _BITS, np.bitwise_xor),
    "not": Row(1, _BITS, np.invert),
    "shift-left": Row(2, _INTEGER, _shift_left, widens=False),
    "shift-right-logical": Row(2, _INTEGER, _shift_right_logical, widens=False),
    "shift-right-arithmetic": Row(2, _INTEGER, _shift_right_arithmetic, widens=False),
    "popcnt": Row(1, _INTEGER, lambda x: np.bitwise_count(bits_of(x)), widens=False),
    "count-leading-zeros": Row(1, _INTEGER, _count_leading_zeros, widens=False),
    "select": Row(3, _ANY, np.where, widens=False),
    "clamp": Row(3, _ANY, lambda low, x, high: _minimum(_maximum(low, x), high)),
    "complex": Row(2, _FLOAT, _complex, _complex_type),
    "real": Row(1, _INEXACT, np.real, real_type),
    "imag": Row(1, _INEXACT, np.imag, real_type),
}

COMMUTATIVE = frozenset({"add", "multiply", "maximum", "minimum", "and", "or", "xor"})
#: The ops whose code may use the hardware's approximations.
APPROXIMATED = frozenset({"divide", "sqrt", "rsqrt", "exponential", "logistic", "tanh"})


@dataclass(frozen=True, slots=True)
class Elementwise(Op):
    """One row of `ELEMENTWISE`.

    A `precise` op uses no approximation of the hardware's, and no inexact rule rewrites it. A precise
    quotient or square root is correctly rounded.
    """

    opcode: str
    precise: bool = False

    is_elementwise = True

    def infer_shape(self, *operands: Shape) -> Shape:
        row = ELEMENTWISE[self.opcode]
        if len(operands) != row.arity:
            raise ShapeError(f"takes {row.arity} operand{'s' * (row.arity > 1)}, got {len(operands)}")
        _check_nothing_is_broadcast(operands)
        if self.opcode == "select" and operands[0].element_type is not PRED:
            raise ShapeError(f"the first operand must be of type pred, got {operands[0]}")
        check_same_type(operands[1:] if self.opcode == "select" else operands)
        last = operands[-1]
        if last.element_type.kind not in row.kinds:
            raise ShapeError(f"is defined for {' or '.join(row.kinds)} types, got {last}")
        return last.with_type(row.result_type(last.element_type))

    def evaluate(self, *operands: Array) -> Array:
        row = ELEMENTWISE[self.opcode]
        result = row.reference(*(map(widen, operands) if row.widens else operands))
        return np.asarray(result).astype(row.result_type(type_of(operands[-1].dtype)).dtype, copy=False)


_DIRECTIONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


@dataclass(frozen=True, slots=True)
class Compare(Op):
    """IEEE comparison, where NaN is unordered and -0 equals +0, or comparison in the floats' total order."""

    direction: str
    total_order: bool = False

    opcode = "compare"
    is_elementwise = True

    def infer_shape(self, lhs: Shape, rhs: Shape) -> Shape:
        if self.direction not in _DIRECTIONS:
            raise ShapeError(f"direction must be one of {', '.join(_DIRECTIONS)}, got {self.direction}")
        _check_nothing_is_broadcast((lhs, rhs))
        check_same_type((lhs, rhs))
        return lhs.with_type(PRED)

    def evaluate(self, lhs: Array, rhs: Array) -> Array:
        key = total_order_key if self.total_order else widen
        return np.asarray(_DIRECTIONS[self.direction](key(lhs), key(rhs)))
