"""Turn a program on whole arrays into the one that every device runs on its pieces.

    x = f32[16,64] parameter(0), sharding={devices=[1,8]<=[8]}        x = f32[16,8] parameter(0)
    w = f32[64,4] parameter(1), sharding={devices=[8,1]<=[8]}    ->   w = f32[8,4] parameter(1)
    ROOT y = f32[16,4] dot(x, w), sharding={replicated}               p = f32[16,4] dot(x, w)
                                                                      ROOT y = f32[16,4] all-reduce(p)

Each op is taken in turn. It chooses mesh axes for its factors, reshards the operands that disagree, runs on
the pieces, combines partial results, and reshards the result if that disagrees. Partial results that are
wanted split take a reduce-scatter at once, in place of an all-reduce and a slice. Partial sums of narrow
floats cross in f32. An op with no rule gathers its operands. The body of a shard_map is one device's program
already, but for the axes that it leaves automatic.

Every collective is logged with its cause, which `why` gives.

XLA's counterpart is SpmdPartitioner.
"""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np

from xlab.hlo import ops
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Instruction
from xlab.hlo.shapes import AnyShape, Shape
from xlab.hlo.sharding.annotations import (
    CONSTRAINT,
    MANUAL_TARGETS,
    TO_PIECE,
    manual_shardings,
    mesh_of,
    target_of,
)
from xlab.hlo.sharding.collectives import Collective, is_collective, mark
from xlab.hlo.sharding.mesh import Sharding, count, position
from xlab.hlo.sharding.partitioning import Partitioning, Whole, resized
from xlab.hlo.values import Existing, Value, leaves_of, nested, with_shape
from xlab.passes.context import Context
from xlab.passes.sharding.causes import Causes
from xlab.passes.sharding.choice import choose, partial_axes
from xlab.passes.sharding.device import Device, Piece
from xlab.passes.sharding.factors import Assignment, Factors, factors_of
from xlab.passes.sharding.halos import halos_for
from xlab.passes.sharding.importing import without_shardings
from xlab.passes.sharding.local_ops import LocalOp
from xlab.passes.sharding.partial_sums import Partial, still_partial, summands
from xlab.passes.sharding.propagation import stated_shardings
from xlab.passes.sharding.tuples import selected
from xlab.record.lookup import lookup


def partition(editor: Editor, context: Context) -> None:
    module, partitioner = editor.module, _Partitioner(editor, context.options.strict_math)
    results = partitioner.computation(module.entry_name)
    arguments = [piece for each in module.passed_parameters for piece in partitioner.pieces[each.id]]
    wholes = (tuple(Whole(x.sizes, x.sharding) for x in each) for each in (arguments, results))
    kept = tuple(pair for pair in module.attributes if pair[0] != "entry_computation_layout")
    editor.update_module(attributes=Partitioning(partitioner.mesh.devices, *wholes).written_into(kept))


class _Partitioner:
    def __init__(self, editor: Editor, is_strict: bool) -> None:
        self._is_strict = is_strict
        self.editor, self.module, self.mesh = editor, editor.module, mesh_of(editor.module)
        self.pieces: dict[int, list[Piece]] = {}
        self._stated, self._causes = stated_shardings(self.module), Causes(self.module, self.mesh)
        self._channels = itertools.count(2)  # JAX gives channel 1 to all that a shard_map holds.
        self._kept: set[int] = set()

    def computation(self, name: str, caller: Instruction | None = None) -> list[Piece]:
        """Partitions it, and gives its results: in the shardings of its `caller`'s, if it has one."""
        editor, home = self.editor, self.module.computations[name]
        device = Device(editor, self.mesh, home.root, self._channels)
        may_stay_open, open_sums = set() if self._is_strict else summands(home), dict[int, Partial]()
        for each in home:
            waiting = {id: open_sums.pop(id) for id in each.operands if id in open_sums}
            device.turn_to(each)
            made: list[Piece] | Partial | None = None
            if waiting and len(waiting) == len(each.operands):
                made = still_partial(device, each, list(waiting.values()))
            if made is None:
                self.pieces |= {id: self._total(device, home[id], parts) for id, parts in waiting.items()}
                device.turn_to(each)
                made = self._instruction(device, each, home.operands(each))
            if isinstance(made, Partial) and made.is_plain_sum and each.id in may_stay_open:
                open_sums[each.id] = made
            else:
                self.pieces[each.id] = self._total(device, each, made) if isinstance(made, Partial) else made
        device.turn_to(home.root)
        results = self.pieces[home.root_id]
        values = self._carried(device, caller, results) if caller else [each.value for each in results]
        editor.set_root(device.emit(nested(home.root.shape, iter(values))).instruction)
        for each in reversed(list(home)):
            if each.id not in self._kept:
                editor.remove(each)
        return results

    def _instruction(
        self, device: Device, each: Instruction, operands: list[Instruction]
    ) -> list[Piece] | Partial:
        op, inputs = each.op, [piece for x in operands for piece in self.pieces[x.id]]
        value: Value
        match op:
            case ops.Tuple():
                return inputs
            case ops.GetTupleElement():
                return selected(each, operands[0], inputs)
            case ops.Parameter():
                value = Value(replace(op, shape=self._piece_shape(each)))
            case ops.OptimizationBarrier():
                value = Value(op, *map(self._as_it_is, operands))
            case ops.While():
                value = Value(op, nested(each.shape, iter(self._carried(device, each, inputs))))
                self.computation(op.condition)
                self.computation(op.body, each)
            case ops.Conditional():
                value = Value(with_shape(op, self._piece_shape(each)), *map(self._as_it_is, operands))
                for branch in op.branches:
                    self.computation(branch, each)
            case _ if target_of(each) in MANUAL_TARGETS:
                return self._crossing(device, each, inputs[0])
            case _:
                return self._computed(device, each, operands, inputs)
        return self._pieces(device, each, leaves_of(self._write(device, each, value)))

    def _computed(
        self, device: Device, each: Instruction, operands: list[Instruction], inputs: list[Piece]
    ) -> list[Piece] | Partial:
        made: list[Piece] | Partial
        stated = self._stated.get(each.id, [])
        shardings = [*(x.sharding for x in inputs), *(x.sharding for x in stated)]
        is_split = any(x.axes for x in shardings)
        rule = factors_of(each, operands, self.module.computations.__getitem__) if is_split else None
        if rule is None or (is_collective(each) and self._crosses(each, shardings)):
            gathered = iter(self._gathered(device, each, inputs))
            value = self._write(device, each, Value(each.op, *(nested(x.shape, gathered) for x in operands)))
            made = [Piece(x, x.sizes, Sharding.replicated(x.rank)) for x in leaves_of(value)]
        else:
            made = self._by_rule(device, each, rule, inputs, shardings)
        return made if isinstance(made, Partial) else self._as_stated(device, each, made)

    def _crossing(self, device: Device, each: Instruction, x: Piece) -> list[Piece]:
        """A piece is the same on both sides of a shard_map's boundary, but inside it has no manual axes."""
        (manual,) = manual_shardings(self.module, lookup(self.module).home(each.id), each)
        is_entering = target_of(each) == TO_PIECE
        outside = x.sharding if is_entering else self._stated[each.id][0].sharding
        pairs = zip(outside.dimensions, manual.dimensions, strict=True)
        inside = Sharding(
            tuple(
                tuple(a for n, a in enumerate(axes) if count(axes[:n]) >= count(own)) for axes, own in pairs
            )
        )
        if is_entering:
            return self._as_stated(device, each, [Piece(x.value, each.array.sizes, inside)])
        return self._pieces(
            device, each, [device.reshard(x, inside, partial(self._causes.leaving, each, x, inside))]
        )

    def _total(self, device: Device, each: Instruction, parts: Partial) -> list[Piece]:
        return self._as_stated(
            device, each, [parts.total(device, self._stated[each.id][0].sharding, self._causes)]
        )

    def _as_stated(self, device: Device, each: Instruction, made: list[Piece]) -> list[Piece]:
        results = [
            device.reshard(
                x, y.sharding, partial(self._causes.result, each, x.sharding, y.sharding, y.origin)
            )
            for x, y in zip(made, self._stated.get(each.id, []), strict=True)
        ]
        return self._pieces(device, each, results)

    def _crosses(self, collective: Instruction, shardings: list[Sharding]) -> bool:
        """Whether the program's own collective is among devices that hold different pieces."""
        groups = np.array(
            Collective.of(collective, self.module.computations, self.mesh.devices).groups or [[0]]
        )
        return any(np.ptp(position(each.axes, groups), axis=1).any() for each in shardings)

    def _by_rule(
        self, device: Device, each: Instruction, rule: Factors, inputs: list[Piece], shardings: list[Sharding]
    ) -> list[Piece] | Partial:
        causes, goal = self._causes, shardings[rule.operands]
        if target_of(each) == CONSTRAINT:
            assignment: Assignment = rule.project(1, goal)
        else:
            if isinstance(each.op, ops.Reverse):  # What is whole is best reversed before it is split.
                rule.whole.update(n for n in each.op.dimensions if not shardings[0].dimensions[n])
            assignment = choose(
                each.op, rule, shardings, lambda n, x: inputs[n].is_uniform or x in inputs[n].resharded
            )

        def operand(number: int, wanted: Sharding) -> Value:
            piece = inputs[number]
            return device.reshard(piece, wanted, partial(causes.operand, each, number, piece, wanted, rule))

        wanted = [_operand_sharding(rule, assignment, *pair) for pair in enumerate(inputs)]
        axes, sharding = partial_axes(rule, assignment), rule.sharding(rule.operands, assignment)
        # A partial scatter starts from nothing, and its table joins the total, in whatever sharding that has.
        is_left_out = bool(axes) and isinstance(each.op, ops.Scatter)
        operands = [inputs[0].value if is_left_out and not n else operand(n, x) for n, x in enumerate(wanted)]
        local = LocalOp(device, rule, assignment, operands, lambda: causes.halo(each, inputs[0], sharding))
        value = self._write(device, each, local.compute(each.op) if assignment else Value(each.op, *operands))
        if axes and rule.reduction:
            initial = None if local.initial is None else partial(_filled, local.initial, each.array)
            start = partial(operand, 0) if is_left_out else initial
            return Partial(
                Piece(value, each.array.sizes, sharding), axes, rule.reduction, each, inputs, start
            )
        cause = partial(causes.partial, each, inputs, axes, goal, False)
        if axes:
            partials = [device.stacked(x, axes, cause) for x in leaves_of(value)]
            value = Value(ops.Reduce((0,), *each.op.calls), *partials, *operands[len(partials) :])
        arrays = enumerate(leaves_of(value), rule.operands)
        return [Piece(x, rule.arrays[n].sizes, rule.sharding(n, assignment)) for n, x in arrays]

    def _write(self, device: Device, old: Instruction, value: Value) -> Value:
        """Make `value`, with `old`'s attributes if it is the same op. One on whole arrays keeps its id."""
        editor = self.editor
        if target_of(old) == CONSTRAINT and isinstance(value.op, ops.CustomCall):
            value = value.operands[0]
        if isinstance(value, Existing) or value.opcode != old.opcode:
            return device.emit(value)
        attributes = mark(self.mesh.devices) if is_collective(old) else without_shardings(old.attributes)
        if not any(x.sharding.axes for id in (old.id, *old.operands) for x in self._stated.get(id, ())):
            operands = tuple(device.emit(each).instruction.id for each in value.operands)
            new = editor.update(old, operands=operands, attributes=attributes)
            self._kept.add(old.id)
        else:
            new = editor.update(device.emit(value).instruction, attributes=attributes, marks=old.marks)
            editor.log(
                "partition", Reason("each device computes {shape}", shape=str(new.shape)), [old], [new]
            )
        if is_collective(old) and old.operands:
            editor.log(*self._causes.written(), new=[new])
        return Existing(editor, new)

    def _pieces(self, device: Device, each: Instruction, values: list[Value]) -> list[Piece]:
        arrays = zip(values, each.shape.leaves, self._stated.get(each.id, []), strict=True)
        return [
            Piece(device.emit(x), leaf.sizes, stated.sharding, stated.origin) for x, leaf, stated in arrays
        ]

    def _piece_shape(self, each: Instruction) -> AnyShape:
        arrays = zip(each.shape.leaves, self._stated.get(each.id, []), strict=True)
        return resized(each.shape, (stated.sharding.piece_sizes(leaf.sizes) for leaf, stated in arrays))

    def _as_it_is(self, operand: Instruction) -> Value:
        return nested(operand.shape, (each.value for each in self.pieces[operand.id]))

    def _gathered(self, device: Device, user: Instruction, inputs: list[Piece]) -> list[Value]:
        return [
            device.reshard(x, Sharding.replicated(len(x.sizes)), partial(self._causes.no_rule, user, n, x))
            for n, x in enumerate(inputs)
        ]

    def _carried(self, device: Device, caller: Instruction, pieces: list[Piece]) -> list[Value]:
        """The arrays that go into a loop, or come out of a body or a branch, as `caller` holds them."""
        return [
            device.reshard(x, y.sharding, partial(self._causes.carried, caller, x, y.sharding))
            for x, y in zip(pieces, self._stated.get(caller.id, []), strict=True)
        ]


def _filled(scalar: Value, whole: Shape, sharding: Sharding) -> Value:
    return scalar.broadcast(sharding.piece_sizes(whole.sizes))


def _operand_sharding(rule: Factors, assignment: Assignment, number: int, piece: Piece) -> Sharding:
    """A window is cut from the whole dimension if that is at hand, or if a halo would not reach."""
    dimensions = list(rule.sharding(number, assignment).dimensions)
    for (operand, axis), reach in rule.reaches.items():
        if operand == number and (axes := dimensions[axis]):
            sizes = piece.sizes[axis], rule.sizes[rule.dimensions[number][axis][0]]
            if (
                not piece.sharding.dimensions[axis]
                or sizes[0] == 1
                or not halos_for(*sizes, count(axes), reach)
            ):
                dimensions[axis] = ()
    return Sharding(tuple(dimensions))
