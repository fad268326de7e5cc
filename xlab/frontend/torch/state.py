"""What a program leaves in Python objects: gradients, optimizers' state, and attributes.

A trace runs the user's own objects, so it would leave fake tensors in them. All is put back afterwards. What
the program assigned becomes a result instead, which each call stores. What it took for granted of those
objects becomes a check, which each call makes first.
"""

import reprlib
from collections.abc import Callable, ItemsView, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook

from xlab.errors import InvalidInputError, UnsupportedError
from xlab.frontend.torch.inputs import Inputs
from xlab.frontend.torch.objects import Change, Path, Snapshot, form, is_holder, table_of, tensors_in
from xlab.frontend.torch.optimizers import prepare
from xlab.frontend.torch.places import outside_dynamo
from xlab.frontend.torch.recorder import is_fake

#: Raises an error if the program no longer fits the objects that it was traced on.
Check = Callable[[], None]


class State:
    def __init__(self, inputs: Inputs) -> None:
        self.changes: list[Change] = []
        #: The gradients that the program sets, by their tensors.
        self.gradients: dict[torch.Tensor, torch.Tensor | None] = {}
        #: The tensors that had no gradient, and were left with one.
        self.given_gradients: list[torch.Tensor] = []
        #: With what undoes the changes that let it be traced.
        self.optimizers: dict[torch.optim.Optimizer, Callable[[], None]] = {}
        self._inputs = inputs
        self._gradients: dict[torch.Tensor, torch.Tensor | None] = {}
        self._snapshots: list[Snapshot] = []
        self._seen: set[int] = set()
        #: The objects that the program is given or calls, and so surely reads.
        self._used: set[int] = set()
        self._rates: list[Change] = []
        inputs.on_bound = self.watch_gradient

    def watch_gradient(self, tensor: torch.Tensor, expects_one: bool = False) -> None:
        """A gradient that is there already is added to, so it is an input. When there is none it is zero."""
        if tensor.is_leaf and tensor.requires_grad and tensor not in self._gradients:
            self._gradients[tensor] = tensor.grad
            if expects_one or tensor.grad is not None:
                tensor.grad = self._inputs.add(tensor, "grad", partial(_gradient_or_zeros, tensor)).fake

    def watch(self, value: Any, name: str = "", is_used: bool = True) -> None:
        self._used |= {id(value)} if is_used else set()
        if id(value) not in self._seen and (is_holder(value) or isinstance(value, nn.Module)):
            snapshot = Snapshot(Path(name or type(value).__name__, value), self._seen)
            self._snapshots.append(snapshot)
            for _, module in snapshot.entries(nn.Module):
                self.watch(module, is_used=is_used)

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            with (
                register_module_forward_pre_hook(outside_dynamo(lambda module, _: self.watch(module))),
                register_optimizer_step_pre_hook(self._watch_optimizer),
            ):
                yield
        finally:
            lost = self._restore_data()
            self._restore_gradients()
            self._restore_objects()
            has_new_state = [self._restore_optimizer(each) for each in self.optimizers]
        if lost:
            raise UnsupportedError(
                "a hook of the backward pass assigns to a tensor's data. Change it in place"
            )
        for each in self.changes:
            if isinstance(each.new, nn.Parameter):
                raise UnsupportedError(f"the program makes {each.path.name} anew. Do that before tracing")
        if any(has_new_state):
            raise UnsupportedError(
                "this optimizer's first step differs from the rest. Take one step before tracing"
            )

    def paths(self) -> dict[int, list[Path]]:
        """Where each tensor was found, by its id."""
        states = [Snapshot(Path(type(each).__name__, each), set()) for each in self.optimizers]
        found: dict[int, list[Path]] = {}
        for snapshot in (*self._snapshots, *states):
            for path, tensor in snapshot.entries(torch.Tensor):
                found.setdefault(id(tensor), []).append(path)
        return found

    def follow_tensors(self) -> None:
        """Each run takes whatever is then in a bound tensor's place. A gradient stays with its own tensor."""
        paths = self.paths()
        for each in self._inputs.bound():
            if id(each.real) in paths:
                only = each.real if each.real in self.gradients else None
                each.fetch = partial(_fetch, paths[id(each.real)], only)

    def checks(self, repeats: bool) -> list[Check]:
        """`repeats` says that the program is the same after its own changes."""
        checks: list[Check] = [partial(_check_form, x.path, x.old) for x in self._rates]
        if not repeats:
            checks += [partial(_check_form, x.path, x.old) for x in self.reshaping()]
        changed = {each.path.name for each in self.changes}
        tables = []
        for snapshot in self._snapshots:
            is_model = isinstance(snapshot.root.root, nn.Module) and self._is_bound(snapshot)
            for path, constants in snapshot.constants() if is_model or self._is_used(snapshot) else ():
                kept = {k: x for k, x in constants.items() if path.down(path.get(), k).name not in changed}
                tables.append((path, kept.items(), table_of(path.get()).items() if path.is_fixed else None))
        return [*checks, partial(_check_constants, tables)]

    def reshaping(self) -> list[Change]:
        """The changes that do more than put one tensor in another's place."""
        return [each for each in self.changes if form(each.old) != form(each.new)]

    def _is_used(self, snapshot: Snapshot) -> bool:
        return id(snapshot.root.root) in self._used

    def _is_bound(self, snapshot: Snapshot) -> bool:
        return any(self._inputs.is_bound(each) for _, each in snapshot.entries(torch.Tensor))

    def _watch_optimizer(self, optimizer: Any, *_: Any) -> None:
        if optimizer not in self.optimizers:
            self.optimizers[optimizer] = prepare(optimizer)
            self._rates += [
                Change(Path(f"the optimizer's {key}", optimizer, ("param_groups", number, key)), value, value)
                for number, group in enumerate(optimizer.param_groups)
                for key, value in group.items()
                if isinstance(value, float | tuple)
            ]

    def _restore_data(self) -> bool:
        """Whether a weight was given a fake tensor's memory. `overrides.py` does not see into `backward`."""
        lost = [x for x in self._inputs.bound() if x.real.is_meta and not x.data.is_meta]
        for each in lost:
            each.real.data = each.data
        return bool(lost)

    def _restore_gradients(self) -> None:
        stand_ins = {id(each.fake) for each in self._inputs.all if not self._inputs.is_written(each)}
        for tensor, before in self._gradients.items():
            if id(tensor.grad) not in stand_ins and tensor.grad is not before:
                self.gradients[tensor] = tensor.grad
                self.given_gradients += [tensor] * (before is None)
            tensor.grad = before

    def _restore_objects(self) -> None:
        """An object with no part in the arithmetic, such as a logger, stays as the trace left it."""
        for snapshot in self._snapshots:
            changes = [each for each in snapshot.changes() if not _only_moves_weights(each)]
            has_tensors = any(tensors_in(each.new) for each in changes)
            if has_tensors or (changes and (self._is_used(snapshot) or self._is_bound(snapshot))):
                self.changes += changes
        self.changes += [x._replace(new=new) for x in self._rates if (new := x.path.get()) is not x.old]
        for each in self.changes:
            each.path.set(each.old)

    def _restore_optimizer(self, optimizer: Any) -> bool:
        """Whether the trace made state, which is now dropped."""
        self.optimizers[optimizer]()
        made = [key for key, state in optimizer.state.items() if any(map(is_fake, tensors_in(state)))]
        for key in made:
            del optimizer.state[key]
        return bool(made)


def _only_moves_weights(change: Change) -> bool:
    """As a recurrent layer does when it lists them afresh."""
    tensors = tensors_in(change.new)
    return bool(tensors) and all(isinstance(each, nn.Parameter) and not is_fake(each) for each in tensors)


def _gradient_or_zeros(tensor: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(tensor) if tensor.grad is None else tensor.grad


def _fetch(paths: Sequence[Path], only: torch.Tensor | None) -> torch.Tensor:
    tensor = paths[0].get()
    if not isinstance(tensor, torch.Tensor) or (only is not None and tensor is not only):
        raise InvalidInputError(f"{paths[0].name} was replaced after it was traced. Trace it again")
    for other in paths[1:]:
        if other.get() is not tensor:
            raise InvalidInputError(
                f"{paths[0].name} and {other.name} were one tensor when they were traced, and are now two. "
                "Trace it again"
            )
    return tensor


def _check_constants(tables: Sequence[tuple[Path, ItemsView[Any, Any], ItemsView[Any, Any] | None]]) -> None:
    """Each has its constants as they were traced, and a live view of the table if that is fixed."""
    for path, traced, live in tables:
        if not traced <= (live or table_of(path.get()).items()):
            for key, value in traced:
                _check_form(path.down(path.get(), key), value)


def _check_form(path: Path, traced: Any) -> None:
    if form(now := path.get()) != form(traced):
        raise InvalidInputError(
            f"{path.name} was {reprlib.repr(traced)} when it was traced, and is now {reprlib.repr(now)}. "
            "Trace it again" + ", or make it a tensor" * (type(traced) in (int, float))
        )
