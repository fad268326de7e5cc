"""History: the public face of a record."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from xlab.advice.adviser import Adviser
from xlab.analysis.sharding import sharding_note
from xlab.api.advice import Advice, advise
from xlab.errors import InvalidInputError
from xlab.export.stages import STAGES, export
from xlab.record.buffers import BufferAssignment
from xlab.record.collectives import why_collective
from xlab.record.decisions import Decision
from xlab.record.kernels import Kernel
from xlab.record.names import Reference, resolve_edge
from xlab.record.profile import Profile
from xlab.record.record import Record
from xlab.record.steps import Step
from xlab.record.tile_steps import TileStep
from xlab.record.why import Why, why
from xlab.record.wording import plural
from xlab.views.subject import Siblings, Subject, register

if TYPE_CHECKING:
    import networkx

    from xlab.views.costs.charts import Figure
    from xlab.views.view import View
    from xlab.views.what_if.side_by_side import Comparison


class History:
    """Everything that a compiler did to one program. As a cell's value, it shows the explorer."""

    #: The other modules of the dump that this was opened from.
    _siblings: Siblings | None = None

    def __init__(self, record: Record) -> None:
        self._record = record
        self._last_profile: Profile | None = None
        register((*record.steps, *record.kernels), self._subject)

    @property
    def steps(self) -> tuple[Step, ...]:
        """One step per run of a pass, in order."""
        return self._record.steps

    @property
    def decisions(self) -> tuple[Decision, ...]:
        """The fusion decisions in order, refusals included."""
        return self._record.decisions

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """The kernels in launch order, library calls too."""
        return self._record.kernels

    @property
    def failure(self) -> str | None:
        """What went wrong, if a pass raised or broke the module. `steps` then ends before that pass."""
        return self._record.failure

    @property
    def notes(self) -> tuple[str, ...]:
        """What to know before trusting the figures. The repr, every view and the command line show these."""
        return tuple(filter(None, [sharding_note(self._record.module, self._record.final)]))

    @property
    def buffers(self) -> BufferAssignment | None:
        """Where every array lives, and how much memory a run needs.

        None if the compilation stopped early, or if a dump does not say.
        """
        return self._record.buffers

    @property
    def predicted_us(self) -> float | None:
        """The predicted time of one run, with loops counted. Rows by line and by scope add up to it.

        None for XLA's kernels, which have no predictions, and if the compilation stopped early.
        """
        record = self._record
        is_known = record.compiler == "xlab" and not record.failure
        return record.estimate(record.final).predicted_us if is_known else None

    @property
    def last_profile(self) -> Profile | None:
        """The newest measurement, made by `profile` or saved in the file that this was opened from."""
        return self._last_profile

    def why(self, producer: Reference, consumer: Reference | None = None) -> Why:
        """Why two instructions or kernels were fused, or were not. Names may be from any step.

        Of a collective alone, why it is there: the shardings that disagreed, the line, and the remedy.
        """
        if consumer is None and (found := why_collective(self._record, producer)):
            return found
        return why(self._record, producer, consumer)

    def advice(self, *, experiments: int | None = None, measure: bool = False) -> Advice:
        """What to change in the program, best first, each with the saving that compiling the change found.

        `experiments` is how many changes to compile; by default fewer for a larger program. With `measure`,
        each is also timed on the GPU, under xlab and under XLA.
        """
        return advise(self._adviser, experiments, measure)

    def ir(self, stage: str) -> Any:
        """The program at a stage, as text, or as bytes where the stage's name ends in "_serialized".

        The input: "stablehlo", "stablehlo_serialized", "hlo", "hlo_no_metadata", "hlo_serialized".
        The result: "optimized_hlo", "optimized_hlo_serialized", "optimized_hlo_proto_serialized" (with the
        buffer assignment), "optimized_hlo_dot", "tile_ir", "llvm_ir", "ptx".
        """
        return export(self._record, _check("stage", stage, STAGES))

    def view(self, what: str | Step | Kernel | TileStep[Any] | None = None, *, static: bool = False) -> View:
        """The explorer, or one view: a tab by its name, such as "kernels" or "advice", a step or a kernel.

        With `static` it shows as a picture, which survives closing the notebook.
        """
        from xlab.views.session import Session
        from xlab.views.view import TABS, View, view_of

        if isinstance(what, Step | Kernel | TileStep):
            return view_of(what, static, Session(self._subject()))
        return View(Session(self._subject()), TABS if what is None else [_check("view", what, TABS)], static)

    def rows(self, table: str) -> list[dict[str, Any]]:
        """Rows for pandas.

        `table` is "steps", "kernels", "edges", "lines", "scopes", "decisions", "memory", "buffers",
        "collectives" or "autotuning".
        """
        from xlab.views.costs.tables import TABLES

        return TABLES[_check("table", table, TABLES)](self._subject())

    def chart(self, name: str) -> Figure:
        """One of the Cost view's charts: "steps", "kernels", "roofline" or "memory"."""
        from xlab.views.costs.charts import CHARTS, figure

        return figure(self._subject(), _check("chart", name, CHARTS))

    def to_networkx(self, computation: str | None = None) -> networkx.MultiDiGraph:
        """A computation of the final module as a graph, by default its entry. See `Module.to_networkx`."""
        return self._record.final.to_networkx(computation)

    def to_html(
        self, path: str | os.PathLike[str], *, what_ifs: Mapping[str, History] | Iterable[History] = ()
    ) -> None:
        """Write the explorer as one page that needs no Python and no network.

        `what_ifs` are other histories to compare with in the page, with or without labels.
        """
        from xlab.views.session import Session
        from xlab.views.view import View

        if not isinstance(what_ifs, Mapping):
            listed = what_ifs if isinstance(what_ifs, Iterable) else [what_ifs]
            what_ifs = {f"What-if {number}": each for number, each in enumerate(listed, 1)}
        prepared = {str(label): _subject_of(each, "what_ifs") for label, each in what_ifs.items()}
        View(Session(self._subject(), prepared)).to_html(path)

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return self.view()._repr_mimebundle_() | {"text/plain": repr(self)}

    def __repr__(self) -> str:
        outcome = f"stopped: {self.failure}" if self.failure else plural(len(self.kernels), "kernel")
        title = f"<{type(self).__name__} of {self._record.module.name}: {len(self.steps)} steps, {outcome}>"
        return "\n".join([title, *self.notes])

    @cached_property
    def _adviser(self) -> Adviser:
        return self._new_adviser()

    def _new_adviser(self) -> Adviser:
        raise InvalidInputError("advice compiles changed programs, and this history cannot be compiled again")

    def _edge(self, producer: Reference, consumer: Reference) -> tuple[str, str]:
        """An edge as `Options.fuse` and `Options.split` name it."""
        return resolve_edge(self._record, producer, consumer)

    def _subject(self) -> Subject:
        """What the explorer gets. A history that can compile again, or run, adds its callbacks."""
        return Subject(self._record, notes=self.notes)


def compare(first: History, second: History, *, static: bool = False) -> Comparison:
    """Two histories side by side: kernels, predicted time and peak memory, and with a GPU measured time.

    Its `rows` give the differences by line and by scope.
    """
    from xlab.views.what_if.side_by_side import Comparison

    return Comparison(_subject_of(first, "compare"), _subject_of(second, "compare"), static)


def _subject_of(history: object, taker: str) -> Subject:
    if not isinstance(history, History):
        raise InvalidInputError(
            f"{taker} takes compilations or other histories, got {type(history).__name__}"
        )
    return history._subject()


def _check(kind: str, name: object, known: Iterable[str]) -> str:
    if not isinstance(name, str) or name not in known:
        raise InvalidInputError(f"there is no {kind} {name!r}; the {kind}s are {', '.join(known)}")
    return name
