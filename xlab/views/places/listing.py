"""The code in the Source view: the user's files, and a kernel's instructions and PTX."""

import ast
import linecache
import textwrap
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from xlab.emitters.kernel import KernelCode
from xlab.errors import InvalidInputError
from xlab.hlo.printer import print_instruction
from xlab.hlo.source import NO_METADATA, Frame
from xlab.record.attribution import Share, grouped, shares
from xlab.record.kernels import Kernel
from xlab.record.lookup import lookup
from xlab.record.wording import is_cell
from xlab.views.graphs.graph import shorten
from xlab.views.kernels.facts import MOST_LINES, code, highlighted
from xlab.views.places.costs import line_numbers
from xlab.views.places.scale import Scale
from xlab.views.subject import Subject

_MOST_INSTRUCTIONS, _LONGEST_INSTRUCTION = 400, 160


def listing(subject: Subject, whole: bool = True) -> list[dict[str, Any]]:
    """Each file's passages, as highlighted HTML. A row's `line` refers to the lines of `attribution`.

    With `whole`, a passage is a whole function, if its file is here and still reads as it did. Otherwise it
    has only the lines that made ops, which is all that a page or a saved file gives away.
    """
    files: dict[str, dict[int, tuple[int, Frame]]] = {}
    for number, frame in line_numbers(subject).values():
        if frame is not None:
            files.setdefault(frame.file, {})[frame.line] = number, frame
    listed = []
    for file, lines in files.items():
        frames = {line: frame for line, (_, frame) in sorted(lines.items())}
        passages = (whole and _functions(file, frames)) or _quotations(frames)
        first = next(iter(frames.values()))
        listed.append(
            {
                "name": "Notebook cell" if is_cell(first) else first.place.rpartition(":")[0],
                "passages": [
                    {
                        "title": title,
                        "rows": [
                            {"number": n, "markup": markup, "line": lines[n][0] if n in lines else None}
                            for n, markup in rows.items()
                        ],
                    }
                    for title, rows in passages
                ],
            }
        )
    return listed


#: A title, and the markup of each line by its number.
Passage = tuple[str, dict[int, str]]


def _quotations(frames: Mapping[int, Frame]) -> list[Passage]:
    passages: list[Passage] = []
    for line, frame in frames.items():
        title = frame.function.replace(".<locals>", "")
        if not passages or passages[-1][0] != title:
            passages.append((title, {}))
        passages[-1][1][line] = highlighted(frame.code, "python").replace("\n", "")
    return passages


def _functions(file: str, frames: Mapping[int, Frame]) -> list[Passage]:
    """The outermost function around each line, or else its statement."""
    if not all(each.code for each in frames.values()) or not (
        file.endswith(".py") or file in linecache.cache
    ):
        return []
    linecache.checkcache(file)
    source = linecache.getlines(file)
    if any("".join(source[line - 1 : line]).strip() != frame.code for line, frame in frames.items()):
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            pending = [("", each) for each in ast.parse("".join(source)).body]
    except (SyntaxError, ValueError, RecursionError):
        return []
    passages: list[Passage] = []
    while pending:
        owner, node = pending.pop(0)
        span = range(node.lineno, (node.end_lineno or node.lineno) + 1)
        if isinstance(node, ast.ClassDef):
            pending[:0] = [(f"class {node.name}", each) for each in node.body]
        elif any(line in span for line in frames):
            text = textwrap.dedent("".join(source[span.start - 1 : span.stop - 1]))
            rows = highlighted(text, "python").split("\n")
            passages.append((owner, dict(zip(span, rows, strict=False))))
    shown = [line for _, rows in passages for line in rows if line in frames]
    return passages if shown == list(frames) else []


def members(subject: Subject, id: int) -> list[tuple[int, str]]:
    """A kernel's instructions, as HLO."""
    table = lookup(subject.record.final)
    if id not in table:
        raise InvalidInputError("this instruction is not a kernel")
    bare = (replace(x, metadata=NO_METADATA, attributes=()) for x in table.members(table[id]))
    return [
        (each.id, shorten(print_instruction(table.home(each.id), each, elide_above=4), _LONGEST_INSTRUCTION))
        for each in list(bare)[-_MOST_INSTRUCTIONS:]
    ]


def assembly(subject: Subject, id: int) -> dict[str, Any]:
    """A kernel's PTX, and for each line the instruction that it computes, where that is known."""
    kernel = next((each for each in subject.record.kernels if each.instruction.id == id), None)
    if kernel is None or not kernel.ptx:
        is_ours = subject.record.compiler == "xlab"
        caption = (
            "No PTX: this is left to a library or to other code"
            if is_ours
            else "The dump has no PTX for this"
        )
        return {"caption": caption, "markup": "", "origins": []}
    origins = kernel.code.origins[:MOST_LINES] if isinstance(kernel.code, KernelCode) else []
    caption = "PTX" if origins else "PTX, as it was stored: its lines do not name their instructions"
    return {"caption": caption, "markup": code(subject, id, "ptx"), "origins": origins}


def kernels_shown_first(subject: Subject) -> list[Kernel]:
    """For a page, which has room for the code of only some: each line's costliest kernel, then the rest."""
    weight, firsts = Scale(subject).total, []

    def ranked(some: Iterable[Share]) -> list[Kernel]:
        kernels = grouped(some, lambda each: each.kernel)
        return sorted((x for x in kernels if x.code), key=lambda x: weight(kernels[x]), reverse=True)

    every = shares(subject.record)
    for line in sorted(grouped(every, lambda x: str(x.place.frame)).values(), key=weight, reverse=True):
        firsts += ranked(line)[:1]
    return list(dict.fromkeys([*firsts, *ranked(every)]))
