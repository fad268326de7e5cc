"""Alias analysis: which arrays are the same memory.

A *value* is one array, named by the instruction that defines it and its place among that instruction's
leaves. Tuples, get-tuple-element, bitcasts and barriers define none: they only pass values on. So does a
loop, for each carry that its body hands back untouched.

Some instructions *overwrite* a value, putting one of their results in its memory: a kernel that updates an
operand in place, and a loop, which keeps every other carry where its first value lay.

A collective runs from its start to its done. So the start defines its results, and the done reads both them
and the operands, which keeps all of them alive and unwritten in between.

XLA's counterparts are HloDataflowAnalysis and HloAliasAnalysis.
"""

import re
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import NamedTuple

from xlab.analysis.control_flow import launching_computations
from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.shapes import AnyShape, Shape, TupleShape
from xlab.hlo.sharding.asynchronous import is_done, is_start, synchronous

_PASSES_ON = (ops.Tuple, ops.GetTupleElement, ops.Bitcast, ops.OptimizationBarrier)


class Value(NamedTuple):
    instruction: int
    leaf: int


class Overwrite(NamedTuple):
    """`new` takes the memory of `old`, which is leaf `leaf` of the instruction's operand `operand`."""

    new: Value
    old: Value
    operand: int
    leaf: int


class Aliasing:
    """`in_place` maps a kernel's id to the (output number, operand number) pairs that are one buffer."""

    def __init__(
        self, module: Module, in_place: Mapping[int, Iterable[tuple[int, int]]], donated: Iterable[Value] = ()
    ) -> None:
        self.module = module
        self.donated = tuple(donated)
        self.computations = launching_computations(module)
        #: The value in each leaf of each instruction's result.
        self.values: dict[int, tuple[Value, ...]] = {}
        #: The values that each instruction reads, once for every operand leaf that holds one.
        self.reads: dict[int, tuple[Value, ...]] = {}
        self.defines: dict[int, tuple[Value, ...]] = {}
        self.overwrites: dict[int, tuple[Overwrite, ...]] = {}
        self.shapes: dict[Value, Shape] = {}
        self._starts: dict[int, list[int]] = {}
        for computation in self.computations:
            for instruction in computation:
                if isinstance(instruction.op, _PASSES_ON):
                    self._pass_on(computation, instruction)
                elif is_done(instruction):
                    self._await(instruction)
                else:
                    self._define(instruction, in_place.get(instruction.id, ()))

        #: The names of the computations that are loop bodies.
        self.bodies = {each.op.body for each in module.instructions() if isinstance(each.op, ops.While)}
        #: Values in memory that their computation may only read: constants, and what a caller still owns.
        self.borrowed = {
            value
            for computation in self.computations
            for each in computation
            if isinstance(each.op, ops.Constant)
            or (isinstance(each.op, ops.Parameter) and computation.name not in self.bodies)
            for value in self.defines[each.id]
        } - set(self.donated)

    def carries(self, body: Computation) -> list[tuple[Value, Value]]:
        """For each carry of a loop, its value on entering the body and on leaving it."""
        return list(zip(self.values[body.parameters[0].id], self.values[body.root_id], strict=True))

    def _pass_on(self, computation: Computation, instruction: Instruction) -> None:
        id = instruction.id
        if isinstance(instruction.op, ops.GetTupleElement):
            (whole,) = computation.operands(instruction)
            if whole.id not in self._starts:
                self._starts[whole.id] = leaf_starts(whole.shape)
            starts, index = self._starts[whole.id], instruction.op.index
            self.values[id] = self.values[whole.id][starts[index] : starts[index + 1]]
        else:
            self.values[id] = self._operand_values(instruction)
        self.reads[id] = self.defines[id] = self.overwrites[id] = ()

    def _await(self, done: Instruction) -> None:
        (start,) = done.operands
        overwritten = {each.old for each in self.overwrites[start]}
        self.values[done.id] = self.defines[start]
        self.reads[done.id] = (*(x for x in self.reads[start] if x not in overwritten), *self.defines[start])
        self.defines[done.id] = self.overwrites[done.id] = ()

    def _define(self, instruction: Instruction, in_place: Iterable[tuple[int, int]]) -> None:
        id, leaves = instruction.id, instruction.shape.leaves
        reads = self._operand_values(instruction)
        values = [Value(id, leaf) for leaf in range(len(leaves))]
        overwrites = [
            Overwrite(values[output], self.values[instruction.operands[operand]][0], operand, 0)
            for output, operand in in_place
        ]
        if isinstance(instruction.op, ops.While):
            body = self.module.computations[instruction.op.body]
            for leaf, (entering, leaving) in enumerate(self.carries(body)):
                if entering == leaving:
                    values[leaf] = reads[leaf]
                else:
                    overwrites.append(Overwrite(values[leaf], reads[leaf], 0, leaf))
        elif is_start(instruction) and synchronous(instruction).shape != instruction.shape:
            values[: len(reads)] = reads
        self.values[id], self.reads[id] = tuple(values), reads
        self.defines[id] = tuple(value for value in values if value.instruction == id)
        self.shapes.update((value, leaves[value.leaf]) for value in self.defines[id])
        self.overwrites[id] = tuple(each for each in overwrites if self.shapes[each.new].bytes)

    def _operand_values(self, instruction: Instruction) -> tuple[Value, ...]:
        return tuple(value for operand in instruction.operands for value in self.values[operand])


def leaf_starts(shape: AnyShape) -> list[int]:
    """Where each item of a tuple starts among the tuple's leaves, and where the last one ends."""
    assert isinstance(shape, TupleShape)
    return list(accumulate((len(item.leaves) for item in shape.items), initial=0))


def donated_values(module: Module, donate_argnums: Iterable[int]) -> list[Value]:
    """The arguments whose memory the caller gives up, by an option or in the module's header."""
    header = dict(module.attributes)
    listed = header.get("input_output_alias", "") + header.get("buffer_donor", "")
    donors = [(number, "") for number in donate_argnums]
    donors += [(int(number), path) for number, path in re.findall(r"\(\s*(\d+)\s*,\s*\{([\d,\s]*)\}", listed)]
    parameters = module.passed_parameters
    values: dict[Value, None] = {}
    for number, path in donors:
        if number < len(parameters):
            leaves = _leaves_under(parameters[number].shape, map(int, re.findall(r"\d+", path)))
            values.update((Value(parameters[number].id, leaf), None) for leaf in leaves)
    return list(values)


def _leaves_under(shape: AnyShape, path: Iterable[int]) -> range:
    start = 0
    for index in path:
        if not isinstance(shape, TupleShape) or index >= len(shape.items):
            return range(0)
        start, shape = start + leaf_starts(shape)[index], shape.items[index]
    return range(start, start + len(shape.leaves))
