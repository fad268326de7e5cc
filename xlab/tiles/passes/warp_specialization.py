"""Give loading and multiplying to different warps, which meet only at a ring of stages in shared memory.

    with role("producer", ...):                      with role("consumer", ...):
        for step in range(64):                           for step in range(64):
            wait(empty[step - 4])                            wait(full[step])
            arrive(full[step], expect_bytes=49152)           sums = dot(a_tiles[step], b_tiles[step], ...)
            tensor_load(a_tiles[step], ..., full[step])      await_dots(pending=1)
            tensor_load(b_tiles[step], ..., full[step])      arrive(empty[step - 1])

One thread of the *producer* drives the copy engine, and runs as far ahead as the ring allows, on into the
block's next tile. Each stage has two mbarriers: `full` completes when its bytes have landed, and `empty` when
every warp of the *consumer* is done with it. The producer needs few registers, and hands the rest over.

The consumer leaves a product in flight while it starts the next, so the tensor cores never stand idle. It
cannot if the next product overwrites registers that this one uses.

The epilogue's side inputs have a ring and mbarriers of their own, and the producer asks for what fits in
it between a tile's steps. The blocks end their tiles together, so asking then would swamp the memory.

In a *cluster*, neighbouring blocks need the same tile of one operand. Each fetches a share and *multicasts*
it, which spares the L2 cache. A stage is then empty only once all the cluster's consumers have let it go. A
block must not end while such an arrival is on its way to it, so the producer waits for its last stages too.

CUTLASS's counterpart is its warp-specialised main loop for sm_90.
"""

from collections.abc import Container
from dataclasses import replace

from xlab.analysis.affine import Expr, Variable, as_expr
from xlab.analysis.indexing_map import Constraint
from xlab.cost.hardware import WARP
from xlab.tiles import ops
from xlab.tiles.passes.handover import Handover
from xlab.tiles.passes.main_loop import MainLoop, dot_of
from xlab.tiles.program import Declaration, Kernel
from xlab.tiles.schedule import GROUP_WARPS, Schedule, role_registers

#: More steps than a block takes in minutes.
MAX_STEPS = 2**30


def specialize_warps(kernel: Kernel, schedule: Schedule) -> list[Kernel]:
    if not schedule.specialized or not (dot := dot_of(kernel)):
        return [kernel]
    main, stages, clustered = MainLoop.of(kernel), schedule.stages, schedule.cluster > 1
    body, warps = main.loop.body, schedule.multiplying_threads // WARP
    first, opening, counting = main.round * schedule.steps, ops.Ops(), ops.Ops()
    if main.loop.stop:  # Each role counts the steps that it has taken.
        taken = Variable("taken", 0, MAX_STEPS)
        first, opening = as_expr(taken), (ops.Let(taken, ops.ZERO),)
        counting = (ops.Let(taken, first + main.steps),)
    position, operands, sides = (
        first + main.step,
        Handover("", stages),
        Handover("side_", schedule.side_stages),
    )

    shared = [x for x in _fetched(body) if clustered and schedule.leading not in kernel.shared(x).tile.sizes]
    producing = _filling(kernel, body, operands, position, multicast=shared)
    new = _rings(kernel, body, operands, warps * schedule.cluster)
    fetching, epilogue = ops.Ops(), main.after
    if sides.stages:
        fetching, epilogue = _side_inputs(kernel, main, sides)
        new |= _rings(kernel, main.after, sides, warps)
    early, late = _spread(fetching, main, schedule)

    def release(position: Expr) -> ops.Arrive:
        return ops.Arrive(operands.empty(position), everywhere=clustered)

    full = operands.full(position)
    loaded = max(n for n, op in enumerate(body, 1) if isinstance(op, ops.Write))
    using = ops.transform(body[loaded:], ops.Slot, lambda x: replace(x, position=position))
    done = using.index(ops.AwaitDots(0))
    if isinstance(dot.left, ops.Slot) and dot.accumulator:
        previous = ops.When((Constraint(main.step, 1, main.step.high),), (release(position - 1),))
        inside = (ops.Wait(full), *using[:done], ops.AwaitDots(1), *[previous] * (main.step.high > 0))
        after = (
            ops.AwaitDots(0),
            *main.when_there_is(ops.ZERO, release(first + main.steps - 1)),
            *epilogue,
        )
    else:
        inside, after = (
            (ops.Wait(full), *using[: done + 1], release(position), *using[done + 1 :]),
            epilogue,
        )

    few, many = role_registers(schedule) or (None, None)
    placing = [op for op in main.before if isinstance(op, ops.Let)]
    start = tail = ops.Ops()
    if clustered:
        end, behind = Variable("end", 0, MAX_STEPS), Variable("behind", 0, stages - 1)
        start, late = (ops.Let(end, ops.ZERO),), (*late, ops.Let(end, first + main.steps))
        tail = (ops.For(behind, (ops.Wait(operands.empty(as_expr(end) - as_expr(behind) - 1)),)),)
    producer = (*opening, *start, *main.rebuilt(placing, (*producing, *early), (*late, *counting)), *tail)
    consumer = (*opening, *main.rebuilt(main.before, inside, (*after, *counting)), *main.last)
    roles = (
        ops.Role("producer", warps * schedule.consumers, GROUP_WARPS, producer, few, one_thread=True),
        ops.Role("consumer", 0, warps, consumer, many),
    )
    return [replace(kernel.updated(roles, new), threads=schedule.threads)]


def _fetched(body: ops.Ops) -> dict[ops.Slot, ops.Access]:
    """The stages that are written with a tile just as it was loaded, each with its source."""
    sources = {op.result: op.source for op in ops.walk(body) if isinstance(op, ops.Load)}
    writes = (op for op in ops.walk(body) if isinstance(op, ops.Write))
    return {op.target: sources[op.value] for op in writes if op.value in sources}


def _rings(kernel: Kernel, body: ops.Ops, ring: Handover, warps: int) -> dict[str, Declaration]:
    tiles = {each.ring: replace(kernel.shared(each), stages=ring.stages) for each in _fetched(body)}
    return {**tiles, **ring.mbarriers(warps)}


def _filling(
    kernel: Kernel, body: ops.Ops, ring: Handover, position: Expr, multicast: Container[ops.Slot] = ()
) -> ops.Ops:
    """The producer's part of `body`: the copy engine fills a stage with all that it loads."""
    fetched = _fetched(body)
    loads = (
        ops.TensorLoad(replace(slot, position=position), source, ring.full(position), slot in multicast)
        for slot, source in fetched.items()
    )
    return (*ring.claim(position, sum(kernel.tile_of(each).bytes for each in fetched)), *loads)


def _side_inputs(kernel: Kernel, main: MainLoop, ring: Handover) -> tuple[ops.Ops, ops.Ops]:
    """The producer's part of the epilogue, and the consumer's."""
    chunks = next((op for op in main.after if isinstance(op, ops.For)), None)
    body = chunks.body if chunks else main.after
    position = main.round * chunks.variable.extent + as_expr(chunks.variable) if chunks else main.round
    fetching, fetched = _filling(kernel, body, ring, position), _fetched(body)

    rest = [x for x in body if not isinstance(x, ops.Load) and getattr(x, "target", None) not in fetched]
    done = next(n for n, op in enumerate(rest) if isinstance(op, ops.AwaitStores))
    computing = ops.transform(tuple(rest[:done]), ops.Slot, lambda x: replace(x, position=position))
    using: ops.Ops = (
        ops.Wait(ring.full(position)),
        *computing,
        ops.Arrive(ring.empty(position)),
        *rest[done:],
    )
    if not chunks:
        return fetching, using
    return (replace(chunks, body=fetching),), (replace(chunks, body=using),)


def _spread(fetching: ops.Ops, main: MainLoop, schedule: Schedule) -> tuple[ops.Ops, ops.Ops]:
    """The fetches that go between the steps, and those left for after them.

    The first waits until the producer is a whole ring into its tile, when the last tile's epilogue is over.
    Where consumers take turns, that epilogue may last until this tile's steps end.
    """
    room = schedule.steps - schedule.stages if schedule.consumers == 1 else 0
    if not fetching or not (count := min(schedule.side_stages, max(room, 0))):
        return (), fetching
    chunks = fetching[0] if isinstance(fetching[0], ops.For) else None
    early = []
    for number in range(count if chunks else 1):
        step = schedule.stages + number * room // count
        body = ops.substitute(chunks.body, {chunks.variable: as_expr(number)}) if chunks else fetching
        early.append(ops.When((Constraint(main.step, step, step),), body))
    is_left = chunks and count < chunks.variable.extent
    return tuple(early), (replace(chunks, start=as_expr(count)),) if chunks and is_left else ()
