"""A schedule: the few choices that decide how a product runs. The planner prices it, and passes follow it."""

from dataclasses import dataclass
from typing import Literal, Protocol

from xlab.cost.hardware import WARP, WARP_GROUP
from xlab.hlo.tuning import Unit
from xlab.record.wording import plural

#: How results leave: stored from the accumulator's registers, through shared memory so that threads store
#: whole vectors, or through shared memory by the copy engine.
Epilogue = Literal["registers", "shared", "engine"]
FreeAxis = Literal["m", "n"]

#: The warps that run one `wgmma` together, and the bytes along K that a tensor-core instruction takes.
GROUP_WARPS, INSTRUCTION_BYTES = 4, 32
#: The kernel that adds up a split K: a block's threads, and the loads that each has in flight.
FINISH_THREADS, FINISH_LOADS, LONE_FINISH_LOADS = 128, 8, 32
#: A prefetch into the L2 cache is of use only so many steps before its load.
PREFETCH_STEPS = 3
_HOPPER_REGISTERS = 1 << 16


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A block computes `m` × `n` results in `steps` of `k`, and `split_k` blocks share each sum.

    The `warps` that multiply form a grid, down the accumulator's `rows` and across. The deeper of the
    operands' rings has `stages`. `vectors` are the elements in a thread's access to A, B and the result.
    The result leaves in chunks of `chunk` of the accumulator's columns, through `chunk_stages` buffers.
    """

    unit: Unit
    m: int
    n: int
    k: int
    warps: tuple[int, int]
    stages: int
    split_k: int
    steps: int
    vectors: tuple[int, int, int]
    epilogue: Epilogue
    chunk: int
    chunk_stages: int = 1
    #: If the copy engine fetches the arrays that the epilogue reads, the buffers for their chunks.
    side_stages: int = 0
    rows: FreeAxis = "m"
    #: Whether a warp group of its own drives the copy engine, and if so how many blocks share a
    #: multiprocessor.
    specialized: bool = False
    resident: int = 1
    #: The sets of `warps` that take turns at a block's tiles. Two are *ping-pong*.
    consumers: int = 1
    #: If the blocks are persistent, how many there are.
    blocks: int | None = None
    #: Blocks with consecutive numbers take tiles that are neighbours along `leading`, in clusters of so many.
    leading: FreeAxis = "m"
    cluster: int = 1
    #: Whether each step's product is added to the sums by ordinary arithmetic, which keeps more of its bits.
    promotes: bool = False
    #: For A and for B, whether the inputs of a computed operand are called into the L2 cache, steps ahead.
    prefetches: tuple[bool, bool] = (False, False)
    #: The axis whose length differs from group to group. If that is k, `steps` is only an average.
    ragged: Literal["m", "k"] | None = None

    def but(self, **changes: object) -> "Schedule":
        """`dataclasses.replace` at a tenth of the cost. A search makes thousands for each product."""
        twin = object.__new__(Schedule)
        object.__setattr__(twin, "__dict__", vars(self) | changes)
        return twin

    @property
    def finish_loads(self) -> int:
        """The parts that a thread of split-K's finishing kernel loads at once."""
        return LONE_FINISH_LOADS if self.vectors[2] == 1 else FINISH_LOADS

    @property
    def columns(self) -> FreeAxis:
        return "n" if self.rows == "m" else "m"

    @property
    def multiplying_threads(self) -> int:
        return self.warps[0] * self.warps[1] * WARP

    @property
    def threads(self) -> int:
        return self.consumers * self.multiplying_threads + self.specialized * GROUP_WARPS * WARP

    @property
    def ahead(self) -> int:
        """How many steps before its product a copy or a prefetch starts. If all the tiles fit, at once."""
        all_fit = self.stages == self.steps and not self.specialized and self.ragged != "k"
        copies = self.stages if all_fit else self.stages - 1
        return max(copies, PREFETCH_STEPS * any(self.prefetches))

    def describe(self) -> str:
        parts = {
            f"{self.unit} {self.m} × {self.n} × {self.k}": True,
            plural(self.stages, "stage"): True,
            f"split-K {self.split_k}": self.split_k > 1,
            "copy engine": self.specialized,
            "ping-pong": self.consumers > 1,
            f"clusters of {self.cluster}": self.cluster > 1,
            f"{self.resident} blocks a multiprocessor": self.resident > 1,
        }
        return ", ".join(part for part, applies in parts.items() if applies)

    def size(self, axis: str) -> int:
        return getattr(self, axis)

    def ring_stages(self, copied: bool) -> int:
        """How many tiles of one operand shared memory holds. A computed one runs only a step ahead."""
        return self.stages if self.specialized or copied else min(self.stages, 2)


class Block(Protocol):
    """What any schedule says of its block."""

    @property
    def threads(self) -> int: ...

    @property
    def resident(self) -> int: ...


def launch_registers(schedule: Block) -> int:
    """What each thread has when its block starts."""
    return _HOPPER_REGISTERS // (schedule.threads * schedule.resident) // 8 * 8


def role_registers(schedule: Block) -> tuple[int, int] | None:
    """What a thread of the producer keeps and a consumer's gets, or None if each has plenty anyway."""
    at_launch, groups = launch_registers(schedule), schedule.threads // WARP_GROUP - 1
    producer = 40 if schedule.resident == 1 and groups < 3 else 24
    return None if at_launch >= 232 else (producer, (at_launch * (groups + 1) - producer) // groups // 8 * 8)
