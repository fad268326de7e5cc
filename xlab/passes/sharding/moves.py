"""The way from one sharding to another, as a list of moves. Choosing a sharding prices these same moves.

| An axis...                     | Move               |
|--------------------------------|--------------------|
| is added to a dimension        | slice, for nothing |
| goes to another dimension      | all-to-all         |
| is taken off a dimension       | all-gather         |
| gives its place to another one | collective-permute |
"""

import math
from collections.abc import Container
from functools import lru_cache
from itertools import permutations, takewhile
from typing import NamedTuple

from xlab.hlo.sharding.mesh import Axis, MeshAxes, Sharding, count


class Move(NamedTuple):
    """`axes` leave the minor end of the dimension `source` and join that of `target`, to give `after`."""

    kind: str
    axes: MeshAxes
    source: int | None
    target: int | None
    after: Sharding


def padded_sizes(sizes: tuple[int, ...], sharding: Sharding) -> list[int]:
    return [size * count(x) for size, x in zip(sharding.piece_sizes(sizes), sharding.dimensions, strict=True)]


@lru_cache(maxsize=4096)
def plan_moves(sizes: tuple[int, ...], start: Sharding, goal: Sharding) -> tuple[Move, ...]:
    if start == goal:
        return ()
    if list(map(count, start.dimensions)) == list(map(count, goal.dimensions)):
        return (Move("collective-permute", (), None, None, goal),)
    now, wanted, moves = list(start.dimensions), goal.dimensions, []
    # Pieces with other padding do not nest, so such a dimension is made whole before it is split again.
    repadded = {
        n for n, size in enumerate(padded_sizes(sizes, start)) if size != padded_sizes(sizes, goal)[n]
    }
    while (repadded := {n for n in repadded if now[n]}) or tuple(now) != wanted:
        excess = [x if n in repadded else x[_shared(x, wanted[n]) :] for n, x in enumerate(now)]
        missing = [() if excess[n] else wanted[n][len(x) :] for n, x in enumerate(now)]
        kind, axes, source, target = _next_move(excess, missing, {axis for x in now for axis in x}, goal)
        if source is not None:
            now[source] = now[source][: -len(axes)]
        if target is not None:
            now[target] += axes
        moves.append(Move(kind, axes, source, target, Sharding(tuple(now))))
    return tuple(moves)


def _next_move(
    excess: list[MeshAxes], missing: list[MeshAxes], used: Container[Axis], goal: Sharding
) -> tuple[str, MeshAxes, int | None, int | None]:
    """Slices come first and gathers last, which keeps the pieces small."""
    for target, axes in enumerate(missing):
        if free := unused_prefix(axes, used):
            return "slice", free, None, target
    for source, target in permutations(range(len(excess)), 2):
        for length in range(min(len(excess[source]), len(missing[target])), 0, -1):
            if excess[source][-length:] == missing[target][:length]:
                return "all-to-all", missing[target][:length], source, target
    for source, axes in enumerate(excess):
        if unwanted := unused_prefix(axes[::-1], goal.axes):
            return "all-gather", unwanted[::-1], source, None
    source = min((n for n, axes in enumerate(excess) if axes), key=lambda n: count(excess[n]))
    return "all-gather", excess[source], source, None


def elements_moved(sizes: tuple[int, ...], start: Sharding, goal: Sharding) -> int:
    moves = (each for each in plan_moves(sizes, start, goal) if each.kind != "slice")
    return sum(math.prod(each.after.piece_sizes(sizes)) for each in moves)


def scattered(sizes: tuple[int, ...], partial: MeshAxes, start: Sharding, goal: Sharding) -> list[Move]:
    """Of partial results along some axes, the reduce-scatters that lead towards `goal`."""
    now, moves = list(start.dimensions), []
    for axis, wanted in enumerate(goal.dimensions):
        axes = tuple(takewhile(partial.__contains__, wanted[len(now[axis]) :]))
        # Only a dimension that goes from whole to its last sharding at once can be padded for that.
        fits = axes == wanted or not sizes[axis] % count(now[axis] + axes)
        if axes and wanted[: len(now[axis])] == now[axis] and fits:
            now[axis] += axes
            moves.append(Move("reduce-scatter", axes, None, axis, Sharding(tuple(now))))
    return moves


def unused_prefix(axes: MeshAxes, used: Container[Axis]) -> MeshAxes:
    return tuple(takewhile(lambda axis: axis not in used, axes))


def _shared(first: MeshAxes, second: MeshAxes) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))
