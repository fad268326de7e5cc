"""The same whole program on another mesh, or with other shardings. What-if and advice make these edits.

Shardings go by their axes' names, so each follows its axes when those change size. One that was only a list
of devices is given names first.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

from xlab.analysis.sharding import has_shard_map, is_partitioned, why_not_partition
from xlab.errors import InvalidInputError, UnsupportedError
from xlab.hlo import ops
from xlab.hlo.builder import Builder
from xlab.hlo.editor import Editor
from xlab.hlo.frontend_attributes import FRONTEND, with_frontend
from xlab.hlo.module import Attributes, Instruction, Module
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.annotations import (
    CONSTRAINT,
    OWN_MESH,
    annotations_of,
    axis_sizes,
    mesh_of,
    target_of,
)
from xlab.hlo.sharding.specs import AxisSizes, Spec, in_shardy, is_axis_name, read_spec, sharding_of, spec_of
from xlab.hlo.sharding.text import MAX_DEVICES, Annotation, named_axes, write_shardings
from xlab.hlo.values import Existing, leaves_of, nested
from xlab.passes.sharding.importing import RESULT_CALL, without_shardings
from xlab.record.sharded import argument_name, result_names

_GRID = re.compile(r"(mesh<?\[)([^\]]+)\]")
_LISTED = 12


def resharded(
    module: Module, shardings: Mapping[Any, Any] | None, mesh: AxisSizes | None, is_searched: bool = False
) -> Module:
    """`shardings` go by the name or number of an argument, or by a result's name. `mesh` sets axes' sizes.

    A program that `is_searched` for its shardings needs none.
    """
    for keyword, given in (("shardings", shardings), ("mesh", mesh)):
        if not isinstance(given, Mapping | None):
            raise InvalidInputError(f"{keyword} takes a dict, not {given!r}")
    if is_partitioned(module):
        raise InvalidInputError("this is one device's share already, so its shardings cannot be changed")
    try:
        module = _on_mesh(module, mesh) if mesh else module
        for key, spec in (shardings or {}).items():
            module = _with_sharding(module, key, read_spec(spec))
    except UnsupportedError as error:
        raise InvalidInputError(f"the program's shardings cannot be changed, because {error}") from None
    if mesh_of(module).devices > 1 and not (is_searched or _annotations(module)):
        raise InvalidInputError("nothing is sharded on that mesh yet, so give an argument a sharding too")
    if mesh_of(module).devices > 1 and (cause := why_not_partition(module)):
        raise InvalidInputError(f"the changed program cannot be partitioned, because {cause}")
    return module


def constrained(module: Module, specs: Mapping[int, Spec]) -> Module:
    """As if `with_sharding_constraint` stood around each of these instructions."""
    editor, axes = Editor(module), axis_sizes(module)
    for id, spec in specs.items():
        constraint = editor.add(ops.CustomCall(CONSTRAINT, editor[id].shape), [editor[id]], like=editor[id])
        editor.replace_uses(editor[id], constraint)
        _annotate(editor, editor[constraint.id], [spec], axes)
    return editor.finish()


def _on_mesh(module: Module, sizes: AxisSizes) -> Module:
    old = axis_sizes(module)
    for name, size in sizes.items():
        if not is_axis_name(name) or not isinstance(size, Integral) or size < 1:
            raise InvalidInputError(f"a mesh axis needs a name and a positive size, not {name!r}: {size!r}")
    new = {**old, **{name: int(size) for name, size in sizes.items()}}
    if (devices := math.prod(new.values())) > MAX_DEVICES:
        raise InvalidInputError(f"that mesh has {devices:,} devices, and the limit is {MAX_DEVICES:,}")
    if new == old:
        return module
    if has_shard_map(module):
        raise InvalidInputError("a shard_map's body is traced for one mesh, so trace it again on the other")

    def regrid(found: re.Match[str]) -> str:
        if [(name, axis.size) for name, axis in named_axes(found[2]).items()] != list(old.items()):
            raise UnsupportedError("it has several meshes")
        quote = re.match(r"""\s*(\\*["'])""", found[2])[1]  # type: ignore[index]
        return found[1] + ", ".join(f"{quote}{name}{quote}={size}" for name, size in new.items()) + "]"

    def resized(attributes: Attributes) -> Attributes:
        keys = ("sharding", FRONTEND)
        return tuple((key, _GRID.sub(regrid, text) if key in keys else text) for key, text in attributes)

    editor, mesh = Editor(module), mesh_of(module)
    for each, annotations in _annotations(module).items():
        if not re.search(r"#sdy\.sharding|mesh\[", str(each.attributes)):
            each = _annotate(editor, each, [spec_of(x.sharding, mesh) for x in annotations], old)
        editor.update(each, attributes=resized(each.attributes))
    header = tuple((dict(resized(module.attributes)) | {"num_partitions": str(devices)}).items())
    if not _GRID.search(str(header)):
        header = _with_axes(header, new)
    editor.update_module(attributes=header)

    # The lists of devices that stand beside Shardy's shardings are still those of the old mesh.
    editor = Editor(module := editor.finish())
    for each, annotations in _annotations(module).items():
        if "#sdy.sharding" in str(each.attributes) and "sharding" in dict(each.attributes):
            text = write_shardings(annotations, devices, not isinstance(each.shape, Shape))
            editor.update(each, attributes=tuple((dict(each.attributes) | {"sharding": text}).items()))
    return editor.finish()


def _with_axes(header: Attributes, axes: AxisSizes) -> Attributes:
    grid = ", ".join(f"'{name}'={size}" for name, size in axes.items())
    return with_frontend(header, OWN_MESH, f"#sdy.mesh<[{grid}]>")


def _annotations(module: Module) -> dict[Instruction, tuple[Annotation, ...]]:
    return {x: found for x in module.instructions() if x.attributes and (found := annotations_of(module, x))}


def _with_sharding(module: Module, key: Any, spec: Spec) -> Module:
    editor, axes, parameters = Editor(module), axis_sizes(module), module.passed_parameters
    names = [*map(argument_name, parameters), *result_names(module)]
    if isinstance(key, int) and 0 <= key < len(parameters):
        chosen = [key]
    else:  # The name of a tree stands for all its arrays.
        prefixes = f"{key}[", f"{key}."
        chosen = [n for n, x in enumerate(names) if x == key]
        chosen = chosen or [n for n, x in enumerate(names) if x.startswith(prefixes)]
    if not chosen:
        known = ", ".join(names[:_LISTED]) + ", ..." * (len(names) > _LISTED)
        raise InvalidInputError(f"{module.name} has no argument or result {key!r}; it has {known}")
    for number in chosen:
        try:
            if number >= len(parameters):
                _annotate_result(editor, number - len(parameters), spec, axes)
            elif isinstance(parameters[number].shape, Shape):
                _annotate(editor, parameters[number], [spec], axes)
            else:
                raise InvalidInputError("it is a tuple, and only an array's sharding can be changed")
        except InvalidInputError as error:
            raise InvalidInputError(f"cannot shard {names[number]}: {error}") from None
    changed = editor.finish()
    # The axes' names may have stood only in the shardings that were replaced.
    if axis_sizes(changed) != axes:
        changed = replace(changed, attributes=_with_axes(changed.attributes, axes))
    return changed


def _annotate_result(editor: Editor, number: int, spec: Spec, axes: AxisSizes) -> None:
    """Shardy has a call for each result that was given a sharding. XLA has them on the root's tuple."""
    module = editor.module
    root, builder = editor.root(module.entry_name), Builder(editor, editor.root(module.entry_name))
    leaves = [builder.build(each) for each in leaves_of(Existing(editor, root))]
    stated = () if isinstance(root.shape, Shape) else annotations_of(module, root) or ()
    specs = {n: spec_of(each.sharding, mesh_of(module)) for n, each in enumerate(stated)} | {number: spec}
    for n, own in specs.items():
        is_given = target_of(leaves[n]) == RESULT_CALL
        if n == number or not is_given:
            value = editor.operands(leaves[n])[0] if is_given else leaves[n]
            call = editor.add(
                ops.CustomCall(RESULT_CALL, value.shape), [value], like=leaves[n], name="result"
            )
            leaves[n] = _annotate(editor, call, [own], axes)
    editor.set_root(builder.build(nested(root.shape, (Existing(editor, each) for each in leaves))))
    editor.remove_if_dead(editor[root.id])


def _annotate(editor: Editor, each: Instruction, specs: list[Spec], axes: AxisSizes) -> Instruction:
    """In both spellings, as JAX writes them."""
    pairs = [(spec, leaf.rank) for spec, leaf in zip(specs, each.shape.leaves, strict=True)]
    annotations = [Annotation(sharding_of(*pair, axes)) for pair in pairs]
    listed = write_shardings(annotations, math.prod(axes.values()), not isinstance(each.shape, Shape))
    named = ", ".join(in_shardy(*pair, axes) for pair in pairs)
    named = named if isinstance(each.op, ops.Parameter) else f"_per_value<[{named}]>"
    attributes = (*without_shardings(each.attributes), ("sharding", listed))
    attributes = with_frontend(attributes, "xla.sdy.sharding", f"#sdy.sharding{named}")
    return editor.update(each, attributes=attributes)
