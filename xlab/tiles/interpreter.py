"""What a tile program means, a whole tile at a time. Every pass is checked against it.

Work in the background happens as late as it may: a copy poisons its destination until it is awaited, and
`wgmma` and the copy engine's stores read their operands only then. The roles of a cluster's blocks take
turns, and each runs until it must wait. So a missing wait for background work gives a wrong result, and a
deadlock an error. Races between roles are left to the simulator, as are layouts and barriers, which concern
single threads.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np

from xlab.analysis.affine import Expr, Variable
from xlab.errors import InvalidInputError
from xlab.hlo import ops as hlo_ops
from xlab.hlo.arguments import as_numpy, check_arguments
from xlab.hlo.numerics import convert
from xlab.tiles import ops
from xlab.tiles.arrays import Arrays, Point, poison
from xlab.tiles.program import Kernel, Mbarriers, Program, Scratch, Shared, Tile
from xlab.tiles.tensors import Im2col, Tensor

Later = Callable[[], None]
#: A role's progress. It yields what it waits for, and None each time that it has got to a new wait.
Task = Iterator[str | None]


def evaluate(program: Program, *arguments: np.ndarray) -> np.ndarray | tuple[np.ndarray, ...]:
    """The fused computation's result, as the program computes it."""
    hlo = program.hlo.entry
    arrays = Arrays(program.hlo, [as_numpy(each) for each in check_arguments(program.hlo, arguments)])
    written: dict[int | str, np.ndarray] = {
        x.id: poison(x.array.sizes, x.array.element_type) for x in hlo.outputs
    }
    with np.errstate(all="ignore"):
        for kernel in program.kernels:
            for name, each in kernel.all(Scratch).items():
                written.setdefault(name, poison(each.sizes, each.type))
            points = itertools.product(*(range(each.extent) for each in kernel.grid))
            while together := list(itertools.islice(points, kernel.cluster)):
                _run_cluster(
                    kernel, [dict(zip(kernel.grid, x, strict=True)) for x in together], arrays, written
                )
    results = tuple(written[each.id] for each in hlo.outputs)
    return results if isinstance(hlo.root.op, hlo_ops.Tuple) else results[0]


def _run_cluster(
    kernel: Kernel, points: Sequence[Point], arrays: Arrays, written: dict[int | str, np.ndarray]
) -> None:
    cluster = [_Block(kernel) for _ in points]
    tasks = [
        _Role(kernel, arrays, written, cluster, rank, role).run(role.body if role else kernel.body, point)
        for rank, point in enumerate(points)
        for role in kernel.roles
    ]
    while tasks:
        waits = {task: next(task, "") for task in tasks}
        tasks = [task for task, wait in waits.items() if wait != ""]
        if all(waits.values()):
            raise InvalidInputError(
                f"the tile kernel {kernel.name} deadlocks: {'; '.join(sorted(set(map(str, waits.values()))))}"
            )


@dataclass
class _Mbarrier:
    arrivals: int
    phase: int = 0
    arrived: int = 0
    bytes_due: int = 0
    #: The copies that count on the current phase, and those of finished ones that nobody has waited for.
    copies: list[Later] = field(default_factory=list)
    landed: list[Later] = field(default_factory=list)

    def count(self, arrivals: int, size: int) -> None:
        self.arrived, self.bytes_due = self.arrived + arrivals, self.bytes_due + size
        if self.arrived == self.arrivals and not self.bytes_due:
            self.phase, self.arrived = self.phase + 1, 0
            self.landed, self.copies = self.landed + self.copies, []


class _Block:
    def __init__(self, kernel: Kernel) -> None:
        self.shared = {
            name: poison((ring.stages, *ring.tile.shape), ring.tile.type)
            for name, ring in kernel.all(Shared).items()
        }
        self.mbarriers = {
            name: [_Mbarrier(ring.arrivals) for _ in range(ring.stages)]
            for name, ring in kernel.all(Mbarriers).items()
        }


class _Role:
    def __init__(
        self,
        kernel: Kernel,
        arrays: Arrays,
        written: dict[int | str, np.ndarray],
        cluster: Sequence[_Block],
        rank: int,
        role: ops.Role | None,
    ) -> None:
        self.kernel, self.arrays, self.written = kernel, arrays, written
        self.cluster, self.rank = cluster, rank
        self.name, self.warps = (role.name, 1 if role.one_thread else role.warps) if role else ("block", 1)
        self.tiles: dict[str, np.ndarray] = {}
        self.scalars: dict[Variable, int] = {}
        self.started: list[Later] = []
        self.pending: dict[type, deque[list[Later]]] = {
            kind: deque() for kind in (ops.AwaitCopies, ops.AwaitDots, ops.AwaitStores)
        }

    def run(self, body: ops.Ops, point: Point) -> Task:
        for op in body:
            point = {**point, **self.scalars}
            match op:
                case ops.For(counter, inside, start, step, _, stop):
                    end = counter.extent if stop is None else self.arrays.index(stop, point)
                    for value in range(self.arrays.index(start, point), end, step):
                        yield from self.run(inside, {**point, counter: value})
                case ops.When(conditions, inside):
                    if all(
                        each.low <= self.arrays.index(each.expr, point) <= each.high for each in conditions
                    ):
                        yield from self.run(inside, point)
                case ops.Wait(slot):
                    yield from self.wait(slot, point)
                case _:
                    tile = self.kernel.moved_tile(op)
                    self.execute(op, {**point, **_along_axes(tile)} if tile else point)

    def wait(self, slot: ops.Slot, point: Point) -> Task:
        """As the hardware does, this tells phases apart only by their parity."""
        position, ring = self.arrays.index(slot.position, point), self.cluster[self.rank].mbarriers[slot.ring]
        mbarrier = ring[position % len(ring)]
        yield None
        while mbarrier.phase % 2 == position // len(ring) % 2:
            yield f"the {self.name} waits for {slot.ring}[{position}]"
        while mbarrier.landed:
            mbarrier.landed.pop(0)()

    def execute(self, op: ops.Op, point: Point) -> None:
        tiles, types = self.tiles, self.kernel.tiles
        match op:
            case ops.Zeros(name):
                tiles[name] = np.zeros(types[name].shape, types[name].type.dtype)
            case ops.Full(name, number):
                tiles[name] = np.full(types[name].shape, number).astype(types[name].type.dtype)
            case ops.Index(name, x):
                tiles[name] = np.full(types[name].shape, self.arrays.index(x, point), types[name].type.dtype)
            case ops.Let(variable, ops.Access() as access):
                memory, place, *_ = self.locate(access, point)
                self.scalars[variable] = int(memory[place])
            case ops.Let(variable, Expr() as x):
                self.scalars[variable] = self.arrays.index(x, point)
            case ops.Vote(slot, value):
                self.stage(slot, point)[...] = np.any(tiles[value] != 0)
            case ops.Tally(variable, slot):
                self.scalars[variable] = int(self.stage(slot, point).any())
            case ops.Map(name, access, given, fill):
                values = {id: self.arranged(tile, types[name]) for id, tile in given}
                found = self.arrays.elements(int(access.array), access.index, point, values)
                tiles[name] = _masked(found, self.arrays.holds(access.index, point), types[name], fill)
            case ops.Convert(name, value):
                tiles[name] = convert(self.arranged(value, types[name]), types[name].type)
            case ops.Apply(name, opcode, operands):
                tiles[name] = _apply(opcode, *(self.arranged(each, types[name]) for each in operands))
            case ops.Slice(name, value, axis, start):
                tiles[name] = tiles[value][_window(types[name], {axis: self.arrays.index(start, point)})]
            case ops.Dot(name, unit="wgmma"):
                tiles.setdefault(name, poison(types[name].shape, types[name].type))
                self.pending[ops.AwaitDots].append([partial(self.multiply, op, point)])
            case ops.Dot():
                self.multiply(op, point)
            case ops.Reduce(name, value, accumulator, opcode):
                (folded,) = (n for n, each in enumerate(types[value].axes) if each not in types[name].axes)
                parts = [
                    *np.moveaxis(tiles[value], folded, 0),
                    *([tiles[accumulator]] if accumulator else []),
                ]
                tiles[name] = reduce(partial(_apply, opcode), parts)
            case ops.Load(name, access, fill):
                tiles[name] = self.load(access, types[name], point, fill)
            case ops.Store(access, value):
                self.store(access, tiles[value], point)
            case ops.Read(name, slot):
                tiles[name] = self.stage(slot, point, types[name]).copy()
            case ops.Write(slot, value):
                self.stage(slot, point, types[value])[...] = tiles[value]
            case ops.CopyAsync(slot, access):
                found = self.load(access, self.kernel.tile_of(slot), point, fill=0)
                self.started.append(self.start_copy(self.stage(slot, point), found, slot))
            case ops.CommitCopies():
                self.pending[ops.AwaitCopies].append(self.started)
                self.started = []
            case ops.TensorLoad():
                self.tensor_load(op, point)
            case ops.TensorStore(access, slot):
                self.pending[ops.AwaitStores].append(
                    [partial(self.store, access, self.stage(slot, point), point)]
                )
            case ops.AwaitCopies(pending) | ops.AwaitDots(pending) | ops.AwaitStores(pending):
                while len(self.pending[type(op)]) > pending:
                    for finish in self.pending[type(op)].popleft():
                        finish()
            case ops.Arrive(slot, size, everywhere):
                for block in self.cluster if everywhere else [self.cluster[self.rank]]:
                    for _ in range(self.warps):
                        self.mbarrier(slot, point, block).count(1, size)

    def multiply(self, op: ops.Dot, point: Point) -> None:
        result, operands = self.kernel.tiles[op.result], (op.left, op.right)
        left, right = (self.tiles[x] if isinstance(x, str) else self.stage(x, point) for x in operands)
        first, second = ([*self.kernel.tile_of(each).sizes] for each in operands)
        (depth,) = set(first) & set(second)
        product = np.tensordot(
            convert(left, result.type), convert(right, result.type), (first.index(depth), second.index(depth))
        )
        axes = [each for each in first + second if each != depth]
        product = product.transpose([axes.index(each) for each in result.sizes])
        self.tiles[op.result] = self.tiles[op.accumulator] + product if op.accumulator else product

    def tensor_load(self, op: ops.TensorLoad, point: Point) -> None:
        found = self.load(op.source, self.kernel.tile_of(op.target), point, fill=0)
        blocks = self.cluster if op.multicast else [self.cluster[self.rank]]
        lines = len(found) // len(blocks)
        share = slice(self.rank * lines, (self.rank + 1) * lines) if op.multicast else slice(None)
        for block in blocks:
            mbarrier = self.mbarrier(op.mbarrier, point, block)
            target = self.stage(op.target, point, block=block)[share]
            mbarrier.copies.append(self.start_copy(target, found[share], op.target))
            mbarrier.count(0, -target.nbytes)

    def start_copy(self, target: np.ndarray, values: np.ndarray, slot: ops.Slot) -> Later:
        target[...] = poison(target.shape, self.kernel.tile_of(slot).type)
        return partial(np.copyto, target, values)

    def load(self, access: ops.Access, tile: Tile, point: Point, fill: float | None) -> np.ndarray:
        memory, places, inside, is_tensor = self.locate(access, point)
        return _masked(memory[np.where(inside, places, 0)], inside, tile, 0 if is_tensor else fill)

    def store(self, access: ops.Access, values: np.ndarray, point: Point) -> None:
        memory, places, inside, _ = self.locate(access, point)
        inside = np.broadcast_to(inside, values.shape)
        memory[np.broadcast_to(places, values.shape)[inside]] = values[inside]

    def locate(self, access: ops.Access, point: Point) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
        """The flat memory, the elements' places in it, which are inside, and whether it is a tensor."""
        index = [self.arrays.index(each, point) for each in access.index.results]
        inside, tensor = self.arrays.holds(access.index, point), self.kernel.declared.get(str(access.array))
        array = tensor.of if isinstance(tensor, Tensor | Im2col) else access.array
        memory = self.written[array] if array in self.written else self.arrays.whole(int(array))
        if isinstance(tensor, Tensor | Im2col):
            places, within = tensor.locate(index)
            if np.any(inside & within & ((places < 0) | (places >= memory.size))):
                raise InvalidInputError(
                    f"in the tile kernel {self.kernel.name}, the sizes and strides of '{access.array}' reach "
                    f"outside its array of {memory.size} elements"
                )
            return memory.reshape(-1), places, inside & within, True
        places = np.asarray(0)
        for each, size in zip(index, memory.shape, strict=True):
            if np.any(inside & ((each < 0) | (each >= size))):
                raise InvalidInputError(
                    f"the tile kernel {self.kernel.name} reaches outside an array with no mask"
                )
            places = places * size + each
        return memory.reshape(-1), places, inside, False

    def stage(
        self, slot: ops.Slot, point: Point, part: Tile | None = None, block: _Block | None = None
    ) -> np.ndarray:
        """A view of a stage of shared memory, or of the `part` of it at the slot's offsets."""
        ring = (block or self.cluster[self.rank]).shared[slot.ring]
        stage = ring[self.arrays.index(slot.position, point) % len(ring)]
        offsets = {axis: self.arrays.index(each, point) for axis, each in slot.offsets}
        return stage[_window(part, offsets)] if part else stage

    def mbarrier(self, slot: ops.Slot, point: Point, block: _Block) -> _Mbarrier:
        ring = block.mbarriers[slot.ring]
        return ring[self.arrays.index(slot.position, point) % len(ring)]

    def arranged(self, name: str, like: Tile) -> np.ndarray:
        """A tile with the axes of another, repeated along those that it lacks."""
        axes = [*self.kernel.tiles[name].sizes]
        moved = self.tiles[name].transpose([axes.index(each) for each in like.sizes if each in axes])
        return np.broadcast_to(moved.reshape([size if x in axes else 1 for x, size in like.axes]), like.shape)


def _apply(opcode: str, *operands: np.ndarray) -> np.ndarray:
    return np.asarray(hlo_ops.Elementwise(opcode).evaluate(*operands))


def _along_axes(tile: Tile) -> dict[Variable, np.ndarray]:
    return dict(zip(tile.variables.values(), np.indices(tile.shape, sparse=True), strict=True))


def _window(tile: Tile, offsets: dict[str, int]) -> tuple[slice, ...]:
    return tuple(slice(offsets.get(axis, 0), offsets.get(axis, 0) + size) for axis, size in tile.axes)


def _masked(values: np.ndarray, inside: np.ndarray, tile: Tile, fill: float | None) -> np.ndarray:
    found = (
        poison(tile.shape, tile.type) if fill is None else np.full(tile.shape, fill).astype(tile.type.dtype)
    )
    np.copyto(found, values, where=inside)
    return found
