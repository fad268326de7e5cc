"""The batch emitter: a block's number picks one of several kernels, whose own emitter writes that branch.

    if block < 4:           the first kernel, as its block number `block`
    if 4 <= block < 10:     the second, as its block number `block - 4`

All threads of a block take the same branch, so a branch may hold barriers. The kernels' finishing
launches are a second such batch, and each kernel has its own piece of the scratch.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from xlab.cost.hardware import aligned
from xlab.emitters.batch.plan import BatchPlan
from xlab.gpu.elemental import Elements
from xlab.gpu.launches import Open
from xlab.record.plans import Launch


def emit_batch(open: Open, plan: BatchPlan) -> None:
    with ExitStack() as opened:
        codes = [opened.enter_context(open(each)) for each in plan.launches]
        blocks, firsts, scratch = [each.thread.block_id for each in codes], [0] * len(codes), 0

        @contextmanager
        def open_part(launch: Launch) -> Iterator[Elements]:
            number = part.launches.index(launch)
            code, block, first = codes[number], blocks[number], firsts[number]
            with code.when((block >= first) & (block < first + launch.blocks)):
                code.thread.act_as(launch, block - first, scratch)
                yield code
            firsts[number] += launch.blocks

        for emitter, part in zip(plan.emitters, plan.parts, strict=True):
            assert emitter.emit is not None
            emitter.emit(open_part, part)
            scratch += aligned(part.scratch_bytes)
