"""Plans for the scan emitter: a team of threads walks a row in steps, carrying what it has folded so far."""

import math
from dataclasses import dataclass, replace

from xlab.analysis.affine import Expr, variable
from xlab.analysis.indexing import reduced_index
from xlab.analysis.indexing_map import IndexingMap, indexing_map
from xlab.hlo import ops
from xlab.hlo.sizes import ceil_div
from xlab.planning.accesses import Traversal, count_work, follow, power_of_two, vector_width
from xlab.planning.graph import Node, Region
from xlab.planning.loop import in_order
from xlab.planning.model import add_work, predict_us
from xlab.planning.reductions import aligned
from xlab.planning.targets import WARP
from xlab.planning.tuning import Tuning
from xlab.record.plans import Launch, Plan

MIN_BLOCK = 128
LOADS_IN_FLIGHT = 4
#: Cutting a row means reading it twice, which pays only if many more blocks can then work.
MIN_PARTS = 16


@dataclass(frozen=True, slots=True, kw_only=True)
class ScanPlan(Plan):
    """`index` leads from `row` and `column`, which counts in the scan's direction, to the scanned arrays.

    Rows too few to fill the GPU are cut into `parts` of `span` vectors, and a first launch totals each part.
    """

    row: Expr
    column: Expr
    index: IndexingMap
    team: int
    unroll: int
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

    contiguous = math.prod(sizes[op.dimension + 1 :]) == 1
    vector = math.gcd(vector_width(region, rows * columns), columns) if contiguous else 1
    # Across the rows of memory, a thread to a row reads in order and needs no help, if there are enough.
    team = 1 if not contiguous and rows >= target.multiprocessors * WARP else 128
    vectors, enough = columns // vector, target.multiprocessors * 512
    parts = tuning.parts or max(min(enough // (rows * team), vectors // (team * LOADS_IN_FLIGHT * 4)), 1)
    parts = parts if parts >= MIN_PARTS or tuning.parts else 1
    while 1 < team < 1024 and rows * parts * team < enough and parts == 1:
        team *= 2
    team = tuning.threads or min(team, power_of_two(vectors))
    threads = max(team, MIN_BLOCK)
    unroll = min(tuning.steps or (LOADS_IN_FLIGHT if team > 1 else 32 // vector), ceil_div(vectors, team))
    span = ceil_div(vectors, parts * team * unroll) * team * unroll
    parts = ceil_div(vectors, span)
    widths = [
        max(each.leaves[0].element_type.bytes, 4) for each in carries
    ]  # Narrow floats are summed in f32.
    shared = sum(aligned(unroll * threads // WARP * each) for each in widths) if team > WARP else 0
    launch = Launch("scan", ceil_div(rows, threads // team) * parts, threads, shared)

    warp = ((column, min(team, WARP) * vector), (row, max(WARP // team, 1)))
    traversal = Traversal(lambda _: rows * columns, lambda _: warp, vector)
    folding = scan.slots * rows * columns * (2 + 3 * team.bit_length() / vector)
    work = count_work(region, at, traversal, {scan.id: folding})
    work = replace(work, serial_steps=work.serial_steps * span // (team * unroll) + parts // 32)
    launches, predicted = [launch], predict_us(launch, work, target, 40)
    if parts > 1:
        totalling = replace(work, bytes_written=0)
        launches.insert(0, replace(launch, name="totals"))
        work, predicted = add_work(work, totalling), predicted + predict_us(launch, totalling, target, 40)
    return ScanPlan(
        emitter="scan",
        space=(("rows", rows), ("columns", columns)),
        launches=tuple(launches),
        work=work,
        predicted_us=predicted,
        scratch_bytes=sum(aligned(rows * parts * each) for each in widths) if parts > 1 else 0,
        vector=vector,
        registers=40,
        heroes=(scan.id,),
        row=row,
        column=column,
        index=index,
        team=team,
        unroll=unroll,
        parts=parts,
        span=span,
    )
