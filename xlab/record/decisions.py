"""What fusion decided, and what it refused, with the numbers behind each choice.

Fusion works on *groups*: sets of instructions that would be one kernel. Every id here belongs to the module
that the fusion step started from, and a duplicated instruction is a member of several groups.
"""

from dataclasses import dataclass
from typing import Literal

from xlab.hlo.editor import Reason
from xlab.record.wording import format_time, listed

#: "copy" a producer into its users, "merge" it with one user and keep it as an extra output,
#: or join "siblings" that read the same operand.
Move = Literal["copy", "merge", "siblings"]


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why some instructions are not one kernel, and what would change the answer."""

    rule: str
    reason: Reason
    blocker: int | None = None
    limit: float | None = None
    actual: float | None = None
    remedy: str = ""

    def __str__(self) -> str:
        return str(self.reason)

    def __repr__(self) -> str:
        return f"<Refusal {self.rule}: {self.reason}>"


@dataclass(frozen=True, slots=True)
class Group:
    """A would-be kernel. A lone instruction's group has that instruction's id as its number."""

    number: int
    members: tuple[int, ...]
    outputs: tuple[int, ...]
    emitter: str
    predicted_us: float


@dataclass(frozen=True, slots=True)
class Candidate:
    """A move that was waiting in the queue."""

    move: Move
    producer: str
    consumers: tuple[str, ...]
    saved_us: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    """A move that was made or, with a `refusal`, the last word on an edge that stayed between two kernels.

    `producer` and `consumers` name the instructions at the two ends of the edge. A move replaces the groups
    `before` with the groups `after`. The two times are predictions for those groups; they are None where
    nothing was priced. `queue` holds the best moves that were passed over.
    """

    move: Move
    producer: str
    consumers: tuple[str, ...]
    before: tuple[Group, ...] = ()
    after: tuple[Group, ...] = ()
    unfused_us: float | None = None
    fused_us: float | None = None
    refusal: Refusal | None = None
    forced: bool = False
    queue: tuple[Candidate, ...] = ()

    @property
    def fused(self) -> bool:
        return self.refusal is None

    @property
    def saved_us(self) -> float | None:
        if self.unfused_us is None or self.fused_us is None:
            return None
        return self.unfused_us - self.fused_us

    def __repr__(self) -> str:
        link = {"copy": "into", "merge": "with", "siblings": "and"}[self.move]
        move = f"{self.move} {self.producer} {link} {listed(self.consumers)}"
        if self.refusal is not None:
            return f"<Decision {move}: refused, {self.refusal.rule}>"
        saving = "" if self.saved_us is None else f", predicted to save {format_time(self.saved_us)}"
        return f"<Decision {move}: {'forced' if self.forced else 'fused'}{saving}>"
