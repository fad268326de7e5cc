"""Order statistics, indexing, and small formulas."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

aten = torch.ops.aten


def _median(x: Tensor, dim: int, keepdim: bool = False, skips_nan: bool = False) -> tuple[Tensor, ...]:
    """The lower of the two middle elements. NaN sorts last."""
    if not x.dim():
        return x, torch.zeros_like(x, dtype=torch.int64)
    numbers = (x == x).sum(dim, True)
    middle = ((numbers - 1) // 2).clamp(min=0)
    place = middle if skips_nan else torch.where(numbers < x.shape[dim], numbers, middle)
    chosen = (each.gather(dim, place) for each in x.sort(dim=dim, stable=True))
    return tuple(each if keepdim else each.squeeze(dim) for each in chosen)


def _log_cumsum_exp(x: Tensor, dim: int) -> Tensor:
    """Each round adds the sum that ends twice as far back."""
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    for round in range((x.shape[dim] - 1).bit_length() if x.dim() and x.numel() else 0):
        gap, length = 2**round, x.shape[dim] - 2**round
        sums = y.narrow(dim, gap, length).logaddexp(y.narrow(dim, 0, length))
        y = torch.cat([y.narrow(dim, 0, gap), sums], dim)
    return y.to(x.dtype, copy=True)


def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put([index.flatten()], source.flatten(), accumulate).view_as(x)


def _index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, **keywords: bool) -> Tensor:
    index = index.reshape([-1 if axis == dim % source.dim() else 1 for axis in range(source.dim())])
    return x.scatter_reduce(dim, index.long().expand_as(source), source, how, **keywords)


def _repetitions(counts: Tensor, output_size: int) -> Tensor:
    return torch.searchsorted(counts.cumsum(0), torch.arange(output_size, device=counts.device), right=True)


def _strided_scatter(x: Tensor, source: Tensor, *view: Any) -> Tensor:
    (result := x.clone()).as_strided(*view).copy_(source)
    return result


def _renormalize(table: Tensor, index: Tensor, limit: float, p: float) -> Tensor:
    rows = table[index.flatten()]
    norms = torch.linalg.vector_norm(rows, p, -1, True)
    return table.index_put(
        [index.flatten()], torch.where(norms > limit, rows * (limit / (norms + 1e-7)), rows)
    )


def _multinomial(weights: Tensor, count: int, replacement: bool = False, generator: Any = None) -> Tensor:
    """A race in which each class arrives at its weight's rate. With replacement, each sample has its own."""
    rates = weights.float()[..., None, :].expand(*weights.shape[:-1], count if replacement else 1, -1)
    times = -torch.empty_like(rates).uniform_(generator=generator).log() / rates
    return times.argmin(-1) if replacement else times.topk(count, largest=False)[1].squeeze(-2)


def _angle(x: Tensor) -> Tensor:
    return x.imag.atan2(x.real) if x.is_complex() else torch.where(x < 0, math.pi, x.clamp(0, 0))


def _random_leaky_relu(
    x: Tensor, noise: Tensor, low: float = 1 / 8, high: float = 1 / 3, training: bool = False, _: Any = None
) -> Tensor:
    return torch.where(
        x > 0, x, x * (torch.empty_like(x).uniform_(low, high) if training else (low + high) / 2)
    )


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten._conj_physical.default: lambda x: x.conj().clone(),
    aten.addbmm.default: lambda x, a, b, **factors: x.addmm(
        a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors
    ),
    aten.angle.default: _angle,
    aten.as_strided_scatter.default: _strided_scatter,
    aten.embedding_renorm.default: _renormalize,
    aten.logcumsumexp.default: _log_cumsum_exp,
    aten.median.default: lambda x: _median(x.flatten(), 0)[0],
    aten.median.dim: _median,
    aten.multinomial.default: _multinomial,
    aten.nanmedian.default: lambda x: _median(x.flatten(), 0, skips_nan=True)[0],
    aten.nanmedian.dim: lambda *arguments: _median(*arguments, skips_nan=True),  # type: ignore[misc]
    aten.put.default: _put,
    aten.repeat_interleave.Tensor: _repetitions,
    aten.take.default: lambda x, index: x.flatten()[index.flatten()].view_as(index),
}
COMPOSITES: dict[Any, Callable[..., Any]] = {
    aten._weight_norm_interface.default: decomposition_table[aten._weight_norm_interface.default],
    aten.index_reduce.default: _index_reduce,
    aten.rrelu_with_noise.default: _random_leaky_relu,
}
