"""A missing donation: the program returns a new version of an argument that the caller still owns.

Both versions are then alive at once, and an update of a part must first copy the whole. Having the same shape
does not make a result an argument's new version. It must be an update of part of it, a scaled step from it as
an optimizer takes, a loop's last value of it, or state that the traced function changed.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from xlab.advice.finding import LEAST_SHARE, Finding
from xlab.advice.program import Program, Suspect, memory_of, name_of
from xlab.analysis.aliasing import donated_values
from xlab.hlo import ops
from xlab.hlo.editor import Editor
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.shapes import Shape
from xlab.record.wording import format_bytes, listed

#: Less than so many bytes are not worth donating.
_LEAST_BYTES = 4 << 20

#: By a result's number, the argument that it replaces.
Updates = dict[int, Instruction]


def suspects(program: Program) -> Iterator[Suspect]:
    module = program.source
    donated = {each.instruction for each in donated_values(module, program.options.donate_argnums)}
    updates = {n: old for n, old in _updates(module).items() if old.id not in donated}
    size, needed = sum(each.shape.bytes for each in updates.values()), memory_of(program.record)
    if size < _LEAST_BYTES:
        return
    number = max(updates, key=lambda each: updates[each].shape.bytes)
    largest, new = updates[number], module.entry.outputs[number]
    names = list(dict.fromkeys(re.sub(r"[\[.].*`", "`", name_of(each)) for each in updates.values()))
    rest = f" and of {len(updates) - 1} more, {format_bytes(size)} in all" if len(updates) > 1 else ""
    is_filtered = any(Path(each.file).match("equinox/_jit.py") for each in new.metadata.stack)
    draft = Finding(
        kind="donation",
        title="An argument is updated but not donated",
        place=program.place(new),
        problem=f"The program returns a new version of {name_of(largest)} ({largest.shape}, "
        f"{format_bytes(largest.shape.bytes)}){rest}. The caller still owns the old one, so nothing can be "
        "updated in place.",
        change=program.spell("donate_equinox" if is_filtered else "donate", names=listed(names)),
        cost_us=min(2 * size / program.target.bytes_per_us, program.total_us),
        xla_outlook="it updates in place only what is donated",
        is_urgent=needed > program.target.memory_bytes,
    )

    def test() -> Finding | None:
        found = program.experiment(partial(donate, updates=updates))
        if found is None or not (found.time.saves_time or found.memory.saved >= LEAST_SHARE * needed):
            return None
        fits = found.memory.after <= program.target.memory_bytes
        return replace(draft, experiment=found, is_urgent=draft.is_urgent and fits)

    yield Suspect(draft, test)


def donate(editor: Editor, updates: Updates) -> None:
    """In the module's header, where XLA reads it too."""
    entry, header = editor.module.entry, dict(editor.module.attributes)
    pairs = [
        f"{{{n if entry.root.opcode == 'tuple' else ''}}}: ({old.op.number}, {{}}, may-alias)"
        for n, old in updates.items()
        if isinstance(old.op, ops.Parameter)
    ]
    earlier = header.get("input_output_alias", "{}").strip()[1:-1].strip()
    header["input_output_alias"] = f"{{ {', '.join(filter(None, (earlier, *pairs)))} }}"
    editor.update_module(attributes=tuple(header.items()))


def _updates(module: Module) -> Updates:
    entry, found = module.entry, {}
    free = {each.id for each in module.passed_parameters if isinstance(each.shape, Shape)}
    outputs = entry.outputs
    for number, new in enumerate(outputs):
        olds = list(_previous(entry, new))
        if number >= len(outputs) - len(module.mutated):
            olds += entry.parameters
        if old := next((each for each in olds if each.id in free and each.shape == new.shape), None):
            found[number] = old
            free.remove(old.id)
    return found


def _previous(home: Computation, value: Instruction, depth: int = 8) -> Iterator[Instruction]:
    """What `value` may be the next version of."""
    operands = home.operands(value)
    earlier: list[Instruction] = []
    if isinstance(value.op, ops.Parameter):
        yield value
    elif isinstance(value.op, ops.DynamicUpdateSlice | ops.Scatter):
        while isinstance(value.op, ops.DynamicUpdateSlice | ops.Scatter):
            value = home[value.operands[0]]
        earlier = [value]
    elif isinstance(value.op, ops.Convert | ops.Reshape | ops.Copy):
        earlier = operands
    elif value.opcode == "select":
        earlier = [x for x in operands[1:] if x.opcode != "parameter"]
    elif isinstance(value.op, ops.GetTupleElement) and isinstance(operands[0].op, ops.While):
        earlier = home.operands(home[operands[0].operands[0]])[value.op.index :][:1]
    elif value.opcode in ("add", "subtract") and any(_is_scaled(home, each) for each in operands):
        earlier = [y for x in operands for y in (home.operands(x) if x.opcode == "multiply" else [x])]
    for each in earlier if depth else ():
        yield from _previous(home, each, depth - 1)


def _is_scaled(home: Computation, value: Instruction, depth: int = 4) -> bool:
    """Whether a scalar, such as a learning rate, is one of a value's factors."""
    if value.opcode not in ("multiply", "divide", "negate", "convert") or not depth:
        return False
    return any(
        (isinstance(each.op, ops.Broadcast) and not each.op.dimensions) or _is_scaled(home, each, depth - 1)
        for each in home.operands(value)
    )
