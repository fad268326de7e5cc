"""Give a kernel with reductions a [rows, columns] domain, for the row and column planners.

A *row hero* folds each row, and a *column hero* each column. Any other reduce is a serial loop in the
elemental emitter. A *walk* visits a row's elements once; a value that needs a row hero's result belongs
to a later walk than that hero's operand. A column hero is complete only when every row has been seen, so
whatever depends on one is a *final* output, computed per column at the very end. A *scan* along the rows is
a hero too, whose results can be used in the same walk.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from xlab.analysis.affine import Expr, FloorDiv, Mod, linearize, variable
from xlab.analysis.indexing import reduced_index
from xlab.analysis.indexing_map import IndexingMap, indexing_map
from xlab.cost.accesses import Accesses, Placed, follow, in_order
from xlab.cost.graph import Node, Region
from xlab.cost.refusals import Refused, different_sizes
from xlab.hlo import ops
from xlab.hlo.editor import Reason
from xlab.record.decisions import Refusal

#: A reduce of at most this many elements may be a serial loop wherever its result is needed.
SERIAL_LIMIT = 32
MAX_HEROES = 16
#: A smaller matrix may as well stay in the cache.
STREAMED_BYTES = 1 << 20
#: A parallel scan combines each element about this often, counting its shuffles. `tuning/constants.py`
#: measures it.
SCAN_COMBINES = 6


@dataclass(frozen=True, slots=True)
class Domain:
    """A kernel's iteration domain, and where its heroes and outputs lie in it.

    The variables `row` and `column` index the domain, and `result` the final outputs. The inputs that are
    `streamed` are the large matrices of products with a vector, which nothing is likely to read again soon.
    """

    rows: int
    columns: int
    row: Expr
    column: Expr
    result: Expr
    row_heroes: tuple[Placed, ...]
    column_heroes: tuple[Placed, ...]
    scans: tuple[Placed, ...]
    full_outputs: tuple[Placed, ...]
    row_outputs: tuple[Placed, ...]
    final_outputs: tuple[Placed, ...]
    streamed: tuple[int, ...]

    @property
    def stores(self) -> tuple[tuple[Placed, ...], ...]:
        return self.full_outputs, self.row_outputs, self.final_outputs

    @property
    def walks(self) -> int:
        return 1 + max(
            each.walk for each in self.row_heroes + self.column_heroes + self.scans + self.full_outputs
        )

    @property
    def heroes(self) -> tuple[int, ...]:
        return tuple(each.id for each in self.row_heroes + self.column_heroes + self.scans)


class Reductions(NamedTuple):
    """A region's reduces, and the `leader` that shapes its kernel, whose `Fold` has this `minor_run`.

    Unless they `are_long`, they could also be serial loops in another emitter's kernel.
    """

    reduces: list[Node]
    leader: Node
    minor_run: int
    are_long: bool


def find_reductions(region: Region) -> Reductions | None:
    folds = {node: node.fold for node in region.notable if node.fold and node.fold.reduced > 1}
    if not folds:
        return None
    long = [node for node in folds if not can_be_serial(node)]
    leader = max(long or folds, key=lambda node: (folds[node].minor_run == 1, folds[node].reduced))
    return Reductions(list(folds), leader, folds[leader].minor_run, bool(long))


def find_domain(region: Region, found: Reductions) -> tuple[Domain, Accesses]:
    """The leader's domain, with every other reduce and every output placed in it."""
    reduces, leader = found.reduces, found.leader
    assert leader.fold is not None
    kept, reduced = leader.fold.kept, leader.fold.reduced
    along_rows = leader.fold.minor_run == 1
    rows, columns = (kept, reduced) if along_rows else (reduced, kept)
    row, column, result = variable("row", rows), variable("column", columns), variable("result", columns)

    row_heroes: dict[int, IndexingMap] = {}
    column_heroes: dict[int, IndexingMap] = {}
    scans: dict[int, IndexingMap] = {}
    for node in reduces:
        assert node.fold is not None
        form = (node.fold.kept, node.fold.reduced)
        if along_rows and form == (rows, columns) and node.fold.minor_run == 1:
            kind = scans if isinstance(node.op, ops.Scan) else row_heroes
            kind[node.id] = _operand_index(node, row, column)
        elif form == (columns, rows) and node.fold.minor_run > 1:
            column_heroes[node.id] = _operand_index(node, column, row)
        elif not can_be_serial(node):
            raise Refused(_different_reductions(leader, node))
    heroes = row_heroes | column_heroes | scans
    if len(heroes) > MAX_HEROES:
        raise Refused(_too_many(reduces[-1], len(heroes)))

    walk, after_column = _order(region, heroes, row_heroes, column_heroes)
    full, per_row, final = [], [], []
    shaped = region.graph[leader.operands[0]]
    for node in region.outputs:
        if node.id in after_column:
            if node.elements != columns or walk[node.id]:
                raise Refused(_not_finished(region.graph[after_column[node.id]], node))
            final.append(Placed(node.id, in_order(result, node)))
        elif node.elements == rows * columns:
            index = (
                heroes[leader.id] if node.sizes == shaped.sizes else in_order(row * columns + column, node)
            )
            full.append(Placed(node.id, index, walk[node.id]))
        elif node.elements == rows and along_rows:
            per_row.append(Placed(node.id, in_order(row, node), walk[node.id]))
        else:
            raise Refused(different_sizes(shaped, node))

    def hero(node: Node, maps: Collection[IndexingMap]) -> IndexingMap | None:
        if node.id not in heroes:
            return None
        own = row * columns + column if node.id in scans else row if node.id in row_heroes else result
        (wanted, *others) = {linearize(each.results, node.sizes) for each in maps}
        if wanted is own and not others:
            return heroes[node.id]
        # Behind a transpose, each row needs the result of one other row, and can fold that one instead.
        if others or node.id not in row_heroes or not _permutes(wanted, row, maps):
            raise Refused(_read_elsewhere(node))
        row_heroes[node.id] = _operand_index(node, wanted, column)
        return row_heroes[node.id]

    def placed(some: dict[int, IndexingMap]) -> tuple[Placed, ...]:
        return tuple(Placed(id, x, max(walk[k] for k in region.graph[id].operands)) for id, x in some.items())

    at = follow(region, [(region.graph[x.id], x.index) for x in full + per_row + final], hero)
    outputs = tuple(full), tuple(per_row), tuple(final)
    folds = placed(row_heroes), placed(column_heroes), placed(scans)
    streamed = () if full else _matrices(region, kept, reduced)
    return Domain(rows, columns, row, column, result, *folds, *outputs, streamed), at


def can_be_serial(node: Node) -> bool:
    return isinstance(node.op, ops.Reduce) and node.fold is not None and node.fold.reduced <= SERIAL_LIMIT


def hero_slots(region: Region, domain: Domain) -> dict[int, float]:
    nodes = (region.graph[id] for id in domain.heroes)
    return {x.id: x.slots * x.elements * (SCAN_COMBINES if isinstance(x.op, ops.Scan) else 1) for x in nodes}


def value_bytes(region: Region, heroes: Collection[Placed]) -> tuple[int, ...]:
    """The width of each value that these heroes accumulate."""
    return tuple([leaf.element_type.bytes for each in heroes for leaf in region.graph[each.id].leaves])


def _matrices(region: Region, kept: int, reduced: int) -> tuple[int, ...]:
    if kept == 1 or all(node.elements != reduced for node in region.inputs):
        return ()
    return tuple(x.id for x in region.inputs if x.elements == kept * reduced and x.bytes >= STREAMED_BYTES)


def _permutes(position: Expr, row: Expr, maps: Collection[IndexingMap]) -> bool:
    """Whether `position` is the digits of `row` in another order."""
    digits = all(isinstance(atom, FloorDiv | Mod) and k > 0 for atom, k in position.terms)
    if not digits or position.variables != row.variables or any(each.constraints for each in maps):
        return False
    return math.prod(atom.high + 1 for atom, _ in position.terms) == position.high + 1 == row.high + 1


def _operand_index(node: Node, kept: Expr, reduced: Expr) -> IndexingMap:
    assert isinstance(node.op, ops.Reduce | ops.Scan)
    axes = node.op.dimensions if isinstance(node.op, ops.Reduce) else (node.op.dimension,)
    return _reduced_map(node.graph[node.operands[0]].sizes, axes, kept, reduced)


@lru_cache(maxsize=1 << 10)
def _reduced_map(sizes: tuple[int, ...], axes: tuple[int, ...], kept: Expr, reduced: Expr) -> IndexingMap:
    return indexing_map((), reduced_index(sizes, axes, kept, reduced))


def _order(
    region: Region, heroes: Collection[int], row_heroes: Collection[int], column_heroes: Collection[int]
) -> tuple[dict[int, int], dict[int, int]]:
    """The first walk in which each value can be had, and a column hero that it waits for, if any."""
    walk = {node.id: 0 for node in region.inputs}
    after_column: dict[int, int] = {}
    for node in region.members:
        latest = 0
        for operand in node.operands:
            if walk[operand] > latest:
                latest = walk[operand]
            if operand in after_column:
                if node.id in heroes:
                    raise Refused(_not_finished(region.graph[after_column[operand]], node))
                after_column[node.id] = after_column[operand]
        if node.id in column_heroes:
            after_column[node.id], latest = node.id, 0
        walk[node.id] = latest + (node.id in row_heroes)
    return walk, after_column


def _different_reductions(leader: Node, other: Node) -> Refusal:
    assert leader.fold is not None and other.fold is not None
    reason = Reason(
        "'{a}' reduces runs of {m:,} elements to an array of {p:,}, and '{b}' runs of {n:,} to one of {q:,}, "
        "so they need different arrangements of threads",
        a=leader.name,
        m=leader.fold.reduced,
        p=leader.fold.kept,
        b=other.name,
        n=other.fold.reduced,
        q=other.fold.kept,
    )
    remedy = "Reductions can share a kernel if they run along the rows or the columns of arrays of one shape."
    return Refusal("different_reductions", reason, other.id, remedy=remedy)


def _too_many(last: Node, count: int) -> Refusal:
    reason = Reason(
        "the kernel would hold {n} reductions, and the limit is {limit}", n=count, limit=MAX_HEROES
    )
    return Refusal("too_many_reductions", reason, last.id, MAX_HEROES, count, "Compute fewer at once.")


def _not_finished(hero: Node, user: Node) -> Refusal:
    reason = Reason(
        "'{user}' needs the result of '{hero}', which is complete only after every block has read its rows, "
        "and blocks of one launch cannot wait for each other",
        user=user.name,
        hero=hero.name,
    )
    remedy = (
        "A reduction over the last axis can be used again in the same kernel; one over a leading axis cannot."
    )
    return Refusal("reduction_across_blocks", reason, hero.id, remedy=remedy)


def _read_elsewhere(hero: Node) -> Refusal:
    reason = Reason(
        "a thread would need results of '{hero}' that other blocks compute, and it cannot wait for them",
        hero=hero.name,
    )
    remedy = "It would fuse if each result were used only with the row or column that it came from."
    return Refusal("reduction_read_elsewhere", reason, hero.id, remedy=remedy)
