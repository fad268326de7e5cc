"""Readers that no chain's kernel takes, each written as plain reductions: see `preparation.py`."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from xlab.analysis.reducers import extreme_sought, identity, simple_opcode
from xlab.cost.graph import Node
from xlab.emitters.chain.space import fold_opcode, folded_axes
from xlab.hlo import ops
from xlab.hlo.types import BF16, F16, F32, PRED, S32, S64
from xlab.hlo.values import Existing, Value, iota
from xlab.passes.chains.families import Family

#: A reader, what makes its new value, and the rule's name and reason.
Rewrite = tuple[Node, Callable[[Existing], Value], str, str]
#: f32 counts this far without a gap.
_MOST_POSITIONS = 1 << 24


def picks_of(family: Family) -> Iterator[Rewrite]:
    """Those of its pickers that can be rewritten."""
    for node in family.pickers:
        if isinstance(node.op, ops.Gather):
            if (axis := _picked_axis(node)) is not None and node.leaves[0].element_type.is_float:
                yield (
                    node,
                    partial(_picked, axis=axis),
                    "gather_to_reduce",
                    "it takes one element of each row",
                )
        elif len(node.leaves) == 1:
            if opcode := _count_opcode(node):
                yield node, partial(_counted, opcode=opcode), "count_in_floats", "it only counts predicates"
        elif len(node.leaves) == 2 and (opcode := _extreme_found(node, family)):
            why = f"it finds where a row's {opcode} is"
            yield node, partial(_first_extreme, opcode=opcode), "position_to_reduces", why


def totals_of(family: Family) -> Iterator[Rewrite]:
    """The first fold is along a side that the family folds anyway, if there is one."""
    folds = {sink: family.folded_by(sink) for sink in family.sinks}
    rows, columns = family.sides
    side = rows if any(each <= rows for each in folds.values()) else columns
    for sink, folded in folds.items():
        if (opcode := fold_opcode(sink)) and folded & rows and folded & columns:
            places = family.index[sink.operands[0]].results
            if axes := [
                x for x in folded_axes(sink, 0) if places[x].variables and places[x].variables <= side
            ]:
                why = "it folds rows and columns, and a kernel walks along one of them"
                yield sink, partial(_rows_first, opcode=opcode, axes=axes), "rows_first", why


def _rows_first(total: Existing[ops.Reduce], opcode: str, axes: list[int]) -> Value:
    """Its initial value is the identity by now."""
    start = identity(opcode, F32)
    rest = (axis - sum(each < axis for each in axes) for axis in total.op.dimensions if axis not in axes)
    rows = total.operands[0].convert(F32).reduce(opcode, start, axes)
    return rows.reduce(opcode, start, rest).convert(total.type)


def _count_opcode(reduce: Node) -> str | None:
    """What does the same to floats, if this is a sum of predicates, or asks whether any or all are true."""
    assert isinstance(reduce.op, ops.Reduce)
    graph, x = reduce.graph, reduce.graph[reduce.operands[0]]
    source = graph[x.operands[0]] if isinstance(x.op, ops.Convert) else x
    if source.leaves[0].element_type is not PRED or x.elements > reduce.elements * _MOST_POSITIONS:
        return None
    is_count = x.leaves[0].element_type in (S32, S64)
    opcodes = {"add": "add"} if is_count else {"or": "maximum", "and": "minimum"} if x is source else {}
    return opcodes.get(simple_opcode(graph.computations[reduce.op.to_apply]) or "")


def _counted(reduce: Existing[ops.Reduce], opcode: str) -> Value:
    x = reduce.operands[0]
    ones = (x if x.type is PRED else x.operands[0]).convert(F32)
    return ones.reduce(opcode, identity(opcode, F32), reduce.op.dimensions).convert(reduce.type)


def _extreme_found(reduce: Node, family: Family) -> str | None:
    """If this is an argmax or an argmin along one axis, and only its position is read: of which extreme."""
    graph, axes = reduce.graph, folded_axes(reduce, 0)
    assert isinstance(reduce.op, ops.Reduce)
    x, positions, start, first = (graph[id] for id in reduce.operands)
    if not isinstance(positions.op, ops.Iota) or (positions.op.dimension,) != tuple(axes):
        return None
    if x.leaves[0].element_type not in (BF16, F16, F32) or positions.leaves[0].element_type not in (S32, S64):
        return None
    if [graph[id].op for id in family.users[reduce.id]] != [ops.GetTupleElement(1)]:
        return None
    opcode = extreme_sought(graph.computations[reduce.op.to_apply])
    starts = [each.op.value.item() for each in (start, first) if isinstance(each.op, ops.Constant)]
    is_plain = opcode and starts == [identity(opcode, F32), 0] and x.sizes[axes[0]] <= _MOST_POSITIONS
    return opcode if is_plain else None


def _first_extreme(reduce: Existing[ops.Reduce], opcode: str) -> Value:
    x, (axis,) = reduce.operands[0].convert(F32), reduce.op.dimensions
    best = x.reduce(opcode, identity(opcode, F32), [axis])
    is_best = x.compare("EQ", best.broadcast(x.sizes, (n for n in range(x.rank) if n != axis)))
    positions = (is_best | x.compare("NE", x)).select(iota(F32, x.sizes, axis), x.filled(np.inf))
    return positions.reduce("minimum", np.inf, [axis]).convert(reduce.operands[1].type)


def _picked_axis(gather: Node) -> int | None:
    """The axis along which it takes one element from each row, if that is what it does."""
    op, sizes = gather.op, gather.graph[gather.operands[0]].sizes
    assert isinstance(op, ops.Gather)
    if len(op.start_index_map) != 1 or set(op.slice_sizes) != {1}:
        return None
    (axis,), paired = op.start_index_map, (op.operand_batching_dims, op.start_indices_batching_dims)
    rows = {n for n, size in enumerate(sizes) if n != axis and size > 1}
    in_order = all(list(each) == sorted(each) for each in paired)
    is_one_each = gather.elements * sizes[axis] == math.prod(sizes)
    is_s32 = gather.graph[gather.operands[1]].leaves[0].element_type is S32 and sizes[axis] < 2**31
    return axis if in_order and is_one_each and is_s32 and rows <= set(paired[0]) else None


def _picked(gather: Existing, axis: int) -> Value:
    whole, labels = gather.operands
    kept = [n for n in range(whole.rank) if n != axis]
    rows = [whole.sizes[n] for n in kept]
    place = labels.reshape(rows).apply("maximum", 0).apply("minimum", whole.sizes[axis] - 1)
    is_picked = iota(S32, whole.sizes, axis).compare("EQ", place.broadcast(whole.sizes, kept))

    def pick(value: Value) -> Value:
        if isinstance(value.op, ops.Broadcast) and axis not in value.op.dimensions:
            return value.operands[0].broadcast(rows, (n - (n > axis) for n in value.op.dimensions))
        is_arithmetic = value.opcode in ("add", "subtract", "multiply", "divide")
        if is_arithmetic and isinstance(value.operands[1].op, ops.Broadcast):
            return Value(value.op, *map(pick, value.operands))
        return is_picked.select(value, value.filled(-np.inf)).reduce("maximum", -np.inf, [axis])

    return pick(whole).reshape(gather.sizes)
