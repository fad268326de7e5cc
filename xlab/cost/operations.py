"""What one element of each op costs, in issue slots: one slot is one simple instruction for one thread.

`tuning/constants.py` measures the numbers here, each on a kernel that sums many terms of one op.
"""

import math
from collections.abc import Mapping

from xlab.analysis.uniform import find_uniform
from xlab.cost.targets import Target
from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction
from xlab.hlo.types import BF16, F64

# The special-function unit takes a warp at an eighth of the usual rate, but works beside the other units.
_FLOAT_SLOTS = {
    "divide": 11, "exponential": 6, "log": 27, "sqrt": 7, "rsqrt": 7, "tanh": 20, "logistic": 18,
    "exponential-minus-one": 31, "log-plus-one": 30, "erf": 27, "cbrt": 21, "power": 110, "remainder": 42,
    "sine": 38, "cosine": 37, "tan": 31, "atan2": 52, "asin": 26, "acos": 27, "sinh": 30, "cosh": 26,
    "asinh": 47, "acosh": 47, "atanh": 40, "sign": 5, "round-nearest-afz": 8, "exp2": 7, "log2": 29,
}  # fmt: skip
#: Where an op that must be precise takes more.
_PRECISE_SLOTS = {
    "divide": 17, "exponential": 10, "sqrt": 15, "rsqrt": 29, "tanh": 20, "logistic": 27,
}  # fmt: skip
_INTEGER_SLOTS = {"divide": 38, "remainder": 35, "power": 131, "sign": 8}
#: A tanh whose result is bf16 is the hardware's one instruction, between conversions.
_ROUGH_TANH_SLOTS = 6
#: How many times more instructions a function such as exp takes in f64, besides each being slower.
_DOUBLE_FUNCTION_FACTOR = 2.25
#: Finding one element of a window takes an add and a test of its bounds. This one is counted, not fitted.
_WINDOW_SLOTS = 2


def issue_slots(
    computations: Mapping[str, Computation],
    computation: Computation,
    instruction: Instruction,
    target: Target,
) -> float:
    op, operands = instruction.op, computation.operands(instruction)
    if op.is_elementwise:
        return _elementwise(instruction, target)
    free = (
        find_uniform(computations, computation, instruction).instructions
        if isinstance(op, ops.Reduce)
        else ()
    )
    inner = (x for name in op.calls for x in computations[name] if x.op.is_elementwise and x.id not in free)
    called = sum(_elementwise(x, target) for x in inner)
    match op:
        case ops.Reduce():
            return called * math.prod(operands[0].array.sizes[axis] for axis in op.dimensions)
        case ops.ReduceWindow():
            return (called + _WINDOW_SLOTS) * math.prod(each.size for each in op.window)
        case ops.Dot():
            terms = math.prod(operands[0].array.sizes[axis] for axis in op.lhs_contracting)
            return terms * _multiply_add(instruction, target)
        case ops.Convolution():
            kernel = operands[1].array
            taps = kernel.elements / max(kernel.sizes[op.axes.kernel_output], 1)
            return taps * (_multiply_add(instruction, target) + _WINDOW_SLOTS)
        case ops.Concatenate() | ops.Pad() | ops.DynamicUpdateSlice() | ops.Iota():
            return max(min(len(operands), 2 * len(operands).bit_length()), 1)
    return called


def _multiply_add(product: Instruction, target: Target) -> float:
    return target.double_precision_slowdown if product.array.element_type is F64 else 1


def _elementwise(instruction: Instruction, target: Target) -> float:
    type = instruction.shape.leaves[0].element_type
    if isinstance(instruction.op, ops.Copy):
        return 0
    if not type.is_float:
        return _INTEGER_SLOTS.get(instruction.opcode, 1) * (2 if type.bits == 64 else 1)
    precise = isinstance(instruction.op, ops.Elementwise) and instruction.op.precise and type is not F64
    if type is BF16 and instruction.opcode == "tanh" and not precise:
        return _ROUGH_TANH_SLOTS
    table = _PRECISE_SLOTS if precise and instruction.opcode in _PRECISE_SLOTS else _FLOAT_SLOTS
    slots = table.get(instruction.opcode, 1)
    if type is F64:
        return slots * target.double_precision_slowdown * (_DOUBLE_FUNCTION_FACTOR if slots > 1 else 1)
    return slots
