"""What a kernel's accesses ask of the machine: issue slots, and bytes from memory and from the L2 cache.

Memory is priced by example. The addresses that one warp touches at once are worked out for its first
position, and the sectors that they fall in say how many bytes are fetched for each one that is wanted.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from xlab.analysis.affine import Expr, Runtime, Variable, linearize
from xlab.analysis.indexing_map import IndexingMap
from xlab.cost.accesses import UNROLLED_TRIPS, Accesses
from xlab.cost.graph import Region
from xlab.cost.hardware import LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES, WARP
from xlab.cost.spacing import Spacing
from xlab.cost.support import SELECTED_OPERANDS
from xlab.hlo import ops
from xlab.hlo.shapes import Shape
from xlab.record.plans import Work

#: A serial loop is taken to have this many loads in flight at once. `tuning/constants.py` measures it.
_LOOP_LOADS_IN_FLIGHT = 3
#: How far apart neighbouring run-time indices are taken to point. Any large prime would do.
_SCATTERED = 7919
#: The issue slots of one multiprocessor in one clock.
_SLOTS_A_CLOCK = 4 * WARP

#: The elements that one warp touches at once: so many consecutive values of each variable.
Warp = tuple[tuple[Expr, int], ...]


class _Reading(NamedTuple):
    """What all the accesses to one input ask for: bytes from memory, and bytes `again` from the L2 cache."""

    touched: float
    again: float
    slots: list[float]
    trips: int


@dataclass(slots=True)
class Traversal:
    """How an emitter walks its space: how often it evaluates a map, and what a warp touches at once.

    `unshared` is the part of one instruction's accesses that a thread's lanes do not have in common.
    Fusion tries many kernels over the same arrays, so a planner that keeps its traversals is spared counting
    their `readings` again.
    """

    evaluations: Callable[[IndexingMap], float]
    warp: Callable[[IndexingMap], Warp]
    vector: int
    unshared: Callable[[Collection[IndexingMap]], float] = lambda _: 1
    readings: dict[Hashable, _Reading] = field(default_factory=dict, init=False)


class _Footprint(NamedTuple):
    """What one access does to an array."""

    distinct_elements: int
    cache_bytes_per_load: float
    #: Bytes fetched for each byte wanted.
    waste: float
    #: Equal for reads so close together that the multiprocessor's own cache serves all but the first.
    line: Expr


def count_work(
    region: Region, at: Accesses, traversal: Traversal, heroes: Mapping[int, float] | None = None
) -> Work:
    """The work of these accesses. `heroes` gives the slots of the nodes that the emitter computes itself."""
    operations, recomputation = _arithmetic(region, at, traversal, heroes or {})
    read = cached = 0.0
    spacing = Spacing(region) if any(isinstance(x.op, ops.Gather) for x in region.notable) else None
    trips = 1
    for node in region.inputs:
        maps = tuple(at[node.id])
        indices = tuple(map(spacing.resolved, maps)) if spacing else maps
        key = maps, indices, node.sizes, node.leaves[0].element_type.bytes
        if not (reading := traversal.readings.get(key)):
            reading = traversal.readings[key] = _reading(traversal, *key)
        read += reading.touched
        # A multiprocessor's own cache is about as large as its shared memory, and keeps a small input.
        if node.bytes > region.target.shared_bytes_per_block:
            cached += reading.again
        operations, trips = sum(reading.slots, operations), max(trips, reading.trips)
    for node in region.outputs:
        for each in itertools.islice(at[node.id], 1):  # The first is the index that it is written at.
            width = node.leaves[0].element_type.bytes
            footprint = _footprint(each, node.sizes, width, traversal.warp(each))
            cached += max(node.elements * footprint.cache_bytes_per_load - node.elements * width, 0)
    return Work(
        bytes_read=int(read),
        bytes_written=region.bytes_written,
        cached_bytes=int(cached),
        # The cache works beside the arithmetic, so the busier of the two counts.
        operations=max(operations, _line_slots(region, at, traversal)) if trips > 1 else operations,
        recomputation=recomputation,
        serial_steps=max(trips // _LOOP_LOADS_IN_FLIGHT, 1) if region.inputs else 0,
    )


def _reading(
    traversal: Traversal,
    maps: Sequence[IndexingMap],
    indices: Sequence[IndexingMap],
    sizes: tuple[int, ...],
    width: int,
) -> _Reading:
    """`indices` are the `maps`, with what is known of the spacing of their run-time indices."""
    touched = requested = 0.0
    lines, slots = set(), []
    for each, index in zip(maps, indices, strict=True):
        loads = traversal.evaluations(each) * _repeats(each)
        footprint = _footprint(index, sizes, width, traversal.warp(each))
        touched += footprint.distinct_elements * width * footprint.waste
        if footprint.line not in lines:
            lines.add(footprint.line)
            # The `loads` of a concatenate's branch already count only its part of the space.
            share = 1 if _repeats(each) < 1 else _coverage(each)
            requested += loads * footprint.cache_bytes_per_load * share
        # A load takes a slot, and each term of its address half of one. A whole vector pays once.
        slots.append(loads * (1 + each.size / 2) / (traversal.vector if footprint.waste == 1 else 1))
    touched, trips = min(touched, math.prod(sizes) * width), max([x.trips for x in maps], default=1)
    return _Reading(touched, max(requested - touched, 0), slots, trips)


def _line_slots(region: Region, at: Accesses, traversal: Traversal) -> float:
    """What serial loops of loads take of a multiprocessor's own cache, in issue slots.

    It serves one line in each clock, so a load is slow if a warp's threads each read a run of their own.
    """
    served = 0.0
    for node in region.inputs:
        loads: dict[Hashable, float] = {}  # Accesses that load the same vector share the load.
        for each in at[node.id]:
            if each.trips > 1:
                axis, count = traversal.warp(each)[0]
                pieces, lines = _vector_loads(each, node.leaves[0], axis, count, traversal.vector)
                # Threads past a short run's end start it again, in turns of the cache of their own.
                lines *= max(WARP * traversal.vector // count, 1)
                if lines > VECTOR_BYTES * WARP // LINE_BYTES:
                    warps = traversal.evaluations(each) / (WARP * traversal.vector)
                    trips = each.trips if each.trips > UNROLLED_TRIPS else 1
                    loads |= {(axis, piece): lines * warps * trips for piece in pieces}
        served += sum(loads.values())
    return served * _SLOTS_A_CLOCK


@lru_cache(maxsize=1 << 12)
def _vector_loads(
    each: IndexingMap, shape: Shape, axis: Expr, count: int, vector: int
) -> tuple[set[int], int]:
    """The vectors that the first thread loads, and the lines that its warp touches in one such load.

    Of a loop that is too long to be written out, it is the first trip's.
    """
    if not isinstance(axis.atom, Variable):
        return set(), 0
    counts = _at_once(each, ((axis, count),))
    addresses = _sample(linearize(each.results, shape.sizes), counts) * shape.element_type.bytes
    firsts = addresses.reshape(len(addresses), -1)[::vector, 0]
    return set((addresses[:vector] // VECTOR_BYTES).flat), len(set((firsts // LINE_BYTES).tolist()))


def _arithmetic(
    region: Region, at: Accesses, traversal: Traversal, heroes: Mapping[int, float]
) -> tuple[float, float]:
    """The issue slots, and how many times that is what computing each element just once would take."""
    slots: defaultdict[IndexingMap, float] = defaultdict(float)
    once = operations = sum(heroes.values())
    for node in region.members:
        if node.slots and node.id not in heroes:
            once += node.slots * node.elements
            unshared = traversal.unshared(maps) if len(maps := at[node.id]) > 1 else 1
            for each in maps:
                slots[each] += node.slots * unshared
    operations += sum(n * traversal.evaluations(each) * _repeats(each) for each, n in slots.items())
    return operations, max(operations / once, 1) if once else 1


@lru_cache(maxsize=1 << 14)
def _footprint(each: IndexingMap, sizes: tuple[int, ...], width: int, warp: Warp) -> _Footprint:
    by_axis = (_distinct(x, size) for x, size in zip(each.results, sizes, strict=True))
    distinct = min(math.prod(by_axis), math.prod(v.extent for v in each.variables))
    address = linearize(each.results, sizes)
    sampled = _sample(address, _at_once(each, warp)) * width
    addresses = set(sampled.ravel().tolist())
    wanted = len(addresses) * width
    fetched = len({x // SECTOR_BYTES for x in addresses}) * SECTOR_BYTES
    # One sector more than the bytes wanted is a ragged edge, which the next warp uses up.
    fetched = wanted if fetched <= wanted + SECTOR_BYTES else fetched
    asked = len({x // LINE_BYTES for x in addresses}) * LINE_BYTES if fetched >= 2 * wanted else fetched
    line = address - address.constant % WARP
    return _Footprint(distinct, asked / sampled.size, fetched / wanted, line)


@lru_cache(maxsize=1 << 14)
def _repeats(each: IndexingMap) -> float:
    """How often a map is evaluated at one point. A small domain is one branch of a wide concatenate."""
    if each.constraints and (part := _coverage(each)) < 1 / SELECTED_OPERANDS and not each.symbols:
        return part
    return each.trips


def _coverage(each: IndexingMap) -> float:
    """The part of the space where a map's constraints hold."""
    return math.prod((c.high - c.low + 1) / (c.expr.high - c.expr.low + 1) for c in each.constraints)


def _distinct(x: Expr, size: int) -> int:
    return min((x.high - x.low) // (math.gcd(*(k for _, k in x.terms)) or 1) + 1, size)


def _at_once(each: IndexingMap, warp: Warp) -> dict[Variable, int]:
    """How many values of each variable a warp takes together: its own, and a written-out loop's trips."""
    counts = {x.atom: min(n, x.atom.extent) for x, n in warp if isinstance(x.atom, Variable)}
    if each.trips <= UNROLLED_TRIPS:
        counts |= {symbol: symbol.extent for symbol in each.symbols}
    return counts


def _sample(address: Expr, counts: Mapping[Variable, int]) -> np.ndarray:
    """The address for each combination of the first `counts` values of these variables."""
    grids: Sequence[np.ndarray] = np.indices(tuple(counts.values()))  # type: ignore[assignment]
    values = dict(zip(counts, grids, strict=True))
    sampled = np.zeros(tuple(counts.values()), np.int64) + address.evaluate(values)
    for atom, k in address.terms:
        if isinstance(atom, Runtime):
            sampled = sampled + k * _SCATTERED * sum(each.evaluate(values) for each in atom.index)
    return sampled
