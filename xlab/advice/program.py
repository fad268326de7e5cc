"""The program under advice: what every kind of finding reads, and how it runs an experiment."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from xlab.advice.finding import Compiled, Experiment, Finding, Pair
from xlab.advice.spellings import JAX, Spelling
from xlab.analysis.control_flow import launching_computations
from xlab.cost.targets import Target
from xlab.errors import Error
from xlab.hlo.editor import Editor
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.verifier import verify
from xlab.options import Options
from xlab.passes.context import Context
from xlab.passes.simplify.tuple_simplifier import simplify_tuples
from xlab.record.attribution import launch_counts
from xlab.record.kernels import Kernel
from xlab.record.lookup import lookup
from xlab.record.places import Place, places
from xlab.record.record import Record
from xlab.record.sharded import argument_name
from xlab.record.timeline import exposed_times

#: Makes a finding's change in the program's `source`.
Edit = Callable[[Editor], object]


class Suspect(NamedTuple):
    """A finding as it would read, and the experiment that confirms it, or gives None. Some can have none."""

    draft: Finding
    test: Callable[[], Finding | None] | None = None


@dataclass(frozen=True)
class Program:
    """`compile` takes a module and changes to the options. `theirs` is XLA's compile of the same program."""

    compiled: Compiled
    options: Options
    target: Target
    compile: Callable[..., Compiled]
    theirs: Record | None = None
    spelling: Spelling = field(default_factory=lambda: JAX)

    @property
    def record(self) -> Record:
        return self.compiled._record

    @cached_property
    def source(self) -> Module:
        """The program as it was written, but with calls inlined. Experiments edit this."""
        is_fused = any(each.opcode == "fusion" for each in self.record.module.instructions())
        name = "unfuse" if is_fused else "call-inliner"
        editor = Editor(next(each.after for each in self.record.steps if each.name == name))
        simplify_tuples(editor, Context(self.options, self.target))
        return editor.finish()

    def instructions(self) -> Iterator[tuple[Computation, Instruction]]:
        return ((home, each) for home in launching_computations(self.source) for each in home)

    def place(self, instruction: Instruction) -> Place:
        return places(self.source)[instruction.id]

    def by_line(self, instructions: Iterable[Instruction]) -> list[list[Instruction]]:
        """One change mends a line in all its layers, and in its gradient."""
        lines: dict[str, list[Instruction]] = {}
        for each in instructions:
            lines.setdefault(str(each.metadata.user_frame), []).append(each)
        return list(lines.values())

    def spell(self, change: str, **facts: object) -> str:
        return self.spelling[change].format(**facts)

    @cached_property
    def times(self) -> dict[Kernel, float]:
        """Each kernel's predicted time over one run. Of a collective, the exposed part."""
        counts, exposed = launch_counts(self.record), exposed_times(self.record)
        return {
            x: exposed.get(x.instruction.id, x.plan.predicted_us) * counts[x.computation]
            for x in self.record.kernels
        }

    @cached_property
    def total_us(self) -> float:
        return _time(self.record)

    def cost_where(self, is_concerned: Callable[[Instruction], bool]) -> float:
        """The time of the kernels with such a member."""
        members = lookup(self.record.final).members
        return sum(us for x, us in self.times.items() if any(map(is_concerned, members(x.instruction))))

    def cost_of(self, instructions: Iterable[Instruction]) -> float:
        """The time of the kernels that work for the same expressions of the user's."""
        frames = {each.metadata.user_frame for each in instructions}
        return self.cost_where(lambda each: each.metadata.user_frame in frames)

    def suspect(self, draft: Finding, edit: Edit) -> Suspect:
        """A suspect that is confirmed if the edit saves time."""

        def test() -> Finding | None:
            found = self.experiment(edit)
            if found is None or not found.time.saves_time:
                return None
            return replace(draft, experiment=found)

        return Suspect(draft, test)

    def experiment(self, edit: Edit | None, **options: Any) -> Experiment | None:
        """None if the edit does not suit this program, as the shape rules and the compiler judge it."""
        return self._tried(lambda: self._edited(edit) if edit else self.record.module, options)

    def experiment_on_whole(self, edit: Callable[[Module], Module]) -> Experiment | None:
        """Of a sharded program, `source` is one device's share. This edits the input, before partitioning."""
        return self._tried(lambda: edit(self.record.module), {})

    def _tried(self, module: Callable[[], Module], options: dict[str, Any]) -> Experiment | None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They would be about a program that the user did not write.
            try:
                variant = self.compile(module(), **options)
            except Error:
                return None
        return None if variant._record.failure else self.compared(variant)

    def compared(self, variant: Compiled) -> Experiment:
        record = variant._record
        time, memory = Pair(self.total_us, _time(record)), Pair(memory_of(self.record), memory_of(record))
        return Experiment(variant, self.record.target, time, memory)

    def _edited(self, edit: Edit) -> Module:
        editor = Editor(self.source)
        edit(editor)
        module = replace(editor.finish(), is_scheduled=False)
        before, after = ([x.shape for x in each.entry.parameters] for each in (self.source, module))
        if before != after:
            module = replace(module, bound=(), flatten=None)
        verify(module, since=self.source)
        return module


def memory_of(record: Record) -> int:
    return record.buffers.total_bytes if record.buffers else 0


def name_of(parameter: Instruction) -> str:
    """An argument as the user's code spells it, where the module says."""
    return f"`{argument_name(parameter)}`"


def _time(record: Record) -> float:
    return record.estimate(record.final).predicted_us
