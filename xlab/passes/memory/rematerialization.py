"""Get under `Options.memory_limit` by computing arrays again instead of keeping them.

A training step holds the forward pass's arrays until the backward pass reads them. Many are cheap to make
again from smaller ones, or from ones that are kept anyway:

    e = exponential(x)                  e = exponential(x)
    s = reduce(e)                       s = reduce(e)              # e's memory is free from here
    ...                         ->      ...
    d = divide(e, t)                    e.2 = exponential(x)
                                        d = divide(e.2, t)

An array is *idle* between two of its uses. A *recipe* is the few kernels that would make it again at the end
of that gap; their inputs must then stay alive that long, which is set against the saving. The kernel's other
idle results are made again with it, for nothing. While the fullest point of the schedule is over the limit,
the arrays idle there that save the most bytes per microsecond of recomputation are dropped. Each round ends
with a real buffer assignment, so that fragmentation counts.

XLA's counterpart is HloRematerialization.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from xlab.analysis.aliasing import Value
from xlab.analysis.liveness import Liveness
from xlab.hlo import ops
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Instruction
from xlab.passes.cloning import clone_kernel
from xlab.passes.context import Context
from xlab.passes.memory.buffer_assignment import assign_buffers
from xlab.passes.memory.plans import aliasing_and_plans
from xlab.record.buffers import BufferAssignment
from xlab.record.wording import format_bytes

MAX_RECIPE_KERNELS = 6
#: The pass gives up after this many rounds in a row that did not lower the memory needed.
_PATIENCE = 3
#: A drop that touches another's arrays waits for the next round. So do those under this part of its merit.
_NEARLY_AS_GOOD = 0.25


def rematerialization(editor: Editor, context: Context) -> None:
    limit = context.options.memory_limit
    if limit is None:
        return
    lowest, idle_rounds = float("inf"), 0
    while (buffers := assign_buffers(editor.finish(), context)).total_bytes > limit:
        idle_rounds = 0 if buffers.total_bytes < lowest else idle_rounds + 1
        lowest = min(lowest, buffers.total_bytes)
        if idle_rounds == _PATIENCE or not _Round(editor, context, buffers).save(buffers.total_bytes - limit):
            reason = Reason(
                "the program still needs {needed}, over the memory limit of {limit}; "
                "{fixed} of that is arguments, outputs and constants",
                needed=format_bytes(buffers.total_bytes),
                limit=format_bytes(limit),
                fixed=format_bytes(buffers.total_bytes - buffers.scratch_bytes),
            )
            editor.log("limit_not_met", reason)
            warnings.warn(str(reason), stacklevel=1)
            return


@dataclass(frozen=True)
class _Drop:
    """Forget one kernel's `values`, each after its position, and run `recipe` just before position `end`."""

    values: Mapping[Value, int]
    end: int
    recipe: tuple[int, ...]
    inputs: tuple[Value, ...]
    saved_bytes: int
    added_us: float

    @property
    def start(self) -> int:
        return max(self.values.values())

    @property
    def merit(self) -> float:
        return self.saved_bytes / self.added_us


class _Round:
    """Drops that do not touch each other's arrays, chosen from one analysis of the module."""

    def __init__(self, editor: Editor, context: Context, buffers: BufferAssignment) -> None:
        self.editor = editor
        self.aliasing, self.plans = aliasing_and_plans(editor.finish(), context)
        self.liveness = Liveness(self.aliasing)
        self.instructions = {each.id: each for each in self.liveness.schedule}
        self.returned = {
            value for each in self.aliasing.computations for value in self.aliasing.values[each.root_id]
        }
        #: The positions at which each value is written or read.
        self.uses: dict[Value, list[int]] = defaultdict(list)
        for position, instruction in enumerate(self.liveness.schedule):
            for value in dict.fromkeys(
                self.aliasing.defines[instruction.id] + self.aliasing.reads[instruction.id]
            ):
                self.uses[value].append(position)
        self.in_scratch = {
            value
            for value in self.uses
            if buffers.allocations[buffers.slices[value.instruction][value.leaf].allocation].role == "scratch"
        }
        self.live = np.zeros(len(self.liveness.schedule))
        for buffer in buffers.buffers:
            if buffer.role == "scratch":
                self.live[buffer.start : buffer.end + 1] += buffer.size

    def save(self, wanted: int) -> bool:
        """Lower the peak by `wanted` bytes, or as far as this round can. Says if anything was dropped."""
        budget = self.live.max() - wanted
        drops = sorted(self._possible_drops(), key=lambda each: -each.merit)
        starts, ends = np.array([each.start for each in drops]), np.array([each.end for each in drops])
        is_open = np.ones(len(drops), bool)
        dropped: set[Value] = set()
        needed: set[Value] = set()
        least_merit = 0.0
        while self.live[fullest := int(self.live.argmax())] > budget:
            (idle,) = np.nonzero(is_open & (starts < fullest) & (ends > fullest))
            if not len(idle) or drops[idle[0]].merit < least_merit:
                break
            drop, is_open[idle[0]] = drops[idle[0]], False
            if not dropped.isdisjoint(drop.values):
                continue
            if not (needed.isdisjoint(drop.values) and dropped.isdisjoint(drop.inputs)):
                least_merit = max(least_merit, _NEARLY_AS_GOOD * drop.merit)
            else:
                dropped.update(drop.values)
                needed.update(drop.inputs)
                self._account_for(drop)
                self._carry_out(drop)
        self._sweep(dropped)
        return bool(dropped)

    def _possible_drops(self) -> Iterator[_Drop]:
        droppable = dict.fromkeys(filter(self._can_drop, self.uses))
        for value in droppable:
            results = [each for each in self.aliasing.defines[value.instruction] if each in droppable]
            for start, end in pairwise(self.uses[value]):
                if end - start > 1:
                    options = self._recipes(self._idle(results, start, end), end)
                    if best := max(options, key=lambda each: each.merit, default=None):
                        yield best

    def _can_drop(self, value: Value) -> bool:
        is_alone = len(self.liveness.of[value].values) == 1 and value not in self.returned
        are_plain = (self._reads_plainly(at, value) for at in self.uses[value][1:])
        return is_alone and self._can_repeat(value) and all(are_plain)

    def _idle(self, results: list[Value], start: int, end: int) -> dict[Value, int]:
        """Those that are idle for at least the second half of a gap, each with its last use before that."""
        needed_later = (each for each in results if self.uses[each][-1] >= end)
        last = {each: max(at for at in self.uses[each] if at < end) for each in needed_later}
        return {each: at for each, at in last.items() if 2 * at < start + end}

    def _recipes(self, values: dict[Value, int], end: int) -> Iterator[_Drop]:
        """Ever longer recipes, each also making the largest input that the last would have kept alive."""
        recipe = [next(iter(values)).instruction]
        while len(recipe) <= MAX_RECIPE_KERNELS:
            reads = dict.fromkeys(each for id in recipe for each in self.aliasing.reads[id])
            inputs = tuple(each for each in reads if each.instruction not in recipe)
            if not all(self._survives(each, end) for each in inputs):
                return
            if not all(self._reads_plainly_from(id, recipe) for id in recipe):
                return
            kept = [each for each in inputs if each in self.in_scratch and self.liveness.of[each].end < end]
            if (saved := sum(map(self._bytes, values)) - sum(map(self._bytes, kept))) > 0:
                added_us = sum(self.plans[id].predicted_us for id in recipe)
                yield _Drop(values, end, tuple(recipe), inputs, saved, added_us)
            if not (repeatable := [each for each in kept if self._can_repeat(each)]):
                return
            recipe.append(max(repeatable, key=self._bytes).instruction)

    def _can_repeat(self, value: Value) -> bool:
        instruction = self.instructions[value.instruction]
        is_plain = not (instruction.op.has_side_effects or instruction.control_predecessors)
        is_kernel = instruction.id in self.plans and not self.aliasing.overwrites[instruction.id]
        return is_plain and is_kernel and not self._varies_between_runs(instruction)

    def _varies_between_runs(self, kernel: Instruction) -> bool:
        """A scatter's threads add in whatever order they arrive, so a second run may round differently."""
        body = self.editor.instructions(kernel.op.body) if isinstance(kernel.op, ops.Fusion) else []
        return any(isinstance(x.op, ops.Scatter) and x.shape.leaves[0].element_type.is_float for x in body)

    def _survives(self, value: Value, position: int) -> bool:
        """Whether nothing has overwritten a value by then, or would if it were kept."""
        if value in self.aliasing.borrowed or value in self.returned or self.uses[value][-1] >= position:
            return True
        return self.liveness.of[value].values[-1] == value

    def _reads_plainly(self, position: int, value: Value) -> bool:
        return self._reads_plainly_from(self.liveness.schedule[position].id, [value.instruction])

    def _reads_plainly_from(self, reader: int, sources: list[int]) -> bool:
        """Whether what `reader` takes from `sources` passes through no tuple or barrier."""
        return all(
            self._source(operand) in sources
            for operand in self.instructions[reader].operands
            if any(each.instruction in sources for each in self.aliasing.values[operand])
        )

    def _source(self, id: int) -> int:
        while isinstance(self.instructions[id].op, ops.Bitcast | ops.GetTupleElement):
            id = self.instructions[id].operands[0]
        return id

    def _bytes(self, value: Value) -> int:
        return self.aliasing.shapes[value].bytes

    def _account_for(self, drop: _Drop) -> None:
        for value, start in drop.values.items():
            self.live[start + 1 : drop.end] -= self._bytes(value)
        for value in drop.inputs:
            lifetime = self.liveness.of[value]
            if value in self.in_scratch and lifetime.end < drop.end:
                self.live[lifetime.end + 1 : drop.end + 1] += lifetime.size
                lifetime.end = drop.end

    def _carry_out(self, drop: _Drop) -> None:
        """The editor puts new instructions just before their first user, which is the end of the gap."""
        twins: dict[int, Instruction] = {}
        for id in sorted(drop.recipe, key=lambda id: self.uses[Value(id, 0)][0]):
            original = self.instructions[id]
            operands = [self._redirected(each, twins) for each in original.operands]
            twins[id] = clone_kernel(self.editor, original, operands, self.editor.home(original))
        for position in sorted({at for value in drop.values for at in self.uses[value]}):
            if position >= drop.end:
                user = self.liveness.schedule[position]
                operands = [
                    self._redirected(old, twins)
                    if not drop.values.keys().isdisjoint(self.aliasing.values[old])
                    else self.editor[now]
                    for old, now in zip(user.operands, self.editor[user.id].operands, strict=True)
                ]
                self.editor.rewrite(user, self.editor[user.id].op, operands)
        reason = Reason(
            "{name} is made again for {user} instead of kept, saving {saved} for a predicted {us:.1f} µs",
            name=self.instructions[drop.recipe[0]].name,
            user=self.liveness.schedule[drop.end].name,
            saved=format_bytes(drop.saved_bytes),
            us=drop.added_us,
        )
        self.editor.log("recompute", reason, new=twins.values())

    def _redirected(self, id: int, twins: Mapping[int, Instruction]) -> Instruction:
        """An operand as it was, or if it leads to a kernel that has a twin, the same view of that twin."""
        if self._source(id) not in twins:
            return self.editor[id]
        views = []
        while id not in twins:
            views.append(self.instructions[id])
            id = views[-1].operands[0]
        result = twins[id]
        for view in reversed(views):
            result = self.editor.copy(view, [result], self.editor.home(view))
        return result

    def _sweep(self, dropped: set[Value]) -> None:
        """Remove the views, and the kernels, that every reader has left."""
        sources = {each.instruction for each in dropped}
        for instruction in reversed(self.liveness.schedule):
            if instruction.id in self.editor and self._source(instruction.id) in sources:
                for removed in self.editor.remove_if_dead(instruction):
                    if isinstance(removed.op, ops.Fusion):
                        self.editor.remove_computation(removed.op.body)
