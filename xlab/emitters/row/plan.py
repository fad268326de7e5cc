"""Plans for the row emitter: a group of threads takes a row, and walks it once per dependent reduction.

What a later walk needs again waits in one of three places. A short row stays in *registers*, with every
walk written out. For a long one the walks are loops that recompute from the inputs, which wait in *shared
memory* or, if even that is too small, are *read again*.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

from xlab.analysis.indexing_map import IndexingMap
from xlab.cost.accesses import Accesses, Placed, vector_width
from xlab.cost.graph import Node, Region
from xlab.cost.hardware import MAX_BLOCK_THREADS, REGISTER_BYTES, WARP, aligned
from xlab.cost.model import (
    ENOUGH_THREADS,
    LOADS_IN_FLIGHT,
    PLAIN_REGISTERS,
    add_work,
    dispatch_us,
    predict_us,
    resident_blocks,
)
from xlab.cost.refusals import Refused
from xlab.cost.work import Traversal, count_work
from xlab.emitters.column.plan import Finish, plan_finish
from xlab.emitters.reductions import Domain, hero_slots, value_bytes
from xlab.hlo.editor import Reason
from xlab.hlo.sizes import ceil_div, power_of_two
from xlab.hlo.tuning import Storage, Tuning
from xlab.record.decisions import Refusal
from xlab.record.plans import Launch, Plan, Work

#: Small groups share a block, until it has this many threads. It may grow to the second number, while
#: starting the blocks would take over that share of the time.
MIN_BLOCK, MAX_SHARED_BLOCK, DISPATCH_SHARE = 128, 512, 0.8
#: The groups that are tried for walks that are loops, besides the largest. A row that needs a larger group
#: than the first to stay in registers may be faster in loops.
LOOPING_GROUP, STAGING_GROUP = 256, 512
#: Registers per thread, where the row waits in shared memory. `tuning/constants.py` measures them.
STAGING_REGISTERS = 40
#: Few long rows are cut into enough parts to make this many blocks for each multiprocessor.
BLOCKS_PER_MULTIPROCESSOR = 8
#: Registers per thread: what a kernel needs besides the row, a comfortable number, and the most.
#: `tuning/constants.py` measures the first.
BASE_REGISTERS, EASY_REGISTERS, MAX_REGISTERS = 24, 96, 168
#: The most vectors a thread takes in a walk that is written out.
MAX_STEPS = 16


@dataclass(frozen=True, slots=True)
class ThreadGroups:
    """`threads` share a row, and a block holds `per_block` such groups.

    With `parts` > 1, that many blocks share a row. A `ragged` row does not start or end on a vector
    boundary, so its odd elements take a scalar step of their own. `unroll` is the number of steps in each
    trip of a walk's loop, or None if the walk is written out.
    """

    threads: int
    per_block: int
    vector: int
    ragged: bool
    unroll: int | None
    parts: int = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class RowPlan(Plan):
    """`staged` lists the reads that wait in shared memory, each with the walk that first makes it.

    A block that loops over rows asks the L2 cache for the next row's `prefetched` reads in advance.
    """

    domain: Domain
    groups: ThreadGroups
    staged: tuple[Placed, ...]
    prefetched: tuple[Placed, ...]
    finish: Finish | None


def plan_row(region: Region, domain: Domain, at: Accesses, tuning: Tuning) -> RowPlan:
    planner = _RowPlanner(region, domain, at, tuning)
    plans = [planner.in_registers()]
    may_loop = not (domain.column_heroes or domain.scans)
    if may_loop and (tuning.storage or not plans[0] or plans[0].groups.threads > LOOPING_GROUP):
        plans += planner.in_loops()
    legal = [each for each in plans if each]
    if not legal:
        raise Refused(_too_wide(region.graph[(domain.column_heroes + domain.scans)[0].id], domain))
    wished = [each for each in legal if any(storage == tuning.storage for _, storage in each.kept)]
    wished = wished or [each for each in legal if each.groups.parts == tuning.parts]
    return min(wished or legal, key=lambda each: each.predicted_us)


class _RowPlanner:
    def __init__(self, region: Region, domain: Domain, at: Accesses, tuning: Tuning) -> None:
        self.region, self.domain, self.at, self.tuning = region, domain, at, tuning
        self.target = region.target
        widest = vector_width(region, domain.rows * domain.columns)
        even = math.gcd(widest, domain.columns)
        plain = not (domain.column_heroes or domain.scans)
        self.ragged = even < widest and domain.columns >= WARP * widest and plain
        self.vector = widest if self.ragged else even
        self.vectors = domain.columns // self.vector

    def in_registers(self) -> RowPlan | None:
        """The plan with every walk written out, unless the row is too long for that."""
        domain, target = self.domain, self.target
        crossing = self._crossing(recompute=False)
        # The registers that each element of the row takes: its accumulators, and what outlives a walk.
        words = sum(ceil_div(each, REGISTER_BYTES) for each in value_bytes(self.region, domain.column_heroes))
        sizes = [(ceil_div(node.leaves[0].element_type.bytes, REGISTER_BYTES), x) for node, x in crossing]
        words += max(sum(n for n, x in sizes if _spans(x, walk)) for walk in range(domain.walks))

        def needed(threads: int) -> int:
            return BASE_REGISTERS + ceil_div(self.vectors, threads) * self.vector * max(words, 1)

        # A block that stays for many rows has few warps to switch between, so a thread must have all its
        # loads on their way at once. Each takes registers, and so does its address.
        streams = [self.region.graph[x.id] for x in self._streams()] if domain.column_heroes else []
        loaded = sum(max(self.vector * x.leaves[0].element_type.bytes // REGISTER_BYTES, 1) for x in streams)

        def wanted(threads: int) -> int:
            return needed(threads) + ceil_div(self.vectors, threads) * loaded + 2 * len(streams)

        # Start with few threads, which shuffle least. Add more to fill the card, or to spare registers.
        each = max(LOADS_IN_FLIGHT, MAX_STEPS // self.vector)
        threads = max(power_of_two(self.vectors / each), min(power_of_two(self.vectors), 4))
        most = MAX_REGISTERS if domain.column_heroes else EASY_REGISTERS
        enough = target.multiprocessors * ENOUGH_THREADS / domain.rows
        while threads < self.vectors and (threads < enough or needed(threads) > most):
            threads *= 2
        while (
            streams
            and threads < min(self.vectors, LOOPING_GROUP)
            and (threads < MIN_BLOCK or wanted(threads) > most)
        ):
            threads *= 2
        threads = min(threads, MAX_BLOCK_THREADS)
        # Half the threads need fewer registers in all, since each has some besides its part of the row.
        crowded = threads * needed(threads) > target.registers_per_multiprocessor
        threads = self._group_size(threads // 2 if crowded else threads)
        groups = ThreadGroups(threads, max(MIN_BLOCK // threads, 1), self.vector, self.ragged, None)
        available = target.registers_per_multiprocessor // (threads * groups.per_block)
        registers = needed(threads)
        if ceil_div(self.vectors, threads) > MAX_STEPS or registers > min(available, MAX_REGISTERS):
            return None
        # Spills cost less than a lone block.
        registers = max(registers, min(wanted(threads), available // 2))
        kept: dict[int, Storage] = {node.id: "registers" for node, _ in crossing}
        work = self._work(groups)
        plan = self._price(groups, work, registers, kept)
        largest = min(MAX_SHARED_BLOCK, target.registers_per_multiprocessor // (2 * registers))
        while _waits_for_blocks(plan) and 2 * plan.launches[0].threads <= largest:
            plan = self._price(
                replace(plan.groups, per_block=2 * plan.groups.per_block), work, registers, kept
            )
        return plan

    def in_loops(self) -> list[RowPlan | None]:
        """The plans whose walks are loops: reading again, staging, and sharing a row between blocks."""
        domain, target = self.domain, self.target
        crossing = self._crossing(recompute=True)
        inputs = [(node, walks) for node, walks in crossing if node.id not in self.region.ids]
        unroll = self.tuning.steps or LOADS_IN_FLIGHT
        fitting = max(power_of_two(self.vectors / unroll), WARP)

        def groups(threads: int, parts: int = 1) -> ThreadGroups:
            return ThreadGroups(
                self._group_size(min(threads, fitting)), 1, self.vector, self.ragged, unroll, parts
            )

        work = self._work(groups(MAX_BLOCK_THREADS))
        extra = sum(
            node.slots * (walks.bit_count() - 1) for node, walks in crossing if node.id in self.region.ids
        )
        work = replace(work, operations=work.operations + extra * domain.rows * domain.columns)
        again = sum(node.leaves[0].bytes * (walks.bit_count() - 1) for node, walks in inputs)
        # A row is still in the L2 cache at its next walk if the rows being worked on fit there together.
        active = min(2 * target.multiprocessors / domain.rows, 1)
        if sum(node.leaves[0].bytes for node, _ in inputs) * active < target.l2_bytes / 2:
            rereading = replace(work, cached_bytes=work.cached_bytes + again)
        else:
            rereading = replace(work, bytes_read=work.bytes_read + again)
        reread: dict[int, Storage] = {node.id: "read again" for node, _ in inputs}
        plans: list[RowPlan | None] = [
            self._price(groups(MAX_BLOCK_THREADS), rereading, PLAIN_REGISTERS, reread)
        ]
        if not inputs:
            plans.append(self._price(groups(LOOPING_GROUP), work, PLAIN_REGISTERS, {}))

        first_walks = {node.id: _first(walks).bit_length() - 1 for node, walks in inputs}
        if staged := tuple(
            replace(x, walk=first_walks[x.id]) for x in self._streams() if x.id in first_walks
        ):
            kept: dict[int, Storage] = reread | {each.id: "shared memory" for each in staged}
            # Shared memory moves a byte in the time of one issue slot.
            staging = replace(
                work, operations=work.operations + again + sum(x.leaves[0].bytes for x, _ in inputs)
            )
            plan = self._price(groups(STAGING_GROUP), staging, STAGING_REGISTERS, kept, staged)
            if plan.launches[0].resident == 1:
                plan = self._price(groups(MAX_BLOCK_THREADS), staging, STAGING_REGISTERS, kept, staged)
            plans.append(plan if plan.launches[0].shared_bytes <= target.shared_bytes_per_block else None)

        if domain.walks == 1:
            most = self.vectors // (groups(LOOPING_GROUP).threads * unroll)
            parts = self.tuning.parts or min(
                BLOCKS_PER_MULTIPROCESSOR * target.multiprocessors // domain.rows, most
            )
            plans.append(
                self._price(groups(LOOPING_GROUP, parts), work, PLAIN_REGISTERS, {}) if parts > 1 else None
            )
        return plans

    def _group_size(self, threads: int) -> int:
        """A ragged row's edge takes a thread for each element."""
        return max(self.tuning.threads or threads, 2 * self.vector * self.ragged)

    def _streams(self) -> list[Placed]:
        """The reads that take one element for each point of the space."""
        axes = {self.domain.row.atom, self.domain.column.atom} - {None}
        reads = (Placed(node.id, each) for node in self.region.inputs for each in self.at[node.id])
        return [each for each in reads if axes <= each.index.variables and not each.index.symbols]

    def _crossing(self, recompute: bool) -> list[tuple[Node, int]]:
        """The values along the row that more than one walk needs, each with those walks as a bit set."""
        domain, graph = self.domain, self.region.graph
        if domain.walks == 1:
            return []
        needed: defaultdict[int, int] = defaultdict(int)
        for each in domain.full_outputs:
            needed[each.id] |= 1 << each.walk
        own_walk = {
            each.id: 1 << each.walk for each in domain.row_heroes + domain.column_heroes + domain.scans
        }
        for node in reversed(self.region.members):
            walks = needed[node.id]
            walks = own_walk.get(node.id) or (walks if recompute else _first(walks))
            for operand in node.operands:
                needed[operand] |= walks
        column = domain.column.atom
        return [
            (graph[id], walks)
            for id, walks in needed.items()
            if walks.bit_count() > 1 and any(column in each.variables for each in self.at[id])
            if id not in self.region.ids or self._depends_on_column(graph[id])
        ]

    def _depends_on_column(self, node: Node) -> bool:
        """False for a broadcast along the row, which is one value however many columns ask for it."""
        column = self.domain.column.atom
        return any(column in each.variables for operand in node.operands for each in self.at[operand])

    def _work(self, groups: ThreadGroups) -> Work:
        domain = self.domain

        def evaluations(each: IndexingMap) -> float:
            if each.depends_on(domain.result):
                return domain.columns
            return domain.rows * (domain.columns if each.depends_on(domain.column) else groups.threads)

        across = min(groups.threads, WARP)
        # A short row's steps are written out together, and each finds the sectors of the last in the cache.
        run = domain.columns if across < WARP else WARP * self.vector
        warp = ((domain.column, run), (domain.row, WARP // across))
        traversal = Traversal(evaluations, lambda _: warp, self.vector)
        return count_work(self.region, self.at, traversal, hero_slots(self.region, domain))

    def _shared_bytes(self, groups: ThreadGroups, staged: tuple[Placed, ...]) -> int:
        """Room for the staged rows and, if a group is several warps, for each warp's totals."""
        region, domain = self.region, self.domain
        arrays = [domain.columns * region.graph[x.id].leaves[0].element_type.bytes for x in staged]
        if groups.threads > WARP:
            warps = groups.threads * groups.per_block // WARP
            arrays += [warps * each for each in value_bytes(region, domain.row_heroes)]
            totals = ceil_div(self.vectors, groups.threads) * warps  # A scan has one for each step too.
            arrays += [totals * max(each, REGISTER_BYTES) for each in value_bytes(region, domain.scans)]
        return sum(map(aligned, arrays))

    def _price(
        self,
        groups: ThreadGroups,
        work: Work,
        registers: int,
        kept: dict[int, Storage],
        staged: tuple[Placed, ...] = (),
    ) -> RowPlan:
        domain, target = self.domain, self.target
        widths = value_bytes(self.region, domain.row_heroes)
        threads, shared = groups.threads * groups.per_block, self._shared_bytes(groups, staged)
        blocks = ceil_div(domain.rows, groups.per_block) * groups.parts

        steps = ceil_div(self.vectors, groups.threads * groups.parts * groups.unroll) if groups.unroll else 1
        steps *= domain.walks if "read again" in kept.values() else 1
        finish = None
        resident = resident_blocks(threads, shared, registers, target)
        if domain.column_heroes:  # Each block stays for many rows, to keep the partial results few.
            staying = min(blocks, self.tuning.parts or target.multiprocessors * resident)
            steps, blocks = ceil_div(blocks, 2 * staying), staying  # Prefetching hides half the wait.
            resident = ceil_div(staying, target.multiprocessors)
            column_widths = value_bytes(self.region, domain.column_heroes)
            finish = plan_finish(blocks * groups.per_block, domain.columns, column_widths, target)
        elif groups.parts > 1:
            finish = plan_finish(groups.parts, domain.rows, widths, target)

        launch = Launch("row", blocks, threads, shared, resident if staged or domain.column_heroes else None)
        shuffles = 2 * len(widths) * groups.threads.bit_length() * domain.rows * groups.threads * groups.parts
        work = replace(work, operations=work.operations + shuffles, serial_steps=work.serial_steps * steps)
        return RowPlan(
            emitter="row",
            space=(("rows", domain.rows), ("columns", domain.columns)),
            launches=(launch, finish.arrangement.launch) if finish else (launch,),
            work=add_work(work, finish.work) if finish else work,
            predicted_us=predict_us(launch, work, target, registers) + (finish.predicted_us if finish else 0),
            vector=self.vector,
            registers=registers,
            heroes=domain.heroes,
            kept=tuple(kept.items()),
            scratch_bytes=finish.scratch_bytes if finish else 0,
            domain=domain,
            groups=groups,
            staged=staged,
            prefetched=tuple(self._streams()) if domain.column_heroes else (),
            finish=finish,
        )


def _waits_for_blocks(plan: RowPlan) -> bool:
    return dispatch_us(plan.launches[0].blocks) > DISPATCH_SHARE * plan.predicted_us


def _first(walks: int) -> int:
    """The earliest of a bit set of walks, as a bit set."""
    return walks & -walks


def _spans(walks: int, walk: int) -> bool:
    """Whether a value that these walks need is alive at the end of `walk`."""
    so_far = walks & (2 << walk) - 1
    return so_far not in (0, walks)


def _too_wide(hero: Node, domain: Domain) -> Refusal:
    reason = Reason(
        "'{hero}' needs all {columns:,} columns in one block's registers, and they do not fit",
        hero=hero.name,
        columns=domain.columns,
    )
    return Refusal("registers", reason, hero.id, remedy="It would fuse with shorter rows.")
