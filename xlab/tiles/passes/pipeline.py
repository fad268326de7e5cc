"""The tile passes, in order, and the loop that keeps each run of one as a step."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from xlab.errors import InternalError, InvalidInputError
from xlab.record.tile_steps import TileStep
from xlab.tiles.passes.allocation import allocate_shared_memory
from xlab.tiles.passes.barriers import insert_barriers
from xlab.tiles.passes.block_order import order_blocks
from xlab.tiles.passes.layout_assignment import assign_layouts
from xlab.tiles.passes.ping_pong import alternate_consumers
from xlab.tiles.passes.software_pipelining import pipeline_loads
from xlab.tiles.passes.split_k import split_k
from xlab.tiles.passes.stage_operands import stage_operands
from xlab.tiles.passes.stage_results import stage_results
from xlab.tiles.passes.tiling import tile
from xlab.tiles.passes.warp_specialization import specialize_warps
from xlab.tiles.program import Kernel, Program
from xlab.tiles.verifier import verify

Passes = Mapping[str, Callable[[Kernel, Any], Sequence[Kernel]]]

PASSES: Passes = {
    "split-k": split_k,
    "tile": tile,
    "order-blocks": order_blocks,
    "stage-operands": stage_operands,
    "stage-results": stage_results,
    "assign-layouts": assign_layouts,
    "pipeline": pipeline_loads,
    "specialize-warps": specialize_warps,
    "ping-pong": alternate_consumers,
    "allocate-shared-memory": allocate_shared_memory,
    "insert-barriers": insert_barriers,
}


def run_passes(program: Program, schedule: object, passes: Passes = PASSES) -> Iterator[TileStep[Program]]:
    for name, run in passes.items():
        kernels = tuple(new for each in program.kernels for new in run(each, schedule))
        after = program if kernels == program.kernels else replace(program, kernels=kernels)
        try:
            verify(after)
        except InvalidInputError as error:
            raise InternalError(f"after the tile pass {name}, {error}") from None
        yield TileStep(name, program, after, inspect.getdoc(inspect.getmodule(run)) or "")
        program = after
