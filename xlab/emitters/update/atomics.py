"""What atomics on global memory cost. The L2 cache applies them, and those on one line in turn."""

from xlab.cost.hardware import LINE_BYTES
from xlab.cost.targets import Target
from xlab.gpu.thread import has_atomic
from xlab.hlo.types import ElementType

#: What such a price takes the data to be like. At worst, all the updates go to one line.
SPREAD_EVENLY = "the indices are spread evenly"
#: The time of one request at a line, and the bytes that the cache could have delivered while it served one.
#: `tuning/constants.py` measures them.
_TURN_US, _REQUEST_BYTES = 2.9e-3, 91
#: A warp's atomics on different elements of a line are served together. These give the turns that a warp then
#: takes at one line, and were fitted by hand to sums of f32 into 1 to 256 places on an H100.
_FEWEST_TURNS, _TURNS_AT_ONE_PLACE = 2.8, 18


def is_native(opcode: str | None, type: ElementType) -> bool:
    return has_atomic(opcode, type) or (opcode == "add" and type.bits >= (16 if type.is_float else 32))


def most_turns(places: int) -> float:
    """The requests that one warp makes of a line, if its atomics are spread evenly over so many places."""
    return _FEWEST_TURNS + _TURNS_AT_ONE_PLACE / max(places, 1)


def queueing_us(requests: float, lines: int, opcode: str | None, type: ElementType, target: Target) -> float:
    """How long it takes to serve so many requests, each some of a warp's atomics on one of these lines."""
    # Of the threads that compare and swap at one place, one succeeds in each trip to the cache.
    trip = 0 if is_native(opcode, type) else target.load_latency_us * type.bytes / LINE_BYTES
    turn = max(_TURN_US, trip)
    return max(requests / lines * turn, requests * _REQUEST_BYTES / target.l2_bytes_per_us)
