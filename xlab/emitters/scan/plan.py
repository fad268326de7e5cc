"""Plans for the scan emitter: a group of threads walks a row in steps, carrying what it has folded so far."""

import math
from dataclasses import dataclass, replace

from xlab.analysis.affine import Expr, variable
from xlab.analysis.indexing import reduced_index
from xlab.analysis.indexing_map import IndexingMap, indexing_map
from xlab.cost.accesses import follow, in_order, vector_width
from xlab.cost.graph import Node, Region
from xlab.cost.hardware import MAX_BLOCK_THREADS, REGISTER_BYTES, WARP, aligned
from xlab.cost.model import ENOUGH_THREADS, LOADS_IN_FLIGHT, add_work, predict_us
from xlab.cost.targets import Target
from xlab.cost.work import Traversal, count_work
from xlab.hlo import ops
from xlab.hlo.sizes import ceil_div, power_of_two
from xlab.hlo.tuning import Tuning
from xlab.record.plans import Launch, Plan

#: The least threads in a block, and the group that the planner starts from.
MIN_BLOCK = 128
#: A thread's registers. `tuning/constants.py` measures them.
REGISTERS = 40
#: A thread that has a row to itself has this many of its elements in flight.
LONE_ELEMENTS = 32
#: A part of a row is usually at least this many trips of the group's loop.
MIN_TRIPS = 4
#: With so many rows side by side in memory, a warp's lanes take one each, and a group lies down the warps.
SIDE_BY_SIDE = 8
#: The warps of such a group where the rows are cut into parts, and the elements that a thread has in flight.
STACKED_WARPS, STACKED_ELEMENTS = 8, 16
#: From this many issue slots, a reducer is dearer than reading memory out of order.
DEAR_SLOTS = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class ScanPlan(Plan):
    """`index` leads from `row` and `column`, which counts in the scan's direction, to the scanned arrays.

    Rows too few to fill the GPU are cut into `parts` of `span` vectors, and a first launch totals each part.
    A group that `is_stacked` has one lane of each of the block's warps. If `in_runs`, the `unroll` vectors
    that a thread takes in a trip follow each other, so that the group exchanges totals only once for them.
    """

    row: Expr
    column: Expr
    index: IndexingMap
    group_size: int
    is_stacked: bool
    unroll: int
    in_runs: bool
    parts: int
    span: int


def plan_scan(region: Region, scan: Node, tuning: Tuning) -> ScanPlan:
    op, graph, target = scan.op, region.graph, region.target
    assert isinstance(op, ops.Scan)
    inputs = [graph[id] for id in scan.operands[: -op.num_carries]]
    carries = [graph[id] for id in scan.operands[-op.num_carries :]]
    sizes = inputs[0].sizes
    columns = sizes[op.dimension]
    rows = inputs[0].elements // columns
    row, column = variable("row", rows), variable("column", columns)
    along = columns - 1 - column if op.is_reverse else column
    index = indexing_map((), reduced_index(sizes, [op.dimension], row, along))
    at = follow(region, [(x, index) for x in inputs] + [(x, in_order(row, x)) for x in carries])

    side_by_side = math.prod(sizes[op.dimension + 1 :])
    vector = math.gcd(vector_width(region, rows * columns), columns) if side_by_side == 1 else 1
    vectors = columns // vector
    stacks = side_by_side >= SIDE_BY_SIDE and rows >= WARP // 2 and (tuning.threads or 1) <= WARP
    # Narrow floats are summed in f32.
    widths = [max(each.leaves[0].element_type.bytes, REGISTER_BYTES) for each in carries]
    streams = max(sum(each.elements >= rows * columns for each in region.inputs), 1)

    def plan(group_size: int, parts: int) -> ScanPlan:
        is_stacked = stacks and group_size > 1
        in_runs = is_stacked or (group_size > 1 and scan.slots >= DEAR_SLOTS)
        threads = group_size * WARP if is_stacked else max(group_size, MIN_BLOCK)
        if is_stacked or group_size == 1:
            in_flight = (STACKED_ELEMENTS if is_stacked else LONE_ELEMENTS) // (vector * streams)
        else:
            in_flight = LOADS_IN_FLIGHT
        unroll = min(tuning.steps or max(in_flight, LOADS_IN_FLIGHT), ceil_div(vectors, group_size))
        span = ceil_div(vectors, parts * group_size * unroll) * group_size * unroll
        parts = ceil_div(vectors, span)
        totals = threads if is_stacked else (1 if in_runs else unroll) * threads // WARP * (group_size > WARP)
        shared = sum(aligned(totals * each) for each in widths)
        launch = Launch("scan", ceil_div(rows, threads // group_size) * parts, threads, shared)

        along_row = 1 if is_stacked else min(group_size, WARP)
        warp = ((column, along_row * vector), (row, WARP // along_row))
        traversal = Traversal(lambda _: rows * columns, lambda _: warp, vector)
        # Each element is combined twice. A rung of the exchange combines, and moves and picks each carry.
        rungs = group_size if is_stacked else group_size.bit_length()
        exchange = rungs * (scan.slots + 2 * len(carries)) / (vector * (unroll if in_runs else 1))
        work = count_work(region, at, traversal, {scan.id: rows * columns * (2 * scan.slots + exchange)})
        earlier_parts = parts // (LOADS_IN_FLIGHT if is_stacked else WARP)
        work = replace(work, serial_steps=work.serial_steps * span // (group_size * unroll) + earlier_parts)
        launches, predicted = [launch], predict_us(launch, work, target, REGISTERS)
        if parts > 1:
            totalling = replace(
                work, bytes_written=0, operations=work.operations - rows * columns * scan.slots
            )
            # Left alone, the assembler would spare registers by keeping fewer of the loads in flight.
            launches.insert(0, replace(launch, name="totals", resident=1))
            work = add_work(work, totalling)
            predicted += predict_us(launch, totalling, target, REGISTERS)
        return ScanPlan(
            emitter="scan",
            space=(("rows", rows), ("columns", columns)),
            launches=tuple(launches),
            work=work,
            predicted_us=predicted,
            scratch_bytes=sum(aligned(rows * parts * each) for each in widths) if parts > 1 else 0,
            vector=vector,
            registers=REGISTERS,
            heroes=(scan.id,),
            row=row,
            column=column,
            index=index,
            group_size=group_size,
            is_stacked=is_stacked,
            unroll=unroll,
            in_runs=in_runs,
            parts=parts,
            span=span,
        )

    # Where the rows do not lie along memory, a thread to a row needs no help, if there are enough of them.
    is_lone = side_by_side > 1 and rows >= target.multiprocessors * WARP
    ways = _stack(rows, vectors, target) if stacks else [(1, 1)] if is_lone else _share(rows, vectors, target)
    ways = ways[-1:] if tuning.parts else ways
    plans = (plan(tuning.threads or size, tuning.parts or parts) for size, parts in ways)
    return min(plans, key=lambda each: each.predicted_us)


def _share(rows: int, vectors: int, target: Target) -> list[tuple[int, int]]:
    """Ways to fill the card, each as a group's threads and a row's parts: large groups, or many parts."""
    enough = target.multiprocessors * ENOUGH_THREADS
    whole = min(max(power_of_two(enough / rows), MIN_BLOCK), MAX_BLOCK_THREADS, power_of_two(vectors))
    parts = min(enough // (rows * MIN_BLOCK), vectors // (MIN_BLOCK * LOADS_IN_FLIGHT * MIN_TRIPS))
    return [(whole, 1), (MIN_BLOCK, parts)] if parts > 1 else [(whole, 1)]


def _stack(rows: int, steps: int, target: Target) -> list[tuple[int, int]]:
    """The same for stacked groups."""
    enough = target.multiprocessors * ENOUGH_THREADS
    whole = min(power_of_two(enough / rows), WARP, power_of_two(steps / STACKED_ELEMENTS))
    most = min(2 * enough // (rows * STACKED_WARPS), target.multiprocessors)
    # Where even short parts hardly fill the card, it may pay to cut them shorter still.
    parts = (min(most, steps // (STACKED_WARPS * STACKED_ELEMENTS * trips)) for trips in (MIN_TRIPS, 1))
    return [(whole, 1), *((STACKED_WARPS, each) for each in dict.fromkeys(parts) if each > 1)]
