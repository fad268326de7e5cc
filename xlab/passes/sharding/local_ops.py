"""One op on one device's pieces, once its operands are split as its factors ask.

Most ops stay as they are, with smaller sizes. The rest need to know where the piece lies: to mask padding
out of a sum, to fetch a halo, or to shift an index.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from xlab.analysis.reducers import identity
from xlab.hlo import ops
from xlab.hlo.ops.base import other_axes
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.mesh import MeshAxes, count
from xlab.hlo.sharding.partitioning import resized
from xlab.hlo.sizes import ceil_div
from xlab.hlo.types import S32, S64, ElementType
from xlab.hlo.values import Function, Value, constant, iota
from xlab.passes.sharding.choice import partial_axes
from xlab.passes.sharding.device import Cause, Device, take, with_size
from xlab.passes.sharding.factors import Assignment, Factors
from xlab.passes.sharding.halos import stretch
from xlab.passes.sharding.wide_sums import summing_type, unrounded


@dataclass
class LocalOp:
    """`halo` is the cause of any exchange with the neighbours."""

    device: Device
    rule: Factors
    assignment: Assignment
    operands: list[Value]
    halo: Cause
    #: A reduction's initial value, if it was left out of the partial results and must join their total.
    initial: Value | None = None

    def compute(self, op: ops.Op) -> Value:
        rule, operands = self.rule, self.operands
        sizes = rule.sharding(rule.operands, self.assignment).piece_sizes(rule.arrays[rule.operands].sizes)
        match op:
            case ops.Broadcast() | ops.Reshape() | ops.DynamicSlice():
                return Value(replace(op, sizes=sizes), *operands)
            case ops.Iota():
                axes = self._axes(0, op.dimension)
                if not axes:
                    return iota(op.shape.element_type, sizes, op.dimension)
                return self.device.indices(sizes, op.dimension, axes, sizes[op.dimension]).convert(
                    op.shape.element_type
                )
            case ops.Reduce() if rule.reduction is None:
                initials = operands[len(operands) // 2 :]
                return Value(op, *(self._masked(n, each) for n, each in enumerate(initials)), *initials)
            case ops.Reduce() if rule.reduction and partial_axes(rule, self.assignment):
                neutral, type = self._neutral(operands[0].type), summing_type(op, rule)
                self.initial = None if operands[1].splat == neutral.splat else operands[1]
                x = self._masked(0, neutral).convert(type)
                return x.reduce(rule.reduction, self._neutral(type).splat, op.dimensions)
            case ops.Dot():
                masked = (self._masked(n, constant(0, x.type)) for n, x in enumerate(operands))
                return Value(self._product(op), *masked)
            case ops.Convolution():
                return self._convolution(op)
            case ops.Reverse() if axes := tuple(x for axis in op.dimensions for x in self._axes(0, axis)):
                mirrored = list(enumerate(reversed(range(count(axes)))))
                return Value(op, self.device.permute_along(operands[0], axes, mirrored, self.halo))
            case ops.ReduceWindow():
                initials = operands[len(operands) // 2 :]
                found = [self._stretched(n, operands[n], each) for n, each in enumerate(initials)]
                window = _unpadded(op.window, tuple(range(len(sizes))), found[0][1])
                return Value(replace(op, window=window), *(x for x, _ in found), *initials)
            case ops.Slice():
                x, _ = self._stretched(0, operands[0], None)
                split = [bool(self._axes(0, axis)) for axis in range(x.rank)]
                starts = (0 if y else start for y, start in zip(split, op.starts, strict=True))
                limits = (x.sizes[n] if y else op.limits[n] for n, y in enumerate(split))
                return x.slice(starts, limits, op.strides)
            case ops.Pad():
                x, done = self._stretched(0, *operands)
                low, high = (tuple(0 if n in done else y for n, y in enumerate(z)) for z in (op.low, op.high))
                return Value(replace(op, low=low, high=high), x, operands[1])
            case ops.Concatenate() if self._axes(0, op.dimension) and len(operands) > 1:
                result, _ = self._stretch(0, operands[0], op.dimension)
                for number, each in enumerate(operands[1:], 1):
                    x, is_inside = self._stretch(number, each, op.dimension)
                    result = is_inside.select(x, result)
                return result
            case ops.DynamicUpdateSlice():
                return self._update(op)
            case ops.Gather():
                return self._gather(op)
            case ops.Scatter():
                return self._scatter(op)
            case ops.CustomCall() | ops.Opaque():
                wholes = enumerate(rule.arrays[rule.operands :], rule.operands)
                pieces = (rule.sharding(n, self.assignment).piece_sizes(x.sizes) for n, x in wholes)
                # The constraints spell out the sizes of the whole arrays, so they no longer hold.
                kept = tuple(x for x in op.attributes if x[0] != "operand_layout_constraints")
                return Value(replace(op, shape=resized(op.shape, pieces), attributes=kept), *operands)
        return Value(op, *operands)

    def _axes(self, array: int, axis: int) -> MeshAxes:
        return self.rule.sharding(array, self.assignment).dimensions[axis]

    def _product(self, op: ops.Dot | ops.Convolution) -> ops.Op:
        return unrounded(op, summing_type(op, self.rule)) if partial_axes(self.rule, self.assignment) else op

    def _neutral(self, type: ElementType) -> Value:
        assert self.rule.reduction
        return constant(identity(self.rule.reduction, type), type)

    def _masked(self, number: int, fill: Value) -> Value:
        """An operand with `fill` for the padding of the dimensions that the op sums over."""
        x = self.operands[number]
        for axis, factors in enumerate(self.rule.dimensions[number]):
            if self.rule.reduced.intersection(factors) and (number, axis) not in self.rule.reaches:
                size = self.rule.arrays[number].sizes[axis]
                x = self.device.masked(x, axis, self._axes(number, axis), size, fill)
        return x

    def _stretch(self, number: int, x: Value, axis: int) -> tuple[Value, Value]:
        rule = self.rule
        sizes = rule.arrays[number].sizes[axis], rule.sizes[rule.dimensions[number][axis][0]]
        return stretch(
            self.device, x, axis, self._axes(number, axis), sizes, rule.reaches[number, axis], self.halo
        )

    def _stretched(self, number: int, x: Value, fill: Value | None) -> tuple[Value, list[int]]:
        """An operand with its halos, and with `fill` outside the array; and the axes that have them."""
        done = [axis for n, axis in self.rule.reaches if n == number and self._axes(number, axis)]
        for axis in done:
            x, is_inside = self._stretch(number, x, axis)
            x = x if fill is None else is_inside.select(x, fill.broadcast(x.sizes))
        return x, done

    def _convolution(self, op: ops.Convolution) -> Value:
        x, kernel = (self._masked(n, constant(0, x.type)) for n, x in enumerate(self.operands))
        x, done = self._stretched(0, x, constant(0, x.type))
        taps = zip(_unpadded(op.window, op.axes.input_spatial, done), op.axes.kernel_spatial, strict=True)
        parts = count(self._axes(1, op.axes.kernel_output))
        local = replace(
            op,
            window=tuple(replace(each, size=kernel.sizes[axis]) for each, axis in taps),
            feature_groups=ceil_div(op.feature_groups, parts),
            batch_groups=ceil_div(op.batch_groups, parts),
        )
        return Value(self._product(local), x, kernel)

    def _update(self, op: ops.DynamicUpdateSlice) -> Value:
        """Along a split dimension, a device writes the window of its piece that is nearest to the update."""
        x, update, *starts = self.operands
        crossed = [n for n in range(x.rank) if self._axes(0, n) and not self._axes(1, n)]
        if not crossed:
            return Value(op, *self.operands)
        wholes = zip(starts, self.rule.arrays[0].sizes, self.rule.arrays[1].sizes, strict=True)
        starts = [_clamped(start.convert(S64), size - part).convert(S32) for start, size, part in wholes]
        is_new = update.filled(1).compare("EQ", 1)
        for axis in crossed:
            held, part = x.sizes[axis], update.sizes[axis]
            start, width = starts[axis] - self.device.position(self._axes(0, axis)) * held, min(held, part)
            starts[axis], zeros = _clamped(start, held - width), (0,) * x.rank
            margin = ops.Pad(with_size(zeros, axis, width), with_size(zeros, axis, width), zeros)
            update, is_new = (
                take(Value(margin, y, constant(0, y.type)), axis, starts[axis] - start + width, width)
                for y in (update, is_new)
            )
        old = Value(ops.DynamicSlice(update.sizes), x, *starts)
        return Value(op, x, is_new.select(update, old), *starts)

    def _gather(self, op: ops.Gather) -> Value:
        table, indices = self.operands
        op = replace(op, slice_sizes=tuple(map(min, op.slice_sizes, table.sizes)))
        split = [
            axis
            for axis in op.start_index_map
            if self._axes(0, axis) and self.rule.reduced.intersection(self.rule.dimensions[0][axis])
        ]
        if not split:
            return Value(op, table, indices)
        sizes = self.rule.arrays[0].sizes
        indices, column = self._columns(indices, op.index_vector_dim, op.start_index_map)
        is_mine = indices.compare("EQ", indices)
        for axis in split:
            own = _clamped(indices, sizes[axis] - 1) - self._start(axis, indices)
            indices, is_inside = (
                column(axis).select(own, indices),
                own.compare("EQ", _clamped(own, table.sizes[axis] - 1)),
            )
            is_mine = column(axis).select(is_inside, is_mine)
        found = Value(replace(op, indices_are_sorted=False), table, indices)
        if op.index_vector_dim < indices.rank:
            is_mine = is_mine.reduce("and", True, [op.index_vector_dim])
        is_mine = is_mine.broadcast(found.sizes, other_axes(found.rank, op.offset_dims))
        return is_mine.select(found, found.filled(-0.0 if found.type.is_float else 0))  # -0 + x is x.

    def _scatter(self, op: ops.Scatter) -> Value:
        """An index that is shifted out of this device's piece is out of bounds, so its update is dropped."""
        table, indices, updates = self.operands
        if split := [axis for axis in op.scatter_dims_to_operand_dims if self._axes(0, axis)]:
            indices, column = self._columns(indices, op.index_vector_dim, op.scatter_dims_to_operand_dims)
            for axis in split:
                indices = column(axis).select(indices - self._start(axis, indices), indices)
        if not (partial_axes(self.rule, self.assignment) and (opcode := self.rule.reduction)):
            return Value(op, table, indices, updates)
        sizes = self.rule.sharding(0, self.assignment).piece_sizes(self.rule.arrays[0].sizes)
        type = summing_type(op, self.rule)
        combiner = Function.of(opcode, [Shape(type)] * 2, lambda a, b: a.apply(opcode, b))
        table = self._neutral(type).broadcast(sizes)
        return Value(op, table, indices, updates.convert(type), calls=[combiner])

    @staticmethod
    def _columns(
        indices: Value, vector: int, indexed: tuple[int, ...]
    ) -> tuple[Value, Callable[[int], Value]]:
        """The indices in a signed type, and what tells those that index one dimension of the table."""
        numbers = (
            iota(S32, indices.sizes, vector)
            if vector < indices.rank
            else constant(0, S32).broadcast(indices.sizes)
        )
        signed = indices.convert(S32 if indices.type is S32 else S64)
        return signed, lambda axis: numbers.compare("EQ", indexed.index(axis))

    def _start(self, axis: int, like: Value) -> Value:
        axes = self._axes(0, axis)
        held = ceil_div(self.rule.arrays[0].sizes[axis], count(axes))
        return (self.device.position(axes) * held).convert(like.type).broadcast(like.sizes)


def _clamped(x: Value, most: int) -> Value:
    return x.apply("maximum", 0).apply("minimum", most)


def _unpadded(window: ops.Window, axes: tuple[int, ...], done: list[int]) -> ops.Window:
    pairs = zip(window, axes, strict=True)
    return tuple(replace(each, pad_low=0, pad_high=0) if axis in done else each for each, axis in pairs)
