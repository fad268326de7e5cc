"""Shardings as users write them: for each dimension, the names of the mesh axes that split it."""

import ast
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from xlab.errors import InvalidInputError, UnsupportedError
from xlab.hlo.sharding.mesh import Mesh, Sharding
from xlab.hlo.sharding.text import read_named

Spec = tuple[tuple[str, ...], ...]
#: A mesh's axes by name, major first.
AxisSizes = Mapping[str, int]

_CALL = re.compile(r"(?:jax\.)?(?:P|PartitionSpec)\((.*)\)", re.DOTALL)
#: An axis, and perhaps which part of it, as in `data:(2)4`.
_NAME = re.compile(r"""([^"'\\\[\]{}\n]+?)(:\(\d+\)\d+)?""")


def read_spec(given: Any) -> Spec:
    """Of a `PartitionSpec`, a `NamedSharding`, a tuple, or text such as "P('data', None)"."""
    entries = getattr(given, "spec", given)
    if given is None or given == "replicated":
        entries = ()
    elif isinstance(given, str) and (call := _CALL.fullmatch(given.strip())):
        with suppress(SyntaxError, ValueError):
            entries = ast.literal_eval(f"[{call[1]}]")
    if isinstance(entries, Iterable) and not isinstance(entries, str):
        spec = tuple(tuple(x) if isinstance(x, tuple | list) else () if x is None else (x,) for x in entries)
        if all(isinstance(name, str) and _NAME.fullmatch(name) for names in spec for name in names):
            return spec
    raise InvalidInputError(f"a sharding is a PartitionSpec such as P('data', None), not {given!r}")


def spec_of(sharding: Sharding, mesh: Mesh) -> Spec:
    return tuple(map(mesh.name_axes, sharding.dimensions))


def spell(spec: Spec) -> str:
    return f"P({', '.join(repr(each[0] if len(each) == 1 else each or None) for each in spec)})"


def sharding_of(spec: Spec, rank: int, axes: AxisSizes) -> Sharding:
    names = [name for each in spec for name in each]
    if unknown := [name for name in names if _split(name)[0] not in axes]:
        known = f"its axes are {', '.join(map(repr, axes))}" if axes else "give it one with mesh="
        raise InvalidInputError(f"the mesh has no axis {unknown[0]!r}; {known}")
    if len(set(names)) < len(names):
        raise InvalidInputError(f"{spell(spec)} uses a mesh axis twice")
    if len(spec) > rank:
        raise InvalidInputError(f"{spell(spec)} has more entries than the array's {rank} dimensions")
    try:
        return read_named(in_shardy(spec, rank, axes), [rank], {})[0].sharding
    except UnsupportedError:
        raise InvalidInputError(f"{spell(spec)} does not lie on the mesh") from None


def in_shardy(spec: Spec, rank: int, axes: AxisSizes) -> str:
    """As it stands in a frontend attribute, with its mesh written out."""

    def written(names: tuple[str, ...]) -> str:
        return "{" + ", ".join(f'\\"{name}\\"{part}' for name, part in map(_split, names)) + "}"

    grid = ", ".join(f'\\"{name}\\"={size}' for name, size in axes.items())
    return f"<mesh<[{grid}]>, [{', '.join(map(written, (*spec, *[()] * (rank - len(spec)))))}]>"


def is_axis_name(name: object) -> bool:
    return isinstance(name, str) and _NAME.fullmatch(name) is not None


def _split(name: str) -> tuple[str, str]:
    found = _NAME.fullmatch(name)
    return (found[1], found[2] or "") if found else (name, "")
