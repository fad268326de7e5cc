"""Put a sharded program into the form that partitions best.

Calls are inlined and each loop gets a body of its own, so that one value has one sharding. A broadcast or an
iota is copied for each user: it costs nothing to make in any sharding, but would cost a collective to change.
A slice of a pad becomes one pad, so that a stencil exchanges its halo once, and not twice.

    p = pad(u, zero), padding=1_1
    ROOT s = slice(p), slice={[2:66]}    ->    ROOT s = pad(u, zero), padding=-1_1

A roll, which joins an array's end to its start, becomes a choice between two such pads, so that only the
elements that wrap around travel far.

XLA's counterparts are its `pre-spmd-partitioner` pipeline and Shardy's constant splitter.
"""

from xlab.hlo import ops
from xlab.hlo.builder import substitute
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Instruction
from xlab.hlo.types import S32
from xlab.hlo.values import Existing, iota
from xlab.passes.call_graph import all_instructions
from xlab.passes.context import Context
from xlab.passes.prepare.asynchronous import join_halves
from xlab.passes.prepare.call_inliner import inline_calls
from xlab.passes.prepare.flatten_call_graph import flatten_call_graph
from xlab.passes.sharding.device import resize, with_size
from xlab.passes.simplify.dce import eliminate_dead_code
from xlab.passes.simplify.tuple_simplifier import simplify_tuples


def prepare_for_partitioning(editor: Editor, context: Context) -> None:
    join_halves(editor, of_all=True)
    for run in (inline_calls, eliminate_dead_code, flatten_call_graph, simplify_tuples):
        run(editor, context)
    for each in reversed(all_instructions(editor)):
        if each.id not in editor:
            continue
        if isinstance(each.op, ops.Slice):
            _fold_into_pad(editor, each, each.op)
        elif isinstance(each.op, ops.Concatenate):
            _unwrap(editor, each, each.op.dimension)
        elif isinstance(each.op, ops.Broadcast | ops.Iota):
            for user in editor.users(each)[1:]:
                twin = editor.copy(editor[each.id], editor.operands(each), editor.home(each))
                editor.replace_uses(each, twin, [user])
                editor.log(
                    "split_constant", Reason("{user} gets its own", user=user.name), [each], [each, twin]
                )
    eliminate_dead_code(editor, context)


def _unwrap(editor: Editor, each: Instruction, axis: int) -> None:
    """The first operand is the end of an array, the last is its start, and any between are all of it."""
    parts = Existing(editor, editor[each.id]).operands
    if not all(
        isinstance(part.op, ops.Slice) and set(part.op.strides) == {1} for part in (parts[0], parts[-1])
    ):
        return
    (x,), size = parts[0].operands, each.array.sizes[axis]
    ends = parts[0].op.limits[axis], parts[-1].op.starts[axis]
    is_wrap = parts[-1].operands == (x,) and all(part == x for part in parts[1:-1]) and len(parts) > 1
    if (
        not is_wrap
        or ends != (x.sizes[axis], 0)
        or x.sizes != with_size(each.array.sizes, axis, x.sizes[axis])
    ):
        return
    value, offset = resize(x, axis, parts[0].sizes[axis] - x.sizes[axis], size), parts[0].sizes[axis]
    for part in parts[1:]:
        is_later = iota(S32, value.sizes, axis).compare("GE", offset)
        value, offset = is_later.select(resize(x, axis, offset, size), value), offset + part.sizes[axis]
    substitute(editor, each, value, "roll", Reason("each part is the same array, shifted"))


def _fold_into_pad(editor: Editor, each: Instruction, op: ops.Slice) -> None:
    (source,) = editor.operands(each)
    if not isinstance(pad := source.op, ops.Pad) or any(pad.interior) or set(op.strides) != {1}:
        return
    sizes = editor.operands(source)[0].array.sizes
    low = tuple(edge - start for edge, start in zip(pad.low, op.starts, strict=True))
    high = tuple(limit - edge - size for limit, edge, size in zip(op.limits, pad.low, sizes, strict=True))
    if all(size + min(a, 0) + min(b, 0) > 0 for size, a, b in zip(sizes, low, high, strict=True)):
        editor.rewrite(each, ops.Pad(low, high, pad.interior), editor.operands(source))
        editor.log("slice_of_pad", Reason("one pad does both"), [each], [each])
