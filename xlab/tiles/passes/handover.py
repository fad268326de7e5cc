"""How the stages of a ring pass from the producer to the consumer, and back."""

from collections.abc import Sequence
from dataclasses import dataclass

from xlab.analysis.affine import Expr
from xlab.tiles import ops
from xlab.tiles.program import Mbarriers


@dataclass(frozen=True)
class Handover:
    """Each stage has two mbarriers, whose names start with `prefix`.

    `full` completes when the stage's bytes have landed, and `empty` when every warp is done with it. A stage
    that is filled only once needs no `empty`.
    """

    prefix: str
    stages: int
    is_reused: bool = True

    def mbarriers(self, warps: int) -> dict[str, Mbarriers]:
        arrivals = {"full": 1, "empty": warps} if self.is_reused else {"full": 1}
        return {self.prefix + name: Mbarriers(self.stages, count) for name, count in arrivals.items()}

    def full(self, position: Expr) -> ops.Slot:
        return ops.Slot(f"{self.prefix}full", position)

    def empty(self, position: Expr) -> ops.Slot:
        return ops.Slot(f"{self.prefix}empty", position)

    def claim(self, position: Expr, size: int) -> Sequence[ops.Op]:
        """The producer waits until the stage's last tile is let go, and announces the next one's bytes."""
        waiting = [ops.Wait(self.empty(position - self.stages))] if self.is_reused else []
        return [*waiting, ops.Arrive(self.full(position), size)]
