"""Write one of a chain's loops along n: its accumulators, its steps, and the rules' repairs."""

import math
from collections.abc import Iterator, Mapping
from functools import cache, partial

from xlab.analysis.affine import Expr, Variable, as_expr
from xlab.analysis.indexing_map import Constraint, indexing_map
from xlab.cost.accesses import Placed
from xlab.emitters.chain.loops import Fold, Guard, Loop, Match, Shift
from xlab.emitters.chain.masks import Mask
from xlab.emitters.chain.scratch import (
    bound_variables,
    class_rows,
    class_variables,
    guards_of,
    scratch_at,
    shifts_of,
)
from xlab.emitters.chain.space import Hero
from xlab.emitters.chain.writer import IDENTITIES, Given, Writer
from xlab.hlo.types import F32, PRED, S32, ElementType
from xlab.tiles import ops
from xlab.tiles.program import Shared, Tile

#: A tile's class, where its mask is on everywhere.
WHOLE = 2
#: 1 while a block goes back for the tiles that it skipped.
SWEEP = Variable("sweep", 0, 1)


class Walk:
    """`sums` names each fold's accumulator, and `tops` each running maximum, by the value that it follows.

    For each guard, `selected` is 1 in the rows where it has let a term by.
    """

    def __init__(self, writer: Writer, loop: Loop) -> None:
        self.writer, self.loop, self.space, self.schedule = writer, loop, writer.space, writer.schedule
        self.shifts = shifts_of(loop)
        self.sums: dict[Fold, str] = {}
        for fold in loop:
            stem = "sums" if fold.hero.other else "folded"
            self.sums[fold] = writer.full(stem, IDENTITIES[fold.hero.opcode], F32, self.axes(fold))
        self.tops: dict[Placed, str] = {}
        for shift in self.shifts:
            own = next((self.sums[fold] for fold in loop if writer.chain.tracks(fold, shift)), None)
            self.tops[shift.value] = own or writer.full("top", -math.inf)
        self.selected = {guard: writer.full("selected", 0) for guard in guards_of(loop)}

    @staticmethod
    def axes(fold: Fold) -> tuple[str, ...]:
        return ("m", fold.hero.columns) if fold.hero.columns else ("m",)

    def type_of(self, value: Placed | Hero) -> ElementType:
        return self.space.graph[value.id].leaves[0].element_type

    # The loop.

    def run(self, first_step: Expr) -> None:
        writer, steps, mask = self.writer, self.schedule.steps, self.writer.chain.mask_under(self.schedule)
        for hero in writer.chain.products_in(self.loop):
            for _ in writer.chunks(hero):
                writer.load(hero.term)
        with writer.nested() as body:
            if mask:
                self.skipping(mask)
            else:
                step = Variable("step", 0, steps - 1)
                writer.body.append(ops.For(step, self.step(first_step + as_expr(step), None)))
        for each in reversed(self.space.outer):
            body = [ops.For(each, tuple(body))]
        writer.body += body

    def skipping(self, mask: Mask) -> None:
        """Walk from the first tile that is needed to the last, and round the rest if a residue is not 0."""
        writer, steps, chain = self.writer, self.schedule.steps, self.writer.chain
        row = as_expr(writer.row_tile) if class_rows(chain, mask, self.schedule) > 1 else ops.ZERO
        bounds = [*map(as_expr, bound_variables(chain, mask)), row]
        first, start, stop = (Variable(name, 0, 2 * steps) for name in ("first", "start", "stop"))
        for each, which in ((first, 0), (start, 0), (stop, 1)):
            writer.body.append(ops.Let(each, scratch_at("bounds", *bounds, as_expr(which))))
        doubted = mask.may_go_back(self.loop)
        step = Variable("step", 0, steps * (2 if doubted else 1) - 1)
        tile = as_expr(step) % steps
        kind = scratch_at("classes", *map(as_expr, class_variables(chain, mask)), row, tile)
        loop = ops.For(step, self.step(tile, mask, kind), as_expr(start), stop=as_expr(stop))
        if not doubted:
            return writer.body.append(loop)

        again, votes = Variable("again", 0, 1), ops.Slot(writer.name("votes"))
        writer.declared[votes.ring] = Shared(Tile(S32, (("warp", self.schedule.warps[0]),)))
        with writer.nested() as voting:
            doubt, *others = self.doubts(mask)
            for other in others:
                writer.apply(doubt, "or", doubt, other)
            voting += [ops.Vote(votes, doubt), ops.Tally(again, votes), ops.Let(start, as_expr(stop))]
            voting.append(_when(as_expr(again), 1, 1, [ops.Let(stop, as_expr(first) + steps)]))
        writer.body.append(ops.For(SWEEP, (loop, _when(as_expr(SWEEP), 0, 0, voting))))

    def switched(self, mask: Mask, on: bool) -> dict[int, str]:
        given = {mask.predicate.id: self.writer.constant("on" if on else "off", mask.on == on, PRED)}
        return given | ({mask.is_zero.id: self.writer.constant("yes", 1, PRED)} if mask.is_zero else {})

    def doubts(self, mask: Mask) -> Iterator[str]:
        """For each row, whether a skipped element would have changed a fold, or might pass a guard."""
        writer, given = self.writer, self.switched(mask, False)
        for hero in writer.chain.products_in(self.loop):  # No residue depends on one, so any value will do.
            given[hero.id] = writer.constant("nothing", 0, self.type_of(hero))
        given |= {x.value.id: writer.constant("cap", x.number, self.type_of(x.value)) for x in mask.caps}
        for fold, residue in mask.residues_per("row", self.loop):
            level = self.level(fold.shift, self.tops[fold.shift.value]) if fold.shift else None
            change = writer.map("residue", residue, ["m"], {**given, **self.replacing(fold, level)})
            change = writer.converted(change, F32)
            if fold.hero.opcode != "add":
                change = writer.apply("with_residue", fold.hero.opcode, change, self.sums[fold])
                change = writer.apply("change", "subtract", change, self.sums[fold])
            yield writer.converted(change, PRED)
        for guard in mask.other_guards(self.loop):
            yield writer.apply("none_yet", "not", writer.converted(self.selected[guard], PRED))

    # One step.

    def step(self, tile: Expr, mask: Mask | None, kind: ops.Access | None = None) -> ops.Ops:
        """The products come first. What follows them has a form for whole tiles, with no mask to apply."""
        writer, size = self.writer, self.schedule.n
        whole_tiles, known = self.space.sizes["n"] // size, dict(writer.values)
        with writer.nested() as body:
            writer.corner["n"] = tile * size
            test, whole = tile, (0, whole_tiles - 1)
            if kind:
                body.append(ops.Let(found := Variable("kind", 0, WHOLE), kind))
                test, whole = as_expr(found), (WHOLE, WHOLE)
            products = writer.chain.products_in(self.loop)
            for hero in products:
                writer.compute(hero)
            for fold in self.loop:
                writer.fetch(fold.hero.term)
            for other in (fold.hero.other for fold in self.loop if fold.hero.other):
                writer.load(other)
            raw = dict(writer.values)
            rest = (0, WHOLE - 1) if kind else (whole_tiles, max(tile.high, whole_tiles))
            for is_whole, (low, high) in ((False, rest), (True, whole)):
                if low > test.high or high < low:
                    continue
                with writer.nested() as branch:
                    writer.values, writer.corner["n"] = dict(raw), tile * size
                    if is_whole and tile.high >= whole_tiles:  # It is then known to lie inside every array.
                        branch.append(ops.Let(inside := Variable("inside", 0, max(whole_tiles - 1, 0)), tile))
                        writer.corner["n"] = as_expr(inside) * size
                    for hero in products:
                        writer.finish(hero)
                    self.accumulate(self.switched(mask, True) if mask and is_whole else {})
                body += branch if low <= test.low and test.high <= high else [_when(test, low, high, branch)]
        writer.values = known
        del writer.corner["n"]
        return tuple(body)

    def accumulate(self, given: Given) -> None:
        writer, levels, repairs = self.writer, {}, {}
        tile_of = partial(writer.map, axes=("m", "n"))
        before = {match: self.extreme_so_far(match) for fold in self.loop if (match := fold.match)}
        for shift in self.shifts:
            top = self.tops[shift.value]
            old = self.level(shift, top)
            values = tile_of("exponent", shift.value, given=given, fill=-math.inf)
            writer.body.append(ops.Reduce(top, writer.converted(values, F32), top, "maximum"))
            levels[shift.value] = self.level(shift, top)
            repairs[shift.value] = partial(cache(self.repair), old=old, new=levels[shift.value])
        for guard, selected in self.selected.items():
            writer.body.append(ops.Reduce(selected, self.letting_by(guard, given), selected, "maximum"))
        dots = []
        for fold, sums in self.sums.items():
            if sums in self.tops.values():
                continue
            hero, level = fold.hero, levels[fold.shift.value] if fold.shift else None
            replaced = {**given, **self.replacing(fold, level)}
            term = tile_of("term", hero.term, given=replaced, fill=IDENTITIES[hero.opcode])
            if fold.shift:
                self.rescale(fold, sums, repairs[fold.shift.value](fold.shift.scale))
            if fold.match:
                self.restart(fold, sums, before[fold.match])
            if hero.other:
                dots += [ops.Dot(sums, x, writer.load(hero.other), sums) for x in writer.halves(hero, term)]
            else:
                writer.body.append(ops.Reduce(sums, writer.converted(term, F32), sums, hero.opcode))
        writer.body += dots

    def letting_by(self, guard: Guard, given: Given) -> str:
        """A tile with 1 where every select of a guard takes the term, and else 0."""
        writer, found = self.writer, None
        for predicate, wanted in guard:
            tile = writer.map("predicate", predicate, ("m", "n"), given, fill=not wanted)
            tile = tile if wanted else writer.apply("taken", "not", tile)
            found = writer.apply("taken", "and", found, tile) if found else tile
        assert found
        return writer.converted(found, F32)

    def replacing(self, fold: Fold, level: str | None) -> dict[int, str]:
        """What a fold's term is given in its loop: 1 for its factors, and `level` for what it subtracts."""
        writer, left_out = self.writer, [each.value for each in fold.factors]
        found = {each.id: writer.constant("one", 1, self.type_of(each)) for each in left_out}
        if fold.shift and level:
            subtracted = fold.shift.subtracted
            found[subtracted.id] = writer.converted(level, self.type_of(subtracted))
        if fold.match:
            found[fold.match.extreme.id] = self.extreme_so_far(fold.match)
        return found

    def extreme_so_far(self, match: Match, parts: Mapping[str, str] | None = None) -> str:
        """A copy of its accumulator, or of what `parts` has in that one's place."""
        sums = next(name for fold, name in self.sums.items() if fold.hero is match.extreme)
        copy = ops.Convert(self.writer.name("extreme"), parts[sums] if parts else sums)
        return self.writer.add(copy, self.type_of(match.extreme), ["m"])

    def restart(self, fold: Fold, sums: str, old: str) -> None:
        """Forget what was folded, in the rows where the `old` extreme no longer passes the program's test."""
        writer, match = self.writer, fold.match
        assert match
        given = {match.value.id: old, match.extreme.id: self.extreme_so_far(match)}
        stands = writer.map("stands", match.predicate, ["m"], given)
        start = writer.constant("start", IDENTITIES[fold.hero.opcode])
        writer.add(ops.Apply(sums, "select", (stands, sums, start)), F32, ["m"])

    def level(self, shift: Shift, top: str) -> str:
        """The running maximum, kept finite: an infinite one would make NaN of a row that may yet be saved."""
        return self.writer.clamped("level", top, self.type_of(shift.value))

    def repair(self, scale: float, old: str, new: str) -> str:
        writer = self.writer
        drop = writer.apply("drop", "subtract", old, new)
        drop = writer.apply(drop, "multiply", drop, writer.constant("scale", scale)) if scale != 1 else drop
        return writer.apply("repair", "exponential", drop)

    def rescale(self, fold: Fold, sums: str, repair: str) -> None:
        """A NaN in a row must not reach a sum that masks it all. Any other sum gets it after the loop."""
        writer = self.writer
        if fold.shift and fold.shift.guard:
            is_number = writer.add(ops.Apply(writer.name("is_number"), "is-finite", (repair,)), PRED, ["m"])
            repair = writer.selected("repair", is_number, repair, writer.constant("one", 1))
        writer.apply(sums, "multiply", sums, repair)

    # After the loop.

    def finish(self) -> None:
        """Give each sum the shift and the factors that it went without."""
        writer = self.writer
        for fold, sums in self.sums.items():
            scales = []
            for factor in fold.factors:
                scale = writer.converted(writer.map("factor", factor.value, ["m"]), F32)
                if factor.divides:
                    scale = writer.apply("factor", "divide", writer.constant("one", 1), scale)
                scales.append(self.guarded(scale, factor.guard))
            if shift := fold.shift:
                wanted = writer.converted(writer.map("subtracted", shift.subtracted, ["m"]), F32)
                scale = self.repair(shift.scale, self.level(shift, self.tops[shift.value]), wanted)
                scales.append(self.guarded(scale, shift.guard))
            for each in scales[1:]:
                scales[0] = writer.apply("scale", "multiply", scales[0], each)
            whole = writer.apply("whole", "multiply", sums, scales[0]) if scales else sums
            writer.values[fold.hero.id] = whole
            writer.finish(fold.hero)

    def guarded(self, scale: str, guard: Guard) -> str:
        """1 instead, in a row that has no term with this factor."""
        if not guard:
            return scale
        has_term = self.writer.converted(self.selected[guard], PRED)
        return self.writer.selected("factor", has_term, scale, self.writer.constant("one", 1))

    def partials(self, part: Expr) -> Iterator[tuple[str, ops.Access]]:
        """Each accumulator and running maximum, with where one part of a split loop keeps it."""
        names = {f"partial{n}": self.sums[fold] for n, fold in enumerate(self.loop)}
        names |= {f"partial_top{n}": self.tops[shift.value] for n, shift in enumerate(self.shifts)}
        names |= {f"partial_selected{n}": name for n, name in enumerate(self.selected.values())}
        for array, name in names.items():
            axes = [*self.writer.tiles[name].sizes]
            variables = (*self.space.batch, *map(self.space.variable, axes))
            whole = indexing_map((), [part, *map(as_expr, variables)])
            yield name, ops.Access(array, self.writer.index(whole, axes, axes))

    def merge(self, part: Expr) -> None:
        """Take in one part's accumulators, with the same repair as for a tile."""
        writer, loaded = self.writer, dict[str, str]()
        for name, access in dict(self.partials(part)).items():
            load = ops.Load(writer.name(f"{name}_part"), access, fill=0)
            loaded[name] = writer.add(load, F32, [*writer.tiles[name].sizes])
        for selected in self.selected.values():
            writer.apply(selected, "maximum", selected, loaded[selected])
        matches = (fold.match for fold in self.loop if fold.match)
        before = {each: (self.extreme_so_far(each), self.extreme_so_far(each, loaded)) for each in matches}
        levels = {}
        for shift in self.shifts:
            top = self.tops[shift.value]
            ours, theirs = self.level(shift, top), self.level(shift, loaded[top])
            writer.apply(top, "maximum", top, loaded[top])
            levels[shift.value] = ours, theirs, self.level(shift, top)
        for fold, sums in self.sums.items():
            if fold.shift:
                *old, new = levels[fold.shift.value]
                for name, level in zip((sums, loaded[sums]), old, strict=True):
                    self.rescale(fold, name, self.repair(fold.shift.scale, level, new))
            for name, extreme in (
                zip((sums, loaded[sums]), before[fold.match], strict=True) if fold.match else ()
            ):
                self.restart(fold, name, extreme)
            writer.apply(sums, fold.hero.opcode, sums, loaded[sums])


def _when(x: Expr, low: int, high: int, body: list[ops.Op]) -> ops.When:
    return ops.When((Constraint(x, low, high),), tuple(body))
