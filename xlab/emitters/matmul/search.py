"""The schedules that a matrix product could take, in order of predicted time.

A large tile reads each operand fewer times and keeps the tensor cores busy, but needs many registers and
makes few blocks. When they are too few to fill the card, several share each sum, which is split-K.

There are two families. In a *uniform* schedule every thread both loads and multiplies, which works on any
card and for any operand. `specialized.py` has those in which Hopper's copy engine does the loading.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache

from xlab.cost.hardware import LINE_BYTES, REGISTER_BYTES, VECTOR_BYTES, WARP
from xlab.cost.targets import Target
from xlab.emitters.matmul.model import Priced, price
from xlab.emitters.matmul.problem import Problem
from xlab.emitters.matmul.sizing import MAX_STAGES, splits, usual_depth, wished_tile
from xlab.emitters.matmul.specialized import promising_schedules, specialized_schedules
from xlab.hlo.sizes import power_of_two
from xlab.hlo.tuning import NO_TUNING, Tuning, Unit
from xlab.tiles.layouts import MMA_ROWS
from xlab.tiles.schedule import GROUP_WARPS, INSTRUCTION_BYTES, PREFETCH_STEPS, Schedule

#: A tile's m and n. The four largest that the product fills are tried.
SIDES = (16, 32, 64, 128, 256)
#: The most sums in a block's tile, and the usual number in a warp's share of it.
BLOCK_SUMS = {"wgmma": 32768, "mma": 32768, "fma": 8192}
WARP_SUMS = {"mma": 2048, "fma": 1024}
MIN_WARPS, MAX_WARPS = 4, 8
STAGES = (3, 4)
#: Split-K is tried with enough parts for so many blocks on each multiprocessor.
BLOCKS_PER_MULTIPROCESSOR = (1, 2, 3, 5, 7, 14)
#: Registers per thread: besides its sums and operands, the most for operands, and the most that it can have.
BASE_REGISTERS, OPERAND_REGISTERS, MAX_REGISTERS = 44, 160, 255
#: The schedules that the autotuner times, the most of them with any one tile, and the splits of K among them.
SHORTLIST, ALIKE, SPLITS = 14, 3, 3


@lru_cache(maxsize=1 << 10)
def schedules(problem: Problem, target: Target, tuning: Tuning) -> tuple[Priced, ...]:
    """Every schedule worth a thought, fastest first. Wishes that none can meet are ignored."""
    return tuple(_ranked(problem, target, tuning, specialized_schedules))


@lru_cache(maxsize=1 << 10)
def best_schedule(problem: Problem, target: Target, tuning: Tuning) -> Priced:
    """The first of `schedules`, found without pricing them all."""
    return _ranked(problem, target, tuning, promising_schedules)[0]


def _ranked(
    problem: Problem,
    target: Target,
    tuning: Tuning,
    specialized: Callable[[Problem, Target, Tuning], Iterator[Priced]],
) -> list[Priced]:
    found = [*specialized(problem, target, tuning)] if tuning.loads != "threads" else []
    # With operands that need no arithmetic, the copy engine does all that threads would, and sooner.
    is_settled = found and (tuning.loads == "engine" or all(each.direct for each in problem.operands))
    if not is_settled and not problem.arithmetic.factor.name.startswith("f8"):
        shapes = _shapes(problem, target, tuning)
        found += [each for shape in shapes for each in _variants(problem, target, tuning, *shape)]
    return sorted(found, key=lambda each: each.predicted_us) or _ranked(
        problem, target, NO_TUNING, specialized
    )


def shortlist(problem: Problem, target: Target) -> list[Priced]:
    """The schedules that the model likes best, with variety, since it may be wrong about a whole kind."""
    taken: Counter[object] = Counter()
    found, by_split, by_family = [], dict[int, Priced](), dict[bool, Priced]()
    for each in schedules(problem, target, NO_TUNING):
        by_split.setdefault(each.schedule.split_k, each)
        by_family.setdefault(each.schedule.specialized, each)
        tile = each.schedule.unit, each.schedule.m, each.schedule.n
        taken[tile] += 1
        if taken[tile] <= ALIKE:
            found.append(each)
    chosen = dict.fromkeys([*by_family.values(), *[*by_split.values()][:SPLITS], *found])
    return sorted([*chosen][:SHORTLIST], key=lambda each: each.predicted_us)


def _shapes(problem: Problem, target: Target, tuning: Tuning) -> Iterator[tuple[Unit, int, int, int]]:
    """Each unit that can multiply these types, with each tile's m, n and k that it can take."""
    arithmetic, size = problem.arithmetic, problem.arithmetic.factor.bytes
    units: list[Unit] = ["mma"] if arithmetic.on_tensor_cores else ["fma"]
    if arithmetic.on_tensor_cores and target.has_wgmma and size == 2:
        units.append("wgmma")
    shapes = [wished] if (wished := wished_tile(tuning)) else _usual_shapes(problem)
    for unit in [tuning.unit] if tuning.unit in units else units:
        least_side = GROUP_WARPS * MMA_ROWS if unit == "wgmma" else MMA_ROWS
        least_depth = (LINE_BYTES if unit == "wgmma" else INSTRUCTION_BYTES) // size
        for m, n, k in shapes:
            regular = all(x == power_of_two(x) and x <= SIDES[-1] for x in (m, n, k))
            if regular and k >= least_depth and min(m, n) >= least_side and m * n <= BLOCK_SUMS[unit]:
                yield unit, m, n, k


def _usual_shapes(problem: Problem) -> list[tuple[int, ...]]:
    ms, ns = (
        [x for x in SIDES if x <= max(power_of_two(side), MMA_ROWS)][-4:] for side in (problem.m, problem.n)
    )
    depth = usual_depth(problem)
    # Half the depth halves the registers in which a computed operand waits.
    depths = [depth] if all(each.direct for each in problem.operands) else [depth, depth // 2]
    return list(itertools.product(ms, ns, depths))


def _variants(
    problem: Problem, target: Target, tuning: Tuning, unit: Unit, m: int, n: int, k: int
) -> Iterator[Priced]:
    """One shape of tile with each split of K and each number of stages that fits a multiprocessor."""
    warps = _warps(unit, m, n, tuning.threads)
    threads = warps[0] * warps[1] * WARP
    registers = _registers(problem, unit, m, n, k, threads)
    if registers > min(MAX_REGISTERS, target.registers_per_multiprocessor // threads):
        return
    # Calling a computed operand's later tiles into L2 pays only for whole lines.
    a, b = (
        not each.direct and each.access > 1 and each.run_bytes(side, k) >= LINE_BYTES
        for each, side in zip(problem.operands, (m, n), strict=True)
    )
    is_copied = any(each.direct for each in problem.operands)
    wished = [max(tuning.stages, 2)] if tuning.stages else STAGES
    for split_k, steps in splits(problem, target, tuning, m, n, k, BLOCKS_PER_MULTIPROCESSOR):
        most = max(steps, 2) if problem.ragged == "k" else steps
        for stages in sorted({min(each, most, MAX_STAGES if is_copied else 2) for each in wished}):
            # It helps only if the other operand is fetched as early.
            prefetches = stages > PREFETCH_STEPS if is_copied else a and b and steps > PREFETCH_STEPS
            schedule = Schedule(
                unit=unit,
                m=m,
                n=n,
                k=k,
                warps=warps,
                stages=stages,
                split_k=split_k,
                steps=steps,
                vectors=problem.vectors(split_k),
                epilogue="registers" if split_k > 1 else "shared",
                chunk=n,
                prefetches=(a and prefetches, b and prefetches),
                ragged=problem.ragged,
            )
            if (shared := _shared_bytes(problem, schedule)) <= target.shared_bytes_per_block:
                yield price(problem, target, schedule, shared, registers)


def _warps(unit: Unit, m: int, n: int, threads: int | None) -> tuple[int, int]:
    """The warps down and across a tile. Halve the longer side of a warp's share until there are enough."""
    if unit == "wgmma":
        return m // MMA_ROWS, 1
    usual = max(m * n // WARP_SUMS[unit], m // WARP, n // WARP, MIN_WARPS)
    wanted = threads // WARP if threads else min(usual, MAX_WARPS)
    down = across = 1
    while down * across < wanted and max(m // down, n // across) > MMA_ROWS:
        down, across = (down * 2, across) if m // down > n // across else (down, across * 2)
    return down, across


def _registers(problem: Problem, unit: Unit, m: int, n: int, k: int, threads: int) -> int:
    held = 0.0
    for each, side in zip(problem.operands, (m, n), strict=True):
        # A computed operand waits in registers, and a 64-bit address is kept for each of a thread's accesses.
        if not each.direct or each.access * problem.arithmetic.factor.bytes < VECTOR_BYTES:
            waiting = 0 if each.direct else max(each.bytes_fetched, 1) / REGISTER_BYTES
            held += side * k / threads * (2 / each.access + waiting)
    sums = m * n // threads * problem.arithmetic.total.bytes // REGISTER_BYTES
    with_factors = 1 if unit == "wgmma" else 1.25  # Only `wgmma` takes its factors from shared memory.
    return int(sums * with_factors + min(held, OPERAND_REGISTERS)) + BASE_REGISTERS


def _shared_bytes(problem: Problem, schedule: Schedule) -> int:
    """The operands' rings of tiles, whose place the result's tile takes, unless more tiles follow."""
    sides = zip(problem.operands, (schedule.m, schedule.n), strict=True)
    rings = sum(schedule.ring_stages(each.direct) * side * schedule.k for each, side in sides)
    staged = schedule.m * schedule.n * problem.result.size * (schedule.epilogue == "shared")
    both = rings * problem.arithmetic.factor.bytes, staged
    return sum(both) if problem.ragged else max(both)
