"""How a product's operands and outputs lie in memory, and so what can fetch or store their tiles.

An operand is *direct* if its elements are an input's, as they are. Threads can then copy them to shared
memory without a stop in registers, and on Hopper perhaps the copy engine can. Any other is *computed*.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from xlab.analysis.affine import Expr, Variable, linearize, variable
from xlab.analysis.dot_tiling import DotTiling, Scope
from xlab.analysis.indexing_map import IndexingMap
from xlab.analysis.products import Axes
from xlab.cost.accesses import Placed
from xlab.cost.graph import Node, Region
from xlab.cost.hardware import REGISTER_BYTES, SECTOR_BYTES, VECTOR_BYTES
from xlab.cost.support import MOVEMENT
from xlab.cost.targets import Target
from xlab.emitters.matmul.problem import OperandCost, Runs
from xlab.hlo.shapes import Shape
from xlab.hlo.types import ElementType
from xlab.record.tensor_maps import MAX_BOX
from xlab.tiles.tensors import Boxed, Im2col, Tensor, as_im2col, as_tensor

#: `cp.async` moves no fewer bytes than this.
LEAST_COPY_BYTES = 4
#: Issue slots, counted from the code: for each part of a vector's address, to convert and stage a computed
#: element, to load one element alone, and for each bound that such a load checks.
_ADDRESS_SLOTS, _STAGE_SLOTS, _LONE_LOAD_SLOTS, _BOUND_SLOTS = 3, 1.5, 4, 2


@dataclass(frozen=True, slots=True)
class Side:
    """One side of the product, before it is known how it lies: `read` still uses the product's axes.

    `values` turns those into digits of the batch, of `free` and of `k`, whose own axes are `axes`.
    """

    id: int
    scope: Scope
    read: IndexingMap
    values: Mapping[Variable, Expr]
    free: Expr
    k: Expr
    axes: tuple[Axes, Axes]
    along_k: bool
    #: The stride, in the largest input, of the way that the tile lies.
    stride: float


@dataclass(frozen=True, slots=True)
class Operand:
    """`value` places the operand by the batch, `free` and k, and it is multiplied as `type`.

    `inputs` are the arrays that it reads at one index each, largest first. If it is `direct`, the first is
    all there is to it. If the copy engine can fetch the first, `boxed` says how.
    """

    value: Placed
    free: Expr
    type: ElementType
    inputs: tuple[Placed, ...]
    boxed: Boxed | None
    cost: OperandCost


def describe_operand(region: Region, tiling: DotTiling, side: Side, type: ElementType) -> Operand:
    graph, value = region.graph, Placed(side.id, side.read.substitute(side.values))
    line, minor = (side.free, side.k) if side.along_k else (side.k, side.free)
    line_axes, minor_axes = side.axes if side.along_k else side.axes[::-1]
    vector = math.gcd(VECTOR_BYTES // type.bytes, minor_axes[-1].extent if minor_axes else 1)
    reads = arrays_read(region, {side.id: side.read})
    inputs = tuple(Placed(id, index.substitute(side.values)) for id, index in reads.items())

    source = graph[inputs[0].id] if inputs else None
    direct = (
        source is not None
        and source.id == region.behind_moves(side.id)
        and source.leaves[0].element_type is type
        and region.target.compute_capability >= 80
        and vector * type.bytes >= LEAST_COPY_BYTES
        and is_aligned_vector(inputs[0].index, source.sizes, minor, vector)
    )
    boxed = None
    if source and region.target.has_wgmma and source is largest_input(region, tiling, side.scope):
        boxed = find_boxes(source, inputs[0].index, line, minor)
        # A plain box must stop at the end of each row of a strided image, where an im2col box goes on.
        if direct and (not boxed or boxed.runs[0] % MAX_BOX):
            rest = {axis: digit for axis, digit in side.values.items() if axis not in line_axes}
            windows = as_im2col(
                source.id, source.sizes, reads[source.id].substitute(rest), line_axes, line, minor
            )
            boxed = _if_legal(windows, source) or boxed
    cost = _cost(region, tiling, side, value, vector, direct, boxed)
    return Operand(value, side.free, type, inputs, boxed, cost)


def plain_operand_cost(array: Shape, along_k: bool, runs: Runs | None, target: Target) -> OperandCost:
    """For an array that is multiplied as it lies, with one bound to check."""
    size = array.element_type.bytes
    vector = math.gcd(VECTOR_BYTES // size, array.sizes[-1])
    direct = target.compute_capability >= 80 and vector * size >= LEAST_COPY_BYTES
    loading = 3 * _ADDRESS_SLOTS / vector
    return OperandCost(
        direct, vector, vector, size, along_k, size, _STAGE_SLOTS * (not direct), loading, runs
    )


def find_boxes(array: Node, index: IndexingMap, line: Expr, minor: Expr) -> Boxed | None:
    return _if_legal(as_tensor(array.id, array.sizes, index, line, minor), array)


def largest_input(region: Region, tiling: DotTiling, scope: Scope) -> Node:
    """The input that costs most to read, whose memory the tile should follow."""
    nodes = [region.graph[id] for id in tiling.parameters[scope] or tiling.orders[scope]]
    return max(nodes, key=lambda node: bytes_touched(tiling, scope, node))


def bytes_touched(tiling: DotTiling, scope: Scope, node: Node) -> int:
    fragments = tiling.orders[scope][node.id].fragments
    return math.prod(x.sliced for x in fragments if x.label is not None) * node.leaves[0].element_type.bytes


@lru_cache(maxsize=1 << 12)
def is_aligned_vector(index: IndexingMap, sizes: tuple[int, ...], axis: Expr, vector: int) -> bool:
    """Whether each `vector` values of `axis` are one aligned run of memory, all in bounds or none."""
    if vector == 1 or not isinstance(axis.atom, Variable):
        return True
    lane = variable("lane", vector)
    spread = index.substitute({axis.atom: variable("vector", axis.atom.extent // vector) * vector + lane})
    start = linearize(spread.results, sizes) - lane
    parts = [start, *(each.expr for each in spread.constraints)]
    return start.is_multiple_of(vector) and all(lane.atom not in each.variables for each in parts)


def _if_legal(boxed: Boxed | None, array: Node) -> Boxed | None:
    return boxed if boxed and is_legal(boxed.tensor, array) else None


def is_legal(tensor: Tensor | Im2col, array: Node) -> bool:
    size = array.leaves[0].element_type.bytes
    return size <= REGISTER_BYTES and not tensor.tensor_map(0, size, 8, SECTOR_BYTES).problem()


def arrays_read(
    region: Region, values: Mapping[int, IndexingMap], given: int | None = None
) -> dict[int, IndexingMap]:
    """The arrays that these values read at just one index, besides what the one that is `given` reads.

    Scalars, and what holds indices, are left out.
    """
    at: dict[int, dict[IndexingMap | None, None]] = {id: {index: None} for id, index in values.items()}
    for node in (each for each in reversed(region.members) if each.id in at and each.id != given):
        for number, (id, step) in enumerate(node.edges):
            is_data = number == 0 or not isinstance(node.op, MOVEMENT)
            for index in at[node.id]:
                reached = None
                if index is not None and is_data and not (step is not None and step.symbols):
                    reached = index.then(step) if step else index
                at.setdefault(id, {})[reached] = None
    arrays = [node for node in region.inputs if node.elements > 1 and len(at.get(node.id, ())) == 1]
    arrays.sort(key=lambda node: -node.leaves[0].bytes)
    return {node.id: index for node in arrays for index in at[node.id] if index and not index.is_empty}


def _cost(
    region: Region,
    tiling: DotTiling,
    side: Side,
    value: Placed,
    vector: int,
    direct: bool,
    boxed: Boxed | None,
) -> OperandCost:
    graph, index, scope = region.graph, value.index, side.scope
    size = largest_input(region, tiling, scope).leaves[0].element_type.bytes
    fetched = (
        sum(bytes_touched(tiling, scope, graph[id]) for id in tiling.parameters[scope])
        / graph[value.id].elements
    )
    fetched *= 1 if side.stride == math.inf else min(side.stride, SECTOR_BYTES / size)
    # What depends on k is worked out at every step, and for each vector unless they share their k.
    changing = [
        x for x in (*index.results, *(c.expr for c in index.constraints)) if side.k.variables & x.variables
    ]
    parts = 1 + sum(1 if side.along_k else x.size for x in changing) + len(index.constraints)
    loading, runs = _ADDRESS_SLOTS * parts / vector, boxed.runs if boxed else None
    if direct:
        return OperandCost(True, vector, vector, size, side.along_k, fetched, 0, loading, runs)
    minor = side.k if side.along_k else side.free
    aligned = (
        vector > 1 and side.stride == 1 and is_aligned_vector(index, graph[value.id].sizes, minor, vector)
    )
    loading += 0 if aligned else _LONE_LOAD_SLOTS + _BOUND_SLOTS * len(index.constraints)
    loading *= sum(graph[id].elements > 1 for id in tiling.parameters[scope])
    arithmetic = sum(graph[id].slots for id in tiling.orders[scope] if id in region.ids) + _STAGE_SLOTS
    return OperandCost(
        False, vector, vector if aligned else 1, size, side.along_k, fetched, arithmetic, loading, runs
    )
