"""The invariants of a module, checked after parsing and after every pass that changes one.

Layouts are left alone: any op may give its result in any layout.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence, Set
from functools import cache

from xlab.errors import InvalidInputError
from xlab.hlo import limits
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.ops import Op, Parameter
from xlab.hlo.ops.base import listed
from xlab.hlo.shapes import AnyShape, Shape, ShapeError, TupleShape


class VerificationError(InvalidInputError):
    """A module breaks an invariant. `instruction_id` says where, if one instruction is at fault."""

    def __init__(self, message: str, instruction_id: int | None = None) -> None:
        super().__init__(message)
        self.instruction_id = instruction_id


def verify(module: Module, since: Module | None = None) -> None:
    """Raise VerificationError at the first fault. What is shared with the verified `since` is trusted."""
    if module.entry_name not in module.computations:
        raise VerificationError(f"the entry computation '{module.entry_name}' does not exist")
    _check_identities(module)
    callees: dict[str, Computation] = {}
    depths: dict[str, int] = {}
    unchanged: set[str] = set()
    for name, computation in module.computations.items():
        if name != computation.name:
            raise VerificationError(f"the computation '{computation.name}' is listed as '{name}'")
        trusted = since.computations.get(name) if since else None
        touched: Set[int] = frozenset()
        if computation is not trusted:
            touched = _check_instructions(computation, trusted.instructions if trusted else {})
            _check_interface(computation)
        depths[name] = 1
        for instruction in computation.callers:
            calls = instruction.op.calls
            if instruction.id in touched or not unchanged.issuperset(calls):
                _check_calls(computation, instruction, callees)
            depths[name] = max(depths[name], *[1 + depths[each] for each in calls])
        limits.check_limit("depth of nested calls", depths[name], limits.NESTING)
        callees[name] = computation
        if computation is trusted:
            unchanged.add(name)
    _check_bound(module)


def result_shape(op: Op, operands: Sequence[AnyShape]) -> AnyShape:
    """The op's shape rule, after the checks that all rules share. Raises ShapeError."""
    least, is_variadic = rule_arity(type(op).infer_shape)
    if len(operands) < least or (len(operands) > least and not is_variadic):
        wanted = f"{'at least ' * is_variadic}{least} operand{'s' * (least != 1)}"
        raise ShapeError(f"takes {wanted}, got {len(operands)}")
    if not op.takes_tuples and any(isinstance(each, TupleShape) for each in operands):
        raise ShapeError(f"takes arrays, not tuples, got {listed(operands)}")
    return op.infer_shape(*operands)


@cache
def rule_arity(rule: Callable[..., AnyShape]) -> tuple[int, bool]:
    """How many operands a shape rule names, and whether it takes any number more."""
    kinds = [each.kind for each in inspect.signature(rule).parameters.values()]
    return kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD) - 1, inspect.Parameter.VAR_POSITIONAL in kinds


def _agree(a: AnyShape, b: AnyShape) -> bool:
    """As in XLA, a dynamic size agrees with its bound."""
    if isinstance(a, Shape) and isinstance(b, Shape):
        return a.element_type is b.element_type and a.sizes == b.sizes
    if isinstance(a, TupleShape) and isinstance(b, TupleShape):
        return a is b or (len(a.items) == len(b.items) and all(map(_agree, a.items, b.items)))
    return False


def _fault(instruction: Instruction, message: str) -> VerificationError:
    return VerificationError(f"{instruction.describe()}: {message}", instruction.id)


def _check_identities(module: Module) -> None:
    ids: set[int] = set()
    names: set[str] = set()
    for computation in module.computations.values():
        for id, each in computation.instructions.items():
            if id != each.id or id in ids or id >= module.next_id:
                raise _fault(
                    each, f"its id {each.id} must be its own key, unique, and below {module.next_id}"
                )
            if each.name in names:
                raise _fault(each, "another instruction has the same name")
            ids.add(id)
            names.add(each.name)


def _check_instructions(computation: Computation, trusted: Mapping[int, Instruction]) -> set[int]:
    """Returns the ids of those that could not be trusted."""
    shapes: dict[int, AnyShape] = {}
    touched: set[int] = set()
    reshaped: set[int] = set()
    for each in computation:
        for id in each.operands + each.control_predecessors:
            if id not in shapes:
                where = "comes after it" if id in computation.instructions else "is not in its computation"
                raise _fault(each, f"it needs instruction {id}, which {where}")
        before = trusted.get(each.id)
        if before is not each or not reshaped.isdisjoint(each.operands):
            _check_shape(each, [shapes[id] for id in each.operands])
            touched.add(each.id)
            if before is None or before.shape is not each.shape:
                reshaped.add(each.id)
        shapes[each.id] = each.shape
    return touched


def _check_shape(instruction: Instruction, operands: Sequence[AnyShape]) -> None:
    try:
        inferred = result_shape(instruction.op, operands)
    except ShapeError as error:
        raise _fault(instruction, str(error)) from None
    if not _agree(inferred, instruction.shape):
        raise _fault(
            instruction, f"expected the result {inferred}, but it is declared as {instruction.shape}"
        )


def _check_interface(computation: Computation) -> None:
    if computation.root_id not in computation.instructions:
        raise VerificationError(f"the root of '{computation.name}' is not one of its instructions")
    parameters = [(each.op.number, each) for each in computation if isinstance(each.op, Parameter)]
    for wanted, (number, each) in enumerate(sorted(parameters, key=lambda pair: pair[0])):
        if number != wanted:
            raise _fault(each, f"expected number {wanted}, as parameters count up from 0, got {number}")


def _check_calls(computation: Computation, caller: Instruction, callees: Mapping[str, Computation]) -> None:
    for name in caller.op.calls:
        if name not in callees:
            raise _fault(caller, f"it calls '{name}', which is not among the computations before its own")
    signatures = caller.op.signatures(*(each.shape for each in computation.operands(caller)))
    for name, (parameters, result) in zip(caller.op.calls, signatures, strict=False):
        found = tuple(each.shape for each in callees[name].parameters)
        if len(found) != len(parameters) or not all(map(_agree, found, parameters)):
            raise _fault(caller, f"'{name}' must take ({listed(parameters)}), but takes ({listed(found)})")
        if not _agree(callees[name].root.shape, result):
            raise _fault(caller, f"'{name}' must give {result}, but gives {callees[name].root.shape}")


def _check_bound(module: Module) -> None:
    parameters = module.entry.parameters
    if len(module.bound) > len(parameters):
        raise VerificationError(f"{len(module.bound)} arrays are bound to {len(parameters)} parameters")
    for array, each in zip(reversed(module.bound), reversed(parameters), strict=False):
        shape = each.shape
        fits = (
            isinstance(shape, Shape)
            and shape.element_type.dtype == array.dtype
            and shape.sizes == array.shape
        )
        if not fits:
            raise _fault(each, f"it is {shape}, but is bound to {array.dtype}{list(array.shape)}")
