"""A fused computation made ready for emitters: partitioned, with each edge's indexing map at hand."""

from collections.abc import Mapping

from xlab.analysis.indexing import index_sizes, operand_map
from xlab.analysis.indexing_map import IndexingMap
from xlab.analysis.partitioner import partition
from xlab.cost.support import SELECTED_OPERANDS, TERMINAL
from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction
from xlab.record.plans import Plan


class Body:
    def __init__(self, computations: Mapping[str, Computation], computation: Computation, plan: Plan) -> None:
        self.computations, self.computation = computations, computation
        self.outputs = computation.outputs
        #: The number of the operand whose memory an output takes, by the output's number.
        self.in_place = dict(plan.in_place)
        self._maps: dict[tuple[int, int], IndexingMap] = {}
        # Whatever an emitter, a loop or an address asks for by name must be a subgraph of its own.
        called = {each.id for each in (*self.outputs, *computation.parameters)} | plan.boundaries
        for each in computation:
            direct = self.direct_operands(each)
            called.update(id for number, id in enumerate(each.operands) if number not in direct)
        self.partition = partition(
            computation, lambda each: each.id in called, [computation[id] for id in plan.heroes]
        )

    def sizes(self, id: int) -> tuple[int, ...]:
        return index_sizes(self.computation[id])

    def operand_map(self, instruction: Instruction, number: int) -> IndexingMap:
        if (key := (instruction.id, number)) not in self._maps:
            found = operand_map(self.computation, instruction, number)
            assert found is not None, f"the planner let {instruction.describe()} through"
            self._maps[key] = found
        return self._maps[key]

    def looped_operands(self, instruction: Instruction) -> range:
        """The operands of which one result reads many elements."""
        count = len(instruction.operands)
        match instruction.op:
            case ops.Reduce() | ops.ReduceWindow():
                return range(count // 2)
            case ops.Dot() | ops.Convolution():
                return range(count)
            case ops.BitcastConvert() if len(self.sizes(instruction.operands[0])) > instruction.array.rank:
                return range(1)
        return range(0)

    def direct_operands(self, instruction: Instruction) -> range:
        """The operands of which every result reads one element. Start indices are read through addresses."""
        match instruction.op:
            case ops.DynamicSlice() | ops.Gather():
                return range(1)
            case ops.DynamicUpdateSlice():
                return range(2)
            case ops.Concatenate() if len(instruction.operands) > SELECTED_OPERANDS:
                return range(0)
            case op if isinstance(op, TERMINAL):
                return range(0)
        return range(len(self.looped_operands(instruction)), len(instruction.operands))
