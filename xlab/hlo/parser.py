"""HLO text to a verified module.

    module      = ["HloModule" name attributes] tables (computation+ | computation* instruction+)
    computation = ["ENTRY"] name [signature] "{" instruction+ "}" attributes
    instruction = ["ROOT"] name "=" [shape] opcode "(" operands ")" attributes

As in XLA, a name is defined before it is used, and the last computation or instruction stands in for a
missing ENTRY or ROOT. Each piece is one regular expression and equal pieces are read once, which is where the
speed comes from. The pieces are in `xlab.hlo.syntax`.
"""

import itertools
import re
from collections.abc import Container, Sequence
from dataclasses import replace

from xlab.errors import InvalidInputError
from xlab.hlo import limits
from xlab.hlo.module import Computation, Module
from xlab.hlo.shapes import AnyShape, TupleShape
from xlab.hlo.syntax.instructions import INSTRUCTION_START, InstructionReader, ModuleState
from xlab.hlo.syntax.metadata import MetadataReader
from xlab.hlo.syntax.scanner import NAME, Scanner
from xlab.hlo.syntax.shapes import read_shape
from xlab.hlo.verifier import VerificationError, verify

_HEADER = re.compile(r"\s*HloModule\b")
_NAME = re.compile(rf"\s*%?({NAME}):?")
_ENTRY = re.compile(r"\s*ENTRY\b")
_MODULE_LINE = re.compile(r"^[ \t]*HloModule\b", re.MULTILINE)
_ENTRY_LINE = re.compile(r"^[ \t]*ENTRY\b", re.MULTILINE)
_FILE_NAME = re.compile(r"[^\s={]{1,500}\.\w{2,5}")
_DIVIDER = re.compile(r"^[ \t]*// -----", re.MULTILINE)


def parse(text: str, *, index: int | None = None) -> Module:
    """Read HLO text. If it holds several modules, `index` picks one, counting from 0."""
    if not isinstance(text, str):
        raise InvalidInputError(f"parse takes HLO text, got {type(text).__name__}. For a file, use xlab.load")
    limits.check_limit("characters of HLO text", len(text), limits.FILE_BYTES)
    if text.count("\n") > limits.INSTRUCTIONS:
        limits.check_limit("instructions", text.count(" = "), limits.INSTRUCTIONS)
    scanner = Scanner(text.removeprefix("\ufeff"))
    if "func.func" in scanner.text and not _ENTRY_LINE.search(scanner.text):
        raise InvalidInputError("this is StableHLO, and parse takes HLO. Save it to a file and use xlab.load")
    if _FILE_NAME.fullmatch(text):
        raise InvalidInputError(f"parse takes HLO text, and {text!r} looks like a path. Use xlab.load")
    _narrow_to_one_module(scanner, index)
    return _ModuleReader(scanner).read()


def _narrow_to_one_module(scanner: Scanner, index: int | None) -> None:
    """XLA's test files hold several modules, each with a header or behind a `// -----` line."""
    text = scanner.text
    cuts = [match.start() for match in _MODULE_LINE.finditer(text)][1:]
    if "// -----" in scanner.source and len(_ENTRY_LINE.findall(text)) > len(cuts) + 1:
        cuts = [match.start() for match in _DIVIDER.finditer(scanner.source)]
    spans = [(a, b) for a, b in itertools.pairwise([0, *cuts, len(text)]) if text[a:b].strip()]
    if not spans:
        scanner.expected("an HLO module")
    scanner.position, end = pick_module(text, spans, index)
    scanner.text = text[:end]


def pick_module(text: str, spans: Sequence[tuple[int, int]], index: int | None) -> tuple[int, int]:
    """The one of the modules at these spans of `text` that the caller means."""
    if index is None and len(spans) > 1:
        starts = (end - len(text[start:end].lstrip()) for start, end in spans[:10])
        lines = ", ".join(str(text.count("\n", 0, each) + 1) for each in starts) + ", ..." * (len(spans) > 10)
        raise InvalidInputError(
            f"there are {len(spans)} modules here, which start at lines {lines}. "
            f"Pick one with index=0 to {len(spans) - 1}, as in xlab.load(path, index=0)"
        )
    if index is not None and not (isinstance(index, int) and 0 <= index < len(spans)):
        raise InvalidInputError(f"index must be from 0 to {len(spans) - 1} here, got {index!r}")
    return spans[index or 0]


class _ModuleReader:
    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.name = ""
        self.attributes: dict[str, str] = {}
        if scanner.take(_HEADER):
            self.name = scanner.need(_NAME, "the module's name")[1]
            self.attributes = scanner.attributes()[0]
        self.state = ModuleState(scanner, MetadataReader(scanner), self._nested_computation)

    def read(self) -> Module:
        scanner, computations, entry = self.scanner, self.state.computations, None
        while scanner.peek() or not computations:
            if entry is None and scanner.sees(INSTRUCTION_START):
                reader = InstructionReader(self.state, invents_parameters=not self.name)
                entry = self._add(reader.read(_unused("main", computations), end=""))
                break
            start, is_entry = scanner.position, scanner.take(_ENTRY)
            if is_entry and entry:
                scanner.fail(f"expected one ENTRY, but '{entry}' is already marked", start)
            name = self._computation()
            entry = name if is_entry else entry
        entry = entry or next(reversed(computations))
        if _states_only_shapes(self.attributes.get("entry_computation_layout"), computations[entry]):
            del self.attributes["entry_computation_layout"]
        module = Module(
            name=self.name or entry,
            computations=_with_unique_names(computations, entry),
            entry_name=entry,
            next_id=len(self.state.positions),
            is_scheduled=self.attributes.pop("is_scheduled", "") == "true",
            attributes=tuple(self.attributes.items()),
        )
        try:
            verify(module)
        except VerificationError as error:
            scanner.fail(str(error), self.state.positions[error.instruction_id or 0])
        return module

    def _computation(self) -> str:
        scanner = self.scanner
        match = scanner.need(_NAME, "a computation's name")
        if match[1] in self.state.computations:
            scanner.fail(f"expected a new name, but '{match[1]}' is already a computation", match.start(1))
        if scanner.peek() == "(":  # The signature only repeats what the instructions say.
            scanner.group()
            scanner.expect("->", "after the computation's parameters")
            read_shape(scanner)
        scanner.expect("{", f"to open the computation '{match[1]}'")
        computation = InstructionReader(self.state).read(match[1], end="}")
        return self._add(replace(computation, attributes=tuple(scanner.attributes()[0].items())))

    def _nested_computation(self, position: int) -> str:
        resume, self.scanner.position = self.scanner.position, position + 1
        self.state.depth += 1
        limits.check_limit("depth of nested computations", self.state.depth, limits.NESTING)
        computation = InstructionReader(self.state).read("", end="}")
        self.state.depth -= 1
        self.scanner.position = resume
        name = _unused(f"nested.{computation.root_id}", self.state.computations)
        return self._add(replace(computation, name=name))

    def _add(self, computation: Computation) -> str:
        self.state.computations[computation.name] = computation
        return computation.name


def _states_only_shapes(layout: str | None, entry: Computation) -> bool:
    """Whether an entry_computation_layout says nothing that the entry computation does not."""
    if layout is None:
        return False
    scanner = Scanner(layout)
    stated: list[AnyShape] = []
    try:
        for opening in ("{", "->"):
            scanner.expect(opening, "in entry_computation_layout")
            stated.append(read_shape(scanner))
    except InvalidInputError:
        return False
    return stated == [TupleShape(tuple(each.shape for each in entry.parameters)), entry.root.shape]


def _with_unique_names(computations: dict[str, Computation], entry: str) -> dict[str, Computation]:
    """Text may reuse a name in another computation. The entry's instructions keep theirs."""
    taken = {each.name for computation in computations.values() for each in computation}
    if len(taken) == sum(map(len, computations.values())):
        return computations
    seen: set[str] = set()
    renamed = dict(computations)
    for name in dict.fromkeys([entry, *computations]):
        table = {}
        for each in computations[name]:
            if each.name in seen:
                each = replace(each, name=_unused(f"{each.name}.{each.id}", taken))
                taken.add(each.name)
            seen.add(each.name)
            table[each.id] = each
        renamed[name] = replace(computations[name], instructions=table)
    return renamed


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
