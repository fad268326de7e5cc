"""Shardings and groups of devices as text. These three say the same of a mesh of data=2 by model=4:

    {devices=[1,4,2]<=[2,4]T(1,0) last_tile_dim_replicate}      XLA's list of devices, which xlab writes
    {mesh['data'=2,'model'=4], [{}, {'model'}]}                  XLA's named axes
    #sdy.sharding<@mesh, [{}, {"model"}]>                        Shardy's, in a frontend attribute

Whatever cannot be read raises UnsupportedError, with a clause that says why.
"""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from xlab.errors import UnsupportedError
from xlab.hlo.sharding.mesh import Axis, MeshAxes, Sharding, axes_in, count, merged, other_axes

MAX_DEVICES = 1 << 16

NamedAxes = Mapping[str, Axis]

_QUOTED = r"""\\*["']([^"'\\]*)\\*["']"""
_MESH = r"mesh<?\[([^\]]*)\](, *device_ids)?"
_AXIS = re.compile(rf"{_QUOTED}(?::\((\d+)\)(\d+))?")
_DEVICES = re.compile(r"\[([\d, ]+)\](?:<=\[([\d, ]+)\](?:T\(([\d, ]+)\))?|([\d,]+))")
_NAMED = re.compile(rf"(?:@([\w.$-]+)|{_MESH}[^\[]*?), *\[((?:[^\[\]])*)\]")
_METADATA = re.compile(r' *metadata=\{(?:"(?:[^"\\]|\\.)*"|\{[^{}]*\}|[^{}"])*\}')
_ORIGIN = re.compile(r'metadata=\{op_name="([\w.-]+)"')


class Annotation(NamedTuple):
    """Propagation may split the `open` dimensions further. `origin` names the instruction it came from."""

    sharding: Sharding
    open: frozenset[int] = frozenset()
    origin: str = ""


def read_meshes(frontend_attributes: str) -> dict[str, NamedAxes]:
    """Shardy's meshes by name, but for those that list their devices in an order of their own."""
    found = re.findall(rf"([\w.$-]+) *= *#sdy\.{_MESH}", frontend_attributes)
    return {name: named_axes(axes) for name, axes, is_reordered in found if not is_reordered}


def named_axes(text: str) -> NamedAxes:
    pairs = [(name, int(size)) for name, size in re.findall(rf"{_QUOTED} *= *(\d+)", text)]
    strides = (math.prod(size for _, size in pairs[n + 1 :]) for n in range(len(pairs)))
    return {name: Axis(stride, size) for (name, size), stride in zip(pairs, strides, strict=True)}


def read_named(
    text: str, ranks: Sequence[int], meshes: Mapping[str, NamedAxes], only: str | None = None
) -> list[Annotation]:
    """One for each array. With `only`, the text of a list of axes, all other axes are left out."""
    found = _NAMED.findall(text)
    if len(found) != len(ranks) or "unreduced" in text:
        raise _unreadable(text)
    annotations = []
    for (name, inline, is_reordered, listed), rank in zip(found, ranks, strict=True):
        if is_reordered or (name and name not in meshes):
            raise UnsupportedError("one of its meshes is missing, or has its devices in an order of its own")
        mesh, entries = meshes[name] if name else named_axes(inline), re.findall(r"\{([^{}]*)\}", listed)
        if len(entries) > rank:
            raise _unreadable(text)
        dimensions = [_axes(each, mesh, only) for each in entries] + [()] * (rank - len(entries))
        is_open = frozenset(n for n, each in enumerate(entries) if each.rstrip().endswith("?"))
        annotations.append(Annotation(Sharding(tuple(dimensions)), is_open))
    return annotations


def axes_but(mesh: NamedAxes, names: str) -> MeshAxes:
    """`names` is the text of a list of axes."""
    return merged(axis for name, axis in mesh.items() if name not in re.findall(_QUOTED, names))


def _axes(text: str, mesh: NamedAxes, only: str | None = None) -> MeshAxes:
    found = []
    for name, before, size in _AXIS.findall(text):
        if name not in mesh or (size and (not (part := int(before) * int(size)) or mesh[name].size % part)):
            raise _unreadable(text)
        if only is None or name in re.findall(_QUOTED, only):
            found.append(Axis(mesh[name].end // part, int(size)) if size else mesh[name])
    return merged(found)


@lru_cache(maxsize=4096)
def read_shardings(text: str, ranks: tuple[int, ...]) -> tuple[Annotation, ...]:
    """A `sharding=` attribute, for each array of a value. To the code in a shard_map, manual is whole."""
    origins, plain = _ORIGIN.findall(text), _METADATA.sub("", text)
    if "mesh[" in plain:
        plain = re.sub(r"(mesh\[[^\]]*\]), *replicated", r"\1, []", plain)
        return tuple(read_named(plain, ranks, {}))
    inside = re.sub(r"last_tile_dims=\{([^{}]*)\}", lambda x: " last_tile" * (x[1].count(",") + 1), plain)
    items = re.findall(r"\{([^{}]+)\}", inside)
    items = items * len(ranks) if len(items) == 1 else items
    if len(items) != len(ranks) or "unreduced" in plain:
        raise _unreadable(text)
    origins = origins if len(origins) == len(items) else [""] * len(items)
    return tuple(
        Annotation(_tiled(item, rank), origin=origin)
        for item, rank, origin in zip(items, ranks, origins, strict=True)
    )


def _tiled(text: str, rank: int) -> Sharding:
    if text.strip() in ("replicated", "manual"):
        return Sharding.replicated(rank)
    grid = _device_grid(text)
    if grid.ndim != rank + text.count("last_tile"):
        raise _unreadable(text)
    lines = (
        grid[tuple(slice(None) if n == axis else 0 for n in range(grid.ndim))] for axis in range(grid.ndim)
    )
    found = [axes_in(line.tolist()) for line in lines]
    dimensions = [each for each in found if each is not None]
    if len(dimensions) < len(found) or axes_in(grid.reshape(-1).tolist()) != merged(sum(dimensions, ())):
        raise UnsupportedError(f"the devices of its sharding {{{text[:80]}}} do not form a grid")
    return Sharding(tuple(dimensions[:rank]))


def _device_grid(text: str) -> np.ndarray:
    if not (found := _DEVICES.search(text)):
        raise _unreadable(text)
    sizes, shape, order, listed = (_numbers(each or "") for each in found.groups())
    if not 0 < math.prod(shape or sizes) <= MAX_DEVICES:
        raise UnsupportedError(f"it must have between 1 and {MAX_DEVICES:,} devices")
    try:
        devices = np.arange(math.prod(shape)).reshape(shape).transpose(order or None) if order else None
        return np.reshape(listed or (np.arange(math.prod(shape)) if devices is None else devices), sizes)
    except ValueError:
        raise _unreadable(text) from None


def write_shardings(annotations: Sequence[Annotation], devices: int, is_tuple: bool = False) -> str:
    texts = [_write(each.sharding, each.origin, devices) for each in annotations]
    return f"{{{', '.join(texts)}}}" if is_tuple else texts[0]


@lru_cache(maxsize=4096)
def _write(sharding: Sharding, origin: str, devices: int) -> str:
    metadata = f' metadata={{op_name="{origin}"}}' if origin else ""
    if not sharding.axes:
        return f"{{replicated{metadata}}}"
    rest = other_axes(sharding.axes, devices)
    grid = _write_grid([*sharding.dimensions, *[rest] * bool(rest)])
    return f"{{devices={grid}{' last_tile_dim_replicate' * bool(rest)}{metadata}}}"


def write_groups(axes: MeshAxes, devices: int) -> str:
    """The groups of devices that differ only along `axes`, each in order of position."""
    return _write_grid([other_axes(axes, devices), axes])


def _write_grid(dimensions: Sequence[MeshAxes]) -> str:
    axes = merged(axis for each in dimensions for axis in each)
    in_order = sorted(axes, reverse=True)
    sizes, shape = (",".join(map(str, x)) for x in (map(count, dimensions), (x.size for x in in_order)))
    order = ",".join(str(in_order.index(each)) for each in axes)
    return f"[{sizes}]<=[{shape}]" + f"T({order})" * (list(axes) != in_order)


@lru_cache(maxsize=256)
def read_groups(text: str) -> tuple[tuple[int, ...], ...]:
    """`replica_groups` or `source_target_pairs`. No groups at all stand for one of every device."""
    if named := re.match(rf"{_MESH} *\{{(.*)\}}", text):
        mesh = named_axes(named[1])
        text = write_groups(_axes(named[3], mesh), count(mesh.values()))
    if text.startswith("["):
        grid = _device_grid(text)
        return tuple(map(tuple, grid.reshape(len(grid), -1).tolist()))
    if not re.fullmatch(r"[\d{}, ]*", text):
        raise _unreadable(text)
    return tuple(tuple(_numbers(each)) for each in re.findall(r"\{([\d, ]+)\}", text))


def _numbers(text: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", text)))


def _unreadable(text: str) -> UnsupportedError:
    return UnsupportedError(f"xlab cannot follow its sharding {text[:80]}")
