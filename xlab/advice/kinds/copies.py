"""A copy that another arrangement avoids: arguments that every run joins.

Weights that are concatenated before a product can be stored joined. A cache that grows by concatenation, and
is returned, can be allocated whole and updated in place.
"""

from collections.abc import Iterator
from functools import partial

from xlab.advice.edits import replace_parameter, rewrite, upstream
from xlab.advice.finding import Finding
from xlab.advice.kinds.donation import donate
from xlab.advice.program import Program, Suspect, name_of
from xlab.hlo import ops
from xlab.hlo.editor import Editor
from xlab.hlo.module import Computation, Instruction
from xlab.hlo.types import S32
from xlab.hlo.values import Existing, Value, constant, with_shape
from xlab.record.wording import format_bytes, listed

#: A cache grows if what is appended to it is at most this share of it.
_MOST_APPENDED = 1 / 4


def suspects(program: Program) -> Iterator[Suspect]:
    entry = program.source.entry
    returned, users = entry.outputs, entry.users()
    joins = [each for each in entry if isinstance(each.op, ops.Concatenate)]
    growing = [each for each in joins if each in returned and _grows(entry, each)]
    fixed = [
        each
        for each in joins
        if each not in returned and len(parts := _arguments(entry, each)) > 1 and len(users[parts[0].id]) == 1
    ]
    for line in program.by_line(growing):
        cache = entry[line[0].operands[0]]
        problem = f"To append to {name_of(cache)}, {cache.shape}, every run copies all of it."
        change = program.spell("preallocate", name=name_of(cache))
        yield program.suspect(_draft(program, line, problem, change), partial(_preallocate, line))
    for line in program.by_line(fixed):
        names = listed([name_of(each) for each in _arguments(entry, line[0])])
        problem = f"Every run copies {names} into a new {line[0].shape}, {format_bytes(line[0].shape.bytes)}."
        change = program.spell("store_joined", shape=line[0].shape)
        yield program.suspect(_draft(program, line, problem, change), partial(_store_joined, line))


def _draft(program: Program, line: list[Instruction], problem: str, change: str) -> Finding:
    return Finding(
        kind="copy",
        title="A copy that another arrangement avoids",
        place=program.place(line[0]),
        problem=problem,
        change=change,
        cost_us=program.cost_of(line),
        xla_outlook="it too copies what is concatenated",
    )


def _grows(entry: Computation, join: Instruction) -> bool:
    cache = entry[join.operands[0]]
    is_appended = len(join.operands) == 2
    return (
        is_appended
        and cache.opcode == "parameter"
        and join.shape.bytes <= cache.shape.bytes * (1 + _MOST_APPENDED)
    )


def _arguments(entry: Computation, join: Instruction) -> list[Instruction]:
    """The arguments that `join` is made of, if it only moves their elements."""
    moves = (ops.Concatenate, ops.Reshape, ops.Transpose, ops.Broadcast, ops.Convert, ops.Constant)
    parts = [
        x for x in upstream(entry, join, lambda x: not isinstance(x.op, moves)) if not isinstance(x.op, moves)
    ]
    is_moved = all(each.opcode == "parameter" for each in parts)
    return (
        parts
        if is_moved and all(x.shape.leaves[0].element_type is join.array.element_type for x in parts)
        else []
    )


def _store_joined(joins: list[Instruction], editor: Editor) -> None:
    """The first of the arguments becomes the whole, and the others become empty."""
    for each in joins:
        first = _arguments(editor.module.entry, each)[0]
        if each.id in editor and first.id in editor:
            assert isinstance(first.op, ops.Parameter)
            whole = editor.add(ops.Parameter(first.op.number, each.shape), like=first, name=first.name)
            editor.replace_uses(each, whole)
            editor.remove_if_dead(each)
            editor.remove(first)
    for each in {x for join in joins for x in _arguments(editor.module.entry, join)}:
        if each.id in editor and not editor.count_users(each):
            empty = each.array.with_sizes([0])
            editor.update(each, op=with_shape(each.op, empty), shape=empty)


def _preallocate(joins: list[Instruction], editor: Editor) -> None:
    entry = editor.module.entry
    for each in joins:
        cache = entry[each.operands[0]]
        sizes = cache.array.sizes
        replace_parameter(
            editor, cache, each.array, partial(Value.slice, starts=[0] * len(sizes), limits=sizes)
        )
        part, new = Existing(editor, editor[each.id]).operands
        starts = [constant(n * (n != m), S32) for n, m in zip(sizes, each.array.sizes, strict=True)]
        rewrite(editor, each, Value(ops.DynamicUpdateSlice(), part.operands[0], new, *starts))
    parameters = editor.computation(entry.name).parameters
    numbers = {entry.outputs.index(x): entry.parameters.index(entry[x.operands[0]]) for x in joins}
    donate(editor, {result: parameters[number] for result, number in numbers.items()})
