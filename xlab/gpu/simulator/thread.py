"""The thread interface for the simulator: the same kernel, run on the host with every access checked.

Each GPU thread is an LLVM coroutine that suspends at barriers and shuffles, and `scheduler.py` resumes
them in turn. A fault never traps: the access is redirected to a harmless place, and the first is left in the
state for Python to read.
"""

import ctypes
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property

import numpy as np
from llvmlite import ir

from xlab.cost.hardware import MAX_BLOCK_THREADS, VECTOR_BYTES, WARP
from xlab.gpu.approximations import SpecialFunction
from xlab.gpu.builder import Builder, Cell, Lanes, Scalar, register_type
from xlab.gpu.simulator.jit import call_resident
from xlab.gpu.thread import Buffer, Shuffle, Thread
from xlab.hlo.types import F32, S32, S64, U8, U32, ElementType
from xlab.record.plans import Launch

#: Fresh memory is filled with this byte, which reads as NaN in every float type.
POISON = 0xFF


class Fault(IntEnum):
    NONE = 0
    OUT_OF_BOUNDS = 1
    MISALIGNED = 2
    DIVERGENT = 3
    RACE = 4


class State(ctypes.Structure):
    """One block's machine. `waiting` holds where each thread is suspended: at a barrier (a positive
    number), at a shuffle (a negative one), or done (0). `sink` takes the accesses that fault. The fields
    from `ready` on are for kernels that use Hopper's instructions: see `block.py`."""

    _fields_ = (
        ("sink", ctypes.c_uint8 * 512),
        ("fault", ctypes.c_int64),
        ("buffer", ctypes.c_int64),
        ("offset", ctypes.c_int64),
        ("block", ctypes.c_int64),
        ("thread", ctypes.c_int64),
        ("shared", ctypes.c_void_p),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("handles", ctypes.c_void_p * MAX_BLOCK_THREADS),
        ("waiting", ctypes.c_int32 * MAX_BLOCK_THREADS),
        ("exchange", ctypes.c_uint32 * (2 * MAX_BLOCK_THREADS)),
        ("fragments", ctypes.c_uint32 * (2 * MAX_BLOCK_THREADS * WARP)),
        ("ready", ctypes.c_uint8 * MAX_BLOCK_THREADS),
        ("registers", ctypes.c_void_p),
        ("history", ctypes.c_void_p),
        ("clocks", ctypes.c_void_p),
        ("first_warp", ctypes.c_int32),
    )


def new_state(launch: Launch, arrays: Sequence[np.ndarray]) -> tuple[State, np.ndarray]:
    """A block's machine, and its shared memory. `arrays` are the bytes of the kernel's arguments."""
    state, shared = State.from_buffer(_aligned(ctypes.sizeof(State)).data), _aligned(launch.shared_bytes)
    state.arguments = (ctypes.c_void_p * len(arrays))(*(each.ctypes.data for each in arrays))
    state.shared = shared.ctypes.data
    return state, shared


def _aligned(size: int) -> np.ndarray:
    block = np.zeros(size + 2 * VECTOR_BYTES, np.uint8)
    return block[-block.ctypes.data % VECTOR_BYTES :]


_POINTER, _I1, _I8, _I32, _I64 = ir.PointerType(), *(ir.IntType(n) for n in (1, 8, 32, 64))
_NULL = ir.Constant(_POINTER, None)
#: (state, block, thread) -> the coroutine's handle
KERNEL_TYPE = ir.FunctionType(_POINTER, [_POINTER, _I32, _I32])


class _Token(ir.Type):
    def _to_string(self) -> str:
        return "token"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Token)

    def __hash__(self) -> int:
        return hash("token")


def state_field(
    llvm: ir.IRBuilder, state: ir.Value, name: str, item: Scalar | None = None, size: int = 4
) -> ir.Value:
    """The address of a field of the `State`, or of one `item` of so many bytes in it."""
    start = llvm.gep(state, [_I64(getattr(State, name).offset)], source_etype=_I8)
    return llvm.gep(start, [(item * size).ir], source_etype=_I8) if item else start


def state_pointer(llvm: ir.IRBuilder, state: ir.Value, name: str) -> ir.Value:
    return llvm.load(state_field(llvm, state, name), typ=_POINTER)


def get(b: Builder, memory: ir.Value, n: Scalar, type: ElementType) -> Scalar:
    """Element `n` of the simulator's own memory, unchecked."""
    stored = register_type(type)
    return Scalar(b, b.llvm.load(b.llvm.gep(memory, [n.ir], source_etype=stored), typ=stored, align=1), type)


def put(b: Builder, memory: ir.Value, n: Scalar, value: Scalar) -> None:
    b.llvm.store(value.ir, b.llvm.gep(memory, [n.ir], source_etype=value.ir.type))


class SimulatedThread(Thread):
    """`buffers` names what a fault's buffer number refers to."""

    def __init__(
        self,
        module: ir.Module,
        symbol: str,
        launch: Launch,
        arguments: Sequence[str],
        strict: bool,
        buffers: list[Buffer],
    ) -> None:
        function = ir.Function(module, KERNEL_TYPE, symbol)
        set.add(function.attributes, "presplitcoroutine")  # llvmlite does not know this attribute.
        super().__init__(function, launch, arguments, strict)
        self._state, self._buffers, self._sites = function.args[0], buffers, 0
        self.block_id, self.thread_id = (Scalar(self, each, S32) for each in function.args[1:])
        self._id = self.call_raw("llvm.coro.id", _Token(), _I32(0), _NULL, _NULL, _NULL)
        frame = self.call_raw("malloc", _POINTER, self.call_raw("llvm.coro.size.i64", _I64))
        self._handle = self.call_raw("llvm.coro.begin", _POINTER, self._id, frame)
        self._cleanup, self._leave = (function.append_basic_block(name) for name in ("cleanup", "leave"))
        self._turn = Cell(self.constant(0))
        self._waiting = state_field(self.llvm, self._state, "waiting", self.thread_id)

    def barrier(self) -> None:
        self._suspend(+1)

    def finish(self) -> None:
        self.llvm.store(_I32(0), self._waiting)
        self.llvm.branch(self._cleanup)
        self.llvm.position_at_end(self._cleanup)
        self.call_raw(
            "free", ir.VoidType(), self.call_raw("llvm.coro.free", _POINTER, self._id, self._handle)
        )
        self.llvm.branch(self._leave)
        self.llvm.position_at_end(self._leave)
        self.call_raw(
            "llvm.coro.end", ir.VoidType(), self._handle, _I1(0), ir.FormattedConstant(_Token(), "none")
        )
        self.llvm.ret(self._handle)

    def special_function(self, name: SpecialFunction, *arguments: Scalar) -> Scalar:
        """The GPU's tables are not published, so these are accurate. A division takes the GPU's steps."""
        x, one = arguments[-1], self.constant(1, F32)
        match name:
            case "div":  # By the reciprocal, with both sides scaled where that would be out of range.
                size = x.intrinsic("fabs")
                scale = (size > 2.0**126).choose(0.25, (size < 2.0**-126).choose(2.0**24, one))
                return arguments[0] * scale * one.binary("fdiv", x * scale)
            case "rcp.ftz":
                return one.binary("fdiv", x)
            case "sqrt":
                return x.intrinsic("sqrt")
            case "rsqrt":
                return one.binary("fdiv", x.intrinsic("sqrt"))
        return self.call("tanhf" if name == "tanh" else "exp2f", F32, x)

    def load(self, buffer: Buffer, offset: Scalar, count: int = 1) -> Lanes:
        """A vector is checked whole and then read by lanes: LLVM's quick code generator knows no vectors."""
        if count & (count - 1):
            return super().load(buffer, offset, count)
        address, stored = self._address(buffer, offset, count), U8 if buffer.type.bytes == 1 else buffer.type
        raw = (get(self, address, self.constant(lane), stored) for lane in range(count))
        return [self._from_memory(each.ir, buffer.type) for each in raw]

    def store(self, buffer: Buffer, offset: Scalar, lanes: Lanes) -> None:
        if len(lanes) & (len(lanes) - 1):
            return super().store(buffer, offset, lanes)
        address = self._address(buffer, offset, len(lanes))
        for lane, each in enumerate(lanes):
            put(self, address, self.constant(lane), each.like(self._to_memory(each)))

    def _argument(self, number: int) -> ir.Value:
        table = state_pointer(self.prologue, self._state, "arguments")
        return self.prologue.load(
            self.prologue.gep(table, [_I64(number)], source_etype=_POINTER), typ=_POINTER
        )

    def _shared_memory(self) -> ir.Value:
        return self._shared

    @cached_property
    def _shared(self) -> ir.Value:
        return state_pointer(self.prologue, self._state, "shared")

    def _address(self, buffer: Buffer, offset: Scalar, count: int) -> ir.Value:
        number = next((n for n, each in enumerate(self._buffers) if each is buffer), len(self._buffers))
        if number == len(self._buffers):
            self._buffers.append(buffer)
        facts = (
            buffer.count - count,
            buffer.type.bytes,
            min(count * buffer.type.bytes, VECTOR_BYTES),
            number,
        )
        arguments = [self._state, buffer.pointer, offset.resize(S64).ir, *map(_I64, facts), self.thread_id.ir]
        return call_resident(self, "checked_address", _POINTER, _checked_address, *arguments)

    def matching_lanes(self, value: Scalar, bits: int) -> Scalar:
        mine, alike = value.resize(U32) & (1 << bits) - 1, Cell(self.constant(0, U32))
        words = self._exchange_word(mine)
        with self.loop(self.constant(0), WARP) as lane:
            alike.set(alike.get() | get(self, words, lane, U32).equals(mine).resize(U32) << lane.bitcast(U32))
        return alike.get()

    def _exchange_word(self, word: Scalar) -> ir.Value:
        """Wait until each lane has given a word, and return where the warp's words are."""
        # Shuffles take turns with two mailboxes, as a lane posts its next word before others have read.
        mailbox, me = self._turn.get(), self.thread_id
        self._turn.set(mailbox ^ MAX_BLOCK_THREADS)
        self.llvm.store(word.ir, state_field(self.llvm, self._state, "exchange", mailbox + me))
        self._suspend(-1)
        return state_field(self.llvm, self._state, "exchange", mailbox + (me & -WARP))

    def _shuffle_word(self, word: Scalar, kind: Shuffle, amount: Scalar) -> Scalar:
        words, lane = self._exchange_word(word), self.thread_id % WARP
        if kind == "up":
            source = (lane >= amount).choose(lane - amount, lane)
        else:
            source = (lane ^ amount if kind == "butterfly" else amount) % WARP
        return get(self, words, source, U32)

    def _suspend(self, sign: int) -> None:
        self._sites += 1
        self.llvm.store(_I32(sign * self._sites), self._waiting)
        # After a fault nothing is resumed. This branch also keeps the kernel's work out of the block that
        # suspends, which LLVM's quick code generator hands whole to its slow one.
        suspending = self.function.append_basic_block("suspending")
        self.llvm.cbranch(read_fault(self, self._state).equals(Fault.NONE).ir, suspending, self._leave)
        self.llvm.position_at_end(suspending)
        outcome = self.call_raw("llvm.coro.suspend", _I8, ir.FormattedConstant(_Token(), "none"), _I1(0))
        resumed = self.function.append_basic_block("resumed")
        switch = self.llvm.switch(outcome, self._leave)
        switch.add_case(_I8(0), resumed)
        switch.add_case(_I8(1), self._cleanup)
        self.llvm.position_at_end(resumed)


def _checked_address(b: Builder) -> None:
    """(state, buffer, offset, last valid offset, element bytes, alignment, number, thread) -> address"""
    state, base, *integers, thread = b.function.args
    offset, last, size, alignment, number = (Scalar(b, each, S64) for each in integers)
    address = b.llvm.gep(base, [(offset * size).ir], source_etype=_I8)
    outside = (offset < 0) | (offset > last)
    with b.when(outside | (Scalar(b, b.llvm.ptrtoint(address, _I64), S64) & alignment - 1).compare("!=", 0)):
        with b.when(read_fault(b, state).equals(Fault.NONE)):
            kind = outside.choose(offset.match(Fault.OUT_OF_BOUNDS), Fault.MISALIGNED)
            report = {
                "fault": kind,
                "buffer": number,
                "offset": offset,
                "thread": Scalar(b, thread, S32).resize(S64),
            }
            for name, value in report.items():
                b.llvm.store(value.ir, state_field(b.llvm, state, name))
        b.llvm.ret(state_field(b.llvm, state, "sink"))
    b.llvm.ret(address)


def read_fault(b: Builder, state: ir.Value) -> Scalar:
    return Scalar(b, b.llvm.load(state_field(b.llvm, state, "fault"), typ=_I64), S64)
