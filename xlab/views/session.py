"""The explorer's side of the conversation: named queries in, JSON out. widgets/types.d.ts has their shapes.

Every query carries the what-if edits of the variant that it is about. So nothing here has a current
variant, undoing is only asking with fewer edits, and an exported page is just a set of answers.
A query may also name a `sibling`, which has a session of its own.
"""

from collections.abc import Callable, Mapping
from typing import Any

from xlab.advice.finding import Finding
from xlab.errors import InvalidInputError
from xlab.views import details
from xlab.views.advice import findings
from xlab.views.chains import derivation, tile_map
from xlab.views.costs import charts
from xlab.views.fusion import replay
from xlab.views.kernels import facts, reads
from xlab.views.mesh import overview, pieces
from xlab.views.outline import outline
from xlab.views.places import costs, listing
from xlab.views.product import products
from xlab.views.steps import passes
from xlab.views.steps.scenes import Scenes
from xlab.views.subject import Subject
from xlab.views.tiles import steps as tiles
from xlab.views.what_if import comparison, differences, measuring
from xlab.views.what_if.comparison import Edit

Edits = tuple[Edit, ...]

#: Variants past this many are forgotten, oldest first, and compiled again if they are wanted.
_VARIANTS_KEPT = 12
_NOT_WHAT_IFS = ("history", "second opinion", findings.TRY)

#: The queries that are functions of one subject, under their own names. `Session.answer` has the others.
_QUERIES: Mapping[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (
        *(passes.step, passes.firings, passes.metrics, passes.changes, passes.text),
        *(details.instruction, details.story, details.catalogue),
        *(replay.moves, replay.edge, replay.traffic),
        *(facts.kernel, facts.code, reads.reads, products.product),
        *(derivation.derivation, tile_map.tile_map),
        *(tiles.tile_steps, tiles.tile_step, tiles.tile_picture),
        *(costs.attribution, costs.costliest, listing.listing, listing.members, listing.assembly),
        *(charts.chart, charts.peak),
        *(overview.mesh, pieces.pieces),
        findings.advice,
    )
}


class Session:
    """`prepared` holds variants that were worked out beforehand, by label. `title` is the subject's own."""

    def __init__(
        self, subject: Subject, prepared: Mapping[str, Subject] | None = None, title: str = "As compiled"
    ) -> None:
        self.subject = subject
        self.prepared: dict[str, Edits] = {}
        self._title = title
        self._given: dict[Edits, Subject] = {(): subject}
        for label, variant in (prepared or {}).items():
            # Under its edits, a variant also answers a click on the edge that it flips.
            is_what_if = comparison.is_what_if_of(subject, variant)
            edits = tuple(comparison.edits_between(subject, variant)) if is_what_if else ()
            self.prepared[label] = edits if edits not in self._given else (("history", label),)
            self._given[self.prepared[label]] = variant
        self._compiled: dict[Edits, Subject] = {}
        self._scenes: dict[Edits, Scenes] = {}
        self._siblings: dict[int, Session] = {}

    def answer(self, name: str, arguments: Mapping[str, Any]) -> Any:
        given = {key: value for key, value in arguments.items() if value is not None}
        siblings = self.subject.siblings
        answer = self.sibling(given.pop("sibling", None))._answer(name, given)
        if name != "outline":
            return answer
        return answer | {
            "siblings": siblings
            and {
                "names": siblings.names,
                "first": siblings.current,
                "current": siblings.current if arguments.get("sibling") is None else arguments["sibling"],
                "isSweep": siblings.overview is not None,
            }
        }

    def sibling(self, number: int | None) -> "Session":
        """The session on another of the dump's modules, or of the sweep's values."""
        if number is None or (siblings := self.subject.siblings) is None:
            return self
        if number not in self._siblings:
            self._siblings[number] = Session(siblings.open(number))
        return self._siblings[number]

    def _answer(self, name: str, given: dict[str, Any]) -> Any:
        edits: Edits = tuple(map(tuple, given.pop("edits", ())))
        subject = self.variant(edits)
        match name:
            case "outline":
                prepared = [{"label": label, "edits": known} for label, known in self.prepared.items()]
                return outline(subject) | {"prepared": prepared}
            case "scene" | "places":
                if edits not in self._scenes:
                    self._scenes[edits] = Scenes(subject.record)
                return getattr(self._scenes[edits], name)(**given)
            case "sweep" if subject.siblings and subject.siblings.overview:
                return subject.siblings.overview()
            case "profile" if subject.profile:
                return subject.profile().card
            case "differences":
                return {"titles": self._titles(edits)} | differences.in_words(self.subject, subject)
            case "comparison":
                is_what_if = all(edit[0] not in _NOT_WHAT_IFS for edit in edits)
                return comparison.comparison(self.subject, subject, self._titles(edits), edits, is_what_if)
            case "measurement" if finding := self._finding(edits):
                return findings.measurement(finding)
            case "agreement" if finding := self._finding(edits):
                return findings.verdict(finding)
            case "measurement":
                return measuring.measurement(self.subject, subject)
            case "agreement":
                return measuring.agreement(self.subject, subject)
        return _QUERIES[name](subject, **given)

    def _finding(self, edits: Edits) -> Finding | None:
        """The finding whose variant the edits name, if they do."""
        is_tried = len(edits) == 1 and edits[0][0] == findings.TRY
        return findings.finding_at(self.subject, edits[0][1]) if is_tried else None

    def _titles(self, edits: Edits) -> tuple[str, str]:
        if self._finding(edits):
            return self._title, "With the change"
        return self._title, next((x for x, known in self.prepared.items() if known == edits), "What if")

    def variant(self, edits: Edits) -> Subject:
        """The subject after some edits. It is compiled from the variant that lacks only the last of them."""
        if (known := self._given.get(edits) or self._compiled.get(edits)) is not None:
            return known
        if finding := self._finding(edits):
            return self._given.setdefault(edits, finding.variant._subject())
        parent = self.variant(edits[:-1])
        if edits[-1][0] == "second opinion" and parent.second_opinion is not None:
            variant = self._compiled[edits] = parent.second_opinion(int(edits[-1][1]))
        elif parent.what_if is None or edits[-1][0] in _NOT_WHAT_IFS:
            raise InvalidInputError("this history cannot be compiled again")
        else:
            variant = self._compiled[edits] = parent.what_if(**comparison.keywords([edits[-1]]))
        if len(self._compiled) > _VARIANTS_KEPT:
            oldest = next(iter(self._compiled))
            del self._compiled[oldest]
            self._scenes.pop(oldest, None)
        return variant
