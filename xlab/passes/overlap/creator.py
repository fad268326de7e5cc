"""Split each collective into a start and a done, so that the next pass can put kernels between them.

    y = f32[8] all-reduce(x)    ->    s = f32[8] all-reduce-start(x)
                                      y = f32[8] all-reduce-done(s)

XLA's counterpart is AsyncCollectiveCreator.
"""

from xlab.analysis.control_flow import launching_computations
from xlab.hlo import ops
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Instruction
from xlab.hlo.sharding.asynchronous import start_of
from xlab.hlo.sharding.collectives import KINDS, mark, marked_devices
from xlab.passes.context import Context


def create_async_collectives(editor: Editor, context: Context) -> None:
    for computation in launching_computations(editor.module):
        order: list[int] = []
        for each in computation:
            if each.opcode in KINDS and each.shape.bytes and (devices := marked_devices(each)):
                order += _split(editor, editor[each.id], devices)
            else:
                order.append(each.id)
        editor.reorder(computation.name, order)


def _split(editor: Editor, whole: Instruction, devices: int) -> list[int]:
    assert isinstance(whole.op, ops.Opaque)
    operands = editor.operands(whole)
    start = editor.add(start_of(whole.op, [each.shape for each in operands]), operands, like=whole)
    start = editor.update(start, attributes=whole.attributes, control_predecessors=whole.control_predecessors)
    done = editor.add(
        ops.Opaque(f"{whole.opcode}-done", whole.shape, has_side_effects=True), [start], like=whole
    )
    done = editor.update(done, attributes=mark(devices))
    # Collectives share a stream, so one that must follow this one need only start after it.
    followers = [x for x in editor.users(whole) if x.opcode in KINDS and whole.id not in x.operands]
    editor.replace_uses(whole, start, followers)
    editor.replace_uses(whole, done)
    editor.remove(whole)
    editor.log("asynchronous", Reason("kernels may now run while it does"), [whole], [start, done])
    return [start.id, done.id]
