"""Number the blocks, so that those that run together share their operands, and the long ones start first.

Blocks that differ only in their rows walk the same tiles, which the first of them brings into the L2 cache.
So the card takes a *band* of batches at a time, as many as the cache holds. Under a mask some rows of tiles
take longer than others. Within a band those go first, and the short ones fill the gaps at the end. A band is
widened until it has enough short ones for that, or the last band's longest block would run on alone.

A kernel with no loop has *persistent* blocks. What is the same for all their tiles, they load once.
"""

import math
from dataclasses import replace

from xlab.analysis.affine import Expr, Variable, as_expr, delinearize
from xlab.emitters.chain.masks import Mask, tile_classes
from xlab.emitters.chain.plan import Chain, ChainPlan
from xlab.tiles import ops
from xlab.tiles.program import Kernel

#: The part of the L2 cache that a band's operands may take. Half of the cache is far from any one block.
_CACHE_SHARE = 0.3
_WIDEST_BAND = 64


def order_blocks(kernel: Kernel, plan: ChainPlan) -> list[Kernel]:
    chain, schedule, is_main = plan.chain, plan.schedule, kernel.name == "chain"
    sizes = tuple(each.extent for each in kernel.grid)
    blocks = schedule.blocks if is_main else None
    work = Variable("work" if blocks else "block", 0, math.prod(sizes) - 1)
    if is_main and (mask := chain.mask_under(schedule)) and chain.row_tiles(schedule) > 1:
        places = _longest_first(plan, mask, as_expr(work), sizes)
    else:
        places = delinearize(as_expr(work), sizes)
    body = ops.substitute(kernel.body, dict(zip(kernel.grid, places, strict=True)))
    if not blocks:
        return [replace(kernel, grid=(work,), body=body)]
    block = Variable("block", 0, blocks - 1)
    once = [op for op in body if isinstance(op, ops.Load) and work not in op.source.index.variables]
    loop = ops.For(work, tuple(op for op in body if op not in once), as_expr(block), blocks)
    return [replace(kernel, grid=(block,), body=(*once, loop))]


def _longest_first(plan: ChainPlan, mask: Mask, work: Expr, sizes: tuple[int, ...]) -> tuple[Expr, ...]:
    """A block's place in a grid of these sizes, whose last counts the rows of tiles."""
    batch_sizes, rows = sizes[:-1], sizes[-1]
    batches = math.prod(batch_sizes)
    lengths = (tile_classes(plan.chain.space, mask, plan.schedule.m, plan.schedule.n, 2) > 0).sum(1)
    at_once = plan.chain.space.region.target.multiprocessors * plan.schedule.resident
    band = _band(plan.chain, batches, at_once * lengths.max() / (rows * max(lengths.mean(), 1)))
    which, row, within = delinearize(work, (batches // band, rows, band))
    if lengths[-1] > lengths[0]:
        row = rows - 1 - row
    return (*delinearize(which * band + within, batch_sizes), row)


def _band(chain: Chain, batches: int, balanced: float) -> int:
    """The most batches that divide their number, and whose walked operands the cache holds together.

    It is at least about `balanced`: so many keep the card full for as long as their longest block takes.
    """
    walked = (chain.space.graph[each.at.id] for each in set(chain.inputs.values()) if "n" in each.axes)
    room = _CACHE_SHARE * chain.space.region.target.l2_bytes
    fitting = int(room * batches / sum(node.leaves[0].bytes for node in walked))
    divisors = [x for x in range(1, min(batches, _WIDEST_BAND) + 1) if batches % x == 0]
    least = min(divisors, key=lambda x: abs(math.log(x / max(balanced, 1))))
    return max(x for x in divisors if x <= max(fitting, least))
