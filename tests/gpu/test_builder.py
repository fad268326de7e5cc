"""Cells, which hold a variable from one basic block to the next, and the IR that a kernel is written as."""

import subprocess
import sys

import numpy as np
import pytest
from llvmlite.binding.newpassmanagers import NewPassManager

from tests.gpu.by_hand import on_both, run, to_llvm_ir
from xlab.cost.targets import TARGETS
from xlab.gpu.builder import Cell
from xlab.gpu.nvptx import libdevice
from xlab.gpu.nvptx import thread as nvptx
from xlab.hlo.types import F32
from xlab.record.plans import Launch

LAUNCH = Launch("cells", 1, 32)


def written(body):
    return to_llvm_ir(body, LAUNCH, [np.zeros(32, np.int32)])


@on_both
def test_a_cell_has_its_latest_value_after_loops_branches_and_barriers(on):
    def body(t, out):
        total = Cell(t.thread_id)
        total.set(total.get() + 1)
        with t.loop(t.constant(0), 5) as step:
            total.set(total.get() * 3)
            with t.when((step + t.thread_id) % 2 > 0):
                total.set(total.get() + step)
                total.set(total.get() * 2)
            total.set(total.get() - 1)
            t.barrier()
        t.store(out, t.thread_id, [total.get()])
        total.set(t.constant(0))

    lanes = np.arange(32, dtype=np.int32)
    expected = lanes + 1
    for step in range(5):
        expected = np.where((step + lanes) % 2, (expected * 3 + step) * 2, expected * 3) - 1
    np.testing.assert_array_equal(run(body, LAUNCH, [np.zeros_like(lanes)], on), expected)


def test_a_cell_is_loaded_and_stored_once_in_a_block():
    def body(t, out):
        total = Cell(t.thread_id)
        with t.when(t.thread_id > 3):
            for _ in range(10):
                total.set(total.get() * 3)

    source = written(body)
    assert (source.count("= load "), source.count("  store ")) == (1, 2)


def pinning(count):
    return written(lambda t, out: t.pin([t.constant(n, F32) for n in range(count)]))


def test_the_ir_of_an_instruction_grows_only_as_its_results_do():
    assert len(pinning(128)) < 2.2 * len(pinning(64))


def test_the_optimised_ir_does_not_depend_on_earlier_kernels():
    first, again = (nvptx.compile_ir(pinning(4), TARGETS["h100"]) for _ in range(2))
    assert "%f32x4 = type" in first[0] and again == first


INTERRUPTED = """
import gc, xlab
from llvmlite import binding as llvm

def interrupt(*_):
    raise KeyboardInterrupt

llvm.ModuleRef.link_in = interrupt
text = "ENTRY main { x = f64[8] parameter(0)  ROOT y = f64[8] atan2(x, x) }"
try:
    xlab.compile(xlab.parse(text), xlab.Options(target="h100")).ir("ptx")
except KeyboardInterrupt:
    print("interrupted")
gc.collect()
"""


@pytest.mark.skipif(libdevice._bitcode() is None, reason="needs libdevice")
def test_an_interrupt_while_libdevice_is_linked_frees_nothing_twice():
    done = subprocess.run([sys.executable, "-c", INTERRUPTED], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "interrupted\n"), done.stderr


def test_the_pass_manager_of_each_kernel_is_freed(monkeypatch):
    freed, free = [], NewPassManager._dispose
    monkeypatch.setattr(NewPassManager, "_dispose", lambda manager: freed.append(1) or free(manager))
    nvptx.compile_ir(pinning(4), TARGETS["h100"])
    assert len(freed) == 1
