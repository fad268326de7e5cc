"""The radix sort emitter. Each pass is three launches, and moves the rows between the outputs and scratch.

    count:  each block counts the digits in its part of a row
    sum:    each count becomes the number of that digit in the earlier parts
    move:   for each tile of the block's part:
                rank each element among those of its warp that have its digit
                add up the warps' counts, which gives each element its slot in the sorted tile
                sort the tile through shared memory, so that equal digits are written as one run

A warp takes consecutive elements of a tile, 32 at a time and in order, so every pass is stable. Keys are not
stored: each is computed again from the element, which therefore keeps its bits.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from xlab.cost.hardware import DIGIT_BITS, DIGITS, WARP
from xlab.emitters.radix_sort.plan import THREADS, WARPS, RadixSortPlan, lanes_per_digit
from xlab.gpu import elementwise
from xlab.gpu.builder import Cell, Scalar, counter_type
from xlab.gpu.counting import DigitSums, clear, count_one, ordered_bits, sum_up_to_lane
from xlab.gpu.elemental import Elements
from xlab.gpu.folding import scratch_arrays
from xlab.gpu.launches import Open, Place, place
from xlab.gpu.thread import Buffer
from xlab.hlo import ops
from xlab.hlo.sizes import ceil_div
from xlab.hlo.types import PRED, S32, U32


def emit_radix_sort(open: Open, plan: RadixSortPlan) -> None:
    for number, launch in enumerate(plan.launches):
        with open(launch) as code:
            (_Pass.count, _Pass.sum, _Pass.move)[number % 3](_Pass(code, plan, number // 3))


class _Pass:
    def __init__(self, code: Elements, plan: RadixSortPlan, number: int) -> None:
        self.code, self.thread, self.plan, self.is_first = code, code.thread, plan, number == 0
        self.is_last = number == len(plan.passes) - 1
        self.sort = sort = code.body.outputs[0]
        assert isinstance(sort.op, ops.Sort)
        self.key, self.first_bit = plan.passes[number]
        self.key_function = self.key.function(code.body.computations[sort.op.to_apply])
        self.rows, self.columns = plan.row.high + 1, plan.column.high + 1
        self.me, self.tile = self.thread.thread_id, plan.steps * THREADS

        outputs = [buffer for _, buffer in code.outputs]
        spare = scratch_arrays(code, [each.type for each in outputs], self.rows * self.columns)
        is_to_outputs = (len(plan.passes) - number) % 2 == 1
        self.sources, self.targets = (spare, outputs) if is_to_outputs else (outputs, spare)
        # For each row and digit, a count for each part and then their total.
        entries = self.rows * DIGITS * (plan.parts + 1)
        self.table = self.thread.scratch(S32, entries, plan.scratch_bytes - 4 * entries)

    def count(self) -> None:
        """Each lane has counters of its own, so a warp's atomics never meet, however alike the keys are."""
        thread, me = self.thread, self.me
        counts = thread.shared("counts of digits", S32, DIGITS * WARP)
        clear(thread, counts)
        thread.barrier()
        with self._tiles() as start:
            places = [self._place(start + me + n * THREADS) for n in range(self.plan.steps)]
            digits = [self._digit(self._load(self.key.operands, at)) for at in places]
            for at, digit in zip(places, digits, strict=True):
                with thread.when(at.valid):
                    count_one(thread, counts, digit * WARP + me % WARP)
        thread.barrier()
        mine = [thread.load(counts, me * WARP + (me + n) % WARP)[0] for n in range(WARP)]
        thread.store(self.table, self._own_entry(thread.block_id % self.plan.parts), [sum(mine[1:], mine[0])])

    def sum(self) -> None:
        thread, parts = self.thread, self.plan.parts
        width, wide = lanes_per_digit(parts), counter_type(2 * self.table.count)
        share, lane = ceil_div(parts, width), self.me % width
        first = (thread.block_id.resize(wide) * (THREADS // width) + (self.me // width).resize(wide)) * (
            parts + 1
        )
        mine = [lane * share + n for n in range(share)]
        counts = [
            (part < parts).choose(thread.load(self.table, first + part.at_most(parts - 1).resize(wide))[0], 0)
            for part in mine
        ]
        total = sum(counts[1:], counts[0])
        earlier = sum_up_to_lane(thread, total, width) - total
        for part, count in zip(mine, counts, strict=True):
            with thread.when(part < parts):
                thread.store(self.table, first + part.resize(wide), [earlier])
            earlier += count
        with thread.when(lane.equals(width - 1)):
            thread.store(self.table, first + parts, [earlier])

    def move(self) -> None:
        thread, me, plan = self.thread, self.me, self.plan
        counts, sums = thread.shared("each warp's counts", S32, WARPS * DIGITS), DigitSums(thread)
        shifts = thread.shared("from slots to columns", S32, DIGITS)
        tile = [thread.shared("the tile", each.type, self.tile) for each in self.targets]
        my_warp = me // WARP * DIGITS

        # Where the block's next element with this thread's digit goes.
        entries = (thread.constant(plan.parts), thread.block_id % plan.parts)
        total, earlier = (thread.load(self.table, self._own_entry(each))[0] for each in entries)
        column = Cell(sums.before(total) + earlier)
        with self._tiles() as start:
            first = start + me // WARP * (WARP * plan.steps) + me % WARP
            places = [self._place(first + n * WARP) for n in range(plan.steps)]
            elements = [self._load(range(len(tile)), at) for at in places]
            clear(thread, counts)
            thread.barrier()
            # Past the row's end come the last digit's last elements, which are never written out.
            digits = [
                at.valid.choose(self._digit(key), DIGITS - 1) if at.valid else self._digit(key)
                for at, key in zip(places, elements, strict=True)
            ]
            # One register holds both the rank and the digit.
            ranks = [self._rank(counts, my_warp + digit, digit) * DIGITS + digit for digit in digits]
            thread.barrier()

            by_warp = [thread.load(counts, me + warp * DIGITS)[0] for warp in range(WARPS)]
            slot = sums.before(total := sum(by_warp[1:], by_warp[0]))
            thread.store(shifts, me, [column.get() - slot])
            column.set(column.get() + total)
            for warp, count in enumerate(by_warp):
                thread.store(counts, me + warp * DIGITS, [slot])
                slot += count
            thread.barrier()

            slots = [thread.load(counts, my_warp + each % DIGITS)[0] + each // DIGITS for each in ranks]
            self._stage(tile, slots, elements)
            thread.barrier()
            for slot in (me + n * THREADS for n in range(plan.steps)):
                with self.code.when(start + slot < self.columns if self.columns % self.tile else None):
                    element = {n: thread.load(each, slot)[0] for n, each in enumerate(tile)}
                    (shift,) = thread.load(shifts, self._digit(element))
                    offset = self._offset(self._place(shift + slot, overrun=0), self.is_last)
                    for target, value in zip(self.targets, element.values(), strict=True):
                        thread.store(target, offset, [value])

    def _rank(self, counts: Buffer, counter: Scalar, digit: Scalar) -> Scalar:
        """How many of the warp's earlier elements have this digit. The first lane with it counts for all."""
        thread, lane = self.thread, self.me % WARP
        alike = thread.matching_lanes(digit, DIGIT_BITS)
        ahead = (alike & (thread.constant(1, U32) << lane.bitcast(U32)) - 1).intrinsic("ctpop").bitcast(S32)
        before = Cell(thread.constant(0))
        with thread.when(ahead.equals(0)):
            before.set(thread.atomic("add", counts, counter, alike.intrinsic("ctpop").bitcast(S32)))
        leader = thread.call("llvm.cttz.i32", U32, alike, thread.constant(1, PRED))
        return thread.shuffle(before.get(), "index", leader) + ahead

    def _stage(self, tile: list[Buffer], slots: list[Scalar], elements: list[dict[int, Scalar]]) -> None:
        for slot, element in zip(slots, elements, strict=True):
            for operand, value in element.items():
                self.thread.store(tile[operand], slot, [value])

    @contextmanager
    def _tiles(self) -> Iterator[Scalar]:
        """A loop over the first columns of the block's tiles."""
        length, block = self.plan.tiles_per_part * self.tile, self.thread.block_id
        self.row, start = (
            place(self.code, self.plan.row, block // self.plan.parts),
            block % self.plan.parts * length,
        )
        with self.code.loop(start, (start + length).at_most(self.columns), self.tile) as first:
            yield first

    def _own_entry(self, part: Scalar) -> Scalar:
        """In the table, for the block's row and the thread's digit."""
        wide, parts = counter_type(self.table.count), self.plan.parts
        digit = (self.thread.block_id // parts).resize(wide) * DIGITS + self.me.resize(wide)
        return digit * (parts + 1) + part.resize(wide)

    def _place(self, column: Scalar, overrun: int | None = None) -> Place:
        overrun = -self.columns % self.tile if overrun is None else overrun
        return self.row & place(self.code, self.plan.column, column, reach=self.columns + overrun)

    def _offset(self, at: Place, is_result: bool = False) -> Scalar:
        """Between passes a row lies in one run, whichever axis is being sorted."""
        if is_result:
            return self.code.evaluate(self.code.address(self.sort.id, at.locate(self.plan.index)))[0]
        return self.code.evaluate(at.resolve(self.plan.row * self.columns + self.plan.column))[0]

    def _load(self, operands: Iterable[int], at: Place) -> dict[int, Scalar]:
        if self.is_first:
            return {
                n: self.code.lanes(self.sort.operands[n], at.locate(self.plan.index))[0] for n in operands
            }
        return {n: self.thread.load(self.sources[n], self._offset(at))[0] for n in operands}

    def _digit(self, element: Mapping[int, Scalar]) -> Scalar:
        arguments = [[element[n // 2]] if n // 2 in element else [] for n in range(2 * len(self.targets))]
        (key,) = elementwise.call(self.thread, self.key_function, arguments)[0]
        return (ordered_bits(key, self.key.descending) >> self.first_bit).resize(S32) & DIGITS - 1
