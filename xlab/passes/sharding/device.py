"""Writing one device's program: its position on the mesh, its collectives, and resharding."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from xlab.hlo import ops
from xlab.hlo.builder import Builder
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Instruction
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.collectives import PARTITION_ID, mark
from xlab.hlo.sharding.mesh import Mesh, MeshAxes, Sharding, count, device_order, merged, other_axes, position
from xlab.hlo.sharding.text import write_groups
from xlab.hlo.types import S32, U32
from xlab.hlo.values import Existing, Function, Value, constant, iota
from xlab.passes.sharding.moves import Move, padded_sizes, plan_moves, scattered

#: The rule and the reason that a collective is logged with. Most calls need none, so it is made on demand.
Cause = Callable[[], tuple[str, Reason]]


@dataclass(eq=False)
class Piece:
    """What a device holds of an array of `sizes`. `origin` names the instruction that gave the sharding."""

    value: Value
    sizes: tuple[int, ...]
    sharding: Sharding
    origin: str = ""
    #: The same array in the other shardings that its users have needed so far.
    resharded: dict[Sharding, Value] = field(default_factory=dict)

    @property
    def is_uniform(self) -> bool:
        """Whether it is one constant throughout, and so can be made in any sharding."""
        return bool(self.sizes) and isinstance(self.value.op, ops.Broadcast) and self.value.splat is not None


class Device:
    """Writes into one computation. What it makes takes the source line of `like`."""

    def __init__(self, editor: Editor, mesh: Mesh, like: Instruction, channels: Iterator[int]) -> None:
        self.editor, self.mesh, self._channels = editor, mesh, channels
        self._id: Value | None = None
        self._positions: dict[MeshAxes, Value] = {}
        self.turn_to(like)

    def turn_to(self, like: Instruction) -> None:
        self.like, self._builder = like, Builder(self.editor, like)

    def emit(self, value: Value) -> Existing:
        return Existing(self.editor, self._builder.build(value))

    def position(self, axes: MeshAxes) -> Value:
        """Which piece along `axes` this device holds, as an s32."""
        if self._id is None:
            self._id = self.emit(self._marked(Value(ops.Opaque(PARTITION_ID, Shape(U32)))).convert(S32))
        if axes not in self._positions:
            found = constant(0, S32)
            for each in merged(axes):
                found = found * each.size + (self._id / each.stride).apply("remainder", each.size)
            self._positions[axes] = self.emit(found)
        return self._positions[axes]

    def indices(self, sizes: Sequence[int], axis: int, axes: MeshAxes, step: int) -> Value:
        """The index in the whole array of each element of a piece, where pieces start `step` apart."""
        return iota(S32, sizes, axis) + (self.position(axes) * step).broadcast(sizes)

    def masked(self, x: Value, axis: int, axes: MeshAxes, size: int, fill: Value) -> Value:
        """`x` with the scalar `fill` for its padding."""
        if not size % count(axes):
            return x
        is_real = self.indices(x.sizes, axis, axes, x.sizes[axis]).compare("LT", size)
        return is_real.select(x, fill.broadcast(x.sizes))

    def reshard(self, piece: Piece, goal: Sharding, cause: Cause) -> Value:
        if goal == piece.sharding:
            return piece.value
        if piece.is_uniform:
            return piece.value.operands[0].broadcast(goal.piece_sizes(piece.sizes))
        if not piece.value.array.elements:
            return constant(0, piece.value.type).broadcast(goal.piece_sizes(piece.sizes))
        if goal not in piece.resharded:
            x, now, padded = piece.value, piece.sharding, padded_sizes(piece.sizes, goal)
            for move in plan_moves(piece.sizes, now, goal):
                if move.target is not None and not now.dimensions[move.target]:
                    x = resize(x, move.target, 0, padded[move.target])
                x, now = self.move(x, now, move, cause), move.after
                if move.source is not None and not now.dimensions[move.source]:
                    x = x.along(move.source, 0, piece.sizes[move.source])
            piece.resharded[goal] = self.emit(x)
        return piece.resharded[goal]

    def move(
        self, x: Value, before: Sharding, move: Move, cause: Cause, reduction: str | None = None
    ) -> Value:
        parts, source, target = count(move.axes), move.source or 0, move.target or 0
        if move.kind == "collective-permute":
            ends = (self._holders(each, before.axes + move.after.axes) for each in (before, move.after))
            return self.permute(x, zip(*ends, strict=True), cause)
        if move.kind == "all-gather":
            sizes = with_size(x.sizes, source, x.sizes[source] * parts)
            return self._among(move.kind, x, sizes, move.axes, source, None, cause)
        sizes = with_size(x.sizes, target, x.sizes[target] // parts)
        if move.kind == "slice":
            return take(x, target, self.position(move.axes) * sizes[target], sizes[target])
        if move.kind == "reduce-scatter":
            return self._among(move.kind, x, sizes, move.axes, target, reduction, cause)
        # The part for each device is sent from a new major dimension, and what comes back joins `source`.
        others = [axis for axis in range(x.rank + 1) if axis != target]
        x = x.reshape((*sizes[:target], parts, *sizes[target:])).transpose((target, *others))
        x = self._among(move.kind, x, x.sizes, move.axes, 0, None, cause)
        x = x.transpose((*range(1, source + 1), 0, *range(source + 1, x.rank)))
        return x.reshape(with_size(sizes, source, sizes[source] * parts))

    def stacked(self, x: Value, axes: MeshAxes, cause: Cause) -> Value:
        """The `x` of every device along `axes`, along a new major dimension."""
        return self._among(
            "all-gather", x.reshape((1, *x.sizes)), (count(axes), *x.sizes), axes, 0, None, cause
        )

    def total(
        self, partial: Piece, axes: MeshAxes, reduction: str, goal: Sharding, cause: Cause
    ) -> tuple[Value, Sharding]:
        """Combine partial results along `axes`, and split the total as far towards `goal` as that can."""
        x, now = partial.value, partial.sharding
        for move in scattered(partial.sizes, axes, now, goal):
            if not now.dimensions[axis := move.target or 0]:
                x = resize(x, axis, 0, padded_sizes(partial.sizes, move.after)[axis])
            x, now = self.move(x, now, move, cause, reduction), move.after
        if left := tuple(axis for axis in axes if axis not in now.axes):
            x = self._among("all-reduce", x, x.sizes, left, None, reduction, cause)
        return x, now

    def permute(self, x: Value, pairs: Iterable[tuple[int, int]], cause: Cause) -> Value:
        listed = ",".join(f"{{{source},{target}}}" for source, target in pairs)
        return self._collective(
            "collective-permute", x, x.sizes, {"source_target_pairs": f"{{{listed}}}"}, cause
        )

    def permute_along(
        self, x: Value, axes: MeshAxes, pairs: Sequence[tuple[int, int]], cause: Cause
    ) -> Value:
        """`pairs` are of positions along `axes`, a source's and a target's."""
        lines = np.add.outer(device_order(other_axes(axes, self.mesh.devices)), device_order(axes))
        return self.permute(x, lines[:, pairs].reshape(-1, 2).tolist(), cause)

    def _holders(self, sharding: Sharding, moving: MeshAxes) -> list[int]:
        """The devices in order of their pieces, with those that differ only along `moving` together.

        Nothing may cross any other axis: inside a shard_map, the devices along it hold different values.
        """
        order = (*other_axes(set(moving), self.mesh.devices), *sharding.axes)
        return np.argsort(position(order, np.arange(self.mesh.devices)), kind="stable").tolist()

    def _among(
        self,
        kind: str,
        x: Value,
        sizes: Sequence[int],
        axes: MeshAxes,
        dimension: int | None,
        reduction: str | None,
        cause: Cause,
    ) -> Value:
        attributes = {"replica_groups": write_groups(axes, self.mesh.devices)}
        attributes |= {} if dimension is None else {"dimensions": f"{{{dimension}}}"}
        attributes |= {} if kind == "all-to-all" else {"use_global_device_ids": "true"}
        return self._collective(kind, x, sizes, attributes, cause, reduction)

    def _collective(
        self,
        kind: str,
        x: Value,
        sizes: Sequence[int],
        attributes: dict[str, str],
        cause: Cause,
        reduction: str | None = None,
    ) -> Value:
        if x.type.kind == "complex":
            parts = (x.apply(each) for each in ("real", "imag"))
            real, imaginary = (self._collective(kind, y, sizes, attributes, cause, reduction) for y in parts)
            return real.apply("complex", imaginary)
        calls = [Function.of(y, [Shape(x.type)] * 2, lambda a, b: a.apply(y, b))] if (y := reduction) else []
        written = (("channel_id", str(next(self._channels))), *attributes.items())
        op = ops.Opaque(kind, x.array.with_sizes(sizes), written, (("to_apply", ""),) * len(calls), True)
        new = self._marked(Value(op, x, calls=calls))
        self.editor.log(*cause(), new=[new.instruction])
        return new

    def _marked(self, value: Value) -> Existing:
        new = self.editor.update(self._builder.build(value), attributes=mark(self.mesh.devices))
        return Existing(self.editor, new)


def with_size(sizes: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def resize(x: Value, axis: int, low: int, size: int) -> Value:
    """`x` with `low` zeros in front, and as many behind as make `size`."""
    zeros, high = (0,) * x.rank, size - low - x.sizes[axis]
    op = ops.Pad(with_size(zeros, axis, low), with_size(zeros, axis, high), zeros)
    return Value(op, x, constant(0, x.type)) if low or high else x


def take(x: Value, axis: int, start: Value, size: int) -> Value:
    starts = (start if each == axis else constant(0, S32) for each in range(x.rank))
    return Value(ops.DynamicSlice(with_size(x.sizes, axis, size)), x, *starts)
