"""Fusion's log: its moves and refusals as the record keeps them, by name and with their numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from xlab.hlo.editor import Reason
from xlab.passes.fusion.groups import Group, Grouping
from xlab.passes.fusion.moves import Move
from xlab.record.decisions import Candidate, Decision, Refusal

#: Past this many times the arithmetic, a slower fusion's reason mentions its recomputation.
NOTABLE_RECOMPUTATION = 1.5

#: The names of an edge's producer and of its consumers.
_Ends = tuple[str, tuple[str, ...]]


class DecisionLog:
    def __init__(self, grouping: Grouping) -> None:
        self.grouping, self.graph = grouping, grouping.graph
        self.decisions: list[Decision] = []

    def made(self, move: Move, passed_over: tuple[Candidate, ...], forced: bool) -> None:
        self.decisions.append(self._decision(move, self._ends(move), forced=forced, queue=passed_over))

    def candidate(self, move: Move) -> Candidate:
        return Candidate(move.kind, *self._ends(move), move.saved_us)

    def trimmed(self, group: Group, rest: Group | None) -> None:
        """The last move also left `group` with fewer outputs, or none."""
        last = self.decisions[-1]
        before = last.before if group.record in last.after else (*last.before, group.record)
        after = [each for each in last.after if each != group.record] + ([rest.record] if rest else [])
        self.decisions[-1] = replace(last, before=before, after=tuple(after))

    def could_not_force(self, producer: int, consumer: int, refusal: Refusal) -> None:
        first, second = self.graph[producer].name, self.graph[consumer].name
        refused = Decision(move="merge", producer=first, consumers=(second,), refusal=refusal, forced=True)
        self.decisions.append(refused)

    def left_apart(
        self,
        id: int,
        user: Group,
        outcome: Move | Refusal,
        unfused_us: float | None = None,
        fused_us: float | None = None,
    ) -> None:
        """The last word on the edge that carries the value `id` to `user`."""
        producer = self.graph[id].name
        consumers = self._readers(user, [id]) or self._readers(user, user.inputs)
        if isinstance(outcome, Move):
            refusal = _not_faster(outcome, id)
            self.decisions.append(self._decision(outcome, (producer, consumers), refusal=refusal))
            return
        before = (self.grouping.owner[id].record, user.record)
        self.decisions.append(
            Decision(
                move="copy",
                producer=producer,
                consumers=consumers,
                before=before,
                refusal=outcome,
                unfused_us=unfused_us,
                fused_us=fused_us,
            )
        )

    def left_unchained(
        self, heroes: Sequence[int], refusal: Refusal, unfused_us: float | None, fused_us: float | None
    ) -> None:
        """The compound move that was not made, between a chain's first product and its other heroes."""
        beside = {id for group in self.grouping.groups if heroes[0] in group.members for id in group.members}
        if apart := tuple(self.graph[id].name for id in heroes if id not in beside):
            first = self.graph[heroes[0]].name
            refused = Decision(move="copy", producer=first, consumers=apart, refusal=refusal)
            self.decisions.append(replace(refused, unfused_us=unfused_us, fused_us=fused_us))

    def _decision(self, move: Move, ends: _Ends, **outcome: Any) -> Decision:
        producer, consumers = ends
        return Decision(
            move=move.kind,
            producer=producer,
            consumers=consumers,
            before=tuple(group.record for group in move.before),
            after=tuple(group.record for group, _ in move.after),
            unfused_us=move.unfused_us,
            fused_us=move.fused_us,
            **outcome,
        )

    def _ends(self, move: Move) -> _Ends:
        """The instructions at the two ends of a move's edge. Siblings have none, and go by their outputs."""
        read = [id for id in move.producer.outputs if any(id in user.inputs for user in move.consumers)]
        consumers = tuple(name for user in move.consumers for name in self._readers(user, read))
        producer = self.graph[(read or move.producer.outputs)[0]].name
        return producer, tuple(dict.fromkeys(consumers)) or (self.graph[move.consumers[0].outputs[0]].name,)

    def _readers(self, user: Group, values: Iterable[int]) -> tuple[str, ...]:
        found = {id for value in values for id in self.grouping.uses[value] if id in user.members}
        return tuple(self.graph[id].name for id in sorted(found))


def _not_faster(move: Move, edge: int) -> Refusal:
    plan = move.after[-1][0].plan
    assert plan is not None
    sentence = "fused they are predicted to take {fused:,.1f} µs, against {unfused:,.1f} µs apart"
    if f"{move.fused_us:.1f}" == f"{move.unfused_us:.1f}":
        sentence = "they are predicted to take {fused:,.1f} µs whether fused or not"
    if (times := plan.work.recomputation) > NOTABLE_RECOMPUTATION:
        sentence += "; the {emitter} kernel would do {times:.1f} times the arithmetic"
    reason = Reason(sentence, fused=move.fused_us, unfused=move.unfused_us, emitter=plan.emitter, times=times)
    remedy = "It is legal, so a what-if can fuse it anyway."
    return Refusal("not_faster", reason, edge, move.unfused_us, move.fused_us, remedy)
