"""What the What-if view asks: how two compilations differ, in prediction and on the card."""

from collections import Counter
from typing import Any

import numpy as np

from xlab.record.at_fusion import before_fusion
from xlab.record.edges import trip_counts
from xlab.record.kernels import Kernel
from xlab.record.lookup import lookup
from xlab.record.record import Record
from xlab.record.wording import format_bytes, format_count, format_time, plural, sentence
from xlab.views.metrics import change, changes, metrics
from xlab.views.partitions import by_line
from xlab.views.subject import Subject

#: A what-if edit: ("fuse", producer, consumer), ("split", producer, consumer), ("disable", pass),
#: ("library", dot), ("matmul", dot),
#: ("history", label) for a variant that was handed in, or ("second opinion", snapshot) on XLA's record.
Edit = tuple[str, ...]

_KERNELS_LISTED = 30
#: Outputs are compared this many elements at a time, since they may be gigabytes.
_CHUNK = 1 << 16


def edits_between(base: Subject, variant: Subject) -> list[Edit]:
    """The what-if edits that the variant has and the base has not."""
    if (old := base.options) is None or (new := variant.options) is None:
        return []
    return [
        *(("fuse", *edge) for edge in new.fuse if edge not in old.fuse),
        *(("split", *edge) for edge in new.split if edge not in old.split),
        *(("library", name) for name in new.library if name not in old.library),
        *(("matmul", name) for name in new.matmul if name not in old.matmul),
        *(("disable", name) for name in new.disable_hlo_passes if name not in old.disable_hlo_passes),
    ]


def keywords(edits: list[Edit]) -> dict[str, list[Any]]:
    """The arguments of `what_if` that make some edits."""
    found: dict[str, list[Any]] = {}
    for kind, *names in edits:
        keyword = "disable_hlo_passes" if kind == "disable" else kind
        found.setdefault(keyword, []).append(names[0] if len(names) == 1 else tuple(names))
    return found


def comparison(base: Subject, variant: Subject, titles: tuple[str, str], is_what_if: bool) -> dict[str, Any]:
    records = base.record, variant.record
    figures = changes(*(metrics(each, each.final) for each in records))
    is_ours = all(each.compiler == "xlab" for each in records)
    if records[0].compiler != records[1].compiler:
        titles = records[0].compiler, records[1].compiler
    if not is_ours and not any(each.failure for each in records):
        figures = [
            change("kernels", format_count, *(len(each.kernels) for each in records)),
            change("bytes moved", format_bytes, *map(_bytes_moved, records)),
        ]
    if is_ours and records[0].target != records[1].target:
        figures[-1]["label"] += f" on {records[0].target} → {records[1].target}"
    if records[0].buffers is not None and records[1].buffers is not None:
        figures.append(
            change("peak memory", format_bytes, records[0].buffers.peak_bytes, records[1].buffers.peak_bytes)
        )
    refusals = {
        f"Refused to fuse {each.producer} with {', '.join(each.consumers)} ({each.refusal.rule}). "
        f"{sentence(str(each.refusal))}": None
        for each in variant.record.decisions
        if each.forced and each.refusal
    }
    edits, names = edits_between(base, variant), before_fusion(variant.record).names
    arguments = ", ".join(f"{name}={value!r}" for name, value in keywords(edits).items())
    return {
        "titles": titles,
        "changes": figures,
        "refusals": list(refusals),
        "ids": [names[name] for edit in edits if is_what_if for name in edit[1:] if name in names][-2:],
        "kernels": [_only_in(base, variant), _only_in(variant, base)],
        "lines": [] if is_ours else by_line(*records, titles),
        "code": f"c.what_if({arguments})" if is_what_if else "",
    }


def _bytes_moved(record: Record) -> int:
    trips = trip_counts(record.final)
    works = ((each.plan.work, trips.get(each.computation, 1)) for each in record.kernels)
    return sum((work.bytes_read + work.bytes_written) * count for work, count in works)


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
    return kernel.emitter, len(table.outputs(kernel.instruction)), *members


def measurement(base: Subject, variant: Subject) -> list[dict[str, Any]]:
    """Time both on the GPU, unless they have been."""
    first, second = (each.last_profile() or (each.profile and each.profile()) for each in (base, variant))
    if first is None or second is None:
        return []
    card = first.card if first.card == second.card else f"{first.card} → {second.card}"
    return [change(f"measured on {card}", format_time, first.program_us, second.program_us)]


def agreement(base: Subject, variant: Subject) -> str:
    """How their results compare, on the same made-up inputs."""
    if base.outputs is None or variant.outputs is None:
        return "Measuring both, and comparing their outputs, needs a GPU."
    first, second = ([each.shape for each in x.record.module.entry.parameters] for x in (base, variant))
    if first != second:
        return "The two take different arguments, so their outputs were not compared."
    return compare_outputs(base.outputs(), variant.outputs())


def compare_outputs(first: list[np.ndarray], second: list[np.ndarray]) -> str:
    if [(each.shape, each.dtype) for each in first] != [(each.shape, each.dtype) for each in second]:
        return "The outputs have different shapes."
    worst = max(map(_difference, first, second), default=0)
    if worst == np.inf:
        return "The outputs DIFFER in where they are NaN or infinite."
    return (
        f"The outputs differ by up to {worst:.1e} of their largest value."
        if worst
        else "The outputs are equal."
    )


def _difference(first: np.ndarray, second: np.ndarray) -> float:
    """The largest difference over the largest value; infinite if one has a NaN or infinity of its own."""
    gap = scale = 0.0
    for start in range(0, first.size, _CHUNK):
        x, y = (each.reshape(-1)[start : start + _CHUNK] for each in (first, second))
        a, b = x.astype(np.float64), y.astype(np.float64)
        finite = np.isfinite(a) & np.isfinite(b)
        if not finite.all():
            if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
                return np.inf
            a, b = a[finite], b[finite]
        # Integers that differ may round to the same double.
        gap = max(gap, abs(a - b).max(initial=0), x.dtype.kind in "iu" and bool((x != y).any()))
        scale = max(scale, abs(a).max(initial=0), abs(b).max(initial=0))
    return float(gap and gap / scale)
