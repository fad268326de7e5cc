"""One cuDNN graph as plain data, and what it computes.

cuDNN names everything after the forward convolution, which takes an *image* [batch, places, channels] and
*weights* [filters, taps, channels] to *features* [batch, positions, filters]. Each direction reads two of
these and writes the third, or the gradient of it.

A call's arrays are those two, then one for each step of the epilogue that reads one, and last the result.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from xlab.hlo.ops.windows import Window, taps, window_positions
from xlab.hlo.types import ElementType
from xlab.record.executable import LibraryConfig

Direction = Literal["forward", "image gradient", "weight gradient"]

#: By cuDNN's names. `relu_backward(x, y)` is x where y is positive, and else zero, at a NaN too.
POINTWISE: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "relu": lambda x: np.maximum(x, 0),
    "relu_backward": lambda x, y: np.where(y > 0, x, 0),
}


@dataclass(frozen=True, slots=True)
class Step:
    """One of `POINTWISE`. Its other operand, if any, is a `constant` or an array of `element_type`.

    That array has an element for each of the result's, one for each channel, or one in all.
    """

    operation: str
    constant: float | None = None
    element_type: ElementType | None = None
    extent: Literal["whole", "channels", "scalar"] = "scalar"
    is_swapped: bool = False


@dataclass(frozen=True, kw_only=True)
class ConvolutionGraph(LibraryConfig):
    """`window` is the forward one. `algorithm` counts down the library's own ranking.

    The weights lie with `weight_strides`, in elements, along (filters, taps, channels). The taps' is negative
    if they lie in reverse. Any order but cuDNN's own goes through the call's workspace.
    """

    direction: Direction
    element_type: ElementType
    batch: int
    places: tuple[int, ...]
    channels: int
    filters: int
    window: Window
    weight_strides: tuple[int, int, int]
    epilogue: tuple[Step, ...] = ()
    algorithm: int = 0

    @property
    def image(self) -> tuple[int, ...]:
        return (self.batch, *self.places, self.channels)

    @property
    def weights(self) -> tuple[int, ...]:
        return (self.filters, *(each.size for each in self.window), self.channels)

    @property
    def features(self) -> tuple[int, ...]:
        return (self.batch, *window_positions(self.window, self.places), self.filters)

    @property
    def sizes(self) -> tuple[tuple[int, ...], ...]:
        """Of the two operands and the result."""
        return {
            "forward": (self.image, self.weights, self.features),
            "image gradient": (self.features, self.weights, self.image),
            "weight gradient": (self.image, self.features, self.weights),
        }[self.direction]

    @property
    def taps(self) -> int:
        return math.prod(each.size for each in self.window)

    @property
    def has_holes(self) -> bool:
        """Whether this is the image's gradient of a strided convolution."""
        return self.direction == "image gradient" and any(each.stride > 1 for each in self.window)

    @property
    def own_strides(self) -> tuple[int, int, int]:
        return (self.taps * self.channels, self.channels, 1)

    @property
    def workspace_bytes(self) -> int:
        return math.prod(self.weights) * self.element_type.bytes * (self.weight_strides != self.own_strides)

    @property
    def first_weight(self) -> int:
        """Where the first tap lies, in elements."""
        return max(-self.weight_strides[1], 0) * (self.taps - 1)

    def sizes_read_by(self, step: Step) -> tuple[int, ...]:
        result = self.sizes[-1]
        kept = {"whole": len(result), "channels": 1, "scalar": 0}[step.extent]
        return (1,) * (len(result) - kept) + result[len(result) - kept :]


def convolve(graph: ConvolutionGraph, arrays: Sequence[np.ndarray], workspace: np.ndarray) -> None:
    """As the library does, it sums in f32 and rounds once, after the epilogue."""
    first, second, *others, result = arrays
    is_of_weights = graph.direction == "weight gradient"
    a = np.ndarray(graph.sizes[0], graph.element_type.dtype, first)
    b = np.ndarray(graph.features, a.dtype, second) if is_of_weights else _weights(graph, second)
    with np.errstate(all="ignore"):
        x = _sums(graph, a.astype(np.float32), b.astype(np.float32).reshape(graph.sizes[1]))
        for step in graph.epilogue:
            operands = [x] if step.constant is None else [x, np.float32(step.constant)]
            if step.element_type:
                read = np.ndarray(graph.sizes_read_by(step), step.element_type.dtype, others.pop(0))
                operands.append(read.astype(np.float32))
            x = POINTWISE[step.operation](*operands[:: -1 if step.is_swapped else 1])
        out = _weights(graph, result) if is_of_weights else result.view(graph.element_type.dtype)
        out[...] = x.reshape(out.shape).astype(out.dtype)


def _sums(graph: ConvolutionGraph, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    sums, summed = np.zeros(graph.sizes[-1], np.float32), range(a.ndim - 1)
    for tap, positions, places in taps(graph.window, graph.places):
        match graph.direction:
            case "forward":
                sums[:, *positions] += a[:, *places] @ b[:, *tap].T
            case "image gradient":
                sums[:, *places] += a[:, *positions] @ b[:, *tap]
            case "weight gradient":
                sums[:, *tap] = np.tensordot(b[:, *positions], a[:, *places], (summed, summed))
    return sums


def _weights(graph: ConvolutionGraph, data: np.ndarray) -> np.ndarray:
    """A view as [filters, taps, channels]."""
    type, sizes = graph.element_type, (graph.filters, graph.taps, graph.channels)
    strides = [each * type.bytes for each in graph.weight_strides]
    return np.ndarray(sizes, type.dtype, data, graph.first_weight * type.bytes, strides)
