"""How a specialized block divides its shared memory: among the operands, the results and the side inputs.

A *side input* is an array of the result's size that the epilogue reads, such as a residual. In the
accumulator's layout a thread would read it two elements at a time, and wait for each. So either the product
goes through shared memory to threads that take whole vectors, or the copy engine fetches the side inputs too.
"""

import math
from collections.abc import Iterator

from xlab.cost.hardware import LINE_BYTES, REGISTER_BYTES, SECTOR_BYTES
from xlab.cost.model import RESERVED_SHARED_BYTES
from xlab.cost.targets import Target
from xlab.emitters.matmul.problem import Problem, Runs
from xlab.emitters.matmul.sizing import MAX_STAGES
from xlab.hlo.sizes import round_up
from xlab.hlo.tuning import Tuning
from xlab.tiles.layouts import MMA_ROWS, Swizzled
from xlab.tiles.program import MBARRIER_BYTES
from xlab.tiles.schedule import Schedule

#: A full and an empty mbarrier for each stage of the operands and of the side inputs, and those of ping-pong.
_MBARRIERS = round_up((4 * MAX_STAGES + 4) * MBARRIER_BYTES, LINE_BYTES)
#: 128 KB of them. Kernels with half as many again take up to four times as long.
_CACHED_INSTRUCTIONS = 8192


def box_fits(runs: Runs | None, lines: int, along: int, size: int) -> bool:
    """Whether the copy engine can move a tile of so many lines, a panel at a time."""
    line_bytes = Swizzled.widest(along * size).line_bytes
    return (
        runs is not None
        and line_bytes >= SECTOR_BYTES
        and not runs[0] % lines
        and not runs[1] * size % line_bytes
    )


def with_rings(
    problem: Problem, target: Target, tuning: Tuning, schedule: Schedule, spare_registers: int
) -> Iterator[Schedule]:
    """The schedule with each epilogue that is worth pricing, and as many stages as that leaves room for."""
    rings, result = _Rings(problem, target, tuning, schedule), problem.result
    if schedule.split_k > 1 or tuning.epilogue == "registers":
        yield from rings.from_registers()
        return
    # What the copy engine cannot fetch is left to the threads, which is only bearable if it is little.
    may = tuning.epilogue == "engine" if tuning.epilogue else result.bytes_read - sum(result.side_sizes) < 1
    engine = rings.by_the_engine() if may else ()
    yield from (found := [x for x in engine if _can_unroll(problem, x, spare_registers)])
    # In ping-pong the threads' slower way is hidden, and it keeps a long epilogue's code and registers few.
    if not found or ((result.side_sizes or schedule.consumers > 1) and not tuning.epilogue):
        yield from rings.by_threads()


def shared_bytes(problem: Problem, schedule: Schedule) -> int:
    result = problem.result
    staged = {"registers": 0, "shared": result.size, "engine": sum(result.output_sizes)}[schedule.epilogue]
    each_element = schedule.chunk_stages * staged + schedule.side_stages * sum(result.side_sizes)
    chunks = schedule.size(schedule.rows) * schedule.chunk * each_element
    return schedule.stages * _stage_bytes(problem, schedule) + chunks + _MBARRIERS


def _can_unroll(problem: Problem, schedule: Schedule, spare_registers: int) -> bool:
    """In the accumulator's layout the epilogue is written out for every sum.

    A lone output takes the place of its sums, but several are all computed before the first can leave. And
    the code must stay in the instruction cache, beside the steps that another consumer is at.
    """
    result, threads = problem.result, schedule.multiplying_threads
    held = sum(result.output_sizes) + sum(result.side_sizes) if result.output_sizes[1:] else 0
    registers = schedule.size(schedule.rows) * schedule.chunk * held // (threads * REGISTER_BYTES)
    instructions = schedule.m * schedule.n / threads * problem.work.operations / problem.results
    is_cached = schedule.consumers == 1 or instructions <= _CACHED_INSTRUCTIONS
    return registers <= spare_registers and is_cached


def _stage_bytes(problem: Problem, schedule: Schedule) -> int:
    a, b = problem.operands
    return (a.size * schedule.m + b.size * schedule.n) * schedule.k


class _Rings:
    def __init__(self, problem: Problem, target: Target, tuning: Tuning, schedule: Schedule) -> None:
        self.problem, self.schedule, self.result = problem, schedule, problem.result
        self.most = min(tuning.stages or MAX_STAGES, MAX_STAGES)
        reserved = RESERVED_SHARED_BYTES
        self.room = (target.shared_bytes_per_block + reserved) // schedule.resident - reserved
        self.columns = schedule.size(schedule.columns)
        #: A chunk's columns: a line of memory's worth.
        widest = max(*self.result.output_sizes, *self.result.side_sizes, 2)
        self.line = math.gcd(self.columns, LINE_BYTES // widest)

    def from_registers(self) -> Iterator[Schedule]:
        yield from self.deepest(self.schedule.but(epilogue="registers"))

    def by_threads(self) -> Iterator[Schedule]:
        """Threads take one chunk at a time, so it is as large as can be."""
        for least in self.deepest(self.schedule.but(epilogue="shared", chunk=self.line)):
            chunks = (x for x in range(self.columns, 0, -self.line) if self.columns % x == 0)
            yield self.first(least.but(chunk=x) for x in chunks)

    def by_the_engine(self) -> Iterator[Schedule]:
        """Room for one chunk of the side inputs leaves most to the operands. Room for all spares a wait.

        In ping-pong that wait would hold up the other consumer's operands.
        """
        if not self.result.side_sizes:
            yield from map(self.filled, self.with_chunks(self.line, 0))
            return
        for is_whole in (False, True) if self.schedule.consumers == 1 else (True,):
            tried = (
                each
                for chunk in (self.line, self.line // 2)
                for each in self.with_chunks(chunk, min(self.columns // chunk if is_whole else 1, MAX_STAGES))
                if self.schedule.consumers == 1 or each.side_stages * chunk == self.columns
            )
            if best := max(tried, key=lambda each: each.stages, default=None):
                yield self.filled(best)

    def with_chunks(self, chunk: int, side_stages: int) -> Iterator[Schedule]:
        x, result = self.schedule, self.result
        tile = (x.m, chunk) if x.rows == "m" else (chunk, x.n)
        sizes = (*result.output_sizes, *result.side_sizes)
        if chunk % MMA_ROWS == 0 and all(box_fits(result.runs, *tile, size) for size in sizes):
            yield from self.deepest(x.but(epilogue="engine", chunk=chunk, side_stages=side_stages))

    def deepest(self, schedule: Schedule) -> Iterator[Schedule]:
        """With as many stages of operands as fit, if two do."""
        left = self.room - shared_bytes(self.problem, schedule.but(stages=0))
        if (stages := min(left // _stage_bytes(self.problem, schedule), self.most)) >= 2:
            yield schedule.but(stages=stages)

    def filled(self, schedule: Schedule) -> Schedule:
        """What room is left goes to more chunks of the side inputs, and then of the results."""
        chunks = self.columns // schedule.chunk
        if schedule.side_stages:
            counts = range(min(chunks, MAX_STAGES), 0, -1)
            schedule = self.first(schedule.but(side_stages=x) for x in counts)
        return self.first(schedule.but(chunk_stages=x) for x in range(chunks, 0, -1))

    def first(self, schedules: Iterator[Schedule]) -> Schedule:
        """The first that fits."""
        return next(each for each in schedules if shared_bytes(self.problem, each) <= self.room)
