"""What the What-if view asks: which edits make a variant, and how its figures and kernels differ."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from xlab.analysis.sharding import device_count, is_partitioned
from xlab.hlo.ops import While
from xlab.record.at_fusion import before_fusion
from xlab.record.collectives import explained_collectives
from xlab.record.edges import trip_counts
from xlab.record.kernels import Kernel
from xlab.record.lookup import lookup
from xlab.record.record import Record
from xlab.record.wording import format_bytes, format_count, format_time, plural, sentence
from xlab.views.costs.by_line import compare_lines
from xlab.views.graphs.graph import collective_kind
from xlab.views.metrics import change, changes, metrics
from xlab.views.subject import Subject
from xlab.views.what_if.variables import variable_for

#: A what-if edit: ("fuse", producer, consumer), ("split", producer, consumer), ("disable", pass),
#: ("library", dot), ("matmul", dot), ("tuning", dot, "choice=value", ...),
#: ("sharding", argument, spec), ("mesh", axis, size),
#: ("history", label) for a variant that was handed in, or ("second opinion", snapshot) on XLA's record.
Edit = tuple[str, ...]

_KERNELS_LISTED = 30
#: The edits that change the program itself, with their keywords.
_RESHARDS = {"sharding": "shardings", "mesh": "mesh"}


def edits_between(base: Subject, variant: Subject) -> list[Edit]:
    """The what-if edits that the variant has and the base has not."""
    if (old := base.options) is None or (new := variant.options) is None:
        return []
    return [
        *(("fuse", *edge) for edge in new.fuse if edge not in old.fuse),
        *(("split", *edge) for edge in new.split if edge not in old.split),
        *(("library", name) for name in new.library if name not in old.library),
        *(("matmul", name) for name in new.matmul if name not in old.matmul),
        *(
            ("tuning", name, *(f"{choice}={value}" for choice, value in choices))
            for name, choices in new.tuning
            if (name, choices) not in old.tuning
        ),
        *(("disable", name) for name in new.disable_hlo_passes if name not in old.disable_hlo_passes),
    ]


def is_what_if_of(base: Subject, variant: Subject) -> bool:
    """Whether `edits_between` is all the difference, so that making those edits gives the variant."""
    if (old := base.options) is None or (new := variant.options) is None:
        return False
    # Each kind of edit is kept by a what-if, unless the opposite edit overrules it.
    opposites = {"fuse": "split", "split": "fuse", "matmul": "library"}
    opposites["disable_hlo_passes"] = "disable_hlo_passes"
    tunings = {name: dict(choices) for name, choices in new.tuning}
    return (
        variant.record.module is base.record.module
        and (variant.target, variant.switchable) == (base.target, base.switchable)
        and replace(new, **{kind: getattr(old, kind) for kind in (*opposites, "library", "tuning")}) == old
        and all(set(getattr(old, a)) <= {*getattr(new, a), *getattr(new, b)} for a, b in opposites.items())
        and set(old.library) <= {*new.library, *new.matmul, *tunings}
        and all(x in new.library or dict(had).keys() <= tunings.get(x, {}).keys() for x, had in old.tuning)
    )


def keywords(edits: list[Edit]) -> dict[str, Any]:
    """The arguments of `what_if` that make some edits."""
    found: dict[str, Any] = {}
    for kind, *names in edits:
        if kind == "tuning":
            choices = (each.partition("=") for each in names[1:])
            found.setdefault(kind, {})[names[0]] = {a: int(b) if b.isdecimal() else b for a, _, b in choices}
            continue
        if kind in _RESHARDS:
            found.setdefault(_RESHARDS[kind], {})[names[0]] = int(names[1]) if kind == "mesh" else names[1]
            continue
        keyword = "disable_hlo_passes" if kind == "disable" else kind
        found.setdefault(keyword, []).append(names[0] if len(names) == 1 else tuple(names))
    return found


def comparison(
    base: Subject, variant: Subject, titles: tuple[str, str], made_by: Sequence[Edit], is_what_if: bool
) -> dict[str, Any]:
    records = base.record, variant.record
    if records[0].compiler != records[1].compiler:
        titles = records[0].compiler, records[1].compiler
    is_ours = all(each.compiler == "xlab" for each in records)
    refusals = dict.fromkeys(
        f"Refused to fuse {each.producer} with {', '.join(each.consumers)} ({each.refusal.rule}). "
        f"{sentence(str(each.refusal))}"
        for each in variant.record.decisions
        if each.forced and each.refusal
    )
    edits, names = edits_between(base, variant), before_fusion(variant.record).names
    calls = [[each for each in made_by if each[0] in _RESHARDS], edits]
    written = (", ".join(f"{name}={value!r}" for name, value in keywords(x).items()) for x in calls if x)
    code = (variable_for(base.owner) or "…") + ("".join(f".what_if({x})" for x in written) or ".what_if()")
    return {
        "titles": titles,
        "notes": _notes(base, variant, titles),
        "changes": _figures(*records, is_ours),
        "refusals": list(refusals),
        "ids": [names[name] for edit in edits if is_what_if for name in edit[1:] if name in names][-2:],
        "kernels": [_only_in(base, variant), _only_in(variant, base)],
        "lines": [] if is_ours else compare_lines(*records, titles),
        "code": code if is_what_if else "",
    }


def _notes(base: Subject, variant: Subject, titles: tuple[str, str]) -> list[str]:
    """Those of both sides. One that only a side has says whose it is."""
    shared = [each for each in base.notes if each in variant.notes]
    sides = zip(titles, (base, variant), strict=True)
    return shared + [f"{title}: {x}" for title, side in sides for x in side.notes if x not in shared]


def _figures(first: Record, second: Record, is_ours: bool) -> list[dict[str, Any]]:
    """XLA's kernels have no predicted times, so beside one of its records only counts are compared."""
    is_alike = _hidden(first, first.kernels) == _hidden(second, second.kernels)
    if is_ours or first.failure or second.failure:
        figures = changes(metrics(first, first.final), metrics(second, second.final), hide_the_same=is_alike)
    else:
        sides = _computing(first), _computing(second)
        floors = bool(_hidden(first, sides[0])), bool(_hidden(second, sides[1]))
        moved = _bytes_moved(first, sides[0]), _bytes_moved(second, sides[1])
        is_alike = _hidden(first, sides[0]) == _hidden(second, sides[1])
        figures = [
            change("kernels", format_count, len(sides[0]), len(sides[1])),
            change("bytes moved", format_bytes, *moved, floors, is_alike),
        ]
    if is_ours and first.target != second.target:
        figures[-1]["label"] += f" on {first.target} → {second.target}"
    if first.buffers is not None and second.buffers is not None:
        peaks = first.buffers.peak_bytes, second.buffers.peak_bytes
        floors = first.hides_workspaces, second.hides_workspaces
        figures.append(change("peak memory", format_bytes, *peaks, floors, is_alike))
    if not (first.failure or second.failure):
        figures += _communication(first, second)
    devices = _devices_sharing(first), _devices_sharing(second)
    if devices[0] != devices[1]:  # A share is no better for being smaller.
        figures.append(change("devices", "{:,}".format, *devices))
        return [each | {"trend": 0} for each in figures]
    return figures


def _computing(record: Record) -> list[Kernel]:
    """Its kernels but for the collectives, which two compilers launch and count in different ways."""
    table = lookup(record.final)
    return [x for x in record.kernels if not collective_kind(table, x.instruction)]


def _communication(first: Record, second: Record) -> Iterator[dict[str, Any]]:
    sides = explained_collectives(first), explained_collectives(second)
    if not any(sides):
        return
    yield change("collectives", format_count, len(sides[0]), len(sides[1])) | {"trend": 0}
    before, after = (sum(each.bytes * each.launches for each in side) for side in sides)
    yield change("bytes in collectives", format_bytes, before, after)
    if all(each.exposed_us is not None for side in sides for each in side):
        waited, waits = (sum((each.exposed_us or 0) * each.launches for each in side) for side in sides)
        yield change("exposed", format_time, waited, waits)


def _devices_sharing(record: Record) -> int:
    return device_count(record.final) if is_partitioned(record.final) else 1


def _hidden(record: Record, kernels: Sequence[Kernel]) -> Counter[tuple[str, int]]:
    """What has only a floor for its cost: ops that xlab cannot see into, and loops of unknown length."""
    loops = (each.op for each in record.final.instructions() if isinstance(each.op, While))
    return Counter(
        [(each.instruction.opcode, each.plan.work.bytes_moved) for each in kernels if each.at_least]
        + [(each.opcode, 0) for each in loops if each.trip_count is None]
    )


def _bytes_moved(record: Record, kernels: Sequence[Kernel]) -> int:
    trips = trip_counts(record.final)
    return sum(each.plan.work.bytes_moved * trips.get(each.computation, 1) for each in kernels)


def _only_in(subject: Subject, other: Subject) -> list[dict[str, Any]]:
    """The kernels that have no twin in the other compilation, slowest first."""
    theirs, own = Counter(map(_signature, other.record.kernels)), []
    for kernel in subject.record.kernels:
        theirs[signature := _signature(kernel)] -= 1
        if theirs[signature] < 0:
            own.append(kernel)
    return [
        {
            "id": each.instruction.id,
            "name": each.name,
            "detail": f"{_size(each)} · {each.format_weight()}",
        }
        for each in sorted(own, key=lambda each: -each.weight)[:_KERNELS_LISTED]
    ]


def _size(kernel: Kernel) -> str:
    return plural(len(lookup(kernel.module).members(kernel.instruction)), "op")


def _signature(kernel: Kernel) -> tuple[object, ...]:
    """What a kernel computes and for which lines, whatever the names and ids."""
    table = lookup(kernel.module)
    members = sorted(
        (x.opcode, str(x.shape), str(x.metadata.user_frame)) for x in table.members(kernel.instruction)
    )
    return kernel.emitter, kernel.plan.tuning, len(table.outputs(kernel.instruction)), *members
