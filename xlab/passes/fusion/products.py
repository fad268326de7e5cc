"""Dot fusion: pull what surrounds a matrix product or a convolution into its kernel.

    w = bf16[512,256] convert(quantised)             fused {
    d = bf16[16,256] dot(x, w)                =>       w = convert(quantised)     LHS: x
    ROOT y = multiply(d, broadcast(scale))             d = dot(x, w)              RHS: w
                                                       ROOT y = multiply(d, ...)  OUTPUT: y
                                                     }

Products wait until everything else has been fused, because most of their neighbours ride for free in some
other kernel, and a product's own kernel pays for each. Then they join the same queue, with the same moves.
The tiling analysis says what is legal. Each legal group is priced both as a library call with an epilogue and
as a generated kernel, so one choice settles what is fused and who runs it.

XLA's counterparts are `gemm_fusion.cc` and `gemm_rewriter.cc`, which run before the other fusion passes.
"""

from collections.abc import Iterator
from dataclasses import replace

from xlab.analysis.control_flow import launching_computations
from xlab.analysis.products import Contraction
from xlab.cost.graph import Graph
from xlab.cost.targets import with_cudnn
from xlab.emitters.matmul.plan import arithmetic_for
from xlab.errors import InvalidInputError, did_you_mean
from xlab.hlo import ops
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.marks import ProductEmitter
from xlab.hlo.module import Module
from xlab.hlo.tuning import tuning_from
from xlab.libraries.cudnn.plan import graph_of
from xlab.libraries.registry import library_for
from xlab.passes.context import Context
from xlab.passes.fusion.groups import FREE, WAITING, Group, Grouping
from xlab.passes.fusion.moves import Move, Moves
from xlab.record.decisions import Refusal


def force_emitters(editor: Editor, context: Context) -> Module:
    """Mark the products that the options `library`, `matmul` and `tuning` name, and return the module."""
    options, module = context.options, editor.module
    wishes: dict[str, ProductEmitter] = dict.fromkeys(options.library, "library")
    tunings = {name: tuning_from(dict(choices)) for name, choices in options.tuning}
    generated = (*options.matmul, *tunings)
    if both := [name for name in generated if name in wishes]:
        raise InvalidInputError(f"'{both[0]}' cannot be both a library call and a matmul kernel")
    wishes.update((name, "matmul") for name in generated)
    products = {
        each.name: (home, each)
        for home in launching_computations(module)
        for each in home
        if isinstance(each.op, Contraction)
    }
    for name, emitter in wishes.items():
        if name not in products:
            hint = did_you_mean(name, products)
            raise InvalidInputError(f"the fusion pass finds no dot or convolution named '{name}'.{hint}")
        home, product = products[name]
        node = Graph(module.computations, home, with_cudnn(context.target, True))[product.id]
        if not (library_for(node) if emitter == "library" else arithmetic_for(node)):
            operands = " and ".join(str(each.shape) for each in home.operands(product))
            who = "cuBLASLt" if emitter == "library" else "the matmul emitter"
            why = ""
            if emitter == "library" and isinstance(product.op, ops.Convolution):
                who, why = "cuDNN", f": {graph_of(node)}"
            raise InvalidInputError(f"{who} cannot compute {product.describe()} of {operands}{why}")
        tuning = tunings.get(name) or product.marks.tuning
        # Only a tuning leaves a product in its chain, since the other two wishes have undone that.
        kind = "chain" if product.marks.emitter == "chain" else emitter
        marked = editor.update(product, marks=replace(product.marks, emitter=kind, tuning=tuning))
        editor.log(
            "force_emitter", Reason("you asked for a {emitter} kernel", emitter=kind), [product], [marked]
        )
    return editor.finish()


def release_products(grouping: Grouping, strict_math: bool) -> list[Group]:
    """Let the waiting products take part in fusion, and return them."""
    products = [group for group in grouping.in_order() if group.barrier is WAITING]
    for group in products:
        node, group.barrier = grouping.graph[group.number], None
        if strict_math and library_for(node) and node.instruction.marks.emitter != "matmul":
            reason = Reason(
                "'{name}' runs as a cuBLASLt call, whose epilogues round in their own way", name=node.name
            )
            remedy = "Turn strict math off, or ask for a matmul kernel."
            group.barrier = Refusal("library_call", reason, node.id, remedy=remedy)
        for each in (group, *grouping.users(group)):
            each.attempts.clear()
    return products


def through_reshapes(moves: Moves, products: list[Group]) -> Iterator[Move]:
    """Moves that save nothing themselves: take in a free reshape, where the kernel behind it is worth fusing.

    The caller makes each move before asking for the next.
    """
    grouping = moves.grouping
    for group in (each for each in products if not each.barrier):
        for view in (each for each in grouping.producers(group) if each.plan is FREE):
            behind = grouping.owner[view.inputs[0]]
            joint = behind.barrier or grouping.make(
                group.members | view.members | behind.members, group.outputs
            )
            pays = isinstance(joint, Group) and joint.predicted_us < group.predicted_us + behind.predicted_us
            if pays and isinstance(move := moves.copy_into(view, group), Move):
                yield move
                group = move.after[-1][0]
