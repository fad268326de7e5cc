"""What the lessons share: shapes, tables, timings and the checking of exercises.

It uses only xlab's public API. A timing comes from your GPU if you have one. If not, it comes from
recorded/timings.json, but only for a program that was recorded, and it says that it is a recording.
"""

import hashlib
import inspect
import json
import os
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import jax

import xlab

# JAX would take three quarters of a GPU's memory for itself, and leave xlab, or a classmate, too little.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

RECORDINGS = Path(__file__).with_name("recorded") / "timings.json"
PLUMBING = ("parameter", "constant", "reshape", "bitcast", "tuple", "get-tuple-element", "fusion")

Row = Mapping[str, Any]
#: A profile as plain data: `card`, `date`, `program_us`, the version of `jax`, and rows for `kernels`.
Timing = dict[str, Any]

#: The timings taken on this machine so far, by fingerprint. The recordings are made from these.
measured_here: dict[str, Timing] = {}


def array(*sizes: int, dtype: str = "float32") -> jax.ShapeDtypeStruct:
    """An array's shape and type without its contents, which is all that compiling needs."""
    return jax.ShapeDtypeStruct(sizes, dtype)


def bytes_moved(history: xlab.History) -> int:
    """The bytes that all the kernels of one run read and write."""
    return sum(row["bytes"] * row["launches"] for row in history.rows("kernels"))


def predicted_us(compilation: xlab.Compilation) -> float:
    return sum(row["predicted_us"] * row["launches"] for row in compilation.rows("kernels"))


# Tables.


@dataclass(frozen=True, repr=False)
class Table:
    rows: Sequence[Row]
    #: What the predictions in it are for, and where its measurements came from.
    target: str = ""
    source: str = ""

    @property
    def caption(self) -> str:
        return f"Predicted for {self.target}. {self.source}" if self.target else self.source

    def __getitem__(self, column: str) -> list[Any]:
        return [row[column] for row in self.rows]

    def __repr__(self) -> str:
        return "\n".join([*("\t".join(line) for line in self._lines()), self.caption]).strip()

    def _repr_html_(self) -> str:
        sides = [
            "left" if isinstance(each, str) else "right" for row in self.rows[:1] for each in row.values()
        ]

        def markup(line: list[str], tag: str) -> str:
            cells = zip(sides, map(escape, line), strict=True)
            return "".join(f'<{tag} style="text-align:{side}">{text}</{tag}>' for side, text in cells)

        head, *body = self._lines()
        rows = "".join(f"<tr>{markup(line, 'td')}</tr>" for line in body)
        table = f"<table><thead><tr>{markup(head, 'th')}</tr></thead><tbody>{rows}</tbody></table>"
        return table + (f"<p><em>{escape(self.caption)}</em></p>" if self.caption else "")

    def _lines(self) -> list[list[str]]:
        columns = list(self.rows[0]) if self.rows else []
        return [columns, *([_cell(row[name]) for name in columns] for row in self.rows)]


def table(rows: Sequence[Row], *columns: str) -> Table:
    """Some columns of the rows that xlab gives. `pandas.DataFrame` takes the same rows."""
    return Table([{name: row[name] for name in columns or row} for row in rows])


def _cell(value: object) -> str:
    if isinstance(value, bool | str) or value is None:
        return "" if value is None else str(value)
    if isinstance(value, int | float):
        return f"{value:,.1f}" if isinstance(value, float) and value < 100 else f"{value:,.0f}"
    return ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)


# Timings.


def race(programs: Mapping[object, xlab.Compilation]) -> Table:
    """A row for each compilation: its predicted time, and what `compilation.profile()` measures."""
    rows, targets, sources = [], {}, {}
    for label, each in programs.items():
        timing, source = _time(each.profile, _fingerprint(each))
        kernels = each.rows("kernels")
        targets |= dict.fromkeys(row["predicted_for"] for row in kernels)
        sources[source] = None
        rows.append(
            {
                "program": str(label),
                "kernels": sum(row["launches"] for row in kernels),
                "MB moved": bytes_moved(each) / 1e6,
                "predicted µs": predicted_us(each),
                "measured µs": timing and timing["program_us"],
            }
        )
    return Table(rows, " and ".join(targets), " ".join(sources))


def time_xla(function: Callable[..., Any], *arguments: Any) -> Table:
    """A row for each kernel that real XLA makes of a function. Measuring needs a JAX that can use the GPU."""

    def profile() -> Any:
        if jax.default_backend() != "gpu":
            raise xlab.DeviceError("JAX finds no GPU")
        return xlab.explore(function, *arguments, compiler="xla").profile()

    # What JAX makes of a function varies with its version, so here the program is known by its text.
    shapes = jax.tree.leaves((arguments, jax.eval_shape(function, *arguments)))
    timing, source = _time(
        profile, _digest(_text(function), [(each.shape, each.dtype.name) for each in shapes])
    )
    if timing is None:
        return Table([], source=source)
    times = [(each["kernel"], each["measured_us"]) for each in timing["kernels"]]
    rows = [{"XLA's kernel": name, "measured µs": us} for name, us in [*times, ("all", timing["program_us"])]]
    return Table(rows, source=f"The XLA of JAX {timing['jax']}. {source}")


def _time(profile: Callable[[], Any], fingerprint: str) -> tuple[Timing | None, str]:
    """A timing, if there is one to be had, and a sentence on where it came from."""
    try:
        taken = profile()
    except xlab.DeviceError as error:
        cause = re.split(r"[:.] ", str(error))[0]
        if timing := json.loads(RECORDINGS.read_bytes()).get(fingerprint):
            return timing, f"Recorded on an {timing['card']} on {timing['date']}, not measured here: {cause}."
        return None, f"A blank is a program that was never recorded, and cannot be measured here: {cause}."
    kernels = [{"kernel": each.name, "measured_us": round(each.total_us, 1)} for each in taken.kernels]
    timing = {"card": taken.card, "date": taken.date, "program_us": round(taken.program_us, 1)}
    measured_here[fingerprint] = timing | {"jax": jax.__version__, "kernels": kernels}
    return measured_here[fingerprint], f"Measured just now on your {taken.card}."


def _fingerprint(compilation: xlab.Compilation) -> str:
    """What a program computes, and how. Names and order are left out, since they vary with JAX's version."""
    instructions = list(compilation.steps[-1].after.instructions())
    by_id = {each.id: each for each in instructions}
    work = sorted(
        (_describe(each), sorted(str(by_id[id].shape) for id in each.operands))
        for each in instructions
        if each.opcode not in PLUMBING
    )
    constants = sorted({str(each.op.value.tolist()) for each in instructions if each.opcode == "constant"})
    columns = "emitter", "launches", "bytes", "predicted_for"
    kernels = sorted([row[name] for name in columns] for row in compilation.rows("kernels"))
    options = compilation.options
    return _digest(work, constants, kernels, options.strict_math, options.enable_fast_min_max)


def _describe(instruction: Any) -> str:
    """An op that calls computations holds their names, so of its attributes only the axes count."""
    op = instruction.op
    attributes = [getattr(op, name, None) for name in ("dimension", "dimensions")] if op.calls else op
    return f"{instruction.opcode} {instruction.shape} {attributes}"


def _text(function: Any) -> str:
    """A function's text, and how many decorators such as `jax.grad` are around it."""
    if hasattr(function, "__wrapped__"):
        return f"@{_text(function.__wrapped__)}"
    return "".join(inspect.getsource(function).split()) if inspect.isfunction(function) else repr(function)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


# Exercises.


@contextmanager
def check(*answers: object) -> Iterator[None]:
    """Give a verdict on the assertions inside, and let the notebook run on. An answer of `...` is a blank."""
    is_blank = any(each is ... for each in answers)
    try:
        yield
    except (AssertionError, xlab.Error) as error:
        problem = str(error).strip() or "that is not the answer."
    except Exception as error:
        problem = "".join(traceback.format_exception_only(error)).strip()
    else:
        problem = ""
    if is_blank:
        problem = "put your answer in place of the three dots above, and run both cells again."
    print(f"✗ Not yet: {problem}" if problem else "✓ Correct.")
