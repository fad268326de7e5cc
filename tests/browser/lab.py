"""A real JupyterLab on loopback, and Chromium to drive it. Screenshots and benchmarks use these too."""

import os
import secrets
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import nbformat

from tests.servers import private_jupyter, serving

ROOT = Path(__file__).parents[2]
PATIENCE_MS = 60_000
#: What anywidget logs when a busy browser takes 2 s to start a widget. The explorer must work all the same.
LATE_START = "[anywidget] Failed to initialize model."


def find_chromium():
    """The browser named by XLAB_CHROMIUM, or one on the PATH, or None."""
    names = ("chromium", "chromium-browser", "google-chrome", "chrome")
    return os.environ.get("XLAB_CHROMIUM") or next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium())
        yield browser
        browser.close()


@contextmanager
def window(browser, **settings):
    """It shares no cookies and no storage with any other."""
    context = browser.new_context(**{"viewport": {"width": 1200, "height": 1000}} | settings)
    context.set_default_timeout(PATIENCE_MS)
    yield context
    context.close()


@contextmanager
def watched_page(browser, **settings):
    """A watched tab in a window of its own."""
    with window(browser, **settings) as context, watched_tab(context) as watched:
        yield watched


@contextmanager
def watched_tab(context):
    """A page, and the list of its console errors and of its requests to anywhere but this machine."""
    page, problems = context.new_page(), []

    def is_remote(url):
        return urlsplit(url).scheme.startswith("http") and urlsplit(url).hostname != "127.0.0.1"

    def report(error):
        if LATE_START not in error:
            problems.append(error)

    context.route(is_remote, lambda route: (problems.append(f"fetched {route.request.url}"), route.abort()))
    page.on("console", lambda message: message.type == "error" and report(message.text))
    page.on("pageerror", lambda error: report(str(error)))
    yield page, problems
    page.close()
    context.unroute(is_remote)


@contextmanager
def jupyter_lab(folder):
    """A server for the notebooks in `folder`."""
    environment = os.environ | private_jupyter(folder) | {"PYTHONPATH": str(ROOT)}
    environment.pop("XLAB_STATIC", None)
    with serving([sys.executable, "-m", "jupyterlab", "--allow-root"], folder, environment) as (url, token):
        yield Lab(folder, url, token)


class Lab:
    def __init__(self, folder, url, token):
        self.folder, self.url, self.token = folder, url, token

    def open(self, page):
        """A new, empty notebook with its kernel ready."""
        name = f"{secrets.token_hex(4)}.ipynb"
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
        nbformat.write(
            nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata=kernel), self.folder / name
        )
        return self.visit(page, f"lab/tree/{name}?reset&")

    def visit(self, page, address="?"):
        """The notebook that an address opens. By default, the server's own choice."""
        page.goto(f"{self.url}{address}token={self.token}")
        return self.opened(page)

    def opened(self, page):
        """The notebook in front, once its kernel is ready."""
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.evaluate("jupyterapp.shell.collapseLeft()")
        return Notebook(page, self.folder / page.evaluate("jupyterapp.shell.currentWidget.context.path"))


class Notebook:
    def __init__(self, page, path):
        self.page, self.path = page, path

    def command(self, name, **arguments):
        self.page.evaluate(
            "([name, args]) => jupyterapp.commands.execute(name, args).then(() => {})", [name, arguments]
        )

    def write(self, source, cell=0):
        """Put `source` in a cell, in place of what it held, and make that cell the active one."""
        self.page.evaluate(
            """([source, index]) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                if (!notebook.widgets[index]) notebook.model.sharedModel.addCell({ cell_type: "code" });
                notebook.activeCellIndex = index;
                notebook.activeCell.model.sharedModel.setSource(source);
            }""",
            [source, cell],
        )

    def run(self, source, cell=0):
        """Run `source` in a cell, and return the cell's output area."""
        self.write(source, cell)
        self.command("notebook:run-cell")
        output = self.page.locator(".jp-CodeCell").nth(cell).locator(".jp-OutputArea")
        assert "Traceback" not in output.text_content(), output.text_content()
        return output

    def wait_until(self, condition, cell=1):
        """Until a Python expression is true. A selection reaches Python a moment after the click."""
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while "True" not in self.run(f"bool({condition})", cell).text_content():
            assert time.monotonic() < deadline, condition

    def explorer(self, source, cell=0):
        """Run a cell whose value is a view, and return that once it has answered all that it asked."""
        explorer = self.run(source, cell).locator(".xlab-explorer")
        explorer.scroll_into_view_if_needed()
        return settled(explorer)

    def close(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")


def settled(explorer):
    """Wait until an explorer has been idle for two frames."""
    explorer.evaluate(
        """async (root) => {
            for (let quiet = 0; quiet < 2; quiet = root.ariaBusy === "true" ? 0 : quiet + 1)
                await new Promise(requestAnimationFrame);
        }"""
    )
    return explorer


def open_tab(explorer, name):
    explorer.get_by_role("tab", name=name, exact=True).click()
    return settled(explorer)


def click_link(link):
    """Click on a link's line. The middle of its bounding box may be far from that."""
    x, y = link.locator(".xlab-reach").evaluate(
        """(path) => {
            const middle = path.getPointAtLength(path.getTotalLength() / 2);
            const { x, y } = middle.matrixTransform(path.getScreenCTM());
            return [x, y];
        }"""
    )
    link.page.mouse.click(x, y)


def visit(page, file):
    """The explorer in an exported page."""
    page.goto(file.as_uri())
    return settled(page.locator(".xlab-explorer"))


def exported(page, folder, history, **settings):
    history.to_html(folder / "report.html", **settings)
    return visit(page, folder / "report.html")
