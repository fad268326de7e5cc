"""One device's kernels and collectives side by side, as fractions of a run.

xlab's are laid out by their predicted times. XLA's have none, so they are laid out in the order of its
schedule, a launch to a slot. That still shows which kernels may run during a collective.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from xlab.hlo.module import Instruction
from xlab.record.collectives import explained_collectives
from xlab.record.edges import trip_counts
from xlab.record.lookup import lookup
from xlab.record.record import Record
from xlab.record.timeline import timeline
from xlab.record.wording import format_time, plural


@dataclass(frozen=True)
class Bar:
    """`exposed` is the part of a collective, at its end, that no kernel runs beside."""

    id: int
    name: str
    is_collective: bool
    start: float
    end: float
    exposed: float
    tip: str


@dataclass(frozen=True)
class Lanes:
    """`loops` stand for the trips after the first. `total_us` is None where the bars are not to scale."""

    caption: str
    bars: list[Bar]
    loops: list[tuple[float, float, str]]
    total_us: float | None


def lanes(record: Record) -> Lanes:
    if not any(each.stream == "communication" for each in timeline(record)) and explained_collectives(record):
        return _in_order(record)
    spans, total = timeline(record), 0.0
    if spans:
        total = max(record.estimate(record.final).predicted_us, *(each.end_us for each in spans))
    bars = []
    for each in spans if total else ():
        is_collective = each.stream == "communication"
        tip = format_time(each.end_us - each.start_us)
        tip += f", of which {format_time(each.exposed_us)} is exposed" * is_collective
        tip += f"; the first of {each.launches:,} launches" * (each.launches > 1)
        start, end, exposed = (x / total for x in (each.start_us, each.end_us, each.exposed_us))
        bars.append(Bar(each.id, each.name, is_collective, start, end, exposed, tip))
    loops = list(_later_trips(bars, [each.launches for each in spans]))
    return Lanes(f"One run on one device, as predicted for {record.target}", bars, loops, total)


def _later_trips(bars: list[Bar], launches: list[int]) -> Iterator[tuple[float, float, str]]:
    """The gaps that follow a loop's first trip."""
    reached = 0.0
    for number, (each, count) in enumerate(zip(bars, launches, strict=False)):
        reached = max(reached, each.end)
        following = bars[number + 1].start if number + 1 < len(bars) else 1.0
        if count > 1 and following - reached > 1e-6:
            yield reached, following, f"the rest of {plural(count, 'trip')}"


def _in_order(record: Record) -> Lanes:
    table, trips = lookup(record.final), trip_counts(record.final)
    kernels = {each.instruction.id for each in record.launched}
    collectives = {each.id: each for each in explained_collectives(record)}

    def launched(name: str) -> Iterator[Instruction]:
        for each in record.final.computations[name]:
            yield each
            if each.id not in kernels and each.id not in collectives:
                yield from (x for callee in each.op.calls if callee in trips for x in launched(callee))

    # By id, the slot where each begins and ends, and the kernels that were launched by then.
    begun: dict[int, tuple[int, int]] = {}
    ended: dict[int, tuple[int, int]] = {}
    slot = computed = 0
    for each in launched(record.final.entry_name):
        if each.id in collectives or (each.id in kernels and not each.opcode.endswith("-done")):
            begun[each.id] = slot, computed
            slot, computed = slot + 1, computed + (each.id not in collectives)
            ended[each.id] = slot, computed
        elif each.opcode.endswith("-done") and (id := table.writer(each.id).id) in collectives:
            ended[id] = slot, computed
    bars = []
    for id, (first, before) in begun.items():
        start, end, beside = first / slot, ended[id][0] / slot, ended[id][1] - before
        if id in collectives:
            tip = f"{plural(beside, 'kernel')} may run beside it" if beside else "no kernel runs beside it"
            bars.append(
                Bar(id, collectives[id].producer, True, start, end, 0 if beside else end - start, tip)
            )
        else:
            bars.append(Bar(id, table[id].name, False, start, end, 0, ""))
    return Lanes("One device's launches in the order of the schedule, not to scale", bars, [], None)
