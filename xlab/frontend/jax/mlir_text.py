"""Two things that MLIR prints and cannot parse: several modules in a row, and pretty locations."""

import re
from functools import cache

_DIVIDER = re.compile(r"^[ \t]*// -----|^(module)\b|^(#\w+) =", re.MULTILINE)
#: A location follows a type, a region, a bare `return` or an alias's name.
_BEFORE_LOCATION = re.compile(r"(?:[>})]|\breturn|^#loc\d* =) (?=\S)", re.MULTILINE)
_ATOM = re.compile(
    r'(?P<unknown>\[unknown\])|(?P<alias>#loc\d*)|(?P<name>"(?:[^"\\\n]|\\.)*")'
    r'|(?P<file>(?:<[\w -]+>|[^\s"(){}<>,\[\]][^\n"(){}<>,]{0,300}?)):(?P<position>\d+:\d+(?: to \d*:\d+)?)'
)
_DEFINITION = re.compile(r"^(#loc\d*) = ", re.MULTILINE)
_CALLER = re.compile(r"\s+at ")


def module_starts(text: str) -> list[int]:
    """Where each module begins, with the aliases in front of it. Its locations' aliases may follow it."""
    starts, aliases, module = [0], set[str](), None
    for found in _DIVIDER.finditer(text):
        if alias := found[2]:
            is_new = module is not None and (alias in aliases or text.find("#loc", module, found.start()) < 0)
        else:
            is_new = module is not None or not found[1]
        if is_new:
            starts, aliases, module = [*starts, found.start()], set(), None
        aliases.add(alias)
        module = found.start() if found[1] else module
    return starts


def with_plain_locations(text: str) -> str:
    """`"add"(a.py:3:1) at b.py:7:2` becomes `loc(callsite("add"("a.py":3:1) at "b.py":7:2))`."""
    definitions = {found[1]: found.end() for found in _DEFINITION.finditer(text)}

    @cache
    def location(start: int) -> tuple[str, int] | None:
        """The plain form of the location at `start`, and where it ends."""
        if not (found := _ATOM.match(text, start)):
            return None
        plain, end = "unknown" if found["unknown"] else found[0], found.end()
        if found["file"]:
            plain = '"{}":{}'.format(found["file"].replace("\\", "/"), found["position"])
        elif found["alias"] in definitions and (meaning := location(definitions[found["alias"]])):
            plain = meaning[0]  # MLIR takes no alias inside a location before its definition.
        elif found["name"] and text.startswith("(", end) and (inner := location(end + 1)):
            plain, end = f"{plain}({inner[0]})", inner[1] + 1
        if (at := _CALLER.match(text, end)) and (caller := location(at.end())):
            return f"callsite({plain} at {caller[0]})", caller[1]
        return plain, end

    parts, done = [], 0
    for before in _BEFORE_LOCATION.finditer(text):
        if (start := before.end()) > done and (found := location(start)):
            parts += [text[done:start], f"loc({found[0]})", "\n" * text.count("\n", start, found[1])]
            done = found[1]
    return "".join([*parts, text[done:]])
