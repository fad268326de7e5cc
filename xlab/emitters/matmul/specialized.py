"""Hopper's schedules: the copy engine fills a deep ring of stages, and `wgmma` empties it.

The accumulator's rows, 64 to a warp group, may be the product's m or its n. They must be the side of a
computed operand, which goes to `wgmma` from registers. Otherwise they are m, or n where that leaves more
columns: a wider instruction reads less of shared memory for the same flops.

The blocks are persistent. One block on a multiprocessor can have the largest tiles. Two smaller tiles take
turns at the tensor cores, so that one's epilogue hides behind the other's products. They belong to two
blocks, or in *ping-pong* to the two consumers of one, which then share one deep ring.
"""

import itertools
import math
from collections.abc import Iterator

from xlab.cost.hardware import LINE_BYTES, REGISTER_BYTES, WARP_GROUP
from xlab.cost.targets import Target
from xlab.emitters.matmul.model import Priced, least_us, price
from xlab.emitters.matmul.problem import Problem
from xlab.emitters.matmul.rings import box_fits, shared_bytes, with_rings
from xlab.emitters.matmul.sizing import splits, usual_depth, wished_tile
from xlab.hlo.sizes import ceil_div
from xlab.hlo.tuning import Tuning
from xlab.tiles.layouts import MMA_ROWS
from xlab.tiles.schedule import (
    GROUP_WARPS,
    INSTRUCTION_BYTES,
    FreeAxis,
    Schedule,
    launch_registers,
    role_registers,
)

#: The accumulator's rows, and the columns of which the six largest that the product fills are tried.
ROWS, COLUMNS = (64, 128, 256), (16, 32, 64, 96, 128, 160, 192, 256)
#: A consumer's registers besides its sums and operands, and the most that it can have.
BASE_REGISTERS, MAX_REGISTERS = 36, 232
#: With so few columns, a step is so short that one twice as deep is tried too.
THIN = 64
#: The fewest columns, and the most sums, of a tile that is tried in ping-pong.
LONE_COLUMNS, LONE_SUMS = 128, 128 * 192


def specialized_schedules(problem: Problem, target: Target, tuning: Tuning) -> Iterator[Priced]:
    for outline in _outlines(problem, target, tuning):
        yield from _variants(problem, target, tuning, outline)


def promising_schedules(problem: Problem, target: Target, tuning: Tuning) -> Iterator[Priced]:
    """As `specialized_schedules`, without those that a lower bound shows not to be the fastest."""
    outlines = [*_outlines(problem, target, tuning)]
    priced, best_us = dict[int, list[Priced]](), math.inf
    for bound_us, n in sorted((least_us(problem, target, each), n) for n, each in enumerate(outlines)):
        if bound_us > best_us:
            break
        priced[n] = [*_variants(problem, target, tuning, outlines[n])]
        best_us = min([best_us, *(each.predicted_us for each in priced[n])])
    return (each for n in sorted(priced) for each in priced[n])


def _outlines(problem: Problem, target: Target, tuning: Tuning) -> Iterator[Schedule]:
    """Each tile with each split of K. Their warps, rings and epilogues are still to be chosen."""
    if not target.has_wgmma or not _has_wgmma(problem) or tuning.unit not in (None, "wgmma"):
        return
    for rows, m, n, k in _shapes(problem, tuning):
        if not _boxes_fit(problem, m, n, k):
            continue
        for resident, consumers in _sharings(problem, tuning, rows, n if rows == "n" else m, m * n):
            for split_k, steps in splits(problem, target, tuning, m, n, k, [resident]):
                yield Schedule(
                    unit="wgmma",
                    m=m,
                    n=n,
                    k=k,
                    warps=(GROUP_WARPS, 1),
                    stages=2,
                    split_k=split_k,
                    steps=steps,
                    vectors=problem.vectors(split_k),
                    epilogue="registers",
                    chunk=n if rows == "m" else m,
                    rows=rows,
                    specialized=True,
                    resident=resident,
                    consumers=consumers,
                    promotes=problem.arithmetic.factor.name.startswith("f8"),
                    ragged=problem.ragged,
                )


def _sharings(problem: Problem, tuning: Tuning, way: FreeAxis, rows: int, sums: int) -> list[tuple[int, int]]:
    """The blocks on a multiprocessor, and the consumers in each.

    A consumer that is alone at the tensor cores must not stop to compute an operand, and needs a large tile.
    """
    is_large = _is_tall(problem, way, rows) and rows * LONE_COLUMNS <= sums <= LONE_SUMS
    can_alternate = not problem.ragged and all(each.direct for each in problem.operands)
    ping_pong = can_alternate and (is_large if tuning.overlap is None else tuning.overlap)
    sharings = [(1, 1), (2, 1)] * (not tuning.overlap) + [(1, 2)] * bool(ping_pong)
    return [each for each in sharings if tuning.resident in (None, each[0])]


def _is_tall(problem: Problem, way: FreeAxis, rows: int) -> bool:
    """Whether a tile has two instructions' worth of rows, or all that there are."""
    return rows >= min(problem.size(way), ROWS[1])


def _has_wgmma(problem: Problem) -> bool:
    """Only 16-bit operands can be transposed on their way from shared memory."""
    arithmetic, operands = problem.arithmetic, problem.operands
    in_order = arithmetic.factor.bytes == 2 or all(each.along_k or not each.direct for each in operands)
    fetched = all(each.runs for each in operands) and any(each.direct for each in operands)
    return arithmetic.on_tensor_cores and arithmetic.factor.bytes <= 2 and in_order and fetched


def _shapes(problem: Problem, tuning: Tuning) -> Iterator[tuple[FreeAxis, int, int, int]]:
    a, b = problem.operands
    ways: list[FreeAxis] = ["n"] if not b.direct else ["m"] if not a.direct else ["m", "n"]
    ways = [tuning.rows] if tuning.rows in ways else ways
    wished = wished_tile(tuning)
    for way in ways:
        for rows, columns, k in _wished(problem, way, *wished) if wished else _usual(problem, way):
            if way == ways[0] or _may_turn(problem, rows, columns) or (wished and columns not in ROWS):
                yield (way, rows, columns, k) if way == "m" else (way, columns, rows, k)


def _wished(problem: Problem, way: FreeAxis, m: int, n: int, k: int) -> Iterator[tuple[int, int, int]]:
    (rows, columns), depth = (m, n) if way == "m" else (n, m), k * problem.arithmetic.factor.bytes
    is_deep_enough = k & (k - 1) == 0 and INSTRUCTION_BYTES <= depth <= 2 * LINE_BYTES
    if rows in ROWS and columns % MMA_ROWS == 0 and columns <= COLUMNS[-1] and is_deep_enough:
        yield rows, columns, k


def _usual(problem: Problem, way: FreeAxis) -> Iterator[tuple[int, int, int]]:
    # A step must not run on from one run of K into the next, as from one tap of a window into another.
    depth = math.gcd(usual_depth(problem), *(x.runs[x.along_k] for x in problem.operands if x.runs))
    if depth * problem.arithmetic.factor.bytes < INSTRUCTION_BYTES:
        return
    down, across = (problem.m, problem.n) if way == "m" else (problem.n, problem.m)
    covering = next((x for x in COLUMNS if x >= across), COLUMNS[-1])
    yield from itertools.product(
        [x for x in ROWS if x < 2 * down or x == ROWS[0]],
        [x for x in COLUMNS if x <= covering][-6:],
        [depth, 2 * depth] if covering <= THIN and problem.k > 2 * depth else [depth],
    )


def _may_turn(problem: Problem, rows: int, columns: int) -> bool:
    """Whether to try the accumulator's rows along n, though they could be along m."""
    a = problem.operands[0]
    in_lines = a.along_k or columns * a.size % LINE_BYTES == 0
    return problem.m < ROWS[0] or (columns > rows and in_lines and _is_tall(problem, "n", rows))


def _boxes_fit(problem: Problem, m: int, n: int, k: int) -> bool:
    sides = zip(problem.operands, (m, n), strict=True)
    return all(box_fits(x.runs, *((side, k) if x.along_k else (k, side)), x.size) for x, side in sides)


def _variants(problem: Problem, target: Target, tuning: Tuning, schedule: Schedule) -> Iterator[Priced]:
    # Past its end a plain K reads as zeros, but one of several runs would start again.
    is_past = schedule.split_k * schedule.steps * schedule.k > problem.k
    if is_past and any(each.in_windows for each in problem.operands):
        return
    if not (staffed := _with_warps(problem, schedule)):
        return
    schedule, registers = staffed
    work, at_once = (
        problem.tiles(schedule.m, schedule.n) * schedule.split_k,
        target.multiprocessors * schedule.resident,
    )
    if schedule.resident > 1 and work <= target.multiprocessors and not tuning.resident:
        return
    if schedule.consumers > 1 and work <= at_once:
        return
    schedule = schedule.but(blocks=at_once // 2 * 2 if work > at_once or problem.ragged else None)
    # Neighbouring blocks share the operand that does not lead, so that had better be the larger.
    leaders: list[FreeAxis] = ["m", "n"] if schedule.n >= schedule.m else ["n", "m"]
    leading = next((x for x in leaders if _can_pair(problem, schedule, x)), None)
    alone = "m" if problem.ragged or problem.size(leaders[0]) <= schedule.size(leaders[0]) else leaders[0]
    spare = _most_registers(schedule) - registers
    for sized in dict.fromkeys(with_rings(problem, target, tuning, schedule, spare)):
        shared = shared_bytes(problem, sized)
        if leading and tuning.cluster != 1:
            yield price(problem, target, sized.but(cluster=2, leading=leading), shared, registers)
        if not leading or tuning.cluster != 2:
            yield price(problem, target, sized.but(leading=alone), shared, registers)


def _can_pair(problem: Problem, schedule: Schedule, leading: FreeAxis) -> bool:
    if leading == "m" and problem.ragged:  # A group's tiles are numbered along n.
        return False
    return ceil_div(problem.size(leading), schedule.size(leading)) % 2 == 0


def _with_warps(problem: Problem, schedule: Schedule) -> tuple[Schedule, int] | None:
    """Two warp groups of consumers where they have the registers, or else one. Also the registers needed."""
    rows, columns = schedule.size(schedule.rows), schedule.size(schedule.columns)
    left = problem.operands[schedule.rows == "n"]
    held = 0 if left.direct else schedule.k * (left.size + problem.arithmetic.factor.bytes) // REGISTER_BYTES
    for groups in (2, 1) if rows > ROWS[0] and schedule.consumers == 1 else (1,):
        staffed = schedule.but(warps=(groups * GROUP_WARPS, 1))
        needed = rows * (columns * (1 + schedule.promotes) + held) // (groups * WARP_GROUP) + BASE_REGISTERS
        # ptxas wants each single instruction to fit in the registers that a thread starts with.
        can_start = columns // 2 + BASE_REGISTERS <= launch_registers(staffed)
        if can_start and needed <= _most_registers(staffed):
            return staffed, needed
    return None


def _most_registers(schedule: Schedule) -> int:
    return (role_registers(schedule) or (0, MAX_REGISTERS))[1]
