"""What places are ranked by: measured time if there is a profile, else predicted time, else bytes moved."""

from collections.abc import Iterable, Sequence

from xlab.record.attribution import Share, measured_times
from xlab.record.wording import floored, format_bytes, format_time
from xlab.views.kernels.figures import repeats
from xlab.views.subject import Subject
from xlab.views.what_if.measuring import how_taken, where_taken


class Scale:
    def __init__(self, subject: Subject) -> None:
        record, profile = subject.record, subject.last_profile()
        self._times = measured_times(profile)
        self.is_time = bool(self._times) or record.compiler == "xlab"
        if profile and self._times:
            self.caption = f"{how_taken(profile)} on {where_taken(profile)}"
            self.caption += ", but for what is unmatched" * bool(profile.unmatched)
        else:
            self.caption = f"predicted on {record.target}" if self.is_time else "moved by XLA's kernels"
        self.title = f"{'Time' if self.is_time else 'Bytes'} {self.caption}"

    def weight(self, share: Share) -> float:
        """Over one run."""
        if self._times:
            return share.measured_us(self._times) or 0
        if self.is_time:
            return share.predicted_us or 0
        return share.kernel.plan.work.bytes_moved * share.launches * share.fraction

    def total(self, shares: Iterable[Share]) -> float:
        return sum(map(self.weight, shares))

    def write(self, shares: Sequence[Share]) -> str:
        total, is_floor = self.total(shares), any(map(self.is_floor, shares))
        figure = format_time(total) if self.is_time else format_bytes(round(total))
        return "unknown" if is_floor and not total else floored(figure, is_floor)

    def is_floor(self, share: Share) -> bool:
        """Whether some of the share's cost is unknown."""
        if self._times:
            return share.kernel.name not in self._times
        return share.kernel.at_least or repeats(share.kernel).is_open_ended
