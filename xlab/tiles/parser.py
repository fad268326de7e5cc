"""From text back to a tile program. Python's parser reads the syntax, and nothing in the text is run."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, fields, replace
from functools import cache
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from xlab.analysis.affine import Expr, Runtime, Variable, as_expr
from xlab.analysis.indexing_map import Constraint, indexing_map
from xlab.errors import InvalidInputError
from xlab.hlo.module import Computation
from xlab.hlo.parser import parse as parse_hlo
from xlab.hlo.types import ELEMENT_TYPES
from xlab.tiles import ops
from xlab.tiles.layouts import Layout, Swizzled
from xlab.tiles.printer import spelling
from xlab.tiles.program import Declaration, Kernel, Program, Ring, Shared, Tile
from xlab.tiles.verifier import verify

_OPS = (each for each in vars(ops).values() if isinstance(each, type) and ops.Op in each.__bases__)
_RECORDS = {spelling(each): each for each in (*_OPS, *get_args(Declaration), *get_args(Layout), Swizzled)}
#: The fields in which a plain number is an index expression.
_EXPRESSIONS = {ops.Slice: "start", ops.Let: "be", ops.Index: "of_each"}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
Record = TypeVar("Record")
_field_types: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def parse(text: str) -> Program:
    """Read and verify what `str` of a program gives."""
    if not (divider := re.search(r"^HloModule\b", text, re.MULTILINE)):
        raise InvalidInputError("a tile program ends with the HloModule that it computes, and this has none")
    source, lines = text[: divider.start()], dict[int, int]()
    hlo = parse_hlo("\n" * source.count("\n") + text[divider.start() :])
    try:
        functions = ast.parse(source).body
    except SyntaxError as error:
        raise InvalidInputError(f"line {error.lineno} of the tile program: {error.msg}") from None
    program = Program(hlo, tuple(_Reader(hlo.entry, lines).kernel(each) for each in functions))
    verify(program, lines)
    return program


@contextmanager
def _reading(statement: ast.stmt) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        reason = f"{error} is not defined" if isinstance(error, KeyError) else error
        line = ast.unparse(statement).splitlines()[0]
        raise InvalidInputError(f"line {statement.lineno} of the tile program, `{line}`: {reason}") from None


def _checked(record: Record) -> Record:
    for name, kind in _field_types(type(record)).items():
        if name not in ("tiles", "declared") and not _is_a(getattr(record, name), kind):
            raise ValueError(f"{spelling(type(record))} cannot take that as its {name}")
    return record


def _is_a(value: object, kind: Any) -> bool:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(_is_a(value, each) for each in parts)
    if origin is Literal:
        return value in parts
    if origin is tuple and isinstance(value, tuple):
        parts = parts[:1] * len(value) if parts[-1] is ... else parts
        return len(parts) == len(value) and all(map(_is_a, value, parts))
    return isinstance(value, int | float if kind is float else origin or kind)


class _Reader:
    def __init__(self, hlo: Computation, lines: dict[int, int]) -> None:
        self.lines, self.ids = lines, {each.name: each.id for each in hlo}
        self.found = Kernel("", (), (), {})
        self.tiles: dict[str, Tile] = {}
        self.declared: dict[str, Declaration] = {}
        self.layouts: dict[str, Layout] = {}
        self.variables: Mapping[str, Variable] = {}

    def kernel(self, function: ast.stmt) -> Kernel:
        with _reading(function):
            match function:
                case ast.FunctionDef(name, arguments, body, [ast.Call(ast.Name("launch"), [], keywords)]):
                    grid = tuple(self.counter(each.arg, each.annotation)[0] for each in arguments.args)
                    launch = self.keywords(keywords)
                    self.found = _checked(Kernel(name, grid, (), self.tiles, self.declared, **launch))
                case _:
                    raise ValueError("expected a function under @launch(...)")
        return self.at(function, replace(self.found, body=self.block(body, *grid)))

    def at(self, statement: ast.stmt, record: Record) -> Record:
        self.lines[id(record)] = statement.lineno
        return record

    def block(self, statements: list[ast.stmt], *new: Variable) -> ops.Ops:
        found = []
        with self.knowing(*new):
            for each in statements:
                with _reading(each):
                    found += [self.at(each, _checked(op)) for op in self.statement(each)]
        return tuple(found)

    @contextmanager
    def knowing(self, *new: Variable) -> Iterator[None]:
        outer, self.variables = self.variables, {**self.variables, **{each.name: each for each in new}}
        yield
        self.variables = outer

    def statement(self, node: ast.stmt) -> list[ops.Op]:
        match node:
            case ast.For(ast.Name(name), ast.Call(ast.Name(kind)) as bounds, body, []):
                counter, start, step = self.counter(name, bounds)
                return [ops.For(counter, self.block(body, counter), start, step, kind == "unrolled")]
            case ast.For(ast.Name(name), ast.Subscript(bounds, ast.Slice(first, last, stride)), body, []):
                start, stop, step = (self.value(each) for each in (first, last, stride) if each)
                counter = self.counter(name, bounds)[0]
                return [ops.For(counter, self.block(body, counter), as_expr(start), step, stop=as_expr(stop))]
            case ast.AnnAssign(ast.Name(name), ast.Call(ast.Name("range")) as bounds, ast.Call() as call):
                self.variables = {**self.variables, name: self.counter(name, bounds)[0]}
                return [self.operation(call, None, variable=self.variables[name])]
            case ast.If(test, body, []):
                tests = (
                    test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]
                )
                return [ops.When(tuple(map(self.value, tests)), self.block(body))]
            case ast.With([ast.withitem(ast.Call() as call)], body):
                if not isinstance(role := _checked(self.record(call, body=())), ops.Role):
                    raise ValueError("expected a role")
                return [replace(role, body=self.block(body, *[role.instance] * (role.instances > 1)))]
            case ast.AnnAssign(ast.Name(name), annotation, ast.Call() as call):
                if not isinstance(tile := self.value(annotation), Tile):
                    raise ValueError("expected a tile's type, such as f32(m=16, n=8)")
                if self.tiles.setdefault(name, tile) != tile:
                    raise ValueError(f"{name} has another type already")
                return [self.operation(call, tile, result=name)]
            case ast.Assign([ast.Name(name)], ast.Call() as call) if name in self.tiles:
                return [self.operation(call, self.tiles[name], result=name)]
            case ast.Assign([ast.Name(name)], ast.Call() as call):
                if isinstance(found := self.record(call), Layout):
                    self.layouts[name] = found
                elif isinstance(found, Declaration):
                    self.declared[name] = self.at(node, found)
                else:
                    raise ValueError(f"the first assignment to {name} must give its type")
                return []
            case ast.Expr(ast.Call() as call):
                return [self.operation(call, self.moved_tile(call))]
        raise ValueError("this is no statement of the tile IR")

    def operation(self, call: ast.Call, tile: Tile | None, **known: Any) -> ops.Op:
        with self.knowing(*(tile.variables.values() if tile else ())):
            if not isinstance(op := self.record(call, **known), ops.Op):
                raise ValueError("expected an operation")
            return op

    def moved_tile(self, call: ast.Call) -> Tile | None:
        """The first tile, in registers or in shared memory, among a call's arguments."""
        shared = {name: each.tile for name, each in self.found.all(Shared).items()}
        heads = (each.value if isinstance(each, ast.Subscript) else each for each in call.args)
        found = ({**self.tiles, **shared}.get(each.id) for each in heads if isinstance(each, ast.Name))
        return next(filter(None, found), None)

    def counter(self, name: str, bounds: ast.expr | None) -> tuple[Variable, Expr, int]:
        match bounds:
            case ast.Call(ast.Name("range" | "unrolled"), [ast.Constant(int(stop))]) if stop:
                return Variable(name, 0, stop - 1), ops.ZERO, 1
            case ast.Call(ast.Name("range" | "unrolled"), [start, ast.Constant(int(stop)), step]) if stop:
                return Variable(name, 0, stop - 1), self.index(start), self.value(step)
        raise ValueError("expected range(stop) or range(start, stop, step), where stop is a positive number")

    def record(self, call: ast.Call, **known: Any) -> Any:
        kind = _RECORDS[ast.unparse(call.func)]
        if not known.keys() <= {each.name for each in fields(kind)}:
            raise ValueError(f"{spelling(kind)} has no {min(known)}")
        names = [each.name for each in fields(kind) if each.name not in known]
        if len(call.args) > len(names):
            raise ValueError(f"{spelling(kind)} has too many arguments")
        given = dict(zip(names[: len(call.args)], map(self.value, call.args), strict=True))
        given |= self.keywords(call.keywords)
        if "of" in given:
            given["of"] = self.ids[given["of"]]
        if (name := _EXPRESSIONS.get(kind)) and isinstance(given.get(name), int):
            given[name] = as_expr(given[name])
        if unknown := given.keys() - set(names):
            raise ValueError(f"{spelling(kind)} has no {min(unknown)}")
        needed = (each.name for each in fields(kind) if each.default is MISSING)
        if missing := [each for each in needed if each not in given | known]:
            raise ValueError(f"{spelling(kind)} needs its {missing[0]}")
        return _checked(kind(**known, **given))

    def keywords(self, keywords: list[ast.keyword]) -> dict[str, Any]:
        return {str(each.arg): self.value(each.value) for each in keywords}

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in self.variables:
                return as_expr(self.variables[name])
            case ast.Name(name) if name in self.layouts:
                return self.layouts[name]
            case ast.Name("inf"):
                return math.inf
            case ast.Name(name):
                return name if name in self.tiles else ELEMENT_TYPES[name]
            case ast.List(items):
                return tuple(map(self.value, items))
            case ast.Dict(keys, values):
                return tuple(
                    (self.ids[self.value(k)], self.value(v)) for k, v in zip(keys, values, strict=True) if k
                )
            case ast.UnaryOp(ast.USub(), operand):
                return self.value(operand) * -1
            case ast.BinOp(tile, ast.MatMult(), layout):
                return _checked(replace(self.value(tile), layout=self.value(layout)))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                first, second = self.value(left), self.value(right)
                if not isinstance(first, int | Expr) or not isinstance(second, int | Expr):
                    raise ValueError("an index is made of numbers and variables")
                if isinstance(second, Expr) and not isinstance(op, ast.Add | ast.Sub):
                    raise ValueError("an index is multiplied or divided by a number, written after it")
                return _OPERATORS[type(op)](first, second)
            case ast.Compare(low, [ast.LtE(), ast.LtE()], [middle, high]):
                return _checked(Constraint(self.index(middle), self.value(low), self.value(high)))
            case ast.Subscript(head, inside):
                return self.subscript(head, inside.elts if isinstance(inside, ast.Tuple) else [inside])
            case ast.Call(ast.Attribute(access, "where"), mask):
                return self.value(access).masked(*map(self.value, mask))
            case ast.Call(ast.Attribute(slot, "at"), [], keywords):
                offsets = tuple((str(each.arg), self.index(each.value)) for each in keywords)
                return replace(self.value(slot), offsets=offsets)
            case ast.Call(ast.Name("clamp"), [element, high]):
                access = self.value(element)
                return as_expr(Runtime(access.array, access.index.results, self.value(high)))
            case ast.Call(ast.Name(name), [], keywords) if name in ELEMENT_TYPES:
                typed = _checked(Tile(ELEMENT_TYPES[name], tuple(self.keywords(keywords).items())))
                if min(typed.shape, default=1) < 1:
                    raise ValueError("a tile cannot be empty")
                return typed
            case ast.Call():
                return self.record(node)
        raise ValueError(f"cannot read `{ast.unparse(node)}`")

    def index(self, node: ast.expr) -> Expr:
        if not isinstance(found := self.value(node), int | Expr):
            raise ValueError("an index is made of numbers and variables")
        return as_expr(found)

    def subscript(self, head: ast.expr, inside: list[ast.expr]) -> ops.Access | ops.Slot:
        index = [self.index(each) for each in inside]
        if not isinstance(head, ast.Name):
            return ops.Access(self.ids[self.value(head)], indexing_map((), index))
        if isinstance(self.declared[head.id], Ring):
            if len(index) != 1:
                raise ValueError("a ring takes one index")
            return ops.Slot(head.id, index[0])
        return ops.Access(head.id, indexing_map((), index))
