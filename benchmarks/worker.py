"""The process of one job: it imports, waits for its round, prepares, waits for its turn, and times."""

import sys
import traceback
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any


def serve(parent: Connection) -> None:
    job, small, per_kernel = parent.recv()
    has_turn = False

    def take_turn(large: bool = False) -> None:
        """Returns once the card is ours alone. `large` says that we have yet to take much of its memory."""
        nonlocal has_turn
        if not has_turn:
            parent.send(large)
            has_turn = parent.recv()

    try:
        if job.is_training:
            measure = _training(job.name, "inductor" if job.is_peer else "xlab", small)
        else:
            measure = _peers(job.name) if job.is_peer else _xlab_and_xla(job.name, small, per_kernel)
        parent.recv()
        result = measure(take_turn)
    except Exception as error:
        traceback.print_exception(error, limit=-3)
        result = {"failure": f"{type(error).__name__}: {error}"[:300]}
    parent.send(result)
    parent.poll(None)  # Freeing memory would disturb the next timing, so the parent chooses when we end.


def _peers(name: str) -> Callable[..., dict[str, Any]]:
    from benchmarks.peers import measure

    return partial(measure, name)


def _training(name: str, compiler: str, small: bool) -> Callable[..., dict[str, Any]]:
    from benchmarks.pytorch import measure

    return partial(measure, name, compiler, small)


def _xlab_and_xla(name: str, small: bool, per_kernel: bool) -> Callable[..., dict[str, Any]]:
    from benchmarks.side_by_side import measure

    def warm_up_and_measure(take_turn: Callable[..., None]) -> dict[str, Any]:
        # A small program goes first, so that starting XLA, LLVM and CUPTI is not counted as compile time.
        measure("bias_gelu", True, False, lambda large=False: None)
        return measure(name, small, per_kernel, take_turn)

    return warm_up_and_measure


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
