"""A tile program as text: a Python function for each kernel, and then the fused computation's HLO.

An operation is printed as a call, with its fields as the arguments. A quoted name is an HLO instruction's.
Each layout is named once, in capitals, at the top of its kernel.
"""

import re
from collections.abc import Iterator
from dataclasses import MISSING, fields
from typing import Any

from xlab.analysis.affine import Atom, Expr, FloorDiv, Mod, Runtime, Variable
from xlab.analysis.indexing_map import Constraint
from xlab.hlo.printer import print_module
from xlab.hlo.types import ElementType
from xlab.tiles import ops
from xlab.tiles.program import Kernel, Program, Tile

INDENT = "    "
#: The fields whose text is a word of its own, and not the name of a tile, a ring or an array.
QUOTED = frozenset({"unit", "name", "axis", "rows", "depth", "opcode"})


def print_program(program: Program) -> str:
    kernels = [print_kernel(program, each) for each in program.kernels]
    return "\n\n".join([*kernels, print_module(program.hlo, metadata=False)])


def print_kernel(program: Program, kernel: Kernel) -> str:
    return "".join(line + "\n" for line in _Printer(program, kernel).lines())


def spelling(kind: type) -> str:
    """`CopyAsync` is written `copy_async`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind.__name__).lower()


class _Printer:
    def __init__(self, program: Program, kernel: Kernel) -> None:
        self.hlo, self.kernel = program.hlo.entry, kernel
        self.typed: set[str] = set()
        self.layouts: dict[object, str] = {}
        tiles = (kernel.tiles[name] for op in ops.walk(kernel.body) if (name := ops.result_of(op)))
        for layout in dict.fromkeys(each.layout for each in tiles if each.layout):
            count = sum(type(each) is type(layout) for each in self.layouts)
            self.layouts[layout] = f"{type(layout).__name__.upper()}{count or ''}"

    def lines(self) -> Iterator[str]:
        kernel = self.kernel
        launch = [f"threads={kernel.threads}"] * bool(kernel.threads)
        launch += [f"cluster={kernel.cluster}"] * (kernel.cluster > 1)
        yield f"@launch({', '.join(launch)})"
        yield f"def {kernel.name}({', '.join(f'{each}: range({each.extent})' for each in kernel.grid)}):"
        for layout, name in self.layouts.items():
            yield f"{INDENT}{name} = {self.call(layout)}"
        for name, each in kernel.declared.items():
            yield f"{INDENT}{name} = {self.call(each)}"
        yield from self.block(kernel.body)

    def block(self, body: ops.Ops) -> Iterator[str]:
        for op in body:
            yield INDENT + self.statement(op)
            if isinstance(op, ops.Nest):
                yield from (INDENT + line for line in self.block(op.body))

    def statement(self, op: ops.Op) -> str:
        match op:
            case ops.Let(variable) | ops.Tally(variable):
                return f"{variable}: range({variable.extent}) = {self.call(op)}"
            case ops.For(counter, _, start, step, _, stop) if stop is not None:
                bounds = f"{self.expr(start)} : {self.expr(stop)} : {step}"
                return f"for {counter} in range({counter.extent})[{bounds}]:"
            case ops.For(counter, _, start, step, unrolled):
                plain = start is ops.ZERO and step == 1
                bounds = f"{counter.extent}" if plain else f"{self.expr(start)}, {counter.extent}, {step}"
                return f"for {counter} in {'unrolled' if unrolled else 'range'}({bounds}):"
            case ops.When(conditions):
                return f"if {' and '.join(map(self.value, conditions))}:"
            case ops.Role():
                return f"with {self.call(op)}:"
        if (name := ops.result_of(op)) is None:
            return self.call(op)
        type = "" if name in self.typed else f": {self.value(self.kernel.tiles[name])}"
        self.typed.add(name)
        return f"{name}{type} = {self.call(op)}"

    def call(self, record: Any) -> str:
        """Operands go by position, and numbers and optional fields by name."""
        arguments, named = [], False
        for field in fields(record):
            if (
                field.name in ("result", "variable", "body")
                or (value := getattr(record, field.name)) == field.default
            ):
                continue
            text = self.field(field.name, value)
            numeric = isinstance(value, int | tuple) and field.name not in ("of", "number", "operands")
            named = named or numeric or field.default is not MISSING
            arguments.append(f"{field.name}={text}" if named else text)
        return f"{spelling(type(record))}({', '.join(arguments)})"

    def field(self, name: str, value: Any) -> str:
        if name == "given":
            return "{" + ", ".join(f"{self.instruction(id)}: {tile}" for id, tile in value) + "}"
        if name == "of":
            return self.instruction(value)
        return f'"{value}"' if name in QUOTED else self.value(value)

    def value(self, value: Any) -> str:
        match value:
            case str() | int() | float() | ElementType():
                return str(value)
            case Expr():
                return self.expr(value)
            case Constraint(x, low, high):
                return f"{low} <= {self.expr(x)} <= {high}"
            case tuple():
                return f"[{', '.join(map(self.value, value))}]"
            case Tile(type, axes, layout):
                sizes = ", ".join(f"{axis}={size}" for axis, size in axes)
                return f"{type}({sizes})" + (f" @ {self.layouts[layout]}" if layout else "")
            case ops.Access(array, index):
                name = self.instruction(array) if isinstance(array, int) else array
                mask = ", ".join(map(self.value, index.constraints))
                return name + self.subscript(index.results) + (f".where({mask})" if mask else "")
            case ops.Slot(ring, position, offsets):
                within = ", ".join(f"{axis}={self.expr(x)}" for axis, x in offsets)
                return f"{ring}[{self.expr(position)}]" + (f".at({within})" if within else "")
        return self.call(value)

    def instruction(self, id: int) -> str:
        return '"' + self.hlo[id].name.encode("unicode_escape").decode().replace('"', '\\"') + '"'

    def subscript(self, index: tuple[Expr, ...]) -> str:
        return f"[{', '.join(map(self.expr, index)) or '()'}]"

    def expr(self, x: Expr) -> str:
        terms = [(k, self.term(atom, k)) for atom, k in x.terms]
        if x.constant or not terms:
            terms.append((x.constant, str(abs(x.constant))))
        text = "".join(f" {'-' if k < 0 else '+'} {term}" for k, term in terms)
        return "-" * (terms[0][0] < 0) + text[3:]

    def term(self, atom: Atom, k: int) -> str:
        match atom:
            case Variable():
                text = atom.name
            case Runtime(source, index, high):
                text = f"clamp({self.instruction(source)}{self.subscript(index)}, {high})"
            case FloorDiv(inner, divisor) | Mod(inner, divisor):
                text = self.expr(inner) if inner.atom else f"({self.expr(inner)})"
                text += f" {'%' if isinstance(atom, Mod) else '//'} {divisor}"
                text = f"({text})" if k < 0 else text  # A minus sign would bind tighter.
        return text if abs(k) == 1 else f"{text} * {abs(k)}"
