"""The radix sort emitter, for long rows whose comparator only compares keys."""

from collections.abc import Iterator
from functools import partial

from xlab.cost.graph import Region
from xlab.emitters.emitter import Candidate, Emitter, ending_with, grid
from xlab.emitters.radix_sort.code import emit_radix_sort
from xlab.emitters.radix_sort.plan import plan_radix_sort
from xlab.hlo import ops
from xlab.hlo.tuning import Tuning


def _candidates(region: Region, tuning: Tuning) -> Iterator[Candidate]:
    if sort := ending_with(region, ops.Sort):
        yield Candidate(partial(plan_radix_sort, region, sort, tuning))


RADIX_SORT = Emitter(
    name="radix",
    help="Blocks count the keys that have each digit, and then move them, once for each byte of the key",
    candidates=_candidates,
    emit=emit_radix_sort,
    tunings=lambda plan, target: grid(steps=(8, 16, 32), resident=(2, 3, 4)),
)
