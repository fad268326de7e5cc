"""Compute apart the pieces of a large value that the program joins or cuts, so that each can be in a chain.

A gated layer's two halves often come from one product. Each gets a product of its own:

    a = slice(dot(x, w))    ->    a = dot(x, slice(w))

A concatenation, such as that of scores and one more column, is moved down past whatever reads it:

    exp(concatenate(a, b))        ->    concatenate(exp(a), exp(b))
    sum(concatenate(a, b))        ->    sum(a) + sum(b)
    slice(concatenate(a, b))      ->    a
    dot(concatenate(a, b), w)     ->    dot(a, slice(w)) + dot(b, slice(w)), or their concatenation

Either is done only if every reader is of a kind that a chain takes. Sums change their order, so it is never
done under strict math.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from xlab.analysis.control_flow import launching_computations
from xlab.analysis.reducers import identity
from xlab.cost.graph import Node
from xlab.emitters.chain.space import MAX_DEPTH, MAX_HELD, fold_opcode, folded_axes, is_on_tensor_cores
from xlab.hlo import ops
from xlab.hlo.builder import substitute
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.types import F32
from xlab.hlo.values import Existing, Value
from xlab.passes.chains.pricing import is_worth_pricing
from xlab.passes.context import Context

#: Where each piece starts and ends.
_Spans = list[tuple[int, int]]
_Users = dict[int, list[int]]


def separate_pieces(editor: Editor, context: Context) -> None:
    for kind, separate in ((ops.Dot, _separate_slices), (ops.Concatenate, _sink_concatenation)):
        module = editor.module if kind is ops.Dot else editor.finish()
        for home in () if context.options.strict_math else launching_computations(module):
            if not {kind, ops.Dot} <= {type(each.op) for each in home}:
                continue
            graph, users = context.plans.graph(module, home), home.users()
            for node in (each for each in graph.values() if isinstance(each.op, kind)):
                if context.options.force_chains or is_worth_pricing(node):
                    separate(editor, node, users)


def _separate_slices(editor: Editor, dot: Node, users: _Users) -> None:
    slices = [dot.graph[id] for id in users[dot.id]]
    if len(slices) < 2 or not all(isinstance(each.op, ops.Slice) for each in slices) or not _is_short(dot):
        return
    cut = {axis for each in slices for axis, size in enumerate(each.sizes) if size != dot.sizes[axis]}
    if cut != {axis := len(dot.sizes) - 1} or not (free := _free_axes(dot, 1)):
        return
    first, *others = (_computed_from(each, users) for each in slices)
    readers = (dot.graph[id] for each in first.intersection(*others) for id in users[each.id])
    if not any(_is_narrow(x, n) and axis in folded_axes(x, n) for x in readers for n in (0, 1)):
        return
    left, right = Existing(editor, editor[dot.id]).operands
    for each in slices:
        assert isinstance(each.op, ops.Slice)
        if each.op.strides[axis] == 1:
            part = Value(dot.op, left, right.along(free[-1], each.op.starts[axis], each.op.limits[axis]))
            reason = Reason("it is combined with another slice, on its way into a narrow product")
            substitute(editor, editor[each.id], part, "product_of_slice", reason)


def _sink_concatenation(editor: Editor, joined: Node, users: _Users) -> None:
    assert isinstance(joined.op, ops.Concatenate)
    graph, axis = joined.graph, joined.op.dimension
    pieces = [graph[id] for id in joined.operands]
    spans = list(itertools.pairwise(itertools.accumulate((x.sizes[axis] for x in pieces), initial=0)))
    if not any(_comes_from_product(each, joined.sizes[axis]) for each in pieces):
        return
    inside = _computed_from(joined, users)
    readers = {graph[id] for each in inside for id in users[each.id]} - inside
    if any(each.id == graph.computation.root_id for each in inside):
        return
    if not all(each.id in editor and editor[each.id].op == each.op for each in inside | readers):
        return  # Another concatenation has been moved past them.
    if not all(_takes_pieces(each, inside, axis, spans) for each in readers):
        return
    reason = Reason("'{name}' joins a large product to something else", name=joined.name)
    for node in sorted((inside | readers) - {joined}, key=lambda each: each.position):
        value = _from_pieces(Existing(editor, editor[node.id]), node, inside, axis, spans)
        substitute(editor, editor[node.id], value, "sink_concatenation", reason)


def _takes_pieces(reader: Node, inside: set[Node], axis: int, spans: _Spans) -> bool:
    numbers = [n for n, id in enumerate(reader.operands) if reader.graph[id] in inside]
    if isinstance(op := reader.op, ops.Slice):
        sizes = reader.graph[reader.operands[0]].sizes
        is_whole = all(n == axis or size == sizes[n] for n, size in enumerate(reader.sizes))
        return is_whole and op.strides[axis] == 1 and (op.starts[axis], op.limits[axis]) in spans
    if fold_opcode(reader):
        return numbers == [0] and axis in folded_axes(reader, 0)
    if len(numbers) > 1 or not _is_narrow(reader, numbers[0]):
        return False
    return axis in (*folded_axes(reader, numbers[0]), *_free_axes(reader, numbers[0]))


def _from_pieces(value: Existing, node: Node, inside: set[Node], axis: int, spans: _Spans) -> Value:
    op = value.op
    if node in inside:
        return Value(ops.Concatenate(axis), *_pieces(value, axis, spans))
    number = next(n for n, id in enumerate(node.operands) if node.graph[id] in inside)
    pieces, folded = _pieces(value.operands[number], axis, spans), folded_axes(node, number)
    if isinstance(op, ops.Slice):
        return pieces[spans.index((op.starts[axis], op.limits[axis]))]
    if opcode := fold_opcode(node):
        parts = [
            x.reshape(value.sizes)
            if x.array.elements == node.elements
            else x.reduce(opcode, identity(opcode, x.type), folded)
            for x in pieces
        ]
        return functools.reduce(lambda a, b: a.apply(opcode, b), parts)

    def products(op: ops.Op, others: Sequence[Value]) -> list[Value]:
        return [Value(op, *((a, b) if number == 0 else (b, a))) for a, b in zip(pieces, others, strict=True)]

    other, free = value.operands[1 - number], _free_axes(node, number)
    if axis in folded:
        others = _pieces(other, folded_axes(node, 1 - number)[folded.index(axis)], spans)
        return functools.reduce(Value.__add__, products(replace(op, element_type=F32), others)).convert(
            value.type
        )
    later = len(free) - free.index(axis) + (len(_free_axes(node, 1)) if number == 0 else 0)
    return Value(ops.Concatenate(value.rank - later), *products(op, [other] * len(pieces)))


def _pieces(value: Value, axis: int, spans: _Spans, depth: int = 4) -> list[Value]:
    op, lengths = value.op, [end - start for start, end in spans]
    sizes = [(*value.sizes[:axis], each, *value.sizes[axis + 1 :]) for each in lengths]
    if op == ops.Concatenate(axis) and [each.sizes[axis] for each in value.operands] == lengths:
        return list(value.operands)
    if isinstance(op, ops.Broadcast) and axis not in op.dimensions:
        return [value.operands[0].broadcast(each, op.dimensions) for each in sizes]
    if isinstance(op, ops.Pad) and not any(op.interior) and min(op.low + op.high) >= 0:
        x, filler = value.operands
        if (span := (op.low[axis], op.low[axis] + x.sizes[axis])) in spans and x.sizes in sizes:
            return [
                x if each == span else filler.broadcast(size) for each, size in zip(spans, sizes, strict=True)
            ]
    if depth and op.is_elementwise and all(each.sizes == value.sizes for each in value.operands):
        columns = zip(*(_pieces(each, axis, spans, depth - 1) for each in value.operands), strict=True)
        return [Value(op, *each) for each in columns]
    return [value.along(axis, *each) for each in spans]


def _computed_from(node: Node, users: _Users) -> set[Node]:
    """A value, and what is computed from it element by element."""
    found, pending = {node}, [node]
    while pending:
        readers = map(node.graph.__getitem__, users[pending.pop().id])
        new = {each for each in readers if _is_plain(each)} - found
        found |= new
        pending += new
    return found


def _comes_from_product(node: Node, length: int, depth: int = 8) -> bool:
    """Element by element, from one whose sum is shorter than `length`."""
    if isinstance(node.op, ops.Dot):
        return _is_short(node, min(length - 1, MAX_DEPTH))
    goes_on = depth and (_is_plain(node) or isinstance(node.op, ops.Reshape | ops.Transpose))
    operands = map(node.graph.__getitem__, node.operands if goes_on else ())
    return any(_comes_from_product(each, length, depth - 1) for each in operands)


def _is_plain(node: Node) -> bool:
    operands = map(node.graph.__getitem__, node.operands)
    return node.op.is_elementwise and not node.refusal and all(each.sizes == node.sizes for each in operands)


def _is_short(dot: Node, longest: int = MAX_DEPTH) -> bool:
    sizes = dot.graph[dot.operands[0]].sizes
    return is_on_tensor_cores(dot) and math.prod(sizes[axis] for axis in folded_axes(dot, 0)) <= longest


def _is_narrow(node: Node, number: int) -> bool:
    """Whether this is a product, to which the operand beside this one brings no more than a block holds."""
    if not is_on_tensor_cores(node):
        return False
    sizes = node.graph[node.operands[1 - number]].sizes
    return math.prod(sizes[axis] for axis in _free_axes(node, 1 - number)) <= MAX_HELD


def _free_axes(dot: Node, number: int) -> list[int]:
    assert isinstance(dot.op, ops.Dot)
    taken = (*(dot.op.lhs_batch, dot.op.rhs_batch)[number], *folded_axes(dot, number))
    return [axis for axis in range(len(dot.graph[dot.operands[number]].sizes)) if axis not in taken]
