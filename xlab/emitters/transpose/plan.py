"""Plans for the transpose emitter: a block carries a tile through shared memory, to read and write in order.

The space is [batch, i, j], where the operand's memory runs along i and the result's along j. Either may span
several axes, so that an image's three channels do not make a run of three. If a short minor axis stays where
it is, each place of the space is a few elements *deep*. The two halves of the kernel have variables of their
own, so an access tells which half makes it.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

from xlab.analysis.affine import Expr, delinearize, linearize, variable
from xlab.analysis.indexing_map import IndexingMap
from xlab.cost.accesses import Placed, follow, in_order, vector_width
from xlab.cost.graph import Node, Region
from xlab.cost.hardware import SECTOR_BYTES, WARP, aligned
from xlab.cost.model import predict_us
from xlab.cost.work import Traversal, Warp, count_work
from xlab.hlo import ops
from xlab.hlo.sizes import ceil_div, power_of_two
from xlab.hlo.tuning import Tuning
from xlab.record.plans import Launch, Plan

THREADS = 256
#: A thread's registers. `tuning/constants.py` measures them.
REGISTERS = 40
#: A tile is this long each way if a place in it takes at most so many bytes. Otherwise it is a warp long.
TILE_SIDE, MAX_ELEMENT_BYTES = 64, 8
#: A transpose with a shorter side than this gains nothing from a tile.
MIN_SIDE = 4
#: Nor does one that keeps together more elements than this, or a whole sector.
MAX_DEPTH = 8
MAX_HEROES = 4
#: Issue slots to put one element into the tile and take it out again. `tuning/constants.py` measures it.
_TILE_SLOTS = 11.0


@dataclass(frozen=True, slots=True)
class Swap:
    """A transpose's result `sizes`, neighbours merged, and the `axes` of those that make batch, i and j."""

    sizes: tuple[int, ...]
    axes: tuple[tuple[int, ...], ...]
    depth: int

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(math.prod(self.sizes[axis] for axis in axes) for axes in self.axes)

    def position(self, batch: Expr, i: Expr, j: Expr, within: Expr) -> Expr:
        digits: dict[int, Expr] = {}
        for axes, number in zip(self.axes, (batch, i, j), strict=True):
            digits.update(zip(axes, delinearize(number, tuple(self.sizes[x] for x in axes)), strict=True))
        return linearize(tuple(digits[axis] for axis in sorted(digits)), self.sizes) * self.depth + within


@dataclass(frozen=True, slots=True)
class Half:
    """Reading or writing a tile: the variables it uses, its vector width, and the outputs it stores.

    The variable along which its memory runs counts elements, and the other places.
    """

    i: Expr
    j: Expr
    vector: int
    outputs: tuple[Placed, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class TransposePlan(Plan):
    """A tile is `tile` = (along i, along j) places, and `operands` places each hero's operand."""

    batch: Expr
    tile: tuple[int, int]
    depth: int
    operands: tuple[Placed, ...]
    reading: Half
    writing: Half


def swap_of(node: Node) -> Swap | None:
    """How `node` moves its minor axes, if it is a transpose that a tile would help."""
    if not isinstance(node.op, ops.Transpose):
        return None
    sources = [source for source, size in zip(node.op.dimensions, node.sizes, strict=True) if size > 1]
    ranks = [sorted(sources).index(source) for source in sources]
    sizes: list[int] = []
    starts: list[int] = []  # Where each merged axis lies in the operand.
    for place, size in enumerate(size for size in node.sizes if size > 1):
        if place and ranks[place] == ranks[place - 1] + 1:
            sizes[-1] *= size
        else:
            sizes.append(size)
            starts.append(ranks[place])
    if len(sizes) < 2:
        return None
    depth = sizes.pop() if starts[-1] == max(starts) else 1
    if depth > MAX_DEPTH or depth * node.leaves[0].element_type.bytes >= SECTOR_BYTES:
        return None
    operand_order = sorted(range(len(sizes)), key=starts.__getitem__)
    swap = Swap(tuple(sizes), _with_long_sides(sizes, operand_order), depth)
    return swap if min(swap.extents[1:]) >= MIN_SIDE else None


def _with_long_sides(sizes: list[int], operand_order: list[int]) -> tuple[tuple[int, ...], ...]:
    """A side that is shorter than a warp takes in the axes that follow it in memory, while they are free."""
    orders = operand_order, list(range(len(sizes)))
    sides = [[order.pop()] for order in orders]
    free = set(orders[0]) & set(orders[1])
    for side, order in sorted(zip(sides, orders, strict=True), key=lambda pair: sizes[pair[0][0]]):
        while math.prod(sizes[axis] for axis in side) < WARP and order[-1] in free:
            free.remove(order[-1])
            side.insert(0, order.pop())
    return tuple(sorted(free)), *map(tuple, sides)


def plan_transpose(region: Region, leader: Node, swap: Swap, tuning: Tuning) -> TransposePlan | None:
    """None if no transpose in the region turns out to be read in the order of the outputs."""
    (batches, across, along), depth, elements = swap.extents, swap.depth, leader.elements
    batch = variable("batch", batches)
    i, j = variable("i", across), variable("j", along * depth)
    read_i, read_j = variable("read_i", across * depth), variable("read_j", along)
    written_at = swap.position(batch, i, j // depth, j % depth)

    def operand_index(node: Node) -> IndexingMap:
        step = node.edges[0][1]
        assert step is not None
        return in_order(swap.position(batch, read_i // depth, read_j, read_i % depth), node).then(step)

    # An output that needs no transposed value is written by the reading half, in the operand's order.
    downstream = {node.id for node in region.members if swap_of(node) == swap}
    for node in region.members:
        if not downstream.isdisjoint(node.operands):
            downstream.add(node.id)
    read_at = linearize(operand_index(leader).results, region.graph[leader.operands[0]].sizes)
    early = tuple(Placed(x.id, in_order(read_at, x)) for x in region.outputs if x.id not in downstream)
    late = tuple(Placed(x.id, in_order(written_at, x)) for x in region.outputs if x.id in downstream)
    heroes: dict[int, IndexingMap] = {}

    def hero(node: Node, maps: Collection[IndexingMap]) -> IndexingMap | None:
        if len(heroes) == MAX_HEROES or swap_of(node) != swap:
            return None
        if any(linearize(each.results, node.sizes) is not written_at for each in maps):
            return None
        return heroes.setdefault(node.id, operand_index(node))

    at = follow(region, [(region.graph[x.id], x.index) for x in early + late], hero)
    if not heroes:
        return None

    widths = [region.graph[id].leaves[0].element_type.bytes for id in heroes]
    fills_the_card = elements >= region.target.multiprocessors * TILE_SIDE**2
    if depth > 1:
        side = WARP if sum(widths) * depth <= SECTOR_BYTES else WARP // 2
    else:
        side = TILE_SIDE if fills_the_card and sum(widths) <= MAX_ELEMENT_BYTES else WARP
    # Where the array is narrow one way, the tile is longer the other, and keeps its area.
    tile_i = min(power_of_two(across), side * side // min(power_of_two(along), side))
    tile_j = min(power_of_two(along), side * side // tile_i)
    threads = max(min(tuning.threads or THREADS, tile_i * tile_j // 4), WARP)
    widest = min(vector_width(region, elements), max(tile_i * tile_j // threads, 1))
    blocks = batches * ceil_div(across, tile_i) * ceil_div(along, tile_j)
    shared = sum(aligned(tile_j * (tile_i + 1) * depth * each) for each in widths)
    launch = Launch("transpose", blocks, threads, shared)

    def warp(each: IndexingMap) -> Warp:
        is_read = each.variables.isdisjoint((i.atom, j.atom))
        return ((read_i, tile_i * depth),) if is_read else ((j, tile_j * depth),)

    def with_vector(vector: int) -> TransposePlan:
        def evaluations(each: IndexingMap) -> float:
            """A thread's steps go down the tile, and share what does not change that way."""
            if each.variables.isdisjoint((read_j.atom, i.atom)) and each.trips > 1:
                return min(elements, blocks * threads * vector)
            return elements if each.variables else blocks * threads

        slots = dict.fromkeys(heroes, _TILE_SLOTS * elements)
        work = count_work(region, at, Traversal(evaluations, warp, vector), slots)
        writing = Half(i, j, math.gcd(vector, along * depth, tile_j * depth), late)
        return TransposePlan(
            emitter="transpose",
            space=(("batch", batches), ("i", across), ("j", along), *[("depth", depth)] * (depth > 1)),
            launches=(launch,),
            work=work,
            predicted_us=predict_us(launch, work, region.target, REGISTERS),
            vector=writing.vector,
            registers=REGISTERS,
            heroes=tuple(heroes),
            batch=batch,
            tile=(tile_i, tile_j),
            depth=depth,
            operands=tuple(Placed(id, index) for id, index in heroes.items()),
            reading=Half(read_i, read_j, math.gcd(vector, across * depth, tile_i * depth), early),
            writing=writing,
        )

    # Where an element reads a run of its own, a narrower vector keeps a warp's loads in fewer lines.
    reads_runs = any(each.trips > 1 for node in region.inputs for each in at[node.id])
    vectors = [widest, *(each for each in (4, 2) if reads_runs and each < widest)]
    return min(map(with_vector, vectors), key=lambda plan: plan.predicted_us)
