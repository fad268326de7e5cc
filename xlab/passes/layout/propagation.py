"""Carry a layout through the ops between convolutions, so that arrays are not transposed there and back.

Most ops work as well on their axes in any order. A *chain* is a set of such ops that read one another, with
the convolutions that feed them. It can change its layout as a whole, and then needs transposes only at its
edges.

    y = convolution(a, w), dim_labels=b01f_01io->bf01
    r = maximum(y, zeros)
    t = transpose(r), dimensions={0,2,3,1}
    z = convolution(t, v), dim_labels=b01f_01io->bf01
        ->    y = convolution(a, w), dim_labels=b01f_01io->b01f
              r = maximum(y, zeros)
              z = convolution(r, v), dim_labels=b01f_01io->bf01

The candidates are the layouts that would cancel a transpose at an edge. Each is priced by the transposes that
it leaves, and by the time of the convolutions that store in it. Only computations with a convolution are
looked at.

XLA's counterpart is the propagation of constraints in LayoutAssignment.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import networkx as nx

from xlab.cost.targets import Target
from xlab.hlo import ops
from xlab.hlo.builder import Builder
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.marks import NO_MARKS
from xlab.hlo.ops import Axes
from xlab.hlo.ops.base import other_axes
from xlab.hlo.shapes import Shape
from xlab.hlo.values import Existing, Value
from xlab.passes.context import Context
from xlab.passes.layout.arrangements import (
    convolutions,
    in_order,
    inverse,
    must_stay_whole,
    source_of,
    transposed,
)
from xlab.passes.layout.pricing import kernel_us

#: An array with fewer axes is no image.
LEAST_RANK = 3


def propagate_layouts(editor: Editor, context: Context) -> None:
    for name in dict.fromkeys(editor.home(each.instruction) for each in convolutions(editor)):
        for ids in _chains(editor, name, context):
            # Dead code may have gone with an earlier chain.
            if any(id not in editor for id in ids) or not (orders := (chain := _Chain(editor, ids)).orders()):
                continue
            now_us = chain.price(tuple(range(chain.rank)), context.target)
            then_us, order = min((chain.price(each, context.target), each) for each in orders)
            reason = Reason(
                "the transposes and convolutions at the edges of {name}'s chain are predicted to take "
                "{now_us:.1f} µs, and {then_us:.1f} µs with its axes in the order {order}",
                name=editor[ids[-1]].name,
                now_us=now_us,
                then_us=then_us,
                order=order,
            )
            if then_us < now_us:
                chain.reorder(order, reason)
            else:
                editor.log("layout_kept", reason)


def _chains(editor: Editor, computation: str, context: Context) -> Iterator[list[int]]:
    """The ids in each chain, operands first."""
    values: list[Existing] = [Existing(editor, each) for each in editor.instructions(computation)]
    places = {each.instruction.id: n for n, each in enumerate(values) if _takes_any_order(each, context)}
    graph = nx.Graph()
    graph.add_nodes_from(places)
    for id, place in places.items():
        graph.add_edges_from(
            (id, x.instruction.id) for x in _followers(values[place]) if x.instruction.id in places
        )
    return (sorted(each, key=places.__getitem__) for each in nx.connected_components(graph))


def _takes_any_order(value: Existing, context: Context) -> bool:
    if not isinstance(value.shape, Shape) or value.rank < LEAST_RANK:
        return False
    if isinstance(value.op, ops.Convolution):
        return not must_stay_whole(value, context)
    return value.op.is_elementwise or isinstance(
        value.op, ops.Pad | ops.Slice | ops.Concatenate | ops.Reverse | ops.ReduceWindow
    )


def _followers(member: Existing) -> list[Existing]:
    """The operands that must be in the same order as a member's result."""
    return [] if isinstance(member.op, ops.Convolution) else [each for each in member.operands if each.rank]


def _can_follow(user: Existing, order: Axes) -> bool:
    """Whether this is a reduction that gives the same result, as cheaply, from an operand in this order.

    One along rows shares a kernel with its readers, which it could not do in another order.
    """
    if not isinstance(user.op, ops.Reduce) or not isinstance(user.shape, Shape):
        return False
    kept = other_axes(len(order), user.op.dimensions)
    is_along_rows = bool(kept) and kept == tuple(range(len(kept)))
    return not is_along_rows and kept == tuple(axis for axis in order if axis in kept)


def _input_in_order(value: Value, order: Axes) -> Value:
    if isinstance(value.op, ops.Broadcast):
        places = [order.index(axis) for axis in value.op.dimensions]
        small = transposed(value.operands[0], sorted(range(len(places)), key=places.__getitem__))
        return small.broadcast((value.sizes[axis] for axis in order), sorted(places))
    return transposed(value, order)


@dataclass
class _Chain:
    editor: Editor
    ids: list[int]

    def __post_init__(self) -> None:
        editor = self.editor
        self.members: dict[Existing, None] = {Existing(editor, editor[id]): None for id in self.ids}
        self.rank = editor[self.ids[0]].array.rank
        read = (operand for each in self.members for operand in _followers(each))
        self.inputs = [each for each in dict.fromkeys(read) if each not in self.members]
        self.readers = {each: self._readers(each) for each in self.members}

    def orders(self) -> set[Axes]:
        """The orders in which some transpose at an edge would be needless."""
        after = (
            x.op.dimensions for each in self.readers.values() for x in each if isinstance(x.op, ops.Transpose)
        )
        return {*after, *(source_of(each)[1] for each in self.inputs)} - {tuple(range(self.rank))}

    def price(self, order: Axes, target: Target) -> float:
        total_us = 0.0
        for each in self.inputs:
            # A transpose that others read stays whatever the chain does.
            if (moved := _input_in_order(each, order)) != each:
                total_us += 0 if isinstance(moved.op, ops.Broadcast) else kernel_us(moved, target)
            elif isinstance(each.op, ops.Transpose) and not self._readers(each):
                total_us += kernel_us(Value(each.op, *each.operands), target)
        for member, readers in self.readers.items():
            if isinstance(member.op, ops.Convolution):
                total_us += kernel_us(Value(in_order(member.op, order), *member.operands), target)
            stays = tuple(range(self.rank))
            wanted = {
                each.op.dimensions if isinstance(each.op, ops.Transpose) else stays
                for each in readers
                if not _can_follow(each, order)
            } | ({stays} if self.editor.is_root(member.instruction) else set())
            stored = Value(ops.Parameter(0, member.transpose(order).shape))
            copies = (transposed(stored, [order.index(axis) for axis in each]) for each in sorted(wanted))
            total_us += sum(kernel_us(each, target) for each in copies)
        return total_us

    def reorder(self, order: Axes, reason: Reason) -> None:
        """Compute a twin of each member in this order. A member that is still read transposes its twin."""
        editor = self.editor
        twins = {
            each: Builder(editor, each.instruction).build(_input_in_order(each, order))
            for each in self.inputs
        }
        for each in self.members:
            operands = [twins[x] if x in _followers(each) else x.instruction for x in each.operands]
            twin = editor.copy(each.instruction, operands, editor.home(each.instruction))
            twins[each] = editor.update(twin, op=in_order(each.op, order), shape=each.transpose(order).shape)
        for each, readers in self.readers.items():
            back = ops.Transpose(inverse(order))
            editor.update(
                each.instruction, op=back, operands=(twins[each].id,), attributes=(), marks=NO_MARKS
            )
            for reader in readers:
                if _can_follow(reader, order):
                    editor.rewrite(
                        reader.instruction,
                        in_order(reader.op, order),
                        [twins[each], reader.operands[1].instruction],
                    )
                elif isinstance(reader.op, ops.Transpose):
                    merged = transposed(Existing(editor, editor[each.instruction.id]), reader.op.dimensions)
                    Builder(editor, reader.instruction).overwrite(merged)
        editor.log(
            "reorder_chain",
            reason,
            [x.instruction for x in self.members],
            map(twins.__getitem__, self.members),
        )
        edges = [*self.inputs, *self.members, *(x for each in self.readers.values() for x in each)]
        unused = [
            x
            for each in edges
            if each.instruction.id in editor
            for x in editor.remove_if_dead(each.instruction)
        ]
        editor.log("unused", Reason("the chain no longer needs it"), unused)

    def _readers(self, value: Existing) -> list[Existing]:
        """Those that read a value from outside the chain, as a convolution does even if it is a member."""
        users: list[Existing] = [Existing(self.editor, each) for each in self.editor.users(value.instruction)]
        return [each for each in users if each not in self.members or isinstance(each.op, ops.Convolution)]
