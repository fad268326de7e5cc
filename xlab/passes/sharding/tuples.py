"""Shardings belong to arrays, so these passes keep each tuple as a flat list of its arrays."""

from collections.abc import Sequence
from typing import TypeVar

from xlab.hlo import ops
from xlab.hlo.module import Instruction
from xlab.hlo.shapes import Shape, TupleShape

T = TypeVar("T")


def selected(element: Instruction, source: Instruction, leaves: Sequence[T]) -> list[T]:
    """Of one thing for each array in `source`, those that a get-tuple-element of it takes."""
    assert isinstance(element.op, ops.GetTupleElement) and isinstance(source.shape, TupleShape)
    start = element.op.index
    if len(leaves) != len(source.shape.items) or not all(isinstance(x, Shape) for x in source.shape.items):
        start = sum(len(each.leaves) for each in source.shape.items[:start])
    return list(leaves[start : start + len(element.shape.leaves)])
