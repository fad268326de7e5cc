"""The tile IR's operations.

A *tile* is a small array in a block's registers, with named axes. Operations refer to tiles by name, and a
loop carries a tile by assigning it again. Indices are affine expressions of the grid's and the loops'
variables, and of the axes of the tile that is being loaded, computed or stored.

An operation is run by all the threads of a block together, or inside a `Role` by those of the role.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from xlab.analysis.affine import Expr, Variable, as_expr
from xlab.analysis.indexing_map import Constraint, IndexingMap, indexing_map
from xlab.hlo.tuning import Unit
from xlab.tiles.layouts import Layout

ZERO = as_expr(0)


@dataclass(frozen=True, slots=True)
class Access:
    """Elements of an HLO instruction, given by its id, or of an array that the kernel declares by name.

    The index's constraints are the *mask*: elements outside them are neither read nor written.
    """

    array: int | str
    index: IndexingMap

    def masked(self, *more: Constraint) -> Access:
        return Access(self.array, indexing_map((), self.index.results, (*self.index.constraints, *more)))


@dataclass(frozen=True, slots=True)
class Slot:
    """One stage of a ring of shared tiles, or of mbarriers: number `position` modulo the ring's stages.

    A tile that is smaller than the stage starts at `offsets` within it, by axis.
    """

    ring: str
    position: Expr = ZERO
    offsets: tuple[tuple[str, Expr], ...] = ()


class Op:
    """The base of all operations. Those that give a tile name it in a field called `result`."""

    __slots__ = ()


# Arithmetic.


@dataclass(frozen=True, slots=True)
class Zeros(Op):
    result: str


@dataclass(frozen=True, slots=True)
class Full(Op):
    result: str
    number: float


@dataclass(frozen=True, slots=True)
class Index(Op):
    """An index expression as a tile of integers."""

    result: str
    of_each: Expr


@dataclass(frozen=True, slots=True)
class Map(Op):
    """An HLO instruction at an index, computed by the elemental emitter.

    Some of the instructions that it depends on are `given` as tiles, and it reads any other input from
    memory itself. Masked elements are `fill`, or anything if there is none. A given tile that lacks an axis
    is the same all along it.
    """

    result: str
    value: Access
    given: tuple[tuple[int, str], ...] = ()
    fill: float | None = None


@dataclass(frozen=True, slots=True)
class Convert(Op):
    result: str
    value: str


@dataclass(frozen=True, slots=True)
class Apply(Op):
    """One of HLO's elementwise ops. An operand that lacks an axis is the same all along it."""

    result: str
    opcode: str
    operands: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Slice(Op):
    """The part of a tile from `start` on along `axis`. No element moves to another thread."""

    result: str
    value: str
    axis: str
    start: Expr


@dataclass(frozen=True, slots=True)
class Dot(Op):
    """The product over the axis that both operands have, added to `accumulator` if there is one.

    `wgmma` only starts here. It reads its operands, and gives its result, by the time of an `AwaitDots`.
    """

    result: str
    left: str | Slot
    right: str | Slot
    accumulator: str | None = None
    unit: Unit | None = None


@dataclass(frozen=True, slots=True)
class Reduce(Op):
    """The fold by `opcode` of the axis that the result lacks, and of `accumulator` if there is one."""

    result: str
    value: str
    accumulator: str | None = None
    opcode: str = "add"


# Between global memory and registers.


@dataclass(frozen=True, slots=True)
class Load(Op):
    """Masked elements are `fill`, or anything if there is none."""

    result: str
    source: Access
    fill: float | None = None


@dataclass(frozen=True, slots=True)
class Store(Op):
    target: Access
    value: str


@dataclass(frozen=True, slots=True)
class Prefetch(Op):
    """A hint to bring into the L2 cache what a load of a tile `like` this one would read."""

    source: Access
    like: str


# Between shared memory and registers.


@dataclass(frozen=True, slots=True)
class Read(Op):
    result: str
    source: Slot


@dataclass(frozen=True, slots=True)
class Write(Op):
    target: Slot
    value: str


# Between global and shared memory, in the background.


@dataclass(frozen=True, slots=True)
class CopyAsync(Op):
    """`cp.async`: each thread starts to copy its vectors of `layout`. Masked elements arrive as zeros."""

    target: Slot
    source: Access
    layout: Layout


@dataclass(frozen=True, slots=True)
class CommitCopies(Op):
    """Make a batch of the copies started since the last one, even if there are none."""


@dataclass(frozen=True, slots=True)
class AwaitCopies(Op):
    """Wait for all but the latest `pending` batches of copies."""

    pending: int


@dataclass(frozen=True, slots=True)
class TensorLoad(Op):
    """The copy engine fetches a tile of a tensor, and counts its bytes on `mbarrier`.

    If it is a `multicast`, every block of the cluster asks for the same tile, and fetches a share for all.
    """

    target: Slot
    source: Access
    mbarrier: Slot
    multicast: bool = False


@dataclass(frozen=True, slots=True)
class TensorStore(Op):
    """The copy engine writes a tile of a tensor. It has read `source` by the time of an `AwaitStores`."""

    target: Access
    source: Slot


@dataclass(frozen=True, slots=True)
class AwaitStores(Op):
    pending: int


# Synchronisation.


@dataclass(frozen=True, slots=True)
class AwaitDots(Op):
    pending: int


@dataclass(frozen=True, slots=True)
class Barrier(Op):
    """Wait for the other threads. After a `fence`, `wgmma` and the copy engine see what they have written."""

    fence: bool = False


@dataclass(frozen=True, slots=True)
class Arrive(Op):
    """Each warp arrives once, and announces bytes on their way. With `everywhere`, in all of the cluster.

    With a `fence`, its reads of shared memory end first, so that the copy engine may then write there.
    """

    mbarrier: Slot
    expect_bytes: int = 0
    everywhere: bool = False
    fence: bool = False


@dataclass(frozen=True, slots=True)
class Wait(Op):
    """Wait for the phase that belongs to this position. Those before position 0 count as complete."""

    mbarrier: Slot


# Control.


@dataclass(frozen=True, slots=True)
class Let(Op):
    """Give `variable` a value, or a new one, that is known only at run time: perhaps an element of memory."""

    variable: Variable
    be: Expr | Access


@dataclass(frozen=True, slots=True)
class Vote(Op):
    """Each warp leaves in its word of `target` whether any element that it holds is not zero."""

    target: Slot
    value: str


@dataclass(frozen=True, slots=True)
class Tally(Op):
    """`variable` is 1 if any warp's vote was, and else 0."""

    variable: Variable
    source: Slot


@dataclass(frozen=True, slots=True)
class For(Op):
    """`variable` counts from `start` by `step`, up to `stop` or else to the end of its own range."""

    variable: Variable
    body: Ops
    start: Expr = ZERO
    step: int = 1
    unrolled: bool = False
    stop: Expr | None = None


@dataclass(frozen=True, slots=True)
class When(Op):
    conditions: tuple[Constraint, ...]
    body: Ops


@dataclass(frozen=True, slots=True)
class Role(Op):
    """What some of the block's warps do, while the other roles run. Each thread keeps `registers`.

    If `one_thread`, a single thread does it all, which is enough to drive the copy engine. Several
    `instances` each have so many `warps`, and run the same code with their own number as `instance`.
    """

    name: str
    first_warp: int
    warps: int
    body: Ops
    registers: int | None = None
    one_thread: bool = False
    instances: int = 1

    @property
    def instance(self) -> Variable:
        return Variable("instance", 0, self.instances - 1)

    def separated(self) -> list[Role]:
        """A role for each instance."""
        if self.instances == 1:
            return [self]
        return [
            replace(
                self,
                name=f"{self.name} {n}",
                first_warp=self.first_warp + n * self.warps,
                body=substitute(self.body, {self.instance: as_expr(n)}),
                instances=1,
            )
            for n in range(self.instances)
        ]


Ops = tuple[Op, ...]
Nest = For | When | Role
Part = TypeVar("Part")


def walk(ops: Iterable[Op]) -> Iterator[Op]:
    """Every operation, each nest before what is inside it."""
    for op in ops:
        yield op
        if isinstance(op, Nest):
            yield from walk(op.body)


def rewrite(ops: Iterable[Op], change: Callable[[Op], Iterable[Op] | None]) -> Ops:
    """Replace each operation by what `change` gives for it, inner ones first. None keeps it."""
    found: list[Op] = []
    for op in ops:
        op = replace(op, body=rewrite(op.body, change)) if isinstance(op, Nest) else op
        found += (op,) if (new := change(op)) is None else new
    return tuple(found)


def transform(part: Part, kind: type, change: Callable[[Any], Any]) -> Part:
    """`part`, which is an operation or anything in one, with `change` applied to each piece of that kind."""
    if isinstance(part, kind):
        return change(part)
    if isinstance(part, Constraint):
        return part._replace(expr=transform(part.expr, kind, change))
    if isinstance(part, tuple):
        return tuple(transform(each, kind, change) for each in part)  # type: ignore[return-value]
    if isinstance(part, Op | Access | Slot):
        record: Any = part
        return replace(
            record, **{x.name: transform(getattr(part, x.name), kind, change) for x in fields(record)}
        )
    return part


def substitute(part: Part, values: Mapping[Variable, Expr]) -> Part:
    return transform(part, Expr | IndexingMap, lambda each: each.substitute(values))  # type: ignore[arg-type]


def pieces(op: Op, kind: type[Part]) -> list[Part]:
    """The accesses or the slots of one operation."""
    values = (getattr(op, each.name) for each in fields(op))  # type: ignore[arg-type]
    return [each for each in values if isinstance(each, kind)]


def result_of(op: Op) -> str | None:
    return getattr(op, "result", None)


def operands_of(op: Op) -> list[str]:
    """The tiles that an operation reads."""
    if isinstance(op, Map):
        return [name for _, name in op.given]
    if isinstance(op, Apply):
        return list(op.operands)
    names = (getattr(op, field, None) for field in ("value", "left", "right", "accumulator"))
    return [each for each in names if isinstance(each, str)]
