"""Ops as text: the `key=value` list after an instruction's operands.

For most ops the dataclass is the grammar. Each field is one attribute: its name, or the op's `spelling` of
it, is the key, its type chooses the notation, and it may be left out where it has its default. Fields that
the result shape already states are read from there. The few irregular ops are spelled out in `read_op` and
`write_op`.
"""

import dataclasses
import typing
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from xlab.errors import nearest
from xlab.hlo import ops
from xlab.hlo.ops import Op
from xlab.hlo.ops.normalization import BATCH_NORM_ARITY
from xlab.hlo.ops.opaque import EFFECTFUL_OPCODES, PURE_OPCODES
from xlab.hlo.shapes import AnyShape, Shape
from xlab.hlo.syntax import advice, values
from xlab.hlo.syntax.advice import advised
from xlab.hlo.syntax.scanner import Expected
from xlab.hlo.syntax.values import Notation
from xlab.hlo.types import PRED
from xlab.hlo.verifier import rule_arity

#: Annotations are attributes that do not change a value. These say where it is kept and where it came from.
PLACEMENT = frozenset({"sharding", "frontend_attributes", "statistics", "origin", "original_value"})

#: The annotations that only some opcodes may have.
_ANNOTATED_OPCODES = {
    "parameter_replication": {"parameter"},
    "is_composite": {"call"},
    "inferred_dimension": {"reshape"},
    "output_to_operand_aliasing": {"fusion", "call"},
    "result_accuracy": {"exponential", "exponential-minus-one", "log", "log-plus-one", "logistic", "erf"}
    | {"sqrt", "rsqrt", "cbrt", "sine", "cosine", "tan", "asin", "acos", "exp2", "log2"}
    | {"sinh", "cosh", "tanh", "asinh", "acosh", "atanh"},
}

ANNOTATIONS = PLACEMENT | {"backend_config", *_ANNOTATED_OPCODES}

#: Attributes that name one computation, and that list several.
CALLEE_KEYS = frozenset(
    {"to_apply", "calls", "condition", "body", "select", "scatter", "true_computation", "false_computation"}
)
CALLEE_LIST_KEYS = frozenset({"branch_computations", "called_computations"})

_CLASSES: dict[str, type[Op]] = {
    **{each.opcode: each for each in vars(ops).values() if isinstance(getattr(each, "opcode", None), str)},
    **dict.fromkeys(ops.ELEMENTWISE, ops.Elementwise),
    **dict.fromkeys(BATCH_NORM_ARITY, ops.BatchNorm),
}
OPCODES = (*_CLASSES, *sorted(PURE_OPCODES | EFFECTFUL_OPCODES))

_NOTATIONS: dict[Any, Notation] = {
    int: values.INTEGER,
    float: values.FLOAT,
    bool: values.TRUTH,
    bool | None: values.TRUTH,
    str: values.WORD,
    str | None: values.WORD,
    tuple[int, ...]: values.INTEGERS,
    tuple[str, ...]: values.WORDS,
    ops.Window: values.WINDOW,
    ops.ConvolutionAxes: values.LABELS,
}

#: What XLA assumes for an attribute that is left out, where the field has no default of its own.
_IMPLIED = {"window": (), "lhs_contracting_dims": (), "rhs_contracting_dims": ()}

#: Attributes that XLA writes and that say nothing to xlab.
_IGNORED = {"map": "dimensions", "topk": "is_stable"}

#: Attributes that give a known op a meaning which xlab does not model.
_UNMODELLED = frozenset(
    {"sparsity", "sparsity_config", "conv_kind", "convolution_kind", "block_scaling_config"}
)


class BadAttribute(Expected):
    """`key` is the attribute at fault, or "" for the instruction as a whole."""

    def __init__(self, what: str, key: str = "") -> None:
        super().__init__(what)
        self.key = key


def missing_attribute(key: str, opcode: str) -> BadAttribute:
    return BadAttribute(advised(f"the attribute {key} on {opcode}", advice.on_missing_attribute(key, opcode)))


def may_annotate(key: str, opcode: str) -> bool:
    """An instruction keeps its annotations when a pass gives it another op, which they may not suit."""
    return key not in _ANNOTATED_OPCODES or opcode in _ANNOTATED_OPCODES[key]


def keeps_its_attributes(opcode: str) -> bool:
    """Whether the op may hang on any attribute, such as backend_config, so that none is a mere annotation."""
    return opcode == "custom-call" or opcode not in _CLASSES


def arity(opcode: str) -> tuple[int, bool]:
    """The least number of operands that an opcode takes, and whether it may take more."""
    if opcode in ops.ELEMENTWISE:
        return ops.ELEMENTWISE[opcode].arity, False
    return rule_arity(_CLASSES.get(opcode, ops.Opaque).infer_shape)


def read_op(opcode: str, shape: AnyShape | None, attributes: Mapping[str, str]) -> Op:
    """`shape` is None where the text leaves it to be inferred."""
    has_unlabelled_axes = opcode == "convolution" and "?" in attributes.get("dim_labels", "")
    if opcode not in _CLASSES or has_unlabelled_axes or not _UNMODELLED.isdisjoint(attributes):
        return read_opaque(opcode, shape, attributes)
    reader = _Reader(opcode, shape, attributes)
    op: Op
    match opcode:
        case "slice":
            op = reader.take("slice", values.SLICE)
        case "pad":
            op = reader.take("padding", values.PADDING, ops.Pad((), (), ()))
        case "compare":
            orders = reader.take("type", values.WORD, "FLOAT"), reader.take("order", values.WORD, "PARTIAL")
            if not {*orders} <= {"FLOAT", "SIGNED", "UNSIGNED", "TOTALORDER", "PARTIAL", "TOTAL"}:
                raise BadAttribute("type=TOTALORDER, FLOAT, SIGNED or UNSIGNED, or order=TOTAL or PARTIAL")
            is_total = "TOTALORDER" in orders or "TOTAL" in orders
            op = ops.Compare(reader.take("direction", values.WORD).upper(), is_total)
        case "conditional" if "true_computation" in attributes:
            branches = tuple(reader.take(f"{each}_computation", values.WORD) for each in ("true", "false"))
            op = ops.Conditional(branches, reader.shape)
        case "conditional":
            op = ops.Conditional(reader.take("branch_computations", values.WORDS), reader.shape)
        case "custom-call":
            target = reader.take("custom_call_target", values.TEXT)
            callees = reader.take("called_computations", values.WORDS, ())
            if "to_apply" in attributes:
                callees = (reader.take("to_apply", values.WORD),)
            has_effects = reader.take("custom_call_has_side_effect", values.TRUTH, False)
            return ops.CustomCall(target, reader.shape, tuple(reader.left.items()), callees, has_effects)
        case "broadcast" if "dimensions" not in attributes:
            op = ops.Broadcast(reader.array.sizes, ())
        case _:
            op = reader.regular_op(_CLASSES[opcode])
    reader.left.pop(_IGNORED.get(opcode, ""), None)
    if reader.left:
        key = next(iter(reader.left))
        known = ", ".join(reader.asked) or "none of its own"
        raise BadAttribute(f"an attribute of {opcode} ({known}), found '{key}'", key)
    return op


def read_opaque(opcode: str, shape: AnyShape | None, attributes: Mapping[str, str]) -> ops.Opaque:
    # Any op has asynchronous forms, such as all-reduce-start and all-reduce-done.
    stem, _, stage = opcode.rpartition("-")
    is_async = stage in ("start", "update", "done") and stem in OPCODES
    if opcode not in OPCODES and not is_async:
        raise BadAttribute(advised(f"an opcode, found '{opcode}'", advice.on_opcode(opcode, OPCODES)))
    reader, callees = _Reader(opcode, shape, attributes), []
    for key in attributes:
        if key in CALLEE_KEYS:
            callees.append((key, reader.take(key, values.WORD)))
        elif key in CALLEE_LIST_KEYS:
            callees += [(key, name) for name in reader.take(key, values.WORDS)]
    has_effects = is_async or opcode in EFFECTFUL_OPCODES or opcode == "rng"
    return ops.Opaque(opcode, reader.shape, tuple(reader.left.items()), tuple(callees), has_effects)


def write_op(op: Op, operands: Sequence[AnyShape]) -> list[tuple[str, str]]:
    match op:
        case ops.Parameter() | ops.Constant():
            return []
        case ops.Slice():
            return [("slice", values.SLICE.write(op))]
        case ops.Pad():
            return [("padding", values.PADDING.write(op))] if op.low else []
        case ops.Compare():
            return [("direction", op.direction)] + [("type", "TOTALORDER")] * op.total_order
        case ops.Conditional() if operands[0].leaves[0].element_type is PRED:
            keys = ("true_computation", "false_computation")
            return list(zip(keys, map(values.WORD.write, op.branches), strict=True))
        case ops.Conditional():
            return [("branch_computations", values.WORDS.write(op.branches))]
        case ops.CustomCall():
            written = [("custom_call_target", values.TEXT.write(op.target))]
            if op.calls:
                written.append(("called_computations", values.WORDS.write(op.calls)))
            if op.has_side_effects:
                written.append(("custom_call_has_side_effect", "true"))
            return [*written, *op.attributes]
        case ops.Opaque():
            written = list(op.attributes)
            for key in dict(op.callees):
                names = [name for each, name in op.callees if each == key]
                text = values.WORD.write(names[0]) if key in CALLEE_KEYS else values.WORDS.write(names)
                written.append((key, text))
            return written
    cls: type = type(op)
    return [
        (field.key, field.notation.write(value))
        for field in _fields(cls)
        if field.notation and (value := getattr(op, field.name)) != field.default
    ]


_REQUIRED: Any = dataclasses.MISSING


@dataclasses.dataclass(frozen=True, slots=True)
class _Field:
    """`notation` is None for a field that is not written as an attribute."""

    name: str
    key: str
    notation: Notation | None
    default: Any


@cache
def _fields(cls: Any) -> list[_Field]:
    types, fields = typing.get_type_hints(cls), []
    for field in dataclasses.fields(cls):
        key = cls.spelling.get(field.name, field.name)
        notation = _NOTATIONS.get(types[field.name])
        if key == "dimensions" and notation is values.INTEGER:
            notation = values.ONE_AXIS
        if key in ("opcode", "sizes", "trip_count"):
            notation = None
        fields.append(_Field(field.name, key, notation, field.default))
    return fields


class _Reader:
    """Hands out one instruction's attributes, and knows which are left."""

    def __init__(self, opcode: str, shape: AnyShape | None, attributes: Mapping[str, str]) -> None:
        self.opcode, self._shape = opcode, shape
        self.left = dict(attributes)
        self.asked: list[str] = []

    @property
    def shape(self) -> AnyShape:
        if self._shape is None:
            raise BadAttribute(f"a shape before {self.opcode}, whose result cannot be inferred")
        return self._shape

    @property
    def array(self) -> Shape:
        if not isinstance(shape := self.shape, Shape):
            raise BadAttribute(f"an array shape before {self.opcode}, found the tuple {shape}")
        return shape

    def take(self, key: str, notation: Notation, default: Any = _REQUIRED) -> Any:
        self.asked.append(key)
        if key not in self.left:
            if default is _REQUIRED:
                if typo := nearest(key, self.left):
                    raise BadAttribute(f"the attribute {key} on {self.opcode}, found '{typo}'", typo)
                raise missing_attribute(key, self.opcode)
            return default
        text = self.left.pop(key)
        try:
            return notation.read(text)
        except Expected as what:
            raise BadAttribute(f"{what} for {key}, found {text[:40]!r}", key) from None

    def regular_op(self, cls: Any) -> Op:
        return cls(*map(self._value, _fields(cls)))

    def _value(self, field: _Field) -> Any:
        if field.notation:
            value = self.take(field.key, field.notation, _IMPLIED.get(field.key, field.default))
            if field.name == "precision":  # XLA reads the words of its enums in either case.
                return tuple(map(str.lower, value))
            return value.lower() if value and field.name in ("distribution", "algorithm") else value
        match field.name:
            case "opcode":
                return self.opcode
            case "shape":
                return self.array if self.opcode in ("iota", "bitcast", "rng") else self.shape
            case "sizes":
                return self.array.sizes
            case "to" | "element_type":
                return self.array.element_type
        return field.default
