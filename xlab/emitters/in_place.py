"""When a kernel can write an output over one of its operands, as an optimizer's update does with its weights.

No thread may read an element after it has been overwritten. So the operand must reach the outputs through
elementwise ops alone, which makes element i of it matter only to element i of them. And if several outputs
depend on it, one thread must compute them all before it stores any, which each emitter answers for itself.

The choice is written on the fusion as XLA's `output_to_operand_aliasing`.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from xlab.emitters.batch.plan import BatchPlan
from xlab.emitters.registry import emitter_named
from xlab.hlo import ops
from xlab.hlo.module import Attributes, Computation, Instruction
from xlab.hlo.shapes import Shape
from xlab.record.plans import Plan

_KEY = "output_to_operand_aliasing"
_PAIR = re.compile(r"\{(\d{0,9})\}\s*:\s*\(\s*(\d{1,9})\s*,\s*\{\}\s*\)")


def possible_outputs(body: Computation, plan: Plan, operand: int) -> Iterator[int]:
    """The numbers of the outputs that could take an operand's memory."""
    parameter, written = body.parameters[operand], body.outputs
    if not all(isinstance(each.shape, Shape) for each in (parameter, *written)):
        return
    reached = {parameter.id}
    for each in body:
        if not reached.isdisjoint(each.operands) and not isinstance(each.op, ops.Tuple):
            keeps_positions = each.op.is_elementwise or isinstance(each.op, ops.Reshape | ops.Bitcast)
            if not keeps_positions or each.array.elements != parameter.array.elements:
                return
            reached.add(each.id)
    dependents = {each.id for each in written if each.id in reached}
    parts = plan.parts if isinstance(plan, BatchPlan) else (plan,)
    if any(emitter_named(each.emitter).can_overwrite(each, parameter.id, dependents) for each in parts):
        for number, each in enumerate(written):
            if each.id in dependents and each.array.bytes == parameter.array.bytes:
                yield number


def with_aliasing(fusion: Instruction, pairs: Iterable[tuple[int, int]]) -> Attributes:
    """The fusion's attributes, asking for these (output number, operand number) pairs to be one buffer."""
    is_single = isinstance(fusion.shape, Shape)
    listed = ", ".join(f"{{{'' if is_single else output}}}: ({operand}, {{}})" for output, operand in pairs)
    return (*(each for each in fusion.attributes if each[0] != _KEY), (_KEY, f"{{{listed}}}"))


def as_aliased(plan: Plan, fusion: Instruction, body: Computation) -> Plan:
    """The plan, with the pairs that the fusion asks for. A user may have written them, so each is checked."""
    pairs = dict(plan.in_place)
    for found in _PAIR.finditer(dict(fusion.attributes).get(_KEY, "")):
        output, operand = int(found[1] or 0), int(found[2])
        is_free = output not in pairs and operand not in pairs.values() and operand < len(body.parameters)
        if is_free and output in possible_outputs(body, plan, operand):
            pairs[output] = operand
    return replace(plan, in_place=tuple(pairs.items())) if len(pairs) > len(plan.in_place) else plan
