"""What a cuDNN graph is predicted to take. `tuning/convolution_constants.py` fits the constants."""

import math
from typing import NamedTuple

from xlab.cost.model import soft_maximum
from xlab.cost.targets import Target
from xlab.hlo.sizes import ceil_div, round_up
from xlab.libraries.cudnn.graph import ConvolutionGraph
from xlab.record.plans import Work

#: The engines take so many channels at a time, in or out, and fewer cost as much.
_TILE_CHANNELS = 64
_TILE_SIDE = 128


class Fitted(NamedTuple):
    """forward, image_gradient, weight_gradient: the share of the card's matrix rate that each reaches.
    strided: how much slower an image's gradient is if the convolution has a stride.
    wide: how much slower the weights' gradient is in f32, beyond TF32's own rate.
    epilogue: how much slower the products are with one.
    idle: how much of the time counts that multiprocessors would wait in the last wave of large tiles.
    memory: how much slower than a copy the arrays are moved.
    latencies, weight_latencies: those that a call waits, and those more that adding up a split sum takes.
    """

    forward: float
    image_gradient: float
    weight_gradient: float
    strided: float
    wide: float
    epilogue: float
    idle: float
    memory: float
    latencies: float
    weight_latencies: float


#: Of 101 times, half are within 13%, and 95 in 100 within 61%.
FITTED = Fitted(
    forward=0.782,
    image_gradient=0.711,
    weight_gradient=0.694,
    strided=1.37,
    wide=2.74,
    epilogue=1.18,
    idle=0.235,
    memory=1.89,
    latencies=10.7,
    weight_latencies=5.08,
)


def product_sizes(graph: ConvolutionGraph) -> tuple[int, int, int]:
    """Rows, columns and terms of the implicit product. Holes in a dilated image are not multiplied."""
    positions, window = math.prod(graph.features[:-1]), graph.taps
    return {
        "forward": (positions, graph.filters, window * graph.channels),
        "image gradient": (positions, graph.channels, window * graph.filters),
        "weight gradient": (graph.filters, window * graph.channels, positions),
    }[graph.direction]


def work_of(graph: ConvolutionGraph) -> Work:
    (first, second, result), size = map(math.prod, graph.sizes), graph.element_type.bytes
    sides = sum(
        math.prod(graph.sizes_read_by(x)) * x.element_type.bytes for x in graph.epilogue if x.element_type
    )
    read, written = (
        (first + second) * size + sides + graph.workspace_bytes,
        result * size + graph.workspace_bytes,
    )
    return Work(read, written, matrix_flops=2.0 * math.prod(product_sizes(graph)))


def predict_us(graph: ConvolutionGraph, target: Target, fitted: Fitted = FITTED) -> float:
    work, share = work_of(graph), getattr(fitted, graph.direction.replace(" ", "_"))
    padding = math.prod(round_up(each, _TILE_CHANNELS) / each for each in (graph.channels, graph.filters))
    # The target's rate is for 2-byte types.
    products = (
        padding * work.matrix_flops / (share * target.matrix_flops_per_us * 2 / graph.element_type.bytes)
    )
    products *= (fitted.strided if graph.has_holes else 1) * (fitted.epilogue if graph.epilogue else 1)
    is_of_weights = graph.direction == "weight gradient"
    products *= fitted.wide if is_of_weights and graph.element_type.bytes > 2 else 1
    if not is_of_weights:  # That one splits its long sum until the card is full.
        waves = (
            math.prod(ceil_div(each, _TILE_SIDE) for each in product_sizes(graph)[:2])
            / target.multiprocessors
        )
        products *= 1 + fitted.idle * (math.ceil(waves) / waves - 1)
    latencies = fitted.latencies + fitted.weight_latencies * is_of_weights
    fixed = target.launch_us + latencies * target.load_latency_us
    if graph.workspace_bytes:
        fixed += (
            target.launch_us + 4 * target.load_latency_us + 2 * graph.workspace_bytes / target.bytes_per_us
        )
    return fixed + soft_maximum(3, products, fitted.memory * work.bytes_moved / target.bytes_per_us)
