"""Running on PyTorch's tensors: read where they lie, on PyTorch's current stream, and giving tensors back.

Results come from PyTorch's allocator. A step may have a thousand tensors, so only their addresses cross.
"""

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from xlab.cost.hardware import VECTOR_BYTES
from xlab.errors import InvalidInputError
from xlab.hlo.shapes import Shape
from xlab.record.executable import Executable
from xlab.runtime.arrays import to_host
from xlab.runtime.gpu import overlapping
from xlab.runtime.runner import Place, Runner


def run_on_tensors(runner: Runner, arrays: Sequence[Any], on: Place) -> list[Any]:
    """The results are on the GPU if any argument is."""
    torch, executable = sys.modules["torch"], runner.executable
    cards = {each.get_device() for each in arrays if getattr(each, "is_cuda", False)}
    if len(cards) > 1:
        raise InvalidInputError(f"the tensors are on {len(cards)} GPUs, and a program runs on one")
    device = torch.device("cuda", *cards) if cards else torch.device("cpu")
    if not cards or on == "simulator" or executable.partitioning:
        return [from_host(each).to(device) for each in to_host(runner.run(arrays, on))]
    import cupy

    address = torch.cuda.current_stream(device).cuda_stream
    stream = cupy.cuda.ExternalStream(address, device.index) if address else cupy.cuda.Stream.null
    # PyTorch reuses freed memory in the order of this one stream, so nothing need wait.
    with torch.cuda.device(device), cupy.cuda.Device(device.index), stream, torch.no_grad():
        program, memory = runner.on_gpu('run(on="gpu")'), _arguments(executable, arrays, device)
        results = []
        for slice, shape in zip(executable.results, executable.result.leaves, strict=True):
            results.append(_result(shape, memory.get(slice.allocation), device))
            memory.setdefault(slice.allocation, results[-1])
        program.run_at({allocation: each.data_ptr() for allocation, each in memory.items()})
        return results


def from_host(array: np.ndarray) -> Any:
    """NumPy's bridge to PyTorch knows neither bf16 nor f8, so the bytes cross instead."""
    torch = sys.modules["torch"]
    tensor = torch.empty(array.shape, dtype=_dtype(array.dtype), device="cpu")
    tensor.reshape(-1).view(torch.uint8).numpy()[:] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return tensor


@cache
def _dtype(dtype: np.dtype) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


def _arguments(executable: Executable, arrays: Sequence[Any], device: Any) -> dict[int, Any]:
    """By allocation, each as kernels can read it. One that is donated and shares its memory is copied."""
    memory, shapes = {}, (leaf for each in executable.parameters for leaf in each.leaves)
    for slice, shape, array in zip(executable.arguments, shapes, arrays, strict=True):
        tensor = array if getattr(array, "is_cuda", False) else from_host(to_host([array])[0]).to(device)
        tensor = (tensor.permute(shape.major_to_minor) if shape.layout else tensor).contiguous()
        is_ready = not (tensor.data_ptr() % VECTOR_BYTES or tensor.is_conj() or tensor.is_neg())
        memory[slice.allocation] = tensor if is_ready else tensor.clone()
    if executable.donated:
        spans = ((each.data_ptr(), each.nbytes, allocation) for allocation, each in memory.items())
        for allocation in overlapping(spans).intersection(executable.donated):
            memory[allocation] = memory[allocation].clone()
    return memory


def _result(shape: Shape, donated: Any, device: Any) -> Any:
    """A tensor for it, in the memory of the argument that was `donated` to it, if any."""
    torch, dtype = sys.modules["torch"], _dtype(shape.element_type.dtype)
    if donated is None and not shape.layout:
        return torch.empty(shape.sizes, dtype=dtype, device=device)
    if donated is None:
        return torch.empty_permuted(shape.sizes, shape.major_to_minor, dtype=dtype, device=device)
    if (donated.dtype, donated.shape, shape.layout) == (dtype, shape.sizes, None):
        return donated.detach()
    strides = torch.empty_permuted(shape.sizes, shape.major_to_minor, device="meta").stride()
    return (
        donated.detach()
        .view(-1)
        .view(torch.uint8)[: shape.bytes]
        .view(dtype)
        .as_strided(shape.sizes, strides)
    )
