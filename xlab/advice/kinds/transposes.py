"""A transpose that another arrangement of an argument or a result avoids.

The user may have written it, or layout assignment may have added it for a product, so it is looked for in the
module that fusion got. The experiment takes the argument, or gives the result, in the other order. That
leaves two transposes that undo each other, which the simplifier removes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from xlab.advice.edits import replace_parameter, upstream
from xlab.advice.finding import Finding
from xlab.advice.program import Program, Suspect, name_of
from xlab.hlo import ops
from xlab.hlo.builder import Builder
from xlab.hlo.editor import Editor
from xlab.hlo.module import Computation, Instruction
from xlab.hlo.values import Existing, Value, pack
from xlab.record.at_fusion import fusion_snapshot
from xlab.record.places import places
from xlab.record.wording import format_bytes

_CHANGES_TOLD = 3


@dataclass(frozen=True)
class _Arrangement:
    """The argument or result with this `number`, seen as `sizes`, would be better in the `order`."""

    is_result: bool
    number: int
    sizes: tuple[int, ...]
    order: tuple[int, ...]

    @property
    def better_sizes(self) -> tuple[int, ...]:
        return tuple(self.sizes[axis] for axis in self.order)


def suspects(program: Program) -> Iterator[Suspect]:
    module = program.record.lineage.snapshot(fusion_snapshot(program.record))
    found: dict[int, list[_Arrangement]] = {}
    for transpose, arrangement in _arrangements(module.entry, len(module.passed_parameters)):
        found.setdefault(transpose.id, []).append(arrangement)
    for line in program.by_line(module.entry[id] for id in found):
        line.sort(key=lambda each: -each.shape.bytes)
        wanted = list({(x.is_result, x.number): x for each in line for x in found[each.id]}.values())
        frames, size = {each.metadata.user_frame for each in line}, sum(each.shape.bytes for each in line)
        draft = Finding(
            kind="transpose",
            title="A transpose that another arrangement avoids",
            place=places(module)[line[0].id],
            problem=f"Every run transposes {module.entry[line[0].operands[0]].shape} to {line[0].shape}"
            + (f", and {format_bytes(size)} in all." if len(line) > 1 else f", {format_bytes(size)}."),
            change=" ".join(_change(program, each) for each in wanted[:_CHANGES_TOLD])
            + f" Do likewise for {len(wanted) - _CHANGES_TOLD} more." * (len(wanted) > _CHANGES_TOLD),
            cost_us=program.cost_where(
                lambda x, frames=frames: x.opcode == "transpose" and x.metadata.user_frame in frames  # type: ignore[misc]
            ),
            xla_outlook="it too must take arguments and give results in the order that they have",
            xla_doubt=_doubt(module.entry, line[0]),
        )
        yield program.suspect(draft, partial(_rearrange, wanted))


def _doubt(entry: Computation, transpose: Instruction) -> str:
    """Around some ops XLA makes several passes over the array anyway, and one of those can transpose it."""
    users, reached, seen = entry.users(), [transpose], {transpose.id}
    for each in reached:
        is_of_columns = isinstance(each.op, ops.Reduce) and (
            entry[each.operands[0]].array.rank - 1 not in each.op.dimensions
        )
        if is_of_columns or isinstance(each.op, ops.Scan | ops.Sort):
            return f"it can transpose in one of the passes that it makes for the {each.opcode}"
        if each.op.is_elementwise or isinstance(each.op, ops.Transpose | ops.Reshape | ops.GetTupleElement):
            near = [id for id in (*each.operands, *users[each.id]) if id not in seen]
            seen.update(near)
            reached += (entry[id] for id in near)
    return ""


def _arrangements(entry: Computation, passed: int) -> Iterator[tuple[Instruction, _Arrangement]]:
    def behind(value: Instruction) -> list[Instruction]:
        """Back through whatever keeps the elements in their order."""
        return upstream(
            entry, value, lambda x: not (x.op.is_elementwise or x.opcode in ("reshape", "bitcast"))
        )

    for each in entry:
        if isinstance(each.op, ops.Transpose):
            operand = entry[each.operands[0]]
            for x in behind(operand):
                if isinstance(x.op, ops.Parameter) and x.op.number < passed:
                    yield each, _Arrangement(False, x.op.number, operand.array.sizes, each.op.dimensions)
    for number, result in enumerate(entry.outputs):
        for each in behind(result):
            if isinstance(each.op, ops.Transpose):
                if not any(x.opcode == "parameter" for x in behind(entry[each.operands[0]])):
                    yield each, _Arrangement(True, number, each.array.sizes, _inverse(each.op.dimensions))
                break


def _inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(np.argsort(order).tolist())


def _change(program: Program, wanted: _Arrangement) -> str:
    entry = program.source.entry
    array = (entry.outputs if wanted.is_result else entry.parameters)[wanted.number]
    given = array.shape.leaves[0]
    if order := _in_own_axes(given.sizes, wanted):
        how, sizes = program.spell("transpose", order=order), tuple(given.sizes[axis] for axis in order)
    else:
        how = program.spell("reshape_and_transpose", sizes=wanted.sizes, order=wanted.order)
        sizes = wanted.better_sizes
    change = "return_transposed" if wanted.is_result else "store_transposed"
    result = f"result {wanted.number}" if len(entry.outputs) > 1 else "the result"
    name = result if wanted.is_result else name_of(array)
    return program.spell(change, name=name, shape=given.with_sizes(sizes), how=how)


def _in_own_axes(sizes: tuple[int, ...], wanted: _Arrangement) -> tuple[int, ...] | None:
    """The order in terms of the array's own axes, if the transposed ones only merge those."""
    runs, axis = [], 0
    for merged in wanted.sizes:
        first, size = axis, 1
        while size < merged and axis < len(sizes):
            size, axis = size * sizes[axis], axis + 1
        if size != merged:
            return None
        runs.append(range(first, axis))
    return (*(x for each in wanted.order for x in runs[each]), *range(axis, len(sizes)))


def _rearrange(wanted: list[_Arrangement], editor: Editor) -> None:
    entry = editor.module.entry
    for each in wanted:
        if not each.is_result:
            old = entry.parameters[each.number]
            shape = old.shape.leaves[0]
            replace_parameter(
                editor, old, shape.with_sizes(each.better_sizes), partial(_restore, each, shape.sizes)
            )
    if any(each.is_result for each in wanted):
        now = editor.computation(entry.name)
        outputs: list[Value] = [Existing(editor, each) for each in now.outputs]
        for each in wanted:
            if each.is_result:
                outputs[each.number] = outputs[each.number].reshape(each.sizes).transpose(each.order)
        editor.set_root(Builder(editor, now.root).build(pack(outputs)))


def _restore(arrangement: _Arrangement, sizes: tuple[int, ...], stored: Value) -> Value:
    return stored.transpose(_inverse(arrangement.order)).reshape(sizes)
