"""The microbenchmarks to which cuDNN's price is fitted. None is a shape of the benchmark's programs."""

from collections.abc import Iterator
from dataclasses import replace

from xlab.hlo.ops import WindowDimension
from xlab.hlo.types import BF16, F16, F32, ElementType
from xlab.libraries.cudnn.graph import ConvolutionGraph, Step


def forward(
    batch: int,
    side: int,
    channels: int,
    filters: int,
    size: int = 3,
    stride: int = 1,
    rank: int = 2,
    type: ElementType = BF16,
) -> ConvolutionGraph:
    return ConvolutionGraph(
        direction="forward",
        element_type=type,
        batch=batch,
        places=(side,) * rank,
        channels=channels,
        filters=filters,
        window=(WindowDimension(size, stride, size // 2, size // 2),) * rank,
        weight_strides=(size**rank * channels, channels, 1),
    )


_SHAPES = [
    forward(48, 40, 192, 192),
    forward(96, 20, 320, 256),
    forward(40, 72, 64, 64),
    forward(80, 10, 384, 384),
    forward(24, 48, 128, 384, type=F16),
    forward(8, 96, 256, 128),
    # Few channels.
    forward(24, 96, 24, 48, 5),
    forward(48, 80, 32, 32),
    forward(24, 160, 8, 96, 5, 2),
    forward(12, 192, 16, 16),
    # Strided.
    forward(48, 48, 96, 192, 3, 2),
    forward(72, 24, 256, 384, 3, 2),
    forward(20, 96, 64, 128, 5, 2),
    # Small.
    forward(1, 40, 128, 128),
    forward(2, 12, 640, 640),
    forward(6, 20, 64, 96),
    # Other ranks and types.
    forward(24, 3000, 384, 384, 5, rank=1),
    forward(4, 24, 64, 128, rank=3),
    forward(24, 40, 128, 192, type=F32),
    forward(48, 48, 32, 64, type=F32),
    forward(40, 24, 192, 256, 3, 2, type=F32),
]


def convolutions() -> Iterator[ConvolutionGraph]:
    """Each shape in each direction, and some with an epilogue or with their weights in another order."""
    for number, each in enumerate(_SHAPES):
        bias, whole = (Step("add", None, each.element_type, extent) for extent in ("channels", "whole"))
        backward = replace(each, direction="image gradient")
        yield from (each, backward, replace(each, direction="weight gradient"))
        yield [
            replace(each, epilogue=(bias, Step("relu"))),
            replace(each, epilogue=(whole, Step("relu"))),
            replace(each, epilogue=(replace(bias, operation="mul"), bias, Step("relu"))),
        ][number % 3]
        if number % 2:
            yield replace(each, weight_strides=(1, each.channels * each.filters, each.filters))
        elif not backward.has_holes:
            yield replace(backward, epilogue=(replace(whole, operation="relu_backward"),))
