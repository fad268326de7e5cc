"""An accidental gather: a collective that is there only because one op cannot keep an array split.

Summing partial results, and gathering a weight that is stored split, are what a sharding is chosen for, so
they are not findings. Where the split came from an argument, the experiment moves it to another of that
argument's dimensions, or leaves it out. Otherwise the finding gives the cost alone.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from xlab.advice.finding import Finding
from xlab.advice.program import Program, Suspect
from xlab.hlo.module import Instruction, Module
from xlab.hlo.sharding.annotations import annotations_of, axis_sizes, mesh_of
from xlab.hlo.sharding.mesh import count
from xlab.hlo.sharding.specs import Spec, sharding_of, spec_of, spell
from xlab.passes.sharding.editing import resharded
from xlab.record.collective_causes import kind_of
from xlab.record.collectives import WhyCollective, explained_collectives
from xlab.record.lookup import lookup
from xlab.record.places import places
from xlab.record.record import Record
from xlab.record.sharded import argument_name, before_partitioning, sharded_array
from xlab.record.wording import format_bytes, plural

_ACCIDENTAL = ("needs_whole", "no_rule", "wide_halo", "control_flow")
_REMEDY = "To remove it, "
#: So many other dimensions of the argument are tried.
_MOST_MOVES = 2


def suspects(program: Program) -> Iterator[Suspect]:
    module = before_partitioning(program.record)
    for found in _by_line(program.record).values():
        largest = max(found, key=lambda each: each.bytes * each.launches)
        cause, _, remedy = largest.reason.partition(_REMEDY)
        forcing = kind_of(largest.forced_by) if largest.forced_by else "op"
        draft = Finding(
            kind="collective",
            title=f"An accidental {largest.kind}, for one {forcing}",
            place=places(program.record.final)[largest.id],
            problem=f"{cause}That takes {plural(len(found), 'collective')}, giving each device "
            f"{format_bytes(_bytes(found))}.",
            change=remedy[:1].upper() + remedy[1:],
            cost_us=sum(each.cost for each in found),
        )
        if module and (argument := _origin(module, largest)):
            yield Suspect(draft, partial(_test, program, draft, module, argument, largest))
        else:
            yield Suspect(draft)


def _by_line(record: Record) -> dict[str, list[WhyCollective]]:
    lines: dict[str, list[WhyCollective]] = {}
    for each in explained_collectives(record):
        if each.rule in _ACCIDENTAL:
            lines.setdefault(each.source, []).append(each)
    return lines


def _bytes(found: list[WhyCollective]) -> int:
    return sum(each.bytes * each.launches for each in found)


def _origin(module: Module, collective: WhyCollective) -> Instruction | None:
    """The argument from which the op's operand took its sharding."""
    op, table = collective.forced_by, lookup(module)
    stated = (x for id in (op.operands if op else ()) for x in annotations_of(module, table[id]) or ())
    origins = {each.origin for each in stated if each.sharding.axes}
    return next((each for each in module.passed_parameters if each.name in origins), None)


def _test(
    program: Program, draft: Finding, module: Module, argument: Instruction, collective: WhyCollective
) -> Finding:
    """The collective is there whether or not another sharding of the argument does better."""
    number, best = module.entry.parameters.index(argument), draft
    moved = _bytes(_by_line(program.record)[collective.source])
    for spec in _other_specs(module, argument, collective.axes or ()):
        found = program.experiment_on_whole(partial(resharded, shardings={number: spec}, mesh=None))
        if found is None or not found.time.saves_time or found.time.saved <= (best.saved_us or 0):
            continue
        if _bytes(_by_line(found.variant._record).get(collective.source, [])) < moved:
            change = f"Give `{argument_name(argument)}` the sharding `{spell(spec)}` where it is created."
            best = replace(draft, change=change, experiment=found)
    return best


def _other_specs(module: Module, argument: Instruction, axes: tuple[str, ...]) -> Iterator[Spec]:
    if (array := sharded_array(module, argument)) is None:
        return
    given = spec_of(array.sharding, mesh_of(module))
    moving = tuple(name for names in given for name in names if name in axes)
    without = tuple(tuple(name for name in names if name not in moving) for names in given)
    sizes = array.shape.sizes
    specs = (
        (*without[:axis], (*without[axis], *moving), *without[axis + 1 :])
        for axis in range(len(sizes))
        if without[axis] == given[axis]
    )

    def divides(spec: Spec) -> bool:
        split = sharding_of(spec, len(sizes), axis_sizes(module)).dimensions
        return not any(size % count(each) for size, each in zip(sizes, split, strict=True))

    if moving:
        yield from [*filter(divides, specs)][:_MOST_MOVES]
        yield without
