"""Give every array a sharding, from the few that the program states.

    x = f32[16,8] parameter(0), sharding={devices=[8,1]<=[8]}
    y = f32[16,4] dot(x, w)    ->    y = f32[16,4] dot(x, w), sharding={devices=[8,1]<=[8]}

Mesh axes spread along each op's factors, from operands to results and back, until nothing changes. An array
only ever gains axes, so the first to arrive wins, and the order settles conflicts: first the ops that keep
an array's shape, where a disagreement is never wanted; then the others forwards; then both ways; and last the
broadcasts, so that a bias does not decide how an activation is split. Within an op the largest array speaks
first, since it would cost the most to move. What still disagrees becomes a collective in the next pass.

Each sharding's metadata names the argument or the constraint that it came from.

XLA's counterpart is Shardy's propagation.
"""

from dataclasses import dataclass

from xlab.hlo import ops
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Instruction, Module
from xlab.hlo.shapes import Shape, TupleShape
from xlab.hlo.sharding.annotations import (
    MANUAL_TARGETS,
    TO_PIECE,
    annotations_of,
    automatic_axes,
    mesh_of,
    target_of,
)
from xlab.hlo.sharding.mesh import Axis, MeshAxes, Sharding, count, refined
from xlab.hlo.sharding.text import Annotation, write_shardings
from xlab.passes.context import Context
from xlab.passes.sharding.factors import Factors, factors_of
from xlab.passes.sharding.importing import without_shardings
from xlab.passes.sharding.tuples import selected

#: Ops that hand their operands on as they are.
PASSES_ON = (ops.Tuple, ops.OptimizationBarrier)


@dataclass(eq=False)
class _Array:
    """One array, under all the names that tuples and loops give it. It may gain axes only where `open`.

    At a shard_map's boundary it may gain only the `automatic` ones, and no padding.
    """

    shape: Shape
    sharding: Sharding
    open: frozenset[int]
    origin: str = ""
    through: str = ""
    automatic: MeshAxes = ()

    def can_take(self, axis: int, parts: int, new: Axis) -> bool:
        """Whether a dimension may be in so many `parts`. It never has more than elements."""
        size = self.shape.sizes[axis]
        is_automatic = any(each.stride <= new.stride < each.end for each in self.automatic)
        return parts <= size and (not self.automatic or (is_automatic and not size % parts))


@dataclass(eq=False)
class _Link:
    name: str
    rule: Factors
    arrays: list[_Array]
    keeps_shape: bool
    is_broadcast: bool = False
    seen: list[Sharding] | None = None


def propagate_shardings(editor: Editor, context: Context) -> None:
    module, mesh = editor.module, mesh_of(editor.module)
    graph = _Graph(module, context.options.allow_spmd_sharding_propagation_to_parameters)
    _settle([each for each in graph.links if each.keeps_shape], backwards=True)
    others = [each for each in graph.links if each.keeps_shape or not each.is_broadcast]
    _settle(others, backwards=False)
    _settle(others, backwards=True)
    _settle(graph.links, backwards=True)
    for id, arrays in graph.arrays.items():
        each = editor[id]
        annotations = [Annotation(x.sharding, origin=x.origin or each.name) for x in arrays]
        text = write_shardings(annotations, mesh.devices, isinstance(each.shape, TupleShape))
        editor.update(each, attributes=(*without_shardings(each.attributes), ("sharding", text)))
        if isinstance(each.shape, Shape) and (array := arrays[0]).through:
            facts = {"sharding": mesh.spell(array.sharding), "origin": array.origin, "through": array.through}
            reason = Reason("it is {sharding}, which came from {origin} through {through}", **facts)
            editor.log("propagate", reason, [each], [each])


def stated_shardings(module: Module) -> dict[int, list[Annotation]]:
    """By instruction, all in terms of the same prime axes."""
    found = {
        x.id: each for x in module.instructions() if x.attributes and (each := annotations_of(module, x))
    }
    shardings = {each.sharding for annotations in found.values() for each in annotations}
    boundaries = (x for x in module.instructions() if target_of(x) in MANUAL_TARGETS)
    automatic = (axis for each in boundaries for axis in automatic_axes(module, each))
    primes = mesh_of(module).prime_axes([*automatic, *(axis for each in shardings for axis in each.axes)])
    finer = {each: refined(each, primes) for each in shardings}
    return {id: [x._replace(sharding=finer[x.sharding]) for x in each] for id, each in found.items()}


class _Graph:
    def __init__(self, module: Module, may_shard_parameters: bool) -> None:
        self._module, self._stated = module, stated_shardings(module)
        self.arrays: dict[int, list[_Array]] = {}
        self.links: list[_Link] = []
        passed = len(module.passed_parameters) if may_shard_parameters else 0
        parameters = module.entry.parameters
        self._walk(module.entry_name, [self._new(x, is_open=n < passed) for n, x in enumerate(parameters)])

    def _walk(self, name: str, arguments: list[list[_Array]]) -> list[_Array]:
        home = self._module.computations[name]
        for each in home:
            op, operands = each.op, [self.arrays[id] for id in each.operands]
            inputs = [array for operand in operands for array in operand]
            if isinstance(op, ops.Parameter):
                own = arguments[op.number]
            elif isinstance(op, ops.GetTupleElement):
                own = selected(each, home[each.operands[0]], inputs)
            elif isinstance(op, PASSES_ON):
                own = inputs
            elif isinstance(op, ops.While):
                self._tie(each, inputs, own := self._new(each))
                self._walk(op.condition, [own])
                self._tie(each, self._walk(op.body, [own]), own)
            elif isinstance(op, ops.Conditional):
                own = self._new(each)
                for branch, operand in zip(op.branches, operands[1:], strict=True):
                    self._tie(each, self._walk(branch, [operand]), own)
            else:
                rule = factors_of(each, home.operands(each), self._module.computations.__getitem__)
                own = self._new(each)
                if rule and rule.sizes:
                    keeps_shape = len({x.elements for x in rule.arrays if x.rank}) == 1 and not rule.reduced
                    self.links.append(
                        _Link(each.name, rule, inputs + own, keeps_shape, isinstance(op, ops.Broadcast))
                    )
            self.arrays[each.id] = own
        return self.arrays[home.root_id]

    def _new(self, each: Instruction, is_open: bool = True) -> list[_Array]:
        leaves = each.shape.leaves
        if stated := self._stated.get(each.id):
            automatic = () if target_of(each) == TO_PIECE else automatic_axes(self._module, each)
            pairs = zip(leaves, stated, strict=True)
            return [_Array(x, y.sharding, y.open, each.name, automatic=automatic) for x, y in pairs]
        return [_Array(x, Sharding.replicated(x.rank), frozenset(range(x.rank * is_open))) for x in leaves]

    def _tie(self, each: Instruction, sources: list[_Array], targets: list[_Array]) -> None:
        for pair in zip(sources, targets, strict=True):
            rule = Factors([x.shape for x in pair], 1)
            for axis in range(pair[0].shape.rank):
                rule.across(axis)
            self.links.append(_Link(each.name, rule, list(pair), keeps_shape=True))


def _settle(links: list[_Link], backwards: bool) -> None:
    for each in links:
        each.seen = None
    while sum(_spread(each, backwards or each.keeps_shape) for each in (*links, *reversed(links))):
        pass


def _spread(link: _Link, backwards: bool) -> bool:
    """Offer each array of an op the axes that the others have on its factors. Says if any took some."""
    rule, shardings = link.rule, [each.sharding for each in link.arrays]
    if shardings == link.seen:
        return False
    link.seen = shardings
    offers: dict[int, tuple[MeshAxes, _Array]] = {}
    for number, array in sorted(enumerate(link.arrays), key=lambda pair: -pair[1].shape.elements):
        for factor, axes in rule.project(number, array.sharding).items():
            known = offers[factor][0] if factor in offers else ()
            if len(axes) > len(known) and axes[: len(known)] == known:
                offers[factor] = axes, array
    assignment, changed = {factor: axes for factor, (axes, _) in offers.items()}, False
    for number in range(0 if backwards else rule.operands, len(link.arrays)) if offers else ():
        array, wanted = link.arrays[number], rule.sharding(number, assignment)
        for factor, (_, source) in offers.items():
            for axis in array.open:
                if factor in rule.dimensions[number][axis][:1] and _extend(
                    array, axis, wanted.dimensions[axis]
                ):
                    array.origin, array.through, changed = source.origin, link.name, True
    return changed


def _extend(array: _Array, axis: int, wanted: MeshAxes) -> bool:
    """An array uses a mesh axis once."""
    dimensions, used = list(array.sharding.dimensions), array.sharding.axes
    if wanted[: len(before := dimensions[axis])] != before:
        return False
    for each in wanted[len(before) :]:
        if each in used or not array.can_take(axis, count(dimensions[axis]) * each.size, each):
            break
        dimensions[axis] += (each,)
    if dimensions[axis] == before:
        return False
    array.sharding = Sharding(tuple(dimensions))
    return True
