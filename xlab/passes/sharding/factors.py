"""Sharding rules: which dimensions of an op's operands and results are the same *factor*.

A matrix product is `[i, k], [k, j] -> [i, j]`. If every array splits a factor along the same mesh axes, each
device can run the op on its own pieces. That one fact drives both propagation and partitioning, so an op
needs no more than its entry here. The idea is Shardy's.

A reshape's dimensions are products of factors, as in `[(i, j)] -> [i, j]`, and a minor one can be split only
once the major ones are split completely.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xlab.analysis.reducers import simple_opcode
from xlab.hlo import ops
from xlab.hlo.frontend_attributes import frontend_number
from xlab.hlo.module import Computation, Instruction
from xlab.hlo.ops.base import other_axes
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.annotations import CONSTRAINT, TO_PIECE, TO_WHOLE, target_of
from xlab.hlo.sharding.collectives import KINDS, REDUCTIONS
from xlab.hlo.sharding.mesh import MeshAxes, Sharding, count
from xlab.hlo.types import PRED, U64

#: The mesh axes that split each factor.
Assignment = Mapping[int, MeshAxes]


class Reach(NamedTuple):
    """Along one dimension, the result's element j reads `span` elements from `j * stride + offset`."""

    offset: int
    stride: int = 1
    span: int = 1


@dataclass
class Factors:
    """`arrays` are the operands, then the results. `dimensions` has the factors of each of their dimensions.

    A dimension with no factor is never split. Splitting a `reduced` factor leaves partial results, which
    `reduction` combines, or if that is None the op's own reducer. A `whole` one carries a sharding through
    propagation, but the op needs all of it.
    An `even` one can have no padding. `reaches` are by operand and dimension, where a piece needs a halo.
    """

    arrays: Sequence[Shape]
    operands: int
    dimensions: list[list[tuple[int, ...]]] = field(init=False)
    sizes: list[int] = field(default_factory=list)
    reduced: set[int] = field(default_factory=set)
    whole: set[int] = field(default_factory=set)
    even: set[int] = field(default_factory=set)
    reaches: dict[tuple[int, int], Reach] = field(default_factory=dict)
    reduction: str | None = "add"

    def __post_init__(self) -> None:
        self.dimensions = [[()] * each.rank for each in self.arrays]

    def add(self, *places: tuple[int, int], size: int | None = None) -> int:
        """A factor of these (array, dimension) places. Its size is that of the last."""
        for array, dimension in places:
            self.dimensions[array][dimension] += (len(self.sizes),)
        self.sizes.append(size or self.arrays[places[-1][0]].sizes[places[-1][1]])
        return len(self.sizes) - 1

    def across(self, dimension: int, arrays: Sequence[int] | None = None) -> int:
        """A factor of the same dimension of these arrays, by default all that have it."""
        among = range(len(self.arrays)) if arrays is None else arrays
        return self.add(*((n, dimension) for n in among if dimension < self.arrays[n].rank))

    def project(self, array: int, sharding: Sharding) -> dict[int, MeshAxes]:
        """What an array's sharding says of its factors. Axes that fit none are left out."""
        found = {}
        for factors, axes in zip(self.dimensions[array], sharding.dimensions, strict=True):
            for factor in factors if axes else ():
                taken = len(axes)
                while factor in self.even and self.sizes[factor] % count(axes[:taken]):
                    taken -= 1
                if taken < len(axes) and math.prod(self.sizes[x] for x in factors) % count(axes):
                    break  # Pieces with padding are no finer cut of pieces without.
                found[factor], axes = axes[:taken], axes[taken:]
                if count(found[factor]) != self.sizes[factor]:
                    break
        return found

    def sharding(self, array: int, assignment: Assignment) -> Sharding:
        dimensions = []
        for factors in self.dimensions[array]:
            axes: MeshAxes = ()
            for factor in factors:
                axes += assignment.get(factor, ())
                if count(assignment.get(factor, ())) != self.sizes[factor]:
                    break
            dimensions.append(axes)
        return Sharding(tuple(dimensions))


def factors_of(
    instruction: Instruction, operands: Sequence[Instruction], callee: Callable[[str], Computation]
) -> Factors | None:
    """None if the op has no rule."""
    op, shapes = instruction.op, [each.shape for each in operands]
    if not all(isinstance(each, Shape) for each in shapes):
        return None
    rule = Factors([*(each.array for each in operands), *instruction.shape.leaves], len(operands))
    if not all(each.elements for each in rule.arrays):
        return rule
    result, rank = len(operands), rule.arrays[-1].rank if rule.arrays else 0
    combiner = simple_opcode(callee(op.calls[0])) if isinstance(op, ops.Reduce | ops.Scatter) else None
    if combiner not in REDUCTIONS or (rule.arrays[0].element_type.kind == "complex" and combiner != "add"):
        combiner = None
    rule.reduction = combiner or "add"
    match op:
        case _ if (
            op.is_elementwise or target_of(instruction) == CONSTRAINT or isinstance(op, ops.Map | ops.Iota)
        ):
            for axis in range(rank):
                rule.across(axis)
        case ops.CustomCall(attributes=[_]) if op.target in (TO_PIECE, TO_WHOLE):
            _boundary(rule, whole=int(op.target == TO_WHOLE))
        case ops.Opaque() if op.opcode in KINDS and len(rule.arrays) == 2:
            crossed = re.findall(r"\d+", dict(op.attributes).get("dimensions", ""))
            for axis in other_axes(rank, list(map(int, crossed))):
                rule.across(axis)
        case ops.BitcastConvert():
            for axis in range(min(rank, rule.arrays[0].rank)):
                rule.across(axis)
        case ops.Broadcast():
            for axis, size in enumerate(op.sizes):
                sources = [(0, n) for n, x in enumerate(op.dimensions) if x == axis]
                rule.add(*(x for x in sources if rule.arrays[0].sizes[x[1]] == size), (1, axis))
        case ops.Transpose():
            for axis, source in enumerate(op.dimensions):
                rule.add((0, source), (1, axis))
        case ops.Reshape():
            _reshape(rule)
        case ops.Reverse():
            factors = [rule.across(axis) for axis in range(rank)]
            rule.even.update(factors[axis] for axis in op.dimensions)
        case ops.Sort():
            factors = [rule.across(axis) for axis in range(rank)]
            rule.whole.add(factors[op.dimension])
        case ops.TopK():
            for axis in range(rank - 1):
                rule.across(axis)
        case ops.Reduce():
            inputs, kept = range(result // 2), other_axes(rule.arrays[0].rank, op.dimensions)
            for axis, source in enumerate(kept):
                rule.add(*((n, source) for n in inputs), *((result + n, axis) for n in inputs))
            is_divisible = combiner or _only_selects(callee(op.to_apply))
            rule.reduction = combiner
            for axis in op.dimensions:
                (rule.reduced if is_divisible else rule.whole).add(rule.across(axis, inputs))
        case ops.Dot():
            _dot(rule, op)
        case ops.Convolution():
            _convolution(rule, op)
        case ops.Slice():
            for axis in range(rank):
                _window(rule, rule.across(axis), 0, axis, Reach(op.starts[axis], op.strides[axis]))
        case ops.Pad():
            for axis in (each for each in range(rank) if not op.interior[each]):
                _window(rule, rule.across(axis), 0, axis, Reach(-op.low[axis]))
        case ops.Concatenate():
            factors, start = [rule.across(axis) for axis in range(rank)], 0
            for number, each in enumerate(rule.arrays[:result]):
                _window(rule, factors[op.dimension], number, op.dimension, Reach(-start))
                start += each.sizes[op.dimension]
        case ops.ReduceWindow():
            for axis, window in enumerate(op.window):
                factor = rule.across(axis)
                for number in range(result // 2):
                    _sliding(rule, factor, number, axis, window)
        case ops.SelectAndScatter():
            for axis, window in enumerate(op.window):
                if window == ops.WindowDimension(1):
                    rule.across(axis)
                elif _tiles(window, rule.arrays[0].sizes[axis]):
                    rule.even.add(rule.add((0, axis), (result, axis), (1, axis)))
        case ops.DynamicSlice() | ops.DynamicUpdateSlice():
            part = rule.arrays[-1 if isinstance(op, ops.DynamicSlice) else 1]
            for axis in range(rank):
                if part.sizes[axis] == rule.arrays[0].sizes[axis]:
                    rule.across(axis)
                elif isinstance(op, ops.DynamicUpdateSlice):
                    rule.across(axis, [0, result])
        case ops.Gather():
            _gather(rule, op)
        case ops.Scatter() if result == 3:
            _scatter(rule, op, combiner is not None)
        case _ if (batch := _batch_rank(instruction, rank)) is not None:
            rule.even.update(rule.across(axis) for axis in range(batch))  # A library may fail on padding.
        case _:
            return None
    return rule


def _batch_rank(instruction: Instruction, rank: int) -> int | None:
    """How many leading dimensions of an FFT or a factorization are independent. JAX says so of its calls."""
    op = instruction.op
    if isinstance(op, ops.Opaque) and op.opcode == "fft":
        return rank - len(dict(op.attributes).get("fft_length", "").split(","))
    if op.opcode in ("cholesky", "triangular-solve"):
        return rank - 2
    return (
        frontend_number(instruction.attributes, "num_batch_dims") if isinstance(op, ops.CustomCall) else None
    )


def _only_selects(reducer: Computation) -> bool:
    """As an argmax's does. Then it does no harm to meet the initial values more than once."""
    return all(each.opcode in ("parameter", "compare", "and", "or", "select", "tuple") for each in reducer)


def _boundary(rule: Factors, whole: int) -> None:
    """Outside a shard_map, a dimension is its manual axes' factor, and then the dimension inside."""
    for axis, (size, inside) in enumerate(
        zip(rule.arrays[whole].sizes, rule.arrays[1 - whole].sizes, strict=True)
    ):
        if size > inside:
            rule.even.add(rule.add((whole, axis), size=size // inside))
        rule.even.add(rule.add((whole, axis), (1 - whole, axis)))


def _reshape(rule: Factors) -> None:
    """Both shapes are walked from the major end. What the two sizes in hand have in common is a factor."""
    sides = [[[axis, size] for axis, size in enumerate(x.sizes) if size > 1] for x in rule.arrays]
    while sides[0] and sides[1]:
        heads = [each[0] for each in sides]
        if (common := math.gcd(heads[0][1], heads[1][1])) > 1:
            factor = rule.add((0, heads[0][0]), (1, heads[1][0]), size=common)
            if any(x.sizes[axis] != common for x, (axis, _) in zip(rule.arrays, heads, strict=True)):
                rule.even.add(factor)
            for side, head in zip(sides, heads, strict=True):
                head[1] //= common
                if head[1] == 1:
                    side.pop(0)
            continue
        spans = [each.pop(0)[1] for each in sides]  # Nothing is shared until both end a dimension together.
        while spans[0] != spans[1]:
            behind = int(spans[1] < spans[0])
            spans[behind] *= sides[behind].pop(0)[1]


def _dot(rule: Factors, op: ops.Dot) -> None:
    batch = [[(0, a), (1, b)] for a, b in zip(op.lhs_batch, op.rhs_batch, strict=True)]
    rows = [[(0, a)] for a in other_axes(rule.arrays[0].rank, op.lhs_batch + op.lhs_contracting)]
    columns = [[(1, b)] for b in other_axes(rule.arrays[1].rank, op.rhs_batch + op.rhs_contracting)]
    for axis, places in enumerate(batch + rows + columns):
        rule.add(*places, (2, axis))
    for a, b in zip(op.lhs_contracting, op.rhs_contracting, strict=True):
        (rule.whole if op.element_type is PRED else rule.reduced).add(rule.add((0, a), (1, b)))


def _convolution(rule: Factors, op: ops.Convolution) -> None:
    axes = op.axes
    features = (1, axes.kernel_output), (2, axes.output_feature)
    if (groups := op.batch_groups * op.feature_groups) == 1:
        rule.add(*features)
    else:
        grouped = axes.input_batch if op.batch_groups > 1 else axes.input_feature
        rule.even.add(rule.add((0, grouped), *features, size=groups))
    if op.batch_groups == 1:
        rule.add((0, axes.input_batch), (2, axes.output_batch))
    if op.feature_groups == 1:
        rule.reduced.add(rule.add((0, axes.input_feature), (1, axes.kernel_input)))
    spatial = zip(axes.input_spatial, axes.kernel_spatial, axes.output_spatial, op.window, strict=True)
    for source, taps, axis, each in spatial:
        if each.size <= (made := rule.arrays[2].sizes[axis]) or each.base_dilation > 1 or each.reversed:
            _sliding(rule, rule.add((0, source), (2, axis)), 0, source, each)
        else:  # As in a filter's gradient, the window is the larger, so it is split, and the result slides.
            rule.even.add(factor := rule.add((0, source), (1, taps)))
            rule.reduced.add(factor)
            reach = Reach(-each.pad_low, each.window_dilation, (made - 1) * each.stride + 1)
            rule.reaches[0, source] = reach


def _tiles(window: ops.WindowDimension, size: int) -> bool:
    """Whether the windows cut the dimension into equal parts, one each."""
    is_plain = window == ops.WindowDimension(window.size, window.stride)
    return is_plain and window.size <= window.stride and not size % window.stride


def _sliding(rule: Factors, factor: int, operand: int, axis: int, window: ops.WindowDimension) -> None:
    if window.base_dilation > 1:
        rule.whole.add(factor)
    span = (window.size - 1) * window.window_dilation + 1
    _window(rule, factor, operand, axis, Reach(-window.pad_low, window.stride, span))


def _window(rule: Factors, factor: int, operand: int, axis: int, reach: Reach) -> None:
    if reach != Reach(0) or rule.arrays[operand].sizes[axis] != rule.sizes[factor]:
        rule.reaches[operand, axis] = reach


def _gather(rule: Factors, op: ops.Gather) -> None:
    """A device looks up what its piece of the table holds and leaves zeros, so the results add up."""
    table, indices, result = rule.arrays
    batching = dict(zip(op.start_indices_batching_dims, op.operand_batching_dims, strict=True))
    positions = other_axes(indices.rank, [op.index_vector_dim])
    for source, axis in zip(positions, other_axes(result.rank, op.offset_dims), strict=True):
        rule.add(*([(0, batching[source])] if source in batching else []), (1, source), (2, axis))
    kept = other_axes(table.rank, op.collapsed_slice_dims + op.operand_batching_dims)
    offsets = dict(zip(kept, op.offset_dims, strict=True))
    for source, size in enumerate(op.slice_sizes):
        if source in offsets and size == table.sizes[source]:
            rule.add((0, source), (2, offsets[source]))
        elif source in op.start_index_map and size == 1 and indices.element_type is not U64:
            rule.reduced.add(rule.add((0, source)))
    rule.reduction = "or" if table.element_type is PRED else "add"


def _scatter(rule: Factors, op: ops.Scatter, can_combine: bool) -> None:
    table, indices, updates, _ = rule.arrays
    batching = dict(zip(op.scatter_indices_batching_dims, op.input_batching_dims, strict=True))
    positions = other_axes(indices.rank, [op.index_vector_dim])
    for source, axis in zip(positions, other_axes(updates.rank, op.update_window_dims), strict=True):
        if source in batching:
            rule.add((0, batching[source]), (1, source), (2, axis), (3, batching[source]))
        else:
            rule.even.add(factor := rule.add((1, source), (2, axis)))
            (rule.reduced if can_combine else rule.whole).add(factor)
    kept = other_axes(table.rank, op.inserted_window_dims + op.input_batching_dims)
    windows = dict(zip(kept, op.update_window_dims, strict=True))
    for axis, size in enumerate(table.sizes):
        extent = updates.sizes[windows[axis]] if axis in windows else 1
        if axis in op.scatter_dims_to_operand_dims:
            if extent == 1 and indices.element_type is not U64:
                rule.add((0, axis), (3, axis))
        elif axis in windows and extent == size:
            rule.add((0, axis), (2, windows[axis]), (3, axis))
