"""An instruction's marks, and whether its op is precise, as attributes that XLA reads and passes over.

    d = dot(a, b), frontend_attributes={xlab_emitter="matmul"}
    p = multiply(a, b), frontend_attributes={xlab_rounding="contracted"}
    q = divide(a, b), frontend_attributes={xlab_precise="true"}
    f = fusion(x), calls=g, backend_config={"xlab_tuning":{"threads":256}}

Text that only looks like a mark stays an attribute, which nothing interprets.
"""

import json
import re
from typing import Any, get_args

from xlab.hlo.frontend_attributes import frontend_value, with_frontend, without_frontend
from xlab.hlo.marks import NO_MARKS, ChainRule, ForcedEmitter, Marks, Rounding
from xlab.hlo.module import Attributes
from xlab.hlo.tuning import NO_TUNING, Tuning, tuning_from

_BACKEND, _TUNING, _PRECISE = "backend_config", "xlab_tuning", "xlab_precise"
_RULES = f"(?:(?:{'|'.join(get_args(ChainRule))}) ?)+"


def read_marks(attributes: Attributes) -> tuple[Marks, Attributes]:
    """The marks, and the attributes that are left."""
    if not any("xlab_" in text for _, text in attributes):
        return NO_MARKS, attributes
    emitter, attributes = _take(attributes, "xlab_emitter", *get_args(ForcedEmitter))
    rounding, attributes = _take(attributes, "xlab_rounding", *get_args(Rounding))
    rules, attributes = _take(attributes, "xlab_rules", _RULES)
    tuning = _take_tuning(table := dict(attributes))
    marks = Marks(
        emitter=emitter, rounding=rounding, rules=tuple(rules.split()) if rules else (), tuning=tuning
    )
    return marks, tuple(table.items())


def write_marks(marks: Marks, attributes: Attributes) -> Attributes:
    """A tuning replaces any other `backend_config`, which was meant for another back end."""
    if marks is NO_MARKS:
        return attributes
    words = {
        "xlab_emitter": marks.emitter,
        "xlab_rounding": marks.rounding,
        "xlab_rules": " ".join(marks.rules),
    }
    for name, word in words.items():
        if word:
            attributes = with_frontend(attributes, name, word)
    table = dict(attributes)
    if choices := marks.tuning.choices:
        table[_BACKEND] = json.dumps({_TUNING: dict(choices)}, separators=(",", ":"))
    return tuple(table.items())


def read_precise(attributes: Attributes) -> tuple[bool, Attributes]:
    word, attributes = _take(attributes, _PRECISE, "true")
    return word is not None, attributes


def write_precise(attributes: Attributes) -> Attributes:
    return with_frontend(attributes, _PRECISE, "true")


def _take(attributes: Attributes, name: str, *patterns: str) -> tuple[Any, Attributes]:
    """A frontend attribute whose value is one of these. It is removed, so that it cannot go stale there."""
    if not re.fullmatch("|".join(patterns), word := frontend_value(attributes, name)):
        return None, attributes
    return word, without_frontend(attributes, lambda each: each == name)


def _take_tuning(table: dict[str, str]) -> Tuning:
    try:
        choices = dict(json.loads(table[_BACKEND])[_TUNING])
    except (ValueError, TypeError, KeyError, RecursionError):
        return NO_TUNING
    if (tuning := tuning_from(choices)) is None:
        return NO_TUNING
    del table[_BACKEND]
    return tuning
