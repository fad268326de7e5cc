"""Run an asynchronous call where its result is awaited.

XLA's scheduler overlaps some fusions with their neighbours by wrapping them in a start and a done. xlab runs
kernels on one stream, so the pair is an ordinary call. A collective that xlab runs becomes one instruction
too, until it is scheduled anew. Any other pair that talks to another device stays as it is.

    s = async-start(x), calls=f
    ROOT y = async-done(s)         ->    ROOT y = call(x), to_apply=f

XLA's counterpart, for collectives, is ConvertAsyncCollectivesToSync.
"""

from xlab.hlo import ops
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Attributes, Instruction
from xlab.hlo.sharding.asynchronous import STARTS, is_start, synchronous
from xlab.hlo.values import with_shape
from xlab.passes.call_graph import all_instructions, has_effects
from xlab.passes.context import Context


def expand_asynchronous_calls(editor: Editor, context: Context) -> None:
    join_halves(editor, of_all=False)


def join_halves(editor: Editor, of_all: bool) -> None:
    """With `of_all`, also those of the collectives that xlab has yet to take over."""
    for done in all_instructions(editor):
        if not done.opcode.endswith("-done") or len(done.operands) != 1:
            continue
        (start,) = editor.operands(done)
        if start.opcode != done.opcode.replace("-done", "-start") or editor.is_root(start):
            continue
        if any(start.id in each.operands for each in editor.users(start) if each.id != done.id):
            continue
        if start.opcode == "async-start" and len(start.op.calls) == 1:
            if of_all or not has_effects(editor, start.op.calls[0]):
                _join(editor, start, editor[done.id], ops.Call(start.op.calls[0], done.shape), ())
        elif is_start(start) or (of_all and start.opcode in STARTS):
            _join(
                editor,
                start,
                editor[done.id],
                with_shape(synchronous(start).op, done.shape),
                start.attributes,
            )


def _join(editor: Editor, start: Instruction, done: Instruction, op: ops.Op, attributes: Attributes) -> None:
    """What had to follow the start may lie before the done, so it now follows nothing."""
    waits = start.control_predecessors + done.control_predecessors
    editor.update(done, op=op, operands=start.operands, attributes=attributes, control_predecessors=waits)
    for each in editor.users(start):
        editor.update(each, control_predecessors=tuple(x for x in each.control_predecessors if x != start.id))
    editor.remove(start)
    editor.log("synchronous_call", Reason("one instruction does both halves"), [start, done], [done])
