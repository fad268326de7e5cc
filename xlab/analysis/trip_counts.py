"""How often a counted loop runs.

The counter must start at a constant, move by a constant, be compared with a constant, and reach it without
wrapping around.
"""

from collections.abc import Mapping

from xlab.hlo import ops
from xlab.hlo.editor import Reason
from xlab.hlo.module import Computation, Instruction
from xlab.hlo.number_ranges import extremes
from xlab.hlo.sizes import ceil_div

_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "EQ": "EQ", "NE": "NE"}


def count_trips(
    computations: Mapping[str, Computation], computation: Computation, loop: Instruction
) -> tuple[int, Reason] | None:
    """The trips of a `while` in `computation` and how they follow, or None if it is not a counted loop."""
    assert isinstance(loop.op, ops.While)
    condition, body = computations[loop.op.condition], computations[loop.op.body]
    test, initial = condition.root, computation[loop.operands[0]]
    if _integer(test) == 0:
        return 0, Reason("its condition is always false")
    if not isinstance(test.op, ops.Compare) or (initial.opcode, body.root.opcode) != ("tuple", "tuple"):
        return None
    (counter, limit), direction = condition.operands(test), test.op.direction
    if _integer(limit) is None:
        counter, limit, direction = limit, counter, _MIRRORED[direction]
    slot, bound, type = _slot(condition, counter), _integer(limit), counter.array.element_type
    if slot is None or bound is None or not type.is_integer:
        return None
    start, step = _integer(computation[initial.operands[slot]]), _step(body, slot)
    if start is None or not step:
        return None
    trips = _solve(start, step, direction, bound)
    lowest, highest = extremes(type)
    if trips is None or not lowest <= start + trips * step <= highest:
        return None
    template = "its counter goes from {start} in steps of {step} until {bound}: {trips} trips"
    return trips, Reason(template, start=start, step=step, bound=bound, trips=trips)


def _integer(instruction: Instruction) -> int | None:
    op = instruction.op
    if not isinstance(op, ops.Constant) or op.is_elided or instruction.array.rank:
        return None
    return number if isinstance(number := op.value.item(), int) else None


def _slot(computation: Computation, instruction: Instruction) -> int | None:
    """Which element of the carry an instruction reads, if any."""
    op, is_of_carry = instruction.op, instruction.operands == (computation.parameters[0].id,)
    return op.index if isinstance(op, ops.GetTupleElement) and is_of_carry else None


def _step(body: Computation, slot: int) -> int | None:
    update = body[body.root.operands[slot]]
    if not isinstance(update.op, ops.Elementwise) or update.opcode not in ("add", "subtract"):
        return None
    counter, change = body.operands(update)
    if update.opcode == "add" and _integer(change) is None:
        counter, change = change, counter
    if _slot(body, counter) != slot or (amount := _integer(change)) is None:
        return None
    return amount if update.opcode == "add" else -amount


def _solve(start: int, step: int, direction: str, bound: int) -> int | None:
    """How many steps until `counter direction bound` fails, or None if only wrapping around would end it."""
    if direction in ("GT", "GE"):
        return _solve(-start, -step, _MIRRORED[direction], -bound)
    if direction == "EQ":
        return int(start == bound)
    if direction == "NE":
        trips, rest = divmod(bound - start, step)
        return trips if trips >= 0 and not rest else None
    distance = bound + (direction == "LE") - start
    if distance <= 0:
        return 0
    return ceil_div(distance, step) if step > 0 else None
