"""Running one executable on a caller's arrays, wherever they live and wherever it is to run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from xlab.errors import InvalidInputError, UnsupportedError
from xlab.hlo.sharding.partitioning import Partitioning
from xlab.record.executable import Executable
from xlab.record.kernels import Kernel
from xlab.runtime.arrays import all_cupy, is_cupy, is_jax, take, to_host
from xlab.runtime.card import Card, attached_card, why_no_gpu
from xlab.runtime.cpu import simulated, simulated_devices
from xlab.runtime.executor import Device, arrange, execute, fetch_results
from xlab.runtime.gpu import GpuProgram
from xlab.runtime.partitions import run_in_turn

Place = Literal["gpu", "simulator"]


def choose_place(on: object) -> Place:
    if on is None:
        return "simulator" if why_no_gpu() else "gpu"
    if on == "gpu":
        return "gpu"
    if on == "simulator":
        return "simulator"
    raise InvalidInputError(f'on must be "gpu", "simulator" or None, not {on!r}')


class Runner:
    """`arrays` are flat lists, one entry for each array in the arguments, already checked against them."""

    def __init__(self, executable: Executable, kernels: Sequence[Kernel]) -> None:
        self.executable, self.kernels = executable, kernels
        self._loaded: dict[Card, GpuProgram] = {}
        self._latest: GpuProgram | None = None

    def on_gpu(self, purpose: str) -> GpuProgram:
        self._require_one_device(purpose)
        return self._program(purpose)

    def _require_one_device(self, purpose: str) -> None:
        if partitioning := self.executable.partitioning:
            raise UnsupportedError(
                f"{purpose} needs a program for one device, and this one is partitioned over "
                f"{partitioning.devices}. With Options(use_spmd_partitioning=False), one does all the work"
            )

    def _program(self, purpose: str) -> GpuProgram:
        if (latest := self._latest) is None or not latest.card.is_current():
            card = attached_card(purpose)
            if card not in self._loaded:
                self._loaded.setdefault(card, GpuProgram(card, self.executable, self.kernels))
            latest = self._latest = self._loaded[card]
        return latest

    def run(self, arrays: Sequence[Any], on: Place) -> list[Any]:
        if self.executable.partitioning:
            return self._run_partitions(self.executable.partitioning, arrays, on)
        if on == "simulator":
            with self.device(arrays, on) as device:
                execute(arrange(self.executable.thunks), device)
                return fetch_results(self.executable, device)
        program = self._program('run(on="gpu")')
        if all_cupy(arrays):
            return program.run(arrays, stay_on_gpu=True, wait=False)
        taken = take(arrays)
        on_card = {n: arrays[n] for n, each in enumerate(taken) if not isinstance(each, np.ndarray)}
        # JAX may share an array's memory with other arrays and with queued work, so it is never written.
        immutable = [number for number, each in on_card.items() if is_jax(each)]
        # Another library may free and reuse an argument the moment that we return, so then we wait.
        wait = not all(map(is_cupy, on_card.values()))
        results = program.run(taken, stay_on_gpu=bool(on_card), wait=wait, keep=immutable)
        for number in immutable:
            is_donated = self.executable.arguments[number].allocation in self.executable.donated
            if is_donated and not arrays[number].is_deleted():
                arrays[number].delete()  # as `jax.jit` does
        return results

    def _run_partitions(self, partitioning: Partitioning, arrays: Sequence[Any], on: Place) -> list[Any]:
        executable, wholes = self.executable, to_host(arrays)
        pieces = (partitioning.split(wholes, device) for device in range(partitioning.devices))
        if on == "simulator":
            with simulated_devices(executable, self.kernels, pieces) as devices:
                run_in_turn(arrange(executable.thunks), devices)
                return partitioning.join([fetch_results(executable, each) for each in devices])
        program = self._program('run(on="gpu")')
        with program.card.exclusively(executable.total_bytes * partitioning.devices):
            run_in_turn(program.program, runs := [program.bind_apart(x) for x in pieces])
            results = partitioning.join([fetch_results(executable, each) for each in runs])
            if all(isinstance(each, np.ndarray) for each in take(arrays)):
                return results
            return [program.to_card(each) for each in results]

    @contextmanager
    def device(self, arrays: Sequence[Any], on: Place) -> Iterator[Device]:
        """A device that holds the arguments, for a caller that drives it. They are never overwritten."""
        self._require_one_device("checking each kernel")
        if on == "simulator":
            with simulated(self.executable, self.kernels, to_host(arrays)) as device:
                yield device
        else:
            program = self.on_gpu('on="gpu"')
            with program.card.exclusively(self.executable.total_bytes):
                yield program.bind(take(arrays))
