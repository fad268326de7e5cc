"""Cells, which hold a variable from one basic block to the next, and the IR that a kernel is written as."""

import numpy as np

from tests.gpu.by_hand import on_both, run
from xlab.cost.targets import TARGETS
from xlab.gpu.builder import Cell
from xlab.gpu.nvptx import thread as nvptx
from xlab.gpu.nvptx.hopper import GpuHopperThread
from xlab.hlo.types import F32, S32
from xlab.record.plans import Launch

LAUNCH = Launch("cells", 1, 32)


def written(body):
    module = nvptx.new_module(target := TARGETS["h100"])
    thread = GpuHopperThread(module, "kernel", LAUNCH, ["out"], strict=True, target=target)
    body(thread, thread.buffer(0, S32, 32))
    thread.finish()
    return str(module)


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
