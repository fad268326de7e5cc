"""The one timer of xlab, XLA and PyTorch: when each kernel starts and ends on the card, by CUPTI.

A kernel may be launched while the one before it runs, and then waits for it. Its duration includes that wait,
so a sum of durations would count the time twice. What is compared is the time in which any kernel runs.
CUPTI is called directly, since JAX's quick way to it gives durations alone.
"""

import ctypes
import struct
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from cuda.pathfinder import load_nvidia_dynamic_lib

QUEUED_CALLS, TIMED_CALLS = 20, 3

_CONCURRENT_KERNEL, _FLUSH_FORCED = 10, 1
#: The kind, start, end and name, which every version of `CUpti_ActivityKernel` has in the same places.
_RECORD = struct.Struct("I12xQQ72xP")
_BUFFER_BYTES = 8 << 20

_Address, _Size = ctypes.c_void_p, ctypes.c_size_t
_buffers: dict[int, Any] = {}


class Span(NamedTuple):
    start_ns: int
    end_ns: int
    symbol: str


_spans: list[Span] = []


def times(call: Callable[[], Any], wait: Callable[[Any], Any]) -> dict[str, Any]:
    """Wall time per call with the queue kept full, and then the kernels' own times.

    A card that has worked hard for some tenths of a second lowers its clock, so every side has these calls
    behind it when its kernels are timed.
    """
    for count in (4, QUEUED_CALLS):  # the first round warms up
        started = time.perf_counter()
        for _ in range(count):
            result = call()
        wait(result)
        wall_us = (time.perf_counter() - started) / count * 1e6
    del result

    launched = usual_launches(lambda: wait(call()))
    return {
        "us": sum(us for _, us in launched),
        "wall_us": wall_us,
        "kernels": len(launched),
        "launches": launched,
    }


def usual_launches(call: Callable[[], object]) -> list[tuple[str, float]]:
    """The `launches` of the median call, after one that warms up."""
    runs = [launches(call) for _ in range(1 + TIMED_CALLS)][1:]
    return sorted(runs, key=lambda run: sum(us for _, us in run))[TIMED_CALLS // 2]


def launches(call: Callable[[], object]) -> list[tuple[str, float]]:
    """Each kernel's symbol, and the microseconds that it adds. `call` must wait for its kernels."""
    _cupti("RegisterCallbacks", _give_buffer, _take_buffer)
    _spans.clear()
    _cupti("Enable", _CONCURRENT_KERNEL)
    try:
        call()
    finally:  # CUPTI stays attached: tearing it down is not safe while CUDA graphs are alive.
        _cupti("Disable", _CONCURRENT_KERNEL)
        _cupti("FlushAll", _FLUSH_FORCED)
    return without_overlap(_spans)


def without_overlap(spans: list[Span]) -> list[tuple[str, float]]:
    """Time in which several kernels run goes to the one that started first."""
    times, reached = [], 0
    for start, end, symbol in sorted(spans):
        times.append((symbol, max(end - max(start, reached), 0) / 1e3))
        reached = max(reached, end)
    return times


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(load_nvidia_dynamic_lib("cupti").abs_path)


def _cupti(name: str, *arguments: object) -> None:
    if status := getattr(_library(), f"cuptiActivity{name}")(*arguments):
        raise RuntimeError(f"cuptiActivity{name} failed with status {status}")


@ctypes.CFUNCTYPE(None, ctypes.POINTER(_Address), ctypes.POINTER(_Size), ctypes.POINTER(_Size))
def _give_buffer(address: Any, size: Any, most_records: Any) -> None:
    buffer = ctypes.create_string_buffer(_BUFFER_BYTES)
    _buffers[ctypes.addressof(buffer)] = buffer
    address[0], size[0], most_records[0] = ctypes.addressof(buffer), _BUFFER_BYTES, 0


@ctypes.CFUNCTYPE(None, _Address, ctypes.c_uint32, _Address, _Size, _Size)
def _take_buffer(context: int, stream: int, address: int, size: int, filled: int) -> None:
    record = _Address()
    while not _library().cuptiActivityGetNextRecord(_Address(address), _Size(filled), ctypes.byref(record)):
        kind, start, end, name = _RECORD.unpack(ctypes.string_at(record, _RECORD.size))
        if kind == _CONCURRENT_KERNEL:
            _spans.append(Span(start, end, ctypes.string_at(name).decode()))
    del _buffers[address]
