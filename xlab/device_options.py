"""The forms that the options for several devices may be given in, and the one that each is kept in.

As in `options.py`, a function raises TypeError at anything else. Each also takes a flag's text.
"""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from xlab.errors import InvalidInputError

_TOPOLOGY = ("cards_per_node", "link_gb_per_s", "network_gb_per_s")
#: One entry of XLA's ProfiledInstructionsProto, as text.
_COST = re.compile(r'costs\s*:?\s*\{\s*name\s*:\s*"([^"]+)"[\s,]*cost_us\s*:\s*([^\s,}]+)')


class Times(tuple[tuple[str, float], ...]):
    """Microseconds by kernel. `file` is where they were read from, which no output may overwrite."""

    file: str | None = None


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real | str):
        raise TypeError
    try:
        number = float(value)
    except (ValueError, OverflowError):
        raise TypeError from None
    return _if(number, 0 <= number < math.inf)


def _whole(value: Any, least: int = 1) -> int:
    return _if(int(number := _number(value)), number.is_integer() and number >= least)


def _if(value: Any, is_right: bool) -> Any:
    if not is_right:
        raise TypeError
    return value


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return re.split(r"\s*[,x]\s*", value.strip("()[] ,")) if value else []
    return [value] if isinstance(value, Integral) else list(value)


def _assignment(value: Any) -> tuple[int, ...]:
    """XLA's has a row for each replica."""
    cards = tuple(_whole(card, least=0) for row in _items(value) for card in _items(row))
    return _if(cards, len(set(cards)) == len(cards))


def _table(value: Any) -> dict[str, float]:
    try:
        table = dict(value)
    except ValueError:
        raise TypeError from None
    return {_if(name, isinstance(name, str)): _number(each) for name, each in table.items()}


def _topology(value: Any) -> tuple[tuple[str, float], ...]:
    table = _table(
        [each.strip().split("=") for each in value.split(",")] if isinstance(value, str) else value
    )
    if unknown := [name for name in table if name not in _TOPOLOGY]:
        raise InvalidInputError(f"topology has no '{unknown[0]}'. It has {', '.join(_TOPOLOGY)}")
    table |= {name: _whole(table[name]) for name in _TOPOLOGY[:1] if name in table}
    return _if(tuple(sorted(table.items())), all(table.values()))


def _times(value: Any) -> Times:
    """The times themselves are kept, so that a saved compilation needs no other file."""
    if isinstance(value, Times):
        return value
    if isinstance(value, os.PathLike) or (isinstance(value, str) and "{" not in value):
        try:
            times = _times(Path(value).expanduser().read_bytes())
        except (OSError, ValueError) as error:
            raise InvalidInputError(f"cannot read the fdo_profile: {error}") from None
        times.file = os.fspath(value)
        return times
    if isinstance(value, bytes | str):
        value = _parsed(value)
    elif callable(getattr(value, "rows", None)):
        value = _measured(value.rows())
    return Times(_table(() if value is None else value).items())


def _parsed(data: bytes | str) -> Any:
    try:
        text = data if isinstance(data, str) else data.decode(json.detect_encoding(data))
        found: Any = _COST.findall(text) or json.loads(text)
    except (ValueError, RecursionError):
        raise InvalidInputError("fdo_profile is neither JSON nor XLA's text form of a profile") from None
    is_profile = isinstance(found, dict) and isinstance(found.get("kernels"), list)
    return _measured(found["kernels"]) if is_profile else found


def _measured(rows: Iterable[Any]) -> dict[str, float]:
    timed = [each for each in rows if isinstance(each, Mapping) and each.get("measured_us") is not None]
    if not timed:
        raise InvalidInputError("fdo_profile holds no measured times")
    return {each.get("kernel", ""): each["measured_us"] for each in timed}


_COUNT = "a positive whole number", lambda value: None if value is None else _whole(value)
DEVICE_FORMS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "num_partitions": _COUNT,
    "num_replicas": _COUNT,
    "device_assignment": ("a list of different cards' numbers, such as [0, 2, 1, 3]", _assignment),
    "topology": ('positive numbers by name, such as {"cards_per_node": 4}', _topology),
    "auto_spmd_partitioning_mesh_shape": (
        "a list of sizes, such as (2, 4)",
        lambda value: tuple(map(_whole, _items(value))),
    ),
    "fdo_profile": ("a profile, its file, or microseconds by kernel name", _times),
}
