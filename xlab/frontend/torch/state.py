"""What a program leaves in Python objects: gradients, optimizers' state, and modules' attributes.

A trace runs the user's own objects, so it would leave fake tensors in them. All is put back afterwards. What
the program assigned becomes a result instead, which each call stores.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils import _pytree as pytree

from xlab.errors import UnsupportedError
from xlab.frontend.torch.inputs import Inputs
from xlab.frontend.torch.optimizers import prepare
from xlab.frontend.torch.places import outside_dynamo


class Assignment(NamedTuple):
    """The program sets `owner.attribute` to `value`."""

    owner: Any
    attribute: str
    value: torch.Tensor | None


class Setting(NamedTuple):
    """A Python value that the program took as a constant."""

    name: str
    current: Callable[[], Any]
    traced: Any


class State:
    def __init__(self, inputs: Inputs) -> None:
        self.assignments: list[Assignment] = []
        self.settings: list[Setting] = []
        #: With what undoes the changes that let it be traced.
        self.optimizers: dict[torch.optim.Optimizer, Callable[[], None]] = {}
        #: The tensors that had no gradient, and were left with one.
        self.given_gradients: list[torch.Tensor] = []
        self._inputs = inputs
        self._gradients: dict[torch.Tensor, torch.Tensor | None] = {}
        self._attributes: dict[torch.nn.Module, dict[str, Any]] = {}
        inputs.on_bound = self.watch_gradient

    def watch_gradient(self, tensor: torch.Tensor, expects_one: bool = False) -> None:
        """A gradient that is there already is added to, so it is an input. When there is none it is zero."""
        if tensor.is_leaf and tensor.requires_grad and tensor not in self._gradients:
            self._gradients[tensor] = tensor.grad
            if expects_one or tensor.grad is not None:
                tensor.grad = self._inputs.add(tensor, "grad", partial(_gradient_or_zeros, tensor)).fake

    def watch_module(self, root: torch.nn.Module, *_: Any) -> None:
        for module in () if root in self._attributes else root.modules():
            self._attributes.setdefault(module, {**vars(module), **module._buffers})
            name = f"{type(module).__name__}.training"
            self.settings.append(Setting(name, partial(getattr, module, "training"), module.training))

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            with (
                register_module_forward_pre_hook(outside_dynamo(self.watch_module)),
                register_optimizer_step_pre_hook(self._watch_optimizer),
            ):
                yield
        finally:
            self._restore_gradients()
            self._restore_modules()
            has_new_state = [self._restore_optimizer(each) for each in self.optimizers]
        if any(has_new_state):
            raise UnsupportedError(
                "this optimizer's first step differs from the rest. Take one step before tracing"
            )

    def _watch_optimizer(self, optimizer: Any, *_: Any) -> None:
        if optimizer not in self.optimizers:
            self.optimizers[optimizer] = prepare(optimizer)
            self.settings += [
                Setting(f"the optimizer's {key}", partial(group.get, key), value)
                for group in optimizer.param_groups
                for key, value in group.items()
                if isinstance(value, float | tuple)
            ]

    def _restore_gradients(self) -> None:
        stand_ins = {id(each.fake) for each in self._inputs.all if not self._inputs.is_written(each)}
        for tensor, before in self._gradients.items():
            if id(tensor.grad) not in stand_ins and tensor.grad is not before:
                self.assignments.append(Assignment(tensor, "grad", tensor.grad))
                self.given_gradients += [tensor] * (before is None)
            tensor.grad = before

    def _restore_modules(self) -> None:
        for module, before in self._attributes.items():
            for table in (vars(module), module._buffers):
                for name, value in list(table.items()):
                    if value is before.get(name) or not _has_fakes(value):
                        continue
                    if isinstance(value, FakeTensor):
                        self.assignments.append(Assignment(module, name, value))
                        self._inputs.follow(before.get(name), partial(getattr, module, name))
                    table[name] = before.get(name)
                    if name not in before:
                        del table[name]

    def _restore_optimizer(self, optimizer: Any) -> bool:
        """Whether the trace made state, which is now dropped."""
        self.optimizers[optimizer]()
        made = [key for key, state in optimizer.state.items() if _has_fakes(state)]
        for key in made:
            del optimizer.state[key]
        return bool(made)


def _gradient_or_zeros(tensor: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(tensor) if tensor.grad is None else tensor.grad


def _has_fakes(value: Any) -> bool:
    leaves = pytree.tree_leaves(value) if isinstance(value, Mapping | list | tuple) else [value]
    return any(isinstance(each, FakeTensor) for each in leaves)
