"""The simulator's scheduler, which runs the threads of each block in turn. It is itself generated code.

    for each block:
        until its threads are done:
            for each warp:
                resume each of its lanes, and again for as long as they stop at shuffles
            now all wait at the same barrier, or the kernel has diverged

One warp runs as far as its next barrier before the next starts, so a missing barrier shows as a wrong result.
Kernels that use Hopper's instructions are scheduled by `clusters.py`, which resumes threads with `advance`.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from llvmlite import ir

from xlab.cost.hardware import WARP
from xlab.gpu.builder import Builder, Cell, Scalar
from xlab.gpu.simulator.jit import resident
from xlab.gpu.simulator.thread import KERNEL_TYPE, POISON, Fault, get, put, read_fault, state_field
from xlab.hlo.types import PRED, S32, S64, U8

_POINTER, _I1, _I8, _I32, _I64 = ir.PointerType(), *(ir.IntType(n) for n in (1, 8, 32, 64))


class Scheduler(NamedTuple):
    #: Runs blocks `first` up to `last` of a kernel: (kernel, state, first, last, threads, shared bytes).
    run_blocks: Callable[[int, int, int, int, int, int], None]
    #: Runs the ready threads among `first` up to `last` of a block: (kernel, state, block, first, last).
    advance: Callable[[int, int, int, int, int], None]


@cache
def scheduler() -> Scheduler:
    def function(name: str, integers: int, emit: Callable[[Builder], None]) -> Callable[..., None]:
        signature = ir.FunctionType(ir.VoidType(), [KERNEL_TYPE.as_pointer(), _POINTER, *[_I32] * integers])
        in_c = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int32] * integers)
        return in_c(resident(name, signature, emit))

    return Scheduler(function("run_blocks", 4, _emit_run_blocks), function("advance", 3, _emit_advance))


def _emit_run_blocks(b: Builder) -> None:
    kernel, state, *integers = b.function.args
    first, last, threads, shared_bytes = (Scalar(b, each, S32) for each in integers)

    def waiting(thread: Scalar) -> Scalar:
        return Scalar(b, b.llvm.load(state_field(b.llvm, state, "waiting", thread), typ=_I32), S32)

    def stop_unless_together(thread: Scalar, leader: Scalar) -> None:
        with b.when(waiting(thread).compare("!=", waiting(leader)) & read_fault(b, state).equals(Fault.NONE)):
            b.llvm.store(_I64(int(Fault.DIVERGENT)), state_field(b.llvm, state, "fault"))
            b.llvm.store(thread.resize(S64).ir, state_field(b.llvm, state, "thread"))
        with b.when(read_fault(b, state).compare("!=", Fault.NONE)):
            b.llvm.ret_void()

    def advance_warp(block: Scalar, leader: Scalar, started: Scalar) -> None:
        running = Cell(started)
        with b.repeat() as at_shuffle:
            with b.loop(leader, leader + WARP) as thread:
                handle = state_field(b.llvm, state, "handles", thread, 8)
                with b.when(running.get()):
                    b.call_raw("llvm.coro.resume", ir.VoidType(), b.llvm.load(handle, typ=_POINTER))
                with b.when(~running.get()):
                    b.llvm.store(b.llvm.call(kernel, [state, block.ir, thread.ir]), handle)
                stop_unless_together(thread, leader)
            running.set(b.constant(1, PRED))
            at_shuffle.set(waiting(leader) < 0)

    with b.loop(first, last) as block:
        b.llvm.store(block.resize(S64).ir, state_field(b.llvm, state, "block"))
        shared = b.llvm.load(state_field(b.llvm, state, "shared"), typ=_POINTER)
        b.call_raw("llvm.memset.p0.i32", ir.VoidType(), shared, _I8(POISON), shared_bytes.ir, _I1(0))
        started = Cell(b.constant(0, PRED))
        with b.repeat() as at_barrier:
            with b.loop(b.constant(0), threads, WARP) as leader:
                advance_warp(block, leader, started.get())
                stop_unless_together(leader, b.constant(0))
            started.set(b.constant(1, PRED))
            at_barrier.set(waiting(b.constant(0)) > 0)
    b.llvm.ret_void()


def _emit_advance(b: Builder) -> None:
    """A warp goes on through a shuffle once all its lanes are there, however far apart they were before."""
    kernel, state, *integers = b.function.args
    block, first, last = (Scalar(b, each, S32) for each in integers)
    ready, waiting = (state_field(b.llvm, state, name) for name in ("ready", "waiting"))
    with b.loop(first, last, WARP) as leader:
        together = Cell(b.constant(0, PRED))
        with b.repeat() as at_shuffle:
            everyone = together.get()
            together.set(b.constant(1, PRED))
            with b.loop(leader, leader + WARP) as thread:
                with b.when(everyone | (get(b, ready, thread, U8) > 0)):
                    put(b, ready, thread, b.constant(0, U8))
                    handle = state_field(b.llvm, state, "handles", thread, 8)
                    started = get(b, waiting, thread, S32).compare("!=", 0)
                    with b.when(started):
                        b.call_raw("llvm.coro.resume", ir.VoidType(), b.llvm.load(handle, typ=_POINTER))
                    with b.when(~started):
                        b.llvm.store(b.llvm.call(kernel, [state, block.ir, thread.ir]), handle)
                    with b.when(read_fault(b, state).compare("!=", Fault.NONE)):
                        b.llvm.ret_void()
                site = get(b, waiting, thread, S32)
                together.set(together.get() & (site < 0) & site.equals(get(b, waiting, leader, S32)))
            at_shuffle.set(together.get())
    b.llvm.ret_void()
