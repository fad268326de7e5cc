"""How the stages of a ring pass from the producer to the consumer, and back."""

from collections.abc import Sequence
from dataclasses import dataclass

from xlab.analysis.affine import Expr
from xlab.tiles import ops
from xlab.tiles.program import Mbarriers


@dataclass(frozen=True)
class Handover:
    """Each stage has two mbarriers, whose names start with `prefix`.

    `full` completes when the stage's bytes have landed, and `empty` when every warp is done with it.
    """

    prefix: str
    stages: int

    def mbarriers(self, warps: int) -> dict[str, Mbarriers]:
        return {
            f"{self.prefix}full": Mbarriers(self.stages, 1),
            f"{self.prefix}empty": Mbarriers(self.stages, warps),
        }

    def full(self, position: Expr) -> ops.Slot:
        return ops.Slot(f"{self.prefix}full", position)

    def empty(self, position: Expr) -> ops.Slot:
        return ops.Slot(f"{self.prefix}empty", position)

    def claim(self, position: Expr, size: int) -> Sequence[ops.Op]:
        """The producer waits until the stage's last tile is let go, and announces the next one's bytes."""
        return ops.Wait(self.empty(position - self.stages)), ops.Arrive(self.full(position), size)
