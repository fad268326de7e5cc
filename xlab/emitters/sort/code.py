"""The sort emitter: a bitonic network, whose stages run on a tile in shared memory wherever they fit in one.

    load a tile of the row, each element with its first position; barrier
    for each stage's mask:
        for my pairs (p, p ^ mask): swap the two if they are out of order
        barrier
    store the tile

A stage whose pairs lie further apart than a tile is a launch of its own, with a thread for each pair. Between
launches the elements wait in the outputs, and their first positions in scratch.

A plan that ranks leaves its sorted tiles in scratch instead, and merges them all in one more launch:

    for each tile of my element's row: count the elements that go before mine, by binary search
    output[the sum of the counts] = my element
"""

from collections.abc import Callable
from functools import reduce
from itertools import accumulate

from xlab.cost.hardware import WARP, aligned
from xlab.emitters.sort.plan import SortPlan
from xlab.gpu.builder import Scalar, counter_type
from xlab.gpu.elemental import Elements, Value
from xlab.gpu.folding import load_all, store_all
from xlab.gpu.launches import Open, Place, place
from xlab.gpu.thread import Buffer
from xlab.hlo import ops
from xlab.hlo.sizes import ceil_div, power_of_two
from xlab.hlo.types import U32


def emit_sort(open: Open, plan: SortPlan) -> None:
    for number, (launch, masks) in enumerate(zip(plan.launches, plan.stages, strict=False)):
        with open(launch) as code:
            kernel = _SortKernel(code, plan)
            if masks[0] >= plan.tile:
                kernel.merge_in_memory(masks[0])
            elif plan.rows_per_block > 1:
                kernel.sort_short_rows(masks)
            else:
                kernel.sort_tile(masks, is_first=number == 0)
    if plan.ranks:
        with open(plan.launches[-1]) as code:
            _SortKernel(code, plan).merge_by_rank()


class _SortKernel:
    def __init__(self, code: Elements, plan: SortPlan) -> None:
        self.code, self.thread, self.plan = code, code.thread, plan
        self.sort = code.body.outputs[0]
        self.rows, self.columns = plan.row.high + 1, plan.column.high + 1
        self.wide = counter_type(2 * self.rows * self.columns)
        self.memory = [buffer for _, buffer in code.outputs]
        if plan.ranks:
            starts = accumulate((aligned(x.count * x.type.bytes) for x in self.memory), initial=0)
            pairs = zip(self.memory, starts, strict=False)
            self.memory = [self.thread.scratch(x.type, x.count, start) for x, start in pairs]
        elif plan.scratch_bytes:
            self.memory.append(self.thread.scratch(U32, self.rows * self.columns))

    def sort_tile(self, masks: tuple[int, ...], is_first: bool) -> None:
        code, thread, side = self.code, self.thread, self.plan.tile
        me, threads, tiles = thread.thread_id, thread.launch.threads, ceil_div(self.columns, side)
        row = place(code, self.plan.row, thread.block_id // tiles)
        start = (thread.block_id % tiles).resize(self.wide) * side
        filled = (start.match(self.columns) - start).at_most(side).resize(me.type)
        tile = self._shared(side)

        with code.loop(me, filled, threads) as n:
            column = start + n.resize(self.wide)
            if is_first:
                value = self._operands(row, column)
            else:
                value = load_all(code, self.memory, self._offset(row, column))
            store_all(code, tile, n, value)
        self._run_stages(tile, masks, lambda n: n < filled)
        with code.loop(me, filled, threads) as n:
            value = load_all(code, tile[: len(self.memory)], n)
            store_all(code, self.memory, self._offset(row, start + n.resize(self.wide)), value)

    def sort_short_rows(self, masks: tuple[int, ...]) -> None:
        """The rows' tiles lie end to end, and no mask is large enough to lead from one into the next."""
        code, thread, side, rows = self.code, self.thread, self.plan.tile, self.plan.rows_per_block
        me, threads, tiles = thread.thread_id, thread.launch.threads, self._shared(rows * side)

        def row_number(n: Scalar) -> Scalar:
            return thread.block_id.resize(self.wide) * rows + (n // side).resize(self.wide)

        def is_filled(n: Scalar) -> Scalar:
            return (row_number(n) < self.rows) & (n % side < self.columns)

        def element(n: Scalar) -> tuple[Place, Scalar]:
            return place(code, self.plan.row, row_number(n)), (n % side).resize(self.wide)

        with code.loop(me, rows * side, threads) as n, code.when(is_filled(n)):
            store_all(code, tiles, n, self._operands(*element(n)))
        self._run_stages(tiles, masks, is_filled)
        with code.loop(me, rows * side, threads) as n, code.when(is_filled(n)):
            store_all(code, self.memory, self._offset(*element(n)), load_all(code, tiles[:-1], n))

    def merge_in_memory(self, mask: int) -> None:
        thread, wide, pairs = self.thread, self.wide, power_of_two(self.columns) // 2
        number = thread.block_id.resize(wide) * thread.launch.threads + thread.thread_id.resize(wide)
        with self.code.when(number < self.rows * pairs):
            row = place(self.code, self.plan.row, number // pairs)
            self._order(
                self.memory, number % pairs, mask, lambda n: n < self.columns, lambda n: self._offset(row, n)
            )

    def merge_by_rank(self) -> None:
        """A block has an element for each lane, and a warp for each tile, whose lanes probe nearby places."""
        code, thread, side = self.code, self.thread, self.plan.tile
        me, total = thread.thread_id.resize(self.wide), self.rows * self.columns
        number = thread.block_id.resize(self.wide) * WARP + me % WARP
        element = number.at_most(total - 1)
        row, column = place(code, self.plan.row, element // self.columns), element % self.columns
        mine, count = load_all(code, self.memory, self._offset(row, column)), me.match(0)
        for step in (*(side >> n for n in range(1, side.bit_length())), 1):
            probe = me // WARP * side + count + (step - 1)
            other = load_all(code, self.memory, self._offset(row, probe.at_most(self.columns - 1)))
            # Of equal elements the earlier goes first, which keeps the sort stable.
            is_before = (probe < column).choose(~self._precedes(mine, other), self._precedes(other, mine))
            count += (is_before & (probe < self.columns)).choose(me.match(step), 0)
        counts = thread.shared("the counts", self.wide, thread.launch.threads)
        thread.store(counts, thread.thread_id, [count])
        thread.barrier()
        with code.when((me < WARP) & (number < total)):
            parts = (thread.load(counts, thread.thread_id + n)[0] for n in range(0, counts.count, WARP))
            rank = reduce(Scalar.__add__, parts)
            store_all(code, code.buffers_of(self.sort.id), self._offset(row, rank), mine)

    def _shared(self, count: int) -> list[Buffer]:
        types = [leaf.element_type for leaf in self.sort.shape.leaves]
        return [self.thread.shared("the tile", type, count) for type in (*types, U32)]

    def _operands(self, row: Place, column: Scalar) -> Value:
        """An element of each operand, and its first position."""
        index = (row & place(self.code, self.plan.column, column)).locate(self.plan.index)
        return [*(self.code.lanes(id, index) for id in self.sort.operands), [column.resize(U32)]]

    def _run_stages(
        self, tile: list[Buffer], masks: tuple[int, ...], is_filled: Callable[[Scalar], Scalar]
    ) -> None:
        thread = self.thread
        thread.barrier()
        for mask in masks:
            with self.code.loop(thread.thread_id, tile[0].count // 2, thread.launch.threads) as pair:
                self._order(tile, pair, mask, is_filled, lambda n: n)
            thread.barrier()

    def _offset(self, row: Place, column: Scalar) -> Scalar:
        index = (row & place(self.code, self.plan.column, column)).locate(self.plan.index)
        return self.code.evaluate(self.code.address(self.sort.id, index))[0]

    def _order(
        self,
        arrays: list[Buffer],
        pair: Scalar,
        mask: int,
        is_filled: Callable[[Scalar], Scalar],
        offset: Callable[[Scalar], Scalar],
    ) -> None:
        """Put the lesser of one pair first. A pair's number is its lower position less the mask's top bit."""
        code, below = self.code, (1 << mask.bit_length() - 1) - 1
        low = (pair & ~below) << 1 | pair & below
        with code.when(is_filled(low ^ mask)):
            here, there = offset(low), offset(low ^ mask)
            first, second = load_all(code, arrays, here), load_all(code, arrays, there)
            ahead, behind = self._precedes(first[:-1], second[:-1]), self._precedes(second[:-1], first[:-1])
            # Where the comparator cannot tell them apart, their first positions decide.
            with code.when(ahead.equals(behind).choose(second[-1][0] < first[-1][0], behind)):
                store_all(code, arrays, here, second)
                store_all(code, arrays, there, first)

    def _precedes(self, x: Value, y: Value) -> Scalar:
        assert isinstance(self.sort.op, ops.Sort)
        arguments = [each for pair in zip(x, y, strict=True) for each in pair]
        return self.code.call(self.sort.op.to_apply, arguments)[0][0]
