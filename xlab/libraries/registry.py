"""Every library. To add one, give it a file or a folder, and list its record here."""

from weakref import WeakKeyDictionary

from xlab.cost.graph import Node
from xlab.libraries import callbacks, collectives, cublaslt, cudnn
from xlab.libraries.library import Library
from xlab.libraries.routines import cublas, cufft, cusolver, cusparse, host

LIBRARIES = [
    cublaslt.CUBLASLT,
    cudnn.CUDNN,
    cufft.CUFFT,
    cublas.CUBLAS,
    cusolver.CUSOLVER,
    cusparse.CUSPARSE,
    host.LAPACK,
    callbacks.PYTHON,
    collectives.NCCL,
]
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
