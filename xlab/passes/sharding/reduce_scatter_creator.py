"""Where each device keeps only its own part of an all-reduce, compute only that part: half the traffic.

    s = f32[16] all-reduce(x)
    ROOT y = f32[2] dynamic-slice(s, 2 * partition-id)    ->    ROOT y = f32[2] reduce-scatter(x)

The partitioner does this at once for its own sums. This pass finds the rest, such as a `psum` in a shard_map
that is then sliced by `axis_index`. However the start is computed, it is worked out for every device.

XLA's counterpart is ReduceScatterCreator.
"""

from dataclasses import replace

import numpy as np

from xlab.hlo import ops
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Instruction
from xlab.hlo.sharding.collectives import PARTITION_ID, Collective, marked_devices
from xlab.passes.call_graph import all_instructions
from xlab.passes.context import Context

#: A start that takes more instructions than this is not worked out.
_LONGEST = 64


def create_reduce_scatters(editor: Editor, context: Context) -> None:
    for part in all_instructions(editor):
        if not isinstance(part.op, ops.DynamicSlice):
            continue
        total, *starts = editor.operands(part)
        devices = total.opcode == "all-reduce" and marked_devices(total)
        if not devices or editor.count_users(total) > 1 or editor.is_root(total):
            continue
        cut = [n for n, size in enumerate(total.array.sizes) if size != part.array.sizes[n]]
        if len(cut) != 1 or (by_device := _for_every_device(editor, starts[cut[0]], devices)) is None:
            continue
        groups = np.array(Collective.of(total, editor.module.computations, devices).groups)
        size, members = part.array.sizes[cut[0]], np.arange(groups.shape[1])
        if size * len(members) == total.array.sizes[cut[0]] and (by_device[groups] == members * size).all():
            _replace(editor, total, editor[part.id], cut[0])


def _replace(editor: Editor, total: Instruction, part: Instruction, axis: int) -> None:
    assert isinstance(total.op, ops.Opaque)
    attributes = (*total.op.attributes, ("dimensions", f"{{{axis}}}"))
    op = replace(total.op, opcode="reduce-scatter", shape=part.shape, attributes=attributes)
    new = editor.update(editor.add(op, editor.operands(total), like=total), attributes=total.attributes)
    editor.replace_uses(part, new)
    editor.remove(part)
    editor.remove(total)
    reason = Reason("each device keeps only its own part of the total, so only that is computed.")
    editor.log("reduce_scatter", reason, [total, part], [new])


def _for_every_device(editor: Editor, scalar: Instruction, devices: int) -> np.ndarray | None:
    """Its value on each device, if that follows from the device's number alone."""
    values: dict[int, np.ndarray] = {}
    pending = [scalar]
    while pending:
        each = pending[-1]
        if len(pending) + len(values) > _LONGEST or any(leaf.rank for leaf in each.shape.leaves):
            return None
        if each.opcode == PARTITION_ID:
            values[each.id] = np.arange(devices, dtype=each.array.element_type.dtype)
        elif isinstance(each.op, ops.Constant) and not each.op.is_elided:
            values[each.id] = np.broadcast_to(each.op.value, devices)
        elif not each.op.is_elementwise:
            return None
        elif missing := [x for x in editor.operands(each) if x.id not in values]:
            pending += missing
            continue
        else:
            with np.errstate(all="ignore"):
                values[each.id] = np.asarray(each.op.evaluate(*(values[id] for id in each.operands)))
        pending.pop()
    return values[scalar.id]
