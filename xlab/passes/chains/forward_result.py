"""Take a row sum over one large product from the result of another, which the program has anyway.

    Σ_j (A Bᵀ)_ij · P_ij  =  Σ_d A_id · (P B)_id

The left side walks every tile of two large values. The right side reads two small arrays. In a gradient, P B
is the forward result and A is its cotangent, so the backward kernels no longer need a loop for this sum.

Both terms are written as products of factors. Those that vary along j must be the same in the two, and those
that do not are put right afterwards. A gradient that flows through the maximum also has
Σ (A Bᵀ + r) · P, which is first multiplied out.

It changes how the sum is rounded, so it is never done under strict math. FlashAttention's backward pass has
this step by hand.

The right side never rounds A Bᵀ to a narrow type. So where the program only widens that product again, it is
kept in f32. Otherwise a gradient's A Bᵀ less its weighted mean would be left with the rounding error.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from xlab.analysis.affine import Variable, as_expr, linearize, variable
from xlab.analysis.indexing_map import IndexingMap, indexing_map
from xlab.cost.accesses import Placed
from xlab.cost.graph import Node
from xlab.emitters.chain.space import (
    fold_opcode,
    folded_axes,
    moved_forward,
    operands_at,
    through_product,
    widens,
)
from xlab.hlo import ops
from xlab.hlo.builder import substitute
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.types import F32
from xlab.hlo.values import Existing, Value
from xlab.passes.chains.families import Family, HeldFamily
from xlab.passes.chains.pricing import families_in, is_considered
from xlab.passes.context import Context

_MOVES = (ops.Reshape, ops.Transpose, ops.Broadcast)


class _Factors(NamedTuple):
    """Each with its power. A predicate stands for 1 where it is true, and else 0."""

    varying: Counter[Placed]
    per_row: Counter[Placed]

    def copy(self) -> "_Factors":
        return _Factors(self.varying.copy(), self.per_row.copy())


def use_forward_results(editor: Editor, context: Context) -> None:
    for _, family in () if context.options.strict_math else families_in(editor.module, context):
        if (
            isinstance(family, HeldFamily)
            or len(family.seeds) < 2
            or not is_considered(family, context.options)
        ):
            continue
        products = [each for each in family.sinks if isinstance(each.op, ops.Dot)]
        for total in (each for each in family.sinks if fold_opcode(each) == "add"):
            for product in (each for each in products if family.folded_by(each) == family.folded_by(total)):
                if value := _Rewriter(editor, family, family.folded_by(total)).from_result(total, product):
                    reason = Reason(
                        "Σ_j (A Bᵀ)_ij · P_ij = Σ_d A_id · (P B)_id, and '{name}' is P B: "
                        "the sum reads {small:,} elements instead of {large:,}",
                        name=product.name,
                        small=product.elements,
                        large=family.seeds[0].elements,
                    )
                    value = value.convert(total.leaves[0].element_type)
                    substitute(editor, editor[total.id], value, "forward_result", reason)
                    _keep_wide(editor, family, total)
                    break


def _keep_wide(editor: Editor, family: Family, total: Node) -> None:
    """For the products that the sum multiplies, if nothing but moves and one widening convert read them."""
    rewriter = _Rewriter(editor, family, family.folded_by(total))
    factors = rewriter.factors(Placed(total.operands[0], family.index[total.operands[0]]))
    for seed in (each for each in family.seeds if any(each.id == x.id for x in factors.varying)):
        if seed.id not in editor or seed.leaves[0].element_type is F32:
            continue
        node, product = seed, Existing(editor, editor[seed.id])
        assert isinstance(product.op, ops.Dot)
        value: Value = Value(replace(product.op, element_type=F32), *product.operands)
        while len(users := family.users[node.id]) == 1 and users[0] in editor:
            node = family.graph[users[0]]
            if isinstance(node.op, ops.Reshape | ops.Transpose):
                value = Value(node.op, value)
                continue
            if node.instruction.opcode == "convert" and node.leaves[0].element_type is F32:
                reason = Reason("the sum now has '{name}' unrounded, so its other readers do", name=seed.name)
                substitute(editor, editor[node.id], value, "wide_product", reason)
            break


class _Rewriter:
    def __init__(self, editor: Editor, family: Family, along: frozenset[Variable]) -> None:
        self.editor, self.family, self.graph, self.along = editor, family, family.graph, along

    def from_result(self, total: Node, product: Node) -> Value | None:
        """The sum `total` by the right side of the equation, if `product` is its P B."""
        term = self.factors(self.placed(total.operands[0]))
        return self.right_side(total, term, product) or self.distributed(total, term, product)

    def distributed(self, total: Node, term: _Factors, product: Node) -> Value | None:
        """Σ (x + r) · e = Σ x · e + r · Σ e, if the first is the equation's left side and Σ e is at hand."""
        sums = [at for at, power in term.varying.items() if power == 1 and self.opcode(at) == "add"]
        if len(sums) != 1 or (rows := self.rows_of(total)) is None:
            return None
        x, r = sorted(map(self.behind_moves, self.operands(sums[0])), key=self.is_per_row)
        rest = term.copy()
        del rest.varying[sums[0]]
        others = (y for y in self.family.sinks if fold_opcode(y) == "add" and self.rows_of(y) == rows)
        plain = next((y for y in others if self.factors(self.placed(y.operands[0])) == rest), None)
        if not plain or plain.id not in self.editor or not self.is_per_row(r):
            return None
        first, scale = self.right_side(total, self.factors(x, rest), product), self.arranged(r, rows)
        if not first or not scale:
            return None
        second = scale * Existing(self.editor, self.editor[plain.id]).convert(F32).reshape(scale.sizes)
        return first + second.reshape(total.sizes)

    def rows_of(self, total: Node) -> list[Variable] | None:
        places = self.placed(total.operands[0]).index.results
        kept = (x for axis, x in enumerate(places) if axis not in folded_axes(total, 0))
        return _digits(indexing_map((), kept), total.sizes)

    def right_side(self, total: Node, term: _Factors, product: Node) -> Value | None:
        """In f32."""
        number = self.family.term_of(product)
        p = self.placed(product.operands[number])
        if not (quotient := self.quotient(term, p)):
            return None
        seed, per_row = quotient
        a, b = sorted(self.operands(seed), key=lambda each: not self.along.isdisjoint(each.index.variables))
        other = self.graph[product.operands[1 - number]]
        if len(a.index.symbols) != 1 or other.elements != self.graph[b.id].elements:
            return None
        (depth,) = a.index.symbols
        result, other_index = through_product(product, number, p.index, partial(variable, depth.name))
        if self.address(b) != self.address(Placed(other.id, other_index)):
            return None

        if (rows := self.rows_of(total)) is None:
            return None
        left = self.arranged(self.behind_moves(a), [*rows, depth])
        right = self.arranged(self.as_stored(Placed(product.id, result)), [*rows, depth])
        if not left or not right:
            return None
        value = (left * right).reduce("add", 0, [len(rows)])
        for factor, power in sorted(per_row.items(), key=lambda each: each[1]):
            if not (scale := self.arranged(factor, rows)):
                return None
            for _ in range(abs(power)):
                value = value.apply("multiply" if power > 0 else "divide", scale)
        return value.reshape(total.sizes)

    def quotient(self, summed: _Factors, p: Placed) -> tuple[Placed, dict[Placed, int]] | None:
        """If `summed` over `p` is one seed times factors for each row: that seed, and their powers."""
        ours, theirs = summed.copy(), self.factors(p)
        ours.varying.subtract(theirs.varying)
        ours.per_row.subtract(theirs.per_row)
        varying = [(each, power) for each, power in ours.varying.items() if power]
        if len(varying) != 1:
            return None
        ((seed, power),) = varying
        if power != 1 or self.graph[seed.id] not in self.family.seeds:
            return None
        # To divide by a factor of P would be wrong where it is zero.
        divisors = (each for each, power in theirs.per_row.items() if power > 0 and ours.per_row[each] < 0)
        if not all(map(self.splat, divisors)):
            return None
        return seed, {each: power for each, power in ours.per_row.items() if power}

    def placed(self, id: int) -> Placed:
        return Placed(id, self.family.index[id])

    def opcode(self, at: Placed) -> str:
        return self.graph[at.id].instruction.opcode

    def is_per_row(self, at: Placed) -> bool:
        return self.along.isdisjoint(at.index.variables)

    def factors(self, term: Placed, times: _Factors | None = None) -> _Factors:
        found, pending = times.copy() if times else _Factors(Counter(), Counter()), [(term, 1)]
        while pending:
            at, power = pending.pop()
            at = self.behind_moves(at)
            node = self.graph[at.id]
            opcode, operands = node.instruction.opcode, self.operands(at) if node.op.is_elementwise else []
            if self.is_per_row(at):
                found.per_row[at] += power
            elif opcode == "convert" and all(map(_is_wide_float, (node, self.graph[node.operands[0]]))):
                pending.append((operands[0], power))
            elif opcode in ("multiply", "divide"):
                pending += [(operands[0], power), (operands[1], power if opcode == "multiply" else -power)]
            elif opcode == "select" and power > 0 and self.splat(operands[2]) == 0:
                pending += [(operands[0], power), (operands[1], power)]
            else:
                found.varying[at] += power
        return found

    def operands(self, at: Placed) -> list[Placed]:
        return list(operands_at(self.graph[at.id], at.index))

    def behind_moves(self, at: Placed) -> Placed:
        while isinstance(self.graph[at.id].op, _MOVES) or widens(self.graph[at.id]):
            at = self.operands(at)[0]
        return at

    def as_stored(self, at: Placed) -> Placed:
        """After the moves that alone read it, so that it is written just once."""
        while len(users := self.family.users[at.id]) == 1:
            user = self.graph[users[0]]
            if not isinstance(user.op, ops.Reshape | ops.Transpose):
                break
            index = moved_forward(user, at.index, self.graph[at.id].sizes)
            assert index
            at = Placed(user.id, index)
        return at

    def address(self, at: Placed) -> tuple[int, object]:
        """Of the element in memory that it is."""
        at = self.behind_moves(at)
        return at.id, linearize(at.index.results, self.graph[at.id].sizes)

    def splat(self, at: Placed) -> float | None:
        op = self.graph[self.behind_moves(at).id].op
        if isinstance(op, ops.Constant) and op.literal.shape.elements == 1:
            return float(op.value.item())
        return None

    def arranged(self, at: Placed, axes: Sequence[Variable]) -> Value | None:
        """A value in f32, with an axis for each of these variables."""
        node = self.graph[at.id]
        if (own := _digits(at.index, node.sizes)) is None or not set(own) <= set(axes):
            return None
        order = sorted(range(len(own)), key=lambda n: axes.index(own[n]))
        stored = Existing(self.editor, self.editor[at.id])
        value = stored.reshape(each.extent for each in own).transpose(order)
        return value.convert(F32).broadcast((each.extent for each in axes), sorted(map(axes.index, own)))


def _is_wide_float(node: Node) -> bool:
    """A trip through 8 bits makes another value of it, and no mere rounding."""
    type = node.leaves[0].element_type
    return type.is_float and type.bits >= 16


def _digits(index: IndexingMap, sizes: tuple[int, ...]) -> list[Variable] | None:
    """The variables of which an array's positions are written, major first, if that is all there is to it."""
    address = linearize(index.results, sizes)
    found = [atom for atom, _ in address.terms if isinstance(atom, Variable)]
    extents = tuple(each.extent for each in found)
    is_dense = linearize(tuple(map(as_expr, found)), extents) is address
    return found if is_dense and math.prod(extents) == math.prod(sizes) else None
