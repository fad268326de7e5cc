"""The Advice view, in a notebook and in an exported page."""

import jax.numpy as jnp
import pytest
from playwright.sync_api import expect

import xlab
from benchmarks.mistakes import array, bf16, f32
from tests.browser.lab import exported, open_tab, settled
from tests.frontend.dumps.samples import opened

pytestmark = pytest.mark.browser

# An experiment compiles until the test has seen the progress.
HELD_UP = """
import pathlib, time

def wait(editor, context):
    while "compiled" in globals() and not pathlib.Path("seen").exists():
        time.sleep(0.05)

def biased(x, bias):
    return jax.numpy.tanh(x + bias)

x, bias = jax.ShapeDtypeStruct((8192, 4096), "bfloat16"), jax.ShapeDtypeStruct((4096,), "float32")
compiled = xlab.explore(biased, x, bias, passes=[wait])
compiled
"""


def test_findings_arrive_after_the_first_paint_and_can_be_tried(notebook):
    explorer = settled(notebook.explorer(HELD_UP))
    explorer.get_by_role("tab", name="Advice").click()
    expect(explorer.locator(".xlab-trying")).to_contain_text("Compiling a change: bf16 is silently promoted")
    (notebook.path.parent / "seen").touch()
    card = explorer.locator(".xlab-finding")
    expect(card).to_contain_text("return jax.numpy.tanh(x + bias)")
    expect(explorer.locator("progress")).to_have_count(0)
    card.get_by_role("button", name="Try it").click()
    expect(explorer.locator(".xlab-pane-title")).to_have_text(["As compiled", "With the change"])
    expect(explorer.locator(".xlab-head .xlab-better").first).to_be_visible()
    explorer.get_by_role("button", name="Undo").click()
    expect(open_tab(explorer, "Advice").locator(".xlab-finding")).to_have_count(1)


def head(x, scale, table):
    return (x * scale) @ table.T  # <img src=x onerror=console.error(1)>


def test_a_page_holds_the_findings_and_their_variants(page, tmp_path):
    c = xlab.explore(head, array(bf16, 4096, 768), array(f32, 768), array(bf16, 50257, 768))
    explorer = open_tab(exported(page, tmp_path, c), "Advice")
    cards = explorer.locator(".xlab-finding")
    expect(cards.locator(".xlab-line b")).to_have_text([each.title for each in c.advice()])
    expect(cards.first.locator(".xlab-python")).to_contain_text("<img src=x")
    cards.first.get_by_title("Select it").click()
    expect(explorer.locator(".xlab-details .xlab-source")).to_contain_text("@ table.T")
    cards.last.get_by_role("button", name="Try it").click()
    expect(explorer.locator(".xlab-pane-title")).to_have_text(["As compiled", "With the change"])
    expect(settled(explorer).locator(".xlab-problem")).to_have_count(0)


def test_a_program_near_its_floor_says_so(page, tmp_path):
    explorer = exported(page, tmp_path, xlab.explore(jnp.exp, array(f32, 1 << 24)))
    expect(open_tab(explorer, "Advice")).to_contain_text("No findings")
    expect(explorer.get_by_role("tab", name="Mesh")).to_have_count(0)


def test_a_dump_opens_xlabs_fusion_beside_xlas(page, tmp_path):
    explorer = open_tab(exported(page, tmp_path, opened("layernorm_grad")), "Advice")
    expect(explorer.locator(".xlab-finding")).to_contain_text("xlab fuses what XLA does not")
    explorer.get_by_role("button", name="Try it").click()
    expect(explorer.locator(".xlab-pane-title")).to_have_text(["XLA", "xlab"])
    expect(settled(explorer).locator(".xlab-problem")).to_have_count(0)
