"""Find a predicate that decides whole tiles: where it is off, every fold's term adds nothing.

With the predicate set to off, each term is worked out as far as constants take it. What is left is its
*residue*. If that still depends on a product, the tile is needed after all. Otherwise it is zero; or it has a
value for each row, such as exp(fill - maximum), or for each place along n. Those are zero too, except in a
row that is wholly masked. So the kernel looks at them as it runs, and goes back for the skipped tiles.

An added fill such as -1e9 hides only products that are far smaller. A launch then reads their operands
first, and no tile is skipped if one is too large.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xlab.analysis.affine import Variable
from xlab.cost.accesses import Placed
from xlab.cost.support import MOVEMENT
from xlab.emitters.chain.loops import Fold, Guard, Loop
from xlab.emitters.chain.residues import Cap, Residue, WhereOff
from xlab.emitters.chain.space import Space
from xlab.hlo import ops
from xlab.hlo.sizes import ceil_div
from xlab.hlo.types import PRED

#: A mask of indices is priced from whole rows: at these places in a tile, and about so many elements in all.
_SAMPLED_ROWS, _SAMPLED_ELEMENTS = (0, 0.3, 0.71, 1), 1 << 18


@dataclass(frozen=True, slots=True)
class Mask:
    """`predicate` lets an element count where it is `on`.

    If it tests an added array, then `is_zero` says where that adds nothing. A tile is whole only if all do.
    """

    predicate: Placed
    on: bool
    residues: tuple[Residue, ...]
    caps: tuple[Cap, ...]
    is_zero: Placed | None
    #: By a tile's rows and the most rows of tiles. Pricing asks again for every length of step.
    samples: dict[tuple[int, int], np.ndarray] = field(default_factory=dict, compare=False, repr=False)

    @property
    def values(self) -> list[Placed]:
        """What a kernel asks for, or supplies, to act on this mask."""
        tests = [self.predicate, self.is_zero] if self.is_zero else [self.predicate]
        return [*tests, *(each.value for each in self.residues), *(each.value for each in self.caps)]

    @property
    def limit(self) -> float | None:
        return min((each.limit for each in self.caps if each.limit), default=None)

    def residues_per(self, per: str, loop: Loop) -> list[tuple[Fold, Placed]]:
        return [
            (fold, x.value) for fold in loop for x in self.residues if (x.hero, x.per) == (fold.hero.id, per)
        ]

    def other_guards(self, loop: Loop) -> list[Guard]:
        """Those that may let a term by in a skipped tile, as dropout's does."""
        guards = dict.fromkeys(guard for fold in loop for guard in fold.guards)
        return [each for each in guards if (self.predicate, self.on) not in each]

    def may_go_back(self, loop: Loop) -> bool:
        return bool(self.residues_per("row", loop) or self.other_guards(loop))


def find_mask(space: Space, loops: Sequence[Loop]) -> Mask | None:
    """Of the predicates that would serve, the one that is known to skip the most."""
    folds = tuple(fold for loop in loops for fold in loop)
    masks = (
        _mask(space, folds, x, on) for x in dict.fromkeys(_predicates(space, folds)) for on in (True, False)
    )
    found = [each for each in masks if each and not (space.outer and each.may_go_back(folds))]
    return min(found, key=lambda x: (tile_shares(space, x, 128, 128, True)[0], bool(x.limit)), default=None)


def _mask(space: Space, folds: Loop, predicate: Placed, on: bool) -> Mask | None:
    off, residues = WhereOff(space, predicate, on), list[Residue]()
    for fold in folds:
        if (found := off.residues(fold.hero)) is None:
            return None
        residues += found
    read = {at for each in residues for at in space.cone(each.value)}
    caps = tuple(each for each in off.caps if each.value in read)
    tests = (_zero_test(space, predicate, each.value) for each in caps if not each.limit)
    return Mask(predicate, on, tuple(residues), caps, next(filter(None, tests), None))


def _zero_test(space: Space, predicate: Placed, select: Placed) -> Placed | None:
    """The second predicate of select(x <= number, x, select(x == 0, ...))."""
    rest = space.behind_moves(space.operands(select)[2])
    if rest.id not in space.region.ids or space.graph[rest.id].instruction.opcode != "select":
        return None
    test = space.behind_moves(space.operands(rest)[0])
    is_equality = test.id in space.region.ids and space.graph[test.id].op == ops.Compare("EQ")
    return test if is_equality and space.operands(test)[0] == space.operands(predicate)[0] else None


def limited_operands(space: Space, mask: Mask) -> list[Placed]:
    """What must be within a limit for the mask's caps to hold."""
    products = (
        hero for cap in mask.caps if cap.limit for hero in space.heroes_behind(cap.value) if hero.other
    )
    return list(
        dict.fromkeys(x for each in products for x in (each.term, each.other) if x and space.is_input(x))
    )


def may_have_gaps(space: Space, mask: Mask) -> bool:
    """Between a row's first needed tile and its last. An array of rows by columns may have any pattern."""
    arrays = (each for each in space.cone(mask.predicate) if each.id not in space.region.ids)
    if any(len(space.axes_of(each.index)) == 2 for each in arrays):
        return True
    return tile_shares(space, mask, 64, 64, True)[0] < 0.9 * tile_shares(space, mask, 64, 64)[0]


def tile_shares(space: Space, mask: Mask, m: int, n: int, skips_gaps: bool = False) -> tuple[float, float]:
    """The parts of all tiles that a kernel visits, and that it must mask. Data is taken to mask nothing."""
    rows = max(_SAMPLED_ELEMENTS // (len(_SAMPLED_ROWS) * space.sizes["n"]), 3)
    classes = tile_classes(space, mask, m, n, rows)
    visited = classes > 0 if skips_gaps else with_gaps_filled(classes > 0)
    return float(visited.mean()), float((visited & (classes < 2)).mean())


def with_gaps_filled(needed: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(needed, -1) & np.maximum.accumulate(needed[..., ::-1], -1)[..., ::-1]


def tile_classes(space: Space, mask: Mask, m: int, n: int, most_rows: int) -> np.ndarray:
    """For some rows of tiles: 0 where the mask is off in all of a tile's sample, 2 if it is on, else 1."""
    if (m, most_rows) not in mask.samples:
        mask.samples[m, most_rows] = _some_and_every(space, mask, m, most_rows)
    (some, every), starts = mask.samples[m, most_rows], np.arange(0, space.sizes["n"], n)
    return np.logical_or.reduceat(some, starts, 1).astype(int) + np.logical_and.reduceat(every, starts, 1)


def _some_and_every(space: Space, mask: Mask, m: int, most_rows: int) -> np.ndarray:
    """By row of tiles and by column: whether the mask is on in any of the sampled rows, and in all."""
    count, columns = ceil_div(space.sizes["m"], m), np.arange(space.sizes["n"])
    tiles = np.linspace(0, count - 1, min(count, most_rows)).round()
    rows = np.minimum(tiles[:, None] * m + np.multiply(_SAMPLED_ROWS, m - 1), space.sizes["m"] - 1)
    point = {space.variable("m"): rows.astype(int)[..., None], space.variable("n"): columns}
    values = sample(space, mask.predicate, point)
    is_on = np.broadcast_to(True if values is None else values == mask.on, (*rows.shape, len(columns)))
    return np.stack([is_on.any(1), is_on.all(1)])


def reads_data(space: Space, mask: Mask) -> bool:
    return any(each.id not in space.region.ids for each in space.cone(mask.predicate))


def sample(space: Space, at: Placed, point: dict[Variable, Any]) -> np.ndarray | None:
    """None if it reads data. Of a conjunction, the part that does not."""
    node = space.graph[at.id]
    if at.id not in space.region.ids:
        return None
    if isinstance(node.op, ops.Constant):
        return node.op.value.reshape(())
    if isinstance(node.op, ops.Iota):
        positions = at.index.results[node.op.dimension].evaluate(point)
        return np.asarray(positions).astype(node.leaves[0].element_type.dtype)
    operands = [sample(space, each, point) for each in space.operands(at)]
    known = [each for each in operands if each is not None]
    if node.instruction.opcode == "and" and node.leaves[0].element_type is PRED and len(known) == 1:
        return known[0]
    if len(known) < len(operands) or not (node.op.is_elementwise or isinstance(node.op, MOVEMENT)):
        return None
    return np.asarray(node.op.evaluate(*np.broadcast_arrays(*known))) if node.op.is_elementwise else known[0]


def _predicates(space: Space, folds: Sequence[Fold]) -> Iterator[Placed]:
    """Those that a select or a convert reads, that change along n, and that no product decides."""
    for at in (each for fold in folds for each in space.cone(fold.hero.term) if each.id in space.region.ids):
        if space.graph[at.id].instruction.opcode not in ("select", "convert"):
            continue
        first = space.operands(at)[0]
        if space.graph[first.id].leaves[0].element_type is PRED:
            predicate = space.behind_moves(first)
            if space.is_input(predicate) and "n" in space.axes_of(predicate.index):
                yield predicate
