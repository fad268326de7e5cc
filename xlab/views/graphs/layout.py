"""Where nodes, links and frames go. Graphviz is told sizes and numbers only, never the user's text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from xlab.views.graphs.excerpt import connected, union
from xlab.views.graphs.graph import Graph, Key, Node
from xlab.views.graphs.graphviz import WORKER

#: The advance of a monospaced character at the sizes in graph.css.
TITLE_WIDTH, SMALL_WIDTH = 6.65, 5.75
MARGIN, GAP = 10.0, 22.0

Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Box:
    x: float
    y: float
    width: float
    height: float

    def overlaps(self, other: "Box") -> bool:
        across = self.x < other.x + other.width and other.x < self.x + self.width
        return across and self.y < other.y + other.height and other.y < self.y + self.height


@dataclass
class Layout:
    """In pixels from the top left. A link is a chain of cubic Béziers, then the tip of its arrow."""

    width: float
    height: float
    nodes: dict[Key, Box] = field(default_factory=dict)
    frames: dict[Key, Box] = field(default_factory=dict)
    links: dict[tuple[Key, Key], list[Point]] = field(default_factory=dict)


def lay_out(graphs: Sequence[Graph]) -> Layout:
    """One layout for all the graphs, so that a node is at the same place in each.

    Unconnected pieces are laid out one by one and stacked in columns, since Graphviz would put them in one
    long row, and its own packing fails on frames.
    """
    whole = union(graphs)
    sizes = {key: max(size_of(x.nodes[key]) for x in graphs if key in x.nodes) for key in whole.nodes}
    pieces = sorted(connected(whole, list(whole.nodes), whole.links), key=lambda keys: len(keys) == 1)
    found = [(keys, _graphviz(_dot(whole, keys, sizes))) for keys in pieces]
    extents = [_numbers(each["bb"])[2:] for _, each in found]
    area = sum((width + GAP) * (height + GAP) for width, height in extents)
    # Aim at a picture about twice as high as wide, and start a new column when one is full.
    room = max([math.sqrt(2 * area), *(height + 4 * GAP for _, height in extents)])
    layout, left, top = Layout(2 * MARGIN, 2 * MARGIN), MARGIN, MARGIN
    for (keys, piece), (width, height) in zip(found, extents, strict=True):
        if top + height > room:
            left, top = layout.width - MARGIN + GAP, MARGIN
        _place(layout, piece, (left, top + height), keys, _frames(whole, keys), sizes)
        layout.width = max(layout.width, left + width + MARGIN)
        layout.height = max(layout.height, top + height + MARGIN)
        top += height + GAP
    return layout


def _place(
    layout: Layout,
    piece: dict[str, Any],
    origin: Point,
    keys: Sequence[Key],
    frames: Sequence[Key],
    sizes: Mapping[Key, Point],
) -> None:
    """Add Graphviz's answer for one piece, whose y runs upward from `origin`."""

    def point(text: str) -> Point:
        x, y = _numbers(text.removeprefix("e,"))
        return origin[0] + x, origin[1] - y

    numbered: dict[int, Key] = {}
    for each in piece["objects"]:
        if each["name"].startswith("cluster"):
            left, bottom, right, top = _numbers(each["bb"])
            box = Box(origin[0] + left, origin[1] - top, right - left, top - bottom)
            layout.frames[frames[int(each["name"].removeprefix("cluster"))]] = box
        else:
            key = numbered[each["_gvid"]] = keys[int(each["name"])]
            (x, y), (width, height) = point(each["pos"]), sizes[key]
            layout.nodes[key] = Box(x - width / 2, y - height / 2, width, height)
    for each in piece.get("edges", ()):
        if each.get("style") != "invis":
            tip, *curve = map(point, each["pos"].split())
            layout.links[numbered[each["tail"]], numbered[each["head"]]] = [*curve, tip]


def _numbers(text: str) -> list[float]:
    return [float(each) for each in text.split(",")]


def _frames(graph: Graph, keys: Sequence[Key]) -> list[Key]:
    return [frame for frame in dict.fromkeys(graph.nodes[key].frame for key in keys) if frame is not None]


def size_of(node: Node) -> tuple[float, float]:
    note = (len(node.note) + 1) * SMALL_WIDTH if node.note else 0
    if not node.subtitle:
        return max(len(node.title) * SMALL_WIDTH + note + 14, 22), 16
    return max(len(node.title) * TITLE_WIDTH + note, len(node.subtitle) * SMALL_WIDTH) + 18, 31


def _dot(graph: Graph, keys: Sequence[Key], sizes: Mapping[Key, Point]) -> str:
    number = {key: position for position, key in enumerate(keys)}
    is_labelled = any(each.label or each.bytes for each in graph.links.values())
    lines = [
        f"digraph {{ newrank=true; nodesep=0.15; ranksep={0.3 if is_labelled else 0.21}; nslimit=4;",
        'node [shape=box, fixedsize=true, label=""]; edge [arrowsize=0.5];',
    ]
    framed: dict[Key | None, list[str]] = {}
    for key in keys:
        size = f"width={sizes[key][0] / 72:.3f}, height={sizes[key][1] / 72:.3f}"
        framed.setdefault(graph.nodes[key].frame, []).append(f"{number[key]} [{size}];")
    lines += framed.get(None, ())
    for position, frame in enumerate(_frames(graph, keys)):
        room = f'<td fixedsize="true" width="{len(graph.frames[frame]) * SMALL_WIDTH:.0f}" height="8"></td>'
        label = f'<<table border="0" cellspacing="0" cellpadding="0"><tr>{room}</tr></table>>'
        lines += [f"subgraph cluster{position} {{ label={label}; labeljust=l;", *framed[frame], "}"]
    lines += [f"{number[source]} -> {number[target]};" for source, target in graph.links if source in number]
    lines += [f"{number[x]} -> {number[y]} [style=invis, weight=0];" for x, y in _stacking(graph, keys)]
    return " ".join([*lines, "}"])


def _stacking(graph: Graph, keys: Sequence[Key]) -> list[tuple[Key, Key]]:
    """Unseen links that put a kernel below those it reads from. Side by side, they would be far too wide."""
    fed = {b for a, b in graph.links if graph.nodes[a].frame == graph.nodes[b].frame}
    tops: dict[Key, list[Key]] = {}
    bottoms: dict[Key, Key] = {}
    for key in keys:
        if (frame := graph.nodes[key].frame) is not None:
            tops.setdefault(frame, []).extend([] if key in fed else [key])
            bottoms[frame] = key if "stub" not in graph.nodes[key].styles else bottoms.get(frame, key)
    pairs: dict[tuple[Key, Key], None] = {}
    for (source, target), link in graph.links.items():
        above, below = graph.nodes[source].frame, graph.nodes[target].frame
        if link.bytes and above != below and below in tops and "stub" not in graph.nodes[source].styles:
            pairs.update(((source if above is None else bottoms[above], top), None) for top in tops[below])
    return list(pairs)


@lru_cache(maxsize=256)
def _graphviz(dot: str) -> dict[str, Any]:
    return WORKER.ask(dot)
