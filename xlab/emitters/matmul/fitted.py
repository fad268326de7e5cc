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
    #: Further slots for a byte that the engine stores in less than a line, and for a result stored alone.
    short_store_slots: float
    lone_store_slots: float
    #: The load latencies that an epilogue waits each time that it has emptied its side inputs' ring.
    refill_waits: float
    #: How nearly a soft maximum is a true one: among the units of a multiprocessor, and between it and
    #: memory.
    on_chip: float
    overall: float
    #: The load latencies that a step waits, and the extra traffic of tiles narrower than a line.
    waits: float
    narrow_waste: float
    #: The part of its operands' arithmetic that a lone block cannot overlap, and how nearly its
    #: neighbours' products hide that and its epilogue: the power of a soft maximum.
    unhidden: float
    hiding: float
    #: The same part, where an operand is loaded an element at a time.
    lone_unhidden: float
    #: The part of the time in which a block multiplies nothing that its neighbours lose as well.
    idle_share: float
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
    mma_peak=0.539,
    l2_per_slot=0.449,
    shared_per_slot=0.934,
    operand_slot=0.777,
    epilogue_slot=0.602,
    start_us=0.012,
    tile_us=0.302,
    step_us=0.00129,
    lone_slot_us=0.000224,
    register_store_slots=8.3,
    shared_store_slots=8.53,
    engine_store_slots=1,
    epilogue_read_slots=0.123,
    engine_read_slots=0.5,
    short_store_slots=1,
    lone_store_slots=3.04,
    refill_waits=1,
    on_chip=4.47,
    overall=3.26,
    waits=1.81,
    narrow_waste=0.588,
    unhidden=0.429,
    hiding=1.04,
    lone_unhidden=2.36,
    idle_share=0.0142,
    cluster_us=1.5,
    crowding=0.00114,
    lockstep=0.03,
    in_pieces=0.437,
    askew=1.08,
)
SPECIALIZED = Fitted(
    wgmma_peak=1.17,
    mma_peak=0.51,
    l2_per_slot=0.471,
    shared_per_slot=1.05,
    operand_slot=1.74,
    epilogue_slot=0.802,
    start_us=0.492,
    tile_us=0.026,
    step_us=0.057,
    lone_slot_us=0.000211,
    register_store_slots=6.18,
    shared_store_slots=6.3,
    engine_store_slots=5.46,
    epilogue_read_slots=6.22,
    engine_read_slots=0.582,
    short_store_slots=1.23,
    lone_store_slots=20.3,
    refill_waits=1.3,
    on_chip=9.04,
    overall=4.01,
    waits=2.09,
    narrow_waste=0.0272,
    unhidden=0.698,
    hiding=2.23,
    lone_unhidden=0.8,
    idle_share=1.25,
    cluster_us=0.301,
    crowding=0.0824,
    lockstep=0.025,
    in_pieces=1.26,
    askew=0.98,
)
