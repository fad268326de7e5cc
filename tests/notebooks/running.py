"""Running a lesson in a real kernel. The tests do so, and so does `docs/lessons.py` to store one.

A cell's tag says its part. A `predict` cell asks a question, and the `answer` cell after it is stored with
its output folded. An `exercise` cell holds a blank, the `check` cell gives a verdict on it, and the
`solution` cell holds the code to put in its place. In a cell's metadata, `shows` lists the patterns in its
output that the prose relies on.
"""

import copy
import importlib.util
import os
import re
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

FOLDER = Path(__file__).parents[2] / "notebooks"
LESSONS = sorted(FOLDER.glob("*.ipynb"))
CELL_LIMIT_S = 300


def read(path):
    return nbformat.read(path, 4)


def lacking(lesson):
    """The packages that a lesson requires and that are not installed."""
    required = re.findall(r'require\("(\w+)"\)', "".join(each.source for each in lesson.cells))
    return [each for each in required if importlib.util.find_spec(each) is None]


def role(cell):
    return next(iter(cell.metadata.get("tags", ())), None)


def solution_of(cell):
    return re.search(r"```python\n(.*?)\n```", cell.source, re.DOTALL)[1]


def with_solutions(lesson):
    """The lesson, with each folded solution followed by its code and by the exercise's check again."""
    solved = copy.deepcopy(lesson)
    solved.cells = []
    for before, cell in zip([None, *lesson.cells], copy.deepcopy(lesson.cells), strict=False):
        solved.cells.append(cell)
        if role(cell) == "solution":
            again = nbformat.v4.new_code_cell(before.source, metadata={"tags": ["recheck"]})
            solved.cells += [nbformat.v4.new_code_cell(solution_of(cell)), again]
    return solved


def run(lesson, variables=(), **settings):
    """Execute a lesson in its folder, with none of the user's IPython settings."""
    with tempfile.TemporaryDirectory() as profile:
        # Another test could take a TCP port between its choice and the kernel's start.
        config = Config(KernelManager={"transport": "ipc", "ip": f"{profile}/kernel"})
        client = NotebookClient(
            lesson,
            config=config,
            timeout=CELL_LIMIT_S,
            store_widget_state=False,
            record_timing=False,
            **settings,
        )
        environment = os.environ | {"IPYTHONDIR": profile, "TQDM_DISABLE": "1"} | dict(variables)
        return client.execute(cwd=FOLDER, env=environment)


def text_of(cell):
    """All that a cell printed or displayed as plain text."""
    return "".join(
        each.get("text") or each.get("data", {}).get("text/plain") or "\n".join(each.get("traceback", ()))
        for each in cell.get("outputs", ())
    )
