"""Combine a narrow scatter's updates in f32, where many of them may land on one place.

An element that is rounded after every update stalls, as a reduction's running value would: in bf16, 256 + 1
is 256. A frequent token's row of an embedding's gradient meets that.

    y = bf16[50,64] scatter(x, indices, updates), to_apply=add
        ->    w = f32[50,64] scatter(convert(x), indices, convert(updates)), to_apply=add_in_f32
              y = bf16[50,64] convert(w)

That would cost too much for a few updates of a large array. So there each update is first added, in f32, to
the first one that has its index. The scatter then takes those sums, and zeros for the rest.

It runs after the simplifier, which turns many scatters into other ops. XLA has no counterpart.
"""

import math

from xlab.analysis.reducers import simple_opcode
from xlab.hlo import ops
from xlab.hlo.builder import substitute
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.shapes import Shape
from xlab.hlo.types import F32, S32
from xlab.hlo.values import Existing, Function, Value, constant, iota
from xlab.passes.call_graph import all_instructions
from xlab.passes.context import Context
from xlab.passes.numerics.accumulators import rounded_once, rounds
from xlab.passes.numerics.widening import wide

#: So few roundings in a row are no worse than a short expression's.
FEW_UPDATES = 16
#: The pairs of indices that are compared in the time that one element is widened and rounded again.
_PAIRS = 40


def widen_scatters(editor: Editor, context: Context) -> None:
    for each in all_instructions(editor):
        if not isinstance(each.op, ops.Scatter) or each.op.unique_indices:
            continue
        scatter = Existing(editor, editor[each.id])
        if rounds(scatter.callee()) and (most := _most_updates(scatter)) > FEW_UPDATES:
            reason = Reason("up to {most:,} updates land on one place, and each would round it", most=most)
            substitute(editor, each, _summed_first(scatter) or rounded_once(scatter), "widen_scatter", reason)


def _most_updates(scatter: Existing[ops.Scatter]) -> int:
    """Of one element. Where each index is a window's pick, as in pooling, only overlapping windows meet."""
    op, indices = scatter.op, scatter.operands[len(scatter.operands) // 2]
    if isinstance(indices.op, ops.GetTupleElement) and isinstance(
        x := indices.operands[0].op, ops.ReduceWindow
    ):
        return math.prod(math.ceil(each.size * each.window_dilation / each.stride) for each in x.window)
    apart = (op.index_vector_dim, *op.scatter_indices_batching_dims)
    return math.prod(size for axis, size in enumerate(indices.sizes) if axis not in apart)


def _summed_first(scatter: Existing[ops.Scatter]) -> Value | None:
    """None unless this is a sum, whose windows are equal or else disjoint, and this way is the faster."""
    op = scatter.op
    if simple_opcode(scatter.callee()) != "add" or len(scatter.operands) > 3 or op.input_batching_dims:
        return None
    array, indices, updates = scatter.operands
    rows = [axis for axis in range(updates.rank) if axis not in op.update_window_dims]
    count, window = (
        math.prod(updates.sizes[x] for x in rows),
        [updates.sizes[x] for x in op.update_window_dims],
    )
    windowed = (axis for axis in range(array.rank) if axis not in op.inserted_window_dims)
    if any(
        size > 1 and x in op.scatter_dims_to_operand_dims for x, size in zip(windowed, window, strict=True)
    ):
        return None
    if count**2 / _PAIRS + 2 * updates.array.elements > array.array.elements:
        return None

    order = sorted(range(indices.rank), key=lambda axis: axis == op.index_vector_dim)
    first = _first_equal(indices.transpose(order).reshape([count, len(op.scatter_dims_to_operand_dims)]))
    order = [*rows, *op.update_window_dims]
    listed = wide(updates).transpose(order)
    flat, zero = listed.reshape([count, math.prod(window)]), constant(-0.0, F32)
    add = Function.of("add", [Shape(F32)] * 2, lambda a, b: a + b)
    onto_first = ops.Scatter("", (1,), (0,), (0,), index_vector_dim=1)
    sums = Value(onto_first, zero.broadcast(flat.sizes), first, flat, calls=[add]).convert(updates.type)
    return Value(
        op, array, indices, sums.reshape(listed.sizes).transpose(map(order.index, range(len(order))))
    )


def _first_equal(rows: Value) -> Value:
    """For each row of a matrix, the number of the first that equals it."""
    count, width = rows.sizes
    first = iota(S32, (count, count), 1)
    for column in (rows.along(1, n, n + 1).reshape([count]) for n in range(width)):
        is_equal = column.broadcast(first.sizes, [0]).compare("EQ", column.broadcast(first.sizes, [1]))
        first = is_equal.select(first, first.filled(count))
    return first.reduce("minimum", count, [1])
