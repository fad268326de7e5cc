"""The explorer in a real JupyterLab, offline. Every test also fails on a console error."""

import re

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser.lab import click_link, open_tab, settled

pytestmark = pytest.mark.browser

SOFTMAX = """
c = xlab.explore(lambda x: jax.nn.softmax(x), jax.ShapeDtypeStruct((16384, 4096), "float32"))
c
"""
# Nothing fuses behind a sort, whatever the performance model says.
SORTED = """
def f(x):
    return jax.nn.softmax(jax.numpy.sort(x))

c = xlab.explore(f, jax.ShapeDtypeStruct((2048, 2048), "float32"), options=xlab.Options(target="h100"))
"""
OWN_PASSES = """
@xlab.rule("cosine(negate(x))")
def cosine_is_even(x):
    "cos(-x) -> cos(x)"
    return x.apply("cosine")

def broken(editor, context):
    1 / 0

f, x = lambda x: jax.numpy.cos(-x), jax.ShapeDtypeStruct((8,), "float32")
"""


def node(scope, title):
    return scope.locator(".xlab-node", has=scope.page.locator(f'.xlab-title:text-is("{title}")'))


def step_title(explorer):
    return explorer.locator(".xlab-head .xlab-title b")


def test_stepping_to_fusion_and_clicking_a_node_shows_its_details(notebook):
    explorer = notebook.explorer(SOFTMAX)
    explorer.get_by_role("button", name="Whole compilation").click()
    for _ in range(int(explorer.get_by_label("Step").get_attribute("max"))):
        if step_title(explorer).text_content() != "priority-fusion":
            notebook.page.keyboard.press("ArrowRight")
    expect(step_title(explorer)).to_have_text("priority-fusion")

    before, after = settled(explorer).locator(".xlab-pane").all()
    expect(before.locator(".xlab-frame")).to_have_count(0)
    expect(after.locator(".xlab-frame")).to_have_count(1)
    expect(explorer.locator(".xlab-changes")).to_contain_text(re.compile(r"kernels \d+ → 1"))

    node(after, "exponential").click()
    details = explorer.locator(".xlab-details")
    expect(details).to_contain_text("f32[16384,4096], 268.4 MB")
    expect(details).to_contain_text("jax.nn.softmax(x)")
    expect(details).to_contain_text("moves into")
    expect(before.locator(".xlab-node.xlab-selected")).to_contain_text("exponential")


def test_the_two_sides_of_a_step_share_a_layout_and_a_camera(notebook):
    explorer = notebook.explorer(SOFTMAX)
    explorer.get_by_role("button", name="algsimp").click()
    before, after = settled(explorer).locator(".xlab-pane").all()
    expect(before.locator(".xlab-removed .xlab-badge").first).to_have_text("−")
    expect(after.locator(".xlab-removed")).to_have_count(0)

    def places():
        pairs = [(node(pane, "subtract").bounding_box(), pane.bounding_box()) for pane in (before, after)]
        return [(box["x"] - pane["x"], box["y"] - pane["y"], box["width"]) for box, pane in pairs]

    start, corner, mouse = places(), before.bounding_box(), notebook.page.mouse
    assert start[0] == pytest.approx(start[1], abs=1.5)
    mouse.move(corner["x"] + 20, corner["y"] + 100)
    mouse.down()
    mouse.move(corner["x"] + 60, corner["y"] + 70)
    mouse.up()
    assert places()[1] == pytest.approx((start[1][0] + 40, start[1][1] - 30, start[1][2]), abs=1.5)
    explorer.get_by_title("Zoom in").click()
    assert places()[1][2] == pytest.approx(1.3 * start[1][2], rel=0.02)

    explorer.get_by_role("button", name="merge_reshapes").click()
    expect(before.locator(".xlab-removed.xlab-selected").first).to_contain_text("reshape")
    expect(open_tab(explorer, "Text").locator(".xlab-minus").first).to_contain_text("constant(-inf)")


def test_a_selection_follows_across_views_and_reaches_python(notebook):
    explorer = notebook.explorer(f"{SORTED}\nview = c.view()\nview")
    explorer.get_by_label("Search").fill("exponential")
    explorer.locator(".xlab-results .xlab-item").first.click()
    expect(explorer.locator(".xlab-details")).to_contain_text("jax.nn.softmax(jax.numpy.sort(x))")

    expect(open_tab(explorer, "Fusion").locator(".xlab-node.xlab-selected")).to_contain_text("exponential")
    expect(open_tab(explorer, "Kernels").locator(".xlab-node.xlab-selected")).to_contain_text("exponential")
    expect(open_tab(explorer, "Reads").locator("figure").last).to_contain_text("2,048 elements read")
    expect(open_tab(explorer, "PTX").locator(".xlab-code")).to_contain_text("ex2.approx")

    open_tab(open_tab(explorer, "Cost"), "By kernel")
    expect(explorer.locator(".legend")).to_have_text("predicted for h100")
    explorer.locator(".bars .point").first.click(force=True)
    expect(explorer.locator(".xlab-details .xlab-title b")).to_contain_text("sort")
    expect(step_title(open_tab(explorer, "Kernels"))).to_contain_text("sort")
    chosen = "[k.emitter for k in c.kernels if k.instruction.id == view.widget.selection['kernel']]"
    notebook.wait_until(f"{chosen} == ['sort']")


def test_an_edge_says_why_and_an_illegal_fusion_is_not_offered(notebook):
    explorer = notebook.explorer(f"{SORTED}\nc")
    click_link(open_tab(explorer, "Fusion").locator(".xlab-memory").first)
    details = explorer.locator(".xlab-details")
    expect(details).to_contain_text("was not fused")
    expect(details).to_contain_text("ends_its_kernel")
    expect(details).to_contain_text("33.6 MB written and read")
    expect(details).to_contain_text("Do the work before the sort at")
    expect(details.get_by_role("button", name="Fuse anyway")).to_have_count(0)


def test_the_replay_grows_one_group_over_softmax(notebook):
    explorer = open_tab(open_tab(notebook.explorer(SOFTMAX), "Fusion"), "Replay")
    moves = explorer.get_by_label("Move", exact=True)
    expect(explorer.locator(".xlab-wash rect")).to_have_count(2)
    moves.fill(moves.get_attribute("max"))
    expect(explorer.locator(".xlab-wash")).to_have_count(1)
    expect(explorer.locator(".xlab-wash rect")).to_have_count(explorer.locator(".xlab-node").count() - 1)


def test_a_what_if_shows_both_variants_and_can_be_undone_and_copied(notebook):
    explorer = open_tab(notebook.explorer(SOFTMAX), "Fusion")
    exponential, divide = (
        node(explorer, each).get_attribute("data-id") for each in ("exponential", "divide")
    )
    click_link(explorer.locator(f'[data-value="{exponential}"][data-reader="{divide}"]'))
    explorer.get_by_role("button", name="Split here").click()
    expect(explorer.locator(".xlab-head")).to_contain_text("kernels 1 → 2")
    expect(explorer.locator(".xlab-scene").last.locator(".xlab-frame")).to_have_count(2)
    expect(explorer.locator(".xlab-scene").first.locator(".xlab-frame")).to_have_count(1)

    code = explorer.locator(".xlab-head code").text_content()
    explorer.get_by_label("algsimp").click()
    expect(explorer.locator(".xlab-head code")).to_contain_text("disable_hlo_passes=['algsimp']")
    explorer.get_by_role("button", name="Undo").click()
    expect(explorer.locator(".xlab-head code")).to_have_text(code)
    explorer.get_by_role("button", name="Undo").click()
    expect(explorer.locator(".xlab-summary")).to_contain_text("1 kernel ")
    expect(explorer.locator(".xlab-edits")).to_have_count(0)
    expect(notebook.run(f"len({code}.kernels) * 111", cell=1)).to_contain_text("222")


def test_a_pass_of_ones_own_is_a_step_and_a_broken_one_leaves_a_history(notebook):
    explorer = notebook.explorer(OWN_PASSES + "xlab.explore(f, x, passes=[cosine_is_even])")
    explorer.get_by_role("button", name="cosine_is_even").click()
    expect(settled(explorer).locator(".xlab-removed")).to_contain_text("negate")
    expect(open_tab(explorer, "About").locator(".xlab-text")).to_contain_text("cos(-x) -> cos(x)")

    explorer = notebook.explorer(OWN_PASSES + "xlab.explore(f, x, passes=[cosine_is_even, broken])")
    expect(explorer.locator(".xlab-problem")).to_contain_text("'broken' raised ZeroDivisionError")
    expect(explorer.get_by_role("button", name="cosine_is_even")).to_be_visible()


@pytest.mark.parametrize(
    ("value", "title"),
    [("c.steps[0].before", "maximum"), ("c.kernels[0]", "operand"), ("c.view('fusion')", "divide")],
)
def test_parts_show_views_of_their_own(notebook, value, title):
    explorer = notebook.explorer(SOFTMAX + value)
    expect(explorer.get_by_role("tab", name="Steps")).to_have_count(0)
    node(explorer, title).first.click()
    expect(explorer.locator(".xlab-details")).to_contain_text("row-major")


def test_a_saved_notebook_holds_a_picture(notebook):
    notebook.explorer(SOFTMAX)
    notebook.command("docmanager:save")
    (output,) = nbformat.read(notebook.path, 4).cells[0].outputs
    assert "exponential" in output.data["image/svg+xml"]


def test_the_theme_is_followed(notebook):
    explorer = notebook.explorer(SOFTMAX)
    notebook.page.evaluate("document.body.dataset.jpThemeLight = 'false'")
    expect(explorer).to_have_css("background-color", "rgb(22, 24, 29)")
    notebook.page.evaluate("document.body.dataset.jpThemeLight = 'true'")
    expect(explorer).to_have_css("background-color", "rgb(255, 255, 255)")


def test_a_pass_and_a_figure_say_what_they_are(notebook):
    explorer = notebook.explorer(SOFTMAX)
    explorer.get_by_role("button", name="algsimp").first.click()
    expect(explorer.locator(".xlab-head .xlab-title")).to_contain_text("algebraic simplifier")
    expect(explorer.get_by_text("flops", exact=True)).to_have_attribute("title", re.compile("Floating-point"))
    expect(explorer.locator(".xlab-legend")).to_be_visible()
