"""The memory of a Jupyter server, set up as on Binder, while a student opens and runs every lesson.

No tab is closed. The figure is the proportional set size of the server and all its descendants, so a page
that several of them share counts once. It needs Linux and Chromium.
"""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.arguments import Parser
from tests.browser.lab import ROOT, Lab, chromium, watched_page
from tests.notebooks.running import LESSONS, lacking, read
from tests.servers import private_jupyter, serving

SAMPLE_MS = 200
RUN_ALL = """() => {
    window.done = false;
    jupyterapp.commands.execute("notebook:run-all-cells").finally(() => { window.done = true; });
}"""


def megabytes(folder: str) -> float:
    (server,) = (each for each in psutil.Process().children() if each.cwd() == folder)
    total = 0
    for process in (server, *server.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


def main() -> None:
    Parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder, chromium() as browser, watched_page(browser) as (page, _):
        home = shutil.copytree(ROOT / "notebooks", Path(folder), dirs_exist_ok=True)
        environment = os.environ | private_jupyter(home)
        shutil.copy(ROOT / "binder/jupyter_server_config.py", environment["JUPYTER_CONFIG_DIR"])
        with serving([sys.executable, "-m", "jupyterlab", "--allow-root"], home, environment) as address:
            lab, lessons = Lab(home, *address), [each.name for each in LESSONS if not lacking(read(each))]
            notebook = lab.visit(page, f"lab/tree/{lessons[0]}?")
            for name in lessons:
                notebook.command("docmanager:open", path=name)
                page.wait_for_function(
                    "(name) => jupyterapp.shell.currentWidget.context.path === name", arg=name
                )
                lab.opened(page)
                page.evaluate(RUN_ALL)
                peak = megabytes(folder)
                while not page.evaluate("done"):
                    page.wait_for_timeout(SAMPLE_MS)
                    peak = max(peak, megabytes(folder))
                cells = page.evaluate("jupyterapp.shell.currentWidget.content.model.toJSON().cells")
                errors = [each for cell in cells for each in cell.get("outputs", ()) if "ename" in each]
                assert not errors, errors
                print(f"{name}: {peak:,.0f} MB at most", flush=True)


if __name__ == "__main__":
    main()
