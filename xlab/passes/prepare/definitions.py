"""Replace the ops that are defined by others: FFTs, factorizations, solves, and ragged and scaled dots.

An FFT or a piece of linear algebra becomes a *routine*, a custom call in the one form that a library takes.
What that form leaves out is plain HLO around it, which fuses: transposes into column-major order, conjugates,
and an inverse FFT's division by its length.

    ROOT x = triangular-solve(a, b), left_side=true, lower=true
        ->    s = custom-call(transpose(a), transpose(b)), custom_call_target="xlab$trsm$lower"
              ROOT x = transpose(s)

The definitions are in `hlo/definitions/`, where the interpreter finds them too. A ragged dot is only made
into matrices, if the grouped emitter then takes it. A module loses its schedule with a call of cuDNN,
since what replaces that must be fused.

XLA's counterparts are TriangularSolveRewriter, RaggedDotRewriter and ScaledDotRewriter.
"""

from collections.abc import Sequence

from xlab.hlo import ops
from xlab.hlo.builder import substitute
from xlab.hlo.definitions import definition, has_definition
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.values import Existing, Value
from xlab.passes.context import Context
from xlab.passes.prepare.ragged_dots import as_matrices, is_grouped
from xlab.passes.rules import apply_rules, rule


@rule("any(*operands)")
def by_definition(root: Value, operands: Sequence[Value]) -> Value | None:
    """an op that others define -> those ops"""
    return None if is_grouped(root) else definition(root.op, operands)


def expand_definitions(editor: Editor, context: Context) -> None:
    defined = [each for each in editor.module.instructions() if has_definition(each.op)]
    for each in (x for x in defined if x.opcode == "convolution"):
        # No rule's pattern matches a known op in a form that is not modelled.
        if plain := definition(each.op, Existing(editor, editor[each.id]).operands):
            substitute(editor, each, plain, "by_definition", Reason("its direction is spelled out"))
    if defined:
        apply_rules(editor, context, [as_matrices, by_definition])
    calls = (x for x in defined if isinstance(x.op, ops.CustomCall) and x.op.target.startswith("__cudnn"))
    if any(each.id not in editor or editor[each.id].op != each.op for each in calls):
        editor.update_module(is_scheduled=False)
