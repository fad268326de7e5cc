"""Cliffs: where one program, compiled at two sizes or for two cards, is compiled differently, and how.

Time that grows with the work is no cliff. Time or memory that leaves that trend is one, and so is a change in
which kernels there are. The two compilations share no ids, so their instructions are matched by where they
came from: the op name, the user's line and the opcode.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from xlab.analysis import flops
from xlab.analysis.control_flow import CONTROL_FLOW
from xlab.hlo.module import Instruction
from xlab.record.attribution import fractions
from xlab.record.decisions import Refusal
from xlab.record.edges import Edge, kernel_edges, trip_counts
from xlab.record.kernels import Kernel
from xlab.record.lookup import lookup
from xlab.record.places import places
from xlab.record.record import Record
from xlab.record.why import why_between
from xlab.record.wording import format_time, listed, location, sentence
from xlab.tiles.schedule import Schedule

#: A figure has jumped if it is this many times more, or less, than the change in the work allows.
JUMP = 1.15

Origin = tuple[str, str, str]


@dataclass(frozen=True)
class Change:
    """One decision that differs. `us` is the predicted time that it touches, for ranking.

    It `is_structural` if it changes which kernels there are, and not only how one is tuned.
    """

    text: str
    us: float
    is_structural: bool


def has_jumped(before: Record, after: Record) -> bool:
    """Whether time or memory changed by more than the arithmetic and the arrays did."""
    if before.target != after.target or before.buffers is None or after.buffers is None:
        return False
    growths = [1.0, *(new / old for old, new in zip(_work(before), _work(after), strict=True) if old)]
    figures = [
        (x.estimate(x.final).predicted_us, x.buffers.total_bytes) for x in (before, after) if x.buffers
    ]
    ratios = [new / old for old, new in zip(*figures, strict=True) if old]
    return any(not min(growths) / JUMP <= each <= max(growths) * JUMP for each in ratios)


def changes(before: Record, after: Record) -> list[Change]:
    """Those that touch the most time come first. Repeated layers' equal changes are told once."""
    found: dict[str, Change] = {}
    for each in (*_fusions(before, after), *_plans(before, after), *_recomputation(before, after)):
        so_far = found[each.text].us if each.text in found else 0
        found[each.text] = Change(each.text, so_far + each.us, each.is_structural)
    return sorted(found.values(), key=lambda each: -each.us)


def without_a_decision(before: Record, after: Record) -> str:
    """What to say of a cliff at which no decision that is on record changed."""
    earlier, later = _by_hero(before), _by_hero(after)
    pairs = [(hero, earlier[key][1], new) for key, (hero, new) in later.items() if key in earlier]
    if not pairs:
        return "The two programs have no kernel in common."
    hero, old, new = max(pairs, key=lambda pair: abs(pair[2].weight - pair[1].weight))
    first, second = (", ".join(x.describe() for x in y.plan.launches[:2]) or y.emitter for y in (old, new))
    how = f"{first} → {second}" if first != second else f"{first} either way"
    times = f"{format_time(old.weight)} → {format_time(new.weight)}"
    return f"No decision changed. The largest difference is for {_named(after, hero)}: {times} ({how})."


def _work(record: Record) -> tuple[float, float, float]:
    """Before fusion: the operations, the bytes of all arrays, and those of the largest."""
    module = record.final if record.fusion_step is None else record.steps[record.fusion_step].before
    operations = size = largest = 0.0
    for name, trips in trip_counts(module).items():
        home = module.computations[name]
        for each in (x for x in home if not isinstance(x.op, CONTROL_FLOW)):
            shapes = [operand.shape for operand in home.operands(each)]
            operations += trips * (flops.own_operations(each.op, shapes, each.shape) or 0)
            size, largest = size + trips * each.shape.bytes, max(largest, each.shape.bytes)
    return operations, size, largest


def _origin(instruction: Instruction) -> Origin:
    return instruction.metadata.op_name, str(instruction.metadata.user_frame), instruction.opcode


def _named(record: Record, instruction: Instruction) -> str:
    place = places(record.final).get(instruction.id)
    frame = place and place.frame
    return f"the {instruction.opcode}" + (f" at {location(frame)}" if frame else "")


def _fusions(before: Record, after: Record) -> Iterator[Change]:
    """The arrays that go through memory on one side only."""

    def edges(record: Record) -> dict[tuple[Origin, Origin], Edge]:
        return {(_origin(x.value), _origin(x.readers[0])): x for x in kernel_edges(record)}

    def origins(record: Record) -> set[Origin]:
        return {_origin(x) for kernel in record.kernels for x in _members(kernel)}

    shared = origins(before) & origins(after)
    for record, other, verb in ((after, before, "is no longer"), (before, after, "is now")):
        theirs = edges(other)
        written = {value for value, _ in theirs}
        found: dict[str, Change] = {}  # One line may have several such edges, which would read alike.
        for (value, reader), edge in edges(record).items():
            if value not in written and {value, reader} <= shared:
                reason = why_between(record, edge.value, edge.consumer.instruction).reason
                ends = f"{_named(record, edge.value)} {verb} fused with {_named(record, edge.readers[0])}"
                told = f"{sentence(ends)} {'Before: ' * (record is before)}{reason}"
                us = (edge.producer.weight + edge.consumer.weight) * edge.trips
                found.setdefault(ends, Change(told, us, True))
        yield from found.values()


def _plans(before: Record, after: Record) -> Iterator[Change]:
    """Kernels are paired by their costliest instruction, in launch order."""
    earlier, later = _by_hero(before), _by_hero(after)
    homes = {_origin(x): kernel for kernel in before.kernels for x in _members(kernel)}
    trips = trip_counts(after.final)
    for (origin, number), (hero, new) in later.items():
        old = earlier[origin, number][1] if (origin, number) in earlier else homes.get(origin)
        if old is None:
            told = f"{_named(after, hero)} gets a kernel of its own, of {format_time(new.weight)}"
            yield Change(sentence(told), new.weight, True)
        elif len(after.kernels) > len(before.kernels) and (origin, number) not in earlier:
            told = f"{_named(after, hero)} leaves its {old.emitter} kernel for a {new.emitter} kernel"
            yield Change(sentence(f"{told} of its own, of {format_time(new.weight)}"), new.weight, True)
        elif differences := list(_differences(before, old, after, new)):
            times = f"{format_time(old.weight)} → {format_time(new.weight)}"
            told = f"{_named(after, hero)} takes {times}: {'; '.join(differences)}"
            us = abs(new.weight - old.weight) * trips.get(new.computation, 1)
            yield Change(sentence(told), us, old.emitter != new.emitter)
    kept = {_origin(x) for kernel in after.kernels for x in _members(kernel)}
    for hero, old in earlier.values():
        if kept.isdisjoint(map(_origin, _members(old))):
            told = f"{_named(before, hero)} no longer needs a kernel, which took {format_time(old.weight)}"
            yield Change(sentence(told), old.weight, True)


def _by_hero(record: Record) -> dict[tuple[Origin, int], tuple[Instruction, Kernel]]:
    table, found = lookup(record.final), {}
    seen: Counter[Origin] = Counter()
    for kernel in record.kernels:
        parts = fractions(kernel)
        heroes = [id for id in kernel.plan.heroes if id in parts]
        hero = table[heroes[0] if heroes else max(parts, key=parts.__getitem__)]
        seen[origin := _origin(hero)] += 1
        found[origin, seen[origin]] = hero, kernel
    return found


def _members(kernel: Kernel) -> list[Instruction]:
    return [*lookup(kernel.module).members(kernel.instruction)]


def _differences(before: Record, old: Kernel, after: Record, new: Kernel) -> Iterator[str]:
    if old.emitter != new.emitter:
        yield f"its kernel changes from {old.emitter} to {new.emitter}{_why_not(after, new)}"
        return
    first, second = _choices(old), _choices(new)
    for name in dict.fromkeys([*first, *second]):
        if first.get(name) != second.get(name):
            yield f"{name} {first.get(name, 'none')} → {second.get(name, 'none')}"


def _why_not(record: Record, kernel: Kernel) -> str:
    """Of a product, why the other way to compute it lost."""
    for name, other in record.alternatives(kernel).items():
        if isinstance(other, Refusal):
            return f", since {name} is refused: {str(other).rstrip('.')}"
        if other.emitter != kernel.emitter:
            is_close = other.predicted_us <= kernel.plan.predicted_us
            too_little = ", too small a gain to prefer it" * is_close
            return f", since {name} would take {format_time(other.predicted_us)}{too_little}"
    return ""


def _choices(kernel: Kernel) -> dict[str, object]:
    plan = kernel.plan
    choices: dict[str, object] = {"vector width": plan.vector, "launches": len(plan.launches)}
    if plan.launches:
        choices["threads a block"] = plan.launches[0].threads
        choices["operands loaded by"] = "copy engine" if plan.launches[0].tensor_maps else "threads"
    if isinstance(schedule := getattr(plan, "schedule", None), Schedule):
        choices["tile"] = f"{schedule.m} × {schedule.n} × {schedule.k}"
        choices |= {"stages": schedule.stages, "split-K": schedule.split_k}
        choices["operands' vector widths"] = " and ".join(map(str, schedule.vectors[:2]))
    if plan.kept:
        choices["values kept in"] = listed(sorted({storage for _, storage in plan.kept}))
    return choices | dict(plan.tuning)


def _recomputation(before: Record, after: Record) -> Iterator[Change]:
    was, now = (any(x.name == "rematerialization" and x.changed for x in y.steps) for y in (before, after))
    if was != now:
        told = f"Arrays are {'now' if now else 'no longer'} recomputed to stay under the memory limit."
        yield Change(told, float("inf"), True)
