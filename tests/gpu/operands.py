"""Operands for kernels that are written by hand, and the places of their results."""

import numpy as np

from xlab.hlo.types import F32, S32, U8
from xlab.record.tensor_maps import TensorMap


def counting(sizes, dtype=np.uint16):
    return (np.arange(np.prod(sizes)) % min(np.iinfo(dtype).max, 60001) + 1).astype(dtype).reshape(sizes)


def map_of(array, box, argument=0, **more):
    strides = tuple(each // array.itemsize for each in array.strides)
    return TensorMap(argument, array.itemsize, array.shape, strides, box, **more)


def swizzle(box, width):
    """A box as it lies in shared memory."""
    if not width:
        return box.reshape(-1)
    pieces = box.reshape(-1, width // 16, 16 // box.itemsize)
    line, piece = np.ogrid[: len(pieces), : width // 16]
    return pieces[line, piece ^ line * width // 128 % (width // 16)].reshape(-1)


def factors(types, rows, columns, terms):
    """Small whole numbers, which every type holds and sums exactly, and their product."""
    random = np.random.default_rng(0)
    left, right = (
        (random.integers(0, 256, (n, terms)) if type is U8 else random.integers(-3, 4, (n, terms)))
        for type, n in zip(types, (rows, columns), strict=True)
    )
    total = F32 if types[0].is_float else S32
    return left.astype(types[0].dtype), right.astype(types[1].dtype), (left @ right.T).astype(total.dtype)


def store_sums(t, out, sums, columns, corner=0):
    row, column = t.thread_id % 128 // 32 * 16 + t.thread_id % 32 // 4, t.thread_id % 4 * 2
    first = row * columns + column + corner
    for n in range(0, len(sums), 2):
        t.store(out, first + (n // 2 % 2 * 8 * columns + n // 4 * 8), sums[n : n + 2])
