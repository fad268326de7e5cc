"""Patterns: the left-hand side of a rule, written the way HLO is printed.

    multiply(x, 1)                     a name matches anything; a number matches a splat of that number
    subtract(x, x)                     a name used twice matches the same instruction twice
    transpose(inner = transpose(x))    `name =` also names an instruction in the middle
    dynamic-slice(x, *starts)          `*name` takes the remaining operands, as a tuple
    elementwise(*operands)             any elementwise op; `any(...)` is any op at all

The operands of a commutative op match in either order.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xlab.errors import InvalidInputError
from xlab.hlo.editor import Editor
from xlab.hlo.module import Instruction
from xlab.hlo.number_ranges import is_normal
from xlab.hlo.ops import Op, Opaque
from xlab.hlo.ops.elementwise import COMMUTATIVE
from xlab.hlo.syntax import advice
from xlab.hlo.syntax.advice import advised
from xlab.hlo.syntax.attributes import OPCODES, arity
from xlab.hlo.values import Existing, constant

#: Each name's instruction id, or ids for a starred name.
Bindings = dict[str, Any]

_TOKEN = re.compile(r"[\w.+-]+|\S")
_NUMBER = re.compile(r"-?(inf|(\d+\.?\d*|\.\d+)(e[+-]?\d+)?)")


@dataclass(frozen=True, slots=True)
class Pattern:
    """A name, a number, or an opcode with its operands. `rest` is a starred name among them."""

    name: str | None = None
    number: float | None = None
    opcode: str | None = None
    operands: tuple[Pattern, ...] = ()
    rest: str | None = None

    @staticmethod
    def parse(text: str) -> Pattern:
        tokens = ["", *reversed(_TOKEN.findall(text.replace("%", "")))]
        pattern = _parse(tokens, text)
        if pattern.opcode is None or tokens[-1]:
            raise InvalidInputError(f"a pattern is one op with its operands, like 'add(x, 0)', not '{text}'")
        return pattern

    def walk(self) -> Iterator[Pattern]:
        yield self
        for operand in self.operands:
            yield from operand.walk()

    def names(self) -> list[str]:
        return [name for each in self.walk() for name in (each.name, each.rest) if name]

    def why_it_never_matches(self) -> str | None:
        if "root" in self.names() and self.name != "root":
            return "'root' always names the whole match"
        for each in self.walk():
            if each.opcode in OPCODES:
                (least, is_variadic), count = arity(each.opcode), len(each.operands)
                if (count < least and not each.rest) or (count > least and not is_variadic):
                    return f"the number of operands of {each.opcode} is {least}{' or more' * is_variadic}"
        return None

    def accepts(self, op: Op) -> bool:
        return self.opcode in (op.opcode, "any") or (self.opcode == "elementwise" and op.is_elementwise)

    def accepts_operands(self, ops: Sequence[Op]) -> bool:
        """False if no instruction with operands of these opcodes can match."""
        orders = (ops, ops[::-1]) if self.opcode in COMMUTATIVE else (ops,)
        return len(ops) >= len(self.operands) and any(
            all(map(Pattern._may_be, self.operands, order)) for order in orders
        )

    def _may_be(self, op: Op) -> bool:
        if self.number is not None:
            return op.opcode in ("constant", "broadcast")
        return self.opcode is None or self.accepts(op)

    def match(self, editor: Editor, instruction: Instruction, bound: Bindings) -> list[Bindings]:
        """Every way that `instruction` fits, given the names that are `bound` already."""
        op = instruction.op
        if self.number is not None and not _is_splat_of(Existing(editor, instruction), self.number):
            return []
        if self.opcode is not None and (not self.accepts(op) or (isinstance(op, Opaque) and op.is_odd_form)):
            return []
        if self.name is not None:
            if bound.get(self.name, instruction.id) != instruction.id:
                return []
            bound = {**bound, self.name: instruction.id}
        if self.opcode is None:
            return [bound]
        ids = instruction.operands
        found = self._match_operands(editor, ids, bound)
        if self.opcode in COMMUTATIVE and ids[0] != ids[1]:
            found += self._match_operands(editor, ids[::-1], bound)
        return found

    def _match_operands(self, editor: Editor, ids: Sequence[int], bound: Bindings) -> list[Bindings]:
        count = len(self.operands)
        if len(ids) < count or (len(ids) > count and self.rest is None):
            return []
        if self.rest is not None:
            if bound.get(self.rest, ids[count:]) != ids[count:]:
                return []
            bound = {**bound, self.rest: ids[count:]}
        ways = [bound]
        for pattern, id in zip(self.operands, ids, strict=False):
            operand, earlier, ways = editor[id], ways, []
            for way in earlier:
                ways += pattern.match(editor, operand, way)
        return ways


def _is_splat_of(value: Existing, number: float) -> bool:
    """No float is exactly 0.1, so a fraction means the nearest that the type has, as it does in HLO text."""
    if (splat := value.splat) is None:
        return False
    if value.type.is_float and not number.is_integer() and is_normal(number, value.type):
        return splat == constant(number, value.type).splat
    return splat.item() == number


def _parse(tokens: list[str], text: str) -> Pattern:
    """Take one pattern off `tokens`, which are in reverse and end in an empty one."""

    def accept(token: str) -> bool:
        return tokens[-1] == token and bool(tokens.pop())

    def word() -> str:
        if not re.match(r"[\w.-]", tokens[-1]):
            raise InvalidInputError(
                f"in the pattern '{text}', expected a name, found '{tokens[-1] or 'the end'}'"
            )
        return tokens.pop()

    first = word()
    if _NUMBER.fullmatch(first):
        return Pattern(number=float(first))
    if accept("="):
        return replace(_parse(tokens, text), name=first)
    if not accept("("):
        return Pattern(name=first)
    if first not in (*OPCODES, "any", "elementwise"):
        message = f"in the pattern '{text}', there is no op '{first}'"
        raise InvalidInputError(advised(message, advice.on_opcode(first, OPCODES)))
    operands, rest = [], None
    while not accept(")"):
        if accept("*"):
            rest = word()
        else:
            operands.append(_parse(tokens, text))
        accept(",")
    if first == "constant" and len(operands) == 1 and operands[0].number is not None:
        return operands[0]
    return Pattern(opcode=first, operands=tuple(operands), rest=rest)
