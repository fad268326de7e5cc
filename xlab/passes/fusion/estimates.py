"""A generous estimate of what a move saves, from the bytes that it keeps out of memory, without planning it.

In a large computation most moves are overtaken: a better one changes their groups before their turn comes.
So the search prices a move only once its estimate is as good as the best price. An estimate that is too high
costs some planning. One that is too low delays its move, so that a slightly worse one may take its groups.
"""

import heapq
from collections.abc import Iterable

from xlab.cost.graph import Graph
from xlab.cost.model import memory_us, start_us
from xlab.passes.fusion.groups import Group, Grouping

#: Savings are compared to two digits, and a kernel seldom has the bus's full rate.
MARGIN = 1.1

#: A producer to copy, or two groups to merge.
Proposal = tuple[Group, ...]


class Unpriced:
    """Proposals by their estimates, each with the serial number that its move will have."""

    def __init__(self, grouping: Grouping) -> None:
        self._grouping = grouping
        self._heap: list[tuple[float, int, Proposal]] = []
        #: A producer's users change, so only its latest copy counts.
        self._latest: dict[Proposal, int] = {}

    def __len__(self) -> int:
        return len(self._heap)

    def add(self, proposal: Proposal, serial: int) -> None:
        if len(proposal) == 1:
            us, self._latest[proposal] = copy_saves_us(self._grouping, *proposal), serial
        else:
            us = merge_saves_us(self._grouping.graph, *proposal)
        heapq.heappush(self._heap, (-us, serial, proposal))

    def pop(self, at_least_us: float) -> tuple[Proposal, int] | None:
        """The best proposal whose groups still stand, if it may save so much."""
        while self._heap and -self._heap[0][0] >= at_least_us:
            _, serial, proposal = heapq.heappop(self._heap)
            if len(proposal) == 1:
                if self._latest.get(proposal) != serial:
                    continue
                del self._latest[proposal]
            if all(each in self._grouping for each in proposal):
                return proposal, serial
        return None


def copy_saves_us(grouping: Grouping, producer: Group) -> float:
    """Each user reads the producer's inputs in place of its outputs. If all do, its own kernel goes."""
    graph, users, gains = grouping.graph, grouping.users(producer), []
    read = producer.plan.work.bytes_read if producer.plan else 0  # Of a sliced input, this is only a part.
    for user in users:
        if not user.barrier:
            spared = _bytes(graph, [id for id in producer.outputs if id in user.inputs])
            added = min(_bytes(graph, [id for id in producer.inputs if id not in user.inputs]), read)
            gains.append((spared - added) / graph.target.bytes_per_us + _excess_us(graph, user))
    into_all = producer.predicted_us + sum(gains) if len(gains) == len(users) else 0
    return MARGIN * max(into_all, sum([each for each in gains if each > 0]))


def merge_saves_us(graph: Graph, first: Group, second: Group) -> float:
    """One kernel fewer starts, and what both groups touch is read once less."""
    target = graph.target
    shared = _bytes(graph, {*first.inputs, *first.outputs}.intersection(second.inputs + second.outputs))
    start = target.launch_us + 2 * target.load_latency_us
    return MARGIN * (
        start + shared / target.bytes_per_us + _excess_us(graph, first) + _excess_us(graph, second)
    )


def _bytes(graph: Graph, values: Iterable[int]) -> int:
    return sum([graph[id].bytes for id in values])


def _excess_us(graph: Graph, group: Group) -> float:
    """What a kernel takes besides its start and its bytes. A change of its plan might save all of it."""
    if not group.plan:
        return 0
    work = group.plan.work
    return max(group.predicted_us - start_us(work, graph.target) - memory_us(work, graph.target), 0)
