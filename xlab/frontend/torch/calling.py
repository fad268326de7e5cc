"""Between a call as PyTorch code makes it, and the flat arrays that a module takes and gives."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from xlab.errors import InvalidInputError
from xlab.frontend.torch.lowering.call import inverse
from xlab.frontend.torch.state import Setting

#: Axes from slowest to fastest in memory, or None if that is their own order.
Order = Sequence[int] | None
#: Stores a result. It is given the arguments' tensors, then the bound ones, and the result.
Store = Callable[[Sequence[torch.Tensor], torch.Tensor], Any]


def order_or_none(order: Sequence[int]) -> Order:
    return None if list(order) == sorted(order) else order


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor | np.ndarray) or hasattr(leaf, "__cuda_array_interface__")


@dataclass
class TorchCall:
    """A module's `flatten`. Whatever is not a tensor among the arguments is static.

    The module's results are the program's own, then those in `overwrites`, then one for each of `stores`.
    """

    keywords: Sequence[str]
    static: Sequence[Any]
    argument_count: int
    bound: Sequence[Callable[[], torch.Tensor]]
    input_orders: Sequence[Order]
    result_orders: Sequence[Order]
    rebuild: Callable[[Sequence[torch.Tensor]], Any]
    #: For each result that is an input's new value, that input's number.
    overwrites: Mapping[int, int]
    stores: Sequence[Store]
    #: The tensors whose gradients the program sets to None.
    cleared: Sequence[torch.Tensor]
    settings: Sequence[Setting]

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        """For a run that stores nothing, so it gets copies of what it would overwrite."""
        inputs = self.inputs(arguments)
        for number in self.overwrites.values():
            inputs[number] = torch.as_tensor(inputs[number]).detach().clone()
        return self.in_memory_order(inputs)

    def positional(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        if kwargs and sorted(kwargs) != sorted(self.keywords):
            traced = f"the keywords {', '.join(self.keywords)}" if self.keywords else "no keywords"
            raise InvalidInputError(f"the function was traced with {traced}, got {', '.join(kwargs)}")
        return [*args, *(kwargs[key] for key in self.keywords if kwargs)]

    def inputs(self, arguments: Sequence[Any]) -> list[Any]:
        """The arguments' arrays, and then the bound tensors as they are now."""
        arrays, static = arguments, []
        if not all(issubclass(kind, torch.Tensor) for kind in set(map(type, arguments))):
            leaves = pytree.tree_leaves(list(arguments))
            arrays, static = [x for x in leaves if is_array(x)], [x for x in leaves if not is_array(x)]
        if static and static != list(self.static):
            traced, given = map(reprlib.repr, (self.static, static))
            raise InvalidInputError(
                f"arguments that are not tensors are static: they were traced as {traced}, got {given}"
            )
        if len(arrays) != self.argument_count:
            raise InvalidInputError(
                f"the function was traced on {self.argument_count} tensors, got {len(arrays)}"
            )
        for name, current, value in self.settings:
            if current() != value:
                raise InvalidInputError(
                    f"{name} was {value} when it was traced, and is now {current()}. Trace it again"
                    + ", or make it a tensor" * isinstance(value, float)
                )
        tensors = [*arrays, *(fetch() for fetch in self.bound)]
        if any(getattr(each, "is_meta", False) for each in tensors):
            raise InvalidInputError(
                "a tensor on the meta device has no values, so this can be explored but not run"
            )
        return tensors

    def in_memory_order(self, inputs: Sequence[Any]) -> list[Any]:
        return [
            x
            if order is None or x.ndim != len(order)
            else x.permute(order)
            if torch.is_tensor(x)
            else x.transpose(order)
            for x, order in zip(inputs, self.input_orders, strict=True)
        ]

    def in_logical_order(self, results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        pairs = zip(results, self.result_orders, strict=True)
        return [x if order is None else x.permute(inverse(order)).detach() for x, order in pairs]

    def finish(self, inputs: Sequence[Any], results: Sequence[torch.Tensor]) -> Any:
        """Store what the program changed, and give what it returned."""
        targets = {result: torch.as_tensor(inputs[number]) for result, number in self.overwrites.items()}
        # A result may lie in any donated tensor. Unless that is its own, it is about to be overwritten.
        owners = {each.data_ptr(): result for result, each in targets.items()}
        tensors = [x if owners.get(x.data_ptr(), n) == n else x.clone() for n, x in enumerate(results)]
        with torch.no_grad():
            for number, target in targets.items():
                if tensors[number].data_ptr() != target.data_ptr():
                    target.copy_(tensors[number])
                torch.autograd.graph.increment_version(target)
                tensors[number] = target
            for store, result in zip(self.stores, tensors[len(tensors) - len(self.stores) :], strict=True):
                store(inputs, result)
        for each in self.cleared:
            each.grad = None
        return self.rebuild(tensors)
