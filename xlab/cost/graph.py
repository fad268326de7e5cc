"""What the planner knows about each instruction, worked out once however many plans it appears in."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

from xlab.analysis.indexing import index_sizes, operand_map
from xlab.analysis.indexing_map import IndexingMap, identity
from xlab.cost.operations import issue_slots
from xlab.cost.support import MOVEMENT, why_not_emittable
from xlab.cost.targets import Target
from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction
from xlab.hlo.shapes import Shape
from xlab.record.decisions import Refusal

#: A longer scan has a kernel to itself.
MAX_SCANNED_ROW = 4096

_PLAIN = (ops.Broadcast, ops.Reshape, ops.Bitcast, ops.Constant, ops.Iota)

_position, _kind = attrgetter("position"), attrgetter("kind")


@dataclass(frozen=True, slots=True)
class Fold:
    """A reduce seen as `kept` results of `reduced` elements each.

    `minor_run` is how many results lie side by side in the operand's memory; with 1, the reduced elements do.
    """

    kept: int
    reduced: int
    minor_run: int


class Node:
    def __init__(self, graph: Graph, instruction: Instruction, position: int) -> None:
        self.graph, self.instruction, self.position = graph, instruction, position
        self.id, self.name, self.op = instruction.id, instruction.name, instruction.op
        self.operands = instruction.operands
        self.leaves = instruction.shape.leaves
        self.sizes = index_sizes(instruction)
        self.elements = math.prod(self.sizes)

    @cached_property
    def bytes(self) -> int:
        return self.instruction.shape.bytes

    @cached_property
    def refusal(self) -> Refusal | None:
        return why_not_emittable(self.graph.computations, self.graph.computation, self.instruction)

    @cached_property
    def is_plain(self) -> bool:
        """Whether every emitter can compute it, and none is chosen or shaped by it."""
        return (self.op.is_elementwise or isinstance(self.op, _PLAIN)) and not self.refusal

    @cached_property
    def slots(self) -> float:
        if self._is_contracted():
            return 0
        return issue_slots(
            self.graph.computations, self.graph.computation, self.instruction, self.graph.target
        )

    def _is_contracted(self) -> bool:
        """Whether this is a sum that shares one instruction, a fused multiply-add, with a product."""
        if self.instruction.opcode not in ("add", "subtract") or not self.leaves[0].element_type.is_float:
            return False
        if self.graph.is_kernel:
            return any(self.graph[id].instruction.marks.rounding == "contracted" for id in self.operands)
        return any(  # Contraction is decided after fusion, so until then this is what it is likely to choose.
            self.graph[id].instruction.opcode == "multiply" and self.graph.uses[id] == 1
            for id in self.operands
        )

    @cached_property
    def edges(self) -> tuple[tuple[int, IndexingMap | None], ...]:
        """Each operand with its map; None, the commonest, stands for the identity."""
        if self.op.is_elementwise and all(self.graph[id].sizes == self.sizes for id in self.operands):
            return tuple([(id, None) for id in self.operands])
        same = identity(self.sizes)
        maps = (operand_map(self.graph.computation, self.instruction, n) for n in range(len(self.operands)))
        return tuple((id, None if m is same else m) for id, m in zip(self.operands, maps, strict=True))

    @cached_property
    def kind(self) -> int:
        """A number shared by the nodes of this graph that only their names and places tell apart."""
        shapes = tuple(self.graph[id].instruction.shape for id in (*self.operands, self.id))
        op: object = ops.Constant if isinstance(self.op, ops.Constant) and not self.refusal else self.op
        if self.op.calls and not self.refusal:  # Each reduce has its own copy of the reducer.
            op = self.op.with_calls([""] * len(self.op.calls))
        marks = self.instruction.marks
        if marks.emitter == "chain" and not self.graph.is_kernel:  # It counts only in a finished kernel.
            marks = replace(marks, emitter=None, rules=())
        return self.graph.kinds.setdefault((op, shapes, self.slots, marks), len(self.graph.kinds))

    @cached_property
    def fold(self) -> Fold | None:
        """For a reduce that threads may share, and for a scan that a row kernel can hold."""
        if isinstance(self.op, ops.Scan):
            forwards = self.op.dimension == len(self.sizes) - 1 and not self.op.is_reverse
            fits = forwards and 1 < self.sizes[-1] <= MAX_SCANNED_ROW
            return Fold(self.elements // self.sizes[-1], self.sizes[-1], 1) if fits else None
        if not isinstance(self.op, ops.Reduce) or self.instruction.marks.rounding == "ordered":
            return None
        sizes, run = self.graph[self.operands[0]].sizes, 1
        for axis in reversed(range(len(sizes))):
            if axis in self.op.dimensions and sizes[axis] > 1:
                break
            run *= sizes[axis]
        return Fold(self.elements, math.prod(sizes[axis] for axis in self.op.dimensions), run)


class Graph(dict[int, Node]):
    """A computation's nodes by id. It `is_kernel` if it is the body of a fusion."""

    def __init__(
        self,
        computations: Mapping[str, Computation],
        computation: Computation,
        target: Target,
        is_kernel: bool = False,
    ):
        super().__init__((each.id, Node(self, each, position)) for position, each in enumerate(computation))
        self.computations, self.computation, self.target = computations, computation, target
        self.is_kernel = is_kernel
        self.kinds: dict[Hashable, int] = {}

    @cached_property
    def uses(self) -> Counter[int]:
        return self.computation.use_counts()


class Region:
    """A would-be kernel: `members` of a graph, operands first, of which `outputs` go to memory."""

    def __init__(self, graph: Graph, members: Iterable[int], outputs: Iterable[int]) -> None:
        self.graph, self.target = graph, graph.target
        self.ids = frozenset(members)
        self.members = sorted(map(graph.__getitem__, self.ids), key=_position)
        self.outputs = list(map(graph.__getitem__, outputs))
        # The members are numbered, and then the inputs as they are first read.
        place = {node.id: number for number, node in enumerate(self.members)}
        self._wiring = [place.setdefault(id, len(place)) for node in self.members for id in node.operands]
        self._written = [place.setdefault(node.id, len(place)) for node in self.outputs]
        self.input_ids = tuple(place)[len(self.members) :]
        self.inputs = list(map(graph.__getitem__, self.input_ids))

    @cached_property
    def notable(self) -> list[Node]:
        """The few members that are not plain. Emitters and libraries look for their work among these."""
        return [node for node in self.members if not node.is_plain]

    @property
    def arguments(self) -> list[int]:
        """What a kernel's arguments hold, by id. A fused computation's parameters go by their numbers."""
        inputs = self.graph.computation.parameters if self.graph.is_kernel else self.inputs
        return [each.id for each in inputs] + [each.id for each in self.outputs]

    @property
    def written(self) -> list[Shape]:
        return [leaf for node in self.outputs for leaf in node.leaves]

    @property
    def bytes_written(self) -> int:
        return sum([node.bytes for node in self.outputs])

    def structure(self) -> Hashable:
        """Equal for regions of one graph that get the same plan, as those of a model's layers do."""
        return (*map(_kind, self.members), None, *self._wiring, None, *self._written)

    def behind_reshapes(self, id: int) -> int:
        """The value whose memory this one is, as far as the members' reshapes go."""
        while id in self.ids and isinstance(self.graph[id].op, ops.Reshape | ops.Bitcast):
            id = self.graph[id].operands[0]
        return id

    def only_moves(self, id: int) -> bool:
        """Whether this is a member whose elements are all those of its first operand."""
        return id in self.ids and isinstance(self.graph[id].op, (*MOVEMENT, ops.Copy))

    def behind_moves(self, id: int) -> int:
        while self.only_moves(id):
            id = self.graph[id].operands[0]
        return id

    def readers(self, id: int) -> int:
        """How many times the members name `id` as an operand."""
        return sum([node.operands.count(id) for node in self.members])
