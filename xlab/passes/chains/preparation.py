"""Rewrite what reads a large product's result, so that a kernel can do it a tile at a time.

A gather of one element from each row becomes a maximum over the row, in which every other element is -inf. It
moves up past elementwise ops first, so that it need not wait for the reductions that they read:

    y = gather(subtract(x, broadcast(m)), labels)
        ->    y = subtract(reduce(select(iota == labels, x, -inf)), m)

An argmax becomes two plain reductions, the second of positions as floats. Predicates are counted in
floats too. A reduction along both rows and columns, such as a loss, folds each row first.

    i = argmax(x)    ->    i = minimum(select(x == broadcast(maximum(x)) or is_nan(x), iota, inf))

An array of rows by columns that is added to every head alike is usually a mask. So it gets two predicates, by
which a kernel can skip the tiles that it hides, and need not read it for those where it is zero:

    y = add(x, mask)    ->    y = select(mask <= -1e30, mask, select(mask == 0, x, add(x, mask)))

A constant that only counts becomes an iota again, so that a mask made from it is known before the kernel
runs. A division by a number for each row becomes a product with its reciprocal, except under strict math.
"""

import math
from collections.abc import Collection, Iterator

import numpy as np

from xlab.cost.graph import Node
from xlab.emitters.chain.residues import ABSORBING
from xlab.emitters.chain.space import MAX_DEPTH, fold_opcode, folded_axes
from xlab.hlo import ops
from xlab.hlo.builder import substitute
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.numerics import even_step
from xlab.hlo.types import BF16, F16, F32, S32
from xlab.hlo.values import Existing, Value, iota
from xlab.passes.chains.families import Family, HeldFamily
from xlab.passes.chains.pricing import allowed_rules, families_in, is_considered, plan_kernels
from xlab.passes.chains.readers import Rewrite, picks_of, totals_of
from xlab.passes.context import Context
from xlab.record.decisions import Refusal

#: With so many products to one array, reading it once more to look for hidden tiles costs little.
_SHARING_A_MASK = 4


def prepare_chains(editor: Editor, context: Context) -> None:
    for _, family in families_in(editor.module, context):
        if isinstance(family, HeldFamily) or not is_considered(family, context.options):
            continue
        picks, totals = [*picks_of(family)], [*totals_of(family)]
        if len(picks) < len(family.pickers):
            continue
        # Until its readers are rewritten a family has no plan, so only its first sum's length is looked at.
        seed = family.seeds[0]
        depth = math.prod(family.graph[seed.operands[0]].sizes[axis] for axis in folded_axes(seed, 0))
        if depth > MAX_DEPTH or not (picks or totals or _has_plan(family, context)):
            continue
        _prepare(editor, family, picks + totals, "skip-tiles" in allowed_rules(context))


def _has_plan(family: Family, context: Context) -> bool:
    return not isinstance(plan_kernels(family, (), context), Refusal)


def _prepare(editor: Editor, family: Family, readers: list[Rewrite], may_skip: bool) -> None:
    def existing(id: int) -> Existing:
        return Existing(editor, editor[id])

    inputs = dict.fromkeys(node for region in family.kernels() for node in region.inputs)
    for node in (each for each in inputs if isinstance(each.op, ops.Constant)):
        if node.id in editor and (counting := _as_iota(existing(node.id))):
            substitute(editor, node.instruction, counting, "constant_to_iota", Reason("it only counts"))
    for id in sorted(family.large):
        if id in editor and (product := _times_reciprocal(existing(id))):
            reason = Reason("x / r -> x * (1 / r), if r is the same along a row")
            substitute(editor, editor[id], product, "row_reciprocal", reason)
    for node, position in _added_masks(family, inputs) if may_skip else ():
        total, reason = existing(node.id), Reason("what is added may be a mask, which hides whole tiles")
        mask, x = total.operands[position], total.operands[1 - position]
        # They are made before the broadcast, so that the heads share one reading of them.
        hides, is_zero = (
            Value(mask.op, mask.operands[0].compare(*x)) for x in (("LE", ABSORBING), ("EQ", 0))
        )
        hidden = hides.select(mask, is_zero.select(x, x + mask))
        substitute(editor, total.instruction, hidden, "added_mask", reason)
    for node, rewrite, rule, why in readers:
        # An argmax gives a pair, whose one reader takes the position.
        old = family.users[node.id][0] if len(node.leaves) > 1 else node.id
        substitute(editor, editor[old], rewrite(existing(node.id)), rule, Reason(why))


def _added_masks(family: Family, inputs: Collection[Node]) -> Iterator[tuple[Node, int]]:
    """The adds, ahead of a maximum, of such an array from memory, each with that operand's number."""
    graph = family.graph
    maxima = (graph[each.operands[0]] for each in family.sinks if fold_opcode(each) == "maximum")
    for node in dict.fromkeys(map(_unconverted, maxima)):
        if node.instruction.opcode == "add" and node.leaves[0].element_type in (BF16, F32):
            for position, operand in enumerate(map(graph.__getitem__, node.operands)):
                source = _unconverted(operand)
                if (
                    source in inputs
                    and source.elements >= family.plane
                    and _repeats(operand) >= _SHARING_A_MASK
                ):
                    yield node, position


def _repeats(node: Node) -> int:
    """How many times in a row a broadcast has each matrix, as it does one for each head."""
    if not isinstance(node.op, ops.Broadcast):
        return 1
    kept = [axis for axis in node.op.dimensions if node.sizes[axis] > 1]
    return math.prod(node.sizes[kept[-3] + 1 if len(kept) > 2 else 0 : kept[-2]]) if len(kept) > 1 else 1


def _unconverted(node: Node) -> Node:
    while isinstance(node.op, ops.Convert | ops.Broadcast | ops.Reshape | ops.Transpose):
        node = node.graph[node.operands[0]]
    return node


def _as_iota(constant: Existing) -> Value | None:
    numbers = constant.literal
    if numbers is None or constant.type is not S32 or (step := even_step(numbers)) is None:
        return None
    counted = iota(S32, constant.sizes, int(np.argmax(numbers.shape)))
    return (counted if step == 1 else counted * step) + int(numbers.flat[0])


def _times_reciprocal(quotient: Existing) -> Value | None:
    if quotient.op != ops.Elementwise("divide") or quotient.type not in (BF16, F16, F32):
        return None
    x, spread = quotient.operands
    if not isinstance(spread.op, ops.Broadcast) or spread.splat is not None:
        return None
    return (x.convert(F32) * Value(spread.op, 1 / spread.operands[0].convert(F32))).convert(quotient.type)
