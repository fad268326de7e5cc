import pytest
from playwright.sync_api import expect

from tests.browser.lab import PATIENCE_MS, chromium, watched_page


@pytest.fixture
def page():
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as browser, watched_page(browser) as (page, _):
        yield page
