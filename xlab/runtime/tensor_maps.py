"""Encoding tensor maps for the GPU. A map holds its array's address, so it is made as a graph is captured."""

import ctypes

import numpy as np

from xlab.errors import DeviceError
from xlab.record.tensor_maps import MAP_BYTES, TensorMap


def encode(map: TensorMap, address: int) -> np.ndarray:
    """The driver lists axes from the last to the first, and leaves out the stride of that one.

    That goes for the corners too, as CUTLASS passes them, though the manual writes them as {D, H, W}.
    """
    from cuda.bindings import driver

    if map.corners:
        lower, upper = (list(each) for each in zip(*reversed(map.corners), strict=True))
        pixels, channels = map.box
        function, box = driver.cuTensorMapEncodeIm2col, [lower, upper, channels, pixels]
    else:
        function, box = driver.cuTensorMapEncodeTiled, [[driver.cuuint32_t(x) for x in map.box_spans[::-1]]]
    swizzle = f"{map.swizzle}B" if map.swizzle else "NONE"
    status, encoded = function(
        # The copy engine only moves bits, so a type of the right size will do.
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * map.element_bytes}"),
        map.rank,
        address + map.byte_offset,
        [driver.cuuint64_t(each) for each in reversed(map.sizes)],
        # With one axis there are no strides, but the driver refuses a null pointer.
        [driver.cuuint64_t(each * map.element_bytes) for each in reversed(map.strides[:-1] or (0,))],
        *box,
        [driver.cuuint32_t(each) for each in reversed(map.all_steps)],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"the driver refused {map} at address {address:#x}: {status.name}")
    return np.frombuffer(bytearray(ctypes.string_at(encoded.getPtr(), MAP_BYTES)), np.uint8)
