"""Elementwise ops. Operands are promoted and broadcast first, so a row is only the formula."""

import math
from collections.abc import Callable
from typing import Any

import torch

from xlab.frontend.torch.lowering.call import (
    Call,
    Lowering,
    Operand,
    cast,
    element_type,
    is_nan,
    spread,
    wide,
)
from xlab.hlo.types import PRED
from xlab.hlo.values import Value

#: Enough of erfc's continued fraction for an f32 from 1 on, and for an f64 from 2.
_FRACTION_TERMS = 28


def _promoted(call: Call, *operands: Operand) -> list[Value]:
    return [spread(each, wide(call.type), call.sizes) for each in operands]


def _formula(formula: Callable[..., Value]) -> Lowering:
    return lambda call, *operands, **keywords: formula(*_promoted(call, *operands), **keywords)


def _opcode(opcode: str) -> Lowering:
    """One HLO op rounds once too, so arrays of the result's type need no widening."""

    def lower(call: Call, *operands: Operand) -> Value:
        is_plain = all(isinstance(each, Value) and each.type is call.type for each in operands)
        type = call.type if is_plain else wide(call.type)
        first, *others = (spread(each, type, call.sizes) for each in operands)
        return first.apply(opcode, *others)

    return lower


def _comparison(direction: str) -> Lowering:
    def lower(call: Call, a: Operand, b: Operand) -> Value:
        type = element_type(torch.result_type(*call.arguments))
        return spread(a, type, call.sizes).compare(direction, spread(b, type, call.sizes))

    return lower


def _logical(opcode: str) -> Lowering:
    def lower(call: Call, *operands: Value) -> Value:
        first, *others = (spread(each, PRED, call.sizes) for each in operands)
        return first.apply(opcode, *others)

    return lower


def _rounding(opcode: str) -> Lowering:
    return lambda call, x: x.apply(opcode) if x.type.is_float else x


def _scaled(opcode: str) -> Lowering:
    """a + alpha * b, or a - alpha * b."""

    def lower(call: Call, a: Operand, b: Operand, alpha: Any = 1) -> Value:
        if alpha == 1:
            return _opcode(opcode)(call, a, b)
        x, y, factor = _promoted(call, a, b, alpha)
        return x.apply(opcode, y * factor)

    return lower


def _truncated(x: Value) -> Value:
    return x.compare("LT", 0).select(x.apply("ceil"), x.apply("floor")) if x.type.is_float else x


def _has_wrong_sign(rest: Value, divisor: Value) -> Value:
    return rest.compare("NE", 0) & rest.compare("LT", 0).compare("NE", divisor.compare("LT", 0))


def _remainder(a: Value, b: Value) -> Value:
    """Python's, with the divisor's sign. HLO's has the dividend's."""
    rest = a.apply("remainder", b)
    return _has_wrong_sign(rest, b).select(rest + b, rest)


def _divide(a: Value, b: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode != "floor":
        return _truncated(a / b) if rounding_mode else a / b
    rest = a.apply("remainder", b)
    borrow = _has_wrong_sign(rest, b).convert(a.type)
    if not a.type.is_float:
        return a / b - borrow
    # As in Python, 1 // 0.1 is 9, though the rounded quotient is 10.
    return b.compare("EQ", 0).select(a / b, ((a - rest) / b - borrow).apply("round-nearest-even"))


def _power(call: Call, base: Operand, exponent: Operand) -> Value:
    x, y = _promoted(call, base, exponent)
    if isinstance(exponent, Value) or exponent not in (1, 2, 3, 0.5, -0.5):
        return x**y
    if exponent in (0.5, -0.5):
        return x.apply("sqrt" if exponent == 0.5 else "rsqrt")
    return x if exponent == 1 else x * x if exponent == 2 else x * x * x


def _clamp(call: Call, x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    x = cast(x, call.type)
    for opcode, bound in (("maximum", low), ("minimum", high)):
        if bound is not None:
            x = spread(x, call.type, call.sizes).apply(opcode, spread(bound, call.type, call.sizes))
    return x


def _where(call: Call, condition: Value, a: Operand, b: Operand) -> Value:
    return spread(condition, PRED, call.sizes).select(*(spread(x, call.type, call.sizes) for x in (a, b)))


def _sign(x: Value) -> Value:
    """That of NaN is 0."""
    return x if x.type is PRED else x.compare("GT", 0).convert(x.type) - x.compare("LT", 0).convert(x.type)


def _is_negative(x: Value) -> Value:
    """Its sign bit, which -0 has too."""
    return x.compare("LT", 0, total_order=x.type.is_float)


def _absolute(call: Call, x: Value) -> Value:
    return x if x.type.kind in ("pred", "unsigned") else abs(x)


def _is_infinite(call: Call, x: Value) -> Value:
    return abs(x).compare("EQ", math.inf) if x.type.is_float else spread(False, PRED, x.sizes)


def _shift_right(a: Value, b: Value) -> Value:
    return a.apply("shift-right-arithmetic" if a.type.kind == "signed" else "shift-right-logical", b)


def _gelu(x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))).apply("tanh"))
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).apply("erf"))


def _erfc(x: Value) -> Value:
    """In the tail, 1 − erf(x) would cancel to nothing. There it is Laplace's continued fraction."""
    tail = x.apply("minimum", 30)  # Beyond this even an f64 is 0.
    square = tail * tail
    below = 2 * square + (4 * _FRACTION_TERMS + 1)
    for n in range(_FRACTION_TERMS, 0, -1):
        below = 2 * square + (4 * n - 3) - (2 * n - 1) * 2 * n / below
    fraction = (-square).apply("exponential") * tail * (2 / math.sqrt(math.pi)) / below
    return x.compare("GT", 2 if x.type.bits > 32 else 1).select(fraction, 1 - x.apply("erf"))


_OPCODES = {
    **{name: name for name in ("acos", "acosh", "asin", "asinh", "atan2", "atanh", "cosh", "sinh", "tan")},
    **{name: name for name in ("tanh", "erf", "exp2", "log", "log2", "sqrt", "rsqrt", "maximum", "minimum")},
    **{f"bitwise_{name}": name for name in ("and", "or", "xor", "not")},
    "bitwise_left_shift": "shift-left",
    "__lshift__": "shift-left",
    "cos": "cosine",
    "exp": "exponential",
    "expm1": "exponential-minus-one",
    "fmod": "remainder",
    "log1p": "log-plus-one",
    "mul": "multiply",
    "neg": "negate",
    "sigmoid": "logistic",
    "sin": "sine",
}
_FORMULAS: dict[str, Callable[..., Value]] = {
    "atan": lambda x: x.apply("atan2", 1),
    "bitwise_right_shift": _shift_right,
    "__rshift__": _shift_right,
    "copysign": lambda a, b: _is_negative(b).select(-abs(a), abs(a)),
    "div": _divide,
    "erfc": _erfc,
    "floor_divide": lambda a, b: _divide(a, b, "floor"),
    "fma": lambda a, b, c: a * b + c,
    "fmax": lambda a, b: (is_nan(b) | a.compare("GT", b)).select(a, b),
    "fmin": lambda a, b: (is_nan(b) | a.compare("LT", b)).select(a, b),
    "gelu": _gelu,
    "hypot": lambda a, b: abs(a.apply("complex", b)),
    "log10": lambda x: x.apply("log") * (1 / math.log(10)),
    "reciprocal": lambda x: 1 / x,
    "remainder": _remainder,
    "sign": _sign,
    "silu": lambda x: x * x.apply("logistic"),
    "trunc": _truncated,
}

LOWERINGS: dict[str, Lowering] = {
    **{name: _opcode(opcode) for name, opcode in _OPCODES.items()},
    **{name: _formula(formula) for name, formula in _FORMULAS.items()},
    **{name: _comparison(name.upper()) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{f"logical_{name}": _logical(name) for name in ("and", "or", "xor", "not")},
    "abs": _absolute,
    "add": _scaled("add"),
    "ceil": _rounding("ceil"),
    "clamp": _clamp,
    "complex": lambda call, a, b: spread(a, a.type, call.sizes).apply(
        "complex", spread(b, b.type, call.sizes)
    ),
    "floor": _rounding("floor"),
    "isinf": _is_infinite,
    "isnan": lambda call, x: is_nan(x),
    "masked_fill": lambda call, x, mask, value: _where(call, mask, value, x),
    "pow": _power,
    "relu": lambda call, x: x.apply("maximum", 0),
    "round.default": _rounding("round-nearest-even"),
    "signbit": lambda call, x: _is_negative(x),
    "sub": _scaled("subtract"),
    "where": _where,
}
