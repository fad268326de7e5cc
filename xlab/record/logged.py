"""The parts of a record that were read from another compiler's dump, where some facts are missing."""

from dataclasses import dataclass

from xlab.record.decisions import Decision
from xlab.record.kernels import Kernel
from xlab.record.wording import format_bytes


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class LoggedDecision(Decision):
    """A decision of XLA's, under the names in its log. `account` tells it in a sentence.

    XLA prices a producer for all its users at once, so the moves into each of them carry the same times.
    Where it logged only a change to earlier times, just their difference is known: `priority_us`.

    fusion: what a move's result is called.
    inferred: the log has no entry for this. It follows from the module after the pass, or from the times.
    turning_point: for a refusal, the move before which this producer could still be fused.
    """

    account: str
    fusion: str | None = None
    priority_us: float | None = None
    inferred: bool = False
    turning_point: "LoggedDecision | None" = None

    @property
    def saved_us(self) -> float | None:
        return self.priority_us

    def __repr__(self) -> str:
        return f"<{self.account}>"


@dataclass(frozen=True, eq=False, repr=False)
class DumpedKernel(Kernel):
    """A kernel of XLA's. `symbol` is its name on the GPU, which kernels with the same code share."""

    symbol: str = ""

    @property
    def predicted_us(self) -> None:  # type: ignore[override]
        """XLA logs no time for a finished kernel, and xlab's model is of xlab's emitters."""
        return None

    @property
    def weight(self) -> float:
        return self.plan.work.bytes_moved

    def format_weight(self, weight: float | None = None) -> str:
        return format_bytes(int(self.weight if weight is None else weight))

    @property
    def llvm_ir(self) -> str | None:
        return super().llvm_ir or None

    @property
    def ptx(self) -> str | None:
        return super().ptx or None

    def __repr__(self) -> str:
        return f"<Kernel {self.name}: {self.emitter}>"
