"""Cutting a graph down to what one can read, and what Graphviz lays out at once.

A large graph is read a *page* at a time. An edge that leaves the page ends in a *stub*, a small pill that
names the other end. So does an edge that would span many ranks, since those set the cost of a layout and
make the hairball. The two sides of a step are cut alike, so that they can share one layout.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

import networkx as nx

from xlab.views.graphs.graph import Graph, Key, Link, Node, shorten

#: A graph of up to this many nodes is drawn whole.
WHOLE = 170
PAGE = 60
_LONGEST_SPAN = 10
_MOST_USERS = 6
_MOST_INPUTS = 10


def union(graphs: Sequence[Graph]) -> Graph:
    """All nodes and links, in the last graph's order; a node it lacks follows the one that it followed."""
    *earlier, last = graphs
    order: dict[Key, tuple[int, int]] = {key: (position, 0) for position, key in enumerate(last.nodes)}
    whole = Graph()
    for graph in earlier:
        anchor = -1
        for position, key in enumerate(graph.nodes, 1):
            anchor = order.setdefault(key, (anchor, position))[0]
    for graph in graphs:
        whole.links |= graph.links
        whole.frames |= graph.frames
    for key in sorted(order, key=order.__getitem__):
        versions = [graph.nodes[key] for graph in graphs if key in graph.nodes]
        frame = next((each.frame for each in reversed(versions) if each.frame is not None), None)
        whole.nodes[key] = replace(versions[-1], frame=frame) if versions[-1].frame != frame else versions[-1]
    return whole


def pages(graph: Graph, keys: Iterable[Key] | None = None) -> list[list[Key]]:
    """Some nodes, by default all, as pages. What is connected, or in one frame, stays together if it fits."""
    wanted = set(graph.nodes if keys is None else keys)
    ordered = [key for key in graph.nodes if key in wanted]
    if len(ordered) <= (WHOLE if keys is None else PAGE):
        return [ordered]
    filled: list[list[Key]] = [[]]
    # A constant that many read does not make them one story.
    ties = (ends for ends in graph.links if graph.nodes[ends[0]].subtitle)
    for part in [ordered] if keys is None else connected(graph, ordered, ties):
        if len(part) <= PAGE:
            runs = [part]
        else:
            framed = groupby(part, lambda key: key if (frame := graph.nodes[key].frame) is None else frame)
            whole = [list(run) for _, run in framed]
            runs = [run[start : start + WHOLE] for run in whole for start in range(0, len(run), WHOLE)]
        for run in runs:
            if len(filled[-1]) > PAGE / 10 and len(filled[-1]) + len(run) > PAGE:
                filled.append([])
            filled[-1] += run
    return filled


def excerpts(graphs: Sequence[Graph], whole: Graph, page: Sequence[Key]) -> list[Graph]:
    """One page of each graph. `whole` is their union."""
    here = set(page)
    inside = [ends for ends in whole.links if ends[0] in here and ends[1] in here]
    drawn = _short(whole, page, inside)
    return [_excerpt(graph, here, drawn) for graph in graphs]


def connected(graph: Graph, keys: Sequence[Key], links: Iterable[tuple[Key, Key]]) -> list[list[Key]]:
    """`keys` in the pieces that `links` and frames hold together, each in order."""
    pieces, wanted = nx.utils.UnionFind(keys), set(keys)
    for ends in filter(wanted.issuperset, links):
        pieces.union(*ends)
    for key in keys:
        if (frame := graph.nodes[key].frame) is not None:
            pieces.union(key, f"frame {frame}")
    found: dict[Key, list[Key]] = {}
    for key in keys:
        found.setdefault(pieces[key], []).append(key)
    return list(found.values())


def _short(whole: Graph, page: Sequence[Key], links: Sequence[tuple[Key, Key]]) -> set[tuple[Key, Key]]:
    """The links worth drawing in full, judged by a rough guess at the ranks that Graphviz will choose."""
    inputs: dict[Key, list[Key]] = {key: [] for key in page}
    users: dict[Key, list[Key]] = {key: [] for key in page}
    for source, target in links:
        inputs[target].append(source)
        users[source].append(target)
    rank: dict[Key, int] = {}
    for key in page:
        rank[key] = 1 + max((rank.get(each, 0) for each in inputs[key]), default=0)
    for key in reversed(page):
        if users[key] and len(inputs[key]) <= len(users[key]):
            rank[key] = max(rank[key], min(rank[each] for each in users[key]) - 1)

    short: set[tuple[Key, Key]] = set()
    for key in page:
        span = _LONGEST_SPAN if whole.nodes[key].subtitle else 1
        nearest = sorted(users[key], key=rank.__getitem__)[:_MOST_USERS]
        near = [each for each in nearest if rank[each] - rank[key] <= span]
        short.update((key, each) for each in near or ([] if inputs[key] else nearest[:1]))
    return short


def _excerpt(graph: Graph, here: set[Key], drawn: set[tuple[Key, Key]]) -> Graph:
    part = Graph({key: node for key, node in graph.nodes.items() if key in here})
    part.frames = {
        each.frame: graph.frames[each.frame] for each in part.nodes.values() if each.frame is not None
    }
    stubs: Counter[Key] = Counter()
    elsewhere: dict[Key, list[tuple[Key, Link]]] = {}
    for (source, target), link in graph.links.items():
        if (source, target) in drawn:
            part.links[source, target] = link
            continue
        if source in here:
            elsewhere.setdefault(source, []).append((target, link))
        if target in here:
            stubs[target] += 1
            if stubs[target] <= _MOST_INPUTS:
                part.nodes[key := f"{source} to {target}"] = _stub(graph.nodes[source], graph.nodes[target])
                part.links[key, target] = link
    for target, count in stubs.items():
        if count > _MOST_INPUTS:
            part.nodes[key := f"more to {target}"] = Node(f"{count - _MOST_INPUTS} more", styles=("stub",))
            part.links[key, target] = Link()
    for source, readers in elsewhere.items():
        if graph.nodes[source].subtitle:
            (target, link), others = readers[0], len(readers) - 1
            stub = _stub(graph.nodes[target], graph.nodes[source])
            part.nodes[key := f"{source} onward"] = replace(stub, note=f"+{others}" if others else "")
            part.links[source, key] = link
    return part


def _stub(node: Node, beside: Node) -> Node:
    """The pill that stands for `node` next to another. It is inside a frame only if both are in that one."""
    styles = ("stub",) if node.subtitle else ("input",)
    return Node(
        shorten(node.name, 18) or node.title,
        id=node.id,
        ids=node.ids[:1],
        frame=node.frame if node.frame == beside.frame else None,
        styles=styles,
        opens="node:",
    )
