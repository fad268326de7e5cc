"""Rules: named local rewrites, and the loop that applies them.

    @rule("log(exponential(x))", exact=False)
    def log_of_exponential(x):
        '''log(exp(x)) -> x'''
        return x

The function takes, by name, whichever of its pattern's values it wants, and `root` for the matched
instruction. It returns the value to use instead, or None to decline. The first line of its docstring is the
equation that gets logged; a `Rewrite` adds why it holds this time. The result keeps the root's id.
"""

from __future__ import annotations

import inspect
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from operator import attrgetter

from xlab.errors import InternalError, InvalidInputError
from xlab.hlo.builder import substitute
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Instruction
from xlab.hlo.patterns import Bindings, Pattern
from xlab.hlo.shapes import same_but_for_layout
from xlab.hlo.values import Existing, Value
from xlab.passes.context import Context

#: Rules must make progress. More firings than this for each instruction means that some undo each other.
FIRINGS_PER_INSTRUCTION = 50

_opcode = attrgetter("opcode")

_NOT_ARRAYS = (
    "A rule's values stand for instructions, and are not arrays. Read their .sizes, .type and .splat, "
    'and build with + - * / and methods such as .apply("exponential")'
)


@dataclass(frozen=True)
class Rewrite:
    value: Value
    because: Reason


RuleFunction = Callable[..., Value | Rewrite | None]


@dataclass(frozen=True, eq=False)
class Rule:
    """A rewrite. One that is not `exact` can change a floating-point result, so strict math leaves it out."""

    name: str
    patterns: tuple[Pattern, ...]
    function: RuleFunction
    arguments: tuple[str, ...]
    exact: bool
    help: str

    @property
    def equation(self) -> str:
        return self.help.partition("\n")[0] or self.name


def rule(*patterns: str, exact: bool = True) -> Callable[[RuleFunction], Rule]:
    """Make a rule that tries a function wherever one of `patterns` matches. See `xlab.hlo.patterns`."""
    if not patterns or not all(isinstance(each, str) for each in patterns):
        raise InvalidInputError('a rule needs a pattern, as in @rule("multiply(x, 1)")')
    parsed = tuple(map(Pattern.parse, patterns))
    for text, pattern in zip(patterns, parsed, strict=True):
        if why := pattern.why_it_never_matches():
            warnings.warn(f"the pattern '{text}' can never match: {why}", stacklevel=2)

    def decorate(function: RuleFunction) -> Rule:
        name, arguments = function.__name__, tuple(inspect.signature(function).parameters)
        for text, pattern in zip(patterns, parsed, strict=True):
            if unknown := [each for each in arguments if each not in ("root", *pattern.names())]:
                raise InvalidInputError(f"the rule {name} takes '{unknown[0]}', which '{text}' does not name")
        return Rule(name, parsed, function, arguments, exact, inspect.getdoc(function) or "")

    return decorate


def rules_in(*files: str) -> tuple[Rule, ...]:
    """The rules in these Python modules, in the order written, which is the order they are tried."""
    return tuple(
        each for file in files for each in vars(sys.modules[file]).values() if isinstance(each, Rule)
    )


def apply_rules(
    editor: Editor, context: Context, rules: Sequence[Rule], computations: Iterable[str] | None = None
) -> None:
    """Apply `rules` until none fires, operands before their users. By default, in every computation."""
    rewriter = _Rewriter(editor, [each for each in rules if each.exact or not context.options.strict_math])
    for name in editor.computations() if computations is None else computations:
        rewriter.run(name)


class _Rewriter:
    def __init__(self, editor: Editor, rules: Sequence[Rule]) -> None:
        self.editor = editor
        self.rules = rules
        opcodes = {pattern.opcode for each in rules for pattern in each.patterns}
        #: The only opcodes that can match, unless a pattern takes a whole family.
        self._opcodes = opcodes if opcodes.isdisjoint(("any", "elementwise")) else None
        #: By an instruction's opcode and its operands'.
        self._by_opcodes: dict[tuple[object, ...], list[tuple[Rule, Pattern]]] = {}

    def run(self, computation: str) -> None:
        editor = self.editor
        instructions, opcodes = editor.instructions(computation), self._opcodes
        stack = [each.id for each in reversed(instructions) if not opcodes or each.op.opcode in opcodes]
        waiting, fired = set(stack), []
        limit = FIRINGS_PER_INSTRUCTION * (len(instructions) + 10)
        while stack:
            id = stack.pop()
            waiting.discard(id)
            if id not in editor or (found := self._first_match(editor[id])) is None:
                continue
            each, rewrite = found
            users = editor.users(editor[id])
            made = substitute(editor, editor[id], rewrite.value, each.name, rewrite.because)
            for again in (*users, *reversed(made)):
                if again.id not in waiting:
                    waiting.add(again.id)
                    stack.append(again.id)
            fired.append(each.name)
            if len(fired) > limit:
                cycle = ", ".join(dict.fromkeys(fired[-100:]))
                raise InternalError(
                    f"after {limit} rewrites of '{computation}', these rules still fire: {cycle}. "
                    "What a rule returns is matched again, so it must return None at some point"
                )

    def _first_match(self, instruction: Instruction) -> tuple[Rule, Rewrite] | None:
        operands = [self.editor[id].op for id in instruction.operands]
        key = (instruction.op.opcode, *map(_opcode, operands), *map(type, operands))
        if (candidates := self._by_opcodes.get(key)) is None:
            candidates = self._by_opcodes[key] = [
                (each, pattern)
                for each in self.rules
                for pattern in each.patterns
                if pattern.accepts(instruction.op) and pattern.accepts_operands(operands)
            ]
        for each, pattern in candidates:
            for bound in pattern.match(self.editor, instruction, {"root": instruction.id}):
                if rewrite := self._try(each, instruction, bound):
                    return each, rewrite
        return None

    def _try(self, each: Rule, root: Instruction, bound: Bindings) -> Rewrite | None:
        try:
            result = each.function(*[self._view(bound[name]) for name in each.arguments])
        except (TypeError, AttributeError) as error:
            error.add_note(_NOT_ARRAYS)
            raise
        if result is None:
            return None
        value, reason = result, Reason(each.equation)
        if isinstance(result, Rewrite):
            value, template = result.value, "{equation}: " + result.because.template
            reason = Reason(template, equation=each.equation, **result.because.facts)
        if not isinstance(value, Value):
            hint = f". For an array of that number, return root.filled({value})" * isinstance(value, Real)
            raise InternalError(f"the rule {each.name} must return a value or None, not {value!r}{hint}")
        if not same_but_for_layout(value.shape, root.shape):
            raise InternalError(
                f"the rule {each.name} replaced {root.describe()}, a {root.shape}, with a {value.shape}"
            )
        if _mentions(value, root):
            if isinstance(value, Existing):
                return None
            raise InternalError(f"the rule {each.name} made {root.describe()} depend on itself")
        return Rewrite(value, reason)

    def _view(self, ids: int | Sequence[int]) -> Existing | list[Existing]:
        if isinstance(ids, int):
            return Existing(self.editor, self.editor[ids])
        return [Existing(self.editor, self.editor[id]) for id in ids]


def _mentions(value: Value, instruction: Instruction) -> bool:
    pending, seen = [value], {value}
    while pending:
        each = pending.pop()
        if isinstance(each, Existing):
            if each.instruction.id == instruction.id:
                return True
        else:
            pending += (operand for operand in each.operands if operand not in seen)
            seen.update(each.operands)
    return False
