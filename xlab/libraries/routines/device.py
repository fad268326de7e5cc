"""What the calls of routines share on the card: handles, workspace, and two small kernels."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np

from xlab.hlo.ops.routines import RoutineCall
from xlab.hlo.shapes import Shape
from xlab.hlo.sizes import ceil_div
from xlab.hlo.types import C64, C128, F32, F64
from xlab.libraries.library import Call

_LETTERS = {F32: "s", F64: "d", C64: "c", C128: "z"}
_COMPLEX_NAMES = {"orgqr": "ungqr", "ormqr": "unmqr", "syevd": "heevd", "syevj": "heevj"}
_THREADS = 128

_KERNELS = """
extern "C" __global__ void addresses(long long count, long long* list, long long first, long long stride) {
    long long i = blockIdx.x * (long long) blockDim.x + threadIdx.x;
    if (i < count) list[i] = first + i * stride;
}

// Each thread follows one row back through the swaps, to where it started.
extern "C" __global__ void permutation(
    long long count, const int* pivots, const int* rows, int* result, long long swaps, long long size
) {
    long long i = blockIdx.x * (long long) blockDim.x + threadIdx.x;
    if (i >= count) return;
    long long matrix = i / size;
    int row = i % size;
    #pragma unroll 8
    for (int swap = swaps - 1; swap >= 0; swap--) {
        int other = pivots[matrix * swaps + swap];
        if (0 <= other && other < size) row = row == swap ? other : row == other ? swap : row;
    }
    result[i] = rows[matrix * size + row];
}
"""


@cache
def session(library: str, device: int) -> tuple[Any, int]:
    """One of nvmath's modules of bindings, and a handle for it."""
    bindings = import_module(f"nvmath.bindings.{library}")
    return bindings, bindings.create()


def typed(bindings: Any, call: RoutineCall, name: str) -> Any:
    """A function for the call's element type, as `spotrf` is `potrf` for f32."""
    type, (stem, _, suffix) = call.operands[0].element_type, name.partition("_")
    stem = _COMPLEX_NAMES.get(stem, stem) if type.kind == "complex" else stem
    return getattr(bindings, _LETTERS[type] + stem + f"_{suffix}" * bool(suffix))


def workspace(device: int, size: int) -> int:
    """The address of at least `size` bytes. Only a library knows how many it needs, and only on the card.

    Calls run one after another, so they share blocks. A graph holds the address, so a block is never freed.
    """
    return _block(device, max(size - 1, 1 << 20).bit_length()).ptr


@cache
def _block(device: int, power: int) -> Any:
    from cupy.cuda import alloc

    return alloc(1 << power)


def stride(shape: Shape) -> int:
    """The bytes from one member of a batch to the next."""
    return shape.bytes // shape.sizes[0]


def members(call: RoutineCall, arrays: Sequence[int]) -> list[list[int]]:
    """The arrays' addresses for each member of the batch."""
    strides = list(map(stride, call.operands + call.results))
    return [
        [first + index * step for first, step in zip(arrays, strides, strict=True)]
        for index in range(call.batch)
    ]


def list_addresses(destination: int, first: int, shape: Shape, stream: int) -> int:
    """A batched call takes its matrices as a list of addresses on the card. Writes one, and says where."""
    launch("addresses", shape.sizes[0], [destination, first, stride(shape)], stream)
    return destination


def launch(kernel: str, threads: int, arguments: Sequence[int], stream: int) -> None:
    numbers = tuple(map(np.int64, (threads, *arguments)))
    function = _kernels().get_function(kernel)
    function((ceil_div(threads, _THREADS),), (_THREADS,), numbers, stream=SimpleNamespace(ptr=stream))


@cache
def _kernels() -> Any:
    from cupy import RawModule

    return RawModule(code=_KERNELS)


def warmed_up(run: Call, call: RoutineCall) -> Call:
    """Call it once on zeros, since a library loads its kernels on first use, which a capture forbids."""
    import cupy

    arrays = [cupy.zeros(each.bytes, np.uint8) for each in call.operands + call.results]
    cupy.cuda.runtime.deviceSynchronize()  # Earlier work may still be using the shared workspace.
    run([each.data.ptr for each in arrays], 0, cupy.cuda.get_current_stream().ptr)
    cupy.cuda.runtime.deviceSynchronize()
    return run
