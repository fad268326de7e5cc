"""Every emitter. To add one, give it a folder, and a line here that names its record."""

from pkgutil import resolve_name

from xlab.emitters.emitter import Emitter

#: The planner asks them in this order, so the specialists come before the loop, which takes almost anything.
_RECORDS = [
    "grouped:GROUPED",
    "chain:CHAIN",
    "library:LIBRARY",
    "matmul:MATMUL",
    "top_k:TOP_K",
    "radix_sort:RADIX_SORT",
    "sort:SORT",
    "scan:SCAN",
    "histogram:HISTOGRAM",
    "update:SCATTER",
    "update:UPDATE",
    "row:ROW",
    "column:COLUMN",
    "depthwise:DEPTHWISE",
    "loop:LOOP",
    "transpose:TRANSPOSE",
    "batch:BATCH",
    "memcpy:MEMCPY",
]
EMITTERS: list[Emitter] = [resolve_name(f"xlab.emitters.{each}") for each in _RECORDS]

_UNKNOWN = Emitter(name="unknown", help="")


def emitter_named(name: str) -> Emitter:
    """A kernel of XLA's, or an op with no kernel, gets a record that can do nothing."""
    return next((each for each in EMITTERS if each.name == name), _UNKNOWN)
