"""The elemental emitter: the code for one instruction at one index. Every emitter gets its elements here.

The partitioner has split the fused computation into subgraphs, each a function of its root's index. To emit
one, indexing maps carry that index down to each of its instructions, and then their code is written from the
operands up. Calls to other subgraphs are inlined and memoised by index, so nothing is emitted twice for one
index. A hero is not computed here: its emitter injects its value.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import reduce

from xlab.analysis.affine import Expr, Runtime, Variable, as_expr, linearize
from xlab.analysis.indexing_map import IndexingMap, indexing_map
from xlab.analysis.partitioner import Subgraph
from xlab.cost.accesses import UNROLLED_TRIPS
from xlab.cost.support import MOVEMENT
from xlab.gpu import elementwise
from xlab.gpu.addressing import Addressing, lane_count
from xlab.gpu.body import Body
from xlab.gpu.builder import UNSIGNED, Cell, Lanes, Scalar, across, counter_type, spread
from xlab.gpu.conversions import convert
from xlab.gpu.thread import Buffer, Thread
from xlab.hlo import ops
from xlab.hlo.module import Instruction
from xlab.hlo.rounding import is_contracted
from xlab.hlo.types import F32, U4, ElementType

#: An instruction's value: one entry for an array, and one for each result of a variadic op.
Value = list[Lanes]
Call = tuple[int, IndexingMap]

SCALAR = indexing_map((), ())
_ADD, _MULTIPLY = ops.Elementwise("add"), ops.Elementwise("multiply")


class Elements(Addressing):
    def __init__(self, thread: Thread, body: Body) -> None:
        super().__init__(thread, self.start_index)
        self.body = body
        self._injected: dict[int, dict[frozenset[Variable], Value]] = {}
        self.inputs = {
            each.id: thread.buffer(number, each.array.element_type, each.array.elements)
            for number, each in enumerate(body.computation.parameters)
        }
        written = [(each.id, leaf) for each in body.outputs for leaf in each.shape.leaves]
        # LLVM is told that no two arguments overlap, so an operand is overwritten through its own pointer.
        arguments = (body.in_place.get(number, len(self.inputs) + number) for number in range(len(written)))
        self.outputs: list[tuple[int, Buffer]] = [
            (id, thread.buffer(argument, leaf.element_type, leaf.elements))
            for argument, (id, leaf) in zip(arguments, written, strict=True)
        ]

    def inject(self, hero: int, value: Value, step: frozenset[Variable] = frozenset()) -> None:
        """The plan has checked that a hero is only ever asked for at the index where its emitter has it.

        If it has several values at once, each is for the indices that use the variables of one `step`.
        """
        self._injected.setdefault(hero, {})[step] = value

    @contextmanager
    def given(self, values: Mapping[int, Lanes]) -> Iterator[None]:
        """Inject values for a while. Whatever is computed from them is forgotten afterwards."""
        outer = self._injected
        self._injected = outer | {id: {frozenset(): [lanes]} for id, lanes in values.items()}
        with self.scope():
            yield
        self._injected = outer

    def stream(self, parameters: Iterable[int]) -> None:
        """Keep these inputs, which are read just once, from pushing others out of the caches."""
        self.inputs |= {id: replace(self.inputs[id], is_streamed=True) for id in parameters}

    def provide(self, parameter: int, index: IndexingMap, lanes: Lanes) -> None:
        """Let later reads of an input at `index` take `lanes`, which the emitter has at hand."""
        self.known[parameter, self.address(parameter, index), index.constraints] = lanes

    def address(self, id: int, index: IndexingMap) -> Expr:
        return linearize(index.results, self.body.sizes(id))

    def lanes(self, id: int, index: IndexingMap) -> Lanes:
        return self.value(id, index)[0]

    def value(self, id: int, index: IndexingMap) -> Value:
        """The value of a subgraph's root. Callees are emitted first, from a stack, as chains can be long."""
        pending = [(id, index)]
        while pending:
            root, at = pending[-1]
            if self._find((root, at)) is None:
                subgraph = self.body.partition.home[root]
                indices, calls = self._spread_index(subgraph, at)
                if missing := [each for each in calls if self._find(each) is None]:
                    pending += reversed(missing)
                    continue
                self.known[root, at] = self._emit_subgraph(subgraph, indices)
            pending.pop()
        return self._find((id, index)) or []

    def write(self, writes: Sequence[tuple[int, IndexingMap, Scalar | None]]) -> None:
        """Compute outputs at their indices, then store each where its condition holds."""
        values = [self.value(id, index) for id, index, _ in writes]
        for (id, index, condition), value in zip(writes, values, strict=True):
            with self.when(condition):
                for buffer, lanes in zip(self.buffers_of(id), itertools.cycle(value)):
                    self.store(buffer, self.address(id, index), lanes)

    def buffers_of(self, output: int) -> list[Buffer]:
        return [buffer for id, buffer in self.outputs if id == output]

    def start_index(self, start: Runtime) -> Lanes:
        return self.lanes(start.source, indexing_map((), start.index))

    def call(self, name: str, arguments: Sequence[Lanes]) -> Value:
        return elementwise.call(self.thread, self.body.computations[name], arguments)

    # Subgraphs.

    def _find(self, call: Call) -> Value | None:
        id, index = call
        if id in self._injected:
            return next(value for step, value in self._injected[id].items() if step <= index.variables)
        return self.known.get(call)

    def _spread_index(
        self, subgraph: Subgraph, index: IndexingMap
    ) -> tuple[dict[int, IndexingMap], list[Call]]:
        """The index of each instruction that is needed, and the calls to other subgraphs."""
        indices, calls = {subgraph.root.id: index}, []
        for each in reversed(subgraph.instructions):
            for call in self._reads(each, indices[each.id]) if each.id in indices else ():
                if call and self.body.partition.home[call[0]].root.id == call[0]:
                    calls.append(call)
                elif call:
                    indices.setdefault(*call)
        return indices, calls[::-1]

    def _reads(self, instruction: Instruction, index: IndexingMap) -> Iterator[Call | None]:
        """Each operand that is read once, with its index; None if this index never reaches it."""
        for number in self.body.direct_operands(instruction):
            reached = index.then(self.body.operand_map(instruction, number))
            yield None if reached.is_empty else (instruction.operands[number], reached)

    def _emit_subgraph(self, subgraph: Subgraph, indices: dict[int, IndexingMap]) -> Value:
        local: dict[int, Value] = {}
        for each in subgraph.instructions:
            if index := indices.get(each.id):
                operands = [x and (local.get(x[0]) or self._find(x)) for x in self._reads(each, index)]
                local[each.id] = self._emit(each, index, operands)
        return local[subgraph.root.id]

    # Instructions.

    def _emit(self, instruction: Instruction, index: IndexingMap, operands: list[Value | None]) -> Value:
        thread, op = self.thread, instruction.op
        type = instruction.shape.leaves[0].element_type
        arrays = [each[0] for each in operands if each]
        match op:
            case ops.Parameter():
                key = (instruction.id, self.address(instruction.id, index), index.constraints)
                if key not in self.known:
                    self.known[key] = self.load(self.inputs[instruction.id], *key[1:])
                return [self.known[key]]
            case ops.Constant():
                return [[elementwise.constant(thread, op.value, type)]]
            case ops.Iota():
                return [convert(thread, self.evaluate(index.results[op.dimension]), type)]
            case ops.GetTupleElement():
                return [(operands[0] or [])[op.index]]
            case ops.Concatenate() if not operands:
                return [self._branch(instruction, index, op.dimension)]
            case ops.Concatenate() | ops.Pad():
                return [self._choose(instruction, index, list(enumerate(operands))[::-1])]
            case ops.DynamicUpdateSlice():
                return [self._choose(instruction, index, list(enumerate(operands)))]
            case ops.Reduce() | ops.ReduceWindow():
                return self._fold(
                    instruction, index, arrays, lambda folded, x: self.call(op.to_apply, folded + x)
                )
            case ops.Dot() | ops.Convolution():
                return [self._sum_of_products(instruction, index, type)]
            case ops.BitcastConvert():
                return [self._bitcast_convert(instruction, index, arrays, type)]
            case _ if isinstance(op, MOVEMENT):
                return [[each.bitcast(type) for each in arrays[0]]]
            case _ if is_contracted(instruction):
                return [elementwise.contracted_product(*arrays)]
        return [elementwise.apply(thread, op, arrays)]

    def _choose(
        self, instruction: Instruction, index: IndexingMap, options: Sequence[tuple[int, Value | None]]
    ) -> Lanes:
        """Each operand in turn replaces the ones before it, where the index lies in its domain."""
        chosen = None
        for number, value in options:
            if value is None:
                continue
            inside = self._inside(index, self.body.operand_map(instruction, number)) if chosen else None
            chosen = select(inside, value[0], chosen or value[0])
        return chosen or [self.thread.constant(0, instruction.array.element_type)]

    def _branch(self, concatenate: Instruction, index: IndexingMap, axis: int) -> Lanes:
        """Find the one operand that holds the element by bisection, if all lanes are sure to agree on it."""
        starts = [0, *itertools.accumulate(self.body.sizes(id)[axis] for id in concatenate.operands)]
        reached = [
            index.then(self.body.operand_map(concatenate, n)) for n in range(len(concatenate.operands))
        ]
        numbers = [n for n, each in enumerate(reached) if not each.is_empty]
        run = math.gcd(*starts)
        if len(place := self.evaluate(index.results[axis] // run)) > 1 or not numbers:
            options = [(n, self.value(concatenate.operands[n], reached[n])) for n in numbers]
            return self._choose(concatenate, index, options)
        zero = self.thread.constant(0, concatenate.array.element_type)
        result = Accumulator([[zero]], lane_count(index.variables))

        def search(numbers: list[int]) -> None:
            if len(numbers) == 1:
                result.set(self.value(concatenate.operands[numbers[0]], reached[numbers[0]]))
                return
            lower, upper = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
            below = place[0] < starts[upper[0]] // run
            with self.thread.llvm.if_else(below.ir) as branches:
                for branch, half in zip(branches, (lower, upper), strict=True):
                    with branch, self.scope():
                        search(half)

        search(numbers)
        return result.get()[0]

    def _inside(self, index: IndexingMap, step: IndexingMap) -> Lanes | None:
        return self.holds(indexing_map((), index.results).then(step).constraints)

    def _fold(
        self,
        instruction: Instruction,
        index: IndexingMap,
        initial: Value,
        combine: Callable[[Value, Value], Value],
    ) -> Value:
        """A serial loop over the symbols of the instruction's maps, written out if it is short."""
        numbers = self.body.looped_operands(instruction)
        steps = [self.body.operand_map(instruction, number) for number in numbers]
        symbols = sorted({s for step in steps for s in step.symbols}, key=lambda symbol: symbol.name)

        def trip(folded: Value, values: dict[Variable, Expr]) -> Value:
            fixed = [step.substitute(values) for step in steps]
            if any(index.then(step).is_empty for step in fixed):
                return folded
            read = [
                self.lanes(instruction.operands[n], index.then(x))
                for n, x in zip(numbers, fixed, strict=True)
            ]
            inside = self._inside(index, fixed[0])
            return [select(inside, new, old) for new, old in zip(combine(folded, read), folded, strict=True)]

        if math.prod(symbol.extent for symbol in symbols) <= UNROLLED_TRIPS:
            choices = itertools.product(*(map(as_expr, range(symbol.extent)) for symbol in symbols))
            return reduce(trip, (dict(zip(symbols, each, strict=True)) for each in choices), initial)
        accumulator = Accumulator(initial, lane_count(index.variables))
        with ExitStack() as loops:
            values = {}
            for symbol in symbols:
                zero = self.thread.constant(0, counter_type(symbol.extent))
                values[symbol] = self.bind(
                    "trip", loops.enter_context(self.loop(zero, symbol.extent)), symbol.extent
                )
            accumulator.set(trip(accumulator.get(), values))
        return accumulator.get()

    def _sum_of_products(self, instruction: Instruction, index: IndexingMap, type: ElementType) -> Lanes:
        thread, wide = self.thread, F32 if type.is_narrow_float else type

        def add_product(total: Value, factors: Value) -> Value:
            x, y = (convert(thread, each, wide) for each in factors)
            if wide.is_float:
                return [[a.multiply_add(b, c) for a, b, c in across(x, y, total[0])]]
            return [elementwise.apply(thread, _ADD, [total[0], elementwise.apply(thread, _MULTIPLY, [x, y])])]

        return convert(
            thread, self._fold(instruction, index, [[thread.constant(0, wide)]], add_product)[0], type
        )

    def _bitcast_convert(
        self, instruction: Instruction, index: IndexingMap, arrays: Value, to: ElementType
    ) -> Lanes:
        """Pieces of a wider element lie along an extra last axis, least significant first."""
        source = self.body.computation[instruction.operands[0]].array.element_type
        if source.bits == to.bits:
            return [each.bitcast(to) for each in arrays[0]]
        whole, piece = (UNSIGNED.get(bits, U4) for bits in sorted((source.bits, to.bits), reverse=True))
        if source.bits > to.bits:
            pairs = across(arrays[0], self.evaluate(index.results[-1]))
            return [
                (x.bitcast(whole) >> n.resize(whole) * to.bits).resize(piece).bitcast(to) for x, n in pairs
            ]
        step, joined = self.body.operand_map(instruction, 0), [self.thread.constant(0, whole)]
        for n in range(to.bits // source.bits):
            part = self.lanes(
                instruction.operands[0], index.then(step.substitute({step.symbols[0]: as_expr(n)}))
            )
            joined = [x | y.bitcast(piece).resize(whole) << n * source.bits for x, y in across(joined, part)]
        return [each.bitcast(to) for each in joined]


class Accumulator:
    """A value that a loop carries."""

    def __init__(self, initial: Value, lanes: int = 1) -> None:
        self._cells = [[Cell(x) for x in spread(each, lanes)] for each in initial]

    def get(self) -> Value:
        return [[cell.get() for cell in each] for each in self._cells]

    def set(self, value: Value) -> None:
        for cells, lanes in zip(self._cells, value, strict=True):
            for cell, x in zip(cells, spread(lanes, len(cells)), strict=True):
                cell.set(x)


def select(condition: Lanes | None, if_true: Lanes, if_false: Lanes) -> Lanes:
    return (
        [test.choose(x, y) for test, x, y in across(condition, if_true, if_false)] if condition else if_true
    )
