"""Cut whole arrays into tiles: a block for each tile of the result, and a loop along the axis that is summed.

    a: bf16(m=1000, k=4096) = load("x"[m, k])       def product(i: range(8), j: range(16)):
    sums: f32(m=1000, n=4096) = dot(a, b)               sums: f32(m=128, n=256) = zeros()
                                                ->      for step in range(64):
                                                            a = load("x"[i * 128 + m, ...].where(...))
                                                            sums = dot(a, b, accumulator=sums)

Nothing is known here of what is loaded or computed: a tile's corner is only put into every index. Where the
tile does not divide an axis, accesses get a mask, so that what lies past the edge is zero or is not stored. A
tensor needs none, since the copy engine knows where it ends.

Hopper's tensor cores keep only about 14 bits of a sum of f8 products. For those each step starts from zero,
and an ordinary add *promotes* its result to the sums.
"""

from dataclasses import replace

from xlab.analysis.affine import Expr, Variable, as_expr, variable
from xlab.analysis.indexing_map import Constraint
from xlab.hlo.sizes import ceil_div
from xlab.tiles import ops
from xlab.tiles.passes.main_loop import STEP
from xlab.tiles.program import Kernel, Tile
from xlab.tiles.schedule import FINISH_THREADS, Schedule
from xlab.tiles.tensors import Im2col, Tensor


def tile(kernel: Kernel, schedule: Schedule) -> list[Kernel]:
    ((end, total),) = ((n, op) for n, op in enumerate(kernel.body) if isinstance(op, ops.Dot | ops.Reduce))
    whole = {axis: size for each in kernel.tiles.values() for axis, size in each.axes}
    if isinstance(total, ops.Dot):
        cuts, threads = (
            {"i": ("m", schedule.m), "j": ("n", schedule.n), STEP: ("k", schedule.k)},
            schedule.multiplying_threads,
        )
    else:
        threads = FINISH_THREADS
        cuts = {
            "i": ("element", threads * schedule.vectors[2]),
            STEP: ("part", min(schedule.finish_loads, whole["part"])),
        }
    counters = []
    for name, (axis, size) in cuts.items():
        counters.append(Variable(name, 0, ceil_div(whole[axis], size) - 1))
        kernel = kernel.updated(*cut(kernel, kernel.body, axis, as_expr(counters[-1]), size))

    sums = total.result
    adding: ops.Ops = (replace(total, accumulator=sums),)
    if schedule.promotes and isinstance(total, ops.Dot):
        adding = (replace(total, result="partial"), ops.Apply(sums, "add", (sums, "partial")))
    body = (ops.Zeros(sums), ops.For(counters[-1], (*kernel.body[:end], *adding)), *kernel.body[end + 1 :])
    tiled = kernel.updated(body, {"partial": kernel.tiles[sums]})
    return [replace(tiled, grid=(*kernel.grid, *counters[:-1]), threads=threads)]


def cut(kernel: Kernel, body: ops.Ops, axis: str, number: Expr, size: int) -> tuple[ops.Ops, dict[str, Tile]]:
    """These operations on piece `number` of `axis`, and the new types of the tiles that they assign."""
    position, found, tiles = number * size + variable(axis, size), [], {}
    for op in body:
        whole = kernel.moved_tile(op)
        if whole and axis in whole.sizes:
            edge = Constraint(position, 0, whole.sizes[axis] - 1)

            def within(access: ops.Access, edge: Constraint = edge) -> ops.Access:
                is_tensor = isinstance(kernel.declared.get(str(access.array)), Tensor | Im2col)
                return access if is_tensor else access.masked(edge)

            op = ops.transform(ops.substitute(op, {whole.variables[axis]: position}), ops.Access, within)
            if name := ops.result_of(op):
                tiles[name] = whole.resized(**{axis: size})
        found.append(op)
    return tuple(found), tiles
