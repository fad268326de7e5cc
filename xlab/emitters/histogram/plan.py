"""Plans for the histogram emitter.

Atomics on one line of global memory wait for each other, so a scatter into few *bins* is slow however few
bytes it moves. Here each block has bins of its own, and in several *copies*. With a copy for each lane, no
two lanes of a warp meet at a bank of shared memory. With one for each thread, no atomics are needed at all.
A mapped scatter's bins are those of one item of its batch, and each block works on one item.
"""

import math
from dataclasses import dataclass, replace

from xlab.analysis.affine import Expr, delinearize, variable
from xlab.analysis.indexing import scatter_target
from xlab.analysis.indexing_map import IndexingMap, indexing_map
from xlab.analysis.reducers import simple_opcode
from xlab.cost.accesses import follow, varies_within_vector, vector_width
from xlab.cost.graph import Node, Region
from xlab.cost.hardware import LINE_BYTES, WARP, aligned
from xlab.cost.model import LOADS_IN_FLIGHT, predict_us, resident_blocks
from xlab.cost.work import Traversal, count_work
from xlab.emitters.update.atomics import SPREAD_EVENLY, queueing_us
from xlab.emitters.update.plan import FilledPlan, filled_first
from xlab.gpu.thread import has_atomic
from xlab.hlo import ops
from xlab.hlo.sizes import ceil_div, power_of_two
from xlab.hlo.tuning import NO_TUNING, Tuning
from xlab.hlo.types import F32, ElementType
from xlab.record.plans import Launch

THREADS, REGISTERS = 256, 64
#: The bins are copied for as long as they fit in so many bytes.
COPIES_BYTES = 32 << 10
#: Issue slots to clear one copy of a bin and to read it back, and to update a thread's own copy.
_BIN_SLOTS, _PRIVATE_SLOTS = 10, 10
#: Issue slots for an update by one atomic instruction, and by a loop of compare-and-swap.
#: `tuning/constants.py` measures them.
_ATOMIC_SLOTS, _SWAPPING_SLOTS = 3, 20
#: How many lanes meet at the busiest bank if all pick theirs at random.
_BANK_CONFLICTS = 3.5


@dataclass(frozen=True, slots=True, kw_only=True)
class HistogramPlan(FilledPlan):
    """`parts` blocks share the updates of each item of the batch, whose axes are the first `batch_rank`."""

    item: Expr
    update: Expr
    index: IndexingMap
    batch_rank: int
    bins: int
    bin_type: ElementType
    copies: int
    parts: int
    steps: int


def plan_histogram(region: Region, scatter: Node, tuning: Tuning) -> HistogramPlan | None:
    op, graph, target = scatter.op, region.graph, region.target
    assert isinstance(op, ops.Scatter)
    opcode = simple_opcode(graph.computations[op.to_apply])
    if op.unique_indices or len(scatter.leaves) > 1 or not opcode:
        return None
    indices, updates = (graph[id] for id in scatter.operands[1:])
    type, batch_rank = scatter.leaves[0].element_type, _batch_rank(op)
    bin_type = F32 if type.is_narrow_float else type
    items, bins = math.prod(scatter.sizes[:batch_rank]), math.prod(scatter.sizes[batch_rank:])
    count, size = updates.elements // items, bins * bin_type.bytes
    if aligned(size) > target.shared_bytes_per_block or count < 2 * bins:
        return None

    item, update = variable("item", items), variable("update", count)
    index = indexing_map(
        (), (*delinearize(item, updates.sizes[:batch_rank]), *delinearize(update, updates.sizes[batch_rank:]))
    )
    _, starts = scatter_target(graph.computation, scatter.instruction, index.results)
    at = follow(region, [(updates, index), *((indices, indexing_map((), each.index)) for each in starts)])
    vector = math.gcd(vector_width(region, updates.elements), count, 8)
    steps = tuning.steps or LOADS_IN_FLIGHT * (2 if vector == 1 else 1) // (2 if vector == 8 else 1)

    # Bins that leave room for only a block or two need more threads in it, to keep the bus busy.
    threads = tuning.threads or THREADS * min(power_of_two(size / COPIES_BYTES), 4)
    threads = min(threads, max(power_of_two(count / (vector * steps)), WARP))
    is_atomic, fitting = has_atomic(opcode, bin_type), max(power_of_two(COPIES_BYTES // size + 1) // 2, 1)
    copies = threads if fitting >= threads and not is_atomic else min(fitting, WARP)
    copies = min(copies, power_of_two(count / bins))
    shared, trips = aligned(copies * size), ceil_div(count, vector * steps * threads)
    resident = resident_blocks(threads, shared, REGISTERS, target)
    resident = min(tuning.resident or resident, resident)
    # A block takes enough updates to be worth clearing its bins for.
    parts = max(min(target.multiprocessors * resident // items, trips, count // (copies * bins)), 1)
    launch = Launch("histogram", items * parts, threads, shared, resident)

    def evaluations(each: IndexingMap) -> float:
        return updates.elements / (1 if varies_within_vector(each, update, vector) else vector)

    traversal = Traversal(evaluations, lambda _: ((update, WARP * vector),), vector)
    slots: float = _PRIVATE_SLOTS if copies == threads else _ATOMIC_SLOTS if is_atomic else _SWAPPING_SLOTS
    slots *= 1 + (_BANK_CONFLICTS - 1) / 2 * max(1 - copies / WARP, 0)
    own = updates.elements * slots + launch.blocks * copies * bins * _BIN_SLOTS
    work = count_work(region, at, traversal, {scatter.id: own})
    work = replace(work, serial_steps=work.serial_steps * ceil_div(trips, parts) + 2 + copies // WARP)
    lines = ceil_div(scatter.leaves[0].bytes, LINE_BYTES)
    flushing = queueing_us(parts * lines, lines, opcode, type, target)
    plan = HistogramPlan(
        emitter="histogram",
        space=(("updates", updates.elements), ("bins", bins), ("copies", copies)),
        launches=(launch,),
        work=work,
        predicted_us=predict_us(launch, work, target, REGISTERS) + flushing,
        assumes=SPREAD_EVENLY if copies < threads and (copies < WARP or not is_atomic) else "",
        vector=vector,
        registers=REGISTERS,
        heroes=(scatter.id,),
        fill=None,
        item=item,
        update=update,
        index=index,
        batch_rank=batch_rank,
        bins=bins,
        bin_type=bin_type,
        copies=copies,
        parts=parts,
        steps=steps,
    )
    return filled_first(plan, region, scatter, NO_TUNING)


def _batch_rank(op: ops.Scatter) -> int:
    """How many of the leading axes are the same batch in the array and in the updates."""
    paired = dict(zip(op.input_batching_dims, op.scatter_indices_batching_dims, strict=True))
    rank = 0
    while paired.get(rank) == rank < op.index_vector_dim and rank not in op.update_window_dims:
        rank += 1
    return rank
