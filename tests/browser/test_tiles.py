import pytest
from playwright.sync_api import expect

from tests.browser.lab import exported, open_tab, settled
from tests.passes.products import product

pytestmark = pytest.mark.browser


def test_the_page_steps_through_the_tile_passes_and_draws_them(page, tmp_path):
    compilation = product(4096, 4096, tuning={"d": {"tile": "128x256x64", "stages": 4}})
    explorer = open_tab(open_tab(exported(page, tmp_path, compilation), "Kernels"), "Tile passes")
    view = explorer.locator(".xlab-tiles")
    expect(view.locator(".xlab-wish")).to_have_count(0)
    view.get_by_role("button", name="split-k").click()
    page.keyboard.press("ArrowDown")
    expect(view.locator(".xlab-plus").filter(has_text="for step in range(16):")).to_have_count(1)
    expect(open_tab(explorer, "Threads")).to_contain_text("No tile has a layout yet")

    for tab in ("About", "Timeline", "Shared memory", "Threads"):
        open_tab(explorer, tab)
        for row in view.locator(".xlab-side .xlab-item").all():
            row.click()
            expect(settled(explorer).locator(".xlab-problem")).to_have_count(0)

    view.locator(".xlab-whole").click(position={"x": 2, "y": 22})
    view.locator(".xlab-element").nth(9 * 32 + 5).hover()
    expect(view.locator(".xlab-readout")).to_contain_text("Thread 38 (warp 1, lane 6) holds [m=25, n=5]")
    expect(open_tab(explorer, "Shared memory")).to_contain_text("8-way bank conflict")
    expect(open_tab(explorer, "Timeline")).to_contain_text("A schematic")
    view.locator(".xlab-span.xlab-is-product").nth(1).hover()
    expect(view.locator(".xlab-span.xlab-is-load:not(.xlab-faded)")).to_have_text(["1", "1"])
    expect(open_tab(explorer, "Tile IR").locator(".xlab-code")).to_contain_text('role("producer"')


def test_a_step_shows_itself_and_its_kernel_takes_another_tile(notebook):
    arguments = '*[jax.ShapeDtypeStruct((1024, 1024), "bfloat16")] * 2'
    source = f"c = xlab.explore(jax.numpy.dot, {arguments})\nc = c.what_if(matmul=c.kernels)\n"
    explorer = notebook.explorer(source + "c.kernels[0].steps[1]")
    expect(explorer.locator(".xlab-tiles [aria-current]")).to_have_text("tile")
    expect(explorer.locator(".xlab-plus").first).to_be_visible()

    explorer = open_tab(open_tab(notebook.explorer("c"), "Kernels"), "Tile passes")
    explorer.get_by_label("Tile, m × n × k").fill("256x256x64")
    explorer.get_by_role("button", name="Compile again").click()
    expect(explorer.locator(".xlab-problem")).to_contain_text("sums do not fit")
    explorer.get_by_label("Tile, m × n × k").fill("64x64x64")
    explorer.get_by_label("Stages").fill("2")
    explorer.get_by_label("Stages").press("Enter")
    expect(explorer.locator("code.xlab-python")).to_contain_text("{'tile': '64x64x64', 'stages': 2}")
    expect(explorer.locator(".xlab-changes").first).to_contain_text("predicted")
    expect(open_tab(explorer, "Kernels").locator(".xlab-tile-text")).to_contain_text("(m=64, k=64), stages=2")
