"""Partial results, and their total.

Where the program adds two totals, each device adds its own parts first, and one collective does for both:

    all-reduce(a) + all-reduce(b)    ->    all-reduce(a + b)

So the partitioner leaves a sum open if it is only on its way to an add; or to a transpose, which can then
fold into the product before it. XLA's counterparts are AllReduceReassociate and ReduceScatterReassociate.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction
from xlab.hlo.sharding.annotations import CONSTRAINT, target_of
from xlab.hlo.sharding.mesh import MeshAxes, Sharding
from xlab.hlo.values import Value
from xlab.passes.sharding.causes import Causes
from xlab.passes.sharding.device import Device, Piece
from xlab.passes.sharding.wide_sums import rounded_in, roundings

_LINEAR = ("add", "subtract", "transpose")


@dataclass(frozen=True)
class Partial:
    """What `maker` gave one device, from its `inputs`. The total is over the devices along `axes`.

    `start` gives a value that was left out of the parts and must join their total, in the total's sharding.
    """

    piece: Piece
    axes: MeshAxes
    reduction: str
    maker: Instruction
    inputs: list[Piece]
    start: Callable[[Sharding], Value] | None = None

    @property
    def is_plain_sum(self) -> bool:
        return (
            self.reduction == "add"
            and not self.start
            and len(roundings(self.maker.op, self.maker.array)) == 1
        )

    def total(self, device: Device, goal: Sharding, causes: Causes) -> Piece:
        """It is split as far towards `goal` as summing can take it."""
        result, sharding = self.maker.array.with_sizes(self.piece.sizes), self.piece.sharding
        is_wide = self.piece.value.type is not result.element_type
        cause = partial(causes.partial, self.maker, self.inputs, self.axes, goal, is_wide)
        halfway = rounded_in(result, self.axes, sharding, goal) if is_wide else goal
        device.turn_to(self.maker)
        value, sharding = device.total(self.piece, self.axes, self.reduction, halfway, cause)
        if self.start:
            value = self.start(sharding).convert(value.type).apply(self.reduction, value)
        total = Piece(reduce(Value.convert, roundings(self.maker.op, result), value), result.sizes, sharding)
        return total if halfway == goal else Piece(device.reshard(total, goal, cause), result.sizes, goal)


def summands(computation: Computation) -> set[int]:
    """The values whose only use is in an op that a sum can stay open through."""
    users = (each for each in computation if each.opcode in _LINEAR or target_of(each) == CONSTRAINT)
    uses = computation.use_counts()
    return {id for each in users for id in each.operands if uses[id] == 1} - {computation.root_id}


def still_partial(device: Device, user: Instruction, operands: Sequence[Partial]) -> Partial | None:
    """What an op makes of open sums, if they can stay open. A constraint only says where the total goes."""
    first, x = operands[0], operands[0].piece
    if target_of(user) == CONSTRAINT:
        return first
    if len({(each.axes, each.piece.sharding, each.piece.value.type) for each in operands}) > 1:
        return None
    order = user.op.dimensions if isinstance(user.op, ops.Transpose) else range(len(x.sizes))
    value = device.emit(Value(user.op, *(each.piece.value for each in operands)))
    sharding = Sharding(tuple(x.sharding.dimensions[n] for n in order))
    return replace(first, piece=Piece(value, user.array.sizes, sharding))
