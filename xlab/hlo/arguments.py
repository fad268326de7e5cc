"""Matching what a caller passes with a module's parameters."""

import sys
from collections.abc import Iterator, Sequence
from operator import attrgetter, is_
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from xlab.errors import InvalidInputError
from xlab.hlo.containers import is_mislabelled, leaves, spell
from xlab.hlo.module import Instruction, Module
from xlab.hlo.shapes import AnyShape, Shape
from xlab.hlo.sharding.partitioning import whole_parameters

#: The Python numbers that may stand for a scalar of each kind.
_NUMBERS = {
    "pred": (bool,),
    "signed": (int,),
    "unsigned": (int,),
    "float": (int, float),
    "complex": (int, float, complex),
}


def check_arguments(module: Module, arguments: Sequence[Any]) -> list[Any]:
    """One value for each parameter of the entry computation, the bound ones included.

    Arguments are flattened first, so arrays may come one by one or in the containers that were traced.
    Anything with a `shape` and a `dtype` is an array, and is returned as it is; a tuple parameter gets a
    tuple.
    """
    return check_arrays(module, module.flatten(arguments) if module.flatten else arguments)


def check_arrays(module: Module, arguments: Sequence[Any]) -> list[Any]:
    """As `check_arguments`, for what the module's `flatten` has already given."""
    if _are_plainly_right(module, arguments):
        return [*arguments, *module.bound]
    parameters = whole_parameters(module)
    wanted = [(each, leaf) for each in parameters for leaf in each.shape.leaves]
    found = list(leaves(tuple(arguments)))
    given = [value for _, value in found]
    if len(given) != len(wanted):
        shapes = ", ".join(str(shape) for _, shape in wanted[:8]) + ", ..." * (len(wanted) > 8)
        count = f"{len(wanted)} argument{'s' * (len(wanted) != 1)}"
        numbers = sum(isinstance(each, int | float) for each in given)
        advice = ". A list counts as its items, so make it an array first" * (numbers > len(wanted))
        raise InvalidInputError(f"{module.name} takes {count} ({shapes}), got {len(given)}{advice}")
    for (path, _), (parameter, _) in zip(found, wanted, strict=True):
        if isinstance(parameter.shape, Shape) and is_mislabelled(path, label := parameter.metadata.op_name):
            raise InvalidInputError(
                f"{label} was traced, but args{spell(path)} is given in its place. "
                "Pass containers of the kinds that were traced, with their keys in the same order"
            )
    checked = [_checked(number, value, *wanted[number]) for number, value in enumerate(given)]
    if (
        len(checked) == len(arguments) == len(parameters)
        and all(map(is_, checked, arguments))
        and None not in _SIGNATURES[module]
    ):
        _SIGNATURES[module] = list(map(_signature, arguments))  # Their library has its own names for types.
    arrays = iter(checked)
    return [*(_nest(each.shape, arrays) for each in parameters), *module.bound]


def as_numpy(array: Any) -> np.ndarray:
    """CuPy's and PyTorch's arrays do not leave the GPU unless they are asked to."""
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        # NumPy's bridge from PyTorch knows neither bf16 nor f8, so the bytes cross instead.
        dense = array.detach().cpu().resolve_conj().resolve_neg().contiguous()
        flat = dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy()
        return flat.view(np.dtype(str(array.dtype).removeprefix("torch."))).reshape(tuple(array.shape))
    return np.asarray(array.get() if hasattr(array, "get") else array)


_SIGNATURES: WeakKeyDictionary[Module, list[object]] = WeakKeyDictionary()
_signature = attrgetter("dtype", "shape")


def _are_plainly_right(module: Module, arguments: Sequence[Any]) -> bool:
    """The usual case, an array for each parameter, in one comparison: a run may have hundreds."""
    if module not in _SIGNATURES:
        shapes = (each.shape for each in whole_parameters(module))
        _SIGNATURES[module] = [
            (x.element_type.dtype, x.sizes) if isinstance(x, Shape) else None for x in shapes
        ]
    try:
        is_match = list(map(_signature, arguments)) == _SIGNATURES[module]
    except (AttributeError, TypeError, ValueError):
        return False
    return is_match and not any(issubclass(kind, np.generic) for kind in set(map(type, arguments)))


def _nest(shape: AnyShape, arrays: Iterator[Any]) -> Any:
    return next(arrays) if isinstance(shape, Shape) else tuple(_nest(item, arrays) for item in shape.items)


def _checked(number: int, value: Any, parameter: Instruction, shape: Shape) -> Any:
    dtype = shape.element_type.dtype
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        # NumPy is slow to spell a dtype, which a run with hundreds of arguments would feel.
        name = None if value.dtype is dtype else str(value.dtype).removeprefix("torch.")
        if (name is None or name == dtype.name) and tuple(value.shape) == shape.sizes:
            return np.asarray(value) if isinstance(value, np.generic) else value
        found = f"{name or dtype.name} of shape {tuple(value.shape)}"
        if tuple(value.shape) == shape.sizes and isinstance(value, np.ndarray | np.generic):
            found += f'. Convert it with .astype("{dtype.name}")'
    elif not shape.rank and type(value) in _NUMBERS.get(shape.element_type.kind, ()):
        try:
            return np.asarray(value, dtype)
        except OverflowError:
            found = f"{value}, which does not fit"
    else:
        found = f"a Python {type(value).__name__}"
    label = parameter.metadata.op_name or parameter.name
    raise InvalidInputError(
        f"argument {number} ('{label}') must be {shape}, that is {dtype.name} of shape {shape.sizes}, "
        f"got {found}"
    )
