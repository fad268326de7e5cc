"""NVIDIA's math library, libdevice, linked in one function at a time.

The whole library is slow to link and optimise, so each function is cut out of it once and kept.
"""

import hashlib
from functools import cache
from pathlib import Path

from llvmlite import binding as llvm

from xlab.gpu.llvm_passes import run_once

PREFIX = "__nv_"


def link(module: llvm.ModuleRef, context: llvm.ContextRef) -> None:
    """Define the libdevice functions that `module` calls.

    Where the library is not installed, as on a Mac, they stay external: the PTX can be read but not run.
    """
    wanted = [each.name for each in module.functions if each.is_declaration and each.name.startswith(PREFIX)]
    if not wanted or (bitcode := _bitcode()) is None:
        return
    for name in wanted:
        library = llvm.parse_bitcode(_cut_out(bitcode, name), context)
        library.triple, library.data_layout = module.triple, module.data_layout
        module.link_in(library)
        module.get_function(name).linkage = "internal"


@cache
def fingerprint() -> str:
    """Differs between releases of the library, and where there is none."""
    return hashlib.sha256(_bitcode() or b"").hexdigest()


@cache
def _cut_out(bitcode: bytes, name: str) -> bytes:
    library = llvm.parse_bitcode(bitcode)
    for each in (*library.functions, *library.global_variables):
        if not each.is_declaration:
            each.linkage = "external" if each.name == name else "internal"
    machine = llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine()
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    run_once(passes, library, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return library.as_bitcode()


@cache
def _bitcode() -> bytes | None:
    try:
        from cuda.pathfinder import find_bitcode_lib

        return Path(find_bitcode_lib("device")).read_bytes()
    except (ImportError, RuntimeError):
        return None
