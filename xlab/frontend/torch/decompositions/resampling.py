"""Resizing images and sampling them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

aten = torch.ops.aten


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def _cubic(distance: Tensor) -> Tensor:
    """Keys's kernel, with a = -1/2."""
    near, far = (
        (1.5 * distance - 2.5) * distance**2 + 1,
        ((distance - 5) * distance + 8) * distance * -0.5 + 2,
    )
    return torch.where(distance < 1, near, torch.where(distance < 2, far, 0))


def _antialiased(
    kernel: Callable[[Tensor], Tensor], x: Tensor, sizes: Sequence[int], aligned: bool, *factors: float | None
) -> Tensor:
    """A matrix product for each axis. In shrinking, the kernel widens by as much."""
    if not x.is_floating_point():
        raise NotImplementedError("antialiasing is lowered only for floats")
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    for after, factor in zip(sizes, (*factors, None, None), strict=False):
        before = y.shape[-2]
        scale = (before - 1) / (after - 1) if aligned and after > 1 else 0 if aligned else before / after
        scale = 1 / factor if factor and not aligned else scale
        inputs, outputs = (torch.arange(n, dtype=y.dtype, device=x.device) + 0.5 for n in (before, after))
        weights = kernel((inputs[:, None] - scale * outputs).abs() / max(scale, 1))
        y = y.mT if after == before else y.mT @ (weights / weights.sum(0))
    return y.to(x.dtype).contiguous(memory_format=torch._prims_common.suggest_memory_format(x))


def _grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, aligned: bool) -> Tensor:
    """The nearest element does not depend on the grid, whose gradient is then zero, and not None."""
    sampled = decomposition_table[aten.grid_sampler_2d.default](x, grid, mode, padding, aligned)
    return sampled + grid[..., :0].sum() if mode == 1 else sampled


COMPOSITES: dict[Any, Callable[..., Any]] = {
    aten._upsample_bicubic2d_aa.default: partial(_antialiased, _cubic),
    aten._upsample_bilinear2d_aa.default: partial(_antialiased, _triangle),
    aten.grid_sampler_2d.default: _grid_sample,
}
