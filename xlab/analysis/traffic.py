"""The bytes that a fusion's kernel touches, worked out from its body alone.

XLA's cost analysis charges a fusion for the whole of nearly every operand. But a gather of a few elements
reads only those, even through the elementwise ops before it, and a scatter changes its array in place. So
here the number of elements wanted is passed down from the outputs to the parameters.
"""

from collections import defaultdict
from collections.abc import Collection

from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction

_PICKING = ops.Slice | ops.DynamicSlice | ops.Gather
_REARRANGING = (
    ops.Bitcast | ops.Reshape | ops.Transpose | ops.Reverse | ops.Broadcast | ops.Pad | ops.Concatenate
)


def touched_bytes(body: Computation) -> tuple[int, int]:
    """The bytes read and the bytes written, at most."""
    read, written = touched_by_array(body)
    return sum(read), sum(written)


def touched_by_array(
    body: Computation, in_place: Collection[int] | None = None
) -> tuple[list[int], list[int]]:
    """The bytes read of each parameter, and those written of each output.

    `in_place` has the numbers of the outputs that are updated in place. By default, all are that can be.
    """
    wanted: defaultdict[int, int] = defaultdict(int)
    written = []
    for number, output in enumerate(body.outputs):
        root = _behind_bitcasts(body, output)
        update = _update_in_place(body, root) if in_place is None or number in in_place else None
        if update is None:
            written.append(output.shape.bytes)
            wanted[output.id] += _elements(output)
            continue
        written.append(update.shape.bytes)
        array, *others = body.operands(root)
        wanted[array.id] += _elements(update) if isinstance(root.op, ops.Scatter) else 0
        for each in others:
            wanted[each.id] += _elements(each)

    for each in reversed(list(body)):
        count = wanted[each.id] = min(wanted[each.id], _elements(each))
        is_one_for_one = each.op.is_elementwise or isinstance(each.op, _REARRANGING)
        for number, operand in enumerate(body.operands(each) if count else ()):
            is_picked = number == 0 and isinstance(each.op, _PICKING)
            wanted[operand.id] += count if is_one_for_one or is_picked else _elements(operand)
    read = [each.shape.bytes * wanted[each.id] // max(_elements(each), 1) for each in body.parameters]
    return read, written


def _update_in_place(body: Computation, root: Instruction) -> Instruction | None:
    """The new elements, if `root` only puts them into one array that the kernel was given."""
    is_scatter = isinstance(root.op, ops.Scatter) and len(root.operands) == 3
    if not (is_scatter or isinstance(root.op, ops.DynamicUpdateSlice)):
        return None
    array = _behind_bitcasts(body, body[root.operands[0]])
    return body[root.operands[2 if is_scatter else 1]] if isinstance(array.op, ops.Parameter) else None


def _behind_bitcasts(body: Computation, instruction: Instruction) -> Instruction:
    while isinstance(instruction.op, ops.Bitcast):
        instruction = body[instruction.operands[0]]
    return instruction


def _elements(instruction: Instruction) -> int:
    return sum(each.elements for each in instruction.shape.leaves)
