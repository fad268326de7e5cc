"""Which dots cuBLASLt takes, and what it is predicted to need for them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from xlab.analysis.dimension_orders import Untileable
from xlab.analysis.dot_tiling import analyze
from xlab.analysis.products import allows_tf32
from xlab.cost.graph import Node, Region
from xlab.cost.hardware import VECTOR_BYTES
from xlab.cost.model import predict_library_us
from xlab.cost.refusals import Refused
from xlab.cost.targets import Target
from xlab.hlo import ops
from xlab.hlo.editor import Reason
from xlab.hlo.ops.contraction import FAST_F8_ACCUMULATION
from xlab.hlo.shapes import Shape
from xlab.hlo.sizes import ceil_div
from xlab.hlo.tuning import Tuning
from xlab.hlo.types import BF16, F8E4M3FN, F8E5M2, F16, F32, F64
from xlab.libraries.cublaslt.epilogue import Folded, fold_epilogue
from xlab.libraries.cublaslt.product import Epilogue, Matrices, MatrixProduct
from xlab.libraries.library import LibraryPlan
from xlab.record.decisions import Refusal
from xlab.record.plans import Work

NAME = "cuBLASLt"
#: The (operand, result) types that the library multiplies.
_TYPES = {(F16, F16), (F16, F32), (BF16, BF16), (BF16, F32), (F32, F32), (F64, F64)}
#: The pairs of f8 operands that it multiplies, and the first cards on which it does.
_F8_PAIRS = {(F8E4M3FN, F8E4M3FN), (F8E4M3FN, F8E5M2), (F8E5M2, F8E4M3FN)}
_F8_CAPABILITY = 89
#: The library's usual tile. With too few of them to fill the card, it splits a long K between blocks.
_TILE_SIDE, _LEAST_SPLIT_BYTES = 128, 4096
_MAX_SIZE = 2**31 - 1

# `tuning/constants.py` measures these.
#: What storing one result, and its GELU, cost the library, in issue slots that its tensor cores wait for.
_RESULT_SLOTS, _GELU_SLOTS = 15, 7
#: How much slower it is if a matrix's rows start on multiples of only so many bytes.
_UNALIGNED_SLOWDOWN = {2: 8, 4: 4.25, 8: 4.25}
#: Its flops for each issue slot without tensor cores, where a multiply-add in every slot would make 2.
_PLAIN_FLOPS_PER_SLOT = 1.23
#: The memory latencies that a tile takes of a multiprocessor, however little of it a product fills.
_TILE_LATENCIES = 0.95

Triple = tuple[int, int, int]


@dataclass(frozen=True, slots=True)
class Gemm:
    """`batch` products [m, k] × [k, n], whose result is row-major [batch, m, n].

    Strides are in elements: `lhs_strides` for (batch, m, k) and `rhs_strides` for (batch, k, n). In each,
    one of the last two is 1, and the other is at least the size of that axis.
    """

    batch: int
    m: int
    n: int
    k: int
    lhs_strides: Triple
    rhs_strides: Triple


def accepts(node: Node) -> bool:
    if not isinstance(node.op, ops.Dot) or node.refusal:
        return False
    lhs, rhs = (node.graph[id].leaves[0] for id in node.operands)
    return as_gemm(node.op, lhs, rhs, node.graph.target) is not None


def as_gemm(dot: ops.Dot, lhs: Shape, rhs: Shape, target: Target) -> Gemm | None:
    """The dot as a library call on its operands as they lie, if it can be one."""
    is_f8 = (lhs.element_type, rhs.element_type) in _F8_PAIRS
    is_plain = lhs.element_type is rhs.element_type and (lhs.element_type, dot.element_type) in _TYPES
    if not (is_plain or is_f8):
        return None
    lhs_free = [a for a in range(lhs.rank) if a not in dot.lhs_batch + dot.lhs_contracting]
    rhs_free = [a for a in range(rhs.rank) if a not in dot.rhs_batch + dot.rhs_contracting]
    left = _matrices(lhs, dot.lhs_batch, lhs_free, dot.lhs_contracting)
    right = _matrices(rhs, dot.rhs_batch, dot.rhs_contracting, rhs_free)
    if left is None or right is None or not lhs.elements or not rhs.elements:
        return None
    (batch, m, k), n = left[0], right[0][2]
    gemm = Gemm(batch, m, n, k, left[1], right[1])
    fits = max(batch, m, n, k) <= _MAX_SIZE and (is_plain or _has_f8_kernel(dot, gemm, target))
    return gemm if fits else None


def _has_f8_kernel(dot: ops.Dot, gemm: Gemm, target: Target) -> bool:
    """Both operands must run along K, which NVIDIA calls TN, and every row must start on a whole vector.

    The library could write f8 too, but it saturates where HLO's convert overflows.
    """
    return (
        target.compute_capability >= _F8_CAPABILITY
        and dot.element_type in (F16, BF16, F32)
        and "highest" not in dot.precision
        and gemm.lhs_strides[2] == gemm.rhs_strides[1] == 1
        and gemm.k % VECTOR_BYTES == gemm.n % VECTOR_BYTES == 0
    )


def plan_product(region: Region, hero: Node, tuning: Tuning) -> LibraryPlan:
    """The plan for a dot that `as_gemm` takes, if the library can also do the rest of the region."""
    dot, target = hero.op, region.target
    assert isinstance(dot, ops.Dot)
    lhs, rhs = (region.graph[id].leaves[0] for id in hero.operands)
    gemm, folded = as_gemm(dot, lhs, rhs, target), _epilogue(region, hero)
    assert gemm is not None
    operands = list(map(region.behind_reshapes, hero.operands))
    if folded is None or not region.ids.isdisjoint(operands):
        reason = Reason(
            "'{name}' is a call to NVIDIA's cuBLASLt library, which cannot take on this work too",
            name=hero.name,
        )
        remedy = (
            "The library takes only a scale, a bias, a residual, and ReLU or GELU, all after the product."
        )
        raise Refused(Refusal("library_call", reason, hero.id, remedy=remedy))

    product = MatrixProduct(
        lhs=Matrices(lhs.element_type, (gemm.batch, gemm.m, gemm.k), gemm.lhs_strides),
        rhs=Matrices(rhs.element_type, (gemm.batch, gemm.k, gemm.n), gemm.rhs_strides),
        result=Matrices(
            region.written[0].element_type, (gemm.batch, gemm.m, gemm.n), (gemm.m * gemm.n, gemm.n, 1)
        ),
        allow_tf32=lhs.element_type is F32 and allows_tf32(dot),
        epilogue=folded.epilogue,
        algorithm=tuning.algorithm or 0,
        fast_accumulation=dot.algorithm == FAST_F8_ACCUMULATION,
    )
    arguments = (*operands, *folded.arrays)
    read = sum(region.graph[id].leaves[0].bytes for id in arguments)
    work = Work(read, region.bytes_written, matrix_flops=2.0 * gemm.batch * gemm.m * gemm.n * gemm.k)
    slots = _RESULT_SLOTS * _slowdown(product.result) + _GELU_SLOTS * (folded.epilogue.activation == "gelu")
    busy_us = (
        work.matrix_flops / _flops_per_us(product, target) + slots * hero.elements / target.operations_per_us
    )
    tiles = gemm.batch * ceil_div(gemm.m, _TILE_SIDE) * ceil_div(gemm.n, _TILE_SIDE)
    busy_us = max(busy_us, tiles * _TILE_LATENCIES * target.load_latency_us / target.multiprocessors)
    split_k = 2 * tiles <= target.multiprocessors and lhs.element_type.bytes * gemm.k >= _LEAST_SPLIT_BYTES
    return LibraryPlan(
        library=NAME,
        space=(("batch", gemm.batch), ("m", gemm.m), ("n", gemm.n), ("k", gemm.k)),
        launches=(),
        work=work,
        predicted_us=predict_library_us(work, work.matrix_flops / busy_us, target, split_k),
        heroes=(hero.id,),
        tuning=tuning.choices,
        config=product,
        reads=arguments,
        overwritable=product.named((*arguments, hero.id)).residual,
    )


def _epilogue(region: Region, hero: Node) -> Folded | None:
    if len(region.members) == 1:
        return Folded(Epilogue(), ())
    try:
        tiling = analyze(region.graph.computation, hero.instruction, [x.instruction for x in region.members])
    except Untileable:
        return None
    return fold_epilogue(region, hero, tiling)


def _flops_per_us(product: MatrixProduct, target: Target) -> float:
    type = product.lhs.element_type
    if type is F64:  # A multiply-add is two flops, and the tensor cores of an A100 or H100 do twice as many.
        flops = 4 if target.compute_capability in (80, 90) else 2
        return flops * target.operations_per_us / target.double_precision_slowdown
    if (type is F32 and not product.allow_tf32) or (type is not F16 and target.compute_capability < 80):
        return _PLAIN_FLOPS_PER_SLOT * target.operations_per_us
    slowdown = _slowdown(product.lhs, product.rhs, product.result)
    return target.matrix_flops_per_us * 2 / type.bytes / slowdown  # The target's rate is for 2-byte types.


def _slowdown(*arrays: Matrices) -> float:
    """Of a kernel for rows that do not all start at a whole vector."""
    pitches = (max(each.strides[1:]) * each.element_type.bytes for each in arrays)
    return _UNALIGNED_SLOWDOWN.get(math.gcd(VECTOR_BYTES, *pitches), 1)


def _matrices(
    shape: Shape, batch: Sequence[int], rows: Sequence[int], columns: Sequence[int]
) -> tuple[Triple, Triple] | None:
    """The sizes and strides of three groups of axes, if each lies in memory as one axis would."""
    strides = [math.prod(shape.sizes[axis + 1 :]) for axis in range(shape.rank)]
    sizes, steps = [], []
    for group in (batch, rows, columns):
        axes = [axis for axis in group if shape.sizes[axis] > 1]
        if any(strides[a] != strides[b] * shape.sizes[b] for a, b in pairwise(axes)):
            return None
        sizes.append(math.prod(shape.sizes[axis] for axis in axes))
        steps.append(strides[axes[-1]] if axes else 0)
    batch_step, row_step, column_step = steps
    # An axis of size one has no stride of its own, and takes whichever makes a valid matrix.
    if not column_step:
        row_step, column_step = row_step or 1, 1
    elif not row_step:
        row_step = sizes[2] if column_step == 1 else 1
    if 1 not in (row_step, column_step):
        return None
    return (sizes[0], sizes[1], sizes[2]), (batch_step, row_step, column_step)
