"""A loop whose trips are independent, computed all at once: a small `vmap` over its counter.

A value that differs from trip to trip gets a leading axis of trips. Each carry must be the counter, a value
that no trip changes, an array of which each trip fills the next piece, or a sum that no trip reads.
"""

import math
from dataclasses import replace

import numpy as np

from xlab.advice.edits import known_value
from xlab.errors import UnsupportedError
from xlab.hlo import ops
from xlab.hlo.editor import Editor
from xlab.hlo.module import Instruction
from xlab.hlo.values import Existing, Value, iota, tuple_of


def all_trips_at_once(editor: Editor, loop: Instruction, trips: int) -> Value:
    """The loop's result. Raises UnsupportedError if a trip needs the one before, or an op has no rule."""
    return _Trips(editor, loop, trips).result()


def _shifted(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


class _Trips:
    def __init__(self, editor: Editor, loop: Instruction, trips: int) -> None:
        assert isinstance(loop.op, ops.While)
        self.module, self.count = editor.module, trips
        self.body = editor.module.computations[loop.op.body]
        initial = Existing(editor, loop).operands[0]
        if (initial.opcode, self.body.root.opcode) != ("tuple", "tuple"):
            raise UnsupportedError("the carry is not a plain tuple")
        self.initial, self.next = initial.operands, self.body.operands(self.body.root)
        carry = (self.body.parameters[0].id,)
        picks = (x for x in self.body if x.operands == carry)
        self.slots = {x.id: x.op.index for x in picks if isinstance(x.op, ops.GetTupleElement)}
        self.counters = [id for id in self.slots if self._is_counter(id)]
        #: The values that are the same on every trip, and those with an axis of trips.
        self.shared: dict[int, Value] = {
            id: self.initial[slot] for id, slot in self.slots.items() if self.next[slot].id == id
        }
        self.varying = {id: iota(self.body[id].array.element_type, [trips], 0) for id in self.counters}
        for each in self.body:
            if each.id not in self.slots and each.opcode not in ("parameter", "tuple"):
                self._add(each)

    def result(self) -> Value:
        return tuple_of(self._last(slot, each) for slot, each in enumerate(self.next))

    def _is_counter(self, id: int) -> bool:
        slot, shape = self.slots[id], self.body[id].shape.leaves[0]
        if shape.rank or not shape.element_type.is_integer or self.initial[slot].splat != 0:
            return False
        given = ({id: np.asarray(n, shape.element_type.dtype)} for n in (0, 1))
        return [known_value(self.module, self.body, self.next[slot], each) for each in given] == [1, 2]

    def _add(self, each: Instruction) -> None:
        """What reads a changing carry gets no value, and only matters if a result needs it."""
        if all(id in self.shared for id in each.operands):
            self.shared[each.id] = Value(each.op, *(self.shared[id] for id in each.operands))
        elif all(id in self.shared or id in self.varying for id in each.operands) and (
            value := self._batched(each)
        ):
            self.varying[each.id] = value

    def _per_trip(self, id: int) -> Value:
        if id in self.shared:
            value = self.shared[id]
            return value.broadcast((self.count, *value.sizes), range(1, value.rank + 1))
        if id not in self.varying:
            raise UnsupportedError(f"{self.body[id].describe()} cannot be computed for all trips at once")
        return self.varying[id]

    def _last(self, slot: int, value: Instruction) -> Value:
        if value.id in self.shared:
            return self.shared[value.id]
        own = [id for id in value.operands if self.slots.get(id) == slot]
        if own and own[0] in self.counters:
            return self.initial[slot] + self.count
        if own and value.opcode == "add":
            terms = self._per_trip(value.operands[value.operands[0] == own[0]])
            return self.initial[slot] + terms.reduce("add", 0, [0])
        if own and (written := self._written(value)):
            pieces, starts = written
            axis = self._walked_axis(value.array.sizes, pieces.sizes[1:], starts)
            if axis is not None:
                order = [*range(1, axis + 1), 0, *range(axis + 1, pieces.rank)]
                return pieces.transpose(order).reshape(value.array.sizes)
        raise UnsupportedError("a trip needs the one before")

    def _written(self, update: Instruction) -> tuple[Value, tuple[int, ...]] | None:
        """The piece that each trip writes, and its start along each axis. `x.at[i].set` is a scatter."""
        if isinstance(update.op, ops.DynamicUpdateSlice):
            return self._per_trip(update.operands[1]), update.operands[2:]
        if not isinstance(update.op, ops.Scatter) or len(update.operands) != 3:
            return None
        how, combiner = update.op.addressing(), self.module.computations[update.op.calls[0]]
        _, index, piece = self.body.operands(update)
        sizes = [1 if axis in how.index_map else size for axis, size in enumerate(update.array.sizes)]
        is_one_piece = index.array.elements == 1 and piece.array.elements == math.prod(sizes)
        if not is_one_piece or combiner.root is not combiner.parameters[1]:
            return None
        return self._per_trip(piece.id).reshape((self.count, *sizes)), (index.id,) * len(sizes)

    def _walked_axis(
        self, whole: tuple[int, ...], piece: tuple[int, ...], starts: tuple[int, ...]
    ) -> int | None:
        """The axis along which the trips take an array's pieces in turn, if they do."""
        axes = [axis for axis, size in enumerate(whole) if size != piece[axis]]
        if len(axes) != 1 or piece[axes[0]] * self.count != whole[axes[0]]:
            return None
        for trip in (0, 1, self.count - 1):
            given = {id: np.asarray(trip, self.body[id].array.element_type.dtype) for id in self.counters}
            if (
                known_value(self.module, self.body, self.body[starts[axes[0]]], given)
                != trip * piece[axes[0]]
            ):
                return None
        return axes[0]

    def _batched(self, each: Instruction) -> Value | None:
        op, count, first = each.op, self.count, each.operands[0]
        if isinstance(op, ops.DynamicSlice) and first in self.shared:
            array = self.shared[first]
            if (axis := self._walked_axis(array.sizes, op.sizes, each.operands[1:])) is None:
                return None
            cut = array.reshape((*op.sizes[:axis], count, *op.sizes[axis:]))
            return cut.transpose([axis, *range(axis), *range(axis + 1, cut.rank)])
        if isinstance(op, ops.Dot):
            return self._product(op, *each.operands)
        if isinstance(op, ops.Reduce) and len(each.operands) == 2 and each.operands[1] in self.shared:
            reduce = replace(op, dimensions=_shifted(op.dimensions))
            return Value(reduce, self._per_trip(first), self.shared[each.operands[1]])
        match op:
            case ops.Broadcast():
                op = ops.Broadcast((count, *op.sizes), (0, *_shifted(op.dimensions)))
            case ops.Reshape():
                op = ops.Reshape((count, *op.sizes))
            case ops.Transpose():
                op = ops.Transpose((0, *_shifted(op.dimensions)))
            case ops.Slice():
                op = ops.Slice((0, *op.starts), (count, *op.limits), (1, *op.strides))
            case ops.Concatenate():
                op = ops.Concatenate(op.dimension + 1)
            case _ if not op.is_elementwise:
                return None
        return Value(op, *map(self._per_trip, each.operands))

    def _product(self, op: ops.Dot, lhs: int, rhs: int) -> Value:
        """The trips are more rows or columns of one operand, or a batch axis if both vary."""
        left = replace(op, lhs_contracting=_shifted(op.lhs_contracting), lhs_batch=_shifted(op.lhs_batch))
        right = {"rhs_contracting": _shifted(op.rhs_contracting), "rhs_batch": _shifted(op.rhs_batch)}
        if rhs in self.shared:
            product, axis = Value(left, self.varying[lhs], self.shared[rhs]), len(op.lhs_batch)
        elif lhs in self.shared:
            product = Value(replace(op, **right), self.shared[lhs], self.varying[rhs])  # type: ignore[arg-type]
            axis = self.shared[lhs].rank - len(op.lhs_contracting)
        else:
            both = replace(left, rhs_contracting=right["rhs_contracting"], lhs_batch=(0, *left.lhs_batch))
            return Value(
                replace(both, rhs_batch=(0, *right["rhs_batch"])), self.varying[lhs], self.varying[rhs]
            )
        return product.transpose([axis, *range(axis), *range(axis + 1, product.rank)])
