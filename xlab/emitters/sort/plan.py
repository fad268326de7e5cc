"""Plans for the sort emitter: a bitonic network, run in shared memory wherever its partners share a tile.

A *stage* compares each position p with p xor its mask. Every stage puts the lesser element first, so a
row need not be padded to a power of two: a partner past the end is simply skipped. Where rows are short and
many, a block takes several, each in a tile of its own.

A row of several tiles would take many launches more. If there is little else to fill the card, it is sooner
done to sort only the tiles, and then *rank* each element by a binary search in all of them.
"""

from dataclasses import dataclass, replace

from xlab.analysis.affine import Expr, variable
from xlab.analysis.indexing import reduced_index
from xlab.analysis.indexing_map import IndexingMap, indexing_map
from xlab.analysis.sort_keys import sort_keys
from xlab.cost.accesses import follow
from xlab.cost.graph import Node, Region
from xlab.cost.hardware import WARP, aligned
from xlab.cost.model import PLAIN_REGISTERS, add_work, predict_us
from xlab.cost.work import Traversal, count_work
from xlab.gpu.builder import counter_type
from xlab.hlo import ops
from xlab.hlo.sizes import ceil_div, power_of_two
from xlab.hlo.tuning import Tuning
from xlab.record.plans import Launch, Plan, Work

TILE_BYTES = 32 << 10
#: The threads in a block that merges in global memory, and the most in one that sorts a tile.
MERGE_THREADS, TILE_THREADS = 256, 512
#: A block takes short rows until their tiles hold this many elements.
BLOCK_ELEMENTS = 256
#: Issue slots that a stage spends on loading, choosing and storing one value, besides the comparison.
#: `tuning/constants.py` measures it.
_EXCHANGE_SLOTS = 12
#: A network is not stable by itself, so each element carries its first position to break ties.
POSITION_BYTES = 4
#: The most tiles that a block searches, with a warp for each, and their usual sizes.
MAX_RANKED_TILES, RANKED_TILES = 32, (256, 512, 1024, 2048)
#: Issue slots for one probe of a search besides the comparisons, counted from the code.
_PROBE_SLOTS = 12


@dataclass(frozen=True, slots=True, kw_only=True)
class SortPlan(Plan):
    """`stages` holds each launch's masks. One with a mask of `tile` or more works on global memory.

    If it `ranks`, there is one launch of stages, and then one that merges the tiles.
    """

    row: Expr
    column: Expr
    index: IndexingMap
    tile: int
    rows_per_block: int
    stages: tuple[tuple[int, ...], ...]
    ranks: bool


def plan_sort(region: Region, sort: Node, tuning: Tuning) -> SortPlan:
    assert isinstance(sort.op, ops.Sort)
    columns, width = sort.sizes[sort.op.dimension], sum(x.element_type.bytes for x in sort.leaves)
    fitting = max(power_of_two(TILE_BYTES // (width + POSITION_BYTES) + 1) // 2, 2)
    wished = [2 * tuning.threads] if tuning.threads else []
    plans = [_plan(region, sort, min(max(power_of_two(columns), 2), *wished or [fitting]), ranks=False)]
    # Only under a total order is every rank sure to be taken once.
    keys = sort_keys(region.graph.computations[sort.op.to_apply])
    if keys and all(each.is_total for each in keys):
        tiles = wished or [each for each in RANKED_TILES if each <= fitting]
        plans += [_plan(region, sort, x, ranks=True) for x in tiles if x < columns <= x * MAX_RANKED_TILES]
    return min(plans, key=lambda each: each.predicted_us)


def _plan(region: Region, sort: Node, tile: int, ranks: bool) -> SortPlan:
    assert isinstance(sort.op, ops.Sort)
    columns = sort.sizes[sort.op.dimension]
    rows = sort.elements // columns
    row, column = variable("row", rows), variable("column", columns)
    index = indexing_map((), reduced_index(sort.sizes, [sort.op.dimension], row, column))
    at = follow(region, [(region.graph[id], index) for id in sort.operands])

    widths = [leaf.element_type.bytes for leaf in sort.leaves] + [POSITION_BYTES]
    padded = max(power_of_two(columns), 2)
    stages: list[list[int]] = [[]]
    for mask in _masks(tile if ranks else padded):
        if mask >= tile or (stages[-1] and stages[-1][-1] >= tile):
            stages.append([])
        stages[-1].append(mask)

    # A row to a block would leave most of a warp idle, but every multiprocessor needs a block first.
    spare = power_of_two(rows // region.target.multiprocessors + 1) // 2
    rows_per_block = max(min(BLOCK_ELEMENTS // tile, spare), 1) if columns <= tile else 1
    along_row = min(tile, WARP) if rows_per_block > 1 else WARP
    warp = ((column, along_row), (row, WARP // along_row))
    traversal = Traversal(lambda _: sort.elements, lambda _: warp, 1)
    first = count_work(region, at, traversal, {sort.id: 0})
    moved = sort.elements * sum(widths)
    shared = sum(aligned(rows_per_block * tile * each) for each in widths)
    launches, work, predicted = [], Work(), 0.0
    for number, masks in enumerate(stages):
        if masks[0] >= tile:
            launch = Launch(f"merge{number}", ceil_div(rows * padded // 2, MERGE_THREADS), MERGE_THREADS)
        else:
            threads = min(max(rows_per_block * tile // 2, WARP), TILE_THREADS)
            blocks = ceil_div(rows, rows_per_block) * ceil_div(columns, tile)
            launch = Launch(f"sort{number}", blocks, threads, shared)
        own = Work(moved, moved) if number else first
        exchanging = len(masks) * rows * padded * (sort.slots + _EXCHANGE_SLOTS * len(widths))
        own = replace(own, operations=own.operations + exchanging)
        launches.append(launch)
        work, predicted = add_work(work, own), predicted + predict_us(launch, own, region.target)
    scratch = aligned(sort.elements * POSITION_BYTES) if len(stages) > 1 else 0
    if ranks:
        threads = ceil_div(columns, tile) * WARP
        counts = aligned(threads * counter_type(2 * sort.elements).bytes)
        launches.append(Launch("rank", ceil_div(sort.elements, WARP), threads, counts))
        probes = launches[-1].blocks * threads * tile.bit_length()
        searching = probes * (_PROBE_SLOTS + 2 * sort.slots)
        own = Work(moved, moved, operations=searching, serial_steps=tile.bit_length() + 1)
        work, predicted = add_work(work, own), predicted + predict_us(launches[-1], own, region.target)
        scratch = sum(aligned(leaf.elements * leaf.element_type.bytes) for leaf in sort.leaves)
    return SortPlan(
        emitter="sort",
        space=(("rows", rows), ("columns", columns)),
        launches=tuple(launches),
        work=work,
        predicted_us=predicted,
        registers=PLAIN_REGISTERS,
        heroes=(sort.id,),
        scratch_bytes=scratch,
        row=row,
        column=column,
        index=index,
        tile=tile,
        rows_per_block=rows_per_block,
        stages=tuple(map(tuple, stages)),
        ranks=ranks,
    )


def _masks(length: int) -> list[int]:
    """To merge two sorted runs, compare mirror images, then halve the distance down to neighbours."""
    masks = []
    for level in range(1, length.bit_length()):
        masks += [(1 << level) - 1, *(1 << bit for bit in reversed(range(level - 1)))]
    return masks
