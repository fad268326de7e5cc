"""Profiles: what each kernel took on a real card, beside what was predicted."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from typing import Any

#: A displayed profile lists this many kernels, the slowest ones. `rows` has them all.
_SHOWN = 25
#: It names so many kinds of kernel that overran their predictions, each by this share of the whole or more.
_SHOWN_OVERRUNS, _NOTABLE = 5, 0.005
#: The `emitter` of a launch in a trace that could not be matched to a kernel.
UNMATCHED = "unmatched"


@dataclass(frozen=True, slots=True, kw_only=True)
class KernelTime:
    """One launch of one kernel. `spread_us` is the interquartile range of the samples.

    `calls` is how often one run launched it, on average. A kernel that never ran, such as one in a branch
    that was not taken, has no measurement.
    """

    name: str
    emitter: str
    predicted_us: float | None
    measured_us: float | None
    spread_us: float | None
    calls: float = 1
    bytes_moved: int = 0
    #: Per thread, as the driver assembled the kernel; local memory is where registers spill to.
    registers: int | None = None
    local_bytes: int | None = None

    @property
    def total_us(self) -> float:
        return (self.measured_us or 0) * self.calls


@dataclass(frozen=True)
class Overrun:
    """Kernels that are alike, as a model's layers repeat them, and how far all their launches overran."""

    kernels: tuple[KernelTime, ...]

    @property
    def over_us(self) -> float:
        return sum(each.total_us - (each.predicted_us or 0) * each.calls for each in self.kernels)

    def __str__(self) -> str:
        first, *others = self.kernels
        ratio = sum(x.total_us for x in self.kernels) / sum(
            (x.predicted_us or 0) * x.calls for x in self.kernels
        )
        alike = f" and {len(others)} alike" if others else ""
        spills = ", with spilled registers" if first.local_bytes else ""
        return f"{first.name}{alike}: {self.over_us:.1f} µs over, at {ratio:.2f} times the prediction{spills}"


@dataclass(frozen=True, repr=False, kw_only=True)
class Profile:
    """Times measured on `card`, and predictions made for `target`. `kernels` are in launch order.

    Each kernel is timed alone and starts with a cold L2 cache. `program_us` is the median time of the whole
    program, in which a kernel may find its operands still in the cache.

    `date` is the day of the measurement, as YYYY-MM-DD. A profile is `recorded` if it was read from a file.

    A partitioned program's times are those of one of its `devices`. If that one `is_alone`, its collectives
    have no measurement and no part in `program_us`.
    """

    card: str
    target: str
    kernels: tuple[KernelTime, ...]
    program_us: float
    samples: int
    date: str | None = None
    devices: int = 1
    is_alone: bool = False
    recorded: bool = field(default=False, compare=False)

    @property
    def measured_us(self) -> float:
        """The sum over all launches of one run."""
        return sum(each.total_us for each in self.kernels)

    @property
    def predicted_us(self) -> float | None:
        """None for XLA's kernels, which have no predictions."""
        times = [each.predicted_us * each.calls for each in self.kernels if each.predicted_us is not None]
        return sum(times) if len(times) == len(self.kernels) else None

    @property
    def unmatched(self) -> tuple[str, ...]:
        """Kernels that ran but got no time, then a trace's launches that belong to no kernel."""
        return tuple(
            x.name for x in self.kernels if x.emitter == UNMATCHED or (x.calls and x.measured_us is None)
        )

    @property
    def overruns(self) -> list[Overrun]:
        """Where the program is slower than its plans promise, worst first."""
        alike = defaultdict[object, list[KernelTime]](list)
        for each in self.kernels:
            if each.predicted_us and each.total_us:
                alike[each.emitter, each.predicted_us, each.bytes_moved, each.registers].append(each)
        found = (Overrun(tuple(each)) for each in alike.values())
        return sorted((each for each in found if each.over_us > 0), key=lambda each: -each.over_us)

    def __iter__(self) -> Iterator[KernelTime]:
        return iter(self.kernels)

    def __getitem__(self, name: str) -> KernelTime:
        for kernel in self.kernels:
            if kernel.name == name:
                return kernel
        raise KeyError(name)

    def rows(self) -> list[dict[str, Any]]:
        """One row per kernel, as `pandas.DataFrame` takes them."""
        return [
            {
                "kernel": each.name,
                "emitter": each.emitter,
                "calls": each.calls,
                "measured_us": each.measured_us,
                "spread_us": each.spread_us,
                "predicted_us": each.predicted_us,
                "bytes_moved": each.bytes_moved,
            }
            for each in self.kernels
        ]

    def __repr__(self) -> str:
        table = self._table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join(
                cell.ljust(width) if column < 2 else cell.rjust(width)
                for column, (cell, width) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in table
        ]
        return "\n".join([self._provenance() + self._caption(), *lines, *self._notes()])

    def _repr_html_(self) -> str:
        def row(cells: tuple[str, ...], tag: str) -> str:
            sides = ("left", "left") + ("right",) * (len(cells) - 2)
            tagged = (
                f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
            return f"<tr>{''.join(tagged)}</tr>"

        head, *body = self._table()
        return (
            f"<p>{escape(self._provenance() + self._caption())}</p><table><thead>{row(head, 'th')}</thead>"
            f"<tbody>{''.join(row(cells, 'td') for cells in body)}</tbody></table>"
        ) + "".join(f"<div>{escape(each)}</div>" for each in self._notes())

    def _notes(self) -> list[str]:
        """A short table shows its overruns at a glance. A long one hides those spread over layers."""
        least = _NOTABLE * self.measured_us
        notable = [str(each) for each in self.overruns[:_SHOWN_OVERRUNS] if each.over_us >= least]
        return (
            ["Furthest over their predictions:", *notable] if notable and len(self.kernels) > _SHOWN else []
        )

    def _provenance(self) -> str:
        when = f"on {self.date}" if self.date else "earlier"
        return f"Recorded {when}, not measured now. " if self.recorded else ""

    def _caption(self) -> str:
        subject = "The program" if self.devices == 1 else f"One of {self.devices} devices"
        without = " without its collectives, which were not measured" * self.is_alone
        return (
            f"{subject} takes {self.program_us:.1f} µs on {self.card}{without}. Below, each kernel alone "
            f"with a cold cache (median of {self.samples}), beside its prediction for {self.target}."
        )

    def _untimed(self, kernel: KernelTime) -> str:
        return "not run" if kernel.predicted_us is not None and not kernel.calls else "not timed"

    def _table(self) -> list[tuple[str, ...]]:
        slowest = sorted(self.kernels, key=lambda each: -each.total_us)
        hidden = {each.name for each in slowest[_SHOWN:]}
        table: list[tuple[str, ...]] = [
            ("kernel", "emitter", "calls", "measured µs", "spread µs", "predicted µs", "GB/s")
        ]
        table += [_cells(each, self._untimed(each)) for each in self.kernels if each.name not in hidden]
        if hidden:
            table.append((f"{len(hidden)} quicker kernels: see rows()", *[""] * 6))
        calls = _count(sum(each.calls for each in self.kernels))
        return [
            *table,
            ("all launches", "", calls, f"{self.measured_us:.1f}", "", _time(self.predicted_us), ""),
        ]


def _time(us: float | None) -> str:
    return "" if us is None else f"{us:.1f}"


def _count(calls: float) -> str:
    return f"{round(calls, 2):.12g}"


def _cells(kernel: KernelTime, untimed: str) -> tuple[str, ...]:
    measured, spread, rate = untimed, "", ""
    if kernel.measured_us is not None:
        measured, spread = f"{kernel.measured_us:.1f}", f"{kernel.spread_us:.1f}"
    if kernel.measured_us:
        rate = f"{kernel.bytes_moved / kernel.measured_us / 1e3:.0f}"
    return (
        kernel.name,
        kernel.emitter,
        _count(kernel.calls),
        measured,
        spread,
        _time(kernel.predicted_us),
        rate,
    )
