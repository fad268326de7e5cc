"""A loop's *column inputs*, of which each step reads one number for each column.

A gradient's loop along the queries has several: their maxima, their sums and so on. Threads that read them
from memory wait for the L2 cache at every step, so where it can the copy engine brings them steps ahead.
"""

from xlab.analysis.affine import as_expr
from xlab.cost.accesses import Placed
from xlab.cost.hardware import LINE_BYTES, REGISTER_BYTES
from xlab.emitters.chain.plan import Array, Chain
from xlab.emitters.chain.schedule import ChainSchedule
from xlab.tiles.tensors import Tensor, as_tensor


def staged_columns(chain: Chain, schedule: ChainSchedule) -> dict[Placed, Array]:
    """Those that the copy engine fetches. Each stage of their rings must start at a whole line."""
    space, found = chain.space, {}
    for at in chain.column_inputs if schedule.specialized and len(chain.loops) == 1 else ():
        node = space.graph[at.id]
        type = node.leaves[0].element_type
        boxed = as_tensor(node.id, node.sizes, at.index, as_expr(space.variable("n")))
        if (
            not boxed
            or any(boxed.runs)
            or type.bytes > REGISTER_BYTES
            or schedule.n * type.bytes % LINE_BYTES
        ):
            continue
        assert isinstance(boxed.tensor, Tensor)
        if not boxed.tensor.vector_map(0, type.bytes, schedule.n).problem():
            found[at] = Array(at, type, ("n",), 1, boxed)
    return found
