"""Which elements of its operands a kernel reads for one output element, or for those of one warp.

The indexing maps are composed from the largest output down to each parameter, and evaluated. An array is
shown through a small window: its last axis across, and all the others down.
"""

import math
from typing import Any

import numpy as np

from xlab.analysis.affine import Variable, as_expr
from xlab.analysis.indexing import index_sizes, operand_map
from xlab.analysis.indexing_map import IndexingMap, identity
from xlab.analysis.partitioner import MAX_MAP_SIZE
from xlab.emitters.registry import emitter_named
from xlab.hlo.module import Computation, Instruction
from xlab.record.kernels import Kernel
from xlab.record.plans import Plan
from xlab.record.wording import plural
from xlab.views.kernels.facts import find
from xlab.views.kernels.kernel_graph import as_known_outside, body_of
from xlab.views.subject import Subject

ROWS, COLUMNS = 8, 32
_MOST_MAPS = 32
_MOST_POINTS = 8192
_MOST_OPERANDS = 12

Point = tuple[int, ...]


def reads(subject: Subject, id: int, row: int, column: int, warp: bool) -> dict[str, Any]:
    kernel = find(subject, id)
    body = body_of(kernel)
    output = max(body.outputs, key=lambda each: math.prod(index_sizes(each)))
    sizes = index_sizes(output)
    count, position = math.prod(sizes), row * (sizes[-1] if sizes else 1) + column
    run, note = _run_of_a_warp(kernel, count) if warp else (1, "")
    notes = [note] if note else []
    start = position - position % run
    chosen = [_unravel(each, sizes) for each in range(start, min(start + run, count))]

    maps, is_whole = _maps(body, output)
    grids = []
    for parameter in [each for each in body.parameters if maps.get(each.id)][:_MOST_OPERANDS]:
        points = _evaluate(maps[parameter.id], chosen)
        at_least = "at least " * (len(points) >= _MOST_POINTS or not is_whole)
        caption = f"{parameter.shape}: {at_least}{plural(len(points), 'element')} read"
        name = as_known_outside(kernel, parameter).name
        grids.append(_grid(name, caption, index_sizes(parameter), points, follow=True))
    if not is_whole:
        notes.append("Some reads are left out: they follow no indexing map, or too many.")
    if any(each.opcode in ("gather", "scatter", "dynamic-slice", "dynamic-update-slice") for each in body):
        notes.append("Indices that are known only at run time are taken as 0.")
    caption = f"{output.shape}: {plural(len(chosen), 'element')} written"
    return {
        "output": _grid(output.name, caption, sizes, chosen, follow=False),
        "inputs": grids,
        "note": " ".join(notes),
    }


def _run_of_a_warp(kernel: Kernel, count: int) -> tuple[int, str]:
    """How many neighbouring outputs to show for one warp, and a note on that."""
    if type(kernel.plan) is Plan:  # A file or a dump keeps no emitter's own part of a plan.
        return 1, "This record does not say which outputs a warp writes, so one element is shown."
    if (run := emitter_named(kernel.emitter).warp_outputs(kernel.plan, count)) is None:
        return 1, f"In a {kernel.emitter} kernel no warp has a fixed run of outputs, so one element is shown."
    shared = "These are all that the warp's outputs depend on; the warps of a block share the loading."
    return max(run, 1), shared if kernel.plan.heroes else ""


def _maps(body: Computation, output: Instruction) -> tuple[dict[int, list[IndexingMap]], bool]:
    """The distinct maps from the output to each instruction, and whether none had to be left out."""
    maps, is_whole = {output.id: [identity(index_sizes(output))]}, True
    for user in reversed(list(body)):
        for number, operand in enumerate(user.operands if user.id in maps else ()):
            step = operand_map(body, user, number)
            if step is None or user.opcode == "scatter":
                is_whole = False
                continue
            composed = (
                each.then(step) for each in maps[user.id] if len(each.results) == len(step.dimensions)
            )
            found = list(
                dict.fromkeys([*maps.get(operand, ()), *(each for each in composed if not each.is_empty)])
            )
            maps[operand] = [each for each in found if each.size <= MAX_MAP_SIZE][:_MOST_MAPS]
            is_whole &= len(maps[operand]) == len(found)
    return maps, is_whole


def _evaluate(maps: list[IndexingMap], chosen: list[Point]) -> list[Point]:
    # Outputs of one row share their reduction's map, so fixing the index first leaves few maps to walk.
    fixed: dict[IndexingMap, Point] = {}
    for each in maps:
        for point in chosen:
            pairs = zip(each.dimensions, point, strict=True)
            index = {d.atom: as_expr(x) for d, x in pairs if isinstance(d.atom, Variable)}
            fixed[each.substitute(index)] = point
    points: dict[Point, None] = {}
    for each, point in fixed.items():
        if len(points) < _MOST_POINTS:
            points.update(dict.fromkeys(each.evaluate(point, _MOST_POINTS)))
    return sorted(points)


def _grid(name: str, caption: str, sizes: Point, points: list[Point], follow: bool) -> dict[str, Any]:
    """With `follow`, the window moves to where the first point is."""
    *leading, width = sizes or (1,)
    cells = [(_ravel(point[:-1], leading), point[-1] if point else 0) for point in points]
    top, left = cells[0] if cells and follow else (0, 0)
    top, left = top - top % ROWS, left - left % COLUMNS
    rows = range(top, min(top + ROWS, math.prod(leading)))
    is_cut = len(rows) < math.prod(leading) or width > COLUMNS
    return {
        "name": name,
        "caption": caption + " (part shown)" * is_cut,
        "rows": [", ".join(map(str, _unravel(row, tuple(leading)))) for row in rows],
        "columns": list(range(left, min(left + COLUMNS, width))),
        "cells": [
            (row - top, column - left)
            for row, column in cells
            if row in rows and 0 <= column - left < COLUMNS
        ],
    }


def _ravel(point: Point, sizes: list[int]) -> int:
    position = 0
    for index, size in zip(point, sizes, strict=True):
        position = position * size + index
    return position


def _unravel(position: int, sizes: Point) -> Point:
    return tuple(map(int, np.unravel_index(position, sizes)))
