"""Finding where a compiled program's result parts from the input module's.

Three searches, each finer than the last. The interpreter runs the module after every step, to find the first
step that departs. That pass is then run again and stopped after its k-th rewrite, to find the rule. If no
step departs, the executable runs with each kernel checked against the interpreter on the operands it got.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from xlab.errors import Error
from xlab.hlo.editor import Editor, Event
from xlab.hlo.interpreter import evaluate, evaluate_instruction
from xlab.hlo.module import Module
from xlab.hlo.shapes import Shape
from xlab.hlo.verifier import verify
from xlab.libraries.registry import library_named
from xlab.record.buffers import Slice
from xlab.record.executable import CopyThunk, DoneThunk, Executable, LibraryThunk
from xlab.record.kernels import Kernel
from xlab.record.steps import Step
from xlab.runtime.executor import Device, Stretch, arrange, execute, fetch_results
from xlab.runtime.progress import progress
from xlab.runtime.trees import flatten


@dataclass(frozen=True, repr=False)
class Departure:
    """The first place at which the result is no longer the input module's: a step, or else a kernel.

    `rule` names the rewrite within the step, where that can be told.
    """

    explanation: str
    step: Step | None = None
    rule: str | None = None
    kernel: Kernel | None = None

    def __repr__(self) -> str:
        return self.explanation


def default_tolerance(module: Module) -> float:
    """Several roundings in the narrowest float type that the program does arithmetic in."""
    types = dict.fromkeys(leaf.element_type for each in module.instructions() for leaf in each.shape.leaves)
    epsilons = [float(ml_dtypes.finfo(each.dtype).eps) for each in types if each.is_float and each.bits >= 16]
    epsilon = max(epsilons, default=0)
    return max(8 * epsilon, epsilon**0.5 / 2)


def difference(got: Iterable[np.ndarray], wanted: Iterable[np.ndarray], tolerance: float) -> str | None:
    """The worst element of the first array that differs, in words.

    A float may be off by `tolerance` times the sum of its own size and a typical element's, since a result
    near zero is often the difference of two ordinary ones. Everything else must be equal.
    """
    for number, (left, right) in enumerate(zip(got, wanted, strict=True)):
        if not right.size:
            continue
        if right.dtype.kind in "biu" or "int" in right.dtype.name:
            excess = (left != right).astype(float)
        else:
            with np.errstate(all="ignore"):
                wide = complex if right.dtype.kind == "c" else float
                x, y = left.astype(wide), right.astype(wide)
                sizes = np.abs(y[np.isfinite(y) & (y != 0)])
                allowed = tolerance * (np.abs(y) + (np.median(sizes) if sizes.size else 0))
                is_same = (x == y) | (np.isnan(x) & np.isnan(y))
                excess = np.where(is_same, 0, np.nan_to_num(np.abs(x - y) - allowed, nan=np.inf))
        if excess.max() > 0:
            index = np.unravel_index(excess.argmax(), right.shape)
            place = f" at {list(map(int, index))}" if index else ""
            return f"output {number} is {left[index]!s}{place}, not {right[index]!s}"
    return None


class Bisection:
    def __init__(self, module: Module, arguments: Sequence[Any], tolerance: float) -> None:
        self._arguments, self._tolerance = arguments, tolerance
        self._wanted = self._evaluate(module)

    def among_steps(self, steps: Sequence[Step], rerun: Callable[[Step, Editor], object]) -> Departure | None:
        for step in progress("Bisecting", [each for each in steps if each.changed]):
            if found := self._departs(step.after):
                event = self._first_bad_event(step, rerun)
                cause = f"the rule {event.rule} ({event.reason}) in " if event else ""
                explanation = f"After {cause}the step {'/'.join((*step.path, step.name))}, {found}."
                return Departure(explanation, step, event.rule if event else None)
        return None

    def among_kernels(
        self, executable: Executable, kernels: Sequence[Kernel], device: Device
    ) -> Departure | None:
        checking = _Checking(device, kernels, self._tolerance)
        execute(arrange(executable.thunks), checking)
        found = difference(fetch_results(executable, device), self._wanted, self._tolerance)
        if found is None:
            return None
        return checking.first or Departure(
            f"In the end {found}, yet no step and no single kernel departs by more than "
            f"{self._tolerance:.1g}: small differences add up. A lower tolerance shows where they start."
        )

    def _evaluate(self, module: Module) -> list[np.ndarray]:
        return flatten(evaluate(replace(module, flatten=None), *self._arguments))

    def _departs(self, module: Module) -> str | None:
        return difference(self._evaluate(module), self._wanted, self._tolerance)

    def _first_bad_event(self, step: Step, rerun: Callable[[Step, Editor], object]) -> Event | None:
        if len(step.events) == 1:
            return step.events[0]

        def is_bad(number: int) -> bool:
            editor = _StoppingEditor(step.before, number + 1)
            with suppress(_Stop):
                rerun(step, editor)
            verify(module := editor.finish())
            return self._departs(module) is not None

        # A pass need not leave a whole module between two events. Then only the step can be named.
        try:
            number = bisect_left(range(len(step.events)), True, key=is_bad)
        except (Error, KeyError):
            return None
        return step.events[number] if number < len(step.events) else None


class _Stop(BaseException):
    """Not an Exception, so that no pass catches it."""


class _StoppingEditor(Editor):
    def __init__(self, module: Module, events: int) -> None:
        super().__init__(module)
        self._allowed = events

    def log(self, *arguments: Any, **keywords: Any) -> None:
        super().log(*arguments, **keywords)
        if len(self.events) == self._allowed:
            raise _Stop


class _Checking:
    """A device that checks each launch against the interpreter, until one departs."""

    def __init__(self, device: Device, kernels: Sequence[Kernel], tolerance: float) -> None:
        self._device, self._kernels, self._tolerance = device, kernels, tolerance
        self._alone: dict[int, Stretch] = {}
        self.first: Departure | None = None

    def fetch(self, slice: Slice, shape: Shape) -> np.ndarray:
        return self._device.fetch(slice, shape)

    def launch(self, stretch: Stretch) -> None:
        for thunk in stretch.launches:
            alone = self._alone.setdefault(id(thunk), Stretch([thunk]))
            if self.first or isinstance(thunk, CopyThunk | DoneThunk):
                self._device.launch(alone)
                continue
            kernel = self._kernels[thunk.kernel]
            instruction, computations = kernel.instruction, kernel.module.computations
            shapes = [each.array for each in computations[kernel.computation].operands(instruction)]
            operands = list(map(self.fetch, thunk.arguments, shapes))
            self._device.launch(alone)
            got = map(self.fetch, thunk.arguments[len(shapes) :], instruction.shape.leaves)
            wanted = flatten(evaluate_instruction(computations, instruction, operands))
            if found := difference(got, wanted, self._tolerance):
                explanation = f"In the {kernel.emitter} kernel {instruction.describe()}, {found}."
                if isinstance(thunk, LibraryThunk) and (
                    caveat := library_named(thunk.name).caveat(thunk.config)
                ):
                    explanation += f" {caveat}"
                elif ".tf32" in (kernel.ptx or ""):
                    explanation += ' On a GPU this product may use TF32; precision="highest" forbids that.'
                self.first = Departure(explanation, kernel=kernel)
