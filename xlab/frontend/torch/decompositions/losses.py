"""Distances and losses."""

import math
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


def gaussian_nll(
    x: Tensor, target: Tensor, var: Any, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """PyTorch's own looks at the variances in Python, to see that none is negative."""
    var = var if torch.is_tensor(var) else torch.full_like(x, var)
    var = (var[..., None] if var.dim() < x.dim() else var).clone()
    with torch.no_grad():
        var.clamp_(min=eps)
    losses = 0.5 * (var.log() + (x - target) ** 2 / var + full * math.log(2 * math.pi))
    return {"none": losses, "mean": losses.mean(), "sum": losses.sum()}[reduction]


def _ctc(
    log_probs: Tensor,
    targets: Tensor,
    times: Any,
    lengths: Any,
    blank: int = 0,
    reduction: int = 1,
    zero_infinity: bool = False,
) -> Tensor:
    most = None if torch.is_tensor(lengths) else max(lengths)
    times, lengths = (torch.as_tensor(x).to(log_probs.device).reshape(-1, 1).long() for x in (times, lengths))
    if targets.dim() == 1:  # All the batch's, one after another.
        places = lengths.cumsum(0) - lengths + torch.arange(len(targets), device=lengths.device)[:most]
        targets = targets.to(places.device)[places.clamp(max=len(targets) - 1)]
    batched = log_probs.reshape(len(log_probs), len(lengths), -1)
    losses = _alignment_losses(batched, targets.to(lengths.device), times, lengths, blank)
    losses = torch.where(losses.isinf(), 0, losses) if zero_infinity else losses
    mean = (losses / lengths[:, 0].clamp(min=1)).mean()
    return (losses.reshape(log_probs.shape[1:-1]), mean, losses.sum())[reduction]


def _alignment_losses(
    log_probs: Tensor, targets: Tensor, times: Tensor, lengths: Tensor, blank: int
) -> Tensor:
    """The forward algorithm, a time step after another, over the labels with blanks between them."""
    device, width = log_probs.device, targets.shape[1]
    never = -1e30  # Minus infinity would have a NaN gradient.
    labels = torch.full((len(lengths), 2 * width + 1), blank, device=device)
    labels[:, 1::2] = torch.where(torch.arange(width, device=device) < lengths, targets, blank)

    def before(x: Tensor, count: int, filler: float) -> Tensor:
        return torch.nn.functional.pad(x, (count, 0), value=filler)[:, :-count]

    may_skip = labels != before(labels, 2, blank)
    alpha = (
        torch.where(torch.arange(2 * width + 1, device=device) == 0, 0, never).to(log_probs).expand_as(labels)
    )
    for time, step in enumerate(log_probs):
        ways = [alpha, before(alpha, 1, never), torch.where(may_skip, before(alpha, 2, never), never)]
        alpha = torch.where(
            time < times, torch.stack(ways).logsumexp(0) + step.gather(1, labels).clamp(min=never), alpha
        )
    loss = -alpha.logaddexp(before(alpha, 1, never)).gather(1, 2 * lengths)[:, 0]
    # PyTorch's gradient is the one for logits, and so has the probabilities added to it.
    total = torch.where(torch.arange(len(log_probs), device=device) < times, log_probs.exp().sum(2).T, 0).sum(
        1
    )
    return torch.where(loss < -never / 2, loss + (total - total.detach()), torch.inf)


COMPOSITES: dict[Any, Callable[..., Any]] = {
    aten._cdist_forward.default: _distances,
    aten.ctc_loss.IntList: _ctc,
    aten.ctc_loss.Tensor: _ctc,
    aten._pdist_forward.default: _pairwise_distances,
    aten.multilabel_margin_loss_forward.default: _multilabel_margin,
}
