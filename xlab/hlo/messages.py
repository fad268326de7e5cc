"""XLA's protos, as far as xlab looks into them.

Only the fields that xlab writes or reads are declared, with XLA's names and numbers. A field of bytes stands
for any message or packed list that is already serialised.
"""

from functools import cache
from typing import Any

#: For each element type, its number in PrimitiveType, then the type and number of its field in a literal.
ELEMENTS = {
    "pred": (1, "bytes", 2), "s8": (2, "bytes", 15), "s16": (3, "bytes", 17), "s32": (4, "int32[]", 4),
    "s64": (5, "int64[]", 5), "u8": (6, "bytes", 3), "u16": (7, "bytes", 16), "u32": (8, "uint32[]", 6),
    "u64": (9, "uint64[]", 7), "f16": (10, "bytes", 11), "f32": (11, "bytes", 8), "f64": (12, "bytes", 9),
    "bf16": (16, "bytes", 13), "f8e5m2": (19, "bytes", 19), "f8e4m3fn": (20, "bytes", 20),
    "s4": (21, "bytes", 21), "u4": (22, "bytes", 22),
}  # fmt: skip
TUPLE = 13

_MESSAGES = {
    "Instruction": "string name 1, Literal literal 8, int64 id 35",
    "Computation": "Instruction[] instructions 2",
    "Module": "Computation[] computations 3",
    # Declared fields are written first, so these keep their places.
    "Header": "bytes name 1, bytes entry 2, bytes[] computations 3, bytes program_shape 4, int64 id 5",
    "Location": "string instruction_name 2, int64[] shape_index 3, int64 instruction_id 4",
    "LogicalBuffer": "int64 id 1, int64 size 2, Location defined_at 3",
    "Alias": "int64 source_buffer_id 1, Location location 2",
    "Assigned": "int64 logical_buffer_id 1, int64 offset 2, int64 size 3",
    "Allocation": "int64 index 1, int64 size 2, bool is_entry_computation_parameter 5, "
    "int64 parameter_number 6, bool maybe_live_out 7, Assigned[] assigned 9, "
    "int64[] parameter_shape_index 10, bool is_constant 12",
    "BufferAssignment": "LogicalBuffer[] logical_buffers 1, Alias[] buffer_aliases 2, "
    "Allocation[] buffer_allocations 3",
    "HloProto": "bytes hlo_module 1, BufferAssignment buffer_assignment 3",
    "Layout": "int64[] minor_to_major 1",
    "Shape": "int32 element_type 2, int64[] dimensions 3, Shape[] tuple_shapes 4, Layout layout 5",
    "Literal": "Shape shape 1, Literal[] tuple_literals 10, "
    + ", ".join(f"{kind} {name}s {number}" for name, (_, kind, number) in ELEMENTS.items()),
    "HloSnapshot": "bytes hlo 1, Literal[] arguments 2, Literal result 3, string execution_platform 4",
}  # fmt: skip


def message(name: str) -> Any:
    return _classes()[f"xlab.{name}"]


@cache
def _classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="xlab.proto", package="xlab", syntax="proto3")
    for name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=name)
        for kind, field, number in map(str.split, fields.split(",")):
            label = "LABEL_REPEATED" if kind.endswith("[]") else "LABEL_OPTIONAL"
            kind = kind.removesuffix("[]")
            type = {"type": f"TYPE_{kind.upper()}"}
            if kind in _MESSAGES:
                type = {"type": "TYPE_MESSAGE", "type_name": f".xlab.{kind}"}
            declared.field.add(name=field, number=int(number), label=label, **type)
    return message_factory.GetMessages([file])


def with_dropped_constants_elided(serialized: bytes) -> bytes:
    """XLA may strip the values from a module's literals. It reads that back only with the literals gone."""

    def is_dropped(literal: Any) -> bool:
        if literal.shape.element_type == TUPLE:
            return len(literal.tuple_literals) < len(literal.shape.tuple_shapes) or any(
                map(is_dropped, literal.tuple_literals)
            )
        return (
            all(literal.shape.dimensions)
            and literal.ByteSize() == message("Literal")(shape=literal.shape).ByteSize()
        )

    module = message("Module").FromString(serialized)
    for each in (x for computation in module.computations for x in computation.instructions):
        if each.HasField("literal") and is_dropped(each.literal):
            each.ClearField("literal")
    return module.SerializeToString()
