"""A process's own time and memory, and a fresh process to measure them in."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes() -> float:
    """The most memory that this process has had. Linux counts it in units of 1,024 bytes, macOS in bytes."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def running_totals() -> Callable[[str], None]:
    """A function that prints a label, the time since this call, and the peak memory so far."""
    started, started_cpu = time.perf_counter(), time.process_time()

    def reached(what: str) -> None:
        wall, cpu = time.perf_counter() - started, time.process_time() - started_cpu
        print(f"{what:<44}{wall:6.1f} s{cpu:6.1f} s of CPU{peak_megabytes():6.0f} MB", flush=True)

    return reached
