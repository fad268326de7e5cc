"""Fusion's three moves, each priced by planning the groups that it would make."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter

from xlab.cost.graph import Graph, Node, Region
from xlab.emitters.planner import plan
from xlab.emitters.plans import UNEXPLAINED
from xlab.emitters.reductions import can_be_serial
from xlab.hlo import ops
from xlab.hlo.editor import Reason
from xlab.passes.fusion.groups import Group, Grouping
from xlab.passes.fusion.sums import depends_on_order
from xlab.record import decisions
from xlab.record.decisions import Refusal

#: The most instructions in a kernel, and the most arrays that it reads and writes.
MAX_MEMBERS = 1000
MAX_BUFFERS = 96
#: How many groups on the way from one group to another may be swept up when those two are joined.
MAX_THROUGH = 4
#: Two groups are far apart with more instructions than this between them.
FAR_APART = 300

_number, _saved_us = attrgetter("number"), attrgetter("saved_us")


@dataclass(eq=False, slots=True)
class Move:
    """`after` pairs each new group with the old one whose place it takes, and `behind` must then follow."""

    kind: decisions.Move
    producer: Group
    consumers: tuple[Group, ...]
    before: tuple[Group, ...]
    after: tuple[tuple[Group, Group], ...]
    behind: tuple[Group, ...] = ()
    unfused_us: float = field(init=False)
    fused_us: float = field(init=False)
    saved_us: float = field(init=False)

    def __post_init__(self) -> None:
        self.unfused_us = sum([group.predicted_us for group in self.before])
        self.fused_us = sum([group.predicted_us for group, _ in self.after])
        self.saved_us = self.unfused_us - self.fused_us


class Moves:
    """`splits` holds the (producer, user) pairs of ids that must not share a kernel."""

    def __init__(self, grouping: Grouping, splits: Collection[tuple[int, int]]) -> None:
        self.grouping, self.graph, self.splits = grouping, grouping.graph, splits
        in_place = ops.DynamicUpdateSlice | ops.Scatter
        self._updates = {node.id for node in self.graph.values() if isinstance(node.op, in_place)}
        self._short_sums = {x.id for x in self.graph.values() if can_be_serial(x) and depends_on_order(x)}

    def copy(self, producer: Group, tolerance: float = 0) -> Move | None:
        """Copy a producer into all its users that can take it, or just those that then run no slower."""
        if len(users := self.grouping.users(producer)) > 1 and self._uncopyable(producer):
            return None
        legal: dict[Group, Group] = {}
        willing: dict[Group, Group] = {}
        for user in users:
            if isinstance(new := self._join(user, [producer], user.outputs, explain=False), Group):
                legal[user] = new
                if new.predicted_us < user.predicted_us * (1 + tolerance):
                    willing[user] = new
        choices = [legal] if len(willing) == len(legal) else [willing, legal]
        moves = [move for each in choices if each and isinstance(move := self._copy(producer, each), Move)]
        return max(moves, key=_saved_us, default=None)

    def copy_into(self, producer: Group, user: Group) -> Move | Refusal:
        new = self._join(user, [producer], user.outputs)
        return new if isinstance(new, Refusal) else self._copy(producer, {user: new})

    def copy_into_each(self, producer: Group, users: Sequence[Group]) -> Move | Refusal | None:
        """Into those of `users` that can take it."""
        attempts = {user: self._join(user, [producer], user.outputs) for user in users}
        legal = {user: new for user, new in attempts.items() if isinstance(new, Group)}
        return self._copy(producer, legal) if legal else None

    def merge(self, first: Group, second: Group) -> Move | Refusal:
        """Make two groups one, which writes whatever others still read."""
        first, second = _in_order(first, second)
        if isinstance(between := self.grouping.between(first, second), Refusal):
            return between
        through, behind = between
        if len(through) <= MAX_THROUGH and isinstance(move := self._unite([first, *through, second]), Move):
            move.behind = tuple(behind)
            return move
        if not through or isinstance(move := self._unite([first, second]), Refusal):
            return move
        blocker = self.graph[next((x for x in through if x.barrier), through[0]).outputs[0]]
        reason = Reason(
            "'{name}' needs the first and is needed by the second, so it must run between them",
            name=blocker.name,
        )
        return Refusal("cycle", reason, blocker.id, remedy=f"It would fuse if '{blocker.name}' did too.")

    def merge_hopefully(self, first: Group, second: Group) -> Move | Refusal:
        """What `merge` gives if nothing lies between the two. That is costly to check, so the queue waits.

        Only a pair that lies far apart is checked now, as a forward and a backward kernel do. Most such pairs
        cannot be joined, and planning them would cost more still.
        """
        first, second = _in_order(first, second)
        is_far = second.position[0] - first.position[0] > FAR_APART
        if is_far and isinstance(between := self.grouping.between(first, second), Refusal):
            return between
        return self._unite([first, second], explain=False)

    def best_for_edge(self, producer: Group, user: Group) -> Move | Refusal:
        """The better way of getting two groups into one kernel, however slow, or why there is none."""
        if not any(id in user.inputs for id in producer.outputs):
            return self.merge(producer, user)
        if not self.grouping.still_needed(producer, {user}):
            return self.copy_into(producer, user)
        merged = self.merge(producer, user)
        if isinstance(merged, Refusal) and merged.rule == "cycle" and (sums := self._uncopyable(producer)):
            return _two_sums(self.graph[min(sums)])  # One kernel can hold both, so only this stops a copy.
        options = [self.copy_into(producer, user), merged]
        legal = [each for each in options if isinstance(each, Move)]
        return max(legal, key=_saved_us) if legal else options[0]

    def _uncopyable(self, producer: Group) -> frozenset[int]:
        """The long sums that any copy of a producer would repeat. With several outputs, one might not."""
        return producer.members & self.grouping.long_sums if len(producer.outputs) == 1 else frozenset()

    def _unite(self, groups: Sequence[Group], explain: bool = True) -> Move | Refusal:
        *earlier, last = groups
        united, read, outputs = set(groups), {id for group in groups for id in group.inputs}, last.outputs
        for group in earlier:
            needed = self.grouping.still_needed(group, united)
            outputs += tuple([id for id in group.outputs if id in needed or id not in read])
        if isinstance(new := self._join(last, earlier, outputs, explain), Refusal):
            return new
        kind: decisions.Move = "siblings" if read.isdisjoint(groups[0].outputs) else "merge"
        return self._checked(Move(kind, groups[0], tuple(groups[1:]), tuple(groups), ((new, last),)))

    def _copy(self, producer: Group, users: dict[Group, Group]) -> Move | Refusal:
        after = [(new, user) for user, new in users.items()]
        kept = self.grouping.still_needed(producer, users.keys())
        if kept:
            rest = producer if kept == producer.outputs else self._join(producer, [], kept)
            after.insert(0, (rest if isinstance(rest, Group) else producer, producer))
        for id in sorted(producer.members & self.grouping.long_sums):
            if sum(id in group.members for group, _ in after) > 1:
                return _two_sums(self.graph[id])
        return self._checked(Move("copy", producer, tuple(users), (producer, *users), tuple(after)))

    def _checked(self, move: Move) -> Move | Refusal:
        """One thread adds up a short sum that several kernels hold, so no kernel may owe its shape to it."""
        made = [group for group, _ in move.after]
        for group in made:
            if not group.plan or group.plan.emitter == "loop":
                continue
            for id in sorted(group.members & self._short_sums):
                kept = (
                    each for each in self.grouping.groups if id in each.members and each not in move.before
                )
                if not any(kept) and sum(id in each.members for each in made) == 1:
                    continue
                if isinstance(plan(Region(self._ordered, group.members, group.outputs)), Refusal):
                    reason = Reason(
                        "two kernels would each add up '{name}', and one of them cannot do so in order",
                        name=self.graph[id].name,
                    )
                    return Refusal("two_sums", reason, id, remedy="It can only be fused with all its users.")
                break
        return move

    @cached_property
    def _ordered(self) -> Graph:
        """The graph, with every short sum marked as a copied one will be."""
        graph = self.graph
        sums = (graph[id].instruction for id in self._short_sums)
        marked = {each.id: replace(each, marks=replace(each.marks, rounding="ordered")) for each in sums}
        computation = replace(graph.computation, instructions={**graph.computation.instructions, **marked})
        return Graph(graph.computations, computation, graph.target)

    def _join(
        self, group: Group, others: Sequence[Group], outputs: tuple[int, ...], explain: bool = True
    ) -> Group | Refusal:
        found = group.attempts.get(key := (*map(_number, others), outputs))
        if found is None or (found is UNEXPLAINED and explain):
            parts = (*others, group)
            members, barrier, wanted = group.members, None, {*outputs, *group.inputs}
            is_whole = outputs[: len(group.outputs)] == group.outputs
            for each in others:
                members, barrier = members | each.members, barrier or each.barrier
                is_whole &= wanted.issuperset(each.outputs)
            barrier = barrier or group.barrier
            make = self.grouping.make_whole if is_whole else self.grouping.make
            new = barrier or self._too_large(members, outputs[0]) or make(members, outputs, explain)
            found = group.attempts[key] = (
                new if isinstance(new, Refusal) else self._objection(new, parts) or new
            )
        return found

    def _too_large(self, members: Collection[int], root: int) -> Refusal | None:
        if len(members) <= MAX_MEMBERS:
            return None
        reason = Reason(
            "the kernel would have {n:,} instructions, and past {limit:,} it would take long to compile",
            n=len(members),
            limit=MAX_MEMBERS,
        )
        return Refusal("too_many_instructions", reason, root, MAX_MEMBERS, len(members))

    def _objection(self, new: Group, parts: Sequence[Group]) -> Refusal | None:
        """What speaks against a group that an emitter could take."""
        graph = self.graph
        for producer, user in self.splits:
            if producer in new.members and user in new.members:
                reason = Reason("you asked for '{name}' to go through memory", name=graph[producer].name)
                return Refusal("split_on_request", reason, producer, remedy="Take the split back.")
        buffers = len(new.inputs) + len(new.outputs)
        if buffers > MAX_BUFFERS and all(buffers > len(each.inputs) + len(each.outputs) for each in parts):
            reason = Reason(
                "the kernel would read and write {n} arrays, and the limit is {limit}",
                n=buffers,
                limit=MAX_BUFFERS,
            )
            return Refusal("too_many_buffers", reason, new.outputs[0], MAX_BUFFERS, buffers)
        for update in [graph[id] for id in new.inputs if id in self._updates]:
            if _reads_both(new, update) and not any(_reads_both(each, update) for each in parts):
                reason = Reason(
                    "the kernel would read an array both before and after '{name}' updates it, which could "
                    "then no longer be done in place",
                    name=update.name,
                )
                remedy = "Use only the updated array, or finish with the old one before the update."
                return Refusal("in_place_update", reason, update.id, remedy=remedy)
        return None


def _two_sums(node: Node) -> Refusal:
    reason = Reason(
        "two kernels would each add up '{name}' in their own order, and round it differently", name=node.name
    )
    return Refusal("two_sums", reason, node.id, remedy="It can only be fused with all its users.")


def _reads_both(group: Group, update: Node) -> bool:
    return update.id in group.inputs and update.operands[0] in group.inputs


def _in_order(a: Group, b: Group) -> tuple[Group, Group]:
    return (a, b) if a.position <= b.position else (b, a)
