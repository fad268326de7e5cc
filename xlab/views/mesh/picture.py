"""The Mesh view as a picture: the timeline, the costliest collectives, and the cause of the first."""

from collections.abc import Iterator
from textwrap import wrap
from typing import Any

from xlab.views.graphs.svg import Drawing, escaped, listing, tag
from xlab.views.mesh.overview import mesh
from xlab.views.mesh.pieces import draw_pieces
from xlab.views.subject import Subject

_LEFT, _WIDTH, _LANE = 96.0, 760.0, 18.0
_COLLECTIVES = 6


def mesh_picture(subject: Subject) -> Drawing:
    answer = mesh(subject)
    found = answer["collectives"][:_COLLECTIVES]
    lines = ["   ".join(f"{label} {value}" for label, value in answer["figures"]), ""]
    lines += [
        f"{x['kind']:19}{x['axes']:14}{x['bytes']:>14}{x['time'] or '':>12}   {x['cause']}" for x in found
    ]
    lines += ["", *wrap(f"{found[0]['headline']} {found[0]['reason']}", 140)] if found else []
    text = listing("", [(" ", each) for each in lines])
    top = 3 * _LANE + 10
    parts = [*_timeline(answer["lanes"]), tag("g", text.markup, transform=f"translate(0 {top:.0f})")]
    left, top, height = 10.0, top + text.height + 6, 0.0
    for each in (found or answer["arrays"] or [{"arrays": []}])[0]["arrays"]:
        drawing = draw_pieces(subject.record, **each["pieces"])
        title = tag("text", escaped(f"{each['name']}: {each['sharding']}"), class_="xlab-heading", y=12)
        body = tag("g", drawing.markup, transform="translate(0 18)")
        parts.append(tag("g", title + body, transform=f"translate({left:.0f} {top:.0f})"))
        left, height = left + drawing.width + 20, drawing.height + 24
    title = "Mesh: " + " × ".join(f"{name} ({size:,})" for name, size in answer["axes"])
    return Drawing(title, max(_LEFT + _WIDTH + 10, left, text.width), top + height, "".join(parts))


def _timeline(lanes: dict[str, Any]) -> Iterator[str]:
    def bar(start: float, end: float, lane: int, style: str) -> str:
        width = max(_WIDTH * (end - start) - 0.5, 0.3)
        return tag(
            "rect",
            class_=style,
            x=_LEFT + _WIDTH * start,
            y=4 + lane * (_LANE + 3),
            width=width,
            height=_LANE,
        )

    for lane, name in enumerate(("compute", "communication")):
        yield tag("text", name, class_="xlab-axis", x=10, y=17 + lane * (_LANE + 3))
    for each in lanes["bars"]:
        if not each["is_collective"]:
            yield bar(each["start"], each["end"], 0, "xlab-on-compute")
            continue
        yield bar(each["start"], each["end"], 1, "xlab-on-wire xlab-behind")
        if each["exposed"]:
            yield bar(each["end"] - each["exposed"], each["end"], 1, "xlab-on-wire")
    caption = f"{lanes['caption']}. What is exposed is dark."
    yield tag("text", escaped(caption), class_="xlab-axis", x=_LEFT, y=3 * _LANE + 3)
