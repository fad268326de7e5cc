"""Values: the expressions that a rule reads and writes.

An `Existing` value is a view of an instruction. Any other is only a description, so a rule can build freely
and still decline; `builder.py` turns the one that it returns into instructions. Python's operators and the
methods below build elementwise ops and data movement, and a number stands for a splat of it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from xlab.errors import InvalidInputError
from xlab.hlo import ops
from xlab.hlo.editor import Editor
from xlab.hlo.module import Computation, Instruction
from xlab.hlo.ops import Op
from xlab.hlo.shapes import AnyShape, Shape, ShapeError, TupleShape
from xlab.hlo.syntax import advice
from xlab.hlo.syntax.advice import advised
from xlab.hlo.syntax.attributes import OPCODES
from xlab.hlo.types import ELEMENT_TYPES, ElementType, type_of

OpType = TypeVar("OpType", bound=Op, covariant=True)


class Value(Generic[OpType]):
    """`op` applied to `operands`. `calls` replaces the computations that the op names."""

    def __init__(self, op: OpType, *operands: Value, calls: Sequence[Function] = ()) -> None:
        self.op = op
        self.calls = calls
        self._operands = operands
        try:
            self.shape: AnyShape = op.infer_shape(*(each.shape for each in operands))
        except ShapeError as error:
            raise ShapeError(f"{op.opcode}: {error}") from None

    @property
    def operands(self) -> tuple[Value, ...]:
        return self._operands

    @property
    def opcode(self) -> str:
        return self.op.opcode

    @property
    def array(self) -> Shape:
        assert isinstance(self.shape, Shape), f"this {self.opcode} is a tuple"
        return self.shape

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.array.sizes

    @property
    def rank(self) -> int:
        return self.array.rank

    @property
    def type(self) -> ElementType:
        return self.array.element_type

    @property
    def literal(self) -> np.ndarray | None:
        """The elements of a constant, if they are known."""
        op: Op = self.op
        return op.value if isinstance(op, ops.Constant) and not op.is_elided else None

    @property
    def splat(self) -> Any:
        """The NumPy scalar that fills a scalar constant or a broadcast of one, else None."""
        source = self.operands[0] if isinstance(self.op, ops.Broadcast) else self
        literal = source.literal
        return literal[()] if literal is not None and literal.ndim == 0 else None

    @property
    def scalar(self) -> Value | None:
        """The scalar that this value is a broadcast of, constant or not."""
        return self.operands[0] if isinstance(self.op, ops.Broadcast) and not self.op.dimensions else None

    # Data movement. Each gives `self` back where it would do nothing.

    def broadcast(self, sizes: Iterable[int], dimensions: Iterable[int] = ()) -> Value:
        op = ops.Broadcast(tuple(sizes), tuple(dimensions))
        return self if op.dimensions == tuple(range(len(op.sizes))) else Value(op, self)

    def reshape(self, sizes: Iterable[int]) -> Value:
        op = ops.Reshape(tuple(sizes))
        return self if op.sizes == self.sizes else Value(op, self)

    def transpose(self, dimensions: Iterable[int]) -> Value:
        op = ops.Transpose(tuple(dimensions))
        return self if op.dimensions == tuple(range(self.rank)) else Value(op, self)

    def slice(self, starts: Iterable[int], limits: Iterable[int], strides: Iterable[int] = ()) -> Value:
        op = ops.Slice(tuple(starts), tuple(limits), tuple(strides) or (1,) * self.rank)
        result = Value(op, self)
        return self if result.sizes == self.sizes else result

    def along(self, axis: int, start: int, limit: int) -> Value:
        """A slice of one axis."""
        starts = (start if each == axis else 0 for each in range(self.rank))
        return self.slice(starts, (limit if each == axis else size for each, size in enumerate(self.sizes)))

    def repeat(self, counts: Iterable[int]) -> Value:
        """Each element so many times over along each axis, side by side."""
        pairs = list(zip(self.sizes, counts, strict=True))
        spread = self.broadcast((size for pair in pairs for size in pair), range(0, 2 * self.rank, 2))
        return spread.reshape(size * count for size, count in pairs)

    def pad_to(self, sizes: Iterable[int], low: Sequence[int], filler: Value) -> Value:
        """With `low` fillers in front on each axis, and as many behind as make these sizes."""
        high = tuple(size - have - before for size, have, before in zip(sizes, self.sizes, low, strict=True))
        return (
            Value(ops.Pad(tuple(low), high, (0,) * self.rank), self, filler) if any((*low, *high)) else self
        )

    def convert(self, to: ElementType | DTypeLike) -> Value:
        """`to` may also be a name, such as "f16", or a NumPy type."""
        if not isinstance(to, ElementType):
            to = ELEMENT_TYPES.get(str(to)) or type_of(np.dtype(to))
        return self if to is self.type else Value(ops.Convert(to), self)

    def item(self, index: int) -> Value:
        """One element of a tuple."""
        if isinstance(self.op, ops.Tuple):
            return self.operands[index]
        return Value(ops.GetTupleElement(index), self)

    def items(self) -> list[Value]:
        """A tuple's elements, or the array itself."""
        shape = self.shape
        return [self.item(i) for i in range(len(shape.items))] if isinstance(shape, TupleShape) else [self]

    # Arithmetic.

    def filled(self, number: Any) -> Value:
        """A splat of `number` with this value's type and sizes."""
        if np.ndim(number) or isinstance(number, str):
            raise InvalidInputError(f"expected a value or one number, got {number!r}")
        if not self.type.is_float and self.type.kind != "complex" and number % 1:
            raise InvalidInputError(
                f"{self.shape} cannot hold {number}. Convert it first, with .convert('f32')"
            )
        return constant(number, self.type).broadcast(self.sizes)

    def apply(self, opcode: str, *others: Value | float) -> Value:
        """An elementwise op with this value as its first operand: `x.apply("maximum", 0)`."""
        if opcode not in ops.ELEMENTWISE:
            hint = "" if opcode in OPCODES else advice.on_opcode(opcode, OPCODES)
            raise InvalidInputError(advised(f"apply takes an elementwise op, not '{opcode}'", hint))
        return Value(ops.Elementwise(opcode), self, *map(self._like, others))

    def compare(self, direction: str, other: Value | float, total_order: bool = False) -> Value:
        return Value(ops.Compare(direction, total_order), self, self._like(other))

    def conjugate(self) -> Value:
        return (
            self.apply("real").apply("complex", -self.apply("imag")) if self.type.kind == "complex" else self
        )

    def select(self, on_true: Value, on_false: Value) -> Value:
        return self.apply("select", on_true, on_false)

    def reduce(self, opcode: str, initial: Any, dimensions: Iterable[int]) -> Value:
        reducer = Function.of(opcode, [Shape(self.type)] * 2, lambda a, b: a.apply(opcode, b))
        return Value(ops.Reduce(tuple(dimensions), ""), self, constant(initial, self.type), calls=[reducer])

    def __add__(self, other: Value | float) -> Value:
        return self.apply("add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.apply("subtract", other)

    def __mul__(self, other: Value | float) -> Value:
        return self.apply("multiply", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.apply("divide", other)

    def __pow__(self, other: Value | float) -> Value:
        return self.apply("power", other)

    def __and__(self, other: Value | float) -> Value:
        return self.apply("and", other)

    def __or__(self, other: Value | float) -> Value:
        return self.apply("or", other)

    def __xor__(self, other: Value | float) -> Value:
        return self.apply("xor", other)

    def __radd__(self, number: float) -> Value:
        return self.filled(number) + self

    def __rsub__(self, number: float) -> Value:
        return self.filled(number) - self

    def __rmul__(self, number: float) -> Value:
        return self.filled(number) * self

    def __rtruediv__(self, number: float) -> Value:
        return self.filled(number) / self

    def __neg__(self) -> Value:
        return self.apply("negate")

    def __abs__(self) -> Value:
        return self.apply("abs")

    def __repr__(self) -> str:
        return f"<Value {self.shape} {self.opcode}>"

    def _like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.filled(other)


class Existing(Value[OpType]):
    """An instruction of the module being edited. Two views of one instruction are equal."""

    def __init__(self: Existing[Any], editor: Editor, instruction: Instruction) -> None:
        self.editor = editor
        self.instruction = instruction
        self.op = instruction.op
        self.shape = instruction.shape

    @property
    def operands(self) -> tuple[Existing, ...]:
        return tuple([Existing(self.editor, self.editor[id]) for id in self.instruction.operands])

    @property
    def name(self) -> str:
        return self.instruction.name

    @property
    def has_one_user(self) -> bool:
        """Whether rewriting its user leaves this value dead."""
        return self.editor.count_users(self.instruction) == 1 and not self.editor.is_root(self.instruction)

    def callee(self, position: int = 0) -> Computation:
        return self.editor.computation(self.op.calls[position])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Existing) and other.instruction.id == self.instruction.id

    def __hash__(self) -> int:
        return self.instruction.id


@dataclass(frozen=True)
class Function:
    """A computation yet to be made, such as a new reducer. It may not mention existing values."""

    name: str
    parameters: Sequence[Value]
    result: Value

    @staticmethod
    def of(name: str, shapes: Iterable[AnyShape], body: Callable[..., Value]) -> Function:
        parameters = [Value(ops.Parameter(number, shape)) for number, shape in enumerate(shapes)]
        return Function(name, parameters, body(*parameters))


def constant(value: Any, element_type: ElementType) -> Value:
    with np.errstate(all="ignore"):
        return Value(ops.Constant.of(np.asarray(value).astype(element_type.dtype)))


def iota(element_type: ElementType, sizes: Iterable[int], dimension: int) -> Value:
    return Value(ops.Iota(Shape(element_type, tuple(sizes)), dimension))


def tuple_of(items: Iterable[Value]) -> Value:
    return Value(ops.Tuple(), *items)


def leaves_of(value: Value) -> list[Value]:
    """The arrays in a value, however its tuples are nested."""
    if isinstance(value.shape, Shape):
        return [value]
    return [leaf for each in value.items() for leaf in leaves_of(each)]


def nested(shape: AnyShape, leaves: Iterator[Value]) -> Value:
    """The inverse of `leaves_of`."""
    return next(leaves) if isinstance(shape, Shape) else tuple_of([nested(x, leaves) for x in shape.items])


def pack(items: Sequence[Value]) -> Value:
    """The result of a variadic op: one array as it is, several as a tuple."""
    return items[0] if len(items) == 1 else tuple_of(items)


def call(computation: Computation, arguments: Sequence[Value]) -> Value:
    """A computation's result, spelled out on `arguments`."""
    values: dict[int, Value] = {}
    for each in computation:
        if isinstance(each.op, ops.Parameter):
            values[each.id] = arguments[each.op.number]
        else:
            values[each.id] = Value(each.op, *(values[id] for id in each.operands))
    return values[computation.root_id]


def call_elementwise(computation: Computation, arguments: Sequence[Value]) -> Value | None:
    """A scalar computation applied to whole arrays at once, or None if it is not all elementwise."""
    values: dict[int, Value] = {}
    for each in computation:
        op, operands = each.op, [values[id] for id in each.operands]
        if any(leaf.rank for leaf in each.shape.leaves):
            return None
        if isinstance(op, ops.Parameter):
            values[each.id] = arguments[op.number]
        elif isinstance(op, ops.Constant):
            values[each.id] = Value(op).broadcast(arguments[0].sizes)
        elif isinstance(op, ops.Broadcast | ops.Reshape):
            values[each.id] = operands[0]
        elif op.is_elementwise or isinstance(op, ops.BitcastConvert | ops.Tuple | ops.GetTupleElement):
            values[each.id] = Value(op, *operands)
        else:
            return None
    return values[computation.root_id]


def with_shape(op: Op, shape: AnyShape) -> Op:
    """`op` for a result of another shape: ops that cannot infer theirs hold it as a field."""
    return replace(op, shape=shape) if "shape" in getattr(op, "__dataclass_fields__", ()) else op  # type: ignore[type-var]
