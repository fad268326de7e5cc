"""Why two instructions share a kernel, or do not: the fusion pass's decisions, put into words.

An edge that stayed between two kernels has a refusal, and an edge inside a kernel has the move that first
put its ends in one group. The other edges never came before the pass, and the answer says why not.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from html import escape
from itertools import pairwise
from typing import Protocol
from weakref import WeakKeyDictionary

from xlab.hlo.module import Instruction
from xlab.hlo.ops import Fusion
from xlab.record.at_fusion import (
    at_fusion,
    before_fusion,
    edge_at_fusion,
    fusion_snapshot,
    links_at_fusion,
    unseen,
)
from xlab.record.decisions import Decision
from xlab.record.edges import edge_between, maker_of, trip_counts
from xlab.record.logged import LoggedDecision
from xlab.record.lookup import Lookup
from xlab.record.names import Reference, identify
from xlab.record.plans import Plan
from xlab.record.record import Record
from xlab.record.remedies import remedy
from xlab.record.wording import format_bytes, listed, sentence

_USERS_TOLD = 4
#: The rules that cannot be why an array goes from one kernel to another.
_NO_CAUSE = ("in_memory", "not_logged")

#: These ops launch nothing, so an edge to or from one is not fusion's to decide.
PASSES_ARRAYS_ALONG = ("tuple", "while", "conditional", "call", "opt-barrier", "get-tuple-element")
#: The answers that need no decision, and so are the same for XLA's records as for xlab's.
NO_USERS = "Nothing reads it, so it has no user to join."
NO_EDGE = "{consumer} does not read {producer}, so there is no edge to fuse."
OTHER_WAY_ROUND = "It is the other way round: name the producer first."
IN_MEMORY = "{0.name} is a {0.opcode}: it is in memory, and no kernel computes it."
NOT_A_KERNEL = "{0.name} is a {0.opcode}, which only passes arrays along."
AWAITS = "{consumer} waits for {producer}: they are two halves of one asynchronous op, with nothing to fuse."


@dataclass(frozen=True, kw_only=True, repr=False)
class Why:
    """The verdict on one edge. `str()` of it is a few plain sentences.

    `rule` is the refusal's rule, or the move that fused the two. `bytes` is the traffic of an unfused edge,
    a write and a read on every trip of the loops around it. The two times are predictions, and None where
    nothing was priced. Asked about a producer alone, the verdict is on one of its users, and `others` holds
    those on the rest. For a convolution that cuDNN could run, `choice` says who does, with both prices.
    """

    producer: str
    consumer: str | None
    fused: bool = False
    rule: str
    reason: str
    blocker: str | None = None
    limit: float | None = None
    actual: float | None = None
    unfused_us: float | None = None
    fused_us: float | None = None
    bytes: int = 0
    remedy: str = ""
    choice: str = ""
    decision: Decision | None = None
    #: Where the log shows it, the move before which a refused edge could still be fused.
    turning_point: Decision | None = None
    others: tuple["Why", ...] = ()

    @property
    def headline(self) -> str:
        verdict = "was fused" if self.fused else "was not fused"
        return f"{self.producer} {verdict}" + (f" with {self.consumer}." if self.consumer else ".")

    def __str__(self) -> str:
        sentences = [self.headline, self.reason]
        if self.unfused_us is not None and self.fused_us is not None and "µs" not in self.reason:
            sentences.append(f"Predicted: {self.unfused_us:.1f} µs apart, {self.fused_us:.1f} µs together.")
        if self.bytes:
            sentences.append(f"The edge costs {format_bytes(self.bytes)} of memory traffic.")
        told = [" ".join(filter(None, [*sentences, self.remedy])), *map(str, self.others[:_USERS_TOLD])]
        told += [self.choice] * bool(self.choice)
        if len(self.others) > _USERS_TOLD:
            told.append(f"It has {len(self.others) - _USERS_TOLD} more users: name one to hear about it.")
        return "\n".join(told)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        """As paragraphs, since a notebook breaks plain text in the middle of a word."""
        return "".join(f"<p>{escape(each)}</p>" for each in str(self).splitlines())


class Verdicts(Protocol):
    """The two questions below, as another compiler's log answers them."""

    def why(self, producer: Reference, consumer: Reference | None) -> Why: ...

    def why_between(self, first: Instruction, second: Instruction | None) -> Why: ...


def why(record: Record, producer: Reference, consumer: Reference | None = None) -> Why:
    if record.verdicts is not None:
        return record.verdicts.why(producer, consumer)
    first = identify(record, producer)
    verdict = why_between(record, first, None if consumer is None else identify(record, consumer))
    return replace(verdict, choice=_choice(record, first)) if first.opcode == "convolution" else verdict


def _choice(record: Record, convolution: Instruction) -> str:
    for kernel in record.kernels:
        op = kernel.instruction.op
        inside = kernel.module.computations[op.body] if isinstance(op, Fusion) else [kernel.instruction]
        if (own := next((x for x in inside if x.id == convolution.id), None)) is None:
            continue
        ways = record.alternatives(kernel)
        theirs, ours, is_called = ways.get("cuDNN"), ways.get("matmul"), kernel.emitter == "library"
        if theirs is None or not isinstance(ours, Plan):
            break
        cause = " as you asked" if own.marks.emitter else " since it was timed" * bool(kernel.plan.tuning)
        told = f"It runs as {'a cuDNN call' if is_called else 'a generated kernel'}{cause}."
        if not isinstance(theirs, Plan):
            return f"{told} cuDNN cannot take on all that is fused with it."
        is_close = not (cause or is_called) and theirs.predicted_us < ours.predicted_us
        return (
            f"{told} Predicted: {theirs.predicted_us:.1f} µs in cuDNN, {ours.predicted_us:.1f} µs generated."
            + " The library is called only for a clear gain." * is_close
        )
    return ""


def why_between(
    record: Record, first: Instruction, second: Instruction | None, within: Instruction | None = None
) -> Why:
    """The verdict on two instructions of any steps, or on one and all its users.

    If `second` was copied into several kernels, `within` is the fusion around the copy that is meant.
    """
    if record.verdicts is not None:
        return record.verdicts.why_between(first, second)
    if second is not None and awaits(second, first):
        reason = AWAITS.format(producer=first.name, consumer=second.name)
        return Why(producer=first.name, consumer=second.name, rule="asynchronous", reason=reason)
    if cause := unseen(record, first, second):
        edge = second and edge_between(record, first.id, second.id)
        return Why(
            producer=first.name,
            consumer=second.name if second else None,
            rule="not_at_fusion",
            reason=cause,
            bytes=edge.bytes if edge else 0,
        )
    table, producers = before_fusion(record), at_fusion(record, first, "producer")
    if second is None:
        verdicts = [_verdict(record, each, user) for each in producers for user in table.users(each.id)]
        verdicts.sort(key=lambda each: (each.decision is None, each.fused))
        if not verdicts:
            return Why(producer=first.name, consumer=None, rule="no_users", reason=NO_USERS)
        return replace(verdicts[0], others=tuple(verdicts[1:]))
    consumers = at_fusion(record, second, "consumer")
    within = second if isinstance(second.op, Fusion) else within
    kernel = frozenset(each.id for each in at_fusion(record, within, "consumer")) if within else frozenset()
    if edge := edge_between(record, first.id, second.id):
        # The kernel reads the value, even if it also has a copy of what makes it.
        kernel -= {each.id for each in producers}
        verdicts = [_verdict(record, *link, kernel) for link in links_at_fusion(record, first, second)]
        if apart := [each for each in verdicts if not each.fused and each.rule not in _NO_CAUSE]:
            return replace(min(apart, key=lambda each: each.decision is None), bytes=edge.bytes)
        reason = (
            f"The edge was made by {maker_of(record, edge, fusion_snapshot(record))}, after fusion had run."
        )
        return Why(
            producer=first.name, consumer=second.name, rule="not_at_fusion", reason=reason, bytes=edge.bytes
        )
    if producers == consumers and isinstance(producers[0].op, Fusion):
        reason = f"The module came with the fusion {producers[0].name}."
        return Why(producer=first.name, consumer=second.name, fused=True, rule="given", reason=reason)
    if pair := edge_at_fusion(record, first, second):
        return _verdict(record, *pair, kernel)
    return _without_edge(record, producers[0], consumers[-1])


def awaits(done: Instruction, start: Instruction) -> bool:
    return done.opcode.endswith(("-done", "-update")) and start.id in done.operands


def _verdict(
    record: Record, producer: Instruction, consumer: Instruction, kernel: frozenset[int] = frozenset()
) -> Why:
    """`kernel` has the members of the consumer's kernel, if a particular one is meant."""
    table, index = before_fusion(record), _index(record)
    logged = _spellings(table, producer, consumer) if producer.id not in kernel else ()
    if refusals := [each for pair in dict.fromkeys(logged) for each in record.refusals.get(pair, ())]:
        # The last of equals, since a later refusal outdates an earlier one.
        decision = min(reversed(refusals), key=lambda each: _mismatch(each, kernel))
        return _refused(record, producer, consumer, decision)
    barrier = next((x for x in _passed_along(table, producer, consumer) if x.opcode == "opt-barrier"), None)
    if barrier is not None and record.fusion_step is not None:
        return Why(
            producer=producer.name,
            consumer=consumer.name,
            rule="barrier",
            reason=f"The array passes through {barrier.describe()}, and nothing is fused across a barrier.",
            blocker=barrier.name,
            remedy="jax.checkpoint adds one unless it has prevent_cse=False, which is safe inside a scan.",
        )
    if (move := index.joining(producer.id, consumer.id)) is not None:
        return _fused(producer, consumer, move)
    rule, reason = _never_considered(record, producer, consumer)
    return Why(producer=producer.name, consumer=consumer.name, rule=rule, reason=reason)


def _spellings(table: Lookup, producer: Instruction, consumer: Instruction) -> Iterable[tuple[str, str]]:
    """The pairs of names under which an edge may be logged, if ops that compute nothing lie on it."""
    yield producer.name, consumer.name
    chain = _passed_along(table, producer, consumer)
    for reader, value in pairwise([consumer, *chain]):
        yield value.name, reader.name
    if any(each.opcode == "get-tuple-element" for each in chain):
        yield chain[-1].name, consumer.name


def _passed_along(table: Lookup, producer: Instruction, consumer: Instruction) -> list[Instruction]:
    """From the consumer's operand back through the producer, to the instruction that made the array."""
    chains = (table.behind(id) for id in consumer.operands)
    return next((chain for chain in chains if any(each.id == producer.id for each in chain)), [producer])


def _mismatch(decision: Decision, kernel: frozenset[int]) -> int:
    """By how many members the nearest of a decision's groups differs from the kernel that is meant."""
    if not kernel:
        return 0
    return min((len(kernel.symmetric_difference(each.members)) for each in decision.before), default=0)


def _refused(record: Record, producer: Instruction, consumer: Instruction, decision: Decision) -> Why:
    refusal = decision.refusal
    assert refusal is not None
    table = before_fusion(record)
    blocker = table[refusal.blocker] if refusal.blocker is not None and refusal.blocker in table else None
    edge = edge_between(record, producer.id, consumer.id)
    trips = _index(record).trips.get(table.home(producer.id).name, 1)
    return Why(
        producer=producer.name,
        consumer=consumer.name,
        rule=refusal.rule,
        reason=sentence(str(refusal)),
        blocker=blocker.name if blocker else None,
        limit=refusal.limit,
        actual=refusal.actual,
        unfused_us=decision.unfused_us,
        fused_us=decision.fused_us,
        bytes=edge.bytes if edge else 2 * producer.shape.bytes * trips,
        remedy=remedy(refusal, blocker),
        decision=decision,
    )


def _fused(producer: Instruction, consumer: Instruction, decision: Decision) -> Why:
    return Why(
        producer=producer.name,
        consumer=consumer.name,
        fused=True,
        rule=decision.move,
        reason=describe_move(decision),
        unfused_us=decision.unfused_us,
        fused_us=decision.fused_us,
        decision=decision,
    )


def move_number(record: Record, decision: Decision | None) -> int | None:
    """A decision's place among the moves that were made."""
    return _index(record).move_numbers.get(id(decision))


def describe_move(decision: Decision) -> str:
    if isinstance(decision, LoggedDecision):
        return decision.account
    users = listed(decision.consumers)
    told = {
        "copy": f"Fusion copied {decision.producer} into {users}, so its value never goes to memory there",
        "merge": f"Fusion merged {decision.producer} with {users}, and kept it as an extra output",
        "siblings": f"Fusion joined {decision.producer} and {users}, which read the same operand",
    }[decision.move]
    return told + (", because it was told to." if decision.forced else ".")


def _without_edge(record: Record, first: Instruction, second: Instruction) -> Why:
    """Neither reads the other directly, but fusion may have weighed them as siblings."""
    table, index = before_fusion(record), _index(record)
    if refusals := record.refusals.get((first.name, second.name)):
        return replace(_refused(record, first, second, refusals[-1]), bytes=0)
    if (move := index.joining(first.id, second.id)) is not None:
        return _fused(first, second, move)
    # NumPy hides its broadcasts, so whoever names the two ends of one means the edge into it.
    for between in table.users(first.id):
        is_its_broadcast = between.opcode == "broadcast" and between.id in second.operands
        if is_its_broadcast and index.joining(between.id, second.id) is not None:
            return replace(_verdict(record, first, between), consumer=second.name)
    users = [each.name for each in table.users(first.id)]
    reason = NO_EDGE.format(producer=first.name, consumer=second.name)
    if second.id in first.operands:
        hint = OTHER_WAY_ROUND
    else:
        hint = f"{first.name} is read by {listed(users)}." if users else ""
    return Why(producer=first.name, consumer=second.name, rule="no_edge", reason=reason, remedy=hint)


def _never_considered(record: Record, producer: Instruction, consumer: Instruction) -> tuple[str, str]:
    table = before_fusion(record)
    origin = table.behind(producer.id)[-1]
    if origin.opcode in ("parameter", "constant"):
        return "in_memory", IN_MEMORY.format(origin)
    for each in (origin, consumer):
        if each.opcode in PASSES_ARRAYS_ALONG:
            return "not_a_kernel", NOT_A_KERNEL.format(each)
    if record.fusion_step is None:
        cause = ", since the module came with a schedule" * record.module.is_scheduled
        return "fusion_did_not_run", f"The fusion pass did not run{cause}."
    for each in (producer, consumer):
        if each.opcode in ("reshape", "bitcast"):
            return "free_reshape", f"{each.name} only gives an array in memory a new shape, at no cost."
    return "not_logged", f"{record.compiler} logged no decision on this edge."


class _Index:
    """The moves by member, so that asking about every edge takes time in step with their number."""

    def __init__(self, record: Record) -> None:
        self.trips = trip_counts(record.lineage.snapshot(fusion_snapshot(record)))
        self.move_numbers = {id(each): n for n, each in enumerate(x for x in record.decisions if x.fused)}
        self._moves: dict[int, list[Decision]] = {}
        for decision in record.decisions:
            if decision.fused:
                for member in {member: None for group in decision.after for member in group.members}:
                    self._moves.setdefault(member, []).append(decision)

    def joining(self, first: int, second: int) -> Decision | None:
        """The first move that put two instructions in one group."""
        for move in self._moves.get(second, ()):
            if any(first in each.members and second in each.members for each in move.after):
                return move
        return None


_INDEXES: WeakKeyDictionary[Record, _Index] = WeakKeyDictionary()


def _index(record: Record) -> _Index:
    if record not in _INDEXES:
        _INDEXES[record] = _Index(record)
    return _INDEXES[record]
