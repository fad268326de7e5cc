"""The tile passes of a chain. It may have several loops and products, so each operand has its own ring."""

from xlab.emitters.chain.passes.block_order import order_blocks
from xlab.emitters.chain.passes.gaps import skip_gaps
from xlab.emitters.chain.passes.overlap import overlap_products
from xlab.emitters.chain.passes.pipelining import pipeline_loads
from xlab.emitters.chain.passes.specialization import specialize_warps
from xlab.emitters.chain.passes.staging import stage_operands
from xlab.tiles.passes.allocation import allocate_shared_memory
from xlab.tiles.passes.barriers import insert_barriers
from xlab.tiles.passes.pipeline import Passes

PASSES: Passes = {
    "order-blocks": order_blocks,
    "stage-operands": stage_operands,
    "pipeline": pipeline_loads,
    "specialize-warps": specialize_warps,
    "overlap-products": overlap_products,
    "skip-gaps": skip_gaps,
    "allocate-shared-memory": allocate_shared_memory,
    "insert-barriers": insert_barriers,
}
