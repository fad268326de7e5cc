"""What the detail pane and the search box ask about instructions."""

from collections.abc import Sequence
from typing import Any

from xlab.analysis.cost import instruction_cost
from xlab.analysis.sharding import is_partitioned
from xlab.errors import UnsupportedError
from xlab.hlo.module import Instruction, Module
from xlab.hlo.ops import Opaque
from xlab.hlo.printer import print_instruction
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.annotations import annotations_of, mesh_of
from xlab.record.collectives import why_collective
from xlab.record.lineage import Moment
from xlab.record.lookup import lookup
from xlab.record.record import Record
from xlab.record.sharded import ShardedArray, sharded_array
from xlab.record.wording import floored, format_bytes, format_count, listed, location
from xlab.views.graphs.graph import shorten
from xlab.views.kernels.facts import predicted
from xlab.views.kernels.figures import flop_facts, repeat_facts
from xlab.views.mesh.pieces import described
from xlab.views.source import place_in, source_line
from xlab.views.subject import Subject

_LONGEST_LINE = 600


def instruction(subject: Subject, id: int, snapshot: int | None = None) -> dict[str, Any]:
    """An instruction as it is in a snapshot; by default, or if it is not there, as it last was."""
    record = subject.record
    if snapshot is None or id not in lookup(record.lineage.snapshot(snapshot)):
        snapshot = record.lineage.last_snapshot(id)
    module = record.lineage.snapshot(snapshot)
    table = lookup(module)
    own = table[id]
    launched = lookup(record.final).outermost(id).id if id in lookup(record.final) else None
    kernel = next((each for each in record.kernels if each.instruction.id == launched), None)
    if kernel is not None and launched == id:
        time = ("predicted", f"{predicted(subject, kernel)} ({kernel.emitter})")
        moved = ("accesses", floored(format_bytes(kernel.plan.work.bytes_moved), kernel.at_least))
        facts = [time, *repeat_facts(kernel), *_array_facts(own), *flop_facts(kernel), moved]
    else:
        facts = [*_array_facts(own), *_cost_facts(module, own)]
    facts += _sharding_facts(record, module, own)
    if own.metadata.op_name:
        facts.append(("op name", own.metadata.op_name))
    return {
        "name": own.name,
        "opcode": own.opcode,
        "text": shorten(print_instruction(table.home(id), own, elide_above=16), _LONGEST_LINE),
        "facts": facts,
        "source": source_line(place_in(table, own)),
        "arrays": [described(record, each) for each in _sharded_arrays(record, module, own)],
        "kernel": kernel and {"id": launched, "name": kernel.name},
    }


def _array_facts(own: Instruction) -> list[tuple[str, str]]:
    shape = own.shape
    facts = [("shape", f"{shorten(str(shape), 120)}, {format_bytes(shape.bytes)}")]
    if isinstance(shape, Shape) and shape.rank:
        order = shape.layout.minor_to_major if shape.layout else tuple(reversed(range(shape.rank)))
        facts.append(("layout", f"{{{','.join(map(str, order))}}}" + ("" if shape.layout else ", row-major")))
    return facts


def _sharding_facts(record: Record, module: Module, own: Instruction) -> list[tuple[str, str]]:
    if found := why_collective(record, own.name):
        price = [("links", "at their published rates (uncalibrated)")] * (found.predicted_us is not None)
        return [
            *price,
            *([("mesh axes", ", ".join(found.axes))] if found.axes else []),
            ("why", found.reason),
        ]
    if not isinstance(own.shape, Shape) or "sharding" not in dict(own.attributes):
        return []
    try:
        (stated,) = annotations_of(module, own) or (None,)
    except UnsupportedError:
        return []
    if stated is None:
        return []
    is_inherited = stated.origin not in ("", own.name)
    return [("sharding", mesh_of(module).spell(stated.sharding) + f", from {stated.origin}" * is_inherited)]


def _sharded_arrays(record: Record, module: Module, own: Instruction) -> Sequence[ShardedArray]:
    """Those to draw on the mesh. In a partitioned module, shapes are those of pieces already."""
    if found := why_collective(record, own.name):
        return found.arrays
    array = sharded_array(module, own)
    return [array] if array and array.shape.rank and not is_partitioned(module) else []


def _cost_facts(module: Module, own: Instruction) -> list[tuple[str, str]]:
    table = lookup(module)
    cost = instruction_cost(module, table.home(own.id), own)
    is_hidden = cost.is_lower_bound or isinstance(own.op, Opaque)
    alone = ", if it were not fused" if table.fusion_of(own.id) else ""
    facts = [
        (name, floored(format_count(cost[name]), cost.is_lower_bound))
        for name in ("flops", "transcendentals")
        if cost[name]
    ]
    return [*facts, ("accesses", floored(format_bytes(int(cost["bytes accessed"])), is_hidden) + alone)]


def story(subject: Subject, id: int) -> list[dict[str, Any]]:
    """What an instruction came from and what it became, one line for each thing that happened."""
    record = subject.record
    moments = [each for each in record.lineage.story(id) if each.fate.kind != "rewired"]
    lines = [
        {
            "snapshot": each.step + 1,
            "id": each.id,
            "step": record.steps[each.step].name,
            "text": _tell(record, each),
            "isLast": each.fate.kind in ("removed", "replaced"),
        }
        for each in moments
    ]
    given = lookup(record.module)
    firsts = [id] if id in given else record.lineage.backward(id, 0)[:1]
    start = [
        {
            "snapshot": 0,
            "id": first,
            "step": "input",
            "text": f"has {given[first].name}",
            "isLast": False,
        }
        for first in firsts
    ]
    return start + lines


def _tell(record: Record, moment: Moment) -> str:
    fate, known = moment.fate, record.lineage.instructions
    name = known[moment.id].name
    others = listed([known[id].name for id in fate.others])
    after = lookup(record.steps[moment.step].after)
    if fate.kind == "moved":
        return f"{name} moves into {(after.fusion_of(moment.id) or after.home(moment.id)).name}"
    if fate.kind == "rewritten":
        told = f"{name} is rewritten as {after[moment.id].opcode}"
    elif fate.kind == "added":
        told = f"{name} is made from {others}" if others else f"{name} is added"
    else:
        told = f"{name} is replaced by {others}" if others else f"{name} is removed"
    return told + (f" ({fate.rule})" if fate.rule else "")


def catalogue(subject: Subject) -> list[tuple[int, str, str, str, str]]:
    """Every instruction of any step, for the search box. Those of the final module come first."""
    record = subject.record
    final = lookup(record.final)

    def is_wall(each: Instruction) -> bool:
        if each.id not in final:
            return False
        return final.is_wall(each) or (each.opcode == "parameter" and final.fusion_of(each.id) is not None)

    rows = [
        (each.id, each.name, each.opcode, shorten(str(each.shape)), location(each.metadata.user_frame))
        for each in record.lineage.instructions.values()
        if not is_wall(each)
    ]
    return sorted(rows, key=lambda row: (row[0] not in final, row[3].endswith("[]")))
