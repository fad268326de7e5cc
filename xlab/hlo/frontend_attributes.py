"""Frontend attributes: named strings on an instruction or a module, which XLA carries along and ignores.

    frontend_attributes={xla.sdy.sharding="#sdy.sharding<@mesh, [{}]>",xlab_emitter="matmul"}

Shardy writes its shardings there, and xlab whatever HLO has no syntax for. A value is the text between its
quotes, with any escapes as they stand.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from xlab.hlo.module import Attributes

FRONTEND = "frontend_attributes"
_STRING = r'"((?:[^"\\]|\\.)*)"'
_TOKEN = re.compile(rf"{_STRING}|[{{}},]")


def frontend_text(attributes: Attributes) -> str:
    """All of them, as they are written."""
    return dict(attributes).get(FRONTEND, "")


def frontend_value(attributes: Attributes, name: str) -> str:
    """Empty if there is no string of that name."""
    text = dict(_entries(frontend_text(attributes))).get(name, "").partition("=")[2]
    return found[1] if (found := re.fullmatch(_STRING, text.strip())) else ""


def frontend_number(attributes: Attributes, name: str) -> int | None:
    text = frontend_value(attributes, name)
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None


def with_frontend(attributes: Attributes, name: str, value: str) -> Attributes:
    """The new one comes last, and replaces any of its name."""
    others = [text for key, text in _entries(frontend_text(attributes)) if key != name]
    return _written(attributes, [*others, f'{name}="{value}"'])


def without_frontend(attributes: Attributes, is_dropped: Callable[[str], bool]) -> Attributes:
    entries = _entries(frontend_text(attributes))
    return _written(attributes, [text for name, text in entries if not is_dropped(name)])


def _written(attributes: Attributes, entries: list[str]) -> Attributes:
    table = dict(attributes) | {FRONTEND: "{" + ",".join(entries) + "}"}
    return tuple((key, text) for key, text in table.items() if entries or key != FRONTEND)


@lru_cache(maxsize=256)
def _entries(text: str) -> tuple[tuple[str, str], ...]:
    """Each one's name and whole text. A comma in a string, or in a value's own braces, divides nothing."""
    inside, depth, commas = text[1:-1], 0, []
    for token in _TOKEN.finditer(inside):
        depth += (token[0] == "{") - (token[0] == "}")
        if token[0] == "," and not depth:
            commas.append(token.start())
    texts = (inside[a + 1 : b].strip() for a, b in zip([-1, *commas], [*commas, len(inside)], strict=True))
    return tuple((each.partition("=")[0].strip(), each) for each in texts if each)
