"""A PyTorch module, function or exported program as a module of HLO. No GPU is needed, nor any weights."""

import copy
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from xlab.advice.spellings import TORCH_TENSOR
from xlab.errors import Error, InvalidInputError, UnsupportedError
from xlab.frontend.torch.assembly import assemble
from xlab.frontend.torch.calling import Store, TorchCall, order_or_none, refuse_aliases
from xlab.frontend.torch.graphs import run_exported
from xlab.frontend.torch.inputs import Input
from xlab.frontend.torch.memory_formats import in_memory_order
from xlab.frontend.torch.objects import Change, is_holder, mentioned, tensors_in
from xlab.frontend.torch.overrides import Overrides
from xlab.frontend.torch.places import Places
from xlab.frontend.torch.recorder import Recorder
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
    fixed = (program.args, program.keywords) if isinstance(program, partial) else ()
    given = [named, getattr(named, "__self__", None), *pytree.tree_leaves((fixed, args, kwargs))]
    if any(isinstance(each, torch.jit.ScriptModule) for each in given):
        raise UnsupportedError(
            "TorchScript keeps its weights out of sight. Give the module that was scripted"
        )
    return trace_function(name, lambda _: program, args, kwargs, given, mentioned(named))


def trace_function(
    name: str,
    function: Callable[[Places], Callable[..., Any]],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    given: Sequence[Any] = (),
    around: Mapping[str, Any] | None = None,
) -> Module:
    """The program surely uses the objects that it is `given`, and may use the variables `around` it."""
    name = re.sub(r"\W", "", name, flags=re.ASCII) or "function"
    run = partial(_Trace, name, function, args, kwargs, given, around or {})
    traced = run([])
    if gradients := traced.state.given_gradients:
        # Whether a second call adds to these or replaces them shows only when they are there.
        traced = run(gradients)
    module, repeats = traced.module(), False
    if traced.state.reshaping():
        # So does whether a second call reads what the first one left.
        with _as_after(traced.state.changes), suppress(Error):
            again = run(gradients)
            repeats = not again.state.reshaping() and str(again.module()) == str(module)
    traced.call.checks = traced.state.checks(repeats)
    return module


@contextmanager
def _as_after(changes: Sequence[Change]) -> Iterator[None]:
    try:
        for each in changes:
            tensors, rebuild = _taken_apart(each.new)
            blank = [
                torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device) for x in tensors
            ]
            _assign(each, rebuild, (), *blank)
        yield
    finally:
        for each in changes:
            each.path.set(each.old)


class _Trace:
    def __init__(
        self,
        name: str,
        function: Callable[[Places], Callable[..., Any]],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        objects: Sequence[Any],
        around: Mapping[str, Any],
        with_gradients: Sequence[torch.Tensor],
    ) -> None:
        self.places = Places(name)
        self.recorder = recorder = Recorder(self.places)
        self.state = State(recorder.inputs)
        self.keywords = list(kwargs)
        models = [each for each in objects if isinstance(each, torch.nn.Module)]
        is_meta = any(each.is_meta for model in models for each in model.parameters())
        paths, structure = pytree.tree_flatten_with_path([*args, *kwargs.values()])
        self.paths = [path for path, leaf in paths if torch.is_tensor(leaf)]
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
            for each in objects:
                self.state.watch(each)
            for variable, each in around.items():
                self.state.watch(each, "" if isinstance(each, torch.nn.Module) else variable, is_used=False)
            for tensor in with_gradients:
                self.state.watch_gradient(tensor, expects_one=True)
            for context in (
                _explained(name),
                portable_ops(),
                as_compiler(),
                self.places.following(sys._getframe()),
            ):
                stack.enter_context(context)
            with recorder.fake_mode, recorder, Overrides(recorder):
                self.result = function(self.places)(
                    *given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True))
                )

    def module(self) -> Module:
        recorder, inputs = self.recorder, self.recorder.inputs
        returned, rebuild = _taken_apart(self.result)
        returned = [inputs.stand_in(each) for each in returned]
        for tensor in tensors_in([each.new for each in self.state.changes]):
            inputs.stand_in(tensor)
        self._name_inputs()
        written, assigned = self._written(), self._assigned()
        self.state.follow_tensors()
        overwritten = [each.fake for each in written.values()]
        # A tensor that is changed and also returned is one result.
        own = [each for each in returned if not any(each is other for other in overwritten)]
        results = [*own, *overwritten, *(x for _, tensors, _ in assigned for x in tensors)]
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
        self.call = call = TorchCall(
            keywords=self.keywords,
            static=self.static,
            paths=self.paths,
            bound=[each.fetch for each in inputs.all if each.fetch],
            input_orders=[order_or_none(each.order) for each in inputs.all],
            result_orders=[*map(order_or_none, orders)],
            rebuild=lambda tensors: rebuild([tensors[number] for number in picked]),
            overwrites=dict(enumerate(written, len(own))),
            stores=[(store, len(tensors)) for _, tensors, store in assigned],
            cleared=[tensor for tensor, gradient in self.state.gradients.items() if gradient is None],
        )
        mutated = (*(x.name for x in written.values()), *(x for x, tensors, _ in assigned for _ in tensors))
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
        names = {key: paths[0].name for key, paths in self.state.paths().items()} | names
        for each in self.recorder.inputs.all:
            if each.name in ("", "grad"):
                each.name = ".".join(filter(None, (names.get(id(each.real), "tensor"), each.name)))

    def _written(self) -> dict[int, Input]:
        """The inputs that are changed in place, by number. A gradient is assigned instead."""
        inputs = self.recorder.inputs
        tensors = {number: x for number, x in enumerate(inputs.all) if not x.name.endswith(".grad")}
        written = {number: each for number, each in tensors.items() if inputs.is_written(each)}
        refuse_aliases([(each.name, each.real, number in written) for number, each in tensors.items()])
        return written

    def _assigned(self) -> list[tuple[str, list[torch.Tensor], Store]]:
        """Each attribute's name, the tensors of its new value, and what stores that."""
        names = {id(x.real): x.name.removesuffix(".grad") for x in self.recorder.inputs.all}
        assigned: list[tuple[str, list[torch.Tensor], Store]] = [
            (f"{names[id(tensor)]}.grad", [gradient], partial(_set_gradient, tensor))
            for tensor, gradient in self.state.gradients.items()
            if gradient is not None
        ]
        for change in self.state.changes:
            tensors, rebuild = _taken_apart(change.new)
            assigned.append((change.path.name, tensors, partial(_assign, change, rebuild)))
        for number, each in enumerate(self.arguments):
            if each.fake.is_leaf and each.fake.grad is not None:
                assigned.append((f"{each.name}.grad", [each.fake.grad], partial(_add_gradient, number)))
        return assigned


def _donation(call: TorchCall) -> Attributes:
    """What is changed in place is donated, so that kernels can change it in place too."""
    is_tuple = len(call.result_orders) > 1
    pairs = [f"{{{a if is_tuple else ''}}}: ({b}, {{}}, may-alias)" for a, b in call.overwrites.items()]
    return (("input_output_alias", f"{{ {', '.join(pairs)} }}"),) if pairs else ()


def _assign(change: Change, rebuild: Callable[..., Any], inputs: Sequence[Any], *new: torch.Tensor) -> None:
    change.path.set(rebuild(new) if new else change.new)


def _set_gradient(tensor: torch.Tensor, inputs: Sequence[Any], new: torch.Tensor) -> None:
    tensor.grad = new


def _add_gradient(number: int, inputs: Sequence[Any], new: torch.Tensor) -> None:
    inputs[number].grad = new if inputs[number].grad is None else inputs[number].grad + new


def _taken_apart(result: Any) -> tuple[list[torch.Tensor], Callable[[Sequence[torch.Tensor]], Any]]:
    """A result's tensors, and what builds its like around others. Objects such as a cache are looked into."""
    found: dict[int, torch.Tensor] = {}
    holders: dict[int, Any] = {}

    def visit(tree: Any) -> None:
        for leaf in pytree.tree_leaves(tree):
            if torch.is_tensor(leaf):
                found[id(leaf)] = leaf
            elif hasattr(leaf, "__dict__") and is_holder(leaf) and id(leaf) not in holders:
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
