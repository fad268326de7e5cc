"""XLA's fusion log, played over the module that the pass started from, to give decisions.

A *node* is an instruction of that module, or the fusion that has grown around it. A fusion takes its
consumer's place, so a node keeps its root's id while its name changes.

The log leaves three things to be worked out:

- XLA reprices a producer that is still in its queue by logging the *change* in the two times, with nothing
  to mark it. So the queue is kept here too, and such entries are added up.
- A producer is dropped without a word when its saving is negative.
- The last moves, of scalar constants into their users, are not logged. They are read off the module after
  the pass, as are the moves that a cut-off log lacks.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from xlab.frontend.dumps.fusion_log import Entry, Fused, Priced, Refused
from xlab.hlo.editor import Reason
from xlab.hlo.module import Instruction, Module
from xlab.record.decisions import Candidate, Group, Refusal
from xlab.record.diff import Fate
from xlab.record.edges import trip_counts
from xlab.record.logged import LoggedDecision
from xlab.record.lookup import lookup

INELIGIBLE, SLOWER = "ineligible", "slower"
_QUEUE_SHOWN = 3
#: XLA's times are single precision, so a sum of them that is this near to zero is zero.
_ROUNDING_US = 1e-4

Fates = Callable[[], Mapping[int, Fate]]


@dataclass(eq=False)
class Node:
    """`verdict` is the refusal that stands, and `last_move` the last that changed this node or a user."""

    root: int
    name: str
    members: dict[int, None]
    operands: dict[int, None]
    users: dict[int, None] = field(default_factory=dict)
    is_alive: bool = True
    priority_us: float | None = None
    times: tuple[float, float] | None = None
    verdict: LoggedDecision | None = None
    last_move: LoggedDecision | None = None
    is_changed: bool = False
    moves: list[LoggedDecision] = field(default_factory=list)

    def group(self) -> Group:
        return Group(self.root, tuple(self.members), (self.root,), "", math.nan)

    @property
    def is_queued(self) -> bool:
        return self.is_alive and self.priority_us is not None and self.priority_us > -_ROUNDING_US


class Replay:
    """`named` has every name in the log. `unexplained` lists the fusions that the replay does not end at."""

    def __init__(self, log: Sequence[Entry], before: Module, after: Module, fates: Fates) -> None:
        self._table = table = lookup(before)
        self.nodes = {
            each.id: Node(
                each.id,
                each.name,
                dict.fromkeys(x.id for x in (each, *table.members(each))),
                dict.fromkeys(each.operands),
            )
            for each in before.instructions()
            if table.fusion_of(each.id) is None
        }
        for node in self.nodes.values():
            for operand in node.operands:
                self.nodes[operand].users[node.root] = None
        self.named = {each.name: each for each in self.nodes.values()}
        self.decisions: list[LoggedDecision] = []
        self.unexplained: list[str] = []
        #: A heap of (-priority, -root, root): the greatest saving first, and of equals the latest node.
        self._queue: list[tuple[float, int, int]] = []
        for entry in log:
            self._play(entry)
        if after is not before:
            self._catch_up(after, fates)

    def _play(self, entry: Entry) -> None:
        node = self.named.get(entry.producer)
        if isinstance(entry, Fused):
            if node is not None and (consumer := self.named.get(entry.consumer)) is not None:
                self._fuse(node, consumer, entry.fusion)
            else:
                account = f"XLA fused {entry.producer} into {entry.consumer}, which the module does not have."
                producer, consumers = entry.producer, (entry.consumer,)
                self.decisions.append(
                    LoggedDecision(move="copy", producer=producer, consumers=consumers, account=account)
                )
        elif isinstance(entry, Refused):
            node = node or Node(-1, entry.producer, {}, {})
            was_legal = node.priority_us is not None
            node.priority_us = node.times = None
            self._refuse(node, Refusal(INELIGIBLE, Reason(entry.reason)), has_turned=was_legal)
        elif node is not None:
            self._price(node, entry)

    def _price(self, node: Node, entry: Priced) -> None:
        was_queued, saved = node.is_queued, entry.unfused_us - entry.fused_us
        if was_queued and not node.is_changed:
            node.priority_us, node.times = (node.priority_us or 0) + saved, None
        else:
            node.priority_us, node.times = saved, (entry.unfused_us, entry.fused_us)
        node.is_changed = False
        if node.is_queued:
            node.verdict = None
            heapq.heappush(self._queue, (-node.priority_us, -node.root, node.root))
        else:
            reason = Reason("fusing it into all its users would be {us:.1f} µs slower", us=-node.priority_us)
            self._refuse(node, Refusal(SLOWER, reason), has_turned=was_queued)

    def _refuse(self, node: Node, refusal: Refusal, has_turned: bool) -> None:
        unfused_us, fused_us = node.times or (None, None)
        is_logged = refusal.rule == INELIGIBLE
        why = f'"{refusal}"' if is_logged else f"by its own times, {refusal}"
        node.verdict = LoggedDecision(
            move="copy",
            producer=node.name,
            consumers=self._user_names(node),
            unfused_us=unfused_us,
            fused_us=fused_us,
            priority_us=node.priority_us,
            refusal=refusal,
            inferred=not is_logged,
            turning_point=node.last_move if has_turned else node.verdict and node.verdict.turning_point,
            account=f"XLA did not fuse {node.name}: {why}.",
        )
        self.decisions.append(node.verdict)

    def _fuse(self, producer: Node, consumer: Node, name: str, is_logged: bool = True) -> None:
        before, old_name = [consumer.group()], consumer.name
        consumer.members.update(producer.members)
        consumer.operands.pop(producer.root, None)
        consumer.operands.update(producer.operands)
        producer.users.pop(consumer.root, None)
        for id in producer.operands:
            self.nodes[id].users[consumer.root] = None
        if not producer.users and self._table.home(producer.root).root_id != producer.root:
            before.insert(0, producer.group())
            producer.is_alive = False
            for id in producer.operands:
                self.nodes[id].users.pop(producer.root, None)
        consumer.name, consumer.is_changed, self.named[name] = name, True, consumer

        account = f"XLA fused {producer.name} into {old_name}" + f", making {name}" * (name != old_name)
        if not is_logged:
            account += " (inferred from the module after the pass: its log does not have this move)"
        elif self._table[producer.root].opcode == "bitcast" and producer.priority_us is None:
            account += ". It fuses bitcasts first, without pricing them"
        unfused_us, fused_us = (is_logged and producer.times) or (None, None)
        move = LoggedDecision(
            move="copy",
            producer=producer.name,
            consumers=(old_name,),
            fusion=name,
            before=tuple(before),
            after=(consumer.group(),),
            unfused_us=unfused_us,
            fused_us=fused_us,
            priority_us=producer.priority_us if is_logged else None,
            queue=tuple(self._waiting(producer)) if is_logged else (),
            inferred=not is_logged,
            account=account + ".",
        )
        self.decisions.append(move)
        consumer.moves.append(move)
        for id in (consumer.root, *consumer.operands):
            self.nodes[id].last_move = move

    def _waiting(self, taken: Node) -> Iterator[Candidate]:
        """The best of the queue. The heap holds old priorities too, which are dropped as they surface."""
        best: dict[int, tuple[float, int, int]] = {}
        while self._queue and len(best) < _QUEUE_SHOWN:
            item = heapq.heappop(self._queue)
            node = self.nodes[item[-1]]
            if node is not taken and node.is_queued and node.priority_us == -item[0]:
                best[node.root] = item
        for item in best.values():
            heapq.heappush(self._queue, item)
            node = self.nodes[item[-1]]
            yield Candidate("copy", node.name, self._user_names(node), -item[0])

    def _user_names(self, node: Node) -> tuple[str, ...]:
        return tuple([self.nodes[id].name for id in node.users])

    def _catch_up(self, after: Module, fates: Fates) -> None:
        """Grow each node until it reads just what its fusion reads in the module after the pass."""
        table = lookup(after)

        def node_of(each: Instruction) -> Node | None:
            if each.name in self.named:
                return self.named[each.name]
            ids = (each.id,) if each.id in self._table else fates()[each.id].others
            found = (self.nodes.get(self._table.outermost(id).id) for id in ids if id in self._table)
            return next(found, None)

        launched = [each for name in trip_counts(after) for each in after.computations[name]]
        for fusion in reversed([each for each in launched if each.opcode == "fusion"]):
            node, inputs = node_of(fusion), [node_of(table[id]) for id in fusion.operands]
            outside = {each.root for each in inputs if each}
            while node and all(inputs) and (inside := [id for id in node.operands if id not in outside]):
                if any(self._table[id].opcode in ("parameter", "get-tuple-element") for id in inside):
                    break
                self._fuse(self.nodes[inside[0]], node, fusion.name, is_logged=False)
            if node is None or node.operands.keys() != outside:
                self.unexplained.append(fusion.name)
