"""Let two consumers take turns at a block's tiles, so that one multiplies while the other is in its epilogue.

    with role("consumer", ...):                    with role("consumer", ..., instances=2):
        for work in range(block, 512, 132):            for work in range(block + instance * 132, 512, 264):
                                                           wait(multiplied[work // 132 - 1])
            for step in range(16): ...      ->             for step in range(16): ...
                                                           arrive(multiplied[work // 132])
                                                           wait(stored[work // 132 - 1])
            ... the epilogue ...                           ... the epilogue ...
                                                           arrive(stored[work // 132])

Warp groups that share a tile reach its end together, and the tensor cores stand idle until the results have
left. Here each has a tile of its own. That hides an epilogue of up to a main loop's length, but a tile is
half as large, so more operands are fetched for the same flops.

The producer is as it was. The rings are shared, and two more mbarriers keep their users in order: a consumer
starts its steps when the other has started its last, and its epilogue when the other's results have left.
The two run one copy of the code, since two copies of a long epilogue would overflow the instruction cache.

CUTLASS's counterpart is its ping-pong kernel for sm_90.
"""

from dataclasses import replace

from xlab.analysis.affine import as_expr
from xlab.tiles import ops
from xlab.tiles.passes.main_loop import MainLoop, dot_of
from xlab.tiles.program import Kernel, Mbarriers
from xlab.tiles.schedule import Schedule


def alternate_consumers(kernel: Kernel, schedule: Schedule) -> list[Kernel]:
    if schedule.consumers == 1 or not dot_of(kernel):
        return [kernel]
    producer, consumer = (op for op in kernel.body if isinstance(op, ops.Role))
    main, count = MainLoop.of(replace(kernel, body=consumer.body)), schedule.consumers
    assert main.outer

    def await_turn(ring: str) -> ops.Op:
        return ops.Wait(ops.Slot(ring, main.round - 1))

    def pass_turn(ring: str) -> ops.Op:
        return ops.Arrive(ops.Slot(ring, main.round))

    start = next(n for n, op in enumerate(main.after) if not isinstance(op, ops.AwaitDots | ops.Arrive))
    ending, epilogue = main.after[:start], main.after[start:]
    if schedule.epilogue == "shared":
        # Every thread has waited for its turn, but compute-sanitizer reports the stores that stage the
        # results as a race unless a barrier follows the wait. The copy engine's epilogue starts with one.
        epilogue = (ops.Barrier(), *epilogue)
    if schedule.epilogue != "registers":
        # One lane passes the turn for its warp. It waits for the others' reads of the staged results, and for
        # the one thread that can await the engine's.
        epilogue = (await_turn("stored"), *epilogue, *main.last, ops.Barrier(), pass_turn("stored"))
    tile = (*main.before, await_turn("multiplied"), main.loop, pass_turn("multiplied"), *ending, *epilogue)

    consumer, first, stride = replace(consumer, instances=count), main.outer.start, main.outer.step
    own = replace(
        main.outer, start=first + as_expr(consumer.instance) * stride, step=count * stride, body=tile
    )
    turns = {op.mbarrier.ring for op in tile if isinstance(op, ops.Wait)} - kernel.declared.keys()
    new = dict.fromkeys(sorted(turns), Mbarriers(count, consumer.warps))
    return [kernel.updated((producer, replace(consumer, body=(own,))), new)]
