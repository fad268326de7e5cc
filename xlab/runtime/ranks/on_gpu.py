"""A rank on a GPU: its kernels and NCCL's collectives replay as one graph."""

import os
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from xlab.errors import DeviceError
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.collectives import Collective
from xlab.hlo.sharding.mesh import device_order, other_axes
from xlab.hlo.sharding.partitioning import Whole
from xlab.hlo.types import type_of
from xlab.libraries.nccl import Communicator, binding
from xlab.record.buffers import Slice
from xlab.record.profile import Profile
from xlab.runtime import profiler
from xlab.runtime.arrays import contiguous, is_cupy
from xlab.runtime.card import Card
from xlab.runtime.executor import Stretch, execute, is_collective
from xlab.runtime.gpu import GpuProgram, Run
from xlab.runtime.pieces import join, piece_of
from xlab.runtime.ranks.rank import Partitioned, Rank, in_background
from xlab.runtime.ranks.rendezvous import RankError, Rendezvous, name_ranks
from xlab.runtime.streams import CollectiveStream

T = TypeVar("T")
#: How long a failure waits for NCCL to let go of the card.
_ABORT_SECONDS = 2


class GpuRank(Rank):
    def __init__(self, rendezvous: Rendezvous, is_process: bool, card: Card) -> None:
        super().__init__(rendezvous, is_process)
        self._card = card
        self._communicators: dict[tuple[int, ...], Communicator] = {}
        self._loaded: WeakKeyDictionary[Partitioned, GpuProgram] = WeakKeyDictionary()

    def run(self, program: Partitioned, arrays: Sequence[Any]) -> list[Any]:
        card, needed = self._card, program.executable.total_bytes
        with self.together(program, "run"), card.cuda.Device(card.number), card.exclusively(needed):
            loaded = self._load(program)
            run = loaded.bind(self._pieces(program, arrays), keep=())
            self.agree("the start")  # Allocating on one GPU of a process can wait for another's collective.
            execute(loaded.program, device := _InStep(self, run))
            device.finish()
            if not self.is_process:
                return run.results()
            on_gpu, pairs = (
                any(map(is_cupy, arrays)),
                zip(program.partitioning.results, run.results(), strict=True),
            )
            return [self._whole(program, whole, piece, run, on_gpu) for whole, piece in pairs]

    def profile(self, program: Partitioned, arrays: Sequence[Any] | None, target: str) -> Profile:
        """All ranks take the same samples, so each collective is timed with the others in it."""
        doing = "profile" if arrays is not None else "profile, with no arguments,"
        with self.together(program, doing), self._card.cuda.Device(self._card.number):
            loaded = self._load(program)
            pieces = None if arrays is None else self._pieces(program, arrays)
            self.agree("the start")
            return self.watch(lambda: profiler.profile(loaded, pieces, target))

    def watch(self, work: Callable[[], T]) -> T:
        def on_card() -> T:
            with self._card.cuda.Device(self._card.number):
                return work()

        try:
            return super().watch(on_card)
        except binding().NcclError as error:
            self.rendezvous.check()  # A rank's death is the likelier cause, and the clearer one.
            raise DeviceError(f"NCCL reported {error}. NCCL_DEBUG=WARN shows its reasons.") from error

    def abandon(self) -> None:
        self._loaded.clear()
        aborts = [abort for each in self._communicators.values() for abort in each.aborts()]
        wait(list(map(in_background, aborts)), _ABORT_SECONDS)

    def _pieces(self, program: Partitioned, arrays: Sequence[Any]) -> list[Any]:
        pairs = zip(program.partitioning.arguments, arrays, strict=True)
        return [piece_of(whole, array, self.partition(program)) for whole, array in pairs]

    def _load(self, program: Partitioned) -> GpuProgram:
        if program.assignment not in self._communicators:
            self._communicators[program.assignment] = self._connect(self.partition(program))
        if program not in self._loaded:
            communicator = self._communicators[program.assignment]
            loaded = GpuProgram(self._card, program.executable, program.kernels)
            loaded.collectives = self.watch(
                lambda: CollectiveStream(self._card, communicator, program.executable)
            )
            self._loaded[program] = loaded
        return self._loaded[program]

    def _connect(self, partition: int) -> Communicator:
        nccl, host = binding(), os.environ.get("NCCL_HOSTID") or socket.gethostname()
        bus = self._card.cuda.Device(self._card.number).pci_bus_id
        cards = self.gather(f"GPU {bus} of {host}".encode())
        if shared := next((each for each in cards if cards.count(each) > 1), None):
            ranks = name_ranks(rank for rank, each in enumerate(cards) if each == shared)
            raise RankError(
                f"{ranks} have the same card, {shared.decode()}, and NCCL needs one for each. Start no more "
                "processes on a node than it has GPUs. One process runs every partition in turn on one GPU."
            )
        unique_id = self.gather(b"" if self.rendezvous.rank else nccl.get_unique_id())[0]
        return self.watch(lambda: Communicator(partition, self.rendezvous.size, unique_id))

    def _whole(self, program: Partitioned, whole: Whole, piece: Any, run: Run, on_gpu: bool) -> Any:
        """Gather a result along the axes that split it."""
        import cupy

        devices, partition = program.partitioning.devices, self.partition(program)
        pieces, axes = [piece] * devices, tuple(sorted(whole.sharding.axes, reverse=True))
        if axes and piece.size:
            members = device_order(axes)
            groups = tuple(tuple((x + members).tolist()) for x in device_order(other_axes(axes, devices)))
            given, taken = contiguous(piece), cupy.ndarray((len(members), *piece.shape), piece.dtype)

            def gather() -> None:
                call = self._communicators[program.assignment].prepare(
                    Collective("all-gather", devices, groups, 0), [Shape(type_of(piece.dtype), piece.shape)]
                )
                call([given.data.ptr, taken.data.ptr], 0, run.stream.ptr)
                run.stream.synchronize()

            self.watch(gather)
            for number, holder in enumerate(next(each for each in groups if partition in each)):
                pieces[holder] = taken[number]
        return join(whole, pieces, on_gpu, partition)


class _InStep:
    """A run whose waits are watched, and that checks after each decision that all ranks went the same way."""

    def __init__(self, rank: GpuRank, run: Run) -> None:
        self._rank, self._run, self._has_decided = rank, run, False

    def launch(self, stretch: Stretch) -> None:
        if self._has_decided and (first := next(filter(is_collective, stretch.launches), None)):
            self._rank.agree(self._run.program.kernels[first.kernel].name)
            self._has_decided = False
        self._rank.watch(lambda: self._run.launch(stretch))

    def fetch(self, slice: Slice, shape: Shape) -> np.ndarray:
        self._has_decided = True
        return self._rank.watch(lambda: self._run.fetch(slice, shape))

    def finish(self) -> None:
        if self._has_decided:
            self._rank.agree("the end")
        self._rank.watch(self._run.stream.synchronize)
