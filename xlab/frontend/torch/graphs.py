"""FX graphs, from `torch.export` and `torch.compile`. They are traced like any function, a node at a time."""

from typing import Any

import torch
from torch.fx._pytree import tree_flatten_spec
from torch.utils import _pytree as pytree

from xlab.frontend.torch.places import FORWARD, Places, origin_of


class Graph(torch.fx.Interpreter):
    """Runs a graph, telling `places` where each node came from."""

    def __init__(self, module: torch.fx.GraphModule, places: Places, phase: str = FORWARD) -> None:
        super().__init__(module)
        self.extra_traceback, self._places, self._phase = False, places, phase

    def run_node(self, node: torch.fx.Node) -> Any:
        around, self._places.given = self._places.given, origin_of(node, self._phase)
        try:
            return super().run_node(node)
        finally:
            self._places.given = around

    def output(self, target: Any, args: Any, kwargs: Any) -> Any:
        """A plain list, as the graph's own code gives, and not FX's immutable one."""
        return list(args[0]) if isinstance(args[0], list) else args[0]

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        """A region under autocast or `no_grad` is a graph of its own."""
        found = super().get_attr(target, args, kwargs)
        return (
            Graph(found, self._places, self._phase).run if isinstance(found, torch.fx.GraphModule) else found
        )


def run_exported(module: Any, places: Places, *args: Any, **kwargs: Any) -> Any:
    """`module` is an ExportedProgram's."""
    flat = tree_flatten_spec((args, kwargs), module._in_spec)
    return pytree.tree_unflatten(
        Graph(module, places).run(*flat, enable_io_processing=False), module._out_spec
    )
