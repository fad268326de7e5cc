import pytest
from playwright.sync_api import expect

from tests.browser.lab import exported, open_tab
from tests.passes.stand_in_card import Card, compiled
from xlab.tuning import autotuner

pytestmark = pytest.mark.browser


def test_a_tuned_kernel_lists_its_candidates(page, tmp_path, monkeypatch):
    monkeypatch.setattr(autotuner, "measure_for", lambda target: Card())
    explorer = open_tab(exported(page, tmp_path, compiled(autotune_level=4)), "Kernels")
    rows = open_tab(explorer, "Tuning").locator(".xlab-trials tr")
    expect(rows.filter(has_text="chosen")).to_contain_text("threads 256, steps 2")
    expect(rows.filter(has_text="rejected")).to_have_count(3)
    expect(explorer.locator(".xlab-trials")).to_contain_text("Measured on Some card")
