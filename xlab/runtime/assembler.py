"""PTX to machine code, on all cores.

The driver assembles one listing at a time, however many threads ask, and a large model has hundreds. `ptxas`
is the same assembler as a program. It only saves time: where it is missing, or too old for a listing or a
card, the driver is given the PTX. nvJitLink is no substitute, since it ignores `setmaxnreg`.
"""

import re
import shutil
import subprocess
import tempfile
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from xlab.disk_cache import DiskCache
from xlab.gpu.cache import MAX_BYTES


@dataclass(frozen=True)
class Assembler:
    path: str
    version: str

    def assemble(self, ptx: str, architecture: str) -> bytes | None:
        """A cubin for an architecture such as "sm_90a". It is kept on disk, as the driver keeps its own."""
        disk, key = _trimmed(DiskCache.default("cubins")), f"{self.version} {architecture}\n{ptx}"
        if isinstance(kept := disk.get(key), str):
            return b64decode(kept)
        with suppress(OSError, subprocess.CalledProcessError), tempfile.TemporaryDirectory() as folder:
            source, output = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
            source.write_text(ptx, "utf-8")
            command = [self.path, f"-arch={architecture}", str(source), "-o", str(output)]
            subprocess.run(command, capture_output=True, check=True)
            disk.put(key, b64encode(cubin := output.read_bytes()).decode())
            return cubin
        return None


@cache
def find_assembler(cuda_major: int) -> Assembler | None:
    """A `ptxas` of this major version of CUDA, all of whose drivers can load what it makes."""
    from cuda.pathfinder import find_nvidia_binary_utility

    nvcc = find_nvidia_binary_utility("nvcc")
    for path in filter(None, (nvcc and shutil.which("ptxas", path=Path(nvcc).parent), shutil.which("ptxas"))):
        with suppress(OSError):
            said = subprocess.run([path, "--version"], capture_output=True, text=True, check=False).stdout
            if version := re.search(rf"\bV{cuda_major}\.\S+", said):
                return Assembler(path, version[0])
    return None


@cache
def _trimmed(disk: DiskCache) -> DiskCache:
    disk.trim(MAX_BYTES)
    return disk
