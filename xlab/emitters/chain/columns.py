"""A loop's *column inputs*, of which each step reads one number for each column.

A gradient's loop along the queries has several: their maxima, their sums and so on. Threads that read them
from memory wait for the L2 cache at every step, so where it can the copy engine brings them steps ahead.
"""

from xlab.cost.accesses import Placed
from xlab.cost.hardware import LINE_BYTES
from xlab.emitters.chain.plan import Array, Chain
from xlab.emitters.chain.schedule import ChainSchedule
from xlab.tiles.tensors import Tensor


def staged_columns(chain: Chain, schedule: ChainSchedule) -> dict[Placed, Array]:
    """Those that the copy engine fetches. Each stage of their rings must start at a whole line."""
    found = {}
    for each in chain.boxed_columns if schedule.specialized and len(chain.loops) == 1 else ():
        assert each.boxed and isinstance(each.boxed.tensor, Tensor)
        size = each.type.bytes
        if (
            not schedule.n * size % LINE_BYTES
            and not each.boxed.tensor.vector_map(0, size, schedule.n).problem()
        ):
            found[each.at] = each
    return found


def columns_by_threads(chain: Chain, schedule: ChainSchedule) -> int:
    """How many are left for threads to read from memory."""
    return len(chain.column_inputs) - len(staged_columns(chain, schedule))
