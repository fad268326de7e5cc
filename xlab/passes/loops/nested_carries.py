"""Turn a carry with tuples inside it into one flat tuple, which is what the loop passes read.

    w = (s32[], (f32[4], f32[4])) while(t)
        ->    w = (s32[], f32[4], f32[4]) while(tuple(t#0, t#1#0, t#1#1))

The old nesting is rebuilt around the new carry, and the tuple simplifier then sees through it.
"""

from xlab.hlo import ops
from xlab.hlo.builder import Builder
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Instruction
from xlab.hlo.shapes import AnyShape, TupleShape
from xlab.hlo.values import Existing, leaves_of, nested, tuple_of


def is_nested(shape: AnyShape) -> bool:
    return isinstance(shape, TupleShape) and any(isinstance(each, TupleShape) for each in shape.items)


def flatten_carry(editor: Editor, loop: Instruction) -> None:
    assert isinstance(loop.op, ops.While)
    flat, reason = TupleShape(tuple(loop.shape.leaves)), Reason("its carry held tuples")

    def flattened(value: Instruction) -> Instruction:
        return Builder(editor, value).build(tuple_of(leaves_of(Existing(editor, value))))

    def replace(old: Instruction, new: Instruction) -> None:
        whole = nested(loop.shape, iter(Existing(editor, new).items()))
        editor.replace_uses(old, Builder(editor, old).build(whole))
        editor.remove(old)
        editor.log("flatten_carry", reason, [old], [new])

    for name in loop.op.calls:
        (parameter,) = editor.computation(name).parameters
        replace(parameter, editor.add(ops.Parameter(0, flat), like=parameter, name="carry"))
    editor.set_root(flattened(editor.root(loop.op.body)))
    new = editor.copy(loop, [flattened(editor[loop.operands[0]])], editor.home(loop))
    replace(loop, editor.update(new, shape=flat, control_predecessors=loop.control_predecessors))
