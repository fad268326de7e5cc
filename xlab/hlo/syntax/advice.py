"""Advice for someone who writes HLO by hand and thinks in NumPy.

Each piece is a sentence that `advised` puts after an error, which has said what was expected and found.
"""

from collections.abc import Sequence

from xlab.errors import did_you_mean
from xlab.hlo.types import ELEMENT_TYPES

ONE_OP_A_LINE = "An instruction is a name, a shape and one op, as in y = f32[4] add(x, x)"
SIZES_IN_BRACKETS = "Sizes go in square brackets: f32[4,8], or f32[] for a scalar"
NUMBER_AS_OPERAND = "A number needs an instruction of its own, as in c = f32[] constant(1), and a broadcast"
ATTRIBUTE_AS_OPERAND = "Attributes follow the parenthesis, as in transpose(x), dimensions={1,0}"
RETURN = "The result is the last instruction, or the one written as ROOT y = ..."
COMMENT = "A comment starts with //"
REASSIGNMENT = "A name stands for one value, which never changes"
SPLAT = "To fill an array with one number, broadcast a scalar constant"
COMPUTATION = """Write it before ENTRY { ... }, as in
    add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT sum = f32[] add(a, b) }"""

#: NumPy's and JAX's names for ops, where the nearest opcode by spelling would be the wrong one.
_OPCODE_FOR = {
    "mul": "multiply", "mod": "remainder", "matmul": "dot", "einsum": "dot", "tensordot": "dot",
    "where": "select", "clip": "clamp", "astype": "convert", "cast": "convert", "arange": "iota",
    "flip": "reverse", "take": "gather", "stack": "concatenate", "flatten": "reshape", "squeeze": "reshape",
    "sigmoid": "logistic", "log1p": "log-plus-one", "expm1": "exponential-minus-one", "absolute": "abs",
    "round": "round-nearest-even", "cos": "cosine", "sin": "sine",
}  # fmt: skip

_COMPARISON = "Every comparison is compare(x, y), direction=EQ, NE, LT, LE, GT or GE"
_REDUCTION = "Every reduction is reduce(x, initial), dimensions={...}, to_apply=COMPUTATION"
_NO_OP_OF_ITS_OWN = {
    **dict.fromkeys(("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"), _COMPARISON),
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), _COMPARISON),
    **dict.fromkeys(("sum", "prod", "mean", "argmax", "argmin"), _REDUCTION),
    "relu": "HLO writes it as maximum(x, zeros)",
    "square": "HLO writes it as multiply(x, x)",
}

_EXAMPLES = {
    "dimensions": "dimensions={0}",
    "direction": "direction=LT",
    "dynamic_slice_sizes": "dynamic_slice_sizes={2,8}",
    "index": "index=0",
    "iota_dimension": "iota_dimension=0",
    "lhs_contracting_dims": "lhs_contracting_dims={1}, rhs_contracting_dims={0}",
    "slice": "slice={[0:2], [0:8]}",
    "to_apply": "to_apply=COMPUTATION",
}


def advised(message: str, advice: str) -> str:
    return f"{message}. {advice}" if advice else message


def on_opcode(word: str, opcodes: Sequence[str]) -> str:
    word = word.lower()
    if word in _NO_OP_OF_ITS_OWN:
        return _NO_OP_OF_ITS_OWN[word]
    # Most other slips are short forms, as `exp` is for `exponential`.
    longer = [each for each in opcodes if each.startswith(word) and not each[-1].isdigit()]
    return did_you_mean(_OPCODE_FOR.get(word) or min(longer, key=len, default=word), opcodes).strip()


def on_element_type(word: str) -> str:
    """NumPy's `int32` and MLIR's `i32` are both `s32`."""
    for each in ELEMENT_TYPES.values():
        if word in (each.dtype.name, each.name.upper(), each.name.replace("s", "i")):
            return f"HLO calls it {each.name}"
    return ""


def on_missing_attribute(key: str, opcode: str) -> str:
    return f"It follows a comma, as in {opcode}(...), {_EXAMPLES[key]}" if key in _EXAMPLES else ""
