"""What makes a tile program well formed. It is checked after every pass, and on every program that is parsed.

This is about names, types, shapes and layouts. Whether the program waits for what it needs is a matter of
running it: the interpreter checks that for whole tiles, and the simulator for each thread.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np

from xlab.analysis.affine import Expr, Variable
from xlab.cost.hardware import WARP
from xlab.errors import InvalidInputError
from xlab.hlo import ops as hlo_ops
from xlab.hlo.module import Computation
from xlab.tiles import ops
from xlab.tiles.layouts import Accumulator, Factors, Fragments, Layout
from xlab.tiles.printer import spelling
from xlab.tiles.program import Kernel, Mbarriers, Program, Ring, Scratch, Shared, Tile
from xlab.tiles.tensors import Im2col, Tensor

Problems = Iterator[str]
#: Problems, each after the kernel, declaration or operation that has it.
Blamed = Iterator[tuple[object, str]]


def verify(program: Program, lines: Mapping[int, int] | None = None) -> None:
    """`lines` say where the text has each kernel, declaration and operation, by its `id`."""
    for kernel in program.kernels:
        checker = _Checker(program.hlo.entry, kernel)
        body = checker.block(kernel.body, frozenset(kernel.grid), set(), None)
        for culprit, problem in itertools.chain(checker.launch(), body, checker.rings()):
            where = f"line {lines[id(culprit)]} of the tile program: " if lines else ""
            raise InvalidInputError(f"{where}in the tile kernel {kernel.name}, {problem}")


class _Checker:
    def __init__(self, hlo: Computation, kernel: Kernel) -> None:
        self.hlo, self.kernel = hlo, kernel

    def launch(self) -> Blamed:
        kernel = self.kernel
        if kernel.cluster < 1 or math.prod(each.extent for each in kernel.grid) % kernel.cluster:
            yield kernel, f"the blocks do not make whole clusters of {kernel.cluster}"
        for name, each in kernel.declared.items():
            if isinstance(each, Ring) and each.stages < 1:
                yield each, f"'{name}' must have a stage"
        roles = [op for op in ops.walk(kernel.body) if isinstance(op, ops.Role)]
        if roles and tuple(roles) != kernel.body:
            yield roles[0], "a kernel that has roles must have all of them at its top, and nothing else"
        warps = [range(each.first_warp, each.first_warp + each.instances * each.warps) for each in roles]
        for n, (role, own) in enumerate(zip(roles, warps, strict=True)):
            is_inside = 0 <= own.start < own.stop <= (kernel.threads or 0) // WARP
            if not is_inside or any(overlap(own, other) for other in warps[:n]):
                yield role, f"the {role.name} must have warps of the block that no other role has"

    def block(
        self, body: ops.Ops, scope: frozenset[Variable], assigned: set[str], role: ops.Role | None
    ) -> Blamed:
        for op in body:
            name = ops.result_of(op)
            where = spelling(type(op)) + (f" of '{name}'" if name else "")
            checks = (
                self.names(op, assigned),
                self.indices(op, scope),
                self.types(op),
                self.layouts(op, role),
            )
            yield from ((op, f"{where} {problem}") for problem in itertools.chain(*checks))
            assigned |= {name} if name else set()
            scope |= {op.variable} if isinstance(op, ops.Let | ops.Tally) else set()
            if isinstance(op, ops.Nest):
                inner = scope | {op.variable} if isinstance(op, ops.For) else scope
                inner |= {op.instance} if isinstance(op, ops.Role) and op.instances > 1 else set()
                yield from self.block(op.body, inner, set(assigned), op if isinstance(op, ops.Role) else role)

    def names(self, op: ops.Op, assigned: set[str]) -> Problems:
        declared = self.kernel.declared
        if (name := ops.result_of(op)) and name not in self.kernel.tiles:
            yield "gives a tile that has no type"
        for name in ops.operands_of(op):
            if name not in assigned:
                yield f"reads '{name}' where it has not been assigned"
        if isinstance(op, ops.Prefetch) and op.like not in self.kernel.tiles:
            yield f"is like '{op.like}', which is no tile"
        for slot in ops.pieces(op, ops.Slot):
            wanted = Mbarriers if slot is getattr(op, "mbarrier", None) else Shared
            if not isinstance(declared.get(slot.ring), wanted):
                yield f"needs '{slot.ring}' to be declared as {spelling(wanted)}"
        for access in ops.pieces(op, ops.Access):
            array = access.array
            if isinstance(op, ops.TensorLoad | ops.TensorStore):
                if not isinstance(declared.get(str(array)), Tensor | Im2col):
                    yield "needs a declared tensor"
            elif isinstance(array, str):
                if isinstance(op, ops.Map) or not isinstance(declared.get(array), Tensor | Im2col | Scratch):
                    yield f"cannot take its elements from '{array}'"
            elif isinstance(op, ops.Store):
                if all(each.id != array for each in self.hlo.outputs):
                    yield f"writes '{self.hlo[array].name}', which is not an output"
            elif not isinstance(op, ops.Map) and not isinstance(self.hlo[array].op, hlo_ops.Parameter):
                yield f"reads '{self.hlo[array].name}' from memory, but it is not a parameter"

    def indices(self, op: ops.Op, scope: frozenset[Variable]) -> Problems:
        if isinstance(op, ops.For) and op.step < 1:
            yield "must count upwards"
        tile = self.kernel.moved_tile(op)
        axes = set(tile.variables.values() if tile else ())
        used = [each.variables - axes for each in ops.pieces(op, Expr)]
        used += [
            x.variables
            for slot in ops.pieces(op, ops.Slot)
            for x in (slot.position, *dict(slot.offsets).values())
        ]
        used += [each.expr.variables for each in op.conditions] if isinstance(op, ops.When) else []
        for access in ops.pieces(op, ops.Access):
            used.append(access.index.variables - axes)
            if (found := len(access.index.results)) != (rank := self.rank(access)):
                yield f"has {found} indices for an array of rank {rank}"
        for each in sorted(frozenset().union(*used) - scope, key=str):
            yield f"uses the variable {each}, of {each.extent} values, which is not in scope"

    def rank(self, access: ops.Access) -> int:
        declared = self.kernel.declared.get(str(access.array))
        if isinstance(declared, Tensor | Im2col | Scratch):
            return len(declared.sizes)
        return self.hlo[int(access.array)].array.rank

    def types(self, op: ops.Op) -> Problems:
        tile_of, result = self.kernel.tile_of, self.kernel.tiles.get(ops.result_of(op) or "")
        for access in ops.pieces(op, ops.Access):
            array = self.kernel.declared.get(str(access.array))
            id = array.of if isinstance(array, Tensor | Im2col) else access.array
            held = array.type if isinstance(array, Scratch) else self.hlo[int(id)].array.element_type
            if (tile := self.kernel.moved_tile(op)) and tile.type is not held:
                yield f"moves a tile of {tile.type} to or from an array of {held}"
        match op:
            case ops.Apply(opcode=opcode) | ops.Reduce(opcode=opcode) if opcode not in hlo_ops.ELEMENTWISE:
                yield f"names '{opcode}', which is no elementwise op"
            case ops.Map() | ops.Convert() | ops.Apply():
                if not all(set(tile_of(x).axes) <= set(tile_of(op.result).axes) for x in ops.operands_of(op)):
                    yield "needs operands whose axes and sizes are its own"
            case ops.Slice(name, value, axis, start):
                yield from _fits(tile_of(name), tile_of(value), {axis: start})
            case ops.Read(name, slot) | ops.Write(slot, name):
                yield from _fits(tile_of(name), tile_of(slot), dict(slot.offsets))
            case ops.Dot(name, left, right):
                first, second = (set(tile_of(each).axes) for each in (left, right))
                if len(first & second) != 1 or first ^ second != set(tile_of(name).axes):
                    yield "needs operands that share one axis, and whose others are the result's"
            case ops.Reduce(name, value):
                if len(set(tile_of(value).axes) ^ set(tile_of(name).axes)) != 1:
                    yield "needs an operand with one axis more than the result"
        if isinstance(op, ops.Dot | ops.Reduce) and op.accumulator and tile_of(op.accumulator) != result:
            yield "needs an accumulator of the result's type"

    def layouts(self, op: ops.Op, role: ops.Role | None) -> Problems:
        kernel, result = self.kernel, self.kernel.tiles.get(ops.result_of(op) or "")
        if not result or not result.layout:
            return
        if not kernel.threads or not _covers(result.layout, result, kernel.threads_in(role)):
            yield "has a layout that does not give each element to a thread"
        operands = [kernel.tiles[each] for each in ops.operands_of(op)]
        operands = operands[-1:] * bool(op.accumulator) if isinstance(op, ops.Dot) else operands
        if not all(_agree(each, result, kernel.threads_in(role)) for each in operands):
            yield "needs operands whose elements are in the threads that have its own"
        if isinstance(op, ops.Dot):
            factors = [kernel.tiles[each].layout for each in (op.left, op.right) if isinstance(each, str)]
            kinds = Factors if op.unit == "fma" else Fragments | Accumulator
            if not isinstance(result.layout, Accumulator) or not all(isinstance(x, kinds) for x in factors):
                yield "needs the layouts of an accumulator and of its operands"
            elif isinstance(op.right, str) if op.unit == "wgmma" else len(factors) < 2:
                yield "needs its right operand in shared memory for wgmma, and both in registers otherwise"

    def rings(self) -> Blamed:
        placed = {
            name: x
            for name, x in self.kernel.declared.items()
            if isinstance(x, Ring) and x.offset is not None
        }
        for name, ring in placed.items():
            if (ring.offset or 0) % ring.alignment:
                yield ring, f"'{name}' must start at a multiple of {ring.alignment} bytes"
        live = lifetimes(self.kernel)
        for (one, a), (other, b) in itertools.combinations(placed.items(), 2):
            if overlap(extent_of(a), extent_of(b)) and overlap(live[one], live[other]):
                yield b, f"'{one}' and '{other}' share memory while both are in use"


def lifetimes(kernel: Kernel) -> dict[str, range]:
    """For each ring, the kernel's outermost statements from its first use to its last. Roles run at once."""
    rings = [name for name, each in kernel.declared.items() if isinstance(each, Ring)]
    if any(isinstance(op, ops.Role) for op in kernel.body):
        return dict.fromkeys(rings, range(len(kernel.body)))
    uses = [
        {slot.ring for op in ops.walk([each]) for slot in ops.pieces(op, ops.Slot)} for each in kernel.body
    ]
    places = {name: [n for n, used in enumerate(uses) if name in used] or [-1] for name in rings}
    return {name: range(found[0], found[-1] + 1) for name, found in places.items()}


def extent_of(ring: Ring) -> range:
    """The bytes of shared memory that a ring takes, once it is placed."""
    assert ring.offset is not None
    return range(ring.offset, ring.offset + ring.bytes)


def overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


def _fits(part: Tile, whole: Tile, offsets: dict[str, Expr]) -> Problems:
    if part.type is not whole.type or [*part.sizes] != [*whole.sizes] or not set(offsets) <= set(whole.sizes):
        yield "needs tiles of one type, with the same axes"
    for axis, size in part.axes:
        start = offsets.get(axis, ops.ZERO)
        if start.low < 0 or start.high + size > whole.sizes[axis] or not start.is_multiple_of(size):
            yield f"reaches outside its tile along {axis}, or starts at no multiple of its own size"


@lru_cache(maxsize=1 << 10)
def _agree(first: Tile, second: Tile, threads: int) -> bool:
    """Whether each thread is at the same place along the axes that both tiles have."""
    if not first.layout or not second.layout:
        return False
    one, other = (
        x.distribute(tile.sizes, threads).origin(np.arange(threads))
        for x, tile in ((first.layout, first), (second.layout, second))
    )
    return all(np.array_equal(one[axis], other[axis]) for axis in one.keys() & other.keys())


def _covers(layout: Layout, tile: Tile, threads: int) -> bool:
    try:
        found = layout.distribute(tile.sizes, threads)
    except (LookupError, ValueError, ZeroDivisionError):  # It names axes that the tile lacks, or no threads.
        return False
    digits = (*found.threads, *found.registers)
    counts = {axis: math.prod(x.size for x in digits if x.axis == axis) for axis in tile.sizes}
    return counts == tile.sizes and math.prod(each.size for each in found.threads) == threads
