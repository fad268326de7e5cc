"""The search for moves: one queue of all that are possible, best first, until none saves time."""

import heapq
import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import TypeGuard

from xlab.hlo import ops
from xlab.passes.fusion.estimates import Proposal, Unpriced
from xlab.passes.fusion.groups import FREE, MAX_SIBLINGS, Group, is_free_reshape
from xlab.passes.fusion.log import DecisionLog
from xlab.passes.fusion.moves import Move, Moves
from xlab.passes.fusion.products import release_products, through_reshapes
from xlab.passes.fusion.script import Phase, Script, key_of
from xlab.record.decisions import Candidate, Refusal

#: A group is paired with this many of its nearest users and siblings.
NEAREST = 8
#: A group with more producers than this is not priced with each of them again whenever it takes one in.
MANY_PRODUCERS = 32
#: Siblings must share at least this part of what one of them reads.
SHARED_PART = 1 / 8
#: Reductions of one shape may share less, if they take under so many launches' time: saving one then counts.
SHORT_LAUNCHES = 100
#: How much slower a user may be predicted to run with a reshape or a constant in it.
FREE_TOLERANCE = 0.1
LEAST_SAVING_US = 1e-3
#: How many of the moves that were passed over the record keeps with each one that was made.
QUEUE_SHOWN = 5
#: Up to so many instructions a move is priced when it is proposed, so that the record shows the true next
#: best. Past that, it waits as `estimates.py` explains.
PRICED_AT_ONCE = 500


#: Minus the saving, the size of what it makes, a serial number, and the move.
_Entry = tuple[float, int, int, Move]


class Search:
    """`marked` are the products whose emitter the user chose."""

    def __init__(self, moves: Moves, marked: Collection[int] = ()) -> None:
        self._marked, self._phase = marked, Phase()
        self.moves, self.grouping, self.graph = moves, moves.grouping, moves.graph
        self.log = DecisionLog(self.grouping)
        self._queue: list[_Entry] = []
        self._unpriced = Unpriced(self.grouping)
        self._short_us = SHORT_LAUNCHES * self.graph.target.launch_us
        self._folds = frozenset(node.id for node in self.graph.values() if node.fold)
        self._serial = itertools.count()
        #: A move near the top of the queue is passed over many times.
        self._candidate = lru_cache(8 * QUEUE_SHOWN)(self.log.candidate)
        #: Producers with so many users, or whose only user has so many producers, that pricing their copy
        #: after each move would take quadratic time.
        self._crowded: dict[Group, None] = {}

    def _copy_what_is_free(self) -> None:
        splats: set[int] = set()
        for node in self.graph.values():
            spreads = isinstance(node.op, ops.Broadcast | ops.Reshape) and node.operands[0] in splats
            if not node.refusal and (spreads or isinstance(node.op, ops.Constant)):
                splats.add(node.id)
        for node in reversed(self.graph.values()):
            if (node.id in splats or is_free_reshape(node)) and node.id in self.grouping.owner:
                move = self.moves.copy(self.grouping.owner[node.id], FREE_TOLERANCE)
                if move and move.fused_us <= move.unfused_us * (1 + FREE_TOLERANCE):
                    self._apply(move)

    def run(self, strict_math: bool, earlier: Script | None = None) -> Script:
        """Make moves until none saves time, starting with those of an `earlier` search."""
        script = Script()
        self._copy_what_is_free()
        self._phase = script.before_products
        self._propose(self._follow(earlier.before_products) if earlier else self.grouping.in_order())
        self._drain()
        self._end_phase()
        products = release_products(self.grouping, strict_math)
        widened = [x for move in through_reshapes(self.moves, products) for x in self._apply(move)]
        self._phase = script.with_products
        self._propose(self._follow(earlier.with_products) if earlier else products + widened)
        while True:
            self._drain()
            # Only near pairs are proposed, so the last look at every edge can still find a saving.
            if not (missed := [outcome for _, _, outcome in self.edges() if _saves_time(outcome)]):
                self._end_phase()
                return script
            for stale in filter(self._is_live, missed):
                if _saves_time(move := self.moves.best_for_edge(stale.producer, stale.before[-1])):
                    self._propose(self._apply(move))

    def force(self, producer: int, consumer: int) -> None:
        """Put the producer into every group that computes the consumer, whatever that costs."""
        grouping = self.grouping
        while user := next(
            (x for x in grouping.groups if consumer in x.members and producer not in x.members), None
        ):
            holders = (x for x in (*grouping.producers(user), *grouping.groups) if producer in x.members)
            holder = grouping.owner.get(producer) or next(holders)
            outcome = self.moves.best_for_edge(holder, user)
            ends = {producer, consumer}
            if isinstance(outcome, Move) and not any(ends <= new.members for new, _ in outcome.after):
                outcome = self.moves.merge(holder, user)
            if isinstance(outcome, Refusal):
                self.log.could_not_force(producer, consumer, outcome)
                return
            self._apply(outcome, forced=True)

    def edges(self) -> Iterator[tuple[int, Group, Move | Refusal]]:
        """Each value that one kernel writes and another reads, with the best that could be done about it."""
        for user in self.grouping.in_order():
            for id in user.inputs if self._is_kernel(user) else ():
                outcome = None
                while True:  # Look through free reshapes and picks from tuples to the kernel behind them.
                    producer = self.grouping.owner[id]
                    is_view = producer.plan is FREE or (
                        isinstance(self.graph[id].op, ops.GetTupleElement) and not producer.plan
                    )
                    if not (is_view or self._is_kernel(producer)):
                        break
                    outcome = outcome or self.moves.best_for_edge(producer, user)
                    if not is_view:
                        yield id, user, outcome
                        break
                    id = producer.inputs[0]

    def _follow(self, phase: Phase) -> list[Group]:
        """Make a phase's moves again, and return the groups that came out differently."""
        for move, passed_over in phase.again(self.moves, self._marked):
            self._apply(move, passed_over=passed_over)
        return phase.disturbed(self.grouping, self._marked)

    def _end_phase(self) -> None:
        self._phase.ending = frozenset(map(key_of, self.grouping.groups))
        self._phase = Phase()

    # The queue.

    def _drain(self) -> None:
        """Take the best move and price it again. Make it if it is as good as it was, and else put it back."""
        while self._queue or self._unpriced or self._crowded:
            if due := self._unpriced.pop(at_least_us=-self._queue[0][0] if self._queue else -math.inf):
                self._price(*due)
                continue
            if not self._queue:
                if self._crowded and (producer := self._crowded.popitem()[0]) in self.grouping:
                    self._push(self.moves.copy(producer), next(self._serial))
                continue
            stale = heapq.heappop(self._queue)[-1]
            if not self._is_live(stale):
                continue
            first, last = stale.before[0], stale.before[-1]
            move = self.moves.copy(first) if stale.kind == "copy" else self.moves.merge(first, last)
            if isinstance(move, Move) and move.saved_us >= stale.saved_us:
                self._propose(self._apply(move))
            else:
                self._push(move, next(self._serial))

    def _propose(self, groups: Iterable[Group]) -> None:
        """Queue every move that involves one of these groups."""
        grouping = self.grouping
        producers: dict[Group, None] = {}
        pairs: dict[frozenset[Group], tuple[Group, Group]] = {}
        for group in (each for each in groups if each in grouping and not each.barrier):
            upstream = [each for each in grouping.producers(group) if not each.barrier]
            producers[group] = None
            for each in upstream:
                readers = max(len(grouping.readers[id]) for id in each.outputs)
                is_crowded = readers > MAX_SIBLINGS or (readers == 1 and len(upstream) > MANY_PRODUCERS)
                (self._crowded if is_crowded else producers)[each] = None
            partners = [each for each in upstream if grouping.still_needed(each, {group})]
            partners += [
                x for x in _nearest(group, grouping.users(group)) if grouping.still_needed(group, {x})
            ]
            for other in partners + _nearest(group, self._siblings(group)):
                pairs.setdefault(frozenset((group, other)), (group, other))
        for proposal in (*zip(producers), *pairs.values()):
            if len(self.graph) <= PRICED_AT_ONCE:
                self._price(proposal, next(self._serial))
            else:
                self._unpriced.add(proposal, next(self._serial))

    def _price(self, proposal: Proposal, serial: int) -> None:
        moves, is_copy = self.moves, len(proposal) == 1
        self._push(moves.copy(proposal[0]) if is_copy else moves.merge_hopefully(*proposal), serial)

    def _siblings(self, group: Group) -> Iterator[Group]:
        sizes = {id: self.graph[id].bytes for id in group.inputs}
        least = SHARED_PART * sum(sizes.values())
        for id, size in sizes.items():
            if self.graph[id].elements == 1 or group.plan is FREE:
                continue
            if size >= least:
                yield from [each for each in self.grouping.readers_near(id, group) if each.plan is not FREE]
            elif group.predicted_us < self._short_us and not group.members.isdisjoint(self._folds):
                yield from (x for x in self.grouping.readers_near(id, group) if _are_alike(x, group))

    def _push(self, move: Move | Refusal | None, serial: int) -> None:
        if _saves_time(move):
            # Among near-equal savings small groups go first, so a long chain joins as a tree, not one by one.
            size = sum([len(group.members) for group, _ in move.after])
            saving = float(f"{move.saved_us:.2g}")
            heapq.heappush(self._queue, (-saving, size, serial, move))

    def _is_live(self, move: Move) -> bool:
        return all(map(self.grouping.groups.__contains__, move.before))

    def _apply(
        self, move: Move, forced: bool = False, passed_over: tuple[Candidate, ...] = ()
    ) -> list[Group]:
        """Make a move, and return the groups whose prospects it changed."""
        passed_over += tuple(map(self._candidate, self._next_best(move)))
        self.log.made(move, passed_over, forced)
        self._phase.add(move, passed_over)
        grouping = self.grouping
        read = {id: None for group in move.before for id in group.inputs}
        unchanged = [new for new, old in move.after if new is old]
        grouping.replace(
            [x for x in move.before if x not in unchanged],
            [x for x in move.after if x[0] not in unchanged],
            move.behind,
        )
        return [new for new, _ in move.after] + self._trim(list(read))

    def _next_best(self, move: Move) -> Iterable[Move]:
        waiting: dict[tuple[Group, ...], Move] = {}
        for _, _, _, each in sorted(self._queue[: 8 * QUEUE_SHOWN]):
            if each.before in waiting or (
                len(waiting) < QUEUE_SHOWN and each.before != move.before and self._is_live(each)
            ):
                waiting[each.before] = each
        return waiting.values()

    def _trim(self, values: list[int]) -> list[Group]:
        """Stop writing those of `values` that nothing reads any more, since its readers now compute it."""
        grouping, changed = self.grouping, []
        while values:
            group = grouping.owner.get(id := values.pop())
            if not group or group.barrier or id in (kept := grouping.still_needed(group, set())):
                continue
            if isinstance(rest := grouping.make(group.members, kept) if kept else None, Refusal):
                continue
            grouping.replace([group], [(rest, group)] if rest else [])
            self.log.trimmed(group, rest)
            if rest:
                changed.append(rest)
            values += group.inputs
        return changed

    def _is_kernel(self, group: Group) -> bool:
        plumbing = ops.Parameter | ops.Constant | ops.Tuple | ops.GetTupleElement
        return group.plan is not FREE and not (
            group.barrier and isinstance(self.graph[group.outputs[0]].op, plumbing)
        )


def _saves_time(move: Move | Refusal | None) -> TypeGuard[Move]:
    return isinstance(move, Move) and move.saved_us > LEAST_SAVING_US


def _are_alike(first: Group, second: Group) -> bool:
    a, b = first.plan, second.plan
    return a is not None and b is not None and (a.emitter, a.space) == (b.emitter, b.space)


def _nearest(group: Group, others: Iterable[Group]) -> list[Group]:
    here = group.position[0]
    distance = {x: abs(x.position[0] - here) for x in others if not x.barrier and x is not group}
    return sorted(distance, key=distance.__getitem__)[:NEAREST]
