"""Running an executable on a GPU.

Launching from Python costs more than a small kernel takes, so each stretch of launches is captured once as a
CUDA graph and then replayed. A graph has its addresses baked in. Constants and scratch stay where they are,
and CuPy's pool tends to hand a loop the same few addresses for its outputs, so graphs are kept by address.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from operator import attrgetter
from typing import Any

import numpy as np

from xlab.cost.hardware import VECTOR_BYTES
from xlab.emitters.parallel import MIN_KERNELS, with_code, worker_count
from xlab.errors import DeviceError, InvalidInputError
from xlab.hlo.shapes import Shape
from xlab.hlo.sizes import round_up
from xlab.record.buffers import Slice
from xlab.record.executable import (
    CopyThunk,
    Executable,
    KernelThunk,
    LaunchThunk,
    LibraryThunk,
    launch_thunks,
)
from xlab.record.kernels import Kernel
from xlab.runtime.arrays import Borrowed, Borrower, contiguous
from xlab.runtime.calls import prepared
from xlab.runtime.card import Card, Function, Graph, Memory, Stream
from xlab.runtime.executor import Stretch, arrange, execute, fetch_results, is_collective
from xlab.runtime.launching import Listing, launch_kernel, listing_of
from xlab.runtime.layouts import in_logical_order, in_memory_order
from xlab.runtime.progress import progress
from xlab.runtime.streams import CollectiveStream

#: How many sets of addresses a program keeps graphs for.
MAX_CACHED_ADDRESS_SETS = 16
#: CuPy's pool rounds sizes up to this many bytes.
_POOL_UNIT = 512
#: Outputs up to this size share one block. A pool in use has small free blocks by the hundred, and would
#: hardly ever hand out the same set twice.
_SMALL_OUTPUT = 1 << 20

_address = attrgetter("ptr")


class _Arena:
    """Programs run one after another, so all on a card share scratch. It goes when the last of them does."""

    memory: Memory = None
    size = 0

    def at_least(self, card: Card, size: int) -> Memory:
        if self.memory is None or size > self.size:
            self.release()  # first, so that the old and the new need not fit together
            self.memory, self.size = card.allocate_lasting(size), size
        return self.memory

    def release(self) -> None:
        self.memory, self.size = None, 0


_arenas: weakref.WeakValueDictionary[Card, _Arena] = weakref.WeakValueDictionary()


def overlapping(spans: Iterable[tuple[int, int, int]]) -> set[int]:
    """Each span is an address, a size and a number. Gives the numbers of those that share memory."""
    found: set[int] = set()
    reach, holder = 0, -1
    for start, size, number in sorted(spans):
        if start < reach:
            found |= {holder, number}
        reach, holder = max((reach, holder), (start + size, number))
    return found


class GpuProgram:
    """An executable with its kernels loaded and its constants on the card."""

    #: Set where this is one partition, and NCCL joins it to the others.
    collectives: CollectiveStream | None = None

    def __init__(self, card: Card, executable: Executable, kernels: Sequence[Kernel]) -> None:
        if executable.compute_capability > card.compute_capability:
            raise DeviceError(
                f"this program was compiled for sm_{executable.compute_capability}, and the {card.name} is "
                f"sm_{card.compute_capability}. Compile it without Options.target to get code for this card."
            )
        shared = max((x.shared_bytes for each in kernels for x in each.plan.launches), default=0)
        if shared > card.target.shared_bytes_per_block:
            raise DeviceError(
                f"a kernel needs {shared:,} bytes of shared memory, and the {card.name} has "
                f"{card.target.shared_bytes_per_block:,}. Compile the program without Options.target."
            )
        import cupy

        self.card, self.executable, self.kernels = card, executable, kernels
        self.program, self._ndarray = arrange(executable.thunks), cupy.ndarray
        self._graphs: dict[tuple[int, ...], dict[Stretch, Graph]] = {}
        allocations = list(enumerate(executable.allocations))
        self._scratch = next(number for number, each in allocations if each.role == "scratch")
        self._outputs: dict[int, list[int]] = {}
        self._small_outputs: dict[int, int] = {}
        self._small_bytes = 0
        for number, each in allocations:
            size = round_up(each.size, _POOL_UNIT)
            if each.role == "output" and size > _SMALL_OUTPUT:
                self._outputs.setdefault(size, []).append(number)
            elif each.role == "output":
                self._small_outputs[number] = self._small_bytes
                self._small_bytes += size
        self._arguments = [each.allocation for each in executable.arguments]
        self._donated = frozenset(executable.donated)
        self._results = [
            (slice.allocation, shape.sizes, shape.element_type.dtype)
            for slice, shape in zip(executable.results, executable.result.leaves, strict=True)
        ]
        shapes = (leaf for each in (*executable.parameters, executable.result) for leaf in each.leaves)
        self._has_layouts = any(each.layout for each in shapes)
        #: None if arguments may have to be copied, which takes more than their addresses.
        self.borrower = None if self._donated or self._has_layouts else Borrower()
        self._total_bytes = executable.total_bytes
        #: By kernel: its launches' functions, and whether they wait for the launch before them.
        self.functions: dict[int, list[Function]] = {}
        self.waiting: set[int] = set()
        with card.exclusively(executable.total_bytes):
            self._arena = _arenas.setdefault(card, _Arena())
            self._constants = self._upload_constants()
            self._load_kernels()

    def run(
        self, arrays: Sequence[Any], stay_on_gpu: bool, wait: bool, keep: Collection[int] = ()
    ) -> list[Any]:
        """`arrays` are NumPy's or CuPy's. Results left on the GPU may be unfinished, unless we `wait`.

        The arguments whose numbers are in `keep` are not overwritten, even if they are donated.
        """
        try:  # `Card.exclusively`, spelled out: entering it would be a tenth of a small call.
            with self.card.lock:
                return self._run(arrays, stay_on_gpu, wait, keep)
        except Exception as error:
            self.card.explain(error, self._total_bytes)
            raise

    def run_at(self, given: Mapping[int, int]) -> None:
        """Run in the caller's memory. `given` has the address of each argument's and output's allocation."""
        with self.card.exclusively(self._total_bytes):
            memory = self._own_memory(stream := self.card.stream())
            addresses = [given[number] if each is None else each.ptr for number, each in enumerate(memory)]
            execute(self.program, self._at(tuple(addresses), memory, stream))

    def bind(self, arrays: Sequence[Any], keep: Collection[int] | None = None) -> Run:
        """Find memory for one run. The donated arguments in `keep`, by default all, are copied first."""
        if self._has_layouts:
            arrays = in_memory_order(self.executable, arrays)
        try:
            return self._bind(arrays, keep)
        except MemoryError:
            self.release_scratch()
            raise

    def bind_apart(self, arrays: Sequence[np.ndarray]) -> Run:
        """As `bind`, with scratch of its own, for runs that take turns."""
        scratch = self.card.cuda.alloc(self.executable.allocations[self._scratch].size)
        return self._bind(in_memory_order(self.executable, arrays), None, scratch)

    def to_card(self, array: np.ndarray) -> Any:
        return self._ndarray(array.shape, array.dtype, self._place(array, True, self.card.stream()))

    def release_scratch(self) -> None:
        """Give the card's shared scratch back to CuPy's pool. The next run takes it again."""
        with self.card.exclusively(0):
            self._arena.release()

    def results(self, memory: Sequence[Memory]) -> list[Any]:
        ndarray = self._ndarray
        arrays = [ndarray(sizes, dtype, memory[allocation]) for allocation, sizes, dtype in self._results]
        return in_logical_order(self.executable, arrays) if self._has_layouts else arrays

    def _bind(self, arrays: Sequence[Any], keep: Collection[int] | None, scratch: Memory = None) -> Run:
        """A program may have hundreds of arrays, so what is done for each of them is kept to little."""
        card, stream = self.card, self.card.stream()
        memory = self._own_memory(stream, scratch)
        private = self._donated
        if private and keep is not None:
            private &= self._overlapping_arguments(arrays) | {self._arguments[number] for number in keep}
        placed = None if private else self._as_they_lie(arrays)
        if placed is None:
            pairs = zip(self._arguments, arrays, strict=True)
            placed = [self._place(array, allocation in private, stream) for allocation, array in pairs]
        for number, each in zip(self._arguments, placed, strict=True):
            memory[number] = each
        if self._small_outputs:
            block = card.cuda.alloc(self._small_bytes)
            for number, offset in self._small_outputs.items():
                memory[number] = block + offset if offset else block
        for size, numbers in self._outputs.items():
            # Outputs of one size could swap addresses between runs, at the cost of a new graph.
            blocks = sorted(map(card.cuda.alloc, [size] * len(numbers)), key=_address)
            for number, block in zip(numbers, blocks, strict=True):
                memory[number] = block
        return self._at(tuple(map(_address, memory)), memory, stream)

    def _own_memory(self, stream: Stream, scratch: Memory = None) -> list[Memory]:
        """By allocation: the constants, with a fresh seed, and the scratch."""
        card, executable, memory = self.card, self.executable, self._constants.copy()
        if seed := executable.seed:
            fresh = np.random.default_rng().integers(0, 256, 8, np.uint8)
            card.upload(memory[seed.allocation].ptr + seed.offset, fresh, stream)
        if scratch is None:
            scratch = self._arena.at_least(card, executable.allocations[self._scratch].size)
        memory[self._scratch] = scratch
        return memory

    def _at(self, addresses: tuple[int, ...], memory: list[Memory], stream: Stream) -> Run:
        graphs = self._graphs[addresses] = self._graphs.pop(addresses, {})
        if len(self._graphs) > MAX_CACHED_ADDRESS_SETS:
            del self._graphs[next(iter(self._graphs))]
        return Run(self, stream, memory, addresses, graphs)

    def _run(self, arrays: Sequence[Any], stay_on_gpu: bool, wait: bool, keep: Collection[int]) -> list[Any]:
        run = self.bind(arrays, keep)
        execute(self.program, run)
        if wait:
            run.stream.synchronize()
        return run.results() if stay_on_gpu else fetch_results(self.executable, run)

    def _as_they_lie(self, arrays: Sequence[Any]) -> list[Memory] | None:
        """The arrays' own memory, if kernels can read every one of them there."""
        found, ndarray, card = [], self._ndarray, self.card.number
        for each in arrays:
            if type(memory := each) is not Borrowed:
                if type(each) is not ndarray or not each.flags.c_contiguous:
                    return None
                if (memory := each.data).ptr % VECTOR_BYTES or memory.device_id != card:
                    return None
            found.append(memory)
        return found

    def _place(self, array: Any, must_copy: bool, stream: Stream) -> Memory:
        card = self.card
        if isinstance(array, Borrowed):
            return array
        if isinstance(array, np.ndarray):
            memory = card.cuda.alloc(array.nbytes)
            card.upload(memory.ptr, array, stream)
            return memory
        if array.size and array.data.device_id != card.number:
            raise InvalidInputError(
                f"an argument is on GPU {array.data.device_id}, but CuPy's current GPU is {card.number}"
            )
        array = contiguous(array)
        if not array.size or not (must_copy or array.data.ptr % VECTOR_BYTES):
            return array.data
        memory = card.cuda.alloc(array.nbytes)
        card.copy(memory.ptr, array.data.ptr, array.nbytes, stream)
        return memory

    def _overlapping_arguments(self, arrays: Sequence[Any]) -> set[int]:
        """The allocations of the arguments that share memory with another."""
        return overlapping(
            (array.data.ptr, array.nbytes, slice.allocation)
            for slice, array in zip(self.executable.arguments, arrays, strict=True)
            if not isinstance(array, np.ndarray)
        )

    def _upload_constants(self) -> list[Memory]:
        """By allocation, with None for those that each run brings."""
        executable, stream = self.executable, self.card.stream()
        passed = {each.allocation for each in executable.arguments}
        memory: list[Memory] = [None] * len(executable.allocations)
        for number, each in enumerate(executable.allocations):
            if each.role in ("constant", "argument") and number not in passed:
                memory[number] = self.card.allocate_lasting(each.size)
        for slice, array in executable.constants:
            self.card.upload(memory[slice.allocation].ptr + slice.offset, array, stream)
        return memory

    def _load_kernels(self) -> None:
        listings: dict[Kernel, Listing] = {}

        def generated(kernels: Iterable[Kernel]) -> Iterator[str]:
            for each in progress("Generating code", kernels, len(self.kernels)):
                if each.code:
                    listings[each] = listing_of(each, self.executable.compute_capability)
                    yield listings[each].ptx

        kernels = with_code(self.kernels)
        first = [*islice(kernels, 1)]  # This starts the workers, which go on while the libraries get ready.
        for thunk in launch_thunks(self.executable.thunks):
            if isinstance(thunk, LibraryThunk) and not is_collective(thunk):
                prepared(self.card, thunk.name, thunk.config)
        jobs = worker_count() if len(self.kernels) >= MIN_KERNELS else 1
        self.card.load(generated(chain(first, kernels)), jobs)
        for number, each in enumerate(self.kernels):
            if each.code:
                self.functions[number] = [
                    self.card.function(listings[each].ptx, symbol, launch.shared_bytes)
                    for symbol, launch in zip(each.code.symbols, each.plan.launches, strict=True)
                ]
        self.waiting = {n for n, each in enumerate(self.kernels) if each.code and listings[each].waits}


@dataclass(slots=True)
class Run:
    """A program with an address for each allocation: the device that the executor drives."""

    program: GpuProgram
    stream: Stream
    memory: list[Memory]
    addresses: tuple[int, ...]
    graphs: dict[Stretch, Graph]

    def address(self, slice: Slice) -> int:
        return self.addresses[slice.allocation] + slice.offset

    def results(self) -> list[Any]:
        return self.program.results(self.memory)

    def fetch(self, slice: Slice, shape: Shape) -> np.ndarray:
        return self.program.card.download(
            self.address(slice), shape.element_type.dtype, shape.sizes, self.stream
        )

    def store(self, slice: Slice, array: np.ndarray) -> None:
        self.program.card.upload(self.address(slice), array, self.stream)

    def launch(self, stretch: Stretch) -> None:
        if stretch not in self.graphs:
            if not stretch.is_captured:
                self.enqueue(stretch.launches, self.stream)
                return
            self.graphs[stretch] = self.program.card.capture(partial(self.enqueue, stretch.launches))
        self.graphs[stretch].launch(self.stream)

    def enqueue(self, thunks: Sequence[LaunchThunk], stream: Stream) -> None:
        if collectives := self.program.collectives:
            collectives.enqueue(thunks, stream, self.address, self._enqueue)
        else:
            self._enqueue(thunks, stream)

    def _enqueue(self, thunks: Sequence[LaunchThunk], stream: Stream) -> None:
        """Only generated kernels overlap: a library's may let the next one start before it has ended."""
        card, follows_kernel = self.program.card, False
        for thunk in thunks:
            follows_kernel &= isinstance(thunk, KernelThunk)
            if isinstance(thunk, CopyThunk):
                card.copy(
                    self.address(thunk.destination), self.address(thunk.source), thunk.source.size, stream
                )
            elif isinstance(thunk, LibraryThunk):
                call, arrays = prepared(card, thunk.name, thunk.config), list(map(self.address, thunk.arrays))
                call(arrays, self.address(thunk.workspace) if thunk.workspace else 0, stream.ptr)
            elif isinstance(thunk, KernelThunk):
                addresses = list(map(self.address, thunk.arguments))
                launches = self.program.kernels[thunk.kernel].plan.launches
                for function, launch in zip(self.program.functions[thunk.kernel], launches, strict=True):
                    if launch.blocks:
                        overlaps = follows_kernel and thunk.kernel in self.program.waiting
                        launch_kernel(function, launch, addresses, stream, overlaps)
                        follows_kernel = True
