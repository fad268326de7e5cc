"""A laid-out graph as SVG. The same markup serves the widget, the HTML export and the saved picture.

Looks are in widgets/graph.css. Every piece of text goes through `escaped`, and attributes through `tag`.
"""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from html import escape

from xlab.record.logged import DumpedKernel
from xlab.record.record import Record
from xlab.record.wording import format_bytes
from xlab.views.assets import light_stylesheet
from xlab.views.graphs.graph import Graph, Link, Node, shorten
from xlab.views.graphs.layout import SMALL_WIDTH, Box, Layout, Point

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_SMALLEST_LABELLED = 1000
_BARS = 16


@dataclass(frozen=True)
class Drawing:
    title: str
    width: float
    height: float
    markup: str


def draw(title: str, graph: Graph, layout: Layout) -> Drawing:
    parts = [_frame(key, layout.frames[key]) for key in graph.frames if key in layout.frames]
    parts += [
        _link(ends, link, layout.links[ends]) for ends, link in graph.links.items() if ends in layout.links
    ]
    parts += [
        tag("text", escaped(graph.frames[key]), class_="xlab-label xlab-caption", x=box.x + 8, y=box.y + 13)
        for key, box in layout.frames.items()
        if key in graph.frames
    ]
    parts += _labels(graph, layout)
    parts += [_node(key, node, layout.nodes[key]) for key, node in graph.nodes.items()]
    return Drawing(title, layout.width, layout.height, "".join(parts))


def listing(title: str, lines: Sequence[tuple[str, str]]) -> Drawing:
    """A diff, as lines after their signs."""
    width, parts = 30 + SMALL_WIDTH * max(len(text) for _, text in lines), []
    for number, (sign, text) in enumerate(lines):
        if style := {"+": "xlab-line-added", "-": "xlab-line-removed"}.get(sign):
            parts.append(tag("rect", class_=style, x=4, y=4 + 14 * number, width=width - 8, height=14))
        shown = escaped(f"{sign} {text}".replace(" ", "\xa0"))
        parts.append(tag("text", shown, class_="xlab-label xlab-listed", x=8, y=14 + 14 * number))
    return Drawing(title, width, 8 + 14 * len(lines), "".join(parts))


def bars(record: Record) -> Drawing:
    """The slowest kernels as a bar chart, for where plotly cannot run."""
    slowest = sorted(record.kernels, key=lambda each: -each.weight)[:_BARS]
    parts = []
    for number, each in enumerate(slowest):
        y, width = 8 + 18 * number, 360.0 * each.weight / (slowest[0].weight or 1)
        parts += [
            tag("text", escaped(shorten(each.name, 26)), x=10, y=y + 10),
            tag("rect", x=170, y=y, width=width, height=13, rx=2),
            tag("text", each.format_weight(), x=176 + width, y=y + 10),
        ]
    markup = tag("g", "".join(parts), class_="xlab-frame")
    title = f"The slowest kernels, as predicted for {record.target}"
    if record.compiler != "xlab":
        is_timed = any(isinstance(each, DumpedKernel) and each.time for each in slowest)
        by = "their recorded times" if is_timed else "the bytes that they move"
        title = f"{record.compiler}'s kernels, by {by}"
    return Drawing(title, 600, 16 + 18 * len(slowest), markup)


def picture(drawings: Sequence[Drawing], footnotes: Sequence[str] = ()) -> str:
    """A file that stands alone: the drawings side by side, under their titles, in the light theme."""
    parts, left = [], 0.0
    for each in drawings:
        heading = tag("text", escaped(each.title), class_="xlab-heading", x=10, y=18)
        body = tag("g", each.markup, transform="translate(0 24)")
        parts.append(tag("g", heading + body, transform=f"translate({left:.0f} 0)"))
        left += max(each.width, len(each.title) * 7 + 20) + 16
    height = max(each.height for each in drawings) + 24
    columns = max(int(left / SMALL_WIDTH) - 4, 80)
    for line in (line for each in footnotes for line in textwrap.wrap(each, columns)):
        parts.append(tag("text", escaped(line), class_="xlab-label", x=10, y=height + 8))
        left, height = max(left, len(line) * SMALL_WIDTH + 20), height + 16
    head = tag("style", light_stylesheet()) + tag("rect", width=left, height=height, fill="#fff")
    size = {"width": left, "height": height, "viewBox": f"0 0 {left:.0f} {height:.0f}"}
    return tag("svg", head + "".join(parts), xmlns="http://www.w3.org/2000/svg", **size)


def _frame(key: object, box: Box) -> str:
    shape = tag("rect", x=box.x, y=box.y, width=box.width, height=box.height, rx=7)
    id = key if isinstance(key, int) else None
    return tag("g", shape, class_="xlab-frame", data_id=id, data_ids=id, data_opens=id and "kernel:")


def _node(key: object, node: Node, box: Box) -> str:
    note = (
        tag("tspan", escaped(node.note), class_="xlab-note", dx=SMALL_WIDTH * (node.note[0] != "."))
        if node.note
        else ""
    )
    parts = [tag("rect", class_="xlab-box", width=box.width, height=box.height, rx=4 if node.subtitle else 8)]
    if node.share:
        parts.append(tag("rect", class_="xlab-share", width=box.width * node.share, height=box.height, rx=4))
    if node.subtitle:
        parts += [
            tag("rect", class_="xlab-stripe", x=3, y=5, width=2.5, height=box.height - 10, rx=1),
            tag("text", tag("tspan", escaped(node.title), class_="xlab-title") + note, x=10, y=13.5),
            tag("text", escaped(node.subtitle), class_="xlab-note", x=10, y=25.5),
        ]
    else:
        parts.append(tag("text", escaped(node.title) + note, class_="xlab-pill", x=box.width / 2, y=11.3))
    if node.badge:
        width = max(len(node.badge) * SMALL_WIDTH + 6, 13)
        badge = tag("rect", x=-width / 2, y=-6.5, width=width, height=13, rx=6.5) + tag(
            "text", escaped(node.badge), y=3.3
        )
        parts.append(
            tag("g", badge, class_="xlab-badge", transform=f"translate({box.width + 4 - width / 2:.1f} -1)")
        )
    return tag(
        "g",
        "".join(parts),
        class_=" ".join(f"xlab-{each}" for each in ("node", *node.styles)),
        transform=f"translate({box.x:.1f} {box.y:.1f})",
        data_key=key,
        data_id=node.id,
        data_ids=" ".join(map(str, node.ids)) or None,
        data_opens=node.opens or None,
    )


def _link(ends: tuple[object, object], link: Link, points: Sequence[Point]) -> str:
    *curve, tip = points
    path = f"M{_pair(curve[0])}C{' '.join(map(_pair, curve[1:]))}"
    # A megabyte is a thin line and a gigabyte a thick one.
    width = min(max(0.75 * math.log10(link.bytes) - 3.6, 1.1), 3.4) if link.bytes else 1
    (x, y), spread = curve[-1], 0.42 + width / 7
    across = (tip[1] - y) * spread, (x - tip[0]) * spread
    corners = [(x + across[0], y + across[1]), tip, (x - across[0], y - across[1])]
    parts = [
        tag("path", class_="xlab-reach", d=path) if link.value is not None else "",
        tag("path", class_="xlab-line", d=path, stroke_width=width if link.bytes else None),
        tag("path", class_="xlab-arrow", d=f"M{' '.join(map(_pair, corners))}Z"),
    ]
    return tag(
        "g",
        "".join(parts),
        class_="xlab-link xlab-memory" if link.bytes else "xlab-link",
        data_source=ends[0],
        data_target=ends[1],
        data_value=link.value,
        data_reader=link.reader,
        data_within=link.within,
    )


def _labels(graph: Graph, layout: Layout) -> Iterator[str]:
    """Each link's label, at the first of a few places beside it where it covers no other text."""
    captions = [replace(each, height=16) for each in layout.frames.values()]
    taken, sized = [*layout.nodes.values(), *captions], set()
    least = max([_SMALLEST_LABELLED, *(each.bytes / 100 for each in graph.links.values())])
    for ends, link in graph.links.items():
        is_sized = link.bytes >= least and (ends[0], link.value) not in sized
        if not (label := link.label or (format_bytes(link.bytes) if is_sized else "")):
            continue
        curve, width = layout.links[ends][:-1], len(label) * SMALL_WIDTH
        middles = [
            ((a[0] + b[0]) / 2, (a[1] + b[1]) / 2) for a, b in zip(curve[1::3], curve[2::3], strict=True)
        ]
        places = (Box(x + side, y - 2, width, 8) for x, y in middles for side in (6, -6 - width))
        if box := next((each for each in places if not any(map(each.overlaps, taken))), None):
            taken.append(box)
            sized.add((ends[0], link.value))
            style = "xlab-label xlab-bytes" if link.bytes else "xlab-label"
            yield tag("text", escaped(label), class_=style, x=box.x, y=box.y + 7.5)


def _pair(point: Point) -> str:
    return f"{point[0]:.1f},{point[1]:.1f}"


def escaped(text: str) -> str:
    return escape(_NOT_IN_XML.sub("\ufffd", text))


def tag(name: str, markup: str = "", /, **attributes: object) -> str:
    written = ""
    for key, value in attributes.items():
        if value is not None:
            shown = f"{value:.1f}" if isinstance(value, float) else escaped(str(value))
            written += f' {key.rstrip("_").replace("_", "-")}="{shown}"'
    return f"<{name}{written}>{markup}</{name}>"
