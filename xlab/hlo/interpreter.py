"""The reference: a module's meaning, one NumPy call after another. Everything else is tested against it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xlab.errors import InvalidInputError, UnsupportedError
from xlab.hlo import limits, ops
from xlab.hlo.arguments import as_numpy, check_arguments
from xlab.hlo.builder import Builder
from xlab.hlo.definitions import definition, has_definition
from xlab.hlo.editor import Editor
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.ops.base import Value
from xlab.hlo.rounding import is_contracted
from xlab.hlo.shapes import Layout
from xlab.hlo.sharding.annotations import MANUAL_TARGETS, partition_count, target_of
from xlab.hlo.sharding.collectives import is_on_one_device
from xlab.hlo.sharding.lockstep import Exchange, run_in_lockstep
from xlab.hlo.sharding.partitioning import Partitioning, partitioning_of
from xlab.hlo.values import Function
from xlab.hlo.values import Value as Expression


def evaluate(module: Module, *arrays: Any) -> Value:
    """Run a module with NumPy. A tuple root gives a tuple. Several devices take and give whole arrays."""
    if not isinstance(module, Module):
        raise InvalidInputError(
            f"evaluate takes a Module from trace, load or parse, got {type(module).__name__}"
        )
    arguments = [_map_leaves(_on_host, each) for each in check_arguments(module, arrays)]
    if partitioning := partitioning_of(module):
        return _on_partitions(module, partitioning, arguments)
    if any(target_of(each) in MANUAL_TARGETS for each in module.instructions()) or is_on_one_device(module):
        return run_in_lockstep(module, partition_count(module), lambda _, x: _run(module, arguments, x))[0]
    return _run(module, arguments)


def _run(module: Module, arguments: Sequence[Value], exchange: Exchange | None = None) -> Value:
    with np.errstate(all="ignore"):
        interpreter = _Interpreter(module.computations, exchange)
        return _map_leaves(_fresh, interpreter.run(module.entry_name, *arguments))


def _on_partitions(module: Module, partitioning: Partitioning, arguments: Sequence[Value]) -> Value:
    passed = tuple(arguments[: len(module.passed_parameters)])

    def run(device: int, exchange: Exchange) -> Value:
        pieces = iter(partitioning.split(_leaves(passed), device))
        return _run(module, [*_map_leaves(lambda _: next(pieces), passed), *module.bound], exchange)

    results = run_in_lockstep(module, partitioning.devices, run)
    wholes = iter(partitioning.join([_leaves(each) for each in results]))
    return _map_leaves(lambda _: next(wholes), results[0])


def evaluate_instruction(
    computations: Mapping[str, Computation], instruction: Instruction, operand_values: Sequence[Value]
) -> Value:
    """One instruction's value. `computations` holds its callees and, for a bitcast, its operand."""
    layout = None
    if isinstance(instruction.op, ops.Bitcast):
        id = instruction.operands[0]
        layout = next((x[id].array.layout for x in computations.values() if id in x.instructions), None)
    with np.errstate(all="ignore"):
        return _map_leaves(_fresh, _Interpreter(computations).reference(instruction, layout)(*operand_values))


class _Step(NamedTuple):
    id: int
    function: Callable[..., Value]
    operands: tuple[int, ...]
    #: The values that nothing after this step needs.
    expired: list[int]


class _Program(NamedTuple):
    parameters: list[int]
    constants: dict[int, Value]
    steps: list[_Step]
    root: int


class _Interpreter:
    """Values are never changed in place, so they may be views of one another."""

    def __init__(self, computations: Mapping[str, Computation], exchange: Exchange | None = None) -> None:
        self.computations = computations
        self._exchange = exchange
        self._programs: dict[str, _Program] = {}
        self._pointwise: dict[str, bool] = {}
        self._effectful: dict[str, bool] = {}

    def run(self, name: str, *arguments: Value) -> Value:
        program = self._programs.get(name) or self._prepare(name)
        values = dict(program.constants)
        for id, argument in zip(program.parameters, arguments, strict=True):
            values[id] = argument
        self._execute(program.steps, values)
        return values[program.root]

    def reference(self, instruction: Instruction, layout: Layout | None) -> Callable[..., Value]:
        """The instruction as a function of its operands' values. `layout` is that of a bitcast's operand."""
        op = instruction.op
        if isinstance(op, ops.Bitcast):
            if any(each and each.is_tiled for each in (layout, instruction.array.layout)):
                raise UnsupportedError(f"cannot evaluate {instruction.describe()}: its layouts are tiled")
            return partial(ops.Bitcast(instruction.array).evaluate, layout=layout)
        if op.calls and not isinstance(op, ops.CustomCall | ops.Opaque):
            return partial(op.evaluate, self)
        may_refuse = isinstance(op, ops.Constant | ops.RngBitGenerator | ops.CustomCall | ops.Opaque)
        return partial(_evaluate_or_explain, instruction) if may_refuse else op.evaluate

    def lift(self, name: str) -> Callable[..., list[np.ndarray]]:
        def on_whole_arrays(*arrays: np.ndarray) -> list[np.ndarray]:
            result, sizes = self.run(name, *arrays), arrays[0].shape
            results = result if isinstance(result, tuple) else (result,)
            return [x if x.shape == sizes else np.broadcast_to(x, sizes) for x in results]

        def element_by_element(*arrays: np.ndarray) -> list[np.ndarray]:
            types = [each.element_type for each in self.computations[name].root.shape.leaves]
            results = [np.empty(arrays[0].shape, each.dtype) for each in types]
            for index in np.ndindex(arrays[0].shape):
                value = self.run(name, *(each[*index, ...] for each in arrays))
                scalars = value if isinstance(value, tuple) else (value,)
                for result, scalar in zip(results, scalars, strict=True):
                    result[index] = scalar
            return results

        return on_whole_arrays if self._is_pointwise(name) else element_by_element

    def _is_pointwise(self, name: str) -> bool:
        """Whether NumPy's broadcasting runs this computation on scalars for many of them at once."""
        if name not in self._pointwise:
            self._pointwise[name] = all(
                not any(leaf.rank for leaf in each.shape.leaves)
                and (each.op.is_elementwise or isinstance(each.op, _POINTWISE))
                and all(map(self._is_pointwise, each.op.calls))
                for each in self.computations[name]
            )
        return self._pointwise[name]

    def _prepare(self, name: str) -> _Program:
        """What does not depend on the parameters is computed once, however often a loop runs the rest."""
        computation = self.computations[name]
        varying = {each.id for each in computation.parameters}
        for each in computation:
            if self._has_side_effects(each.op) or not varying.isdisjoint(each.operands):
                varying.add(each.id)
        needed = {computation.root_id}
        steps = self._steps(computation, [each for each in computation if each.id in varying], needed)
        constants: dict[int, Value] = {}
        fixed = [each for each in computation if each.id not in varying]
        self._execute(self._steps(computation, fixed, needed), constants)
        parameters = [each.id for each in computation.parameters]
        return self._programs.setdefault(name, _Program(parameters, constants, steps, computation.root_id))

    def _steps(
        self, computation: Computation, instructions: list[Instruction], needed: set[int]
    ) -> list[_Step]:
        """Those of `instructions` that lead to a `needed` value or have an effect. Adds what they need."""
        steps = []
        for each in reversed(instructions):
            is_wanted = each.id in needed or self._has_side_effects(each.op)
            if is_wanted and not isinstance(each.op, ops.Parameter):
                _check_size(each)
                is_bitcast = isinstance(each.op, ops.Bitcast)
                layout = computation[each.operands[0]].array.layout if is_bitcast else None
                special = (self._exchange and self._exchange(computation, each)) or self._by_definition(
                    computation, each
                )
                plain = special or self.reference(each, layout), each.operands
                function, operands = _fused(computation, each) or plain
                expired = [id for id in dict.fromkeys(operands) if id not in needed]
                steps.append(_Step(each.id, function, operands, expired))
                needed.update(operands)
        return steps[::-1]

    @staticmethod
    def _by_definition(computation: Computation, instruction: Instruction) -> Callable[..., Value] | None:
        """An op that others define runs as a module of those."""
        if not has_definition(instruction.op):
            return None
        shapes = (each.shape.without_layout() for each in computation.operands(instruction))
        parameters = [Expression(ops.Parameter(*each)) for each in enumerate(shapes)]
        if (result := definition(instruction.op, parameters)) is None:
            return None
        editor = Editor(Module("definition", {}, "", instruction.id + 1))
        name = Builder(editor, instruction, "definition").define(Function("main", parameters, result))
        return partial(_Interpreter(editor.finish().computations).run, name)

    def _has_side_effects(self, op: ops.Op) -> bool:
        for name in op.calls:
            if name not in self._effectful:
                self._effectful[name] = any(
                    self._has_side_effects(each.op) for each in self.computations[name]
                )
        return op.has_side_effects or any(self._effectful[name] for name in op.calls)

    @staticmethod
    def _execute(steps: list[_Step], values: dict[int, Value]) -> None:
        for id, function, operands, expired in steps:
            value = function(*[values[each] for each in operands])
            values[id] = value if isinstance(value, _VALUES) else np.asarray(value)
            for each in expired:
                del values[each]


def _fused(
    computation: Computation, instruction: Instruction
) -> tuple[Callable[..., Value], tuple[int, ...]] | None:
    """An add or subtract of a contracted product, as a function and the three values that it reads."""
    if instruction.opcode not in ("add", "subtract"):
        return None
    left, right = computation.operands(instruction)
    fma, sign = ops.Elementwise("fma").evaluate, 1 if instruction.opcode == "add" else -1
    if is_contracted(left):
        return lambda x, y, z: fma(x, y, np.asarray(sign * z)), (*left.operands, right.id)
    if is_contracted(right):
        return lambda x, y, z: fma(np.asarray(sign * x), y, z), (*right.operands, left.id)
    return None


def _check_size(instruction: Instruction) -> None:
    for leaf in instruction.shape.leaves:
        if leaf.bytes > limits.INTERPRETER_BYTES:
            what = f"bytes of {instruction.describe()} in the interpreter"
            limits.check_limit(what, leaf.bytes, limits.INTERPRETER_BYTES)


def _evaluate_or_explain(instruction: Instruction, *operands: Value) -> Value:
    try:
        return instruction.op.evaluate(*operands)
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot evaluate {instruction.describe()}: {error}") from None


_VALUES = (np.ndarray, tuple)  # As opposed to the scalars that NumPy sometimes hands back.
_POINTWISE = (
    ops.Parameter,
    ops.Constant,
    ops.Tuple,
    ops.GetTupleElement,
    ops.BitcastConvert,
    ops.Call,
    ops.Fusion,
)


def _map_leaves(function: Callable[[Any], np.ndarray], value: Value) -> Value:
    return (
        tuple(_map_leaves(function, item) for item in value) if isinstance(value, tuple) else function(value)
    )


def _leaves(value: Value) -> list[np.ndarray]:
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, tuple) else [value]


def _on_host(array: Any) -> np.ndarray:
    values = as_numpy(array)
    if values.dtype == object:
        raise InvalidInputError(f"evaluate needs arrays that hold values, got a {type(array).__name__}")
    return values


def _fresh(array: np.ndarray) -> np.ndarray:
    return np.array(array, order="C")
