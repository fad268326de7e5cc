"""Two programs' costs side by side: in all, by source line and by scope.

The second is often the first after an edit, so a line is known by its text before its number.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from pathlib import PureWindowsPath
from typing import Any

from xlab.record.attribution import measured_times
from xlab.record.wording import floored, format_bytes, format_count, format_time
from xlab.views.costs import by_place
from xlab.views.subject import Subject

Row = dict[str, Any]
Pair = tuple[Row | None, Row | None]

FIGURES = ("predicted_us", "measured_us", "kernels", "bytes", "peak_bytes")
_WORDS: Mapping[str, tuple[str, Callable[[Any], str]]] = {
    "predicted_us": ("predicted", format_time),
    "measured_us": ("measured", format_time),
    "kernels": ("kernels", format_count),
    "bytes": ("written", format_bytes),
    "memory_bytes": ("memory", format_bytes),
}
#: Sums of floats differ in their last bits with their order.
_NOISE = 1e-6


def totals_of(subject: Subject) -> Row:
    """One run. What is not known is None, and with `at_least` the time is only a floor."""
    record, profile = subject.record, subject.last_profile()
    if record.failure:
        return dict.fromkeys((*FIGURES, "memory_bytes")) | {"at_least": False}
    estimate = record.estimate(record.final) if record.compiler == "xlab" else None
    return {
        "predicted_us": estimate and estimate.predicted_us,
        "measured_us": profile.program_us if profile and not profile.is_alone else None,
        "kernels": len(record.kernels),
        "bytes": sum(row["bytes"] for row in by_place.lines(subject)),
        "peak_bytes": record.buffers and record.buffers.peak_bytes,
        "memory_bytes": record.buffers and record.buffers.total_bytes,
        "at_least": estimate.at_least if estimate else bool(profile and profile.unmatched),
    }


def totals(first: Subject, second: Subject) -> list[Row]:
    sides = totals_of(first), totals_of(second)
    return [_side_by_side(sides, (*FIGURES, "memory_bytes"))]


def lines(first: Subject, second: Subject) -> list[Row]:
    """`file`, `line` and `code` are the second's, or the first's if only it has the line."""
    rows = []
    for old, new in _paired_lines(*(sorted(by_place.lines(x), key=_position) for x in (first, second))):
        own = new or old or {}
        where = {name: own[name] for name in ("file", "line", "code")}
        where |= {"first_line": old and old["line"], "second_line": new and new["line"]}
        where["first_code"] = old and old["code"]
        rows.append(where | _side_by_side((old or _absent(first), new or _absent(second)), FIGURES))
    return sorted(rows, key=_largest_change)


def scopes(first: Subject, second: Subject) -> list[Row]:
    """A scope's figures leave out the scopes inside it, so the rows add up."""
    old, new = ({row["scope"]: row for row in by_place.scopes(x)} for x in (first, second))
    absent = _absent(first), _absent(second)
    rows = [
        {"scope": name} | _side_by_side((old.get(name, absent[0]), new.get(name, absent[1])), FIGURES)
        for name in old | new
    ]
    return sorted(rows, key=_largest_change)


TABLES: Mapping[str, Callable[[Subject, Subject], list[Row]]] = {
    each.__name__: each for each in (lines, scopes, totals)
}


def in_words(first: Subject, second: Subject) -> dict[str, Any]:
    """The totals, and the lines and scopes that differ, as the Diff view and the command line show them."""
    (total,) = totals(first, second)
    known = [x for x in _WORDS if any(total[f"{side}_{x}"] is not None for side in ("first", "second"))]
    shown = [name for name in known if name in FIGURES]

    def table(by: str, rows: list[Row]) -> dict[str, Any]:
        told = [
            {"place": _place(row), "code": row.get("code", ""), "changes": [_told(row, x) for x in shown]}
            for row in rows
            if _differs(row, shown)
        ]
        return {"by": by, "columns": [_WORDS[name][0] for name in shown], "rows": told}

    return {
        "totals": [_told(total, name) for name in known],
        "tables": [table("line", lines(first, second)), table("scope", scopes(first, second))],
    }


def _differs(row: Row, names: list[str]) -> bool:
    return any(abs(row[f"change_{name}"] or 0) > _NOISE for name in names)


def _told(row: Row, name: str) -> dict[str, Any]:
    (label, write), is_floor = _WORDS[name], row["at_least"] and name == "predicted_us"
    old, new, change = (row[f"{side}_{name}"] for side in ("first", "second", "change"))
    before, after = ("unknown" if x is None else floored(write(x), is_floor) for x in (old, new))
    trend = (1 if change > 0 else -1) if _differs(row, [name]) else 0
    percent = f"{change / old:+.1%}" if old and trend else ""
    return {"label": label, "before": before, "after": after, "trend": trend, "percent": percent}


def _place(row: Row) -> str:
    if "scope" in row:
        return row["scope"] or "(no scope)"
    if row["line"] is None:
        return "(no line)"
    fate = " (new)" if row["first_line"] is None else " (gone)" if row["second_line"] is None else ""
    return "{}:{}".format(*_position(row)) + fate


def _absent(subject: Subject) -> Row:
    """A place that a program lacks costs it nothing, in those figures that the program has at all."""
    record = subject.record
    is_known = {
        "predicted_us": record.compiler == "xlab",
        "measured_us": bool(measured_times(subject.last_profile())),
        "peak_bytes": record.buffers is not None,
    }
    zeros = {name: 0 if is_known.get(name, True) and record.launched else None for name in FIGURES}
    return (zeros if record.failure or record.launched else dict.fromkeys(FIGURES, 0)) | {"at_least": False}


def _side_by_side(sides: tuple[Row, Row], names: tuple[str, ...]) -> Row:
    row: Row = {}
    for name in names:
        old, new = (side[name] for side in sides)
        row |= {f"first_{name}": old, f"second_{name}": new}
        row[f"change_{name}"] = None if old is None or new is None else new - old
    return row | {"at_least": any(side["at_least"] for side in sides)}


def _largest_change(row: Row) -> tuple[float, ...]:
    order = ("measured_us", "predicted_us", "bytes", "kernels")
    return tuple(-round(abs(row[f"change_{name}"] or 0), 6) for name in order)


def _position(row: Row) -> tuple[str, int]:
    return PureWindowsPath(row["file"] or "").name, row["line"] or 0


def _paired_lines(first: list[Row], second: list[Row]) -> list[Pair]:
    """Both are in the order of their files. Each way of knowing a line pairs what the surer ones left."""
    partners: dict[int, int] = {}  # By their numbers, from the second's rows to the first's.

    def pair(keys: list[Hashable], others: list[Hashable]) -> None:
        taken = set(partners.values())
        waiting: dict[Hashable, list[int]] = {}
        for number, key in enumerate(keys):
            if key is not None and number not in taken:
                waiting.setdefault(key, []).append(number)
        for number, key in enumerate(others):
            if number not in partners and waiting.get(key):
                partners[number] = waiting[key].pop(0)

    has_text = all(any(row["code"] for row in side) for side in (first, second))
    ways: list[Callable[[Row], Hashable]] = [
        lambda row: (_position(row), row["code"]),
        lambda row: (_position(row)[0], row["code"]) if row["code"] else None,
        lambda row: row["code"] or None,
        lambda row: None if has_text and row["code"] else _position(row),
    ]
    for way in ways:
        pair([*map(way, first)], [*map(way, second)])
    # An edited line stands where the old one did: after the same line, among as many other edited ones.
    old, new = _stretches(first, {n: n for n in partners.values()}), _stretches(second, partners)
    pair(old, new)
    taken = set(partners.values())
    pairs: list[Pair] = [(first[partners[n]] if n in partners else None, x) for n, x in enumerate(second)]
    return pairs + [(row, None) for number, row in enumerate(first) if number not in taken]


def _stretches(rows: list[Row], paired: Mapping[int, int]) -> list[Hashable]:
    """For each line that has no partner, the last pair before it and the number of such lines after that."""
    marks, last = [], -1
    for number, row in enumerate(rows):
        last = paired.get(number, last) if row["line"] else last
        marks.append(last if number not in paired and row["line"] else None)
    counts = Counter(marks)
    return [None if each is None else (each, counts[each]) for each in marks]
