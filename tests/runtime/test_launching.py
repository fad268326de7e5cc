"""Which kernels wait for the launch before them in their own code."""

import shutil

import jax
import pytest

import xlab
from tests.gpu.by_hand import assemble
from xlab.runtime.launching import listing_of


def column_sum(rows, target):
    x = jax.ShapeDtypeStruct((rows, 1024), "float32")
    (kernel,) = xlab.explore(lambda x: x.sum(0), x, options=xlab.Options(target=target)).kernels
    return kernel


def test_each_launch_of_a_short_kernel_waits_before_it_loads():
    listing = listing_of(column_sum(4096, "h100"), 90)
    entries = listing.ptx.split(".entry")[1:]
    assert listing.waits and len(entries) == 2
    assert all(each.index("griddepcontrol.wait") < each.index("ld.") for each in entries)
    if shutil.which("ptxas"):
        assemble(listing.ptx)


@pytest.mark.parametrize(("rows", "target", "capability"), [(1 << 20, "h100", 90), (4096, "a100", 80)])
def test_a_long_kernel_or_an_older_card_is_left_alone(rows, target, capability):
    kernel = column_sum(rows, target)
    assert listing_of(kernel, capability) == (kernel.ptx, False)
