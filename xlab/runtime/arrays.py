"""Callers' arrays, whichever library made them: NumPy, CuPy, JAX or PyTorch."""

import sys
import weakref
from collections.abc import Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np

from xlab.cost.hardware import VECTOR_BYTES
from xlab.errors import InvalidInputError
from xlab.hlo.arguments import as_numpy
from xlab.hlo.shapes import Shape
from xlab.runtime.card import Memory

#: DLPack's device types for CUDA memory and for managed memory.
_CUDA_DEVICES = (2, 13)
#: A JAX array's `format`, at a tenth of the cost.
_placement = attrgetter("sharding", "_pjrt_layout")


def take(arrays: Sequence[Any]) -> list[Any]:
    """Each array as NumPy's or as CuPy's, with no copy."""
    if any(is_jax(each) and each.is_deleted() for each in arrays):
        raise InvalidInputError("an argument has been deleted, as a JAX array is once it has been donated")
    return [
        each if is_cupy(each) else _as_cupy(each) if _is_on_gpu(each) else _as_numpy(each) for each in arrays
    ]


class Borrowed:
    """The memory of a JAX array that is ready, and that the caller holds until the run is over."""

    __slots__ = ("owner", "placement", "ptr")

    def __init__(self, array: Any, placement: object) -> None:
        self.owner, self.placement = weakref.ref(array), placement
        self.ptr: int = array.block_until_ready().unsafe_buffer_pointer()


class Borrower:
    """Takes JAX's arrays by their addresses, where DLPack would cost more than all the rest of a call.

    An address says nothing of the device or the layout. So DLPack takes one call's arrays, and later ones are
    borrowed if they are placed as those were. One that comes again, as weights do, has not moved.
    """

    def __init__(self) -> None:
        #: The arguments' classes, and the latest of each that is JAX's. Threads replace them as one.
        self._known: tuple[list[type], dict[int, Borrowed]] = [], {}

    def learn(self, arrays: Sequence[Any], taken: Sequence[Any]) -> None:
        """`taken` is what `take` made of `arrays`, and a run has accepted."""
        others = {n: each for n, each in enumerate(arrays) if not is_cupy(each)}
        if all(_is_same_memory(each, taken[n]) for n, each in others.items()):
            self._known = list(map(type, arrays)), {n: Borrowed(x, _placement(x)) for n, x in others.items()}

    def borrow(self, arrays: Sequence[Any]) -> list[Any] | None:
        """CuPy's arrays as they are and JAX's `Borrowed`, or None if they are not like those learnt."""
        kinds, latest = self._known
        if not latest or list(map(type, arrays)) != kinds:
            return None
        borrowed = list(arrays)
        for number, each in latest.items():
            if (array := arrays[number]).is_deleted():
                return None
            if each.owner() is not array:
                if _placement(array) != each.placement:
                    return None
                if (each := Borrowed(array, each.placement)).ptr % VECTOR_BYTES:
                    return None
                latest[number] = each
            borrowed[number] = each
        return borrowed


def _is_same_memory(array: Any, taken: Any) -> bool:
    """Whether kernels read this JAX array where it lies."""
    if not (is_jax(array) and is_cupy(taken) and taken.size and taken.flags.c_contiguous):
        return False
    return taken.data.ptr == array.unsafe_buffer_pointer() and not taken.data.ptr % VECTOR_BYTES


def to_host(arrays: Sequence[Any]) -> list[np.ndarray]:
    return [each.get() if is_cupy(each) else _as_numpy(each) for each in arrays]


def _as_numpy(array: Any) -> np.ndarray:
    if not hasattr(array, "__array__"):
        raise InvalidInputError(f"running needs arrays with values in them, not a {type(array).__name__}")
    return as_numpy(array)


def is_cupy(array: Any) -> bool:
    return "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray)


def all_cupy(arrays: Sequence[Any]) -> bool:
    """Whether there are arrays, and all are CuPy's."""
    return "cupy" in sys.modules and set(map(type, arrays)) == {sys.modules["cupy"].ndarray}


def is_jax(array: Any) -> bool:
    return "jax" in sys.modules and isinstance(array, sys.modules["jax"].Array)


def _is_torch(array: Any) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def _is_on_gpu(array: Any) -> bool:
    if hasattr(array, "__dlpack_device__"):
        try:
            return array.__dlpack_device__()[0] in _CUDA_DEVICES
        except BufferError as error:
            raise InvalidInputError(f"an argument is spread over several devices: {error}") from None
    return hasattr(array, "__cuda_array_interface__")


def _as_cupy(array: Any) -> Any:
    """The same memory as a CuPy array, safe to read on the current stream.

    CuPy takes no f8 or 4-bit types through DLPack, so those cross as bytes. JAX packs two 4-bit elements in a
    byte and xlab does not, so such an array is the one kind that must be unpacked into a copy.
    """
    import cupy

    if not hasattr(array, "__dlpack__"):
        return cupy.asarray(array)
    name = _name_of(array.dtype)
    if _is_torch(array):
        array = array.detach()
    if name.startswith("float8"):
        array = array.view(sys.modules["torch"].uint8 if _is_torch(array) else np.uint8)
    elif name in ("int4", "uint4"):
        array = array.astype(np.int8) & 0xF
    else:
        return cupy.from_dlpack(array)
    return cupy.from_dlpack(array).view(np.dtype(name))


@cache
def _name_of(dtype: Any) -> str:
    """NumPy is slow to spell one."""
    return str(dtype).removeprefix("torch.")


def contiguous(array: Any) -> Any:
    """A row-major array with the same bits. CuPy has kernels for few types, so they move as integers."""
    import cupy

    if array.flags.c_contiguous:
        return array
    return cupy.ascontiguousarray(array.view(np.dtype(f"u{array.itemsize}"))).view(array.dtype)


def wrap(memory: Memory, shape: Shape) -> Any:
    import cupy

    return cupy.ndarray(shape.sizes, shape.element_type.dtype, memory)
