"""Put kernels between each collective's start and its done, so that the links and the card work at once.

    s = all-reduce-start(dw)            s = all-reduce-start(dw)
    r = all-reduce-done(s)        ->    dx = dot(dy, w)            # runs while dw is summed
    dx = dot(dy, w)                     r = all-reduce-done(s)

The schedule so far keeps memory low, so it is followed, with two exceptions. Where it would wait for a
collective, a later kernel is moved up to fill the wait. And where the links would lie idle although a
collective is *due*, that is started early, with the kernels that only serve it. Either keeps arrays alive for
longer. So the pass tries this with no more memory, then with more, up to `Options.memory_limit` or the card's
size, and takes more only where that is faster. No collective is left running across a loop or a branch.

Times are the predicted ones, or those of `Options.fdo_profile` for the kernels and collectives that it names.

XLA's counterparts are LatencyHidingScheduler and ProfileGuidedLatencyEstimator.
"""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

from xlab.analysis.liveness import Liveness
from xlab.errors import did_you_mean
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Module
from xlab.hlo.sharding.asynchronous import is_start
from xlab.passes.context import Context
from xlab.passes.memory.buffer_assignment import assign_buffers
from xlab.passes.memory.plans import aliasing_and_plans
from xlab.passes.overlap.list_scheduler import Problem, Schedule
from xlab.record.plans import Plan
from xlab.record.wording import format_bytes, format_time, plural

#: A saving of this share of the time is not worth more memory.
_NEGLIGIBLE = 0.01
#: The shares of the spare memory that are offered in turn, if fragmentation puts a schedule over the limit.
_SHARES = (1, 0.5, 0.25, 0)


class _Choice(NamedTuple):
    problem: Problem
    schedule: Schedule


def hide_latency(editor: Editor, context: Context) -> None:
    module = editor.module
    aliasing, plans = aliasing_and_plans(module, context)
    liveness, times = Liveness(aliasing), _times(module, plans, dict(context.options.fdo_profile))
    problems = [
        Problem(each, aliasing, liveness, plans, times)
        for each in aliasing.computations
        if any(map(is_start, each))
    ]
    needed = assign_buffers(module, context).total_bytes
    limit = max(context.options.memory_limit or context.target.memory_bytes, needed)
    for share in _SHARES:
        choices = [_Choice(each, _best(each, (limit - needed) * share)) for each in problems]
        trial = Editor(module)
        for problem, schedule in choices:
            trial.reorder(problem.computation.name, schedule.order)
        if assign_buffers(trial.finish(), context).total_bytes <= limit:
            for each in choices:
                _carry_out(editor, each, bool(context.options.fdo_profile))
            return
    reason = Reason("nothing overlaps, as that would need more than {limit}", limit=format_bytes(limit))
    editor.log("no_memory_to_overlap", reason)


def _best(problem: Problem, spare_bytes: float) -> Schedule:
    """Of the fastest schedules within ever more memory, the first that none beats by much."""
    found = [problem.as_it_is]
    extra = 0.0
    while not found[-1].is_unhindered:
        found.append(problem.schedule(min(extra, spare_bytes)))
        if extra >= spare_bytes:
            break
        extra = max(2 * extra, problem.largest_transfer, problem.as_it_is.peak_bytes / 16)
    fastest = min(each.time_us for each in found)
    good = [each for each in found if each.time_us <= fastest * (1 + _NEGLIGIBLE)]
    return min(good, key=lambda each: (each.peak_bytes, each.time_us))


def _carry_out(editor: Editor, choice: _Choice, is_profiled: bool) -> None:
    (problem, schedule), before = choice, choice.problem.as_it_is
    if schedule is not before:
        editor.reorder(problem.computation.name, schedule.order)
        reason = Reason(
            "{computation} waits {after} for its collectives instead of {before}, {source}, and keeps up to "
            "{peak} alive instead of {peak_before}",
            computation=problem.computation.name,
            after=format_time(schedule.exposed_us),
            before=format_time(before.exposed_us),
            source="by the profile's times and predictions for the rest" if is_profiled else "as predicted",
            peak=format_bytes(schedule.peak_bytes),
            peak_before=format_bytes(before.peak_bytes),
        )
        editor.log("hide_latency", reason)


def _times(module: Module, plans: Mapping[int, Plan], measured: Mapping[str, float]) -> dict[int, float]:
    names = {each.name: each.id for each in module.instructions() if each.id in plans}
    if unknown := [name for name in measured if name not in names]:
        warnings.warn(
            f"fdo_profile has times for {plural(len(unknown), 'kernel')} that this compilation lacks, such "
            f"as '{unknown[0]}', so it may be of another program.{did_you_mean(unknown[0], names)}",
            stacklevel=1,
        )
    return {id: measured.get(name, plans[id].predicted_us) for name, id in names.items()}
