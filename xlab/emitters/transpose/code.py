"""The transpose emitter: fill a tile of shared memory in the operand's order, and empty it in the result's.

    for my (j, i) of the tile, with neighbouring threads along i:
        tile[j][i] = operand[j, i]
    barrier
    for my (i, j) of the tile, with neighbouring threads along j:
        output[i, j] = what follows from tile[j][i]

So a warp both reads and writes runs of memory, and only shared memory is crossed the wrong way. Each row of
the tile has one place of padding, so that a column's elements lie in different banks.
"""

from collections.abc import Iterator
from typing import NamedTuple

from xlab.analysis.affine import Expr
from xlab.emitters.transpose.plan import TransposePlan
from xlab.gpu.builder import Scalar, counter_type, spread
from xlab.gpu.elemental import Elements
from xlab.gpu.launches import Open, Place, place
from xlab.hlo.sizes import ceil_div


class _Side(NamedTuple):
    """An axis of the space, the number of this block's tile along it, and that tile's length."""

    axis: Expr
    tile: Scalar
    length: int


def emit_transpose(open: Open, plan: TransposePlan) -> None:
    with open(plan.launches[0]) as code:
        thread, reading, writing = code.thread, plan.reading, plan.writing
        (side_i, side_j), depth = plan.tile, plan.depth
        pitch = (side_i + 1) * depth
        tiles_i, tiles_j = ceil_div(writing.i.high + 1, side_i), ceil_div(reading.j.high + 1, side_j)
        tile_j, tile_i = thread.block_id % tiles_j, thread.block_id // tiles_j % tiles_i
        batch = place(code, plan.batch, thread.block_id // (tiles_i * tiles_j))
        heroes = [code.body.computation[each.id] for each in plan.operands]
        tiles = [thread.shared("the tile", hero.array.element_type, side_j * pitch) for hero in heroes]

        fast, slow = _Side(reading.i, tile_i, side_i * depth), _Side(reading.j, tile_j, side_j)
        for i, j, at in _cover(code, fast, slow, reading.vector):
            at &= batch
            for hero, operand, tile in zip(heroes, plan.operands, tiles, strict=True):
                lanes = spread(code.lanes(hero.operands[0], at.locate(operand.index)), reading.vector)
                for n, value in enumerate(lanes):
                    thread.store(tile, j * pitch + i + n, [value])
            code.write([(each.id, at.locate(each.index), at.valid) for each in reading.outputs])
        thread.barrier()

        fast, slow = _Side(writing.j, tile_j, side_j * depth), _Side(writing.i, tile_i, side_i)
        for j, i, at in _cover(code, fast, slow, writing.vector):
            at &= batch
            lanes_j = [j + n for n in range(writing.vector)]
            with code.scope():
                for hero, tile in zip(heroes, tiles, strict=True):
                    column = [
                        thread.load(tile, x // depth * pitch + i * depth + x % depth)[0] for x in lanes_j
                    ]
                    code.inject(hero.id, [column])
                code.write([(each.id, at.locate(each.index), at.valid) for each in writing.outputs])


def _cover(code: Elements, fast: _Side, slow: _Side, vector: int) -> Iterator[tuple[Scalar, Scalar, Place]]:
    """A thread's vectors of the tile: where each starts along the two sides, and its place in the space."""
    thread, across = code.thread, fast.length // vector
    vectors, threads = across * slow.length, thread.launch.threads

    def along(side: _Side, offset: Scalar, width: int) -> Place:
        axis, tile, length = side
        wide = counter_type(axis.high)
        number = tile.resize(wide) * (length // width) + offset.resize(wide)
        return place(code, axis, number, width, reach=ceil_div(axis.high + 1, length) * length // width)

    for start in range(0, vectors, threads):
        with code.when(thread.thread_id < vectors - start if vectors - start < threads else None):
            x, y = (thread.thread_id + start) % across, (thread.thread_id + start) // across
            yield x * vector, y, along(fast, x, vector) & along(slow, y, 1)
