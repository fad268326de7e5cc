"""Pass over the empty tiles between a row's first needed tile and its last, if the mask has such gaps.

    for step in range(start, stop):          for step in range(start, stop):
        ...                            ->        tile_class = let(classes[..., step])
                                                 if tile_class + takes_all >= 1:
                                                     ...

A window with some tokens that every row sees has one gap, and a block-sparse mask has many. Both roles count
the tiles that pass through a ring, so they stay in step as long as they pass over the same ones. `takes_all`
is 1 where an empty tile counts after all. A block that goes back for its skipped tiles takes just the others.

Where threads do the copying, each step fetches the next one's tiles, so no gap is skipped.
"""

from dataclasses import replace

from xlab.analysis.affine import Variable, as_expr
from xlab.analysis.indexing_map import Constraint
from xlab.emitters.chain.plan import ChainPlan
from xlab.emitters.chain.scratch import scratch_at
from xlab.emitters.chain.walks import SWEEP, WHOLE
from xlab.tiles import ops
from xlab.tiles.program import Kernel

_CLASS, _TAKES_ALL = Variable("tile_class", 0, WHOLE), Variable("takes_all", 0, 1)


def skip_gaps(kernel: Kernel, plan: ChainPlan) -> list[Kernel]:
    if kernel.name != "chain" or not plan.chain.skips_gaps(plan.schedule):
        return [kernel]
    lets = [op for op in ops.walk(kernel.body) if isinstance(op, ops.Let)]
    first, start = (next(op for op in lets if op.variable.name == name) for name in ("first", "start"))
    kinds = [op.be for op in lets if op.variable.name == "kind" and isinstance(op.be, ops.Access)]

    def change(op: ops.Op) -> ops.Ops | None:
        match op:
            case ops.Let(first.variable, ops.Access(_, index)):
                return op, ops.Let(_TAKES_ALL, scratch_at("bounds", *index.results[:-1], as_expr(2)))
            case ops.When(_, (ops.Let(Variable(name="stop")),) as again):  # The second sweep goes all round.
                return (replace(op, body=(*again, ops.Let(start.variable, as_expr(first.variable)))),)
            case ops.For(Variable(name="step") as step, body):
                kind = next(each for each in kinds if step in each.index.variables)
                goes_back = as_expr(SWEEP) if step.extent > plan.schedule.steps else ops.ZERO
                test = as_expr(_CLASS) + as_expr(_TAKES_ALL) + goes_back * (WHOLE + 1)
                taken = ops.When((Constraint(test, 1, WHOLE + 1),), body)
                return (replace(op, body=(ops.Let(_CLASS, kind), taken)),)
        return None

    return [kernel.updated(ops.rewrite(kernel.body, change))]
