"""Solves, inverses and determinants, from the factorizations in `lowering/linear_algebra.py`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, linalg

aten = torch.ops.aten

#: The exponential scales a matrix to a norm of 1 at most, and so is NaN for a norm past 2 to this power.
_MOST_SQUARINGS = 24
_TAYLOR_TERMS = 18


def _identity(a: Tensor) -> Tensor:
    return torch.eye(a.shape[-1], dtype=a.dtype, device=a.device).expand_as(a)


def _lu_solve(lu: Tensor, pivots: Tensor, b: Tensor, left: bool = True, adjoint: bool = False) -> Tensor:
    """With a = P L U. x a = b is aᴴ xᴴ = bᴴ."""
    if not left:
        return _lu_solve(lu, pivots, b.mH, True, not adjoint).mH
    b = b.expand(*torch.broadcast_shapes(lu.shape[:-2], b.shape[:-2]), -1, -1)
    order = torch.lu_unpack(lu.detach(), pivots)[0].real.argmax(-1 if adjoint else -2)[..., None].expand_as(b)
    first = linalg.solve_triangular(
        lu.mH if adjoint else lu,
        b if adjoint else b.gather(-2, order),
        upper=False,
        unitriangular=not adjoint,
    )
    x = linalg.solve_triangular(lu.mH if adjoint else lu, first, upper=True, unitriangular=adjoint)
    return x.gather(-2, order) if adjoint else x


def _solve(a: Tensor, b: Tensor, left: bool = True, **_: bool) -> tuple[Tensor, ...]:
    lu, pivots, info = linalg.lu_factor_ex(a)
    is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
    x = linalg.lu_solve(lu, pivots, b[..., None] if is_vector else b, left=left)
    return x[..., 0] if is_vector else x, lu, pivots, info


def _pivots_and_sign(lu: Tensor, pivots: Tensor) -> tuple[Tensor, Tensor]:
    swaps = (pivots != torch.arange(1, pivots.shape[-1] + 1, device=lu.device)).sum(-1)
    return lu.diagonal(0, -2, -1), 1 - 2 * (swaps % 2)


def _determinant(a: Tensor) -> tuple[Tensor, ...]:
    lu, pivots, _ = linalg.lu_factor_ex(a)
    diagonal, sign = _pivots_and_sign(lu, pivots)
    return diagonal.prod(-1) * sign, lu, pivots


def _log_determinant(a: Tensor) -> tuple[Tensor, ...]:
    lu, pivots, _ = linalg.lu_factor_ex(a)
    diagonal, sign = _pivots_and_sign(lu, pivots)
    return diagonal.sgn().prod(-1) * sign, diagonal.abs().log().sum(-1), lu, pivots


def _cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = factor.mH if upper else factor
    return linalg.solve_triangular(lower.mH, linalg.solve_triangular(lower, b, upper=False), upper=True)


def _triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unit: bool = False
) -> tuple[Tensor, Tensor]:
    x = linalg.solve_triangular(a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unit)
    return x, a.expand(*x.shape[:-2], -1, -1)


def _pseudo_inverse(a: Tensor, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Tensor:
    if hermitian:
        values, u = linalg.eigh(a)
        adjoint = u.mH
    else:
        u, values, adjoint = linalg.svd(a, full_matrices=False)
    atol = a.real.new_zeros(()) if atol is None else atol
    rtol = torch.where(atol > 0, 0, torch.finfo(a.dtype).eps * max(a.shape[-2:])) if rtol is None else rtol
    least = torch.maximum(atol, rtol * values.abs().amax(-1))[..., None]
    return adjoint.mH * torch.where(values.abs() > least, 1 / values, 0)[..., None, :] @ u.mH


def _exponential(a: Tensor) -> Tensor:
    """exp(a) is exp(a / 2ˢ), squared s times."""
    squarings = a.abs().sum(-2, True).amax(-1, True).log2().ceil().clamp(min=0)
    a, result = a * (-squarings).exp2(), _identity(a)
    for n in range(_TAYLOR_TERMS, 0, -1):
        result = _identity(a) + a @ result / n
    for n in range(_MOST_SQUARINGS):
        result = torch.where(squarings > n, result @ result, result)
    return torch.where(squarings > _MOST_SQUARINGS, torch.nan, result)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.cholesky.default: lambda a, upper=False: linalg.cholesky(a, upper=upper),
    aten.cholesky_inverse.default: lambda a, upper=False: _cholesky_solve(_identity(a), a, upper),
    aten.cholesky_solve.default: _cholesky_solve,
    aten.linalg_inv_ex.default: lambda a, **_: _solve(a, _identity(a))[::3],
    aten.linalg_lu.default: lambda a, pivot=True: torch.lu_unpack(*linalg.lu_factor_ex(a, pivot=pivot)[:2]),
    aten.linalg_lu_solve.default: _lu_solve,
    aten.linalg_matrix_exp.default: _exponential,
    aten.linalg_pinv.atol_rtol_tensor: _pseudo_inverse,
    aten.triangular_solve.default: _triangular_solve,
}
COMPOSITES: dict[Any, Callable[..., Any]] = {
    aten._linalg_det.default: _determinant,
    aten._linalg_slogdet.default: _log_determinant,
    aten._linalg_solve_ex.default: _solve,
}
