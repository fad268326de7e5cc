"""Put the operands that come from memory in shared memory, and give every tile its layout.

    b = load("keys"[...])              b = load("keys"[...]); write(b_tiles[0], b)
    sums = dot(a, b)             ->    sums = dot(a_tiles[0], b_tiles[0], unit="wgmma")
    term = map(..., sums)              await_dots(pending=0)
                                       term = map(..., sums)

Each warp owns 16 rows of every tile, in the layout that a tensor core leaves its sums in. That is also how it
takes its left operand, so one product's result goes into the next without leaving the thread's registers. A
row is spread over four lanes, and folding it takes two shuffles.

`wgmma` works in the background, and is awaited only when something needs its result. `mma` takes both
operands from registers, 16 of the depth at a time.
"""

from collections.abc import Iterator
from dataclasses import replace

from xlab.analysis.affine import Variable, as_expr
from xlab.cost.hardware import WARP
from xlab.emitters.chain.plan import ChainPlan
from xlab.tiles import ops
from xlab.tiles.layouts import MMA_COLUMNS, Accumulator, Fragments, Layout, Reduced, Vectors
from xlab.tiles.passes.layout_assignment import swizzle_for
from xlab.tiles.program import Kernel, Shared, Tile
from xlab.tiles.tensors import Tensor

_PIECE = 16


def stage_operands(kernel: Kernel, plan: ChainPlan) -> list[Kernel]:
    if any(tile.layout for tile in kernel.tiles.values()):
        return [kernel]
    warps = kernel.threads_in(None) // WARP
    sums = Accumulator("m", (warps, 1) if kernel.name == "chain" else (1, warps))
    layouts: dict[int, Layout] = {2: sums, 1: Reduced(sums, "n", MMA_COLUMNS * sums.warps[1])}
    new: dict[str, Tile | Shared] = {
        name: replace(x, layout=layouts[len(x.axes)]) for name, x in kernel.tiles.items()
    }
    vectors = {(each.at.id, each.axes): each.vector for each in plan.chain.inputs.values()}
    operands = {x for op in ops.walk(kernel.body) if isinstance(op, ops.Dot) for x in (op.left, op.right)}
    staged = {op.result for op in ops.walk(kernel.body) if isinstance(op, ops.Load) and op.result in operands}

    loads = (op for op in ops.walk(kernel.body) if isinstance(op, ops.Load) and op.result not in operands)
    sides = {op.result for op in loads if isinstance(kernel.declared.get(str(op.source.array)), Tensor)}
    columns = {name for name in sides if len(kernel.tiles[name].axes) == 1}

    def ring(name: str) -> ops.Slot:
        tile = replace(kernel.tiles[name], layout=None)
        new[f"{name}_tiles"] = Shared(tile, layout=swizzle_for(tile))
        return ops.Slot(f"{name}_tiles")

    def change(op: ops.Op) -> Iterator[ops.Op]:
        match op:
            case ops.Load(name, source) if name in staged:
                tensor, tile = kernel.declared.get(str(source.array)), kernel.tiles[name]
                id = tensor.of if isinstance(tensor, Tensor) else int(source.array)
                new[name] = replace(tile, layout=Vectors(vectors[id, tuple(tile.sizes)]))
                yield from (op, ops.Write(ring(name), name))
            case ops.Load(name) if name in columns:
                new[f"{name}_read"] = replace(kernel.tiles[name], layout=Reduced(sums, "m", plan.schedule.m))
                new[name] = replace(kernel.tiles[name], layout=Vectors(1))
                yield from (op, ops.Write(ring(name), name))
            case ops.Load(name) if name in sides:
                new[f"{name}_read"] = replace(kernel.tiles[name], layout=sums)
                new[name] = replace(kernel.tiles[name], layout=Vectors(1))
                yield from (op, ops.Write(ring(name), name), ops.Read(f"{name}_read", ring(name)))
            case ops.Map(given=given):
                yield replace(op, given=tuple((id, f"{x}_read" if x in sides else x) for id, x in given))
            case ops.Dot(_, str(left), str(right)) if plan.schedule.unit == "wgmma":
                source_of_left = ring(left) if left in staged else left
                yield replace(op, left=source_of_left, right=ring(right), unit="wgmma")
            case ops.Dot(name, str(left), str(right), accumulator):
                (depth,) = kernel.tiles[left].sizes.keys() - {"m"}
                piece = Variable("piece", 0, kernel.tiles[left].sizes[depth] // _PIECE - 1)
                start, parts = as_expr(piece) * _PIECE, list[ops.Op]()
                for each in (left, right):
                    part = f"{each}_part_{depth}"
                    layout = Fragments(sums, depth, 2) if each in staged else sums
                    new[part] = replace(kernel.tiles[each].resized(**{depth: _PIECE}), layout=layout)
                    within = replace(ring(each), offsets=((depth, start),)) if each in staged else None
                    parts.append(ops.Read(part, within) if within else ops.Slice(part, each, depth, start))
                product = ops.Dot(name, f"{left}_part_{depth}", f"{right}_part_{depth}", name, "mma")
                if not accumulator:
                    yield ops.Zeros(name)
                yield ops.For(piece, (*parts, product), unrolled=True)
            case ops.Store(target, value) if isinstance(kernel.declared.get(str(target.array)), Tensor):
                slot = ring(value)
                yield from (ops.AwaitStores(0), ops.Write(slot, value), ops.TensorStore(target, slot))
            case _:
                yield op

    body = _reading(_awaiting(ops.rewrite(kernel.body, change)), columns)
    if any(isinstance(op, ops.TensorStore) for op in ops.walk(body)):
        body += (ops.AwaitStores(0),)
    return [kernel.updated(body, new)]


def _reading(body: ops.Ops, columns: set[str]) -> ops.Ops:
    """A column input is read from its ring as late as can be, so that it holds few registers."""
    found, unread = list[ops.Op](), set(columns)
    for op in body:
        for name in sorted(each for each in unread if f"{each}_read" in ops.operands_of(op)):
            found.append(ops.Read(f"{name}_read", ops.Slot(f"{name}_tiles")))
            unread.remove(name)
        found.append(replace(op, body=_reading(op.body, unread)) if isinstance(op, ops.Nest) else op)
    return tuple(found)


def _awaiting(body: ops.Ops) -> ops.Ops:
    """Products in flight end before their sums are read, their operands replaced, or their block left."""
    found, sums, rings = list[ops.Op](), set[str](), set[str]()
    for op in body:
        wgmma = op if isinstance(op, ops.Dot) and op.unit == "wgmma" else None
        reads = set(ops.operands_of(replace(wgmma, accumulator=None) if wgmma else op))
        replaces = isinstance(op, ops.Load) and f"{op.result}_tiles" in rings
        if sums and (reads & sums or replaces or isinstance(op, ops.Nest)):
            found.append(ops.AwaitDots(0))
            sums, rings = set(), set()
        found.append(replace(op, body=_awaiting(op.body)) if isinstance(op, ops.Nest) else op)
        if wgmma:
            sums.add(wgmma.result)
            rings.update(slot.ring for slot in ops.pieces(wgmma, ops.Slot))
    if sums:
        found.append(ops.AwaitDots(0))
    return tuple(found)
