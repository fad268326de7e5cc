"""Run a pipeline of passes, and keep every run of every pass as a Step.

Passes hold no tracing or checking code. The driver hands each one an editor, takes the snapshot, verifies it
if it changed, and records it. A pass that raises ends the run, and the steps before it are kept.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from xlab.errors import Error, InternalError, InvalidInputError, did_you_mean
from xlab.garbage import collecting_seldom
from xlab.hlo.editor import Editor
from xlab.hlo.module import Module
from xlab.hlo.source import is_installed
from xlab.hlo.verifier import verify
from xlab.passes.context import Context, Findings, PassFunction
from xlab.passes.numerics.dot_algorithms import expand_dot_algorithms
from xlab.passes.numerics.precision_assignment import assign_precision
from xlab.passes.prepare.initial_values import extract_from_new_reductions
from xlab.passes.rules import Rule, apply_rules
from xlab.record.autotuning import Autotuning
from xlab.record.buffers import BufferAssignment
from xlab.record.decisions import Decision
from xlab.record.steps import Step

Condition = Callable[[Module, Context], bool]


@dataclass(frozen=True)
class Pass:
    """A named pass. Its help is the docstring of the file it is in, unless `help` is given.

    The back end relies on a `required` pass, so it always runs. The others can be disabled, and leave a
    module that arrived with a schedule alone, unless they are marked `on_scheduled`. `level` is the lowest
    optimisation level that runs one.
    """

    name: str
    run: PassFunction
    required: bool = False
    on_scheduled: bool = False
    help: str | None = None
    level: int = 1

    @staticmethod
    def of(own: Pass | Rule | PassFunction) -> Pass:
        """A user's own rule, or function of an editor and a context, as a pass."""
        if isinstance(own, Pass):
            return own
        if isinstance(own, Rule):
            return Pass(
                own.name, partial(apply_rules, rules=[own]), on_scheduled=True, help=own.help, level=0
            )
        name = getattr(own, "__name__", type(own).__name__)
        return Pass(name, _checked(own, name), on_scheduled=True, help=inspect.getdoc(own) or "", level=0)

    def describe(self) -> str:
        return self.help if self.help is not None else inspect.getdoc(inspect.getmodule(self.run)) or ""


@dataclass(frozen=True, init=False)
class Pipeline:
    """Passes and pipelines in order. It starts over while they change the module, up to `rounds` times.

    With `when`, it runs only on a module of which that holds, and leaves no steps otherwise.
    """

    name: str
    items: tuple[Pass | Pipeline, ...]
    rounds: int
    when: Condition | None

    def __init__(
        self, name: str, *items: Pass | Pipeline, rounds: int = 1, when: Condition | None = None
    ) -> None:
        object.__setattr__(self, "when", when)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "items", items)
        object.__setattr__(self, "rounds", rounds)

    def walk(self) -> Iterator[Pass | Pipeline]:
        """Everything inside, at any depth, in order."""
        for item in self.items:
            yield item
            if isinstance(item, Pipeline):
                yield from item.walk()

    def find(self, name: str) -> list[Pass | Pipeline]:
        """The passes and pipelines of that name, of which there must be one at least."""
        if not isinstance(name, str):
            raise InvalidInputError(f'a pass or pipeline is given by its name, such as "cse", not {name!r}')
        if found := [item for item in self.walk() if _spelled(item.name) == _spelled(name)]:
            return found
        names = list(dict.fromkeys(item.name for item in self.walk()))
        hint = did_you_mean(name, names, likeness=0.5) or f" The passes are {', '.join(names)}."
        raise InvalidInputError(f"there is no pass '{name}'.{hint}")

    def after(self, name: str) -> Pipeline:
        """What is left of this pipeline once the first pass or pipeline of that name has run."""
        anchor = self.find(name)[0]
        for position, item in enumerate(self.items):
            if item is anchor:
                return Pipeline(self.name, *self.items[position + 1 :])
            if isinstance(item, Pipeline) and any(each is anchor for each in item.walk()):
                return Pipeline(self.name, item.after(name), *self.items[position + 1 :])
        return self

    def insert(self, *own: Pass | Rule | PassFunction, before: str = "layout") -> Pipeline:
        """This pipeline with more passes in front of the first pass or pipeline named `before`.

        By default they see the simplified module, and what they make is still laid out and fused.
        """
        return self._insert(tuple(_keeping_invariants(Pass.of(each)) for each in own), self.find(before)[0])

    def _insert(self, passes: tuple[Pass, ...], anchor: Pass | Pipeline) -> Pipeline:
        for position, item in enumerate(self.items):
            if item is anchor:
                new: tuple[Pass | Pipeline, ...] = (*passes, item)
            elif isinstance(item, Pipeline) and any(each is anchor for each in item.walk()):
                new = (item._insert(passes, anchor),)
            else:
                continue
            items = (*self.items[:position], *new, *self.items[position + 1 :])
            return Pipeline(self.name, *items, rounds=self.rounds, when=self.when)
        return self


class Run(NamedTuple):
    """The steps taken. If a pass raised, `failure` names it, and has the original as its `__cause__`."""

    steps: tuple[Step, ...]
    failure: Error | None


def run_pipeline(
    pipeline: Pipeline,
    module: Module,
    context: Context,
    resume: Sequence[Step] = (),
    on_step: Callable[[], object] = lambda: None,
) -> Run:
    """Run `pipeline` on `module`, calling `on_step` after each pass.

    `resume` holds the first steps of an earlier run on the same module. They are taken over instead of run,
    for as long as they are the passes that this run would take.
    """
    for name in context.options.disable_hlo_passes:
        if all(isinstance(item, Pass) and item.required for item in pipeline.find(name)):
            raise InvalidInputError(f"the pass '{name}' cannot be disabled: code generation relies on it")
    for name in context.options.enable_hlo_passes_only:
        pipeline.find(name)
    driver = _Driver(module, context, resume, on_step)
    try:
        with collecting_seldom():
            driver.run(pipeline, ())
    except Error as failure:
        return Run(tuple(driver.steps), failure)
    return Run(tuple(driver.steps), None)


def run_pass(
    each: Pass, module: Module, context: Context, path: tuple[str, ...] = (), editor: Editor | None = None
) -> Step:
    """An `editor` that earlier passes left unchanged can serve again, and has its indexes ready."""
    editor = editor or Editor(module)
    editor.events.clear()
    try:
        found = each.run(editor, context)
        after = editor.finish()
    except Exception as error:
        if isinstance(error, Error):
            kind = next(base for base in type(error).__mro__ if base.__module__ == Error.__module__)
            raise kind(f"in the pass '{each.name}': {error}{_users_line(error)}") from error
        notes = "".join(f"\n{note}" for note in getattr(error, "__notes__", ()))
        what = f"{type(error).__name__}: {error}{_users_line(error)}{notes}"
        raise InternalError(f"the pass '{each.name}' raised {what}") from error
    if after is not module:
        try:
            verify(after, since=module)
        except Error as error:
            raise InternalError(f"the pass '{each.name}' broke the module: {error}") from error
    return Step(
        name=each.name,
        before=module,
        after=after,
        path=path,
        help=each.describe(),
        events=tuple(editor.events),
        decisions=tuple(x for x in found if isinstance(x, Decision)) if isinstance(found, tuple) else (),
        buffers=found if isinstance(found, BufferAssignment) else None,
        autotuning=found if isinstance(found, Autotuning) else None,
    )


def _keeping_invariants(own: Pass) -> Pass:
    """A user's pass may bring back a form that an earlier one removed, and that a kernel would get wrong."""

    def run(editor: Editor, context: Context) -> Findings:
        found = own.run(editor, context)
        extract_from_new_reductions(editor)
        expand_dot_algorithms(editor, context)
        assign_precision(editor, context)
        return found

    return replace(own, run=run, help=own.describe())


def _checked(function: PassFunction, name: str) -> PassFunction:
    wanted = "a pass is a rule or a function of (editor, context)"
    if not callable(function):
        raise InvalidInputError(f"{wanted}, not {function!r}")
    signature = inspect.signature(function, follow_wrapped=False)
    try:
        signature.bind("editor", "context")
    except TypeError:
        takes = ", ".join(signature.parameters)
        hint = 'To make a rule of a function, put @xlab.rule("PATTERN") above it'
        raise InvalidInputError(f"{wanted}, but {name} takes ({takes}). {hint}") from None
    return function


def _users_line(error: Exception) -> str:
    """Where a user's own pass raised. A failure is shown as a warning, which has no traceback."""
    ours = Path(__file__).parents[1]
    frames = traceback.extract_tb(error.__traceback__)
    own = [x for x in frames if not Path(x.filename).is_relative_to(ours) and not is_installed(x.filename)]
    return f"\n    in {own[-1].name}, line {own[-1].lineno}: {own[-1].line}" if own and own[-1].line else ""


def _spelled(name: str) -> str:
    """XLA writes some pass names with underscores and some with hyphens. Either will do here."""
    return name.replace("_", "-")


class _Driver:
    def __init__(
        self, module: Module, context: Context, resume: Sequence[Step], on_step: Callable[[], object]
    ) -> None:
        self._on_step = on_step
        self.module = module
        self.context = context
        self.steps: list[Step] = []
        self._editor = Editor(module)
        self._earlier = list(reversed(resume))
        self._disabled = set(map(_spelled, context.options.disable_hlo_passes))
        self._enabled = set(map(_spelled, context.options.enable_hlo_passes_only))
        self._keeps_schedule = module.is_scheduled

    def run(self, pipeline: Pipeline, path: tuple[str, ...]) -> None:
        if pipeline.when and not pipeline.when(self.module, self.context):
            return
        for _ in range(pipeline.rounds):
            start = self.module
            for item in pipeline.items:
                if isinstance(item, Pipeline):
                    self.run(item, (*path, item.name))
                elif item.required or not self._skips(item, path):
                    self._step(item, path)
            if self.module is start:
                return

    def _skips(self, each: Pass, path: tuple[str, ...]) -> bool:
        names = {_spelled(name) for name in (*path, each.name)}
        is_wanted = (
            names & self._enabled if self._enabled else each.level <= self.context.options.optimization_level
        )
        if names & self._disabled or not is_wanted:
            return True
        return self._keeps_schedule and not each.on_scheduled

    def _step(self, each: Pass, path: tuple[str, ...]) -> None:
        step = self._earlier.pop() if self._earlier else None
        if step is None or (step.name, step.path) != (each.name, path) or step.before is not self.module:
            self._earlier.clear()
            if self._editor.module is not self.module:
                self._editor = Editor(self.module)
            step = run_pass(each, self.module, self.context, path, self._editor)
        self.steps.append(step)
        self._on_step()
        self.module = step.after
        self._keeps_schedule &= self.module.is_scheduled
