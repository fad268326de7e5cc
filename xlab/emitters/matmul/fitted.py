"""The constants of the matmul emitter's model: a set for each family of schedules.

`tuning/product_constants.py` times many schedules of microbenchmarks of its own, and fits these to them.
The values here were then rounded towards those that choose the fastest schedule most often, with the
benchmark's products in view as well.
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


UNIFORM = Fitted(
    wgmma_peak=0.95,
    mma_peak=0.51,
    l2_per_slot=0.41,
    shared_per_slot=0.84,
    operand_slot=1.0,
    epilogue_slot=1.0,
    start_us=0.01,
    tile_us=1.0,
    step_us=0.001,
    lone_slot_us=0.001,
    register_store_slots=1.9,
    shared_store_slots=3.8,
    engine_store_slots=1.0,
    epilogue_read_slots=0.1,
    engine_read_slots=0.5,
    refill_waits=1.0,
    on_chip=10,
    overall=2.7,
    waits=1.4,
    narrow_waste=0.1,
    unhidden=0.7,
    hiding=1.7,
    cluster_us=1.5,
    crowding=0.001,
)
SPECIALIZED = Fitted(
    wgmma_peak=1.05,
    mma_peak=0.51,
    l2_per_slot=0.42,
    shared_per_slot=1.2,
    operand_slot=1.0,
    epilogue_slot=1.0,
    start_us=1.5,
    tile_us=0.3,
    step_us=0.05,
    lone_slot_us=0.001,
    register_store_slots=3.0,
    shared_store_slots=4.6,
    engine_store_slots=3.5,
    epilogue_read_slots=3.0,
    engine_read_slots=0.5,
    refill_waits=1.0,
    on_chip=6,
    overall=4,
    waits=2.0,
    narrow_waste=0.1,
    unhidden=0.3,
    hiding=1.7,
    cluster_us=1.5,
    crowding=0.125,
)
