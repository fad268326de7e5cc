"""Producers and consumers that pass stages through mbarriers, and the faults found in them."""

import numpy as np
import pytest

from tests.gpu.by_hand import assemble, on_both, run, to_ptx
from tests.gpu.operands import counting, factors, map_of, store_sums
from xlab.gpu.hopper_thread import Mbarrier, SharedOperand
from xlab.gpu.simulator.races import SimulatedFault
from xlab.hlo.types import BF16, F32
from xlab.record.plans import Launch

STAGES, STEPS, DEPTH = 2, 5, 64


def product(columns=32, cluster=1, fault=None):
    """One warp group loads, and two multiply 64 rows each, with one step's wgmma in flight during the next.

    In a cluster, each block loads its share of the right operand for all of them.
    """
    a, b, expected = factors((BF16, BF16), 128 * 2, columns, STEPS * DEPTH)
    share = columns // cluster
    maps = map_of(a, (128, DEPTH), swizzle=128), map_of(b, (share, DEPTH), 1, swizzle=128)
    stage_bytes = (128 + columns) * DEPTH * 2

    def body(t, x, y, out):
        zero, group = t.constant(0), t.warp_id() // 4
        lefts, rights = (
            t.shared(*each, BF16, STAGES * n * DEPTH) for *each, n in (("a", 128), ("b", columns))
        )
        full, empty = t.mbarriers("full", STAGES), t.mbarriers("empty", STAGES)
        meet = t.cluster_barrier if cluster > 1 else t.barrier
        with t.when(t.thread_id.equals(0)), t.loop(zero, STAGES) as stage:
            t.init_mbarrier(Mbarrier(full, stage), 1)
            t.init_mbarrier(Mbarrier(empty, stage), 2 * cluster)
            t.fence_mbarrier_init()
        if fault != "no barrier after init":
            meet()

        def release(step):
            with t.when(t.thread_id % 128 < cluster):
                if cluster > 1:
                    t.arrive_in_block(Mbarrier(empty, step % STAGES), t.thread_id % 128)
                else:
                    t.arrive(Mbarrier(empty, step % STAGES))

        def produce():
            t.set_registers(48 if fault == "too many registers" else 40)
            with t.when(t.thread_id.equals(0)), t.loop(zero, STEPS) as step:
                stage = step % STAGES
                if fault != "no wait for an empty stage":
                    t.await_phase(Mbarrier(empty, stage), step // STAGES + (fault != "wrong parity"))
                arrived = Mbarrier(full, stage)
                t.arrive(arrived, stage_bytes + 16 * (fault == "too many bytes"))
                t.load_box(maps[0], [t.block_id * 128, step * DEPTH], lefts, stage * 128 * DEPTH, arrived)
                first = t.cluster_rank() * share
                place = (stage * columns + first) * DEPTH
                t.load_box(maps[1], [first, step * DEPTH], rights, place, arrived, multicast=cluster > 1)

        def consume():
            t.set_registers(232)
            sums = t.accumulators(F32, columns)
            with t.loop(zero, STEPS) as step:
                stage = step % STAGES
                if fault != "no wait for a full stage":
                    t.await_phase(Mbarrier(full, stage), step // STAGES)
                left = SharedOperand(lefts, (stage * 2 + group - 1) * 64 * DEPTH)
                right = SharedOperand(rights, stage * columns * DEPTH)
                t.wgmma_fence()
                for term in range(0, DEPTH, 16):
                    t.wgmma(sums, left.advanced(term), right.advanced(term), None if term else step > 0)
                t.wgmma_commit()
                t.wgmma_wait(1)
                with t.when(None if fault == "released in flight" else step > 0):
                    release(step if fault == "released in flight" else step - 1)
            t.wgmma_wait(0)
            store_sums(
                t, out, sums.get(range(sums.count)), columns, (t.block_id * 2 + group - 1) * 64 * columns
            )

        with t.llvm.if_else(group.equals(0).ir) as (producer, consumers):
            with producer:
                produce()
            with consumers:
                consume()
        if cluster > 1 and fault != "no barrier at the end":
            meet()

    launch = Launch("product", 2, 384, STAGES * stage_bytes + 32, 1, maps, cluster)
    return expected, (body, launch, [a, b, np.zeros_like(expected)])


@on_both
@pytest.mark.parametrize("cluster", [1, 2])
def test_a_pipelined_product(on, cluster):
    expected, kernel = product(cluster=cluster)
    np.testing.assert_array_equal(run(*kernel, on), expected)


@pytest.mark.ptxas
@pytest.mark.parametrize("cluster", [1, 2])
def test_the_widest_pipelined_product_keeps_its_sums_in_registers(cluster):
    ptx = to_ptx(*product(256, cluster)[1])
    report = assemble(ptx)
    assert "Used 168 registers" in report and "0 bytes stack frame" in report
    assert (".reqnctapercluster 2" in ptx) == (cluster == 2)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            "no wait for a full stage",
            r"warps 4 to 7 of block 0 started a wgmma .* without waiting on the mbarrier",
        ),
        ("no wait for an empty stage", "reused too early"),
        (
            "released in flight",
            r"load into shared memory \(a\) while a wgmma .* of warp 4 .* reused too early",
        ),
        ("no barrier after init", "not initialised, or not before a barrier"),
        (
            "wrong parity",
            r"deadlock:\n  thread 0 of block 0: waiting for phase 0 of mbarrier 0 in .*\(empty\), "
            r"which has had 0 of 2 arrivals\n  warps 4 to 7 of block 0: waiting for phase 0 .*\(full\)",
        ),
        ("too many bytes", "(?s)deadlock:.* 1 of 1 arrivals and 16 bytes fewer than were announced"),
        ("too many registers", "(?s)deadlock:.*warps 8 to 11 of block 0: waiting for 64 more registers"),
    ],
)
def test_a_fault_in_a_pipeline_is_reported(fault, message):
    with pytest.raises(SimulatedFault, match=message):
        run(*product(8, fault=fault)[1])


def test_a_block_that_ends_while_its_peer_can_reach_it_is_reported():
    with pytest.raises(SimulatedFault, match="ended without waiting for another block's arrival"):
        run(*product(16, 2, "no barrier at the end")[1])


def relay(fault=None):
    """Warp 0 copies with `copy_async`, warp 1 reverses, and warp 2 stores, a named barrier later."""
    array = counting((128,), np.uint32)

    def body(t, x, y):
        zero, warp, lane = t.constant(0), t.warp_id(), t.thread_id % 32
        first, second = t.shared("first", x.type, 128), t.shared("second", x.type, 128)
        full = Mbarrier(t.mbarriers("full", 1), zero)
        with t.when(t.thread_id.equals(0)):
            t.init_mbarrier(full, 32)
        t.barrier()
        with t.when(warp.equals(0)):
            t.copy_async(first, lane * 4, x, lane * 4, 4, None)
            t.arrive_after_copies(full)
        with t.when(warp.equals(1)):
            if fault != "no wait":
                t.await_phase(full, zero)
            t.store(second, lane * 4, t.load(first, (lane ^ 31) * 4, 4)[::-1])
            with t.when(lane < 16 if fault == "half a warp" else None):
                t.named_barrier(3, 64, wait=False)
        with t.when(warp.equals(2)):
            t.named_barrier(warp + 1, 64)
            t.store(y, lane * 4, t.load(second, lane * 4, 4))
        if fault == "no wait":
            t.barrier()

    return array[::-1], (body, Launch("relay", 1, 96, 1040), [array, array * 0])


@on_both
def test_warps_pass_data_on_through_an_mbarrier_and_a_named_barrier(on):
    expected, kernel = relay()
    np.testing.assert_array_equal(run(*kernel, on), expected)


@pytest.mark.ptxas
def test_the_relay_assembles():
    assemble(to_ptx(*relay()[1]))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no wait", "thread 32 of block 0 used byte 496 of shared memory without waiting on the mbarrier"),
        (
            "half a warp",
            "warp 2 of block 0: waiting for barrier 3, which 32 of 64 threads have reached\n"
            "  threads 32 to 47 of block 0: waiting at a named barrier for the rest of the warp",
        ),
    ],
)
def test_a_fault_in_the_relay_is_reported(fault, message):
    with pytest.raises(SimulatedFault, match=message):
        run(*relay(fault)[1])
