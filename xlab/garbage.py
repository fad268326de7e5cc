"""Keeping Python's garbage collector out of the way of work that keeps most of what it allocates."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

#: So many objects take some 150 MB. Few compilations keep as many.
_ALLOCATIONS_PER_COLLECTION = 1_000_000


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """What is allocated meanwhile is looked at once, at the end, and what is older only if that is due."""
    usual, *older = gc.get_threshold()
    # Else the collector is off, or another compile is running.
    is_raised = gc.isenabled() and 0 < usual < _ALLOCATIONS_PER_COLLECTION
    if is_raised:
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION, *older)
    try:
        yield
    finally:
        if is_raised:
            if gc.get_count()[0] > usual * older[0]:
                # Else it would go through the generations one after the other, and be looked at in each.
                gc.collect(2 if _is_full_collection_next() else 1)
            gc.set_threshold(usual, *older)


def _is_full_collection_next() -> bool:
    """Python makes one after enough lesser ones, if the old objects have grown by a quarter.

    It does not say how many are old, but they take about half of the allocated blocks.
    """
    new, _, lesser = gc.get_count()
    return lesser >= gc.get_threshold()[2] and 0 < sys.getallocatedblocks() / 2 < 4 * new
