"""What each place in the user's program costs. Every microsecond of a run belongs to exactly one.

A kernel's time is shared among its instructions by their work: their arithmetic, the operands that they read
from memory and the results that they write. So a weight's gradient with the update fused in is charged mostly
to its layer, and the update's own reads and writes to the optimizer.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar
from weakref import WeakKeyDictionary

from xlab.analysis import flops
from xlab.hlo import ops
from xlab.hlo.module import Instruction
from xlab.record.edges import trip_counts
from xlab.record.kernels import Kernel
from xlab.record.lookup import Lookup, lookup
from xlab.record.places import Place, places
from xlab.record.profile import Profile
from xlab.record.record import Record
from xlab.record.timeline import entered, exposed_times
from xlab.record.traffic import traffic_of

#: What a data-centre GPU does in the time that it moves a byte. Only shares within a kernel depend on it.
_OPERATIONS_PER_BYTE, _MATRIX_FLOPS_PER_BYTE = 10, 150

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, slots=True)
class Share:
    """One instruction's part in one kernel. A kernel's `fraction`s add up to 1.

    `launches` is how often the predicted run launches the kernel. `written_bytes` is what the instruction
    writes to memory over all trips, and `peak_bytes` how much of that is in use when memory peaks. Of a
    collective, only the `exposed_us` of each launch counts, since kernels run during the rest.
    """

    kernel: Kernel
    instruction: Instruction
    place: Place
    fraction: float
    launches: int
    written_bytes: int
    peak_bytes: int
    exposed_us: float | None = None

    @property
    def predicted_us(self) -> float | None:
        """Over one run. None for XLA's kernels, which have no predictions."""
        time = self.kernel.predicted_us if self.exposed_us is None else self.exposed_us
        return None if time is None else time * self.launches * self.fraction

    def measured_us(self, times: Mapping[str, float]) -> float | None:
        """Over one run, given `measured_times`. None if the kernel was not timed."""
        return times[self.kernel.name] * self.fraction if self.kernel.name in times else None


_SHARES: WeakKeyDictionary[Record, tuple[Share, ...]] = WeakKeyDictionary()


def shares(record: Record) -> tuple[Share, ...]:
    """The shares of every kernel, in launch order."""
    if record not in _SHARES:
        _SHARES[record] = tuple(_shares(record))
    return _SHARES[record]


def grouped(some: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for each in some:
        groups.setdefault(key(each), []).append(each)
    return groups


def measured_times(profile: Profile | None) -> dict[str, float]:
    """Each kernel's time over one run, by name. One that was launched but not timed is left out."""
    return {x.name: x.total_us for x in profile or () if x.measured_us is not None or not x.calls}


def launch_counts(record: Record) -> Counter[str]:
    """How often the predicted run enters each computation."""
    module, weights = record.final, {each.instruction.id: each.weight for each in record.launched}
    weights |= exposed_times(record)
    totals: dict[str, float] = {}

    def callees(instruction: Instruction) -> dict[str, int]:
        if instruction.opcode == "async-start":
            return dict.fromkeys(instruction.op.calls, 1)
        return entered(instruction, totals.__getitem__)

    for name, computation in module.computations.items():
        called = (totals[callee] * count for each in computation for callee, count in callees(each).items())
        totals[name] = sum(weights.get(each.id, 0) for each in computation) + sum(called)
    counts = Counter({module.entry_name: 1})
    for name, computation in reversed(list(module.computations.items())):
        for each in computation if counts[name] else ():
            counts.update({callee: counts[name] * count for callee, count in callees(each).items()})
    return counts


def fractions(kernel: Kernel) -> dict[int, float]:
    """Each member's part of a kernel's work, by id."""
    table, traffic = lookup(kernel.module), traffic_of(kernel)
    members = table.members(kernel.instruction)
    if not isinstance(kernel.instruction.op, ops.Fusion) or not members:
        return {kernel.instruction.id: 1.0}
    body = kernel.module.computations[kernel.instruction.op.body]
    work = {x.id: _arithmetic(x, body.operands(x)) + traffic.written.get(x.id, 0) for x in members}
    for parameter, size in zip(body.parameters, traffic.read, strict=False):
        readers = [each for each in _readers(table, parameter) if each.id in work]
        for each in readers:
            work[each.id] += size / len(readers)
    total = sum(work.values())
    return {id: part / total if total else 1 / len(work) for id, part in work.items()}


def _readers(table: Lookup, value: Instruction) -> list[Instruction]:
    """A reshape only renames an array, so its users are the readers."""
    found = []
    for user in table.users(value.id):
        is_view = isinstance(user.op, ops.Reshape | ops.Bitcast)
        found += (is_view and _readers(table, user)) or [user]
    return found


def _arithmetic(instruction: Instruction, operands: list[Instruction]) -> float:
    """In the bytes that could be moved meanwhile."""
    op, shapes = instruction.op, [each.shape for each in operands]
    count = flops.own_operations(op, shapes, instruction.shape) or 0
    if isinstance(op, ops.Dot | ops.Convolution):
        return count / _MATRIX_FLOPS_PER_BYTE
    return (count + sum(flops.applications(op, shapes, instruction.shape, True))) / _OPERATIONS_PER_BYTE


def _shares(record: Record) -> Iterable[Share]:
    if not record.launched:
        return
    table, where = lookup(record.final), places(record.final)
    launches, trips = launch_counts(record), trip_counts(record.final)
    at_peak, recomputed, exposed = _at_peak(record), _recomputed(record), exposed_times(record)
    for kernel in record.launched:
        written, own = traffic_of(kernel).written, kernel.instruction
        is_recomputed = ".remat" in own.name or own.id in recomputed or own.origin in recomputed
        for id, fraction in fractions(kernel).items():
            place = replace(where[id], phase="recomputed") if is_recomputed else where[id]
            size = written.get(id, 0) * trips.get(kernel.computation, 1)
            count = launches[kernel.computation]
            yield Share(kernel, table[id], place, fraction, count, size, at_peak[id], exposed.get(id))


def _recomputed(record: Record) -> set[int]:
    """The copies that xlab's rematerialization made. XLA's have ".remat" in their names."""
    steps = (x for x in record.steps if record.compiler == "xlab" and x.name == "rematerialization")
    return {id for x in steps if x.changed for id, fate in x.fates.items() if fate.kind == "added"}


def _at_peak(record: Record) -> Counter[int]:
    """The bytes in use at the peak, by the instruction that wrote them last. Arguments have none."""
    sizes: Counter[int] = Counter()
    if (buffers := record.buffers) is None or not buffers.schedule:
        return sizes
    table, peak = lookup(record.final), buffers.peak_position
    launched = {each.instruction.id for each in record.launched}
    position = {id: number for number, id in enumerate(buffers.schedule)}
    for buffer in buffers.live_at(peak):
        writers = [table.writer(id) for id in buffer.instructions if id in table]
        writers = [each for each in writers if each.id in launched]
        so_far = [each for each in writers if position.get(each.id, 0) <= peak]
        # A loop's carry that is first written later in the body was written on the trip before.
        if so_far or (writers and buffer.role != "argument"):
            writer = so_far[-1] if so_far else writers[0]
            outputs, slices = table.outputs(writer), buffers.slices.get(writer.id, ())
            number = slices.index(buffer.slice) if buffer.slice in slices else 0
            sizes[outputs[min(number, len(outputs) - 1)].id] += buffer.size
    return sizes
