"""Interpreting a program on all its devices: a thread each, which meet at every collective.

A partitioned module gives each device its pieces. A module that still has the whole's shapes, but holds a
shard_map, is run whole by every device, and each takes its own piece only inside the shard_map.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from xlab.errors import UnsupportedError
from xlab.hlo import limits
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.ops.base import Value
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.annotations import ENTERING, LEAVING, manual_shardings, target_of
from xlab.hlo.sharding.asynchronous import DONES, STARTS, synchronous
from xlab.hlo.sharding.collectives import DIVERGED, PARTITION_ID, Arrays, Collective, is_collective

MAX_DEVICES = 1024

#: One device's meaning for an instruction that involves the others, or None for any other instruction.
Exchange = Callable[[Computation, Instruction], Callable[..., Value] | None]
_Together = Callable[[Sequence[Arrays]], Sequence[Arrays]]


def run_in_lockstep(module: Module, devices: int, run: Callable[[int, Exchange], Value]) -> list[Value]:
    """What `run` gives for each device."""
    limits.check_limit("devices in the interpreter", devices, MAX_DEVICES)
    if drawn := next((each for each in module.instructions() if each.opcode == "rng"), None):
        raise UnsupportedError(f"cannot evaluate {drawn.describe()}: each device would draw its own numbers")
    meeting = _Meeting(module, devices)

    def run_one(device: int) -> Value:
        try:
            result = run(device, partial(meeting.exchange, device))
            meeting.meet(device, None, lambda arrays: arrays, ())
        except BaseException:
            meeting.barrier.abort()
            raise
        return result

    with ThreadPoolExecutor(devices) as pool:
        try:
            futures = [pool.submit(run_one, device) for device in range(devices)]
            errors = [each.exception() for each in futures]
        finally:
            meeting.barrier.abort()
    for error in errors:
        if error and not isinstance(error, threading.BrokenBarrierError):
            raise error
    return [each.result() for each in futures]


class _Meeting:
    def __init__(self, module: Module, devices: int) -> None:
        self._module, self._devices = module, devices
        self._brought: list[Any] = [None] * devices
        self._results: Sequence[Arrays] = ()
        self.barrier = threading.Barrier(devices, self._settle)

    def meet(self, device: int, id: int | None, together: _Together, operands: Arrays) -> Arrays:
        self._brought[device] = id, together, operands
        self.barrier.wait()
        return self._results[device]

    def _settle(self) -> None:
        ids, functions, operands = zip(*self._brought, strict=True)
        if len(set(ids)) > 1:
            raise UnsupportedError(DIVERGED)
        self._results = functions[0](operands)

    def exchange(self, device: int, home: Computation, each: Instruction) -> Callable[..., Value] | None:
        def shaped(arrays: Arrays) -> Value:
            return arrays[0] if isinstance(each.shape, Shape) else tuple(arrays)

        if each.opcode == PARTITION_ID:
            return lambda: np.array(device, each.array.element_type.dtype)
        if each.opcode in DONES:
            return lambda started: started
        if each.opcode in STARTS:  # Only its done reads it, so the result alone will do for its value.
            return self.exchange(device, home, synchronous(each))
        if is_collective(each):
            together = Collective.of(each, self._module.computations, self._devices).evaluate
            return lambda *operands: shaped(self.meet(device, each.id, together, operands))
        if target_of(each) not in ENTERING | LEAVING:
            return None
        shardings = manual_shardings(self._module, home, each)
        if target_of(each) in ENTERING:
            return lambda *wholes: shaped(
                [s.piece(x, device) for s, x in zip(shardings, wholes, strict=True)]
            )

        def joined(operands: Sequence[Arrays]) -> list[Arrays]:
            arrays = list(zip(shardings, zip(*operands, strict=True), each.shape.leaves, strict=True))
            return [[s.whole(x, leaf.sizes, n) for s, x, leaf in arrays] for n in range(self._devices)]

        return lambda *pieces: shaped(self.meet(device, each.id, joined, pieces))
