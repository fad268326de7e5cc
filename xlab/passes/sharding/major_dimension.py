"""Make the dimension that a collective splits or joins the major one.

NCCL sends runs of memory, one for each device. Along any other dimension, the runs must first be copied into
a workspace. Written as transposes, those copies can fold into a product, fuse or cancel:

    y = f32[4,16] all-gather(x), dimensions={1}    ->    t = f32[2,4] transpose(x)
                                                         g = f32[16,4] all-gather(t), dimensions={0}
                                                         y = f32[4,16] transpose(g)

XLA's counterpart is a constraint in its layout assignment.
"""

import math
from dataclasses import replace

from xlab.hlo import ops
from xlab.hlo.builder import Builder
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.collectives import Collective, marked_devices
from xlab.hlo.values import Existing
from xlab.passes.call_graph import all_instructions
from xlab.passes.context import Context


def make_dimensions_major(editor: Editor, context: Context) -> None:
    for each in all_instructions(editor):
        op, devices = each.op, marked_devices(each)
        if not (devices and isinstance(op, ops.Opaque) and isinstance(each.shape, Shape)):
            continue
        axis = Collective.of(each, editor.module.computations, devices).dimension or 0
        if math.prod(each.shape.sizes[:axis]) <= 1:
            continue
        builder, order = Builder(editor, each), (axis, *range(axis), *range(axis + 1, each.shape.rank))
        x = builder.build(Existing(editor, editor.operands(each)[0]).transpose(order))
        shape = Shape(each.shape.element_type, tuple(each.shape.sizes[n] for n in order))
        attributes = tuple((dict(op.attributes) | {"dimensions": "{0}"}).items())
        new = editor.add(replace(op, shape=shape, attributes=attributes), [x], like=each, name=each.name)
        new = editor.update(new, attributes=each.attributes)
        editor.replace_uses(
            each, builder.build(Existing(editor, new).transpose(map(order.index, range(len(order)))))
        )
        editor.remove(each)
        editor.log("major_dimension", Reason("it now sends whole runs of memory"), [each], [new])
