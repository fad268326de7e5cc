"""PTX to machine code, on all cores.

The driver assembles one listing at a time, however many threads ask, and a large model has hundreds. NVIDIA's
nvJitLink library holds the same assembler and has no such lock. It only saves time: where it is missing, or
too old for a listing or a card, the driver is given the PTX.
"""

from base64 import b64decode, b64encode
from functools import cache
from typing import Any

from xlab.disk_cache import DiskCache
from xlab.gpu.cache import MAX_BYTES


def assemble(ptx: str, architecture: str) -> bytes | None:
    """A cubin for an `architecture` such as "sm_90a". It is kept on disk, as the driver keeps its own."""
    if (library := _library()) is None:
        return None
    disk, key = _trimmed(DiskCache.default("cubins")), f"{library.version()} {architecture}\n{ptx}"
    if isinstance(kept := disk.get(key), str):
        return b64decode(kept)
    try:
        cubin = _link(library, ptx.encode(), architecture)
    except library.nvJitLinkError:
        return None
    disk.put(key, b64encode(cubin).decode())
    return cubin


def _link(library: Any, ptx: bytes, architecture: str) -> bytes:
    handle = library.create(1, [f"-arch={architecture}"])
    try:
        library.add_data(handle, library.InputType.PTX, ptx, len(ptx), "kernel")
        library.complete(handle)
        cubin = bytearray(library.get_linked_cubin_size(handle))
        library.get_linked_cubin(handle, cubin)
        return bytes(cubin)
    finally:
        library.destroy(handle)


@cache
def _library() -> Any:
    try:
        from cuda.bindings import nvjitlink

        nvjitlink.version()
    except Exception:  # A library or a function that is not found has a private class of error.
        return None
    return nvjitlink


@cache
def _trimmed(disk: DiskCache) -> DiskCache:
    disk.trim(MAX_BYTES)
    return disk
