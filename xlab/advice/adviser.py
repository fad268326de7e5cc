"""Find suspects, try the costliest, and rank what is confirmed.

The work comes in steps of one experiment, so that a view can show progress and answer other queries between
them. An experiment is a whole compile, so a large program gets fewer.
"""

from collections.abc import Callable
from functools import cached_property

from xlab.advice.finding import Experiment, Finding, Measurement, Pair
from xlab.advice.kinds import (
    collectives,
    contention,
    copies,
    donation,
    indexing,
    loops,
    memory,
    promotion,
    replication,
    sizes,
    transposes,
    xla_fusion,
)
from xlab.advice.program import Program, Suspect
from xlab.record.wording import plural

KINDS = (
    sizes,
    promotion,
    donation,
    memory,
    transposes,
    copies,
    indexing,
    loops,
    contention,
    collectives,
    replication,
    xla_fusion,
)

#: Unless told otherwise, experiments compile about so many instructions in all, within these counts.
_INSTRUCTIONS, _FEWEST, _MOST = 15_000, 3, 16


class Adviser:
    """`program` is called at the first step. `measure` times an experiment on the GPU."""

    def __init__(self, program: Callable[[], Program], measure: Callable[[Experiment], Measurement]) -> None:
        self._program, self._measure = program, measure
        self._waiting: list[Suspect] | None = None
        #: In the order of their discovery, so that a number means one finding.
        self.found: list[Finding] = []
        self.tried = 0
        self.limit: int | None = None

    @cached_property
    def program(self) -> Program:
        return self._program()

    @property
    def findings(self) -> list[Finding]:
        """First what makes the program fit, then what saves time, then memory, then what is unproven."""
        return sorted(self.found, key=_rank, reverse=True)

    @property
    def untried(self) -> list[Finding]:
        return [each.draft for each in self._waiting or ()]

    @property
    def remaining(self) -> int:
        """How many more experiments will be run."""
        return max(min(len(self.untried), (self.limit or 0) - self.tried), 0)

    @property
    def is_done(self) -> bool:
        return self._waiting is not None and not self.remaining

    @property
    def notes(self) -> list[str]:
        """What a reader of the findings must also know."""
        if not self.is_done:
            return []
        notes = [] if self.found else ["No findings: xlab knows no change that saves this program much."]
        if self.program.theirs and any(each.experiment for each in self.found):
            notes.append("Experiments were made on xlab's compile of the same program, not on XLA's kernels.")
        if count := len(self.untried):
            more = f"advice(experiments={self.tried + count})"
            notes.append(f"{plural(count, 'smaller suspect')} had no experiment. {more} tries them all.")
        return notes

    def step(self) -> None:
        """The first step looks for suspects, and each later one runs an experiment."""
        if self._waiting is None:
            self._look()
        elif self.remaining and (test := self._waiting[0].test):
            finding = test()
            del self._waiting[0]  # Only now, so that an interrupted experiment is run again.
            self.tried += 1
            if finding:
                self._keep(finding)

    def _look(self) -> None:
        program = self.program
        suspects = [each for kind in KINDS for each in kind.suspects(program)]
        suspects = [each for each in suspects if _matters(each.draft, program.total_us)]
        for each in suspects:
            if each.test is None:
                self._keep(each.draft)
        suspects.sort(key=lambda each: (each.draft.is_urgent, each.draft.cost_us), reverse=True)
        self._waiting = [each for each in suspects if each.test]
        if self.limit is None:
            size = sum(map(len, program.source.computations.values()))
            self.limit = min(max(_INSTRUCTIONS // size, _FEWEST), _MOST)

    def _keep(self, finding: Finding) -> None:
        finding._measure, finding._usual_compiler = self._measure, self.program.spell("compiler")
        self.found.append(finding)


def _matters(draft: Finding, total_us: float) -> bool:
    """A change cannot save more time than its kernels take. An uncounted loop is costed at one trip."""
    is_exempt = draft.kind in ("memory", "donation", "replicated", "loop")
    return is_exempt or Pair(total_us, total_us - draft.cost_us).saves_time


def _rank(finding: Finding) -> tuple[float, ...]:
    found = finding.experiment
    if found is None:
        return finding.is_urgent, 0, 0, finding.cost_us
    time = found.time.saved if found.time.saves_time or finding.is_urgent else 0
    return 2 * finding.is_urgent, time, found.memory.saved, finding.cost_us
