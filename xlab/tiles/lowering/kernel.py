"""A tile kernel as one thread's code: its loops, its roles and its synchronisation."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeGuard

from xlab.analysis.affine import as_expr
from xlab.analysis.indexing_map import indexing_map
from xlab.cost.hardware import WARP
from xlab.gpu.elemental import Elements
from xlab.gpu.hopper_thread import HopperThread
from xlab.hlo.types import S32
from xlab.tiles import ops
from xlab.tiles.lowering import dots, registers, shared
from xlab.tiles.lowering.registers import Registers
from xlab.tiles.program import Kernel, Mbarriers
from xlab.tiles.schedule import GROUP_WARPS

_PLAIN: dict[type, Callable[[Registers, Any], None]] = {
    ops.Zeros: registers.full,
    ops.Full: registers.full,
    ops.Index: registers.index,
    ops.Let: registers.let,
    ops.Vote: shared.vote,
    ops.Tally: shared.tally,
    ops.Map: registers.compute,
    ops.Convert: registers.change_type,
    ops.Apply: registers.apply,
    ops.Slice: registers.take_slice,
    ops.Reduce: registers.reduce,
    ops.Load: registers.load,
    ops.Store: registers.store,
    ops.Prefetch: registers.prefetch,
    ops.Read: shared.read,
    ops.Write: shared.write,
    ops.CopyAsync: shared.copy_async,
    ops.TensorLoad: shared.tensor_load,
}


def lower(code: Elements, kernel: Kernel) -> None:
    thread = code.thread
    assert isinstance(thread, HopperThread)
    (block,) = kernel.grid
    values = {block: code.bind("block", thread.block_id, block.extent)}

    def state_of(role: ops.Role | None) -> Registers:
        first, threads, known = as_expr(role.first_warp if role else 0), kernel.threads_in(role), values
        number = thread.thread_id - first.constant * WARP
        if role and role.instances > 1:
            instance = code.bind(
                "instance", (thread.warp_id() - role.first_warp) // role.warps, role.instances
            )
            first, number = first + instance * role.warps, number % threads
            known = {**values, role.instance: instance}
        position = code.bind("thread", number, threads)
        return Registers(code, thread, kernel, threads, first, number, position, known)

    def branch(roles: Sequence[ops.Role]) -> None:
        """ptxas moves registers between roles only if they are the branches of one if and else."""
        role, *others = roles
        if not others:
            return _Lowering(role).run(state_of(role))
        with thread.llvm.if_else((thread.warp_id() >= role.first_warp).ir) as (mine, theirs):
            with mine, code.scope():
                branch([role])
            with theirs, code.scope():
                branch(others)

    roles = [op for op in kernel.body if isinstance(op, ops.Role)]
    if not roles:
        return _Lowering(None).run(state_of(None))
    _set_up(state_of(None))
    branch(sorted(roles, key=lambda role: -role.first_warp))


def _set_up(state: Registers) -> None:
    thread, kernel = state.thread, state.kernel
    with state.code.when(thread.thread_id.equals(0)):
        for each in thread.launch.tensor_maps:
            thread.prefetch_map(each)
        for name, ring in kernel.all(Mbarriers).items():
            for stage in range(ring.stages):
                thread.init_mbarrier(shared.mbarrier(state, ops.Slot(name, as_expr(stage))), ring.arrivals)
        thread.fence_mbarrier_init()
    if kernel.cluster > 1:
        thread.cluster_barrier()
    else:
        thread.barrier()


def _is_else(op: ops.Op, first: ops.When) -> TypeGuard[ops.When]:
    """Whether `op` is a branch that is taken just when `first` is not."""
    if not isinstance(op, ops.When) or len(first.conditions) != 1 or len(op.conditions) != 1:
        return False
    lower, upper = sorted((*first.conditions, *op.conditions), key=lambda each: each.low)
    x, changed = lower.expr, {each.variable for each in ops.walk(first.body) if isinstance(each, ops.Let)}
    covers = lower.low <= x.low and lower.high + 1 == upper.low and x.high <= upper.high
    return upper.expr == x and covers and changed.isdisjoint(x.variables)


class _Lowering:
    """The operations of one role, or of a block that has no roles."""

    def __init__(self, role: ops.Role | None) -> None:
        self.role = role
        self.group_sums: dict[str, dots.GroupSums] = {}
        #: Tiles that replace one which a loop carries, and which a `wgmma` in flight may be reading. They are
        #: to be computed before the wait for it, and converted after, whatever LLVM would prefer.
        self.pinned: set[str] = set()

    def run(self, state: Registers) -> None:
        role, body = self.role, self.role.body if self.role else state.kernel.body
        if role and role.registers:
            state.thread.set_registers(role.registers)
        for op in ops.walk(body):
            if isinstance(op, ops.Dot) and op.unit == "wgmma" and op.result not in self.group_sums:
                self.group_sums[op.result] = dots.GroupSums(state, op)
        carried = {op.result for op in ops.walk(body) if isinstance(op, ops.Zeros)}
        self.pinned = {x.value for x in ops.walk(body) if isinstance(x, ops.Convert) and x.result in carried}
        if role and role.one_thread:
            with self.by_one_thread(state):
                self.block(state, body)
        else:
            self.block(state, body)

    def block(self, state: Registers, body: ops.Ops) -> None:
        rest = deque(body)
        while rest:
            op = rest.popleft()
            if isinstance(op, ops.When) and rest and _is_else(otherwise := rest[0], op):
                self.either(state.refreshed(), op, otherwise)
                rest.popleft()
                continue
            # Sums that `wgmma` keeps are taken out for any other operation, and put back if it changes them.
            for name in (x for x in ops.operands_of(op) if x in self.group_sums):
                if not isinstance(op, ops.Dot) or name != op.accumulator:
                    wanted = registers.sliced(state, op) if isinstance(op, ops.Slice) else None
                    state.set(name, self.group_sums[name].share(wanted))
            if isinstance(op, ops.Convert) and op.value in self.pinned:
                registers.pin(state, op.value)
            self.lower(state.refreshed(), op)
            if (result := ops.result_of(op)) and result in self.pinned:
                registers.pin(state, result)
            if isinstance(op, ops.Apply) and op.result in self.group_sums:
                self.group_sums[op.result].assign(state.get(op.result))

    def either(self, state: Registers, first: ops.When, second: ops.When) -> None:
        """ptxas leaves a `wgmma` in flight only if it sees that every way on from there awaits it."""
        wanted = indexing_map((), (), first.conditions).substitute(state.values)
        if wanted.is_empty or not (holds := state.code.holds(wanted.constraints)):
            return self.block(state, (second if wanted.is_empty else first).body)
        with state.thread.llvm.if_else(holds[0].ir) as branches:
            for branch, op in zip(branches, (first, second), strict=True):
                with branch, state.code.scope():
                    self.block(state, op.body)

    def lower(self, state: Registers, op: ops.Op) -> None:
        code, thread = state.code, state.thread
        match op:
            case ops.For(counter, body, start, step, unrolled) if unrolled or (
                counter.extent == 1 and not op.stop
            ):
                for number in range(start.constant, counter.extent, step):
                    self.block(state.binding(counter, as_expr(number)), body)
            case ops.For(counter, body, start, step):
                stop = state.scalar(op.stop) if op.stop else counter.extent
                with code.loop(state.scalar(start), stop, step) as value:
                    self.block(state.binding(counter, code.bind(counter.name, value, counter.extent)), body)
            case ops.When(conditions, body):
                if not (wanted := indexing_map((), (), conditions).substitute(state.values)).is_empty:
                    holds = code.holds(wanted.constraints)
                    with code.when(holds[0] if holds else None):
                        self.block(state, body)
            case ops.Zeros(name) if name in self.group_sums:
                self.group_sums[name].clear(state)
            case ops.Dot(unit="wgmma"):
                dots.multiply_in_groups(state, op, self.group_sums[op.result])
            case ops.Dot(unit=unit):
                (dots.multiply_in_warps if unit == "mma" else dots.multiply_in_threads)(state, op)
            case ops.AwaitDots(pending):
                thread.wgmma_wait(pending)
            case ops.CommitCopies():
                thread.commit_copies()
            case ops.AwaitCopies(pending):
                thread.await_copies(pending)
            case ops.TensorStore():
                with self.by_one_thread(state):
                    shared.tensor_store(state, op)
            case ops.AwaitStores(pending):
                with self.by_one_thread(state):
                    thread.await_stores(pending)
            case ops.Barrier(fence):
                if fence:
                    thread.fence_async_proxy()
                if self.role:
                    group = state.first_warp // GROUP_WARPS + 1
                    thread.named_barrier(
                        state.scalar(group).resize(S32) if group.terms else group.constant, state.threads
                    )
                else:
                    thread.barrier()
            case ops.Wait(slot):
                stages = state.kernel.all(Mbarriers)[slot.ring].stages
                thread.await_phase(
                    shared.mbarrier(state, slot), state.scalar((slot.position + 2 * stages) // stages % 2)
                )
            case ops.Arrive():
                self.arrive(state, op)
            case _:
                _PLAIN[type(op)](state, op)

    def arrive(self, state: Registers, op: ops.Arrive) -> None:
        """One lane arrives for its warp, or one lane for each block of the cluster."""
        thread, mbarrier, lane = state.thread, shared.mbarrier(state, op.mbarrier), state.number % WARP
        if op.fence:
            thread.fence_async_proxy()
        if op.everywhere:
            with thread.when(lane < state.kernel.cluster):
                thread.arrive_in_block(mbarrier, lane)
        else:
            with thread.when(None if self.role and self.role.one_thread else lane.equals(0)):
                thread.arrive(mbarrier, op.expect_bytes)

    @contextmanager
    def by_one_thread(self, state: Registers) -> Iterator[None]:
        first = state.scalar(state.first_warp).resize(S32)
        with state.code.when(state.thread.warp_id().equals(first)), state.code.when(state.thread.elect()):
            yield
