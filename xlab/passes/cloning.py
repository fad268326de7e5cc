"""Copy a computation, or carry its instructions over into another."""

from collections.abc import Callable, Sequence

from xlab.hlo import ops
from xlab.hlo.editor import Editor
from xlab.hlo.module import Instruction

#: `Editor.copy` or `Editor.move`.
Transfer = Callable[[Instruction, Sequence[Instruction], str], Instruction]


def transfer_body(
    editor: Editor, source: str, arguments: Sequence[Instruction] | None, into: str, transfer: Transfer
) -> tuple[Instruction, list[Instruction]]:
    """Copy or move a computation's instructions, with `arguments` for its parameters if they are given.

    Returns what stands for its root, and the instructions that arrived.
    """
    root_id = editor.root(source).id
    twins: dict[int, Instruction] = {}
    arrived = []
    for each in editor.instructions(source):
        if arguments is not None and isinstance(each.op, ops.Parameter):
            twins[each.id] = arguments[each.op.number]
            continue
        twin = transfer(each, [twins[id] for id in each.operands], into)
        if each.control_predecessors:
            waits = tuple(twins[id].id for id in each.control_predecessors)
            twin = editor.update(twin, control_predecessors=waits)
        twins[each.id] = twin
        arrived.append(twin)
    return twins[root_id], arrived


def clone_computation(editor: Editor, source: str) -> str:
    name = editor.add_computation(source)
    root, _ = transfer_body(editor, source, None, name, editor.copy)
    editor.set_root(root)
    return name


def clone_kernel(
    editor: Editor, kernel: Instruction, operands: Sequence[Instruction], into: str
) -> Instruction:
    """Run an instruction again on other operands. A fusion's twin gets a body of its own."""
    twin = editor.copy(kernel, operands, into)
    if isinstance(twin.op, ops.Fusion):
        twin = editor.update(twin, op=twin.op.with_calls([clone_computation(editor, twin.op.body)]))
    return twin
