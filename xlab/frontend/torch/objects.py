"""The Python objects that a program reaches: modules, caches, and the lists and dicts inside them.

A trace runs on the user's own objects. Each is a *table*, of attributes or of items, and is copied first. The
copy shows what the program changed, and puts it back. An entry is found by its *path* from an outermost
object, so a later call reads and stores whatever is there by then.
"""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

#: What a table holds under a key that it lacks.
ABSENT: Any = type("Absent", (), {"__slots__": (), "__repr__": lambda _: "not there"})()
#: How far objects are looked into. A cache's list of layers holds their tensors three levels down.
_DEEPEST = 5
#: A longer list or dict is a data set or a vocabulary, and no part of a model.
_LONGEST = 4096
_CONTAINERS = (dict, list, tuple)
_PLAIN = (bool, int, float, str, type(None))
_TABLES = ("_parameters", "_buffers", "_modules")
_HOOKS = vars(nn.Module()).keys() - {"training", *_TABLES}


@dataclass(frozen=True)
class Path:
    name: str
    root: Any
    keys: tuple[Any, ...] = ()

    @property
    def is_fixed(self) -> bool:
        """Whether it always leads to the same table: the root's own, or a module's of weights or children."""
        return all(key in _TABLES for key in self.keys)

    def down(self, holder: Any, key: Any) -> "Path":
        """To an entry of `holder`, which this leads to."""
        is_attribute = table_of(holder) is not holder or (bool(self.keys) and self.is_fixed)
        shown = repr(key) if isinstance(key, _PLAIN) else type(key).__name__
        step = f"[{shown}]" if not is_attribute else "" if key in _TABLES else f".{key}"
        return Path(self.name + step, self.root, (*self.keys, key))

    def get(self) -> Any:
        value = self.root
        try:
            for key in self.keys:
                value = table_of(value)[key]
        except (LookupError, TypeError):
            return ABSENT
        return value

    def set(self, value: Any) -> None:
        table, key = table_of(Path("", self.root, self.keys[:-1]).get()), self.keys[-1]
        if isinstance(table, list):
            table[key : None if value is ABSENT else key + 1] = [] if value is ABSENT else [value]
        elif value is ABSENT:
            del table[key]
        else:
            table[key] = value


class Change(NamedTuple):
    path: Path
    old: Any
    new: Any


class Snapshot:
    """An object, and all that it holds short of other modules and of optimizers."""

    def __init__(self, root: Path, seen: set[int]) -> None:
        self.root = root
        self._tables = [(path, holder, _entries(holder)) for path, holder in _holders(root, seen)]

    def entries(self, kind: Any) -> Iterator[tuple[Path, Any]]:
        for path, holder, entries in self._tables:
            yield from ((path.down(holder, key), x) for key, x in entries.items() if isinstance(x, kind))

    def constants(self) -> Iterator[tuple[Path, dict[Any, Any]]]:
        """Each table's numbers, strings and modules."""
        for path, holder, entries in self._tables:
            found = {key: x for key, x in entries.items() if isinstance(x, (*_PLAIN, nn.Module))}
            if found and not isinstance(holder, list | tuple):
                yield path, found

    def changes(self) -> Iterator[Change]:
        """A new attribute with no tensor in it is a library's note to itself, and no change."""
        for path, holder, before in self._tables:
            now = _entries(holder)
            for key in before | now:
                old, new = before.get(key, ABSENT), now.get(key, ABSENT)
                if old is new or (isinstance(new, _PLAIN) and form(old) == form(new)):
                    continue
                if old is not ABSENT or isinstance(holder, list) or tensors_in(new):
                    yield Change(path.down(holder, key), old, new)


def table_of(holder: Any) -> Any:
    return holder if isinstance(holder, _CONTAINERS) else getattr(holder, "__dict__", {})


def is_holder(value: Any) -> bool:
    """Modules and optimizers are left out, since each has a snapshot of its own."""
    if isinstance(value, _CONTAINERS):
        return len(value) <= _LONGEST
    is_apart = callable(value) or isinstance(value, ModuleType | torch.Tensor | torch.optim.Optimizer)
    return hasattr(value, "__dict__") and not is_apart


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [each for _, each in Snapshot(Path("", [value]), set()).entries(torch.Tensor)]


def form(value: Any, depth: int = 0) -> Any:
    """All of a value that a trace depends on, but for its tensors' own types."""
    if is_holder(value) and depth < _DEEPEST:
        return type(value), {key: form(each, depth + 1) for key, each in _entries(value).items()}
    return torch.Tensor if torch.is_tensor(value) else value if isinstance(value, _PLAIN) else id(value)


def mentioned(function: Any) -> Mapping[str, Any]:
    """The variables that a function closes over, and the global ones that it names."""
    if not inspect.isfunction(function := inspect.unwrap(getattr(function, "__func__", function))):
        return {}
    code, everything = function.__code__, function.__globals__
    found = {name: everything[name] for name in code.co_names if name in everything}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            found[name] = cell.cell_contents
    return found


def _entries(holder: Any) -> dict[Any, Any]:
    table = table_of(holder)
    if isinstance(holder, nn.Module):
        return {key: each for key, each in table.items() if key not in _HOOKS}
    return dict(table.items() if isinstance(table, dict) else enumerate(table))


def _holders(root: Path, seen: set[int]) -> Iterator[tuple[Path, Any]]:
    pending = [(root, root.root)]
    for path, holder in pending:
        if id(holder) not in seen and len(path.keys) <= _DEEPEST:
            seen.add(id(holder))
            yield path, holder
            pending += [(path.down(holder, key), x) for key, x in _entries(holder).items() if is_holder(x)]
