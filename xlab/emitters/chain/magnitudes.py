"""What a chain's constants and types tell of its values."""

import math

from xlab.cost.accesses import Placed
from xlab.emitters.chain.space import Space
from xlab.hlo import ops
from xlab.hlo.types import F16, PRED

F16_MAX = 65504


def splat_of(space: Space, at: Placed) -> float | None:
    node = space.graph[space.behind_moves(at).id]
    if isinstance(node.op, ops.Constant) and node.elements == 1 and node.id in space.region.ids:
        return float(node.op.value.item())
    return None


def magnitude(space: Space, at: Placed, largest_operand: float = math.inf) -> float:
    """A number that |value| cannot pass, but for roundings, if the products' operands pass no other."""
    found: dict[Placed, float] = {}

    def bound(at: Placed) -> float:
        if (at := space.behind_moves(at)) not in found:
            type = space.graph[at.id].leaves[0].element_type
            found[at] = min(1 if type is PRED else F16_MAX if type is F16 else math.inf, computed(at))
        return found[at]

    def computed(at: Placed) -> float:
        node = space.graph[at.id]
        if (constant := splat_of(space, at)) is not None:
            return abs(constant)
        if hero := space.heroes.get(at.id):
            is_of_inputs = hero.other and space.is_input(hero.term)
            return space.sizes[hero.along] * largest_operand**2 if is_of_inputs else math.inf
        match node.instruction.opcode if at.id in space.region.ids else None:
            case "iota":
                return max(node.sizes)
            case "tanh":
                return 1
            case "convert" | "negate" | "abs" | "multiply":
                return math.prod(map(bound, space.operands(at)))
            case "add" | "subtract":
                return sum(map(bound, space.operands(at)))
            case "select":
                return max(map(bound, space.operands(at)[1:]))
            case "divide" if divisor := splat_of(space, space.operands(at)[1]):
                return bound(space.operands(at)[0]) / abs(divisor)
        return math.inf

    return bound(at)
