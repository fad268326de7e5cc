"""The performance model for the chain emitter.

A step keeps the tensor cores busy with its products, and the issue slots with what lies between them. One
warp group does those in turn, unless its steps overlap. A block's several groups overlap them in part, and
blocks that share a multiprocessor overlap their starts and ends as well.

A mask that reads data is taken to skip nothing.
"""

import math
from collections.abc import Iterable
from functools import cache, partial

from xlab.cost.accesses import Placed
from xlab.cost.hardware import LINE_BYTES, WARP_GROUP
from xlab.cost.model import BUS_SHARE, soft_maximum
from xlab.emitters.chain.columns import columns_by_threads
from xlab.emitters.chain.masks import limited_operands, tile_shares
from xlab.emitters.chain.plan import Chain
from xlab.emitters.chain.schedule import ChainSchedule
from xlab.emitters.chain.scratch import class_rows, class_variables, scratch_arrays
from xlab.emitters.chain.space import Hero
from xlab.emitters.matmul.fitted import SPECIALIZED, UNIFORM
from xlab.emitters.matmul.model import flops_per_us
from xlab.hlo.sizes import ceil_div
from xlab.record.plans import Work

# tuning/constants.py fits these.
#: What each slot between the products really takes, and each row's further slots in a step.
_SLOT, _ROW_SLOTS = 1.44, 76.0
#: A short step uses the tensor cores as if it had this many more columns.
_IDLE_COLUMNS = 10.5
#: The power of its number of warp groups by which a block is faster than one group would be.
_OVERLAP = 0.56
#: Where steps overlap, the part of the shorter of the two that hides behind the other.
_HIDDEN = 0.7
#: A step's waits, and a block's start and end.
_STEP_US, _BLOCK_US = 0.16, 1.7
#: The slots of each copy that a thread makes of an operand, and a step's time if it waits for the L2 cache
#: alone, over what the cache's rate gives.
_COPY_SLOTS, _CACHE = 18.0, 0.52
#: The slots of an element that threads store from registers, or read into them, four bytes at a time.
_STORE_SLOTS, _READ_SLOTS = 34.0, 16.0

#: The instructions that classify an element of a mask, and that part an f32 into two bf16.
_CLASSIFY_SLOTS, _HALVING_SLOTS = 3, 4


class ChainModel:
    def __init__(self, chain: Chain) -> None:
        self.chain, self.space, self.target = chain, chain.space, chain.space.region.target
        region, mask = chain.space.region, chain.mask
        self.bytes_read = sum(node.leaves[0].bytes for node in region.inputs)
        self.shares = cache(lambda *tile: tile_shares(self.space, mask, *tile) if mask else (1.0, 1.0))
        self.mask_slots = self._slots([mask.predicate]) + 1 if mask else 0
        #: For each loop, the slots for each element of a step.
        self.slots = [
            self._slots(x.hero.term for x in loop) + sum(self._folding_slots(x.hero) for x in loop)
            for loop in chain.loops
        ]
        held = [x for x in self.space.heroes.values() if x.along != "n" and x.columns != "n"]
        self.held_products = [each for each in held if each.other]
        self.row_slots = sum(
            self.space.sizes[self.space.axes_of(x.index)[-1]] * (self._slots([x]) + 1)
            for x in (*(each.term for each in held), *self.space.outputs)
            if len(self.space.axes_of(x.index)) == 2 and not self.space.is_input(x)
        )

    def time_us(self, schedule: ChainSchedule) -> float:
        chain, target = self.chain, self.target
        tiles, moved = chain.tiles(schedule), sum(self._bytes_moved(schedule))
        flops, slots, fetched, steps = self._per_tile(schedule)
        type = next(iter(chain.inputs.values())).type
        rate = flops_per_us(type, schedule.unit, target, SPECIALIZED if schedule.specialized else UNIFORM)
        # What one tile takes of each of its multiprocessor's units, and how long it would take there alone.
        products_us, between_us, cache_us = (
            each * target.multiprocessors
            for each in (
                flops * (1 + bool(steps) * _IDLE_COLUMNS / schedule.n) / rate,
                _SLOT * (slots + _ROW_SLOTS * steps * schedule.m) / target.operations_per_us,
                _CACHE
                * fetched
                * (1 + SPECIALIZED.in_pieces * self._is_in_pieces(schedule))
                / target.l2_bytes_per_us,
            )
        )
        ends_us = _BLOCK_US / (4 if schedule.blocks else 1)
        groups = schedule.multiplying_threads / WARP_GROUP
        hidden_us = _HIDDEN * min(products_us * self._last_share(schedule), between_us) * schedule.overlaps
        # Threads that read a column input from memory wait for it at every step.
        reading_us = target.load_latency_us * bool(columns_by_threads(chain, schedule))
        busy_us = products_us + between_us - hidden_us + steps * reading_us
        alone_us = busy_us / groups**_OVERLAP + steps * _STEP_US + ends_us
        resident = min(schedule.resident, ceil_div(tiles, target.multiprocessors))
        tile_us = soft_maximum(4, products_us, between_us, cache_us, alone_us / resident)

        visited = self._shares(schedule)[0]
        # Blocks of many lengths fill the last wave, and blocks of one length do not.
        waves = tiles / target.multiprocessors
        turns = max(waves + 0.5, 1 / visited) if visited < 0.9 else math.ceil(waves)
        bus = target.bytes_per_us * min(waves * BUS_SHARE, 1)
        time = target.launch_us + soft_maximum(6, turns * tile_us, moved / bus) + ends_us / 2
        finishing_us = target.launch_us + 6 * target.load_latency_us if schedule.parts > 1 else 0
        return time + self._classifying_us(schedule) + finishing_us

    def work(self, schedule: ChainSchedule) -> Work:
        flops, slots, fetched, steps = self._per_tile(schedule)
        tiles, (read, written) = self.chain.tiles(schedule), self._bytes_moved(schedule)
        return Work(
            bytes_read=read,
            bytes_written=written,
            cached_bytes=max(int(fetched * tiles) - self.bytes_read, 0),
            operations=slots * tiles,
            matrix_flops=flops * tiles,
            serial_steps=max(round(steps), 1),
        )

    def _bytes_moved(self, schedule: ChainSchedule) -> tuple[int, int]:
        """Read and written, with the partial results of a split loop."""
        scratch = scratch_arrays(self.chain, schedule) if schedule.parts > 1 else {}
        partials = sum(each.bytes for each in scratch.values())
        read = self.bytes_read + self._measured_bytes(schedule)
        return read + partials, self.space.region.bytes_written + partials

    def _is_in_pieces(self, schedule: ChainSchedule) -> bool:
        """Whether the copy engine fetches the walked operands in less than whole lines."""
        walked = (each for each in self.chain.inputs.values() if "n" in each.axes and schedule.specialized)
        return any(self.chain.tile_size(x.axes[-1], schedule) * x.type.bytes % LINE_BYTES for x in walked)

    def _last_share(self, schedule: ChainSchedule) -> float:
        """The part of a step's products that come after its terms."""
        loops = self.chain.loops
        last = self._flops((fold.hero for loop in loops for fold in loop), schedule)
        first = self._flops((each for loop in loops for each in self.chain.products_in(loop)), schedule)
        return last / max(first + last, 1)

    def _length(self, axis: str | None, schedule: ChainSchedule) -> int:
        return self.chain.tile_size(axis, schedule) * self.chain.chunks(axis, schedule) if axis else 0

    def _flops(self, heroes: Iterable[Hero], schedule: ChainSchedule) -> int:
        length = partial(self._length, schedule=schedule)
        products = (each for each in heroes if each.other)
        return sum(
            2 * schedule.m * length(x.along) * length(x.columns) * self.chain.passes(x) for x in products
        )

    def _classifying_us(self, schedule: ChainSchedule) -> float:
        """The kernels that read the mask ahead of the chain."""
        chain, target = self.chain, self.target
        if not (mask := chain.mask_under(schedule)):
            return 0
        tile_rows = schedule.m if "m" in self.space.axes_of(mask.predicate.index) else 1
        rows = class_rows(chain, mask, schedule) * tile_rows
        elements = math.prod(x.extent for x in class_variables(chain, mask)) * rows * self.space.sizes["n"]
        measured = self._measured_bytes(schedule)
        launches_us = (3 if measured else 2) * (target.launch_us + 3 * target.load_latency_us)
        return (
            launches_us
            + measured / target.bytes_per_us
            + elements * (_CLASSIFY_SLOTS + self.mask_slots) / target.operations_per_us
        )

    def _measured_bytes(self, schedule: ChainSchedule) -> int:
        mask = self.chain.mask_under(schedule)
        arrays = (
            {self.chain.inputs[each].at.id for each in limited_operands(self.space, mask)} if mask else ()
        )
        return sum(self.space.graph[id].leaves[0].bytes for id in arrays)

    def _shares(self, schedule: ChainSchedule) -> tuple[float, float]:
        if not self.chain.mask_under(schedule):
            return 1.0, 1.0
        return self.shares(schedule.m, schedule.n, self.chain.skips_gaps(schedule))

    def _per_tile(self, schedule: ChainSchedule) -> tuple[float, float, float, float]:
        """One block's flops, issue slots, bytes from the L2 cache, and steps."""
        chain, (visited, masked) = self.chain, self._shares(schedule)
        walks = math.prod(each.extent for each in self.space.outer)
        steps = schedule.steps * walks * max(visited, 1 / schedule.steps)
        length, flops = partial(self._length, schedule=schedule), partial(self._flops, schedule=schedule)
        columns = sum(length(each.axes[-1]) for each in chain.outputs if len(each.axes) == 2)
        stored = 0 if schedule.engine_stores else columns
        total, slots = float(flops(self.held_products)), schedule.m * (self.row_slots + _STORE_SLOTS * stored)
        fetched, staged = 0.0, chain.staged(schedule)
        for each in (x for at, x in chain.side_inputs.items() if at not in staged):
            slots += _READ_SLOTS * (steps if "n" in each.axes else 1) * math.prod(map(length, each.axes))
        for each in (*set(chain.inputs.values()), *chain.side_inputs.values()):
            times = steps * len(chain.loops) if "n" in each.axes else not schedule.blocks or "m" in each.axes
            elements = times * math.prod(map(length, each.axes))
            fetched += elements * each.type.bytes
            if not schedule.specialized and each in chain.inputs.values():
                slots += _COPY_SLOTS * elements / each.vector
        for loop, each_slots in zip(chain.loops, self.slots, strict=True):
            total += steps * flops([*chain.products_in(loop), *(fold.hero for fold in loop)])
            repaired = sum(length(fold.hero.columns) for fold in loop if fold.shift)
            spared = self.mask_slots * (1 - masked / max(visited, 1e-9))
            slots += steps * schedule.m * (schedule.n * (each_slots - spared) + repaired)
        return total, slots, fetched, steps * len(chain.loops)

    def _folding_slots(self, hero: Hero) -> float:
        return 1 + (_HALVING_SLOTS if hero.other and self.chain.passes(hero) > 1 else 0)

    def _slots(self, values: Iterable[Placed]) -> float:
        """For each element of a tile. What has one value for a whole row or column costs next to nothing."""
        space, cone = self.space, {each for value in values for each in self.space.cone(value)}
        computed = (x for x in cone if x.id in space.region.ids and x.id not in space.heroes)
        return sum(space.graph[x.id].slots for x in computed if len(space.axes_of(x.index)) == 2)
