"""A thin layer over llvmlite's builder, so that an emitter reads like the kernel it writes.

`x * 2 + y` emits a multiply and an add; `with b.loop(...)` opens a loop, and `with b.when(...)` a branch.
Each float operation rounds: neither LLVM nor ptxas may contract two, so a fused multiply-add is asked for.
Floats narrower than 32 bits are held as their bits; `conversions.py` widens them for arithmetic.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from llvmlite import ir

from xlab.hlo.types import F32, F64, PRED, S32, S64, U4, U8, U16, U32, U64, ElementType

UNSIGNED = {4: U4, 8: U8, 16: U16, 32: U32, 64: U64}


def register_type(type: ElementType) -> ir.Type:
    if type is F32 or type is F64:
        return ir.FloatType() if type is F32 else ir.DoubleType()
    return ir.IntType(1 if type is PRED else type.bits)


@dataclass(frozen=True, slots=True, eq=False)
class Scalar:
    """One value in a register. `//` and `%` are for values known not to be negative."""

    b: Builder
    ir: ir.Value
    type: ElementType

    def __add__(self, other: Operand) -> Scalar:
        return self._arithmetic("add", other)

    def __sub__(self, other: Operand) -> Scalar:
        return self._arithmetic("sub", other)

    def __mul__(self, other: Operand) -> Scalar:
        return self._arithmetic("mul", other)

    def __neg__(self) -> Scalar:
        return self.like((self.b.llvm.fneg if self.type.is_float else self.b.llvm.neg)(self.ir))

    def __floordiv__(self, other: Operand) -> Scalar:
        return self.binary("udiv", other)

    def __mod__(self, other: Operand) -> Scalar:
        return self.binary("urem", other)

    def __and__(self, other: Operand) -> Scalar:
        return self.binary("and_", other)

    def __or__(self, other: Operand) -> Scalar:
        return self.binary("or_", other)

    def __xor__(self, other: Operand) -> Scalar:
        return self.binary("xor", other)

    def __invert__(self) -> Scalar:
        return self.like(self.b.llvm.not_(self.ir))

    def __lshift__(self, other: Operand) -> Scalar:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Scalar:
        return self.binary("ashr" if self.type.kind == "signed" else "lshr", other)

    def __lt__(self, other: Operand) -> Scalar:
        return self.compare("<", other)

    def __le__(self, other: Operand) -> Scalar:
        return self.compare("<=", other)

    def __gt__(self, other: Operand) -> Scalar:
        return self.compare(">", other)

    def __ge__(self, other: Operand) -> Scalar:
        return self.compare(">=", other)

    def equals(self, other: Operand) -> Scalar:
        return self.compare("==", other)

    def compare(self, relation: str, other: Operand) -> Scalar:
        """IEEE's comparison for floats: with a NaN, only != holds."""
        llvm = self.b.llvm
        if self.type.is_float:
            emit = llvm.fcmp_unordered if relation == "!=" else llvm.fcmp_ordered
        else:
            emit = llvm.icmp_signed if self.type.kind == "signed" else llvm.icmp_unsigned
        return Scalar(self.b, emit(relation, self.ir, self.match(other).ir), PRED)

    def choose(self, if_true: Operand, if_false: Operand) -> Scalar:
        known = if_true if isinstance(if_true, Scalar) else if_false
        assert isinstance(known, Scalar), "one side must have a type"
        return known.like(self.b.llvm.select(self.ir, known.match(if_true).ir, known.match(if_false).ir))

    def multiply_add(self, factor: Operand, addend: Operand) -> Scalar:
        """`self * factor + addend`, which for floats is one fused multiply-add unless math is strict."""
        if self.b.strict or not self.type.is_float:
            return self * factor + addend
        return self.intrinsic("fma", self.match(factor), self.match(addend))

    def at_most(self, other: Operand) -> Scalar:
        return (self < other).choose(self, other)

    def at_least(self, other: Operand) -> Scalar:
        return (self > other).choose(self, other)

    def resize(self, type: ElementType) -> Scalar:
        """This integer in another integer type: its low bits, or extended by its own signedness."""
        llvm, wanted = self.b.llvm, register_type(type)
        extend = llvm.sext if self.type.kind == "signed" else llvm.zext
        return Scalar(
            self.b, (llvm.trunc if wanted.width < self.ir.type.width else extend)(self.ir, wanted), type
        )

    def bitcast(self, type: ElementType) -> Scalar:
        return Scalar(self.b, self.b.llvm.bitcast(self.ir, register_type(type)), type)

    def binary(self, instruction: str, other: Operand, flags: Sequence[str] = ()) -> Scalar:
        return self.like(getattr(self.b.llvm, instruction)(self.ir, self.match(other).ir, flags=flags))

    def intrinsic(self, name: str, *others: Scalar) -> Scalar:
        """An LLVM intrinsic that is overloaded on this type and returns it."""
        return self.b.call(f"llvm.{name}.{self.ir.type.intrinsic_name}", self.type, self, *others)

    def like(self, value: ir.Value) -> Scalar:
        return Scalar(self.b, value, self.type)

    def match(self, other: Operand) -> Scalar:
        return other if isinstance(other, Scalar) else self.b.constant(other, self.type)

    def _arithmetic(self, name: str, other: Operand) -> Scalar:
        return self.binary("f" + name if self.type.is_float else name, other)


Operand = Scalar | int | float

#: The values of one instruction for the elements that a thread takes at once. If they are all the same,
#: as a row's maximum is along its row, the list has just one.
Lanes = list[Scalar]


def spread(lanes: Lanes, count: int) -> Lanes:
    return lanes * count if len(lanes) == 1 else lanes


def across(*operands: Lanes) -> Iterator[tuple[Scalar, ...]]:
    """The operands lane by lane."""
    count = max(map(len, operands))
    return zip(*(spread(each, count) for each in operands), strict=True)


def counter_type(limit: int) -> ElementType:
    """A type that counts to `limit` with room for one more stride."""
    return S32 if limit < 2**30 else S64


class Cell:
    """A variable that can be assigned again, as a loop's accumulator is.

    It goes through memory only from one basic block to another. LLVM would remove the other loads and stores,
    but an unrolled kernel has thousands, which take time to write and to read.
    """

    def __init__(self, initial: Scalar) -> None:
        self._like, self._llvm = initial, initial.b.llvm
        self._slot = initial.b.prologue.alloca(initial.ir.type)
        self.set(initial)

    def get(self) -> Scalar:
        return self._like.like(self._llvm.assigned.get(self._slot) or self._llvm.load(self._slot))

    def set(self, value: Scalar) -> None:
        self._llvm.assigned[self._slot] = value.ir


class _BlockBuilder(ir.IRBuilder):
    """Stores what a basic block has `assigned` to each slot when control leaves it for another."""

    def __init__(self, block: ir.Block) -> None:
        super().__init__(block)
        self.assigned: dict[ir.Value, ir.Value] = {}

    def branch(self, target: ir.Block) -> ir.Instruction:
        self._store_assigned()
        return super().branch(target)

    def cbranch(self, condition: ir.Value, if_true: ir.Block, if_false: ir.Block) -> ir.Instruction:
        self._store_assigned()
        return super().cbranch(condition, if_true, if_false)

    def switch(self, value: ir.Value, default: ir.Block) -> ir.Instruction:
        self._store_assigned()
        return super().switch(value, default)

    def position_at_end(self, block: ir.Block) -> None:
        assert not self.assigned or self.block.is_terminated
        self.assigned.clear()  # The block returned.
        super().position_at_end(block)

    def _store_assigned(self) -> None:
        for slot, value in self.assigned.items():
            self.store(value, slot)
        self.assigned.clear()


class Builder:
    """Writes one function. If `strict`, it takes no shortcut of its own that changes a float."""

    #: Whether a float minimum or maximum may pass over a NaN.
    fast_min_max = False

    def __init__(self, function: ir.Function, strict: bool = True) -> None:
        self.function, self.strict = function, strict
        self.prologue = ir.IRBuilder(function.append_basic_block("entry"))
        self.llvm = _BlockBuilder(function.append_basic_block("start"))
        self.prologue.position_before(self.prologue.branch(self.llvm.block))

    def constant(self, value: float, type: ElementType = S32) -> Scalar:
        """For a narrow float, `value` gives the bits."""
        number = float(value) if type in (F32, F64) else int(value)
        return Scalar(self, ir.Constant(register_type(type), number), type)

    def call(self, name: str, result: ElementType, *arguments: Scalar) -> Scalar:
        return Scalar(self, self.call_raw(name, register_type(result), *(x.ir for x in arguments)), result)

    def call_raw(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        module = self.function.module
        signature = ir.FunctionType(result, [each.type for each in arguments])
        return self.llvm.call(module.globals.get(name) or ir.Function(module, signature, name), arguments)

    @contextmanager
    def when(self, condition: Scalar | None) -> Iterator[None]:
        """A branch. A condition of None always holds."""
        if condition is None:
            yield
        else:
            with self.llvm.if_then(condition.ir):
                yield

    @contextmanager
    def loop(self, start: Scalar, stop: Operand, step: int = 1) -> Iterator[Scalar]:
        counter = Cell(start)
        test, body, end = (self.llvm.append_basic_block(name) for name in ("loop", "body", "done"))
        self.llvm.branch(test)
        self.llvm.position_at_end(test)
        value = counter.get()
        self.llvm.cbranch((value < stop).ir, body, end)
        self.llvm.position_at_end(body)
        yield value
        counter.set(value.binary("add", step, ["nsw"]))
        self.llvm.branch(test)
        self.llvm.position_at_end(end)

    @contextmanager
    def repeat(self) -> Iterator[Cell]:
        """Run the body, and run it again whenever it sets the cell to true."""
        body, end = (self.llvm.append_basic_block(name) for name in ("repeat", "done"))
        self.llvm.branch(body)
        self.llvm.position_at_end(body)
        again = Cell(self.constant(0, PRED))
        yield again
        self.llvm.cbranch(again.get().ir, body, end)
        self.llvm.position_at_end(end)


def both(*conditions: Scalar | None) -> Scalar | None:
    """The conjunction of conditions, where None always holds."""
    result = None
    for each in conditions:
        if each is not None:
            result = each if result is None else result & each
    return result
