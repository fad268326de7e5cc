"""Collectives: the ops in which devices exchange arrays, and what each means in NumPy.

In a module a collective is an `Opaque` op, since its value is no function of one device's operands and no
pass may drop, merge or move it. `Collective.of` gives its typed form. `partition-id` counts as one: it too
depends on which device runs it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from xlab.errors import UnsupportedError
from xlab.hlo import ops
from xlab.hlo.frontend_attributes import frontend_number, with_frontend
from xlab.hlo.module import Attributes, Computation, Instruction, Module
from xlab.hlo.numerics import convert
from xlab.hlo.sharding.annotations import CONSTRAINT, partition_count, stated_count, target_of
from xlab.hlo.sharding.mesh import MeshAxes, axes_in, merged, position
from xlab.hlo.sharding.text import read_groups
from xlab.hlo.types import F32, type_of

KINDS = ("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute")
PARTITION_ID = "partition-id"
REDUCTIONS = ("add", "multiply", "maximum", "minimum", "and", "or", "xor")
DIVERGED = (
    "the devices came to different collectives. xlab runs them in step, so a loop or a branch that holds a "
    "collective must go the same way on all"
)

_MARK = "xlab_devices"

Arrays = Sequence[np.ndarray]


@dataclass(frozen=True)
class Collective:
    """`groups` are the devices that take part together, in order; of a permute, (source, target) pairs."""

    kind: str
    devices: int
    groups: tuple[tuple[int, ...], ...] = ()
    dimension: int | None = None
    reduction: str | None = None

    @staticmethod
    def of(instruction: Instruction, computations: Mapping[str, Computation], devices: int) -> Collective:
        """Of a collective or its start, among partitions. Raises UnsupportedError for any other form."""
        op, kind = instruction.op, instruction.opcode.removesuffix("-start")
        if not isinstance(op, ops.Opaque) or kind not in (*KINDS, PARTITION_ID):
            raise UnsupportedError(f"xlab does not run {instruction.describe()}")
        if kind == PARTITION_ID:
            return Collective(kind, devices)
        attributes, is_permute = dict(op.attributes), kind == "collective-permute"
        groups = read_groups(attributes.get("source_target_pairs" if is_permute else "replica_groups", ""))
        # Without global ids, the groups of a reduction or a gather list replicas, and span every partition.
        is_global = kind == "all-to-all" or attributes.get("use_global_device_ids") == "true"
        groups = groups if is_permute or (groups and is_global) else (tuple(range(devices)),)
        members = sorted(device for each in groups for device in each)
        is_whole = max(members, default=0) < devices if is_permute else members == list(range(devices))
        if "channel_id" not in attributes or not is_whole or len(set(map(len, groups))) > 1:
            raise UnsupportedError(f"{instruction.describe()} is not among equal groups of its partitions")
        dimension = re.search(r"\d+", attributes.get("dimensions", ""))
        reduction = _reduction(instruction, computations[op.calls[0]]) if op.calls else None
        return Collective(kind, devices, groups, int(dimension[0]) if dimension else None, reduction)

    def mesh_axes(self, among: MeshAxes) -> MeshAxes:
        """The axes along which it moves data: its groups' own, or else those of `among` that it crosses."""
        if self.kind != "collective-permute" and self.groups and (own := axes_in(self.groups[0])) is not None:
            return own
        members = np.array(self.groups or [[0]])
        return merged(axis for axis in among if np.ptp(position((axis,), members), axis=1).any())

    def evaluate(self, operands: Sequence[Arrays]) -> list[Arrays]:
        """Each device's results, given each device's operands."""
        results: list[Arrays] = [[np.zeros_like(x) for x in operands[0]]] * self.devices
        if self.kind == "collective-permute":
            for source, target in self.groups:
                results[target] = operands[source]
            return results
        for group in self.groups:
            by_operand = list(zip(*(operands[device] for device in group), strict=True))
            if self.kind == "all-to-all" and self.dimension is None:  # Operand n goes to member n.
                given: Sequence[Arrays] = by_operand
            else:
                given = list(zip(*map(self._among, by_operand), strict=True))
            for device, arrays in zip(group, given, strict=True):
                results[device] = arrays
        return results

    def _among(self, arrays: Arrays) -> Arrays:
        """What each member of a group gets of one operand."""
        members, axis = len(arrays), self.dimension or 0
        if self.kind == "all-gather":
            return [np.concatenate(arrays, axis)] * members
        if self.kind == "all-to-all":
            parts = zip(*(np.split(each, members, axis) for each in arrays), strict=True)
            return [np.concatenate(each, axis) for each in parts]
        assert self.reduction
        type = type_of(arrays[0].dtype)
        wide = (convert(each, F32 if type.is_narrow_float else type) for each in arrays)
        total = convert(np.asarray(reduce(ops.Elementwise(self.reduction).evaluate, wide)), type)
        return [total] * members if self.kind == "all-reduce" else np.split(total, members, axis)


def _reduction(instruction: Instruction, reducer: Computation) -> str:
    """Converts and constraints around its one op change nothing that a device could see."""
    around = ("parameter", "convert", "copy")
    found = [each for each in reducer if each.opcode not in around and target_of(each) != CONSTRAINT]
    if len(found) != 1 or found[0].opcode not in REDUCTIONS or len(set(found[0].operands)) != 2:
        raise UnsupportedError(f"{instruction.describe()} reduces by none of {', '.join(REDUCTIONS)}")
    return found[0].opcode


def is_collective(instruction: Instruction) -> bool:
    return instruction.opcode in KINDS or instruction.opcode == PARTITION_ID


def is_on_one_device(module: Module) -> bool:
    """Whether it has collectives, and neither they nor its shardings know of any device but the first."""
    found = [each.op for each in module.instructions() if is_collective(each)]
    attributes = (dict(op.attributes) for op in found if isinstance(op, ops.Opaque) and op.opcode in KINDS)
    groups = {each.get("replica_groups") or each.get("source_target_pairs") for each in attributes}
    if not found or not groups <= {"{{0}}", "{{0,0}}"}:
        return False
    return partition_count(module) == stated_count(module, "replica_count") == 1


def mark(devices: int) -> Attributes:
    """What the partitioner puts on the collectives that xlab runs and prices. Others stay opaque."""
    return with_frontend((), _MARK, str(devices))


def marked_devices(instruction: Instruction) -> int | None:
    """Of a collective, or of its start or its done."""
    if instruction.opcode.removesuffix("-start").removesuffix("-done") not in (*KINDS, PARTITION_ID):
        return None
    return frontend_number(instruction.attributes, _MARK)
