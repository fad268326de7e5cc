"""The chain emitter: products with maps and reductions between them, in one kernel that stores none of them.

To read it in order:

    space                   the kernel's axes, and where each product and reduce lies on them
    loops, masks            which folds share a loop, and which tiles can be skipped
    residues, magnitudes    what is left of a term where a mask is off, and how large a value can be
    plan, schedule          what is known of a chain, and the few choices that decide how it runs
    search, model           the schedules that are tried, and their times
    columns, scratch        the inputs with a number for each column, and what launches leave for one another
    writer, walks, bounds   the tile program: its values, its loops, and the kernels that read the mask
    program, passes/        the derivation as steps, and the way down to a kernel
    coverage                the tiles that will be skipped, exactly, for the explorer
    wishes                  the tile and stages that a user asks for
"""

from xlab.cost.graph import Region
from xlab.cost.refusals import Refused
from xlab.emitters.chain.plan import for_twin
from xlab.emitters.chain.program import chain_steps, emit_chain
from xlab.emitters.chain.search import plan_chain, tunings
from xlab.emitters.emitter import Candidate, Emitter
from xlab.hlo import ops
from xlab.hlo.tuning import Tuning


def _candidates(region: Region, tuning: Tuning) -> list[Candidate]:
    """Fusion plans a chain whole, so only a kernel that holds several of its marked heroes is taken."""
    marked = [x.instruction for x in region.notable if x.instruction.marks.emitter == "chain"]
    if not region.graph.is_kernel or len(marked) < 2 or not isinstance(marked[0].op, ops.Dot):
        return []
    try:
        plan = plan_chain(region, marked[0].marks.rules, tuning)
    except Refused:
        return []
    return [Candidate(lambda: plan, exclusive=True)]


CHAIN = Emitter(
    name="chain",
    help="Products whose results stay on chip, for the reductions and products that read them",
    candidates=_candidates,
    for_twin=for_twin,
    emit=emit_chain,
    steps=chain_steps,
    tunings=lambda plan, target: tunings(plan),
    checks_tunings=True,
    is_for_products=True,
)
