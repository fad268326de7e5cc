"""How much arithmetic an op does, by XLA's rules. A multiply-add is two flops."""

import math
import re
from collections.abc import Sequence

from xlab.hlo import ops
from xlab.hlo.definitions import definition
from xlab.hlo.ops import Op
from xlab.hlo.shapes import AnyShape, Shape
from xlab.hlo.syntax import values
from xlab.hlo.syntax.scanner import Expected
from xlab.hlo.values import Value

#: Opcodes whose operations are booked as transcendentals, not as flops.
TRANSCENDENTAL = frozenset(
    {"exponential", "exponential-minus-one", "log", "log-plus-one", "logistic", "power", "erf"}
    | {"sqrt", "rsqrt", "cbrt", "sine", "cosine", "tan", "asin", "acos", "atan2", "exp2", "log2"}
    | {"sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "rng", "rng-bit-generator"}
)

_ONE_PER_ELEMENT = frozenset(
    {*ops.ELEMENTWISE, "compare", "convert", "bitcast-convert", "reduce-precision", "stochastic-convert"}
    | {"mulhi", "rng", "rng-bit-generator", "all-reduce", "all-reduce-start"}
)

#: Ops whose arithmetic is counted from attributes that an Opaque holds only as text.
_UNCOUNTED = frozenset({"convolution", "reduce-window", "select-and-scatter", "scatter", "scan", "while"})

_LHS_CONTRACTING = re.compile(r'lhs_contracting_dim(?:ension)?s\\?"?\s*[:=]\s*[\[{]([^\]}]*)')


def own_operations(op: Op, operands: Sequence[AnyShape], result: AnyShape) -> int | None:
    """Not counting the computations that the op calls. None where that cannot be known."""
    if op.opcode in _ONE_PER_ELEMENT:
        return sum(leaf.elements for leaf in result.leaves)
    match op:
        case ops.Dot():
            return _dot(_first(operands[0]), op.lhs_contracting, _first(result))
        case ops.Convolution():
            return _convolution(op, _first(operands[0]), _first(result))
        case ops.Sort():
            count = _first(operands[0]).elements
            return count * max(count - 1, 0).bit_length()
        case ops.CustomCall() | ops.Opaque():
            try:
                return _from_text(op, [_first(each) for each in operands], result)
            except (Expected, LookupError, ValueError, ZeroDivisionError):
                return None  # Nothing has checked these attributes, so they may not fit the operands.
    return 0


def applications(op: Op, operands: Sequence[AnyShape], result: AnyShape, counts_trips: bool) -> Sequence[int]:
    """How often the op runs each computation that it calls."""
    if not (op.calls and operands and operands[0].leaves and result.leaves):
        return [1] * isinstance(op, ops.Fusion)
    first, output = _first(operands[0]), _first(result)
    match op:
        case ops.Fusion():
            return [1]
        case ops.Map() | ops.Opaque("map"):
            return [output.elements]
        case ops.Reduce() | ops.Opaque("reduce"):
            return [max(first.elements - output.elements, 0)]
        case ops.Scatter():
            return [_first(operands[-1]).elements]
        case ops.Scan():
            # XLA counts a step for each element of the second operand, however long the scan is.
            return [first.sizes[op.dimension] if counts_trips else _first(operands[:2][-1]).elements]
        case ops.ReduceWindow():
            return [_window_reductions(op.window, output)]
        case ops.SelectAndScatter():
            windows = _first(operands[1]).elements
            return [windows * (math.prod(each.size for each in op.window) - 1), windows]
    return []


def _first(shape: AnyShape) -> Shape:
    return shape.leaves[0]


def _dot(lhs: Shape, contracting: Sequence[int], result: Shape) -> int:
    return 2 * result.elements * math.prod(lhs.sizes[axis] for axis in contracting)


def _convolution(op: ops.Convolution, input: Shape, result: Shape) -> int:
    """Only the products that meet a real input element count, not those on padding or holes."""
    batch, features, *spatial = (input.sizes[axis] for axis in op.axes.input)
    meetings = math.prod(
        sum(len(each.reach(size, offset)[0]) for offset in range(each.size))
        for each, size in zip(op.window, spatial, strict=True)
    )
    outputs = result.sizes[op.axes.output_feature]
    return 2 * (features // op.feature_groups) * outputs * (batch // op.batch_groups) * meetings


def _window_reductions(window: ops.Window, result: Shape) -> int:
    wide = [(each, size) for each, size in zip(window, result.sizes, strict=True) if each.size != 1]
    if len(wide) == 1 and sum(bool(each.pad_low or each.pad_high) for each in window) == 1:
        each, size = wide[0]
        if each.pad_low == each.pad_high == size - 1 and each.size == 2 * size - 1:
            return result.elements // size + size - 1  # Every window sees its whole row.
    return (math.prod(each.size for each in window) - 1) * result.elements


def _products_in(value: Value) -> int:
    """As for the same dots in HLO, masked scores count."""
    found, pending = {value}, [value]
    for each in pending:
        pending += (new := set(each.operands) - found)
        found |= new
    dots = ((x, x.op.lhs_contracting) for x in found if isinstance(x.op, ops.Dot))
    return sum(_dot(x.operands[0].array, summed, x.array) for x, summed in dots)


def _from_text(op: ops.CustomCall | ops.Opaque, operands: Sequence[Shape], result: AnyShape) -> int | None:
    attributes = dict(op.attributes)
    name = op.target if isinstance(op, ops.CustomCall) else op.opcode
    is_cublas = name.startswith(("__cublas$gemm", "__cublas$lt$matmul"))
    if is_cublas or name in ("dot", "dot-general", "ragged-dot", "scaled-dot"):
        listed = _LHS_CONTRACTING.findall(" ".join(f"{key}={text}" for key, text in op.attributes))[0]
        flops = _dot(operands[0], [int(axis) for axis in re.findall("[0-9]+", listed)], _first(result))
        # Where the ragged axis is summed, each group has a result of its own, and only its share of the sum.
        is_shared = name == "ragged-dot" and attributes["lhs_ragged_dims"].strip("{}") in re.findall(
            "[0-9]+", listed
        )
        return flops // max(operands[2].sizes[-1], 1) if is_shared else flops
    if name.startswith("__cudnn$conv"):
        # A gradient does the work of the forward convolution, whose attributes it carries.
        input = _first(result) if name.endswith("BackwardInput") else operands[0]
        gradient = {"Input": 0, "Filter": 1}.get(name.partition("Backward")[2])
        window, axes = values.WINDOW.read(attributes["window"]), values.LABELS.read(attributes["dim_labels"])
        groups = (int(attributes.get(f"{each}_group_count", 1)) for each in ("feature", "batch"))
        forward = ops.Convolution(input.element_type, window, axes, *groups)  # type: ignore[arg-type]
        return _convolution(forward, input, _first(result) if gradient is None else operands[gradient])
    if name.startswith("__cudnn$fmha") or name == "convolution":
        defined = definition(op, [Value(ops.Parameter(n, each)) for n, each in enumerate(operands)])
        if defined is not None and isinstance(defined.op, ops.Convolution):
            return _convolution(defined.op, operands[0], defined.array)
        return None if defined is None else _products_in(defined)
    match name:
        case "fft":
            lengths = values.INTEGERS.read(attributes["fft_length"])
            return 8 * operands[0].elements * math.prod(each.bit_length() - 1 for each in lengths)
        case "triangular-solve":
            return 2 * operands[0].sizes[-1] * operands[1].elements
        case "cholesky":
            return operands[0].sizes[-1] * operands[0].elements // 3
    is_async_call = name.removesuffix("-start") in ("call", "fusion", "custom-call")
    return None if isinstance(op, ops.CustomCall) or name in _UNCOUNTED or is_async_call else 0
