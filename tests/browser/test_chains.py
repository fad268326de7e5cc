import pytest
from playwright.sync_api import expect

from tests.browser.lab import exported, open_tab, settled
from tests.views.chains import compiled

pytestmark = pytest.mark.browser


def derivation(explorer):
    return open_tab(open_tab(explorer, "Kernels"), "Derivation").locator(".xlab-derivation")


def test_the_page_has_the_derivation_and_switches_to_a_variant_that_it_holds(page, tmp_path):
    c = compiled()
    variants = {"No skipping": c.what_if(disable_hlo_passes=["skip-tiles"])}
    explorer = exported(page, tmp_path, c, what_ifs=variants)
    view = derivation(explorer)
    rows = view.locator(".xlab-stage-row")
    expect(rows.nth(1).locator(".xlab-loop")).to_have_count(3)
    expect(rows.nth(3)).to_contain_text("exp(top − u)")
    expect(rows.nth(3).locator(".xlab-loop")).to_have_count(1)
    first, last = (view.locator(".xlab-tile-grid > div").nth(n).locator("span") for n in (0, -1))
    expect(first).to_have_class(["xlab-tile-masked", "xlab-tile-skipped"])
    expect(last).to_have_class(["xlab-tile-whole", "xlab-tile-masked"])
    rows.nth(4).locator(".xlab-mention").click()
    expect(explorer.locator(".xlab-details")).to_contain_text("compare")

    expect(view.get_by_role("switch", name="factor-out")).to_be_disabled()
    view.get_by_role("switch", name="skip-tiles").click()
    expect(explorer.locator("code.xlab-python")).to_contain_text("disable_hlo_passes=['skip-tiles']")
    expect(derivation(explorer)).to_contain_text("With skip-tiles off")
    for tab in ("Tile passes", "Threads", "Shared memory", "Timeline", "Tile IR", "Fusion", "Replay"):
        expect(open_tab(explorer, tab).locator(".xlab-problem")).to_have_count(0)


def test_a_rule_is_switched_off_and_on_again_and_a_mask_of_data_is_not_drawn(notebook):
    source = "from tests.views.chains import compiled\ncompiled(lambda i, j, lengths: j < lengths)"
    explorer = notebook.explorer(source)
    view = derivation(explorer)
    expect(view.locator("figcaption")).to_contain_text("100%decided at run time")
    expect(view.locator(".xlab-tile-grid span:not(.xlab-tile-unknown)")).to_have_count(0)
    view.get_by_role("switch", name="running-maximum").click()
    expect(explorer.locator("code.xlab-python")).to_contain_text("['running-maximum']")
    expect(derivation(explorer).locator(".xlab-off")).to_contain_text("running-maximum")
    expect(view.locator(".xlab-stage-row").last.locator(".xlab-loop")).to_have_count(2)
    view.get_by_role("switch", name="running-maximum").click()
    expect(settled(explorer).locator(".xlab-stage-row").last.locator(".xlab-loop")).to_have_count(1)
