"""More memory than the card has, and what to recompute.

The experiment compiles with the card's memory as the limit. The arrays that rematerialization then makes
again are the ones to recompute. If that is not enough, the finding names what fills the memory, and claims
nothing.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from xlab.advice.finding import Finding
from xlab.advice.program import Program, Suspect, memory_of
from xlab.hlo.module import Instruction
from xlab.record.lookup import lookup
from xlab.record.places import places
from xlab.record.record import Record
from xlab.record.wording import format_bytes, listed, location, plural

_LINES_NAMED = 3


def suspects(program: Program) -> Iterator[Suspect]:
    record, held = program.theirs or program.record, program.target.memory_bytes
    if (buffers := record.buffers) is None or buffers.total_bytes <= held:
        return
    table = lookup(record.final)
    live = [x.instructions[0] for x in buffers.live_at(buffers.peak_position) if x.instructions]
    lines = _by_line([y for id in live if id in table for y in table.outputs(table[id])])
    largest = f" At the peak, most is {_described(lines[0])}." if lines else ""
    draft = Finding(
        kind="memory",
        title=f"The program does not fit the {program.target.name}",
        place=places(record.final)[(lines[0][0] if lines else record.final.entry.root).id],
        problem=f"It needs {format_bytes(buffers.total_bytes)} of memory, and the card has "
        f"{format_bytes(held)}.{largest}",
        change=program.spell("shrink"),
        is_urgent=True,
    )

    def test() -> Finding:
        found = program.experiment(None, memory_limit=held)
        if found is None or found.memory.after > held:
            return draft
        if not (again := _by_line(_recomputed(found.variant._record))):
            change = f"Under xlab, `Options(memory_limit={held})` finds an order of kernels in which it fits."
            return replace(draft, change=change, experiment=found)
        what = listed([_described(each) for each in again[:_LINES_NAMED]])
        place = places(found.variant._record.final)[again[0][0].id]
        return replace(
            draft, place=place, change=program.spell("recompute", what=what, limit=held), experiment=found
        )

    yield Suspect(draft, test if memory_of(program.record) > held else None)


def _recomputed(record: Record) -> list[Instruction]:
    table = lookup(record.final)
    events = (x for step in record.steps for x in step.events if x.rule == "recompute")
    return [each for event in events for id in event.new if id in table for each in table.outputs(table[id])]


def _by_line(arrays: list[Instruction]) -> list[list[Instruction]]:
    """The line with most bytes first."""
    lines: dict[str, list[Instruction]] = {}
    for each in arrays:
        lines.setdefault(str(each.metadata.user_frame), []).append(each)
    return sorted(lines.values(), key=lambda line: -sum(each.shape.bytes for each in line))


def _described(line: list[Instruction]) -> str:
    shapes = Counter(each.shape for each in line)
    shape = max(shapes, key=lambda each: each.bytes * shapes[each])
    origin = location(line[0].metadata.user_frame)
    noun = "argument" if line[0].opcode == "parameter" else "array"
    return f"{plural(shapes[shape], noun)} of {shape}" + f" from {origin}" * bool(origin)
