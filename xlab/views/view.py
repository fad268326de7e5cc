"""A view: some of the explorer's tabs, opened on a selection. It shows as a widget, a picture or a page."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from textwrap import wrap
from typing import TYPE_CHECKING, Any

from xlab.analysis.sharding import is_partitioned
from xlab.errors import InvalidInputError
from xlab.hlo.module import Module
from xlab.outputs import check_spares, inputs_of, replacing
from xlab.record.kernels import Kernel
from xlab.record.steps import Step
from xlab.record.tile_steps import TileStep
from xlab.views.advice.findings import finished
from xlab.views.graphs.graphviz import WORKER
from xlab.views.graphs.svg import Drawing, bars, listing, picture
from xlab.views.kernels.facts import find
from xlab.views.kernels.figures import weight_in_a_run
from xlab.views.mesh.picture import mesh_picture
from xlab.views.places.pictures import PICTURES
from xlab.views.session import Session
from xlab.views.subject import subject_around
from xlab.views.tiles.steps import diff

if TYPE_CHECKING:
    from xlab.views.widget import Explorer

TABS = ("steps", "source", "scopes", "fusion", "kernels", "cost", "mesh", "advice", "what-if")
#: With this variable set, every view is a picture: for notebooks that are stored to be read, not run.
STATIC_VARIABLE = "XLAB_STATIC"

_TIME = re.compile(r"\d [µm]?s<")

Query = tuple[str, dict[str, Any]]
Part = Module | Step | Kernel | TileStep[Any]


class View:
    """As a cell's value it is a live widget, and in a saved notebook a picture of how it opened."""

    def __init__(
        self, session: Session, tabs: Sequence[str] = TABS, static: bool = False, **selection: Any
    ) -> None:
        self._session, self._tabs, self._static = session, list(tabs), static
        nothing = {"view": tabs[0], "snapshot": 0, "focus": None, "kernel": None, "move": None, "edits": []}
        self._selection: dict[str, Any] = nothing | {"tileStep": None, "sibling": None} | selection

    @cached_property
    def widget(self) -> Explorer:
        """The ipywidgets widget, to put in a box or to link to another by its `selection`."""
        WORKER.start()  # it loads Graphviz while the notebook packages load here
        from xlab.views.widget import Explorer

        variants = {(), tuple(self._selection["edits"])}
        queries = [*(("outline", {"edits": each}) for each in variants), *self._first_queries()]
        known = [(name, arguments, self._session.answer(name, arguments)) for name, arguments in queries]
        return Explorer(self._session, self._selection, {"views": self._tabs, "known": known})

    def to_svg(self, path: str | os.PathLike[str]) -> None:
        """Save the graphs that this view opens on."""
        self._write(path, self._picture)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Save this view as one page that needs no Python and no network."""
        from xlab.views.page import page

        self._write(path, lambda: page(self._session, self._tabs, self._selection))

    def _write(self, path: str | os.PathLike[str], text: Callable[[], str]) -> None:
        for edits in ((), *self._session.prepared.values()):
            check_spares(path, inputs_of(self._session.variant(edits).record.module))
        with replacing(path) as file:
            file.write(text().encode())

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        is_static = self._static or os.environ.get(STATIC_VARIABLE, "") not in ("", "0")
        live = {} if is_static else self.widget._repr_mimebundle_()[0]  # type: ignore[index]
        return {**live, "image/svg+xml": self._picture(), "text/plain": repr(self)}

    def __repr__(self) -> str:
        if not (edits := self._selection["edits"]):
            record = self._session.subject.record
            tabs = [each for each in self._tabs if each != "mesh" or is_partitioned(record.final)]
            title = f"<View of {record.module.name}: {', '.join(tabs or self._tabs)}>"
            return "\n".join([title, *self._notes()])
        answer = self._session.answer("comparison", {"edits": edits})
        figures = (f"{each['label']}: {each['before']} → {each['after']}" for each in answer["changes"])
        lines = (f"{each['label']}: {'; '.join(each['sides'])}" for each in answer["lines"][:10])
        return "\n".join(
            [" → ".join(answer["titles"]), *self._notes(), *figures, *lines, *answer["refusals"]]
        )

    def _first_queries(self) -> list[Query]:
        """Those that give the drawings this view opens on."""
        view, snapshot, edits = (self._selection[key] for key in ("view", "snapshot", "edits"))
        record = self._session.variant(tuple(map(tuple, edits))).record

        def scene(snapshot: int, paired: bool = False, edits: Sequence[object] = edits) -> Query:
            return "scene", {"snapshot": snapshot, "paired": paired, "edits": edits}

        if view == "kernels" and record.kernels:
            slowest = max(record.kernels, key=weight_in_a_run).instruction.id
            chosen = self._selection["kernel"]
            return [("kernel", {"id": slowest if chosen is None else chosen, "edits": edits})]
        if view == "mesh":
            return [("mesh", {"edits": edits})]
        if view in PICTURES:
            return [("attribution", {"edits": edits})]
        if view == "steps":
            paired = snapshot > 0 and record.steps[snapshot - 1].changed
            return [scene(snapshot, paired)] if snapshot else [scene(0), scene(len(record.steps))]
        base = [scene(len(self._session.subject.record.steps), edits=[])] if edits else []
        return [] if view in ("cost", "advice") else [*base, scene(len(record.steps))]

    def _picture(self) -> str:
        record = self._session.subject.record
        if self._selection["view"] == "sweep":
            return picture([listing("Sweep", self._session.answer("sweep", {})["text"])], [])
        if self._selection["view"] == "advice" and self._static:
            told = [x for each in finished(self._session.subject) for x in (*wrap(str(each), 100), "")]
            return picture([listing("Advice", [(" ", x) for x in told or ["No findings."]])], self._notes())
        if step := self._selection["tileStep"]:
            kernel = find(self._session.subject, self._selection["kernel"])
            return picture([listing(f"{kernel.name}: {kernel.steps[step - 1].name}", diff(kernel, step))], [])
        if self._selection["view"] == "mesh":
            return picture([mesh_picture(self._session.subject)], self._notes())
        if self._selection["view"] in PICTURES:
            return picture([PICTURES[self._selection["view"]](self._session.subject)], self._notes())
        answers = [self._session.answer(*query) for query in self._first_queries()]
        found = [each for answer in answers for each in answer.get("drawings") or [answer["drawing"]]]
        if not found:
            return picture([bars(record)], self._notes())
        titles = [each["title"] for each in found]
        if len(answers) == 2:
            titles = ["Input", "Result"] if self._selection["view"] == "steps" else self._titles()
        drawings = [Drawing(**each | {"title": title}) for each, title in zip(found, titles, strict=True)]
        has_times = any(_TIME.search(each.markup) for each in drawings)
        return picture(drawings, [self._footnote() if has_times else "", *self._notes()])

    def _notes(self) -> list[str]:
        if edits := self._selection["edits"]:
            return self._session.answer("comparison", {"edits": edits})["notes"]
        return list(self._session.subject.notes)

    def _footnote(self) -> str:
        """Away from the explorer's header, a picture must say for itself what its times are."""
        edits = tuple(map(tuple, self._selection["edits"]))
        records = self._session.subject.record, self._session.variant(edits).record
        targets = dict.fromkeys(each.target for each in records if each.compiler == "xlab")
        return f"Times are predictions for {' and '.join(targets)}." if targets else ""

    def _titles(self) -> list[str]:
        return list(self._session.answer("comparison", {"edits": self._selection["edits"]})["titles"])


def view_of(part: Part, static: bool = False, session: Session | None = None) -> View:
    """The view of a module, a step or a kernel, in `session` or else in the history that it belongs to."""
    if isinstance(part, TileStep):
        assert part.kernel is not None
        view = view_of(part.kernel, static, session)
        view._selection["tileStep"] = part.kernel.steps.index(part) + 1
        return view
    session = session or Session(subject_around(part))
    record = session.subject.record
    if isinstance(part, Module):
        return View(session, ["module"], static)
    if part not in (*record.steps, *record.kernels):
        raise InvalidInputError(f"{part!r} belongs to another history")
    if isinstance(part, Step):
        return View(session, ["steps"], static, snapshot=record.steps.index(part) + 1)
    return View(session, ["kernels"], static, kernel=part.instruction.id)


def display(part: Part) -> dict[str, Any]:
    return view_of(part)._repr_mimebundle_() | {"text/plain": repr(part)}
