"""The user's Python line behind an instruction, and its scope."""

from xlab.hlo.module import Instruction
from xlab.hlo.source import Frame
from xlab.record.lookup import Lookup
from xlab.record.places import Place, place_of
from xlab.record.wording import dotted, location

#: A row of a list has room for this many of a scope's innermost parts.
_PARTS_IN_A_ROW = 2


def place_in(table: Lookup, instruction: Instruction) -> Place:
    """A fusion's place is that of its first output."""
    parts = [*table.outputs(instruction), instruction, table.writer(instruction.id)]
    return next((place_of(each.metadata) for each in parts if each.metadata.user_frame), Place())


def code(frame: Frame | None) -> str:
    return frame.code if frame else ""


def source_line(place: Place) -> tuple[str, str] | None:
    return (dotted(place.where, _phase(place)), code(place.frame)) if place.frame else None


def briefly(place: Place) -> str:
    """The scope comes first, since all of a library's model is on one line of the user's."""
    line, parts = location(place.frame), place.scope[1:] or place.scope
    return dotted("/".join(parts[-_PARTS_IN_A_ROW:]) * (place.where != line), _phase(place), line)


def _phase(place: Place) -> str:
    return place.phase if place.phase in ("backward", "recomputed") else ""
