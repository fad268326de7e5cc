"""Compute each op with its axes in the order in which they lie in memory, as PyTorch's own kernels do.

A lowering sees a tensor's axes in their logical order, so a channels-last image arrives behind a transpose.
Here such transposes sink through every op that works in any order, and most meet their inverses.

    a = transpose(x), dimensions={0,3,1,2}
    y = convolution(a, w), dim_labels=bf01_oi01->bf01        ->    y = convolution(x, w), b01f_oi01->b01f
    r = transpose(maximum(y, zeros)), dimensions={0,2,3,1}         r = maximum(y, zeros)
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from xlab.frontend.torch.assembly import operands_first
from xlab.hlo import ops
from xlab.hlo.ops import Axes
from xlab.hlo.source import NO_METADATA, Metadata
from xlab.hlo.values import Value
from xlab.passes.layout.arrangements import in_order, inverse, reordered

_IN_ANY_ORDER = (
    ops.Pad,
    ops.Slice,
    ops.Concatenate,
    ops.Reverse,
    ops.Reduce,
    ops.ReduceWindow,
    ops.SelectAndScatter,
)


def in_memory_order(root: Value, sources: Mapping[Value, Metadata]) -> tuple[Value, dict[Value, Metadata]]:
    """The new root, and the new values' sources, still in the program's order."""
    sinking = _Sinking()
    for value in operands_first([*sources, root], sinking.lying):
        sinking.add(value, sources.get(value, NO_METADATA))
    return sinking.get(root), {**sinking.sources, **sources}  # The old ones are those of callees too.


class _Sinking:
    def __init__(self) -> None:
        #: What stands for each value, and the order in which that has the value's axes. Empty is their own.
        self.lying: dict[Value, tuple[Value, Axes]] = {}
        self.sources: dict[Value, Metadata] = {}
        #: Those that only repeat or count, and so have no order in memory for their users to follow.
        self._unstored: set[Value] = set()
        self._copies: dict[tuple[Value, Axes], Value] = {}
        self._source = NO_METADATA

    def add(self, value: Value, source: Metadata) -> None:
        self._source = source
        new, order = self._sunk(value)
        self.sources.setdefault(new, source)
        self.lying[value] = new, _unless_plain(order)
        is_generated = value.op.is_elementwise and self._unstored.issuperset(value.operands)
        if is_generated or isinstance(value.op, ops.Broadcast | ops.Iota):
            self._unstored.add(value)

    def get(self, value: Value, order: Axes = ()) -> Value:
        """`value` with its axes in this order."""
        new, lying = self.lying[value]
        if order == lying or not value.rank:
            return new
        if (value, order) not in self._copies:
            plain = tuple(range(value.rank))
            if isinstance(value.op, ops.Broadcast):
                places = [order.index(axis) for axis in value.op.dimensions]
                small = self.get(value.operands[0], _unless_plain(_ranking(places)))
                copy = small.broadcast((value.sizes[axis] for axis in order), sorted(places))
            else:
                copy = new.transpose(map((lying or plain).index, order or plain))
            self.sources.setdefault(copy, self._source)
            self._copies[value, order] = copy
        return self._copies[value, order]

    def _sunk(self, value: Value) -> tuple[Value, Axes]:
        op, operands = value.op, value.operands
        if isinstance(op, ops.Transpose):
            new, order = self.lying[operands[0]]
            return new, tuple(map(op.dimensions.index, order or range(value.rank)))
        if isinstance(op, ops.GetTupleElement):
            new, order = self.lying[operands[0]]
            return new.item(op.index), order
        if isinstance(op, ops.Convolution):
            (image, order), (kernel, kernel_order) = (self.lying[each] for each in operands)
            result = () if op.axes.output_feature == value.rank - 1 else order or kernel_order
            axes = reordered(op.axes, order, kernel_order, result)
            return Value(replace(op, axes=axes), image, kernel), result
        order = ()
        if op.is_elementwise or isinstance(op, _IN_ANY_ORDER):
            order = next((self.lying[x][1] for x in operands if x.rank and x not in self._unstored), ())
        moved = tuple(self.get(each, order) for each in operands)
        if not order:
            return value if moved == operands else Value(op, *moved, calls=value.calls), ()
        new = Value(in_order(op, order), *moved, calls=value.calls)
        if isinstance(op, ops.Reduce):
            return new, inverse(_ranking([axis for axis in order if axis not in op.dimensions]))
        return new, order


def _ranking(numbers: Sequence[int]) -> Axes:
    """Their positions, from the smallest's to the largest's."""
    return tuple(sorted(range(len(numbers)), key=numbers.__getitem__))


def _unless_plain(order: Axes) -> Axes:
    return () if list(order) == sorted(order) else order
