"""Ops and custom calls whose meaning is given by other ops. The interpreter and a pass both read it here.

    cudnn           XLA's calls of cuDNN
    fourier         fft
    linear_algebra  cholesky, triangular-solve, and JAX's calls of LAPACK and cuSOLVER
    products        ragged, scaled and general dots
    scalar          mulhi, and static sizes

A definition takes an op and its operands as values, and gives the value of the same result.
"""

from collections.abc import Sequence

from xlab.hlo import ops
from xlab.hlo.definitions import cudnn, fourier, linear_algebra, products, scalar
from xlab.hlo.definitions.attributes import Attributes
from xlab.hlo.shapes import Shape, ShapeError, same_but_for_layout
from xlab.hlo.syntax.scanner import Expected
from xlab.hlo.values import Value

DEFINITIONS = (
    cudnn.DEFINITIONS
    | fourier.DEFINITIONS
    | linear_algebra.DEFINITIONS
    | products.DEFINITIONS
    | scalar.DEFINITIONS
)


def has_definition(op: ops.Op) -> bool:
    return isinstance(op, ops.CustomCall | ops.Opaque) and op.name in DEFINITIONS


def definition(op: ops.Op, operands: Sequence[Value]) -> Value | None:
    """None if the op has none. Nothing has checked its attributes or shapes, so a misfit has none either."""
    if not isinstance(op, ops.CustomCall | ops.Opaque):
        return None
    define = DEFINITIONS.get(op.name)
    if define is None or not all(isinstance(x.shape, Shape) and not x.shape.dynamic for x in operands):
        return None
    try:
        value = define(Attributes(op), *operands)
    except (Expected, ShapeError, LookupError, ValueError, TypeError, ZeroDivisionError):
        return None
    return value if same_but_for_layout(value.shape, op.shape) else None
