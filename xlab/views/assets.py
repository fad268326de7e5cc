"""The explorer's browser half, read from widgets/ and joined into one script and one stylesheet."""

import json
import re
from functools import cache
from graphlib import TopologicalSorter
from importlib.resources import files
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
#: A wheel carries the folder inside the package, and a checkout beside it.
WIDGETS = _PACKAGE / "widgets" if (_PACKAGE / "widgets").is_dir() else _PACKAGE.parent / "widgets"

_STYLES = ("theme", "explorer", "places", "across", "tiles", "derivation", "advice", "mesh", "graph")
_IMPORT = re.compile(r'^import [^;]* from "\./(.+)";$', re.MULTILINE)

# anywidget loads one module from a string, where relative imports lead nowhere. So each file becomes a
# blob, after the files it imports, with their addresses in place of their names.
_LOADER = r"""
const urls = {};
for (const [name, source] of SOURCES) {
  const linked = source.replace(/^(import [^;]* from )"\.\/(.+)";$/gm, (_, a, b) => `${a}"${urls[b]}";`);
  urls[name] = URL.createObjectURL(new Blob([linked], { type: "text/javascript" }));
}
const entry = await import(urls[SOURCES.at(-1)[0]]);
"""


@cache
def script(entry: str) -> str:
    """A JavaScript module that ends with that file's exports in scope, as `entry`."""
    sources, pending = {}, [entry]
    while pending:
        name = pending.pop()
        sources[name] = _read(name)
        pending += (each for each in _IMPORT.findall(sources[name]) if each not in sources)
    order = TopologicalSorter({name: _IMPORT.findall(text) for name, text in sources.items()}).static_order()
    listed = json.dumps([(name, sources[name]) for name in order]).replace("<", "\\u003c")
    return f"const SOURCES = {listed};{_LOADER}"


@cache
def stylesheet() -> str:
    return "\n".join(_read(f"{name}.css") for name in _STYLES)


@cache
def light_stylesheet() -> str:
    """The graphs' looks with the light theme written out, for programs that know no CSS variables."""
    theme = dict(re.findall(r"(--[\w-]+): (?:light-dark\()?(#\w+|[^;]+)", _read("theme.css")))
    rules = re.sub(r"/\*.*?\*/", "", _read("graph.css"))
    return re.sub(r"var\((--[\w-]+)\)", lambda found: theme[found[1]], rules)


def plotly_script() -> bytes:
    return (files("plotly") / "package_data" / "plotly.min.js").read_bytes()


def _read(name: str) -> str:
    return (WIDGETS / name).read_text(encoding="utf-8")
