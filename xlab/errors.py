"""What can go wrong, told apart by whose move it is next, and the hint that follows a misspelt name."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """The base of every error that xlab raises on purpose."""


class InvalidInputError(Error):
    """The program, an argument or an option is wrong. Fix the input."""


class UnsupportedError(Error):
    """The input is valid, but xlab cannot do this with it, or it is past a stated limit."""


class DeviceError(Error):
    """The GPU is missing, full or of the wrong kind. Everything that needs no GPU still works."""


class InternalError(Error):
    """A bug in the compiler: a pass broke the module, or a kernel faulted."""


def nearest(word: str, names: Iterable[str], likeness: float = 0.6) -> str | None:
    """The name that `word` is most likely a slip for. `likeness`, from 0 to 1, is the least that counts."""
    # Comparing takes quadratic time, and no name is so long that its start would not do.
    found = difflib.get_close_matches(word[:200], list(names), n=1, cutoff=likeness)
    return found[0] if found else None


def did_you_mean(word: str, names: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence to append to a message, with its leading space. It is empty if no name is near."""
    name = nearest(word, names, likeness)
    return f" Did you mean '{name}'?" if name else ""
