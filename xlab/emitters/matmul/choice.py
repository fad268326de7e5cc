"""Who computes a matrix product: a library, the matmul emitter, or a serial loop inside any other kernel.

The first two are candidates for the same region, and the performance model picks. The library is faster at
the product itself, but takes only operands that lie in memory as matrices, and only a few epilogues. A loop
is for products too thin to fill a tile, such as a depthwise convolution or a large batch of 4 × 4 matrices.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from xlab.analysis.products import Contraction
from xlab.cost.accesses import UNROLLED_TRIPS
from xlab.cost.graph import Node, Region
from xlab.cost.refusals import Refused
from xlab.emitters.emitter import Candidate
from xlab.emitters.loop.plan import plan_loop
from xlab.emitters.matmul.plan import arithmetic_for, plan_matmul, tile_region
from xlab.hlo import ops
from xlab.hlo.editor import Reason
from xlab.hlo.tuning import NO_TUNING, Tuning
from xlab.libraries.registry import library_for
from xlab.record.decisions import Refusal
from xlab.record.plans import Plan

#: With nothing to fuse, a kernel is generated only if it takes under this part of the library's time, and
#: saves so many microseconds: generating it takes a while, and so does simulating it.
CLEAR_WIN, _LEAST_SAVING_US = 0.6, 4
#: A convolution goes to the library only if that takes under this part of a generated kernel's time. The
#: library's engines vary more than the model knows, and each takes a while to build.
CLEAR_LOSS = 0.75
_WORTH_TILING: dict[object, bool] = {}


def is_tiled(node: Node) -> bool:
    """Whether this is a product that shapes its kernel, and is not just a loop inside one."""
    if not isinstance(node.op, Contraction) or node.instruction.marks.emitter == "loop":
        return False
    if node.instruction.marks.emitter == "matmul" and arithmetic_for(node):
        return True
    if node.instruction.marks.emitter == "library" and library_for(node):
        return True
    key = (node.op, node.graph.target, *(node.graph[id].leaves[0] for id in node.operands))
    if key not in _WORTH_TILING:
        if len(_WORTH_TILING) > 1 << 12:
            _WORTH_TILING.clear()
        _WORTH_TILING[key] = _beats_a_loop(node)
    return _WORTH_TILING[key]


def product_candidates(region: Region, tuning: Tuning) -> list[Candidate]:
    products = [node for node in region.notable if is_tiled(node)]
    return [Candidate(each, exclusive=True) for each in _ways(region, products, tuning)] if products else []


def _ways(region: Region, products: list[Node], tuning: Tuning) -> Iterator[Callable[[], Plan | None]]:
    hero = products[0]
    if len(products) > 1:
        reason = Reason(
            "'{a}' and '{b}' are both matrix products, and only a chain's kernel holds more than one",
            a=hero.name,
            b=products[1].name,
        )
        yield partial(_refuse, Refusal("two_products", reason, products[1].id))
        return
    try:
        tiling = tile_region(region, hero)
    except Refused as refused:
        yield partial(_refuse, refused.refusal)
        return
    forced = hero.instruction.marks.emitter
    library, matmul = library_for(hero), arithmetic_for(hero) is not None
    generated = partial(plan_matmul, region, hero, tiling, tuning)
    if not library or (matmul and forced == "matmul"):
        yield generated
        return
    called = partial(library.plan, region, hero, tuning)
    if not matmul or forced == "library" or tuning in library.tunings:
        yield called
    elif tuning != NO_TUNING:
        yield generated
    elif isinstance(hero.op, ops.Convolution):
        yield partial(_unless_clearly_slower, generated, called)
    elif len(region.members) == 1:
        ours, theirs = generated(), called()
        yield lambda: ours if ours.predicted_us < _to_beat_us(theirs) else theirs
    else:
        yield from (generated, called)


def every_way(region: Region) -> dict[str, Plan | Refusal]:
    """The plans that a region's one product could have, whichever was chosen, by who would run it."""
    products = [node for node in region.members if isinstance(node.op, Contraction)]
    if len(products) != 1:
        return {}
    (hero,), ways = products, dict[str, Callable[[], Plan]]()
    if library := library_for(hero):
        ways[library.name] = partial(library.plan, region, hero, NO_TUNING)
    if arithmetic_for(hero):
        ways["matmul"] = lambda: plan_matmul(region, hero, tile_region(region, hero), NO_TUNING)
    found: dict[str, Plan | Refusal] = {}
    for name, way in ways.items():
        try:
            found[name] = way()
        except Refused as refused:
            found[name] = refused.refusal
    return found


def _unless_clearly_slower(generated: Callable[[], Plan], called: Callable[[], Plan]) -> Plan:
    ours = generated()
    with suppress(Refused):
        if (theirs := called()).predicted_us < CLEAR_LOSS * ours.predicted_us:
            return theirs
    return ours


def _refuse(refusal: Refusal) -> None:
    raise Refused(refusal)


def _to_beat_us(called: Plan) -> float:
    return min(CLEAR_WIN * called.predicted_us, called.predicted_us - _LEAST_SAVING_US)


def _is_short(node: Node) -> bool:
    """Only a dot whose loop is written out is taken from a library. With more terms, tiles are as fast."""
    if not isinstance(node.op, ops.Dot):
        return False
    sizes = node.graph[node.operands[0]].sizes
    return math.prod(sizes[axis] for axis in node.op.lhs_contracting) <= UNROLLED_TRIPS


def _beats_a_loop(node: Node) -> bool:
    alone = Region(node.graph, [node.id], [node.id])
    # A loop takes at least as long as its arithmetic, which nearly always settles it.
    least_us = node.slots * node.elements / node.graph.target.operations_per_us

    def is_sooner(us: float) -> bool:
        return us < least_us or us < plan_loop(alone, NO_TUNING).predicted_us

    library = library_for(node)
    if library and (not _is_short(node) or is_sooner(_to_beat_us(library.plan(alone, node, NO_TUNING)))):
        return True
    if not arithmetic_for(node):
        return False
    return is_sooner(plan_matmul(alone, node, tile_region(alone, node), NO_TUNING).predicted_us)
