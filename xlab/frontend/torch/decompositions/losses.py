"""Distances and losses."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _distances(a: Tensor, b: Tensor, p: float, mode: int | None) -> Tensor:
    return torch.linalg.vector_norm(a[..., :, None, :] - b[..., None, :, :], p, -1)


def _pairwise_distances(x: Tensor, p: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return torch.linalg.vector_norm(x[first] - x[second], p, -1)


def _multilabel_margin(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """PyTorch's own decomposition also counts the labels that follow the first -1."""
    scores, labels = torch.atleast_1d(x), torch.atleast_1d(target)
    is_label, classes = (labels < 0).cumsum(-1) == 0, torch.arange(scores.shape[-1], device=x.device)
    is_target = ((labels[..., None] == classes) & is_label[..., None]).any(-2)
    margins = (1 - scores.gather(-1, labels.clamp(min=0))[..., None] + scores[..., None, :]).relu()
    losses = torch.where(is_label[..., None] & ~is_target[..., None, :], margins, 0).sum((-2, -1)) / len(
        classes
    )
    return (losses, losses.mean(), losses.sum())[reduction], is_target.to(x.dtype).reshape(target.shape)


COMPOSITES: dict[Any, Callable[..., Any]] = {
    aten._cdist_forward.default: _distances,
    aten._pdist_forward.default: _pairwise_distances,
    aten.multilabel_margin_loss_forward.default: _multilabel_margin,
}
