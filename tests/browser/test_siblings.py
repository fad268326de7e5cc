"""A sweep's slider and a dump's menu of modules, which both drive every tab."""

import shutil

import jax
import pytest
from playwright.sync_api import expect

import xlab
from tests.browser.lab import exported, open_tab, settled
from tests.frontend.traces.recordings import unpack

pytestmark = pytest.mark.browser

SWEEP = (
    "xlab.sweep(jax.nn.softmax, lambda n: jax.ShapeDtypeStruct((65536, n), 'float32'), [1024, 4096, 2**18],"
    " options=xlab.Options(target='h100'))"
)


def drive_the_sweep(explorer):
    summary, value = explorer.locator(".xlab-summary"), explorer.get_by_label("Swept value")
    expect(explorer.locator(".xlab-head")).to_contain_text("The largest value that fits is 4,096")
    expect(explorer.locator(".xlab-plot .point")).to_have_count(9)
    expect(summary).to_contain_text("peak 536.9 MB")

    explorer.get_by_role("button", name="It no longer fits").click()
    expect(value).to_have_value("2")
    expect(explorer.locator("p.xlab-note")).to_contain_text("does not fit")

    open_tab(explorer, "Kernels")
    value.fill("1")
    expect(summary).to_contain_text("peak 2.1 GB")
    expect(settled(explorer).locator(".xlab-facts").first).to_contain_text("4,096")
    value.fill("0")
    expect(summary).to_contain_text("peak 536.9 MB")
    expect(explorer.locator(".xlab-problem")).to_have_count(0)


def test_the_slider_drives_the_explorer(notebook):
    drive_the_sweep(notebook.explorer(SWEEP))


def test_the_slider_drives_an_exported_page(page, tmp_path):
    drive_the_sweep(exported(page, tmp_path, eval(SWEEP, {"xlab": xlab, "jax": jax})))


def test_the_menu_switches_between_a_dumps_modules(notebook, tmp_path):
    for name in ("lstm", "layernorm_grad"):
        dump, trace = unpack(name, tmp_path)
        shutil.copytree(dump, tmp_path / "both", dirs_exist_ok=True)
    explorer = notebook.explorer(f"xlab.load_history({str(tmp_path / 'both')!r}, profile={str(trace)!r})")
    kernels = open_tab(explorer, "Kernels").locator(".xlab-side .xlab-item")
    expect(kernels.filter(has_text="fusion.19")).to_contain_text("µs")

    explorer.get_by_label("Module").select_option(label="module_1986.jit_lstm")
    expect(explorer.locator(".xlab-bar .xlab-title")).to_contain_text("jit_lstm")
    expect(kernels.filter(has_text="gemm_fusion_dot")).to_contain_text("MB")
    expect(explorer.locator(".xlab-notices")).to_contain_text("This module has no times")
    expect(open_tab(explorer, "Steps").locator(".xlab-problem")).to_have_count(0)


def test_an_exported_page_ranks_by_a_traces_times(page, tmp_path):
    dump, trace = unpack("layernorm_grad", tmp_path)
    explorer = open_tab(exported(page, tmp_path, xlab.load_history(dump, profile=trace)), "Kernels")
    expect(explorer.locator(".xlab-side [aria-current]")).to_contain_text("fusion.19")
    expect(explorer.locator(".xlab-facts").first).to_contain_text("on NVIDIA H100 80GB HBM3, 2026-12-29")
