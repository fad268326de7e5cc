"""Remove the collectives in which no device has another to talk to.

A mesh axis of size 1 leaves them, as does a shard_map on a machine with one card.

    ROOT y = all-reduce(x), replica_groups={{0},{1}}    ->    ROOT x

XLA's counterpart is AllReduceSimplifier.
"""

from contextlib import suppress

from xlab.errors import UnsupportedError
from xlab.hlo.builder import substitute
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Instruction
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.collectives import (
    PARTITION_ID,
    Collective,
    is_collective,
    is_on_one_device,
    marked_devices,
)
from xlab.hlo.values import Existing, Value, constant, tuple_of
from xlab.passes.context import Context


def remove_lone_collectives(editor: Editor, context: Context) -> None:
    module = editor.module
    is_alone = is_on_one_device(module)
    for each in filter(is_collective, module.instructions()):
        if devices := 1 if is_alone else marked_devices(each):
            with suppress(UnsupportedError):
                collective = Collective.of(each, module.computations, devices)
                if value := _without_others(editor, editor[each.id], collective):
                    substitute(editor, each, value, "alone", Reason("no other device takes part in it"))


def _without_others(editor: Editor, old: Instruction, collective: Collective) -> Value | None:
    if collective.kind == PARTITION_ID:
        return constant(0, old.array.element_type) if collective.devices == 1 else None
    # In a permute, a device that is sent nothing gets zeros.
    if len(collective.groups) < collective.devices or any(len(set(each)) > 1 for each in collective.groups):
        return None
    operands = [Existing(editor, each) for each in editor.operands(old)]
    return operands[0] if isinstance(old.shape, Shape) else tuple_of(operands)
