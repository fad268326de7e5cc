"""A large replicated array: several devices hold all of it, or each computes all of it.

An argument is split along the mesh axes that it leaves unused, and so is the result that is its next version.
An array that the program computes gets a constraint. Either may buy memory with collectives, so the
experiment must save time, or else memory that is worth the time.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from xlab.advice.finding import Finding
from xlab.advice.program import Program, Suspect, memory_of
from xlab.analysis.sharding import has_shard_map
from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.sharding.annotations import CONSTRAINT, mesh_of, target_of
from xlab.hlo.sharding.mesh import Mesh, Sharding, count, other_axes
from xlab.hlo.sharding.specs import Spec, spec_of, spell
from xlab.passes.sharding.editing import constrained, resharded
from xlab.record.attribution import grouped
from xlab.record.places import places
from xlab.record.sharded import ShardedArray, argument_name, before_partitioning, result_names, sharded_array
from xlab.record.wording import format_bytes

#: What is replicated must be so many bytes on a device, and this share of its memory. So must the saving be.
_LEAST_BYTES, _LEAST_SHARE = 16 << 20, 0.1
#: Less memory than this is worth no larger a share of the time than it is of the memory.
_WORTH_ANY_TIME = 1 << 30
_MOST_LINES = 2
_FREE = (ops.Parameter, ops.Constant, ops.Broadcast, ops.Iota, ops.Reshape, ops.GetTupleElement)


def suspects(program: Program) -> Iterator[Suspect]:
    if (module := before_partitioning(program.record)) is None:
        return
    least = max(_LEAST_BYTES, _LEAST_SHARE * memory_of(program.record))
    yield from _of_arguments(program, module, least)
    if not has_shard_map(program.record.module):  # Its body's arrays are pieces, and only look replicated.
        yield from _of_computed(program, module, least)


def _of_arguments(program: Program, module: Module, least: float) -> Iterator[Suspect]:
    mesh, entry = mesh_of(module), module.entry
    arrays = {
        x: found for x in module.passed_parameters if (found := sharded_array(module, x, argument_name(x)))
    }
    specs = {x: spec for x, array in arrays.items() if (spec := _split_further(array, mesh))}
    results = entry.outputs
    updated = {name: _last_version(entry, x) for name, x in zip(result_names(module), results, strict=False)}
    for tree, own in grouped(specs, lambda each: re.split(r"[\[.]", arrays[each].name)[0]).items():
        if (size := sum(arrays[each].piece.bytes for each in own)) < least:
            continue
        first = max(own, key=lambda each: arrays[each].piece.bytes)
        largest, rest = arrays[first], len(own) - 1
        shardings: dict[int | str, Spec] = {entry.parameters.index(each): specs[each] for each in own}
        shardings |= {name: specs[old] for name, old in updated.items() if old in own}
        change = f"Give `{largest.name}` the sharding `{spell(specs[first])}`"
        change += f", and split the rest of `{tree}` likewise" * bool(rest)
        draft = Finding(
            kind="replicated",
            title="A large argument is replicated",
            place=places(module)[first.id],
            problem=f"`{largest.name}`, {largest.shape}, {_copies(largest, mesh)}"
            + f" With {rest} more of `{tree}`, that is {format_bytes(size)} on each device." * bool(rest),
            change=change + "." + " Ask for the same in `out_shardings`." * (len(shardings) > len(own)),
        )
        yield _suspect(program, draft, size, partial(resharded, shardings=shardings, mesh=None))


def _of_computed(program: Program, module: Module, least: float) -> Iterator[Suspect]:
    """Only what is made of replicated arrays. The total of partial results is replicated on purpose, and
    what follows from a large replicated argument is that argument's finding."""
    mesh, found, following = mesh_of(module), {}, set[int]()
    for each in module.entry:
        if (array := sharded_array(module, each)) is None or array.sharding.axes:
            continue
        if not following.isdisjoint(each.operands) or (
            each.opcode == "parameter" and each.shape.bytes >= least
        ):
            following.add(each.id)
        elif each.shape.bytes >= least and not isinstance(each.op, _FREE) and target_of(each) != CONSTRAINT:
            operands = [sharded_array(module, x) for x in module.entry.operands(each)]
            if all(x and not x.sharding.axes for x in operands):
                found[each] = array
    lines = [max(line, key=lambda each: each.shape.bytes) for line in program.by_line(found)]
    for each in sorted(lines, key=lambda each: -each.shape.bytes)[:_MOST_LINES]:
        ids = program.record.lineage.backward(each.id, 0)
        if len(ids) == 1 and (spec := _split_further(found[each], mesh)):
            draft = Finding(
                kind="replicated",
                title="Every device computes the same large array",
                place=places(module)[each.id],
                problem=f"This {each.opcode}'s result, {found[each].shape}, {_copies(found[each], mesh)}",
                change=f"Split it with `lax.with_sharding_constraint(x, {spell(spec)})`.",
            )
            yield _suspect(program, draft, each.shape.bytes, partial(constrained, specs={ids[0]: spec}))


def _suspect(program: Program, draft: Finding, size: int, edit: Callable[[Module], Module]) -> Suspect:
    needed, held = memory_of(program.record), program.target.memory_bytes
    draft = replace(draft, cost_us=size / program.target.bytes_per_us, is_urgent=needed > held)

    def test() -> Finding | None:
        if (found := program.experiment_on_whole(edit)) is None:
            return None
        is_urgent = draft.is_urgent and found.memory.after <= held
        share = found.memory.saved / needed
        is_worth_it = found.memory.saved >= _WORTH_ANY_TIME or -found.time.saved <= share * found.time.before
        if is_urgent or found.time.saves_time or (share >= _LEAST_SHARE and is_worth_it):
            return replace(draft, experiment=found, is_urgent=is_urgent)
        return None

    return Suspect(draft, test)


def _copies(array: ShardedArray, mesh: Mesh) -> str:
    unused, size = other_axes(array.sharding.axes, mesh.devices), format_bytes(array.piece.bytes)
    if not array.sharding.axes:
        return f"is replicated, so all {mesh.devices:,} devices hold the same {size}."
    along = ", ".join(map(repr, mesh.name_axes(unused)))
    return f"is replicated along {along}, so {count(unused):,} devices hold the same {size}."


def _split_further(array: ShardedArray, mesh: Mesh) -> Spec | None:
    """With the unused axes on its longest dimension that they divide."""
    unused, sizes = other_axes(array.sharding.axes, mesh.devices), array.piece.sizes
    fitting = [axis for axis, size in enumerate(sizes) if not size % count(unused)]
    if not unused or not fitting:
        return None
    dimensions = list(array.sharding.dimensions)
    dimensions[max(fitting, key=sizes.__getitem__)] += unused
    return spec_of(Sharding(tuple(dimensions)), mesh)


def _last_version(entry: Computation, result: Instruction) -> Instruction | None:
    """The nearest argument that a result is an elementwise function of."""
    reached, seen = [result], {result.id}
    for each in reached:
        if isinstance(each.op, ops.Parameter):
            return each if each.shape.without_layout() == result.shape.without_layout() else None
        if each.op.is_elementwise or target_of(each) == CONSTRAINT:
            reached += (x for x in entry.operands(each) if x.id not in seen)
            seen.update(each.operands)
    return None
