"""What `torch.compile` hands a back end, as modules.

AOTAutograd makes one graph of the forward and backward passes, and cuts it in two where least must be kept in
between. Either half may have symbolic sizes, so it is lowered when it is called, once for each set of sizes.
"""

import operator
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule, Node

from xlab.frontend.torch.graphs import Graph
from xlab.frontend.torch.places import BACKWARD, FORWARD
from xlab.frontend.torch.settings import portable_ops
from xlab.frontend.torch.tracing import trace_function
from xlab.hlo.module import Module

aten = torch.ops.aten

#: Makes a module into a function of the arguments that it was traced on.
Compiler = Callable[[Module], Callable[..., Any]]

#: The cut takes these for kernels of their own, whose operands must be kept, unless it sees their arithmetic.
_RECOMPUTABLE = (
    *("_log_softmax", "_log_softmax_backward_data", "_softmax", "_softmax_backward_data"),
    *("gelu_backward", "sigmoid_backward", "silu", "silu_backward", "tanh_backward", "threshold_backward"),
    *("detach", "native_dropout_backward", "nll_loss_backward", "nll_loss_forward"),
    "native_batch_norm_backward",
)


def _split(x: torch.Tensor, sizes: Sequence[int], dim: int = 0) -> list[torch.Tensor]:
    return [aten.slice(x, dim, start, end) for start, end in pairwise(accumulate(sizes, initial=0))]


#: Views that the cut does not know for views. It would keep the pieces of an array, and each would be a copy.
_PLAIN_VIEWS = {
    aten.split_with_sizes.default: _split,
    aten.unbind.int: lambda x, dim=0: [x.select(dim, each) for each in range(x.shape[dim])],
    **get_decompositions([aten.split.Tensor, aten.transpose.int]),
}


def compile_graph(graph: GraphModule, examples: Sequence[Any], compiler: Compiler) -> Any:
    backend = aot_autograd(
        fw_compiler=partial(_specializing, compiler, "forward", FORWARD),
        bw_compiler=partial(_specializing, compiler, "backward", BACKWARD),
        decompositions=get_decompositions([getattr(aten, name) for name in _RECOMPUTABLE]) | _PLAIN_VIEWS,
        partition_fn=_cut,
        keep_inference_input_mutations=True,
    )
    # A view that was kept for the backward pass would be a copy, since every result has its own memory.
    with portable_ops(), config.patch(recompute_views=True, graphsafe_rng_functionalization=False):
        return backend(graph, examples)


def _cut(joint: GraphModule, *args: Any, **kwargs: Any) -> tuple[GraphModule, GraphModule]:
    """Max pooling's gradient never reads its indices here, so it gets a stand-in that need not be kept."""
    for op in (aten.max_pool2d_with_indices_backward, aten.max_pool3d_with_indices_backward):
        for node in joint.graph.find_nodes(op="call_function", target=op.default):
            with joint.graph.inserting_before(node):
                stand_in = joint.graph.call_function(
                    aten._to_copy.default, node.args[:1], {"dtype": torch.int64}
                )
            stand_in.meta = node.meta | {"val": node.args[-1].meta["val"]}
            node.update_arg(len(node.args) - 1, stand_in)
    forward, backward = min_cut_rematerialization_partition(joint, *args, **kwargs)
    seen = [
        forward.graph.output_node().args[0][: kwargs["num_fwd_outputs"]],
        backward.graph.output_node().args[0],
    ]
    if _may_change_strides(joint, [each for results in seen for each in results]):
        for half, results in zip((forward, backward), seen, strict=True):
            _convolve_channels_last(half, len(results))
    return forward, backward


def _may_change_strides(joint: GraphModule, seen: Sequence[Any]) -> bool:
    """Whether it convolves, no op depends on strides, and a copy can restore each result that is seen."""
    names = [str(node.target) for node in joint.graph.nodes]
    arrays = [each for each in seen if _rank(each) > 1]
    return (
        str(aten.convolution.default) in names
        and not any(re.search(r"strided|view_as_|view\.dtype|cond|while", each) for each in names)
        and len({_base(each) for each in arrays if _base(each).op != "placeholder"}) == len(arrays)
        and all(each.meta["val"].is_contiguous() for each in arrays)
    )


def _convolve_channels_last(half: GraphModule, seen: int) -> None:
    """The first `seen` results are made contiguous again. Only the backward pass reads the others."""
    graph = half.graph

    def laid_out(x: Node, format: torch.memory_format, user: Node) -> Node:
        with graph.inserting_before(user):
            copy = graph.call_function(aten.clone.default, (x,), {"memory_format": format})
        copy.meta = dict(x.meta)
        return copy

    for node in list(graph.nodes):
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
        elif (
            node.target in (aten.convolution.default, aten.convolution_backward.default)
            and _rank(node.args[0]) == 4
        ):
            node.update_arg(0, laid_out(node.args[0], torch.channels_last, node))
    results = list((output := graph.output_node()).args[0])
    results[:seen] = [
        laid_out(x, torch.contiguous_format, output) if _rank(x) > 1 else x for x in results[:seen]
    ]
    output.update_arg(0, results)
    half.recompile()


def _rank(argument: Any) -> int:
    return getattr(argument.meta.get("val"), "ndim", 0) if isinstance(argument, Node) else 0


def _specializing(compiler: Compiler, name: str, phase: str, whole: GraphModule, _: Any) -> Any:
    graph, finish = _without_aliases(whole)
    examples = [node.meta.get("val") for node in graph.graph.find_nodes(op="placeholder")]
    symbolic = [n for n, x in enumerate(examples) if not torch.is_tensor(x) or x._has_symbolic_sizes_strides]
    stores = graph.graph.find_nodes(op="call_function", target=aten.copy_.default)
    computes = bool(stores or graph.graph.output_node().all_input_nodes)
    compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def run(arguments: list[Any]) -> Any:
        key = tuple(getattr(arguments[number], "shape", arguments[number]) for number in symbolic)
        # The graph has autocast's casts already, and its own gradients.
        with torch.no_grad(), torch._C._DisableAutocast():
            if computes and key not in compiled:
                module = trace_function(name, lambda places: Graph(graph, places, phase).run, arguments, {})
                unaliased = replace(module.flatten, is_unaliased=True)  # type: ignore[type-var]
                compiled[key] = compiler(replace(module, flatten=unaliased))
            results = finish(*arguments, *(compiled[key](*arguments) if computes else ()))
        arguments.clear()
        return results

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _without_aliases(whole: GraphModule) -> tuple[GraphModule, Callable[..., Any]]:
    """A graph's results may be its arguments, or views of each other. A module's have their own memory.

    So this gives the graph without such results, and a function that makes all of them from the arguments
    and the remaining results.
    """
    output = whole.graph.output_node()
    users = Counter(map(_base, output.all_input_nodes))
    after, computed = torch.fx.Graph(), []
    copies = {node: after.placeholder(node.name) for node in whole.graph.find_nodes(op="placeholder")}
    last = after.output(None)

    def copy(node: Node) -> Node:
        if node not in copies:
            base = _base(node)
            is_alias = base is not node and (base.op == "placeholder" or users[base] > 1)
            if is_alias or isinstance(node.meta.get("val"), torch.SymInt):
                for each in node.all_input_nodes:
                    copy(each)
                with after.inserting_before(last):
                    copies[node] = after.node_copy(node, copies.__getitem__)
            else:
                computed.append(node)
                with after.inserting_before(next(x for x in after.nodes if x.op != "placeholder")):
                    copies[node] = after.placeholder(node.name)
        return copies[node]

    last.args = torch.fx.map_arg(output.args, copy)
    before, same = torch.fx.Graph(), dict[Node, Node]()
    before.graph_copy(whole.graph, same)
    before.output([same[node] for node in computed])
    return GraphModule(whole, before), GraphModule(whole, after).forward


def _base(node: Node) -> Node:
    """What it is a view of, or else itself."""
    viewing = node.args[0] if node.target is operator.getitem else node
    return _base(viewing.args[0]) if getattr(viewing.target, "is_view", False) else node
