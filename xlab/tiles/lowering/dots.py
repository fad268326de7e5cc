"""Three ways to multiply two tiles. All leave the sums where a tensor core does."""

import itertools
from collections.abc import Container, Sequence
from functools import cached_property

from xlab.analysis.affine import Expr
from xlab.cost.hardware import REGISTER_BYTES, WARP
from xlab.gpu.builder import Scalar
from xlab.gpu.conversions import convert
from xlab.gpu.hopper_thread import Accumulators, RegisterOperand, SharedOperand
from xlab.hlo.types import F32, PRED
from xlab.tiles import ops
from xlab.tiles.layouts import MMA_COLUMNS, MMA_ROWS, QUAD, Accumulator, Position
from xlab.tiles.lowering.registers import Registers, Share
from xlab.tiles.lowering.shared import Stage
from xlab.tiles.lowering.words import pack
from xlab.tiles.program import Tile
from xlab.tiles.schedule import GROUP_WARPS, INSTRUCTION_BYTES

#: The right fragments that a warp multiplies by in one go, which is what the simulator has room for.
_FRAGMENTS_AT_ONCE = 8


class _Product:
    """A dot in the hardware's terms: rows, columns and depth, whatever the tiles call them."""

    def __init__(self, state: Registers, op: ops.Dot) -> None:
        self.state, self.op, self.sums = state, op, state.kernel.tiles[op.result]
        self.left, self.right = state.kernel.tile_of(op.left), state.kernel.tile_of(op.right)
        assert isinstance(self.sums.layout, Accumulator)
        self.rows = self.sums.layout.rows
        (self.columns,), (self.depth,) = (
            set(self.sums.sizes) - {self.rows},
            set(self.left.sizes) - {self.rows},
        )
        _, half, _, blocks = self.sums.layout.row_digits(self.sums.sizes[self.rows])
        #: A thread's two rows in each block of 16, and where each of its blocks starts, both ways.
        self.halves, self.row_blocks = (0, half.stride), range(0, blocks.size * blocks.stride, blocks.stride)
        self.column_blocks = range(0, self.sums.sizes[self.columns] // self.sums.layout.warps[1], MMA_COLUMNS)
        self.depths = range(0, self.left.sizes[self.depth], max(INSTRUCTION_BYTES // self.left.type.bytes, 1))

    @cached_property
    def _held(self) -> list[int]:
        axis = [*self.left.sizes].index(self.depth)
        return sorted({at[axis] for at in self.state.spread(self.left).offsets})

    def at(self, tile: Tile, **position: int) -> Position:
        named = {
            self.rows: position.get("row"),
            self.columns: position.get("column"),
            self.depth: position.get("depth"),
        }
        return tuple(named[axis] or 0 for axis in tile.sizes)

    def block_of_sums(self, row: int, columns: range | None = None) -> list[Position]:
        """In the order that the instructions list them."""
        return [
            self.at(self.sums, row=row + half, column=column + beside)
            for column in columns or self.column_blocks
            for half in self.halves
            for beside in (0, 1)
        ]

    def left_fragment(self, share: Share, row: int, depth: int) -> list[Scalar]:
        return [
            self._word(share, self.left, depth, far, row=row + half) for far in (0, 1) for half in self.halves
        ]

    def right_fragment(self, share: Share, column: int, depth: int) -> list[Scalar]:
        return [self._word(share, self.right, depth, far, column=column) for far in (0, 1)]

    def _word(self, share: Share, tile: Tile, depth: int, far: int, **free: int) -> Scalar:
        """Of the depths that a thread holds, each instruction takes the next few.

        For f32 in an accumulator's layout those are not the hardware's, which does no harm if both operands
        agree.
        """
        packed = REGISTER_BYTES // tile.type.bytes
        first = depth // QUAD + far * packed
        word = pack([share[self.at(tile, depth=each, **free)] for each in self._held[first : first + packed]])
        return self.state.thread.round_to_tf32(word) if tile.type is F32 else word


def multiply_in_threads(state: Registers, op: ops.Dot) -> None:
    """Ordinary multiplies and adds, for the types and precisions that tensor cores lack."""
    product, sums = _Product(state, op), _initial(state, op)

    def widened(name: object) -> Share:
        share = state.get(str(name))
        return dict(zip(share, convert(state.thread, [*share.values()], product.sums.type), strict=True))

    left, right, axes = widened(op.left), widened(op.right), [*product.sums.sizes]
    for depth in range(product.left.sizes[product.depth]):
        for at, total in sums.items():
            x = left[product.at(product.left, row=at[axes.index(product.rows)], depth=depth)]
            y = right[product.at(product.right, column=at[axes.index(product.columns)], depth=depth)]
            sums[at] = x.multiply_add(y, total)
    state.set(op.result, sums)


def multiply_in_warps(state: Registers, op: ops.Dot) -> None:
    """`mma.sync`: a warp multiplies 16 rows by 8 columns at a time, and uses each fragment several times."""
    product, sums = _Product(state, op), _initial(state, op)
    left, right = state.get(str(op.left)), state.get(str(op.right))
    for depth, first in itertools.product(
        product.depths, range(0, len(product.column_blocks), _FRAGMENTS_AT_ONCE)
    ):
        columns = product.column_blocks[first : first + _FRAGMENTS_AT_ONCE]
        order = [at for row in product.row_blocks for at in product.block_of_sums(row, columns)]
        found = state.thread.multiply_fragments(
            (product.left.type, product.right.type),
            [product.left_fragment(left, row, depth) for row in product.row_blocks],
            [product.right_fragment(right, column, depth) for column in columns],
            [sums[at] for at in order],
        )
        sums.update(zip(order, found, strict=True))
    state.set(op.result, sums)


class GroupSums:
    """Sums in the registers that `wgmma` updates in place, a set for each 64 rows of a warp group's."""

    def __init__(self, state: Registers, op: ops.Dot) -> None:
        product = _Product(state, op)
        self.order = [product.block_of_sums(row) for row in product.row_blocks]
        columns = product.sums.sizes[product.columns]
        self.blocks: Sequence[Accumulators] = [
            state.thread.accumulators(product.sums.type, columns) for _ in self.order
        ]

    def clear(self, state: Registers) -> None:
        for each in self.blocks:
            each.set([state.thread.constant(0, each.type)] * each.count)

    def assign(self, share: Share) -> None:
        for order, each in zip(self.order, self.blocks, strict=True):
            each.set([share[at] for at in order])

    def share(self, wanted: Container[Position] | None = None) -> Share:
        """All the sums, or only those that are `wanted`, such as one chunk of an epilogue."""
        share = Share()
        for order, each in zip(self.order, self.blocks, strict=True):
            if numbers := [n for n, at in enumerate(order) if wanted is None or at in wanted]:
                share.update(zip([order[n] for n in numbers], each.get(numbers), strict=True))
        return share


def multiply_in_groups(state: Registers, op: ops.Dot, sums: GroupSums) -> None:
    """`wgmma`: four warps hand the tensor cores 64 rows and all the columns, and do not wait."""
    product, thread = _Product(state, op), state.thread
    assert isinstance(op.right, ops.Slot)
    right = _in_shared(product, Stage(state, op.right), ops.ZERO, [0])
    left: list[SharedOperand | RegisterOperand] = []
    if isinstance(op.left, ops.Slot):
        group = state.code.bind(
            "group", thread.warp_id() // GROUP_WARPS, state.threads // (GROUP_WARPS * WARP)
        )
        left += _in_shared(
            product, Stage(state, op.left), group * (GROUP_WARPS * MMA_ROWS), product.row_blocks
        )
        thread.wgmma_fence()
    else:
        share = state.get(op.left)
        fragments = (
            product.left_fragment(share, row, depth) for depth in product.depths for row in product.row_blocks
        )
        left += thread.wgmma_fence(*(RegisterOperand(product.left.type, each) for each in fragments))
    for number, operand in enumerate(left):
        depth, block = divmod(number, len(sums.blocks))
        overwrites = depth == 0 and not op.accumulator
        thread.wgmma(
            sums.blocks[block], operand, right[depth], thread.constant(0, PRED) if overwrites else None
        )
    thread.wgmma_commit()


def _in_shared(product: _Product, stage: Stage, first: Expr, more: Sequence[int]) -> list[SharedOperand]:
    """For each depth in turn, the operands that start `more` rows or columns after the `first`."""
    along_depth = [*stage.tile.sizes][-1] == product.depth

    def place(free: Expr | int, depth: int) -> Expr:
        return stage.plain((free, depth) if along_depth else (depth, free))

    start, line_bytes = stage.start + product.state.scalar(place(first, 0)), stage.layout.line_bytes
    operand = SharedOperand(stage.buffer, start, along_depth, stage.lines * line_bytes, line_bytes)
    return [operand.advanced(place(free, depth).constant) for depth in product.depths for free in more]


def _initial(state: Registers, op: ops.Dot) -> Share:
    tile = state.kernel.tiles[op.result]
    zeros = dict.fromkeys(state.spread(tile).offsets, state.thread.constant(0, tile.type))
    return state.get(op.accumulator) if op.accumulator else zeros
