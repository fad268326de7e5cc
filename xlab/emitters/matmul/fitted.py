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
    #: What an issue slot of computing an operand really takes, one of an epilogue in the accumulator's
    #: layout, and one of an epilogue that threads run in a loop.
    operand_slot: float
    epilogue_slot: float
    looped_slot: float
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
    #: The barriers and waits of each chunk that a consumer's threads take through shared memory.
    chunk_us: float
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
    #: In ping-pong: how nearly one consumer's steps hide the other's epilogue, how much longer that takes
    #: with half the warps, the part of it that the steps lose anyway, and the part of the last that shows.
    ping_pong: float
    lone_epilogue: float
    turn_share: float
    last_epilogue: float
    #: The bytes of operands that each byte of such an epilogue keeps from the steps.
    beside: float
    #: A cluster's extra start and end.
    cluster_us: float
    #: How much slower a step is where blocks share a multiprocessor, and so have shallow rings.
    crowding: float
    #: How much slower a step is where a cluster's blocks wait for one another, and where they gather windows.
    lockstep: float
    lockstep_in_windows: float
    #: The L2 cache's extra work for a tile that ends within a line, for rows that start within one, and for
    #: windows.
    in_pieces: float
    askew: float
    in_windows: float
    #: The part of its work that is left for a tile which neighbouring blocks fetch too.
    side_by_side: float


UNIFORM = Fitted(
    wgmma_peak=1.25,
    mma_peak=0.538,
    l2_per_slot=0.349,
    shared_per_slot=1.3,
    operand_slot=0.502,
    epilogue_slot=0.602,
    looped_slot=0.918,
    start_us=0.0133,
    tile_us=0.338,
    step_us=0.00146,
    lone_slot_us=0.000212,
    register_store_slots=9.22,
    shared_store_slots=7.95,
    engine_store_slots=1,
    epilogue_read_slots=0.157,
    engine_read_slots=0.5,
    short_store_slots=1,
    lone_store_slots=1.67,
    refill_waits=1,
    chunk_us=0.1,
    on_chip=3.12,
    overall=3.49,
    waits=1.92,
    narrow_waste=0.57,
    unhidden=0.499,
    hiding=1.02,
    lone_unhidden=3.39,
    idle_share=0.0115,
    ping_pong=4,
    lone_epilogue=1.5,
    turn_share=0.2,
    last_epilogue=1,
    beside=1,
    cluster_us=1.5,
    crowding=0.00115,
    lockstep=0.03,
    lockstep_in_windows=0.03,
    in_pieces=0.307,
    askew=0.848,
    in_windows=0.0522,
    side_by_side=0.708,
)
SPECIALIZED = Fitted(
    wgmma_peak=1.25,
    mma_peak=0.51,
    l2_per_slot=0.459,
    shared_per_slot=1.21,
    operand_slot=1.88,
    epilogue_slot=1.04,
    looped_slot=0.818,
    start_us=0.601,
    tile_us=0.00788,
    step_us=0.0524,
    lone_slot_us=0.000386,
    register_store_slots=6.64,
    shared_store_slots=3.61,
    engine_store_slots=4.15,
    epilogue_read_slots=8.88,
    engine_read_slots=0.162,
    short_store_slots=1.66,
    lone_store_slots=12,
    refill_waits=0.889,
    chunk_us=0.022,
    on_chip=4.48,
    overall=4.18,
    waits=2.28,
    narrow_waste=0.0233,
    unhidden=0.577,
    hiding=2.25,
    lone_unhidden=0.8,
    idle_share=1.67,
    ping_pong=7.36,
    lone_epilogue=1.8,
    turn_share=0.319,
    last_epilogue=0.243,
    beside=1.61,
    cluster_us=0.388,
    crowding=0.0192,
    lockstep=0.0342,
    lockstep_in_windows=0.09,
    in_pieces=1.28,
    askew=1.27,
    in_windows=0.811,
    side_by_side=0.624,
)
