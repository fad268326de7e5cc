"""A gather or a scatter that could be a slice or a select.

Indexing with an array hides what the indices are, so each element's place is looked up, and nothing can be
fused after a scatter. Three kinds of indices need none of that:

    x[:, jnp.arange(0, n, 2)]               evenly spaced, perhaps from a scalar start: a slice
    x.at[jnp.arange(n), labels].add(v)      one in each row: a select against an iota
    x.at[jnp.nonzero(mask, size=k)].set(0)  those of a mask: a select on the mask
"""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from xlab.advice.edits import known_value, rewrite, upstream
from xlab.advice.finding import Finding, Pair
from xlab.advice.program import Program, Suspect
from xlab.errors import UnsupportedError
from xlab.hlo import ops
from xlab.hlo.editor import Editor
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.ops.base import other_axes
from xlab.hlo.shapes import Shape
from xlab.hlo.types import PRED, S32
from xlab.hlo.values import Existing, Value, call_elementwise, constant, iota


class _Run(NamedTuple):
    """The positions along one axis of the array. They follow the axis `along` of the windows, if any."""

    start: int
    step: int
    length: int
    along: int | None

    @property
    def bounds(self) -> tuple[int, int]:
        ends = self.start, self.start + self.step * (self.length - 1)
        return min(ends), max(ends) + 1


@dataclass(frozen=True)
class _Access:
    """A gather or a scatter in common terms. `windows` are the sizes of the result, or of the updates.

    `runs` has None for an axis whose index is not evenly spaced. `moving` are the axes whose run starts at a
    scalar that is known only at run time.
    """

    instruction: Instruction
    sizes: tuple[int, ...]
    windows: tuple[int, ...]
    runs: list[_Run | None]
    moving: list[int]

    @property
    def is_scatter(self) -> bool:
        return isinstance(self.instruction.op, ops.Scatter)

    @property
    def known(self) -> list[_Run]:
        return [run or _Run(0, 1, 1, None) for run in self.runs]

    @property
    def covers_windows(self) -> bool:
        """Whether the runs take each element of the windows once."""
        followed = sorted(run.along for run in self.known if run.along is not None and run.length > 1)
        return followed == [axis for axis, size in enumerate(self.windows) if size > 1]

    def column(self, indices: Value, axis: int) -> Value:
        """The index of one axis, for every element of the windows."""
        how = self.instruction.op.addressing()  # type: ignore[attr-defined]
        rest = other_axes(indices.rank, [how.vector_axis])
        if how.vector_axis < indices.rank:
            starts, limits = [0] * indices.rank, list(indices.sizes)
            starts[how.vector_axis] = how.index_map.index(axis)
            limits[how.vector_axis] = starts[how.vector_axis] + 1
            indices = indices.slice(starts, limits).reshape(indices.sizes[each] for each in rest)
        return indices.convert(S32).broadcast(self.windows, other_axes(len(self.windows), how.window_axes))

    def as_box(self, windows: Value) -> Value:
        """The windows with their axes as the array has them."""
        order = [run.along for run in self.known if run.along is not None]
        return windows.transpose([*order, *other_axes(windows.rank, order)]).reshape(
            x.length for x in self.known
        )

    def as_windows(self, box: Value) -> Value:
        order = [run.along for run in self.known if run.along is not None]
        order += other_axes(len(self.windows), order)
        return box.reshape(self.windows[axis] for axis in order).transpose(np.argsort(order).tolist())


class _Mend(NamedTuple):
    why: str
    change: str
    build: Callable[[Existing], Value]


def suspects(program: Program) -> Iterator[Suspect]:
    mends: dict[Instruction, _Mend] = {}
    for home, each in program.instructions():
        is_single = isinstance(each.op, ops.Gather | ops.Scatter) and len(each.shape.leaves) == 1
        if is_single and (mend := _mend(program, home, each)):
            mends[each] = mend
    for line in program.by_line(mends):
        at, mend = line[0], mends[line[0]]
        array = next(home for home, each in program.instructions() if each is at)[at.operands[0]]
        draft = Finding(
            kind="indexing",
            title=f"A {at.opcode} that could be a {'select' if 'where' in mend.change else 'slice'}",
            place=program.place(at),
            problem=f"An array of indices {'updates' if at.opcode == 'scatter' else 'reads'} {array.shape}, "
            f"so each element's place is looked up. But {mend.why}.",
            change=mend.change,
            cost_us=program.cost_of(line),
            xla_outlook="it also gives a scatter a kernel of its own" if at.opcode == "scatter" else "",
        )
        yield Suspect(draft, partial(_test, program, draft, {each: mends[each] for each in line}))


def _test(program: Program, draft: Finding, mends: dict[Instruction, _Mend]) -> Finding | None:
    """The model takes indices in memory to point anywhere. Evenly spaced ones are priced as iotas instead."""
    if (found := program.experiment(partial(_edit, mends))) is None:
        return None
    if (tables := dict(_even_tables(program, mends))) and (
        fair := program.experiment(partial(_count, tables))
    ):
        found = replace(found, time=Pair(fair.time.after, found.time.after))
    return replace(draft, experiment=found) if found.time.saves_time else None


def _even_tables(program: Program, indexed: Collection[Instruction]) -> Iterator[tuple[Instruction, _Run]]:
    """The constant arrays behind these instructions' indices that are evenly spaced."""
    for home, each in program.instructions():
        for x in upstream(home, home[each.operands[1]], lambda _: False) if each in indexed else ():
            is_stored = isinstance(x.op, ops.Constant | ops.Parameter) and isinstance(x.shape, Shape)
            if is_stored and x.array.element_type.is_integer:
                value = known_value(program.source, home, x)
                run = None if value is None else _run(value.astype(np.int64), tuple(range(value.ndim)))
                if run and run.along is not None:
                    yield x, run


def _count(tables: dict[Instruction, _Run], editor: Editor) -> None:
    for each, run in tables.items():
        counted = (
            iota(S32, each.array.sizes, run.along or 0).apply("multiply", run.step).apply("add", run.start)
        )
        rewrite(editor, each, counted.convert(each.array.element_type))


def _edit(mends: dict[Instruction, _Mend], editor: Editor) -> None:
    for each, mend in mends.items():
        rewrite(editor, each, mend.build(Existing(editor, editor[each.id])))


def _mend(program: Program, home: Computation, instruction: Instruction) -> _Mend | None:
    access = _read(program.source, home, instruction)
    unknown = [axis for axis, run in enumerate(access.runs) if run is None]
    if mask := _mask(home, access, unknown):
        why = "the indices are only the places where a mask is true"
        return _Mend(why, program.spell("select_mask"), partial(_select_mask, mask, unknown))
    if not access.covers_windows or math.prod(home[instruction.operands[1]].array.sizes) <= len(access.sizes):
        return None
    if not unknown:
        is_strided = any(abs(run.step) > 1 for run in access.known)
        if access.moving and any(run.step != 1 for run in access.known):
            return None
        if access.moving:
            change = "dynamic_update_slice" if access.is_scatter else "dynamic_slice"
        else:
            change = "slice" if not access.is_scatter else "update_strided" if is_strided else "update_slice"
        index = ", ".join(map(_spelled, access.known, access.sizes))
        build = _slice if not access.is_scatter else _select_strided if is_strided else _update_slice
        return _Mend(
            "the indices are evenly spaced", program.spell(change, index=index), partial(build, access)
        )
    axes = enumerate(zip(access.known, access.sizes, strict=True))
    if all(axis == unknown[0] or run[:3] == (0, 1, size) for axis, (run, size) in axes) and not access.moving:
        change = program.spell(
            "select_write" if access.is_scatter else "select_read", size=access.sizes[unknown[0]]
        )
        return _Mend(
            "there is just one index for each row", change, partial(_select_rows, access, unknown[0])
        )
    return None


def _spelled(run: _Run, size: int) -> str:
    stop = run.start + run.step * run.length
    text = f"{run.start or ''}:{stop if 0 <= stop < size else ''}"
    return text if run.step == 1 else f"{text}:{run.step}"


# What the indices are.


def _read(module: Module, home: Computation, instruction: Instruction) -> _Access:
    array, indices, *updates = home.operands(instruction)
    how = instruction.op.addressing()  # type: ignore[attr-defined]
    sizes, windows = array.array.sizes, (updates or [instruction])[0].array.sizes
    batch = other_axes(len(windows), how.window_axes)
    runs: list[_Run | None] = [_Run(0, 1, 1, None)] * len(sizes)
    for axis, along in zip(other_axes(len(sizes), how.dropped), how.window_axes, strict=True):
        runs[axis] = _Run(0, 1, windows[along], along)
    for axis, partner in zip(how.operand_batch, how.indices_batch, strict=True):
        runs[axis] = _Run(0, 1, sizes[axis], batch[partner - (partner > how.vector_axis)])
    moving = []
    for entry, axis in enumerate(how.index_map):
        first, second = (_column(module, home, indices, how.vector_axis, entry, probe) for probe in (0, 1))
        run, window = None if first is None else _run(first, batch), runs[axis]
        if first is not None and second is not None and not np.array_equal(first, second):
            moving.append(axis)
            run = run if np.ptp(second - first) == 0 else None
        if run and window and window.length > 1:
            run = window._replace(start=run.start) if run.length == 1 else None
        if run and run.length > 1 and any(x and x.along == run.along for x in runs[:axis] + runs[axis + 1 :]):
            run = None  # Two indices that advance together, as along a diagonal, make no box.
        runs[axis] = run if run and 0 <= run.bounds[0] < run.bounds[1] <= sizes[axis] else None
    return _Access(instruction, sizes, windows, runs, moving)


def _column(
    module: Module, home: Computation, indices: Instruction, vector_axis: int, entry: int, probe: int
) -> np.ndarray | None:
    """One entry of every index vector, if each integer scalar that only a run knows were `probe`."""
    if (
        indices.op == ops.Concatenate(vector_axis)
        and len(indices.operands) == indices.array.sizes[vector_axis]
    ):
        indices, entry = home[indices.operands[entry]], 0

    def is_unknown_scalar(each: Instruction) -> bool:
        is_scalar = (
            isinstance(each.shape, Shape) and not each.shape.rank and each.shape.element_type.is_integer
        )
        return is_scalar and not isinstance(each.op, ops.Constant | ops.Elementwise | ops.Convert)

    scalars = filter(is_unknown_scalar, upstream(home, indices, is_unknown_scalar))
    given = {each.id: np.asarray(probe, each.array.element_type.dtype) for each in scalars}
    if (value := known_value(module, home, indices, given)) is None:
        return None
    return (value.take(entry, vector_axis) if vector_axis < value.ndim else value).astype(np.int64)


def _run(column: np.ndarray, batch: tuple[int, ...]) -> _Run | None:
    if not column.size:
        return None
    steps = {axis: np.diff(column, axis=axis) for axis in range(column.ndim)}
    varying = [axis for axis, each in steps.items() if each.any()]
    if not varying:
        return _Run(int(column.flat[0]), 1, 1, None)
    if len(varying) > 1 or np.ptp(step := steps[varying[0]]):
        return None
    return _Run(int(column.flat[0]), int(step.flat[0]), column.shape[varying[0]], batch[varying[0]])


def _mask(home: Computation, access: _Access, axes: list[int]) -> Instruction | None:
    """The mask whose true places a scatter of one value goes to. They are found by a running count of
    the mask, and a scatter of that."""
    if not access.is_scatter or not axes:
        return None
    _, indices, updates = home.operands(access.instruction)
    if not isinstance(updates.op, ops.Broadcast) or updates.op.dimensions:
        return None
    sources = upstream(home, indices, lambda _: False)
    counting = next((each for each in sources if isinstance(each.op, ops.ReduceWindow | ops.Scan)), None)
    if counting is None or not any(isinstance(each.op, ops.Scatter) for each in sources):
        return None
    wanted = Shape(PRED, tuple(access.sizes[axis] for axis in axes))
    return next((x for x in reversed(upstream(home, counting, lambda _: False)) if x.shape == wanted), None)


# The same values without the indices.


def _starts(access: _Access, indices: Value) -> list[Value]:
    rank = len(access.windows)
    return [
        access.column(indices, axis).slice([0] * rank, [1] * rank).reshape(())
        if axis in access.moving
        else constant(run.bounds[0], S32)
        for axis, run in enumerate(access.known)
    ]


def _forwards(access: _Access, box: Value) -> Value:
    backwards = tuple(axis for axis, run in enumerate(access.known) if run.step < 0)
    return Value(ops.Reverse(backwards), box) if backwards else box


def _part(access: _Access, array: Value, indices: Value) -> Value:
    runs = access.known
    if access.moving:
        return Value(ops.DynamicSlice(tuple(x.length for x in runs)), array, *_starts(access, indices))
    return array.slice((x.bounds[0] for x in runs), (x.bounds[1] for x in runs), (abs(x.step) for x in runs))


def _combined(scatter: Existing, old: Value, update: Value) -> Value:
    if (new := call_elementwise(scatter.callee(), [old, update])) is None:
        raise UnsupportedError("the scatter's combiner is not elementwise")
    return new


def _slice(access: _Access, gather: Existing) -> Value:
    return access.as_windows(_forwards(access, _part(access, *gather.operands)))


def _update_slice(access: _Access, scatter: Existing) -> Value:
    array, indices, updates = scatter.operands
    new = _combined(scatter, _part(access, array, indices), _forwards(access, access.as_box(updates)))
    return Value(ops.DynamicUpdateSlice(), array, new, *_starts(access, indices))


def _select_strided(access: _Access, scatter: Existing) -> Value:
    array, _, updates = scatter.operands
    runs, box = access.known, _forwards(access, access.as_box(updates))
    high = (size - run.bounds[1] for run, size in zip(runs, access.sizes, strict=True))
    pad = ops.Pad(tuple(x.bounds[0] for x in runs), tuple(high), tuple(abs(x.step) - 1 for x in runs))
    mask = Value(pad, constant(True, PRED).broadcast(box.sizes), constant(False, PRED))
    return mask.select(_combined(scatter, array, Value(pad, box, constant(0, box.type))), array)


def _select_rows(access: _Access, axis: int, indexed: Existing) -> Value:
    array, indices, *updates = indexed.operands
    rest = other_axes(array.rank, [axis])

    def spread(windows: Value) -> Value:
        return access.as_box(windows).reshape(array.sizes[each] for each in rest).broadcast(array.sizes, rest)

    is_chosen = iota(S32, array.sizes, axis).compare("EQ", spread(access.column(indices, axis)))
    if updates:
        return is_chosen.select(_combined(indexed, array, spread(updates[0])), array)
    chosen = is_chosen.select(array, array.filled(0)).reduce("or" if array.type is PRED else "add", 0, [axis])
    return access.as_windows(chosen)


def _select_mask(mask: Instruction, axes: list[int], scatter: Existing) -> Value:
    array, _, updates = scatter.operands
    new = _combined(scatter, array, updates.operands[0].broadcast(array.sizes))
    return Existing(scatter.editor, mask).broadcast(array.sizes, axes).select(new, array)
