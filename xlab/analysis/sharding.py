"""Whether a module is meant for several devices, and whether it is the whole program or one device's share.

A traced program has the shapes of the whole, and shardings that say how to split them. A partitioner, xlab's
or XLA's, turns that into the program that each device runs, with smaller shapes and with collectives. What
xlab cannot partition it compiles as it stands, for one device, and says so.
"""

from dataclasses import replace
from itertools import pairwise

from xlab.errors import UnsupportedError
from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.ops.opaque import ANNOTATION_TARGETS
from xlab.hlo.sharding.annotations import (
    MANUAL_TARGETS,
    annotations_of,
    manual_shardings,
    mesh_of,
    partition_count,
    stated_count,
    states_mesh,
    target_of,
)
from xlab.hlo.sharding.asynchronous import DONES, STARTS
from xlab.hlo.sharding.collectives import Collective, is_collective
from xlab.hlo.sharding.mesh import Sharding
from xlab.hlo.sharding.partitioning import partitioning_of
from xlab.hlo.sharding.text import MAX_DEVICES

_COLLECTIVES = ("all-", "collective-", "reduce-scatter", "ragged-all-to-all", "partition-id")


def device_count(module: Module) -> int:
    return partition_count(module) * stated_count(module, "replica_count")


def is_partitioned(module: Module) -> bool:
    """Whether this is one device's share of a program. XLA's partitioner adds `_spmd` to the entry's name."""
    if (devices := device_count(module)) == 1:
        return False
    if devices == stated_count(module, "replica_count") or partitioning_of(module):
        return True
    return not has_shard_map(module) and (
        "_spmd" in module.entry_name or any(x.opcode.startswith(_COLLECTIVES) for x in module.instructions())
    )


def can_partition(module: Module) -> bool:
    return partition_count(module) > 1 and not is_partitioned(module) and not why_not_partition(module)


def why_not_partition(module: Module) -> str | None:
    """Of a whole program for several devices, what stops the partitioner, as a clause."""
    if module.is_scheduled:
        return "it is scheduled already"
    if stated_count(module, "replica_count") > 1:
        return "it has replicas as well as partitions, which takes Options(num_replicas=...)"
    if (mesh := mesh_of(module)).devices > MAX_DEVICES:
        return f"the limit is {MAX_DEVICES:,} devices"
    try:
        pairs = ((home, each) for home in module.computations.values() for each in home)
        shardings = {x for home, each in pairs for x in _checked_shardings(module, home, each, mesh.devices)}
        mesh.prime_axes(axis for each in shardings for axis in each.axes)
    except UnsupportedError as error:
        return str(error)
    if any(a.end > b.stride for x in shardings for a, b in pairwise(sorted(x.axes))):
        return "one of its shardings uses a mesh axis twice"
    return None if shardings or states_mesh(module) else "its shardings were not traced with it"


def _checked_shardings(module: Module, home: Computation, each: Instruction, devices: int) -> list[Sharding]:
    if target_of(each) in MANUAL_TARGETS:
        return manual_shardings(module, home, each)
    if is_collective(each) or each.opcode in STARTS:
        Collective.of(each, module.computations, devices)
    elif each.opcode == "replica-id":
        raise UnsupportedError(f"{each.describe()} is for replicas, which Options(num_replicas=...) gives")
    elif each.opcode in DONES:
        return []
    elif each.op.has_side_effects and target_of(each) not in ANNOTATION_TARGETS:
        raise UnsupportedError(f"{each.describe()} has a side effect, which every device would repeat")
    elif isinstance(each.op, ops.Bitcast | ops.Fusion) or each.control_predecessors:
        raise UnsupportedError(f"{each.describe()} belongs to a program that is optimised already")
    elif any(leaf.dynamic for leaf in each.shape.leaves):
        raise UnsupportedError(f"{each.describe()} has a dynamic size")
    return [x.sharding for x in annotations_of(module, each) or ()] if each.attributes else []


def has_shard_map(module: Module) -> bool:
    return any(target_of(each) in MANUAL_TARGETS for each in module.instructions())


def sharding_note(module: Module, final: Module | None = None) -> str | None:
    """What the figures stand for, if `module` is meant for several devices. `final` is what became of it."""
    if (devices := device_count(module)) == 1:
        return None
    share = (
        f"This is one device's share of a program that is sharded over {devices} devices. Kernels, times "
        "and memory are for that one device"
    )
    if partitioning_of(final or module):
        return f"{share}."
    if is_partitioned(module):
        return f"{share}, and times leave out the transfers between devices."
    because = f", because {cause}" if (cause := why_not_partition(module)) else ""
    note = (
        f"This program is sharded over {devices} devices, but was not partitioned{because}. Kernels, times "
        "and memory are those of one device doing the whole program's work"
    )
    if has_shard_map(module):
        return f"{note}, except inside a shard_map, whose body is one device's share."
    return f"{note}."


def with_device_count(module: Module, devices: int) -> Module:
    """For a module whose shardings were left behind, so that it still says what it was meant for."""
    if devices <= device_count(module):
        return module
    attributes = dict(module.attributes) | {"num_partitions": str(devices)}
    return replace(module, attributes=tuple(attributes.items()))
