"""Restate the reductions between devices that NCCL lacks, or gets wrong, as ones that it has.

NCCL's maximum and minimum pass over a NaN, where HLO's give it. So floats cross as integers of the same
order, in which a NaN wins:

    y = f32[8] all-reduce(x), maximum    ->    k = s32[8] all-reduce(ordered(x)), maximum
                                               y = f32[8] unordered(k)

It has no bitwise reductions, so there each bit crosses as a byte. The types that it lacks, 16-bit integers
and everything of 4 bits or an 8-bit float, cross in 32 bits, and complex numbers as pairs.

XLA's counterpart is AllReducePromotion, which only widens.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xlab.hlo import ops
from xlab.hlo.builder import Builder
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Instruction
from xlab.hlo.shapes import Shape, TupleShape
from xlab.hlo.sharding.collectives import Collective, marked_devices
from xlab.hlo.types import F32, F64, PRED, S32, S64, U8, ElementType
from xlab.hlo.values import Existing, Function, Value, iota, tuple_of
from xlab.libraries.nccl import reduction_for
from xlab.passes.context import Context

#: Of bytes that are 0 or 1. A sum's last bit is their parity.
_OF_BITS = {"and": "minimum", "or": "maximum", "xor": "add"}


class _Promotion(NamedTuple):
    """An array goes `there`, is reduced by `reduction`, and comes `back`."""

    rule: str
    reason: str
    reduction: str
    there: Callable[[Value], Value]
    back: Callable[[Value], Value]


def promote_reductions(editor: Editor, context: Context) -> None:
    module = editor.module
    for each in module.instructions():
        types = {leaf.element_type for leaf in each.shape.leaves}
        if (devices := marked_devices(each)) and each.op.calls and len(types) == 1:
            reduction = Collective.of(each, module.computations, devices).reduction or ""
            if promotion := _promotion(reduction, types.pop(), context.options.enable_fast_min_max):
                _promote(editor, editor[each.id], promotion)


def _promotion(reduction: str, type: ElementType, may_drop_nan: bool) -> _Promotion | None:
    if type.is_float and reduction in ("maximum", "minimum") and not may_drop_nan:
        return _as_ordered_integers(reduction, type)
    if reduction_for(reduction, type.name):
        return None
    if type.kind == "complex":
        return _as_pairs() if reduction == "add" else None
    if reduction in _OF_BITS:
        return _as_bits(reduction, type)
    wide = F32 if type.is_float else S32
    return _Promotion(
        "widened", f"NCCL has no {type.name}", reduction, lambda x: x.convert(wide), lambda y: y.convert(type)
    )


def _as_ordered_integers(reduction: str, type: ElementType) -> _Promotion:
    real, integer = (F64, S64) if type is F64 else (F32, S32)
    limits = np.iinfo(integer.dtype)

    def flipped(bits: Value) -> Value:
        """Negative floats count downwards. This is its own inverse, and takes either limit to a NaN."""
        return bits.compare("LT", 0).select(bits ^ limits.max, bits)

    def there(x: Value) -> Value:
        x = x.convert(real)
        keys = flipped(Value(ops.BitcastConvert(integer), x))
        return x.compare("NE", x).select(
            keys.filled(limits.max if reduction == "maximum" else limits.min), keys
        )

    def back(keys: Value) -> Value:
        return Value(ops.BitcastConvert(real), flipped(keys)).convert(type)

    return _Promotion(
        "ordered", f"NCCL's {reduction} of {type.name} would pass over a NaN", reduction, there, back
    )


def _as_pairs() -> _Promotion:
    def there(x: Value) -> Value:
        parts = (x.apply(each).reshape((*x.sizes, 1)) for each in ("real", "imag"))
        return Value(ops.Concatenate(x.rank), *parts)

    def back(y: Value) -> Value:
        real, imaginary = (y.along(y.rank - 1, n, n + 1).reshape(y.sizes[:-1]) for n in range(2))
        return real.apply("complex", imaginary)

    return _Promotion("pairs", "NCCL has no complex numbers", "add", there, back)


def _as_bits(reduction: str, type: ElementType) -> _Promotion:
    word, bits = S64 if type.bits > 32 else S32, 1 if type is PRED else type.bits

    def there(x: Value) -> Value:
        places = iota(word, (*x.sizes, bits), x.rank)
        words = x.convert(word).broadcast(places.sizes, range(x.rank))
        return (words.apply("shift-right-logical", places) & 1).convert(U8)

    def back(y: Value) -> Value:
        placed = (y.convert(word) & 1).apply("shift-left", iota(word, y.sizes, y.rank - 1))
        return placed.reduce("or", 0, [y.rank - 1]).convert(type)

    return _Promotion(
        "bit_by_bit", f"NCCL has no '{reduction}' of {type.name}", _OF_BITS[reduction], there, back
    )


def _promote(editor: Editor, old: Instruction, promotion: _Promotion) -> None:
    assert isinstance(old.op, ops.Opaque)
    given = [promotion.there(Existing(editor, each)) for each in editor.operands(old)]
    leaves = [
        x.array.with_sizes((*leaf.sizes, *x.sizes[leaf.rank :]))
        for x, leaf in zip(given, old.shape.leaves, strict=True)
    ]
    builder, name, is_array = Builder(editor, old), promotion.reduction, isinstance(old.shape, Shape)
    reducer = Function.of(name, [Shape(given[0].type)] * 2, lambda a, b: a.apply(name, b))
    op = replace(old.op, shape=leaves[0] if is_array else TupleShape(tuple(leaves)))
    new = editor.update(builder.build(Value(op, *given, calls=[reducer])), attributes=old.attributes)
    results = list(map(promotion.back, Existing(editor, new).items()))
    editor.replace_uses(old, result := builder.build(results[0] if is_array else tuple_of(results)))
    editor.remove(old)
    editor.log(promotion.rule, Reason(promotion.reason), [old], [new, result])
