"""Meet a user's choices for a chain's kernel, or say why they cannot be met."""

from collections.abc import Mapping
from typing import Any

from xlab.emitters.chain.plan import Chain
from xlab.emitters.chain.schedule import ChainSchedule
from xlab.emitters.chain.search import schedules
from xlab.hlo.tuning import Tuning
from xlab.record.wording import listed


def choices_of(chain: Chain, schedule: ChainSchedule) -> dict[str, Any]:
    """The tile is the first product's, whose sum is never cut."""
    first, sizes = next(iter(chain.space.heroes.values())), chain.space.sizes
    columns = schedule.n if chain.loops else sizes[str(first.columns)]
    return {
        "tile": f"{schedule.m}x{columns}x{sizes[first.along]}",
        "stages": schedule.stages,
        "parts": schedule.parts,
        "unit": schedule.unit,
        "loads": "engine" if schedule.specialized else "threads",
        "cluster": 1,
    }


def chain_tuning(wishes: Mapping[str, Any], chain: Chain) -> Tuning | None:
    """That of the fastest schedule that meets every wish."""
    for _, _, each in sorted(schedules(chain, Tuning(**wishes)), key=lambda each: each[0]):
        if wishes.items() <= choices_of(chain, each).items():
            epilogue = "engine" if each.engine_stores else "registers"
            rest = {"tile": f"{each.m}x{each.n}x1", "resident": each.resident, "parts": each.parts}
            return Tuning(**{**wishes, **rest, "overlap": int(each.overlaps), "epilogue": epilogue})
    return None


def why_not_in_a_chain(wishes: Mapping[str, Any], chain: Chain) -> str:
    met: dict[str, Any] = {}
    for name in sorted(wishes, key=lambda name: name != "tile"):
        if not chain_tuning(met | {name: wishes[name]}, chain):
            break
        met[name] = wishes[name]
    tries = [met | {name: x} for x in range(1, 9)] if name in ("stages", "parts") else [met]
    found = (choices_of(chain, x)[name] for each in tries for *_, x in schedules(chain, Tuning(**each)))
    possible = listed(list(map(str, dict.fromkeys(found))))
    return (
        f"it is in a chain, whose kernel can have {name} {possible}. Name it in matmul too to store the chain"
    )
