"""What the Derivation view asks: a chain's kernels planned again with one rule more each time.

A chain may have several kernels, as a gradient's has. It is stored or not as a whole, so the figures are
those of them all.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from xlab.analysis.cost import instruction_cost
from xlab.cost.refusals import Refused
from xlab.emitters.chain import CHAIN
from xlab.emitters.chain.loops import EQUATIONS, Fold
from xlab.emitters.chain.plan import ChainPlan
from xlab.emitters.chain.search import plan_chain
from xlab.errors import InvalidInputError
from xlab.hlo.marks import ChainRule
from xlab.hlo.tuning import Tuning
from xlab.record.at_fusion import at_fusion, before_fusion, fusion_snapshot
from xlab.record.decisions import Decision
from xlab.record.kernels import Kernel
from xlab.record.lookup import lookup
from xlab.record.record import Record
from xlab.record.wording import format_bytes, format_count, format_time
from xlab.views.kernels.facts import find
from xlab.views.subject import Subject

Json = dict[str, Any]
#: For each letter of an equation, the instructions that it stands for.
Letters = dict[str, list[int]]

_FORWARD_RESULT = "forward-result"
#: The pass that allows each stage.
_PASSES = {"Recomputed": "chain-finder"} | {rule: rule for rule in (_FORWARD_RESULT, *EQUATIONS)}
_EFFECTS: dict[ChainRule, str] = {
    "factor-out": "The factor is applied after the loop, so the sum need not wait.",
    "running-maximum": "The sum starts before u is known. It is repaired when top, the largest y, grows.",
    "skip-tiles": "The loop takes the tiles that are needed, and masks only where it must.",
}
_FOLDS = {"add": "sum", "maximum": "max", "minimum": "min"}


class _Stage(NamedTuple):
    """`plans`, `flops` and `time_us` are the chain's after this stage, where it has figures of its own."""

    name: str
    text: str
    state: str = "applied"
    equation: str = ""
    letters: Letters | None = None
    plans: Sequence[ChainPlan] = ()
    flops: float = 0
    time_us: float | None = None

    def planned(self, plans: Sequence[ChainPlan]) -> "_Stage":
        if not plans:
            return self._replace(text=f"{self.text} With no more than this, no schedule fits a block.")
        flops, time = sum(x.work.matrix_flops for x in plans), sum(x.predicted_us for x in plans)
        return self._replace(plans=plans, flops=flops, time_us=time)


def chain_plan(subject: Subject, kernel: Kernel) -> ChainPlan:
    """A saved file keeps no schedule, so its kernel is planned again."""
    plan, plans = kernel.plan, subject.record.plans
    if not isinstance(plan, ChainPlan) and plans and kernel.emitter == CHAIN.name:
        home = kernel.module.computations[kernel.computation]
        plan = plans.cost_of(kernel.module, home, kernel.instruction) or plan
    if not isinstance(plan, ChainPlan):
        raise InvalidInputError("this kernel has no plan as a chain of products")
    return plan


def derivation(subject: Subject, id: int) -> Json:
    record, kernel = subject.record, find(subject, id)
    move, kernels = _chain_of(record, kernel)
    plans = [chain_plan(subject, each) for each in kernels]
    stages = [*(_before_fusion(subject, move) if move else ()), *_in_kernels(subject, plans)]
    times = [each.time_us for each in stages if each.time_us is not None]
    table = lookup(kernel.module)

    def mention(id: int) -> Json:
        own = table.source(id) if id in table else record.lineage.instruction(id)
        return {"id": own.id, "name": own.name}

    def fold(each: Fold) -> Json:
        return mention(each.hero.id) | {"kind": "product" if each.hero.other else _FOLDS[each.hero.opcode]}

    rows, earlier = [], None
    for stage in stages:
        letters = stage.letters or {}
        loops = [[[*map(fold, loop)] for loop in plan.chain.loops] for plan in stage.plans]
        rows.append(
            {
                "name": stage.name,
                "pass": _PASSES.get(stage.name),
                "state": stage.state,
                "equation": stage.equation,
                "text": stage.text,
                "letters": [(x, [*map(mention, dict.fromkeys(ids))]) for x, ids in letters.items()],
                "kernels": [
                    {"isCurrent": x is kernel, "loops": y} for x, y in zip(kernels, loops, strict=False)
                ],
                "figures": _figures(stage, earlier, max(times)),
            }
        )
        earlier = stage.time_us or earlier
    whose = f" They are for all {len(kernels)} of the chain's kernels: the others' loops are dashed." * (
        len(kernels) > 1
    )
    where = "" if subject.is_fragment else f" on {record.target}"
    return {"caption": f"Each line adds to those above. Times are predicted{where}.{whose}", "stages": rows}


def _figures(stage: _Stage, earlier: float | None, most: float) -> Json | None:
    if stage.time_us is None:
        return None
    change = round(stage.time_us - (earlier or stage.time_us), 1)
    return {
        "flops": format_count(stage.flops),
        "time": format_time(stage.time_us),
        "share": stage.time_us / most,
        "saving": f"{'−' if change < 0 else '+'}{format_time(abs(change))}" if change else "",
        "trend": (change > 0) - (change < 0),
    }


def _chain_of(record: Record, kernel: Kernel) -> tuple[Decision | None, list[Kernel]]:
    """The move that made a kernel, if it is in the record, and all the kernels that this move made."""

    def move_of(each: Kernel) -> Decision | None:
        written = {x.id for x in at_fusion(record, each.instruction, "producer")}
        return next((x for x in moves if any(written.intersection(y.outputs) for y in x.after)), None)

    moves = [x for x in record.decisions if x.after and x.after[0].emitter == CHAIN.name]
    if not moves or not (move := move_of(kernel)):
        return None, [kernel]
    return move, [each for each in record.kernels if each.emitter == CHAIN.name and move_of(each) is move]


def _before_fusion(subject: Subject, move: Decision) -> Iterator[_Stage]:
    record = subject.record
    table, module = before_fusion(record), record.lineage.snapshot(fusion_snapshot(record))
    products = {id for group in move.after for id in group.members if table[id].opcode == "dot"}
    yield from _forward_result(subject, products, len(move.after))
    shape = table[table.names[move.producer]].shape
    yield _Stage(
        "Stored",
        f"Ordinary fusion writes {shape} to memory, {format_bytes(shape.bytes)}, and reads it back.",
        flops=sum(instruction_cost(module, table.home(id), table[id])["flops"] for id in products),
        time_us=move.unfused_us,
    )


def _forward_result(subject: Subject, products: set[int], kernels: int) -> Iterator[_Stage]:
    """It rewrites HLO, so every figure below has it. It needs a chain of several kernels."""
    step = next((each for each in subject.record.steps if each.name == _FORWARD_RESULT), None)
    stage = _Stage(_FORWARD_RESULT, "", equation="Σ_j (A Bᵀ)_ij · P_ij = Σ_d A_id · (P B)_id")
    if step is None or (subject.options and subject.options.strict_math):
        yield from [stage._replace(state="off", text=_why_off(subject))] * (kernels > 1)
        return
    table, sums = lookup(step.before), list[int]()
    for event in (each for each in step.events if each.rule == "forward_result"):
        pending, seen = [event.old[0]], set[int]()
        while pending:
            seen.add(id := pending.pop())
            pending += (x for x in table[id].operands if x not in seen and table[id].opcode != "dot")
        sums += event.old[:1] * bool(seen & products)
    if sums:
        count = format_count(sum(table[table[id].operands[0]].array.elements for id in sums))
        text = (
            f"A sum over {count} elements needs no loop, since the program has P B anyway. "
            "All the figures below count on this."
        )
        yield stage._replace(text=text, letters={"Σ_j": sums})


def allowed_for(plan: ChainPlan) -> tuple[ChainRule, ...]:
    """A plan may go without one of these rules, where that is faster."""
    return plan.chain.space.graph[plan.heroes[0]].instruction.marks.rules


def _in_kernels(subject: Subject, plans: Sequence[ChainPlan]) -> Iterator[_Stage]:
    allowed, is_split = allowed_for(plans[0]), any(each.schedule.parts > 1 for each in plans)
    used = {rule: letters for rule in allowed if (letters := _letters(rule, plans))}

    def after(count: int) -> Sequence[ChainPlan]:
        """With the first few of the rules that are used. With them all, these are the kernels themselves."""
        if count == len(used) and not is_split:
            return plans
        try:
            return [plan_chain(x.chain.space.region, [*used][:count], Tuning(parts=1)) for x in plans]
        except Refused:
            return ()

    text = "Each tile is computed where it is read."
    if any(len(each.chain.loops) > 1 for each in after(0)):
        text += " A reduction that waits for another takes a loop of its own."
    yield _Stage("Recomputed", text).planned(after(0))
    for rule, equation in EQUATIONS.items():
        stage = _Stage(rule, _EFFECTS[rule], equation=equation)
        if rule in used:
            yield stage._replace(letters=used[rule]).planned(after([*used].index(rule) + 1))
        elif rule in allowed:
            yield stage._replace(state="idle", text="It finds nothing to do here.")
        else:
            yield stage._replace(state="off", text=_why_off(subject))
    if is_split:
        parts = max(each.schedule.parts for each in plans)
        text = f"There are few rows, so {parts} blocks share each loop, and a last launch merges their sums."
        yield _Stage("Split loop", text).planned(plans)


def _letters(rule: ChainRule, plans: Iterable[ChainPlan]) -> Letters:
    """Empty if the rule is not used."""
    found: Letters = {}
    for plan in plans:
        chain, pairs = plan.chain, []
        for fold in (fold for loop in chain.loops for fold in loop):
            if rule == "factor-out":
                pairs += [("1 / g(r)" if each.divides else "g(r)", each.value) for each in fold.factors]
            elif rule == "running-maximum" and fold.shift:
                pairs += [("y", fold.shift.value), ("u", fold.shift.subtracted)]
            elif rule == "running-maximum" and fold.match:
                pairs.append(("y", fold.match.value))
        if rule == "skip-tiles" and (mask := chain.mask_under(plan.schedule)):
            pairs.append(("the mask", mask.predicate))
        for letter, at in pairs if not found else ():
            found.setdefault(letter, []).append(chain.space.behind_moves(at).id)
    return found


def _why_off(subject: Subject) -> str:
    return "Strict math forbids it." if subject.options and subject.options.strict_math else "It is off."
