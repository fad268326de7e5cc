"""What the autotuner may try for one kernel: the plans that its emitter's tunings, or a rival's, lead to."""

from dataclasses import replace

from xlab.cost.targets import Target
from xlab.emitters.planner import can_stand_in, plan_alone, region_of, rivals, tunings
from xlab.hlo.editor import Editor
from xlab.hlo.module import Module
from xlab.hlo.tuning import Tuning
from xlab.record.plans import Plan


def candidate_plans(kernel: Module, target: Target) -> dict[Tuning, Plan]:
    """A plan for each tuning that gives a new one. The first has no tuning."""
    own = plan_alone(kernel.computations, kernel.entry, kernel.entry.root, target)
    plans: dict[Tuning, Plan] = {}
    if isinstance(own, Plan):
        others = rivals(region_of(kernel.computations, kernel.entry, kernel.entry.root, target), own)
        for tuning in dict.fromkeys(x for each in (own, *others) for x in tunings(each, target)):
            plan = plan_alone(kernel.computations, kernel.entry, kernel.entry.root, target, tuning)
            if isinstance(plan, Plan) and can_stand_in(plan, own, target) and plan not in plans.values():
                plans[tuning] = plan
    return plans


def tuned_module(kernel: Module, tuning: Tuning) -> Module:
    editor = Editor(kernel)
    editor.update(kernel.entry.root, marks=replace(kernel.entry.root.marks, tuning=tuning))
    return editor.finish()
