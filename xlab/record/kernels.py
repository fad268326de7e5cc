"""Kernels: what a compiled program launches."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from xlab.display import Displayed
from xlab.hlo.module import Instruction, Module
from xlab.record.plans import NO_KERNEL, Plan
from xlab.record.tile_steps import TileStep
from xlab.record.wording import floored, format_time


class Code(Protocol):
    """A kernel's code, generated on first use. `symbols` names each launch's entry point in it."""

    @property
    def steps(self) -> tuple[TileStep[object], ...]: ...

    @property
    def unoptimized_llvm_ir(self) -> str | None: ...

    @property
    def llvm_ir(self) -> str: ...

    @property
    def ptx(self) -> str: ...

    @property
    def symbols(self) -> tuple[str, ...]: ...


@dataclass(frozen=True, eq=False, repr=False)
class Kernel(Displayed):
    """A generated kernel; or, with no code of ours, a library call or an op that xlab cannot run.

    `instruction` is a fusion or a dot in the computation of the final `module` named `computation`.
    """

    module: Module
    computation: str
    instruction: Instruction
    plan: Plan
    code: Code | None

    @property
    def name(self) -> str:
        return self.instruction.name

    @property
    def emitter(self) -> str:
        return self.plan.emitter

    @property
    def predicted_us(self) -> float:
        return self.plan.predicted_us

    @property
    def at_least(self) -> bool:
        """Whether xlab cannot see into this op, so that its time, bytes and flops are only floors."""
        return self.plan.emitter == NO_KERNEL

    @property
    def weight(self) -> float:
        """What kernels are ranked by: the predicted time, or where there is none the bytes moved."""
        return self.predicted_us

    def format_weight(self) -> str:
        return floored(self.with_unit(self.weight), self.at_least)

    def with_unit(self, weight: float) -> str:
        return format_time(weight)

    @cached_property
    def steps(self) -> tuple[TileStep[object], ...]:
        """The tile passes that made this kernel, if it is one that goes through the tile IR."""
        return tuple(replace(each, kernel=self) for each in self.code.steps) if self.code else ()

    @property
    def tile_ir(self) -> str | None:
        return str(self.steps[-1].after) if self.steps else None

    @property
    def unoptimized_llvm_ir(self) -> str | None:
        """What the emitter wrote, before libdevice is linked in and LLVM optimises. No file keeps it."""
        return self.code.unoptimized_llvm_ir if self.code else None

    @property
    def llvm_ir(self) -> str | None:
        return self.code.llvm_ir if self.code else None

    @property
    def ptx(self) -> str | None:
        return self.code.ptx if self.code else None

    def __repr__(self) -> str:
        time = floored(f"{self.predicted_us:.1f} µs", self.at_least)
        return f"<Kernel {self.name}: {self.emitter}, predicted {time}>"
