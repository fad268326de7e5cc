"""A module as HLO text that both xlab and XLA read back, in the spelling that most releases of XLA take."""

from xlab.hlo.module import Attributes, Computation, Instruction, Module
from xlab.hlo.ops import Constant, Elementwise, Parameter, While
from xlab.hlo.syntax.attributes import may_annotate, write_op
from xlab.hlo.syntax.literals import write_constant
from xlab.hlo.syntax.marks import write_marks, write_precise
from xlab.hlo.syntax.metadata import MetadataWriter
from xlab.hlo.syntax.shapes import write_shape
from xlab.hlo.syntax.trip_counts import with_trip_count
from xlab.hlo.syntax.values import WORD


def print_module(module: Module, *, metadata: bool = True) -> str:
    """Without `metadata`, op names and source locations are left out."""
    writer = MetadataWriter()
    computations = [
        "ENTRY " * (name == module.entry_name) + print_computation(each, writer if metadata else None)
        for name, each in module.computations.items()
    ]
    header = f"HloModule {WORD.write(module.name)}" + ", is_scheduled=true" * module.is_scheduled
    return "\n\n".join([header + _listed(module.attributes), *writer.tables(), *computations]) + "\n"


def print_computation(computation: Computation, writer: MetadataWriter | None = None) -> str:
    lines = [f"%{computation.name} {{"]
    for each in computation:
        line = "ROOT " * (each.id == computation.root_id) + print_instruction(computation, each)
        metadata = writer and writer.write(each.metadata)
        lines.append(f"  {line}, metadata={metadata}" if metadata else f"  {line}")
    return "\n".join([*lines, "}" + _listed(computation.attributes)])


def print_instruction(
    computation: Computation, instruction: Instruction, *, elide_above: int | None = None
) -> str:
    """One line, without ROOT or metadata. A constant of more than `elide_above` elements shows as `{...}`."""
    op, operands = instruction.op, computation.operands(instruction)
    if isinstance(op, Parameter):
        inside = str(op.number)
    elif isinstance(op, Constant):
        is_long = elide_above is not None and op.literal.shape.elements > elide_above
        inside = "{...}" if is_long else write_constant(op)
    else:
        inside = ", ".join(f"%{each.name}" for each in operands)
    annotations = write_marks(instruction.marks, instruction.attributes)
    annotations = tuple(each for each in annotations if may_annotate(each[0], op.opcode))
    if isinstance(op, While) and op.trip_count is not None:
        annotations = with_trip_count(annotations, op.trip_count)
    if isinstance(op, Elementwise) and op.precise:
        op, annotations = Elementwise(op.opcode), write_precise(annotations)
    attributes = (*write_op(op, [each.shape for each in operands]), *annotations)
    if instruction.control_predecessors:
        names = ", ".join(f"%{computation[id].name}" for id in instruction.control_predecessors)
        attributes += (("control-predecessors", f"{{{names}}}"),)
    return (
        f"%{instruction.name} = {write_shape(instruction.shape)} {op.opcode}({inside}){_listed(attributes)}"
    )


def _listed(attributes: Attributes) -> str:
    return "".join(f", {key}={text}" for key, text in attributes)
