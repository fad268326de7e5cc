"""Put a barrier wherever a thread touches shared memory that another may still be writing or reading.

    write(staging[0], product)                write(staging[0], product)
    vectors = read(staging[0])          ->    barrier()
                                              vectors = read(staging[0])

The pass walks the kernel, and remembers what has been read and written since the last barrier. A read must
not follow a write of the same memory, nor a write a read. A loop is walked twice, the second time with what
its previous trip left behind. Stages of a ring are told apart by their positions, so that one barrier a step
is enough for a whole pipeline. What the copy engine loads needs none, since mbarriers guard it.

`wgmma` and the copy engine see a thread's writes only after a *fence*, which goes with the barrier. Nor does
an mbarrier hold the engine back until a thread's reads have ended, so their release has a fence too.

Triton's counterpart is its `Membar` analysis.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from xlab.analysis.affine import Expr, as_expr
from xlab.tiles import ops
from xlab.tiles.program import Kernel, Shared
from xlab.tiles.verifier import extent_of, overlap


class _Touch(NamedTuple):
    """A position of None stands for any stage."""

    ring: str
    position: Expr | None
    writes: bool


_Touches = frozenset[_Touch]


def insert_barriers(kernel: Kernel, schedule: object) -> list[Kernel]:
    hazards = _Hazards(kernel)
    body, releasing = hazards.block(kernel.body, frozenset())[0], hazards.mbarriers_after_reads()

    def fenced(op: ops.Op) -> ops.Ops | None:
        if isinstance(op, ops.Arrive) and op.mbarrier.ring in releasing:
            return (replace(op, fence=True),)
        return None

    return [replace(kernel, body=ops.rewrite(body, fenced) if releasing else body)]


@dataclass
class _Hazards:
    kernel: Kernel

    def block(self, body: ops.Ops, pending: _Touches) -> tuple[ops.Ops, _Touches]:
        """`body` with its barriers, and what is pending after it."""
        found: list[ops.Op] = []
        for op in body:
            starts, leaves = self.touches(op)
            if isinstance(op, ops.Role):
                op = replace(op, body=self.block(op.body, frozenset())[0])
            elif isinstance(op, ops.For | ops.When) and len({each.writes for each in starts | leaves}) > 1:
                op, pending = self.nest(op, pending)
            elif isinstance(op, ops.Barrier):
                op, pending = ops.Barrier(op.fence or self.needs_fence(pending)), frozenset()
            else:
                if any(self.conflict(old, new) for old in pending for new in starts):
                    found.append(ops.Barrier(self.needs_fence(pending)))
                    pending = frozenset()
                pending |= leaves
            found.append(op)
        return tuple(found), pending

    def nest(self, op: ops.For | ops.When, pending: _Touches) -> tuple[ops.Op, _Touches]:
        body, after = self.block(op.body, pending)
        if isinstance(op, ops.When):
            return replace(op, body=body), pending | after
        previous = {op.variable: as_expr(op.variable) - op.step}
        carried = {x._replace(position=x.position and x.position.substitute(previous)) for x in after}
        if op.variable.extent > op.step:
            body, after = self.block(op.body, pending | carried)
        after = frozenset(each._replace(position=None) for each in after)
        # A loop with a `stop` may make no trip, and then none of its barriers is passed.
        return replace(op, body=body), after | pending if op.stop else after

    def touches(self, outer: ops.Op) -> tuple[_Touches, _Touches]:
        """What an operation or a nest begins to touch, and what it leaves for others to wait for."""
        starts, leaves, guarded = set[_Touch](), set[_Touch](), self.rings_of(ops.TensorLoad)
        counters = {op.variable for op in ops.walk([outer]) if isinstance(op, ops.For)}
        for op in ops.walk([outer]):
            slots = [
                x for x in ops.pieces(op, ops.Slot) if x.ring in self.kernel.all(Shared).keys() - guarded
            ]
            writes = isinstance(op, ops.Write | ops.CopyAsync | ops.Vote)
            own = {
                _Touch(x.ring, None if counters & x.position.variables else x.position, writes) for x in slots
            }
            starts |= own
            if isinstance(op, ops.AwaitCopies):
                leaves |= {_Touch(ring, None, True) for ring in self.rings_of(ops.CopyAsync)}
            elif isinstance(op, ops.AwaitStores):
                leaves |= {_Touch(ring, None, False) for ring in self.rings_of(ops.TensorStore)}
            elif not isinstance(op, ops.CopyAsync | ops.TensorStore):  # Those count once they are awaited.
                leaves |= own
        return frozenset(starts), frozenset(leaves)

    def conflict(self, old: _Touch, new: _Touch) -> bool:
        first, second = (self.kernel.all(Shared)[each.ring] for each in (old, new))
        if old.ring != new.ring:
            return (old.writes or new.writes) and overlap(extent_of(first), extent_of(second))
        if old.writes == new.writes or old.position is None or new.position is None:
            return old.writes != new.writes
        apart = new.position - old.position
        return bool(apart.terms) or apart.constant % first.stages == 0

    def needs_fence(self, pending: Iterable[_Touch]) -> bool:
        return any(each.writes and each.ring in self.rings_of(ops.Dot | ops.TensorStore) for each in pending)

    def mbarriers_after_reads(self) -> set[str]:
        """Those that the producer waits for before it overwrites a tile that threads have read.

        A product's operands are left out: they are released after it, and it has waited for those reads.
        """
        guarded, awaited = defaultdict[str, set[str]](set), None
        for op in ops.walk(self.kernel.body):
            if isinstance(op, ops.Wait):
                awaited = op.mbarrier.ring
            elif isinstance(op, ops.TensorLoad) and awaited:
                guarded[awaited].add(op.target.ring)
        read, multiplied = self.rings_of(ops.Read), self.rings_of(ops.Dot)
        return {name for name, rings in guarded.items() if rings & read and not rings & multiplied}

    def rings_of(self, kind: object) -> set[str]:
        chosen = (op for op in ops.walk(self.kernel.body) if isinstance(op, kind))  # type: ignore[arg-type]
        return {slot.ring for op in chosen for slot in ops.pieces(op, ops.Slot)}
