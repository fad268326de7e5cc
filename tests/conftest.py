"""Settings for the whole suite. Shared cases and comparisons are in `tests.corpus`."""

import gc
import os
import shutil

import pytest

from xlab.runtime.card import why_no_gpu

# JAX is only the front end and an oracle here. On a GPU it would reserve most of the card's memory.
os.environ.setdefault("JAX_PLATFORMS", "cpu")

# No test, and no process that one starts, touches the user's cache. Those that want one name their own.
os.environ["XLAB_CACHE_DIR"] = ""

pytest.register_assert_rewrite("tests.corpus")

#: These folders have the longest pieces of work. Started first, they leave no worker idle at the end.
SLOWEST = ("browser", "notebooks", "docs", "emitters", "tiles", "gpu")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the tests import stays to the end, so the garbage collector need never walk it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(200_000)
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """In parallel, a file's tests stay together for their fixtures, and the browser's for their server."""
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: item.path.parent.name not in SLOWEST)
        for item in items:
            group = "browser" if item.get_closest_marker("browser") else item.nodeid.partition("::")[0]
            item.add_marker(pytest.mark.xdist_group(group))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip("there is no GPU")
    if item.get_closest_marker("ptxas") and not shutil.which("ptxas"):
        pytest.skip("ptxas is not installed")
