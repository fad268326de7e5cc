"""What each element type can hold, for whatever must not lose a value."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from xlab.hlo.types import ElementType


@cache
def extremes(type: ElementType) -> tuple[Any, Any]:
    """The lowest and highest values of a pred, integer or float type, as Python numbers."""
    if type.kind == "pred":
        return False, True
    if type.is_integer:
        integers = ml_dtypes.iinfo(type.dtype)
        return int(integers.min), int(integers.max)
    if np.isinf(np.array(np.inf).astype(type.dtype)):
        return -np.inf, np.inf
    floats = ml_dtypes.finfo(type.dtype)
    return float(floats.min), float(floats.max)


@cache
def holds(wide: ElementType, narrow: ElementType) -> bool:
    """Whether every value of `narrow` is exactly a value of `wide`."""
    if wide is narrow:
        return True
    if wide.is_float and narrow.is_float:
        a, b = ml_dtypes.finfo(wide.dtype), ml_dtypes.finfo(narrow.dtype)
        return wide.bits >= 16 and a.nmant >= b.nmant and a.maxexp >= b.maxexp and a.minexp <= b.minexp
    if not (narrow.is_integer or narrow.kind == "pred"):
        return False
    low, high = extremes(narrow)
    if wide.is_float:
        return wide.bits >= 16 and max(-low, high) <= 2 ** (ml_dtypes.finfo(wide.dtype).nmant + 1)
    return wide.is_integer and extremes(wide)[0] <= low and high <= extremes(wide)[1]


def is_normal(number: float, type: ElementType) -> bool:
    """Whether a float type has `number` in the range where it keeps all its digits."""
    limits = ml_dtypes.finfo(type.dtype)
    return float(limits.smallest_normal) <= abs(number) <= float(limits.max)
