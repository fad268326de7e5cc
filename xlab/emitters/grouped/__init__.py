"""The grouped emitter: a ragged dot, which is a matrix product for each group, of sizes known at run time."""

from collections.abc import Iterator
from functools import partial

from xlab.cost.graph import Region
from xlab.emitters.emitter import Candidate, Emitter
from xlab.emitters.grouped.plan import grouped_product, plan_grouped
from xlab.emitters.grouped.program import emit_grouped, grouped_steps
from xlab.emitters.matmul.search import shortlist
from xlab.hlo.tuning import Tuning


def _candidates(region: Region, tuning: Tuning) -> Iterator[Candidate]:
    for node in filter(grouped_product, region.notable):
        yield Candidate(partial(plan_grouped, region, node, tuning), exclusive=True)


GROUPED = Emitter(
    name="grouped",
    help="A matrix product for each group: blocks read the groups' sizes, and take their tiles in turn",
    candidates=_candidates,
    emit=emit_grouped,
    steps=grouped_steps,
    tunings=lambda plan, target: [each.tuning for each in shortlist(plan.problem, target)],
    checks_tunings=True,
)
