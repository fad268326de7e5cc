"""Questions about which computation calls which, and whether a call may do more than give a value."""

from collections import Counter

from xlab.hlo import ops
from xlab.hlo.editor import Editor
from xlab.hlo.module import Instruction


def all_instructions(editor: Editor) -> list[Instruction]:
    """Every instruction as it is now: callees first, operands first."""
    return [each for name in editor.computations() for each in editor.instructions(name)]


def count_callers(editor: Editor) -> Counter[str]:
    return Counter(callee for each in all_instructions(editor) for callee in each.op.calls)


def fused_computations(editor: Editor) -> list[str]:
    bodies = (each.op.body for each in all_instructions(editor) if isinstance(each.op, ops.Fusion))
    return list(dict.fromkeys(bodies))


def unfused_computations(editor: Editor) -> list[str]:
    fused = set(fused_computations(editor))
    return [name for name in editor.computations() if name not in fused]


def has_effects(editor: Editor, computation: str) -> bool:
    """Whether running a computation may do more than give its result. An unknown op may."""
    pending, seen = [computation], {computation}
    while pending:
        for each in editor.instructions(pending.pop()):
            if each.op.has_side_effects or isinstance(each.op, ops.Opaque):
                return True
            pending += (callee for callee in each.op.calls if callee not in seen)
            seen.update(each.op.calls)
    return False


def must_run(editor: Editor, instruction: Instruction) -> bool:
    """Whether an instruction has to stay even if nothing uses its value."""
    op = instruction.op
    return op.has_side_effects or any(has_effects(editor, callee) for callee in op.calls)


def is_pure(editor: Editor, instruction: Instruction) -> bool:
    """Whether an instruction may be merged with its twin, moved or run speculatively."""
    op = instruction.op
    if op.has_side_effects or isinstance(op, ops.Opaque) or instruction.control_predecessors:
        return False
    nests = isinstance(op, ops.While | ops.Conditional | ops.Call | ops.Fusion | ops.Scan)
    return not (nests and any(has_effects(editor, callee) for callee in op.calls))
