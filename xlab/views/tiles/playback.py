"""Play one block of a tile program on a clock, without its data, to see what overlaps and who waits.

The order of events and the waits are the program's own. The durations are round figures, the same for every
card, so the result is a schematic: it shows why a pipeline works, and predicts no time.

Each role is a generator with a clock, and the one that is furthest behind goes next. Work in the background
queues for its unit, which is the path to memory or the tensor cores, and ends some time after it was started.
A mask, which the program reads as it runs, is taken to be on everywhere, and a ragged dot's first group to
hold all the rows.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from xlab.analysis.affine import Expr, Runtime, Variable
from xlab.cost.hardware import WARP
from xlab.emitters.chain.scratch import if_unmasked
from xlab.tiles import ops
from xlab.tiles.printer import spelling
from xlab.tiles.program import Kernel, Mbarriers, Shared

Kind = Literal["load", "held", "product", "arithmetic", "store", "wait"]
Point = dict[Variable, int]
#: A ring, and a position in it.
Stage = tuple[str, int]

#: In cycles: to issue an operation, and for the first byte to come from memory.
ISSUE, LATENCY = 8, 600
#: In one cycle: bytes to or from memory, bytes of shared memory, and elements of ordinary arithmetic.
MEMORY_BYTES, SHARED_BYTES, ELEMENTS = 64, 256, 64
#: Bytes of one operand that a unit multiplies and adds in a cycle.
PRODUCT_BYTES = {"wgmma": 4096, "mma": 2048, "fma": 512, None: 2048}
#: The playback ends after so many operations.
MOST_OPERATIONS = 4000

_IN_REGISTERS = (
    ops.Zeros,
    ops.Map,
    ops.Convert,
    ops.Apply,
    ops.Full,
    ops.Index,
    ops.Slice,
    ops.Reduce,
    ops.Read,
    ops.Dot,
)


@dataclass
class Span:
    """A stretch of time in a `row` of one of a role's lanes. The lane of its own threads has no name."""

    role: ops.Role | None
    lane: str
    row: int
    kind: Kind
    start: float
    end: float
    text: str
    #: The position in its ring of the stage that it fills, reads or waits for.
    position: int | None = None


@dataclass
class Trips:
    """One run of a loop, with the time at which each trip began."""

    role: ops.Role | None
    loop: ops.For
    count: int
    starts: list[float] = field(default_factory=list)


@dataclass
class _Phase:
    arrivals: int = 0
    bytes_due: int = 0
    time: float = 0


class Playback:
    """The first block's `spans` and `loops`. If it was cut short, they are complete only up to `cut`."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.spans: list[Span] = []
        self.loops: list[Trips] = []
        self.phases: defaultdict[Stage, _Phase] = defaultdict(_Phase)
        self.held: dict[Stage, Span] = {}
        self._free = {"memory": 0.0, "tensor cores": 0.0}
        self.reads_mask = False
        self.roles = kernel.roles
        self.cut = self._play()

    def _play(self) -> float | None:
        players = [_Player(self, role) for role in self.roles]
        tasks = {each: each.run(each.role.body if each.role else self.kernel.body, {}) for each in players}
        for _ in range(MOST_OPERATIONS):
            if not (ready := [each for each in tasks if self.is_complete(each.awaited)]):
                break
            player = min(ready, key=lambda each: each.clock)
            if next(tasks[player], None) is None:
                del tasks[player]
        return min((each.clock for each in tasks), default=None)

    def is_complete(self, stage: Stage | None) -> bool:
        if stage is None or stage[1] < 0:
            return True
        ring, phase = self.kernel.declared[stage[0]], self.phases[stage]
        return isinstance(ring, Mbarriers) and phase.arrivals >= ring.arrivals and phase.bytes_due <= 0

    def queue(self, unit: str, now: float, cycles: float) -> float:
        """When work that is given to a unit now will be done."""
        self._free[unit] = max(self._free[unit], now) + cycles
        return self._free[unit]


class _Player:
    def __init__(self, block: Playback, role: ops.Role | None) -> None:
        self.block, self.kernel, self.role = block, block.kernel, role
        self.clock = 0.0
        self.awaited: Stage | None = None
        #: When each tile that is being loaded will be in its registers.
        self.arrives: dict[str, float] = {}
        self.rows: dict[str, int] = {}
        self.copies_end = 0.0
        self.pending: defaultdict[type, deque[float]] = defaultdict(deque)

    def run(self, body: ops.Ops, point: Point) -> Iterator[bool]:
        """`point` is the role's own, and keeps what a `Let` gives it after the nest has ended."""
        for op in body:
            match op:
                case ops.Let(variable, ops.Access() as access):
                    point[variable], self.block.reads_mask = if_unmasked(self.kernel, access), True
                case ops.Let(variable, Expr() as value):
                    sizes = (k * atom.high for atom, k in value.terms if isinstance(atom, Runtime))
                    point[variable] = value.evaluate(point) + sum(sizes)
                case ops.Tally(variable):
                    point[variable] = 0
                case ops.For(counter, inside, start, step, _, stop):
                    end = counter.extent if stop is None else stop.evaluate(point)
                    values = range(start.evaluate(point), end, step)
                    if all(isinstance(x, _IN_REGISTERS) and not _is_wgmma(x) for x in inside):
                        self.compute(inside, {**point, counter: values.start}, len(values))
                        continue
                    self.block.loops.append(trips := Trips(self.role, op, len(values)))
                    for position in values:
                        trips.starts.append(self.clock)
                        point[counter] = position
                        yield from self.run(inside, point)
                case ops.When(conditions, inside):
                    if all(x.low <= x.expr.evaluate(point) <= x.high for x in conditions):
                        yield from self.run(inside, point)
                case ops.Wait(slot):
                    self.awaited = stage = _stage(slot, point)
                    yield True
                    self.wait(self.block.phases[stage].time, f"wait for {slot.ring}[{stage[1]}]", stage[1])
                case _:
                    self.operate(op, point)
                    yield True

    def operate(self, op: ops.Op, point: Point) -> None:
        block, name = self.block, spelling(type(op))
        self.wait(max((self.arrives.get(x, 0) for x in ops.operands_of(op)), default=0), "wait for a load")
        match op:
            case ops.Load(result):
                end = self.arrives[result] = self.transfer(self.kernel.tiles[result].bytes)
                row = self.rows.setdefault(result, len(self.rows))
                self.background("loads to registers", row, "load", end, f"load {result}")
            case ops.CopyAsync(target):
                self.copies_end = self.fill(op, target, point)
            case ops.TensorLoad(target, _, mbarrier):
                phase = block.phases[_stage(mbarrier, point)]
                phase.time = max(phase.time, self.fill(op, target, point))
                phase.bytes_due -= self.kernel.tile_of(target).bytes
            case ops.Arrive(mbarrier, expect_bytes, everywhere):
                # The cluster's other blocks are taken to keep in step with this one.
                warps = 1 if self.role and self.role.one_thread else self.kernel.threads_in(self.role) // WARP
                phase = block.phases[_stage(mbarrier, point)]
                phase.arrivals += warps * (self.kernel.cluster if everywhere else 1)
                phase.bytes_due, phase.time = phase.bytes_due + expect_bytes, max(phase.time, self.clock)
            case ops.Dot(result) if _is_wgmma(op):
                end = block.queue("tensor cores", self.clock, cycles := self.cycles(op))
                self.pending[ops.AwaitDots].append(end)
                position = self.use([op], point, end)
                span = Span(self.role, "tensor cores", 0, "product", end - cycles, end, f"wgmma to {result}")
                span.position = position
                block.spans.append(span)
            case ops.TensorStore(_, source):
                self.pending[ops.AwaitStores].append(end := self.transfer(self.kernel.tile_of(source).bytes))
                row = _stage(source, point)[1] % self.kernel.shared(source).stages
                self.background(f"stores from {source.ring}", row, "store", end, name)
            case ops.CommitCopies():
                self.pending[ops.AwaitCopies].append(self.copies_end)
            case ops.AwaitCopies(left) | ops.AwaitDots(left) | ops.AwaitStores(left):
                queue = self.pending[type(op)]
                ends = [queue.popleft() for _ in range(len(queue) - left)]
                self.wait(max(ends, default=0), f"{name}(pending={left})")
            case ops.Store(_, value):
                self.work("store", self.kernel.tiles[value].bytes / MEMORY_BYTES, f"store {value}")
            case ops.Write(target, value):
                self.work("arithmetic", self.kernel.tiles[value].bytes / SHARED_BYTES, f"write {target.ring}")
            case _ if ops.result_of(op):
                self.compute((op,), point, 1)
        self.clock += ISSUE

    def compute(self, body: ops.Ops, point: Point, trips: int) -> None:
        """Operations on registers, which keep the role's own threads busy."""
        needed = (self.arrives.get(name, 0) for op in body for name in ops.operands_of(op))
        self.wait(max(needed, default=0), "wait for a load")
        cycles, dots = trips * sum(map(self.cycles, body)), [x for x in body if isinstance(x, ops.Dot)]
        position = self.use(body, point, self.clock + cycles)
        names = (
            f"{getattr(x, 'unit', None) or spelling(type(x))} to {ops.result_of(x)}" for x in dots or body
        )
        self.work("product" if dots else "arithmetic", cycles, ", ".join(names), position)

    def cycles(self, op: ops.Op) -> float:
        result = self.kernel.tiles[str(ops.result_of(op))]
        if isinstance(op, ops.Dot):
            left, right = self.kernel.tile_of(op.left), self.kernel.tile_of(op.right)
            return math.prod((left.sizes | right.sizes).values()) * right.type.bytes / PRODUCT_BYTES[op.unit]
        if isinstance(op, ops.Zeros | ops.Slice):
            return 0
        return result.bytes / SHARED_BYTES if isinstance(op, ops.Read) else math.prod(result.shape) / ELEMENTS

    def transfer(self, size: int) -> float:
        return self.block.queue("memory", self.clock, size / MEMORY_BYTES) + LATENCY

    def fill(self, op: ops.Op, target: ops.Slot, point: Point) -> float:
        """Start a copy into a stage, which from its end is *held* until the last read of it."""
        ring, (name, position) = self.kernel.shared(target), _stage(target, point)
        lane, row, end = f"loads to {name}", position % ring.stages, self.transfer(ring.tile.bytes)
        self.background(lane, row, "load", end, f"{spelling(type(op))} to {name}[{position}]", position)
        held = Span(self.role, lane, row, "held", end, end, f"{name}[{position}] is in use", position)
        self.block.spans.append(held)
        self.block.held[name, position] = held
        return end

    def use(self, body: ops.Ops | list[ops.Op], point: Point, until: float) -> int | None:
        """Hold the stages that these operations read, and give the position of one that is of a ring."""
        slots = [x for op in body for x in ops.pieces(op, ops.Slot)]
        for stage in (_stage(each, point) for each in slots):
            if held := self.block.held.get(stage):
                held.end = max(held.end, until)
        rings = (
            x for x in slots if x.position.variables and isinstance(self.kernel.declared[x.ring], Shared)
        )
        return next((_stage(each, point)[1] for each in rings), None)

    def work(self, kind: Kind, cycles: float, text: str, position: int | None = None) -> None:
        if cycles > 0:
            self.background("", 0, kind, self.clock + cycles, text, position)
            self.clock += cycles

    def wait(self, until: float, text: str, position: int | None = None) -> None:
        self.work("wait", until - self.clock, text, position)

    def background(
        self, lane: str, row: int, kind: Kind, end: float, text: str, position: int | None = None
    ) -> None:
        self.block.spans.append(Span(self.role, lane, row, kind, self.clock, end, text, position))


def _stage(slot: ops.Slot, point: Point) -> Stage:
    return slot.ring, slot.position.evaluate(point)


def _is_wgmma(op: ops.Op) -> bool:
    return isinstance(op, ops.Dot) and op.unit == "wgmma"
