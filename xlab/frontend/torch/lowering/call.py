"""What every lowering is given, and the conventions of PyTorch's that they all share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from xlab.errors import UnsupportedError
from xlab.hlo import ops
from xlab.hlo.shapes import Shape
from xlab.hlo.types import F32, PRED, ElementType, type_of
from xlab.hlo.values import Value, constant

Operand = Value | bool | int | float | complex
Lowering = Callable[..., Any]


class NotLowered(Exception):
    """The op, or this form of it, has no HLO."""


@dataclass(frozen=True)
class Call:
    """One use of an op. `results` are the shapes that PyTorch infers, and `arguments` are its own."""

    results: Sequence[Shape | None]
    arguments: Sequence[Any]
    device: str
    #: Of a generator, a u64 that differs from run to run, and a number that differs from draw to draw.
    draw: Callable[[torch.Generator | None], tuple[Value, int]]

    @property
    def result(self) -> Shape:
        return next(each for each in self.results if each is not None)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.result.sizes

    @property
    def type(self) -> ElementType:
        return self.result.element_type


def element_type(dtype: torch.dtype) -> ElementType:
    try:
        return type_of(np.dtype(str(dtype).removeprefix("torch.")))
    except TypeError:
        raise UnsupportedError(f"HLO has no element type for {dtype}") from None


def shape_of(tensor: torch.Tensor) -> Shape:
    return Shape(element_type(tensor.dtype), tuple(tensor.shape))


def wide(type: ElementType) -> ElementType:
    """PyTorch computes narrow floats in f32, and rounds once at the end of each op."""
    return F32 if type.is_narrow_float else type


def widened(x: Value) -> Value:
    return x.convert(wide(x.type))


def cast(x: Operand, type: ElementType) -> Value:
    if not isinstance(x, Value):
        return constant(x, type)
    if type is PRED and x.type is not PRED:
        return x.compare("NE", 0)
    return (x.apply("real") if x.type.kind == "complex" != type.kind else x).convert(type)


def reshape(x: Value, sizes: Iterable[int]) -> Value:
    """As `Value.reshape`, but two in a row are one."""
    sizes = tuple(sizes)
    return x if sizes == x.sizes else (x.operands[0] if isinstance(x.op, ops.Reshape) else x).reshape(sizes)


def expand(x: Value, sizes: Sequence[int]) -> Value:
    """NumPy's broadcasting: axes are matched from the right, and one of size 1 is repeated."""
    added = len(sizes) - x.rank
    kept = [axis for axis, size in enumerate(x.sizes) if size == sizes[added + axis]]
    return reshape(x, (x.sizes[axis] for axis in kept)).broadcast(sizes, (added + axis for axis in kept))


def spread(x: Operand, type: ElementType, sizes: Sequence[int]) -> Value:
    return expand(cast(x, type), sizes)


def axes_of(x: Value, dims: int | Sequence[int] | None) -> list[int]:
    """No dimensions mean all of them. A scalar accepts 0 and -1, and has no axis."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return sorted(each % x.rank for each in listed) if x.rank else []


def restored(reduced: Value, like: Value, axes: Sequence[int]) -> Value:
    """A reduction of `like` over `axes`, repeated along them."""
    return reduced.broadcast(like.sizes, (axis for axis in range(like.rank) if axis not in axes))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def per_axis(values: Sequence[int], count: int) -> list[int]:
    """One number stands for every spatial axis."""
    return list(values) * count if len(values) == 1 else list(values)


def is_nan(x: Value) -> Value:
    return x.compare("NE", x)
