"""The picture of the tiles that a chain's kernel skips, masks and takes whole."""

import math
from itertools import groupby
from typing import Any

import numpy as np

from xlab.emitters.chain.coverage import Treatment, treatments
from xlab.emitters.chain.masks import Mask
from xlab.emitters.chain.plan import ChainPlan
from xlab.emitters.chain.scratch import class_variables
from xlab.record.wording import plural
from xlab.views.chains.derivation import allowed_for, chain_plan
from xlab.views.kernels.facts import find
from xlab.views.subject import Subject

Json = dict[str, Any]

#: The mask is evaluated at no more elements than this, in no more rows of tiles.
MOST_ELEMENTS, MOST_ROWS = 2**26, 128


def tile_map(subject: Subject, id: int) -> Json:
    plan = chain_plan(subject, find(subject, id))
    chain, schedule, sizes = plan.chain, plan.schedule, plan.chain.space.sizes
    nothing = {"caption": "", "columns": 0, "axes": None, "rows": [], "shares": []}
    if not (mask := chain.mask_under(schedule)):
        return nothing | {"notes": [_why_none_is_skipped(plan)]}
    count = chain.row_tiles(schedule)
    if not (shown := min(count, MOST_ROWS, MOST_ELEMENTS // (schedule.m * sizes["n"]))):
        return nothing | {"notes": [f"The mask's rows are too long to draw, at {sizes['n']:,} elements."]}
    rows = np.linspace(0, count - 1, shown).round().astype(int)
    kinds = np.stack([treatments(chain, mask, schedule, row) for row in rows])
    shares = {each: float((kinds == each).mean()) for each in reversed(Treatment) if each in kinds}
    sampled = f"Of its {count:,} rows of tiles, {shown:,} are drawn and counted." * (shown < count)
    return {
        "caption": f"{count:,} × {schedule.steps:,} tiles of {schedule.m} × {schedule.n}",
        "columns": schedule.steps,
        "axes": [f"m = {sizes['m']:,}, in blocks", f"n = {sizes['n']:,}, along the loop"],
        "rows": [[(Treatment(x).name.lower(), len([*run])) for x, run in groupby(row)] for row in kinds],
        "shares": [(each.name.lower(), _percent(share)) for each, share in shares.items()],
        "notes": [each for each in (sampled, *_notes(plan, mask, Treatment.UNKNOWN in shares)) if each],
    }


def _percent(share: float) -> str:
    return "<1%" if share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def _notes(plan: ChainPlan, mask: Mask, reads_data: bool) -> list[str]:
    notes = []
    if reads_data:
        notes.append("The mask reads data, so which tiles it leaves is decided at run time.")
    elif (batches := math.prod(each.extent for each in class_variables(plan.chain, mask))) > 1:
        notes.append(f"The mask is one of {batches:,}, which may differ. This is the first.")
    if limit := mask.limit:
        notes.append(
            f"The fill is added, so tiles are skipped only while no operand is larger than {limit:,.0f}."
        )
    if mask.residues:
        notes.append("Where a skipped tile would count after all, as in a wholly masked row, it is visited.")
    return notes


def _why_none_is_skipped(plan: ChainPlan) -> str:
    if not plan.chain.loops:
        return "A block holds its rows whole, so there is no loop and no tile to skip."
    if "skip-tiles" not in plan.chain.rules:
        if "skip-tiles" in allowed_for(plan):
            return (
                "The mask's fill is added, and to check that it hides the products is not predicted to pay."
            )
        return "With skip-tiles off, every tile is computed."
    if not plan.chain.mask:
        return "No mask decides whole tiles, so every tile is computed."
    loop = (
        "is split between blocks" if plan.schedule.parts > 1 else f"has {plural(plan.schedule.steps, 'step')}"
    )
    return f"The loop {loop}, so it skips no tile."
