"""Factorizations and solves as routines, under XLA's names and under those that JAX gives them.

JAX calls LAPACK on a CPU, as in "lapack_spotrf_ffi", and cuSOLVER on a GPU, as in "cusolver_potrf_ffi". Each
returns what that library does, status and all, and JAX's own ops then put NaN where it failed.
"""

import math
from functools import partial

from xlab.hlo import ops
from xlab.hlo.definitions.attributes import Attributes, Definition
from xlab.hlo.ops.routines import PREFIX, ROUTINES
from xlab.hlo.shapes import Shape, ShapeError, one_or_tuple
from xlab.hlo.types import F32, S32
from xlab.hlo.values import Value, constant, iota, pack, tuple_of

#: cuSOLVER does a batch of SVDs up to this size in one launch, and then gives all the singular vectors.
SMALL_MATRIX = 32
#: cuSOLVER applies reflectors to one matrix in a call. From so many matrices, products do it sooner,
#: unless the matrices have so many columns that the products' extra flops cost more than the calls.
LARGE_BATCH, MAX_COLUMNS = 8, 1024


def routine(name: str, *operands: Value, **flags: bool) -> list[Value]:
    """A routine's results, for row-major operands with any batch axes."""
    axes = len(ROUTINES[name].operands.split()[0].rpartition(":")[2])
    batch = operands[0].sizes[: operands[0].rank - axes]
    if any(each.sizes[: len(batch)] != batch for each in operands):
        raise ShapeError("the batch axes differ")
    stored = [_reoriented(x.reshape((math.prod(batch), *x.sizes[len(batch) :]))) for x in operands]
    shapes = ROUTINES[name].infer_results([each.array.without_layout() for each in stored])
    if all(each.array.elements for each in operands):
        target = "$".join([PREFIX + name, *(flag for flag in flags if flags[flag])])
        results = Value(ops.CustomCall(target, one_or_tuple(shapes)), *stored).items()
    else:
        results = list(map(_zeros, shapes))
    return [each.reshape(batch + each.sizes[1:]) for each in map(_reoriented, results)]


def _reoriented(x: Value) -> Value:
    return _transposed(x) if x.rank == 3 else x


def _transposed(x: Value) -> Value:
    return x.transpose((*range(x.rank - 2), x.rank - 1, x.rank - 2))


def _adjoint(x: Value) -> Value:
    return _transposed(x).conjugate()


def _zeros(shape: Shape) -> Value:
    return constant(0, shape.element_type).broadcast(shape.sizes)


def _positions(x: Value) -> tuple[Value, Value]:
    return iota(S32, x.sizes, x.rank - 2), iota(S32, x.sizes, x.rank - 1)


def _corner(x: Value, like: Shape) -> Value:
    return x.slice([0] * x.rank, like.sizes)


def _is_lower(attributes: Attributes) -> bool:
    return attributes.letter("uplo") == "L" if "uplo" in attributes else attributes.flag("lower")


def _widened(x: Value) -> Value:
    return x.convert(F32) if x.type.is_narrow_float else x


def plain(name: str, attributes: Attributes, *operands: Value) -> Value:
    return pack(routine(name, *operands))


def potrf(attributes: Attributes, a: Value) -> Value:
    if _is_lower(attributes):
        return tuple_of(routine("potrf", a))
    factor, info = routine("potrf", _transposed(a))
    return tuple_of([_transposed(factor), info])


def cholesky(attributes: Attributes, a: Value) -> Value:
    """The other triangle is zero, and a matrix that is not positive definite gives NaN."""
    factor, info = potrf(attributes, _widened(a)).items()
    row, column = _positions(a)
    factor = row.compare("GE" if _is_lower(attributes) else "LE", column).select(factor, factor.filled(0))
    is_found = info.compare("EQ", 0).broadcast(a.sizes, range(a.rank - 2))
    return is_found.select(factor, factor.filled(math.nan)).convert(a.type)


def cholesky_update(attributes: Attributes, r: Value, w: Value) -> Value:
    """RᵀR + wwᵀ is SᵀS for S = [R; wᵀ], so its factor is the R of S's QR, with a positive diagonal."""
    row, column = _positions(r)
    is_upper, zero = row.compare("LE", column), r.filled(0)
    stacked = Value(ops.Concatenate(0), is_upper.select(r, zero), w.reshape((1, *w.sizes)))
    new = _corner(routine("geqrf", stacked)[0], r.array)
    diagonal = row.compare("EQ", column).select(new, zero).reduce("add", 0, [1]).broadcast(r.sizes, [0])
    return tuple_of([is_upper.select(diagonal.compare("LT", 0).select(-new, new), r), w])


def _solve(a: Value, b: Value, is_left: bool, lower: bool, unit: bool, how: str) -> Value:
    """x a = b is aᵀ xᵀ = bᵀ, so every solve is one from the left."""
    a, wide = _widened(a.conjugate() if how == "C" else a), _widened(b)
    flags = {"lower": lower, "unit": unit, "transposed": (how == "N") != is_left}
    (x,) = routine("trsm", a, wide if is_left else _transposed(wide), **flags)
    return (x if is_left else _transposed(x)).convert(b.type)


def triangular_solve(attributes: Attributes, a: Value, b: Value) -> Value:
    how = {"NO_TRANSPOSE": "N", "TRANSPOSE": "T", "ADJOINT": "C"}[
        attributes.word("transpose_a", "NO_TRANSPOSE")
    ]
    return _solve(
        a, b, attributes.flag("left_side"), _is_lower(attributes), attributes.flag("unit_diagonal"), how
    )


def cublas_triangular_solve(attributes: Attributes, a: Value, b: Value) -> Value:
    """As XLA's own passes leave it, with a workspace."""
    return tuple_of([triangular_solve(attributes, a, b), _zeros(attributes.results[1])])


def trsm(attributes: Attributes, a: Value, b: Value, alpha: Value | None = None) -> Value:
    side, diagonal, how = map(attributes.letter, ("side", "diag", "trans_x"))
    x = _solve(a, b, side == "L", _is_lower(attributes), diagonal == "U", how)
    return x if alpha is None else x * alpha.broadcast(x.sizes)


def pivots_to_permutation(attributes: Attributes, pivots: Value) -> Value:
    rows = iota(S32, attributes.results[0].sizes, pivots.rank - 1)
    return routine("permutation", pivots, rows)[0] if pivots.array.elements else rows


def orgqr(attributes: Attributes, a: Value, taus: Value) -> Value:
    if a.sizes[-1] > a.sizes[-2] or taus.sizes[-1] > a.sizes[-1]:
        raise ShapeError("there are more columns than rows, or more reflectors than columns")
    return householder_product(a, taus)


def householder_product(a: Value, taus: Value) -> Value:
    """The first columns of Q, from the reflectors that a QR left below the diagonal of `a`."""
    row, column = _positions(a)
    identity = row.compare("EQ", column).convert(a.type)
    if not taus.array.elements:
        return identity
    return _reflected(a, taus, identity, False) if _is_large_batch(a) else routine("orgqr", a, taus)[0]


def _is_large_batch(a: Value) -> bool:
    return math.prod(a.sizes[:-2]) >= LARGE_BATCH and a.sizes[-1] <= MAX_COLUMNS


def _reflected(a: Value, taus: Value, c: Value, is_adjoint: bool) -> Value:
    """Q c or Qᴴ c, by products and a triangular solve, which take a whole batch at once.

    With the reflectors as the columns of V and their taus on the diagonal of D, Q is I - V (I + U)⁻¹ D Vᴴ,
    where U is what D Vᴴ V has above its diagonal. Qᴴ has the conjugate taus, and what lies below instead.
    """
    a = a.along(a.rank - 1, 0, taus.sizes[-1])
    row, column = _positions(a)
    v = row.compare("GT", column).select(a, row.compare("EQ", column).convert(a.type))
    scales = (taus.conjugate() if is_adjoint else taus).broadcast(_transposed(v).sizes, range(taus.rank))
    scaled = scales * _adjoint(v)
    return c - _times(v, _solve(_times(scaled, v), _times(scaled, c), True, is_adjoint, True, "N"))


def _times(a: Value, b: Value) -> Value:
    batch = tuple(range(a.rank - 2))
    return Value(ops.Dot(a.type, (a.rank - 1,), (a.rank - 2,), batch, batch, ("highest", "highest")), a, b)


def ormqr(attributes: Attributes, a: Value, taus: Value, c: Value) -> Value:
    return times_reflectors(a, taus, c, attributes.flag("left"), attributes.flag("transpose"))


def times_reflectors(a: Value, taus: Value, c: Value, is_left: bool, is_adjoint: bool) -> Value:
    """Q or Qᴴ times c, from either side. c Q is (Qᴴ cᴴ)ᴴ."""
    if not taus.array.elements:
        return c
    if not is_left:
        return _adjoint(times_reflectors(a, taus, _adjoint(c), True, not is_adjoint))
    if _is_large_batch(a):
        return _reflected(a, taus, c, is_adjoint)
    return routine("ormqr", a.along(a.rank - 1, 0, taus.sizes[-1]), taus, c, adjoint=is_adjoint)[0]


def syevd(attributes: Attributes, a: Value) -> Value:
    return tuple_of(routine("syevd", a if _is_lower(attributes) else _adjoint(a)))


def svd(gives_adjoint: bool, attributes: Attributes, a: Value) -> Value:
    """The results are the spoilt operand, the singular values, U, then V or its adjoint, and the status."""
    if "mode" in attributes:
        has_vectors, is_full = attributes.letter("mode") != "N", attributes.letter("mode") == "A"
    else:
        has_vectors, is_full = attributes.flag("compute_uv"), attributes.flag("full_matrices")
    name = "gesvd_full" if (is_full and has_vectors) or max(a.sizes[-2:]) <= SMALL_MATRIX else "gesvd"
    values, u, v, info, _ = routine(name, a, vectors=has_vectors)
    vectors = [u, _adjoint(v) if gives_adjoint else v][:: -1 if attributes.flag("transposed") else 1]
    pairs = zip(vectors, attributes.results[2:4], strict=True)
    return tuple_of(
        [a, values, *(_corner(x, like) if has_vectors else _zeros(like) for x, like in pairs), info]
    )


def gtsv(attributes: Attributes, lower: Value, diagonal: Value, upper: Value, b: Value) -> Value:
    """Two entries of the bands lie outside the matrix. LAPACK ignores them, but cuSPARSE needs zeros."""
    row, zero = iota(S32, diagonal.sizes, diagonal.rank - 1), diagonal.filled(0)
    lower = row.compare("EQ", 0).select(zero, lower)
    upper = row.compare("EQ", diagonal.sizes[-1] - 1).select(zero, upper)
    (x,) = routine("gtsv", lower, diagonal, upper, b)
    if len(attributes.results) == 1:
        return x
    return tuple_of([lower, diagonal, upper, x, _zeros(attributes.results[-1])])  # If singular, x is NaN.


def perturbed_gtsv(attributes: Attributes, *operands: Value) -> Value:
    return routine("gtsv", *operands, perturbed=True)[0]


def _eigenvalues(values: Value, a: Value) -> list[Value]:
    """LAPACK gives those of a real matrix as two real arrays."""
    return [values.apply("real"), values.apply("imag")] if a.type.is_float else [values]


def geev(attributes: Attributes, a: Value) -> Value:
    has_left = (
        attributes.letter("compute_left") == "V" if "compute_left" in attributes else attributes.flag("left")
    )
    values, *rest = routine("geev", a, left=has_left)
    return tuple_of([*_eigenvalues(values, a), *rest])


def cusolver_geev(attributes: Attributes, a: Value) -> Value:
    """A real matrix's conjugate pair of vectors is packed as the first one's real and imaginary parts."""
    values, left, right, info = routine("geev", a, left=attributes.flag("left"))
    if a.type.is_float:
        is_second = values.apply("imag").compare("LT", 0).broadcast(a.sizes, (*range(a.rank - 2), a.rank - 1))
        left, right = (is_second.select(-x.apply("imag"), x.apply("real")) for x in (left, right))
    return tuple_of([a, values, left, right, info])


def gees(attributes: Attributes, a: Value) -> Value:
    form, vectors, values, info = routine("gees", a)
    return tuple_of([form, vectors, *_eigenvalues(values, a), info.filled(0), info])


def sytrd(attributes: Attributes, a: Value) -> Value:
    return tuple_of(routine("sytrd", a, lower=_is_lower(attributes)))


def geqp3(attributes: Attributes, a: Value, fixed: Value) -> Value:
    """The routine moves every column freely, as JAX's QR asks. Told to fix some, it gives NaN."""
    factors, order, taus = routine("geqp3", a)
    is_free = (
        fixed.compare("EQ", 0).reduce("and", True, [fixed.rank - 1]).broadcast(a.sizes, range(a.rank - 2))
    )
    return tuple_of([is_free.select(factors, a.filled(math.nan)), order, taus])


def syrk(attributes: Attributes, a: Value, c: Value, alpha: Value, beta: Value) -> Value:
    summed, batch = (a.rank - 1 - attributes.flag("transpose"),), tuple(range(a.rank - 2))
    product = Value(ops.Dot(a.type, summed, summed, batch, batch, ("highest", "highest")), a, a)
    return alpha.broadcast(c.sizes) * product + beta.broadcast(c.sizes) * c


_LAPACK: dict[str, Definition] = {
    **{name: partial(plain, name) for name in ("getrf", "geqrf", "gehrd")},
    **dict.fromkeys(("orgqr", "ungqr"), orgqr),
    **dict.fromkeys(("ormqr", "unmqr"), ormqr),
    **dict.fromkeys(("syevd", "heevd"), syevd),
    **dict.fromkeys(("sytrd", "hetrd"), sytrd),
    **dict.fromkeys(("gesdd", "gesvd"), partial(svd, True)),
    **{each.__name__: each for each in (potrf, trsm, gtsv, geev, gees, geqp3)},
}
_CUSOLVER: dict[str, Definition] = {
    **{
        name: _LAPACK[name]
        for name in ("potrf", "getrf", "geqrf", "orgqr", "ormqr", "syevd", "sytrd", "gesvd")
    },
    **dict.fromkeys(("gesvdj", "gesvdp"), partial(svd, False)),
    "geev": cusolver_geev,
    "syrk": syrk,
}

DEFINITIONS: dict[str, Definition] = {
    "cholesky": cholesky,
    "triangular-solve": triangular_solve,
    "__cublas$triangularSolve": cublas_triangular_solve,
    **{f"lapack_{type}{name}_ffi": each for name, each in _LAPACK.items() for type in "sdcz"},
    **{f"cusolver_{name}_ffi": each for name, each in _CUSOLVER.items()},
    "cusparse_gtsv2_ffi": gtsv,
    **dict.fromkeys(("cu_tridiagonal_solve_perturbed", "tridiagonal_solve_perturbed_ffi"), perturbed_gtsv),
    "cu_lu_pivots_to_permutation": pivots_to_permutation,
    "cu_cholesky_update_ffi": cholesky_update,
    "cuhybrid_eig_real": geev,
    "cuhybrid_eig_comp": geev,
    "cuhybrid_geqp3": geqp3,
}
