"""Small kernels that run ahead of a chain, and find which of its tiles the mask leaves anything of.

`classify` evaluates the mask at every element, so it may come from indices or from data. It runs once for
each tile of the mask, which usually many of the chain's blocks share. `bound` then finds, for each row of
tiles, the first and the last that are needed. If the mask has caps, `measure` looks for an operand that is
too large for them, and then every tile of that batch is needed.
"""

import math

from xlab.analysis.affine import Variable, as_expr, delinearize, variable
from xlab.analysis.indexing_map import Constraint
from xlab.cost.hardware import WARP
from xlab.emitters.chain.masks import Mask, limited_operands
from xlab.emitters.chain.plan import Chain
from xlab.emitters.chain.schedule import ChainSchedule
from xlab.emitters.chain.scratch import (
    bound_variables,
    class_rows,
    class_variables,
    measured_shares,
    scratch_at,
)
from xlab.emitters.chain.writer import Writer
from xlab.hlo.sizes import ceil_div
from xlab.hlo.types import F32, PRED, S32
from xlab.tiles import ops
from xlab.tiles.layouts import Reduced, Vectors
from xlab.tiles.program import Kernel, Tile

#: A warp takes so many elements at a time, in vectors.
VECTOR, AT_ONCE = 8, 8 * WARP


def classify(chain: Chain, schedule: ChainSchedule, mask: Mask) -> Kernel:
    """A warp gives a tile the class 0 if the mask is off in all of it, 2 if it is on, and else 1."""
    writer, space = _writer(chain, schedule), chain.space
    has_rows = "m" in space.axes_of(mask.predicate.index)
    elements, step = schedule.n * (schedule.m if has_rows else 1), Variable("step", 0, schedule.steps - 1)
    piece = Variable("piece", 0, ceil_div(elements, AT_ONCE) - 1)
    element = (as_expr(piece) * AT_ONCE + variable("element", AT_ONCE)) % elements
    place = {
        "m": writer.corner["m"] + element // schedule.n,
        "n": as_expr(step) * schedule.n + element % schedule.n,
    }
    place = place if has_rows else {"n": place["n"]}
    here = {space.variable(axis): x for axis, x in place.items()}
    inside = [Constraint(x, 0, space.sizes[axis] - 1) for axis, x in place.items()]

    axes = ("one", "element")
    some, every = writer.full("some", 0, PRED, axes), writer.full("every", 1, PRED, axes)
    with writer.nested() as body:
        predicate = ops.Access(mask.predicate.id, mask.predicate.index.substitute(here)).masked(*inside)
        found = writer.add(ops.Map("mask", predicate, fill=not mask.on), PRED, axes)
        found = found if mask.on else writer.apply("on", "not", found)
        writer.apply(some, "or", some, found)
        writer.apply(every, "and", every, found)
        if mask.is_zero:
            is_zero = ops.Access(mask.is_zero.id, mask.is_zero.index.substitute(here)).masked(*inside)
            writer.apply(every, "and", every, writer.add(ops.Map("is_zero", is_zero, fill=0), PRED, axes))
    writer.body.append(ops.For(piece, tuple(body)))
    counts = (
        writer.add(ops.Reduce(f"{name}_element", writer.converted(name, S32), opcode=opcode), S32, ["one"])
        for name, opcode in ((some, "maximum"), (every, "minimum"))
    )
    grid = [*class_variables(chain, mask), _row(writer, mask), step]
    kind = writer.apply("kind", "add", *counts)
    writer.body.append(ops.Store(scratch_at("classes", *map(as_expr, grid)), kind))
    return _laid_out(writer.kernel("classify", grid, WARP))


def bound(chain: Chain, schedule: ChainSchedule, mask: Mask) -> Kernel:
    """A tile is needed if the mask is on anywhere in it, or if a residue along n is not zero there.

    A kernel that skips gaps gets a third number, which is 1 if it must take every tile after all.
    """
    writer, space, steps = _writer(chain, schedule), chain.space, schedule.steps
    doubted = list(dict.fromkeys(each.value for each in mask.residues if each.per == "column"))
    places, per_tile = (space.sizes["n"], schedule.n) if doubted else (steps, 1)
    piece, row = Variable("piece", 0, ceil_div(places, AT_ONCE) - 1), _row(writer, mask)
    place = as_expr(piece) * AT_ONCE + variable("element", AT_ONCE)
    inside, tile, axes = Constraint(place, 0, places - 1), place // per_tile, ("one", "element")

    # Both ends are maxima, so the first tile is counted from the far end.
    ends = [writer.full(name, 0, S32, axes) for name in ("from_end", "from_start")]
    skips_gaps = chain.skips_gaps(schedule)
    takes_all = (
        _too_large(writer, mask) if measured_shares(chain, mask) else writer.full("takes_all", 0, S32, axes)
    )
    with writer.nested() as body:
        classes = scratch_at("classes", *map(as_expr, class_variables(chain, mask)), as_expr(row), tile)
        kind = writer.add(ops.Load("kind", classes.masked(inside), fill=0), S32, axes)
        needed = writer.converted(kind, PRED)
        given = {mask.predicate.id: writer.full("off", not mask.on, PRED, axes)} if doubted else {}
        for cap in mask.caps if doubted else ():
            type = space.graph[cap.value.id].leaves[0].element_type
            given[cap.value.id] = writer.full("cap", cap.number, type, axes)
        for term in doubted:
            for hero in space.heroes_behind(term, given):
                given[hero.id] = writer.full("nothing", 0, space.graph[hero.id].leaves[0].element_type, axes)
            index = term.index.substitute({space.variable("m"): ops.ZERO, space.variable("n"): place})
            access = ops.Access(term.id, index).masked(inside)
            used = {x.id: given[x.id] for x in space.cone(term, given) if x.id in given}
            residue = ops.Map(writer.name("residue"), access, tuple(used.items()), fill=0)
            name = writer.add(residue, space.graph[term.id].leaves[0].element_type, axes)
            counts = writer.converted(name, PRED)
            needed = writer.apply("needed", "or", needed, counts)
            if skips_gaps:
                writer.apply(takes_all, "maximum", takes_all, writer.converted(counts, S32))
        needed = writer.converted(needed, S32)
        for name, distance in zip(ends, (steps - tile, tile + 1), strict=True):
            counted = writer.add(ops.Index(writer.name("distance"), distance), S32, axes)
            writer.apply(name, "maximum", name, writer.apply(counted, "multiply", counted, needed))
    writer.body.append(ops.For(piece, tuple(body)))
    if skips_gaps or mask.limit:
        everything = writer.apply("everything", "multiply", takes_all, writer.full("all", steps, S32, axes))
        for name in ends:
            writer.apply(name, "maximum", name, everything)
    from_end, stop = (writer.add(ops.Reduce(f"most_{x}", x, opcode="maximum"), S32, ["one"]) for x in ends)
    first = writer.apply("first", "subtract", writer.full("steps", steps, S32, ["one"]), from_end)
    grid = [*bound_variables(chain, mask), row]
    numbers = [writer.apply(first, "minimum", first, stop), stop]
    if skips_gaps:
        numbers.append(writer.add(ops.Reduce("must_take_all", takes_all, opcode="maximum"), S32, ["one"]))
    for which, name in enumerate(numbers):
        writer.body.append(ops.Store(scratch_at("bounds", *map(as_expr, grid), as_expr(which)), name))
    return _laid_out(writer.kernel("bound", grid, WARP))


def measure(chain: Chain, schedule: ChainSchedule, mask: Mask) -> Kernel:
    """A warp stores 1 if its share of the operands has a NaN, or an element beyond the caps' limit."""
    writer, space, shares = _writer(chain, schedule), chain.space, measured_shares(chain, mask)
    share, axes = Variable("share", 0, shares - 1), ("one", "element")
    limit = mask.limit
    assert limit
    largest = writer.full("largest", limit, F32, axes)
    for array in (chain.inputs[each] for each in limited_operands(space, mask)):
        sizes = tuple(space.sizes[axis] for axis in array.axes)
        piece = Variable("piece", 0, ceil_div(math.prod(sizes), shares * AT_ONCE) - 1)
        element = (as_expr(share) * piece.extent + as_expr(piece)) * AT_ONCE + variable("element", AT_ONCE)
        place = delinearize(element % math.prod(sizes), sizes)
        index = array.at.index.substitute(dict(zip(map(space.variable, array.axes), place, strict=True)))
        with writer.nested() as body:
            loaded = writer.add(
                ops.Map(writer.name("operand"), ops.Access(array.at.id, index)), array.type, axes
            )
            writer.apply(
                largest, "maximum", largest, writer.apply("size", "abs", writer.converted(loaded, F32))
            )
        writer.body.append(ops.For(piece, tuple(body), unrolled=True))
    most = writer.add(ops.Reduce("most", largest, opcode="maximum"), F32, ["one"])
    excess = writer.apply("excess", "subtract", most, writer.full("limit", limit, F32, ["one"]))
    grid, found = [*bound_variables(chain, mask), share], writer.converted(excess, PRED)
    writer.body.append(ops.Store(scratch_at("too_large", *map(as_expr, grid)), writer.converted(found, S32)))
    return _laid_out(writer.kernel("measure", grid, WARP))


def _too_large(writer: Writer, mask: Mask) -> str:
    """A tile that has a 1 if `measure` stored one for this batch."""
    shares, axes = measured_shares(writer.chain, mask), ("one", "element")
    piece, found = Variable("piece", 0, ceil_div(shares, AT_ONCE) - 1), writer.full("found", 0, S32, axes)
    share = as_expr(piece) * AT_ONCE + variable("element", AT_ONCE)
    stored = scratch_at("too_large", *map(as_expr, bound_variables(writer.chain, mask)), share % shares)
    with writer.nested() as body:
        writer.apply(found, "maximum", found, writer.add(ops.Load("stored", stored), S32, axes))
    writer.body.append(ops.For(piece, tuple(body)))
    return found


def _writer(chain: Chain, schedule: ChainSchedule) -> Writer:
    writer = Writer(chain, schedule)
    writer.sizes |= {"one": 1, "element": AT_ONCE}
    return writer


def _row(writer: Writer, mask: Mask) -> Variable:
    return Variable(writer.row_tile.name, 0, class_rows(writer.chain, mask, writer.schedule) - 1)


def _laid_out(kernel: Kernel) -> Kernel:
    vectors = Vectors(VECTOR)
    reduced = Reduced(vectors, "element", AT_ONCE)
    tiles = {
        name: Tile(each.type, each.axes, vectors if "element" in each.sizes else reduced)
        for name, each in kernel.tiles.items()
    }
    return kernel.updated(kernel.body, tiles)
