"""What one GPU thread can do: the small interface that every emitter writes against.

`nvptx/` implements it for the GPU, and `simulator/` for the simulator. Grids and blocks are one-dimensional,
and a block is a whole number of warps.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from llvmlite import ir

from xlab.cost.hardware import VECTOR_BYTES, aligned
from xlab.errors import InternalError
from xlab.gpu.approximations import SpecialFunction
from xlab.gpu.builder import UNSIGNED, Builder, Cell, Lanes, Scalar, register_type
from xlab.hlo.types import F32, PRED, S8, S32, S64, U8, U32, U64, ElementType
from xlab.record.plans import Launch

#: Read from the lane whose number is mine xor `amount`, mine less `amount`, or `amount` itself.
Shuffle = Literal["butterfly", "up", "index"]
#: What the hardware does to a 32-bit integer in one atomic instruction, with LLVM's name for it.
ATOMICS = {
    "add": "add", "maximum": "max", "minimum": "min", "and": "and", "or": "or", "xor": "xor",
    "exchange": "xchg",
}  # fmt: skip


@dataclass(frozen=True)
class Buffer:
    """`count` elements of memory, global or shared. If `is_streamed`, it is read once and not written."""

    name: str
    pointer: ir.Value
    type: ElementType
    count: int
    is_shared: bool = False
    is_streamed: bool = False


class Thread(Builder, ABC):
    """`arguments` names the kernel's pointer arguments."""

    thread_id: Scalar
    block_id: Scalar
    #: What the names of the math library's functions start with.
    math_prefix = ""
    #: Whether the special function unit knows tanh.
    has_tanh = True
    #: Whether an approximate exponential gives zero for a subnormal, which takes half the instructions.
    flushes_exponentials = False

    def __init__(self, function: ir.Function, launch: Launch, arguments: Sequence[str], strict: bool) -> None:
        super().__init__(function, strict)
        self.launch, self.arguments = launch, arguments
        self._shared_used = self._scratch_start = 0

    @abstractmethod
    def barrier(self) -> None:
        """Wait for every thread of the block."""

    @abstractmethod
    def finish(self) -> None:
        """End the kernel."""

    @abstractmethod
    def special_function(self, name: SpecialFunction, *arguments: Scalar) -> Scalar:
        """One approximate instruction, on f32."""

    @abstractmethod
    def matching_lanes(self, value: Scalar, bits: int) -> Scalar:
        """A mask of the lanes whose `value`, of so many bits, is this one's. All lanes must take part."""

    @abstractmethod
    def _argument(self, number: int) -> ir.Value: ...

    @abstractmethod
    def _shared_memory(self) -> ir.Value: ...

    @abstractmethod
    def _shuffle_word(self, word: Scalar, kind: Shuffle, amount: Scalar) -> Scalar: ...

    def math(self, name: str, *arguments: Scalar) -> Scalar:
        """A function of C's math library, or "rsqrt" or "divide", on f32 or f64."""
        x = arguments[0]
        match name:
            case "divide":
                return x.binary("fdiv", arguments[1])
            case "sqrt":
                return x.intrinsic("sqrt")
            case "rsqrt":
                return x.match(1).binary("fdiv", x.intrinsic("sqrt"))
        symbol = self.math_prefix + name + ("f" if x.type is F32 else "")
        return self.call(symbol, x.type, *arguments)

    def narrow_in_hardware(self, lanes: Lanes, to: ElementType) -> Lanes | None:
        """Round f32 values, or small integers, to a narrower float, if there is an instruction for it."""
        return None

    def widen_in_hardware(self, value: Scalar) -> Scalar | None:
        return None

    def atomic_add(self, buffer: Buffer, offset: Scalar, lanes: Lanes) -> bool:
        """Add to consecutive elements, and say whether the machine had an instruction for it."""
        return False

    def prefetch(self, buffer: Buffer, offset: Scalar) -> None:
        """A hint that the element will soon be read."""

    def act_as(self, launch: Launch, block_id: Scalar, scratch_start: int) -> None:
        """Carry on as a block of another launch, with all the shared memory and a part of the scratch."""
        self.launch, self.block_id, self._shared_used = launch, block_id, 0
        self._scratch_start = scratch_start

    def buffer(self, number: int, type: ElementType, count: int, byte_offset: int = 0) -> Buffer:
        return Buffer(self.arguments[number], self._advance(self._argument(number), byte_offset), type, count)

    def scratch(self, type: ElementType, count: int, byte_offset: int = 0) -> Buffer:
        """An array in the kernel's last argument, where one of its launches leaves values for the next."""
        return self.buffer(len(self.arguments) - 1, type, count, self._scratch_start + byte_offset)

    def shared(self, name: str, type: ElementType, count: int, byte_offset: int | None = None) -> Buffer:
        """Take the next piece of the block's shared memory, or the piece at `byte_offset`."""
        start = self._shared_used if byte_offset is None else byte_offset
        pointer = self._advance(self._shared_memory(), start)
        self._shared_used = max(self._shared_used, aligned(start + count * type.bytes))
        if self._shared_used > self.launch.shared_bytes:
            raise InternalError(f"the plan allows {self.launch.shared_bytes} bytes of shared memory, too few")
        return Buffer(f"shared memory ({name})", pointer, type, count, is_shared=True)

    def load(self, buffer: Buffer, offset: Scalar, count: int = 1) -> Lanes:
        """`count` consecutive elements in one access; `offset` must be a multiple of `count`."""
        if count & (count - 1):  # There is no such vector, so it takes several.
            return [self.load(buffer, offset + lane)[0] for lane in range(count)]
        stored, address = _memory_type(buffer.type), self._address(buffer, offset, count)
        if count == 1:
            raw = [self.llvm.load(address, typ=stored, align=min(buffer.type.bytes, VECTOR_BYTES))]
        elif buffer.type.bits < 8 or buffer.type is S8:  # LLVM handles these better as bits of one number.
            whole = self._load_vector(buffer, address, ir.IntType(8 * count), count)
            raw = [self.llvm.trunc(self.llvm.lshr(whole, whole.type(8 * n)), stored) for n in range(count)]
        else:
            vector = self._load_vector(buffer, address, ir.VectorType(stored, count), count)
            raw = [self.llvm.extract_element(vector, self.constant(lane).ir) for lane in range(count)]
        return [self._from_memory(each, buffer.type) for each in raw]

    def store(self, buffer: Buffer, offset: Scalar, lanes: Lanes) -> None:
        if len(lanes) & (len(lanes) - 1):
            for lane, each in enumerate(lanes):
                self.store(buffer, offset + lane, [each])
            return
        value, *rest = raw = [self._to_memory(each) for each in lanes]
        if rest:
            value = ir.Constant(ir.VectorType(value.type, len(raw)), ir.Undefined)
            for lane, each in enumerate(raw):
                value = self.llvm.insert_element(value, each, self.constant(lane).ir)
        align = min(len(lanes) * buffer.type.bytes, VECTOR_BYTES)
        self.llvm.store(value, self._address(buffer, offset, len(lanes)), align=align)

    def atomic(self, opcode: str, buffer: Buffer, offset: Scalar, value: Scalar) -> Scalar:
        """Combine an integer into an element by one of `ATOMICS`, and return what was there."""
        name = ATOMICS[opcode]
        name = f"u{name}" if name in ("max", "min") and value.type.kind == "unsigned" else name
        address = self._address(buffer, offset, 1)
        return value.like(self.llvm.atomic_rmw(name, address, value.ir, "monotonic"))

    def atomic_update(self, buffer: Buffer, offset: Scalar, update: Callable[[Scalar], Scalar]) -> None:
        """Replace an element with a function of it, trying again if another thread got there first."""
        word, stored = UNSIGNED[8 * buffer.type.bytes], _memory_type(buffer.type)
        address = self._address(buffer, offset, 1)
        seen = Cell(Scalar(self, self.llvm.load(address, typ=register_type(word)), word))
        with self.repeat() as again:
            old = seen.get()
            new = self._to_memory(update(self._from_memory(self.llvm.bitcast(old.ir, stored), buffer.type)))
            outcome = self.llvm.cmpxchg(address, old.ir, self.llvm.bitcast(new, old.ir.type), "monotonic")
            seen.set(old.like(self.llvm.extract_value(outcome, 0)))
            again.set(~Scalar(self, self.llvm.extract_value(outcome, 1), PRED))

    def shuffle(self, value: Scalar, kind: Shuffle, amount: Scalar | int) -> Scalar:
        """Another lane's `value`. Every thread of the warp must take part."""
        amount = self.constant(amount) if isinstance(amount, int) else amount.resize(S32)
        if value.type.bits == 64:
            bits = value.bitcast(U64)
            low, high = (
                self._shuffle_word(x.resize(U32), kind, amount).resize(U64) for x in (bits, bits >> 32)
            )
            return (high << 32 | low).bitcast(value.type)
        if value.type.is_float and not value.type.is_narrow_float:
            return self._shuffle_word(value.bitcast(U32), kind, amount).bitcast(value.type)
        return self._shuffle_word(value.resize(U32), kind, amount).resize(value.type)

    def _load_vector(self, buffer: Buffer, address: ir.Value, type: ir.Type, count: int) -> ir.Value:
        return self.llvm.load(address, typ=type, align=min(count * buffer.type.bytes, VECTOR_BYTES))

    def _address(self, buffer: Buffer, offset: Scalar, count: int) -> ir.Value:
        element = _memory_type(buffer.type)
        return self.llvm.gep(buffer.pointer, [offset.resize(S64).ir], inbounds=True, source_etype=element)

    def _advance(self, pointer: ir.Value, size: int) -> ir.Value:
        """Emitted in the prologue, so that a buffer can be used anywhere."""
        return self.prologue.gep(pointer, [self.constant(size, S64).ir], source_etype=ir.IntType(8))

    def _from_memory(self, raw: ir.Value, type: ElementType) -> Scalar:
        if type is PRED:
            return Scalar(self, raw, U8).compare("!=", 0)
        return Scalar(self, raw, U8).resize(type) if type.bits < 8 else Scalar(self, raw, type)

    def _to_memory(self, value: Scalar) -> ir.Value:
        small = value.type is PRED or value.type.bits < 8
        return self.llvm.zext(value.ir, ir.IntType(8)) if small else value.ir


def has_atomic(opcode: str | None, type: ElementType) -> bool:
    return opcode in ATOMICS and type in (S32, U32)


def _memory_type(type: ElementType) -> ir.Type:
    return ir.IntType(8) if type.bytes == 1 else register_type(type)
