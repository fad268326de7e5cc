"""Follow indexing maps from a kernel's outputs to its inputs.

An *access* is an instruction together with a map from the kernel's iteration space to its index. In
`y = e[1:] + e[:-1]`, `e` has two accesses, (i) -> (i + 1) and (i) -> (i). The elemental emitter emits each
access once, so a kernel that holds `e` computes each of its elements twice, but for those that one thread's
lanes share. `work.py` counts what that costs.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from xlab.analysis.affine import Expr, Variable, delinearize, variable
from xlab.analysis.indexing_map import IndexingMap, indexing_map
from xlab.cost.graph import Node, Region
from xlab.cost.hardware import VECTOR_BYTES
from xlab.cost.refusals import Refused
from xlab.hlo.editor import Reason
from xlab.hlo.sizes import ceil_div
from xlab.record.decisions import Refusal

#: A loop over a symbol is written out if it has at most this many trips.
UNROLLED_TRIPS = 9
#: Limits on what fusion may build: accesses in a kernel, and atoms in one map.
MAX_ACCESSES = 4000
MAX_INDEX_SIZE = 200
#: In a chain of updates or shifts, each link may double the accesses. Fusion gives up once one instruction
#: has this many, and the kernel that many for each of its instructions.
_MANY_INDICES, _ACCESSES_PER_INSTRUCTION = 32, 8

Accesses = Mapping[int, Collection[IndexingMap]]


@dataclass(frozen=True, slots=True)
class Placed:
    """An instruction at an index over the kernel's space. In a row kernel, `walk` says when it is needed."""

    id: int
    index: IndexingMap
    walk: int = 0


def in_order(position: Expr, node: Node) -> IndexingMap:
    """The map that reads `node` at a position in row-major order."""
    return _in_order(position, node.sizes)


@lru_cache(maxsize=1 << 12)
def _in_order(position: Expr, sizes: tuple[int, ...]) -> IndexingMap:
    return indexing_map((), delinearize(position, sizes))


def follow(
    region: Region,
    starts: Iterable[tuple[Node, IndexingMap]],
    hero: Callable[[Node, Collection[IndexingMap]], IndexingMap | None] | None = None,
) -> Accesses:
    """Every access, by instruction id. `hero` may give a node's operands an index of the emitter's own."""
    at: defaultdict[int, dict[IndexingMap, None]] = defaultdict(dict)
    for node, start in starts:
        at[node.id][start] = None
    count, allowed = 0, MAX_ACCESSES
    if not region.graph.is_kernel:
        allowed = min(_ACCESSES_PER_INSTRUCTION * len(region.members) + _MANY_INDICES, allowed)
    for node in reversed(region.members):
        if not (maps := at[node.id]):
            continue
        count += (indices := len(maps))
        if indices > 1 and count > (limit := allowed if indices > _MANY_INDICES else MAX_ACCESSES):
            raise Refused(_too_much_code(node, count, limit))
        if hero and not node.is_plain and (own := hero(node, maps)):
            for operand in node.operands:
                # An initial value has only the leading axes of the arrays, if any.
                at[operand][_leading(own, len(region.graph[operand].sizes))] = None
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


@lru_cache(maxsize=1 << 10)
def _leading(each: IndexingMap, axes: int) -> IndexingMap:
    return indexing_map((), each.results[:axes])


def vector_width(region: Region, elements: int) -> int:
    """Elements per access: a vector of the narrowest large array, unless that is over two of the widest.

    Nor may it take two stores, each of which would fill half of every sector that it sends.
    """
    read, written = (
        [x.element_type.bytes for node in nodes for x in node.leaves if 2 * x.elements >= elements]
        for nodes in (region.inputs, region.outputs)
    )
    widths = read + written or [4]
    return min(2 * VECTOR_BYTES // max(widths), VECTOR_BYTES // max(written, default=min(widths)))


@lru_cache(maxsize=1 << 14)
def varies_within_vector(each: IndexingMap, axis: Expr, vector: int) -> bool:
    """Whether `vector` consecutive values of the variable `axis` can give different indices."""
    if not isinstance(axis.atom, Variable) or vector == 1:
        return True
    lane = variable("lane", vector)
    spread = variable("group", ceil_div(axis.atom.extent, vector)) * vector + lane
    return lane.atom in each.substitute({axis.atom: spread}).variables


def unshared_part(maps: Collection[IndexingMap], axis: Expr, vector: int) -> float:
    """The part of these accesses' elements that are distinct, over a thread's `vector` values of `axis`.

    In a stencil one lane's right neighbour is the next lane's own element, and LLVM computes it only once.
    """
    if len(maps) < 2 or vector == 1 or any(each.symbols or each.constraints for each in maps):
        return 1
    lanes = [_by_lane(each, axis, vector) for each in maps]
    return len(frozenset().union(*lanes)) / sum(map(len, lanes))


@lru_cache(maxsize=1 << 14)
def _by_lane(each: IndexingMap, axis: Expr, vector: int) -> frozenset[IndexingMap]:
    if not isinstance(axis.atom, Variable):
        return frozenset([each])
    first = variable("group", ceil_div(axis.atom.extent, vector)) * vector
    return frozenset(each.substitute({axis.atom: first + lane}) for lane in range(vector))


def _too_much_code(node: Node, count: int, limit: int) -> Refusal:
    reason = Reason(
        "'{name}' would be needed at so many different indices that the kernel passes {limit} instructions",
        name=node.name,
        limit=limit,
    )
    return Refusal("code_size", reason, node.id, limit, count, "Use fewer slices or shifts of it.")


def _too_complex(node: Node, reached: IndexingMap) -> Refusal:
    reason = Reason(
        "the index arithmetic through '{name}' would have {n} terms, and the limit is {limit}",
        name=node.name,
        n=reached.size,
        limit=MAX_INDEX_SIZE,
    )
    remedy = "Chain fewer reshapes and transposes."
    return Refusal("index_complexity", reason, node.id, MAX_INDEX_SIZE, reached.size, remedy)
