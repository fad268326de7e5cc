"""One function compiled at many sizes, or for many cards."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from xlab.api.compilation import Compilation
from xlab.api.compiling import explore
from xlab.cost.targets import TARGETS
from xlab.errors import Error, InvalidInputError
from xlab.hlo.sizes import ceil_div
from xlab.options import Options
from xlab.record.wording import format_bytes, plural
from xlab.runtime.progress import progress
from xlab.views.subject import Siblings, Subject
from xlab.views.sweep import chart as views
from xlab.views.sweep import cliffs

if TYPE_CHECKING:
    from xlab.views.costs.charts import Figure
    from xlab.views.view import View

#: A cliff's sentence tells of this many decisions. Its `decisions` has them all.
_TOLD = 3
#: How often a search for the largest size doubles it before it gives up.
_DOUBLINGS = 24


@dataclass(frozen=True, repr=False)
class Cliff:
    """Between two neighbouring values. `decisions` are sentences, those that touch the most time first."""

    before: Any
    after: Any
    figures: str
    decisions: tuple[str, ...]

    @property
    def reason(self) -> str:
        more = len(self.decisions) - _TOLD
        return " ".join(self.decisions[:_TOLD]) + f" And {more} more." * (more > 0)

    def __str__(self) -> str:
        return f"From {_name(self.before)} to {_name(self.after)}: {self.figures}. {self.reason}"

    __repr__ = __str__


def sweep(
    function: Callable[..., Any],
    arguments_for: Callable[[Any], Any],
    values: Iterable[Any],
    *,
    options: Options | Callable[[Any], Options] | None = None,
    **tracing: Any,
) -> Sweep:
    """Compile `function(*arguments_for(value))` for each value. Nothing runs, so shapes are enough.

    A value that names a target, or is an `Options`, also says how to compile. `options` may be a function of
    the value. Other keywords go to `trace`.
    """
    if not callable(function) or not callable(arguments_for):
        raise InvalidInputError("sweep takes a function, then a function from a value to its arguments")
    if isinstance(values, str) or not isinstance(values, Iterable) or not (values := list(values)):
        raise InvalidInputError("sweep takes a list of values, such as [256, 512] or ['a100', 'h100']")

    def compile_at(value: Any) -> Compilation:
        arguments = arguments_for(value)
        own = options(value) if callable(options) else options
        if isinstance(value, Options):
            own = value
        elif isinstance(value, str) and (value.lower() in TARGETS or value.lower().endswith(".json")):
            own = replace(own or Options(), target=value)
        try:
            listed = arguments if type(arguments) in (tuple, list) else (arguments,)
            return explore(function, *listed, options=own, **tracing)
        except Error as error:
            error.args = (f"at {_name(value)}: {error}",)
            raise

    return Sweep(compile_at, [each.item() if hasattr(each, "item") else each for each in values])


class Sweep:
    """As a cell's value it shows its chart, with a slider that drives the explorer. `sweep` makes one."""

    def __init__(self, compile_at: Callable[[Any], Compilation], values: list[Any]) -> None:
        self._compile_at = compile_at
        self.values = tuple(values)
        self.compilations = tuple(map(compile_at, progress("Sweeping", values)))

    def __getitem__(self, value: Any) -> Compilation:
        """The compilation at one of the values."""
        if value not in self.values:
            raise KeyError(value)
        return self.compilations[self.values.index(value)]

    @property
    def cliffs(self) -> tuple[Cliff, ...]:
        """Where time or memory leaves the trend of the work, the kernels change, or it stops fitting."""
        return tuple(filter(None, self._cliffs))

    def rows(self) -> list[dict[str, Any]]:
        """One row for each value, for pandas. `cliff` says what changed since the row before."""
        return [
            {"value": value, **_figures(compilation), "cliff": cliff and cliff.reason}
            for value, compilation, cliff in zip(self.values, self.compilations, self._cliffs, strict=True)
        ]

    def chart(self) -> Figure:
        """Time, memory and kernels against the values. Cliffs are shaded, and what does not fit is red."""
        return views.figure(self.rows(), self._names)

    def largest_that_fits(self, step: int | None = None) -> Any:
        """The largest value whose program fits the card and any `memory_limit`, or None if none does.

        With `step`, it searches all multiples of that by compiling more. Memory must grow with the value.
        """
        fits = {n: _figures(each)["fits"] for n, each in enumerate(self.compilations)}
        if step is None:
            fitting = [self.values[n] for n in fits if fits[n]]
            is_numeric = all(isinstance(each, Real) for each in self.values)
            largest = max if is_numeric else lambda some: max(some, key=self._memory_at)
            return largest(fitting) if fitting else None
        if not all(isinstance(each, Integral) for each in (step, *self.values)) or step < 1:
            raise InvalidInputError("a search needs whole numbers for values, and a step of at least 1")
        low = (self.largest_that_fits() or 0) // step
        above = [self.values[n] for n in fits if fits[n] is False and self.values[n] > low * step]
        high = ceil_div(min(above), step) if above else None
        for _ in range(_DOUBLINGS if high is None else 0):
            if not self._fits(max(2 * low, 1) * step):
                high = max(2 * low, 1)
                break
            low = max(2 * low, 1)
        if high is None:
            raise InvalidInputError(f"the program still fits at {low * step:,}, so its memory hardly grows")
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self._fits(middle * step) else (low, middle)
        return low * step or None

    def view(self, *, static: bool = False) -> View:
        """The explorer, with the sweep as its first tab."""
        from xlab.views.session import Session
        from xlab.views.view import TABS, View

        return View(Session(self._subject(0)), ["sweep", *TABS], static)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the chart, and the explorer at every value, as one page that needs no Python."""
        self.view().to_html(path)

    def __repr__(self) -> str:
        width = max(map(len, self._names))
        lines = [
            f"{x:>{width}}  {views.figures(row)}" for x, row in zip(self._names, self.rows(), strict=True)
        ]
        name = self.compilations[0]._record.module.name
        title = f"<Sweep of {name}: {plural(len(self.values), 'value')}, {plural(len(self.cliffs), 'cliff')}>"
        return "\n".join([title, *lines, *map(str, self.cliffs), self._verdict()])

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return self.view()._repr_mimebundle_() | {"text/plain": repr(self)}

    @property
    def _names(self) -> list[str]:
        return [*map(_name, self.values)]

    @cached_property
    def _cliffs(self) -> list[Cliff | None]:
        points = zip(self.values, self.compilations, strict=True)
        return [None, *(_cliff(*before, *after) for before, after in pairwise(points))]

    def _fits(self, value: int) -> bool:
        if (compilation := self._compile_at(value)).failure:
            raise InvalidInputError(f"at {value:,} the compilation stopped: {compilation.failure}")
        return _figures(compilation)["fits"]

    def _memory_at(self, value: Any) -> int:
        return _figures(self[value])["memory_bytes"]

    def _verdict(self) -> str:
        rows = self.rows()
        targets = " and ".join(dict.fromkeys(row["target"] for row in rows))
        if all(row["fits"] for row in rows):
            fit = "Every value fits."
        elif not any(row["fits"] for row in rows):
            fit = "No value fits."
        elif len({row["memory_limit"] for row in rows}) > 1:
            fit = f"It fits at {', '.join(_name(row['value']) for row in rows if row['fits'])}."
        else:
            fit = f"The largest value that fits is {_name(self.largest_that_fits())}."
        return f"{fit} Times are predictions for {targets}."

    def _subject(self, number: int) -> Subject:
        siblings = Siblings(self._names, number, self._subject, self._overview)
        return replace(self.compilations[number]._subject(), siblings=siblings)

    def _overview(self) -> dict[str, Any]:
        rows = self.rows()
        return {
            "chart": views.chart(rows, self._names),
            "verdict": self._verdict(),
            "text": [("", x) for line in repr(self).splitlines() for x in textwrap.wrap(line, 110)],
            "cliffs": [
                {
                    "sibling": number,
                    "title": f"{_name(each.before)} → {_name(each.after)}",
                    "figures": each.figures,
                    "decisions": [*each.decisions[:_TOLD]],
                }
                for number, each in enumerate(self._cliffs)
                if each
            ],
        }


def _name(value: Any) -> str:
    if isinstance(value, Options):
        return ", ".join(f"{name}={each}" for name, each in value._changed().items()) or "the defaults"
    return f"{value:,}" if type(value) is int else str(value)


def _figures(compilation: Compilation) -> dict[str, Any]:
    record, target = compilation._record, compilation._context.target
    buffers = None if compilation.failure else compilation.buffers
    limit = min(target.memory_bytes, compilation.options.memory_limit or target.memory_bytes)
    return {
        "target": record.target,
        "predicted_us": compilation.predicted_us,
        "at_least": buffers and record.estimate(record.final).at_least,
        "peak_bytes": buffers and buffers.peak_bytes,
        "memory_bytes": buffers and buffers.total_bytes,
        "memory_limit": limit,
        "fits": buffers and buffers.total_bytes <= limit,
        "kernels": buffers and len(compilation.kernels),
        "failure": compilation.failure,
    }


def _cliff(first: Any, before: Compilation, second: Any, after: Compilation) -> Cliff | None:
    old, new = _figures(before), _figures(after)
    figures = f"{views.figures(old)} → {views.figures(new)}"
    if before.failure or after.failure:
        told = f"The compilation {'now stops' if after.failure else 'no longer stops'} early."
        return None if before.failure and after.failure else Cliff(first, second, figures, (told,))
    found = cliffs.changes(before._record, after._record)
    is_changed = cliffs.has_jumped(before._record, after._record) or old["kernels"] != new["kernels"]
    decisions = [each.text for each in found if is_changed or each.is_structural]
    if is_changed and not decisions:
        decisions = [cliffs.without_a_decision(before._record, after._record)]
    if old["fits"] != new["fits"]:
        sizes = f"it needs {format_bytes(new['memory_bytes'])} of {format_bytes(new['memory_limit'])}"
        decisions.insert(0, f"It {'now fits' if new['fits'] else 'no longer fits'}: {sizes}.")
    return Cliff(first, second, figures, tuple(decisions)) if decisions else None
