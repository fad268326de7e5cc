"""The special functions that probability distributions need. HLO has none, so they are series, in f64."""

import math
from collections.abc import Callable
from functools import reduce
from operator import add, mul

from xlab.frontend.torch.lowering.call import Call, Lowering, NotLowered
from xlab.hlo.types import F64
from xlab.hlo.values import Value

#: Γ(x + 1) = x Γ(x) moves an argument up by this much, to where Stirling's series converges quickly.
_SHIFT = 10
#: The even Bernoulli numbers, by their index.
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}


def _series(z: Value, coefficient: Callable[[int], float]) -> Value:
    """Σ Bₙ coefficient(n) / zⁿ, by Horner's rule."""
    total, step = z.filled(0), 1 / (z * z)
    for n, number in reversed(_BERNOULLI.items()):
        total = (total + number * coefficient(n)) * step
    return total


def _reflected(x: Value) -> tuple[Value, Value, Value]:
    """Whether x is negative, x or else 1 - x, and the angle π x less its whole half turns."""
    is_negative = x.compare("LT", 0)
    return is_negative, is_negative.select(1 - x, x), math.pi * (x - x.apply("round-nearest-even"))


def _log_gamma(x: Value) -> Value:
    is_negative, y, angle = _reflected(x)
    z = y + _SHIFT
    stirling = (y - 0.5) * z.apply("log") - z + z * _series(z, lambda n: 1 / (n * (n - 1)))
    value = (
        stirling + math.log(2 * math.pi) / 2 - reduce(mul, ((y + k) / z for k in range(_SHIFT))).apply("log")
    )
    value = is_negative.select((math.pi / abs(angle.apply("sine"))).apply("log") - value, value)
    return abs(x).compare("EQ", math.inf).select(abs(x), value)


def _digamma(x: Value) -> Value:
    is_negative, y, angle = _reflected(x)
    z = y + _SHIFT
    value = z.apply("log") - 0.5 / z - _series(z, lambda n: 1 / n) - 1 / y
    value -= reduce(add, (1 / (y + k) for k in range(1, _SHIFT)))
    left = angle.compare("EQ", 0).select(x.filled(math.nan), value - math.pi / angle.apply("tan"))
    return is_negative.select(left, value)


def _trigamma(x: Value) -> Value:
    is_negative, y, angle = _reflected(x)
    z, cosecant = y + _SHIFT, math.pi / angle.apply("sine")
    value = (1 + 0.5 / z + _series(z, lambda n: 1)) / z + reduce(add, ((y + k) ** -2 for k in range(_SHIFT)))
    return is_negative.select(cosecant * cosecant - value, value)


def _inverse_erf(y: Value) -> Value:
    """Winitzki's approximation, and then Newton's method."""
    logarithm, a = (-y * y).apply("log-plus-one"), 0.147
    middle = 2 / (math.pi * a) + logarithm / 2
    x = guess = ((middle * middle - logarithm / a).apply("sqrt") - middle).apply("sqrt") * y.apply("sign")
    for _ in range(4):
        x -= (x.apply("erf") - y) * (x * x).apply("exponential") * (math.sqrt(math.pi) / 2)
    return abs(y).compare("EQ", 1).select(guess.filled(math.inf) * y, x)


def _polygamma(call: Call, order: int, x: Value) -> Value:
    if order > 1:
        raise NotLowered
    return (_trigamma if order else _digamma)(x.convert(F64))


LOWERINGS: dict[str, Lowering] = {
    "digamma": lambda call, x: _digamma(x.convert(F64)),
    "erfinv": lambda call, y: _inverse_erf(y.convert(F64)),
    "lgamma": lambda call, x: _log_gamma(x.convert(F64)),
    "polygamma": _polygamma,
}
