"""Shared memory: where a thread's elements lie in it, and the code that reads, writes and fills it.

A tile moves between registers and shared memory by whichever instruction its layout fits. `ldmatrix` and
`stmatrix` move four matrices of 8 lines by 16 bytes, dealt out among a warp as a tensor core wants them.
Anything else goes as the longest vectors that a thread has along a line.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from xlab.analysis.affine import Expr, as_expr
from xlab.cost.hardware import REGISTER_BYTES, VECTOR_BYTES, WARP
from xlab.gpu.builder import Scalar
from xlab.gpu.conversions import convert
from xlab.gpu.hopper_thread import Mbarrier
from xlab.gpu.thread import Buffer
from xlab.hlo.tuning import Unit
from xlab.hlo.types import PRED, S32
from xlab.record.tensor_maps import TensorMap
from xlab.tiles import ops
from xlab.tiles.layouts import QUAD, Digit, Position
from xlab.tiles.lowering.registers import Registers, Share, one_lane
from xlab.tiles.lowering.words import pack, unpack
from xlab.tiles.program import Mbarriers, Tile
from xlab.tiles.tensors import Im2col, Tensor


class Stage:
    """The stage of a ring that a slot names."""

    def __init__(self, state: Registers, slot: ops.Slot) -> None:
        ring = state.kernel.shared(slot)
        assert ring.layout
        self.state, self.layout, self.tile, self.offsets = state, ring.layout, ring.tile, dict(slot.offsets)
        self.size, elements = ring.tile.type.bytes, math.prod(ring.tile.shape)
        self.buffer: Buffer = state.thread.shared(
            slot.ring, ring.tile.type, ring.stages * elements, ring.offset
        )
        self.start = state.scalar(slot.position % ring.stages * elements)
        self.lines, self.width = math.prod(ring.tile.shape[:-1]), ring.layout.line_bytes // self.size

    def plain(self, position: Sequence[Expr | int]) -> Expr:
        line = position[0] if position[1:] else 0
        return as_expr(self.layout.plain(line, position[-1], self.lines, self.size))

    def places(self, own: dict[str, Expr], offsets: Sequence[Position]) -> list[Scalar]:
        """Where the elements lie that are at these distances from a thread's `own`.

        The two have no bits in common. So a thread swizzles its part once, and most of the rest is an addend.
        """
        mine = self.plain([own[axis] + self.offsets.get(axis, ops.ZERO) for axis in self.tile.sizes])
        swizzled = self.layout.swizzle(self.state.scalar(mine), self.size)
        pieces = (self.layout.line_bytes - VECTOR_BYTES) // self.size
        fixed = (self.layout.swizzle(self.plain(each).constant, self.size) for each in offsets)
        return [(swizzled ^ each & pieces) + self.start + (each & ~pieces) for each in fixed]


@dataclass(frozen=True)
class _Matrices:
    """A tile as `ldmatrix` moves it: the elements of each word, and the line that a lane points at."""

    transposed: bool
    words: list[list[Position]]
    line: dict[str, Expr]

    def fours(self, stage: Stage) -> Iterator[tuple[Scalar, list[list[Position]]]]:
        places = stage.places(self.line, [word[0] for word in self.words[::4]])
        return ((place, self.words[4 * n : 4 * n + 4]) for n, place in enumerate(places))


def read(state: Registers, op: ops.Read) -> None:
    stage, tile, share = Stage(state, op.source), state.kernel.tiles[op.result], Share()
    if matrices := _as_matrices(state, tile, "mma", "wgmma"):
        for place, words in matrices.fours(stage):
            (loaded,) = state.thread.load_matrices(stage.buffer, [place], matrices.transposed)
            for word, offsets in zip(loaded, words, strict=True):
                share.update(zip(offsets, unpack(word, tile.type), strict=True))
    else:
        for place, offsets in _runs(state, stage, tile):
            share.update(zip(offsets, state.thread.load(stage.buffer, place, len(offsets)), strict=True))
    state.set(op.result, share)


def write(state: Registers, op: ops.Write) -> None:
    stage, tile, share = Stage(state, op.target), state.kernel.tiles[op.value], state.get(op.value)
    if matrices := _as_matrices(state, tile, "wgmma"):  # `stmatrix` came with Hopper.
        for place, words in matrices.fours(stage):
            packed = [pack([share[at] for at in offsets]) for offsets in words]
            state.thread.store_matrices(stage.buffer, place, packed, matrices.transposed)
        return
    runs = _runs(state, stage, tile)
    with state.code.when(state.is_distinct(tile)):
        for place, offsets in runs:
            state.thread.store(stage.buffer, place, [share[at] for at in offsets])


def vote(state: Registers, op: ops.Vote) -> None:
    thread, values = state.thread, convert(state.thread, [*state.get(op.value).values()], PRED)
    word = reduce(Scalar.__or__, values).resize(S32)
    for bit in range(WARP.bit_length() - 1):
        word |= thread.shuffle(word, "butterfly", 1 << bit)
    with thread.when((state.number % WARP).equals(0)):
        thread.store(_votes(state, op.target), state.number // WARP, [word])


def tally(state: Registers, op: ops.Tally) -> None:
    votes = _votes(state, op.source)
    words = (state.thread.load(votes, state.thread.constant(n))[0] for n in range(votes.count))
    state.let(op.variable, reduce(Scalar.__or__, words))


def _votes(state: Registers, slot: ops.Slot) -> Buffer:
    ring = state.kernel.shared(slot)
    return state.thread.shared(slot.ring, S32, ring.tile.shape[0], ring.offset)


def copy_async(state: Registers, op: ops.CopyAsync) -> None:
    stage, code, (source,) = Stage(state, op.target), state.code, state.buffers(op.source.array)
    tile = Tile(stage.tile.type, stage.tile.axes, op.layout)
    vectors = list(state.vectors(tile, op.source.index))
    places = stage.places(state.spread(tile).origin(state.position), [offsets[0] for offsets, _ in vectors])
    with code.when(state.is_distinct(tile)):
        for place, (offsets, index) in zip(places, vectors, strict=True):
            first = one_lane(index, len(offsets))
            offset, inside = (
                state.scalar(state.address(op.source.array, first)),
                code.holds(first.constraints),
            )
            state.thread.copy_async(
                stage.buffer, place, source, offset, len(offsets), inside[0] if inside else None
            )


def tensor_load(state: Registers, op: ops.TensorLoad) -> None:
    stage, shares = Stage(state, op.target), state.kernel.cluster if op.multicast else 1
    rank = state.code.bind("rank", state.thread.cluster_rank(), shares) if op.multicast else ops.ZERO
    landed = mbarrier(state, op.mbarrier)
    for map, corner, offsets, place in _boxes(state, stage, op.source, stage.lines // shares, rank):
        state.thread.load_box(map, corner, stage.buffer, place, landed, offsets, op.multicast)


def tensor_store(state: Registers, op: ops.TensorStore) -> None:
    stage = Stage(state, op.source)
    for map, corner, _, place in _boxes(state, stage, op.target, stage.lines, ops.ZERO):
        state.thread.store_box(map, corner, stage.buffer, place)
    state.thread.commit_stores()


def mbarrier(state: Registers, slot: ops.Slot) -> Mbarrier:
    ring = state.kernel.all(Mbarriers)[slot.ring]
    return Mbarrier(
        state.thread.mbarriers(slot.ring, ring.stages, ring.offset), state.scalar(slot.position % ring.stages)
    )


def _boxes(
    state: Registers, stage: Stage, access: ops.Access, lines: int, share: Expr
) -> Iterator[tuple[TensorMap, list[Scalar], list[Scalar], Scalar]]:
    """A box for each panel of the `share`th `lines` lines: its map, corner, offsets and place in the ring."""
    tensor, code = state.kernel.declared[str(access.array)], state.code
    assert isinstance(tensor, Tensor | Im2col)
    argument, shape = [*code.inputs, *(id for id, _ in code.outputs)].index(tensor.of), stage.tile.shape
    if len(shape) == 1 and isinstance(tensor, Tensor):
        map = tensor.vector_map(argument, stage.size, shape[0])
    else:
        map = tensor.tensor_map(argument, stage.size, lines, stage.layout.line_bytes)
    for along in range(0, shape[-1], map.box[-1]):
        first = (share * lines, as_expr(along))[-len(shape) :]
        index = access.index.substitute(dict(zip(stage.tile.variables.values(), first, strict=True)))
        corner, offsets = (
            [state.scalar(x).resize(stage.start.type) for x in each] for each in tensor.corner(index.results)
        )
        yield map, corner, offsets, stage.start + state.scalar(stage.plain(first))


def _runs(state: Registers, stage: Stage, tile: Tile) -> list[tuple[Scalar, list[Position]]]:
    """This thread's elements as vectors along a line, each with its place."""
    layout = state.spread(tile)
    count = next((x.size for x in layout.registers if x.axis == layout.axes[-1] and x.stride == 1), 1)
    count = math.gcd(count, VECTOR_BYTES // stage.size)
    starts = [each for each in layout.offsets if each[-1] % count == 0]
    places = stage.places(layout.origin(state.position), starts)
    return [
        (place, [(*line, along + n) for n in range(count)])
        for place, (*line, along) in zip(places, starts, strict=True)
    ]


def _as_matrices(state: Registers, tile: Tile, *units: Unit) -> _Matrices | None:
    """None if the layout does not fit, or if the kernel uses none of the `units` that came with it."""
    layout, size = state.spread(tile), tile.type.bytes
    uses_unit = any(isinstance(op, ops.Dot) and op.unit in units for op in ops.walk(state.kernel.body))
    if (
        not uses_unit
        or size > REGISTER_BYTES
        or tile.type is PRED
        or min(len(layout.threads), len(tile.axes)) < 2
    ):
        return None
    (lines, along), (quad, group), packed = layout.axes, layout.threads[:2], REGISTER_BYTES // size
    if quad == Digit(along, QUAD, packed) and group[:2] == (lines, 8):
        transposed, word, stride = False, [(0, n) for n in range(packed)], group.stride
    elif quad == Digit(lines, QUAD, 2) and size <= 2 and group == Digit(along, 8, packed // 2):
        transposed, word, stride = True, [(line, n) for line in (0, 1) for n in range(packed // 2)], 1
    else:
        return None
    starts = [
        at for at in layout.offsets if at[1] % (word[-1][1] + 1) == 0 and not (transposed and at[0] % 2)
    ]
    words: list[list[Position]] = [[(line + down, n + right) for down, right in word] for line, n in starts]
    if len(words) % 4 or {at for each in words for at in each} != set(layout.offsets):
        return None
    warp, lane = layout.origin(state.position // WARP * WARP), state.position % WARP
    line = {
        axis: warp[axis] + lane // 8 % 2 * starts[1][n] + lane // 16 * starts[2][n]
        for n, axis in enumerate(layout.axes)
    }
    line[lines] += lane % 8 * stride
    return _Matrices(transposed, words, line)
