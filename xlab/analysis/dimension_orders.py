"""Dimension orders: where the dimensions of a dot lie in the memory of an array near it.

An order cuts each axis of an array into *fragments*, and labels each with the dot's dimension that it is part
of. A transpose permutes fragments, a reshape cuts and regroups them, and a broadcast drops some. Walking them
from minor to major gives each dimension's *iteration spec*: the strides and counts with which a tile visits
it.

Within one label, the order of fragments in memory is always their order of significance. XLA's counterpart is
`triton_tiling_propagation.cc`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from xlab.analysis.affine import Expr, total
from xlab.hlo import ops
from xlab.hlo.editor import Reason
from xlab.hlo.module import Computation, Instruction

#: A concatenation's pieces must be whole vectors, or each element would choose its own source.
CONCATENATE_MULTIPLE = 8


class Untileable(Exception):
    """A tile cannot be followed through `blocker`. `problem` completes a sentence that starts with it."""

    def __init__(self, rule: str, blocker: Instruction, problem: str, remedy: str = "", **facts: object):
        self.rule, self.blocker, self.remedy = rule, blocker, remedy
        self.reason = Reason(
            "{opcode} '{name}' " + problem, opcode=blocker.opcode, name=blocker.name, **facts
        )


@dataclass(frozen=True, slots=True)
class Fragment:
    """Of `count` positions in memory, the dot sees `sliced` from `start` on, each `repeats` times.

    The label is None for an axis of which the dot sees just one position.
    """

    label: int | None
    count: int
    start: int
    sliced: int
    repeats: int = 1

    @property
    def is_whole(self) -> bool:
        return not self.start and self.sliced == self.count


@dataclass(frozen=True, slots=True)
class Entry:
    """A run of one dimension that has a single stride. `subfragments` lists its pieces, minor first."""

    stride: int
    count: int
    slice_start: int
    sliced_count: int
    subfragments: tuple[int, ...]
    broadcast_multiplier: int = 1


Axis = tuple[Fragment, ...]


@dataclass(frozen=True, slots=True)
class DimensionOrder:
    """The fragments of each axis, minor first. An axis of size one has none."""

    axes: tuple[Axis, ...]

    @property
    def fragments(self) -> list[Fragment]:
        return [each for axis in reversed(self.axes) for each in axis]

    def specs(self) -> dict[int, tuple[Entry, ...]]:
        """Each label's entries, minor first. A label that was broadcast away has none."""
        found: dict[int, tuple[Entry, ...]] = {}
        stride, previous = 1, None
        for each in self.fragments:
            if each.label is not None:
                entries = found.get(each.label, ())
                new = Entry(stride, each.count, each.start, each.sliced, (each.count,), each.repeats)
                if previous and previous.label == each.label and previous.is_whole:
                    entries, new = entries[:-1], _join(entries[-1], each)
                found[each.label] = (*entries, new)
            stride, previous = stride * each.count, each
        return found

    def is_equivalent(self, other: "DimensionOrder") -> bool:
        """Whether a tile reads the same memory under both, however their fragments were cut."""

        def physical(order: DimensionOrder) -> object:
            specs = {n: [replace(x, subfragments=()) for x in spec] for n, spec in order.specs().items()}
            return specs, [each.start for each in order.fragments if each.label is None]

        return self == other or physical(self) == physical(other)

    def position(self, index: Sequence[Expr]) -> Expr:
        """Where the dot's element at `index` lies, in an array that holds each of them once."""
        terms = []
        for label, spec in self.specs().items():
            rest = index[label]
            for entry in spec:
                terms.append(rest % entry.count * entry.stride)
                rest //= entry.count
        return total(terms)


SCALAR = DimensionOrder(())


def plain_order(sizes: Sequence[int], labels: Sequence[int] | None = None) -> DimensionOrder:
    pairs = zip(labels or range(len(sizes)), sizes, strict=True)
    return DimensionOrder(tuple((Fragment(label, n, 0, n),) * (n > 1) for label, n in pairs))


def toward_operand(
    computation: Computation, instruction: Instruction, number: int, order: DimensionOrder
) -> DimensionOrder:
    """The order of an operand, given that of the result."""
    op, operands = instruction.op, computation.operands(instruction)
    sizes, axes = operands[number].array.sizes, list(order.axes)
    match op:
        case _ if op.is_elementwise:
            return order if sizes else SCALAR
        case ops.Transpose():
            return _permute(instruction, order, [op.dimensions.index(axis) for axis in range(len(sizes))])
        case ops.Reshape() | ops.Bitcast():
            return _regroup(instruction, order, sizes)
        case ops.Broadcast():
            kept = [axis if size > 1 else None for axis, size in zip(op.dimensions, sizes, strict=True)]
            return _keep(instruction, order, kept)
        case ops.BitcastConvert() if len(sizes) <= len(axes):
            # Several narrow elements may come from one wide one.
            return _keep(instruction, order, range(len(sizes)))
        case ops.DynamicSlice() | ops.Pad() if number:
            return SCALAR
        case ops.Slice() if all(stride == 1 for stride in op.strides):
            starts: Sequence[int | None] = op.starts
        case ops.DynamicSlice():
            starts = [None] * len(sizes)
        case ops.Pad() if not any(op.interior):
            starts = [-low for low in op.low]
        case ops.Concatenate():
            if op.dimension == len(sizes) - 1 and sizes[-1] % CONCATENATE_MULTIPLE:
                problem = "has a piece {size} wide, and a tile reads its rows {multiple} elements at a time"
                remedy = f"Make each piece a multiple of {CONCATENATE_MULTIPLE} wide."
                raise Untileable(
                    "ragged_concatenate",
                    instruction,
                    problem,
                    remedy,
                    size=sizes[-1],
                    multiple=CONCATENATE_MULTIPLE,
                )
            before = sum(each.array.sizes[op.dimension] for each in operands[:number])
            starts = [-before * (axis == op.dimension) for axis in range(len(sizes))]
        case _:
            raise Untileable(
                "not_tileable",
                instruction,
                "does not read a dense tile of its operand for each tile of its result",
            )
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        if start or size != instruction.array.sizes[axis]:
            axes[axis] = _resize(instruction, axes[axis], start, size)
    return DimensionOrder(tuple(axes))


def toward_result(instruction: Instruction, order: DimensionOrder) -> DimensionOrder:
    """The order of the result, given that of an operand which comes from the dot."""
    op = instruction.op
    if isinstance(op, ops.Transpose):
        return _permute(instruction, order, op.dimensions)
    if isinstance(op, ops.Reshape | ops.Bitcast):
        return _regroup(instruction, order, instruction.array.sizes)
    is_one_to_one = op.is_elementwise or isinstance(op, ops.BitcastConvert)
    if is_one_to_one and len(order.axes) == instruction.array.rank:
        return order
    problem = "does not turn each element of the product into one element of its own, as an epilogue must"
    raise Untileable(
        "not_an_epilogue",
        instruction,
        problem,
        "Only elementwise ops, reshapes and transposes can follow a product.",
    )


def _join(minor: Entry, major: Fragment) -> Entry:
    return replace(
        minor,
        count=minor.count * major.count,
        slice_start=minor.count * major.start,
        sliced_count=minor.count * major.sliced,
        subfragments=(*minor.subfragments, major.count),
    )


def _permute(
    instruction: Instruction, order: DimensionOrder, sources: Sequence[int | None]
) -> DimensionOrder:
    """Axis i of the new order is axis `sources[i]` of the old, or has size one."""
    latest: dict[int | None, int] = {}
    for source in (each for each in sources if each is not None):
        for label in (each.label for each in order.axes[source] if each.label is not None):
            if latest.get(label, source) > source:
                problem = "reorders the pieces of one dimension of the product, so a tile would be scattered"
                raise Untileable("reordered_fragments", instruction, problem)
            latest[label] = source
    return DimensionOrder(tuple(() if source is None else order.axes[source] for source in sources))


def _regroup(instruction: Instruction, order: DimensionOrder, sizes: Sequence[int]) -> DimensionOrder:
    pending, axes = [each for each in reversed(order.fragments) if each.count > 1], []
    for size in reversed(sizes):
        axis = []
        while size > 1:
            each = pending.pop()
            if size % each.count:
                if each.count % size:
                    problem = "cuts a run of {count} elements into rows of {size}, which do not divide it"
                    raise Untileable("indivisible_reshape", instruction, problem, count=each.count, size=size)
                if not each.is_whole:
                    raise Untileable(
                        "reshaped_slice", instruction, "cuts through a dimension that is sliced afterwards"
                    )
                pending.append(Fragment(each.label, each.count // size, 0, each.count // size))
                each = replace(each, count=size, sliced=size)
            axis.append(each)
            size //= each.count
        axes.append(tuple(axis))
    return DimensionOrder(tuple(reversed(axes)))


def _keep(instruction: Instruction, order: DimensionOrder, kept: Sequence[int | None]) -> DimensionOrder:
    """Drop the other axes. A dimension may lose its minor part, as a scale for a group of weights does."""
    lost: dict[int | None, int] = {}
    seen: set[int | None] = set()
    axes: list[Axis] = []
    for number, axis in reversed(list(enumerate(order.axes))):
        if number in kept:
            axes.append(tuple(replace(each, repeats=each.repeats * lost.pop(each.label, 1)) for each in axis))
            seen.update(each.label for each in axis)
            continue
        axes.append(())
        for each in (each for each in axis if each.label is not None):
            if each.label in seen:
                problem = (
                    "fills only part of one dimension of the product, so no stride describes its operand"
                )
                raise Untileable("partial_broadcast", instruction, problem)
            lost[each.label] = lost.get(each.label, 1) * each.sliced * each.repeats
    return _permute(instruction, DimensionOrder(tuple(reversed(axes))), kept)


def _resize(instruction: Instruction, axis: Axis, start: int | None, size: int) -> Axis:
    """The axis as part of one of `size` elements, from `start` on, or from a place known only at run time."""
    *minor, major = axis or (Fragment(None, 1, 0, 1),)
    while minor and minor[-1].label == major.label and minor[-1].is_whole:
        inner = minor.pop()
        n = inner.count
        major = Fragment(major.label, major.count * n, major.start * n, major.sliced * n, inner.repeats)
    run = math.prod(each.count for each in minor)
    if size % run or (start or 0) % run or (start is None and minor):
        problem = "cuts an axis that holds several of the product's dimensions, within a run of {run}"
        raise Untileable("fragmented_slice", instruction, problem, run=run)
    count = size // run
    if start is None:
        return (replace(major, count=count, start=0, sliced=count),)
    return (
        *minor,
        replace(major, count=count, start=major.start + start // run, sliced=min(major.sliced, count)),
    )
