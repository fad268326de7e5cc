"""What forced a collective. xlab's partitioner logs that. XLA's only marks each with its op."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from xlab.hlo import ops
from xlab.hlo.editor import Event
from xlab.hlo.module import Instruction, Module
from xlab.hlo.sharding.annotations import CONSTRAINT, axis_sizes, mesh_of, target_of
from xlab.hlo.sharding.specs import read_spec, sharding_of
from xlab.record.lookup import lookup
from xlab.record.record import Record
from xlab.record.sharded import ShardedArray, argument_name, before_partitioning, mesh_module, sharded_array
from xlab.record.wording import listed, location, plural, sentence

#: A combined collective may stand for hundreds. The largest of each line is told, for so many lines.
_CAUSES_TOLD = 3


class Cause(NamedTuple):
    reason: str
    op: Instruction | None = None
    arrays: tuple[ShardedArray, ...] = ()


def logged_cause(record: Record, event: Event, events: Mapping[int, Event]) -> Cause:
    """`events` made the collectives, by id. A combined one goes by its largest part."""
    step = next(each for each in record.steps if each.name == "spmd-partitioning")
    made, whole = lookup(step.after), lookup(step.before)
    parts = sorted(
        (id for id in event.old if id in events and id in made), key=lambda x: -made[x].shape.bytes
    )
    by_line = {(events[id].rule, location(made[id].metadata.user_frame)): id for id in reversed(parts)}
    told = [events[id] for id in parts if id in by_line.values()][:_CAUSES_TOLD]
    reason = " ".join(sentence(str(each.reason)) for each in (event, *told))
    if untold := len(by_line) - len(told):
        reason += f" It also serves {plural(untold, 'other line')}."
    first = events[parts[0]] if parts else event
    if first.new[0] not in made or (origin := made[first.new[0]].origin) is None or origin not in whole:
        return Cause(reason)
    op, facts = whole[origin], first.reason.facts
    if "made" in facts:
        array, stages = op, {"As computed": facts["made"], "As wanted": facts["wanted"]}
    elif "given" in facts and facts["operand"] in whole.names:
        array = whole[whole.names[facts["operand"]]]
        stages = {"As it is": facts["given"], f"As the {kind_of(op)} needs it": facts["wanted"]}
        stages = stages if facts["given"] != facts["wanted"] else {"As it is": facts["given"]}
    else:
        return Cause(reason, op, _around(step.before, op))
    if (found := sharded_array(step.before, array)) is None:
        return Cause(reason, op)
    rank, axes = found.shape.rank, axis_sizes(mesh_module(record))
    arrays = (
        replace(found, name=x, sharding=sharding_of(read_spec(y), rank, axes)) for x, y in stages.items()
    )
    return Cause(reason, op, tuple(arrays))


def marked_cause(record: Record, collective: Instruction) -> Cause:
    module, mark = before_partitioning(record), collective.metadata
    if module is None or not mark.op_name:
        return Cause("It was not xlab's partitioner that put it there, and nothing records the cause.")
    marked = [each for each in module.instructions() if _is_marked(each, collective)]
    op = marked[-1] if marked else None  # The last of an op's parts gives its result.
    if op is not None and isinstance(op.op, ops.Parameter):
        what = f"the argument {argument_name(op)}"
    else:
        kind = kind_of(op) if op else mark.op_name.rpartition("/")[2]
        what = f"the {kind}" + f" at {location(mark.user_frame)}" * bool(mark.user_frame)
    told = f"XLA logs no cause, but it marks this as made for {what}."
    # One line may make several ops, as in a loop over layers, and the mark does not tell them apart.
    found = {_around(module, each) for each in marked if op and each.opcode == op.opcode}
    if len(found) != 1 or not (arrays := found.pop()):
        return Cause(told, op)
    mesh = mesh_of(mesh_module(record))
    spelled = [f"{x.name.lower()} is {x.shape}, {mesh.spell(x.sharding)}" for x in arrays]
    return Cause(f"{told} {sentence(listed(spelled))}", op, arrays)


def kind_of(op: Instruction) -> str:
    is_constraint = target_of(op) == CONSTRAINT or op.metadata.op_name.endswith("/sharding_constraint")
    return "argument" if op.opcode == "parameter" else "constraint" if is_constraint else op.opcode


def _is_marked(each: Instruction, collective: Instruction) -> bool:
    own, mark = each.metadata, collective.metadata
    has_array = any(leaf.rank for leaf in each.shape.leaves) or each.opcode in ("reduce", "dot")
    return has_array and own.op_name == mark.op_name and own.user_frame == mark.user_frame


def _around(module: Module, op: Instruction) -> tuple[ShardedArray, ...]:
    """An op's first operands, and its result."""
    operands = [each for each in lookup(module).home(op.id).operands(op) if each.shape.leaves[0].rank][:2]
    names = ["Its operand"] if len(operands) == 1 else ["Its first operand", "Its second operand"]
    named = [*zip(operands, names, strict=False), (op, "Its result" if op.operands else "The argument")]
    return tuple(found for each, name in named if (found := sharded_array(module, each, name)))
