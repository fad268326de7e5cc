"""The Diff tab, in the page that `xlab diff` writes and in a notebook."""

import pytest
from playwright.sync_api import expect

from tests.browser.lab import open_tab, visit
from tests.cli.models import NEW, OLD
from xlab.cli.main import main

pytestmark = pytest.mark.browser


def test_the_page_of_a_diff_opens_on_lines_and_scopes(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"old": OLD, "new": NEW, "settings": "WIDTH = 256"}.items():
        (tmp_path / f"{name}.py").write_text(text)
    assert main(["diff", "old.py:step", "new.py:step", "-o", "diff.html"]) == 0
    explorer = visit(page, tmp_path / "diff.html")
    expect(explorer.locator(".xlab-head")).to_contain_text("old.py:step → new.py:step")
    expect(explorer.get_by_role("row", name="new.py:9 return jnp.sort")).to_contain_text("→")
    expect(explorer.get_by_role("row", name="norm").locator(".xlab-worse").first).to_be_visible()
    expect(open_tab(explorer, "What-if").locator(".xlab-scene")).to_have_count(2)


def test_a_comparison_has_the_tab(notebook):
    sides = "(xlab.explore(lambda x: x + 1, jax.numpy.ones(n)) for n in (8, 2**20))"
    explorer = open_tab(notebook.explorer(f"xlab.compare(*{sides})"), "Diff")
    expect(explorer.get_by_role("row").nth(1)).to_contain_text("32 B → 4.2 MB")
