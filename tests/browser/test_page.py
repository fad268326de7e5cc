"""The exported page, from a file URL with no kernel. Every test also fails on a console error."""

import re
import xml.etree.ElementTree as ET

import pytest
from playwright.sync_api import expect

import xlab
from tests.browser.lab import click_link, exported, open_tab, settled
from tests.corpus import case
from tests.views.programs import HOSTILE, MARKUP, layers

pytestmark = pytest.mark.browser


def test_the_page_steps_pans_and_answers_why(page, tmp_path):
    c = xlab.compile(case("batchnorm_relu").module())
    explorer = exported(page, tmp_path, c)
    for row in explorer.locator(".xlab-side .xlab-item").all():
        row.click()
        expect(settled(explorer).locator(".xlab-pane")).to_have_count(2)
        expect(explorer.locator(".xlab-problem")).to_have_count(0)

    link = open_tab(explorer, "Fusion").locator(".xlab-memory").first
    start, pane = link.bounding_box(), explorer.locator(".xlab-pane").bounding_box()
    page.mouse.move(pane["x"] + 10, pane["y"] + 50)
    page.mouse.down()
    page.mouse.move(pane["x"] + 40, pane["y"] + 50)
    page.mouse.up()
    assert link.bounding_box()["x"] == pytest.approx(start["x"] + 30, abs=1)
    explorer.get_by_title("Show the whole graph").click()
    click_link(link)
    rules = "|".join(row["rule"] for row in c.rows("edges"))
    expect(explorer.locator(".xlab-details")).to_contain_text(re.compile(f"was not fused.*({rules})"))
    expect(explorer.get_by_role("button", name="Fuse anyway")).to_have_count(0)

    for tab in ("Replay", "Lines", "Kernels", "Reads", "Its warp", "LLVM IR", "Cost", "Roofline", "Memory"):
        expect(open_tab(explorer, tab).locator(".xlab-problem")).to_have_count(0)
    expect(explorer.locator(".xlab-plot")).to_contain_text("peak")


def test_the_page_holds_what_ifs_worked_out_beforehand(page, tmp_path):
    c = xlab.compile(case("softmax").module())
    variants = {"Through memory": c.what_if(split=[("exponential", "divide")])}
    explorer = open_tab(exported(page, tmp_path, c, what_ifs=variants), "What-if")
    explorer.get_by_role("button", name="Through memory").click()
    expect(explorer.locator(".xlab-head")).to_contain_text("kernels 1 → 2")
    click_link(explorer.locator(".xlab-memory").first)
    expect(explorer.locator(".xlab-details")).to_contain_text("split_on_request")


def test_a_large_module_opens_on_its_scopes_and_search_turns_to_the_right_page(page, tmp_path):
    explorer = exported(page, tmp_path, xlab.explore(layers(8, 30)))
    first = explorer.locator(".xlab-scene").first
    expect(first.locator(".xlab-scope")).to_have_count(8)
    first.locator(".xlab-scope", has_text="layer3").click()
    expect(first.locator(".xlab-node", has_text="v3_29")).to_be_attached()
    explorer.get_by_label("Search").fill("v7_28")
    page.keyboard.press("Enter")
    expect(first.locator(".xlab-node.xlab-selected")).to_contain_text("v7_28")
    expect(first.locator(".xlab-node.xlab-selected")).to_be_in_viewport()


def test_a_graph_saves_as_svg_with_its_looks(page, tmp_path):
    explorer = open_tab(exported(page, tmp_path, xlab.compile(case("softmax").module())), "Fusion")
    with page.expect_download() as download:
        explorer.get_by_title("Save as SVG").click()
    picture = ET.parse(download.value.path()).getroot()
    (title,) = (each for each in picture.iter() if each.text == "exponential")
    assert title.get("font-weight") == "600"


def test_markup_in_a_users_file_stays_text(page, tmp_path):
    explorer = exported(page, tmp_path, xlab.explore(HOSTILE))
    explorer.locator(".xlab-node", has_text="exponential").first.click()
    expect(explorer.locator(".xlab-details")).to_contain_text(MARKUP)
    open_tab(open_tab(explorer, "Fusion"), "Lines")
    open_tab(open_tab(explorer, "Cost"), "By kernel").locator(".bars .point").first.hover(force=True)
    expect(explorer.locator(".hovertext")).to_contain_text("<img")
    expect(page.locator("img")).to_have_count(0)
