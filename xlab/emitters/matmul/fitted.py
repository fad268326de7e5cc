"""The constants of the matmul emitter's model: a set for each family of schedules.

`tuning/product_constants.py` times many schedules of microbenchmarks of its own, and fits these to them.
The values are as it printed them on an H100. One that a family has no use for keeps whatever it had.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Fitted:
    #: The part of the library's best rate that `wgmma` and `mma` reach, if nothing else holds them back.
    wgmma_peak: float
    mma_peak: float
    #: Bytes that a multiprocessor draws from L2, and from its shared memory, in the time of one issue slot.
    l2_per_slot: float
    shared_per_slot: float
    #: What an issue slot of computing an operand really takes, and one of the epilogue.
    operand_slot: float
    epilogue_slot: float
    #: A launch's extra start, each tile's start and end, each step's synchronisation, and a lone thread's
    #: slot.
    start_us: float
    tile_us: float
    step_us: float
    lone_slot_us: float
    #: Slots for each byte of results that leaves from registers, through threads, and through the copy
    #: engine, and for each byte that threads read for the epilogue, or that the copy engine does.
    register_store_slots: float
    shared_store_slots: float
    engine_store_slots: float
    epilogue_read_slots: float
    engine_read_slots: float
    #: The load latencies that an epilogue waits each time that it has emptied its side inputs' ring.
    refill_waits: float
    #: How nearly a soft maximum is a true one: among the units of a multiprocessor, and between it and
    #: memory.
    on_chip: float
    overall: float
    #: The load latencies that a step waits, and the extra traffic of tiles narrower than a line.
    waits: float
    narrow_waste: float
    #: The part of its operands' arithmetic that a lone block cannot overlap, and how fast neighbours hide
    #: that.
    unhidden: float
    hiding: float
    #: A cluster's extra start and end.
    cluster_us: float
    #: How much slower a step is where blocks share a multiprocessor, and so have shallow rings.
    crowding: float
    #: How much slower a step is where a cluster's blocks wait for one another.
    lockstep: float
    #: The L2 cache's extra work for a tile that ends within a line, and for rows that start within one.
    in_pieces: float
    askew: float


UNIFORM = Fitted(
    wgmma_peak=1.25,
    mma_peak=0.53,
    l2_per_slot=0.49,
    shared_per_slot=0.909,
    operand_slot=1.52,
    epilogue_slot=0.583,
    start_us=0.00999,
    tile_us=0.406,
    step_us=0.001,
    lone_slot_us=0.000364,
    register_store_slots=8.37,
    shared_store_slots=7.38,
    engine_store_slots=1,
    epilogue_read_slots=0.102,
    engine_read_slots=0.5,
    refill_waits=1,
    on_chip=4.57,
    overall=3.22,
    waits=1.74,
    narrow_waste=0.426,
    unhidden=0.307,
    hiding=1.31,
    cluster_us=1.5,
    crowding=0.00105,
    lockstep=0.03,
    in_pieces=0.235,
    askew=1.31,
)
SPECIALIZED = Fitted(
    wgmma_peak=1.23,
    mma_peak=0.51,
    l2_per_slot=0.488,
    shared_per_slot=1.1,
    operand_slot=1.57,
    epilogue_slot=0.743,
    start_us=0.512,
    tile_us=0.0861,
    step_us=0.0425,
    lone_slot_us=0.000617,
    register_store_slots=6.97,
    shared_store_slots=6.73,
    engine_store_slots=5.56,
    epilogue_read_slots=6.84,
    engine_read_slots=0.554,
    refill_waits=1.04,
    on_chip=6.01,
    overall=3.88,
    waits=2.15,
    narrow_waste=0.0521,
    unhidden=0.682,
    hiding=0.373,
    cluster_us=0.617,
    crowding=0.0909,
    lockstep=0.0313,
    in_pieces=1.14,
    askew=0.999,
)
