"""Give each convolution the layout in which it is fastest, counting the transposes that this takes.

A convolution's kernel can read any layout. But it loads whole vectors, or uses the copy engine, only if the
image's channels are its fastest axis. Otherwise it fetches each element alone, once for every tap of the
window, and it is often quicker to transpose the image first.

    y = convolution(x, w), dim_labels=bf01_oi01->bf01
        ->    a = transpose(x), dimensions={0,2,3,1}
              b = transpose(w), dimensions={2,3,1,0}
              y = convolution(a, b), dim_labels=b01f_01io->bf01

The planner prices each candidate: the arrays as they lie, the channels last, the weights transposed to suit,
and a few channels padded with zeros to fill a vector. A copy that the program already holds is free, so the
convolutions of one array share it. The pass runs again after layout propagation, which makes some copies
needless.

XLA's counterparts are GpuLayoutAssignment, which picks cuDNN's layout by rule, and CudnnPadForConvolutions.
"""

import math
from functools import partial

from xlab.cost.targets import Target
from xlab.hlo import ops
from xlab.hlo.builder import substitute
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.values import Existing, Value
from xlab.passes.context import Context
from xlab.passes.layout.arrangements import convolutions, fastest, must_stay_whole
from xlab.passes.layout.pricing import WORTHWHILE, kernel_us


def lay_out_convolutions(editor: Editor, context: Context) -> None:
    for each in convolutions(editor):
        if each.name in context.options.library:  # What suits a generated kernel need not suit cuDNN.
            continue
        copy_us = partial(_copy_us, context.target)
        alone = Value(each.op, *each.operands)
        now_us = kernel_us(alone, context.target) + sum(map(copy_us, each.operands))
        if math.isinf(now_us):  # No kernel computes with its type.
            continue
        best = fastest(alone, context.target, copy_us, must_stay_whole(each, context), WORTHWHILE * now_us)
        if not best:
            reason = Reason(
                "{name} is predicted to take {now_us:.1f} µs as its arrays lie, "
                "and no other layout repays its copies",
                name=each.name,
                now_us=now_us,
            )
            editor.log("layout_kept", reason, [each.instruction], [each.instruction])
            continue
        reason = Reason(
            "{name} is predicted to take {now_us:.1f} µs as its arrays lie, and {then_us:.1f} µs on "
            "{image} and {kernel}, with {copies_us:.1f} µs more for the copies",
            name=each.name,
            now_us=now_us,
            then_us=best.convolution_us,
            image=str(best.convolution.operands[0].shape),
            kernel=str(best.convolution.operands[1].shape),
            copies_us=best.copies_us,
        )
        substitute(editor, each.instruction, _shared(best.result), "convolution_layout", reason)


def _copy_us(target: Target, operand: Value) -> float:
    """What the program would save if one convolution did not read `operand`."""
    if not isinstance(operand, Existing):
        return kernel_us(_shared(operand), target)
    is_own_copy = isinstance(operand.op, ops.Transpose) and operand.has_one_user
    return kernel_us(Value(operand.op, *operand.operands), target) if is_own_copy else 0


def _shared(value: Value) -> Value:
    """`value`, with each part that the program already computes taken from there."""
    if isinstance(value, Existing) or not value.operands:
        return value
    source, *rest = map(_shared, value.operands)
    if isinstance(source, Existing) and not isinstance(value.op, ops.Convolution):
        for user in source.editor.users(source.instruction):
            if user.op == value.op and _reads(twin := Existing(source.editor, user), source, rest):
                return twin
    return Value(value.op, source, *rest)


def _reads(user: Existing, source: Value, constants: list[Value]) -> bool:
    return user.operands[:1] == (source,) and [x.op for x in user.operands[1:]] == [x.op for x in constants]
