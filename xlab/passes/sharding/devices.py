"""What the options say of a program's devices, written into its module before any pass runs.

*Replicas* each run the program on arguments of their own, and so do the partitions of a program that is one
device's already. A caller then gives every argument with a leading dimension of devices, as to `jax.pmap`.
That is a shard_map over the whole program, and is written as one, so that nothing later knows of replicas:

    x = f32[8] parameter(0)                  all = f32[4,8] parameter(0), sharding={devices=[4,1]<=[4]}
    ROOT y = f32[8] all-reduce(x)    ->      x = f32[8] reshape(SPMDFullToShardShape(all))
                                             y = f32[8] all-reduce(x), replica_groups={{0,1,2,3}}
                                             ROOT r = f32[4,8] SPMDShardToFullShape(reshape(y))

Device `replica * partitions + partition` runs that partition of that replica, as in XLA.
"""

import math
from contextlib import suppress
from dataclasses import replace

from xlab.analysis.sharding import can_partition, device_count, is_partitioned, why_not_partition
from xlab.errors import InvalidInputError, UnsupportedError
from xlab.hlo import ops
from xlab.hlo.builder import Builder, substitute
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.frontend_attributes import frontend_number, with_frontend
from xlab.hlo.module import Instruction, Module
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.annotations import (
    CONSTRAINT,
    TO_PIECE,
    TO_WHOLE,
    annotations_of,
    boundary_config,
    mesh_of,
    stated_count,
    with_mesh,
)
from xlab.hlo.sharding.collectives import KINDS, PARTITION_ID
from xlab.hlo.sharding.mesh import Axis, Mesh, Sharding, other_axes
from xlab.hlo.sharding.partitioning import partitioning_of, resized
from xlab.hlo.sharding.text import MAX_DEVICES, Annotation, read_groups, write_shardings
from xlab.hlo.values import Existing, Value, leaves_of, nested
from xlab.options import Options
from xlab.passes.call_graph import all_instructions
from xlab.passes.prepare.asynchronous import join_halves
from xlab.passes.sharding.importing import without_shardings

_REPLICAS, _PARTITIONS = "replicas", "partitions"


def on_devices(module: Module, options: Options) -> Module:
    """`module` itself, unless the options add to what it says. Raises if they contradict it."""
    replicas, partitions = _counts(module, options)
    if options.device_assignment and len(options.device_assignment) != replicas * partitions:
        raise InvalidInputError(
            f"device_assignment lists {len(options.device_assignment)} devices, but {module.name} is for "
            f"{replicas * partitions}"
        )
    if partitioning_of(module) or _stacked_replicas(module):
        return module
    if options.num_replicas or options.num_partitions or options.use_auto_spmd_partitioning:
        return _for_counts(module, replicas, partitions, options)
    if replicas > 1 and not module.is_scheduled:
        with suppress(UnsupportedError):  # It can still be explored as one replica, and its notes say so.
            return _for_counts(module, replicas, partitions, options)
    return module


def _for_counts(module: Module, replicas: int, partitions: int, options: Options) -> Module:
    if replicas * partitions > MAX_DEVICES:
        raise UnsupportedError(f"{replicas * partitions:,} devices are over the limit of {MAX_DEVICES:,}")
    mesh, shape = mesh_of(module), options.auto_spmd_partitioning_mesh_shape
    if not mesh.names:
        mesh = Mesh.of({f"axis_{n}": size for n, size in enumerate(shape)} or {_PARTITIONS: partitions})
    counted = _with_mesh(module, mesh)
    is_one_devices = is_partitioned(counted) and not _is_annotated(module)
    has_replicas = replicas > 1 and (options.num_replicas or _talks_to_replicas(module))
    if has_replicas or (options.num_partitions and is_one_devices):
        return _stacked(module, replicas, mesh, is_one_devices, options)
    return counted if replicas == 1 < partitions and not can_partition(module) else module


def _counts(module: Module, options: Options) -> tuple[int, int]:
    """Replicas and partitions. What is written in the module, an option may only repeat."""
    stacked, shape = _stacked_replicas(module), options.auto_spmd_partitioning_mesh_shape
    replicas = stacked or stated_count(module, "replica_count")
    partitions = device_count(module) // replicas
    for name, wanted, found, kind in (
        ("num_replicas", options.num_replicas, replicas, "replicas"),
        ("num_partitions", options.num_partitions, partitions, "partitions"),
        ("auto_spmd_partitioning_mesh_shape", math.prod(shape) if shape else None, partitions, "partitions"),
    ):
        if wanted and wanted != found and (found > 1 or stacked or partitioning_of(module)):
            raise InvalidInputError(
                f"{name} asks for {wanted} {kind}, but {module.name} is written for {found}"
            )
    replicas = options.num_replicas or replicas
    partitions = options.num_partitions or (math.prod(shape) if shape else partitions)
    if shape and math.prod(shape) != partitions:
        raise InvalidInputError(f"a mesh of shape {shape} does not have num_partitions={partitions} devices")
    if options.use_auto_spmd_partitioning and (partitions == 1 or replicas > 1):
        raise InvalidInputError(
            "use_auto_spmd_partitioning needs one replica and a mesh, such as "
            "auto_spmd_partitioning_mesh_shape=(2, 4)"
        )
    return replicas, partitions


def _stacked_replicas(module: Module) -> int | None:
    """How many replicas there are, if they have been written as a mesh axis already."""
    return frontend_number(module.attributes, "xlab_replicas") or None


def _is_annotated(module: Module) -> bool:
    """Whether it has shardings yet to be carried out. XLA leaves some on a module that it has partitioned."""
    return "_spmd" not in module.entry_name and any(
        "sharding" in str(x.attributes) for x in module.instructions()
    )


def _talks_to_replicas(module: Module) -> bool:
    return any(each.opcode.removesuffix("-start") in (*KINDS, "replica-id") for each in module.instructions())


def _with_mesh(module: Module, mesh: Mesh) -> Module:
    attributes = dict(module.attributes) | {"num_partitions": str(mesh.devices)}
    attributes.pop("replica_count", None)
    return replace(module, attributes=with_mesh(tuple(attributes.items()), mesh))


def _stacked(module: Module, replicas: int, mesh: Mesh, is_one_devices: bool, options: Options) -> Module:
    """The module for all devices. Its partitions too have arguments of their own if it `is_one_devices`."""
    editor, partitions = Editor(module), mesh.devices
    join_halves(editor, of_all=True)
    for each in all_instructions(editor):
        if each.opcode in KINDS:
            _in_device_numbers(editor, each, replicas, partitions)
        elif each.opcode in ("replica-id", PARTITION_ID):
            device = Value(ops.Opaque(PARTITION_ID, each.shape))
            own = (
                device / partitions if each.opcode == "replica-id" else device.apply("remainder", partitions)
            )
            substitute(editor, each, own, "device_number", Reason("it follows from the device's number"))
        if is_one_devices and each.id in editor:
            editor.update(each, attributes=without_shardings(editor[each.id].attributes))
    devices = replicas * partitions
    _wrap(editor, Axis(1, devices) if is_one_devices else Axis(partitions, replicas), devices)
    kept = tuple(x for x in module.attributes if x[0] != "entry_computation_layout")
    kept = with_frontend(kept, "xlab_replicas", str(replicas))
    names = ((_REPLICAS, Axis(partitions, replicas)),) * (replicas > 1) + mesh.names
    stacked = _with_mesh(replace(editor.finish(), attributes=kept, is_scheduled=False), Mesh(devices, names))
    cause = why_not_partition(stacked) if options.use_spmd_partitioning else "use_spmd_partitioning is off"
    if cause:
        raise UnsupportedError(f"cannot compile {module.name} for {devices} devices, because {cause}")
    return stacked


def _in_device_numbers(editor: Editor, each: Instruction, replicas: int, partitions: int) -> None:
    """A collective's groups list replicas, partitions or devices, by which of XLA's four modes it is in."""
    assert isinstance(each.op, ops.Opaque)
    attributes, is_permute = dict(each.op.attributes), each.opcode == "collective-permute"
    key, is_reduction = "source_target_pairs" if is_permute else "replica_groups", each.opcode in KINDS[:3]
    listed = read_groups(attributes.get(key, ""))
    if attributes.get("use_global_device_ids") == "true":
        return
    is_across_partitions = "channel_id" in attributes and not is_reduction
    if not listed and not is_permute:
        listed = (tuple(range(partitions if is_across_partitions else replicas)),)
    if is_across_partitions:
        groups = [[r * partitions + p for p in group] for r in range(replicas) for group in listed]
    elif "channel_id" in attributes:
        groups = [[r * partitions + p for r in group for p in range(partitions)] for group in listed]
    else:
        groups = [[r * partitions + p for r in group] for p in range(partitions) for group in listed]
    text = ",".join("{" + ",".join(map(str, group)) + "}" for group in groups)
    attributes = {"channel_id": "1"} | attributes | {key: f"{{{text}}}"}
    attributes |= {"use_global_device_ids": "true"} if is_reduction else {}
    editor.update(each, op=replace(each.op, attributes=tuple(attributes.items())))


def _wrap(editor: Editor, axis: Axis, devices: int) -> None:
    """Give the arguments and results a leading dimension, which is split along `axis`."""
    module = editor.module

    def call(target: str, shape: Shape, x: Value, like: Instruction, text: str) -> Existing:
        manual = split(Sharding.replicated(shape.rank - 1)).sharding
        config = boundary_config(manual, other_axes([axis], devices), devices)
        new = Builder(editor, like).build(Value(ops.CustomCall(target, shape.without_layout(), config), x))
        return Existing(editor, editor.update(new, attributes=(("sharding", text),)))

    def split(inner: Sharding) -> Annotation:
        return Annotation(Sharding(((axis,), *inner.dimensions)))

    def leading(shape: Shape) -> str:
        return write_shardings([split(Sharding.replicated(shape.rank))], devices)

    def entering(x: Value, piece: Shape, like: Instruction) -> Value:
        whole = call(CONSTRAINT, x.array, x, like, leading(piece))
        return call(TO_PIECE, piece.with_sizes((1, *piece.sizes)), whole, like, "{manual}").reshape(
            piece.sizes
        )

    def leaving(x: Value, like: Instruction) -> Value:
        whole = x.array.with_sizes((axis.size, *x.sizes))
        return call(TO_WHOLE, whole, x.reshape((1, *x.sizes)), like, leading(x.array))

    for old in module.passed_parameters:
        assert isinstance(old.op, ops.Parameter)
        shape = resized(old.shape.without_layout(), ((axis.size, *x.sizes) for x in old.shape.leaves))
        new = editor.add(replace(old.op, shape=shape), like=old, name=old.name)
        inner = [x.sharding for x in annotations_of(module, editor[old.id]) or ()]
        inner = inner or [Sharding.replicated(x.rank) for x in old.shape.leaves]
        text = write_shardings(list(map(split, inner)), devices, not isinstance(shape, Shape))
        new = editor.update(new, attributes=(("sharding", text),))
        pairs = zip(leaves_of(Existing(editor, new)), old.shape.leaves, strict=True)
        pieces = nested(old.shape, (entering(x, piece, old) for x, piece in pairs))
        editor.replace_uses(old, Builder(editor, old).build(pieces))
        editor.remove(old)
    root = editor.root(module.entry_name)
    results = nested(root.shape, (leaving(x, root) for x in leaves_of(Existing(editor, root))))
    editor.set_root(Builder(editor, root).build(results))
