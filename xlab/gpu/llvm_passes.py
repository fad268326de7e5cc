"""Running LLVM's passes without leaking them."""

from llvmlite import binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager


def run_once(manager: llvm.ModulePassManager, module: llvm.ModuleRef, builder: llvm.PassBuilder) -> None:
    """Run the manager's passes, and free it. After a large kernel it holds a megabyte."""
    try:
        manager.run(module, builder)
    finally:
        NewPassManager._dispose(manager)  # llvmlite 0.50's `close` finds another base's, which does nothing.
        manager.detach()
