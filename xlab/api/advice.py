"""Advice's public face, and the compiler and the clocks that its experiments are given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from html import escape
from typing import TYPE_CHECKING, Any

from xlab.advice.adviser import Adviser
from xlab.advice.finding import Experiment, Finding, Measurement, Pair
from xlab.advice.program import Program
from xlab.advice.spellings import spelling_for
from xlab.errors import Error, InvalidInputError
from xlab.export.stages import with_bound_written_out
from xlab.frontend.dumps import timing
from xlab.frontend.jax.clock import time_under_xla
from xlab.record.record import Record
from xlab.runtime.progress import progress

if TYPE_CHECKING:
    from xlab.api.compilation import Compilation


class Advice(list[Finding]):
    """Findings, best first. `untried` are the suspects that there was no experiment left for."""

    def __init__(self, adviser: Adviser) -> None:
        super().__init__(adviser.findings)
        self.untried, self._notes = adviser.untried, adviser.notes

    def _paragraphs(self) -> list[str]:
        return [*(f"{n}. {each}" for n, each in enumerate(self, 1)), *self._notes]

    def __repr__(self) -> str:
        return "\n\n".join(self._paragraphs())

    def _repr_html_(self) -> str:
        return "".join(f"<p>{escape(each)}</p>" for each in self._paragraphs())


def advise(adviser: Adviser, experiments: int | None, measure: bool) -> Advice:
    if experiments is not None:
        if not isinstance(experiments, int) or experiments < 0:
            raise InvalidInputError(f"experiments must be a count, not {experiments!r}")
        adviser.limit = experiments
    with progress("Trying changes", total=1) as bar:
        while not adviser.is_done:
            adviser.step()
            bar.total = adviser.tried + adviser.remaining or 1
            bar.update(adviser.tried - bar.n)
    for each in adviser.found if measure else ():
        if each.experiment and not each.measurement:
            each.measure()
    return Advice(adviser)


def adviser_of(compiled: Callable[[], Compilation], theirs: Record | None = None) -> Adviser:
    """`compiled` gives xlab's compilation, which for one of XLA's records is its second opinion."""

    def program() -> Program:
        ours = compiled()
        if ours.failure:
            raise InvalidInputError(
                f"advice needs a whole compilation by xlab, which stopped: {ours.failure}"
            )
        spelling = spelling_for(ours._record.module)
        return Program(ours, ours.options, ours._context.target, ours._experiment, theirs, spelling)

    adviser: Adviser = Adviser(program, lambda experiment: _measure(adviser.program, experiment))
    return adviser


def _measure(program: Program, experiment: Experiment) -> Measurement:
    before: Any = program.compile(experiment.control) if experiment.control else program.compiled
    sides = before, experiment.variant
    profiles = [each.profile() for each in sides]
    card = profiles[0].card + " (without collectives)" * any(each.is_alone for each in profiles)
    found = Measurement(card, Pair(*(each.program_us for each in profiles)), None)
    if sides[0]._record.module is sides[1]._record.module:
        return replace(found, problem="the change is an option of xlab's")
    if any(each.devices > 1 for each in profiles):
        return replace(found, problem="the program is sharded over several devices")
    if problem := timing.why_no_gpu():
        return replace(found, problem=problem)
    try:
        modules = (with_bound_written_out(each._record.module) for each in sides)
        return replace(found, xla=Pair(*map(time_under_xla, modules)))
    except Error as error:
        return replace(found, problem=str(error))
