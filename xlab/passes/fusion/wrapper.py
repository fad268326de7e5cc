"""Make every remaining instruction that needs a kernel into a fusion of its own.

The code generator then has one kind of thing to compile. A reshape needs no kernel, since its elements
already lie in the right order, so it becomes a `bitcast`: another name for the same memory.

    r = f32[6] reshape(x)               r = f32[6] bitcast(x)
    ROOT e = f32[6] exponential(r)  =>  ROOT fusion = f32[6] fusion(r), calls=fused_e

XLA's counterpart is `fusion_wrapper.cc`.
"""

from xlab.analysis.control_flow import launching_computations
from xlab.emitters.registry import emitter_named
from xlab.hlo import ops
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Instruction
from xlab.passes.context import Context
from xlab.passes.fusion.writing import add_fusion


def fusion_wrapper(editor: Editor, context: Context) -> None:
    for computation in launching_computations(editor.module):
        for each in computation:
            if isinstance(each.op, ops.Reshape) and not each.array.dynamic:
                editor.update(each, op=ops.Bitcast(each.array))
                editor.log(
                    "reshape_is_free", Reason("the elements are already in this order"), [each], [each]
                )
            elif not isinstance(each.op, ops.Fusion):
                # Only the emitter counts, so a twin's plan will do. A floor has none that can emit.
                plan = context.plans.cost_of(editor.module, computation, each)
                if plan and emitter_named(plan.emitter).emit:
                    _wrap(editor, editor[each.id], plan.emitter)


def _wrap(editor: Editor, instruction: Instruction, emitter: str) -> None:
    home, users, was_root = editor.home(instruction), editor.users(instruction), editor.is_root(instruction)
    operands = {each.id: each for each in editor.operands(instruction)}
    bare = editor.update(instruction, control_predecessors=())
    fusion = add_fusion(editor, home, [bare], operands, [bare], emitter, {bare.id})
    fusion = editor.update(fusion, control_predecessors=instruction.control_predecessors)
    editor.replace_uses(instruction, fusion, users)
    if was_root:
        editor.set_root(fusion)
    editor.log(
        "wrap", Reason("it runs as a {emitter} kernel of its own", emitter=emitter), [instruction], [fusion]
    )
