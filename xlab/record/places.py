"""An instruction's place in the user's program: its line, its scope, and the pass of training that it is in.

All of it is read from metadata. An op name is a path, with JAX's transformations wrapped around its parts:

    jit(step)/transpose(jvp(Model))/Block_2/mlp/jit(gelu)/tanh
        scope    Model/Block_2/mlp
        phase    backward
        callees  gelu, tanh

An instruction outside every name scope takes its scope from the Python stack, so a program that names nothing
is still a tree, of its classes and functions.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from typing import Literal, get_args
from weakref import WeakKeyDictionary

from xlab.hlo.module import Instruction, Module
from xlab.hlo.source import Frame, Metadata, is_installed
from xlab.record.lookup import lookup
from xlab.record.wording import location

#: "other" is what a program with a gradient does outside of it, such as the optimizer's update.
Phase = Literal["forward", "backward", "recomputed", "other"]
PHASES: tuple[Phase, ...] = get_args(Phase)
Scope = tuple[str, ...]

_TRANSFORMATIONS = re.compile(r"(?:^|(?<=/))(?:(?:jvp|transpose|vmap|pmap|xmap|shmap|linearize)\()+")
_JITTED = re.compile(r"p?jit\((.*)\)")
#: The parts of an op name that JAX's control flow adds.
_STRUCTURE = re.compile(
    r"\bwhile/(body_pred|body|cond)|\bcond/branch_\d+_fun|while|eval_jaxpr|checkpoint|remat2?|rematted_computation"
    r"|(closed|core)_call|custom_(jvp|vjp)_call(_jaxpr)?|custom_lin|shard_map|"
)
_PART = re.compile(r"while/(?:body_pred|body|cond)(?=/|$)|cond/branch_\d+_fun|[^/]+")


@dataclass(frozen=True, slots=True)
class Place:
    """`frame` is the user's line. `callees` lead from there, through library functions, to the primitive."""

    frame: Frame | None = None
    scope: Scope = ()
    phase: Phase = "other"
    callees: tuple[str, ...] = ()

    @property
    def where(self) -> str:
        line, scope = location(self.frame), "/".join(self.scope)
        if not scope or line.startswith(f"{scope},"):  # A cell's line goes by its function.
            return line
        return f"{line}, in {scope}" if line else scope


_PLACES: WeakKeyDictionary[Module, dict[int, Place]] = WeakKeyDictionary()


def places(module: Module) -> dict[int, Place]:
    """The place of every instruction that is launched or fused, by id. One that a pass made, and that names
    no place, takes that of the instruction that it serves."""
    if module not in _PLACES:
        sources = _with_inherited(module)
        has_gradient = any("transpose(" in each.op_name for each in sources.values())
        # Instructions share their metadata, which is slow to hash.
        distinct = {id(each): each for each in sources.values()}
        read = {key: place_of(each, has_gradient) for key, each in distinct.items()}
        _PLACES[module] = {number: read[id(each)] for number, each in sources.items()}
    return _PLACES[module]


@lru_cache(maxsize=1 << 14)
def _read_name(op_name: str) -> tuple[list[str], Phase]:
    """The parts of an op name, without transformations or control flow."""
    name = op_name.partition(";")[0]  # Instructions that were merged list each other's names.
    phase: Phase = "backward" if "transpose(" in name else "forward" if "jvp(" in name else "other"
    *outer, primitive = _PART.findall(_without_transformations(name)) or [""]
    parts: list[str] = []
    for part in outer:
        if part == "checkpoint" and phase != "forward":
            parts = _without_repeat(parts)
        phase = "recomputed" if part == "rematted_computation" else phase
        if not _STRUCTURE.fullmatch(part):
            parts.append(part)
    if primitive in ("checkpoint", "remat2") and phase != "forward":
        parts = _without_repeat(parts)
    return [*parts, primitive.partition("[")[0]], phase


def place_of(metadata: Metadata, has_gradient: bool = True) -> Place:
    (*parts, primitive), phase = _read_name(metadata.op_name)
    program = _JITTED.fullmatch(parts[0]) if parts else None
    own = {_function(each) for each in metadata.stack if not is_installed(each.file)}
    scope, jitted = [], []
    for part in parts[bool(program) :]:
        if program and part == program[0]:  # A function that was jitted twice.
            continue
        if (found := _JITTED.fullmatch(part)) and found[1] not in own:
            jitted.append(found[1])
        elif "->" in part:  # `einsum` names a scope after its subscripts.
            jitted.append(f"einsum {part}")
        else:
            scope.append(found[1] if found else part)
    inside = list(takewhile(lambda each: is_installed(each.file), metadata.stack))
    library = [_title(each) for each in reversed(inside) if _is_public(each)]
    return Place(
        metadata.user_frame,
        tuple(scope or _scope_from_stack(metadata.stack, program[1] if program else None)),
        "forward" if phase == "other" and not has_gradient else phase,
        tuple(dict.fromkeys(filter(None, (*library, *jitted, primitive)))),
    )


def _without_transformations(name: str) -> str:
    """ "transpose(jvp(a/b))/jit(f)" gives "a/b/jit(f)"."""
    while found := _TRANSFORMATIONS.search(name):
        depth = 0
        for end in range(found.end(), len(name)):
            depth += (name[end] == "(") - (name[end] == ")")
            if depth < 0:
                break
        else:
            end = len(name)
        name = name[: found.start()] + name[found.end() : end] + name[end + found[0].count("(") :]
    return name


def _without_repeat(parts: list[str]) -> list[str]:
    """The gradient of a checkpoint spells the scopes around it twice."""
    for length in range(len(parts) // 2, 0, -1):
        if parts[-length:] == parts[-2 * length : -length]:
            return parts[:-length]
    return parts


def _scope_from_stack(stack: Sequence[Frame], program: str | None) -> list[str]:
    """The user's functions and any layers inside the jitted one, or else the library function it calls."""
    frames = list(reversed(stack))
    # An inlined function's stack may repeat its caller's, so the innermost match counts.
    start = max((n + 1 for n, each in enumerate(frames) if _function(each) == program), default=0)
    own = [n for n, each in enumerate(frames) if not is_installed(each.file)]
    named = [
        each
        for each in frames[start:]
        if _function(each).isidentifier()
        and (not is_installed(each.file) or (_is_layer(each) and "transforms" not in each.file))
    ]
    called = frames[own[-1] + 1 :] if own else []
    if called and not any(is_installed(each.file) for each in named):
        package = re.split(r"[/\\]", called[0].file.rpartition("-packages")[2])[1:2]
        public = [_title(each) for each in called[:2] if _is_public(each)]
        return [*map(_title, named), *(public[:1] or package)]
    return list(dict.fromkeys(map(_title, named)))


def _function(frame: Frame) -> str:
    return frame.function.rpartition(".")[2]


def _is_layer(frame: Frame) -> bool:
    return frame.function.endswith((".__call__", ".forward")) and not frame.function.startswith("_")


def _is_public(frame: Frame) -> bool:
    return re.fullmatch(r"[A-Za-z]\w*(\.([A-Za-z]\w*|__call__))?", frame.function) is not None


def _title(frame: Frame) -> str:
    """A layer goes by its class."""
    name = frame.function.rpartition("<locals>.")[2]
    return name.rpartition(".")[0] if _is_layer(frame) and "." in name else name


def _with_inherited(module: Module) -> dict[int, Metadata]:
    table = lookup(module)
    known = {x.id: x.metadata for x in module.instructions() if _names_a_place(x)}

    def take(instruction: Instruction, *others: Iterator[int] | Sequence[int]) -> None:
        found = (known[id] for ids in others for id in ids if id in known)
        if instruction.id not in known and (metadata := next(found, None)):
            known[instruction.id] = metadata

    for computation in module.computations.values():
        for each in computation:
            if each.opcode == "fusion":
                take(each, (x.id for x in (*table.outputs(each), *reversed(table.members(each)))))
        # Where JAX merges two ops, it keeps both names, and only the stack of the jit that they are inside.
        for each in (each for each in computation if ";" in each.metadata.op_name and each.id in known):
            near = (known.get(x.id) for x in (*computation.operands(each), *table.users(each.id)))
            own = each.metadata.stack
            deeper = (x.stack for x in near if x and len(x.stack) > len(own))
            inside = (x for x in deeper if x[len(x) - len(own) :] == own)
            known[each.id] = replace(each.metadata, stack=next(inside, own))
    # Callers come first, so that what is left in a body can take its caller's place.
    for computation in reversed(list(module.computations.values())):
        for each in reversed(list(computation)):
            take(each, (x.id for x in table.users(each.id) if x.opcode != "tuple"))
        caller = table.callers.get(computation.name)
        for each in computation:
            made = (x.id for x in computation.operands(each) if x.operands)
            take(each, made, [caller.id] if caller else [])
    return {each.id: known.get(each.id, each.metadata) for each in module.instructions()}


def _names_a_place(instruction: Instruction) -> bool:
    """A parameter's op name is the argument's, and passes hand that on to its copies. A number that is
    written in a jitted function has only the place of that function's call."""
    metadata = instruction.metadata
    is_the_calls = ";" in metadata.op_name or _JITTED.fullmatch(metadata.op_name.split("/")[-1])
    if is_the_calls and instruction.opcode in ("constant", "broadcast"):
        return False
    return instruction.opcode != "parameter" and bool(metadata.stack or "/" in metadata.op_name)
