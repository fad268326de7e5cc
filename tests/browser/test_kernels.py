"""The kernels of a loop, in an exported page: their figures, and the room and the keys that they get."""

import pytest
from playwright.sync_api import expect

from tests.browser.lab import open_tab, visit
from tests.views.programs import recording_loop
from xlab.record.wording import format_bytes

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def loop():
    return recording_loop()


@pytest.fixture(scope="module")
def path(loop, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "loop.html"
    loop.to_html(path)
    return path


@pytest.fixture
def explorer(page, path):
    return visit(page, path)


def test_launches_and_updates_in_place_are_counted(explorer, loop):
    open_tab(explorer, "Kernels")
    launches = max(row["launches"] for row in loop.rows("kernels"))
    expect(explorer.locator(".xlab-side [aria-current]")).to_contain_text(f"{launches} × ")
    expect(explorer.locator(".xlab-aside")).to_contain_text(f"{launches} times a run")
    lines = open_tab(open_tab(explorer, "Fusion"), "Lines").locator(".xlab-side .xlab-item")
    expect(lines.filter(has_text="narrow = ")).to_contain_text(format_bytes(100 * 256 * 4))


def test_clicks_on_a_roofline_point_visit_each_of_its_kernels(explorer, loop):
    sorts = [row for row in loop.rows("kernels") if row["emitter"] == "sort"]
    open_tab(open_tab(explorer, "Cost"), "Roofline")
    expect(explorer.locator(".textpoint").first).to_have_text(str(len(sorts)))
    details = explorer.locator(".xlab-details")
    for row in sorts[:2]:
        explorer.page.wait_for_timeout(600)  # for the chart's redraw, and to make no double click
        explorer.locator(".scatterlayer .point").first.click(force=True)
        expect(details.locator(".xlab-title b")).to_have_text(row["kernel"])
        expect(details).to_contain_text(f"accesses{format_bytes(row['bytes'])}")


def test_the_arrow_keys_scroll_code_that_was_clicked(explorer):
    code = open_tab(open_tab(explorer, "Kernels"), "PTX").locator(".xlab-code")
    title = explorer.locator(".xlab-head .xlab-title b")
    name = title.text_content()
    code.click()
    explorer.page.keyboard.press("ArrowDown")
    explorer.page.wait_for_function("document.querySelector('.xlab-code').scrollTop > 0")
    expect(title).to_have_text(name)
    title.click()
    explorer.page.keyboard.press("ArrowUp")
    expect(title).not_to_have_text(name)


@pytest.mark.parametrize("width", [360, 520, 1300])
def test_nothing_is_cut_off(explorer, width):
    explorer.page.set_viewport_size({"width": width, "height": 700})
    open_tab(explorer, "Kernels").locator(".xlab-side .xlab-item").last.click()
    expect(explorer.get_by_title("Full screen")).to_be_in_viewport(ratio=1)
    expect(explorer.get_by_role("tab", name="PTX")).to_be_in_viewport(ratio=1)
    chip = explorer.locator(".xlab-details .xlab-chip")
    assert chip.evaluate("(chip) => chip.scrollWidth <= chip.clientWidth")
