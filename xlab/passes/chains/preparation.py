"""Rewrite what reads a large product's result, so that a kernel can do it a tile at a time.

A gather of one element from each row becomes a maximum over the row, in which every other element is -inf. It
moves up past elementwise ops first, so that it need not wait for the reductions that they read:

    y = gather(subtract(x, broadcast(m)), labels)
        ->    y = subtract(reduce(select(iota == labels, x, -inf)), m)

An argmax becomes two plain reductions, the second of positions as floats. Predicates are counted in
floats too. A reduction along both rows and columns, such as a loss, folds each row first.

    i = argmax(x)    ->    i = minimum(select(x == broadcast(maximum(x)) or is_nan(x), iota, inf))

An array of rows by columns that is added to many products alike may be a mask. So it gets a predicate:

    y = add(x, mask)    ->    y = select(mask <= -1e30, mask, add(x, mask))

A constant that only counts becomes an iota again, so that a mask made from it is known before the kernel
runs. A division by a number for each row becomes a product with its reciprocal, except under strict math.
"""

import math
from collections.abc import Callable, Collection, Iterator
from functools import partial

import numpy as np

from xlab.analysis.reducers import extreme_sought, identity, simple_opcode
from xlab.cost.graph import Node
from xlab.emitters.chain.residues import ABSORBING
from xlab.emitters.chain.space import MAX_DEPTH, fold_opcode, folded_axes
from xlab.hlo import ops
from xlab.hlo.builder import substitute
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.types import BF16, F16, F32, PRED, S32, S64
from xlab.hlo.values import Existing, Value, iota
from xlab.passes.chains.families import Family, HeldFamily
from xlab.passes.chains.pricing import allowed_rules, families_in, is_considered, plan_kernels
from xlab.passes.context import Context
from xlab.record.decisions import Refusal

#: A reader, what makes its new value, and the rule's name and reason.
_Rewrite = tuple[Node, Callable[[Existing], Value], str, str]
#: f32 counts this far without a gap.
_MOST_POSITIONS = 1 << 24
#: With so many products to one array, reading it once more to look for hidden tiles costs little.
_SHARING_A_MASK = 8


def prepare_chains(editor: Editor, context: Context) -> None:
    for _, family in families_in(editor.module, context):
        if isinstance(family, HeldFamily) or not is_considered(family, context.options):
            continue
        picks, totals = [*_picks(family)], [*_totals(family)]
        if len(picks) < len(family.pickers):
            continue
        # Until its readers are rewritten a family has no plan, so only its first sum's length is looked at.
        seed = family.seeds[0]
        depth = math.prod(family.graph[seed.operands[0]].sizes[axis] for axis in folded_axes(seed, 0))
        if (
            depth <= MAX_DEPTH
            if picks or totals
            else not isinstance(plan_kernels(family, (), context), Refusal)
        ):
            _prepare(editor, family, picks + totals, "skip-tiles" in allowed_rules(context))


def _prepare(editor: Editor, family: Family, readers: list[_Rewrite], may_skip: bool) -> None:
    def existing(id: int) -> Existing:
        return Existing(editor, editor[id])

    inputs = dict.fromkeys(node for region in family.kernels() for node in region.inputs)
    for node in (each for each in inputs if isinstance(each.op, ops.Constant)):
        if node.id in editor and (counting := _counting(existing(node.id))):
            substitute(editor, node.instruction, counting, "constant_to_iota", Reason("it only counts"))
    for id in sorted(family.large):
        if id in editor and (product := _times_reciprocal(existing(id))):
            reason = Reason("x / r -> x * (1 / r), if r is the same along a row")
            substitute(editor, editor[id], product, "row_reciprocal", reason)
    for node, position in _added_masks(family, inputs) if may_skip else ():
        total, reason = existing(node.id), Reason("what is added may be a mask, which hides whole tiles")
        mask = total.operands[position]
        hidden = mask.compare("LE", ABSORBING).select(mask, Value(total.op, *total.operands))
        substitute(editor, total.instruction, hidden, "added_mask", reason)
    for node, rewrite, rule, why in readers:
        # An argmax gives a pair, whose one reader takes the position.
        old = family.users[node.id][0] if len(node.leaves) > 1 else node.id
        substitute(editor, editor[old], rewrite(existing(node.id)), rule, Reason(why))


def _added_masks(family: Family, inputs: Collection[Node]) -> Iterator[tuple[Node, int]]:
    """The adds, ahead of a maximum, of such an array from memory, each with that operand's number."""
    graph, seed = family.graph, family.seeds[0]
    maxima = (graph[each.operands[0]] for each in family.sinks if fold_opcode(each) == "maximum")
    for node in dict.fromkeys(map(_unconverted, maxima)):
        if node.instruction.opcode == "add" and node.leaves[0].element_type in (BF16, F32):
            for position, source in enumerate(_unconverted(graph[id]) for id in node.operands):
                is_shared = family.plane <= source.elements <= seed.elements / _SHARING_A_MASK
                if source in inputs and is_shared:
                    yield node, position


def _unconverted(node: Node) -> Node:
    while isinstance(node.op, ops.Convert | ops.Broadcast | ops.Reshape | ops.Transpose):
        node = node.graph[node.operands[0]]
    return node


def _picks(family: Family) -> Iterator[_Rewrite]:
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


def _totals(family: Family) -> Iterator[_Rewrite]:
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


def _counting(constant: Existing) -> Value | None:
    numbers = constant.literal
    if numbers is None or constant.type is not S32:
        return None
    if numbers.size < 3 or numbers.size != max(numbers.shape):
        return None
    flat, axis = numbers.reshape(-1).astype(np.int64), int(np.argmax(numbers.shape))
    if len(steps := np.unique(np.diff(flat))) > 1:
        return None
    counted = iota(S32, constant.sizes, axis)
    return (counted if steps[0] == 1 else counted * int(steps[0])) + int(flat[0])


def _times_reciprocal(quotient: Existing) -> Value | None:
    if quotient.op != ops.Elementwise("divide") or quotient.type not in (BF16, F16, F32):
        return None
    x, spread = quotient.operands
    if not isinstance(spread.op, ops.Broadcast) or spread.splat is not None:
        return None
    return (x.convert(F32) * Value(spread.op, 1 / spread.operands[0].convert(F32))).convert(quotient.type)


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
