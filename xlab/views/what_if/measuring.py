"""What the explorer takes from a real card: two variants' times, and whether their results agree.

A time that came from a file is called *recorded* wherever it is shown, and only one taken here *measured*.
"""

from typing import Any

import numpy as np

from xlab.record.profile import Profile
from xlab.record.wording import format_time
from xlab.views.metrics import change
from xlab.views.subject import Subject

#: Outputs are compared this many elements at a time, since they may be gigabytes.
_CHUNK = 1 << 16


def how_taken(profile: Profile) -> str:
    return "recorded" if profile.recorded else "measured"


def where_taken(profile: Profile) -> str:
    """The card, and for a recording the day."""
    return profile.card + (f", {profile.date}" if profile.recorded and profile.date else "")


def provenance(profile: Profile) -> str:
    return f"{how_taken(profile)} on {where_taken(profile)}" + ", without collectives" * profile.is_alone


def measurement(base: Subject, variant: Subject) -> list[dict[str, Any]]:
    """Both programs' times, or nothing if either has none."""
    first, second = _best_profile(base), _best_profile(variant)
    if first is None or second is None:
        return []
    label = " → ".join(dict.fromkeys(map(provenance, (first, second))))
    return [change(label, format_time, first.program_us, second.program_us)]


def _best_profile(subject: Subject) -> Profile | None:
    """A recording serves only where nothing can be measured, since the other side will be timed here."""
    last = subject.last_profile()
    return subject.profile() if subject.profile and (last is None or last.recorded) else last


def agreement(base: Subject, variant: Subject) -> str:
    """How their results compare, on the same made-up inputs."""
    if base.outputs is None or variant.outputs is None:
        if base.profile and variant.profile:
            return "The outputs of a partitioned program are not compared here. `run` gives them."
        return "Measuring both, and comparing their outputs, needs a GPU."
    first, second = ([each.shape for each in x.record.module.entry.parameters] for x in (base, variant))
    if first != second:
        return "The two take different arguments, so their outputs were not compared."
    return compare_outputs(base.outputs(), variant.outputs())


def compare_outputs(first: list[np.ndarray], second: list[np.ndarray]) -> str:
    if [(each.shape, each.dtype) for each in first] != [(each.shape, each.dtype) for each in second]:
        return "The outputs have different shapes."
    worst = max(map(_difference, first, second), default=0)
    if worst == np.inf:
        return "The outputs DIFFER in where they are NaN or infinite."
    return (
        f"The outputs differ by up to {worst:.1e} of their largest value."
        if worst
        else "The outputs are equal."
    )


def _difference(first: np.ndarray, second: np.ndarray) -> float:
    """The largest difference over the largest value; infinite if one has a NaN or infinity of its own."""
    gap = scale = 0.0
    for start in range(0, first.size, _CHUNK):
        x, y = (each.reshape(-1)[start : start + _CHUNK] for each in (first, second))
        a, b = (each.astype(complex if each.dtype.kind == "c" else float) for each in (x, y))
        finite = np.isfinite(a) & np.isfinite(b)
        if not finite.all():
            if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
                return np.inf
            a, b = a[finite], b[finite]
        # Integers that differ may round to the same double.
        gap = max(gap, abs(a - b).max(initial=0), x.dtype.kind in "iu" and bool((x != y).any()))
        scale = max(scale, abs(a).max(initial=0), abs(b).max(initial=0))
    return float(gap and gap / scale)
