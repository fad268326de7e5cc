"""A PyTorch module, function or exported program as a module of HLO. No GPU is needed, nor any weights."""

import copy
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch.utils import _pytree as pytree

from xlab.advice.spellings import TORCH_TENSOR
from xlab.errors import Error, InvalidInputError, UnsupportedError
from xlab.frontend.torch.assembly import assemble
from xlab.frontend.torch.calling import Store, TorchCall, order_or_none
from xlab.frontend.torch.graphs import run_exported
from xlab.frontend.torch.inputs import Input
from xlab.frontend.torch.memory_formats import in_memory_order
from xlab.frontend.torch.optimizers import TensorFactors
from xlab.frontend.torch.places import Places
from xlab.frontend.torch.recorder import Recorder, is_fake
from xlab.frontend.torch.settings import as_compiler, portable_ops
from xlab.frontend.torch.state import State
from xlab.frontend.torch.strides import memory_order
from xlab.hlo.module import Attributes, Module
from xlab.hlo.source import Frame, Metadata
from xlab.hlo.values import Function, pack


def trace(program: Any, /, *args: Any, **kwargs: Any) -> Module:
    """Lower `program(*args, **kwargs)`. An exported program brings its own example arguments."""
    if isinstance(program, torch.export.ExportedProgram):
        if not args and not kwargs:
            args, kwargs = program.example_inputs or ((), {})
        module = program.module()
        return trace_function(
            "exported", lambda places: partial(run_exported, module, places), args, kwargs, [module]
        )
    program = getattr(program, "_orig_mod", program)  # What torch.compile wrapped.
    named = program.func if isinstance(program, partial) else program
    name = getattr(named, "__name__", type(named).__name__)
    given = (program, getattr(program, "__self__", None), *args, *kwargs.values())
    return trace_function(
        name, lambda _: program, args, kwargs, [x for x in given if isinstance(x, torch.nn.Module)]
    )


def trace_function(
    name: str,
    function: Callable[[Places], Callable[..., Any]],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    models: Sequence[torch.nn.Module] = (),
) -> Module:
    name = re.sub(r"\W", "", name, flags=re.ASCII) or "function"
    traced = _Trace(name, function, args, kwargs, models, [])
    if gradients := traced.state.given_gradients:
        # Whether a second call adds to these or replaces them shows only when they are there.
        traced = _Trace(name, function, args, kwargs, models, gradients)
    return traced.module()


class _Trace:
    def __init__(
        self,
        name: str,
        function: Callable[[Places], Callable[..., Any]],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        models: Sequence[torch.nn.Module],
        with_gradients: Sequence[torch.Tensor],
    ) -> None:
        self.places = Places(name)
        self.recorder = recorder = Recorder(self.places)
        self.state = State(recorder.inputs)
        self.keywords = list(kwargs)
        is_meta = any(each.is_meta for model in models for each in model.parameters())
        paths, structure = pytree.tree_flatten_with_path([*args, *kwargs.values()])
        self.static = [leaf for _, leaf in paths if not torch.is_tensor(leaf)]

        def argument(path: Any, leaf: torch.Tensor) -> torch.Tensor:
            added = recorder.inputs.add(
                leaf, f"args{pytree.keystr(path)}", device=torch.device("meta") if is_meta else None
            )
            return added.fake.requires_grad_(leaf.requires_grad)

        given = structure.unflatten([argument(path, x) if torch.is_tensor(x) else x for path, x in paths])
        self.arguments = list(recorder.inputs.all)
        with ExitStack() as stack:
            stack.enter_context(self.state.watching())
            for model in models:
                self.places.name_modules(model)
                self.state.watch_module(model)
            for tensor in with_gradients:
                self.state.watch_gradient(tensor, expects_one=True)
            for context in (
                _explained(name),
                portable_ops(),
                as_compiler(),
                self.places.following(sys._getframe()),
            ):
                stack.enter_context(context)
            with recorder.fake_mode, recorder, TensorFactors():
                self.result = function(self.places)(
                    *given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True))
                )

    def module(self) -> Module:
        recorder, inputs = self.recorder, self.recorder.inputs
        returned, rebuild = _taken_apart(self.result)
        returned = [inputs.stand_in(each) for each in returned]
        self._name_inputs()
        written, assigned = self._written(), self._assigned()
        overwritten = [each.fake for each in written.values()]
        # A tensor that is changed and also returned is one result.
        own = [each for each in returned if not any(each is other for other in overwritten)]
        results = [*own, *overwritten, *(tensor for _, tensor, _ in assigned)]
        if not results:
            raise InvalidInputError(f"{self.places.name} returns no tensor and changes none")
        orders = [memory_order(each) for each in results]
        root = pack([recorder.read(x).transpose(order) for x, order in zip(results, orders, strict=True)])
        quoted = self.places.quoting()
        root, sources = in_memory_order(root, recorder.sources)
        sources = {value: quoted(source) for value, source in sources.items()}
        sources |= {each.parameter: Metadata(each.name, TORCH_TENSOR) for each in inputs.all}
        module = assemble(Function(self.places.name, [each.parameter for each in inputs.all], root), sources)
        numbers = {id(each): number for number, each in reversed(list(enumerate(results)))}
        picked = [numbers[id(each)] for each in returned]
        call = TorchCall(
            keywords=self.keywords,
            static=self.static,
            argument_count=len(self.arguments),
            bound=[each.fetch for each in inputs.all if each.fetch],
            input_orders=[order_or_none(each.order) for each in inputs.all],
            result_orders=[*map(order_or_none, orders)],
            rebuild=lambda tensors: rebuild([tensors[number] for number in picked]),
            overwrites=dict(enumerate(written, len(own))),
            stores=[store for _, _, store in assigned],
            cleared=[each.owner for each in self.state.assignments if each.value is None],
            settings=self.state.settings,
        )
        mutated = (*(each.name for each in written.values()), *(name for name, _, _ in assigned))
        return replace(module, flatten=call, mutated=mutated, attributes=_donation(call))

    def _name_inputs(self) -> None:
        names: dict[int, str] = {}
        for module, path in self.places.paths.items():
            prefix = re.sub(r"\]|^\w+", "", path).replace("[", ".").replace("/", ".")
            for name, value in (vars(module) | module._parameters | module._buffers).items():
                names.setdefault(id(value), f"{prefix}.{name}".lstrip("."))
        for optimizer in self.state.optimizers:
            for owner, state in optimizer.state.items():
                names |= {id(x): f"{names.get(id(owner), 'tensor')}.{key}" for key, x in state.items()}
        for each in self.recorder.inputs.all:
            if each.name in ("", "grad"):
                each.name = ".".join(filter(None, (names.get(id(each.real), "tensor"), each.name)))

    def _written(self) -> dict[int, Input]:
        """The inputs that are changed in place, by number. A gradient is assigned instead."""
        inputs = self.recorder.inputs
        tensors = {number: x for number, x in enumerate(inputs.all) if not x.name.endswith(".grad")}
        written = {number: each for number, each in tensors.items() if inputs.is_written(each)}
        _refuse_aliases(list(tensors.values()), list(written.values()))
        return written

    def _assigned(self) -> list[tuple[str, torch.Tensor, Store]]:
        """Each attribute's name, its new value, and what stores that."""
        names = {id(x.real): x.name.removesuffix(".grad") for x in self.recorder.inputs.all}
        assigned: list[tuple[str, torch.Tensor, Store]] = [
            (f"{names.get(id(owner), type(owner).__name__)}.{key}", value, partial(_assign, owner, key))
            for owner, key, value in self.state.assignments
            if value is not None
        ]
        for number, each in enumerate(self.arguments):
            if each.fake.is_leaf and each.fake.grad is not None:
                assigned.append((f"{each.name}.grad", each.fake.grad, partial(_add_gradient, number)))
        return assigned


def _donation(call: TorchCall) -> Attributes:
    """What is changed in place is donated, so that kernels can change it in place too."""
    is_tuple = len(call.result_orders) > 1
    pairs = [f"{{{a if is_tuple else ''}}}: ({b}, {{}}, may-alias)" for a, b in call.overwrites.items()]
    return (("input_output_alias", f"{{ {', '.join(pairs)} }}"),) if pairs else ()


def _assign(owner: Any, attribute: str, inputs: Sequence[Any], new: torch.Tensor) -> None:
    setattr(owner, attribute, new)


def _add_gradient(number: int, inputs: Sequence[Any], new: torch.Tensor) -> None:
    inputs[number].grad = new if inputs[number].grad is None else inputs[number].grad + new


def _refuse_aliases(inputs: Sequence[Input], written: Sequence[Input]) -> None:
    """Parameters are separate arrays, so a write to one would not show in another."""

    def span(x: torch.Tensor) -> tuple[int, int]:
        last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        return x.data_ptr(), x.data_ptr() + (last + 1) * x.element_size()

    changed = set(map(id, written))
    real = [x for x in inputs if changed and x.real.numel() and not x.real.is_meta and not is_fake(x.real)]
    for a, b in pairwise(sorted(real, key=lambda each: span(each.real))):
        if span(b.real)[0] < span(a.real)[1] and changed & {id(a), id(b)}:
            raise UnsupportedError(
                f"{a.name} and {b.name} share memory, and one of them is written. Clone one"
            )


def _taken_apart(result: Any) -> tuple[list[torch.Tensor], Callable[[Sequence[torch.Tensor]], Any]]:
    """A result's tensors, and what builds its like around others. Objects such as a cache are looked into."""
    found: dict[int, torch.Tensor] = {}
    holders: dict[int, Any] = {}

    def visit(tree: Any) -> None:
        for leaf in pytree.tree_leaves(tree):
            if torch.is_tensor(leaf):
                found[id(leaf)] = leaf
            elif hasattr(leaf, "__dict__") and not callable(leaf) and id(leaf) not in holders:
                holders[id(leaf)] = leaf
                visit(vars(leaf))

    visit(result)
    leaves, structure = pytree.tree_flatten(result)
    is_list = isinstance(result, list) and all(map(torch.is_tensor, result))  # A graph's, which may be long.

    def rebuild(tensors: Sequence[torch.Tensor]) -> Any:
        new = dict(zip(found, tensors, strict=True))
        filled = [copy.deepcopy(x, new) if id(x) in holders else new.get(id(x), x) for x in leaves]
        return filled if is_list else structure.unflatten(filled)

    return list(found.values()), rebuild


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        frames = [Frame(x.filename, x.name, x.lineno or 0) for x in traceback.extract_tb(error.__traceback__)]
        own = [
            each for each in reversed(frames) if not each.file.startswith(__file__.rpartition("frontend")[0])
        ]
        frame = Metadata(stack=tuple(each for each in own if "contextlib" not in each.file)).user_frame
        where = f" at {frame.place}" if frame else ""
        raise InvalidInputError(
            f"PyTorch could not trace {name}{where}: {type(error).__name__}: {error}"
        ) from error
