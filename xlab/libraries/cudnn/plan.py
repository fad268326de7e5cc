"""Which convolutions cuDNN takes, and the plan of a call."""

from dataclasses import replace

from xlab.cost.graph import Node, Region
from xlab.cost.refusals import Refused
from xlab.hlo import ops
from xlab.hlo.editor import Reason
from xlab.hlo.tuning import Tuning
from xlab.libraries.cudnn.epilogue import with_epilogue
from xlab.libraries.cudnn.forms import as_graph
from xlab.libraries.cudnn.graph import ConvolutionGraph
from xlab.libraries.cudnn.prices import predict_us, product_sizes, work_of
from xlab.libraries.library import LibraryPlan
from xlab.record.decisions import Refusal

NAME = "cuDNN"
#: The first cards for which the library fuses any epilogue.
_CAPABILITY = 80


def accepts(node: Node) -> bool:
    """Where the library is not at hand, it takes only what the user gave it."""
    if not isinstance(node.op, ops.Convolution) or node.refusal:
        return False
    is_wanted = node.graph.target.has_cudnn or node.instruction.marks.emitter == "library"
    return is_wanted and isinstance(graph_of(node), ConvolutionGraph)


def graph_of(node: Node) -> ConvolutionGraph | str:
    """A convolution's call, or else what the library requires."""
    if node.graph.target.compute_capability < _CAPABILITY:
        return f"the card must be sm_{_CAPABILITY} or later"
    return as_graph(node.op, *(node.graph[id].leaves[0] for id in node.operands))


def plan_convolution(region: Region, hero: Node, tuning: Tuning) -> LibraryPlan:
    alone = graph_of(hero)
    assert isinstance(alone, ConvolutionGraph)
    operands, found = list(map(region.behind_reshapes, hero.operands)), with_epilogue(alone, region, hero)
    if found is None or not region.ids.isdisjoint(operands):
        reason = Reason(
            "'{name}' is a call to NVIDIA's cuDNN, which cannot take on this work too", name=hero.name
        )
        remedy = (
            "After a convolution, the library takes a chain of adds, multiplies, ReLUs and ReLU gradients "
            "whose other operands lie in memory."
        )
        raise Refused(Refusal("library_call", reason, hero.id, remedy=remedy))
    graph, reads = replace(found[0], algorithm=tuning.algorithm or 0), (*operands, *found[1])
    work = work_of(graph)
    return LibraryPlan(
        library=NAME,
        space=tuple(zip("mnk", product_sizes(graph), strict=True)),
        launches=(),
        work=work,
        predicted_us=predict_us(graph, region.target),
        heroes=(hero.id,),
        tuning=tuning.choices,
        scratch_bytes=graph.workspace_bytes,
        config=graph,
        reads=reads,
    )
