"""What the experiments' edits share."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from xlab.hlo import ops
from xlab.hlo.builder import Builder, substitute
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.interpreter import evaluate_instruction
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.shapes import Shape
from xlab.hlo.values import Existing, Value

#: Indices are worked out only through arrays of at most so many elements.
_MOST_EVALUATED = 1 << 24
_TOO_SLOW = (ops.ReduceWindow, ops.Scatter, ops.Sort, ops.While, ops.Dot, ops.CustomCall, ops.Opaque)


def rewrite(editor: Editor, old: Instruction, value: Value) -> None:
    substitute(editor, old, value, "advice", Reason("an experiment tries another way"))


def replace_parameter(
    editor: Editor, old: Instruction, shape: Shape, restore: Callable[[Value], Value]
) -> None:
    """Take an argument in another shape. `restore` makes of it what the program had before."""
    assert isinstance(old.op, ops.Parameter)
    new = editor.add(ops.Parameter(old.op.number, shape), like=old, name=old.name)
    editor.replace_uses(old, Builder(editor, old).build(restore(Existing(editor, new))))
    editor.remove(old)


def upstream(home: Computation, last: Instruction, stops: Callable[[Instruction], bool]) -> list[Instruction]:
    """`last` and all that it is computed from, operands first, without going behind those that `stops`."""
    found: dict[int, Instruction] = {}
    pending = [last]
    while pending:
        each = pending[-1]
        if missing := [id for id in (() if stops(each) else each.operands) if id not in found]:
            pending += (home[id] for id in reversed(missing))
        else:
            found[each.id] = pending.pop()
    return list(found.values())


def known_value(
    module: Module, home: Computation, wanted: Instruction, given: Mapping[int, Any] | None = None
) -> np.ndarray | None:
    """An instruction's value, if it follows cheaply from constants and from the values `given` by id."""
    values = dict(given or {})
    if home is module.entry and module.bound:
        values |= {x.id: value for x, value in zip(home.parameters[::-1], module.bound[::-1], strict=False)}

    def is_unknown(each: Instruction) -> bool:
        op, is_large = each.op, any(leaf.elements > _MOST_EVALUATED for leaf in each.shape.leaves)
        is_elided = isinstance(op, ops.Constant) and op.is_elided
        return is_large or is_elided or isinstance(op, (ops.Parameter, ops.Rng, *_TOO_SLOW))

    needed = [
        x for x in upstream(home, wanted, lambda x: x.id in values or is_unknown(x)) if x.id not in values
    ]
    if any(map(is_unknown, needed)):
        return None
    for each in needed:
        values[each.id] = evaluate_instruction(
            module.computations, each, [values[id] for id in each.operands]
        )
    return np.asarray(values[wanted.id])
