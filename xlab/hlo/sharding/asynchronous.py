"""A collective in two halves: a start, and a done that gives its result. Kernels may run between the two.

    s = (f32[2], f32[16]) all-gather-start(x), dimensions={0}
    y = f32[16] all-gather-done(s)

The start has the collective's attributes, and stands for it in plans and in the record. The shapes are XLA's:
but for an all-reduce's, a start holds its operands and then its result.
"""

from collections.abc import Sequence
from dataclasses import replace

from xlab.hlo import ops
from xlab.hlo.module import Instruction
from xlab.hlo.shapes import AnyShape, TupleShape
from xlab.hlo.sharding.collectives import KINDS, marked_devices

STARTS = {f"{kind}-start": kind for kind in KINDS}
DONES = {f"{kind}-done": kind for kind in KINDS}


def is_start(instruction: Instruction) -> bool:
    """Of a collective that xlab runs. XLA's stay opaque."""
    return instruction.opcode in STARTS and marked_devices(instruction) is not None


def is_done(instruction: Instruction) -> bool:
    return instruction.opcode in DONES and marked_devices(instruction) is not None


def start_of(op: ops.Opaque, operands: Sequence[AnyShape]) -> ops.Opaque:
    is_bare = len(operands) == 1 and op.opcode in ("all-gather", "collective-permute")
    held = operands[0] if is_bare else TupleShape(tuple(operands))
    shape = op.shape if op.opcode == "all-reduce" else TupleShape((held, op.shape))
    return replace(op, opcode=f"{op.opcode}-start", shape=shape)


def synchronous(start: Instruction) -> Instruction:
    """The whole collective, under its start's name."""
    op = start.op
    assert isinstance(op, ops.Opaque)
    kind, shape = STARTS[op.opcode], op.shape
    if kind != "all-reduce" and isinstance(shape, TupleShape) and len(shape.items) > 1:
        shape = shape.items[1]
    return replace(start, op=replace(op, opcode=kind, shape=shape), shape=shape)
