"""The Mesh view, in a notebook and in an exported page."""

import pytest
from playwright.sync_api import expect

from tests.browser.lab import exported, open_tab, settled
from tests.frontend.dumps.samples import opened

pytestmark = pytest.mark.browser

SHARDED = """
from benchmarks.programs.sharded import accidental_gather

function, arguments = accidental_gather(128)
sharded = xlab.explore(function, *arguments)
sharded
"""


def test_a_sharding_and_the_mesh_can_be_changed(notebook):
    explorer = notebook.explorer(SHARDED)
    explorer.locator(".xlab-costliest").get_by_role("button", name="all-to-all").click()
    expect(explorer.locator(".xlab-cause")).to_contain_text("that reshape cannot keep dimension 2 split")
    expect(explorer.locator(".xlab-cause .xlab-python")).to_contain_text("jnp.tanh(x).reshape")
    expect(explorer.locator(".xlab-transfer")).to_have_count(3)
    open_tab(explorer, "Arguments and results").get_by_role("button", name="x", exact=True).click()
    explorer.get_by_label("Dimension 0").select_option(label="model")
    expect(explorer.locator(".xlab-transfer")).to_have_count(2)
    expect(explorer.locator(".xlab-head")).to_contain_text("collectives 3 → 2")

    def resize(size):
        settled(explorer).get_by_label("Size of model").fill(size)
        explorer.get_by_label("Size of model").press("Enter")

    resize("1000000")
    expect(explorer.locator(".xlab-problem")).to_contain_text("the limit is")
    expect(explorer.get_by_label("Size of model")).to_have_value("8")
    resize("512")
    expect(explorer.locator(".xlab-on-mesh")).to_contain_text("512 pieces of f32[16,3,2048]")
    code = """sharded.what_if(shardings={'x': "P('model', None, None)"}, mesh={'model': 512})"""
    expect(open_tab(explorer, "What-if").locator(".xlab-head .xlab-python")).to_have_text(code)


def test_one_click_gives_the_line_and_the_op_that_forced_a_collective(page, tmp_path):
    explorer = exported(page, tmp_path, opened("accidental_gather"))
    rows, cause = explorer.locator("tr.xlab-costed"), explorer.locator(".xlab-cause")
    explorer.locator(".xlab-costliest").get_by_role("button", name="all-to-all").click()
    expect(cause).to_contain_text("the reshape at sharded.py:")
    rows.last.click()
    expect(cause).to_contain_text("sort at sharded.py:")
    rows.first.click()
    expect(cause).to_contain_text("the reshape at sharded.py:")
    expect(explorer.locator(".xlab-transfer").first).to_have_attribute("aria-pressed", "true")
    cause.locator(".xlab-piece").nth(3).hover()
    expect(cause.locator(".xlab-held")).to_have_count(2)
    cause.get_by_role("button", name="Show in the graph").click()
    expect(explorer.locator(".xlab-collective.xlab-selected")).to_have_count(1)
    expect(explorer.locator(".xlab-details .xlab-pieces svg")).to_have_count(2)
    expect(settled(explorer).locator(".xlab-problem")).to_have_count(0)
