"""The depthwise emitter: a convolution with one input feature to a group, which reuses its window."""

from collections.abc import Iterator
from functools import partial

from xlab.cost.graph import Region
from xlab.emitters.depthwise.code import emit_depthwise
from xlab.emitters.depthwise.plan import plan_depthwise
from xlab.emitters.emitter import Candidate, Emitter, grid
from xlab.hlo import ops
from xlab.hlo.tuning import Tuning


def _candidates(region: Region, tuning: Tuning) -> Iterator[Candidate]:
    convolutions = [node for node in region.notable if isinstance(node.op, ops.Convolution)]
    if len(convolutions) == 1:
        yield Candidate(partial(plan_depthwise, region, convolutions[0], tuning))


DEPTHWISE = Emitter(
    name="depthwise",
    help="Each thread computes a run of neighbouring results, whose windows overlap in its registers",
    candidates=_candidates,
    emit=emit_depthwise,
    tunings=lambda plan, target: grid(threads=(128, 256), steps=(4, 8, 14)),
    fusion_kind="kLoop",
)
