"""PyTorch's optimizers as a trace needs them: with their state made."""

from collections.abc import Callable
from copy import copy
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

#: The plain loop over parameters, with the count of steps as a tensor. Fusion does the batching.
_TRACEABLE = {"foreach": False, "fused": False, "capturable": True}


def prepare(optimizer: Any) -> Callable[[], None]:
    """Called as a step begins. Gives what puts the optimizer's settings back.

    An optimizer makes its state in its first step. That is done for real, and the state is then bound.
    """
    before = [(group, {x: group[x] for x in _TRACEABLE if x in group}) for group in optimizer.param_groups]

    def initialize(group: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        with _disable_current_modes():
            _make_state(optimizer, group, args, kwargs)
            result = type(optimizer)._init_group(optimizer, group, *args, **kwargs)
        group.update((key, value) for key, value in _TRACEABLE.items() if key in group)
        return result

    def restore() -> None:
        del optimizer._init_group
        for group, settings in before:
            group.update(settings)

    optimizer._init_group = initialize
    return restore


def _make_state(optimizer: Any, group: dict[str, Any], args: Any, kwargs: Any) -> None:
    """Some state is made like the gradient, so that must be real meanwhile. The lists are to be filled."""
    gradients = {x: x.grad for x in group["params"] if x.grad is not None and not optimizer.state.get(x)}
    try:
        for each in gradients:
            each.grad = each.new_zeros(()).expand_as(each)
            # With no dampening, starting from zero is the same as SGD's special first step.
            if isinstance(optimizer, torch.optim.SGD) and group["momentum"] and not group["dampening"]:
                optimizer.state[each]["momentum_buffer"] = torch.zeros_like(each)
        type(optimizer)._init_group(
            optimizer, group, *map(copy, args), **{k: copy(x) for k, x in kwargs.items()}
        )
    finally:
        for each, gradient in gradients.items():
            each.grad = gradient
