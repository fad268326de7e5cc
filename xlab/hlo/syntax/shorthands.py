"""Shorthands that HLO text allows, spelled out on the way in so that no pass need know them."""

from collections.abc import Callable

from xlab.hlo import limits, ops
from xlab.hlo.module import Instruction
from xlab.hlo.shapes import Shape

#: Adds an instruction, given the last part of its name, its op and its one operand.
Add = Callable[[str, ops.Op, Instruction], Instruction]
Operands = list[Instruction]


def spell_out(op: ops.Op, operands: Operands, add: Add) -> tuple[ops.Op, Operands]:
    """The op and operands in full. Anything malformed is left as it is, for the verifier to explain."""
    match op:
        case ops.Elementwise() if len(operands) == 3:
            return op, _broadcast_scalars(operands, (0, 2) if op.opcode == "clamp" else (0,), add)
        case ops.DynamicSlice() if len(operands) == 2:
            return op, [operands[0], *_separate_starts(operands[1], add)]
        case ops.DynamicUpdateSlice() if len(operands) == 3:
            return op, [*operands[:2], *_separate_starts(operands[2], add)]
        case ops.Broadcast() if len(operands) == 1:
            return _drop_stretched_axes(op, operands[0], add)
    return op, operands


def _broadcast_scalars(operands: Operands, positions: tuple[int, ...], add: Add) -> Operands:
    """A clamp's bounds and a select's condition may be scalars."""
    array, spelled = operands[1].shape, list(operands)
    if isinstance(array, Shape) and array.rank:
        for position in positions:
            if isinstance(shape := operands[position].shape, Shape) and not shape.rank:
                spelled[position] = add("broadcast", ops.Broadcast(array.sizes, ()), operands[position])
    return spelled


def _separate_starts(vector: Instruction, add: Add) -> Operands:
    """Start indices may come in one vector, instead of as a scalar for each axis."""
    shape = vector.shape
    if not isinstance(shape, Shape) or shape.rank != 1 or shape.elements > limits.RANK:
        return [vector]
    entries = (add("slice", ops.Slice((axis,), (axis + 1,), (1,)), vector) for axis in range(shape.elements))
    return [add("start", ops.Reshape(()), entry) for entry in entries]


def _drop_stretched_axes(op: ops.Broadcast, operand: Instruction, add: Add) -> tuple[ops.Op, Operands]:
    """A broadcast may stretch an axis of size 1, as NumPy's does. Without that axis, it only repeats."""
    shape = operand.shape
    if not isinstance(shape, Shape) or shape.rank != len(op.dimensions):
        return op, [operand]
    long = {axis for axis, size in enumerate(op.sizes) if size != 1}
    kept = [axis for axis in range(shape.rank) if shape.sizes[axis] != 1 or op.dimensions[axis] not in long]
    if len(kept) == shape.rank:
        return op, [operand]
    squeezed = add("reshape", ops.Reshape(tuple(shape.sizes[axis] for axis in kept)), operand)
    return ops.Broadcast(op.sizes, tuple(op.dimensions[axis] for axis in kept)), [squeezed]
