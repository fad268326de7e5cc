"""Finding races on shared memory between threads, the copy engine and `wgmma`, in whatever order they ran.

Each warp has a vector clock: the latest time of every other warp, and the latest phase of every mbarrier,
that it has heard of through a barrier or an mbarrier. Each 16-byte piece of shared memory has a history of
who last used it and when. A use is a race if its warp has not heard of the uses that it conflicts with.
Threads may share a piece and use different bytes of it. So among their own loads and stores, the one race
that is looked for is a store to a piece that another warp has loaded whole.
"""

from enum import IntEnum

import numpy as np

from xlab.cost.hardware import WARP
from xlab.gpu.builder import Builder, Scalar
from xlab.gpu.simulator.thread import Fault, get, put, read_fault, state_field, state_pointer
from xlab.hlo.sizes import ceil_div
from xlab.hlo.types import S32, S64
from xlab.record.plans import Launch
from xlab.record.tensor_maps import PIECE_BYTES

#: The length of a clock: the most warps and mbarriers that a cluster can have.
CLOCK_LENGTH = 256
#: The time of a background read that has not been waited for.
UNFINISHED = np.iinfo(np.int32).max

#: The rows of the history. The mbarrier on which a load counts, and the phase; the thread (from 1) whose
#: `copy_async` no mbarrier knows of yet; the thread (from 1) that stored, its time, and its fences till then.
#: After these come three rows for each warp: all warps' own uses, then their reads in the background, and
#: then their own loads of the whole piece.
LOADED_BY, LOADED_AT, COPIED_BY, STORED_BY, STORED_AT, STORED_FENCES, _USES = range(7)


class Access(IntEnum):
    LOAD = 0
    STORE = 1
    COPY = 2


class SimulatedFault(Exception):
    """What a kernel did wrong, as the rest of a sentence about the threads that did it."""


def history_shape(launch: Launch) -> tuple[int, int]:
    return _USES + 3 * launch.threads // WARP, ceil_div(launch.shared_bytes, PIECE_BYTES)


class History:
    """One block's. `pieces` are numbers of pieces, and `what` is the access in words."""

    def __init__(self, launch: Launch, first_warp: int, fences: np.ndarray) -> None:
        self.rows = np.zeros(history_shape(launch), np.int32)
        self._uses, self._background_reads, self._whole_loads = np.split(self.rows[_USES:], 3)
        self._first_warp, self._fences = first_warp, fences

    def check_loaded(self, pieces: np.ndarray, clock: np.ndarray, what: str) -> None:
        if (self.rows[LOADED_AT][pieces] > clock[self.rows[LOADED_BY][pieces]]).any():
            raise SimulatedFault(f"{what} without waiting on the mbarrier for the load that fills it")

    def check_unread(self, pieces: np.ndarray, clock: np.ndarray, what: str) -> None:
        if (warp := self._unheard(self._background_reads, pieces, clock)) is not None:
            raise SimulatedFault(
                f"{what} while a wgmma or a tensor store of warp {warp} may still be reading it: it is "
                "reused too early, or the reader did not wait for it"
            )

    def check_store(self, pieces: np.ndarray, clock: np.ndarray, what: str) -> None:
        self.check_unread(pieces, clock, what)
        if (warp := self._unheard(self._whole_loads, pieces, clock)) is not None:
            raise SimulatedFault(
                f"{what} while warp {warp} may still be reading it: a barrier or a wait is missing"
            )

    def start_load(self, pieces: np.ndarray, clock: np.ndarray, mbarrier: int, phase: int, what: str) -> None:
        self.check_unread(pieces, clock, what)
        if (warp := self._unheard(self._uses, pieces, clock)) is not None:
            raise SimulatedFault(
                f"{what} while warp {warp} may still be using it: it is reused too early, or that warp did "
                "not wait for it"
            )
        if (self.rows[LOADED_AT][pieces] > clock[self.rows[LOADED_BY][pieces]]).any():
            raise SimulatedFault(
                f"{what} while the last load may still be filling it: it is reused too early"
            )
        self.rows[STORED_BY][pieces] = 0
        self.note_load(pieces, mbarrier, phase)

    def note_load(self, pieces: np.ndarray, mbarrier: int, phase: int) -> None:
        self.rows[LOADED_BY][pieces], self.rows[LOADED_AT][pieces] = mbarrier, phase

    def start_read(self, pieces: np.ndarray, clock: np.ndarray, warp: int, what: str) -> None:
        self.check_loaded(pieces, clock, what)
        stored = pieces[self.rows[STORED_BY][pieces] > 0]
        if stored.size:
            threads = self.rows[STORED_BY][stored] - 1
            unfenced = self._fences[threads] <= self.rows[STORED_FENCES][stored]
            unheard = self.rows[STORED_AT][stored] > clock[self._first_warp + threads // WARP]
            for faulty, missing in ((unfenced, "fence of the async proxy"), (unheard, "barrier")):
                if faulty.any():
                    raise SimulatedFault(
                        f"{what} with no {missing} since thread {threads[faulty][0]} stored to it"
                    )
        self._background_reads[warp - self._first_warp][pieces] = UNFINISHED

    def finish_read(self, pieces: np.ndarray, warp: int, time: int) -> None:
        self._background_reads[warp - self._first_warp][pieces] = time

    def _unheard(self, times: np.ndarray, pieces: np.ndarray, clock: np.ndarray) -> int | None:
        late = times[:, pieces].max(axis=1) > clock[self._first_warp : self._first_warp + len(times)]
        return int(late.argmax()) if late.any() else None


def emit_watch(launch: Launch, b: Builder) -> None:
    """The same checks, in generated code, for a thread's own access.

    The function takes (state, buffer, thread, offset, elements, element bytes, access). It only stops the
    thread. `History` then finds the words for what went wrong.
    """
    state, buffer, *integers = b.function.args
    thread, offset, count, width, access = (Scalar(b, each, S32) for each in integers)
    here, start = (
        thread.like(b.llvm.ptrtoint(x, thread.ir.type))
        for x in (buffer, state_pointer(b.llvm, state, "shared"))
    )
    byte, size = here - start + offset * width, count * width
    history, clocks, fences = (state_pointer(b.llvm, state, x) for x in ("history", "clocks", "registers"))
    first_warp = get(b, state_field(b.llvm, state, "first_warp"), b.constant(0), S32)
    warps, pieces, warp = launch.threads // WARP, history_shape(launch)[1], thread // WARP
    background_reads, whole_loads = _USES + warps, _USES + 2 * warps

    def heard(of: Scalar) -> Scalar:
        return get(b, clocks, (first_warp + warp) * CLOCK_LENGTH + of, S32)

    def stop_if(raced: Scalar) -> None:
        with b.when(raced & read_fault(b, state).equals(Fault.NONE)):
            for name, value in (("fault", byte.match(Fault.RACE)), ("offset", piece), ("thread", thread)):
                b.llvm.store(value.resize(S64).ir, state_field(b.llvm, state, name))

    with b.loop(byte // PIECE_BYTES, ((byte + size - 1) // PIECE_BYTES + 1).at_most(pieces)) as piece:
        loaded_by, loaded_at = (get(b, history, piece + row * pieces, S32) for row in (LOADED_BY, LOADED_AT))
        stop_if(loaded_at > heard(loaded_by))
        now = heard(first_warp + warp)
        put(b, history, (warp + _USES) * pieces + piece, now)
        is_whole = (piece * PIECE_BYTES >= byte) & ((piece + 1) * PIECE_BYTES <= byte + size)
        with b.when(access.equals(Access.LOAD) & is_whole):
            put(b, history, (warp + whole_loads) * pieces + piece, now)
        with b.when(access.compare("!=", Access.LOAD)):
            with b.loop(b.constant(0), warps) as other:
                for reads in (background_reads, whole_loads):
                    stop_if(
                        get(b, history, (other + reads) * pieces + piece, S32) > heard(first_warp + other)
                    )
            storer = access.equals(Access.STORE).choose(thread + 1, 0)
            for row, value in (
                (STORED_BY, storer),
                (STORED_AT, now),
                (STORED_FENCES, get(b, fences, thread, S32)),
            ):
                put(b, history, piece + row * pieces, value)
