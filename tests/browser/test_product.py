import pytest
from playwright.sync_api import expect

from tests.browser.lab import exported, open_tab
from tests.passes.products import explore, quantised

pytestmark = pytest.mark.browser


def test_a_product_shows_its_scopes_and_its_walk(page, tmp_path):
    compilation = explore(quantised, (16, 2048), ("int8", 2048, 1024), (1024,))
    explorer = open_tab(exported(page, tmp_path, compilation), "Kernels")
    expect(explorer.locator(".xlab-aside")).to_contain_text("RHS scope")
    view = open_tab(explorer, "Product").locator(".xlab-product")
    expect(view.locator(".xlab-walk")).to_have_count(4)
    expect(view.locator("tr").filter(has_text="chosen")).to_contain_text("split-K")
    expect(view.get_by_role("button", name="Call the library instead")).to_have_count(0)


def test_the_other_choice_is_one_click_away(notebook):
    arguments = '*[jax.ShapeDtypeStruct((1024, 1024), "bfloat16")] * 2'
    explorer = open_tab(notebook.explorer(f"c = xlab.explore(jax.numpy.dot, {arguments})\nc"), "Kernels")
    open_tab(explorer, "Product").get_by_role("button", name="Generate a kernel instead").click()
    expect(explorer).to_contain_text("c.what_if(matmul=[")
