"""Machine code for the host.

A kernel is long, and spends most of its run in a few short helpers, such as the check of an address. So it is
compiled without optimisation, which would take longer than most runs. The helpers and the scheduler are
optimised, and compiled once for the whole process.
"""

from collections.abc import Callable

from llvmlite import binding as llvm
from llvmlite import ir

from xlab.gpu.builder import Builder
from xlab.gpu.llvm_passes import run_once

#: The functions that are compiled once, by name. Kernels hold their addresses, so none is ever dropped.
_RESIDENT: dict[str, llvm.ExecutionEngine] = {}


def new_module() -> ir.Module:
    module = ir.Module("xlab")
    module.triple = llvm.get_process_triple()
    return module


def load(module: ir.Module, level: int = 0) -> llvm.ExecutionEngine:
    """Machine code for `module`, at a level of optimisation. It lives as long as the engine."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(module.triple).create_target_machine(opt=level, jit=True)
    module.data_layout = str(machine.target_data)
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=level))
    before, after = llvm.create_new_module_pass_manager(), llvm.create_new_module_pass_manager()
    before.add_strip_symbols_pass()  # Splitting a coroutine copies it three times, with every value's name.
    after.add_simplify_cfg_pass()  # It leaves switches that are decided, yet slow to generate code for.
    for each in (before, passes.getModulePassManager(), after):
        run_once(each, parsed, passes)
    engine = llvm.create_mcjit_compiler(parsed, machine)
    engine.finalize_object()
    return engine


def resident(name: str, signature: ir.FunctionType, emit: Callable[[Builder], None]) -> int:
    """The address of the function of this name. `emit` writes it, the first time that it is asked for."""
    if name not in _RESIDENT:
        emit(Builder(ir.Function(module := new_module(), signature, name)))
        _RESIDENT.setdefault(name, load(module, level=1))  # Another thread may have been quicker.
    return _RESIDENT[name].get_function_address(name)


def call_resident(
    b: Builder, name: str, result: ir.Type, emit: Callable[[Builder], None], *arguments: ir.Value
) -> ir.Value:
    signature = ir.FunctionType(result, [each.type for each in arguments])
    address = ir.Constant(ir.IntType(64), resident(name, signature, emit))
    return b.llvm.call(b.llvm.inttoptr(address, signature.as_pointer()), arguments)
