"""The explorer's side of the conversation: named queries in, JSON out. widgets/types.d.ts has their shapes.

Every query carries the what-if edits of the variant that it is about. So nothing here has a current
variant, undoing is only asking with fewer edits, and an exported page is just a set of answers.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xlab.errors import InvalidInputError
from xlab.record.wording import format_bytes, format_time, plural
from xlab.views import charts, comparison, details, fusion, kernels, products, reads, steps
from xlab.views.comparison import Edit
from xlab.views.scenes import Scenes
from xlab.views.subject import Subject

Edits = tuple[Edit, ...]

#: Variants past this many are forgotten, oldest first, and compiled again if they are wanted.
_VARIANTS_KEPT = 12

_QUERIES: Mapping[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (
        *(steps.step, steps.firings, steps.metrics, steps.changes, steps.text),
        *(details.instruction, details.story, details.catalogue),
        *(fusion.moves, fusion.edge, fusion.traffic),
        *(kernels.kernel, kernels.code, reads.reads, products.product),
        *(charts.chart, charts.peak),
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
            is_what_if = variant.record.module is subject.record.module and variant.target is subject.target
            edits = tuple(comparison.edits_between(subject, variant)) if is_what_if else ()
            self.prepared[label] = edits if edits not in self._given else (("history", label),)
            self._given[self.prepared[label]] = variant
        self._compiled: dict[Edits, Subject] = {}
        self._scenes: dict[Edits, Scenes] = {}

    def answer(self, name: str, arguments: Mapping[str, Any]) -> Any:
        given = {key: value for key, value in arguments.items() if value is not None}
        edits: Edits = tuple(map(tuple, given.pop("edits", ())))
        subject = self.variant(edits)
        match name:
            case "outline":
                return self._outline(subject)
            case "scene" | "places":
                if edits not in self._scenes:
                    self._scenes[edits] = Scenes(subject.record)
                return getattr(self._scenes[edits], name)(**given)
            case "profile" if subject.profile:
                return subject.profile().card
            case "comparison":
                label = next((label for label, known in self.prepared.items() if known == edits), "What if")
                is_what_if = all(edit[0] not in ("history", "second opinion") for edit in edits)
                return comparison.comparison(self.subject, subject, (self._title, label), is_what_if)
            case "measurement" | "agreement":
                return getattr(comparison, name)(self.subject, subject)
        return _QUERIES[name](subject, **given)

    def variant(self, edits: Edits) -> Subject:
        if (known := self._given.get(edits) or self._compiled.get(edits)) is not None:
            return known
        parent = self.variant(edits[:-1])
        if edits[-1][0] == "second opinion" and parent.second_opinion is not None:
            variant = self._compiled[edits] = parent.second_opinion(int(edits[-1][1]))
        elif parent.what_if is None or edits[-1][0] in ("history", "second opinion"):
            raise InvalidInputError("this history cannot be compiled again")
        else:
            variant = self._compiled[edits] = parent.what_if(**comparison.keywords([edits[-1]]))
        if len(self._compiled) > _VARIANTS_KEPT:
            oldest = next(iter(self._compiled))
            del self._compiled[oldest]
            self._scenes.pop(oldest, None)
        return variant

    def _outline(self, subject: Subject) -> dict[str, Any]:
        record = subject.record
        slowest = max((each.weight for each in record.kernels), default=0) or 1
        return {
            "name": record.module.name,
            "summary": _summary(subject),
            "failure": record.failure,
            "compiler": record.compiler,
            "notes": list(subject.notes),
            "isFragment": subject.is_fragment,
            "fusionSnapshot": record.fusion_step,
            "steps": [{"name": x.name, "path": x.path, "changed": x.changed} for x in record.steps],
            "kernels": [
                {
                    "id": each.instruction.id,
                    "name": each.name,
                    "emitter": each.emitter,
                    "time": each.format_weight(),
                    "share": each.weight / slowest,
                }
                for each in record.kernels
            ],
            "canWhatIf": subject.what_if is not None,
            "canAskXlab": subject.second_opinion is not None,
            "canMeasure": subject.profile is not None,
            "switchable": subject.switchable if subject.what_if else (),
            "prepared": [{"label": label, "edits": edits} for label, edits in self.prepared.items()],
        }


def _summary(subject: Subject) -> str:
    record = subject.record
    if record.compiler != "xlab":
        kernels = f" · {plural(len(record.kernels), 'kernel')}" * (not record.failure)
        memory = f" · {format_bytes(record.buffers.total_bytes)} allocated" if record.buffers else ""
        return f"compiled by {record.compiler} for {record.target}{kernels}{memory}"
    if subject.is_fragment or record.failure:
        return ""
    time = format_time(record.estimate(record.final).predicted_us)
    parts: Sequence[str] = [
        f"{plural(len(record.kernels), 'kernel')} by {record.compiler}",
        f"predicted {time} on {record.target}",
        f"peak {format_bytes(record.buffers.peak_bytes)}" if record.buffers else "",
    ]
    return " · ".join(filter(None, parts))
