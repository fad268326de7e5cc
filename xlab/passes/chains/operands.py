"""What a chain's kernel computes for itself of its operands: moves, widenings, masks and biases."""

from collections.abc import Collection, Iterable

from xlab.cost.graph import Node
from xlab.emitters.chain.space import widens
from xlab.hlo import ops
from xlab.hlo.types import PRED

#: The most instructions that are computed again for one mask or bias.
MAX_RECOMPUTED = 48
MOVES = (ops.Reshape, ops.Transpose, ops.Broadcast, ops.Slice)


def recomputed(node: Node, plane: int | None, written: Collection[int]) -> set[int]:
    """What a kernel computes for itself to get this operand: moves, and given a `plane`, masks and biases.

    A mask that would take too long to compute, or need a larger array than itself to be stored, is stored.
    """
    if isinstance(node.op, MOVES) and not node.refusal and node.id not in written:
        return {node.id} | recomputed(node.graph[node.operands[0]], plane, written)
    return _cone(node, plane, written, True) or _cone(node, plane, written, False)


def _cone(node: Node, plane: int | None, written: Collection[int], with_small: bool) -> set[int]:
    """`with_small`, it goes on into the small arrays of indices and predicates that a mask is made from."""
    found, pending = set[int](), [node]
    while pending:
        each = pending.pop()
        is_large = bool(plane and each.elements >= plane)
        is_worth_it = is_large or (with_small and plane and _is_of_predicates(each))
        is_source = not each.operands and is_light(each)
        is_cheap = (is_worth_it and each.op.is_elementwise) or isinstance(each.op, MOVES) or is_source
        if is_cheap and not each.refusal and each.id not in written:
            pending += (node.graph[id] for id in each.operands if each.id not in found)
            found.add(each.id)
        elif is_large and each.operands and each.leaves[0].bytes > node.leaves[0].bytes:
            return set()
        if len(found) > MAX_RECOMPUTED:
            return set()
    return found


def _is_of_predicates(node: Node, depth: int = 6) -> bool:
    """Whether it is no float, or only a mask in floats, such as a choice between 0 and a fill."""
    if not node.leaves[0].element_type.is_float:
        return True
    operands = [node.graph[id] for id in node.operands]
    if isinstance(node.op, ops.Convert) and not operands[0].leaves[0].element_type.is_float:
        return operands[0].leaves[0].element_type is PRED
    return depth > 0 and is_light(node) and all(_is_of_predicates(each, depth - 1) for each in operands)


def _behind_moves(node: Node) -> Node:
    while isinstance(node.op, MOVES):
        node = node.graph[node.operands[0]]
    return node


def is_in_memory(operand: Node) -> bool:
    """Behind its moves. One that repeats a number or a row, as a sum's cotangent does, is stored first."""
    source = _behind_moves(operand)
    return sum(size > 1 for size in source.sizes) > 1 and not isinstance(source.op, ops.Iota)


def widenings(operands: Iterable[Node], written: Collection[int]) -> set[int]:
    """If all of a product's operands from memory are only widened: those converts, and the moves before."""
    found = set[int]()
    for operand in operands:
        moves = recomputed(operand, None, written)
        node = _behind_moves(operand)
        is_reached = node is operand or any(node.id in node.graph[id].operands for id in moves)
        if not widens(node) or node.id in written or not is_reached:
            return set()
        found |= {node.id, *recomputed(node.graph[node.operands[0]], None, written)}
    return found


def keeps_size(node: Node) -> bool:
    is_plain = node.op.is_elementwise and not isinstance(node.op, ops.Copy)
    return (is_plain or isinstance(node.op, ops.Reshape | ops.Transpose)) and not node.refusal


def is_light(node: Node) -> bool:
    is_splat = isinstance(node.op, ops.Constant) and node.elements == 1
    return keeps_size(node) or is_splat or isinstance(node.op, ops.Broadcast | ops.Iota)
