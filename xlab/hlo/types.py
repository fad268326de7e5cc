"""Element types: what one entry of an array is."""

from dataclasses import dataclass, field
from typing import Literal

import ml_dtypes
import numpy as np

from xlab.errors import InvalidInputError

Kind = Literal["pred", "signed", "unsigned", "float", "complex", "token"]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class ElementType:
    """One row of `ELEMENT_TYPES`. There is one object per type, so compare with `is`."""

    name: str
    kind: Kind
    bits: int
    dtype: np.dtype
    #: In memory. Types narrower than a byte take a whole one, as they do in NumPy.
    bytes: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "bytes", self.dtype.itemsize if self.bits else 0)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_narrow_float(self) -> bool:
        return self.is_float and self.bits < 32

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        return element_type, (self.name,)


PRED = ElementType("pred", "pred", 8, np.dtype(np.bool_))
S4 = ElementType("s4", "signed", 4, np.dtype(ml_dtypes.int4))
S8 = ElementType("s8", "signed", 8, np.dtype(np.int8))
S16 = ElementType("s16", "signed", 16, np.dtype(np.int16))
S32 = ElementType("s32", "signed", 32, np.dtype(np.int32))
S64 = ElementType("s64", "signed", 64, np.dtype(np.int64))
U4 = ElementType("u4", "unsigned", 4, np.dtype(ml_dtypes.uint4))
U8 = ElementType("u8", "unsigned", 8, np.dtype(np.uint8))
U16 = ElementType("u16", "unsigned", 16, np.dtype(np.uint16))
U32 = ElementType("u32", "unsigned", 32, np.dtype(np.uint32))
U64 = ElementType("u64", "unsigned", 64, np.dtype(np.uint64))
F8E4M3FN = ElementType("f8e4m3fn", "float", 8, np.dtype(ml_dtypes.float8_e4m3fn))
F8E5M2 = ElementType("f8e5m2", "float", 8, np.dtype(ml_dtypes.float8_e5m2))
F16 = ElementType("f16", "float", 16, np.dtype(np.float16))
BF16 = ElementType("bf16", "float", 16, np.dtype(ml_dtypes.bfloat16))
F32 = ElementType("f32", "float", 32, np.dtype(np.float32))
F64 = ElementType("f64", "float", 64, np.dtype(np.float64))

#: The types that kernels compute with.
KERNEL_TYPES = (PRED, S4, S8, S16, S32, S64, U4, U8, U16, U32, U64, F8E4M3FN, F8E5M2, F16, BF16, F32, F64)

F4E2M1FN = ElementType("f4e2m1fn", "float", 4, np.dtype(ml_dtypes.float4_e2m1fn))
F8E3M4 = ElementType("f8e3m4", "float", 8, np.dtype(ml_dtypes.float8_e3m4))
F8E4M3 = ElementType("f8e4m3", "float", 8, np.dtype(ml_dtypes.float8_e4m3))
F8E4M3FNUZ = ElementType("f8e4m3fnuz", "float", 8, np.dtype(ml_dtypes.float8_e4m3fnuz))
F8E4M3B11FNUZ = ElementType("f8e4m3b11fnuz", "float", 8, np.dtype(ml_dtypes.float8_e4m3b11fnuz))
F8E5M2FNUZ = ElementType("f8e5m2fnuz", "float", 8, np.dtype(ml_dtypes.float8_e5m2fnuz))
F8E8M0FNU = ElementType("f8e8m0fnu", "float", 8, np.dtype(ml_dtypes.float8_e8m0fnu))

#: Floats that kernels also take, but only ever convert in software.
RARE_FLOATS = (F4E2M1FN, F8E3M4, F8E4M3, F8E4M3FNUZ, F8E4M3B11FNUZ, F8E5M2FNUZ, F8E8M0FNU)

C64 = ElementType("c64", "complex", 64, np.dtype(np.complex64))
C128 = ElementType("c128", "complex", 128, np.dtype(np.complex128))
TOKEN = ElementType("token", "token", 0, np.dtype(np.void))

#: The rest of XLA's types. No kernel holds one: a pass splits complex numbers into reals.
_OTHER_TYPES = (
    C64,
    C128,
    TOKEN,
    ElementType("opaque", "token", 0, np.dtype(np.void)),
    ElementType("s1", "signed", 1, np.dtype(getattr(ml_dtypes, "int1", np.int8))),
    ElementType("u1", "unsigned", 1, np.dtype(getattr(ml_dtypes, "uint1", np.uint8))),
    ElementType("s2", "signed", 2, np.dtype(ml_dtypes.int2)),
    ElementType("u2", "unsigned", 2, np.dtype(ml_dtypes.uint2)),
    ElementType("f6e2m3fn", "float", 6, np.dtype(ml_dtypes.float6_e2m3fn)),
    ElementType("f6e3m2fn", "float", 6, np.dtype(ml_dtypes.float6_e3m2fn)),
)

ELEMENT_TYPES = {each.name: each for each in KERNEL_TYPES + RARE_FLOATS + _OTHER_TYPES}

# Older releases of ml_dtypes have no one-bit integers, which then borrow a dtype: its first owner wins.
_BY_DTYPE = {each.dtype: each for each in reversed(ELEMENT_TYPES.values())}


def element_type(name: str) -> ElementType:
    return ELEMENT_TYPES[name]


def real_type(type: ElementType) -> ElementType:
    """The type of a complex number's parts. Any other type is its own."""
    return {C64: F32, C128: F64}.get(type, type)


def complex_type(type: ElementType) -> ElementType:
    """The complex type whose parts are f32 or f64."""
    return {F32: C64, F64: C128}[type]


def type_of(dtype: np.dtype) -> ElementType:
    """The element type that NumPy calls `dtype`."""
    if (type := _BY_DTYPE.get(dtype)) is None:
        raise InvalidInputError(f"HLO has no element type for NumPy's {dtype}")
    return type
