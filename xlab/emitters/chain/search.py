"""The schedules that a chain could take, and the plan of the fastest.

Registers decide most. A thread holds its share of every accumulator and of a step's products, so the longer
the held axes are, the shorter the step. More warp groups on a multiprocessor overlap better, but have fewer
registers each.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from xlab.cost.graph import Region
from xlab.cost.hardware import LINE_BYTES, REGISTER_BYTES, WARP, aligned
from xlab.cost.model import RESERVED_SHARED_BYTES, resident_blocks
from xlab.emitters.chain.columns import columns_by_threads, staged_columns
from xlab.emitters.chain.masks import reads_data
from xlab.emitters.chain.model import ChainModel
from xlab.emitters.chain.plan import Array, Chain, ChainPlan, chains_of
from xlab.emitters.chain.program import finishing_warps
from xlab.emitters.chain.schedule import ChainSchedule
from xlab.emitters.chain.scratch import (
    bound_variables,
    class_rows,
    class_variables,
    measured_shares,
    scratch_arrays,
)
from xlab.emitters.chain.space import refuse
from xlab.emitters.matmul.sizing import wished_tile
from xlab.hlo.marks import ChainRule
from xlab.hlo.sizes import ceil_div, round_up
from xlab.hlo.tuning import Tuning, Unit
from xlab.record.plans import Launch
from xlab.record.tensor_maps import TensorMap
from xlab.tiles.layouts import MMA_ROWS, Swizzled
from xlab.tiles.schedule import launch_registers, role_registers
from xlab.tiles.tensors import Tensor

#: The lengths of a step, and a block's rows with the blocks that share a multiprocessor.
STEPS = (128, 96, 64, 32, 16)
BLOCKS = ((128, 1), (192, 1), (64, 1), (64, 2), (64, 3), (128, 2))
#: A thread's registers besides its tiles, and the most that it can have.
BASE_REGISTERS, MAX_REGISTERS = 40, 232
#: Those that a consumer's loop does without, if it has one step in hand, and those beside one `wgmma`'s sums.
_SPARED_REGISTERS, _INSTRUCTION_REGISTERS = 16, 32
MAX_STAGES, MAX_PARTS, MIN_STEPS = 4, 32, 4
#: Room for mbarriers and votes, and for aligning the rings.
_SMALL_BYTES = 1024
SHORTLIST = 8


def plan_chain(region: Region, rules: Sequence[ChainRule], tuning: Tuning) -> ChainPlan:
    priced = [
        each
        for chain in chains_of(region, rules)
        for each in schedules(chain, tuning) or schedules(chain, Tuning())
    ]
    if not priced:
        raise refuse(region.outputs[0], "needs more accumulators than a block has registers for", "too_wide")
    _, model, schedule = min(priced, key=lambda each: each[0])
    chain = model.chain
    return ChainPlan(
        emitter="chain",
        space=(("batch", math.prod(each.extent for each in chain.space.batch)), *chain.space.sizes.items()),
        launches=tuple(_launches(chain, schedule)),
        work=model.work(schedule),
        predicted_us=model.time_us(schedule),
        registers=_registers(chain, schedule),
        assumes="the mask's data hides no tile" if _is_unknown(chain, schedule) else "",
        heroes=tuple(chain.space.heroes),
        scratch_bytes=sum(aligned(each.bytes) for each in scratch_arrays(chain, schedule).values()),
        chain=chain,
        schedule=schedule,
    )


def _is_unknown(chain: Chain, schedule: ChainSchedule) -> bool:
    mask = chain.mask_under(schedule)
    return bool(mask and reads_data(chain.space, mask))


def tunings(plan: ChainPlan) -> list[Tuning]:
    best = sorted(schedules(plan.chain, Tuning()), key=lambda each: each[0])[:SHORTLIST]
    return [
        Tuning(
            tile=f"{x.m}x{x.n}x1",
            resident=x.resident,
            parts=x.parts,
            overlap=int(x.overlaps),
            epilogue="engine" if x.engine_stores else "registers",
        )
        for *_, x in best
    ]


def schedules(chain: Chain, tuning: Tuning) -> list[tuple[float, ChainModel, ChainSchedule]]:
    """Each with its predicted time. The copy engine is used wherever it can fetch every operand."""
    model, target = ChainModel(chain), chain.space.region.target
    narrow = all(each.type.bytes == 2 for each in chain.inputs.values())
    unit: Unit = "wgmma" if target.has_wgmma and narrow and tuning.unit != "mma" else "mma"
    can_box = all(each.boxed for each in chain.inputs.values())
    can_specialize = unit == "wgmma" and can_box and tuning.loads != "threads"
    for specialized in (True, False) if can_specialize else (False,):
        start = ChainSchedule(unit=unit, m=0, n=0, steps=1, stages=2, specialized=specialized)
        found = [each for shape in _shapes(chain, start, tuning) for each in _fitted(chain, shape, tuning)]
        if found:
            return [(model.time_us(each), model, each) for each in found]
    return []


def _shapes(chain: Chain, start: ChainSchedule, tuning: Tuning) -> Iterator[ChainSchedule]:
    sizes, wished, target = chain.space.sizes, wished_tile(tuning), chain.space.region.target
    length = sizes.get("n", 1)
    steps = [x for x in STEPS if x < length + MMA_ROWS or x == STEPS[-1]] if chain.loops else [STEPS[-1]]
    are_in_loop = all("n" in (each.along, each.columns) for each in chain.space.heroes.values())
    can_split = len(chain.loops) == 1 and are_in_loop
    for (m, resident), n in itertools.product(BLOCKS, steps):
        if wished and (m != wished[0] or (chain.loops and n != wished[1])):
            continue
        if not wished and m > max(sizes["m"] + 63, 64):  # A whole warp group would have no rows.
            continue
        if resident != (tuning.resident or resident if start.specialized else 1):
            continue
        whole = replace(start, m=m, n=n, steps=ceil_div(length, n), resident=resident)
        filling = min(target.multiprocessors * resident // chain.tiles(whole), whole.steps // MIN_STEPS)
        for parts in ({tuning.parts} if tuning.parts else {1, max(filling, 1)}) if can_split else {1}:
            each = ceil_div(whole.steps, min(max(parts, 1), MAX_PARTS))
            for overlaps in _overlaps(chain, start, tuning) if each > 1 else [False]:
                yield replace(whole, parts=ceil_div(whole.steps, each), steps=each, overlaps=overlaps)


def _overlaps(chain: Chain, start: ChainSchedule, tuning: Tuning) -> list[bool]:
    """Steps can overlap where products both begin and end them."""
    can = any(chain.products_in(loop) and any(x.hero.other for x in loop) for loop in chain.loops)
    if not (can and start.specialized):
        return [False]
    return [False, True] if tuning.overlap is None else [bool(tuning.overlap)]


def _fitted(chain: Chain, shape: ChainSchedule, tuning: Tuning) -> Iterator[ChainSchedule]:
    """With as many stages as there is room for, if the block has the registers."""
    target, registers = chain.space.region.target, _registers(chain, shape)
    if not shape.specialized:
        shared, most = _shared_bytes(chain, shape), target.registers_per_multiprocessor // shape.threads
        if registers <= min(most, MAX_REGISTERS) and shared <= target.shared_bytes_per_block:
            yield replace(shape, resident=resident_blocks(shape.threads, shared, registers + 16, target))
        return
    widest = max(chain.tile_size(x.columns, shape) for x in chain.space.heroes.values() if x.columns)
    _, most = role_registers(shape) or (0, MAX_REGISTERS)
    # ptxas wants each single instruction to fit in the registers that a thread starts with.
    if registers > most or widest // 2 + _INSTRUCTION_REGISTERS > launch_registers(shape):
        return
    room = (target.shared_bytes_per_block + RESERVED_SHARED_BYTES) // shape.resident - RESERVED_SHARED_BYTES
    at_once = target.multiprocessors * shape.resident
    shape = replace(shape, blocks=at_once if not chain.loops and chain.tiles(shape) > at_once else None)
    can_store = shape.parts == 1 and bool(_engine_outputs(chain)) and tuning.epilogue != "registers"
    can_read = shape.parts == 1 and bool(chain.staged(replace(shape, engine_reads=True)))
    depths = range(min(tuning.stages or MAX_STAGES, MAX_STAGES), _least_stages(chain, shape) - 1, -1)
    for stores in [True, False] if can_store and not tuning.epilogue else [can_store]:
        options = (
            replace(shape, stages=each, engine_reads=reads, engine_stores=stores)
            for reads in ([True, False] if can_read else [False])
            for each in depths
        )
        fitting = (x for x in options if _shared_bytes(chain, x) <= room and _registers(chain, x) <= most)
        yield from itertools.islice(fitting, 1)


def _least_stages(chain: Chain, schedule: ChainSchedule) -> int:
    """Where steps overlap, a tile that both begins and ends one is in use for two, while a third arrives."""
    first = {chain.inputs[x.other] for loop in chain.loops for x in chain.products_in(loop) if x.other}
    last = {chain.inputs[x.hero.other] for loop in chain.loops for x in loop if x.hero.other}
    return 1 + bool(chain.loops) + (schedule.overlaps and not first.isdisjoint(last))


def _registers(chain: Chain, schedule: ChainSchedule) -> int:
    """A tile of f32 takes a register for every two of its columns, and one of 16 bits half of that."""
    outside_loops = (x for x in chain.space.heroes.values() if "n" not in (x.along, x.columns))
    held = [chain.tile_size(x.columns, schedule) // 2 for x in outside_loops if x.columns]
    most = max(held, default=0) + (sorted(held)[-2] // 2 if len(held) > 1 else 0)
    for loop in chain.loops:
        sums = [chain.tile_size(fold.hero.columns, schedule) // 2 for fold in loop if fold.hero.columns]
        # A term takes the place of the product that it comes from, once it has begun.
        terms = sum(2 * chain.passes(fold.hero) - 1 for fold in loop if fold.hero.other)
        if schedule.overlaps:  # Those of the step before have a place of their own.
            terms += sum(chain.passes(fold.hero) for fold in loop if fold.hero.other)
        beside = max(terms, 2 * columns_by_threads(chain, schedule) * schedule.specialized)
        step = len(chain.products_in(loop)) * schedule.n // 2 + beside * schedule.n // 8
        spared = _SPARED_REGISTERS * (schedule.specialized and not schedule.overlaps)
        most = max(most, sum(sums) + step + sum(held) - spared)
    sides = sum(_tile_bytes(chain, schedule, each) for each in chain.staged(schedule).values())
    return most + BASE_REGISTERS + sides // (schedule.multiplying_threads * REGISTER_BYTES)


def _tile_bytes(chain: Chain, schedule: ChainSchedule, array: Array) -> int:
    elements = math.prod(chain.tile_size(axis, schedule) for axis in array.axes)
    return round_up(elements * array.type.bytes, 8 * LINE_BYTES)


def _engine_outputs(chain: Chain) -> list[Array]:
    return [each for each in chain.outputs if each.boxed and each.axes[0] == "m" and each.type.bytes > 1]


def _shared_bytes(chain: Chain, schedule: ChainSchedule) -> int:
    total = _SMALL_BYTES
    for each in (*set(chain.inputs.values()), *chain.staged(schedule).values()):
        chunks = math.prod(chain.chunks(axis, schedule) for axis in each.axes)
        varies = "m" in each.axes or not each.at.index.variables.isdisjoint(chain.space.batch)
        if "n" in each.axes:
            copies = schedule.stages
        else:
            copies = chunks * (schedule.stages if schedule.blocks and varies else 1)
        total += copies * _tile_bytes(chain, schedule, each)
    total += sum(
        schedule.stages * schedule.n * x.type.bytes for x in staged_columns(chain, schedule).values()
    )
    if schedule.engine_stores:
        total += sum(_tile_bytes(chain, schedule, each) for each in _engine_outputs(chain))
    return total


def _launches(chain: Chain, schedule: ChainSchedule) -> Iterator[Launch]:
    if mask := chain.mask_under(schedule):
        rows = class_rows(chain, mask, schedule)
        tiles = math.prod(x.extent for x in class_variables(chain, mask)) * rows * schedule.steps
        yield Launch("classify", tiles, WARP)
        batches = math.prod(x.extent for x in bound_variables(chain, mask))
        if shares := measured_shares(chain, mask):
            yield Launch("measure", batches * shares, WARP)
        yield Launch("bound", batches * rows, WARP)
    name = f"chain_{schedule.m}x{schedule.n}_{schedule.stages}"
    blocks, shared = schedule.blocks or chain.tiles(schedule), _shared_bytes(chain, schedule)
    yield Launch(name, blocks, schedule.threads, shared, schedule.resident, _tensor_maps(chain, schedule))
    if schedule.parts > 1:
        blocks = chain.tiles(replace(schedule, m=MMA_ROWS, parts=1))
        yield Launch("finish", blocks, WARP * finishing_warps(chain, schedule))


def _tensor_maps(chain: Chain, schedule: ChainSchedule) -> tuple[TensorMap, ...]:
    arrays = [*chain.inputs.values(), *chain.staged(schedule).values()] if schedule.specialized else []
    if schedule.engine_stores:
        arrays += _engine_outputs(chain)
    arguments, maps = chain.space.region.arguments, []
    for each in arrays:
        assert each.boxed
        lines, along = (chain.tile_size(axis, schedule) for axis in each.axes)
        line_bytes = Swizzled.widest(along * each.type.bytes).line_bytes
        argument = arguments.index(each.at.id)
        maps.append(each.boxed.tensor.tensor_map(argument, each.type.bytes, lines, line_bytes))
    for each in staged_columns(chain, schedule).values():
        assert each.boxed and isinstance(each.boxed.tensor, Tensor)
        maps.append(each.boxed.tensor.vector_map(arguments.index(each.at.id), each.type.bytes, schedule.n))
    return tuple(dict.fromkeys(maps))
