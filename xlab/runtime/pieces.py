"""Between a caller's whole arrays and each partition's pieces, on the host or on GPUs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xlab.hlo.sharding.partitioning import Whole
from xlab.runtime.arrays import contiguous, is_cupy, is_jax, take


def take_wholes(arrays: Sequence[Any]) -> list[Any]:
    """Each array as NumPy's or CuPy's, ready for any stream. One that JAX has sharded goes by the host."""
    is_spread = [is_jax(each) and not each.is_deleted() and len(each.devices()) > 1 for each in arrays]
    taken = take([np.asarray(x) if spread else x for x, spread in zip(arrays, is_spread, strict=True)])
    for device in {each.device.id: each.device for each in taken if is_cupy(each)}.values():
        device.synchronize()
    return taken


def piece_of(whole: Whole, array: Any, partition: int) -> Any:
    """A copy. If the array is on a GPU, the piece is on the current one."""
    if not is_cupy(array):
        return whole.sharding.piece(array, partition)
    with array.device:
        piece = whole.sharding.piece(_bits(array), partition)
    return _here(piece).view(array.dtype)


def join(whole: Whole, pieces: Sequence[Any], on_gpu: bool, partition: int = 0) -> Any:
    """The array of pieces that are on GPUs, by partition. It is on the current GPU, or else on the host."""
    dtype, holders = pieces[partition].dtype, whole.sharding.holders(partition)
    moved = {each: _here(_bits(pieces[each])) if on_gpu else _on_host(pieces[each]) for each in holders}
    return whole.sharding.whole(moved, whole.sizes, partition).view(dtype)


def _bits(array: Any) -> Any:
    """CuPy has kernels for NumPy's own types only."""
    return array if array.dtype.isbuiltin == 1 else array.view(f"u{array.itemsize}")


def _here(array: Any) -> Any:
    import cupy

    if array.device.id == cupy.cuda.runtime.getDevice():
        return array
    with array.device:
        array = contiguous(array)
        array.device.synchronize()
    copy = cupy.ndarray(array.shape, array.dtype)
    copy.data.copy_from_device(array.data, array.nbytes)
    copy.device.synchronize()
    return copy


def _on_host(array: Any) -> np.ndarray:
    with array.device:
        return _bits(array).get()
