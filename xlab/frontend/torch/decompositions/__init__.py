"""Ops written in other ops of PyTorch's, where PyTorch has no decomposition that will do.

Those in `DECOMPOSITIONS` keep PyTorch's formula for their gradient. The gradients of `COMPOSITES` are
kernels of their own, or read what only PyTorch's kernel leaves. So these are replaced above autograd, which
differentiates their parts. Both take the op's arguments as its schema lists them.
"""

from collections.abc import Callable
from typing import Any

from xlab.frontend.torch.decompositions import linear_algebra, losses, resampling, tensors

Table = dict[Any, Callable[..., Any]]

DECOMPOSITIONS: Table = linear_algebra.DECOMPOSITIONS | tensors.DECOMPOSITIONS
COMPOSITES: Table = linear_algebra.COMPOSITES | losses.COMPOSITES | resampling.COMPOSITES | tensors.COMPOSITES
