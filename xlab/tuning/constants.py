"""Measure the performance model's fitted constants, and print each beside the value in the source.

    python -m xlab.tuning.constants [PART OF A NAME ...]

`calibrate` measures what differs between cards. This measures the rest, which belongs to the kernels that
xlab writes, so run it on an idle H100 after changing an emitter or the model. It changes no file.

`probes.py` lists the constants, each with the microbenchmarks whose time depends on it. Each of those is one
kernel, and is timed once. The constant is then moved until the model's own predictions are nearest to the
times, so no formula is written twice. A value that would change a kernel's launch is never taken, since
another kernel was timed. Constants are fitted in order, and each keeps its new value for those after it.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np

from xlab.cost.targets import Target
from xlab.emitters.planner import plan_alone
from xlab.errors import Error, InternalError
from xlab.hlo.editor import Editor
from xlab.passes.context import Context
from xlab.record.plans import Plan
from xlab.runtime.card import Card, attached_card
from xlab.runtime.made_up import made_up_on_card
from xlab.runtime.profiler import time_whole
from xlab.runtime.stopwatch import Stopwatch
from xlab.tuning.calibration import measure_card
from xlab.tuning.probes import FITS, Constant, Fit, Probe
from xlab.tuning.trials import compiled, runner_of

#: The factors by which a constant is moved, each for as long as that helps, and how far it may go in all.
_STEPS, _REACH = (2, 1.4, 1.15, 1.05), 16


class Measurement(NamedTuple):
    """Its fields are named as those of the plan that predicts them."""

    predicted_us: float
    registers: int | None


class Microbenchmark:
    """A probe, compiled to its one kernel."""

    def __init__(self, probe: Probe, target: Target) -> None:
        context = Context(probe.options, target)
        module = compiled(probe.text, context)
        editor, kernels = Editor(module), runner_of(module, context).kernels
        if (found := [each.emitter for each in kernels]) != [probe.emitter]:
            raise InternalError(f"a probe must compile to one {probe.emitter} kernel, and gives {found}")
        untuned = kernels[0].instruction
        editor.update(untuned, marks=replace(untuned.marks, tuning=probe.tuning, insists=True))
        self.runner = runner_of(editor.finish(), context)
        self._target, self._tuning = target, probe.tuning
        (self.kernel,) = self.runner.kernels

    def error(self, quantity: str, measured: Measurement) -> float:
        """The logarithm of the prediction over the measurement."""
        module, timed = self.kernel.module, self.kernel.plan
        target = replace(self._target)  # A copy, since caches keyed by it hold prices from other values.
        plan = plan_alone(module.computations, module.entry, self.kernel.instruction, target, self._tuning)
        if not isinstance(plan, Plan) or (plan.emitter, plan.launches) != (timed.emitter, timed.launches):
            return math.inf
        return math.log(getattr(plan, quantity) / max(getattr(measured, quantity), 1e-3))


Measurements = dict[Microbenchmark, Measurement]


class Result(NamedTuple):
    """The errors are the fit's, as the root mean square of its probes' logarithmic errors.

    `sensitivity` is how far that error moves for a constant that is off by half. Trust no fit where it is
    small.
    """

    constant: Constant
    current: float
    measured: float
    error_before: float
    error_after: float
    sensitivity: float


def fit_constants(fit: Fit, measured: Measurements) -> list[Result]:
    """Set the fit's constants to the values that best predict what was measured."""

    def error() -> float:
        return math.sqrt(np.mean([each.error(fit.quantity, x) ** 2 for each, x in measured.items()]))

    current = {each: each.get() for each in fit.constants}
    least = before = error()
    for step in _STEPS:
        moves = [(constant, factor) for constant in fit.constants for factor in (step, 1 / step)]
        untried = list(moves)
        while untried:
            constant, factor = move = untried.pop(0)
            old = constant.get()
            constant.set(round(old * factor) if fit.quantity == "registers" else old * factor)
            if 1 / _REACH <= constant.get() / current[constant] <= _REACH and (new := error()) < least - 1e-4:
                least, untried = new, [move, *(each for each in moves if each[0] is not constant)]
            else:
                constant.set(old)

    def sensitivity(constant: Constant) -> float:
        with restoring([constant]):
            constant.set(constant.get() * 1.5)
            return error() - least

    return [Result(each, x, each.get(), before, least, sensitivity(each)) for each, x in current.items()]


def fit_all(
    fits: Sequence[Fit], target: Target, measure: Callable[[list[Microbenchmark]], Measurements]
) -> Iterator[Result]:
    probes = {
        probe: Microbenchmark(probe, target) for probe in dict.fromkeys(x for fit in fits for x in fit.probes)
    }
    measured = measure(list(probes.values()))
    with restoring([constant for fit in fits for constant in fit.constants]):
        for fit in fits:
            if own := {
                probes[each]: measured[probes[each]] for each in fit.probes if probes[each] in measured
            }:
                yield from fit_constants(fit, own)


@contextmanager
def restoring(constants: Sequence[Constant]) -> Iterator[None]:
    values = [each.get() for each in constants]
    try:
        yield
    finally:
        for constant, value in zip(constants, values, strict=True):
            constant.set(value)


def measure_on(card: Card, microbenchmarks: list[Microbenchmark]) -> Measurements:
    """One that does not run on this card is reported, and left out."""
    stopwatch, measured = Stopwatch(card), {}
    for each in microbenchmarks:
        try:
            with card.exclusively(each.runner.executable.total_bytes):
                program, parameters = each.runner.on_gpu("measuring"), each.kernel.module.entry.parameters
                samples = time_whole(
                    program.bind(made_up_on_card(card, (x.array for x in parameters))), stopwatch
                )
                registers = card.footprint(program.functions.get(0, ())[:1])["registers"]
            measured[each] = Measurement(float(np.median(samples)), registers)
        except Error as error:
            print(f"{each.kernel.name} did not run: {error}", file=sys.stderr)
    return measured


def main(names: Sequence[str]) -> None:
    fits = [x for x in FITS if not names or any(name in str(each) for name in names for each in x.constants)]
    card = attached_card("measuring the model's constants")
    print(f"{card.name:<56}{'current':>10}{'measured':>10}   probes' error  sensitivity")
    with card.exclusively(0):
        stored, calibrated = card.target, measure_card(card)
        for field in fields(Target):
            current, measured = getattr(stored, field.name), getattr(calibrated, field.name)
            if field.type is float or field.name == "double_precision_slowdown":
                print(f"{f'Target.{field.name}':<56}{current:>10.3g}{measured:>10.3g}")
        target = stored if stored.calibrated else calibrated
        for each in fit_all(fits, target, lambda microbenchmarks: measure_on(card, microbenchmarks)):
            errors = f"{each.error_before:>4.0%} -> {each.error_after:>3.0%}{each.sensitivity:>14.0%}"
            print(f"{each.constant!s:<56}{each.current:>10.3g}{each.measured:>10.3g}   {errors}", flush=True)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except Error as error:
        sys.exit(str(error))
