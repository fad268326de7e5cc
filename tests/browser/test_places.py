"""The Source and Scopes views and the search for places, live and in the exported page."""

import re

import pytest
from playwright.sync_api import expect

import xlab
from tests.browser.lab import exported, open_tab, settled, visit
from tests.frontend import models
from tests.frontend.dumps.samples import archive
from tests.views.programs import HOSTILE
from xlab.record.attribution import shares

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module", params=[models.nnx_step, models.equinox_step])
def step(request, tmp_path_factory):
    """A training step, and the file of its page."""
    c, path = xlab.explore(*request.param(2)), tmp_path_factory.mktemp("page") / "step.html"
    c.to_html(path)
    return c, path


def results(explorer, text):
    explorer.get_by_label("Search").fill(text)
    return settled(explorer).locator(".xlab-results .xlab-item")


def expect_backward_kernel(explorer, c, layer):
    expect(explorer).to_have_attribute("data-view", "kernels")
    name = settled(explorer).locator(".xlab-head .xlab-title b").text_content()
    own = [x for x in shares(c._record) if x.kernel.name == name and layer in x.place.scope]
    assert sum(x.fraction for x in own if x.place.phase == "backward") > 0.5


def test_the_first_screen_names_the_costliest_module_and_two_clicks_reach_a_backward_kernel(page, step):
    c, file = step
    explorer = visit(page, file)
    expect(explorer.locator(".xlab-costliest")).to_contain_text(re.compile(r"blocks\[\*\] ×2.*attention"))
    explorer.locator(".xlab-costliest .xlab-chip", has_text="blocks").click()
    expect(explorer.locator(".xlab-cell[aria-pressed=true]")).to_contain_text("blocks[*] ×2")
    explorer.locator("tr", has_text="blocks[1]").get_by_title("costliest backward kernel").click()
    expect_backward_kernel(explorer, c, "blocks[1]")


def test_one_search_reaches_a_layers_backward_kernel(page, step):
    c, file = step
    explorer = visit(page, file)
    for spelling in ("blocks[1]", "block 1", "Block_1"):
        expect(results(explorer, spelling).first).to_contain_text(re.compile(r"/blocks\[1\] scope"))
    expect(results(explorer, "blocks[1]").filter(has_text="backward kernel")).to_have_count(1)
    results(explorer, "blocks[1] backward")
    page.keyboard.press("Enter")
    expect_backward_kernel(explorer, c, "blocks[1]")
    results(explorer, "priority fusion").first.click()
    expect(explorer.locator(".xlab-side [aria-current]")).to_contain_text("priority-fusion")


def test_the_icicle_is_to_scale_and_zooms(page, step):
    c, file = step
    explorer = open_tab(visit(page, file), "Scopes")
    cells = explorer.locator("button.xlab-cell")
    attention = cells.filter(has_text="attention")
    time = next(row["total_us"] for row in c.rows("scopes") if "attention" in row["scope"])
    share = attention.bounding_box()["width"] / cells.first.bounding_box()["width"]
    assert share == pytest.approx(time / c.predicted_us, abs=0.01)
    attention.dblclick()
    expect(cells.first).to_contain_text("attention")
    expect(explorer.locator(".xlab-layers tr", has_text="attention")).to_have_count(2)
    explorer.get_by_role("button", name="Zoom out").click()
    expect(cells.first).to_contain_text("100%")
    expect(open_tab(explorer, "Steps").locator(".xlab-details")).to_contain_text("attention")


def test_a_line_opens_into_its_callees_and_the_page_quotes_only_lines_that_made_ops(page, step):
    explorer = open_tab(visit(page, step[1]), "Source")
    line = explorer.locator(".xlab-row[aria-current]")
    expect(line).to_contain_text("self.attention(")
    line.get_by_title("What this calls").click()
    explorer.locator(".xlab-callee", has_text=re.compile("Multi[hH]eadAttention")).click()
    expect(explorer.locator(".xlab-chosen b").first).to_contain_text(re.compile("models.py.*Attention"))
    expect(explorer.locator(".xlab-members > div").first).to_be_visible()
    expect(explorer.locator(".xlab-listing")).not_to_contain_text("A remark")
    expect(explorer.locator(".xlab-problem")).to_have_count(0)


CELL = """import jax.numpy as jnp
def wave(x):
    # Two lines that end up in one kernel.
    y = jnp.exp(x)
    return jnp.sqrt(y) + 1
xlab.explore(wave, jax.ShapeDtypeStruct((8, 4), "float32"))"""


def test_lines_instructions_kernels_and_ptx_select_one_another(notebook):
    explorer = open_tab(notebook.explorer(CELL), "Source")
    expect(explorer.locator(".xlab-listing")).to_contain_text("# Two lines")
    lit = {x: explorer.locator(f".xlab-{x} .xlab-lit-row") for x in ("listing", "members", "ptx")}

    explorer.locator(".xlab-row", has_text="jnp.exp").click()
    expect(lit["members"]).to_have_text([re.compile("exponential")])
    expect(lit["ptx"].filter(has_text="ex2").first).to_be_attached()
    expect(lit["ptx"].filter(has_text="sqrt")).to_have_count(0)

    explorer.locator(".xlab-ptx > div", has_text="sqrt.").first.click()
    expect(lit["listing"]).to_have_text([re.compile("jnp.sqrt")])
    expect(lit["members"]).to_have_text([re.compile(r"sqrt\(")])

    explorer.locator(".xlab-members > div", has_text="exponential").click()
    expect(lit["listing"]).to_have_text([re.compile("jnp.exp")])
    explorer.locator(".xlab-kernel-row").click()
    expect(lit["listing"]).to_have_count(2)

    expect(open_tab(explorer, "Scopes").locator(".xlab-cell")).to_contain_text("100%")
    open_tab(open_tab(explorer, "Kernels"), "PTX").locator(".xlab-owned", has_text="ex2.").first.click()
    expect(explorer.locator(".xlab-details")).to_contain_text("y = jnp.exp(x)")


def test_a_notebooks_line_is_found_as_it_is_spelled_and_not_in_a_shape(notebook):
    explorer = notebook.explorer(CELL)
    for text in ("line 4", "wave, line 4 of its cell", "wave:4"):
        found = results(explorer, text)
        expect(found.first).to_contain_text("y = jnp.exp(x)")
        expect(found.filter(has_not_text="line 4 of its cell")).to_have_count(0)
    expect(results(explorer, "line 8")).to_have_count(0)
    results(explorer, "line 5").first.click()
    expect(explorer.locator(".xlab-row[aria-current]")).to_contain_text("jnp.sqrt")


def test_a_dump_without_a_profile_is_ranked_by_bytes_and_shows_no_time(page, tmp_path):
    explorer = exported(page, tmp_path, xlab.load_history(archive("int8_matmul")))
    for tab in ("Source", "Scopes"):
        view = open_tab(explorer, tab).locator(".xlab-place")
        expect(view).to_contain_text("moved by XLA's kernels")
        expect(view).not_to_contain_text(re.compile(r"\d [µm]s"))


def test_markup_in_a_scope_or_a_file_stays_text(page, tmp_path):
    explorer = exported(page, tmp_path, xlab.explore(HOSTILE))
    expect(open_tab(explorer, "Scopes").locator(".xlab-icicle")).to_contain_text("<")
    expect(open_tab(explorer, "Source").locator(".xlab-file")).to_contain_text("<img src=x>.py")
    explorer.get_by_title("What this calls").click()
    expect(explorer.locator(".xlab-callee")).to_contain_text("<img src=x onerror")
    expect(page.locator("img")).to_have_count(0)
