"""The performance model: from a launch and its work to microseconds.

Four things can hold a kernel back: the memory bus, the L2 cache, the issue slots, and the latency of the
loads that each thread waits for in turn. They overlap when a multiprocessor has several blocks to switch
between, so the time is a soft maximum of the four, and nearer their sum when it has only one.
Nothing overlaps a kernel's start: its launch, and its first loads, which find every cache cold.
And however little its blocks do, the card starts them one after another.

The rates are the target's, which `xlab.calibrate` measures. `benchmarks/model_accuracy.py` says how well the
whole predicts the clock.
"""

from dataclasses import replace

from xlab.cost.targets import Target
from xlab.record.plans import Launch, Work

# `tuning/constants.py` measures these.
#: Threads that one multiprocessor needs before it issues at its full rate.
SATURATING_THREADS = 360
#: How much more than its even share of the bus one multiprocessor can draw, and how much if it only reads.
BUS_SHARE, _READING_SHARE = 2.3, 7.4
#: The memory latencies that a kernel's first loads take, and that its threads' meeting at barriers adds.
_FIRST_LATENCIES, _BARRIER_LATENCIES = 1.44, 0.64
#: The share of a kernel's writes that are still in the L2 cache at its end, and the most of it they fill.
_KEPT_WRITES, _KEPT_CACHE = 0.25, 0.19
#: The memory latencies that a library's kernel waits to fill and drain its pipeline, and its split-K kernel.
_LIBRARY_LATENCIES, _SPLIT_K_LATENCIES = 5.4, 6.9
#: The sharpness of the soft maximum, for a kernel with three or more resident blocks and for the library.
_FULL_OVERLAP, _LIBRARY_OVERLAP = 4.4, 5.2
#: The most blocks that a card starts in a microsecond: about one in each clock.
_BLOCKS_PER_US = 1660.0

MAX_RESIDENT_BLOCKS = 32
#: The shared memory that the driver keeps for itself in each block.
RESERVED_SHARED_BYTES = 1024
#: The most registers with which a multiprocessor holds all the threads that it can. A few vectors take no
#: more.
PLAIN_REGISTERS = 32
#: A planner gives each thread less to do until there are this many for each multiprocessor.
ENOUGH_THREADS = 512
#: The loads that a planner has a thread start before it waits for the first.
LOADS_IN_FLIGHT = 4


def predict_us(launch: Launch, work: Work, target: Target, registers: int = PLAIN_REGISTERS) -> float:
    resident = resident_blocks(launch.threads, launch.shared_bytes, registers, target)
    # A small launch has only a share of the multiprocessors, of the bus and of the issue slots.
    busy = min(launch.blocks / target.multiprocessors, 1)
    bus_share = min(busy * (BUS_SHARE + (_READING_SHARE - BUS_SHARE) * _one_way(work)), 1)
    issue_share = min(launch.blocks * launch.threads / (target.multiprocessors * SATURATING_THREADS), busy)
    waves = max(launch.blocks / (target.multiprocessors * resident), 1)

    memory = memory_us(work, target) / bus_share
    through_l2 = work.bytes_read + work.cached_bytes if work.cached_bytes else 0
    # A multiprocessor's port to the cache is no wider for a kernel that only reads.
    cache = through_l2 / (target.l2_bytes_per_us * min(busy * BUS_SHARE, 1))
    issue = work.operations / (target.operations_per_us * issue_share)
    latency = max(work.serial_steps * waves - 1, 0) * target.load_latency_us
    fixed = start_us(work, target) + bool(launch.shared_bytes) * _BARRIER_LATENCIES * target.load_latency_us
    busy_us = soft_maximum(min(1 + resident, _FULL_OVERLAP), memory, cache, issue, latency)
    return fixed + max(busy_us, dispatch_us(launch.blocks))


def dispatch_us(blocks: int) -> float:
    return blocks / _BLOCKS_PER_US


def start_us(work: Work, target: Target) -> float:
    """What a kernel takes however little it does."""
    return target.launch_us + bool(work.bytes_read) * _FIRST_LATENCIES * target.load_latency_us


def memory_us(work: Work, target: Target) -> float:
    """A kernel does not wait for its last writes to leave the L2 cache."""
    kept = min(_KEPT_WRITES * work.bytes_written, _KEPT_CACHE * target.l2_bytes)
    return (work.bytes_moved - kept) / target.bytes_per_us


def _one_way(work: Work) -> float:
    """1 for a kernel that only reads, down to 0 for one that writes as much."""
    return max(work.bytes_read - work.bytes_written, 0) / max(work.bytes_moved, 1)


def predict_library_us(work: Work, flops_per_us: float, target: Target, split_k: bool) -> float:
    """With split-K, a library launches a second, shorter kernel to add the partial sums."""
    memory = work.bytes_moved / target.bytes_per_us
    fixed = target.launch_us + _LIBRARY_LATENCIES * target.load_latency_us
    if split_k:
        fixed += target.launch_us + _SPLIT_K_LATENCIES * target.load_latency_us
    return fixed + soft_maximum(_LIBRARY_OVERLAP, memory, work.matrix_flops / flops_per_us)


def soft_maximum(sharpness: float, *times: float) -> float:
    """The sum of the times if `sharpness` is 1, and ever nearer the longest as it grows."""
    return sum([each**sharpness for each in times]) ** (1 / sharpness)


def resident_blocks(threads: int, shared_bytes: int, registers: int, target: Target) -> int:
    """How many blocks one multiprocessor holds at once."""
    limits = (
        target.threads_per_multiprocessor // threads,
        target.registers_per_multiprocessor // (threads * registers),
        target.shared_bytes_per_block // (shared_bytes + RESERVED_SHARED_BYTES),
        MAX_RESIDENT_BLOCKS,
    )
    return max(min(limits), 1)


def add_work(first: Work, second: Work) -> Work:
    """The bytes and slots of both. The rest is the first's."""
    return replace(
        first,
        bytes_read=first.bytes_read + second.bytes_read,
        bytes_written=first.bytes_written + second.bytes_written,
        cached_bytes=first.cached_bytes + second.cached_bytes,
        operations=first.operations + second.operations,
    )
