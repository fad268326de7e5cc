"""How PyTorch is set up while it is traced. All is put back afterwards."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from torch._decomp import global_decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch.nn.modules import transformer

from xlab.frontend.torch.attention import attention
from xlab.frontend.torch.decompositions import COMPOSITES

aten, _Key = torch.ops.aten, torch._C.DispatchKey


@contextmanager
def portable_ops() -> Iterator[None]:
    """Keep PyTorch from choosing the fused kernels of one vendor's library, which have no decomposition."""
    with (
        _replaced(aten.scaled_dot_product_attention.default, _Key.CompositeImplicitAutograd, attention),
        ExitStack() as stack,
        _setting(torch._C._get_mkldnn_enabled, torch._C._set_mkldnn_enabled, False),
        _setting(torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled, False),
    ):
        for op, composite in COMPOSITES.items():
            key = _Key.CompositeImplicitAutograd if op._can_decompose() else _Key.Autograd
            stack.enter_context(_replaced(op, key, composite))
        yield


@contextmanager
def as_compiler() -> Iterator[None]:
    """Libraries, and PyTorch's optimizers, avoid looking at values while `torch.compiler.is_compiling()`."""
    with (
        patch.object(torch.compiler, "_is_compiling_flag", True),
        # This looks at a mask only to find a faster kernel.
        patch.object(
            transformer, "_detect_is_causal_mask", lambda mask, is_causal=None, size=None: bool(is_causal)
        ),
        _setting(torch.get_rng_state, torch.set_rng_state, torch.Generator().manual_seed(0).get_state()),
        torch.autograd.set_multithreading_enabled(False),
        enable_python_dispatcher(),
        ExitStack() as stack,
    ):
        for op in _hidden_from_autograd_on_meta():
            stack.enter_context(_replaced(op, _Key.AutogradMeta, op.decompose))
        torch.clear_autocast_cache()  # Its casts of weights are real before a trace, and fake after it.
        try:
            yield
        finally:
            torch.clear_autocast_cache()


@cache
def _hidden_from_autograd_on_meta() -> list[Any]:
    """Composites that also have a meta kernel. The Python dispatcher prefers that, and loses the gradient."""
    return [
        op
        for op in {op for table in global_decomposition_table.values() for op in table}
        if isinstance(op, torch._ops.OpOverload)
        and _Key.Meta in op.py_kernels
        and op._can_decompose()
        and not op.has_kernel_for_dispatch_key(_Key.Autograd)
    ]


@contextmanager
def _setting(get: Callable[[], Any], set: Callable[[Any], Any], value: Any) -> Iterator[None]:
    before = get()
    set(value)
    try:
        yield
    finally:
        set(before)


@contextmanager
def _replaced(op: Any, key: Any, kernel: Callable[..., Any]) -> Iterator[None]:
    """It holds only under PyTorch's Python dispatcher, which tracing turns on and eager code does not."""
    try:
        with patch.dict(op.py_kernels, {key: kernel}):
            op._dispatch_cache.clear()
            yield
    finally:
        op._dispatch_cache.clear()
