"""What both families of schedules decide alike: how deep a step is, and into how many parts K is split."""

import re
from collections.abc import Iterator, Sequence

from xlab.cost.hardware import LINE_BYTES
from xlab.cost.targets import Target
from xlab.emitters.matmul.problem import Problem
from xlab.hlo.sizes import ceil_div, power_of_two
from xlab.hlo.tuning import Tuning
from xlab.tiles.schedule import INSTRUCTION_BYTES

MAX_STAGES = 8
#: Each part of a split K keeps at least so many steps, or two if the results are few.
MIN_STEPS, MAX_PARTS = 4, 512


def usual_depth(problem: Problem) -> int:
    """A line of memory's worth, or less if that covers all of K."""
    size = problem.arithmetic.factor.bytes
    return max(min(LINE_BYTES // size, power_of_two(problem.k)), INSTRUCTION_BYTES // size)


def wished_tile(tuning: Tuning) -> tuple[int, ...] | None:
    sizes = re.fullmatch(r"([1-9]\d{0,3})x([1-9]\d{0,3})x([1-9]\d{0,3})", tuning.tile or "")
    return tuple(map(int, sizes.groups())) if sizes else None


def splits(
    problem: Problem, target: Target, tuning: Tuning, m: int, n: int, k: int, blocks_each: Sequence[int]
) -> Iterator[tuple[int, int]]:
    """Numbers of parts, each with its steps: one, and enough for `blocks_each` on every multiprocessor."""
    tiles, all_steps = problem.tiles(m, n), ceil_div(problem.k, k)
    if problem.ragged:
        yield 1, all_steps
        return
    mosts = {all_steps // MIN_STEPS, all_steps // (2 if problem.has_few_results else MIN_STEPS)}
    filling = {min(target.multiprocessors * each // tiles, most) for each in blocks_each for most in mosts}
    wishes = [max(tuning.parts, 1)] if tuning.parts else (filling | {1}) - {0}
    for steps in sorted({ceil_div(all_steps, min(each, MAX_PARTS)) for each in wishes}, reverse=True):
        yield ceil_div(all_steps, steps), steps
