"""Fix the order of the collectives before anything is measured.

Every device must start its collectives in the same order, or they wait for each other for ever. Compiling is
deterministic, so processes that compile the same program agree. But an autotuner's timings differ from one
process to the next, and could lead the schedulers to different orders. So when there is an autotuner, each
collective is first tied to the one before it:

    a = all-reduce(x)
    b = all-gather(y)    ->    b = all-gather(y), control-predecessors={a}

XLA's counterpart is CollectivesScheduleLinearizer, which runs on the same condition.
"""

from itertools import pairwise

from xlab.analysis.control_flow import launching_computations
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Module
from xlab.hlo.sharding.collectives import KINDS, marked_devices
from xlab.passes.context import Context


def communicates(module: Module, context: Context) -> bool:
    """Whether the module has collectives that xlab runs."""
    return any(each.opcode in KINDS and marked_devices(each) for each in module.instructions())


def may_differ_between_devices(module: Module, context: Context) -> bool:
    return context.autotuner is not None and communicates(module, context)


def linearize_collectives(editor: Editor, context: Context) -> None:
    holders: set[str] = set()
    for computation in launching_computations(editor.module):
        found = [x for x in computation if x.opcode in KINDS or holders.intersection(x.op.calls)]
        if found:
            holders.add(computation.name)
        for first, second in pairwise(found):
            if first.id not in second.control_predecessors:
                editor.update(second, control_predecessors=(*second.control_predecessors, first.id))
                reason = Reason("it follows {name} on every device", name=first.name)
                editor.log("fixed_order", reason, [second], [second])
