"""Keep the running value of a narrow reduction, window or scan in f32.

A running value that is rounded at every step stalls: in bf16, 256 + 1 is 256.

    y = bf16[9] reduce-window(x, init), to_apply=logaddexp
        ->    w = f32[9] reduce-window(convert(x), convert(init)), to_apply=logaddexp_in_f32
              y = bf16[9] convert(w)

A plain sum or product usually waits, and is widened inside its kernel, where no f32 array can result. That
does not happen under strict math or at level 0, so it is then widened here too. HLO leaves the order of these
ops open, so a program cannot count on any one sequence of roundings.

XLA's counterpart is FloatNormalization.
"""

from xlab.hlo import ops
from xlab.hlo.builder import substitute
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Computation
from xlab.hlo.shapes import Shape
from xlab.hlo.values import Existing, Value, tuple_of
from xlab.passes.call_graph import all_instructions
from xlab.passes.context import Context
from xlab.passes.numerics.widening import in_f32, wide

_PLUMBING = (ops.Parameter, ops.Tuple, ops.GetTupleElement, ops.Constant, ops.Broadcast, ops.Reshape)
#: Ops that give one of their operands, but for its sign, and so never round.
_PICKING = {"select", "maximum", "minimum", "clamp", "negate", "abs"}


def widen_accumulators(editor: Editor, context: Context) -> None:
    sums_wait = not context.options.strict_math and context.options.optimization_level > 0
    for each in all_instructions(editor):
        if not isinstance(each.op, ops.Reduce | ops.ReduceWindow | ops.Scan):
            continue
        if not any(leaf.element_type.is_narrow_float for leaf in each.shape.leaves):
            continue
        narrow = Existing(editor, editor[each.id])
        if rounds(reducer := narrow.callee()) and not (sums_wait and _is_one_op(reducer)):
            reason = Reason("this {opcode} would round at every step, and stall", opcode=each.opcode)
            substitute(editor, each, rounded_once(narrow), "widen_accumulator", reason)


def rounded_once(narrow: Existing) -> Value:
    results = in_f32(narrow, [wide(x) for x in narrow.operands]).items()
    rounded = [x.convert(leaf.element_type) for x, leaf in zip(results, narrow.shape.leaves, strict=True)]
    return rounded[0] if isinstance(narrow.shape, Shape) else tuple_of(rounded)


def rounds(reducer: Computation) -> bool:
    """Whether it rounds to a narrow float, and has only ops that mean the same in f32."""
    work = [each for each in reducer if not isinstance(each.op, _PLUMBING)]
    return all(each.op.is_elementwise for each in work) and any(
        each.array.element_type.is_narrow_float and each.opcode not in _PICKING for each in work
    )


def _is_one_op(reducer: Computation) -> bool:
    return sum(not isinstance(each.op, ops.Parameter | ops.Tuple) for each in reducer) == 1
