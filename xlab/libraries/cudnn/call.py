"""A graph through cuDNN's front end, on addresses, so that it can be captured.

The library describes an array by its sizes and strides in the order (batch, channels, spatial axes),
wherever they lie. It has no convolution of one spatial axis, so such a one gets a second of size one.
"""

import math
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np

from xlab.errors import UnsupportedError
from xlab.hlo.ops import WindowDimension
from xlab.hlo.sizes import ceil_div
from xlab.hlo.types import BF16, F16, F32, PRED, ElementType
from xlab.libraries.cudnn.graph import ConvolutionGraph
from xlab.libraries.routines.device import workspace as shared_workspace

#: An engine that wants more than this is passed over.
MAX_WORKSPACE_BYTES = 256 << 20

_OPERATIONS = {"forward": "conv_fprop", "image gradient": "conv_dgrad", "weight gradient": "conv_wgrad"}
_DATA_TYPES = {F16: "HALF", BF16: "BFLOAT16", F32: "FLOAT", PRED: "BOOLEAN"}
#: Engines that round more than a sum in f32 does, or whose results vary from run to run.
_FORBIDDEN = ("NONDETERMINISTIC", "DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION", "FFT", "WINOGRAD")

_TILE, _TILE_ROWS = 32, 8
_REARRANGE = """
// A block moves 32 filters by 32 channels of one tap. On each side, its lanes run along the faster axis.
template <typename T> __global__ void rearrange(
    const T* from, T* to, long long filters, long long channels,
    long long from_filter, long long from_tap, long long from_channel,
    long long to_filter, long long to_tap, long long to_channel
) {
    __shared__ T tile[32][33];
    long long across = (channels + 31) / 32, tiles = across * ((filters + 31) / 32);
    long long tap = blockIdx.x / tiles, k = blockIdx.x % tiles / across * 32, c = blockIdx.x % across * 32;
    #pragma unroll
    for (int n = 0; n < 32; n += 8) {
        int row = threadIdx.y + n, lane = threadIdx.x;
        int i = from_filter < from_channel ? lane : row, j = from_filter < from_channel ? row : lane;
        if (k + i < filters && c + j < channels)
            tile[i][j] = from[(k + i) * from_filter + tap * from_tap + (c + j) * from_channel];
    }
    __syncthreads();
    #pragma unroll
    for (int n = 0; n < 32; n += 8) {
        int row = threadIdx.y + n, lane = threadIdx.x;
        int i = to_filter < to_channel ? lane : row, j = to_filter < to_channel ? row : lane;
        if (k + i < filters && c + j < channels)
            to[(k + i) * to_filter + tap * to_tap + (c + j) * to_channel] = tile[i][j];
    }
}
"""
_BY_SIZE = {2: "rearrange<short>", 4: "rearrange<int>"}


class NoEngineError(UnsupportedError):
    """Only the library knows which graphs it can run on a card, and it is first asked at the first run."""


@cache
def is_installed() -> bool:
    """Whether the packages of the front end and of the library are there. Neither is imported."""
    return all(map(find_spec, ("cudnn", "nvidia", "nvidia.cudnn")))


class PreparedGraph:
    """The library's plan for one graph, built and called once, as a capture requires."""

    def __init__(self, config: ConvolutionGraph, device: int) -> None:
        import cupy

        self._config, (self._cudnn, self._handle) = config, _session(device)
        self._graph = self._cudnn.pygraph(
            handle=self._handle,
            io_data_type=self._type(config.element_type),
            intermediate_data_type=self._type(F32),
            compute_data_type=self._type(F32),
        )
        self._arrays: list[Any] = []
        self._constants: dict[Any, Any] = {}
        self._describe()
        self._choose_engine()
        self._workspace = shared_workspace(device, self._graph.get_workspace_size())

        zeros = [cupy.zeros(math.prod(each.get_dim()), np.float32) for each in self._arrays]
        spare = cupy.zeros(config.workspace_bytes, np.uint8)
        cupy.cuda.runtime.deviceSynchronize()  # Earlier work may still be using the shared workspace.
        self([each.data.ptr for each in zeros], spare.data.ptr, cupy.cuda.get_current_stream().ptr)
        cupy.cuda.runtime.deviceSynchronize()

    def __call__(self, arrays: Sequence[int], workspace: int, stream: int) -> None:
        config, addresses = self._config, list(arrays)
        weights = -1 if config.direction == "weight gradient" else 1
        given = arrays[weights] + config.first_weight * config.element_type.bytes, config.weight_strides
        if config.workspace_bytes:
            addresses[weights] = workspace
        if config.workspace_bytes and weights == 1:
            _rearrange(config, *given, workspace, config.own_strides, stream)
        bound = dict(zip(self._arrays, addresses, strict=True))
        bound |= {tensor: number.data.ptr for tensor, number in self._constants.items()}
        self._cudnn.set_stream(self._handle, stream)
        self._graph.execute(bound, self._workspace, handle=self._handle)
        if config.workspace_bytes and weights == -1:
            _rearrange(config, workspace, config.own_strides, *given, stream)

    def _describe(self) -> None:
        config, graph = self._config, self._graph
        *operands, result = config.sizes
        window = (WindowDimension(1),) * (len(config.window) == 1) + config.window
        self._arrays += [self._tensor(each, config.element_type) for each in operands]
        x = getattr(graph, _OPERATIONS[config.direction])(
            *self._arrays,
            pre_padding=[each.pad_low for each in window],
            post_padding=[each.pad_high for each in window],
            stride=[each.stride for each in window],
            dilation=[each.window_dilation for each in window],
        )
        sizes, strides = _channels_last(result)
        for step in config.epilogue:
            inputs = [x.set_dim(sizes).set_stride(strides)]
            if step.element_type:
                inputs.append(self._tensor(config.sizes_read_by(step), step.element_type))
                self._arrays.append(inputs[-1])
            elif step.constant is not None:
                inputs.append(self._constant(step.constant))
            if step.operation == "relu_backward":  # The library's own takes a NaN for positive.
                mask = graph.cmp_gt(inputs[1], self._constant(0)).set_data_type(self._type(PRED))
                x = graph.binary_select(x, self._constant(0), mask)
            else:
                x = getattr(graph, step.operation)(*inputs[:: -1 if step.is_swapped else 1])
        x.set_dim(sizes).set_stride(strides).set_output(True).set_data_type(self._type(config.element_type))
        self._arrays.append(x)

    def _choose_engine(self) -> None:
        """The heuristic's nth choice among those that build, or its last."""
        cudnn, graph, config = self._cudnn, self._graph, self._config
        built: list[int] = []
        try:
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
            graph.deselect_numeric_notes([getattr(cudnn.numerical_note, name) for name in _FORBIDDEN])
            count = graph.get_execution_plan_count()
        except cudnn.cudnnGraphNotSupportedError:
            count = 0
        for index in range(count):
            try:
                graph.build_plan_at_index(index)
            except (cudnn.cudnnGraphNotSupportedError, ValueError, RuntimeError):
                continue
            if graph.get_workspace_size() <= MAX_WORKSPACE_BYTES:
                built.append(index)
            if len(built) > config.algorithm:
                return
        if not built:
            steps = "".join(f", then {each.operation}" for each in config.epilogue)
            raise NoEngineError(
                f"cuDNN has no engine on this card for the {config.direction} convolution of "
                f"{config.element_type}{list(config.image)} by {list(config.weights)}{steps}. "
                "Compile with Options(use_cudnn=False)"
            )
        graph.build_plan_at_index(built[-1])

    def _constant(self, number: float) -> Any:
        import cupy

        tensor = self._tensor((1,) * len(self._config.image), F32)
        self._constants[tensor] = cupy.full(1, number, np.float32)
        return tensor

    def _tensor(self, sizes: tuple[int, ...], type: ElementType) -> Any:
        return self._graph.tensor(*_channels_last(sizes), self._type(type))

    def _type(self, type: ElementType) -> Any:
        return getattr(self._cudnn.data_type, _DATA_TYPES[type])


def _channels_last(sizes: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """The library's sizes and strides for a row-major array of these sizes."""
    sizes = (sizes[0], *[1] * (len(sizes) == 3), *sizes[1:])
    order = (0, len(sizes) - 1, *range(1, len(sizes) - 1))
    return [sizes[axis] for axis in order], [math.prod(sizes[axis + 1 :]) for axis in order]


def _rearrange(
    config: ConvolutionGraph, source: int, lying: Sequence[int], to: int, wanted: Sequence[int], stream: int
) -> None:
    blocks = ceil_div(config.filters, _TILE) * ceil_div(config.channels, _TILE) * config.taps
    arguments = tuple(map(np.int64, (source, to, config.filters, config.channels, *lying, *wanted)))
    kernel = _kernels().get_function(_BY_SIZE[config.element_type.bytes])
    kernel((blocks,), (_TILE, _TILE_ROWS), arguments, stream=SimpleNamespace(ptr=stream))


@cache
def _kernels() -> Any:
    from cupy import RawModule

    return RawModule(code=_REARRANGE, name_expressions=list(_BY_SIZE.values()))


@cache
def _session(device: int) -> tuple[Any, Any]:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        load_nvidia_dynamic_lib("cudnn")
    except DynamicLibNotFoundError as error:
        raise ImportError(error) from error
    import cudnn

    return cudnn, cudnn.create_handle()
