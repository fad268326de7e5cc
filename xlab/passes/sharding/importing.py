"""Bring every spelling of a sharding into one, and clear the way for propagation.

JAX writes shardings as Shardy's frontend attributes or as XLA's lists of devices, and has two ways to wrap a
shard_map. Afterwards there is XLA's alone: a constraint, and one call for each array that crosses into a
shard_map's body or out of it.

    p = f32[2] custom-call(x), custom_call_target="xla.sdy.GlobalToLocalShape", frontend_attributes={...}
        ->    c = f32[16] custom-call(x), custom_call_target="Sharding", sharding={devices=[8]<=[8]}
              p = f32[2] custom-call(c), custom_call_target="SPMDFullToShardShape"

XLA's counterpart is Shardy's round-trip import.
"""

from xlab.analysis.sharding import can_partition
from xlab.hlo import ops
from xlab.hlo.builder import Builder
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.frontend_attributes import without_frontend
from xlab.hlo.module import Attributes, Computation, Instruction, Module
from xlab.hlo.shapes import Shape, TupleShape
from xlab.hlo.sharding.annotations import (
    CONSTRAINT,
    ENTERING,
    MANUAL_TARGETS,
    TO_PIECE,
    TO_WHOLE,
    annotations_of,
    automatic_axes,
    boundary_config,
    manual_shardings,
    mesh_of,
    partition_count,
    target_of,
    with_mesh,
)
from xlab.hlo.sharding.mesh import Mesh, Sharding
from xlab.hlo.sharding.text import Annotation, write_shardings
from xlab.hlo.values import Existing, leaves_of, nested
from xlab.passes.context import Context

RESULT_CALL = "xla.sdy.FuncResultSharding"


def is_to_be_partitioned(module: Module, context: Context) -> bool:
    options = context.options
    return (
        options.use_spmd_partitioning and "spmd" not in options.disable_hlo_passes and can_partition(module)
    )


def import_shardings(editor: Editor, context: Context) -> None:
    module = editor.module
    importer = _Importer(editor, partition_count(module))
    for home in module.computations.values():
        for each in home:
            if target_of(each) in MANUAL_TARGETS:
                importer.boundary(home, each)
            elif each.attributes and (annotations := annotations_of(module, each)):
                importer.annotated(each, annotations)
    importer.results(context.options.allow_spmd_sharding_propagation_to_output)
    attributes = tuple((dict(module.attributes) | {"num_partitions": str(importer.devices)}).items())
    editor.update_module(attributes=with_names(attributes, mesh_of(module)))


def with_names(attributes: Attributes, mesh: Mesh) -> Attributes:
    """The axes' names may have stood only in the shardings, which are now lists of devices."""
    return with_mesh(attributes, mesh) if mesh.names and "#sdy.mesh" not in str(attributes) else attributes


def without_shardings(attributes: Attributes) -> Attributes:
    others = tuple(each for each in attributes if each[0] != "sharding")
    return without_frontend(others, lambda name: name.startswith("xla.sdy."))


class _Importer:
    def __init__(self, editor: Editor, devices: int) -> None:
        self.editor, self.devices = editor, devices

    def annotated(self, each: Instruction, annotations: tuple[Annotation, ...]) -> None:
        text = write_shardings(annotations, self.devices, isinstance(each.shape, TupleShape))
        op = each.op
        if target_of(each) in (CONSTRAINT, RESULT_CALL) and isinstance(each.shape, Shape):
            op = _constraint(each.shape, annotations[0])
        self.editor.update(each, op=op, attributes=(*without_shardings(each.attributes), ("sharding", text)))

    def boundary(self, home: Computation, old: Instruction) -> None:
        editor, new = self.editor, []
        shardings = manual_shardings(editor.module, home, old)
        for operand, leaf, sharding in zip(editor.operands(old), old.shape.leaves, shardings, strict=True):
            config = boundary_config(sharding, automatic_axes(editor.module, old), self.devices)
            if target_of(old) in ENTERING:
                whole = self._call(ops.CustomCall(CONSTRAINT, operand.array, config), operand, old, sharding)
                new.append(self._call(ops.CustomCall(TO_PIECE, leaf, config), whole, old, None))
            else:
                new.append(self._call(ops.CustomCall(TO_WHOLE, leaf, config), operand, old, sharding))
        result = Builder(editor, old).build(nested(old.shape, (Existing(editor, each) for each in new)))
        editor.replace_uses(old, result)
        editor.remove(old)
        editor.log("shard_map", Reason("each array crosses by itself, with its own sharding"), [old], new)

    def results(self, may_propagate: bool) -> None:
        """Shardy has a call for each result that was given a sharding. XLA has them on the root's tuple."""
        editor, module = self.editor, self.editor.module
        root, is_shardy = editor.root(module.entry_name), "xla.sdy." in str(module.attributes)
        stated = None if is_shardy else annotations_of(module, module.entry.root)
        if may_propagate and not (stated and isinstance(root.op, ops.Tuple | ops.GetTupleElement | ops.Call)):
            return
        builder, new = Builder(editor, root), []
        for number, leaf in enumerate(map(builder.build, leaves_of(Existing(editor, root)))):
            own = module.entry.instructions.get(leaf.id)
            is_given = own and (target_of(own) == RESULT_CALL or (own.id == root.id and own.attributes))
            sharding = stated[number].sharding if stated else Sharding.replicated(leaf.array.rank)
            new.append(
                leaf if is_given and not stated else self._call(_constraint(leaf.array), leaf, leaf, sharding)
            )
        editor.set_root(builder.build(nested(root.shape, (Existing(editor, each) for each in new))))
        editor.log("result_sharding", Reason("a result's sharding is a constraint on it"), new=new)

    def _call(self, op: ops.Op, x: Instruction, like: Instruction, sharding: Sharding | None) -> Instruction:
        new = self.editor.add(op, [x], like=like, name=like.name if target_of(like) else "result")
        text = write_shardings([Annotation(sharding)], self.devices) if sharding else "{manual}"
        return self.editor.update(new, attributes=(("sharding", text),))


def _constraint(shape: Shape, annotation: Annotation | None = None) -> ops.CustomCall:
    unspecified = ",".join(map(str, sorted(annotation.open))) if annotation else ""
    config = (("backend_config", f'"unspecified_dims=[{unspecified}]"'),) if unspecified else ()
    return ops.CustomCall(CONSTRAINT, shape, config)
