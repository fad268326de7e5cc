"""Which kernels wait for the launch before them in their own code."""

import shutil
from dataclasses import replace

import jax
import pytest

import xlab
from tests.gpu.by_hand import assemble
from xlab.runtime.assembler import find_assembler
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


def test_only_the_matrix_of_a_product_with_a_vector_is_streamed():
    x, w = jax.ShapeDtypeStruct((1024,), "bfloat16"), jax.ShapeDtypeStruct((1024, 1024), "bfloat16")
    for product in (lambda x, w: x @ w, lambda x, w: w @ x):
        (kernel,) = xlab.explore(product, x, w).kernels
        assert "ld.global.cs" in kernel.ptx
    assert "ld.global.cs" not in column_sum(4096, "h100").ptx


@pytest.mark.ptxas
def test_the_assembler_keeps_its_cubins_and_passes_on_what_it_cannot_take(tmp_path, monkeypatch):
    monkeypatch.setenv("XLAB_CACHE_DIR", str(tmp_path))
    assembler, ptx = find_assembler(13) or find_assembler(12), column_sum(4096, "h100").ptx
    cubin = assembler.assemble(ptx, "sm_90")
    assert cubin.startswith(b"\x7fELF")
    assert replace(assembler, path="missing").assemble(ptx, "sm_90") == cubin
    assert assembler.assemble(ptx, "sm_999") is None
    assert find_assembler(99) is None
