"""How quickly the explorer answers, in a real JupyterLab and Chromium. Needs no GPU.

    python -m benchmarks.explorer [layernorm_grad gpt_grad ...]

Each program gets a fresh kernel. Times are taken in the page, up to the frame in which the result is there:

    first paint   from running the cell `c` to both of its graphs, with the imports of the notebook packages
    step change   from a click on each step in turn to its two graphs and its figures
    what-if       from "Split here" or "Fuse anyway" to the variant's predicted time

With a GPU, softmax is also split at its exponential, and timed up to the measurement of both variants.
"""

import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import Locator

from benchmarks.arguments import Parser
from benchmarks.programs import PROGRAMS
from tests.browser.lab import Notebook, chromium, jupyter_lab, open_tab, settled, watched_page

COMPILE = """
import xlab
from benchmarks.programs import PROGRAMS
program = PROGRAMS[{name!r}]
c = xlab.explore(program.fn, *(each.spec for each in program.args(*program.large)))
"""

# Runs `act`, and gives the milliseconds until a frame in which `is_done`.
TIMED = """async (element) => {{
    const text = (selector) => document.querySelector(selector)?.textContent ?? "";
    const drawn = () => [...document.querySelectorAll(".xlab-pane > svg")];
    const [old, start] = [drawn(), performance.now()];
    const fresh = () => drawn().filter((each) => !old.includes(each)).length;
    {act};
    do await new Promise(requestAnimationFrame); while (!({is_done}));
    return performance.now() - start;
}}"""


def timed(element: Locator, is_done: str, act: str = "element.click()") -> float:
    return element.evaluate(TIMED.format(act=act, is_done=is_done))


def measure(notebook: Notebook, name: str, folder: Path) -> dict[str, str]:
    notebook.run(COMPILE.format(name=name))
    notebook.write("c")
    body = notebook.page.locator("body")
    paint = timed(body, "fresh() === 2", act='jupyterapp.commands.execute("notebook:run-cell")')
    explorer = notebook.page.locator(".xlab-explorer")
    rows = explorer.locator(".xlab-side .xlab-item").all()[1:]
    steps = [timed(row, 'fresh() === 2 && text(".xlab-changes")') for row in rows]
    figures = {
        "first paint": f"{paint:.0f} ms",
        "step change": f"median {median(steps):.0f} ms, slowest {max(steps):.0f} ms, of {len(steps)}",
    }

    button = _first_flip(open_tab(explorer, "Fusion"))
    predicted = 'text(".xlab-edits").includes("Undo") && text(".xlab-head").includes("predicted")'
    figures["what-if"] = f"{timed(button, predicted):.0f} ms"

    started, path = time.perf_counter(), folder / f"{name}.html"
    notebook.run(f"c.to_html({str(path)!r})", cell=1)
    return figures | {
        "HTML export": f"{path.stat().st_size / 1e6:.1f} MB in {time.perf_counter() - started:.0f} s"
    }


def measure_on_the_card(notebook: Notebook) -> str | None:
    notebook.run(COMPILE.format(name="softmax"))
    explorer = open_tab(notebook.explorer("c"), "Fusion")
    exponential = explorer.locator(".xlab-node", has_text="exponential").get_attribute("data-id")
    button = _flip_of(explorer, explorer.locator(f'[data-value="{exponential}"]').last)
    ms = timed(button, '/measured on|needs a GPU/.test(text(".xlab-head"))')
    figures = settled(explorer).locator(".xlab-head .xlab-changes").all_inner_texts()
    return f"{ms:.0f} ms: {' '.join(' '.join(figures).split())}" if "measured" in figures[-1] else None


def _first_flip(explorer: Locator) -> Locator:
    """The button of the costliest edge that can be fused, or else of an edge that leaves a reduction."""
    for listed in explorer.locator(".xlab-side .xlab-item").all():
        listed.click()
        if settled(explorer).locator(".xlab-primary").count():
            return explorer.locator(".xlab-primary")
    reduction = explorer.locator(".xlab-reduction").first.get_attribute("data-id")
    return _flip_of(explorer, explorer.locator(f'[data-value="{reduction}"]').first)


def _flip_of(explorer: Locator, link: Locator) -> Locator:
    """Select an edge in the graph, and give its button: "Split here" or "Fuse anyway"."""
    for event in ("pointerdown", "pointerup"):
        link.dispatch_event(event)
    return settled(explorer).locator(".xlab-primary")


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("programs", nargs="*", default=["layernorm_grad", "gpt_grad"])
    names = parser.parse_args().programs
    parser.require_known(names, PROGRAMS)
    with tempfile.TemporaryDirectory() as folder, chromium() as browser, jupyter_lab(Path(folder)) as lab:
        for name in [*names, None]:
            with watched_page(browser) as (page, problems):
                notebook = lab.open(page)
                if name:
                    for label, figure in measure(notebook, name, Path(folder)).items():
                        print(f"{name:16} {label:22} {figure}", flush=True)
                elif figure := measure_on_the_card(notebook):
                    print(f"softmax, split and measured in {figure}")
                assert not problems, problems
                notebook.close()


if __name__ == "__main__":
    main()
