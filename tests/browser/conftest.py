import os

import pytest

from tests.browser.lab import (
    PATIENCE_MS,
    chromium,
    find_chromium,
    jupyter_lab,
    watched_page,
    watched_tab,
    window,
)


@pytest.fixture(scope="package")
def browser():
    if find_chromium() is None:
        reason = "no Chromium on the PATH: install it, or set XLAB_CHROMIUM to a Chrome or Chromium"
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE_MS / 4)
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def lab(browser, tmp_path_factory):
    with jupyter_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="package")
def session(browser, lab):
    """One server, page and kernel for most tests, since starting them takes far longer than any test."""
    with watched_page(browser) as (page, problems):
        notebook = lab.open(page)
        notebook.run("import jax, xlab")
        yield notebook, problems


@pytest.fixture
def notebook(session):
    notebook, problems = session
    yield notebook
    found, problems[:] = problems[:], []
    assert not found


@pytest.fixture(scope="package")
def shared_window(browser):
    """A new window costs Chromium twice what a new tab does. The first tab holds this one open."""
    with window(browser) as context:
        context.new_page()
        yield context


@pytest.fixture
def page(shared_window):
    with watched_tab(shared_window) as (page, problems):
        yield page
    assert not problems


@pytest.fixture
def own_notebook(browser, lab):
    """For a test that reloads its page or ends its kernel."""
    with watched_page(browser) as (page, problems):
        notebook = lab.open(page)
        notebook.run("import jax, xlab")
        yield notebook
        notebook.close()
    # JupyterLab logs this when a reload is slow, before widgets/reload.js has it try again.
    assert not [each for each in problems if "widget model not found" not in each]
