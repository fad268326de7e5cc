"""What a chain's kernel will do with each tile, as far as that is known before it runs.

The model only samples some of a mask's rows. This evaluates it at every element, as the kernel in
`bounds.py` does, so it is exact and slow. Of a mask that reads data, it can tell only which tiles the
conditions on indices rule out.
"""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from xlab.cost.accesses import Placed
from xlab.emitters.chain.masks import Mask, sample, with_gaps_filled
from xlab.emitters.chain.plan import Chain
from xlab.emitters.chain.schedule import ChainSchedule
from xlab.emitters.chain.space import Space
from xlab.hlo import ops

_MOVES = (ops.Broadcast, ops.Reshape, ops.Bitcast, ops.Transpose, ops.Reverse, ops.Slice)


class Treatment(IntEnum):
    SKIPPED = 0
    MASKED = 1
    WHOLE = 2
    UNKNOWN = 3


def treatments(chain: Chain, mask: Mask, schedule: ChainSchedule, row: int) -> np.ndarray:
    """Of each tile in one row of tiles, in the first batch."""
    space = chain.space
    has_rows = "m" in space.axes_of(mask.predicate.index)
    places = {
        "m": row * schedule.m + np.arange(schedule.m if has_rows else 1)[:, None],
        "n": np.arange(schedule.steps * schedule.n)[None],
    }
    point = {space.variable(axis): np.minimum(x, space.sizes[axis] - 1) for axis, x in places.items()}
    is_on, is_known = (places["m"] < space.sizes["m"]) & (places["n"] < space.sizes["n"]), True
    for condition, wanted in _conditions(space, mask.predicate, mask.on):
        if all(_is_of_indices(space, each) for each in space.cone(condition)):
            is_on &= sample(space, condition, point) == wanted
        else:
            is_known = False
    tiles = is_on.reshape(-1, schedule.steps, schedule.n)
    needed, whole = np.asarray(tiles.any((0, 2))), tiles.all((0, 2))
    visited = needed if chain.skips_gaps(schedule) else with_gaps_filled(needed)
    kinds = np.where(whole, Treatment.WHOLE, Treatment.MASKED) if is_known else Treatment.UNKNOWN
    return np.where(visited, kinds, Treatment.SKIPPED)


def _conditions(space: Space, at: Placed, wanted: bool) -> Iterator[tuple[Placed, bool]]:
    """Predicates that must each have their value for this one to have the `wanted` value."""
    at = space.behind_moves(at)
    opcode = space.graph[at.id].instruction.opcode if at.id in space.region.ids else None
    if opcode in ("not", "and" if wanted else "or"):
        for each in space.operands(at):
            yield from _conditions(space, each, wanted != (opcode == "not"))
    else:
        yield at, wanted


def _is_of_indices(space: Space, at: Placed) -> bool:
    op = space.graph[at.id].op
    is_plain = op.is_elementwise or isinstance(op, (ops.Constant, ops.Iota, *_MOVES))
    return at.id in space.region.ids and is_plain
