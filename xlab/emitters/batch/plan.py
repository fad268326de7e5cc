"""Plans for the batch emitter: several independent kernels in one launch, each with its own run of blocks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import networkx as nx

from xlab.cost.graph import Region
from xlab.cost.hardware import aligned
from xlab.cost.model import add_work, memory_us, start_us
from xlab.cost.targets import Target
from xlab.emitters.emitter import Emitter
from xlab.hlo.module import Instruction
from xlab.record.plans import Launch, Plan

#: A batch's launches. Reductions that are split across blocks have the second.
NAMES = ("batch", "finish")


@dataclass(frozen=True, slots=True, kw_only=True)
class BatchPlan(Plan):
    parts: tuple[Plan, ...]
    emitters: tuple[Emitter, ...]


def connected(members: Iterable[Instruction], outputs: Iterable[int]) -> list[set[int]]:
    """The ids in each piece of a kernel that shares no member and no input with the others."""
    graph: nx.Graph = nx.Graph()
    graph.add_nodes_from(outputs)
    graph.add_edges_from((each.id, operand) for each in members for operand in each.operands)
    return list(nx.connected_components(graph))


def independent_parts(region: Region) -> list[Region]:
    outputs = [node.id for node in region.outputs]
    pieces = connected((node.instruction for node in region.members), outputs)
    return [Region(region.graph, ids & region.ids, (id for id in outputs if id in ids)) for ids in pieces]


def block_sizes(part: Plan) -> tuple[int, ...]:
    return tuple(each.threads for each in part.launches)


def join(parts: Sequence[Plan], emitters: Sequence[Emitter], target: Target) -> BatchPlan:
    """The parts have the same `block_sizes`. Their first launches become one, and so do their second."""
    launches = [each.launches[0] for each in parts]
    joined = (
        _side_by_side(name, alike)
        for name, alike in zip(NAMES, zip(*(each.launches for each in parts), strict=True), strict=False)
    )
    work = replace(
        reduce(add_work, (x.work for x in parts)), serial_steps=max(x.work.serial_steps for x in parts)
    )
    # The parts run side by side, as far as the multiprocessors and the memory bus allow.
    finishing = (len(parts[0].launches) - 1) * target.launch_us
    times = [each.predicted_us - start_us(each.work, target) - finishing for each in parts]
    sharing = sum(
        t * min(x.blocks * x.threads / target.resident_threads, 1)
        for t, x in zip(times, launches, strict=True)
    )
    waiting = max(sharing, memory_us(work, target)) * (1 - 1 / len(parts))
    return BatchPlan(
        emitter="batch",
        space=(("kernels", len(parts)),),
        launches=tuple(joined),
        work=work,
        predicted_us=start_us(work, target) + finishing + max(times) + waiting,
        registers=max(each.registers for each in parts),
        heroes=tuple(id for each in parts for id in each.heroes),
        kept=tuple(value for each in parts for value in each.kept),
        scratch_bytes=sum(aligned(each.scratch_bytes) for each in parts),
        parts=tuple(parts),
        emitters=tuple(emitters),
    )


def _side_by_side(name: str, launches: Sequence[Launch]) -> Launch:
    """Registers are limited only as far as every part allows."""
    blocks, shared = sum(x.blocks for x in launches), max(x.shared_bytes for x in launches)
    return Launch(name, blocks, launches[0].threads, shared, min(x.resident or 0 for x in launches) or None)
