"""Shapes as text: `f32[2,3]{0,1}`, `(s32[], f32[<=8])`."""

import math
import re
from functools import lru_cache

from xlab.hlo import limits
from xlab.hlo.shapes import AnyShape, Layout, Shape, TupleShape
from xlab.hlo.syntax import advice
from xlab.hlo.syntax.advice import advised
from xlab.hlo.syntax.scanner import Expected, Scanner
from xlab.hlo.types import ELEMENT_TYPES

#: Whether a shape comes next, as opposed to a name or an opcode.
SHAPE_START = re.compile(r"\s*(?:\(|\w+\s*\[|b\((?=\w+\[))")

_LAYOUT = r"(?:\{\}|\s*\{(?=\s*[0-9:])[0-9,\s]*+(?::(?:[^{}]++|\{[^{}]*+\})*+)?\})"
_ARRAY = re.compile(rf"\s*(\w++)\s*\[([^\[\]\n]*+)\]({_LAYOUT})?")
_SIZE = re.compile(r"\s*(?:(<=)?\s*([0-9]{1,19})|(\?))\s*")


def read_shape(scanner: Scanner, depth: int = 0) -> AnyShape:
    if match := scanner.take(_ARRAY):
        try:
            return _array(*match.groups())
        except Expected as expected:
            scanner.fail(f"expected {expected}", match.start(1))
    if scanner.accept("b("):  # A buffer that custom calls update in place: to xlab, just its array.
        shape = read_shape(scanner, depth + 1) if depth < limits.NESTING else scanner.expected("an array")
        scanner.expect(")", "to close the buffer shape")
        return shape
    if not scanner.accept("("):
        scanner.expected("a shape such as f32[2,3]")
    limits.check_limit("depth of nested tuples", depth + 1, limits.NESTING)
    items: list[AnyShape] = []
    while not scanner.accept(")"):
        if items:
            scanner.expect(",", "or ')' in a tuple shape")
        items.append(read_shape(scanner, depth + 1))
    return TupleShape(tuple(items))


def write_shape(shape: AnyShape) -> str:
    """The row-major layout goes without saying."""
    if isinstance(shape, TupleShape):
        return f"({', '.join(map(write_shape, shape.items))})"
    if shape.layout is None:
        return str(shape)
    details = shape.layout.details and f":{shape.layout.details}"
    return f"{shape}{{{','.join(map(str, shape.layout.minor_to_major))}{details}}}"


@lru_cache(maxsize=4096)
def _array(type: str, sizes: str, layout: str | None) -> Shape:
    if type not in ELEMENT_TYPES:
        what = f"an element type such as f32, bf16, s32 or pred, found {type!r}"
        raise Expected(advised(what, advice.on_element_type(type)))
    numbers, marks = [], []
    for size in sizes.split(",") if sizes.strip() else ():
        if not (match := _SIZE.fullmatch(size)):
            raise Expected(f"a size that is a whole number, found {size.strip()[:40]!r}")
        numbers.append(int(match[2] or 1))
        marks.append(match[1] or match[3] or "")
    limits.check_limit("axes of an array", len(numbers), limits.RANK)
    dynamic = tuple(marks) if any(marks) else ()
    shape = Shape(ELEMENT_TYPES[type], tuple(numbers), _layout(layout, len(numbers)), dynamic)
    # An axis of size 0 does not excuse the others, which strides still multiply.
    limits.check_limit(f"elements of {shape}", math.prod(filter(None, numbers)), limits.ELEMENTS)
    return shape


def _layout(text: str | None, rank: int) -> Layout | None:
    if text is None:
        return None
    order, _, details = text.strip()[1:-1].partition(":")
    axes = order.replace(",", " ").split()
    if sorted(axes) != sorted(map(str, range(rank))):
        raise Expected(f"a layout that lists each of {rank} axes once, found {text.strip()[:40]}")
    minor_to_major = tuple(map(int, axes))
    is_default = not details.strip() and minor_to_major == tuple(reversed(range(rank)))
    return None if is_default else Layout(minor_to_major, details.strip())
