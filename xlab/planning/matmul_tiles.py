"""The tilings that a matrix product could take, and what each would cost.

A large tile reads each operand fewer times and keeps the tensor cores busy, but makes few blocks. When they
are too few to fill the card, the sum is cut into `parts`, which is split-K. Everything here is a function of
a few numbers, so the layers of a model share one search.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from xlab.hlo.sizes import ceil_div
from xlab.hlo.types import F32, F64, S8
from xlab.planning.accesses import power_of_two
from xlab.planning.model import BUS_SHARE, add_work, predict_us, resident_blocks
from xlab.planning.products import Arithmetic
from xlab.planning.targets import WARP, Target
from xlab.planning.tuning import NO_TUNING, Tuning, Unit
from xlab.record.plans import Launch, Work

#: A tensor-core instruction takes 16 rows, and 32 bytes of the sum. A line of shared memory is 128.
FRAGMENT_ROWS, FRAGMENT_BYTES, LINE_BYTES = 16, 32, 128
#: Four warps run one `wgmma` together.
GROUP_ROWS = 64
#: Each row of the staged result is this many elements longer, so that rows start in different banks.
RESULT_PADDING = 8
MAX_SIDE, MAX_STAGES, MAX_PARTS = 256, 8, 512
FINISH_THREADS, FINISH_LOADS = 128, 8
SHORTLIST = 14

# These are fitted to the times of many tilings on an H100; docs/matmul.md says how well.
#: The part of the library's best rate that each instruction reaches on Hopper, if nothing else holds it back.
_PEAK = {"wgmma": 0.95, "mma": 0.51}
#: Bytes that a multiprocessor draws from L2, and from its shared memory, in the time of one issue slot.
_L2_PER_SLOT, _SHARED_PER_SLOT = 0.41, 0.84
#: A block's start and end, the slots for each sum that it stages, and one slot of a thread that runs alone.
_BLOCK_US, _STAGING_SLOTS, _LONE_SLOT_US = 1.0, 7.6, 0.001
#: How nearly a soft maximum is a true one: among the units of a multiprocessor, and between it and memory.
_ON_CHIP, _OVERALL = 10, 2.7
#: The load latencies that a step waits, and the extra traffic of tiles narrower than a line.
_WAITS, _NARROW_WASTE = 1.4, 0.1
#: The part of its feeding that a lone block cannot overlap, and how fast its neighbours make up for that.
_UNHIDDEN, _HIDING = 0.7, 1.7


@dataclass(frozen=True, slots=True)
class Feed:
    """One operand's cost for each element of a tile. A `copied` one needs no arithmetic.

    Its largest input has elements of `size` bytes, and runs along the terms if `along_terms`.
    """

    copied: bool
    vector: int
    size: int
    along_terms: bool
    bytes_fetched: float
    slots: float


@dataclass(frozen=True, slots=True)
class Problem:
    """`work` is what does not depend on the tiling: each array moved once, and the epilogue."""

    batch: int
    rows: int
    columns: int
    depth: int
    arithmetic: Arithmetic
    feeds: tuple[Feed, Feed]
    result_bytes: int
    result_vector: int
    work: Work


@dataclass(frozen=True, slots=True)
class Tiles:
    """A block computes `rows` × `columns` sums with a grid of `warps`, in `steps` of `depth` terms each.

    Copies run `stages` - 1 steps ahead of the arithmetic, and `parts` blocks share each sum.
    """

    unit: Unit
    rows: int
    columns: int
    depth: int
    warps: tuple[int, int]
    stages: int
    parts: int
    steps: int

    def slots(self, copied: bool) -> int:
        """How many tiles of one operand shared memory holds."""
        return min(self.stages if copied else 2, self.steps)

    def run_bytes(self, feed: Feed, side: int) -> int:
        """How much of an operand's tile lies in one piece of memory, at most."""
        return (self.depth if feed.along_terms else side) * feed.size

    def prefetches(self, feed: Feed, side: int) -> bool:
        """Whether a computed operand's later tiles are called into L2, which pays only for whole lines."""
        return (
            self.stages > 3
            and not feed.copied
            and feed.vector > 1
            and self.run_bytes(feed, side) >= LINE_BYTES
        )

    @property
    def tuning(self) -> Tuning:
        sides = f"{self.rows}x{self.columns}x{self.depth}"
        return Tuning(unit=self.unit, tile=sides, stages=self.stages, parts=self.parts)


@dataclass(frozen=True, slots=True)
class Priced:
    tiles: Tiles
    launches: tuple[Launch, ...]
    work: Work
    registers: int
    scratch_bytes: int
    predicted_us: float


@lru_cache(maxsize=1 << 10)
def tilings(problem: Problem, target: Target, tuning: Tuning) -> tuple[Priced, ...]:
    """Every tiling worth a thought, fastest first. Wishes that no tiling can meet are ignored."""
    found = [
        each
        for shape in _shapes(problem, target, tuning)
        for each in _variants(problem, target, tuning, *shape)
    ]
    return tuple(sorted(found, key=lambda each: each.predicted_us)) or tilings(problem, target, NO_TUNING)


def shortlist(problem: Problem, target: Target) -> list[Priced]:
    """The tilings that the model likes best, with no more than three of any one tile."""
    taken: Counter[object] = Counter()
    found = []
    for each in tilings(problem, target, NO_TUNING):
        taken[key := (each.tiles.unit, each.tiles.rows, each.tiles.columns)] += 1
        found += [each] * (taken[key] <= 3)
    return found[:SHORTLIST]


def _shapes(problem: Problem, target: Target, tuning: Tuning) -> Iterator[tuple[Unit, int, int, int]]:
    arithmetic, size = problem.arithmetic, problem.arithmetic.factor.bytes
    units: list[Unit] = ["mma"] if arithmetic.on_tensor_cores else ["fma"]
    if arithmetic.on_tensor_cores and target.has_wgmma and size == 2:
        units.append("wgmma")
    least = FRAGMENT_BYTES // size
    for unit in [tuning.unit] if tuning.unit in units else units:
        smallest = GROUP_ROWS if unit == "wgmma" else FRAGMENT_ROWS
        if tuning.tile:
            shapes = [tuple(map(int, tuning.tile.split("x")))]
        else:
            depth = max(min(LINE_BYTES // size, power_of_two(problem.depth)), least)
            rows, columns = (
                [n for n in (16, 32, 64, 128, 256) if n <= max(power_of_two(side), FRAGMENT_ROWS)][-4:]
                for side in (problem.rows, problem.columns)
            )
            # Half the depth halves the registers in which a computed operand waits.
            depths = [depth] if all(feed.copied for feed in problem.feeds) else [depth, depth // 2]
            shapes = list(itertools.product(rows, columns, depths))
        for m, n, k in shapes:
            regular = all(x == power_of_two(x) and x <= MAX_SIDE for x in (m, n, k))
            deep_enough = k >= (LINE_BYTES // size if unit == "wgmma" else least)
            if (
                regular
                and deep_enough
                and min(m, n) >= smallest
                and m * n <= (8192 if unit == "fma" else 32768)
            ):
                yield unit, m, n, k


def _variants(
    problem: Problem, target: Target, tuning: Tuning, unit: Unit, rows: int, columns: int, depth: int
) -> Iterator[Priced]:
    warps = (rows // FRAGMENT_ROWS, 1) if unit == "wgmma" else _warps(unit, rows, columns, tuning.threads)
    threads, size = warps[0] * warps[1] * WARP, problem.arithmetic.factor.bytes
    sides = list(zip(problem.feeds, (rows, columns), strict=True))
    # A computed operand waits in registers, and an address is kept for each of a thread's vectors.
    held = sum(
        side * depth / threads * (2 / feed.vector + (0 if feed.copied else max(feed.bytes_fetched, 1) / 4))
        if feed.vector * size < 16 or not feed.copied
        else 0
        for feed, side in sides
    )
    sums = rows * columns // threads * problem.arithmetic.total.bytes // 4
    registers = int(sums * (1 if unit == "wgmma" else 1.25) + min(held, 160)) + 44
    if registers > min(255, target.registers_per_multiprocessor // threads):
        return

    tiles = problem.batch * ceil_div(problem.rows, rows) * ceil_div(problem.columns, columns)
    all_steps = ceil_div(problem.depth, depth)
    wanted = {1} | {min(target.multiprocessors * n // tiles, all_steps // 4) for n in (1, 2, 3, 5, 7, 14)}
    for parts in [tuning.parts] if tuning.parts else sorted(each for each in wanted if each > 0):
        steps = ceil_div(all_steps, min(parts, MAX_PARTS))
        parts = ceil_div(all_steps, steps)
        staged = (
            rows
            * (columns + RESULT_PADDING)
            * (problem.arithmetic.total.bytes if parts > 1 else problem.result_bytes)
        )
        for stages in sorted(
            {max(min(n, steps + 1, MAX_STAGES), 2) for n in ([tuning.stages] if tuning.stages else (3, 4))}
        ):
            ring = sum(min(stages if feed.copied else 2, steps) * side * depth * size for feed, side in sides)
            if (shared := max(ring, staged)) <= target.shared_bytes_per_block:
                resident = min(
                    resident_blocks(threads, shared, registers, target),
                    ceil_div(tiles * parts, target.multiprocessors),
                )
                chosen = Tiles(unit, rows, columns, depth, warps, stages, parts, steps)
                launch = Launch(
                    f"{unit}_{rows}x{columns}x{depth}_{stages}", tiles * parts, threads, shared, resident
                )
                yield _price(problem, target, chosen, launch, registers)


def _warps(unit: Unit, rows: int, columns: int, threads: int | None) -> tuple[int, int]:
    """Halve the longer side of a warp's share until there are enough warps."""
    share = 1024 if unit == "fma" else 2048
    wanted = (
        threads // WARP if threads else min(max(rows * columns // share, rows // 32, columns // 32, 4), 8)
    )
    down = across = 1
    while down * across < wanted and max(rows // down, columns // across) > FRAGMENT_ROWS:
        down, across = (down * 2, across) if rows // down > columns // across else (down, across * 2)
    return down, across


def _price(problem: Problem, target: Target, tiles: Tiles, launch: Launch, registers: int) -> Priced:
    """Memory, the busiest multiprocessor's throughput, or one block's chain of waits sets the time."""
    count, fixed, results = (
        target.multiprocessors,
        problem.work,
        problem.batch * problem.rows * problem.columns,
    )
    slots_per_us, resident = target.operations_per_us / count, launch.resident or 1
    loaded = [side * tiles.depth * tiles.steps for side in (tiles.rows, tiles.columns)]
    fetched = sum(n * feed.bytes_fetched for n, feed in zip(loaded, problem.feeds, strict=True))
    feeding = sum(n * feed.slots for n, feed in zip(loaded, problem.feeds, strict=True))
    # A tile is written once, and read by each warp, or group of four, that needs it.
    readers = tiles.warps[1], tiles.warps[0] / (4 if tiles.unit == "wgmma" else 1)
    shared = sum(n * (1 + k) for n, k in zip(loaded, readers, strict=True)) * problem.arithmetic.factor.bytes
    multiplying = (
        2 * loaded[0] * tiles.columns / _flops_per_us(problem.arithmetic, tiles.unit, target) * count
    )
    others = fetched / _L2_PER_SLOT, shared / _SHARED_PER_SLOT, feeding
    walking = _soft_maximum(_ON_CHIP, multiplying, *(each / slots_per_us for each in others))

    partials = tiles.parts * results * problem.arithmetic.total.bytes if tiles.parts > 1 else 0
    epilogue = 0 if partials else fixed.operations / launch.blocks
    ends = _BLOCK_US + (_STAGING_SLOTS * tiles.rows * tiles.columns + epilogue) / slots_per_us
    sides = list(zip(problem.feeds, (tiles.rows, tiles.columns), strict=True))
    ahead = min(tiles.stages - 1 if feed.copied else 1 + tiles.prefetches(feed, side) for feed, side in sides)
    waiting = tiles.steps * _WAITS * target.load_latency_us / ahead + _LONE_SLOT_US * feeding / launch.threads
    # Memory is fetched a line at a time, and blocks that share one are seldom in step.
    narrow = sum(
        n * feed.bytes_fetched
        for n, (feed, side) in zip(loaded, sides, strict=True)
        if tiles.run_bytes(feed, side) < LINE_BYTES
    )
    moved = fixed.bytes_read * (1 + _NARROW_WASTE * narrow / max(fetched, 1)) + (
        partials or fixed.bytes_written
    )

    def wave_us(blocks: int) -> float:
        memory = moved * blocks / launch.blocks / (target.bytes_per_us * min(blocks / count * BUS_SHARE, 1))
        turns = ceil_div(blocks, count)
        # Neighbours work through a block's start and end.
        return _soft_maximum(
            _OVERALL,
            memory,
            turns * (walking + (ends + _UNHIDDEN * feeding / slots_per_us) / turns**_HIDING),
            ends + waiting,
        )

    waves, rest = divmod(launch.blocks, count * resident)
    time = target.launch_us + waves * wave_us(count * resident) + (wave_us(rest) if rest else 0)
    work = replace(
        fixed,
        cached_bytes=max(int(fetched * launch.blocks) - fixed.bytes_read, 0),
        operations=fixed.operations + feeding * launch.blocks,
        matrix_flops=2.0 * results * problem.depth,
        serial_steps=tiles.steps,
    )
    if not partials:
        return Priced(tiles, (launch,), work, registers, 0, time)
    finish = Launch("finish", ceil_div(results // problem.result_vector, FINISH_THREADS), FINISH_THREADS)
    folding = replace(fixed, bytes_read=partials, serial_steps=ceil_div(tiles.parts, FINISH_LOADS))
    work = add_work(work, Work(partials, partials))
    return Priced(
        tiles, (launch, finish), work, registers, partials, time + predict_us(finish, folding, target)
    )


def _flops_per_us(arithmetic: Arithmetic, unit: Unit, target: Target) -> float:
    if unit == "fma":
        slowdown = (
            target.double_precision_slowdown if arithmetic.factor is F64 else arithmetic.total.bytes // 4
        )
        return target.operations_per_us / slowdown
    peak = _PEAK[unit] if target.has_wgmma else 0.85
    return target.matrix_flops_per_us * peak * {F32: 0.4, S8: 2}.get(arithmetic.factor, 1)


def _soft_maximum(sharpness: float, *times: float) -> float:
    return sum(each**sharpness for each in times) ** (1 / sharpness)
