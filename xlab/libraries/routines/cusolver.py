"""Factorizations through cuSOLVER. Where it has no batched call, a batch is a call for each matrix.

Cholesky goes into a CUDA graph. The others may ask the host how to go on, so they run between graphs.
"""

from collections.abc import Callable, Sequence
from typing import Any

from xlab.hlo.definitions.linear_algebra import SMALL_MATRIX
from xlab.libraries.library import Call
from xlab.libraries.routines.device import (
    launch,
    list_addresses,
    members,
    session,
    typed,
    warmed_up,
    workspace,
)
from xlab.libraries.routines.record import NVMATH, Implementation, RoutineConfig, library_of_routines

#: cublasFillMode_t, cublasSideMode_t and cusolverEigMode_t.
_LOWER, _LEFT, _WITH_VECTORS = 0, 0, 1
#: The start of the workspace is kept for a status that nobody reads.
_STATUS_BYTES = 256


class _Function:
    """One of cuSOLVER's functions, with the workspace that it asks for."""

    def __init__(self, call: RoutineConfig, device: int, name: str, *query: Any) -> None:
        self._solver, self._handle = session("cusolverDn", device)
        self._call, self._function = call, typed(self._solver, call, name)
        count = typed(self._solver, call, f"{name}_buffer_size")(self._handle, *query)
        memory = workspace(device, _STATUS_BYTES + count * call.operands[0].element_type.bytes)
        #: Its address and its length in elements.
        self.work = memory + _STATUS_BYTES, count
        #: For a status that only reports a bad argument.
        self.unread = memory

    def for_each(self, arguments: Callable[..., Sequence[Any]]) -> Call:
        """`arguments` takes the addresses of one member's operands and results."""
        return self._on(lambda arrays: members(self._call, arrays), arguments)

    def for_all(self, arguments: Callable[..., Sequence[Any]]) -> Call:
        return self._on(lambda arrays: [arrays], lambda *arrays: (*arguments(*arrays), self._call.batch))

    def _on(
        self, split: Callable[..., Sequence[Sequence[int]]], arguments: Callable[..., Sequence[Any]]
    ) -> Call:
        def run(arrays: Sequence[int], _: int, stream: int) -> None:
            self._solver.set_stream(self._handle, stream)
            for addresses in split(arrays):
                self._function(self._handle, *arguments(*addresses))

        return run


def _cholesky(call: RoutineConfig, device: int) -> Call:
    n = call.operands[0].sizes[-1]
    if call.batch == 1:
        f = _Function(call, device, "potrf", _LOWER, n, 0, n)
        return warmed_up(f.for_each(lambda _, a, info: (_LOWER, n, a, n, *f.work, info)), call)
    (solver, handle), memory = session("cusolverDn", device), workspace(device, 8 * call.batch)

    def run(arrays: Sequence[int], _: int, stream: int) -> None:
        solver.set_stream(handle, stream)
        matrices = list_addresses(memory, arrays[1], call.operands[0], stream)
        typed(solver, call, "potrf_batched")(handle, _LOWER, n, matrices, n, arrays[2], call.batch)

    return warmed_up(run, call)


def _lu(call: RoutineConfig, device: int) -> Call:
    _, n, m = call.operands[0].sizes
    f = _Function(call, device, "getrf", m, n, 0, m)
    return f.for_each(lambda _, a, pivots, info: (m, n, a, m, f.work[0], pivots, info))


def _permutation(call: RoutineConfig, device: int) -> Call:
    pivots, rows = call.operands

    def run(arrays: Sequence[int], _: int, stream: int) -> None:
        launch("permutation", rows.elements, [*arrays, pivots.sizes[1], rows.sizes[1]], stream)

    return warmed_up(run, call)


def _qr(call: RoutineConfig, device: int) -> Call:
    _, n, m = call.operands[0].sizes
    f = _Function(call, device, "geqrf", m, n, 0, m)
    return f.for_each(lambda _, a, taus: (m, n, a, m, taus, *f.work, f.unread))


def _multiply_reflectors(call: RoutineConfig, device: int) -> Call:
    (_, n, m), (_, k) = (each.sizes for each in call.operands)
    f = _Function(call, device, "orgqr", m, n, k, 0, m, 0)
    return f.for_each(lambda _, taus, q: (m, n, k, q, m, taus, *f.work, f.unread))


def _apply_reflectors(call: RoutineConfig, device: int) -> Call:
    (_, k), (_, n, m) = (each.sizes for each in call.operands[1:])
    # cublasOperation_t is 0 for the matrix itself, 1 for its transpose and 2 for its adjoint.
    how = ("adjoint" in call.flags) * (2 if call.operands[0].element_type.kind == "complex" else 1)
    f = _Function(call, device, "ormqr", _LEFT, how, m, n, k, 0, m, 0, 0, m)
    return f.for_each(lambda a, taus, _, c: (_LEFT, how, m, n, k, a, m, taus, c, m, *f.work, f.unread))


def _symmetric_eigenvectors(call: RoutineConfig, device: int) -> Call:
    n = call.operands[0].sizes[-1]
    form = _WITH_VECTORS, _LOWER, n
    if call.batch == 1 or n > SMALL_MATRIX:
        f = _Function(call, device, "syevd", *form, 0, n, 0)
        return f.for_each(lambda _, a, values, info: (*form, a, n, values, *f.work, info))
    settings = session("cusolverDn", device)[0].create_syevj_info()
    f = _Function(call, device, "syevj_batched", *form, 0, n, 0, settings, call.batch)
    return f.for_all(lambda _, a, values, info: (*form, a, n, values, *f.work, info, settings))


def _singular_values(call: RoutineConfig, device: int) -> Call:
    """By Jacobi's method, which unlike cuSOLVER's other takes wide matrices too."""
    _, n, m = call.operands[0].sizes
    settings = session("cusolverDn", device)[0].create_gesvdj_info()
    job, is_full = int("vectors" in call.flags), call.name == "gesvd_full"
    form: tuple[int, ...]
    if call.batch > 1 and is_full and max(m, n) <= SMALL_MATRIX:
        form = job, m, n
        f = _Function(call, device, "gesvdj_batched", *form, 0, m, 0, 0, m, 0, n, settings, call.batch)
        run = f.for_all
    else:
        form = job, int(not is_full), m, n
        f = _Function(call, device, "gesvdj", *form, 0, m, 0, 0, m, 0, n, settings)
        run = f.for_each
    return run(lambda _, values, u, v, info, a: (*form, a, m, values, u, m, v, n, *f.work, info, settings))


CUSOLVER = library_of_routines(
    "cuSOLVER",
    NVMATH,
    {
        "potrf": Implementation(_cholesky, in_place=((0, 0),)),
        "permutation": Implementation(_permutation),
        "getrf": Implementation(_lu, in_place=((0, 0),), is_captured=False),
        "geqrf": Implementation(_qr, in_place=((0, 0),), is_captured=False),
        "orgqr": Implementation(_multiply_reflectors, in_place=((0, 0),), is_captured=False),
        "ormqr": Implementation(_apply_reflectors, in_place=((0, 2),), is_captured=False),
        "syevd": Implementation(_symmetric_eigenvectors, in_place=((0, 0),), is_captured=False),
        "gesvd": Implementation(_singular_values, in_place=((4, 0),), is_captured=False),
        "gesvd_full": Implementation(_singular_values, in_place=((4, 0),), is_captured=False),
    },
)
