"""A chain's schedule: the few choices that decide how it runs."""

from dataclasses import dataclass

from xlab.cost.hardware import WARP
from xlab.hlo.tuning import Unit
from xlab.tiles.layouts import MMA_ROWS
from xlab.tiles.schedule import GROUP_WARPS

#: With the copy engine, a longer sum than a box can have lines is cut into chunks of this depth.
CHUNK_DEPTH = 128


@dataclass(frozen=True, slots=True, kw_only=True)
class ChainSchedule:
    """A block has `m` rows, 16 to a warp, and walks n in `steps` of `n`. `parts` blocks share that walk.

    What changes from step to step, or for persistent `blocks` from tile to tile, has a ring of `stages`.
    """

    unit: Unit
    m: int
    n: int
    steps: int
    stages: int
    parts: int = 1
    #: Whether a warp group of its own drives the copy engine, and whether that also fetches the side
    #: inputs, and stores the results.
    specialized: bool = False
    engine_reads: bool = False
    engine_stores: bool = False
    #: Whether a step's last products run while the next step's terms are computed.
    overlaps: bool = False
    resident: int = 1
    blocks: int | None = None

    @property
    def warps(self) -> tuple[int, int]:
        return self.m // MMA_ROWS, 1

    @property
    def multiplying_threads(self) -> int:
        return self.warps[0] * WARP

    @property
    def threads(self) -> int:
        return self.multiplying_threads + self.specialized * GROUP_WARPS * WARP
