"""When each kernel and each collective is predicted to run, on one device. `streams.py` has the model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

from xlab.analysis.control_flow import CONTROL_FLOW, launching_computations
from xlab.hlo import ops
from xlab.hlo.module import Instruction
from xlab.record.record import Record
from xlab.record.streams import Streams, on_streams


@dataclass(frozen=True, slots=True, kw_only=True)
class Span:
    """The first launch of a kernel, or of a collective, which goes by its start.

    `exposed_us` is how much of that launch the compute stream waits for: none of a kernel's. A loop's body
    appears once, with its trips as `launches`, and what follows the loop begins after the last trip.
    """

    name: str
    id: int
    computation: str
    stream: Literal["compute", "communication"]
    start_us: float
    end_us: float
    exposed_us: float
    launches: int


_STREAMS: WeakKeyDictionary[Record, dict[str, Streams]] = WeakKeyDictionary()


def timeline(record: Record) -> tuple[Span, ...]:
    """One run, in order of beginning. A conditional takes its slowest branch. XLA's kernels have no spans."""
    if not (streams := _streams(record)):
        return ()
    module, kernels = record.final, {each.instruction.id: each for each in record.kernels}

    def spans(name: str, origin: float, launches: int) -> Iterator[Span]:
        for each in module.computations[name]:
            transfer = streams[name].transfers.get(each.id)
            start = origin + (transfer.start_us if transfer else streams[name].begun.get(each.id, 0))
            for callee, trips in entered(each, lambda callee: streams[callee].now).items():
                yield from spans(callee, start, launches * trips)
                start += streams[callee].now * trips
            if each.id in kernels:
                yield Span(
                    name=each.name,
                    id=each.id,
                    computation=name,
                    stream="communication" if transfer else "compute",
                    start_us=start,
                    end_us=start + kernels[each.id].predicted_us,
                    exposed_us=transfer.exposed_us if transfer else 0.0,
                    launches=launches,
                )

    return tuple(sorted(spans(module.entry_name, 0.0, 1), key=lambda each: each.start_us))


def exposed_times(record: Record) -> dict[int, float]:
    """What one launch of each collective adds to a run, by id."""
    return {id: x.exposed_us for each in _streams(record).values() for id, x in each.transfers.items()}


def _streams(record: Record) -> dict[str, Streams]:
    if record not in _STREAMS:
        found: dict[str, Streams] = {}
        times = {each.instruction.id: each.predicted_us for each in record.kernels}

        def time_of(each: Instruction) -> float:
            called = entered(each, lambda name: found[name].now)
            return times.get(each.id, 0.0) + sum(found[name].now * trips for name, trips in called.items())

        for computation in launching_computations(record.final) if record.compiler == "xlab" else ():
            found[computation.name] = on_streams(computation, time_of)
        _STREAMS[record] = found
    return _STREAMS[record]


def entered(instruction: Instruction, time_of: Callable[[str], float]) -> dict[str, int]:
    """The computations that a loop, a call or a conditional runs, and how often, as `estimate` counts.

    A counted loop never asks its condition, any other loop makes one trip, and a conditional takes the
    branch whose `time_of` is longest.
    """
    op = instruction.op
    if isinstance(op, ops.While):
        return {op.condition: 1, op.body: 1} if op.trip_count is None else {op.body: op.trip_count or 1}
    if isinstance(op, ops.Conditional):
        return {max(op.calls, key=time_of): 1}
    return dict.fromkeys(op.calls, 1) if isinstance(op, CONTROL_FLOW) else {}
