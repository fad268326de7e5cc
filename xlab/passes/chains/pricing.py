"""A family's kernels against storing its values, which ordinary fusion is run on a copy of it to price."""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import get_args
from weakref import WeakKeyDictionary

from xlab.analysis.control_flow import launching_computations
from xlab.analysis.products import extent, product_of
from xlab.cost.graph import Graph, Node, Region
from xlab.cost.refusals import Refused
from xlab.emitters.chain.plan import ChainPlan
from xlab.emitters.chain.search import STEPS, plan_chain
from xlab.emitters.chain.space import MAX_HELD
from xlab.emitters.plans import Plans
from xlab.hlo import ops
from xlab.hlo.editor import Reason
from xlab.hlo.marks import ChainRule
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.tuning import NO_TUNING
from xlab.options import Options
from xlab.passes.chains.families import Family, HeldFamily, find_families, outline
from xlab.passes.context import Context
from xlab.passes.fusion.groups import Grouping
from xlab.passes.fusion.moves import Moves
from xlab.passes.fusion.search import Search
from xlab.record.decisions import Refusal
from xlab.record.plans import Plan

#: A chain must save this much, and this part of the time: less is within the error of two different models.
LEAST_SAVING_US, LEAST_SAVING = 5, 0.1
#: How often a row of layers is cut short before what a block cannot hold.
_RETRIES = 6

_KNOWN: WeakKeyDictionary[Plans, dict[Hashable, Plan | float]] = WeakKeyDictionary()
_FAMILIES: WeakKeyDictionary[Plans, dict[Hashable, list[Family]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Priced:
    """The kernels that would replace a family. With a `refusal` there are none, or they are no faster."""

    family: Family
    kernels: tuple[tuple[Region, Plan], ...] = ()
    stored_us: float | None = None
    fused_us: float | None = None
    refusal: Refusal | None = None

    @property
    def assumption(self) -> str:
        """The end of a sentence with its times, if they depend on the data."""
        assumes = next((plan.assumes for _, plan in self.kernels if plan.assumes), None)
        return f". The first assumes that {assumes}" if assumes else ""


def families_in(module: Module, context: Context) -> Iterator[tuple[Computation, Family]]:
    for computation in launching_computations(module):
        if any(isinstance(each.op, ops.Dot) for each in computation):
            graph = context.plans.graph(module, computation)
            yield from ((computation, each) for each in families_of(graph, context))


def families_of(graph: Graph, context: Context) -> list[Family]:
    """Seven passes ask, and most of them change only marks."""
    known = _FAMILIES.setdefault(context.plans, {})
    if (found := known.get(key := outline(graph))) is None:
        found = known[key] = find_families(graph)
    return [each.on(graph) for each in found]


def is_large(family: Family) -> bool:
    return is_worth_pricing(family.seeds[0])


def is_worth_pricing(value: Node) -> bool:
    """Whether it takes long enough to write and read back for a chain to save what it must."""
    return 4 * value.leaves[0].bytes / value.graph.target.bytes_per_us > LEAST_SAVING_US


def is_considered(family: Family, options: Options) -> bool:
    return options.force_chains or is_large(family)


def allowed_rules(context: Context) -> tuple[ChainRule, ...]:
    if context.options.strict_math:
        return ()
    return tuple(rule for rule in get_args(ChainRule) if rule not in context.options.disable_hlo_passes)


def price(family: Family, rules: Sequence[ChainRule], context: Context) -> Priced:
    for _ in range(_RETRIES):
        found = plan_kernels(family, rules, context)
        if not isinstance(found, Refusal):
            return _weighed(family, found, context)
        refusal, blocker = found, found.blocker
        shorter = family.without(blocker) if isinstance(family, HeldFamily) and blocker else None
        if not shorter:
            break
        family = shorter
    if refusal.rule == "too_wide" and not isinstance(family, HeldFamily):
        return _too_wide(family, refusal, context)
    return Priced(family, refusal=refusal)


def plan_kernels(
    family: Family, rules: Sequence[ChainRule], context: Context
) -> list[tuple[Region, Plan]] | Refusal:
    """Sinks get a kernel each if together they need too many registers, or leave room only for slow steps."""
    if family.pickers:
        picker = family.pickers[0]
        return Refusal("not_a_chain", Reason("'{name}' needs the whole of it", name=picker.name), picker.id)
    known = _KNOWN.setdefault(context.plans, {})

    def planned(region: Region) -> tuple[Region, Plan]:
        if not isinstance(found := known.get(key := (_dataflow(region), *rules)), Plan):
            found = known[key] = plan_chain(region, rules, NO_TUNING)
        return region, found

    def attempt(apart: bool) -> list[tuple[Region, Plan]] | Refusal:
        try:
            return [planned(each) for each in family.kernels(apart)]
        except Refused as refused:
            return refused.refusal

    if isinstance(together := attempt(False), Refusal):
        apart = attempt(True) if together.rule == "too_wide" else together
        return together if isinstance(apart, Refusal) else apart
    steps = (x.schedule.n for _, x in together if isinstance(x, ChainPlan) and x.chain.loops)
    if min(STEPS) not in steps or isinstance(apart := attempt(True), Refusal):
        return together
    return min(together, apart, key=lambda kernels: sum(plan.predicted_us for _, plan in kernels))


def _dataflow(region: Region) -> Hashable:
    """Equal for chains that cost the same. Unlike their `structure`, it leaves plain ops in any order.

    A model's first layer computes the mask that the others share, so its instructions stand in another order.
    """
    reached = list(dict.fromkeys(region.outputs))
    place = {node.id: number for number, node in enumerate(reached)}
    steps: list[Hashable] = []
    for node in reached:
        if node.id not in region.ids:
            steps.append(node.instruction.shape)
            continue
        for id in node.operands:
            if place.setdefault(id, len(reached)) == len(reached):
                reached.append(region.graph[id])
        value = node.op if isinstance(node.op, ops.Constant) else None  # It may shape a mask.
        steps.append((node.kind, value, *map(place.get, node.operands)))
    return *steps, *(place.get(node.id) for node in (*region.outputs, *region.notable))


def _weighed(family: Family, kernels: list[tuple[Region, Plan]], context: Context) -> Priced:
    stored = _stored_us([region for region, _ in kernels], context)
    fused = sum(plan.predicted_us for _, plan in kernels)
    priced = Priced(family, tuple(kernels), stored, fused)
    # A mask's data may hide tiles, which the price leaves out, so then a smaller part will do.
    if stored - fused < max(LEAST_SAVING_US, 0 if priced.assumption else LEAST_SAVING * stored):
        sentence = (
            "computing '{name}' again in each kernel that reads it is predicted to take {fused:,.1f} µs, "
            "against {stored:,.1f} µs to store it"
        )
        sentence += ", which is too small a gain to be sure of" * (fused < stored)
        reason = Reason(sentence + priced.assumption, name=family.seeds[0].name, fused=fused, stored=stored)
        remedy = "It is legal, so a what-if can fuse it anyway."
        return replace(
            priced, refusal=Refusal("not_faster", reason, family.seeds[0].id, stored, fused, remedy)
        )
    return priced


def _too_wide(family: Family, refusal: Refusal, context: Context) -> Priced:
    """A result too wide for a block would be computed in panels, and the first product again for each."""
    graph, regions = family.graph, family.kernels()
    sizes = {
        x: product_of(x.op, *(graph[id].leaves[0] for id in x.operands))
        for x in family.heroes
        if isinstance(x.op, ops.Dot)
    }
    flops = {node: 2 * node.elements * extent(product.summed) for node, product in sizes.items()}
    widths = (extent(sizes[x].free[1 - family.term_of(x)]) for x in family.sinks if x in sizes)
    if (panels := math.ceil(max(widths, default=0) / MAX_HELD)) < 2:
        return Priced(family, refusal=refusal)
    stored = _stored_us(regions, context)
    repeated = sum(count * (panels if node in family.seeds else 1) for node, count in flops.items())
    least = repeated / graph.target.matrix_flops_per_us
    sentence = (
        "a block holds {limit} columns of a result, so '{name}' would be computed {panels} times: "
        "at least {fused:,.1f} µs, against {stored:,.1f} µs to store it"
    )
    reason = Reason(
        sentence + ". That might pay, but xlab has no such kernel" * (least < stored),
        limit=MAX_HELD,
        name=family.seeds[0].name,
        panels=panels,
        fused=least,
        stored=stored,
    )
    return Priced(family, (), stored, least, replace(refusal, reason=reason, limit=stored, actual=least))


def _stored_us(regions: Sequence[Region], context: Context) -> float:
    graph, outputs = regions[0].graph, [node.id for each in regions for node in each.outputs]
    whole = Region(graph, frozenset().union(*(each.ids for each in regions)), outputs)
    known = _KNOWN[context.plans]
    if not isinstance(found := known.get(key := whole.structure()), float):
        module = _on_its_own(whole, outputs)
        trial = module.computations[graph.computation.name]
        grouping = Grouping(context.plans, module, trial, itertools.count(module.next_id))
        Search(Moves(grouping, ())).run(context.options.strict_math)
        found = known[key] = float(sum(group.predicted_us for group in grouping.groups))
    return found


def _on_its_own(region: Region, outputs: Sequence[int]) -> Module:
    """A module whose entry computes just this region, from parameters in place of its inputs."""
    graph, inputs = region.graph, (node.instruction for node in region.inputs)
    parameters = [replace(x, op=ops.Parameter(n, x.shape), operands=()) for n, x in enumerate(inputs)]
    shape = ops.Tuple().infer_shape(*(node.instruction.shape for node in region.outputs))
    root = Instruction(max(graph) + 1, "root", ops.Tuple(), tuple(outputs), shape)
    instructions = (*parameters, *(node.instruction for node in region.members), root)
    entry = Computation(graph.computation.name, {each.id: each for each in instructions}, root.id)
    return Module("trial", {**graph.computations, entry.name: entry}, entry.name, root.id + 1)
