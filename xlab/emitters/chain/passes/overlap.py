"""Put off each step's last products until the next, so that the tensor cores work during its exponentials.

    for step in range(16):                         for step in range(16):
        scores = dot(a_tiles[0], b_tiles[step])        scores = dot(a_tiles[0], b_tiles[step])
        await_dots(pending=0)                          sums = dot(held, c_tiles[step - 1], accumulator=sums)
        term = map(..., scores)              ->        await_dots(pending=1)
        sums = apply("multiply", [sums, ...])          term_wide = map(..., scores)
        sums = dot(term, c_tiles[step], ...)           await_dots(pending=0)
        await_dots(pending=0)                          sums = apply("multiply", [sums, ...])
                                                       held = convert(term_wide)

Left alone, a warp group uses the tensor cores and the other units in turn. Now one step's last products run
while the next step's terms are computed. The first step has none to start, and the last step's follow the
loop. The price is registers for the terms that are `held`, and each tile stays in its ring a little longer.

A product in flight reads its registers until it is awaited. So a term stays in f32 until that wait, and
is rounded into its place after it.

FlashAttention-3 calls this intra-warpgroup pipelining.
"""

from dataclasses import replace

from xlab.analysis.affine import Variable, as_expr
from xlab.analysis.indexing_map import Constraint
from xlab.cost.accesses import Placed
from xlab.emitters.chain.plan import Chain, ChainPlan
from xlab.hlo.types import F32
from xlab.tiles import ops
from xlab.tiles.program import Kernel, Tile

#: Whether an earlier step has left its products to be started.
_OWED = Variable("owed", 0, 1)


def overlap_products(kernel: Kernel, plan: ChainPlan) -> list[Kernel]:
    if not plan.schedule.overlaps or kernel.name != "chain":
        return [kernel]
    tiles = dict(kernel.tiles)

    def change(op: ops.Op) -> ops.Ops | None:
        if not isinstance(op, ops.For) or op.variable.name != "step":
            return None
        walk = _Walk(op, plan.chain, tiles)
        return walk.overlapped() if walk.last and walk.first_end else None

    return [kernel.updated(ops.rewrite(kernel.body, change), tiles)]


class _Walk:
    """A consumer's loop. Its `last` products add to sums that outlive a step; the others end at `first_end`.

    What lies between the two may have a branch for masked tiles and one for whole ones. A step takes one.
    """

    def __init__(self, loop: ops.For, chain: Chain, tiles: dict[str, Tile]) -> None:
        self.loop, self.chain, self.tiles, every = loop, chain, tiles, [*ops.walk(loop.body)]
        dots = [op for op in every if isinstance(op, ops.Dot)]
        fresh = {op.result for op in dots if not op.accumulator}
        self.sums = {op.result for op in dots} - fresh - {x.result for x in every if isinstance(x, ops.Zeros)}
        branches = (op.body for op in loop.body if isinstance(op, ops.When))
        self.last = next(filter(None, map(self.last_in, (loop.body, *branches))), [])
        end = next((n for n, op in enumerate(loop.body) if self.last_in((*ops.walk([op]),))), 0)
        self.first_end = max((n for n in range(end) if isinstance(loop.body[n], ops.AwaitDots)), default=0)
        self.held = [f"{dot.result}_held{number or ''}" for number, dot in enumerate(self.last)]
        slots = dict.fromkeys(slot for op in self.last for slot in ops.pieces(op, ops.Slot))
        self.waits = tuple(ops.Wait(_beside(each, "full")) for each in slots)
        self.releases = tuple(ops.Arrive(_beside(each, "empty")) for each in slots)

    def last_in(self, body: ops.Ops) -> list[ops.Dot]:
        return [op for op in body if isinstance(op, ops.Dot) and op.result in self.sums]

    def overlapped(self) -> ops.Ops:
        body, pairs = self.loop.body, [*zip(self.held, self.last, strict=True)]
        self.tiles.update({name: self.tiles[str(dot.left)] for name, dot in pairs})
        starting = _step_before(tuple(replace(dot, left=name) for name, dot in pairs))
        step = (
            *body[: self.first_end],
            _when(0, ops.AwaitDots(0)),
            _when(1, *starting, ops.AwaitDots(len(pairs))),
            *self.put_off(body[self.first_end + 1 :]),
            ops.Let(_OWED, as_expr(1)),
        )
        return (
            ops.Let(_OWED, ops.ZERO),
            *map(ops.Zeros, self.held),
            replace(self.loop, body=step),
            _when(1, *starting, ops.AwaitDots(0), *_step_before(self.releases)),
        )

    def put_off(self, body: ops.Ops) -> ops.Ops:
        """With the last products' terms held in their place, once those of the step before have ended."""
        kept = [op for op in body if op not in (*self.waits, *self.releases)]
        if not (last := self.last_in(body)):
            return tuple(replace(x, body=self.put_off(x.body)) if type(x) is ops.When else x for x in kept)
        before, after = kept[: kept.index(last[0])], kept[kept.index(last[0]) :]
        repairs, wide = [op for op in before if ops.result_of(op) in self.sums], list[str]()
        before = [op for op in before if op not in repairs]
        for term in (str(dot.left) for dot in last):
            wide.append(name := f"{term}_wide")
            self.tiles[name] = replace(self.tiles[term], type=F32)
            (at,) = (n for n, op in enumerate(before) if ops.result_of(op) == term)
            if unrounded := self.unrounded(before[at], name):
                is_read = any(term in ops.operands_of(op) for op in before)
                before[at + is_read : at + 1] = [unrounded]
            else:
                before.append(ops.Convert(name, term))
        return (
            *before,
            *self.waits,  # Even if it is over at once, a wait keeps ptxas from moving the next one up.
            ops.AwaitDots(0),
            _when(1, *_step_before(self.releases)),
            *repairs,
            *map(ops.Convert, self.held, wide),
            *(op for op in after if not isinstance(op, ops.Dot | ops.AwaitDots)),
        )

    def unrounded(self, op: ops.Op, name: str) -> ops.Op | None:
        """If an operation only rounds an f32 value, the one that gives that value a `name`."""
        if not isinstance(op, ops.Map):
            return replace(op, result=name) if isinstance(op, ops.Convert) else None
        at = self.chain.unrounded(Placed(int(op.value.array), op.value.index))
        return replace(op, result=name, value=ops.Access(at.id, at.index)) if at else None


def _when(owed: int, *body: ops.Op) -> ops.When:
    return ops.When((Constraint(as_expr(_OWED), owed, owed),), body)


def _beside(tiles: ops.Slot, kind: str) -> ops.Slot:
    """The mbarrier that says when a stage is `full`, or `empty`."""
    return replace(tiles, ring=tiles.ring.removesuffix("tiles") + kind)


def _step_before(body: ops.Ops) -> ops.Ops:
    return ops.transform(body, ops.Slot, lambda slot: replace(slot, position=slot.position - 1))
