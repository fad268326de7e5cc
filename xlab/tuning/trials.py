"""The autotuner's `measure`: time the candidates for one kernel on the GPU, and check their outputs.

Each candidate is a module of that kernel alone, and all get the same made-up inputs. Their outputs are
compared with the first candidate's where they lie, by a small program that xlab compiles like any other.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from xlab.cost.targets import Target
from xlab.errors import Error
from xlab.hlo.module import Module
from xlab.hlo.parser import parse
from xlab.hlo.shapes import Shape
from xlab.hlo.types import F64
from xlab.options import Options
from xlab.passes.context import Context
from xlab.passes.driver import run_pipeline
from xlab.passes.memory.buffer_assignment import assign_buffers
from xlab.passes.pipeline import PIPELINE
from xlab.record.autotuning import Timing
from xlab.record.plans import Plan
from xlab.runtime.bisection import default_tolerance
from xlab.runtime.card import Card, attached_card, why_no_gpu
from xlab.runtime.executor import execute
from xlab.runtime.made_up import made_up_on_card
from xlab.runtime.profiler import time_whole
from xlab.runtime.progress import progress
from xlab.runtime.runner import Runner
from xlab.runtime.stopwatch import Stopwatch
from xlab.runtime.thunks import emit_thunks

#: Times modules of one kernel each, and checks their outputs against the first's. It names the card too.
Measure = Callable[[Sequence[Module], Context], tuple[str, list[Timing]]]

#: What `difference` computes, as a program, so that large outputs need not leave the card.
_DIFFERENCE = """HloModule difference
add {{
  a = {real}[] parameter(0)
  b = {real}[] parameter(1)
  ROOT r = {real}[] add(a, b)
}}
maximum {{
  a = {real}[] parameter(0)
  b = {real}[] parameter(1)
  ROOT r = {real}[] maximum(a, b)
}}
ENTRY main {{
  got = {type}[{n}] parameter(0)
  wanted = {type}[{n}] parameter(1)
  zero = {real}[] constant(0)
  zeros = {real}[{n}] broadcast(zero), dimensions={{}}
  share = {real}[] constant({share})
  shares = {real}[{n}] broadcast(share), dimensions={{}}
  x = {real}[{n}] convert(got)
  y = {real}[{n}] convert(wanted)
  finite = pred[{n}] is-finite(y)
  magnitude = {real}[{n}] abs(y)
  size = {real}[{n}] select(finite, magnitude, zeros)
  parts = {real}[{n}] multiply(size, shares)
  mean = {real}[] reduce(parts, zero), dimensions={{0}}, to_apply=add
  means = {real}[{n}] broadcast(mean), dimensions={{}}
  scale = {real}[{n}] add(size, means)
  signed = {real}[{n}] subtract(x, y)
  distance = {real}[{n}] abs(signed)
  relative = {real}[{n}] divide(distance, scale)
  infinite = {real}[{n}] divide(shares, zeros)
  x_nan = pred[{n}] compare(x, x), direction=NE
  y_nan = pred[{n}] compare(y, y), direction=NE
  nans = pred[{n}] and(x_nan, y_nan)
  equal = pred[{n}] compare(got, wanted), direction=EQ
  same = pred[{n}] or(equal, nans)
  errors = {real}[{n}] select(same, zeros, {error})
  ROOT worst = {real}[] reduce(errors, zero), dimensions={{0}}, to_apply=maximum
}}"""


def measure_for(target: Target) -> Measure | None:
    """None unless the attached card is the one that `target` describes."""
    is_attached = not why_no_gpu() and attached_card("autotuning").target.device == target.device
    return _measure if is_attached else None


def _measure(candidates: Sequence[Module], context: Context) -> tuple[str, list[Timing]]:
    card, timings = attached_card("autotuning"), list[Timing]()
    runners = [load_kernel(each, context) for each in candidates]
    try:
        with card.exclusively(runners[0].executable.total_bytes):
            bench = Bench(card, candidates[0], runners[0], context.target)
    except Error as error:
        return card.name, [Timing(problem=f"the untuned kernel did not run: {error}")] * len(candidates)
    for runner in progress("Autotuning", runners):
        try:
            with card.exclusively(runner.executable.total_bytes):
                timings.append(bench.time(runner))
        except Error as error:
            timings.append(Timing(problem=f"it did not run: {error}"))
    return card.name, timings


class Bench:
    def __init__(self, card: Card, kernel: Module, untuned: Runner, target: Target) -> None:
        self._card, self._kernel, self._target = card, kernel, target
        self._inputs = made_up_on_card(card, (each.array for each in kernel.entry.parameters))
        self._stopwatch = Stopwatch(card)
        self._wanted = self._run(untuned)[1]  # This also brings the card's clocks up.

    def time(self, runner: Runner) -> Timing:
        samples, outputs = self._run(runner)
        low, median, high = np.percentile(samples, (25, 50, 75)).tolist()
        worst = max(
            difference(*each, self._target)
            for each in zip(outputs, self._wanted, self._kernel.entry.root.shape.leaves, strict=True)
        )
        is_close = worst <= default_tolerance(self._kernel)
        return Timing(
            measured_us=median,
            spread_us=high - low,
            difference=worst if math.isfinite(worst) else None,
            problem=None if is_close else "its outputs differ from the untuned kernel's",
        )

    def _run(self, runner: Runner) -> tuple[np.ndarray, list[Any]]:
        program = runner.on_gpu("autotuning")
        run = program.bind(self._inputs)
        samples = time_whole(run, self._stopwatch)
        # Otherwise an element that is never written could hold the last candidate's right answer.
        for address, allocation in zip(run.addresses, runner.executable.allocations, strict=True):
            if allocation.role in ("output", "scratch") and allocation.size:
                self._card.cuda.runtime.memsetAsync(address, 0xFF, allocation.size, run.stream.ptr)
        execute(program.program, run)
        return samples, run.results()


def load_kernel(kernel: Module, context: Context) -> Runner:
    """A module of one kernel as it stands, with no pass run on it. What it updates in place is donated."""
    plan = context.plans.of(kernel, kernel.entry, kernel.entry.root)
    assert isinstance(plan, Plan)
    options = Options(
        strict_math=context.options.strict_math,
        enable_fast_min_max=context.options.enable_fast_min_max,
        donate_argnums=tuple(operand for _, operand in plan.in_place),
    )
    return runner_of(kernel, replace(context, options=options))


def difference(got: Any, wanted: Any, shape: Shape, target: Target) -> float:
    """The largest |got − wanted| / (|wanted| + mean |wanted|). Integers, NaN and infinities must match."""
    if not shape.elements:
        return 0.0
    runner = _comparison(shape.with_sizes([shape.elements]), target)
    (worst,) = runner.run([got.reshape(-1), wanted.reshape(-1)], "simulator" if why_no_gpu() else "gpu")
    return math.inf if math.isnan(value := float(worst)) else value


@lru_cache(64)
def _comparison(shape: Shape, target: Target) -> Runner:
    element_type = shape.element_type
    text = _DIFFERENCE.format(
        type=element_type,
        real="f64" if element_type is F64 else "f32",
        n=shape.elements,
        share=1 / shape.elements,
        error="relative" if element_type.is_float else "infinite",
    )
    context = Context(Options(strict_math=True), target)
    return runner_of(compiled(text, context), context)


def compiled(text: str, context: Context) -> Module:
    """What the pipeline makes of some HLO."""
    steps, failure = run_pipeline(PIPELINE, parse(text), context)
    if failure:
        raise failure
    return steps[-1].after


def runner_of(module: Module, context: Context) -> Runner:
    """A module that has been through the pipeline, or needs none of it."""
    kernels, executable = emit_thunks(module, assign_buffers(module, context), context)
    if isinstance(executable, Error):
        raise executable
    return Runner(executable, kernels)
