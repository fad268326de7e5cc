"""Factorizations and triangular solves, as library routines. `decompositions/` builds the rest from these.

PyTorch raises an error where one fails. A kernel cannot, so the result is NaN or infinite.
"""

import math

from xlab.frontend.torch.lowering.call import Call, Lowering, NotLowered, expand
from xlab.hlo import ops
from xlab.hlo.definitions.linear_algebra import householder_product, routine, times_reflectors
from xlab.hlo.types import S32
from xlab.hlo.values import Value, constant, iota


def _transposed(x: Value) -> Value:
    return x.transpose((*range(x.rank - 2), x.rank - 1, x.rank - 2))


def _adjoint(x: Value) -> Value:
    return _transposed(x).conjugate()


def _is(direction: str, x: Value) -> Value:
    """Compares each element's row with its column."""
    return iota(S32, x.sizes, x.rank - 2).compare(direction, iota(S32, x.sizes, x.rank - 1))


def _triangle(direction: str, x: Value) -> Value:
    return _is(direction, x).select(x, x.filled(0))


def _corner(x: Value, rows: int, columns: int) -> Value:
    return x.slice([0] * x.rank, (*x.sizes[:-2], rows, columns))


def _unless_failed(x: Value, info: Value) -> Value:
    return info.compare("EQ", 0).broadcast(x.sizes, range(info.rank)).select(x, x.filled(math.nan))


def _cholesky(call: Call, a: Value, upper: bool, **_: bool) -> list[Value]:
    factor, info = routine("potrf", _adjoint(a) if upper else a)
    factor = _unless_failed(_triangle("GE", factor), info)
    return [_adjoint(factor) if upper else factor, info]


def _solve_triangular(call: Call, a: Value, b: Value, upper: bool, left: bool, unitriangular: bool) -> Value:
    """x a = b is aᵀ xᵀ = bᵀ."""
    a, b = expand(a, (*call.sizes[:-2], *a.sizes[-2:])), expand(b, call.sizes)
    flags = {"lower": not upper, "unit": unitriangular, "transposed": not left}
    (x,) = routine("trsm", a, b if left else _transposed(b), **flags)
    return x if left else _transposed(x)


def _lu(call: Call, a: Value, pivot: bool, **_: bool) -> list[Value]:
    if not pivot:
        raise NotLowered
    return routine("getrf", a)


def _lu_unpack(call: Call, lu: Value, pivots: Value, *_: bool) -> list[Value]:
    *batch, m, n = lu.sizes
    (order,) = routine("permutation", pivots - 1, iota(S32, (*batch, m), len(batch)))
    columns = order.broadcast((*batch, m, m), (*range(len(batch)), len(batch) + 1))
    lower = _corner(lu, m, min(m, n))
    return [
        columns.compare("EQ", iota(S32, columns.sizes, len(batch))),
        _is("EQ", lower).select(lower.filled(1), _triangle("GT", lower)),
        _triangle("LE", _corner(lu, min(m, n), n)),
    ]


def _qr(call: Call, a: Value, mode: str) -> list[Value]:
    (m, n), (factors, taus) = a.sizes[-2:], routine("geqrf", a)
    width, none = m if mode == "complete" else min(m, n), (0,) * a.rank
    reflectors = Value(ops.Pad(none, (*none[1:], width - n), none), factors, constant(0, a.type))
    return [householder_product(reflectors, taus), _triangle("LE", _corner(factors, width, n))]


def _symmetric_eigenvectors(call: Call, a: Value, triangle: str, _: bool) -> list[Value]:
    vectors, values, info = routine("syevd", a if triangle.upper() == "L" else _adjoint(a))
    return [_unless_failed(each, info) for each in (values, vectors)]


def _eigenvectors(call: Call, a: Value) -> list[Value]:
    values, _, vectors, info = routine("geev", a)
    return [_unless_failed(each, info) for each in (values, vectors)]


def _svd(call: Call, a: Value, is_full: bool, has_vectors: bool, **_: str | None) -> list[Value]:
    name = "gesvd_full" if is_full and has_vectors else "gesvd"
    values, u, v, info, _spoilt = routine(name, a, vectors=has_vectors)
    return [_unless_failed(each, info) for each in (u, values, _adjoint(v))]


LOWERINGS: dict[str, Lowering] = {
    "_linalg_eigh": _symmetric_eigenvectors,
    "_linalg_svd": _svd,
    "linalg_cholesky_ex": _cholesky,
    "linalg_eig": _eigenvectors,
    "linalg_householder_product": lambda call, a, taus: householder_product(a, taus),
    "linalg_lu_factor_ex": _lu,
    "linalg_qr": _qr,
    "linalg_solve_triangular": _solve_triangular,
    "lu_unpack": _lu_unpack,
    "ormqr": lambda call, *arguments: times_reflectors(*arguments),
}
