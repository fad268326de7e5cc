"""Writing a file so that a failure, or an interrupt, leaves no half of one behind."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from xlab.errors import InvalidInputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole. Until then, what was there stays."""
    if not isinstance(path, str | os.PathLike):
        raise InvalidInputError(f"expected a path to write to, got {type(path).__name__}")
    given = Path(os.path.expanduser(path))
    try:
        if given.exists() and not given.is_file():  # A pipe or a device is written to, never replaced.
            with given.open("wb") as file:
                yield file
            return
        final = given.resolve()
        if final.exists() and not os.access(final, os.W_OK):  # Renaming would not ask the file.
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        partial = final.with_name(f".xlab-{secrets.token_hex(8)}.partial")
        try:
            with partial.open("xb") as file:
                if final.exists():
                    shutil.copymode(final, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None
