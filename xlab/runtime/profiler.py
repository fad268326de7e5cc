"""The profiler: one run of the program, pausing at each kernel to time it on the data that it really gets."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any

import numpy as np

from xlab.errors import InvalidInputError
from xlab.hlo.shapes import Shape
from xlab.record.buffers import Slice
from xlab.record.executable import CopyThunk, DoneThunk, LaunchThunk
from xlab.record.kernels import Kernel
from xlab.record.profile import KernelTime, Profile
from xlab.runtime.executor import MAX_UNROLLED_LAUNCHES, Stretch, execute, fixed_launches
from xlab.runtime.gpu import GpuProgram, Run
from xlab.runtime.made_up import made_up_on_card
from xlab.runtime.partitions import Partition, run_alone, run_in_turn
from xlab.runtime.progress import progress
from xlab.runtime.stopwatch import SAMPLES, Stopwatch

#: On made-up inputs a loop may never end, so a run on them is given up after this many decisions.
MAX_DECISIONS_ON_MADE_UP_INPUTS = 20_000


def profile(program: GpuProgram, arrays: Sequence[Any] | None, target: str) -> Profile:
    with program.card.exclusively(program.executable.total_bytes):
        return _profile(program, arrays, target)


def profile_alone(
    program: GpuProgram, arguments: Sequence[Sequence[np.ndarray]] | None, target: str
) -> Profile:
    """The kernels of a partitioned program's first device, on a card that has no others to talk to.

    Given each device's `arguments`, all run in turn. On made-up inputs only the first does.
    """
    with program.card.exclusively(program.executable.total_bytes * len(arguments or [()])):
        return _profile_alone(program, arguments, target)


def made_up_outputs(program: GpuProgram) -> list[Any]:
    """The results for made-up inputs, which are the same for all programs with the same parameters."""
    with program.card.exclusively(program.executable.total_bytes):
        run = program.bind(_made_up_inputs(program), keep=())
        execute(program.program, _Counting(run, MAX_DECISIONS_ON_MADE_UP_INPUTS))
        return run.results()


def time_whole(run: Run, stopwatch: Stopwatch, decisions: float = math.inf) -> np.ndarray:
    """Samples of a whole run, in microseconds. It is given up after so many `decisions` on the host."""
    program, executable = run.program.program, run.program.executable
    donated = [(run.addresses[each], executable.allocations[each].size) for each in executable.donated]
    if (launches := fixed_launches(program)) is not None:
        return stopwatch.time(partial(run.enqueue, launches), donated)
    return stopwatch.time(lambda _: execute(program, _Counting(run, decisions)), donated, as_graph=False)


def _profile(program: GpuProgram, arrays: Sequence[Any] | None, target: str) -> Profile:
    run = program.bind(_made_up_inputs(program) if arrays is None else arrays)
    stopwatch = Stopwatch(program.card)
    # The whole program goes first, which also brings the card's clocks up.
    whole = time_whole(run, stopwatch, MAX_DECISIONS_ON_MADE_UP_INPUTS if arrays is None else math.inf)
    with progress("Profiling", total=len(program.kernels)) as bar:
        timing = _Timing(run, stopwatch, bar.update)
        execute(program.program, timing)
    return _report(program, timing, whole, target)


def _profile_alone(
    program: GpuProgram, arguments: Sequence[Sequence[np.ndarray]] | None, target: str
) -> Profile:
    runs = (
        [program.bind(_made_up_inputs(program))]
        if arguments is None
        else list(map(program.bind_apart, arguments))
    )
    stopwatch = Stopwatch(program.card)
    with progress("Profiling", total=len(program.kernels)) as bar:
        timing = _Timing(runs[0], stopwatch, bar.update)
        if arguments is None:
            collectives = run_alone(program.program, _Counting(timing, MAX_DECISIONS_ON_MADE_UP_INPUTS))
        else:
            collectives = run_in_turn(program.program, [timing, *runs[1:]])
    timing.calls.update(collectives)
    # With no collectives a loop could go another way, so the whole is timed as the launches that were made.
    launches = [thunk for each in timing.launched for thunk in each.launches]
    if len(launches) <= MAX_UNROLLED_LAUNCHES and all(each.is_captured for each in timing.launched):
        whole = stopwatch.time(partial(runs[0].enqueue, launches))
    else:
        whole = stopwatch.time(lambda _: execute(timing.launched, runs[0]), as_graph=False)
    return replace(_report(program, timing, whole, target), is_alone=True)


def _report(program: GpuProgram, timing: _Timing, whole: np.ndarray, target: str) -> Profile:
    partitioning = program.executable.partitioning
    return Profile(
        card=program.card.name,
        date=date.today().isoformat(),
        target=target,
        kernels=tuple(
            replace(
                _summary(kernel, timing.samples.get(number), timing.calls[number]),
                **program.card.footprint(program.functions.get(number, ())),
            )
            for number, kernel in enumerate(program.kernels)
        ),
        program_us=float(np.median(whole)),
        samples=SAMPLES,
        devices=partitioning.devices if partitioning else 1,
    )


def _summary(kernel: Kernel, samples: np.ndarray | None, calls: int) -> KernelTime:
    low, median, high = (0, None, 0) if samples is None else np.percentile(samples, (25, 50, 75)).tolist()
    return KernelTime(
        name=kernel.name,
        emitter=kernel.emitter,
        predicted_us=kernel.predicted_us,
        measured_us=median,
        spread_us=None if median is None else high - low,
        calls=calls,
        bytes_moved=kernel.plan.work.bytes_read + kernel.plan.work.bytes_written,
    )


class _Counting:
    """A run that gives up after `limit` decisions."""

    def __init__(self, run: Partition, limit: float) -> None:
        self._run, self._limit, self._decisions = run, limit, 0

    def launch(self, stretch: Stretch) -> None:
        self._run.launch(stretch)

    def store(self, slice: Slice, array: np.ndarray) -> None:
        self._run.store(slice, array)

    def fetch(self, slice: Slice, shape: Shape) -> np.ndarray:
        self._decisions += 1
        if self._decisions > self._limit:
            raise InvalidInputError(
                f"on made-up inputs a loop was still going after {self._limit:,} trips; pass real arguments"
            )
        return self._run.fetch(slice, shape)


class _Timing:
    """A run that times each kernel just before its first launch."""

    def __init__(self, run: Run, stopwatch: Stopwatch, on_timed: Callable[[], object]) -> None:
        self._run, self._stopwatch, self._on_timed = run, stopwatch, on_timed
        self.samples: dict[int, np.ndarray] = {}
        self.calls: Counter[int] = Counter()
        self.launched: list[Stretch] = []

    def store(self, slice: Slice, array: np.ndarray) -> None:
        self._run.store(slice, array)

    def fetch(self, slice: Slice, shape: Shape) -> np.ndarray:
        return self._run.fetch(slice, shape)

    def launch(self, stretch: Stretch) -> None:
        launches = [each for each in stretch.launches if not isinstance(each, DoneThunk)]
        self.calls.update(thunk.kernel for thunk in launches)
        self.launched.append(stretch)
        if all(thunk.kernel in self.samples for thunk in launches):
            self._run.launch(stretch)
            return
        for thunk in launches:
            if thunk.kernel not in self.samples:
                work = partial(self._run.enqueue, [thunk])
                restore = self._updated_in_place(thunk)
                self.samples[thunk.kernel] = self._stopwatch.time(work, restore, stretch.is_captured)
                self._on_timed()
            self._run.enqueue([thunk], self._run.stream)

    def _updated_in_place(self, thunk: LaunchThunk) -> list[tuple[int, int]]:
        if isinstance(thunk, CopyThunk | DoneThunk):
            return []
        slices = (
            thunk.arguments[operand] for _, operand in self._run.program.kernels[thunk.kernel].plan.in_place
        )
        return [(self._run.address(each), each.size) for each in slices]


def _made_up_inputs(program: GpuProgram) -> list[Any]:
    return made_up_on_card(
        program.card, (leaf for each in program.executable.parameters for leaf in each.leaves)
    )
