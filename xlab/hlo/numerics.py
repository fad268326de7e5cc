"""XLA's rules for moving numbers between types, on NumPy arrays."""

import numpy as np

from xlab.hlo.number_ranges import extremes
from xlab.hlo.types import ElementType, type_of


def widen(x: np.ndarray) -> np.ndarray:
    """The same values in a type that NumPy computes with: narrow floats as f32, narrow integers as bytes."""
    if x.itemsize > 2:
        return x
    type = type_of(x.dtype)
    if type.is_float:
        return x.astype(np.float32)
    if type.is_integer and type.bits < 8:
        return x.astype(np.int8 if type.kind == "signed" else np.uint8)
    return x


def convert(x: np.ndarray, to: ElementType) -> np.ndarray:
    """Floats round to nearest even, and saturate into integers. Integers keep their low bits."""
    if x.dtype == to.dtype:
        return x
    x = widen(x)
    if to.kind == "pred":
        return np.asarray(x != 0)
    if x.dtype.kind == "c" and to.kind != "complex":
        x = x.real
    if x.dtype.kind == "f" and to.is_integer:
        x = _saturate(x, to)
    return x.astype(to.dtype)


def _saturate(x: np.ndarray, to: ElementType) -> np.ndarray:
    low, high = extremes(to)
    whole = np.trunc(x.astype(np.float64))
    # `high` may have no exact float, but `high + 1` is a power of two.
    too_large = whole >= float(high + 1)
    safe = np.where(too_large | np.isnan(whole), 0, np.maximum(whole, low))
    wide = np.int64 if to.kind == "signed" else np.uint64
    return np.where(too_large, wide(high), safe.astype(wide))


def bits_of(x: np.ndarray) -> np.ndarray:
    """Each element's bit pattern, as an unsigned integer."""
    bits = type_of(x.dtype).bits
    raw = x.view(f"u{x.dtype.itemsize}")
    return np.asarray(raw & np.uint8(2**bits - 1)) if bits < 8 else raw


def reinterpret(x: np.ndarray, to: ElementType) -> np.ndarray:
    """The bits of `x` in row-major order, lowest first, read as a flat array of another type."""
    source = type_of(x.dtype)
    flat = np.ascontiguousarray(x).reshape(-1)
    if source.bits >= 8 and to.bits >= 8:
        return flat.view(to.dtype)
    stream = np.unpackbits(flat.view(np.uint8)[:, None], axis=1, count=min(source.bits, 8), bitorder="little")
    packed = np.packbits(stream.reshape(-1, min(to.bits, 8)), axis=1, bitorder="little")
    return packed.reshape(-1).view(to.dtype)


def total_order_key(x: np.ndarray) -> np.ndarray:
    """Values that compare as -NaN < -inf < -0 < +0 < +inf < +NaN do."""
    type = type_of(x.dtype)
    if not type.is_float:
        return widen(x)
    bits = bits_of(x)
    magnitude = (bits & bits.dtype.type(2 ** (type.bits - 1) - 1)).astype(np.int64)
    return np.where(bits >> (type.bits - 1), ~magnitude, magnitude)


def as_indices(x: np.ndarray) -> np.ndarray:
    """Indices of any integer type as int64, with those too large for any array brought into safe range."""
    if x.dtype == np.uint64:
        x = np.minimum(x, 2**62)
    return np.clip(x.astype(np.int64), -(2**62), 2**62)


def even_step(numbers: np.ndarray) -> int | None:
    """The step of three or more evenly spaced integers that lie along one axis, or None for any others."""
    if numbers.size < 3 or numbers.size != max(numbers.shape):
        return None
    steps = np.diff(numbers.reshape(-1).astype(np.int64))
    return None if np.ptp(steps) else int(steps[0])
