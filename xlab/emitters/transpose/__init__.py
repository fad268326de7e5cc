"""The transpose emitter: a tile passes through shared memory, so that reads and writes are both coalesced."""

from collections.abc import Iterator
from functools import partial

from xlab.cost.graph import Region
from xlab.cost.hardware import WARP
from xlab.emitters.emitter import Candidate, Emitter, grid, stored_together
from xlab.emitters.transpose.code import emit_transpose
from xlab.emitters.transpose.plan import plan_transpose, swap_of
from xlab.hlo.tuning import Tuning


def _candidates(region: Region, tuning: Tuning) -> Iterator[Candidate]:
    elements = region.outputs[0].elements
    if all(node.elements == elements for node in region.outputs):
        for node in reversed(region.notable):
            if node.elements == elements and (swap := swap_of(node)):
                yield Candidate(partial(plan_transpose, region, node, swap, tuning))
                return


TRANSPOSE = Emitter(
    name="transpose",
    help="Tiles pass through fast shared memory, so that both reads and writes are contiguous",
    candidates=_candidates,
    emit=emit_transpose,
    tunings=lambda plan, target: grid(threads=(128, 256, 512)),
    batches=True,
    can_overwrite=lambda plan, input, outputs: stored_together(
        outputs, plan.reading.outputs, plan.writing.outputs
    ),
    warp_outputs=lambda plan, elements: min(plan.tile[1] * plan.depth, WARP * plan.writing.vector),
)
