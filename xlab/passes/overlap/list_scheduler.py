"""The latency-hiding scheduler's method, for one computation: run it on the model's two streams, and choose.

*Positions* are those of the order that the computation has now. The *frontier* is the first instruction in it
that has yet to run. To *hoist* an instruction is to run it ahead of the frontier, which keeps its results
alive from there to its position.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise

import numpy as np

from xlab.analysis.aliasing import Aliasing, Value
from xlab.analysis.control_flow import CONTROL_FLOW
from xlab.analysis.liveness import Liveness
from xlab.hlo import ops
from xlab.hlo.module import Computation
from xlab.hlo.sharding.asynchronous import is_done, is_start
from xlab.record.plans import Plan
from xlab.record.streams import Streams, on_streams

#: How many instructions are tried for room before a hoist is given up.
_TRIES = 8


@dataclass(frozen=True)
class Schedule:
    """It `is_unhindered` if more memory would not have changed it."""

    order: list[int]
    time_us: float
    exposed_us: float
    peak_bytes: int
    is_unhindered: bool


class Problem:
    """What all schedules of a computation share. Instructions go by their positions."""

    def __init__(
        self,
        computation: Computation,
        aliasing: Aliasing,
        liveness: Liveness,
        plans: Mapping[int, Plan],
        times: Mapping[int, float],
    ) -> None:
        self.computation, self.instructions = computation, list(computation)
        self._at = at = {each.id: position for position, each in enumerate(computation)}
        self.times = [times.get(each.id, 0.0) for each in computation]
        #: The position of each start's done.
        self.dones = {at[x.operands[0]]: at[x.id] for x in computation if is_done(x)}
        self.barriers = [at[x.id] for x in computation if isinstance(x.op, CONTROL_FLOW)]
        #: Those that only name memory, and so can run as soon as they are ready.
        self.views = {at[x.id] for x in computation if x.id not in plans and not aliasing.reads[x.id]}
        self.views -= {*self.barriers, *self.dones.values()}

        self.costs = _costs(computation, aliasing, liveness)
        self.defines = [aliasing.defines[each.id] for each in computation]
        self.reads = [tuple(dict.fromkeys(aliasing.reads[each.id])) for each in computation]
        self.readers: dict[Value, list[int]] = defaultdict(list)
        for position, values in enumerate(self.reads):
            for value in values:
                self.readers[value].append(position)
        #: What an instruction needs only while it runs: its workspace, less the memory that it overwrites.
        self.passing = [
            (plans[x.id].scratch_bytes if x.id in plans else 0)
            - sum(self.costs[each.old] for each in aliasing.overwrites[x.id])
            for x in computation
        ]
        self.needs = [{at[id] for id in x.operands + x.control_predecessors} for x in computation]
        self._keep_turns_in_memory(liveness)
        self.users: list[list[int]] = [[] for _ in computation]
        for position, needs in enumerate(self.needs):
            for needed in needs:
                self.users[needed].append(position)

        self.due = self._due_times()
        self.largest_transfer = max(self.instructions[each].shape.bytes for each in self.dones.values())
        self.as_it_is = self.judge(range(len(at)), is_unhindered=False)

    def schedule(self, extra_bytes: float) -> Schedule:
        run = _Run(self, self.as_it_is.peak_bytes + extra_bytes)
        return self.judge(run.order(), not run.was_hindered)

    def judge(self, order: Iterable[int], is_unhindered: bool) -> Schedule:
        positions = list(order)
        table = {x.id: x for x in (self.instructions[each] for each in positions)}
        ordered = Computation(self.computation.name, table, self.computation.root_id)
        streams = on_streams(ordered, lambda each: self.times[self._at[each.id]])
        exposed = sum(each.exposed_us for each in streams.transfers.values())
        return Schedule(list(table), streams.now, exposed, int(self.live(positions).max()), is_unhindered)

    def live(self, order: list[int]) -> np.ndarray:
        """The bytes of scratch in use at each step of `order`."""
        steps, changes = {position: step for step, position in enumerate(order)}, np.zeros(len(order) + 1)
        for step, position in enumerate(order):
            for value in self.defines[position]:
                last_read = max((steps[each] for each in self.readers[value]), default=step)
                changes[step] += self.costs[value]
                changes[last_read + 1] -= self.costs[value]
        return changes.cumsum()[:-1] + [self.passing[each] for each in order]

    def _keep_turns_in_memory(self, liveness: Liveness) -> None:
        """Copies were made for this order, so what reuses a value's memory must still follow its readers."""
        sharing = defaultdict(list)
        for values in self.defines:
            for value in values:
                sharing[liveness.of[value]].append(value)
        for tenants in sharing.values():
            for old, new in pairwise(tenants):
                writer = self._at[new.instruction]
                earlier = (self._at[old.instruction], *self.readers[old])
                self.needs[writer].update(each for each in earlier if each < writer)

    def _due_times(self) -> dict[int, float]:
        """For each start, how much of the kernels' work may be done before it, if none is to wait for it.

        Collectives queue, so one is also due early enough to let the next begin in time. A kernel that
        serves one collective alone is due before that. A reduction is due as soon as it is ready, since its
        result is no larger than the operand that it frees.
        """
        work = list(accumulate(0 if each in self.dones else us for each, us in enumerate(self.times)))
        due: dict[int, float] = {}
        following = math.inf
        for position in reversed(range(len(work))):
            users = self.users[position]
            if position in self.barriers:
                following = math.inf
            elif position in self.dones:
                following = due[position] = min(work[position], following) - self.times[position]
            elif len(users) == 1 and users[0] in due and not is_done(self.instructions[position]):
                due[position] = due[users[0]] - self.times[position]
        return due | {x: -math.inf for x in self.dones if self.instructions[x].op.calls}


def _costs(computation: Computation, aliasing: Aliasing, liveness: Liveness) -> dict[Value, int]:
    """Each value's bytes, unless its memory is there throughout, as a parameter's or a result's is."""
    given = (x.id for x in computation if isinstance(x.op, ops.Parameter | ops.Constant))
    lasting = {liveness.of[value] for id in (*given, computation.root_id) for value in aliasing.values[id]}
    lifetimes = {value: liveness.of[value] for each in computation for value in aliasing.defines[each.id]}
    return {value: 0 if each in lasting else each.size for value, each in lifetimes.items()}


class _Run:
    """One schedule in the making, which keeps no more than `budget` bytes alive if it can help it."""

    def __init__(self, problem: Problem, budget: float) -> None:
        self.problem, self.budget, self.was_hindered = problem, budget, False
        self.streams, self.work = Streams(), 0.0
        self.done: dict[int, None] = {}
        self.missing = [len(each) for each in problem.needs]
        self.ready = {position for position, count in enumerate(self.missing) if not count}
        #: The dones of the collectives that are running, each with the time at which it ends.
        self.running: dict[int, float] = {}
        #: The bytes that would be in use at each position, if nothing more were hoisted.
        self.live = problem.live(list(range(len(self.missing))))
        self.frontier = 0

    def order(self) -> list[int]:
        for barrier in (*self.problem.barriers, len(self.missing)):
            while self.frontier < barrier:
                self._run(self._next(barrier))
            if barrier < len(self.missing):
                self._run(barrier)
        return list(self.done)

    def _next(self, barrier: int) -> int:
        problem, now = self.problem, self.streams.now
        ready = sorted(each for each in self.ready if each < barrier)
        for each in ready:
            if each in problem.views or self.running.get(each, math.inf) <= now:
                return each
        choice = self.frontier
        if choice in problem.dones:
            return choice
        if choice in self.running:
            kernels = (each for each in ready if each not in self.running and each not in problem.dones)
            choice = self._first_with_room(kernels, choice)
        us = problem.times[choice]
        if self.streams.free > self.running.get(choice, now + us):
            return choice
        due = [x for x in ready if problem.due.get(x, math.inf) < self.work + us]
        return self._first_with_room(
            sorted(due, key=lambda x: (x not in problem.dones, problem.due[x])), choice
        )

    def _first_with_room(self, positions: Iterable[int], otherwise: int) -> int:
        for each in islice(positions, _TRIES):
            if each == self.frontier or self._hoisted(each).max() <= self.budget:
                return each
            self.was_hindered = True
        return otherwise

    def _hoisted(self, position: int) -> np.ndarray:
        """The bytes in use while an instruction runs now, and then at each position up to its own."""
        problem, first = self.problem, self.frontier
        made = sum(problem.costs[each] for each in problem.defines[position])
        waiting = (
            self.live[first] - problem.passing[first] - sum(problem.costs[x] for x in problem.defines[first])
        )
        live = np.concatenate(([waiting + problem.passing[position]], self.live[first:position])) + made
        for value in problem.reads[position]:
            last = max(
                (x for x in problem.readers[value] if x not in self.done and x != position), default=-1
            )
            live[max(last - first + 2, 1) :] -= problem.costs[value]
        return live

    def _run(self, position: int) -> None:
        problem, instruction = self.problem, self.problem.instructions[position]
        if position != self.frontier and position not in problem.views:
            self.live[self.frontier : position] = self._hoisted(position)[1:]
            self.live[position] = 0
        self.streams.run(instruction, problem.times[position])
        if is_start(instruction):
            self.running[problem.dones[position]] = self.streams.free
        else:
            self.work += problem.times[position]
        self.running.pop(position, None)
        self.done[position] = None
        self.ready.remove(position)
        for user in problem.users[position]:
            self.missing[user] -= 1
            if not self.missing[user]:
                self.ready.add(user)
        while self.frontier in self.done:
            self.frontier += 1
