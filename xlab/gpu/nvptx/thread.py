"""The thread interface for NVIDIA GPUs, and the way from LLVM IR to PTX.

A function that `approximations.py` does not cover comes from libdevice.
"""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from llvmlite import binding as llvm
from llvmlite import ir

from xlab.cost.architectures import ARCHITECTURES
from xlab.cost.hardware import VECTOR_BYTES
from xlab.cost.targets import Target
from xlab.gpu.approximations import SpecialFunction
from xlab.gpu.builder import Lanes, Scalar, register_type
from xlab.gpu.llvm_passes import run_once
from xlab.gpu.nvptx import libdevice
from xlab.gpu.thread import Buffer, Shuffle, Thread
from xlab.hlo.types import BF16, F16, F32, F64, S32, S64, U32, U64, ElementType
from xlab.record.plans import Launch
from xlab.record.tensor_maps import MAP_BYTES

TRIPLE = "nvptx64-nvidia-cuda"
#: `mma.sync` on f8, and `wgmma` on s8 with u8, need a driver for CUDA 12.4.
_NEEDS_PTX_84 = re.compile(r"mma\.sync\S*\.e[45]m|mma_async\S*(s8\.u8|u8\.s8)")
_NEEDS_SM_90A = re.compile(r"wgmma\.|setmaxnreg\.|\.multicast::")
#: LLVM's numbers for the address spaces.
_GLOBAL, _SHARED = 1, 3
_SHUFFLES = {"butterfly": ("bfly", 31), "up": ("up", 0), "index": ("idx", 31)}
#: The suffix of each type's atomic add, and the letter of its registers.
_ATOMIC_ADDS = {
    F32: ("f32", "f"),
    F64: ("f64", "d"),
    S32: ("u32", "r"),
    U32: ("u32", "r"),
    S64: ("u64", "l"),
    U64: ("u64", "l"),
}
_NARROW_ATOMICS_SINCE = {F16: 70, BF16: 90}
_SPECIAL_FUNCTIONS = {
    "div": "div.full",
    "ex2": "ex2.approx.f32",
    "ex2.ftz": "ex2.approx.ftz.f32",
    "rcp.ftz": "rcp.approx.ftz.f",
    "sqrt": "sqrt.approx.f",
    "rsqrt": "rsqrt.approx.f",
}


class GpuThread(Thread):
    math_prefix = libdevice.PREFIX

    def __init__(
        self,
        module: ir.Module,
        symbol: str,
        launch: Launch,
        arguments: Sequence[str],
        strict: bool,
        target: Target,
    ) -> None:
        pointers = [ir.PointerType(addrspace=_GLOBAL)] * len(arguments)
        maps = [ir.PointerType()] * len(launch.tensor_maps)
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), pointers + maps), symbol)
        function.calling_convention = "ptx_kernel"
        # llvmlite only knows the attributes that have no value.
        set.add(function.attributes, f'"nvvm.maxntid"="{launch.threads}"')
        if launch.resident:
            set.add(function.attributes, f'"nvvm.minctasm"="{launch.resident}"')
        if launch.cluster > 1:
            set.add(function.attributes, f'"nvvm.cluster_dim"="{launch.cluster},1,1"')
        for number, parameter in enumerate(function.args[len(arguments) :]):
            parameter.name = f"map{number}"
            set.add(parameter.attributes, f'byval([{MAP_BYTES} x i8]) align 64 "nvvm.grid_constant"')
        for parameter, argument in zip(function.args, arguments, strict=False):
            parameter.name = argument.replace(" ", "")
            parameter.add_attribute("noalias")
            parameter.attributes.align = VECTOR_BYTES  # So LLVM can join the loads of a short serial loop.
        super().__init__(function, launch, arguments, strict)
        self.capability = target.compute_capability
        self.has_tanh = self.capability >= 75
        self.thread_id = self._special("tid", launch.threads)
        self.block_id = self._special("ctaid", launch.blocks)

    def barrier(self) -> None:
        self.call_raw("llvm.nvvm.barrier.cta.sync.aligned.all", ir.VoidType(), self.constant(0).ir)

    def finish(self) -> None:
        self.llvm.ret_void()

    def special_function(self, name: SpecialFunction, *arguments: Scalar) -> Scalar:
        if name == "tanh":
            return self._assembly("tanh.approx.f32 $0, $1;", "=f,f", F32, *arguments)
        return self.call(f"llvm.nvvm.{_SPECIAL_FUNCTIONS[name]}", F32, *arguments)

    def narrow_in_hardware(self, lanes: Lanes, to: ElementType) -> Lanes | None:
        if lanes[0].type is not F32 or to not in (F16, BF16):
            return None
        if self.capability < 80 and to is BF16:
            return None
        if self.capability < 80:
            return [self._assembly("cvt.rn.f16.f32 $0, $1;", "=h,f", F16, x) for x in lanes]
        narrowed = []
        for low, high in zip(lanes[::2], [*lanes[1::2], lanes[-1]], strict=False):
            pair = self._assembly(f"cvt.rn.{to}x2.f32 $0, $1, $2;", "=r,f,f", U32, high, low)
            narrowed += self._halves(pair, to)
        return narrowed[: len(lanes)]

    def widen_in_hardware(self, value: Scalar) -> Scalar | None:
        if value.type is not F16:
            return None
        return Scalar(self, self.llvm.fpext(self.llvm.bitcast(value.ir, ir.HalfType()), ir.FloatType()), F32)

    def atomic_add(self, buffer: Buffer, offset: Scalar, lanes: Lanes) -> bool:
        narrow = self.capability >= _NARROW_ATOMICS_SINCE.get(buffer.type, math.inf)
        if not narrow and (buffer.type not in _ATOMIC_ADDS or (self.strict and buffer.type is F32)):
            return False  # The f32 instruction flushes subnormals.
        suffix, register = (f"noftz.{buffer.type}", "h") if narrow else _ATOMIC_ADDS[buffer.type]
        width = min(len(lanes), VECTOR_BYTES // buffer.type.bytes) if self.capability >= 90 else 1
        width = width if narrow or buffer.type is F32 else 1
        values = ", ".join(f"${n + 1}" for n in range(width))
        if width > 1:
            *modifiers, type = suffix.split(".")
            suffix, values = ".".join([*modifiers, f"v{width}", type]), f"{{{values}}}"
        for first in range(0, len(lanes), width):
            operands = [
                self._address(buffer, offset + first, width),
                *(x.ir for x in lanes[first : first + width]),
            ]
            signature = ir.FunctionType(ir.VoidType(), [each.type for each in operands])
            constraints = ",".join(["l", *register * width])
            self.llvm.asm(signature, f"red.global.add.{suffix} [$0], {values};", constraints, operands, True)
        return True

    def matching_lanes(self, value: Scalar, bits: int) -> Scalar:
        """By a vote on each bit, since `match.any` takes a turn for each distinct value.

        LLVM would test each bit twice, once for the vote and once to invert it, so this is assembly.
        """
        votes = (
            f"and.b32 t, $1, {1 << bit}; setp.ne.u32 p, t, 0; vote.sync.ballot.b32 t, p, -1; "
            "@!p not.b32 t, t; and.b32 $0, $0, t;"
            for bit in range(bits)
        )
        text = " ".join(["{ .reg .pred p; .reg .b32 t; mov.b32 $0, -1;", *votes, "}"])
        signature = ir.FunctionType(register_type(U32), [register_type(U32)])
        call = self.llvm.asm(signature, text, "=&r,r", [value.resize(U32).ir], True)
        call.attributes.add("convergent")
        return Scalar(self, call, U32)

    def prefetch(self, buffer: Buffer, offset: Scalar) -> None:
        address = self._address(buffer, offset, 1)
        if self.capability >= 90:
            self.call_raw("llvm.nvvm.prefetch.global.L2", ir.VoidType(), address)
        else:  # Every card has the instruction, but LLVM ends the process if asked for it before sm_90.
            signature = ir.FunctionType(ir.VoidType(), [address.type])
            self.llvm.asm(signature, "prefetch.global.L2 [$0];", "l", [address], True)

    def _load_vector(self, buffer: Buffer, address: ir.Value, type: ir.Type, count: int) -> ir.Value:
        """Streamed lines are the first that the caches give up. LLVM has no way to say so."""
        if not buffer.is_streamed or count * buffer.type.bytes != VECTOR_BYTES:
            return super()._load_vector(buffer, address, type, count)
        word = register_type(U32)
        signature = ir.FunctionType(ir.LiteralStructType([word] * 4), [address.type])
        text = "ld.global.cs.nc.v4.b32 {$0, $1, $2, $3}, [$4];"
        call = self.llvm.asm(signature, text, "=r,=r,=r,=r,l", [address], False)
        call.attributes.add("readnone")
        call.attributes.add("nounwind")
        words = ir.Constant(ir.VectorType(word, 4), ir.Undefined)
        for n in range(4):
            words = self.llvm.insert_element(words, self.llvm.extract_value(call, n), self.constant(n).ir)
        return self.llvm.bitcast(words, type)

    def _special(self, register: str, count: int) -> Scalar:
        """A thread's or block's number. Its range lets LLVM drop checks and narrow arithmetic."""
        value = self.call(f"llvm.nvvm.read.ptx.sreg.{register}.x", S32)
        value.ir.set_metadata(
            "range", self.function.module.add_metadata([self.constant(n).ir for n in (0, count)])
        )
        return value

    def _assembly(self, text: str, constraints: str, result: ElementType, *operands: Scalar) -> Scalar:
        signature = ir.FunctionType(register_type(result), [each.ir.type for each in operands])
        call = self.llvm.asm(signature, text, constraints, [each.ir for each in operands], False)
        call.attributes.add("readnone")
        call.attributes.add("nounwind")
        return Scalar(self, call, result)

    def _halves(self, word: Scalar, type: ElementType) -> Lanes:
        """The two 16-bit values in a word, the low one first."""
        pair = self.llvm.bitcast(word.ir, ir.VectorType(register_type(type), 2))
        return [Scalar(self, self.llvm.extract_element(pair, self.constant(n).ir), type) for n in (0, 1)]

    def _argument(self, number: int) -> ir.Value:
        return self.function.args[number]

    def _shared_memory(self) -> ir.Value:
        module = self.function.module
        if "shared" not in module.globals:
            memory = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), 0), "shared", _SHARED)
            memory.align, memory.type = VECTOR_BYTES, ir.PointerType(addrspace=_SHARED)
        return module.globals["shared"]

    def _shuffle_word(self, word: Scalar, kind: Shuffle, amount: Scalar) -> Scalar:
        mode, last_lane = _SHUFFLES[kind]
        everyone, bound = self.constant(-1), self.constant(last_lane)
        return self.call(f"llvm.nvvm.shfl.sync.{mode}.i32", U32, everyone, word, amount, bound)


def new_module(target: Target) -> ir.Module:
    module = ir.Module("xlab", ir.Context())
    module.triple, module.data_layout = TRIPLE, str(_machine(target.compute_capability).target_data)
    return module


def compile_ir(source: str, target: Target) -> tuple[str, str]:
    """The optimised IR, and the PTX."""
    with _own_context() as context, llvm.parse_assembly(source, context) as module:
        libdevice.link(module, context)
        module.verify()
        _optimize(module, target)
        return str(module), _to_ptx(module, target)


@contextmanager
def _own_context() -> Iterator[llvm.ContextRef]:
    """In a shared context, a struct's name would depend on the kernels that came before."""
    with llvm.create_context() as context:
        try:
            yield context
        except BaseException:
            context.detach()  # The traceback may hold one of its modules, which would be freed twice.
            raise


def _optimize(module: llvm.ModuleRef, target: Target) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # The emitters have already chosen how to unroll and vectorise.
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    passes = llvm.create_pass_builder(_machine(target.compute_capability), options)
    run_once(passes.getModulePassManager(), module, passes)


def _to_ptx(module: llvm.ModuleRef, target: Target) -> str:
    ptx = _machine(target.compute_capability).emit_assembly(module)
    if _NEEDS_PTX_84.search(ptx):
        ptx = re.sub(r"\.version 8\.[0-3]\b", ".version 8.4", ptx, count=1)
    # Only a kernel that needs Hopper's own instructions is tied to that one architecture.
    return ptx.replace(".target sm_90", ".target sm_90a", 1) if _NEEDS_SM_90A.search(ptx) else ptx


@cache
def _machine(capability: int) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(TRIPLE)
    version = ARCHITECTURES[capability].ptx_version
    return target.create_target_machine(cpu=f"sm_{capability}", features=f"+ptx{version}", opt=2)
