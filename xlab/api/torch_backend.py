"""`torch.compile(model, backend="xlab")`, which PyTorch finds by the entry point in `pyproject.toml`."""

from collections.abc import Mapping, Sequence
from typing import Any

from xlab.api.compilation import Compilation
from xlab.api.compiling import compile
from xlab.errors import InvalidInputError
from xlab.hlo.module import Module
from xlab.options import Options

_KEPT: list[Compilation] = []


def torch_compilations(*, clear: bool = False) -> list[Compilation]:
    """What `torch.compile(..., backend="xlab")` has compiled so far, oldest first.

    There is one for each graph, pass and set of sizes. `clear` forgets them afterwards.
    """
    kept = list(_KEPT)
    if clear:
        _KEPT.clear()
    return kept


def backend(
    graph: Any, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """`options` are those of `xlab.Options`."""
    from xlab.frontend.torch.partitioning import compile_graph

    if mode is not None:
        raise InvalidInputError(
            f"mode={mode!r} is Inductor's. xlab takes options={{...}}, as xlab.Options does"
        )
    settings = Options(**options or {})

    def compile_and_keep(module: Module) -> Compilation:
        _KEPT.append(compilation := compile(module, settings))
        return compilation

    return compile_graph(graph, examples, compile_and_keep)
