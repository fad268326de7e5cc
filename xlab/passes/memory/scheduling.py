"""Choose the order in which kernels launch, so that few large arrays are alive at once.

Any order that puts operands first is correct, but they differ in memory. Here `a` and `b` are large:

    a = exponential(x)              a = exponential(x)
    b = exponential(y)      ->      s = reduce(a)
    s = reduce(a)                   b = exponential(y)     # may now take a's memory
    t = reduce(b)                   t = reduce(b)

Finding the best order is NP-hard, so three cheap ones are tried and the lowest peak wins: the order the
program was written in, depth first from the result, and always taking the kernel that frees the most. In
each, a kernel that overwrites an array waits for its other readers if it can, which spares a copy.

Under a memory limit more than the peak matters, since whatever is kept too long may have to be computed
again. So a kernel that adds nothing to what is alive, such as a weight's gradient, then runs at once.

XLA's counterpart is HloMemoryScheduler.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import accumulate

from xlab.analysis.aliasing import Aliasing, Value
from xlab.analysis.liveness import last_uses
from xlab.hlo import ops
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Computation
from xlab.passes.context import Context
from xlab.passes.memory.plans import aliasing_and_plans
from xlab.record.plans import Plan
from xlab.record.wording import format_bytes

#: Each value's readers that have yet to be scheduled.
Unread = Mapping[Value, Mapping[int, None]]
#: The rank of an instruction that is ready; the lowest goes next. It may fall as others run, but never rise.
Priority = Callable[[int, Unread], float]

#: A saving of this share of the peak is not worth leaving the order in which the user wrote the program.
_NEGLIGIBLE = 0.01


def scheduling(editor: Editor, context: Context) -> None:
    if editor.module.is_scheduled:
        return
    aliasing, plans = aliasing_and_plans(editor.module, context)
    for computation in aliasing.computations:
        problem = _Problem(aliasing, plans, computation)
        following = _following if context.options.memory_limit is None else problem.eagerly_following
        orders = {
            "source order": problem.schedule(following(list(computation.instructions))),
            "depth first": problem.schedule(following(problem.depth_first())),
            "freeing the most first": problem.schedule(problem.growth),
        }
        peaks = {name: problem.peak(order) for name, order in orders.items()}
        best = next(name for name in peaks if peaks[name] <= min(peaks.values()) * (1 + _NEGLIGIBLE))
        if orders[best] != list(computation.instructions):
            editor.reorder(computation.name, orders[best])
            tried = ", ".join(f"{name} {format_bytes(peak)}" for name, peak in peaks.items())
            reason = Reason(
                "{computation} runs {best}, which keeps the least alive at once ({tried})",
                computation=computation.name,
                best=best if best != "source order" else "in source order, readers before overwriters",
                tried=tried,
            )
            editor.log("lowest_peak_order", reason)
    editor.update_module(is_scheduled=True)


def _following(order: list[int]) -> Priority:
    positions = {id: position for position, id in enumerate(order)}
    return lambda id, _: positions[id]


class _Problem:
    """One computation as the scheduler sees it."""

    def __init__(self, aliasing: Aliasing, plans: Mapping[int, Plan], computation: Computation) -> None:
        self.aliasing, self.plans, self.computation = aliasing, plans, computation
        self.needs = {
            each.id: tuple(dict.fromkeys(each.operands + each.control_predecessors)) for each in computation
        }
        self.reads = {id: tuple(dict.fromkeys(aliasing.reads[id])) for id in self.needs}
        self.returned = set(aliasing.values[computation.root_id])
        self.costs = self._scratch_costs()
        self.waits_for = self._overwritten_values()

    def schedule(self, priority: Priority) -> list[int]:
        positions = {id: position for position, id in enumerate(self.needs)}
        missing = {id: len(needs) for id, needs in self.needs.items()}
        users: dict[int, list[int]] = defaultdict(list)
        unread: dict[Value, dict[int, None]] = defaultdict(dict)
        waiting: dict[Value, list[int]] = defaultdict(list)
        for id, needs in self.needs.items():
            for needed in needs:
                users[needed].append(id)
            for value in self.reads[id]:
                unread[value][id] = None
            for value in self.waits_for.get(id, ()):
                waiting[value].append(id)

        ready: list[tuple[int, float, int, int]] = []
        order: dict[int, None] = {}

        def offer(id: int) -> None:
            if not missing[id] and id not in order:
                # To overwrite now what another has yet to read would take a copy.
                wanted = (x for x in self.waits_for.get(id, ()) if any(reader != id for reader in unread[x]))
                copied = sum(self.aliasing.shapes[each].bytes for each in wanted)
                heapq.heappush(ready, (copied, priority(id, unread), positions[id], id))

        for id in self.needs:
            offer(id)
        while ready:
            id = heapq.heappop(ready)[-1]
            if id in order:
                continue
            order[id] = None
            # Whoever's rank has fallen is offered again. The stale entry comes up later, and is skipped.
            affected = list(users[id])
            for user in users[id]:
                missing[user] -= 1
            for value in self.reads[id]:
                del unread[value][id]
                if len(unread[value]) <= 1:
                    affected += [*unread[value], *waiting[value]]
            for other in affected:
                offer(other)
        return list(order)

    def growth(self, id: int, unread: Unread) -> float:
        """The bytes that running an instruction now would add to those alive."""
        if id not in self.plans and not self.reads[id]:
            return float("-inf")
        last = (each for each in self.reads[id] if len(unread[each]) == 1 and each not in self.returned)
        freed = sum(self.costs[each] for each in last)
        return sum(self.costs[each] for each in self.aliasing.defines[id]) - freed

    def eagerly_following(self, order: list[int]) -> Priority:
        position = _following(order)
        return lambda id, unread: -1 if self.growth(id, unread) <= 0 else position(id, unread)

    def depth_first(self) -> list[int]:
        starts = (*(each.id for each in self.computation.parameters), self.computation.root_id, *self.needs)
        order: dict[int, None] = {}
        stack = [(id, False) for id in reversed(starts)]
        while stack:
            id, is_expanded = stack.pop()
            if is_expanded:
                order[id] = None
            elif id not in order:
                stack += [(id, True), *((needed, False) for needed in reversed(self.needs[id]))]
        return list(order)

    def peak(self, order: list[int]) -> int:
        last = last_uses(self.aliasing, order, self.computation.root_id)
        changes = [0] * (len(order) + 2)
        for position, id in enumerate(order):
            for value in self.aliasing.defines[id]:
                changes[position] += self.costs[value]
                changes[last[value] + 1] -= self.costs[value]
            reused = sum(
                self.costs[each.old] for each in self.aliasing.overwrites[id] if last[each.old] == position
            )
            passing = (self.plans[id].scratch_bytes if id in self.plans else 0) - reused
            changes[position] += passing
            changes[position + 1] -= passing
        return max(accumulate(changes))

    def _scratch_costs(self) -> dict[Value, int]:
        """Parameters, constants and results have their memory throughout, whatever the order."""
        aliasing, costs = self.aliasing, {}
        free = set(self.returned)
        for instruction in reversed(list(self.computation)):
            free.update(each.old for each in aliasing.overwrites[instruction.id] if each.new in free)
            is_given = isinstance(instruction.op, ops.Parameter | ops.Constant)
            for value in aliasing.defines[instruction.id]:
                costs[value] = 0 if is_given or value in free else aliasing.shapes[value].bytes
        return costs

    def _overwritten_values(self) -> dict[int, list[Value]]:
        """For each instruction, the values whose memory it can take once their other readers are done."""
        aliasing = self.aliasing
        taken = [(id, each.old) for id in self.needs for each in aliasing.overwrites[id]]
        if self.computation.name in aliasing.bodies:
            # A carry's next value goes where its last one was, unless it is computed from it.
            carries = aliasing.carries(self.computation)
            taken += [
                (new.instruction, old) for old, new in carries if old not in self.reads[new.instruction]
            ]
        waits_for: dict[int, list[Value]] = {}
        for id, value in taken:
            if self.reads[id] and value not in aliasing.borrowed and value not in self.returned:
                waits_for.setdefault(id, []).append(value)
        return waits_for
