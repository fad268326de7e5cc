"""Descriptions of GPUs, so that one can compile for a card without having it."""

import json
import os
from dataclasses import MISSING, dataclass, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from xlab.cost.architectures import ARCHITECTURES, known_capability, matrix_flops_per_clock
from xlab.cost.topology import Topology, usual_topology
from xlab.errors import InvalidInputError, did_you_mean
from xlab.outputs import replacing

#: The part of a data sheet's memory and matrix rates that a card is taken to reach until it is calibrated.
_REACHED = 0.85
#: What a multiprocessor draws from L2 in a clock: `xlab.calibrate`'s rate on an H100, over its clock.
_L2_BYTES_PER_CLOCK = 30


@dataclass(frozen=True, eq=False, kw_only=True)
class Target:
    """A GPU as the planner sees it. Rates are per microsecond, and are what kernels reach, not peaks.

    If it is `calibrated`, its rates and latencies were measured by `xlab.calibrate`. Else they are estimates.
    """

    name: str
    compute_capability: int
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_bytes_per_block: int
    l2_bytes: int
    memory_bytes: int
    bytes_per_us: float
    l2_bytes_per_us: float
    operations_per_us: float
    matrix_flops_per_us: float
    double_precision_slowdown: int
    registers_per_multiprocessor: int = 65536
    # An estimate takes the latencies that `xlab.calibrate` measured on an H100.
    launch_us: float = 0.77
    load_latency_us: float = 0.36
    has_wgmma: bool = False
    calibrated: bool = False
    # These two come from the options of one compilation, so a card's description does not hold them.
    links: Topology | None = None
    has_cudnn: bool = False

    @property
    def topology(self) -> Topology:
        return self.links or usual_topology(self.compute_capability)

    @property
    def label(self) -> str:
        """The name to show beside a prediction."""
        return self.name if self.calibrated else f"{self.name} (uncalibrated)"

    @property
    def device(self) -> str:
        """Which hardware this is, whatever has been measured of it."""
        return f"{self.name}, sm_{self.compute_capability}, {self.multiprocessors} multiprocessors"

    @property
    def mma_flops_per_us(self) -> float:
        """About the most that `mma.sync` can do: a B200 reaches its full rate only through `tcgen05`."""
        return self.matrix_flops_per_us / (4 if 100 <= self.compute_capability < 120 else 1)

    @property
    def resident_threads(self) -> int:
        return self.multiprocessors * self.threads_per_multiprocessor


_DESCRIBED = [each for each in fields(Target) if each.name not in ("links", "has_cudnn")]


def estimate_target(
    name: str, capability: int, multiprocessors: int, ghz: float, threads: int, shared_bytes: int,
    l2_bytes: int, memory_bytes: int, peak_bytes_per_us: float,
) -> Target:  # fmt: skip
    """A card from its data sheet, or from what its driver says of it. `name` is the driver's."""
    architecture = ARCHITECTURES[known_capability(capability)]
    clocks_per_us = multiprocessors * ghz * 1e3
    return Target(
        name=name,
        compute_capability=known_capability(capability),
        multiprocessors=multiprocessors,
        threads_per_multiprocessor=threads,
        shared_bytes_per_block=shared_bytes,
        l2_bytes=l2_bytes,
        memory_bytes=memory_bytes,
        bytes_per_us=_REACHED * peak_bytes_per_us,
        l2_bytes_per_us=max(_L2_BYTES_PER_CLOCK * clocks_per_us, peak_bytes_per_us),
        operations_per_us=architecture.lanes * clocks_per_us,
        matrix_flops_per_us=_REACHED * matrix_flops_per_clock(name, capability) * clocks_per_us,
        double_precision_slowdown=architecture.double_precision_slowdown,
        has_wgmma=capability == 90,
    )


# The driver's name, capability, multiprocessors, GHz, threads in each, shared KiB, L2 MiB, memory GiB, TB/s.
_DATA_SHEETS = {
    "t4": ("Tesla T4", 75, 40, 1.59, 1024, 64, 4, 16, 0.32),
    "a100": ("NVIDIA A100-SXM4-40GB", 80, 108, 1.41, 2048, 163, 40, 40, 1.555),
    "a10": ("NVIDIA A10", 86, 72, 1.695, 1536, 99, 6, 24, 0.6),
    "rtx3090": ("NVIDIA GeForce RTX 3090", 86, 82, 1.695, 1536, 99, 6, 24, 0.936),
    "l4": ("NVIDIA L4", 89, 58, 2.04, 1536, 99, 48, 24, 0.3),
    "h100": ("NVIDIA H100 80GB HBM3", 90, 132, 1.98, 2048, 227, 50, 80, 3.35),
    "h200": ("NVIDIA H200", 90, 132, 1.98, 2048, 227, 60, 141, 4.8),
    "b200": ("NVIDIA B200", 100, 148, 1.965, 2048, 227, 126, 180, 7.7),
    "rtx5090": ("NVIDIA GeForce RTX 5090", 120, 170, 2.407, 1536, 99, 96, 32, 1.792),
}
#: What is known better than that: `xlab.calibrate` on an H100, and a copy and a product timed on an H200.
#: The B200's tensor cores have a slower clock than the rest of it, so its matrix rate is the data sheet's.
_CORRECTIONS: dict[str, dict[str, Any]] = {
    "h100": {
        "bytes_per_us": 3.065e6,
        "l2_bytes_per_us": 7.94e6,
        "operations_per_us": 33.07e6,
        "matrix_flops_per_us": 848e6,
        "calibrated": True,
    },
    "h200": {"bytes_per_us": 4.3e6, "matrix_flops_per_us": 790e6},
    "b200": {"matrix_flops_per_us": _REACHED * 2250e6},
}


def _stored(name: str) -> Target:
    card, capability, multiprocessors, ghz, threads, shared, l2, memory, bandwidth = _DATA_SHEETS[name]
    sizes = shared << 10, l2 << 20, memory << 30
    estimate = estimate_target(card, capability, multiprocessors, ghz, threads, *sizes, bandwidth * 1e6)
    return replace(estimate, name=name, **_CORRECTIONS.get(name, {}))


TARGETS = {name: _stored(name) for name in _DATA_SHEETS}
#: By the whole of the driver's name. An H100 NVL, an H100 PCIe and a slice of an H100 are other cards.
TARGETS_BY_CARD = {sheet[0]: TARGETS[name] for name, sheet in _DATA_SHEETS.items()}
DEFAULT_TARGET = TARGETS["h100"]


def find_target(name: str) -> Target:
    """A stored description, or the one in a file."""
    if name.lower() in TARGETS:
        return TARGETS[name.lower()]
    if name.lower().endswith(".json") or os.path.isfile(name):
        return read_target(name)
    hint = did_you_mean(name.lower(), TARGETS)
    raise InvalidInputError(
        f"there is no target '{name}'; the targets are {', '.join(TARGETS)}, "
        f"and any file that xlab.calibrate wrote.{hint}"
    )


@lru_cache(64)
def with_cudnn(target: Target, has_cudnn: bool) -> Target:
    """The same object each time, since plans are kept by their target."""
    return target if target.has_cudnn == has_cudnn else replace(target, has_cudnn=has_cudnn)


def write_target(target: Target, path: str | os.PathLike[str]) -> None:
    described = {each.name: getattr(target, each.name) for each in _DESCRIBED}
    with replacing(path) as file:
        file.write(f"{json.dumps(described, indent=2)}\n".encode())


def read_target(path: str) -> Target:
    """Fields that this release does not know are passed over."""
    try:
        given = json.loads(Path(os.path.expanduser(path)).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"cannot read a GPU's description from {path}: {error}") from None
    if not isinstance(given, dict):
        raise InvalidInputError(f"{path} is not a GPU's description, as xlab.calibrate writes one")
    values = {}
    for each in _DESCRIBED:
        value = values[each.name] = given.get(each.name, each.default)
        if wanted := _unmet(each.name, each.type, value):
            found = "it is missing" if value is MISSING else f"not {value!r}"
            raise InvalidInputError(f"in the description {path}, {each.name} must be {wanted}, {found}")
    return Target(**values)


def _unmet(name: str, kind: object, value: object) -> str | None:
    """What a field's value should have been, if it is not."""
    if kind is str:
        return None if isinstance(value, str) and value else "text"
    if kind is bool:
        return None if isinstance(value, bool) else "true or false"
    if name == "compute_capability":
        return None if type(value) is int and value in ARCHITECTURES else f"one of {tuple(ARCHITECTURES)}"
    if kind is int:
        return None if type(value) is int and 0 < value < 2**53 else "a positive integer"
    return None if isinstance(value, int | float) and 1e-6 < value < 1e15 else "a positive number"
