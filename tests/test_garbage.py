import gc
import sys

import pytest

from xlab.garbage import collecting_seldom


@pytest.fixture
def generations():
    """The generation of each collection, under Python's usual thresholds."""
    found, before = [], gc.get_threshold()

    def note(phase, info):
        if phase == "start":
            found.append(info["generation"])

    gc.set_threshold(700, 10, 10)
    gc.callbacks.append(note)
    yield found
    gc.callbacks.remove(note)
    gc.set_threshold(*before)


@pytest.mark.parametrize(
    ("lesser", "blocks", "generation"),
    [(10, 100_000, 2), (0, 100_000, 1), (10, 10_000_000, 1)],
    ids=["due", "too soon after the last", "too little growth"],
)
def test_new_objects_are_looked_at_once_and_old_ones_only_when_that_is_due(
    generations, monkeypatch, lesser, blocks, generation
):
    monkeypatch.setattr(sys, "getallocatedblocks", lambda: blocks)
    gc.collect()
    for _ in range(lesser):
        gc.collect(1)
    generations.clear()
    with collecting_seldom():
        kept = [[] for _ in range(20_000)]
    assert generations == [generation]
    del kept
