"""Keeping Python's garbage collector out of the way of work that keeps most of what it allocates."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

#: So many objects take some 150 MB. Few compilations keep as many.
_ALLOCATIONS_PER_COLLECTION = 1_000_000


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """What is allocated meanwhile is looked at once, at the end, and what is older not at all."""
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
                gc.collect(1)  # Else it would go through both young generations, one after the other.
            gc.set_threshold(usual, *older)
