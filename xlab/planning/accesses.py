"""Follow indexing maps from a kernel's outputs to its inputs, and count what that costs.

An *access* is an instruction together with a map from the kernel's iteration space to its index. The
elemental emitter emits each access once, so counting them gives code size, arithmetic and memory traffic,
recomputation included.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from xlab.analysis.affine import Expr, Runtime, Variable, linearize, variable
from xlab.analysis.indexing_map import IndexingMap, indexing_map
from xlab.hlo.editor import Reason
from xlab.hlo.shapes import Shape
from xlab.hlo.sizes import ceil_div
from xlab.planning.graph import Node, Region
from xlab.planning.support import SELECTED_OPERANDS
from xlab.record.decisions import Refusal
from xlab.record.plans import Work

#: Memory is read in sectors, but the L2 cache takes a turn for each line, however little of it is wanted.
SECTOR_BYTES, LINE_BYTES = 32, 128
#: A loop over a symbol is written out if it has at most this many trips.
UNROLLED_TRIPS = 9
#: Limits on what fusion may build: accesses in a kernel, and atoms in one map.
MAX_ACCESSES = 4000
MAX_INDEX_SIZE = 200

Accesses = Mapping[int, Collection[IndexingMap]]
#: The elements that one warp touches at once: so many consecutive values of each variable.
Warp = tuple[tuple[Expr, int], ...]


class Refused(Exception):
    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


def follow(
    region: Region,
    starts: Iterable[tuple[Node, IndexingMap]],
    hero: Callable[[Node, Collection[IndexingMap]], IndexingMap | None] | None = None,
) -> Accesses:
    """Every access, by instruction id. `hero` may give a node's operands an index of the emitter's own."""
    at: defaultdict[int, dict[IndexingMap, None]] = defaultdict(dict)
    for node, start in starts:
        at[node.id][start] = None
    count = 0
    for node in reversed(region.members):
        if not (maps := at[node.id]):
            continue
        if (count := count + len(maps)) > MAX_ACCESSES and len(maps) > 1:
            raise Refused(_too_much_code(node, count))
        if hero and (own := hero(node, maps)):
            for operand in node.operands:
                # An initial value has only the leading axes of the arrays, if any.
                at[operand][indexing_map((), own.results[: len(region.graph[operand].sizes)])] = None
            continue
        for operand, step in node.edges:
            if step is None:
                at[operand].update(maps)
                continue
            for each in maps:
                if (reached := each.then(step)).size > MAX_INDEX_SIZE and each.size > MAX_INDEX_SIZE // 2:
                    raise Refused(_too_complex(node, reached))
                if not reached.is_empty:
                    at[operand][reached] = None
    return at


@dataclass(frozen=True)
class Traversal:
    """How an emitter walks its space: how often it evaluates a map, and what a warp touches at once."""

    evaluations: Callable[[IndexingMap], float]
    warp: Callable[[IndexingMap], Warp]
    vector: int


def count_work(
    region: Region, at: Accesses, traversal: Traversal, heroes: Mapping[int, float] | None = None
) -> Work:
    """The work of these accesses. `heroes` gives the slots of the nodes that the emitter computes itself."""
    heroes = heroes or {}
    slots: defaultdict[IndexingMap, float] = defaultdict(float)
    once = operations = sum(heroes.values())
    for node in region.members:
        if node.slots and node.id not in heroes:
            once += node.slots * node.elements
            for each in at[node.id]:
                slots[each] += node.slots
    operations += sum(n * traversal.evaluations(each) * _repeats(each) for each, n in slots.items())
    recomputation = max(operations / once, 1) if once else 1

    read = cached = 0.0
    steps = 1 if region.inputs else 0
    for node in region.inputs:
        shape = node.leaves[0]
        touched = requested = 0.0
        lines = set()
        for each in at[node.id]:
            loads = traversal.evaluations(each) * _repeats(each)
            distinct, fetched, waste, line = _reads(each, shape, traversal.warp(each))
            touched += distinct * shape.element_type.bytes * waste
            requested += 0 if line in lines else loads * fetched * max(_coverage(each), _repeats(each) < 1)
            lines.add(line)
            operations += loads * (1 + each.size / 2) / (traversal.vector if waste == 1 else 1)
            steps = max(steps, trips(each) // 8)
        read += (touched := min(touched, shape.bytes))
        # A multiprocessor's own cache is about as large as its shared memory, and keeps a small input.
        cached += max(requested - touched, 0) if shape.bytes > region.target.shared_bytes_per_block else 0
    for node in region.outputs:
        for each in itertools.islice(at[node.id], 1):  # The first is the index that it is written at.
            shape = node.leaves[0]
            cached += max(shape.elements * _reads(each, shape, traversal.warp(each))[1] - shape.bytes, 0)
    return Work(int(read), region.bytes_written, int(cached), operations, 0, recomputation, steps)


def trips(each: IndexingMap) -> int:
    return math.prod(symbol.extent for symbol in each.symbols) if each.symbols else 1


def vector_width(region: Region, elements: int) -> int:
    """Elements per access: 16 bytes of the narrowest large array, unless that is over 32 of the widest."""
    arrays = [leaf for node in region.inputs + region.outputs for leaf in node.leaves]
    widths = [leaf.element_type.bytes for leaf in arrays if 2 * leaf.elements >= elements] or [4]
    return min(16 // min(widths), 32 // max(widths))


@lru_cache(maxsize=1 << 14)
def varies_within_vector(each: IndexingMap, axis: Expr, vector: int) -> bool:
    """Whether `vector` consecutive values of the variable `axis` can give different indices."""
    if not isinstance(axis.atom, Variable) or vector == 1:
        return True
    lane = variable("lane", vector)
    spread = variable("group", ceil_div(axis.atom.extent, vector)) * vector + lane
    return lane.atom in each.substitute({axis.atom: spread}).variables


def power_of_two(at_least: float) -> int:
    return 1 << max(math.ceil(at_least) - 1, 0).bit_length()


@lru_cache(maxsize=1 << 14)
def _reads(each: IndexingMap, shape: Shape, warp: Warp) -> tuple[int, float, float, Hashable]:
    """Distinct elements read, cache bytes per load, bytes fetched per byte wanted, and the line.

    Reads of one line lie so close together that the multiprocessor's own cache serves all but the first.
    """
    by_axis = (_distinct(x, size) for x, size in zip(each.results, shape.sizes, strict=True))
    distinct = min(math.prod(by_axis), math.prod(v.extent for v in each.variables))
    counts = {x.atom: min(n, x.atom.extent) for x, n in warp if isinstance(x.atom, Variable)}
    if trips(each) <= UNROLLED_TRIPS:
        counts |= {symbol: symbol.extent for symbol in each.symbols}
    address = linearize(each.results, shape.sizes)
    addresses = _sample(address, counts) * shape.element_type.bytes
    wanted = len(np.unique(addresses)) * shape.element_type.bytes
    fetched = len(np.unique(addresses // SECTOR_BYTES)) * SECTOR_BYTES
    # One sector more than the bytes wanted is a ragged edge, which the next warp uses up.
    fetched = wanted if fetched <= wanted + SECTOR_BYTES else fetched
    asked = len(np.unique(addresses // LINE_BYTES)) * LINE_BYTES if fetched >= 2 * wanted else fetched
    return distinct, asked / addresses.size, fetched / wanted, (address.terms, address.constant // 32)


def _repeats(each: IndexingMap) -> float:
    """How often a map is evaluated at one point. A small domain is one branch of a wide concatenate."""
    if each.constraints and (part := _coverage(each)) < 1 / SELECTED_OPERANDS and not each.symbols:
        return part
    return trips(each)


def _coverage(each: IndexingMap) -> float:
    """The part of the space where a map's constraints hold."""
    return math.prod((c.high - c.low + 1) / (c.expr.high - c.expr.low + 1) for c in each.constraints)


def _distinct(x: Expr, size: int) -> int:
    return min((x.high - x.low) // (math.gcd(*(k for _, k in x.terms)) or 1) + 1, size)


def _sample(address: Expr, counts: Mapping[Variable, int]) -> np.ndarray:
    grids: Sequence[np.ndarray] = np.indices(tuple(counts.values()))  # type: ignore[assignment]
    values = dict(zip(counts, grids, strict=True))
    sampled = np.zeros(tuple(counts.values()), np.int64) + address.evaluate(values)
    for atom, k in address.terms:
        if isinstance(atom, Runtime):  # Take different run-time indices to point far apart.
            sampled = sampled + k * 7919 * sum(each.evaluate(values) for each in atom.index)
    return sampled


def _too_much_code(node: Node, count: int) -> Refusal:
    reason = Reason(
        "'{name}' would be needed at so many different indices that the kernel passes {limit} instructions",
        name=node.name,
        limit=MAX_ACCESSES,
    )
    return Refusal("code_size", reason, node.id, MAX_ACCESSES, count, "Read it at fewer distinct indices.")


def _too_complex(node: Node, reached: IndexingMap) -> Refusal:
    reason = Reason(
        "the index arithmetic through '{name}' would have {n} terms", name=node.name, n=reached.size
    )
    remedy = "Chain fewer reshapes and transposes."
    return Refusal("index_complexity", reason, node.id, MAX_INDEX_SIZE, reached.size, remedy)
