"""Families: the result of a short product, and everything that must change for it never to be stored.

Such a value is cheaper to compute again than to store. But no one fusion gets there: one reader folds it
along its rows and another along its columns, and storing stops only when all have left. So a *family* holds
the product, the values that are computed from it element by element, and its *sinks*, the reduces and
products that fold those. The sinks are grouped into kernels, each of which gets its own copy of the rest.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial, reduce
from operator import or_

from xlab.analysis.affine import Variable
from xlab.analysis.indexing_map import IndexingMap
from xlab.analysis.products import Product, extent, product_of
from xlab.cost.graph import Graph, Node, Region
from xlab.emitters.chain.space import (
    MAX_HELD,
    fold_opcode,
    folded_axes,
    is_on_tensor_cores,
    moved_forward,
)
from xlab.hlo import ops
from xlab.passes.chains.operands import (
    MAX_RECOMPUTED,
    MOVES,
    is_in_memory,
    is_light,
    keeps_size,
    recomputed,
    widenings,
)

#: The most heroes in a row of layers.
MAX_HEROES = 8

_SHORTEST_LOOP = 32
#: The variables that a sink folds, and how many kernels of its family must run one after another before it.
_Stage = tuple[frozenset[Variable], int]
_Kernel = tuple[set[int], list[int]]


class _Paths:
    """Which sinks are computed from each value. A gradient's lie a whole network away from the first ones."""

    def __init__(self, graph: Graph, users: dict[int, list[int]], sinks: Iterable[Node]) -> None:
        self._bits = {node.id: 1 << number for number, node in enumerate(sinks)}
        self._reached: dict[int, int] = {}
        for id in reversed(graph) if self._bits else ():
            self._reached[id] = reduce(or_, map(self._reached.__getitem__, users[id]), self._bits.get(id, 0))

    def leads(self, value: int, sink: int) -> bool:
        return bool(self._reached[value] & self._bits[sink])


@dataclass(eq=False)
class Family:
    """`index` places the large values by the axes of the first of the `seeds`.

    `pickers` read them too: gathers, argmaxes and counts, which have no plan until they are sinks.
    """

    graph: Graph
    users: dict[int, list[int]]
    seeds: list[Node]
    large: set[int] = field(default_factory=set)
    sinks: list[Node] = field(default_factory=list)
    pickers: list[Node] = field(default_factory=list)
    #: Set once all of the graph's families are found.
    paths: _Paths | None = None
    #: Values that its kernels read from memory, though they could have computed them.
    written: frozenset[int] = frozenset()
    #: Each kernel's members and outputs, by whether the sinks are kept apart.
    _kernels: dict[bool, list[_Kernel]] = field(default_factory=dict, repr=False)

    def on(self, graph: Graph) -> "Family":
        """The same family in a graph with the same `outline`."""
        seeds = [graph[each.id] for each in self.seeds]
        sinks = [graph[each.id] for each in self.sinks]
        pickers = [graph[each.id] for each in self.pickers]
        return replace(self, graph=graph, seeds=seeds, sinks=sinks, pickers=pickers)

    def reading(self, written: Iterable[int]) -> "Family":
        return replace(self, written=frozenset(written), _kernels={})

    @property
    def heroes(self) -> list[Node]:
        return [*self.seeds, *self.sinks]

    @property
    def stored_bytes(self) -> int:
        return self.seeds[0].leaves[0].bytes

    @cached_property
    def index(self) -> dict[int, IndexingMap]:
        found, nodes = {self.seeds[0].id: _product(self.seeds[0]).result}, _in_order(self.graph, self.large)
        for _ in self.seeds:
            for node in nodes:
                for id in (each for each in node.operands if each in found and node.id not in found):
                    if moved := moved_forward(node, found[id], self.graph[id].sizes):
                        found[node.id] = moved
            for node in (each for each in reversed(nodes) if each.id in found and each not in self.seeds):
                for id, step in (each for each in node.edges if each[0] in self.large):
                    found.setdefault(id, found[node.id].then(step) if step else found[node.id])
        return found

    def term_of(self, sink: Node) -> int:
        """Which of its operands is a large value."""
        return next(number for number, id in enumerate(sink.operands) if id in self.large)

    def folded_by(self, sink: Node) -> frozenset[Variable]:
        index = self.index[sink.operands[number := self.term_of(sink)]]
        return frozenset(each for axis in folded_axes(sink, number) for each in index.results[axis].variables)

    @cached_property
    def sides(self) -> tuple[frozenset[Variable], ...]:
        """The variables of the first seed's rows, and of its columns."""
        return tuple(map(frozenset, _product(self.seeds[0]).free))

    @cached_property
    def plane(self) -> int:
        """Its rows times its columns, for one head."""
        return math.prod(max((x.extent for x in side), default=1) for side in self.sides)

    def kernels(self, apart: bool = False) -> list[Region]:
        """A kernel for the sinks of each stage. With `apart`, those of later stages get one each."""
        if apart not in self._kernels:
            self._kernels[apart] = self._divide(apart)
        return [Region(self.graph, *each) for each in self._kernels[apart]]

    def _divide(self, apart: bool) -> list[_Kernel]:
        stages, waiting = self._stages
        groups: defaultdict[Hashable, list[Node]] = defaultdict(list)
        for sink in self.sinks:
            _, level = stage = stages[sink.id]
            groups[stage, sink.id if apart and level else None].append(sink)
        members = [self._closure(x, {*self.large, *waiting[stages[x[0].id]]}) for x in groups.values()]
        return _with_outputs(self, members, [{each.id for each in sinks} for sinks in groups.values()])

    @cached_property
    def _stages(self) -> tuple[dict[int, _Stage], dict[_Stage, set[int]]]:
        """Each sink's stage, and for each stage the values that follow from its sinks row by row."""
        assert self.paths
        after: dict[int, set[_Stage]] = {}
        stages, waiting, sinks = dict[int, _Stage](), defaultdict[_Stage, set[int]](set), set(self.sinks)
        # Where a row's values go into another kernel, and the least level of any sink that comes of that.
        exits: list[tuple[Node, int]] = []
        for node in _downstream(self.graph, self.users, self.sinks, after.__contains__):
            if node.position > self.sinks[-1].position:
                break
            found = set[_Stage]().union(*(after.get(id, ()) for id in node.operands))
            if node in sinks:
                side = self.folded_by(node)
                levels = [level + (x != side) for x, level in found]
                levels += [level for x, level in exits if self.paths.leads(x.id, node.id)]
                stages[node.id] = side, max(levels, default=0)
                found = {stages[node.id]}
            elif not is_light(node):
                exits.append((node, max(level + 1 for _, level in found)))
                continue
            for each in found:
                waiting[each].add(node.id)
            after[node.id] = found
        # One kernel's own sinks are its to compute. Any other sink, and what follows from that, is an input.
        return stages, {stage: ids - stages.keys() for stage, ids in waiting.items()}

    def _closure(self, heroes: Iterable[Node], inside: Collection[int]) -> set[int]:
        """The heroes, what they need of `inside`, and whatever else of that is not worth storing."""
        found, pending = set[int](), list(heroes)
        while pending:
            if (node := pending.pop()).id not in found:
                found.add(node.id)
                for operand in map(self.graph.__getitem__, node.operands):
                    if operand.id in self.written:
                        continue
                    if operand.id in inside:
                        pending.append(operand)
                    elif not isinstance(node.op, ops.Dot):
                        found |= recomputed(operand, self.plane, self.written)
                    elif is_in_memory(operand):
                        found |= recomputed(operand, None, self.written)
                if isinstance(node.op, ops.Dot):
                    found |= widenings(
                        (node.graph[id] for id in node.operands if id not in inside), self.written
                    )
        return found


class HeldFamily(Family):
    """Layers so narrow that a block holds whole rows of each. They make one kernel, and all are `large`."""

    def _divide(self, apart: bool) -> list[_Kernel]:
        members = self._closure(map(self.graph.__getitem__, self.large), self.large)
        return _with_outputs(self, [members], [self.large])

    def without(self, id: int) -> "HeldFamily | None":
        """Less an instruction and all that follows from it, if two heroes are left."""
        gone = {id}
        for node in _in_order(self.graph, self.large):
            if not gone.isdisjoint(node.operands):
                gone.add(node.id)
        sinks = [each for each in self.sinks if each.id not in gone]
        kept = self.large - gone
        if not sinks or kept == self.large:
            return None
        return HeldFamily(self.graph, self.users, self.seeds, kept, sinks, written=self.written)


def outline(graph: Graph) -> Hashable:
    """Equal for graphs that have the same families, as those do that differ only in a chain's marks."""
    nodes = tuple((x.id, x.op, x.operands, _is_free_to_move(x)) for x in graph.values())
    return graph.computation.root_id, nodes


def find_families(graph: Graph) -> list[Family]:
    """The largest results have the first claim. No instruction is in two families."""
    seeds = [x for x in graph.values() if isinstance(x.op, ops.Dot) and _can_start(x)]
    users = graph.computation.users() if seeds else {}
    families: list[Family] = []
    claimed = set[int]()
    with_loops = partial(_with_loops, graph, users, _seed_finder(graph, seeds), set())
    held = partial(_held, graph, users, claimed)
    for grow, order in ((with_loops, sorted(seeds, key=lambda each: -each.elements)), (held, seeds)):
        for seed in order:
            family = grow(seed) if seed.id not in claimed else None
            if family and claimed.isdisjoint(own := {*family.large, *(each.id for each in family.sinks)}):
                families.append(family)
                claimed |= own
    paths = _Paths(graph, users, (sink for each in families for sink in each.sinks))
    for each in families:
        each.paths = paths
    return sorted(families, key=lambda each: each.seeds[0].position)


def _with_loops(
    graph: Graph,
    users: dict[int, list[int]],
    seed_behind: Callable[[int], Node | None],
    stored: set[Node],
    seed: Node,
) -> Family | None:
    """None if something needs a large value whole, so that it would be stored anyway.

    The values on the way there join `stored`. Else each layer would follow a residual stream to its end.
    """
    family, came_from = Family(graph, users, []), dict[Node, Node | None]()
    pending: list[tuple[Node, Node | None]] = [(seed, None)]
    while pending:
        node, source = pending.pop()
        if node in came_from:
            continue
        came_from[node] = source
        if node in stored or (following := _add_large(family, node)) is None:
            on_the_way: Node | None = node
            while on_the_way:
                stored.add(on_the_way)
                on_the_way = came_from[on_the_way]
            return None
        for user in following:
            pending += [(each, node) for each in (user, *map(seed_behind, user.operands)) if each]
    family.seeds.sort(key=lambda each: each.position)
    family.sinks = sorted(set(family.sinks), key=lambda each: each.position)
    return family if _can_loop(family) and not _has_narrow_layers_after(family) else None


def _add_large(family: Family, node: Node) -> list[Node] | None:
    """Add a value and its sinks. Gives its users that are as large, or None if it must be stored."""
    if node.id == family.graph.computation.root_id or not _is_free_to_move(node):
        return None
    family.large.add(node.id)
    if isinstance(node.op, ops.Dot):
        family.seeds.append(node)
    following = []
    for user in map(family.graph.__getitem__, family.users[node.id]):
        if keeps_size(user):
            following.append(user)
        elif fold_opcode(user) or is_on_tensor_cores(user):
            family.sinks.append(user)
        elif user.operands[0] == node.id and isinstance(user.op, ops.Gather | ops.Reduce):
            family.pickers.append(user)
        else:
            return None
    return following


def _has_narrow_layers_after(family: Family) -> bool:
    """Whether it is only the first two of several layers that one kernel could hold."""
    seed, *others = family.seeds
    if others or family.pickers or not all(isinstance(each.op, ops.Dot) for each in family.sinks):
        return False
    held = _held(family.graph, family.users, set(), seed)
    products = [each for each in held.sinks if isinstance(each.op, ops.Dot)] if held else []
    is_narrow = all(min(map(extent, _product(each).free)) <= MAX_HELD for each in products)
    return is_narrow and set(products) > set(family.sinks)


def _can_loop(family: Family) -> bool:
    """Whether every large value has its place, every sink folds just one, and some axis is worth a loop."""
    folds = [*family.sinks, *(each for each in family.pickers if isinstance(each.op, ops.Reduce))]
    if not folds or not family.large <= family.index.keys():
        return False
    for sink in family.sinks:
        terms = sum(id in family.large for id in sink.operands)
        if terms > 1 or sink.id in family.large or not _is_free_to_move(sink):
            return False
    # A short axis that is no longer than the sum is better held, with the layers around it. But no one kernel
    # can hold products that are folded along both sides, as in a gradient.
    short = min(extent(_product(family.seeds[0]).summed), MAX_HELD)
    axes = set(map(family.folded_by, folds))
    is_gradient = len(family.seeds) > 1 and len(axes) > 1
    return any(extent(tuple(each)) > (min(short, _SHORTEST_LOOP) if is_gradient else short) for each in axes)


def _held(graph: Graph, users: dict[int, list[int]], claimed: set[int], seed: Node) -> Family | None:
    if min(map(extent, _product(seed).free)) > MAX_HELD:
        return None
    family, later = HeldFamily(graph, users, [seed], {seed.id}), {seed.id}
    frontier = set(users[seed.id])
    for node in _downstream(graph, users, map(graph.__getitem__, frontier)):
        if not frontier:
            break
        behind = [id for id in node.operands if id in later]
        if behind:
            later.add(node.id)
        if node.id not in frontier:
            continue
        frontier.remove(node.id)
        is_hero = bool(fold_opcode(node)) or (is_on_tensor_cores(node) and len(behind) == 1)
        fits = is_light(node) or (is_hero and len(family.sinks) < MAX_HEROES - 1)
        if fits and set(behind) <= family.large and node.id not in claimed and _is_free_to_move(node):
            family.large.add(node.id)
            if is_hero:
                family.sinks.append(node)
            frontier.update(users[node.id])
    return family if family.sinks else None


def _with_outputs(family: Family, members: list[set[int]], own: list[set[int]]) -> list[_Kernel]:
    """Each kernel writes those of its `own` values that are still needed, after whatever rides along."""
    graph, users, covered = family.graph, family.users, set[int]().union(*members)
    fed = {id for each in members for member in each for id in graph[member].operands if id not in each}
    computed = set[int]().union(*own)

    def needed(inside: set[int]) -> set[int]:
        found = {*fed, graph.computation.root_id}
        for node in reversed(_in_order(graph, inside)):
            if any(x not in inside or (x in found and x not in computed) for x in users[node.id]):
                found.add(node.id)
        return found

    kernels, at_first = [], needed(covered)
    for inside, mine in zip(members, own, strict=True):
        ends = []
        for node in _in_order(graph, mine & at_first):
            narrow = None
            while len(users[node.id]) == 1 and node.id != graph.computation.root_id:
                user = graph[users[node.id][0]]
                if user.id in covered or not (riders := _riders(user, node, mine, family.seeds[0])):
                    break
                if not isinstance(user.op, MOVES):
                    narrow = (inside, node) if _widens_again(user, node) else None
                inside, node = inside | riders, user
            if narrow and users[node.id] and all(_can_widen(graph[id]) for id in users[node.id]):
                inside, node = narrow
            ends.append(node.id)
        computed |= set(ends)
        still = needed(covered | inside) if len(ends) > 1 else ends
        kernels.append((inside, [id for id in dict.fromkeys(ends) if id in still]))
    return kernels


def _widens_again(user: Node, value: Node) -> bool:
    are_converts = isinstance(user.op, ops.Convert) and isinstance(value.op, ops.Convert)
    return are_converts and user.leaves[0].bytes > value.leaves[0].bytes


def _can_widen(reader: Node) -> bool:
    """Whether its kernel could as well read a narrow array, which is fewer bytes to store and to load."""
    return is_light(reader) or isinstance(reader.op, MOVES)


def _riders(user: Node, value: Node, own: Collection[int], seed: Node) -> set[int]:
    """What the one user of a value adds to its kernel, if that is free while the value is in registers.

    That is so of a move, a convert, and arithmetic with constants, the kernel's own results, and small arrays
    such as a bias, if they cannot wait for the `seed`.
    """
    if not keeps_size(user) or not _is_free_to_move(user):
        return set()
    found, pending = {user.id}, [id for id in user.operands if id != value.id]
    while pending:
        if (id := pending.pop()) not in own and id not in found:
            node = user.graph[id]
            is_ready = isinstance(node.op, ops.Parameter) or node.position < seed.position
            if is_ready and not isinstance(node.op, MOVES) and 1 < node.elements <= MAX_HELD:
                continue
            if not is_light(node) or node.elements > value.elements or len(found) > MAX_HEROES:
                return set()
            found.add(id)
            pending += node.operands
    return found


def _seed_finder(graph: Graph, seeds: Iterable[Node]) -> Callable[[int], Node | None]:
    """For a value, another short product of the same size from which it is computed."""
    by_id = {each.id: each for each in seeds}

    @cache
    def behind(id: int, depth: int = MAX_RECOMPUTED // 4) -> Node | None:
        if id in by_id or not depth or not keeps_size(node := graph[id]):
            return by_id.get(id)
        return next(filter(None, (behind(x, depth - 1) for x in reversed(node.operands))), None)

    return behind


def _can_start(dot: Node) -> bool:
    return is_on_tensor_cores(dot) and all(_product(dot).free) and bool(_product(dot).summed)


def _product(dot: Node) -> Product:
    assert isinstance(dot.op, ops.Dot)
    return product_of(dot.op, *(dot.graph[id].leaves[0] for id in dot.operands))


def _is_free_to_move(node: Node) -> bool:
    return not node.instruction.control_predecessors and node.instruction.marks.emitter in (None, "chain")


def _downstream(
    graph: Graph,
    users: dict[int, list[int]],
    starts: Iterable[Node],
    goes_on: Callable[[int], bool] = lambda id: True,
) -> Iterator[Node]:
    """The `starts` and what is computed from them, in order. `goes_on` is asked once a node has been seen."""
    pending = sorted({(node.position, node.id) for node in starts})
    seen = {id for _, id in pending}
    while pending:
        yield (node := graph[heapq.heappop(pending)[1]])
        for id in users[node.id] if goes_on(node.id) else ():
            if id not in seen:
                seen.add(id)
                heapq.heappush(pending, (graph[id].position, id))


def _in_order(graph: Graph, ids: Iterable[int]) -> list[Node]:
    return sorted(map(graph.__getitem__, ids), key=lambda node: node.position)
