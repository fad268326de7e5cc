"""Plans for the radix sort emitter: a stable pass for each digit of the keys, from the least significant.

A row is cut into *parts*, each a block's, and a block takes its part a *tile* at a time. There are just
enough parts to fill the card, so the table of their counts is small.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce

from xlab.analysis.affine import Expr, variable
from xlab.analysis.indexing import reduced_index
from xlab.analysis.indexing_map import IndexingMap, indexing_map
from xlab.analysis.sort_keys import SortKey, sort_keys
from xlab.cost.accesses import follow
from xlab.cost.graph import Node, Region
from xlab.cost.hardware import DIGIT_BITS, DIGITS, LINE_BYTES, WARP, aligned
from xlab.cost.model import add_work, predict_us, resident_blocks
from xlab.cost.work import Traversal, count_work
from xlab.hlo import ops
from xlab.hlo.sizes import ceil_div, power_of_two
from xlab.hlo.tuning import Tuning
from xlab.record.plans import Launch, Plan, Work

#: A block has a thread for each digit.
THREADS = DIGITS
WARPS = THREADS // WARP
#: A shorter row fits in one tile of the bitonic network, which then sorts it in one launch.
MIN_COLUMNS = 2048
#: The larger a tile, the longer the runs in which it writes each digit.
TILE_BYTES = 32 << 10
#: The blocks on a multiprocessor that leave a thread enough registers, by the words of a tile that it takes.
_RESIDENT = {8: 4, 16: 3, math.inf: 2}
#: The most elements of a tile that a thread takes, and the most parts that a lane adds up.
MAX_STEPS, MAX_PARTS_A_LANE = 32, 32
#: Issue slots to count an element, to move one of its values, and for a thread to set up a tile.
_COUNTING_SLOTS, _MOVING_SLOTS, _TILE_SLOTS = 12, 12, 150
#: Issue slots to find an element's place in its tile, and the memory latencies that a thread takes to move
#: each of its elements. `tuning/constants.py` measures them.
_RANKING_SLOTS, _STEP_LATENCIES = 130, 0.86
#: What a byte costs that is written in such a run, in bytes of a plain copy.
_SCATTERING = 2.5


@dataclass(frozen=True, slots=True, kw_only=True)
class RadixSortPlan(Plan):
    """Each pass is a key and the digit's first bit in it. A tile has `steps` elements for each thread."""

    row: Expr
    column: Expr
    index: IndexingMap
    passes: tuple[tuple[SortKey, int], ...]
    steps: int
    parts: int
    tiles_per_part: int


def lanes_per_digit(parts: int) -> int:
    """The lanes that add up one digit's counts."""
    return min(power_of_two(parts), WARP)


def plan_radix_sort(region: Region, sort: Node, tuning: Tuning) -> RadixSortPlan | None:
    assert isinstance(sort.op, ops.Sort)
    graph, target, columns = region.graph, region.target, sort.sizes[sort.op.dimension]
    widths = [leaf.element_type.bytes for leaf in sort.leaves]
    if not MIN_COLUMNS < columns < 2**30 or THREADS * sum(widths) > TILE_BYTES:
        return None
    keys = sort_keys(graph.computations[sort.op.to_apply])
    if not keys or not all(each.is_total for each in keys):
        return None
    passes = tuple((key, bit) for key in reversed(keys) for bit in range(0, 8 * key.type.bytes, DIGIT_BITS))
    rows = sort.elements // columns
    row, column = variable("row", rows), variable("column", columns)
    index = indexing_map((), reduced_index(sort.sizes, [sort.op.dimension], row, column))

    # A thread keeps its keys in registers, and takes fewer of them until there are tiles for the whole card.
    key_words = max(sum(ceil_div(widths[n], 4) for n in key.operands) for key in keys)
    steps = max(MAX_STEPS // max(key_words, 1), 1)
    if steps == MAX_STEPS and sort.elements < 8 * steps * THREADS * target.multiprocessors:
        steps //= 2  # With only a few such tiles for each block, the blocks' shares would be uneven.
    while steps > 4 and sort.elements < steps * THREADS * target.multiprocessors:
        steps //= 2
    steps = min(tuning.steps or steps, TILE_BYTES // (THREADS * sum(widths)))
    tiles, summing = ceil_div(columns, steps * THREADS), aligned(4 * WARPS)
    steps = ceil_div(columns, tiles * THREADS)  # A row's tiles are of one size, so that none is half empty.
    shared = sum(aligned(steps * THREADS * each) for each in widths) + 4 * DIGITS * (WARPS + 1) + summing
    words = steps * sum(ceil_div(each, 4) for each in widths)
    if tiles == 1 and words <= 16:  # With no loop over tiles, no address is kept for the next.
        words //= 2
    wanted = tuning.resident or next(blocks for most, blocks in _RESIDENT.items() if words <= most)
    registers = target.registers_per_multiprocessor // (wanted * THREADS)
    resident = resident_blocks(THREADS, shared, registers, target)
    most_parts = min(max(target.multiprocessors * resident // rows, 1), WARP * MAX_PARTS_A_LANE)
    tiles_per_part = ceil_div(tiles, most_parts)
    parts = ceil_div(tiles, tiles_per_part)
    blocks, table = rows * parts, 4 * DIGITS * rows * (parts + 1)

    def reading(operands: list[int], is_first: bool) -> Work:
        if not is_first:
            return Work(sort.elements * sum(widths[n] for n in operands))
        at = follow(region, [(graph[sort.operands[n]], index) for n in operands])
        traversal = Traversal(lambda _: sort.elements, lambda _: ((column, WARP),), 1)
        return count_work(region, at, traversal, {sort.id: 0})

    def time_us(launch: Launch, work: Work) -> float:
        cost = _SCATTERING if launch.name.startswith("move") and tiles > 1 else 1
        return predict_us(
            launch, replace(work, bytes_written=int(cost * work.bytes_written)), target, registers
        )

    priced = []
    for number, (key, _) in enumerate(passes):
        key_slots = sort.slots / (2 * len(keys))  # The comparator computes each key twice.
        keys_read, all_read = (reading(list(x), not number) for x in (key.operands, range(len(widths))))
        counting = keys_read.operations + sort.elements * (_COUNTING_SLOTS + key_slots)
        moving = all_read.operations + rows * tiles * THREADS * (
            _TILE_SLOTS + steps * (_RANKING_SLOTS + 2 * key_slots + _MOVING_SLOTS * len(widths))
        )
        if number == len(passes) - 1:  # Along any axis but the last, each store takes a turn of the cache.
            apart = math.prod(sort.sizes[sort.op.dimension + 1 :])
            wasted = sum(min(apart * each, LINE_BYTES) - each for each in widths)
            all_read = replace(all_read, cached_bytes=all_read.cached_bytes + sort.elements * wasted)
        waits = round(tiles_per_part * steps * _STEP_LATENCIES)
        priced += [
            (
                Launch(f"count{number}", blocks, THREADS, 4 * DIGITS * WARP, resident),
                replace(keys_read, bytes_written=table, operations=counting, serial_steps=tiles_per_part + 2),
            ),
            (
                Launch(f"sum{number}", rows * lanes_per_digit(parts), THREADS),
                Work(table, table, serial_steps=3),
            ),
            (
                Launch(f"move{number}", blocks, THREADS, shared, resident),
                replace(all_read, bytes_written=region.bytes_written, operations=moving, serial_steps=waits),
            ),
        ]
    return RadixSortPlan(
        emitter="radix",
        space=(("rows", rows), ("columns", columns), ("passes", len(passes))),
        launches=tuple(launch for launch, _ in priced),
        work=reduce(add_work, (work for _, work in priced)),
        predicted_us=sum(time_us(*each) for each in priced),
        assumes="the keys' digits are evenly spread" * (tiles > 1),
        registers=registers,
        heroes=(sort.id,),
        scratch_bytes=table + sum(aligned(sort.elements * each) for each in widths),
        row=row,
        column=column,
        index=index,
        passes=passes,
        steps=steps,
        parts=parts,
        tiles_per_part=tiles_per_part,
    )
