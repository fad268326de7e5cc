"""Random numbers, as a pure function of a seed that each run draws from PyTorch's generator.

So `torch.manual_seed` repeats a run. The samples have eager PyTorch's distributions, but are not its samples.
"""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes

from xlab.frontend.torch.lowering.call import Call, Lowering, NotLowered, Operand, spread, wide, widened
from xlab.hlo import ops
from xlab.hlo.shapes import Shape
from xlab.hlo.types import F32, S32, S64, U32, U64, ElementType
from xlab.hlo.values import Function, Value, iota

_GOLDEN = 0x9E3779B97F4A7C15


def bits(seed: Value, first: int, sizes: Sequence[int]) -> Value:
    """A u64 for each element: SplitMix64 of its position, counted from `first`."""
    start = seed.convert(U64) + (first + 1) * _GOLDEN % 2**64
    words = iota(U64, [math.prod(sizes)], 0).reshape(sizes) * _GOLDEN + start.broadcast(sizes)
    return _folded(_folded(_folded(words, 30) * 0xBF58476D1CE4E5B9, 27) * 0x94D049BB133111EB, 31)


def _folded(words: Value, shift: int) -> Value:
    return words ^ words.apply("shift-right-logical", shift)


def fraction(words: Value, type: ElementType) -> Value:
    """In [0, 1), with as many bits as the type holds, so that rounding never gives 1."""
    digits = ml_dtypes.finfo(type.dtype).nmant + 1
    kept = words.apply("shift-right-logical", 64 - digits).convert(S32 if digits < 32 else S64)
    return kept.convert(wide(type)) * 2.0**-digits


def mask(seed: Value, first: int, sizes: Sequence[int], chance: float) -> Value:
    """True with this chance. Each row and each column gets a key, and an element hashes its two.

    The hash is from MurmurHash3, and takes six 32-bit instructions, which attention can afford in its loop.
    """
    if chance >= 1 or not sizes:
        return fraction(bits(seed, first, sizes), F32).compare("LT", chance)
    last = len(sizes) - 1
    rows = bits(seed, first, sizes[:last]).convert(U32).broadcast(sizes, range(last))
    columns = bits(seed, first + math.prod(sizes[:last]), sizes[last:]).convert(U32).broadcast(sizes, [last])
    return (_folded((rows ^ columns) * 0x85EBCA6B, 13) * 0xC2B2AE35).compare("LT", int(chance * 2**32))


def _draw(call: Call, generator: Any = None, **_: Any) -> tuple[Value, int]:
    if call.type.kind == "complex":
        raise NotLowered
    return call.draw(generator)


def _bits(call: Call, **keywords: Any) -> Value:
    return bits(*_draw(call, **keywords), call.sizes)


def _uniform(call: Call, low: float = 0, high: float = 1, **keywords: Any) -> Value:
    return fraction(_bits(call, **keywords), call.type) * (high - low) + low


def _normal(call: Call, mean: Operand = 0, deviation: Operand = 1, *_: Any, **keywords: Any) -> Value:
    """The Box-Muller transform."""
    type = wide(call.type)
    u, v = (fraction(_bits(call, **keywords), type) for _ in range(2))
    samples = (-2 * (1 - u).apply("log")).apply("sqrt") * (2 * math.pi * v).apply("cosine")
    return samples * spread(deviation, type, call.sizes) + spread(mean, type, call.sizes)


def _integers(call: Call, low: int, high: int | None, **keywords: Any) -> Value:
    if high is None:
        raise NotLowered
    return _bits(call, **keywords).apply("remainder", high - low).convert(S64) + low


def _bernoulli(call: Call, x: Value, chance: Operand | None = None, **keywords: Any) -> Value:
    if isinstance(chance, float | int):
        return mask(*_draw(call, **keywords), call.sizes, chance)
    chances = spread(x if chance is None else chance, F32, call.sizes)
    return fraction(_bits(call, **keywords), F32).compare("LT", chances)


def _dropout(call: Call, x: Value, p: float, train: bool | None) -> list[Value]:
    if train is False:
        return [x, x.filled(1)]
    kept = _bernoulli(call, x, 1 - p)
    return [widened(x) * kept.convert(wide(x.type)) * (1 / (1 - p) if p < 1 else 0), kept]


def _permutation(call: Call, count: int, **keywords: Any) -> Value:
    order = Function.of("by_key", [Shape(U64)] * 2 + [Shape(S32)] * 2, lambda a, b, i, j: a.compare("LT", b))
    return Value(ops.Sort(0, ""), _bits(call, **keywords), iota(S32, [count], 0), calls=[order]).item(1)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("rand", "rand_like"), lambda call, _, **keywords: _uniform(call, **keywords)),
    **dict.fromkeys(("randn", "randn_like"), lambda call, _, **keywords: _normal(call, **keywords)),
    "bernoulli": _bernoulli,
    "native_dropout": _dropout,
    "normal": _normal,
    "normal_functional": lambda call, _, *moments, **keywords: _normal(call, *moments, **keywords),
    **dict.fromkeys(
        ("randint.default", "randint.generator"),
        lambda call, high, _, **keywords: _integers(call, 0, high, **keywords),
    ),
    **dict.fromkeys(
        ("randint.low", "randint.low_generator"),
        lambda call, low, high, _, **keywords: _integers(call, low, high, **keywords),
    ),
    **dict.fromkeys(
        ("randint_like.default", "random.to"),
        lambda call, _, high, **keywords: _integers(call, 0, high, **keywords),
    ),
    **dict.fromkeys(
        ("randint_like.low_dtype", "random.from"),
        lambda call, _, low, high, **keywords: _integers(call, low, high, **keywords),
    ),
    "randperm": _permutation,
    "uniform.default": lambda call, _, *bounds, **keywords: _uniform(call, *bounds, **keywords),
}
