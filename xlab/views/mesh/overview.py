"""What the Mesh view asks."""

from dataclasses import asdict
from typing import Any

from xlab.analysis.sharding import has_shard_map, is_partitioned
from xlab.errors import InvalidInputError
from xlab.hlo.sharding.annotations import axis_sizes, mesh_of
from xlab.hlo.sharding.specs import spec_of
from xlab.record.collective_causes import kind_of
from xlab.record.collectives import WhyCollective, explained_collectives
from xlab.record.places import places
from xlab.record.record import Record
from xlab.record.sharded import argument_name, arguments_and_results, before_partitioning, mesh_module
from xlab.record.wording import format_bytes, format_time
from xlab.views.mesh.lanes import Lanes, lanes
from xlab.views.mesh.pieces import described
from xlab.views.source import code
from xlab.views.subject import Subject


def mesh(subject: Subject) -> dict[str, Any]:
    record = subject.record
    if not is_partitioned(record.final):
        raise InvalidInputError("This program is not partitioned among devices, so it has no mesh to show.")
    module, drawn = mesh_module(record), lanes(record)
    found = sorted(explained_collectives(record), key=lambda each: -each.cost)
    arrays = sorted(arguments_and_results(record), key=lambda each: -each.piece.bytes)
    return {
        "axes": list(axis_sizes(module).items()),
        "isFixed": has_shard_map(record.module) or before_partitioning(record) is None,
        "figures": figures(found, drawn),
        "lanes": asdict(drawn),
        "collectives": [_row(record, each, found[0].cost or 1) for each in found],
        "arrays": [
            {
                "name": each.name,
                "bytes": format_bytes(each.piece.bytes),
                "share": each.piece.bytes / (arrays[0].piece.bytes or 1),
                "spec": spec_of(each.sharding, mesh_of(module)),
                "arrays": [described(record, each)],
            }
            for each in arrays
        ],
    }


def figures(found: list[WhyCollective], drawn: Lanes) -> list[tuple[str, str]]:
    moved = ("bytes in collectives", format_bytes(sum(each.bytes * each.launches for each in found)))
    if not drawn.total_us:
        return [moved]
    exposed = sum((each.exposed_us or 0) * each.launches for each in found)
    return [
        ("compute", format_time(max(drawn.total_us - exposed, 0))),
        ("communication", format_time(sum(each.cost for each in found))),
        ("exposed", f"{format_time(exposed)}, {exposed / drawn.total_us:.0%} of the run"),
        moved,
    ]


def _row(record: Record, each: WhyCollective, most: float) -> dict[str, Any]:
    """Its figures are over one run."""
    times = (
        None if us is None else format_time(us * each.launches) for us in (each.predicted_us, each.exposed_us)
    )
    return {
        "id": each.id,
        "name": each.producer,
        "kind": each.kind,
        "axes": ", ".join(each.axes or ()),
        "bytes": f"{each.launches:,} × " * (each.launches != 1) + format_bytes(each.bytes),
        **dict(zip(("time", "exposed"), times, strict=True)),
        "share": each.cost / most,
        "cause": _cause(each),
        "source": each.source,
        "code": code(places(record.final)[each.id].frame),
        "headline": each.headline,
        "reason": each.reason,
        "arrays": [described(record, x) for x in each.arrays],
    }


def _cause(each: WhyCollective) -> str:
    op = each.forced_by
    if op and op.opcode == "parameter":
        return f"argument {argument_name(op)}"
    kind = kind_of(op) if op else "shard_map" * (each.rule == "shard_map")
    return " at ".join(filter(None, (kind, each.source)))
