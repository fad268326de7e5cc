"""Running one executable on a caller's arrays, wherever they live and wherever it is to run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from xlab.errors import InvalidInputError, UnsupportedError
from xlab.hlo.module import Module
from xlab.hlo.sharding.partitioning import Partitioning
from xlab.options import Options
from xlab.record.executable import Executable
from xlab.record.kernels import Kernel
from xlab.record.profile import Profile
from xlab.runtime import profiler
from xlab.runtime.arrays import all_cupy, is_cupy, is_jax, take, to_host
from xlab.runtime.card import Card, attached_card, why_no_gpu
from xlab.runtime.cpu import simulated, simulated_devices
from xlab.runtime.executor import Device, arrange, execute, fetch_results
from xlab.runtime.gpu import GpuProgram
from xlab.runtime.partitions import run_in_turn
from xlab.runtime.pieces import join, take_wholes
from xlab.runtime.ranks.rank import Partitioned
from xlab.runtime.ranks.team import has_ranks, on_each_rank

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
    """`arrays` are flat lists, one entry for each array in the arguments, already checked against them.

    A partitioned program also needs the `module` that it was compiled from, and its `options`.
    """

    def __init__(
        self,
        executable: Executable,
        kernels: Sequence[Kernel],
        module: Module | None = None,
        options: Options | None = None,
    ) -> None:
        self.executable, self.kernels = executable, kernels
        self._partitioned = None
        if partitioning := executable.partitioning:
            module, options = module or kernels[0].module, options or Options()
            assignment = options.device_assignment or tuple(range(partitioning.devices))
            seconds = options.nccl_termination_timeout_seconds
            self._partitioned = Partitioned(module, executable, kernels, partitioning, assignment, seconds)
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
        if partitioned := self._partitioned:
            if has_ranks(partitioned, on == "gpu"):
                return self._run_on_ranks(partitioned, arrays, on)
            return self._run_in_turn(partitioned.partitioning, arrays, on)
        if on == "simulator":
            with self.device(arrays, on) as device:
                execute(arrange(self.executable.thunks), device)
                return fetch_results(self.executable, device)
        program = self._program('run(on="gpu")')
        if all_cupy(arrays):
            return program.run(arrays, stay_on_gpu=True, wait=False)
        if program.borrower and (borrowed := program.borrower.borrow(arrays)):
            return program.run(borrowed, stay_on_gpu=True, wait=True)
        taken = take(arrays)
        on_card = {n: arrays[n] for n, each in enumerate(taken) if not isinstance(each, np.ndarray)}
        # JAX may share an array's memory with other arrays and with queued work, so it is never written.
        immutable = [number for number, each in on_card.items() if is_jax(each)]
        # Another library may free and reuse an argument the moment that we return, so then we wait.
        wait = not all(map(is_cupy, on_card.values()))
        results = program.run(taken, stay_on_gpu=bool(on_card), wait=wait, keep=immutable)
        if program.borrower:
            program.borrower.learn(arrays, taken)
        for number in immutable:
            is_donated = self.executable.arguments[number].allocation in self.executable.donated
            if is_donated and not arrays[number].is_deleted():
                arrays[number].delete()  # as `jax.jit` does
        return results

    def profile(self, arrays: Sequence[Any] | None, target: str) -> Profile:
        """On made-up inputs if there are no `arrays`."""
        if (partitioned := self._partitioned) is None:
            return profiler.profile(
                self._program("profiling"), None if arrays is None else take(arrays), target
            )
        attached_card("profiling")
        if has_ranks(partitioned, on_gpu=True):
            wholes = None if arrays is None else take_wholes(arrays)
            return on_each_rank(partitioned, True, lambda rank: rank.profile(partitioned, wholes, target))[0]
        pieces = None if arrays is None else list(_all_pieces(partitioned.partitioning, arrays))
        return profiler.profile_alone(self._program("profiling"), pieces, target)

    def _run_on_ranks(self, partitioned: Partitioned, arrays: Sequence[Any], on: Place) -> list[Any]:
        wholes = take_wholes(arrays) if on == "gpu" else arrays
        by_rank = on_each_rank(partitioned, on == "gpu", lambda rank: rank.run(partitioned, wholes))
        if len(by_rank) < partitioned.partitioning.devices:  # A process among others has gathered them.
            return by_rank[0]
        results, on_gpu = partitioned.partitioning.results, any(map(is_cupy, wholes))
        return [join(whole, pieces, on_gpu) for whole, *pieces in zip(results, *by_rank, strict=True)]

    def _run_in_turn(self, partitioning: Partitioning, arrays: Sequence[Any], on: Place) -> list[Any]:
        executable = self.executable
        if on == "simulator":
            with simulated_devices(executable, self.kernels, _all_pieces(partitioning, arrays)) as devices:
                run_in_turn(arrange(executable.thunks), devices)
                return partitioning.join([fetch_results(executable, each) for each in devices])
        program, wholes = self._program('run(on="gpu")'), take_wholes(arrays)
        with program.card.exclusively(executable.total_bytes * partitioning.devices):
            runs = list(map(program.bind_apart, _all_pieces(partitioning, wholes)))
            run_in_turn(program.program, runs)
            results = partitioning.join([fetch_results(executable, each) for each in runs])
            return list(map(program.to_card, results)) if any(map(is_cupy, wholes)) else results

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


def _all_pieces(partitioning: Partitioning, arrays: Sequence[Any]) -> Iterator[list[np.ndarray]]:
    wholes = to_host(arrays)
    return (partitioning.split(wholes, device) for device in range(partitioning.devices))
