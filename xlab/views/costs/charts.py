"""The cost charts, as plotly figures in plain form, which the browser draws without Python's plotly.

A trace's `meta` says what its `customdata` holds, and so what a click selects. plotly reads tags in any
text, so the user's names are escaped.
"""

import math
import textwrap
from collections.abc import Callable, Mapping
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any

from xlab.record.lookup import lookup
from xlab.record.wording import dotted, floored, format_bytes, format_count, format_time, plural
from xlab.views.costs import tables
from xlab.views.kernels.figures import repeats
from xlab.views.metrics import FIGURES, is_floor
from xlab.views.source import briefly, place_in
from xlab.views.subject import Subject
from xlab.views.what_if.measuring import provenance

if TYPE_CHECKING:
    from plotly.graph_objects import Figure as Figure

Chart = dict[str, Any]

PREDICTED, MEASURED, MUTED = "#5b8def", "#12a594", "#8b93a1"
_BARS = 30
_BUFFERS_LISTED = 40
_PILE_LISTED = 8
#: In powers of ten, about the radius of the roofline's smallest point.
_SAME_POINT = 0.04


def steps(subject: Subject) -> Chart:
    rows = tables.steps(subject)
    shown = [name for name in FIGURES if rows[0][name] is not None]
    places = list(range(len(rows)))
    layout = _layout(
        xaxis=_named_ticks([row["name"] for row in rows]) | {"anchor": f"y{len(shown)}", "tickangle": -35}
    )
    data = []
    for number, name in enumerate(shown, 1):
        label, write = FIGURES[name]
        seconds = name == "predicted_us"
        texts = [floored(write(row[name] or 0), is_floor(name, row["at_least"])) for row in rows]
        title = f"predicted<br>on {escape(subject.record.target)}" if seconds else label
        data.append(
            {
                "type": "scatter",
                "mode": "lines+markers",
                "x": places,
                "y": [(row[name] or 0) * (1e-6 if seconds else 1) for row in rows],
                "yaxis": f"y{number}",
                "line": {"shape": "hv", "color": PREDICTED, "width": 1.5},
                "marker": {"size": 6},
                "cliponaxis": False,
                "fill": "tozeroy",
                "fillcolor": "rgba(91, 141, 239, 0.1)",
                **_clicks("steps", [0 if row["step"] is None else row["step"] + 1 for row in rows]),
                **_hover(
                    [f"{escape(row['name'])}<br>{label}: {x}" for row, x in zip(rows, texts, strict=True)]
                ),
            }
        )
        top = 1 - (number - 1) / len(shown)
        layout[f"yaxis{number if number > 1 else ''}"] = {
            "domain": [top - 0.84 / len(shown), top],
            "title": {
                "text": title + "<br>(at least)" * is_floor(name, rows[-1]["at_least"]),
                "font": {"size": 11},
                "standoff": 8,
            },
            "tickformat": "~s",
            "ticksuffix": "s" if seconds else "B" if name == "bytes" else "",
            "nticks": 4,
            "automargin": True,
            "rangemode": "tozero",
            "fixedrange": True,
        }
    return {"data": data, "layout": layout}


def kernels(subject: Subject) -> Chart:
    rows = _kernel_rows(subject)
    slowest = sorted(rows, key=lambda row: (-_time(row), -row["bytes"]))[:_BARS]
    timings = _timings(subject)
    by_bytes = [("bytes", f"moved by {subject.record.compiler}'s kernels; the dump has no times", MUTED)]
    places = list(range(len(slowest)))
    data = [
        {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "x": [row[column] for row in slowest],
            "y": places,
            "marker": {"color": colour},
            "text": ["at least" * (row["at_least"] and column != "measured_us") for row in slowest],
            **_clicks("kernels", [row["id"] for row in slowest]),
            **_hover([_describe(row) for row in slowest]),
        }
        for column, name, colour in timings or by_bytes
    ]
    part = f", for the top {_BARS} of {len(rows)} kernels" if len(rows) > _BARS else ""
    yaxis = _named_ticks([row["factor"] + row["kernel"] for row in slowest])
    yaxis |= {"showgrid": False, "ticklabelstandoff": 6}
    yaxis["range"] = [max(len(slowest), 12) - 0.4, -0.6]
    layout = _layout(
        xaxis={"title": {"text": f"{'µs' if timings else 'bytes'} a launch{part}"}},
        yaxis=yaxis,
        showlegend=True,
    )
    return {"data": data, "layout": layout}


def roofline(subject: Subject) -> Chart:
    """Flops a second against flops a byte. A kernel with no flops, or only floors, has no place on it."""
    rows = [x for x in _kernel_rows(subject) if x["flops"] and x["bytes"] and _time(x) and not x["at_least"]]
    intensities = [row["flops"] / row["bytes"] for row in rows]
    data = _roofs(subject, min(intensities, default=1), max(intensities, default=1))
    data += [_points(rows, *timing) for timing in _timings(subject)]
    if not rows and subject.record.compiler != "xlab":
        note = f"{subject.record.compiler}'s dump has no kernel times. Measure them on a GPU for a roofline."
        hidden = {"visible": False}
        layout = _layout(xaxis=hidden, yaxis=hidden, annotations=[{"text": note, "showarrow": False}])
        return {"data": [], "layout": layout}
    xaxis = {"type": "log", "dtick": 1, "title": {"text": "flops for each byte of memory traffic"}}
    yaxis = {"type": "log", "dtick": 1, "tickformat": "~s", "title": {"text": "flops a second"}}
    return {"data": data, "layout": _layout(xaxis=xaxis, yaxis=yaxis, showlegend=True)}


def _points(rows: tables.Rows, column: str, name: str, colour: str) -> dict[str, Any]:
    """Kernels that would cover one another share a point, which counts them. Small points lie on top."""

    def place(row: Mapping[str, Any]) -> tuple[float, float]:
        return row["flops"] / row["bytes"], row["flops"] / row[column] * 1e6

    piles: dict[tuple[float, ...], tables.Rows] = {}
    for row in sorted((each for each in rows if each[column]), key=lambda each: -each[column]):
        spot = tuple(map(math.log10, place(row)))
        near = next((each for each in piles if math.dist(each, spot) < _SAME_POINT), spot)
        piles.setdefault(near, []).append(row)
    tops = [pile[0] for pile in piles.values()]
    return {
        "type": "scatter",
        "mode": "markers+text",
        "name": name,
        "x": [place(row)[0] for row in tops],
        "y": [place(row)[1] for row in tops],
        "marker": {
            "color": colour,
            "symbol": "circle" if column == "predicted_us" else "diamond",
            "size": [7 + 13 * (row[column] / tops[0][column]) ** 0.5 for row in tops],
        },
        "text": [str(len(pile)) if len(pile) > 1 else "" for pile in piles.values()],
        "textposition": "bottom right",
        **_clicks("kernels", [[row["id"] for row in pile] for pile in piles.values()]),
        **_hover([_describe_pile(pile) for pile in piles.values()]),
    }


def _describe_pile(rows: tables.Rows) -> str:
    others = [escape(f"{row['kernel']} {row['source']}") for row in rows[1:]]
    if len(others) > _PILE_LISTED:
        others[_PILE_LISTED:] = [f"and {len(others) - _PILE_LISTED} more"]
    heading = [f"<br>{len(rows)} kernels are here, and each click selects the next:"] if others else []
    return "<br>".join([_describe(rows[0]), *heading, *others])


def _roofs(subject: Subject, least: float, most: float) -> list[dict[str, Any]]:
    if (target := subject.target) is None:
        return []
    bandwidth = target.bytes_per_us * 1e6
    # One issue slot can do a fused multiply-add, which is two flops.
    roofs = {
        "16-bit matrix products": target.matrix_flops_per_us * 1e6,
        "plain f32 arithmetic": 2 * target.operations_per_us * 1e6,
    }
    left, right = min(least / 2, 0.1), 2 * max(most, *(each / bandwidth for each in roofs.values()))
    return [
        {
            "type": "scatter",
            "mode": "lines",
            "name": f"{escape(target.label)}'s limit for {name}",
            "x": [left, roof / bandwidth, right],
            "y": [left * bandwidth, roof, roof],
            "line": {"color": MUTED, "width": 1.5, "dash": dash},
            "hoverinfo": "skip",
        }
        for (name, roof), dash in zip(roofs.items(), ("solid", "dot"), strict=True)
    ]


def memory(subject: Subject) -> Chart:
    rows, buffers = tables.memory(subject), subject.record.buffers
    live = {
        "type": "scatter",
        "mode": "lines+markers",
        "x": [row["position"] for row in rows],
        "y": [row["live_bytes"] for row in rows],
        "line": {"shape": "hvh", "color": PREDICTED, "width": 1.5},
        "marker": {"size": 5 if len(rows) < 100 else 1},
        "fill": "tozeroy",
        "fillcolor": "rgba(91, 141, 239, 0.15)",
        **_clicks("instructions", list(buffers.schedule) if buffers else []),
        **_hover(
            [f"{escape(row['instruction'])}<br>{format_bytes(row['live_bytes'])} in use" for row in rows]
        ),
    }
    layout = _layout(
        xaxis={
            "title": {"text": "position in the schedule"},
            "tickformat": "d",
            "dtick": 1 if len(rows) < 12 else None,
        },
        yaxis={
            "title": {"text": "memory in use"},
            "tickformat": "~s",
            "ticksuffix": "B",
            "rangemode": "tozero",
        },
    )
    if buffers is not None:
        label = f"peak {floored(format_bytes(buffers.peak_bytes), subject.record.hides_workspaces)}"
        where = {"x": buffers.peak_position, "y": buffers.peak_bytes, "ax": 0, "ay": -20}
        layout["annotations"] = [{"text": label, "arrowcolor": MUTED, "arrowwidth": 1, **where}]
    return {"data": [live], "layout": layout}


CHARTS: Mapping[str, Callable[[Subject], Chart]] = {
    each.__name__: each for each in (steps, kernels, roofline, memory)
}


def chart(subject: Subject, name: str) -> Chart:
    return CHARTS[name](subject)


def figure(subject: Subject, name: str) -> "Figure":
    import plotly.graph_objects

    drawn = plotly.graph_objects.Figure(chart(subject, name))
    drawn.update_layout(template="plotly_white", height=520)
    if lines := [escape(line) for note in subject.notes for line in textwrap.wrap(note, 110)]:
        title = {"text": "<br>".join(lines), "font": {"size": 11}, "x": 0.01, "y": 0.97, "yanchor": "top"}
        drawn.update_layout(title=title, margin={"t": 50 + 15 * len(lines)})
    return drawn


def peak(subject: Subject) -> dict[str, Any]:
    """The largest buffers in use when memory is at its peak."""
    if (buffers := subject.record.buffers) is None:
        return {"caption": "No buffers were assigned.", "buffers": []}
    live, table = buffers.live_at(buffers.peak_position), lookup(subject.record.final)
    rows = [
        {
            "id": each.instructions[0],
            "name": each.name,
            "detail": dotted(
                str(each.shape), each.role, briefly(place_in(table, table[each.instructions[0]]))
            ),
            "bytes": format_bytes(each.size),
            "share": each.size / max(live[0].size, 1),
        }
        for each in live[:_BUFFERS_LISTED]
        if each.instructions
    ]
    return {
        "caption": f"In use at the peak: {plural(len(live), 'buffer')}, {format_bytes(buffers.peak_bytes)}",
        "buffers": rows,
    }


def _kernel_rows(subject: Subject) -> tables.Rows:
    pairs = zip(tables.kernels(subject), subject.record.kernels, strict=True)
    return [row | {"id": kernel.instruction.id, "factor": repeats(kernel).factor} for row, kernel in pairs]


def _time(row: Mapping[str, Any]) -> float:
    return row["predicted_us"] or row["measured_us"] or 0


def _timings(subject: Subject) -> list[tuple[str, str, str]]:
    """The column, label and colour of each kind of time that is known."""
    record, timings = subject.record, []
    if record.compiler == "xlab":
        timings.append(("predicted_us", f"predicted for {escape(record.target)}", PREDICTED))
    if profile := subject.last_profile():
        timings.append(("measured_us", escape(provenance(profile)), MEASURED))
    return timings


def _describe(row: Mapping[str, Any]) -> str:
    taken = "recorded" if row["recorded"] else "measured"
    say = partial(floored, is_floor=row["at_least"])
    lines = [
        f"{row['kernel']} ({row['emitter']}) {row['source']}",
        f"{say(format_count(row['flops']))} flops, {say(format_bytes(row['bytes']))}",
        f"predicted {say(format_time(row['predicted_us']))}" if row["predicted_us"] is not None else "",
        f"{taken} {format_time(row['measured_us'])}" if row["measured_us"] is not None else "",
        f"{row['launches']} launches" if row["launches"] != 1 else "",
    ]
    return "<br>".join(map(escape, filter(None, lines)))


def _layout(**settings: Any) -> dict[str, Any]:
    legend = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"}
    return {"margin": {"l": 70, "r": 16, "t": 14, "b": 48}, "showlegend": False, "legend": legend} | settings


def _named_ticks(names: list[str]) -> dict[str, Any]:
    ticks = {"tickvals": list(range(len(names))), "ticktext": [escape(name) for name in names]}
    return ticks | {"automargin": True, "zeroline": False}


def _clicks(kind: str, targets: list[int] | list[list[int]]) -> dict[str, Any]:
    return {"meta": kind, "customdata": targets}


def _hover(texts: list[str]) -> dict[str, Any]:
    return {"hovertext": texts, "hoverinfo": "text"}
