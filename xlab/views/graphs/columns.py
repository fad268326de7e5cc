"""The overview's layout: nodes in their order, down one column and then the next, each frame kept whole."""

from itertools import groupby

from xlab.hlo.sizes import ceil_div
from xlab.views.graphs.graph import Graph, Key
from xlab.views.graphs.layout import MARGIN, Box, Layout, Point, size_of

_ROW, _CAPTION, _PADDING = 43.0, 20.0, 8.0
#: Room at the right of a column for the links that skip a row.
_ARCS = 26.0
_ARROW = 5.0


def in_columns(graph: Graph) -> Layout:
    """The nodes of one frame must be neighbours in the graph's order."""
    runs = groupby(graph.nodes, lambda key: graph.nodes[key].frame or key)
    blocks = [list(run) for _, run in runs]
    most_rows = max(ceil_div(len(graph.nodes), 2) + 2, *map(len, blocks))
    width, height = max(size_of(each) for each in graph.nodes.values())
    outer = width + 2 * _PADDING + _ARCS
    layout, left, top, rows = Layout(0, 0), MARGIN, MARGIN, 0
    for block in blocks:
        if rows + len(block) > most_rows:
            left, top, rows = left + outer + 2 * _PADDING, MARGIN, 0
        if (frame := graph.nodes[block[0]].frame) is not None:
            layout.frames[frame] = Box(left, top, outer, _CAPTION + len(block) * _ROW - 4)
            top += _CAPTION
        for key in block:
            layout.nodes[key] = Box(left + _PADDING, top, width, height)
            top += _ROW
        top, rows = top + _PADDING * (frame is not None), rows + len(block)
        layout.width, layout.height = left + outer + MARGIN, max(layout.height, top)
    layout.links = {ends: _route(layout, ends) for ends in graph.links}
    return layout


def _route(layout: Layout, ends: tuple[Key, Key]) -> list[Point]:
    source, target = layout.nodes[ends[0]], layout.nodes[ends[1]]
    if source.x == target.x and target.y - source.y < 1.8 * _ROW:
        x, start, end = source.x + source.width / 2, source.y + source.height, target.y - _ARROW
        return [(x, start), (x, start), (x, end), (x, end), (x, target.y)]
    right = source.x + source.width
    start, end = source.y + source.height * 0.7, target.y + target.height * 0.3
    if source.x == target.x:
        bulge = right + min(12 + (end - start) / 12, _ARCS + 10)
        return [(right, start), (bulge, start), (bulge, end), (right + _ARROW, end), (right, end)]
    lane = target.x - 2 * _PADDING
    return [
        (right, start),
        (lane + _ARCS, start),
        (lane - _ARCS, end),
        (target.x - _ARROW, end),
        (target.x, end),
    ]
