"""What the Fusion view asks: the moves to replay, the verdict on an edge, and where the bytes go."""

from typing import Any

from xlab.analysis.indexing import operand_map
from xlab.errors import InvalidInputError
from xlab.record.at_fusion import before_fusion
from xlab.record.decisions import Candidate, Decision
from xlab.record.edges import Edge, kernel_edges
from xlab.record.logged import DumpedKernel, LoggedDecision
from xlab.record.lookup import lookup
from xlab.record.places import place_of
from xlab.record.record import Record
from xlab.record.why import Why, describe_move, move_number, why_between
from xlab.record.wording import dotted, floored, format_bytes, format_count, format_time, location
from xlab.views.costs.by_line import written_by_line
from xlab.views.source import briefly, code, place_in, source_line
from xlab.views.subject import Subject

_ROWS_LISTED = 100
#: An edge that stayed for one of these reasons is legal to fuse. Any other would be refused again.
_CHOICES = ("not_faster", "split_on_request")


def moves(subject: Subject) -> list[dict[str, Any]]:
    names = before_fusion(subject.record).names
    return [
        {
            "text": describe_move(each),
            "short": _short(each),
            "gain": _gain(each),
            "times": _times(each, subject.record),
            "ids": [names[name] for name in (each.producer, *each.consumers) if name in names]
            + [group.number for group in each.after if isinstance(each, LoggedDecision)],
            "dissolves": [group.number for group in each.before],
            "forms": [(group.number, group.members) for group in each.after],
            "queue": [(_short(waiting), format_time(waiting.saved_us)) for waiting in each.queue],
        }
        for each in subject.record.decisions
        if each.fused
    ]


def _gain(move: Decision) -> str:
    if isinstance(move, LoggedDecision) and move.inferred:
        return "inferred"
    return "" if move.saved_us is None else format_time(move.saved_us)


def _short(move: Decision | Candidate) -> str:
    sign = {"copy": "→", "merge": "⇉", "siblings": "+"}[move.move]
    more = f" +{len(move.consumers) - 1}" if len(move.consumers) > 1 else ""
    return f"{move.producer} {sign} {''.join(move.consumers[:1])}{more}"


def _times(move: Decision, record: Record) -> str:
    if move.unfused_us is None or move.fused_us is None:
        summed = f"{record.compiler}'s logged adjustments add up to {format_time(move.saved_us or 0)} saved."
        return "" if move.saved_us is None else summed
    apart, together = format_time(move.unfused_us), format_time(move.fused_us)
    return f"{record.compiler} predicted {apart} apart, {together} together."


def edge(subject: Subject, value: int, reader: int, within: int | None = None) -> dict[str, Any]:
    record = subject.record
    first, second = record.lineage.instruction(value), record.lineage.instruction(reader)
    table = lookup(record.lineage.snapshot(record.lineage.last_snapshot(reader)))
    facts = [("array", f"{first.shape}, {format_bytes(first.shape.bytes)}")]
    for number, operand in enumerate(table[reader].operands):
        if table.source(operand).id == value and (
            found := operand_map(table.home(reader), table[reader], number)
        ):
            facts.append(("indexing", str(found)))
    answer: dict[str, Any] = {
        "headline": f"{second.name} reads {first.name}.",
        "reason": "",
        "remedy": "",
        "blocker": None,
        "move": None,
        "edit": None,
        "facts": facts,
        "source": source_line(place_in(table, first) if value in table else place_of(first.metadata)),
    }
    if subject.is_fragment:
        return answer
    fusion = None if within is None else record.lineage.instruction(within)
    try:
        verdict = why_between(record, first, second, fusion)
    except InvalidInputError:
        return answer | {
            "reason": "This edge was copied before fusion ran. Ask about a copy, in a later step."
        }
    names = before_fusion(record).names
    flip = ["split" if verdict.fused else "fuse", verdict.producer, verdict.consumer]
    is_choice = verdict.decision is not None and (verdict.fused or verdict.rule in _CHOICES)
    can_flip = subject.what_if is not None and is_choice
    return answer | {
        "headline": verdict.headline,
        "reason": verdict.reason,
        "remedy": verdict.remedy,
        "facts": _verdict_facts(record, verdict) + facts,
        "blocker": verdict.blocker and {"id": names[verdict.blocker], "name": verdict.blocker},
        "move": move_number(record, verdict.turning_point or verdict.decision),
        "edit": flip if can_flip else None,
    }


def _verdict_facts(record: Record, verdict: Why) -> list[tuple[str, str]]:
    facts = []
    if verdict.decision:
        facts.append((f"{record.compiler}'s {'move' if verdict.fused else 'rule'}", verdict.rule))
    if verdict.limit is not None and verdict.actual is not None and verdict.actual != verdict.fused_us:
        facts.append(("limit", f"{format_count(verdict.limit)}, against {format_count(verdict.actual)} here"))
    if verdict.unfused_us is not None and verdict.fused_us is not None:
        fused = floored(format_time(verdict.fused_us), verdict.rule == "too_wide")
        facts.append(("predicted", f"{format_time(verdict.unfused_us)} apart, {fused} fused"))
    if verdict.bytes:
        facts.append(("edge costs", f"{format_bytes(verdict.bytes)} written and read in a run"))
    return facts


def traffic(subject: Subject) -> dict[str, Any]:
    record = subject.record
    costliest = sorted(kernel_edges(record), key=_cost, reverse=True)[:_ROWS_LISTED]
    edges = [_edge_row(record, each, most=_cost(costliest[0])) for each in costliest]
    written = written_by_line(record)[:_ROWS_LISTED]
    lines = [
        {
            "label": location(each.frame) or "no source line",
            "code": code(each.frame),
            "bytes": format_bytes(each.bytes),
            "share": each.bytes / max(written[0].bytes, 1),
            "ids": [value.id for value in each.values],
        }
        for each in written
    ]
    return {"edges": edges, "lines": lines}


def _cost(edge: Edge) -> float:
    """Its bytes. Between XLA's kernels that were timed, those bytes' share of the two kernels' time."""
    ends = edge.producer, edge.consumer
    if not isinstance(edge.producer, DumpedKernel) or edge.producer.time is None:
        return edge.bytes
    return edge.bytes * sum(x.weight for x in ends) / max(sum(x.plan.work.bytes_moved for x in ends), 1)


def _edge_row(record: Record, edge: Edge, most: float) -> dict[str, Any]:
    reader, outer = edge.readers[0], edge.consumer.instruction
    # XLA's users know a kernel's name, and not those inside it.
    writer = edge.value if record.compiler == "xlab" else edge.producer
    line = briefly(place_in(lookup(record.final), edge.value))
    return {
        "value": edge.value.id,
        "reader": reader.id,
        "within": None if reader is outer else outer.id,
        "label": f"{writer.name} → {outer.name}",
        "rule": dotted(why_between(record, edge.value, outer).rule, line),
        "bytes": format_bytes(edge.bytes),
        "share": _cost(edge) / (most or 1),
    }
