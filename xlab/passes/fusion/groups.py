"""Fusion's working state: a computation covered by groups, each of which would be one kernel.

Every value in memory has one *owner*, the group that writes it. An instruction may be a member of other
groups too, which compute it again. Groups are kept in a topological order, so that looking for a cycle
visits only the groups that lie between the two to be joined.
"""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field
from operator import attrgetter

from xlab.cost.graph import Node, Region
from xlab.cost.refusals import ends_its_kernel
from xlab.emitters.grouped.plan import grouped_product, stands_alone
from xlab.emitters.matmul.choice import is_tiled
from xlab.emitters.planner import plan_alone
from xlab.emitters.plans import Plans
from xlab.hlo import ops
from xlab.hlo.editor import Reason
from xlab.hlo.module import Computation, Module
from xlab.libraries.registry import library_for
from xlab.passes.fusion.sums import cannot_be_copied
from xlab.record import decisions
from xlab.record.decisions import Refusal
from xlab.record.plans import Plan, Work

#: Two groups are not joined if more than this many others would have to move to make room.
MAX_BETWEEN = 100
#: Of a value with more readers than this, only so many are looked at as siblings of any one.
MAX_SIBLINGS = 64
#: A reshape of an array in memory moves nothing.
FREE = Plan(emitter="bitcast", space=(), launches=(), work=Work(), predicted_us=0)
#: The barrier of a matrix product until `products.py` lifts it.
WAITING = Refusal("waiting", Reason("matrix products are fused last"))
_FAR_APART = Reason(
    "they lie so far apart that over {limit} other kernels would have to be reordered", limit=MAX_BETWEEN
)

_position, _arrival = attrgetter("position"), attrgetter("arrival")


@dataclass(eq=False, slots=True)
class Group:
    """A `barrier` says why a group takes no part in fusion. `plan` is None if it launches nothing."""

    number: int
    members: frozenset[int]
    outputs: tuple[int, ...]
    inputs: tuple[int, ...]
    plan: Plan | None
    barrier: Refusal | None = None
    position: tuple[int, ...] = ()
    #: Where it stood when it was added, and its number. Unlike `position`, this never changes.
    arrival: tuple[int, int] = (0, 0)
    #: Groups already planned from this one and another, which are forgotten with it.
    attempts: dict[object, Group | Refusal] = field(default_factory=dict)
    #: A position up to which more groups depend on this one than may be reordered, if one is known. Whatever
    #: lies beyond is too far from it, and from all that it depends on.
    horizon: tuple[int, ...] | None = None
    #: The groups whose horizon counts on this one staying where it is.
    counted_by: list[Group] = field(default_factory=list)
    predicted_us: float = field(init=False)
    _record: decisions.Group | None = None

    def __post_init__(self) -> None:
        self.predicted_us = self.plan.predicted_us if self.plan else 0

    @property
    def record(self) -> decisions.Group:
        if not self._record:
            members, emitter = tuple(sorted(self.members)), self.plan.emitter if self.plan else "none"
            self._record = decisions.Group(self.number, members, self.outputs, emitter, self.predicted_us)
        return self._record


class Grouping:
    def __init__(
        self, plans: Plans, module: Module, computation: Computation, numbers: itertools.count
    ) -> None:
        self.graph = graph = plans.graph(module, computation)
        self._plan, self._numbers = plans.like, numbers
        self.groups: dict[Group, None] = {}
        self.owner: dict[int, Group] = {}
        self.readers: defaultdict[int, dict[Group, None]] = defaultdict(dict)
        self._readers_in_order: defaultdict[int, list[Group]] = defaultdict(list)
        self._reorderings = 0
        self.uses = graph.computation.users()
        self.long_sums = frozenset(node.id for node in graph.values() if cannot_be_copied(node))
        self._reshapes = {node.id for node in graph.values() if is_free_reshape(node)}
        ordered = {id for each in graph.computation for id in each.control_predecessors}
        for node in graph.values():
            if node.id not in self.owner:
                pinned = node.id in ordered or bool(node.instruction.control_predecessors)
                self._add(self._first_group(node, pinned), (node.position,))

    def __contains__(self, group: Group) -> bool:
        return group in self.groups

    def in_order(self) -> list[Group]:
        return sorted(self.groups, key=_position)

    def users(self, group: Group) -> list[Group]:
        if len(group.outputs) == 1:
            return list(self.readers[group.outputs[0]])
        return list({user: None for id in group.outputs for user in self.readers[id]})

    def readers_near(self, id: int, reader: Group) -> Iterable[Group]:
        if len(self.readers[id]) <= MAX_SIBLINGS:
            return self.readers[id]
        first = max(self._place_among_readers(id, reader) - MAX_SIBLINGS // 2, 0)
        return self._readers_in_order[id][first : first + MAX_SIBLINGS]

    def producers(self, group: Group) -> list[Group]:
        return list(dict.fromkeys(map(self.owner.__getitem__, group.inputs)))

    def still_needed(self, group: Group, without: Set[Group]) -> tuple[int, ...]:
        """The outputs that the program's result or a group other than these reads."""
        root, readers = self.graph.computation.root_id, self.readers
        return tuple([id for id in group.outputs if id == root or not readers[id].keys() <= without])

    def make(
        self, members: Collection[int], outputs: tuple[int, ...], explain: bool = True
    ) -> Group | Refusal:
        """A planned group of the `members` that `outputs` need."""
        graph, needed, pending = self.graph, set(outputs), list(outputs)
        for id in pending:
            for operand in graph[id].operands:
                if operand in members and operand not in needed:
                    needed.add(operand)
                    pending.append(operand)
        return self.make_whole(needed, outputs, explain)

    def make_whole(self, members: Set[int], outputs: tuple[int, ...], explain: bool) -> Group | Refusal:
        """As `make`, where the outputs are known to need every member. See `Plans.like` for `explain`."""
        region = Region(self.graph, members, outputs)
        is_free = len(outputs) == 1 and members <= self._reshapes
        if isinstance(found := FREE if is_free else self._plan(region, explain), Refusal):
            return found
        return Group(next(self._numbers), region.ids, outputs, region.input_ids, found)

    def between(self, first: Group, second: Group) -> tuple[list[Group], list[Group]] | Refusal:
        """The groups in between that depend on `first`: those that `second` waits for, and the others.

        To join the two, the former must join as well, and the latter move behind.
        """
        found: dict[Group, None] = {}
        values, end = list(first.outputs), second.position
        if first.horizon and first.horizon < end:
            return _too_far_apart(first)
        for user in itertools.chain.from_iterable(map(self.readers.__getitem__, values)):
            if user not in found and user.position < end:
                if user.horizon and user.horizon < end:
                    return _too_far_apart(first)
                found[user] = None
                values += user.outputs
                if len(found) > MAX_BETWEEN:
                    first.horizon = max(map(_position, found))
                    for each in found:
                        each.counted_by.append(first)
                    return _too_far_apart(first)
        if not found:
            return [], []
        ordered, leading, awaited = sorted(found, key=_position), set[Group](), set(second.inputs)
        for group in reversed(ordered):
            if not awaited.isdisjoint(group.outputs):
                leading.add(group)
                awaited.update(group.inputs)
        return [x for x in ordered if x in leading], [x for x in ordered if x not in leading]

    def replace(
        self, old: Iterable[Group], new: Iterable[tuple[Group, Group]], behind: Collection[Group] = ()
    ) -> None:
        """Put each new group in the place of the old one paired with it, and move `behind` to just after."""
        for group in old:
            del self.groups[group]
            group.attempts.clear()
            _forget_horizons(group)
            for id in group.inputs:
                del self.readers[id][group], self._readers_in_order[id][self._place_among_readers(id, group)]
            for id in group.outputs:
                del self.owner[id]
        for group, place in new:
            self._add(group, place.position)
        # A longer position sorts right after its prefix, and a later reordering before an earlier one.
        self._reorderings += 1
        for n, moved in enumerate(behind):
            moved.position = (*group.position, -self._reorderings, n)
            _forget_horizons(moved)

    def next_number(self) -> int:
        return next(self._numbers)

    def insert(
        self, old: Collection[Group], new: Mapping[Group, tuple[int, ...]], order: list[Group] | None
    ) -> None:
        """Put each new group just after its position, or else put all in a new `order`."""
        self.replace(old, ())
        for group, position in new.items():
            self._add(group, (*position, 0))
        for place, group in enumerate(order or ()):
            group.position, group.horizon = (place,), None

    def _add(self, group: Group, position: tuple[int, ...]) -> None:
        group.position, self.groups[group] = position, None
        self.owner.update(dict.fromkeys(group.outputs, group))
        group.arrival = (position[0], group.number)
        for id in group.inputs:
            self.readers[id][group] = None
            self._readers_in_order[id].insert(self._place_among_readers(id, group), group)

    def _place_among_readers(self, id: int, reader: Group) -> int:
        return bisect.bisect_left(self._readers_in_order[id], reader.arrival, key=_arrival)

    def _first_group(self, node: Node, pinned: bool) -> Group:
        """The group that an instruction starts in. It is `pinned` if it has a control dependency."""
        graph, users, root = self.graph, self.uses, self.graph.computation.root_id
        barrier = self._barrier(node, pinned)
        if barrier is None:
            # An op with several results starts out with the instructions that pick them, if it can.
            picks = [graph[id] for id in users[node.id]] if len(node.leaves) > 1 and node.id != root else []
            ids = tuple(x.id for x in picks if isinstance(x.op, ops.GetTupleElement) and not x.refusal)
            found = self.make([node.id, *ids], ids) if ids and len(ids) == len(picks) else None
            found = found if isinstance(found, Group) else self.make([node.id], (node.id,))
            if isinstance(found, Group):
                found.number = node.id
                return found
            barrier = found
        own: Plan | Refusal | None
        if barrier is WAITING:
            own = self._plan(Region(graph, [node.id], [node.id]))
        else:
            own = plan_alone(graph.computations, graph.computation, node.instruction, graph.target)
        inputs = tuple(dict.fromkeys(node.operands + node.instruction.control_predecessors))
        return Group(
            node.id, frozenset([node.id]), (node.id,), inputs, own if isinstance(own, Plan) else None, barrier
        )

    def _barrier(self, node: Node, pinned: bool) -> Refusal | None:
        graph, name = self.graph, node.name
        if isinstance(node.op, ops.Fusion):
            reason = Reason("'{name}' was already a fusion in the input, and is kept as it came", name=name)
            return Refusal("already_fused", reason, node.id, remedy="Compile the module from before fusion.")
        if isinstance(node.op, ops.While | ops.Conditional | ops.Call):
            reason = Reason(
                "'{name}' is a loop, a branch or a call, and what is inside it launches kernels of its own",
                name=name,
            )
            return Refusal(
                "control_flow", reason, node.id, remedy="Move the work inside it, or unroll the loop."
            )
        if isinstance(node.op, ops.OptimizationBarrier):
            reason = Reason("'{name}' is an optimization barrier, which nothing may cross", name=name)
            return Refusal("barrier", reason, node.id, remedy="Remove the barrier.")
        if isinstance(node.op, ops.GetTupleElement):
            return self.owner[node.operands[0]].barrier or ends_its_kernel(graph[node.operands[0]])
        if pinned and not node.refusal:
            reason = Reason("'{name}' has a control dependency, which fixes when it runs", name=name)
            return Refusal("control_dependency", reason, node.id, remedy="Remove the control dependency.")
        if node.refusal and (library := library_for(node)):
            template = "'{name}' is a call of {library}, whose operands and results lie in memory"
            reason = Reason(template, name=name, library=library.name)
            return Refusal("library_call", reason, node.id, remedy="Nothing fuses with it.")
        if grouped_product(node):
            return stands_alone(node)
        return WAITING if is_tiled(node) else node.refusal


def _forget_horizons(changed: Group) -> None:
    for each in changed.counted_by:
        each.horizon = None
    changed.counted_by.clear()


def _too_far_apart(first: Group) -> Refusal:
    return Refusal("too_far_apart", _FAR_APART, first.outputs[0], MAX_BETWEEN, MAX_BETWEEN + 1)


def is_free_reshape(node: Node) -> bool:
    return isinstance(node.op, ops.Reshape | ops.Bitcast)
