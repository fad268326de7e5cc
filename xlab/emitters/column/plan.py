"""Plans for the column emitter: neighbouring threads hold neighbouring results, and walk down the rows.

A warp then reads a run of one row at a time, which lies together in memory. If the columns are too few to
fill the card, several blocks share each, and a second launch folds their partial results. That launch is a
column reduction too, so the same arrangement finishes every reduction that was split across blocks.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

from xlab.analysis.affine import Expr
from xlab.analysis.indexing_map import IndexingMap
from xlab.analysis.uniform import find_uniform
from xlab.cost.accesses import Accesses, varies_within_vector, vector_width
from xlab.cost.graph import Region
from xlab.cost.hardware import REGISTER_BYTES, WARP, aligned
from xlab.cost.model import LOADS_IN_FLIGHT, add_work, predict_us
from xlab.cost.targets import Target
from xlab.cost.work import Traversal, Warp, count_work
from xlab.emitters.reductions import Domain, hero_slots, value_bytes
from xlab.hlo.sizes import ceil_div, power_of_two
from xlab.hlo.tuning import Tuning
from xlab.record.plans import Launch, Plan, Work

THREADS = 256
#: A thread's registers, and the bytes of them that its accumulators may take. `tuning/constants.py` measures
#: the first.
REGISTERS, ACCUMULATOR_BYTES = 48, 128
#: A thread reads enough rows at once to have this many bytes on their way, but no more rows than this.
BYTES_IN_FLIGHT, MAX_UNROLL = 32, 16
#: One thread takes a whole run of results this short, such as x, y and z, and computes once what they share.
SHORT_RUN = 7
BLOCKS_PER_MULTIPROCESSOR = 4
#: That many fit if a thread holds at most the first number of registers, and two blocks up to the second.
LIGHTLY_HELD, HEAVILY_HELD = 32, 88
#: The least share of the blocks that would fill the card, for which the rows are divided evenly.
NEARLY = 0.95
#: With more parts than this, a finishing block is only so wide, to leave more threads for each column.
MANY_PARTS, NARROW_WIDTH = 64, 8


@dataclass(frozen=True, slots=True)
class Columns:
    """A block is `width` vectors by `height` rows of threads, and `parts` blocks share each column."""

    rows: int
    columns: int
    vector: int
    width: int
    height: int
    parts: int
    unroll: int
    launch: Launch

    @property
    def tiles(self) -> int:
        return ceil_div(self.columns // self.vector, self.width)


@dataclass(frozen=True, slots=True)
class Finish:
    """The launch that folds partial results, each value's lying in scratch as [parts, results]."""

    arrangement: Columns
    scratch_bytes: int
    work: Work
    predicted_us: float


@dataclass(frozen=True, slots=True, kw_only=True)
class ColumnPlan(Plan):
    domain: Domain
    arrangement: Columns
    finish: Finish | None


def plan_column(region: Region, domain: Domain, at: Accesses, minor_run: int, tuning: Tuning) -> ColumnPlan:
    rows, columns, target = domain.rows, domain.columns, region.target
    value_sizes = value_bytes(region, domain.column_heroes)
    vector = math.gcd(vector_width(region, rows * columns), minor_run)
    while vector > 1 and vector * sum(value_sizes) > ACCUMULATOR_BYTES:
        vector //= 2
    if minor_run <= SHORT_RUN and minor_run * sum(value_sizes) <= ACCUMULATOR_BYTES:
        vector = minor_run
    width = min(power_of_two(minor_run // vector), WARP)
    narrowest = min((x.leaves[0].element_type.bytes for x in region.inputs if x.elements >= rows), default=4)
    unroll = max(min(BYTES_IN_FLIGHT // (vector * narrowest), MAX_UNROLL), LOADS_IN_FLIGHT)
    whole = _arrange("column", rows, columns, vector, width, value_sizes, tuning.threads or THREADS)
    held, resident = _held_registers(region, domain, at, vector), BLOCKS_PER_MULTIPROCESSOR
    limited = None  # The blocks that the assembler must leave registers for.
    if held > LIGHTLY_HELD and whole.tiles < target.multiprocessors and not tuning.threads:
        # Left alone, the assembler would take so many registers that a second block no longer fits.
        limited = resident = 2 if held <= HEAVILY_HELD else 1
        unroll //= 2 if resident == 2 and held > 2 * LIGHTLY_HELD else 1
    if _folds_in_trees(region, domain) and not tuning.threads:
        # The arithmetic between one trip's loads and the next's is long, so more must be on their way. It
        # would also take registers until fewer blocks fit than the parts are cut for.
        unroll = max(min(2 * BYTES_IN_FLIGHT // (vector * narrowest), 2 * LOADS_IN_FLIGHT), unroll)
        limited = resident
    if domain.streamed and not tuning.threads:
        # Left alone, the assembler would spare registers by keeping fewer of the loads in flight.
        limited = resident
    unroll = tuning.steps or unroll
    traversal = _traversal(domain.row, domain.column, domain.result, whole)
    work = count_work(region, at, traversal, hero_slots(region, domain))

    def priced(parts: int) -> tuple[float, int, Launch, Work, Finish | None]:
        launch = Launch(
            "column", whole.tiles * parts, whole.launch.threads, whole.launch.shared_bytes, limited
        )
        steps = ceil_div(rows, whole.height * parts * unroll)
        own = replace(work, serial_steps=work.serial_steps * steps)
        finish = plan_finish(parts, columns, value_sizes, target) if parts > 1 else None
        us = predict_us(launch, own, target, REGISTERS) + (finish.predicted_us if finish else 0)
        return us, parts, launch, own, finish

    if tuning.parts:
        choices = [min(tuning.parts, ceil_div(rows, whole.height))]
    else:
        trips = rows // (whole.height * unroll)
        most = min(target.multiprocessors * resident // whole.tiles, trips)
        # Rows that are left over take a trip of their own, so a few blocks fewer may be sooner done.
        most = next((x for x in range(most, int(most * NEARLY), -1) if trips % x == 0), most)
        choices = [1, most] if most > 1 else [1]
    us, parts, launch, own, finish = min(map(priced, choices))
    return ColumnPlan(
        emitter="column",
        space=(("rows", rows), ("columns", columns)),
        launches=(launch, finish.arrangement.launch) if finish else (launch,),
        work=add_work(own, finish.work) if finish else own,
        predicted_us=us,
        vector=vector,
        registers=REGISTERS,
        heroes=domain.heroes,
        scratch_bytes=finish.scratch_bytes if finish else 0,
        domain=domain,
        arrangement=Columns(rows, columns, vector, whole.width, whole.height, parts, unroll, launch),
        finish=finish,
    )


@lru_cache(maxsize=1 << 10)
def plan_finish(parts: int, results: int, value_sizes: tuple[int, ...], target: Target) -> Finish:
    width = min(power_of_two(results), WARP if parts <= MANY_PARTS else NARROW_WIDTH)
    arrangement = _arrange("finish", parts, results, 1, width, value_sizes, THREADS)
    each_thread = ceil_div(parts, arrangement.height)
    arrangement = replace(
        arrangement, unroll=min(each_thread, max(MAX_UNROLL // len(value_sizes), LOADS_IN_FLIGHT))
    )
    scratch = sum(aligned(parts * results * each) for each in value_sizes)
    steps = ceil_div(parts, arrangement.height * arrangement.unroll)
    work = Work(scratch, scratch, operations=2 * parts * results * len(value_sizes), serial_steps=steps)
    # The partial results were only just written, so the L2 cache still has them.
    warm = replace(work, bytes_read=0, bytes_written=0, cached_bytes=scratch, serial_steps=steps + 1)
    return Finish(arrangement, scratch, work, predict_us(arrangement.launch, warm, target))


@lru_cache(maxsize=1 << 8)
def _traversal(row: Expr, column: Expr, result: Expr, block: Columns) -> Traversal:
    vector, across = block.vector, min(block.width, WARP)

    def evaluations(each: IndexingMap) -> float:
        down = block.rows if each.depends_on(row) else block.height
        return down * (block.columns // (1 if varies_within_vector(each, column, vector) else vector))

    def warp(each: IndexingMap) -> Warp:
        if each.depends_on(result):  # It is read after the reduction, for a final output.
            return ((result, WARP),)
        return (column, across * vector), (row, WARP // across)

    return Traversal(evaluations, warp, vector)


def _held_registers(region: Region, domain: Domain, at: Accesses, vector: int) -> int:
    """A thread's accumulators, one row's loads, and what is the same for all rows, such as a norm's scale."""
    held = sum(max(each, REGISTER_BYTES) for each in value_bytes(region, domain.column_heroes))
    for node in region.inputs:
        size = node.leaves[0].element_type.bytes
        for each in at[node.id]:
            if each.depends_on(domain.column):
                held += size if each.depends_on(domain.row) else max(size, REGISTER_BYTES)
    return vector * held // REGISTER_BYTES


def _folds_in_trees(region: Region, domain: Domain) -> bool:
    graph = region.graph
    heroes = (graph[each.id].instruction for each in domain.column_heroes)
    return any(find_uniform(graph.computations, graph.computation, each).operands for each in heroes)


@lru_cache(maxsize=1 << 10)
def _arrange(
    name: str, rows: int, columns: int, vector: int, width: int, value_sizes: tuple[int, ...], threads: int
) -> Columns:
    """A block at least `width` threads wide, and wider where there are too few rows to make it tall."""
    height = min(threads // width, power_of_two(rows / LOADS_IN_FLIGHT))
    width = max(min(threads // height, power_of_two(columns // vector)), WARP // height, 1)
    shared = sum(aligned(width * height * vector * each) for each in value_sizes) if height > 1 else 0
    launch = Launch(name, ceil_div(columns // vector, width), width * height, shared)
    return Columns(rows, columns, vector, width, height, 1, LOADS_IN_FLIGHT, launch)
