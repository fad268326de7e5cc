"""Decide which thread holds each element of a tile, and how each tile lies in shared memory.

    sums: f32(m=128, n=256) = zeros()    ->    ACCUMULATOR = accumulator("m", warps=[8, 1])
                                               sums: f32(m=128, n=256) @ ACCUMULATOR = zeros()

The hardware fixes the layouts of a product's sums, and of operands that it takes from registers. Arithmetic
moves nothing between threads, so those layouts spread to every tile that is computed from such a tile, or
that one is computed from. The remaining tiles travel between memories, and take vectors along their last
axis.

A read from shared memory may have any layout, so a write and a read are also how one layout becomes another.

Triton's counterparts are its `coalesce`, `accelerate-matmul` and `remove-layout-conversions` passes.
"""

from dataclasses import replace

import networkx

from xlab.cost.hardware import REGISTER_BYTES, VECTOR_BYTES
from xlab.tiles import ops
from xlab.tiles.layouts import Accumulator, Factors, Fragments, Layout, Swizzled, Vectors
from xlab.tiles.passes.main_loop import dot_of
from xlab.tiles.program import Kernel, Shared, Tile
from xlab.tiles.schedule import Schedule


def assign_layouts(kernel: Kernel, schedule: Schedule) -> list[Kernel]:
    alike = networkx.utils.UnionFind(kernel.tiles)
    for op in ops.walk(kernel.body):
        if name := ops.result_of(op):
            alike.union(
                name, *(filter(None, [op.accumulator]) if isinstance(op, ops.Dot) else ops.operands_of(op))
            )
    fixed = {alike[name]: layout for name, layout in _fixed_by_hardware(kernel, schedule).items()}
    new: dict[str, Tile | Shared] = {
        name: replace(tile, layout=fixed.get(alike[name]) or _vectors(tile, schedule))
        for name, tile in kernel.tiles.items()
    }
    new |= {name: replace(ring, layout=swizzle_for(ring.tile)) for name, ring in kernel.all(Shared).items()}
    return [kernel.updated(kernel.body, new)]


def swizzle_for(tile: Tile) -> Swizzled:
    """A tile of one axis has no lines to meet in a bank, and is not swizzled."""
    return Swizzled.widest(tile.shape[-1] * tile.type.bytes if tile.axes[1:] else VECTOR_BYTES)


def _fixed_by_hardware(kernel: Kernel, schedule: Schedule) -> dict[str, Layout]:
    if not (dot := dot_of(kernel)):
        return {}
    # `ldmatrix` transposes 16 bits at a time. Of 8-bit elements that brings a thread two neighbouring rows.
    read = [kernel.tiles[op.result] for op in ops.walk(kernel.body) if isinstance(op, ops.Read)]
    paired = dot.unit == "wgmma" and any(
        x.type.bytes == 1 and [*x.sizes] == ["k", schedule.rows] for x in read
    )
    sums = Accumulator(schedule.rows, schedule.warps, paired)
    layouts: dict[str, Layout] = {dot.result: sums}
    for name in (each for each in (dot.left, dot.right) if isinstance(each, str)):
        packed = REGISTER_BYTES // kernel.tiles[name].type.bytes
        layouts[name] = Factors(sums, "k") if dot.unit == "fma" else Fragments(sums, "k", packed)
    return layouts


def _vectors(tile: Tile, schedule: Schedule) -> Vectors:
    return Vectors(schedule.vectors["n" in tile.sizes if "k" in tile.sizes else 2])
