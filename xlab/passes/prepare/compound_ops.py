"""Spell out the ops that are shorthand for others: map, topk, select-and-scatter and batch normalisation.

    ROOT t = topk(x), k=4000    ->    s = sort(x, iota), to_apply=greater_than, is_stable=true
                                      ROOT t = tuple(slice(s#0), slice(s#1))

The pieces then fuse like any other ops, and the emitters stay few. A top-k of few elements is left to its
own emitter.

XLA's counterparts are MapInliner, TopkDecomposer, SelectAndScatterExpander and BatchNormExpander.
"""

import itertools
import math
from collections.abc import Sequence

from xlab.cost.support import can_select
from xlab.hlo import ops
from xlab.hlo.editor import Editor
from xlab.hlo.ops.base import other_axes
from xlab.hlo.shapes import Shape
from xlab.hlo.sizes import ceil_div
from xlab.hlo.types import F32, F64, PRED, S8, S32, S64, U8
from xlab.hlo.values import (
    Existing,
    Function,
    Value,
    call,
    call_elementwise,
    constant,
    iota,
    pack,
    tuple_of,
)
from xlab.passes.context import Context
from xlab.passes.rules import apply_rules, rule, rules_in

#: If more windows than this can cover one element, select-and-scatter becomes a scatter.
MAX_OVERLAPS = 9
_NOWHERE = -1


@rule("map(*operands)")
def expand_map(root: Existing[ops.Map], operands: Sequence[Value]) -> Value | None:
    """map(x, f) -> f's ops on whole arrays"""
    return call_elementwise(root.callee(), operands)


@rule("map(*operands)")
def map_as_scan(root: Existing[ops.Map], operands: Sequence[Value]) -> Value:
    """map(x, f) -> a scan with no carry, which takes one element at a time, if f is not elementwise"""
    flat = root.array.with_sizes([root.array.elements])
    scan = ops.Scan(root.op.to_apply, dimension=0, num_carries=0, shape=flat)
    return Value(scan, *(each.reshape(flat.sizes) for each in operands)).reshape(root.sizes)


@rule("bitcast-convert(x)")
def bits_of_pred(root: Value, x: Value) -> Value | None:
    """bitcast-convert to or from pred -> the same through u8, since a pred is one bit in a register"""
    if x.type is PRED:
        return Value(root.op, x.convert(U8))
    return Value(ops.BitcastConvert(U8), x).convert(PRED) if root.type is PRED else None


@rule("topk(x)")
def expand_top_k(root: Value[ops.TopK], x: Value) -> Value | None:
    """topk(x) -> slice(sort(x, iota)), unless a kernel can select so many"""
    if can_select(root.op, x.array):
        return None
    direction = "GT" if root.op.largest else "LT"
    scalars = [Shape(x.type), Shape(x.type), Shape(S32), Shape(S32)]
    comparator = Function.of(
        "goes_first", scalars, lambda a, b, i, j: a.compare(direction, b, x.type.is_float)
    )
    sort = ops.Sort(x.rank - 1, "", is_stable=True)
    in_order = Value(sort, x, iota(S32, x.sizes, x.rank - 1), calls=[comparator])
    return tuple_of(each.slice([0] * x.rank, root.shape.leaves[0].sizes) for each in in_order.items())


@rule("select-and-scatter(x, source, initial)")
def expand_select_and_scatter(
    root: Existing[ops.SelectAndScatter], x: Value, source: Value, initial: Value
) -> Value:
    """select-and-scatter -> a reduce-window that finds each window's pick, and its source taken there"""
    if (gathered := _ask_windows(root, x, source, initial)) is not None:
        return gathered
    count = x.array.elements
    picked = _picks(root, x, iota(S32 if count < 2**31 else S64, [count], 0).reshape(x.sizes))
    scatter = ops.Scatter(root.op.scatter, (), (0,), (0,), index_vector_dim=picked.rank)
    return Value(scatter, initial.broadcast([count]), picked, source).reshape(x.sizes)


def _ask_windows(
    root: Existing[ops.SelectAndScatter], x: Value, source: Value, initial: Value
) -> Value | None:
    """Each element asks the few windows that cover it whether they picked it, which needs no atomics.

    A place need only differ from the others that a window is asked about, so it usually fits in a byte.
    """
    window = root.op.window
    overlaps = [ceil_div(each.size, each.stride) for each in window]
    if math.prod(overlaps) > MAX_OVERLAPS or any(x.base_dilation * x.window_dilation > 1 for x in window):
        return None
    spans = [count * each.stride for count, each in zip(overlaps, window, strict=True)]
    places = constant(0, S32).broadcast(x.sizes)
    for axis, span in enumerate(spans):
        if span > 1:
            places = places * span + iota(S32, x.sizes, axis).apply("remainder", span)
    places = places.convert(S8 if math.prod(spans) <= 128 else S32)
    picked, result = _picks(root, x, places), initial.broadcast(x.sizes)
    for behind in itertools.product(*(reversed(range(count)) for count in overlaps)):  # The windows in order.
        offered = _spread(source, window, behind, x.sizes, initial)
        if (combined := call_elementwise(root.callee(1), [result, offered])) is None:
            return None
        chosen = _spread(picked, window, behind, x.sizes, constant(_NOWHERE, places.type))
        result = chosen.compare("EQ", places).select(combined, result)
    return result


def _picks(root: Existing[ops.SelectAndScatter], x: Value, places: Value) -> Value:
    """The place of each window's pick."""

    def pick(best: Value, best_place: Value, other: Value, other_place: Value) -> Value:
        is_better = call(root.callee(0), [best, other]) & best_place.compare("GE", 0)
        keep = is_better | other_place.compare("LT", 0)
        return tuple_of([keep.select(best, other), keep.select(best_place, other_place)])

    picker = Function.of("pick", [Shape(x.type), Shape(places.type)] * 2, pick)
    initials = constant(0, x.type), constant(_NOWHERE, places.type)
    return Value(ops.ReduceWindow(root.op.window, ""), x, places, *initials, calls=[picker]).item(1)


def _spread(
    value: Value, window: ops.Window, behind: Sequence[int], sizes: Sequence[int], filler: Value
) -> Value:
    """For each element, the value of the window that is `behind` the last one to start at or before it."""
    low = [count * each.stride - each.pad_low for count, each in zip(behind, window, strict=True)]
    return value.repeat(each.stride for each in window).pad_to(sizes, low, filler)


@rule("batch-norm-training(*operands)", "batch-norm-inference(*operands)", "batch-norm-grad(*operands)")
def expand_batch_norm(root: Value[ops.BatchNorm], operands: Sequence[Value]) -> Value:
    """batch-norm -> (x - mean) * rsqrt(variance + epsilon) * scale + offset, or its gradient"""
    op = root.op
    x, scale, *rest = (each.convert(F64 if operands[0].type is F64 else F32) for each in operands)
    others = other_axes(x.rank, [op.feature_index])
    count = math.prod(x.sizes[axis] for axis in others)

    def total(value: Value) -> Value:
        return value.reduce("add", 0, others)

    def spread(value: Value) -> Value:
        return value.broadcast(x.sizes, [op.feature_index])

    if op.opcode == "batch-norm-grad":
        mean, variance, dy = rest
        inverse = (variance + op.epsilon).apply("rsqrt")
        normal = (x - spread(mean)) * spread(inverse)
        d_scale, d_offset = total(dy * normal), total(dy)
        dx = spread(scale * inverse) * (dy - spread(d_offset / count) - normal * spread(d_scale / count))
        results = [dx, d_scale, d_offset]
    else:
        offset, *given = rest
        mean = given[0] if given else total(x) / count
        centred = x - spread(mean)
        variance = given[1] if given else total(centred * centred) / count
        y = centred * spread((variance + op.epsilon).apply("rsqrt") * scale) + spread(offset)
        results = [y] if given else [y, mean, variance]
    return pack(
        [each.convert(leaf.element_type) for each, leaf in zip(results, root.shape.leaves, strict=True)]
    )


def expand_compound_ops(editor: Editor, context: Context) -> None:
    apply_rules(editor, context, rules_in(__name__))
