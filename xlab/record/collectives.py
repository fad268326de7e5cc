"""A history's collectives: what each moves, and why it is there."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from xlab.errors import UnsupportedError
from xlab.hlo.editor import Event
from xlab.hlo.module import Instruction
from xlab.hlo.sharding.annotations import mesh_of
from xlab.hlo.sharding.collectives import KINDS, Collective, marked_devices
from xlab.record.collective_causes import logged_cause, marked_cause
from xlab.record.edges import trip_counts
from xlab.record.lookup import lookup
from xlab.record.names import Reference
from xlab.record.places import places
from xlab.record.record import Record
from xlab.record.sharded import ShardedArray, mesh_module
from xlab.record.timeline import exposed_times
from xlab.record.why import Why
from xlab.record.wording import format_bytes, format_time, listed, location, plural

#: The passes that make collectives, and those that only change one's form, which keeps its cause.
_MAKING = ("spmd-partitioning", "reduce-scatter-creator", "collective-combiner")
_RESHAPING = ("collective-major-dimension", "all-reduce-promotion")


@dataclass(frozen=True, kw_only=True, repr=False)
class WhyCollective(Why):
    """`producer` names the collective. `bytes` are its result's, on one device, for one launch.

    `axes` are the mesh's that it crosses, or None if its groups cannot be read. Only the collectives that
    xlab made or took over have a cause and a predicted time, of which kernels wait for `exposed_us`.

    `id` is the instruction's that launches it. `forced_by` is the op of the whole program that it was made
    for, and `arrays` show the cause: one array in the two shardings that disagreed, or else that op's.
    """

    kind: str
    launches: int
    axes: tuple[str, ...] | None
    source: str
    predicted_us: float | None
    exposed_us: float | None
    id: int
    forced_by: Instruction | None
    arrays: tuple[ShardedArray, ...]

    @property
    def cost(self) -> float:
        """Over one run: its predicted time, or its bytes if it has none."""
        return (self.bytes if self.predicted_us is None else self.predicted_us) * self.launches

    @property
    def headline(self) -> str:
        along = f" along {listed(list(map(repr, self.axes)))}" if self.axes else ""
        article = "an" if self.kind.startswith("a") else "a"
        size = format_bytes(self.bytes)
        return f"{self.producer} is {article} {self.kind}{along}, with a result of {size} on each device."

    def __str__(self) -> str:
        time = self.predicted_us and f"Predicted: {format_time(self.predicted_us)} a launch (uncalibrated)."
        if time and self.exposed_us is not None:
            exposed = format_time(self.exposed_us)
            time += f" Kernels wait for {exposed} of it." if self.exposed_us else " Kernels hide all of it."
        trips = f"It runs {plural(self.launches, 'time')}." * (self.launches != 1)
        return " ".join(filter(None, [self.headline, self.reason, trips, time or ""]))

    __repr__ = __str__


_EXPLAINED: WeakKeyDictionary[Record, dict[str, WhyCollective]] = WeakKeyDictionary()


def explained_collectives(record: Record) -> list[WhyCollective]:
    """Those of the final module, in order. An asynchronous one goes by its start."""
    return list(_by_name(record).values())


def why_collective(record: Record, reference: Reference) -> WhyCollective | None:
    """None for anything but a collective of the final module: its start, its done, or what they came from."""
    if not isinstance(name := getattr(reference, "name", reference), str) or not (known := _by_name(record)):
        return None
    name, table = name.removeprefix("%"), lookup(record.final)
    if name in table.names and (each := table[table.names[name]]).opcode.endswith(("-done", "async-start")):
        return known.get(table.started(table.writer(each.id)).name)
    return known.get(next((table[id].name for id, x in _wholes(record).items() if x.name == name), name))


def _wholes(record: Record) -> dict[int, Instruction]:
    """By the id of its start, each collective that xlab made asynchronous."""
    steps = (x for x in record.steps if x.name == "async-collective-creator" and record.compiler == "xlab")
    return {x.new[0]: lookup(step.before)[x.old[0]] for step in steps for x in step.events}


def _by_name(record: Record) -> dict[str, WhyCollective]:
    if record not in _EXPLAINED:
        found = [x for x in record.final.instructions() if x.opcode.removesuffix("-start") in KINDS]
        _EXPLAINED[record] = {each.producer: each for each in (_explained(record, found) if found else ())}
    return _EXPLAINED[record]


def _events(record: Record) -> dict[int, Event]:
    """What made each collective, by id. An event's `old` ones are those that the partitioner made."""
    events: dict[int, Event] = {}
    first: dict[int, int] = {}
    steps = (x for x in record.steps if x.name in _MAKING + _RESHAPING and record.compiler == "xlab")
    for name, event in ((step.name, x) for step in steps for x in step.events if x.rule != "partition"):
        old = tuple(first.get(id, id) for id in event.old)
        for id in event.new:
            events[id] = events[event.old[0]] if name in _RESHAPING else replace(event, old=old)
            first[id] = old[0] if old else id
    return events


def _explained(record: Record, instructions: list[Instruction]) -> Iterator[WhyCollective]:
    module, table, trips = record.final, lookup(record.final), trip_counts(record.final)
    mesh, where = mesh_of(mesh_module(record)), places(module)
    times = {each.instruction.id: each.predicted_us for each in record.kernels}
    events, wholes, exposed = _events(record), _wholes(record), exposed_times(record)
    for each in instructions:
        home, axes = table.home(each.id).name, None
        with suppress(UnsupportedError):
            primes = mesh.prime_axes(axis for _, axis in mesh.names)
            axes = mesh.name_axes(Collective.of(each, module.computations, mesh.devices).mesh_axes(primes))
        waiter = table.callers[home] if home in table.callers and home in trips else each
        launched = waiter if waiter.opcode == "async-start" else each
        done = next((x for x in table.users(launched.id) if x.opcode.endswith("-done")), each)
        whole = wholes.get(each.id, each)
        event = events.get(whole.id) or events.get(-1 if whole.origin is None else whole.origin)
        is_ours = record.compiler == "xlab" and marked_devices(each)
        cause = logged_cause(record, event, events) if event else marked_cause(record, launched)
        yield WhyCollective(
            producer=each.name,
            consumer=None,
            kind=each.opcode.removesuffix("-start"),
            rule=event.rule if event else "not_logged",
            reason=cause.reason,
            bytes=done.shape.bytes,
            launches=trips.get(home, 1),
            axes=axes,
            source=location(where[launched.id].frame),
            predicted_us=times.get(each.id) if is_ours else None,
            exposed_us=exposed.get(each.id),
            id=launched.id,
            forced_by=cause.op,
            arrays=cause.arrays,
        )
