"""What a routine is predicted to take: its bytes, its flops, and the steps that must follow one another.

A factorization settles one column before it can start the next, and for all but huge matrices that chain
takes the time. `xlab.calibrate` does not measure these libraries. The figures are fitted to the few f32 sizes
that `benchmarks/routines.py` times, on an H200. Those for `ormqr` and for the host are estimates.
"""

import math
from typing import NamedTuple

from xlab.cost.targets import Target
from xlab.hlo.ops.routines import TRANSFORMS, RoutineCall
from xlab.record.plans import Work

#: cuFFT transforms a line of up to this many bytes in one pass over memory, and a longer one in three. If
#: its length is a power of two, two passes do up to the second size.
_ONE_PASS_BYTES, _TWO_PASS_BYTES = 128 << 10, 512 << 10
#: It has no steps for larger prime factors. Bluestein's algorithm then takes six passes over lines that are
#: twice as long, or for a short line one kernel that is as slow as four passes.
_LARGEST_RADIX, _BLUESTEIN_PASSES, _SHORT_BLUESTEIN_PASSES = 127, 12, 4
#: The longest line for that one kernel, and the longest real one that never needs a second kernel.
_SHORT_LINE, _SHORT_REAL_LINE = 4096, 1024
#: A pass over the time of a plain copy.
_PASS_OVER_COPY = 1.3
#: The host's flops, and the bytes to or from it, in a microsecond, and the wait for one copy.
_HOST_FLOPS_PER_US, _HOST_BYTES_PER_US, _HOST_COPY_US = 1e4, 1e4, 15


class _Cost(NamedTuple):
    """flops: for each element of the largest operand, and each column that is eliminated.
    latencies: the memory latencies that one such column takes.
    together: the largest matrices of which a batch is one call. Larger ones go one after another.
    batched_latencies: `latencies` in such a call.
    start: the latencies that a call takes whatever its size.
    efficiency: the share of the card's rate for plain multiply-adds that it reaches.
    """

    flops: float
    latencies: float
    together: float = 0
    batched_latencies: float = 0
    start: float = 8
    efficiency: float = 0.75


_COSTS = {
    "potrf": _Cost(1 / 3, 0.78, math.inf, 6.2),
    "trsm": _Cost(1, 0.175, math.inf, 6, efficiency=0.25),
    "getrf": _Cost(2 / 3, 4.8, 512, 4),
    "permutation": _Cost(0, 0.09, math.inf, 0.09),
    "geqrf": _Cost(4 / 3, 10, 128, 24),
    "orgqr": _Cost(4 / 3, 1.9, start=95),
    "ormqr": _Cost(4, 1.9, start=95),
    "syevd": _Cost(9, 25, 32, 13),
    "gesvd": _Cost(60, 62, 32, 100),
    "gesvd_full": _Cost(60, 62, 32, 100),
    "gtsv": _Cost(0, 0.005),
}
_HOST_FLOPS = {"geev": 25, "gees": 25, "gehrd": 10 / 3, "sytrd": 4 / 3, "geqp3": 4}


def price(call: RoutineCall, target: Target) -> tuple[Work, float]:
    element = call.operands[0].element_type
    is_complex = element.kind == "complex"
    flops_per_us = 2 * target.operations_per_us
    if element.bits == (128 if is_complex else 64):
        flops_per_us /= target.double_precision_slowdown
    if call.name in TRANSFORMS:
        return _transform(call, target, flops_per_us)

    read, written = (sum(each.bytes for each in side) for side in (call.operands, call.results))
    columns = min(call.operands[0].sizes[1:])
    volume = columns * (call.results[0] if call.name == "trsm" else call.operands[-1]).elements
    volume *= 4 if is_complex else 1
    if call.name in _HOST_FLOPS:
        busy = _HOST_FLOPS[call.name] * volume / _HOST_FLOPS_PER_US
        return Work(read, written), busy + copies_us(len(call.operands + call.results), read + written)

    cost = _COSTS[call.name]
    if call.name == "trsm":
        read -= call.operands[0].bytes // 2
    calls = 1 if max(call.operands[0].sizes[1:]) <= cost.together else call.batch
    rounds = max(calls, call.batch * min(columns, 256) / target.resident_threads)
    latencies = cost.batched_latencies if calls < call.batch else cost.latencies
    chain = rounds * (columns * latencies + cost.start) * target.load_latency_us
    busy = max((read + written) / target.bytes_per_us, cost.flops * volume / (cost.efficiency * flops_per_us))
    # Counted as matrix flops, since that is how a library's arithmetic is told from a kernel's.
    return Work(read, written, matrix_flops=cost.flops * volume), calls * target.launch_us + chain + busy


def copies_us(count: int, size: int) -> float:
    """Copies between the card and the host, each awaited."""
    return count * _HOST_COPY_US + size / _HOST_BYTES_PER_US


def _transform(call: RoutineCall, target: Target, flops_per_us: float) -> tuple[Work, float]:
    source, result = call.operands[0], call.results[0]
    points = min(source.elements, result.elements)
    point_bytes = max(source.element_type.bytes, result.element_type.bytes)
    narrower = min(source.element_type.bytes, result.element_type.bytes)
    passes = sum(_passes(length, narrower) for length in call.lengths)
    if narrower < point_bytes and call.lengths[-1] > _SHORT_REAL_LINE and call.lengths[-1].bit_count() > 1:
        passes += 1  # Real numbers are transformed in pairs, which another kernel then takes apart.
    extra = (passes - 1) * points * point_bytes
    work = Work(
        source.bytes + extra,
        result.bytes + extra,
        matrix_flops=5 * points * math.log2(math.prod(call.lengths)),
    )
    busy = max(_PASS_OVER_COPY * work.bytes_moved / target.bytes_per_us, work.matrix_flops / flops_per_us)
    return work, passes * (target.launch_us + 4 * target.load_latency_us) + busy


def _passes(length: int, element_bytes: int) -> int:
    rest = length
    for radix in range(2, _LARGEST_RADIX + 1):
        while rest % radix == 0 and rest > 1:
            rest //= radix
    if rest > 1:
        return _SHORT_BLUESTEIN_PASSES if length <= _SHORT_LINE else _BLUESTEIN_PASSES
    if length * element_bytes <= _ONE_PASS_BYTES:
        return 1
    return 2 if length.bit_count() == 1 and length * element_bytes <= _TWO_PASS_BYTES else 3
