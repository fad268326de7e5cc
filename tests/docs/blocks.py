"""The code blocks of the README and the manual, and which test runs each.

A fence names its block's kind:

    python    run in order, in one namespace for the page
    ipython   a notebook cell, in the same namespace
    sh        each command is run by bash
    output    what the block before it prints
    text      a diagram

A statement or a command whose comment says "needs a GPU" must run where there is one, and must be refused for
that reason where there is none.
"""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "CONTRIBUTING.md", *sorted(f"docs/{each.name}" for each in ROOT.glob("docs/*.md"))]
KINDS = ("python", "ipython", "sh", "output", "text")
NEEDS_GPU = re.compile(r"#.*\bneeds a GPU\b")

#: The `sh` blocks under these headings need the network or run the tests themselves. Each is run by the test
#: of this name in tests/install/test_manual.py, and every other block by test_pages.py.
INSTALL_TESTS = {
    ("README.md", "xlab"): "test_make",
    ("README.md", "Installing"): "test_pip_install",
    ("CONTRIBUTING.md", "Checks"): "test_make",
    ("docs/teaching.md", "JupyterHub"): "test_jupyterhub",
    ("docs/teaching.md", "Jupyter there, your browser here"): "test_a_tunnel",
    ("docs/teaching.md", "Compile here, measure there"): "test_measuring_elsewhere",
}

FENCED = re.compile(r"^```(?P<kind>.*)\n(?P<text>(?s:.*?))^```$", re.MULTILINE)
_COMMAND = re.compile(r"^[^#\n].*<<'END'\n(?s:.*?)^END$|^[^#\n](?:.*\\\n)*.*", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    page: str
    heading: str
    line: int
    kind: str
    text: str

    @property
    def install_test(self):
        return INSTALL_TESTS.get((self.page, self.heading)) if self.kind == "sh" else None

    @property
    def commands(self):
        return _COMMAND.findall(self.text)


def read(page):
    return (ROOT / page).read_text("utf-8")


def prose(text):
    return FENCED.sub("", text)


def headings(text):
    return re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)


def blocks(page):
    text = read(page)
    for found in FENCED.finditer(text):
        before = text[: found.start("text")]
        yield Block(page, headings(text[: found.start()])[-1], before.count("\n") + 1, **found.groupdict())
