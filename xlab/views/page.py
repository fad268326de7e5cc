"""The explorer as one HTML file: its script, and the answers to the queries that it can be led to ask.

A small program is saved whole. Of a large one, every step's first page, every kernel's plan and every
verdict between kernels are saved, then further pages and code up to the limits below.
"""

import base64
import gzip
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from html import escape
from itertools import chain, islice
from typing import Any

from xlab.analysis.sharding import is_partitioned
from xlab.errors import Error
from xlab.record.edges import kernel_edges
from xlab.record.kernels import Kernel
from xlab.runtime.progress import progress
from xlab.views import assets
from xlab.views.advice import findings
from xlab.views.costs.charts import CHARTS
from xlab.views.kernels.figures import weight_in_a_run
from xlab.views.places.listing import kernels_shown_first
from xlab.views.session import Edits, Session
from xlab.views.tiles.steps import PICTURES

FURTHER_PAGES = 150
KERNELS_WITH_CODE = 24
PAGES_OF_A_FINDING = 8
KERNELS_WITH_TILES = 8

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title} · xlab</title>
<style>body {{ margin: 0; }}
{style}</style>
<body>
<script type="application/gzip" id="answers">{answers}</script>
<script type="application/gzip" id="plotly">{plotly}</script>
<script type="module">{script}await entry.render();</script>
</html>
"""
_NODE = re.compile(r' data-id="(\d+)"')
_LINK = re.compile(r' data-value="(\d+)" data-reader="(\d+)"(?: data-within="(\d+)")?')


def page(session: Session, tabs: Sequence[str], selection: dict[str, Any]) -> str:
    with progress("Exporting") as bar:
        answers = _Answers(session, bar.update)
        for edits in ((), *session.prepared.values()):
            _Crawl(answers, edits).run()
        if "advice" in tabs:
            _save_advice(answers, can_try="what-if" in tabs)
        if (siblings := session.subject.siblings) and siblings.overview:
            answers.ask("sweep", {"edits": ()})
            for number in set(range(len(siblings.names))) - {siblings.current}:
                _Crawl(answers, (), number).run()
    stored = {"views": tabs, "selection": selection, "queries": answers.queries}
    text = f'{json.dumps(stored)[:-1]}, "answers": [{",".join(answers.texts)}]}}'
    return _PAGE.format(
        title=escape(session.subject.record.module.name),
        style=assets.stylesheet(),
        answers=_packed(text.encode()),
        plotly=_packed(assets.plotly_script()),
        script=assets.script("page.js"),
    )


def _save_advice(answers: "_Answers", can_try: bool) -> None:
    with suppress(Error):  # The view then says that its answer was not saved.
        findings.finished(answers.session.subject)
        for card in answers.ask("advice", {"turn": 0, "edits": ()})["findings"]:
            if card["edit"] and can_try:
                _Crawl(answers, (tuple(card["edit"]),)).compare()


def _packed(data: bytes) -> str:
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()


class _Answers:
    """Each query asked so far, with the number of its answer. Equal answers are stored once."""

    def __init__(self, session: Session, on_progress: Callable[[], object]) -> None:
        self.session, self._on_progress = session, on_progress
        self.queries: list[tuple[str, dict[str, Any], int]] = []
        self.texts: dict[str, int] = {}
        self._asked: set[str] = set()

    def ask(self, name: str, arguments: dict[str, Any]) -> Any:
        """None if this was asked before, or has no answer."""
        if (key := json.dumps([name, arguments], sort_keys=True)) in self._asked:
            return None
        self._asked.add(key)
        self._on_progress()
        try:
            # A page may be shared, so it quotes only the lines that made ops.
            answer = self.session.answer(name, arguments | ({"whole": False} if name == "listing" else {}))
        except Error:
            return None
        if name == "outline":
            answer |= {"canWhatIf": False, "canAskXlab": False, "canMeasure": False, "switchable": []}
            if answer["siblings"] and not answer["siblings"]["isSweep"]:
                answer["siblings"] = None  # A page that is shared shows no other module of its dump.
        if name == "edge" and answer["edit"]:
            is_prepared = (*arguments["edits"], tuple(answer["edit"])) in self.session.prepared.values()
            answer["edit"] = answer["edit"] if is_prepared else None
        self.queries.append((name, arguments, self.texts.setdefault(json.dumps(answer), len(self.texts))))
        return answer


class _Crawl:
    """Asks, for one variant, what the views in widgets/ would."""

    def __init__(self, answers: _Answers, edits: Edits, sibling: int | None = None) -> None:
        self._answers, self._edits, self._sibling = answers, edits, sibling
        self._subject = answers.session.sibling(sibling).variant(edits)
        self._record = self._subject.record

    def ask(self, query: str, /, **arguments: Any) -> Any:
        return self._answers.ask(query, arguments | {"edits": self._edits, "sibling": self._sibling})

    def run(self) -> None:
        for name in ("outline", "moves", "traffic", "peak"):
            self.ask(name)
        for name in ("comparison", "differences", "measurement", "agreement") if self._edits else ():
            self.ask(name)
        for name in CHARTS:
            self.ask("chart", name=name)
        for id, *_ in self.ask("catalogue"):
            self._instruction(id=id)
            self.ask("story", id=id)
        for each in kernel_edges(self._record):
            outer = each.consumer.instruction
            within = {} if each.readers[0] is outer else {"within": outer.id}
            self.ask("edge", value=each.value.id, reader=each.readers[0].id, **within)
        self._places()
        self._mesh()
        self._steps()
        self._kernels()

    def compare(self) -> None:
        """Only what the What-if view opens on."""
        for name in ("outline", "costliest", "comparison", "differences", "measurement", "agreement"):
            self.ask(name)
        self._mesh()
        if first := self._scene(len(self._record.steps), False):
            for _ in islice(self._further(len(self._record.steps), False, first), PAGES_OF_A_FINDING):
                pass

    def _mesh(self) -> None:
        if is_partitioned(self._record.final) and (answer := self.ask("mesh")):
            for each in (*answer["collectives"], *answer["arrays"]):
                for array in each["arrays"]:
                    self.ask("pieces", **array["pieces"])

    def _instruction(self, **arguments: Any) -> None:
        answer = self.ask("instruction", **arguments)
        for array in answer["arrays"] if answer else ():
            self.ask("pieces", **array["pieces"])

    def _places(self) -> None:
        for name in ("attribution", "costliest", "listing"):
            self.ask(name)
        for each in self._record.launched:
            self.ask("members", id=each.instruction.id)
        for each in kernels_shown_first(self._subject)[:KERNELS_WITH_CODE]:
            self.ask("assembly", id=each.instruction.id)
        for each in (each for each in self._record.launched if each.code is None):
            self.ask("assembly", id=each.instruction.id)

    def _steps(self) -> None:
        steps = self._record.steps
        stages = [(len(steps), False), (0, False), (self._record.fusion_step or 0, False)]
        if self._record.compiler != "xlab" and self._record.fusion_step is not None:
            stages.append((self._record.fusion_step + 1, False))
        for snapshot in range(len(steps) + 1):
            is_change = snapshot > 0 and steps[snapshot - 1].changed
            for name in ("metrics", "changes", *(("text",) if is_change or not snapshot else ())):
                self.ask(name, snapshot=snapshot)
            for each in self.ask("step", snapshot=snapshot)["rules"]:
                self.ask("firings", snapshot=snapshot, rule=each["rule"])
            stages += [(snapshot, True)] * is_change
        firsts = [(stage, self._scene(*stage)) for stage in stages]
        further = chain.from_iterable(self._further(*stage, first) for stage, first in firsts if first)
        idle = (self._scene(n, False) for n, each in enumerate(steps, 1) if not each.changed)
        for _ in islice(chain(further, idle), FURTHER_PAGES):
            pass

    def _further(self, snapshot: int, paired: bool, first: dict[str, Any]) -> Iterator[None]:
        """Asks for one more of a stage's other pages each time that it is advanced."""
        for collapse in dict.fromkeys([first["collapse"], first["collapse"] != first["hasFusions"]]):
            self.ask("places", snapshot=snapshot, paired=paired, collapse=collapse)
            for computation, _ in first["computations"]:
                part = {"computation": computation, "collapse": collapse}
                opened = self._scene(snapshot, paired, **part, page=0)
                for show, _ in opened["shows"] if opened else ():
                    shown = self._scene(snapshot, paired, **part, show=show, page=0)
                    yield
                    for number in range(1, shown["pages"] if shown else 0):
                        self._scene(snapshot, paired, **part, show=show, page=number)
                        yield

    def _scene(self, snapshot: int, paired: bool, **choices: Any) -> Any:
        answer = self.ask("scene", snapshot=snapshot, paired=paired, **choices)
        for side, drawing in enumerate(answer["drawings"] if answer else (), snapshot - paired):
            self._contents(drawing["markup"], side)
        return answer

    def _kernels(self) -> None:
        kernels = sorted(self._record.kernels, key=weight_in_a_run, reverse=True)
        products, tiled, chains = [], [], []
        for each in kernels:
            if answer := self.ask("kernel", id=each.instruction.id):
                self._contents(answer["drawing"]["markup"], len(self._record.steps))
                products += [each] * answer["hasProduct"]
                tiled += [each] * answer["hasTiles"]
                chains += [each] * answer["isChain"]
        self._tiles(tiled)
        for each in chains[:KERNELS_WITH_CODE]:
            self.ask("derivation", id=each.instruction.id)
            self.ask("tile_map", id=each.instruction.id)
        for each in products[:KERNELS_WITH_CODE]:
            self.ask("product", id=each.instruction.id)
        for each in kernels[:KERNELS_WITH_CODE]:
            for warp in (False, True):
                self.ask("reads", id=each.instruction.id, row=0, column=0, warp=warp)
        for each in [each for each in kernels if each.code][:KERNELS_WITH_CODE]:
            self.ask("code", id=each.instruction.id, language="llvm_ir")
            self.ask("assembly", id=each.instruction.id)

    def _tiles(self, kernels: Sequence[Kernel]) -> None:
        """A model's layers repeat their kernels, so the first of each kind goes before any second."""
        firsts = {(each.plan.space, each.plan.launches): each for each in reversed(kernels)}.values()
        for kernel in sorted(kernels, key=lambda each: each not in firsts)[:KERNELS_WITH_TILES]:
            id = kernel.instruction.id
            self.ask("code", id=id, language="tile_ir")
            for step in range(len(self.ask("tile_steps", id=id)["steps"])):
                self.ask("tile_step", id=id, step=step)
                for picture in PICTURES:
                    self.ask("tile_picture", id=id, step=step, picture=picture)

    def _contents(self, markup: str, snapshot: int) -> None:
        for id in map(int, _NODE.findall(markup)):
            self._instruction(id=id, snapshot=snapshot)
            self.ask("story", id=id)
        for value, reader, within in _LINK.findall(markup):
            self.ask(
                "edge", value=int(value), reader=int(reader), **({"within": int(within)} if within else {})
            )
