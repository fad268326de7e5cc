"""The performance model for the matmul emitter: what one schedule of a product would cost.

The tiles are computed in *waves*, as many at once as the card holds. Three things can set a wave's time: the
memory bus, the throughput of the busiest multiprocessor, and one block's chain of waits for its operands.
"""

from dataclasses import dataclass, replace

from xlab.cost.hardware import LINE_BYTES, REGISTER_BYTES
from xlab.cost.model import BUS_SHARE, add_work, dispatch_us, predict_us, resident_blocks, soft_maximum
from xlab.cost.targets import Target
from xlab.emitters.matmul.fitted import SPECIALIZED, UNIFORM, Fitted
from xlab.emitters.matmul.problem import Problem
from xlab.emitters.matmul.sizing import MAX_STAGES
from xlab.hlo.sizes import ceil_div
from xlab.hlo.tuning import Tuning, Unit
from xlab.hlo.types import F32, F64, ElementType
from xlab.record.plans import Launch, Work
from xlab.tiles.schedule import FINISH_THREADS, GROUP_WARPS, Schedule

#: The part of the library's rate that `mma` reaches on cards that have no `wgmma`, which is a guess, and the
#: rate of TF32 beside that of 16-bit floats: half, less the time to round its operands.
_OLDER_PEAK, _TF32_RATE = 0.85, 0.4


@dataclass(frozen=True, slots=True)
class Priced:
    """A schedule with its time. `fetched` bytes and `operand_slots` are for one tile of the result."""

    problem: Problem
    schedule: Schedule
    shared_bytes: int
    registers: int
    resident: int
    fetched: float
    operand_slots: float
    predicted_us: float

    @property
    def tiles(self) -> int:
        return self.problem.tiles(self.schedule.m, self.schedule.n) * self.schedule.split_k

    @property
    def scratch_bytes(self) -> int:
        return _partial_bytes(self.problem, self.schedule)

    @property
    def launches(self) -> tuple[Launch, ...]:
        x = self.schedule
        name = f"{x.unit}_{x.m}x{x.n}x{x.k}_{x.stages}"
        main = Launch(
            name, x.blocks or self.tiles, x.threads, self.shared_bytes, self.resident, cluster=x.cluster
        )
        return (main, _finish(self.problem, x)) if x.split_k > 1 else (main,)

    @property
    def work(self) -> Work:
        fixed = self.problem.work
        work = replace(
            fixed,
            cached_bytes=max(int(self.fetched * self.tiles) - fixed.bytes_read, 0),
            operations=fixed.operations + self.operand_slots * self.tiles,
            matrix_flops=2.0 * self.problem.results * self.problem.k,
            serial_steps=self.schedule.steps,
        )
        return add_work(work, Work(self.scratch_bytes, self.scratch_bytes))

    @property
    def tuning(self) -> Tuning:
        """The wishes that bring this schedule about."""
        x = self.schedule
        common = Tuning(unit=x.unit, tile=f"{x.m}x{x.n}x{x.k}", stages=x.stages, parts=x.split_k)
        if x.specialized:
            has_choice = (self.problem.result.side_sizes or x.consumers > 1) and x.split_k == 1
            epilogue = x.epilogue if has_choice else None
            sharing = replace(common, cluster=x.cluster, resident=x.resident, overlap=x.consumers - 1)
            return replace(sharing, loads="engine", rows=x.rows, epilogue=epilogue)
        return (
            replace(common, loads="threads") if all(each.runs for each in self.problem.operands) else common
        )


def price(
    problem: Problem,
    target: Target,
    schedule: Schedule,
    shared_bytes: int,
    registers: int,
    fit: Fitted | None = None,
) -> Priced:
    fit = fit or (SPECIALIZED if schedule.specialized else UNIFORM)
    multiprocessors, steps = target.multiprocessors, schedule.steps
    slots_per_us = target.operations_per_us / multiprocessors
    tiles = problem.tiles(schedule.m, schedule.n) * schedule.split_k
    resident = schedule.resident
    if not schedule.specialized:
        fitting = resident_blocks(schedule.threads, shared_bytes, registers, target)
        resident = min(fitting, ceil_div(tiles, multiprocessors))

    # What one tile takes over all its steps: bytes from L2 and through shared memory, slots, and flops.
    fetched = requested = shared = slots = narrow = 0.0
    ahead = schedule.ahead
    for axis, operand, prefetches in zip("mn", problem.operands, schedule.prefetches, strict=True):
        side = schedule.size(axis)
        elements = side * schedule.k * steps
        own = elements * operand.bytes_fetched / (1 if axis == schedule.leading else schedule.cluster)
        fetched += own
        requested += own * _requests(problem, schedule, axis, fit)
        # Memory is fetched a line at a time, and blocks that share one are seldom in step.
        narrow += own * (operand.run_bytes(side, schedule.k) < LINE_BYTES)
        slots += elements * (operand.arithmetic_slots + operand.loading_slots * (not schedule.specialized))
        shared += elements * (1 + _readers(schedule, axis)) * problem.arithmetic.factor.bytes
        ahead = ahead if operand.direct or schedule.specialized else min(ahead, 1 + prefetches)
    flops = 2 * schedule.m * schedule.n * schedule.k * steps
    if schedule.consumers > 1:  # The other consumer's epilogue runs beside these steps.
        each_result = sum(problem.result.output_sizes) + problem.result.bytes_read
        requested += fit.beside * schedule.m * schedule.n * each_result

    # What that takes of its multiprocessor, whose units work side by side, and what its start and end do.
    operands_us = fit.operand_slot * slots / slots_per_us
    walking_us = soft_maximum(
        fit.on_chip,
        flops / flops_per_us(problem.arithmetic.factor, schedule.unit, target, fit) * multiprocessors,
        requested / fit.l2_per_slot / slots_per_us,
        shared / fit.shared_per_slot / slots_per_us,
        operands_us,
    )
    lockstep = fit.lockstep_in_windows if any(x.in_windows for x in problem.operands) else fit.lockstep
    walking_us *= 1 + fit.crowding * (resident > 1) + lockstep * (schedule.cluster > 1)
    ends_us = fit.tile_us + _epilogue_slots(problem, schedule, fit) / slots_per_us
    chunks = schedule.size(schedule.columns) // schedule.chunk
    if schedule.side_stages:  # What their ring cannot hold is asked for only once the epilogue has begun.
        ends_us += (ceil_div(chunks, schedule.side_stages) - 1) * fit.refill_waits * target.load_latency_us
    elif schedule.epilogue == "shared" and schedule.specialized:
        ends_us += chunks * fit.chunk_us
    # The further ahead its loads run, the less each step waits for them.
    waiting_us = steps * (fit.step_us + fit.waits * target.load_latency_us / ahead)
    waiting_us += fit.lone_slot_us * slots / schedule.multiplying_threads

    partials = _partial_bytes(problem, schedule)
    moved = problem.work.bytes_read * (1 + fit.narrow_waste * narrow / max(fetched, 1))
    moved += partials or problem.work.bytes_written

    one_by_one = any(each.access == 1 for each in problem.operands) and not schedule.specialized
    idle_us = ends_us + (fit.lone_unhidden if one_by_one else fit.unhidden) * operands_us

    def wave_us(blocks: int) -> float:
        bus = target.bytes_per_us * min(blocks / multiprocessors * BUS_SHARE, 1)
        memory_us, turns = moved * blocks / tiles / bus, ceil_div(blocks, multiprocessors)
        if schedule.consumers > 1:  # One multiplies all the while, unless the other's epilogue is longer.
            busy_us = soft_maximum(fit.ping_pong, walking_us, fit.lone_epilogue * idle_us)
            return soft_maximum(fit.overall, memory_us, busy_us + fit.turn_share * idle_us, waiting_us)
        # Neighbours work through the time in which a block multiplies nothing.
        shared_us = soft_maximum(fit.hiding, (turns - 1) * walking_us, idle_us)
        busy_us = walking_us + shared_us + (turns - 1) * fit.idle_share * idle_us
        return soft_maximum(fit.overall, memory_us, busy_us, ends_us + waiting_us)

    at_once = multiprocessors * resident
    waves, rest = divmod(tiles, at_once)
    time = target.launch_us + fit.start_us + (waves and waves * wave_us(at_once)) + (rest and wave_us(rest))
    if not schedule.specialized:  # Each tile is a block of its own.
        time = max(time, dispatch_us(tiles))
    time += fit.last_epilogue * ends_us * (schedule.consumers > 1)
    time += fit.cluster_us * (schedule.cluster > 1)
    if partials:
        adding = replace(
            problem.work, bytes_read=partials, serial_steps=ceil_div(schedule.split_k, schedule.finish_loads)
        )
        time += predict_us(_finish(problem, schedule), adding, target)
    return Priced(problem, schedule, shared_bytes, registers, resident, fetched, slots, time)


def least_us(problem: Problem, target: Target, outline: Schedule) -> float:
    """A lower bound on the `price` of any specialized schedule with this tile, split of K and residency.

    It takes the deepest ring and the cheapest epilogue, and lets a cluster share the larger operand. It must
    change with `price`, and a test sees that it stays below it.
    """
    fit, x, (a, b), result = SPECIALIZED, outline, problem.operands, problem.result
    multiprocessors, partials = target.multiprocessors, _partial_bytes(problem, x)
    tiles, slot_us = problem.tiles(x.m, x.n) * x.split_k, multiprocessors / target.operations_per_us
    turns, waves = ceil_div(tiles, multiprocessors), ceil_div(tiles, multiprocessors * x.resident)

    less, more = sorted((x.m * a.bytes_fetched, x.n * b.bytes_fetched))
    rate = flops_per_us(problem.arithmetic.factor, x.unit, target, fit) / multiprocessors
    requested = less + more * min(fit.side_by_side / 2, 1)
    walking_us = x.k * x.steps * max(2 * x.m * x.n / rate, requested / fit.l2_per_slot * slot_us)
    if partials:
        slots = problem.arithmetic.total.bytes * fit.register_store_slots
    else:
        per_byte = min(fit.register_store_slots, fit.shared_store_slots, fit.engine_store_slots)
        per_slot = min(fit.epilogue_slot, fit.looped_slot)
        slots = sum(result.output_sizes) * per_byte + per_slot * problem.work.operations / problem.results
    ends_us = x.m * x.n * slots * slot_us

    memory_us = (problem.work.bytes_read + (partials or problem.work.bytes_written)) / target.bytes_per_us
    if x.consumers > 1:
        busy_us = turns * (max(walking_us, fit.lone_epilogue * ends_us) + fit.turn_share * ends_us)
        ends_us = 0
    else:
        busy_us = turns * walking_us + waves * ends_us * min(fit.idle_share, 1)
    waiting_us = x.steps * (fit.step_us + fit.waits * target.load_latency_us / MAX_STAGES)
    time = soft_maximum(fit.overall, memory_us, busy_us, waves * (ends_us + waiting_us))
    finish_us = partials and target.launch_us + partials / target.bytes_per_us
    return target.launch_us + fit.start_us + time + finish_us


def _requests(problem: Problem, schedule: Schedule, axis: str, fit: Fitted) -> float:
    """The L2 cache's work for each byte of an operand's tile.

    It answers a line at a time, also where a tile has only part of one. Neighbouring blocks want the same
    tile of the operand that does not lead, and one answer often serves several of them.
    """
    operand, side = problem.operands[axis == "n"], schedule.size(axis)
    extent = problem.k if operand.along_k else problem.size(axis)
    in_pieces = operand.run_bytes(side, schedule.k) % LINE_BYTES > 0
    askew = extent * operand.size % LINE_BYTES > 0
    lines = 1 + fit.in_pieces * in_pieces + fit.askew * askew + fit.in_windows * operand.in_windows
    is_common = axis != schedule.leading and problem.size(schedule.leading) > schedule.size(schedule.leading)
    return lines * (fit.side_by_side if is_common else 1)


def _readers(schedule: Schedule, axis: str) -> float:
    """How many warps, or groups of four, read each element of an operand's tile from shared memory."""
    down, across = schedule.warps
    if axis == schedule.rows:
        return across
    return schedule.size(schedule.rows) / (16 * GROUP_WARPS) if schedule.unit == "wgmma" else down


def _epilogue_slots(problem: Problem, schedule: Schedule, fit: Fitted) -> float:
    results, result = schedule.m * schedule.n, problem.result
    if schedule.split_k > 1:
        return results * problem.arithmetic.total.bytes * fit.register_store_slots
    per_byte = {
        "registers": fit.register_store_slots,
        "shared": fit.shared_store_slots,
        "engine": fit.engine_store_slots,
    }
    fetched = sum(result.side_sizes) if schedule.side_stages else 0
    memory = sum(result.output_sizes) * per_byte[schedule.epilogue] + fetched * fit.engine_read_slots
    memory += max(result.bytes_read - fetched, 0) * fit.epilogue_read_slots
    line = schedule.chunk if schedule.rows == "m" else schedule.n
    if schedule.epilogue == "engine" and line * min(result.output_sizes) < LINE_BYTES:
        memory += sum(result.output_sizes) * fit.short_store_slots
    if schedule.epilogue == "shared" and result.vector == 1:
        memory += fit.lone_store_slots * len(result.output_sizes)
    slot = fit.looped_slot if schedule.epilogue == "shared" else fit.epilogue_slot
    return results * (memory + slot * problem.work.operations / problem.results)


def _partial_bytes(problem: Problem, schedule: Schedule) -> int:
    return schedule.split_k * problem.results * problem.arithmetic.total.bytes if schedule.split_k > 1 else 0


def _finish(problem: Problem, schedule: Schedule) -> Launch:
    return Launch("finish", ceil_div(problem.results // schedule.vectors[2], FINISH_THREADS), FINISH_THREADS)


def flops_per_us(factor: ElementType, unit: Unit, target: Target, fit: Fitted) -> float:
    if unit == "fma":
        words = max(factor.bytes // REGISTER_BYTES, 1)
        return target.operations_per_us / (target.double_precision_slowdown if factor is F64 else words)
    peak = (fit.wgmma_peak if unit == "wgmma" else fit.mma_peak) if target.has_wgmma else _OLDER_PEAK
    return target.mma_flops_per_us * peak * (_TF32_RATE if factor is F32 else 2 / factor.bytes)
