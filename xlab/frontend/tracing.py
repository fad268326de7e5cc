"""Which framework traces a program. PyTorch is never imported to find out: its users have done that."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from xlab.errors import Error, InvalidInputError
from xlab.frontend.jax import staged
from xlab.frontend.jax import tracing as jax_tracing
from xlab.hlo.module import Module

if TYPE_CHECKING:
    from xlab.frontend.torch.calling import TorchCall


def trace(function: Any, /, *args: Any, **kwargs: Any) -> Module:
    """Lower `function(*args, **kwargs)`, which is written with JAX or with PyTorch.

    With JAX, `static_argnums`, `static_argnames` and `donate_argnums` are `jax.jit`'s, and a jitted function
    brings its own. Arguments are arrays, `jax.ShapeDtypeStruct`s, numbers, or pytrees of those, and each
    becomes a parameter even if it is not used. Anything else, such as a string, is static. A
    `Traced`, a `Lowered` or an `Exported` takes no arguments.

    With PyTorch, `function` may also be an `nn.Module` or an `ExportedProgram`. Arguments that are not
    tensors are static, and weights are parameters that each run supplies by itself.

    What the function changes follows its own results, and the module's `mutated` says where.
    """
    if staged.is_staged(function):
        if args or kwargs:
            raise InvalidInputError("this is lowered already, so it takes no arguments until it is run")
        return staged.module_of(function)
    if not is_torch(function, args, kwargs):
        staged.check_static((args, kwargs))
        return jax_tracing.trace(function, *args, **kwargs)
    from xlab.frontend.torch import tracing as torch_tracing

    try:
        return torch_tracing.trace(function, *args, **kwargs)
    except InvalidInputError:
        if "jax" in sys.modules and not _is_model(function):  # Tensors may be a JAX function's examples.
            with suppress(Error):
                return jax_tracing.trace(function, *args, **kwargs)
        raise


def is_torch(function: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None) -> bool:
    """Whether it is a model, is given tensors, or takes nothing and mentions PyTorch's objects."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    if _is_model(function):
        return True
    if {"static_argnums", "static_argnames", "donate_argnums"} & set(kwargs or ()) or hasattr(
        function, "lower"
    ):
        return False
    given = torch.utils._pytree.tree_leaves((args, kwargs)) if args or kwargs else [*_mentioned(function)]
    from xlab.frontend.torch.objects import tensors_in

    is_torchs = (x is torch or isinstance(x, torch.nn.Module | torch.optim.Optimizer) for x in given)
    return any(is_torchs) or bool(tensors_in(given))


def torch_call(module: Module) -> "TorchCall | None":
    """How to call a module that was traced from PyTorch."""
    calling = sys.modules.get("xlab.frontend.torch.calling")
    return module.flatten if calling and isinstance(module.flatten, calling.TorchCall) else None


def _is_model(function: Any) -> bool:
    torch = sys.modules["torch"]
    return isinstance(getattr(function, "__self__", function), torch.nn.Module | torch.export.ExportedProgram)


def _mentioned(function: Any) -> Iterator[Any]:
    if inspect.isfunction(function):
        variables = inspect.getclosurevars(function)
        yield from (*variables.nonlocals.values(), *variables.globals.values())
