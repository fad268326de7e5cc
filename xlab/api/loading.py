"""Opening a history that was made earlier: one of XLA's dumps, or one of xlab's."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from xlab.api.compiling import compile_for
from xlab.api.history import History
from xlab.api.saved import open_saved
from xlab.api.xla_history import XlaHistory
from xlab.errors import Error, InvalidInputError
from xlab.export.dumping import MARK
from xlab.frontend.dumps.catalog import Dumped
from xlab.frontend.dumps.choice import choose
from xlab.frontend.dumps.names import read_name
from xlab.frontend.dumps.reader import Found, find_dump, read_dump
from xlab.frontend.traces.files import read_trace, trace_file
from xlab.frontend.traces.join import join
from xlab.frontend.traces.launches import Program, Trace
from xlab.outputs import add_inputs
from xlab.storage.archive import COMPILATION, holds, is_saved_file
from xlab.views.subject import Siblings, Subject

AnyPath = str | os.PathLike[str]


def load_history(
    path: AnyPath, *, module: str | int | None = None, profile: AnyPath | None = None
) -> History:
    """Open a file that `save` wrote, or a dump folder of XLA's or xlab's, or a tar or zip archive of one.

    Of a dump's modules, `module` picks one by name or number. By default it is the largest that
    holds the user's own code, from the newest run.

    `profile` gives XLA's kernels their times. It is a `jax.profiler` trace (its folder, `.xplane.pb` or
    `.trace.json.gz`), or an SQLite export of Nsight Systems. The default module is then one that it holds.
    """
    for name, each in {"load_history": path, "profile": "" if profile is None else profile}.items():
        if not isinstance(each, str | os.PathLike):
            raise InvalidInputError(f"{name} takes a path, got {type(each).__name__}")
    own, trace, inputs = Path(os.path.expanduser(path)), None, []
    if profile is not None:
        with _naming(profile):
            inputs.append(trace_file(Path(os.path.expanduser(profile))))
            trace = read_trace(inputs[0])
    with _naming(path):
        if is_saved_file(own) and holds(own) == COMPILATION:
            history = _open_own(own.read_bytes(), trace)
            add_inputs(history._record.module, [own])
            return history
        found = find_dump(own, module)
        if trace and module is None and not read_name(own.name):
            found = _traced_module(found, trace)
        return _open_dump(found, own, trace, inputs)


@contextmanager
def _naming(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except Error as error:
        error.args = (f"{path}: {error}",)
        raise
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None


def _traced_module(found: Found, trace: Trace) -> Found:
    """The usual choice, but among the modules that the trace names: by their numbers too, if those agree."""
    programs = trace.programs()
    named = [each for each in found.modules if any(each.name == program.name for program in programs)]
    numbered = {each.name for each in named if Program(each.name, each.id) in programs}
    traced = [x for x in named if x.name not in numbered or Program(x.name, x.id) in programs]
    if not traced or found.dumped in traced:
        return found
    dumped = choose(traced, None)[0]
    return Found(dumped, found.modules, _notes(dumped))


def _notes(dumped: Dumped) -> list[str]:
    return [dumped.note] if dumped.note else []


def _open_own(data: bytes, trace: Trace | None) -> History:
    if trace:
        raise InvalidInputError("a trace gives times to XLA's kernels, and these are xlab's. Call profile()")
    return open_saved(io.BytesIO(data))


def _open_dump(
    found: Found, path: Path, trace: Trace | None, inputs: list[Path], needs_trace: bool = True
) -> History:
    dumped = found.dumped
    file = dumped.first or dumped.last
    if (own := dumped.others.get("xlab")) is not None:
        history = _open_own(own.read(), trace if needs_trace else None)
    elif file and file.path.endswith(".txt") and file.text().rstrip().endswith(MARK):
        raise InvalidInputError(
            f"xlab wrote this dump, not XLA, and its {dumped.stem}.xlab is missing. "
            "xlab.load reads each of the other files"
        )
    else:
        record, profile = read_dump(found), None
        try:
            profile = join(record, trace) if trace else None
        except InvalidInputError as error:
            if needs_trace:
                raise
            record.notes.append(f"This module has no times: {error}")
        history = XlaHistory(record, compile_for, profile=profile)
    if len(found.modules) > 1:
        opener = partial(_sibling, found, path, trace, inputs)
        history._siblings = Siblings([x.stem for x in found.modules], found.modules.index(dumped), opener)
    folder = path if path.is_dir() else path.parent
    files = [folder / (x.path + end) for x in dumped.others.values() for end in ("", ".gz")]
    add_inputs(history._record.module, [path, *inputs, *files])
    return history


def _sibling(found: Found, path: Path, trace: Trace | None, inputs: list[Path], number: int) -> Subject:
    dumped = found.modules[number]
    other = Found(dumped, found.modules, _notes(dumped))
    return _open_dump(other, path, trace, inputs, needs_trace=False)._subject()
