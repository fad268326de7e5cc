"""From what a user points at, in `why` or `what_if`, to the instruction that is meant.

A user may give an Instruction, a Kernel, or a name from any step. A name without its number ("exp") or an
opcode ("exponential") does too, if it fits one instruction.
"""

import re

from xlab.errors import InvalidInputError, did_you_mean
from xlab.hlo.module import Instruction
from xlab.record.at_fusion import at_fusion, before_fusion, edge_at_fusion, fusion_snapshot, the_only, unseen
from xlab.record.kernels import Kernel
from xlab.record.lookup import Lookup, lookup
from xlab.record.record import Record

Reference = Instruction | Kernel | str


def identify(record: Record, reference: Reference) -> Instruction:
    """The instruction, of whichever step, that a reference means."""
    if isinstance(reference, Kernel):
        reference = reference.instruction
    if not isinstance(reference, Instruction | str):
        found = type(reference).__name__
        raise InvalidInputError(f"expected an instruction's name, an Instruction or a Kernel, got {found}")
    name = reference.removeprefix("%") if isinstance(reference, str) else reference.name
    for table in (before_fusion(record), lookup(record.final)):
        if name in table.names:
            return table[table.names[name]]
    everything = record.lineage.instructions.values()
    if exact := [each for each in everything if each.name == name]:
        return the_only(name, exact)
    present = record.lineage.snapshot(fusion_snapshot(record)).instructions()
    loose = [each for each in present if name in (each.opcode, re.sub(r"\.\d+$", "", each.name))]
    # The adds inside a reducer are nobody's meaning of "add".
    if loose := [each for each in loose if not _is_in_reducer(before_fusion(record), each)] or loose:
        return the_only(name, loose)
    hint = did_you_mean(name, [each.name for each in everything])
    raise InvalidInputError(f"no step has an instruction named '{name}'.{hint}")


def resolve_edge(record: Record, producer: Reference, consumer: Reference) -> tuple[str, str]:
    """The names, as the fusion pass finds them, of the two ends of an edge."""
    first, second = identify(record, producer), identify(record, consumer)
    if reason := unseen(record, first, second):
        raise InvalidInputError(f"fusion has no say in this edge. {reason}")
    apart = at_fusion(record, first, "producer")[0], at_fusion(record, second, "consumer")[-1]
    value, reader = edge_at_fusion(record, first, second) or apart
    return value.name, reader.name


def resolve_product(record: Record, reference: Reference) -> str:
    """The name, as the fusion pass finds it, of a dot or convolution, or of the one in a kernel.

    A chain's kernel goes by its last product, since other kernels may compute the first ones too.
    """
    named = identify(record, reference)
    found = [x for x in at_fusion(record, named, "consumer") if x.opcode in ("dot", "convolution")]
    if not found:
        raise InvalidInputError(f"the fusion pass finds no dot or convolution in {named.describe()}")
    if all(each.marks.emitter == "chain" for each in found):
        return found[-1].name
    return the_only(named.name, found).name


def _is_in_reducer(table: Lookup, instruction: Instruction) -> bool:
    caller = table.callers.get(table.home(instruction.id).name)
    return caller is not None and caller.opcode not in ("while", "conditional", "call")
