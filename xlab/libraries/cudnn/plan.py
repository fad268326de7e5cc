"""Which convolutions cuDNN takes, and what it is predicted to need for them."""

import math
from dataclasses import replace

from xlab.cost.graph import Node, Region
from xlab.cost.model import predict_library_us
from xlab.cost.refusals import Refused
from xlab.cost.targets import Target
from xlab.hlo import ops
from xlab.hlo.editor import Reason
from xlab.hlo.tuning import Tuning
from xlab.libraries.cudnn.epilogue import with_epilogue
from xlab.libraries.cudnn.forms import as_graph
from xlab.libraries.cudnn.graph import ConvolutionGraph
from xlab.libraries.library import LibraryPlan
from xlab.record.decisions import Refusal
from xlab.record.plans import Work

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


def product_sizes(graph: ConvolutionGraph) -> tuple[int, int, int]:
    """Rows, columns and terms of the implicit product. Holes in a dilated image are not multiplied."""
    positions, window = math.prod(graph.features[:-1]), graph.taps
    return {
        "forward": (positions, graph.filters, window * graph.channels),
        "image gradient": (positions, graph.channels, window * graph.filters),
        "weight gradient": (graph.filters, window * graph.channels, positions),
    }[graph.direction]


def work_of(graph: ConvolutionGraph) -> Work:
    first, second, result = map(math.prod, graph.sizes)
    read = (first + second) * graph.element_type.bytes + sum(
        math.prod(graph.sizes_read_by(x)) * x.element_type.bytes for x in graph.epilogue if x.element_type
    )
    return Work(read, result * graph.element_type.bytes, matrix_flops=2.0 * math.prod(product_sizes(graph)))


def predict_us(graph: ConvolutionGraph, target: Target) -> float:
    rate = 0.7 * target.matrix_flops_per_us * 2 / graph.element_type.bytes
    return predict_library_us(work_of(graph), rate, target, bool(graph.workspace_bytes))
