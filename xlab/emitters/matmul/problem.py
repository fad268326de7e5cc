"""A matrix product reduced to the few numbers that decide its schedule.

`search.py` lists the schedules that a product could take, and `model.py` prices each. Both are functions of a
`Problem` alone, so the layers of a model share one search, and no tile program is built to price one.
"""

import math
from dataclasses import dataclass

from xlab.analysis.products import Arithmetic
from xlab.analysis.ragged import RaggedAxis
from xlab.hlo.sizes import ceil_div
from xlab.record.plans import Work

#: The runs that a box of the copy engine must stay within, along its lines and along memory. 0 is no limit.
Runs = tuple[int, int]
#: With no more results than this, split-K waits for the latency of its loads, and not for their bytes.
FEW_RESULTS = 1 << 14


@dataclass(frozen=True, slots=True)
class OperandCost:
    """What each element of an operand's tile costs. One that is `direct` needs no arithmetic.

    Its largest input has elements of `size` bytes, and runs along K if `along_k`. A thread takes `vector`
    elements at once, in accesses of `access` elements. If the copy engine can fetch that input, it has
    `runs`.
    """

    direct: bool
    vector: int
    access: int
    size: int
    along_k: bool
    bytes_fetched: float
    arithmetic_slots: float
    loading_slots: float
    runs: Runs | None

    @property
    def in_windows(self) -> bool:
        """Whether its K is several runs, as the taps of a convolution's window are."""
        return bool(self.runs and self.runs[self.along_k])

    def run_bytes(self, side: int, depth: int) -> int:
        """How much of a tile lies in one piece of memory, at most."""
        return (depth if self.along_k else side) * self.size


@dataclass(frozen=True, slots=True)
class ResultCost:
    """The product has elements of `size` bytes, and the outputs of `output_sizes`.

    The epilogue reads `bytes_read` for each of them. If the copy engine can store every output, they have
    `runs`, and it can also fetch some of what is read: side inputs, with elements of `side_sizes`.
    """

    size: int
    output_sizes: tuple[int, ...]
    vector: int
    bytes_read: float
    runs: Runs | None
    side_sizes: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Problem:
    """[batch, m, k] × [batch, k, n]. `work` is each array moved once, and the epilogue.

    If m or k is `ragged`, the batch is of groups, and that size is only their average.
    """

    batch: int
    m: int
    n: int
    k: int
    arithmetic: Arithmetic
    operands: tuple[OperandCost, OperandCost]
    result: ResultCost
    work: Work
    ragged: RaggedAxis | None = None

    @property
    def results(self) -> int:
        return self.batch * self.m * self.n

    def size(self, axis: str) -> int:
        return self.m if axis == "m" else self.n

    @property
    def has_few_results(self) -> bool:
        return self.results <= FEW_RESULTS

    def vectors(self, split_k: int) -> tuple[int, int, int]:
        """Of the operands and the result. Few results are finished one to a thread, for more threads."""
        result = 1 if split_k > 1 and self.has_few_results else self.result.vector
        return self.operands[0].vector, self.operands[1].vector, result

    def tiles(self, m: int, n: int) -> int:
        """How many tiles of this size cover the result."""
        down = self.batch * ceil_div(self.m, m)
        if self.ragged == "m":
            # A group's last tile is half empty, on average. One standard deviation is added, since a few
            # tiles more than expected may take a whole wave.
            usual = self.batch * (self.m / m + 0.5) + math.sqrt(self.batch) / 2
            down = self.batch if 2 * self.m <= m else round(usual)
        return down * ceil_div(self.n, n)
