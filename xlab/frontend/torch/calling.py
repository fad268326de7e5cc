"""Between a call as PyTorch code makes it, and the flat arrays that a module takes and gives."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from xlab.errors import InvalidInputError, UnsupportedError
from xlab.frontend.torch.lowering.call import inverse
from xlab.frontend.torch.objects import tensors_in
from xlab.frontend.torch.recorder import is_fake
from xlab.frontend.torch.state import Check

#: Axes from slowest to fastest in memory, or None if that is their own order.
Order = Sequence[int] | None
#: Stores a value. It is given the arguments' tensors and then the bound ones, and the results that it takes.
Store = Callable[..., None]


def order_or_none(order: Sequence[int]) -> Order:
    return None if list(order) == sorted(order) else order


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor | np.ndarray) or hasattr(leaf, "__cuda_array_interface__")


@dataclass
class TorchCall:
    """A module's `flatten`. Whatever is not a tensor among the arguments is static.

    The module's results are the program's own, then those in `overwrites`, then those that `stores` take.
    """

    keywords: Sequence[str]
    static: Sequence[Any]
    #: Where each tensor is among the arguments.
    paths: Sequence[pytree.KeyPath]
    bound: Sequence[Callable[[], torch.Tensor]]
    input_orders: Sequence[Order]
    result_orders: Sequence[Order]
    rebuild: Callable[[Sequence[torch.Tensor]], Any]
    #: For each result that is an input's new value, that input's number.
    overwrites: Mapping[int, int]
    #: Each with the number of results that it takes.
    stores: Sequence[tuple[Store, int]]
    #: The tensors whose gradients the program sets to None.
    cleared: Sequence[torch.Tensor]
    checks: Sequence[Check] = ()
    #: Whether the caller sees to it that no argument that is written shares memory with another.
    is_unaliased: bool = False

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
        arrays = arguments
        if not all(issubclass(kind, torch.Tensor) for kind in set(map(type, arguments))):
            leaves = pytree.tree_flatten_with_path(list(arguments))[0]
            self._check_static([x for _, x in leaves if not is_array(x)])
            arrays = self._in_traced_order({path: x for path, x in leaves if is_array(x)})
        if len(arrays) != len(self.paths):
            raise InvalidInputError(
                f"the function was traced on {len(self.paths)} tensors, got {len(arrays)}"
            )
        for check in self.checks:
            check()
        tensors = [*arrays, *(fetch() for fetch in self.bound)]
        if any(getattr(each, "is_meta", False) for each in tensors):
            raise InvalidInputError(
                "a tensor on the meta device has no values, so this can be explored but not run"
            )
        if self.overwrites and not self.is_unaliased:
            written = set(self.overwrites.values())
            refuse_aliases(
                [(f"tensor {n}", x, n in written) for n, x in enumerate(arrays) if torch.is_tensor(x)]
            )
        return tensors

    def _check_static(self, given: Sequence[Any]) -> None:
        if not given or (len(given) == len(self.static) and all(map(_is_same, given, self.static))):
            return
        traced, now = map(reprlib.repr, (self.static, given))
        advice = ". Give the same object, or register its class as a pytree" * bool(tensors_in(self.static))
        raise InvalidInputError(
            f"arguments that are not tensors are static: they were traced as {traced}, got {now}{advice}"
        )

    def _in_traced_order(self, given: Mapping[pytree.KeyPath, Any]) -> list[Any]:
        """A dict's items go by their keys, in whatever order."""
        if given.keys() == set(self.paths):
            return [given[path] for path in self.paths]
        traced, now = ([_keys(path) for path in paths] for paths in (self.paths, given))
        if any(now) and now != traced:
            raise InvalidInputError(
                f"the function was traced on tensors at {', '.join(traced)}, got {', '.join(now)}"
            )
        return list(given.values())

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
            stored = iter(tensors[len(tensors) - sum(count for _, count in self.stores) :])
            for store, count in self.stores:
                store(inputs, *islice(stored, count))
        for each in self.cleared:
            each.grad = None
        return self.rebuild(tensors)


def _is_same(given: Any, traced: Any) -> bool:
    """An object's tensors are bound, so no other object can stand for it."""
    return given is traced or (not tensors_in([given, traced]) and bool(given == traced))


def _keys(path: pytree.KeyPath) -> str:
    return "".join(str(each) for each in path if not isinstance(each, pytree.SequenceKey))


def refuse_aliases(tensors: Sequence[tuple[str, torch.Tensor, bool]]) -> None:
    """Each has a name, and may be written. Parameters are separate arrays, so a write shows in no other."""

    def end(x: torch.Tensor) -> int:
        last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        return x.data_ptr() + (last + 1) * x.element_size()

    if not any(is_written for _, _, is_written in tensors):
        return
    real = [(name, x, writes) for name, x, writes in tensors if x.numel() and not (x.is_meta or is_fake(x))]
    real.sort(key=lambda each: (each[1].data_ptr(), end(each[1])))
    for (first, a, writes_a), (second, b, writes_b) in pairwise(real):
        if (writes_a or writes_b) and b.data_ptr() < end(a):
            raise UnsupportedError(
                f"{first} and {second} share memory, and one of them is written. Clone one"
            )
