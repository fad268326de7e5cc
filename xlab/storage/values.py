"""Plain records as JSON, led by their type annotations.

A record is an object of its fields by name. No class is named: where one of several may stand, a tag says
which. The reader builds only the types that the annotations name, so a file can have nothing imported or
called. It knows today's records alone, since `upgrade.py` has brought an earlier file up to date.
"""

import dataclasses
import enum
import types
import typing
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from xlab.hlo.editor import Reason
from xlab.hlo.shapes import AnyShape, Shape, TupleShape
from xlab.hlo.syntax.scanner import Scanner
from xlab.hlo.syntax.shapes import read_shape, write_shape
from xlab.hlo.types import ELEMENT_TYPES, ElementType, type_of
from xlab.libraries.registry import LIBRARIES, library_named
from xlab.record import executable

_PLAIN = (bool, int, float, str)
_SHAPES = (Shape, TupleShape, AnyShape)
#: What a file calls each class that stands in a union.
TAGS: dict[type, str] = {
    executable.KernelThunk: "kernel",
    executable.LibraryThunk: "library",
    executable.DoneThunk: "done",
    executable.CopyThunk: "copy",
    executable.WhileThunk: "while",
    executable.ConditionalThunk: "conditional",
}


class Writer:
    def __init__(self) -> None:
        self.blobs: dict[bytes, int] = {}

    def blob(self, data: bytes) -> int:
        return self.blobs.setdefault(data, len(self.blobs))

    def write(self, value: Any, kind: Any) -> Any:
        """Only the fields of `kind` are kept, and not what a subclass adds, as each emitter's plan does."""
        origin, arguments = _parts(kind)
        if value is None or origin is typing.Literal:
            return value
        if kind in _PLAIN:
            return value if type(value) in _PLAIN else kind(value)
        if kind in _SHAPES:
            return write_shape(value)
        if kind is ElementType or isinstance(value, enum.Enum):
            return value.name
        if kind is Reason:  # As a sentence: a template from a file would be a little program.
            return str(value)
        if kind is np.ndarray:
            shape = Shape(type_of(value.dtype), value.shape)
            return {"shape": write_shape(shape), "blob": self.blob(value.tobytes())}
        if kind is executable.LibraryConfig:
            library = next(each for each in LIBRARIES if isinstance(value, each.config))
            return {library.name: self.write(value, library.config)}
        if origin is types.UnionType:
            if len(arguments) == 1:
                return self.write(value, arguments[0])
            chosen = next(each for each in arguments if isinstance(value, each))
            return value if chosen in _PLAIN else {TAGS[chosen]: self.write(value, chosen)}
        if origin is tuple:
            if arguments == (int, ...):
                return list(map(int, value))
            return [self.write(*pair) for pair in zip(value, _item_kinds(arguments, value), strict=True)]
        if origin in (Mapping, dict):
            return [self.write(item, tuple[arguments]) for item in value.items()]  # type: ignore[valid-type]
        return {name: self.write(getattr(value, name), each) for name, each in fields_of(kind).items()}


class Reader:
    def __init__(self, blobs: list[bytes]) -> None:
        self.blobs = blobs
        self._shapes: dict[str, AnyShape] = {}
        self._texts: dict[int, str] = {}

    def text(self, blob: int) -> str:
        if blob not in self._texts:
            self._texts[blob] = self.blobs[blob].decode()
        return self._texts[blob]

    def shape(self, text: str) -> AnyShape:
        if text not in self._shapes:
            self._shapes[text] = read_shape(Scanner(text))
        return self._shapes[text]

    def read(self, data: Any, kind: Any) -> Any:
        origin, arguments = _parts(kind)
        if origin is types.UnionType and data is None and type(None) in typing.get_args(kind):
            return None
        if kind in _PLAIN or origin is typing.Literal:
            wanted = (int, float) if kind in (int, float) else kind if kind in _PLAIN else _PLAIN
            if not isinstance(data, wanted):
                raise TypeError(f"expected {getattr(kind, '__name__', kind)}, found {type(data).__name__}")
            return data
        if kind in _SHAPES:
            return self.shape(data)
        if kind is ElementType:
            return ELEMENT_TYPES[data]
        if kind is Reason:
            return Reason(self.read(data, str))
        if kind is np.ndarray:
            (shape,) = self.shape(data["shape"]).leaves
            return np.frombuffer(self.blobs[data["blob"]], shape.element_type.dtype).reshape(shape.sizes)
        if kind is executable.LibraryConfig:
            ((name, inside),) = data.items()
            return self.read(inside, library_named(name).config)
        if origin is types.UnionType:
            if len(arguments) == 1:
                return self.read(data, arguments[0])
            if type(data) in arguments:
                return data
            ((tag, inside),) = data.items()
            return self.read(inside, {TAGS.get(each): each for each in arguments}[tag])
        if origin is tuple:
            if arguments == (int, ...):
                return tuple(map(int, data))
            return tuple([self.read(*pair) for pair in zip(data, _item_kinds(arguments, data), strict=True)])
        if origin in (Mapping, dict):
            return dict(self.read(item, tuple[arguments]) for item in data)  # type: ignore[valid-type]
        if issubclass(kind, enum.Enum):
            return kind[data]
        return kind(**self.fields(data, kind))

    def fields(self, data: Mapping[str, Any], kind: Any) -> dict[str, Any]:
        known = fields_of(kind)
        return {name: self.read(value, known[name]) for name, value in data.items()}


@cache
def fields_of(kind: Any) -> dict[str, Any]:
    """The types of the fields of a dataclass or a named tuple."""
    hints = typing.get_type_hints(kind)
    names = getattr(kind, "_fields", None) or [each.name for each in dataclasses.fields(kind) if each.init]
    return {name: hints[name] for name in names}


@cache
def _parts(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    """What a generic type is made of. A union's parts leave None out."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin not in (types.UnionType, typing.Union):
        return origin, arguments
    parts = tuple(each for each in arguments if each is not type(None))
    return types.UnionType, (AnyShape,) if parts == (Shape, TupleShape) else parts


def _item_kinds(arguments: tuple[Any, ...], items: Any) -> tuple[Any, ...]:
    return arguments[:1] * len(items) if arguments[-1] is ... else arguments
