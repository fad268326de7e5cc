"""The tensors that a program reads from outside. Each is a parameter, and a fake tensor stands in for it.

Its arguments come first. Any other real tensor that an op meets, such as a weight, is *bound*: every run
reads it afresh, where it lies. A parameter has its tensor's axes in memory order, so a channels-last one is
not copied.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import _disable_current_modes

from xlab.errors import UnsupportedError
from xlab.frontend.torch.lowering.call import inverse, shape_of
from xlab.frontend.torch.memory import Memory
from xlab.frontend.torch.strides import memory_order
from xlab.hlo import ops
from xlab.hlo.values import Value


@dataclass
class Input:
    """`fetch` gives a bound tensor's value for a run."""

    name: str
    real: torch.Tensor
    fake: torch.Tensor
    parameter: Value
    order: list[int]
    fetch: Callable[[], torch.Tensor] | None
    #: The real tensor's memory.
    data: torch.Tensor


class Inputs:
    def __init__(self, fake_mode: FakeTensorMode, memory: Memory) -> None:
        self.all: list[Input] = []
        #: One for each generator that is drawn from.
        self.seeds: dict[int | None, Input] = {}
        #: Called with each tensor when it is first met.
        self.on_bound: Callable[[torch.Tensor], None] = lambda tensor: None
        self._fake_mode, self._memory = fake_mode, memory
        self._bound: dict[int, Input] = {}
        self._fixed: Iterator[tuple[Value, int]] | None = None

    def add(self, real: torch.Tensor, name: str, fetch: Any = None, device: Any = None) -> Input:
        if real.layout is not torch.strided or real.is_nested or real.is_quantized:
            raise UnsupportedError(
                f"{name or 'a weight'} is sparse, nested or quantized, and xlab takes dense tensors"
            )
        order, shape = memory_order(real), shape_of(real)
        with _disable_current_modes():
            meta = torch.empty_permuted(real.shape, order, dtype=real.dtype, device="meta")
            fake, data = FakeTensor(self._fake_mode, meta, device or real.device), real.detach()
        parameter = Value(ops.Parameter(len(self.all), shape.with_sizes(shape.sizes[axis] for axis in order)))
        self._memory.write(fake, parameter.transpose(inverse(order)))
        self.all.append(added := Input(name, real, fake, parameter, order, fetch, data))
        return added

    def stand_in(self, tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(tensor, FakeTensor) and tensor.fake_mode is self._fake_mode:
            return tensor
        if id(tensor) not in self._bound:
            self._bound[id(tensor)] = self.add(tensor, "", lambda: tensor)
            self.on_bound(tensor)
        return self._bound[id(tensor)].fake

    def bound(self) -> list[Input]:
        return list(self._bound.values())

    def is_bound(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._bound

    def is_written(self, input: Input) -> bool:
        return self._memory.is_written(input.fake)

    @contextmanager
    def seeded(self, seed: Value) -> Iterator[None]:
        """Draws in here depend on nothing but `seed`."""
        self._fixed = ((seed, number << 48) for number in count())
        try:
            yield
        finally:
            self._fixed = None

    def draw(self, generator: torch.Generator | None) -> tuple[Value, int]:
        """The run's seed, and where this draw starts counting.

        That comes from PyTorch's generator too, which `checkpoint` rewinds so that it draws the same again.
        """
        if self._fixed:
            return next(self._fixed)
        with _disable_current_modes():
            if (key := generator and generator._cdata) not in self.seeds:
                device = next((x.real.device for x in self.all if x.real.is_cuda), torch.device("cpu"))
                source = generator.device if generator else device
                self.seeds[key] = self.add(
                    torch.zeros((), dtype=torch.int64, device="cpu"),
                    "seed",
                    lambda: torch.randint(2**62, (), device=source, generator=generator).to(device),
                )
            return self.seeds[key].parameter, int(torch.randint(2**62, (), device="cpu"))
