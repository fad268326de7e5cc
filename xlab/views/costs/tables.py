"""The data behind each chart and list, as rows that `pandas.DataFrame` takes."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from xlab.record.collectives import explained_collectives
from xlab.record.edges import kernel_edges, trip_counts
from xlab.record.lookup import lookup
from xlab.record.places import Place
from xlab.record.why import why_between
from xlab.record.wording import location
from xlab.views.costs.by_place import lines, scopes
from xlab.views.kernels.autotuning import autotuning
from xlab.views.kernels.figures import flops
from xlab.views.metrics import metrics
from xlab.views.source import place_in
from xlab.views.subject import Subject

Rows = list[dict[str, Any]]


def steps(subject: Subject) -> Rows:
    """The input, then the module after each step that changed it. `step` indexes `History.steps`."""
    record = subject.record
    rows = [{"step": None, "name": "input", "pipeline": "", **asdict(metrics(record, record.module))}]
    return rows + [
        {
            "step": number,
            "name": each.name,
            "pipeline": "/".join(each.path),
            **asdict(metrics(record, each.after)),
        }
        for number, each in enumerate(record.steps)
        if each.changed
    ]


def kernels(subject: Subject) -> Rows:
    """One launch of each kernel. `launches` counts the trips of the loops around it, where they are known.

    `recorded` says that the measurement was read from a file, and `at_least` that flops, bytes and the
    prediction are floors.
    """
    record, profile = subject.record, subject.last_profile()
    measured = {each.name: each for each in profile or ()}
    table, trips = lookup(record.final), trip_counts(record.final)
    return [
        {
            "kernel": each.name,
            "emitter": each.emitter,
            **_place_columns(place_in(table, each.instruction)),
            "launches": trips.get(each.computation, 1),
            "flops": flops(each),
            "bytes": each.plan.work.bytes_moved,
            "predicted_us": each.predicted_us,
            "at_least": each.at_least,
            "assumes": each.plan.assumes,
            "predicted_for": None if each.predicted_us is None else record.target,
            "measured_us": measured[each.name].measured_us if profile else None,
            "measured_on": profile.card if profile else None,
            "recorded": profile.recorded if profile else None,
        }
        for each in record.kernels
    ]


def _place_columns(place: Place) -> dict[str, str]:
    return {"source": location(place.frame), "scope": "/".join(place.scope)}


def edges(subject: Subject) -> Rows:
    """The edges between kernels, costliest first."""
    record, table = subject.record, lookup(subject.record.final)
    verdicts = (
        (each, why_between(record, each.value, each.consumer.instruction)) for each in kernel_edges(record)
    )
    rows = [
        {
            "producer": each.producer.name,
            "consumer": each.consumer.name,
            "value": each.value.name,
            "shape": str(each.value.shape),
            "bytes": each.bytes,
            **_place_columns(place_in(table, each.value)),
            "rule": verdict.rule,
            "reason": verdict.reason,
        }
        for each, verdict in verdicts
    ]
    return sorted(rows, key=lambda row: -row["bytes"])


def collectives(subject: Subject) -> Rows:
    """`bytes` are the result's, on one device, for one launch. So are the times, which are uncalibrated."""
    return [
        {
            "collective": each.producer,
            "kind": each.kind,
            "bytes": each.bytes,
            "launches": each.launches,
            "axes": each.axes,
            "source": each.source,
            "predicted_us": each.predicted_us,
            "exposed_us": each.exposed_us,
            "rule": each.rule,
            "reason": each.reason,
        }
        for each in explained_collectives(subject.record)
    ]


def decisions(subject: Subject) -> Rows:
    return [
        {
            "move": each.move,
            "producer": each.producer,
            "consumers": each.consumers,
            "fused": each.fused,
            "forced": each.forced,
            "rule": each.refusal.rule if each.refusal else None,
            "unfused_us": each.unfused_us,
            "fused_us": each.fused_us,
        }
        for each in subject.record.decisions
    ]


def memory(subject: Subject) -> Rows:
    """The bytes in use at each position of the schedule."""
    if (buffers := subject.record.buffers) is None:
        return []
    table = lookup(subject.record.final)
    return [
        {"position": position, "instruction": table[id].name, "live_bytes": live}
        for position, (id, live) in enumerate(zip(buffers.schedule, buffers.live_bytes, strict=True))
    ]


def buffers(subject: Subject) -> Rows:
    if (assignment := subject.record.buffers) is None:
        return []
    peak = assignment.peak_position
    return [row | {"at_peak": row["start"] <= peak <= row["end"]} for row in assignment.rows()]


TABLES: Mapping[str, Callable[[Subject], Rows]] = {
    each.__name__: each
    for each in (steps, kernels, edges, lines, scopes, decisions, memory, buffers, collectives, autotuning)
}
