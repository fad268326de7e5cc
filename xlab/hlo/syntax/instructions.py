"""The instructions of one computation, read from text.

One line can make several instructions: an operand may be written in place or as `%tuple#4`, a constant of
tuple shape becomes a tuple of constants, and `shorthands.py` spells out the rest.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from xlab.hlo import limits, ops
from xlab.hlo.frontend_attributes import FRONTEND
from xlab.hlo.module import Computation, Instruction
from xlab.hlo.shapes import AnyShape, Shape, ShapeError, TupleShape, same_but_for_layout
from xlab.hlo.source import NO_METADATA
from xlab.hlo.syntax import advice, values
from xlab.hlo.syntax.advice import advised
from xlab.hlo.syntax.attributes import (
    ANNOTATIONS,
    CALLEE_KEYS,
    PLACEMENT,
    BadAttribute,
    keeps_its_attributes,
    missing_attribute,
    read_op,
    read_opaque,
)
from xlab.hlo.syntax.literals import read_constant
from xlab.hlo.syntax.marks import read_marks, read_precise
from xlab.hlo.syntax.metadata import MetadataReader
from xlab.hlo.syntax.odd_forms import is_odd_form
from xlab.hlo.syntax.scanner import NAME, Expected, Scanner
from xlab.hlo.syntax.shapes import SHAPE_START, read_shape
from xlab.hlo.syntax.shorthands import spell_out
from xlab.hlo.syntax.trip_counts import take_trip_count
from xlab.hlo.types import ELEMENT_TYPES
from xlab.hlo.verifier import result_shape

INSTRUCTION_START = re.compile(rf"\s*(ROOT\s+)?%?({NAME}):?\s*=")

_NAME = re.compile(rf"\s*(?:ROOT\s+)?%?{NAME}")
_OPCODE = re.compile(r"\s*([a-zA-Z][\w\-]*+)\s*\(")
_PLAIN_OPERANDS = re.compile(r"([^()\[#]*+)\)")
_OPERAND = re.compile(rf"\s*%?({NAME})((?:#[0-9]{{1,9}})*)")
_NUMBER = re.compile(r"\s*([0-9]{1,9})\s*\)")

# What Python would have in these places.
_RETURN = re.compile(r"\s*(?:return|root|ROOT)\s")
_ATTRIBUTE = re.compile(r"\s*(?:\{|\w++\s*=)")
_LITERAL = re.compile(r"\s*-?\.?[0-9]")


@dataclass
class ModuleState:
    """What the readers of one module's computations share."""

    scanner: Scanner
    metadata: MetadataReader
    #: Reads a computation that is written in place, as in `to_apply={ ... }`, and gives its name.
    read_nested: Callable[[int], str]
    computations: dict[str, Computation] = field(default_factory=dict)
    #: Where each instruction stands in the text, by id.
    positions: list[int] = field(default_factory=list)
    known_ops: dict[object, ops.Op] = field(default_factory=dict)
    depth: int = 0


class InstructionReader:
    def __init__(self, state: ModuleState, *, invents_parameters: bool = False) -> None:
        """With `invents_parameters`, an undefined operand that states its shape becomes a parameter."""
        self.state, self.scanner = state, state.scanner
        self.invents_parameters = invents_parameters
        self.table: dict[int, Instruction] = {}
        self.scope: dict[str, Instruction] = {}

    def read(self, name: str, end: str) -> Computation:
        """Reads instructions up to `end`, which is "}", or "" for the end of the text."""
        scanner, root, last = self.scanner, None, None
        while match := scanner.take(INSTRUCTION_START):
            is_root, own_name = match.groups()
            if own_name in self.scope:
                message = f"expected a new name, but '{own_name}' is already defined"
                scanner.fail(advised(message, advice.REASSIGNMENT), match.start(2))
            if is_root and root:
                scanner.fail(f"expected one ROOT, but '{root.name}' is already marked", match.start(1))
            last = self.scope[own_name] = self._definition(own_name)
            root = last if is_root else root
        if scanner.peek() != end or last is None:
            returns = scanner.sees(_RETURN)
            if scanner.take(_NAME):
                scanner.expected("'=' after the instruction's name", advice.RETURN if returns else "")
            wanted = f"an instruction or '{end}'" if end and last else "an instruction"
            scanner.expected(wanted, advice.COMMENT if scanner.peek() == "#" else "")
        scanner.accept(end)
        return Computation(name, self.table, (root or last).id)

    def _definition(self, name: str) -> Instruction:
        """Everything after the `=`."""
        scanner = self.scanner
        shape = read_shape(scanner) if scanner.sees(SHAPE_START) else None
        wanted = "an opcode and '('" if shape else "a shape such as f32[2,3]"
        match = scanner.need(_OPCODE, wanted, advice.ONE_OP_A_LINE)
        opcode, at = match[1], match.start(1)
        if opcode in ELEMENT_TYPES:
            scanner.fail(advised(f"expected {wanted}, found '{opcode}('", advice.SIZES_IN_BRACKETS), at)
        op: ops.Op | None = None
        operands: list[Instruction] = []
        if opcode not in ("parameter", "constant"):
            operands = self._operands()
        elif shape is None:
            scanner.fail(f"expected a shape before {opcode}", at)
        elif opcode == "parameter":
            op = ops.Parameter(int(scanner.need(_NUMBER, "the parameter's number and ')'")[1]), shape)
        else:
            op, operands = self._constant(name, shape, at)
            scanner.expect(")", "after the constant's value")

        attributes, positions = scanner.attributes()
        key = "metadata"
        try:
            metadata = self.state.metadata.read(attributes.pop(key)) if key in attributes else NO_METADATA
            key = "control-predecessors"
            names = values.WORDS.read(attributes.pop(key)) if key in attributes else ()
            predecessors = tuple(self._lookup(each, positions[key]).id for each in names)
            kept = PLACEMENT if keeps_its_attributes(opcode) else ANNOTATIONS
            annotations = {key: attributes.pop(key) for key in list(attributes) if key in kept}
            if op is None:
                op = self._op(opcode, shape, operands, attributes, positions)
            elif attributes:
                key = next(iter(attributes))
                raise Expected(f"an attribute of {opcode}, found '{key}'")
        except Expected as what:
            key = what.key if isinstance(what, BadAttribute) else key
            scanner.fail(f"expected {what}", positions.get(key, at))
        if isinstance(op, ops.While):
            op = replace(op, trip_count=take_trip_count(annotations))
        if isinstance(op, ops.Elementwise) and FRONTEND in annotations:
            is_precise, others = read_precise(tuple(annotations.items()))
            op, annotations = replace(op, precise=is_precise), dict(others)
        op, operands = spell_out(op, operands, lambda part, op, x: self._add(f"{name}.{part}", op, [x], at))
        shape = shape or self._infer(op, operands, at)
        ids = tuple([each.id for each in operands])
        marks, extras = read_marks(tuple(annotations.items()))
        return self._keep(
            Instruction(self._new_id(at), name, op, ids, shape, metadata, extras, predecessors, marks=marks)
        )

    def _op(
        self,
        opcode: str,
        shape: AnyShape | None,
        operands: Sequence[Instruction],
        attributes: dict[str, str],
        positions: Mapping[str, int],
    ) -> ops.Op:
        for key, text in attributes.items():
            if key in CALLEE_KEYS and text[0] == "{":
                attributes[key] = self.state.read_nested(positions[key])
        stated = shape or self._implied_shape(opcode, operands, attributes)
        signature = (opcode, stated, *attributes.items())
        if (op := self.state.known_ops.get(signature)) is None:
            op = self.state.known_ops[signature] = read_op(opcode, stated, attributes)
        for callee in op.calls:
            if callee not in self.state.computations:
                key = next(key for key, text in attributes.items() if callee in text)
                what = f"the name of a computation defined above, found '{callee}'"
                raise BadAttribute(advised(what, advice.COMPUTATION), key)
        if isinstance(op, ops.Dot) and _forgets_to_contract(op, shape, operands):
            raise missing_attribute("lhs_contracting_dims", opcode)
        if shape and is_odd_form(op, shape, [each.shape for each in operands], self.state.computations):
            return read_opaque(opcode, shape, attributes)
        return op

    def _implied_shape(
        self, opcode: str, operands: Sequence[Instruction], attributes: Mapping[str, str]
    ) -> AnyShape | None:
        """For an op that holds some of its result's shape, where the text states none: enough to build it."""
        if opcode in ("dot", "convolution") and operands:
            return operands[0].shape
        for key in ("to_apply", "calls", "true_computation", "branch_computations"):
            callee = re.search(NAME, attributes.get(key, ""))
            if callee and callee[0] in self.state.computations and opcode != "scan":
                return self.state.computations[callee[0]].root.shape
        return None

    def _operands(self) -> list[Instruction]:
        scanner, start = self.scanner, self.scanner.position
        if plain := scanner.take(_PLAIN_OPERANDS):
            names = [each.strip().removeprefix("%") for each in plain[1].split(",")]
            if all(each in self.scope for each in names):
                return [self.scope[each] for each in names]
            scanner.position = start
        operands: list[Instruction] = []
        while not scanner.accept(")"):
            operands.append(self._operand())
            if scanner.peek() != ")":
                scanner.expect(",", "or ')' after an operand")
        return operands

    def _operand(self) -> Instruction:
        scanner, start = self.scanner, self.scanner.position
        shape = read_shape(scanner) if scanner.sees(SHAPE_START) else None
        if nested := scanner.take(_OPCODE):
            scanner.position = start
            self.state.depth += 1
            limits.check_limit("depth of nested instructions", self.state.depth, limits.NESTING)
            operand = self._definition(nested[1])
            self.state.depth -= 1
            return operand
        if scanner.sees(_ATTRIBUTE):
            scanner.expected("the name of an operand", advice.ATTRIBUTE_AS_OPERAND)
        if scanner.sees(_LITERAL):
            scanner.expected("the name of an operand", advice.NUMBER_AS_OPERAND)
        match = scanner.need(_OPERAND, "the name of an operand")
        name, at = match[1], match.start(1)
        if shape and self.invents_parameters and name not in self.scope:
            number = sum(isinstance(each.op, ops.Parameter) for each in self.scope.values())
            self.scope[name] = self._add(name, ops.Parameter(number, shape), [], at)
        operand = self._lookup(name, at)
        for index in match[2].split("#")[1:]:
            name = f"{name}#{index}"
            if name not in self.scope:
                op = ops.GetTupleElement(int(index))
                self.scope[name] = self._add(f"{operand.name}.element.{index}", op, [operand], at)
            operand = self.scope[name]
        if shape and not same_but_for_layout(shape, operand.shape):
            scanner.fail(f"expected '{name}' to be {shape} as stated here, but it is {operand.shape}", at)
        return operand

    def _constant(self, name: str, shape: AnyShape, at: int) -> tuple[ops.Op, list[Instruction]]:
        scanner = self.scanner
        if isinstance(shape, Shape):
            if scanner.peek().isalpha() and scanner.sees(SHAPE_START):
                read_shape(scanner)
            return read_constant(scanner, shape, f"{name}@{len(self.state.positions)}"), []
        scanner.expect("(", "to open a tuple's value")
        items: list[Instruction] = []
        for index, item in enumerate(shape.items):
            if items:
                scanner.expect(",", "between the values of a tuple")
            part = f"{name}.element.{index}"
            items.append(self._add(part, *self._constant(part, item, at), at))
        scanner.expect(")", "to close a tuple's value")
        return ops.Tuple(), items

    def _lookup(self, name: str, at: int) -> Instruction:
        if name not in self.scope:
            self.scanner.fail(f"expected the name of an instruction defined above, found '{name}'", at)
        return self.scope[name]

    def _infer(self, op: ops.Op, operands: Sequence[Instruction], at: int) -> AnyShape:
        try:
            shape = result_shape(op, [each.shape for each in operands])
        except ShapeError as error:
            self.scanner.fail(f"{op.opcode}: {error}", at)
        if isinstance(shape, TupleShape):  # With no shape written out, text of any size could double it.
            limits.check_limit("length of an inferred tuple shape", len(str(shape)), 100_000)
            limits.check_limit("depth of nested tuples", _depth(shape), limits.NESTING)
        return shape

    def _add(self, name: str, op: ops.Op, operands: Sequence[Instruction], at: int) -> Instruction:
        ids = tuple(each.id for each in operands)
        return self._keep(Instruction(self._new_id(at), name, op, ids, self._infer(op, operands, at)))

    def _new_id(self, at: int) -> int:
        self.state.positions.append(at)
        limits.check_limit("instructions", len(self.state.positions), limits.INSTRUCTIONS)
        return len(self.state.positions) - 1

    def _keep(self, instruction: Instruction) -> Instruction:
        self.table[instruction.id] = instruction
        return instruction


def _forgets_to_contract(op: ops.Dot, result: AnyShape | None, operands: Sequence[Instruction]) -> bool:
    """A dot that names no axes is an outer product, and its declared shape shows if that was not meant."""
    if op.lhs_contracting or op.rhs_contracting or op.lhs_batch or not isinstance(result, Shape):
        return False
    return result.rank < sum(each.shape.rank for each in operands if isinstance(each.shape, Shape))


def _depth(shape: AnyShape) -> int:
    return 1 + max(map(_depth, shape.items), default=0) if isinstance(shape, TupleShape) else 0
