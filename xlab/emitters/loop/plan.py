"""Plans for the loop emitter: each thread computes a few consecutive elements of every output."""

import math
from dataclasses import dataclass
from functools import lru_cache, partial

from xlab.analysis.affine import Expr, variable
from xlab.analysis.indexing_map import IndexingMap
from xlab.cost.accesses import follow, in_order, unshared_part, varies_within_vector, vector_width
from xlab.cost.graph import Node, Region
from xlab.cost.hardware import WARP
from xlab.cost.model import ENOUGH_THREADS, PLAIN_REGISTERS, predict_us
from xlab.cost.refusals import Refused, different_sizes
from xlab.cost.support import SELECTED_OPERANDS
from xlab.cost.work import Traversal, count_work
from xlab.hlo import ops
from xlab.hlo.sizes import ceil_div
from xlab.hlo.tuning import Tuning
from xlab.record.plans import Launch, Plan, Work

THREADS = 128
#: A thread takes the same place in at most this many pieces of a concatenate.
MAX_PIECES = 8
#: With more arithmetic than this for each element, more loads in flight only make more code.
LIGHT_SLOTS = 64
_FAR_APART = "indices that are read from memory point far apart and seldom repeat"


@dataclass(frozen=True, slots=True)
class Sweep:
    """A launch in which a thread takes `steps` vectors of the variable `element`, one block's width apart.

    Each value of the variable stands for the `positions` in the outputs, of which there is usually one.
    """

    element: Expr
    positions: tuple[Expr, ...]
    vector: int
    steps: int
    launch: Launch

    @property
    def elements(self) -> int:
        return self.element.high + 1


@dataclass(frozen=True, slots=True, kw_only=True)
class LoopPlan(Plan):
    sweep: Sweep
    outputs: tuple[int, ...]


def plan_loop(region: Region, tuning: Tuning) -> LoopPlan:
    first = region.outputs[0]
    for other in region.outputs:
        if other.elements != first.elements:
            raise Refused(different_sizes(first, other))
    plans = []
    for pieces, run in [(1, first.elements), *_concatenation(region)]:
        sweep, work = plan_sweep(region, region.outputs, "loop", tuning, pieces, run)
        plan = LoopPlan(
            emitter="loop",
            space=(("elements", first.elements),),
            launches=(sweep.launch,),
            work=work,
            predicted_us=predict_us(sweep.launch, work, region.target),
            assumes=_FAR_APART * any(isinstance(node.op, ops.Gather) for node in region.notable),
            vector=sweep.vector,
            registers=PLAIN_REGISTERS,
            sweep=sweep,
            outputs=tuple(dict.fromkeys(node.id for node in region.outputs)),
        )
        plans.append(plan)
    return min(plans, key=lambda each: each.predicted_us)


def plan_sweep(
    region: Region, values: list[Node], name: str, tuning: Tuning, pieces: int = 1, run: int = 1
) -> tuple[Sweep, Work]:
    """One pass over every element of `values`, which are all of one size.

    With several `pieces`, a thread takes the same place in that many consecutive runs of elements.
    """
    elements = values[0].elements // pieces
    element = variable("element", elements)
    positions = _positions(element, pieces, run)
    at = follow(region, [(node, in_order(each, node)) for each in positions for node in values])

    enough = region.target.multiprocessors * ENOUGH_THREADS
    widest = vector = vector_width(region, values[0].elements)
    for node in region.notable:  # All of a thread's lanes must take the same branch.
        if isinstance(node.op, ops.Concatenate) and len(node.operands) > SELECTED_OPERANDS:
            vector = math.gcd(vector, _common_run(node))
    # Narrower vectors make more threads. A serial loop needs many to hide it; a plain load, only a few.
    loops = any(each.trips > 1 for node in region.inputs for each in at[node.id])
    while vector > 1 and elements < vector * (enough if loops else enough // 16):
        vector //= 2
    # A thread with few loads and little arithmetic takes several vectors, to have more loads in flight.
    streams = pieces * sum(2 * node.elements >= elements * pieces for node in region.inputs)
    is_light = streams <= 2 and not loops and sum(node.slots for node in region.members) <= LIGHT_SLOTS
    steps = 2 * min(widest // vector, 2) if is_light and elements >= 8 * widest * enough else 1
    threads, steps = tuning.threads or THREADS, tuning.steps or (steps if pieces == 1 else 1)
    launch = Launch(name, ceil_div(elements // vector, threads * steps), threads)
    work = count_work(region, at, _traversal(element, elements, vector))
    return Sweep(element, positions, vector, steps, launch), work


@lru_cache(maxsize=1 << 8)
def _traversal(element: Expr, elements: int, vector: int) -> Traversal:
    def evaluations(each: IndexingMap) -> float:
        return elements if varies_within_vector(each, element, vector) else elements / vector

    unshared = partial(unshared_part, axis=element, vector=vector)
    return Traversal(evaluations, lambda _: ((element, WARP * vector),), vector, unshared)


@lru_cache(maxsize=1 << 8)
def _positions(element: Expr, pieces: int, run: int) -> tuple[Expr, ...]:
    return tuple((element // run * pieces + n) * run + element % run for n in range(pieces))


def _concatenation(region: Region) -> list[tuple[int, int]]:
    """The pieces and run that follow a concatenate, so that each piece knows which operand it comes from."""
    for node in reversed(region.notable):
        if isinstance(node.op, ops.Concatenate) and node.elements == region.outputs[0].elements:
            pieces = math.prod(node.sizes[node.op.dimension :]) // (run := _common_run(node))
            return [(pieces, run)] if 1 < pieces <= MAX_PIECES else []
    return []


def _common_run(concatenate: Node) -> int:
    """The longest run of elements that divides what every operand puts side by side."""
    assert isinstance(concatenate.op, ops.Concatenate)
    operands = (concatenate.graph[id] for id in concatenate.operands)
    return math.gcd(*(math.prod(each.sizes[concatenate.op.dimension :]) for each in operands))
