"""Every library. To add one, give it a file or a folder, and a line here that names its record."""

from pkgutil import resolve_name
from weakref import WeakKeyDictionary

from xlab.cost.graph import Node
from xlab.libraries.library import Library

_RECORDS = [
    "cublaslt:CUBLASLT",
    "cudnn:CUDNN",
    "routines.cufft:CUFFT",
    "routines.cublas:CUBLAS",
    "routines.cusolver:CUSOLVER",
    "routines.cusparse:CUSPARSE",
    "routines.host:LAPACK",
    "callbacks:PYTHON",
    "collectives:NCCL",
]
LIBRARIES: list[Library] = [resolve_name(f"xlab.libraries.{each}") for each in _RECORDS]
#: Fusion asks about each instruction again in every kernel that it tries.
_ACCEPTED_BY: WeakKeyDictionary[Node, Library | None] = WeakKeyDictionary()


def library_for(node: Node) -> Library | None:
    """The first that accepts the instruction."""
    try:
        return _ACCEPTED_BY[node]
    except KeyError:
        return _ACCEPTED_BY.setdefault(node, next((each for each in LIBRARIES if each.accepts(node)), None))


def library_named(name: str) -> Library:
    return {each.name: each for each in LIBRARIES}[name]
