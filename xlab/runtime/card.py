"""The attached GPU: what it is, and the few things the runtime asks of CUDA.

Programs on a card share their scratch, the libraries' workspace and the stream that captures graphs. So they
take turns, in two ways. On the host, a thread queues all of a run inside `Card.exclusively`. On the card, a
run may outlast the call that queued it, so `Card.stream` lets it finish before another stream gets any work.

CuPy is imported only once a card is wanted, so that everything else works without it.
"""

from __future__ import annotations

import importlib.util
import re
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np

from xlab.cost.architectures import ARCHITECTURES
from xlab.cost.targets import DEFAULT_TARGET, TARGETS_BY_CARD, Target, estimate_target
from xlab.errors import DeviceError
from xlab.record.wording import format_bytes
from xlab.runtime.assembler import find_assembler

#: CUDA's numbers for a function's limit on dynamic shared memory, and for a failed allocation.
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_OUT_OF_MEMORY = 2
#: CUDA's handle for each thread's own default stream.
_PER_THREAD_STREAM = 2
_FOOTPRINT_ATTRIBUTES = {"registers": 4, "local_bytes": 3}
#: The clock of a card whose driver does not give it. CuPy leaves out the attributes that it cannot read.
_USUAL_KHZ = 1_700_000
_PTX_HEADER = re.compile(r"^\.version (\d+)\.(\d+)\s+\.target sm_(\d+)(a?)", re.MULTILINE)
#: Keeps two threads from each making a `Card`, with a lock of its own, for one device.
_FINDING_CARD = threading.Lock()

#: CuPy's objects, which have no type annotations.
Stream: TypeAlias = Any
Graph: TypeAlias = Any
Function: TypeAlias = Any
Memory: TypeAlias = Any


@cache
def why_no_gpu() -> str | None:
    """What keeps xlab from using a GPU and how to mend it, or None if nothing does."""
    install = "install xlab with its `cuda13` extra (`cuda12` for drivers before 580)"
    if importlib.util.find_spec("cupy") is None:
        return f"CuPy is not installed. On a machine with an NVIDIA card and driver, {install}"
    try:
        import cupy
    except ImportError as error:  # CuPy wraps the cause in a page of advice.
        return f"CuPy cannot be imported ({error.__cause__ or error}). To mend it, {install}"
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except (AttributeError, ImportError, RuntimeError) as error:  # A half-removed CuPy is an empty package.
        cause = str(error).strip()
        return f"CUDA does not start ({cause}). If `nvidia-smi` lists a card, {install}"
    return None if count else "CUDA finds no device. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"


def attached_card(purpose: str) -> Card:
    """CuPy's current device. `purpose` completes the sentence "... needs a GPU"."""
    if problem := why_no_gpu():
        raise DeviceError(
            f"{purpose} needs a GPU, and xlab finds none: {problem}. Compiling, exploring, predicted times "
            'and run(on="simulator") all work without one.'
        )
    import cupy

    return numbered_card(cupy.cuda.runtime.getDevice())


def count_gpus(purpose: str) -> int:
    return attached_card(purpose).cuda.runtime.getDeviceCount()


def numbered_card(number: int) -> Card:
    with _FINDING_CARD:
        return _card(number)


def default_target() -> Target:
    return DEFAULT_TARGET if why_no_gpu() else attached_card("choosing a target").target


@cache
def _card(number: int) -> Card:
    return Card(number)


class Card:
    def __init__(self, number: int) -> None:
        import cupy

        self.cuda = cupy.cuda
        self.number = number
        self.name: str = self.cuda.runtime.getDeviceProperties(number)["name"].decode()
        self._attributes = self.cuda.Device(number).attributes
        self.compute_capability = int(self.cuda.Device(number).compute_capability)
        self.l2_bytes: int = self._attributes["L2CacheSize"]
        self._modules: dict[str, Any] = {}
        self.lock = threading.RLock()
        self._last_queue: tuple[threading.Thread | None, Stream] | None = None

    @cached_property
    def target(self) -> Target:
        memory_bytes = self.cuda.runtime.getDeviceProperties(self.number)["totalGlobalMem"]
        return describe(self.name, self.compute_capability, memory_bytes, self._attributes)

    def is_current(self) -> bool:
        return self.cuda.runtime.getDevice() == self.number

    def stream(self) -> Stream:
        """CuPy's current stream, once the work that was queued on any other is done.

        Per-thread default streams are different streams that compare equal, so for them the thread counts.
        """
        stream = self.cuda.get_current_stream()
        thread = threading.current_thread() if stream.ptr == _PER_THREAD_STREAM else None
        if (queue := (thread, stream)) != self._last_queue:
            self.cuda.runtime.deviceSynchronize()
        self._last_queue = queue
        return stream

    def allocate_lasting(self, size: int) -> Memory:
        """Memory that outlives a run, and so may be in use on any stream at the moment that it is freed.

        CuPy's pool hands a freed block at once to whoever allocates on the stream that it was allocated on.
        So this is allocated on a stream that only xlab has, and whose blocks are only used in turn.
        """
        current = self.cuda.get_current_stream()
        self._own_stream.use()  # Leaving a `with` would forget a stream that the caller chose by `use`.
        try:
            memory = self.cuda.alloc(size)
        finally:
            current.use()
        self._own_stream.synchronize()  # An allocator may itself be ordered by the stream.
        return memory

    def load(self, listings: Iterable[str], jobs: int = 1) -> None:
        """Assemble and load each new PTX listing while the next is being written, so many `jobs` at once."""
        driver_version = self.cuda.runtime.driverGetVersion()
        assembler = find_assembler(driver_version // 1000) if jobs > 1 else None

        def compile(ptx: str) -> Any:
            architecture = f"sm_{self.compute_capability}{_header(ptx)[4]}"
            cubin = assembler.assemble(ptx, architecture) if assembler else None
            with self.cuda.Device(self.number):
                module = self.cuda.Module()
                module.load(cubin or ptx.encode())
                return module

        with ThreadPoolExecutor(jobs) as pool:
            loading = {}
            for ptx in listings:
                if ptx not in self._modules and ptx not in loading:
                    check_loadable(ptx, self.name, self.compute_capability, driver_version)
                    loading[ptx] = pool.submit(compile, ptx)
            self._modules |= {ptx: each.result() for ptx, each in loading.items()}

    def function(self, ptx: str, symbol: str, shared_bytes: int = 0) -> Function:
        """An entry point of a loaded listing, allowed `shared_bytes` of dynamic shared memory."""
        driver = self.cuda.driver
        function = self._modules[ptx].get_function(symbol)
        if shared_bytes > driver.funcGetAttribute(_MAX_DYNAMIC_SHARED_SIZE_BYTES, function.ptr):
            driver.funcSetAttribute(function.ptr, _MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
        return function

    def footprint(self, functions: Iterable[Function]) -> dict[str, Any]:
        """The most registers, and bytes of local memory, that a thread of any of these functions has."""
        get, pointers = self.cuda.driver.funcGetAttribute, [each.ptr for each in functions]
        attributes = _FOOTPRINT_ATTRIBUTES.items()
        return {name: max((get(number, x) for x in pointers), default=None) for name, number in attributes}

    def capture(self, enqueue: Callable[[Stream], None]) -> Graph:
        """Record, without running it, whatever `enqueue` puts on the stream that it is given."""
        stream = self._own_stream
        stream.begin_capture()
        try:
            enqueue(stream)
        except BaseException:
            # A stream left capturing would refuse all later work. Ending a spoilt capture raises too.
            with suppress(self.cuda.runtime.CUDARuntimeError):
                stream.end_capture()
            raise
        return stream.end_capture()

    def copy(self, destination: int, source: int, size: int, stream: Stream) -> None:
        runtime = self.cuda.runtime
        runtime.memcpyAsync(destination, source, size, runtime.memcpyDeviceToDevice, stream.ptr)

    def upload(self, destination: int, array: np.ndarray, stream: Stream) -> None:
        self._transfer(destination, (array := np.ascontiguousarray(array)).ctypes.data, array.nbytes, stream)

    def download(self, source: int, dtype: np.dtype, sizes: tuple[int, ...], stream: Stream) -> np.ndarray:
        array = np.empty(sizes, dtype)
        self._transfer(array.ctypes.data, source, array.nbytes, stream)
        return array

    @contextmanager
    def exclusively(self, needed_bytes: int) -> Iterator[None]:
        """Keep other threads off the card, and turn CUDA's errors into xlab's."""
        try:
            with self.lock:
                yield
        except Exception as error:
            self.explain(error, needed_bytes)
            raise

    def explain(self, error: Exception, needed_bytes: int) -> None:
        """If the error is CUDA's, raise xlab's own in its place."""
        if isinstance(error, self.cuda.memory.OutOfMemoryError):
            # The frames that were unwound still hold what was allocated before the failure.
            traceback.clear_frames(error.__traceback__)
            raise self._out_of_memory(needed_bytes) from None
        if isinstance(error, self.cuda.runtime.CUDARuntimeError | self.cuda.driver.CUDADriverError):
            if error.status == _OUT_OF_MEMORY:
                raise self._out_of_memory(needed_bytes) from None
            raise DeviceError(f"the {self.name} reported {error}") from error

    def _out_of_memory(self, needed_bytes: int) -> DeviceError:
        import cupy

        pool = cupy.get_default_memory_pool()
        pool.free_all_blocks()
        free, total = self.cuda.runtime.memGetInfo()
        limit = f", but CuPy's pool is limited to {format_bytes(pool.get_limit())}" * bool(pool.get_limit())
        return DeviceError(
            f"out of GPU memory: this program needs {format_bytes(needed_bytes)}, arguments included, and "
            f"{format_bytes(free)} of the {self.name}'s {format_bytes(total)} is free{limit}. "
            "Delete arrays you no longer need, or set Options(memory_limit=...). JAX takes 75% of the card "
            "unless XLA_PYTHON_CLIENT_PREALLOCATE=false is set before it starts."
        )

    def _transfer(self, destination: int, source: int, size: int, stream: Stream) -> None:
        if size:
            self.cuda.runtime.memcpyAsync(
                destination, source, size, self.cuda.runtime.memcpyDefault, stream.ptr
            )
            stream.synchronize()

    @cached_property
    def _own_stream(self) -> Stream:
        return self.cuda.Stream(non_blocking=True)


def _header(ptx: str) -> re.Match[str]:
    header = _PTX_HEADER.search(ptx)
    assert header is not None
    return header


def check_loadable(ptx: str, card: str, capability: int, driver_version: int) -> None:
    """Refuse PTX that the driver would. `driver_version` is as CUDA gives it: 12040 for 12.4."""
    header = _header(ptx)
    major, minor, compiled_for = map(int, header.groups()[:3])
    if compiled_for > capability or (header[4] and compiled_for != capability):
        runs_on = f"only on sm_{compiled_for}" if header[4] else f"on sm_{compiled_for} and later"
        raise DeviceError(
            f"a kernel was compiled for sm_{compiled_for}{header[4]}, which runs {runs_on}, and the {card} "
            f"is sm_{capability}. Compile the program without Options.target to get code for this card."
        )
    # PTX 8.0 came with CUDA 12.0, and they count on together, except that PTX 8.5 served two releases.
    needed = major + 4, minor + (major == 8 and minor > 5)
    if needed > (found := (driver_version // 1000, driver_version % 1000 // 10)):
        raise DeviceError(
            f"a kernel is PTX {major}.{minor}, which needs a driver for CUDA {needed[0]}.{needed[1]} or "
            f"later, and this one is for CUDA {found[0]}.{found[1]}. Update the NVIDIA driver."
        )


def describe(name: str, compute_capability: int, memory_bytes: int, attributes: Mapping[str, int]) -> Target:
    """The stored description of a card, or else an estimate from its own attributes and its architecture."""
    multiprocessors, stored = attributes["MultiProcessorCount"], TARGETS_BY_CARD.get(name)
    if stored and stored.multiprocessors == multiprocessors:
        return stored
    target = estimate_target(
        name,
        compute_capability,
        multiprocessors,
        ghz=attributes.get("ClockRate", _USUAL_KHZ) / 1e6,
        threads=attributes["MaxThreadsPerMultiProcessor"],
        shared_bytes=attributes["MaxSharedMemoryPerBlockOptin"],
        l2_bytes=attributes["L2CacheSize"],
        memory_bytes=memory_bytes,
        peak_bytes_per_us=2 * attributes["MemoryClockRate"] * attributes["GlobalMemoryBusWidth"] / 8e3,
    )
    # The rate of f64 differs the most between generations, so of a new one the driver is asked.
    slowdown = attributes.get("SingleToDoublePrecisionPerfRatio")
    is_new = compute_capability not in ARCHITECTURES
    return replace(target, double_precision_slowdown=slowdown) if is_new and slowdown else target
