"""What joins a convolution in one cuDNN graph: a chain of elementwise steps on its result.

    relu(convolution(x, w) * scale + bias + residual)    ->    mul, add, add, relu

Each value of the chain has one reader, so it cannot matter to any other that the library keeps it in f32, or
contracts a multiply-add. The library rounds only once, so no arithmetic may follow a convert that rounds. A
step's other operand is a constant, or lies in memory: nothing is computed beside the chain but a ReLU's mask.

XLA's counterpart is `cudnn_fused_conv_rewriter.cc`.
"""

import math
from dataclasses import replace

from xlab.analysis.dimension_orders import Untileable, plain_order
from xlab.analysis.dot_tiling import DotTiling, analyze
from xlab.cost.graph import Node, Region
from xlab.hlo import ops
from xlab.hlo.types import F32
from xlab.libraries.cudnn.graph import ConvolutionGraph, Step

#: The library compiles a kernel for each new chain, and a long one takes it seconds.
MAX_STEPS = 8
_BINARY = {"add": "add", "subtract": "sub", "multiply": "mul"}

#: A step, with the id of the array that it reads, if it reads one.
_Link = tuple[Step, int | None]


def with_epilogue(
    graph: ConvolutionGraph, region: Region, hero: Node
) -> tuple[ConvolutionGraph, tuple[int, ...]] | None:
    """The graph for the whole region, and the ids of the arrays that its epilogue reads."""
    if region.members == [hero]:
        return graph, ()
    try:
        tiling = analyze(region.graph.computation, hero.instruction, [x.instruction for x in region.members])
    except Untileable:
        return None
    type = region.written[0].element_type
    if len(region.outputs) > 1 or type is not graph.element_type:
        return None
    links: list[_Link] = []
    last, is_rounded = hero, False
    for node in region.members:
        if last.id not in node.operands:
            continue
        own, given = node.leaves[0].element_type, last.leaves[0].element_type
        if region.readers(last.id) > 1 or own not in (type, F32):
            return None
        if isinstance(node.op, ops.Convert):
            is_rounded |= own is not given and (given is F32 or bool(links))
        elif not isinstance(node.op, ops.Reshape | ops.Bitcast):
            link = _link(_Sides(region, hero, tiling), node, last)
            if not link or (is_rounded and link[0].operation in _BINARY.values()):
                return None
            links.append(link)
        last = node
    # The engines that take steps after a gradient with holes are slow, and take few shapes.
    most = 0 if graph.direction == "weight gradient" or graph.has_holes else MAX_STEPS
    if last is not region.outputs[0] or len(links) > most:
        return None
    addends = [(id, step.constant) for step, id in links if step.operation in ("add", "sub")]
    if len(set(addends)) < len(addends):  # As in (x + a) - a, which measures a rounding.
        return None
    steps = tuple(step for step, _ in links)
    return replace(graph, epilogue=steps), tuple(id for _, id in links if id is not None)


class _Sides:
    """What the chain reads beside its own value."""

    def __init__(self, region: Region, hero: Node, tiling: DotTiling) -> None:
        self._region, self._hero, self._orders = region, hero, tiling.orders["OUTPUT"]

    def source(self, id: int) -> Node:
        """What lies behind the instructions that repeat or widen it."""
        node = self._region.graph[id]
        if id not in self._region.ids or not node.operands:
            return node
        own, given = (x.leaves[0].element_type for x in (node, node.graph[node.operands[0]]))
        widens = (
            isinstance(node.op, ops.Convert) and own in (given, F32) and given.bits <= 32 and given.is_float
        )
        repeats = isinstance(node.op, ops.Reshape | ops.Bitcast | ops.Broadcast)
        return self.source(node.operands[0]) if widens or repeats else node

    def number(self, id: int) -> float | None:
        node = self.source(id)
        is_scalar = isinstance(node.op, ops.Constant) and node.id in self._region.ids and node.elements == 1
        return float(node.op.value.item()) if is_scalar and isinstance(node.op, ops.Constant) else None

    def mask(self, id: int) -> int | None:
        """The x of `x > 0`."""
        node = self.source(id)
        is_test = node.id in self._region.ids and node.op == ops.Compare("GT")
        return node.operands[0] if is_test and self.number(node.operands[1]) == 0 else None

    def read_by(self, step: Step, id: int) -> _Link | None:
        if (number := self.number(id)) is not None:
            return (replace(step, constant=number), None) if math.isfinite(number) else None
        node, hero = self.source(id), self._hero
        type, order = node.leaves[0].element_type, self._orders.get(node.id)
        if node.id in self._region.ids or order is None or type not in (F32, hero.leaves[0].element_type):
            return None
        step = replace(step, element_type=type)
        if node.elements == 1:
            return step, node.id
        if order.is_equivalent(plain_order(hero.sizes)):
            return replace(step, extent="whole"), node.id
        assert isinstance(hero.op, ops.Convolution)
        channels = [size if n == hero.op.axes.output_feature else 1 for n, size in enumerate(hero.sizes)]
        return (
            (replace(step, extent="channels"), node.id)
            if order.is_equivalent(plain_order(channels))
            else None
        )


def _link(sides: _Sides, node: Node, last: Node) -> _Link | None:
    place, others = node.operands.index(last.id), [id for id in node.operands if id != last.id]
    match node.op:
        case ops.Elementwise("maximum") if sides.number(others[0]) == 0:
            return Step("relu"), None
        case ops.Elementwise(opcode) if opcode in _BINARY:
            return sides.read_by(
                Step(_BINARY[opcode], is_swapped=opcode == "subtract" and place == 1), *others
            )
        case ops.Elementwise("select") if place == 1 and sides.number(others[1]) == 0:
            tested = sides.mask(others[0])
            return None if tested is None else sides.read_by(Step("relu_backward"), tested)
    return None
