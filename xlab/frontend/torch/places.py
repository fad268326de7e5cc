"""Where each op comes from: the Python stack, the path of modules, and the pass of training.

Op names are written as JAX writes them, which `record/places.py` reads. An op of the backward pass takes the
place of the forward op whose gradient it computes.

    jit(Llama)/jvp(Llama/layers[3]/mlp)/mm        jit(Llama)/transpose(jvp(Llama/layers[3]/mlp))/mm
"""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import dropwhile
from types import CodeType, FrameType
from typing import Any

import torch
from torch.nn.modules import module as modules
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from xlab.frontend.jax.quoting import quoter
from xlab.hlo.source import Frame, Metadata, is_installed

_TORCH, _LAYERS = (os.path.dirname(each.__file__) + os.sep for each in (torch, torch.nn.modules))
_OWN = os.path.dirname(__file__) + os.sep
_PRINTED_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)\n(?: {4}(.*))?')


@dataclass(frozen=True)
class Origin:
    stack: tuple[Frame, ...] = ()
    scope: str = ""
    #: A pattern for the scope, which says the pass.
    phase: str = "{}"


FORWARD, BACKWARD = "jvp({})", "transpose(jvp({}))"
_RECOMPUTED = "transpose(jvp({}))/rematted_computation"


class Places:
    def __init__(self, name: str) -> None:
        self.name = name
        #: Set while a graph's node runs, since the Python stack is then the graph's and not the user's.
        self.given: Origin | None = None
        #: Every module that was called, or is part of one that was, with its path.
        self.paths: dict[torch.nn.Module, str] = {}
        self._scopes: list[str] = []
        self._optimizer = ""
        self._forward: dict[int, Origin] = {}
        self._codes: set[CodeType] = set()
        self._outermost: FrameType | None = None
        self._frame = cache(Frame)

    def name_modules(self, root: torch.nn.Module) -> None:
        if root not in self.paths:
            for path, each in root.named_modules():
                self.paths.setdefault(each, _scope(type(root).__name__, path))

    @contextmanager
    def following(self, outermost: FrameType) -> Iterator[None]:
        """Follow calls of modules. Stacks end inside the frame `outermost`."""

        def enter(module: torch.nn.Module, *_: Any) -> None:
            if not self._scopes:
                self.name_modules(module)
            # One that is no part of its caller goes by its class, wherever it is called.
            self._scopes.append(self.paths.get(module) or f"{self._scopes[-1]}/{type(module).__name__}")

        def leave(*_: Any) -> None:
            del self._scopes[-1:]

        def step(optimizer: torch.optim.Optimizer | None) -> None:
            self._optimizer = type(optimizer).__name__ if optimizer else ""

        self._outermost = outermost
        with (
            register_optimizer_step_pre_hook(lambda optimizer, *_: step(optimizer)),
            register_optimizer_step_post_hook(lambda *_: step(None)),
            modules.register_module_forward_pre_hook(outside_dynamo(enter)),
            modules.register_module_forward_hook(outside_dynamo(leave), always_call=True),
        ):
            yield

    def now(self, op_name: str) -> Metadata:
        origin = self.given or self._origin()
        parts = (f"jit({self.name})", origin.phase.format(origin.scope), op_name)
        return Metadata("/".join(filter(None, parts)), stack=origin.stack)

    def quoting(self) -> Any:
        """What gives metadata the text of its user's line."""
        quote = quoter(self._codes)
        return cache(partial(Metadata.quoted, quote=lambda frame: frame.text or quote(frame)))

    def _origin(self) -> Origin:
        node, scope = torch._C._current_autograd_node(), "".join(self._scopes[-1:])
        if node is None:
            is_forward = torch.is_grad_enabled() or scope
            origin = (
                Origin(self._stack(), scope, FORWARD)
                if is_forward
                else Origin(self._stack(), self._optimizer)
            )
            # Autograd numbers an op's node just before the op is dispatched.
            self._forward.setdefault(torch.autograd._get_sequence_nr() - 1, origin)
            return origin
        if torch.is_grad_enabled() and scope:
            return Origin(self._stack(), scope, _RECOMPUTED)
        forward = self._forward.get(node._sequence_nr()) or Origin(self._stack())
        return Origin(forward.stack, forward.scope, BACKWARD)

    def _stack(self) -> tuple[Frame, ...]:
        frames: list[Frame] = []
        frame: FrameType | None = sys._getframe()
        while frame and frame is not self._outermost:
            code = frame.f_code
            if _is_shown(code.co_filename, code.co_name):
                self._codes.add(code)
                frames.append(self._frame(code.co_filename, code.co_qualname, frame.f_lineno))
            frame = frame.f_back
        return _trimmed(frames)


def outside_dynamo(hook: Callable[..., None]) -> Callable[..., None]:
    """`torch.cond` has Dynamo trace its branches, which would take a hook for a part of the program."""
    return lambda *arguments: None if torch.compiler.is_dynamo_compiling() else hook(*arguments)


def origin_of(node: torch.fx.Node, phase: str) -> Origin:
    """As `torch.export` or `torch.compile` noted it."""
    found = _PRINTED_FRAME.findall(node.meta.get("stack_trace") or "")
    stack = [
        Frame(x, name, int(line), text=text.strip()) for x, line, name, text in found if _is_shown(x, name)
    ]
    called: Sequence[Any] = list(
        (node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}).values()
    )
    # torch.compile spells a path as the Python that reaches it: L['self']._modules['layers'][0].
    path = re.sub(r"\._modules|^[LG]\['self'\]|^[LG](?=\[)", "", called[-1][0] if called else "")
    return Origin(_trimmed(stack[::-1]), _scope("", ".".join(re.findall(r"\w+", path))), phase)


def _trimmed(stack: Sequence[Frame]) -> tuple[Frame, ...]:
    """A library's model has no line of the user's. The library's lines then say more than `nn.Linear`'s."""
    if all(is_installed(each.file) for each in stack):
        return tuple(dropwhile(lambda each: each.file.startswith(_TORCH), stack)) or tuple(stack)
    return tuple(stack)


def _scope(root: str, path: str) -> str:
    """The path `layers.3.mlp` gives `layers[3]/mlp`."""
    return re.sub(r"\.(\d+)(?=\.|$)", r"[\1]", f"{root}.{path}").strip(".").replace(".", "/")


def _is_shown(file: str, function: str) -> bool:
    """Of PyTorch's own frames, only layers and optimizers tell a reader anything."""
    if file.startswith(_TORCH):
        return (file.startswith(_LAYERS) and function == "forward") or f"{os.sep}optim{os.sep}" in file
    return not file.startswith((_OWN, "<eval_with_key>"))
