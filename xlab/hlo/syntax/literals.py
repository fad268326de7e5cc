"""Constants as text: `1.5`, `{ {1, 2}, {3, 4} }`, `{...}`. What is written reads back bit for bit."""

import re
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from xlab.hlo.numerics import bits_of, widen
from xlab.hlo.ops import Constant, Literal
from xlab.hlo.shapes import Shape
from xlab.hlo.syntax import advice
from xlab.hlo.syntax.advice import advised
from xlab.hlo.syntax.scanner import Expected, Scanner
from xlab.hlo.types import F32, F64, ElementType, type_of

_ELIDED = re.compile(r"\s*\{\s*\.\.\.\s*\}")
_ELEMENT = re.compile(r"-?nan\(\w*\)|[^\s,{}()]+")
_SCALAR = re.compile(rf"\s*({_ELEMENT.pattern})")
_INTEGER = re.compile(r"-?[0-9]{1,20}")
_FLOAT = re.compile(
    r"-?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|inf|nan(?:\(0x[0-9a-fA-F]+\))?)"
)
_TRUTH = re.compile(rf"true|false|{_INTEGER.pattern}")


def read_constant(scanner: Scanner, shape: Shape, name: str) -> Constant:
    shape = Shape(shape.element_type, shape.sizes)
    if scanner.take(_ELIDED):
        return Constant(Literal(shape, None, name))
    is_group, start = scanner.peek() in ("{", "("), scanner.position
    text = scanner.group() if is_group else scanner.need(_SCALAR, f"a value of {shape}")[1]
    try:
        _check_nesting(text, shape)
        with np.errstate(all="ignore"):
            return Constant(Literal(shape, _values(_ELEMENT.findall(text), shape.element_type).tobytes()))
    except Expected as expected:
        scanner.fail(f"expected {expected}", start)


def write_constant(constant: Constant) -> str:
    if constant.is_elided:
        return "{...}"
    with np.errstate(all="ignore"):
        return _nest(_words(constant.value.reshape(-1)), constant.literal.shape.sizes)


def _check_nesting(text: str, shape: Shape) -> None:
    skeleton = "".join(_ELEMENT.sub("x", text).replace(",", "").split())
    wanted = "(xx)" if shape.element_type.kind == "complex" else "x"
    for size in reversed(shape.sizes):
        wanted = "{" + wanted * min(size, len(skeleton) // len(wanted) + 1) + "}"
    if skeleton != wanted:
        how = f"{shape.elements} values in braces nested as its sizes are" if shape.rank else "one value"
        what = f"{how} for {shape}, found {skeleton.count('x')}"
        raise Expected(advised(what, advice.SPLAT if skeleton == "x" and "[" not in text else ""))


def _values(words: list[str], type: ElementType) -> np.ndarray:
    if type.kind == "complex":
        return _values(words, F32 if type.bits == 64 else F64).view(type.dtype)
    if type.is_float:
        _check_each(words, _FLOAT, "a number")
        values = np.array([float(word.partition("(")[0]) for word in words]).astype(type.dtype)
        raw, mantissa = values.view(f"u{type.bytes}"), 2 ** ml_dtypes.finfo(type.dtype).nmant - 1
        for at in np.flatnonzero(np.isnan(values)):
            if payload := int(words[at].partition("(")[2][:-1] or "0", 16) & mantissa:
                raw[at] = int(raw[at]) & ~mantissa | payload
        return values
    if type.is_integer:
        _check_each(words, _INTEGER, "a whole number")
        numbers, limits = list(map(int, words)), ml_dtypes.iinfo(type.dtype)
        # XLA lets an unsigned value be written as its signed twin.
        low = -(2 ** (type.bits - 1))
        if outside := [each for each in numbers if not low <= each <= limits.max]:
            raise Expected(f"a value of {type} from {limits.min} to {limits.max}, found {outside[0]}")
        return np.array([each % 2**64 for each in numbers], np.uint64).astype(np.int64).astype(type.dtype)
    if type.kind != "pred":
        raise Expected(f"a type that has values, found {type}")
    _check_each(words, _TRUTH, "true or false")
    return np.array([word == "true" or (word != "false" and int(word) != 0) for word in words], bool)


def _check_each(words: list[str], pattern: re.Pattern[str], what: str) -> None:
    for word in words:
        if not pattern.fullmatch(word):
            raise Expected(f"{what}, found {word[:40]!r}")


def _words(values: np.ndarray) -> list[str]:
    type = type_of(values.dtype)
    if type.kind == "complex":
        return [f"({a}, {b})" for a, b in zip(_words(values.real), _words(values.imag), strict=True)]
    if not type.is_float:
        return [str(each).lower() for each in widen(values).tolist()]
    exact = values.astype(np.float64)
    words = [f"{each:.6g}" for each in exact.tolist()]
    for digits in (9, 17):
        for at in np.flatnonzero(np.array(words, np.float64).astype(type.dtype) != values):
            words[at] = f"{exact[at]:.{digits}g}"
    mantissa = 2 ** ml_dtypes.finfo(type.dtype).nmant - 1
    usual = int(bits_of(np.array(np.nan).astype(type.dtype))) & mantissa
    for at in np.flatnonzero(np.isnan(values)):
        bits = int(bits_of(values[at : at + 1])[0])
        payload = f"({bits & mantissa:#x})" if bits & mantissa != usual else ""
        words[at] = "-" * (bits >> (type.bits - 1)) + "nan" + payload
    return words


def _nest(words: list[str], sizes: Sequence[int]) -> str:
    if not sizes:
        return words[0]
    step = len(words) // max(sizes[0], 1)
    rows = (_nest(words[row * step : (row + 1) * step], sizes[1:]) for row in range(sizes[0]))
    return "{" + ", ".join(words if len(sizes) == 1 else rows) + "}"
