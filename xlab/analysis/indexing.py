"""Each op's indexing map, from an element of its result to the elements of an operand that it reads.

Arrays are row-major here. `d` is always the result's index, (d0, d1, ...), as in a printed map.

XLA's counterpart is `indexing_analysis.cc`.
"""

from collections.abc import Sequence
from functools import lru_cache

from xlab.analysis.affine import Expr, Runtime, as_expr, delinearize, linearize
from xlab.analysis.indexing_map import Constraint, IndexingMap, dimensions, identity, indexing_map, symbols
from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction

Index = Sequence[Expr]
Sizes = tuple[int, ...]


def operand_map(computation: Computation, instruction: Instruction, number: int) -> IndexingMap | None:
    """The map to operand `number`, or None for an op whose reads no map describes, such as a sort."""
    if not instruction.shape.leaves or not computation[instruction.operands[number]].shape.leaves:
        return None
    op = instruction.op
    operands = tuple(index_sizes(each) for each in computation.operands(instruction))
    if isinstance(op, ops.Tuple | ops.Scatter | ops.GetTupleElement):
        return identity(operands[number])
    if isinstance(op, ops.DynamicSlice | ops.DynamicUpdateSlice | ops.Gather):
        return _runtime_map(instruction, operands, number)
    return _static_map(op, index_sizes(instruction), operands, number)


def index_sizes(instruction: Instruction) -> Sizes:
    """The sizes that an index into this value ranges over. A variadic op's results all share them."""
    leaves = instruction.shape.leaves
    return leaves[0].sizes if leaves else ()


def reduced_index(sizes: Sizes, axes: Sequence[int], kept: Expr, reduced: Expr) -> tuple[Expr, ...]:
    """The index into a reduction's operand, given a position among its kept and its reduced elements."""
    inner = iter(delinearize(reduced, tuple(n for axis, n in enumerate(sizes) if axis in axes)))
    outer = iter(delinearize(kept, tuple(n for axis, n in enumerate(sizes) if axis not in axes)))
    return tuple(next(inner if axis in axes else outer) for axis in range(len(sizes)))


def scatter_target(
    computation: Computation, scatter: Instruction, at: Index
) -> tuple[tuple[Expr, ...], list[Runtime]]:
    """Where the update at index `at` lands, and the start indices that decide it.

    A scatter does not clamp: an update counts only if each start is within its bounds as it stands.
    """
    op, arrays = scatter.op, computation.operands(scatter)
    assert isinstance(op, ops.Scatter)
    source = arrays[len(arrays) // 2]
    operand, updates = arrays[0].array.sizes, arrays[-1].array.sizes
    position = [each for axis, each in enumerate(at) if axis not in op.update_window_dims]
    absent = op.inserted_window_dims + op.input_batching_dims
    window_axes = [axis for axis in range(len(operand)) if axis not in absent]
    window = dict(zip(window_axes, op.update_window_dims, strict=True))
    index = [at[window[axis]] if axis in window else as_expr(0) for axis in range(len(operand))]
    for axis, paired in zip(op.input_batching_dims, op.scatter_indices_batching_dims, strict=True):
        index[axis] = position[paired - (paired > op.index_vector_dim)]
    starts = []
    for component, axis in enumerate(op.scatter_dims_to_operand_dims):
        vector = _index_vector(position, op.index_vector_dim, as_expr(component), source.array.rank)
        width = updates[window[axis]] if axis in window else 1
        starts.append(Runtime(source.id, vector, operand[axis] - width))
        index[axis] += as_expr(starts[-1])
    return tuple(index), starts


@lru_cache(maxsize=1 << 12)
def _static_map(op: ops.Op, result: Sizes, operands: tuple[Sizes, ...], number: int) -> IndexingMap | None:
    d, operand = dimensions(result), operands[number]
    if op.is_elementwise or isinstance(op, ops.Map):
        return indexing_map(d, d if operand else ())
    match op:
        case ops.Broadcast():
            pairs = zip(op.dimensions, operand, strict=True)
            return indexing_map(d, (d[axis] if size > 1 else as_expr(0) for axis, size in pairs))
        case ops.Reshape() | ops.Bitcast():
            return indexing_map(d, delinearize(linearize(d, result), operand))
        case ops.Transpose():
            return indexing_map(d, (d[op.dimensions.index(axis)] for axis in range(len(d))))
        case ops.Reverse():
            return indexing_map(d, (result[a] - 1 - x if a in op.dimensions else x for a, x in enumerate(d)))
        case ops.Slice():
            return indexing_map(
                d, (x * k + start for x, k, start in zip(d, op.strides, op.starts, strict=True))
            )
        case ops.BitcastConvert():
            return indexing_map(d, (*d, *symbols(operand[len(d) :]))[: len(operand)])
        case ops.Concatenate():
            offset = sum(sizes[op.dimension] for sizes in operands[:number])
            low = [offset if axis == op.dimension else 0 for axis in range(len(d))]
            return _unpad(d, d, operand, low, [1] * len(d))
        case ops.Pad() if number == 0:
            return _unpad(d, d, operand, op.low, [gap + 1 for gap in op.interior])
        case ops.Reduce() if number < len(operands) // 2:
            axes = sorted(op.dimensions)
            inner, outer = iter(symbols([operand[axis] for axis in axes])), iter(d)
            return indexing_map(d, [next(inner if a in axes else outer) for a in range(len(operand))])
        case ops.ReduceWindow() if number < len(operands) // 2:
            return _through_window(d, d, symbols([w.size for w in op.window]), op.window, operand)
        case ops.Pad() | ops.Reduce() | ops.ReduceWindow():
            return indexing_map(d, ())
        case ops.Dot():
            return _dot_map(op, d, operands, number)
        case ops.Convolution():
            return _convolution_map(op, d, result, operands, number)
    return None


def _unpad(d: Index, padded: Index, sizes: Sizes, low: Sequence[int], steps: Sequence[int]) -> IndexingMap:
    """From a position in a padded array to the real element there, on the domain where there is one."""
    results, constraints = [], []
    for x, size, start, step in zip(padded, sizes, low, steps, strict=True):
        results.append((x - start) // step)
        constraints += [Constraint(x - start, 0, (size - 1) * step), Constraint((x - start) % step, 0, 0)]
    return indexing_map(d, results, constraints)


def _through_window(
    d: Index, position: Index, offset: Index, window: Sequence[ops.WindowDimension], sizes: Sizes
) -> IndexingMap:
    padded = [x * w.stride + s * w.window_dilation for x, s, w in zip(position, offset, window, strict=True)]
    return _unpad(d, padded, sizes, [w.pad_low for w in window], [w.base_dilation for w in window])


def _dot_map(op: ops.Dot, d: Index, operands: tuple[Sizes, ...], number: int) -> IndexingMap:
    batch, contracting = ((op.lhs_batch, op.lhs_contracting), (op.rhs_batch, op.rhs_contracting))[number]
    sizes = operands[number]
    index = dict(zip(batch, d, strict=False))
    index |= dict(zip(contracting, symbols([sizes[axis] for axis in contracting]), strict=True))
    free = iter(d[len(batch) :] if number == 0 else d[len(operands[0]) - len(contracting) :])
    return indexing_map(d, [index[axis] if axis in index else next(free) for axis in range(len(sizes))])


def _convolution_map(
    op: ops.Convolution, d: Index, result: Sizes, operands: tuple[Sizes, ...], number: int
) -> IndexingMap:
    axes, (image, kernel) = op.axes, operands
    *offset, feature = symbols([*(w.size for w in op.window), kernel[axes.kernel_input]])
    out_feature, features = d[axes.output_feature], result[axes.output_feature]
    if number == 1:
        flipped = [w.size - 1 - s if w.reversed else s for s, w in zip(offset, op.window, strict=True)]
        index = dict(zip(axes.kernel_spatial, flipped, strict=True))
        index |= {axes.kernel_input: feature, axes.kernel_output: out_feature}
        return indexing_map(d, [index[axis] for axis in range(len(kernel))])
    position = [d[axis] for axis in axes.output_spatial]
    spatial = _through_window(d, position, offset, op.window, tuple(image[a] for a in axes.input_spatial))
    feature_group = out_feature // max(features // op.feature_groups, 1)
    batch_group = out_feature // max(features // op.batch_groups, 1)
    index = dict(zip(axes.input_spatial, spatial.results, strict=True))
    index[axes.input_feature] = feature_group * kernel[axes.kernel_input] + feature
    index[axes.input_batch] = batch_group * result[axes.output_batch] + d[axes.output_batch]
    return indexing_map(d, [index[axis] for axis in range(len(image))], spatial.constraints)


def _runtime_map(instruction: Instruction, operands: tuple[Sizes, ...], number: int) -> IndexingMap:
    op, result = instruction.op, index_sizes(instruction)
    d = dimensions(result)
    if isinstance(op, ops.Gather):
        return _gather_map(op, d, operands, number, instruction.operands[1])
    is_update = isinstance(op, ops.DynamicUpdateSlice)
    first_start = 2 if is_update else 1
    if number >= first_start:
        return indexing_map(d, ())
    if is_update and number == 0:
        return identity(result)
    window = operands[1] if is_update else result
    bounds = zip(instruction.operands[first_start:], operands[0], window, strict=True)
    starts = [as_expr(Runtime(source, (), size - width)) for source, size, width in bounds]
    if not is_update:
        return indexing_map(d, [x + start for x, start in zip(d, starts, strict=True)])
    inside = [x - start for x, start in zip(d, starts, strict=True)]
    return _unpad(d, inside, window, [0] * len(d), [1] * len(d))


def _gather_map(
    op: ops.Gather, d: Index, operands: tuple[Sizes, ...], number: int, source: int
) -> IndexingMap:
    operand, indices = operands
    position = [each for axis, each in enumerate(d) if axis not in op.offset_dims]
    if number == 1:
        (component,) = symbols([len(op.start_index_map)])
        return indexing_map(d, _index_vector(position, op.index_vector_dim, component, len(indices)))
    offsets = iter(op.offset_dims)
    absent = op.collapsed_slice_dims + op.operand_batching_dims
    index = [as_expr(0) if axis in absent else d[next(offsets)] for axis in range(len(operand))]
    for axis, paired in zip(op.operand_batching_dims, op.start_indices_batching_dims, strict=True):
        index[axis] = position[paired - (paired > op.index_vector_dim)]
    for entry, axis in enumerate(op.start_index_map):
        at = _index_vector(position, op.index_vector_dim, as_expr(entry), len(indices))
        index[axis] += as_expr(Runtime(source, at, operand[axis] - max(op.slice_sizes[axis], 1)))
    return indexing_map(d, index)


def _index_vector(position: Index, axis: int, component: Expr, rank: int) -> tuple[Expr, ...]:
    """Where one component of a start index lies. A last axis of size one may be left implicit."""
    return (*position[:axis], component, *position[axis:])[:rank]
