"""The emitter for work that one of `xlab/libraries/` does. It generates no code."""

from collections.abc import Iterator
from functools import partial

from xlab.analysis.products import Contraction
from xlab.cost.graph import Region
from xlab.emitters.emitter import Candidate, Emitter
from xlab.hlo.tuning import Tuning
from xlab.libraries.registry import library_for, library_named


def _candidates(region: Region, tuning: Tuning) -> Iterator[Candidate]:
    """A product's call is not among these: `matmul/choice.py` weighs it against a generated kernel."""
    for node in region.notable:
        if not isinstance(node.op, Contraction) and (library := library_for(node)):
            yield Candidate(partial(library.plan, region, node, tuning), exclusive=node.refusal is not None)


LIBRARY = Emitter(
    name="library",
    help="A call of one of NVIDIA's libraries, such as cuBLASLt for a matrix product",
    candidates=_candidates,
    tunings=lambda plan, target: library_named(plan.library).tunings,
    can_overwrite=lambda plan, input, outputs: input == plan.overwritable,
    is_for_products=True,
)
