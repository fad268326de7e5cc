"""A new user: an empty home, a new Python environment, and next to nothing on the PATH."""

import os
import shutil
import subprocess
import sys

from playwright.sync_api import expect

from tests.browser.lab import open_tab, settled
from tests.servers import private_jupyter, serving

COMMAND_LIMIT_S = 900


class User:
    def __init__(self, home):
        self.home, self.bin = home, home / "env/bin"
        python = os.environ.get("XLAB_TEST_PYTHON") or sys.executable
        subprocess.run([python, "-m", "venv", self.bin.parent], check=True)
        self.lend("sh", "git")
        self.environment = {
            k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "XLAB_", "JAX_"))
        }
        # pip keeps its settings and its cache. To it, this "0" says not to compile every module beforehand.
        for name, place in (("XDG_CONFIG_HOME", "~/.config"), ("PIP_CACHE_DIR", "~/.cache/pip")):
            self.environment.setdefault(name, os.path.expanduser(place))
        self.environment |= {"PIP_NO_COMPILE": "0", "HOME": str(home), "PATH": str(self.bin)}
        self.environment |= private_jupyter(home)

    def lend(self, *programs):
        """Put these programs of the machine's on the user's PATH."""
        for name in programs:
            found = shutil.which(name)
            assert found, f"this test needs {name}"
            (self.bin / name).unlink(missing_ok=True)
            (self.bin / name).symlink_to(found)

    def run(self, command, folder=None, check=True):
        settings = {"cwd": folder or self.home, "env": self.environment, "timeout": COMMAND_LIMIT_S}
        done = subprocess.run(["sh", "-ec", command], input="", capture_output=True, text=True, **settings)
        assert not (check and done.returncode), f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
        return done

    def serving(self, command, folder=None):
        return serving(["sh", "-c", f"exec {command}"], folder or self.home, self.environment)


def check_first_lesson(notebook, picture):
    """Run the lesson up to its first explorer, and have that ask Python for a kernel's code and a chart."""
    page = notebook.page
    assert notebook.path.name == "01-tour.ipynb"
    notebook.command("notebook:clear-all-cell-outputs")
    notebook.command("notebook:show-all-cell-outputs")
    cells = page.evaluate("jupyterapp.shell.currentWidget.content.model.toJSON().cells")
    first = next(
        i
        for i, each in enumerate(cells)
        if each["cell_type"] == "code" and "xlab.explore" in str(each["source"])
    )
    page.evaluate("(i) => { jupyterapp.shell.currentWidget.content.activeCellIndex = i; }", first)
    notebook.command("notebook:run-all-above")
    page.evaluate("(i) => { jupyterapp.shell.currentWidget.content.activeCellIndex = i; }", first)
    notebook.command("notebook:run-cell")
    explorer = page.locator(".xlab-explorer").first
    explorer.scroll_into_view_if_needed()
    check_explorer(explorer, picture)


def check_explorer(explorer, picture):
    expect(settled(explorer).locator(".xlab-node").first).to_be_visible()
    explorer.page.screenshot(path=picture)
    open_tab(explorer, "Kernels")
    expect(open_tab(explorer, "PTX")).to_contain_text(".entry")
    expect(open_tab(explorer, "Cost").locator(".xlab-plot .main-svg").first).to_be_visible()
    expect(explorer.locator(".xlab-problem")).to_have_count(0)
