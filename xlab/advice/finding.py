"""A finding: what is wrong and where, the change that mends it, and the evidence."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from html import escape
from typing import Any, NamedTuple, Protocol

from xlab.errors import InvalidInputError
from xlab.hlo.module import Module
from xlab.record.places import Place
from xlab.record.record import Record
from xlab.record.wording import format_bytes, format_time

#: A change is worth telling of if it saves this share of the time, and at least so many microseconds.
LEAST_SHARE, LEAST_US = 0.05, 3.0


class Compiled(Protocol):
    """A compilation, as far as advice needs one."""

    _record: Record


class Pair(NamedTuple):
    before: float
    after: float

    @property
    def saved(self) -> float:
        return self.before - self.after

    @property
    def saves_time(self) -> bool:
        return self.saved >= max(LEAST_SHARE * self.before, LEAST_US)


@dataclass(frozen=True)
class Measurement:
    """Microseconds for one run on `card`, before and after the change. Without XLA's, `problem` says why."""

    card: str
    xlab: Pair
    xla: Pair | None
    problem: str = ""


@dataclass(frozen=True)
class Experiment:
    """The program with the change made, and what compiling it gave. Times are predictions for `target`.

    `control` is what to time the variant against, where that is not the original itself. If xlab already
    avoids the mistake, the saving is only XLA's, and `under_xlab` is what the change does to xlab's own time.
    """

    variant: Any
    target: str
    time: Pair
    memory: Pair
    control: Module | None = None
    under_xlab: Pair | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class Finding:
    """`str()` of it is a few plain sentences. Only a finding with an `experiment` claims a saving.

    `cost_us` is the time of the kernels concerned. `xla_outlook` is why XLA should gain too, if there is a
    reason to expect it, and `xla_doubt` is why it may not after all. A finding `is_urgent` if the program
    does not fit its card without it.
    """

    kind: str
    title: str
    place: Place
    problem: str
    change: str
    cost_us: float = 0
    xla_outlook: str = ""
    xla_doubt: str = ""
    is_urgent: bool = False
    experiment: Experiment | None = None
    measurement: Measurement | None = None
    #: What runs the program when xlab does not.
    _usual_compiler: str = field(default="XLA", init=False)
    _measure: Callable[[Experiment], Measurement] | None = field(default=None, init=False)

    @property
    def file(self) -> str | None:
        return self.place.frame.file if self.place.frame else None

    @property
    def line(self) -> int | None:
        return self.place.frame.line if self.place.frame else None

    @property
    def scope(self) -> str:
        return "/".join(self.place.scope)

    @property
    def saved_us(self) -> float | None:
        """The predicted saving in one run. It is negative where memory is bought with time."""
        return self.experiment.time.saved if self.experiment else None

    @property
    def saved_under(self) -> str | None:
        """Whose saving that is: "xlab", or "XLA" for a mistake that costs nothing under xlab."""
        if not self.experiment:
            return None
        return "XLA" if self.experiment.under_xlab else "xlab"

    @property
    def saved_bytes(self) -> int | None:
        return int(self.experiment.memory.saved) if self.experiment else None

    @property
    def variant(self) -> Any:
        """The Compilation of the changed program, to explore or to `compare`. None without an experiment."""
        return self.experiment and self.experiment.variant

    def measure(self) -> Measurement:
        """Time the program and its variant on the GPU, under xlab and under XLA, on made-up inputs."""
        if self.experiment is None or self._measure is None:
            raise InvalidInputError("this finding has no experiment, so there is no variant to time")
        self.measurement = self._measure(self.experiment)
        return self.measurement

    @property
    def where(self) -> str:
        return self.place.where

    @property
    def evidence(self) -> str:
        if self.experiment is None:
            return "No experiment could try this change, so no saving is claimed."
        time, memory = self.experiment.time, self.experiment.memory
        told = f"the time goes from {format_time(time.before)} to {format_time(time.after)}"
        if format_time(time.before) == format_time(time.after):
            told = f"the time stays {format_time(time.before)}"
        if abs(memory.saved) >= LEAST_SHARE * memory.before:
            before, after = (format_bytes(int(each)) for each in memory)
            told += f", and memory goes from {before} to {after}"
        told += f", as predicted for {self.experiment.target}."
        if (ours := self.experiment.under_xlab) is None:
            return f"Compiled by xlab with that change, {told}"
        before, after = map(format_time, ours)
        return (
            f"The saving is XLA's alone: with kernels like XLA's and that change, {told} "
            f"Under xlab, leave the code as it is: the change takes it from {before} to {after}."
        )

    @property
    def verdict(self) -> str:
        """What was measured, or else that nothing was."""
        if self.experiment is None:
            return ""
        if (found := self.measurement) is None:
            if self.saved_under == "XLA":
                return f"XLA probably gains, since {self.xla_outlook}, but that has not been measured."
            if self.xla_doubt and self._usual_compiler == "XLA":
                return f"XLA may well gain nothing, since {self.xla_doubt}. That has not been measured."
            if self.xla_outlook and self._usual_compiler == "XLA":
                return f"XLA probably gains too, since {self.xla_outlook}, but that has not been measured."
            return f"Whether {self._usual_compiler} gains too has not been measured."
        before, after = map(format_time, found.xlab)
        how = " with kernels like XLA's" * (self.saved_under == "XLA")
        ours = f"Measured on {found.card}, it goes from {before} to {after} under xlab{how}."
        if found.xla is None:
            return f"{ours} XLA was not timed: {found.problem}."
        before, after = map(format_time, found.xla)
        return f"{ours} XLA {'gains' if found.xla.saves_time else 'gains no'} time: {before} to {after}."

    def __str__(self) -> str:
        heading = f"{self.title} ({self.where})." if self.where else f"{self.title}."
        return " ".join(filter(None, (heading, self.problem, self.change, self.evidence, self.verdict)))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return f"<p>{escape(str(self))}</p>"
