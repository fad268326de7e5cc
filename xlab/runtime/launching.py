"""Launching generated kernels, the short ones without waiting for the kernel before them.

Between two kernels the card is idle while one's stores are flushed and the other's blocks are set up. From
Hopper on, a *programmatic dependent launch* overlaps the two: a kernel is started once every block of the one
before it has ended, and waits for their stores itself, with `griddepcontrol.wait`. It does so before it reads
or writes anything, so buffers are reused as safely as before. The wait is added to the PTX as it is loaded.

No kernel lets the next one start sooner than that, as `griddepcontrol.launch_dependents` would. The next
one's blocks then crowd onto the first multiprocessors with room, which can cost more than the overlap gains.
"""

import ctypes
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xlab.errors import DeviceError
from xlab.record.kernels import Kernel
from xlab.record.plans import Launch
from xlab.runtime.card import Function, Stream
from xlab.runtime.tensor_maps import encode

#: Launches that are predicted to take longer than this gain too little to pay for the wait in every block.
SHORT_US = 30
_SINCE_CAPABILITY = 90

_ENTRY = re.compile(r"^\.visible \.entry [^{]*\{", re.MULTILINE)
# The assembler moves `ld.global.nc` above the wait, but no load above a return. This one is never taken.
_WAIT = """
	{
	.reg .b32 %grid_height;
	.reg .pred %never;
	griddepcontrol.wait;
	mov.u32 %grid_height, %nctaid.y;
	setp.eq.u32 %never, %grid_height, 0;
	@%never ret;
	}"""


class Listing(NamedTuple):
    """A kernel's PTX as the card is given it. If it `waits`, its launches may overlap the one before."""

    ptx: str
    waits: bool


def listing_of(kernel: Kernel, compute_capability: int) -> Listing:
    assert kernel.code is not None
    is_short = kernel.plan.predicted_us < SHORT_US * len(kernel.plan.launches)
    if compute_capability < _SINCE_CAPABILITY or not is_short:
        return Listing(kernel.code.ptx, False)
    ptx, entries = _ENTRY.subn(lambda entry: entry[0] + _WAIT, kernel.code.ptx)
    assert entries == len(kernel.code.symbols)
    return Listing(ptx, True)


def launch_kernel(
    function: Function, launch: Launch, addresses: Sequence[int], stream: Stream, overlaps: bool = False
) -> None:
    """It is passed the addresses of its arguments, and then its tensor maps."""
    from cuda.bindings import driver

    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.threads, 1, 1
    config.sharedMemBytes, config.hStream = launch.shared_bytes, driver.CUstream(stream.ptr)
    if overlaps:
        attribute = driver.CUlaunchAttribute()
        attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [attribute], 1
    pointers = np.array(addresses, np.uint64)
    maps = [encode(each, addresses[each.argument]) for each in launch.tensor_maps]
    start = pointers.ctypes.data
    places = [*range(start, start + pointers.nbytes, pointers.itemsize), *(each.ctypes.data for each in maps)]
    parameters = (ctypes.c_void_p * len(places))(*places)
    (status,) = driver.cuLaunchKernelEx(config, function.ptr, ctypes.addressof(parameters), 0)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"the driver refused to launch {launch.describe()}: {status.name}")
