"""A snapshot in a few numbers, and how they differ between two."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from xlab.analysis.cost import cost_analysis
from xlab.errors import Error
from xlab.hlo.module import Module
from xlab.hlo.ops import While
from xlab.record.edges import trip_counts
from xlab.record.lookup import lookup
from xlab.record.record import Record
from xlab.record.wording import floored, format_bytes, format_count, format_time

Figure = tuple[str, Callable[[Any], str]]

#: Each metric's label, and how to write it.
FIGURES: Mapping[str, Figure] = {
    "instructions": ("instructions", format_count),
    "kernels": ("kernels", format_count),
    "flops": ("flops", format_count),
    "bytes": ("bytes", format_bytes),
    "predicted_us": ("predicted", format_time),
}


@dataclass(frozen=True, slots=True)
class Metrics:
    """Flops, bytes and time count every trip of a loop, and each unfused op as a kernel of its own.

    `bytes` are those of the kernels' plans, so they include what one launch leaves for the next. XLA's steps
    have no plans, and get XLA's count. `instructions` leaves out reducers and the walls of fusions. With
    `at_least`, an opaque op or a loop of unknown length hides some of the cost.
    """

    instructions: int
    kernels: int | None
    flops: float
    bytes: int
    predicted_us: float | None
    at_least: bool


_KNOWN: WeakKeyDictionary[Module, dict[str, Metrics]] = WeakKeyDictionary()


def metrics(record: Record, module: Module) -> Metrics:
    known = _KNOWN.setdefault(module, {})
    if record.target not in known:
        known[record.target] = _measure(record, _with_trip_counts(record, module))
    return known[record.target]


def _with_trip_counts(record: Record, module: Module) -> Module:
    """The module with the trip counts that later passes find, or finding one would look like a slowdown."""
    computations = dict(module.computations)
    for home in module.computations.values():
        for loop in home:
            if isinstance(loop.op, While) and loop.op.trip_count is None:
                later = (
                    lookup(record.steps[x.step].after)[x.id].op
                    for x in record.lineage.story(loop.id)
                    if x.fate.kind == "rewritten"
                )
                counts = (
                    op.trip_count for op in later if isinstance(op, While) and op.trip_count is not None
                )
                counted = replace(loop, op=replace(loop.op, trip_count=next(counts, None)))
                table = {**computations[home.name].instructions, loop.id: counted}
                computations[home.name] = replace(home, instructions=table)
    return module if computations == module.computations else replace(module, computations=computations)


def _measure(record: Record, module: Module) -> Metrics:
    table, cost = lookup(module), cost_analysis(module, multiply_loops=True)
    launched = [each for name in trip_counts(module) for each in module.computations[name]]
    try:
        estimate = record.estimate(module)
    except Error:
        estimate = None
    return Metrics(
        instructions=sum(len(table.members(each)) for each in launched if not table.is_wall(each)),
        kernels=estimate.kernels if estimate else None,
        flops=cost["flops"],
        bytes=estimate.bytes_moved if estimate else int(cost["bytes accessed"]),
        predicted_us=estimate.predicted_us if estimate else None,
        at_least=cost.is_lower_bound or bool(estimate and estimate.at_least),
    )


def is_floor(figure: str, at_least: bool) -> bool:
    """Counts are exact, even where some of the cost is hidden."""
    return at_least and figure not in ("instructions", "kernels")


def changes(before: Metrics, after: Metrics, *, hide_the_same: bool = True) -> list[dict[str, Any]]:
    found = []
    for name, (label, write) in FIGURES.items():
        if None not in (pair := (getattr(before, name), getattr(after, name))):
            floors = is_floor(name, before.at_least), is_floor(name, after.at_least)
            found.append(change(label, write, *pair, floors, hide_the_same))
    found[0]["trend"] = 0  # more instructions are neither better nor worse
    return found


def change(
    label: str,
    write: Callable[[Any], str],
    before: float,
    after: float,
    floors: tuple[bool, bool] = (False, False),
    hide_the_same: bool = True,
) -> dict[str, Any]:
    """If the smaller figure is a floor it may not be the smaller, unless both leave out the same cost."""
    is_certain = not floors[after < before] or (all(floors) and hide_the_same)
    return {
        "label": label,
        "before": floored(write(before), floors[0]),
        "after": floored(write(after), floors[1]),
        "trend": after - before if is_certain else 0,
    }
