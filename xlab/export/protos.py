"""The messages that XLA wraps around a module's proto, which jaxlib does not build."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xlab.hlo.messages import ELEMENTS, TUPLE, message
from xlab.hlo.module import Module
from xlab.hlo.shapes import AnyShape, Shape
from xlab.record.buffers import BufferAssignment, Slice


def without_id(serialized: bytes) -> bytes:
    """A module's proto without the number that jaxlib gives it, which counts the modules of this process."""
    proto = message("Header").FromString(serialized)
    proto.ClearField("id")
    return proto.SerializeToString()


def hlo_proto(module: Module, serialized: bytes, buffers: BufferAssignment | None) -> bytes:
    """An HloProto around `serialized`, which is the proto of `module`."""
    proto = message("HloProto")(hlo_module=serialized)
    if buffers is not None:
        computations = message("Module").FromString(serialized).computations
        ids = {each.name: each.id for computation in computations for each in computation.instructions}
        _assign(proto.buffer_assignment, module, buffers, ids)
    return proto.SerializeToString()


def hlo_snapshot(
    hlo: bytes, module: Module, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray], platform: str
) -> bytes:
    """One run, as XLA's replay tools take it. The arrays are listed flat."""
    snapshot, arrays = message("HloSnapshot")(hlo=hlo, execution_platform=platform), iter(arguments)
    for parameter in module.passed_parameters:
        _fill(snapshot.arguments.add(), parameter.shape, arrays)
    _fill(snapshot.result, module.entry.root.shape, iter(results))
    return snapshot.SerializeToString()


def _assign(proto: Any, module: Module, buffers: BufferAssignment, ids: dict[str, int]) -> None:
    """Each of our buffers is a logical buffer, and whatever else writes it in place is an alias of that."""
    for index, each in enumerate(buffers.allocations):
        proto.buffer_allocations.add(
            index=index, size=each.size, is_constant=each.role in ("constant", "argument")
        )
    for number, parameter in enumerate(module.entry.parameters):
        for path, slice in zip(_paths(parameter.shape), buffers.slices.get(parameter.id, ()), strict=False):
            allocation = proto.buffer_allocations[slice.allocation]
            allocation.is_entry_computation_parameter, allocation.is_constant = True, False
            allocation.parameter_number = number
            allocation.parameter_shape_index[:] = path
    for slice in buffers.slices.get(module.entry.root_id, ()):
        proto.buffer_allocations[slice.allocation].maybe_live_out = True

    instructions = {each.id: each for each in module.instructions()}

    def location(id: int, slice: Slice) -> dict[str, Any]:
        each = instructions[id]
        paths = (
            path
            for path, x in zip(_paths(each.shape), buffers.slices.get(id, ()), strict=False)
            if x == slice
        )
        return {
            "instruction_name": each.name,
            "instruction_id": ids.get(each.name),
            "shape_index": next(paths, ()),
        }

    for number, buffer in enumerate(buffers.buffers):
        places = [location(id, buffer.slice) for id in buffer.instructions if id in instructions]
        proto.logical_buffers.add(id=number, size=buffer.size, defined_at=places[0] if places else None)
        for place in places[1:]:
            proto.buffer_aliases.add(source_buffer_id=number, location=place)
        assigned = proto.buffer_allocations[buffer.slice.allocation].assigned
        assigned.add(logical_buffer_id=number, offset=buffer.slice.offset, size=buffer.size)


def _paths(shape: AnyShape) -> list[tuple[int, ...]]:
    """XLA's shape index of each array in a shape."""
    if isinstance(shape, Shape):
        return [()]
    return [(n, *path) for n, item in enumerate(shape.items) for path in _paths(item)]


def _fill(literal: Any, shape: AnyShape, arrays: Iterator[np.ndarray]) -> None:
    if not isinstance(shape, Shape):
        literal.shape.element_type = TUPLE
        for item in shape.items:
            _fill(part := literal.tuple_literals.add(), item, arrays)
            literal.shape.tuple_shapes.append(part.shape)
        return
    name, array = shape.element_type.name, next(arrays)
    literal.shape.element_type, kind, _ = ELEMENTS[name]
    literal.shape.dimensions[:] = shape.sizes
    literal.shape.layout.SetInParent()
    literal.shape.layout.minor_to_major.extend(reversed(range(shape.rank)))
    if kind == "bytes":
        setattr(literal, f"{name}s", array.tobytes())
    else:
        getattr(literal, f"{name}s").extend(array.reshape(-1).tolist())
