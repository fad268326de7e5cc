"""Which computations launch kernels.

In the entry computation an op means a kernel, and so it does in a loop's body or a conditional's branch. In a
fusion's body or a reducer, it is only a part of its caller's kernel.
"""

from xlab.hlo import ops
from xlab.hlo.module import Computation, Module

CONTROL_FLOW = (ops.While, ops.Conditional, ops.Call)


def launching_computations(module: Module) -> list[Computation]:
    """The entry and whatever it reaches through control flow, callees first."""
    reached = {module.entry_name}
    for computation in reversed(list(module.computations.values())):
        if computation.name in reached:
            callers = (each for each in computation.callers if isinstance(each.op, CONTROL_FLOW))
            reached.update(name for each in callers for name in each.op.calls)
    return [each for each in module.computations.values() if each.name in reached]


def launching_names(module: Module) -> list[str]:
    return [each.name for each in launching_computations(module)]
