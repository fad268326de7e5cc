"""What a library is: one record, through which the planner, the simulator and the GPU all reach it.

A *config* says all about one call but its addresses. It is a frozen dataclass of plain values, which is saved
with the executable and is the key under which the prepared call is kept. A call's *arrays* are those that
its plan `reads`, in that order, and then each of the instruction's results.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlab.cost.graph import Node, Region
from xlab.hlo.tuning import Tuning
from xlab.record.executable import LibraryConfig
from xlab.record.plans import Plan

#: Puts the work on a stream, given the arrays' addresses, the workspace's, and the stream's handle. If it
#: runs while a CUDA graph is being captured, it may not allocate, wait or read device memory.
Call = Callable[[Sequence[int], int, int], None]


@dataclass(frozen=True, slots=True, kw_only=True)
class LibraryPlan(Plan):
    """`reads` are ids of the region's inputs, in the library's order. `scratch_bytes` is its workspace.

    `overwritable` is the id of an input that the library allows to be the result's own memory.
    """

    emitter: str = "library"
    library: str
    config: LibraryConfig
    reads: tuple[int, ...]
    overwritable: int | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Library:
    """name: as its maker spells it. Saved files hold it.
    config: the class of its configs.
    install: what to install if `prepare` cannot import its package.
    accepts: whether it can compute an instruction alone, on the graph's target. It gets no plain one.
    plan: its priced call for a region around such an instruction. Raises `Refused` if it cannot do the rest.
    reference: the call in NumPy, for the simulator. It gets the arrays and the workspace as bytes.
    prepare: makes a config's call on the current device, whose number it is given. Whatever cannot be
        captured happens here: handles, heuristics, a first call.
    tunings: what the autotuner tries.
    caveat: why a config's results on a GPU may differ from the reference's by more than rounding, if so.
    price_note: what a reader should know before trusting its predictions, if anything.
    is_captured: whether a config's call can go into a CUDA graph. If not, it is made anew in every run.
    is_collective: whether its calls involve other devices. Then `prepare` is given the device's
        `Communicator` in place of its number, and where there is none the host carries the arrays.
    """

    name: str
    config: type[LibraryConfig]
    install: str
    accepts: Callable[[Node], bool]
    plan: Callable[[Region, Node, Tuning], LibraryPlan]
    reference: Callable[[Any, Sequence[np.ndarray], np.ndarray], None]
    prepare: Callable[[Any, Any], Call]
    tunings: Sequence[Tuning] = ()
    caveat: Callable[[Any], str | None] = lambda config: None
    price_note: str | None = None
    is_captured: Callable[[Any], bool] = lambda config: True
    is_collective: bool = False
