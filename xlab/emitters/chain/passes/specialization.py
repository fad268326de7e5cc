"""Give the loads to a producer warp, which drives the copy engine, and everything else to the consumers.

    with role("producer", ...):                        with role("consumer", ...):
        for step in range(16):                             for step in range(16):
            wait(b_empty[b_count - 2])                         wait(b_full[b_count])
            arrive(b_full[b_count], expect_bytes=...)          sums = dot(a_tiles[0], b_tiles[b_count], ...)
            tensor_load(b_tiles[b_count], ...)                 await_dots(pending=0)
            b_count = let(b_count + 1)                         arrive(b_empty[b_count])

Both roles keep the kernel's loops and its scalars, and each counts the tiles that have passed through a ring.
Every ring has its own mbarriers, so an operand is awaited just before its first product, and let go just
after its last. Only the small rings of a step's column inputs share theirs.

The consumers' warp groups never wait for one another. While one is at its exponentials,
another has the tensor cores.
"""

from collections.abc import Iterator
from dataclasses import replace

from xlab.analysis.affine import Expr, Variable, as_expr
from xlab.emitters.chain.plan import ChainPlan
from xlab.tiles import ops
from xlab.tiles.passes.handover import Handover
from xlab.tiles.program import Declaration, Kernel, Mbarriers, Shared
from xlab.tiles.schedule import GROUP_WARPS, role_registers

_MOST_TILES = 1 << 30


def specialize_warps(kernel: Kernel, plan: ChainPlan) -> list[Kernel]:
    schedule = plan.schedule
    if not schedule.specialized or kernel.name != "chain":
        return [kernel]
    roles, warps = _Roles(kernel, schedule.stages), schedule.warps[0]
    new: dict[str, Declaration] = {}
    for name in roles.loaded:
        ring = roles.handover(name)
        new[f"{name}_tiles"] = replace(kernel.all(Shared)[f"{name}_tiles"], stages=ring.stages)
        new |= ring.mbarriers(warps)
    for vote in (op for op in ops.walk(kernel.body) if isinstance(op, ops.Vote)):
        new[f"{vote.target.ring}_cast"] = Mbarriers(1, warps)
    counting = [ops.Let(each, ops.ZERO) for each in roles.counts.values()]
    producing = (*counting, *roles.producer(kernel.body))
    consuming = (*counting, *roles.consumer(kernel.body))
    few, many = role_registers(schedule) or (None, None)
    body = (
        ops.Role("producer", warps, GROUP_WARPS, producing, few, one_thread=True),
        ops.Role("consumer", 0, warps, consuming, many),
    )
    return [replace(kernel.updated(body, new), threads=schedule.threads)]


def _loaded_in(body: ops.Ops) -> list[str]:
    return list(dict.fromkeys(op.result for op in ops.walk(body) if isinstance(op, ops.Load)))


class _Roles:
    """`counts` has a variable for each operand that is loaded more than once.

    The first of the `columns` leads them: its mbarriers and its count serve them all.
    """

    def __init__(self, kernel: Kernel, stages: int) -> None:
        self.kernel, self.stages = kernel, stages
        self.loaded = _loaded_in(kernel.body)
        self.columns = [name for name in self.loaded if len(kernel.tiles[name].axes) == 1]
        again = map(self.leader, _loaded_in(tuple(op for op in kernel.body if isinstance(op, ops.Nest))))
        self.counts = {name: Variable(f"{name}_count", 0, _MOST_TILES - 1) for name in again}

    def group(self, name: str) -> list[str]:
        return self.columns if name in self.columns else [name]

    def leader(self, name: str) -> str:
        return self.group(name)[0]

    def handover(self, name: str) -> Handover:
        is_reused = self.leader(name) in self.counts
        return Handover(f"{self.leader(name)}_", self.stages if is_reused else 1, is_reused)

    def position(self, name: str) -> Expr:
        return as_expr(self.counts.get(self.leader(name), 0))

    def stage(self, name: str) -> ops.Slot:
        return ops.Slot(f"{name}_tiles", self.position(name))

    def advance(self, name: str) -> list[ops.Op]:
        return [ops.Let(self.counts[name], as_expr(self.counts[name]) + 1)] if name in self.counts else []

    def producer(self, body: ops.Ops) -> ops.Ops:
        found: list[ops.Op] = []
        for op in body:
            match op:
                case ops.Load(name, source):
                    group, ring, position = self.group(name), self.handover(name), self.position(name)
                    if name == group[0]:
                        found += ring.claim(position, sum(self.kernel.tiles[x].bytes for x in group))
                    found.append(ops.TensorLoad(self.stage(name), source, ring.full(position)))
                    found += self.advance(group[0]) if name == group[-1] else []
                case ops.For() | ops.When() if inside := self.producer(op.body):
                    found.append(replace(op, body=inside))
                case ops.Let(variable) if variable.name not in ("kind", "inside"):
                    found.append(op)
                case ops.Tally(_, votes):
                    found += [ops.Wait(ops.Slot(f"{votes.ring}_cast")), op]
        return tuple(found)

    def consumer(self, body: ops.Ops) -> ops.Ops:
        found = [replace(op, body=self.consumer(op.body)) if isinstance(op, ops.Nest) else op for op in body]
        while load := next((op for op in reversed(found) if isinstance(op, ops.Load)), None):
            at = max(n for n, op in enumerate(found) if op is load)
            rest, name = tuple(found[at + 2 :]), load.result
            found[at:] = self.guarded(rest, name) if name == self.leader(name) else rest
        return tuple(x for op in found for x in self.voting(op))

    def voting(self, op: ops.Op) -> Iterator[ops.Op]:
        yield op
        if isinstance(op, ops.Vote):
            cast = ops.Slot(f"{op.target.ring}_cast")
            yield from (ops.Arrive(cast), ops.Wait(cast))

    def guarded(self, body: ops.Ops, name: str) -> ops.Ops:
        """What follows a load, with a wait before the tile's first use, and its release after the last."""
        staged = {ops.Slot(f"{each}_tiles"): self.stage(each) for each in self.group(name)}
        slots = ([slot for x in ops.walk([op]) for slot in ops.pieces(x, ops.Slot)] for op in body)
        uses = [number for number, each in enumerate(slots) if not staged.keys().isdisjoint(each)]
        ring, position = self.handover(name), self.position(name)
        waiting = ops.Wait(ring.full(position))
        if not ring.is_reused:
            return (*body[: uses[0]], waiting, *body[uses[0] :])
        if all(isinstance(body[n], ops.When) for n in uses):  # A step's branches, of which one is taken.
            return tuple(
                replace(x, body=self.guarded(x.body, name)) if n in uses and isinstance(x, ops.When) else x
                for n, x in enumerate(body)
            )
        done = body.index(ops.AwaitDots(0), uses[-1]) if isinstance(body[uses[-1]], ops.Dot) else uses[-1]
        if name in self.columns:  # Their reads are then free to mingle with the arithmetic.
            read = {ops.result_of(body[n]) for n in uses}
            done = max(n for n, op in enumerate(body) if not read.isdisjoint(ops.operands_of(op)))
        using = ops.transform(body[uses[0] : done + 1], ops.Slot, lambda x: staged.get(x, x))
        release = (ops.Arrive(ring.empty(position)), *self.advance(name))
        return (*body[: uses[0]], waiting, *using, *release, *body[done + 1 :])
