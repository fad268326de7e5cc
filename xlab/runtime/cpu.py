"""Running an executable without a GPU: kernels on the simulator, library calls in NumPy.

Memory is laid out as it would be on the card, so a fault in buffer assignment shows here too. It starts out
poisoned, so that reading what nothing wrote gives NaN or -1 and not a plausible zero.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from xlab.errors import UnsupportedError
from xlab.gpu.simulator.thread import POISON
from xlab.hlo.shapes import Shape
from xlab.libraries.registry import library_named
from xlab.record.buffers import ALIGNMENT, Slice
from xlab.record.executable import CopyThunk, Executable, KernelThunk, LaunchThunk, LibraryThunk
from xlab.record.kernels import Kernel
from xlab.record.wording import format_bytes
from xlab.runtime.executor import Choice, Program, Stretch, arrange
from xlab.runtime.layouts import in_memory_order
from xlab.runtime.progress import progress
from xlab.runtime.simulator import simulate

MAX_BYTES = 4 * 10**9
#: Work is counted in the operations of single threads, as plans count them. This many take about a minute.
MAX_WORK = 2e10
#: Python's share of a launch or a decision, and NumPy's of a matrix flop, in the same unit.
_STEP_WORK, _FLOP_WORK = 2e4, 0.02


@contextmanager
def simulated(
    executable: Executable, kernels: Sequence[Kernel], arrays: Sequence[np.ndarray]
) -> Iterator[SimulatedDevice]:
    """A device that holds `arrays`, one for each array in the arguments, and is ready to run."""
    with simulated_devices(executable, kernels, [arrays]) as (device,):
        yield device


@contextmanager
def simulated_devices(
    executable: Executable, kernels: Sequence[Kernel], arguments: Iterable[Sequence[np.ndarray]]
) -> Iterator[list[SimulatedDevice]]:
    """A device for each list of arrays."""
    with progress("Simulating", total=check_limits(executable, kernels)) as bar:
        devices = []
        for arrays in arguments:
            devices.append(device := SimulatedDevice(executable, kernels, bar.update))
            placed = zip(executable.arguments, in_memory_order(executable, arrays), strict=True)
            for slice, array in (*executable.constants, *placed):
                device.store(slice, array)
            if executable.seed:
                device.store(executable.seed, np.random.default_rng().integers(0, 256, 8, np.uint8))
        yield devices


def check_limits(executable: Executable, kernels: Sequence[Kernel]) -> float:
    """The work that a run is sure to do. Refuses a program that is too large to simulate."""
    advice = "Run it on a GPU, or compile it for smaller arrays."
    devices = executable.partitioning.devices if executable.partitioning else 1
    if executable.total_bytes * devices > MAX_BYTES:
        needed, limit = format_bytes(executable.total_bytes * devices), format_bytes(MAX_BYTES)
        raise UnsupportedError(f"this program needs {needed}, and the simulator's limit is {limit}. {advice}")
    work = _certain_work(arrange(executable.thunks), kernels) * devices
    if work > MAX_WORK:
        raise UnsupportedError(
            f"this program takes {work:.1e} operations, and the simulator's limit is {MAX_WORK:.0e}. {advice}"
        )
    return work


def _certain_work(program: Program, kernels: Sequence[Kernel]) -> float:
    total = 0.0
    for part in program:
        if isinstance(part, Stretch):
            total += sum(_work(kernels[each.kernel]) for each in part.launches)
        elif isinstance(part, Choice):
            total += min(_certain_work(branch, kernels) for branch in part.branches)
        elif part.thunk.trip_count is not None:
            total += part.thunk.trip_count * max(_certain_work(part.body, kernels), _STEP_WORK)
    return total


def _work(kernel: Kernel) -> float:
    work = kernel.plan.work
    return _STEP_WORK + work.operations + work.matrix_flops * (1 if kernel.code else _FLOP_WORK)


class SimulatedDevice:
    def __init__(
        self, executable: Executable, kernels: Sequence[Kernel], report: Callable[[float], object]
    ) -> None:
        self._kernels, self._report = kernels, report
        self._memory = [_poisoned(each.size) for each in executable.allocations]
        self._work = 0.0

    def view(self, slice: Slice) -> np.ndarray:
        return self._memory[slice.allocation][slice.offset : slice.offset + slice.size]

    def fetch(self, slice: Slice, shape: Shape) -> np.ndarray:
        self._spend(_STEP_WORK)
        return np.ndarray(shape.sizes, shape.element_type.dtype, self.view(slice)).copy()

    def store(self, slice: Slice, array: np.ndarray) -> None:
        self.view(slice)[:] = np.frombuffer(array.tobytes(), np.uint8)

    def launch(self, stretch: Stretch) -> None:
        for thunk in stretch.launches:
            self._launch(thunk)
            self._spend(_work(self._kernels[thunk.kernel]))

    def _launch(self, thunk: LaunchThunk) -> None:
        if isinstance(thunk, CopyThunk):
            self.view(thunk.destination)[:] = self.view(thunk.source)
        elif isinstance(thunk, LibraryThunk):
            workspace = self.view(thunk.workspace) if thunk.workspace else np.empty(0, np.uint8)
            library_named(thunk.name).reference(thunk.config, list(map(self.view, thunk.arrays)), workspace)
        elif isinstance(thunk, KernelThunk):
            # The arena still holds earlier arrays, which would hide an element that a kernel fails to write.
            count = len(self._kernels[thunk.kernel].instruction.operands)
            for slice in thunk.arguments[count:]:
                if slice not in thunk.arguments[:count]:
                    self.view(slice).fill(POISON)
            simulate(self._kernels[thunk.kernel], [self.view(each) for each in thunk.arguments])

    def _spend(self, work: float) -> None:
        self._work += work
        self._report(work)
        if self._work > MAX_WORK:
            raise UnsupportedError(
                f"the program was still running at the simulator's limit of {MAX_WORK:.0e} operations. "
                "Does a loop never end?"
            )


def _poisoned(size: int) -> np.ndarray:
    block = np.full(size + ALIGNMENT, POISON, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size]
