"""A silent promotion: a narrow array meets a wide one, and all that follows is wide.

    y = x * scale        # x is bf16 and scale f32, so y is f32, and so is y @ w

The promotion leaves a convert at the very source position of the op that reads it. So does a cast that the
user wrote at the start of that expression, so a line that spells out such a cast is left alone. The
experiment casts the wide operand instead, and carries the narrow type forward. Sums are still taken wide, and
a result that has a wide argument's shape, as a gradient does, keeps its type.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile

from xlab.advice.finding import Finding
from xlab.advice.program import Program, Suspect, name_of
from xlab.analysis.flops import TRANSCENDENTAL
from xlab.hlo import ops
from xlab.hlo.editor import Editor
from xlab.hlo.module import Computation, Instruction
from xlab.hlo.shapes import Shape
from xlab.hlo.source import Frame, is_installed
from xlab.hlo.types import ElementType
from xlab.record.lookup import lookup
from xlab.record.wording import plural

_MOVES = (ops.Broadcast, ops.Reshape, ops.Transpose, ops.Slice, ops.Reverse, ops.Gather, ops.DynamicSlice)
_JOINS = (ops.Elementwise, ops.Compare, ops.Concatenate, ops.Pad, ops.Dot, ops.Convolution)
#: On an H100, XLA's bf16 kernels kept up with memory for one transcendental and about so many ops an element.
_MOST_OPS = 12


def suspects(program: Program) -> Iterator[Suspect]:
    promoted = {
        each.id: (home, found)
        for home, each in program.instructions()
        if (found := _promoted(home, each, program.spelling["wide_cast"]))
    }
    covered: set[int] = set()
    for line in program.by_line(each for _, each in program.instructions() if each.id in promoted):
        if not (seeds := [each for each in line if each.id not in covered]):
            continue
        at = max(seeds, key=lambda each: each.array.elements)
        home, (narrow, wide) = promoted[at.id]
        types = narrow.array.element_type, wide.array.element_type
        region = _region(program, {each.id for each in seeds}, types[1])
        covered.update(each.id for each in region)
        yield program.suspect(
            _draft(program, home, at, narrow, wide, region), partial(_narrow, region, *types)
        )


def _draft(
    program: Program,
    home: Computation,
    at: Instruction,
    narrow: Instruction,
    wide: Instruction,
    region: list[Instruction],
) -> Finding:
    small, large, culprit = narrow.array.element_type, wide.array.element_type, _origin(home, wide)
    is_argument = home is program.source.entry and culprit.opcode == "parameter"
    met = {
        _origin(home, x).id for each in region if each.id in home.instructions for x in home.operands(each)
    }
    others = [
        each
        for each in program.source.entry.parameters
        if each.id in met - {culprit.id} and each.shape.leaves[0].element_type is large
    ]
    cast = "cast" if culprit.array.rank else "cast_scalar"
    change = program.spell(cast, wide=culprit.shape, dtype=small.dtype.name)
    if others:
        count = plural(len(others), f"other {large} argument")
        change += " " + program.spell("cast_others", count=count, dtype=small.dtype.name)
    if any(map(_is_layer, takewhile(lambda x: is_installed(x.file), at.metadata.stack))):
        change = program.spell("cast_layer", wide=large, dtype=small.dtype.name)
    products = sum(isinstance(each.op, ops.Dot | ops.Convolution) for each in region)
    return Finding(
        kind="promotion",
        title=f"{small} is silently promoted to {large}",
        place=program.place(at),
        problem=f"A {narrow.shape} meets {f'{name_of(culprit)}, ' * is_argument}an {culprit.shape}, so the "
        f"{at.opcode} and what follows from it are computed in {large}"
        + (f", including {plural(products, 'matrix product')}." if products else "."),
        change=change + " The results will round differently.",
        cost_us=program.cost_of(region),
        xla_outlook="it keeps the same types",
        xla_doubt="its kernel is bound by arithmetic, which stays as wide" * _is_arithmetic(program, region),
    )


def _is_arithmetic(program: Program, region: list[Instruction]) -> bool:
    """Whether XLA, whose functions are more precise than xlab's, would take as long on fewer bytes."""
    if any(isinstance(each.op, ops.Dot | ops.Convolution) for each in region):
        return False
    frames, table = {each.metadata.user_frame for each in region}, lookup(program.record.final)
    kernels = ((us, table.members(kernel.instruction)) for kernel, us in program.times.items())
    concerned = [(us, own) for us, own in kernels if any(x.metadata.user_frame in frames for x in own)]
    members = max(concerned, key=lambda each: each[0], default=(0, []))[1]
    computed = [x for x in members if isinstance(x.op, ops.Elementwise)]
    largest = max((each.array.elements for each in computed), default=0)
    opcodes = [each.opcode for each in computed if each.array.elements == largest]
    return (
        len(opcodes) > _MOST_OPS or sum(each in TRANSCENDENTAL for each in opcodes) > 1 or "power" in opcodes
    )


def _is_layer(frame: Frame) -> bool:
    """Whether this is a library's layer, whose code the user cannot put a cast into."""
    return frame.function.endswith(("__call__", "forward"))


def _promoted(
    home: Computation, instruction: Instruction, wide_cast: str
) -> tuple[Instruction, Instruction] | None:
    """The narrow array that this op promotes, and the wide operand that makes it do so."""
    frame = instruction.metadata.user_frame
    if not isinstance(instruction.op, _JOINS) or isinstance(instruction.op, ops.Compare) or frame is None:
        return None
    if "highest" in getattr(instruction.op, "precision", ()) or re.search(wide_cast, frame.code):
        return None
    narrow, wide = [], []
    for operand in (x for x in home.operands(instruction) if x.array.element_type.is_float):
        origin = _origin(home, operand)
        if isinstance(origin.op, ops.Convert) and origin.metadata.user_frame == frame:
            origin = home[origin.operands[0]]
        type = origin.array.element_type
        if type.is_float and type.bits < operand.array.element_type.bits:
            narrow.append(origin)
        elif type.is_float and type.bits < instruction.array.element_type.bits:  # A product of mixed types.
            narrow.append(operand)
        else:
            wide.append(operand)
    is_silent = wide and narrow and narrow[0].array.rank and narrow[0].array.element_type.bits >= 16
    return (narrow[0], wide[0]) if is_silent else None


def _origin(home: Computation, value: Instruction) -> Instruction:
    while isinstance(value.op, ops.Broadcast | ops.Reshape):
        value = home[value.operands[0]]
    return value


def _region(program: Program, seeds: set[int], wide: ElementType) -> list[Instruction]:
    """What would be narrow if the seeds were."""
    region: dict[int, Instruction] = {}
    for _, each in program.instructions():
        is_wide = isinstance(each.shape, Shape) and each.shape.element_type is wide
        follows = isinstance(each.op, (*_MOVES, *_JOINS, ops.Reduce)) and not region.keys().isdisjoint(
            each.operands
        )
        if each.id in seeds or (follows and is_wide):
            region[each.id] = each
    return list(region.values())


def _narrow(region: list[Instruction], narrow: ElementType, wide: ElementType, editor: Editor) -> None:
    twins: dict[int, Instruction] = {}

    def twin(value: Instruction, user: Instruction) -> Instruction:
        if value.array.element_type is not wide:
            return value
        if value.id not in twins:
            source = editor.operands(value)[0] if value.operands else value
            if isinstance(value.op, ops.Broadcast | ops.Reshape):
                twins[value.id] = editor.add(value.op, [twin(source, user)], like=value)
            elif isinstance(value.op, ops.Convert) and source.array.element_type is narrow:
                twins[value.id] = source
            else:
                twins[value.id] = editor.add(ops.Convert(narrow), [value], like=user)
        return twins[value.id]

    def widened(value: Instruction) -> Instruction:
        return editor.add(ops.Convert(wide), [twins[value.id]], like=value)

    for each in region:
        op, operands = each.op, editor.operands(each)
        if isinstance(op, ops.Reduce):
            total = editor.add(op, [widened(x) if x.id in twins else x for x in operands], like=each)
            twins[each.id] = editor.add(ops.Convert(narrow), [total], like=each)
        else:
            op = replace(op, element_type=narrow) if isinstance(op, ops.Dot | ops.Convolution) else op
            twins[each.id] = editor.add(op, [twin(x, each) for x in operands], like=each)

    entry = editor.module.entry
    state = {each.shape for each in entry.parameters}
    inside = {each.id for each in region}
    outputs = [twins[x.id] if x.id in inside and x.shape not in state else x for x in entry.outputs]
    is_tuple = isinstance(entry.root.op, ops.Tuple)
    editor.set_root(editor.add(ops.Tuple(), outputs, like=entry.root) if is_tuple else outputs[0])
    editor.remove_if_dead(entry.root)
    for each in reversed(region):
        if each.id in editor and (editor.count_users(each) or editor.is_root(each)):
            editor.replace_uses(each, widened(each))
        editor.remove_if_dead(each)
