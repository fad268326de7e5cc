"""The compound move: copy a product, and all that is computed from it, into every kernel that reads it.

It is made before any other, for the chains that `chain-finder` marked. Their kernels then take part in no
other move. For a chain that was priced and refused, that refusal is the last word on its edges.
"""

import heapq
from collections.abc import Iterator

from xlab.hlo.editor import Reason
from xlab.passes.chains.finder import verdict
from xlab.passes.chains.pricing import Priced, families_of, price
from xlab.passes.context import Context
from xlab.passes.fusion.groups import Group, Grouping
from xlab.record.decisions import Decision, Refusal


def fuse_chains(grouping: Grouping, context: Context) -> tuple[list[Decision], dict[int, Priced]]:
    """The moves that were made, and by the id of each large value the verdict of a chain that was refused."""
    decisions, refused = list[Decision](), dict[int, Priced]()
    for family in families_of(grouping.graph, context):
        marks = family.seeds[0].instruction.marks
        if marks.emitter != "chain":
            if "chain-finder" not in context.options.disable_hlo_passes and (
                priced := verdict(family, context)
            ):
                refused |= dict.fromkeys(family.large if priced.refusal and priced.stored_us else (), priced)
            continue
        priced = price(family, marks.rules, context)
        if any(node.id not in grouping.owner for region, _ in priced.kernels for node in region.inputs):
            # An earlier chain has taken on a move of its result, which this one would have made as it read.
            written = (id for each in decisions for group in each.after for id in group.outputs)
            priced = price(family.reading(written), marks.rules, context)
        if priced.kernels and (made := _make(grouping, priced)):
            decisions.append(made)
    return decisions, refused


def _make(grouping: Grouping, priced: Priced) -> Decision | None:
    """None if the kernels could not run in any order, which takes two chains that each wait for the other."""
    graph, family = grouping.graph, priced.family
    reason = Reason(
        "'{name}' is computed in a chain's kernel, which is planned whole", name=family.seeds[0].name
    )
    barrier = Refusal("chain", reason, family.seeds[0].id)
    new = [
        Group(
            grouping.next_number(),
            x.ids,
            tuple(y.id for y in x.outputs),
            tuple(y.id for y in x.inputs),
            plan,
            barrier,
        )
        for x, plan in priced.kernels
    ]
    old = dict.fromkeys(_replaced(grouping, new))
    owners = {id: group for group in new for id in group.outputs}
    places = [max(grouping.owner[id].position for id in group.inputs + group.outputs[:1]) for group in new]
    in_place = all(
        place < reader.position
        for group, place in zip(new, places, strict=True)
        for id in group.outputs
        for reader in grouping.readers[id]
        if reader not in old
    ) and owners.keys().isdisjoint(id for group in new for id in group.inputs)
    order = None
    if not in_place and not (
        order := _ordered(
            [x for x in grouping.in_order() if x not in old] + new, dict(zip(new, places, strict=True))
        )
    ):
        return None
    before = tuple(group.record for group in old)
    grouping.insert(old, dict(zip(new, places, strict=True)), order)
    return Decision(
        move="copy",
        producer=family.seeds[0].name,
        consumers=tuple(graph[each.id].name for each in family.sinks),
        before=before,
        after=tuple(group.record for group in new),
        unfused_us=priced.stored_us,
        fused_us=priced.fused_us,
        forced=priced.refusal is not None,
    )


def _replaced(grouping: Grouping, new: list[Group]) -> Iterator[Group]:
    """The groups whose values the new kernels write, or that nothing will read any more."""
    written, read = (
        {id for group in new for id in ids(group)} for ids in (lambda x: x.outputs, lambda x: x.inputs)
    )
    holders = {grouping.owner[id] for group in new for id in group.members if id in grouping.owner}
    gone: set[Group] = set()
    for group in sorted(holders, key=lambda each: each.position, reverse=True):
        if written.issuperset(group.outputs) or (
            read.isdisjoint(group.outputs) and not grouping.still_needed(group, gone)
        ):
            gone.add(group)
            yield group


def _ordered(groups: list[Group], places: dict[Group, tuple[int, ...]]) -> list[Group] | None:
    """Of the groups that could come next, always the one that stands earliest. None if there is a cycle."""
    ranked = sorted(groups, key=lambda group: places.get(group, group.position))
    owners = {id: rank for rank, group in enumerate(ranked) for id in group.outputs}
    missing, readers = [len(group.inputs) for group in ranked], [list[int]() for _ in ranked]
    for rank, group in enumerate(ranked):
        for id in group.inputs:
            readers[owners[id]].append(rank)
    ready, order = [rank for rank, count in enumerate(missing) if not count], []
    while ready:
        order.append(ranked[rank := heapq.heappop(ready)])
        for reader in readers[rank]:
            missing[reader] -= 1
            if not missing[reader]:
                heapq.heappush(ready, reader)
    return order if len(order) == len(groups) else None
