"""Pass the results through shared memory, so that they reach global memory in whole lines.

An accumulator leaves each thread with pairs of elements from many rows. Stored from there, 16-bit results
would fill half of each 32-byte sector at a time. There are two better ways.

*Threads* put the product in shared memory, read it back as vectors, and compute and store the outputs from
those. That works for any output, and the code of the epilogue is written once, in a loop.

    write(staging[0], product)
    for piece in range(4):
        vectors = read(staging[0].at(m=piece * 32))
        store("y"[...], vectors)

Or they compute the outputs where the sums are, and leave them for the *copy engine*, which stores them while
the warps go on to the next tile.

    write(out_tiles[chunk], out)
    tensor_store(out_tensor[...], out_tiles[chunk])

The engine then also fetches any *side input* of the result's size, such as a residual, and the warps read it
from shared memory in the accumulator's layout.

If the operands' tiles leave too little room for all the results, these go a *chunk* at a time.
"""

import math
from dataclasses import replace

from xlab.analysis.affine import Expr, Variable, as_expr
from xlab.tiles import ops
from xlab.tiles.passes.main_loop import MainLoop, dot_of
from xlab.tiles.passes.tiling import cut
from xlab.tiles.program import Kernel, Shared, Tile
from xlab.tiles.schedule import Schedule

#: The vectors whose loads a thread has in flight.
VECTORS_AT_ONCE = 4


def stage_results(kernel: Kernel, schedule: Schedule) -> list[Kernel]:
    if schedule.epilogue == "registers" or not dot_of(kernel):
        return [kernel]
    main, axis = MainLoop.of(kernel), schedule.columns
    chunk = Variable("chunk", 0, schedule.size(axis) // schedule.chunk - 1)
    after, (sums,) = main.after, (op.result for op in main.before if isinstance(op, ops.Zeros))
    if chunk.high:
        after, tiles = cut(kernel, after, axis, as_expr(chunk), schedule.chunk)
        tiles["some_sums"] = kernel.tiles[sums].resized(**{axis: schedule.chunk})
        after = (
            ops.Slice("some_sums", sums, axis, as_expr(chunk) * schedule.chunk),
            *_renamed(after, sums, "some_sums"),
        )
        kernel = replace(kernel, tiles={**kernel.tiles, **tiles})

    if schedule.epilogue == "engine":
        kernel, after = _by_the_engine(kernel, after, main.round * chunk.extent + as_expr(chunk), schedule)
    else:
        kernel, after = _by_threads(kernel, after, schedule)
    after = (ops.For(chunk, after, unrolled=True),) if chunk.high else after
    last = [ops.AwaitStores(0)] * (schedule.epilogue == "engine")
    return [kernel.updated((*main.rebuilt(main.before, main.loop.body, after), *last))]


def _by_the_engine(
    kernel: Kernel, body: ops.Ops, position: Expr, schedule: Schedule
) -> tuple[Kernel, ops.Ops]:
    loads = [op for op in body if isinstance(op, ops.Load)]
    stores = [op for op in body if isinstance(op, ops.Store)]
    found: list[ops.Op] = []
    computing, rings = tuple(op for op in body if op not in (*loads, *stores)), dict[str, Tile | Shared]()
    for load in loads:
        slot, held = ops.Slot(f"{load.result}_tiles"), f"{load.result}_held"
        rings |= {slot.ring: Shared(kernel.tiles[load.result]), held: kernel.tiles[load.result]}
        found += [load, ops.Write(slot, load.result)]
        computing = (ops.Read(held, slot), *_renamed(computing, load.result, held))
    found += computing
    for number, store in enumerate(stores):
        slot = ops.Slot(f"out{number or ''}_tiles", position)
        rings[slot.ring] = Shared(kernel.tiles[store.value], schedule.chunk_stages)
        reusable = ops.AwaitStores(schedule.chunk_stages * len(stores) - 1)
        found += [reusable, ops.Write(slot, store.value), ops.TensorStore(store.target, slot)]
    return kernel.updated((*kernel.body, *found), rings), tuple(found)


def _by_threads(kernel: Kernel, body: ops.Ops, schedule: Schedule) -> tuple[Kernel, ops.Ops]:
    end = next(n for n, op in enumerate(body) if isinstance(op, ops.Map | ops.Store))
    (product,) = ops.operands_of(body[end])
    whole = kernel.tiles[product]
    at_once = schedule.multiplying_threads * VECTORS_AT_ONCE * schedule.vectors[2] // whole.sizes["n"]
    lines = math.gcd(whole.sizes["m"], 1 << max(at_once - 1, 0).bit_length())
    piece = Variable("piece", 0, whole.sizes["m"] // lines - 1)
    rest, tiles = cut(kernel, body[end:], "m", as_expr(piece), lines)
    tiles["vectors"] = whole.resized(m=lines)
    read = ops.Read("vectors", ops.Slot("staging", offsets=(("m", as_expr(piece) * lines),)))
    loop = ops.For(piece, (read, *_renamed(rest, product, "vectors")))
    kernel = replace(
        kernel, tiles={**kernel.tiles, **tiles}, declared={**kernel.declared, "staging": Shared(whole)}
    )
    return kernel, (*body[:end], ops.Write(ops.Slot("staging"), product), loop)


def _renamed(body: ops.Ops, old: str, new: str) -> ops.Ops:
    return ops.transform(body, str, lambda name: new if name == old else name)
