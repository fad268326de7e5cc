"""Random programs with random shardings. Sizes often do not divide, and padding is never left at zero."""

import math
import random
from dataclasses import replace

import numpy as np

import xlab
from xlab.hlo import ops
from xlab.hlo.builder import Builder
from xlab.hlo.editor import Editor
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.mesh import Axis, Sharding
from xlab.hlo.sharding.text import Annotation, write_shardings
from xlab.hlo.types import F32, PRED, S32
from xlab.hlo.values import Function, Value, constant, iota, tuple_of

MESHES = [(4,), (2, 2), (2, 3), (2, 4), (2, 2, 2)]
SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 8, 12, 16]


def reducer(opcode):
    return Function.of(opcode, [Shape(F32)] * 2, lambda a, b: a.apply(opcode, b))


class Generator:
    """Each op takes an array and gives one. Values are small integers, so sums are exact in any order."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        sizes = self.random.choice(MESHES)
        self.axes = [Axis(math.prod(sizes[n + 1 :]), size) for n, size in enumerate(sizes)]
        self.devices, self.parameters, self.arguments = math.prod(sizes), [], []

    def sharding(self, rank):
        dimensions = [() for _ in range(rank)]
        for axis in self.random.sample(self.axes, len(self.axes)):
            if rank and self.random.random() < 0.8:
                dimensions[self.random.randrange(rank)] += (axis,)
        return write_shardings([Annotation(Sharding(tuple(dimensions)))], self.devices)

    def argument(self, sizes, type=F32, low=-3, high=4):
        self.arguments.append(self.numbers.integers(low, high, sizes).astype(type.dtype))
        self.parameters.append(Value(ops.Parameter(len(self.parameters), Shape(type, tuple(sizes)))))
        return self.parameters[-1] + 1

    def size(self):
        return self.random.choice(SIZES)

    def axis(self, x):
        return self.random.randrange(x.rank)

    def resized(self, x, axis, size):
        return [size if n == axis else each for n, each in enumerate(x.sizes)]

    def op_add(self, x):
        return x + self.argument(x.sizes) + iota(F32, x.sizes, self.axis(x))

    def op_constraint(self, x):
        return Value(ops.CustomCall("Sharding", x.array), x)

    def op_transpose(self, x):
        return x.transpose(self.random.sample(range(x.rank), x.rank))

    def op_reshape(self, x):
        sizes, left = [], x.array.elements
        for _ in range(self.random.randrange(3)):
            sizes.append(self.random.choice([n for n in range(1, 17) if left % n == 0]))
            left //= sizes[-1]
        return x.reshape([*sizes, left])

    def op_broadcast(self, x):
        return x.broadcast((self.size(), *x.sizes), range(1, x.rank + 1)) if x.rank < 3 else x

    def op_reduce(self, x):
        opcode, axis = self.random.choice(["add", "maximum", "minimum"]), self.axis(x)
        return x.reduce(opcode, self.random.choice([0, 2]), [axis]).broadcast(
            x.sizes, [n for n in range(x.rank) if n != axis]
        )

    def op_argmax(self, x):
        def larger(a, i, b, j):
            wins = a.compare("GT", b) | (a.compare("EQ", b) & i.compare("LT", j))
            return tuple_of([wins.select(a, b), wins.select(i, j)])

        axis, function = self.axis(x), Function.of("larger", [Shape(F32), Shape(S32)] * 2, larger)
        operands = x, iota(S32, x.sizes, axis), constant(-np.inf, F32), constant(0, S32)
        found = Value(ops.Reduce((axis,), ""), *operands, calls=[function]).item(1).convert(F32)
        return found.broadcast(x.sizes, [n for n in range(x.rank) if n != axis])

    def op_dot(self, x):
        axis = self.axis(x)
        batch = [n for n in range(x.rank) if n != axis][: self.random.randrange(2)]
        y = self.argument([*(x.sizes[n] for n in batch), x.sizes[axis], self.size()])
        return Value(ops.Dot(F32, (axis,), (len(batch),), tuple(batch), tuple(range(len(batch)))), x, y)

    def op_slice(self, x):
        starts = [self.random.randrange(min(size, 3)) for size in x.sizes]
        limits = [
            max(a + 1, size - self.random.randrange(3)) for a, size in zip(starts, x.sizes, strict=True)
        ]
        return x.slice(starts, limits, [self.random.choice([1, 1, 2]) for _ in starts])

    def op_pad(self, x):
        low, high = (tuple(self.random.randrange(-(size > 2), 4) for size in x.sizes) for _ in range(2))
        return Value(
            ops.Pad(low, high, tuple(self.random.choice([0, 0, 0, 1]) for _ in low)), x, constant(5, F32)
        )

    def op_concatenate(self, x):
        axis = self.axis(x)
        parts = [x, self.argument(self.resized(x, axis, self.size())), x][self.random.randrange(2) :]
        return Value(ops.Concatenate(axis), *parts)

    def op_roll(self, x):
        axis = self.axis(x)
        size = x.sizes[axis]
        end, start = (
            x.along(axis, self.random.randrange(size), size),
            x.along(axis, 0, self.random.randint(1, size)),
        )
        return Value(ops.Concatenate(axis), end, *[x] * self.random.randrange(2), start)

    def op_reverse(self, x):
        return Value(ops.Reverse((self.axis(x),)), x)

    def op_sort(self, x):
        less = Function.of("less", [Shape(F32)] * 2, lambda a, b: a.compare("LT", b))
        return Value(ops.Sort(self.axis(x), ""), x, calls=[less])

    def window(self, size):
        extent, dilation = self.random.randint(1, min(size, 3)), self.random.randint(1, 1 + (size > 4))
        pads = self.random.randrange(3), self.random.randrange(3)
        return ops.WindowDimension(extent, self.random.randint(1, 2), *pads, window_dilation=dilation)

    def op_reduce_window(self, x):
        window = tuple(map(self.window, x.sizes))
        return Value(
            ops.ReduceWindow(window, ""), x, constant(-np.inf, F32), calls=[reducer("maximum")]
        ).apply("maximum", -9)

    def op_convolution(self, x):
        x = x.reshape((*(1,) * (3 - x.rank), *x.sizes))
        window, axes = self.window(x.sizes[1]), ops.ConvolutionAxes(0, 2, (1,), 1, 2, (0,), 0, 2, (1,))
        if self.random.random() < 0.5:  # as in a filter's gradient
            window = replace(window, size=max((x.sizes[1] + window.pad_low) // window.window_dilation - 2, 1))
        groups = self.random.choice([(1, 1), (1, 1), (x.sizes[2], 1), (1, x.sizes[0])])
        features = self.size() if groups == (1, 1) else math.prod(groups) * self.random.randint(1, 2)
        kernel = self.argument((window.size, x.sizes[2] // groups[0], features))
        return Value(ops.Convolution(F32, (window,), axes, *groups), x, kernel)

    def op_select_and_scatter(self, x):
        sizes = [self.random.randint(1, min(size, 2)) for size in x.sizes]
        window = tuple(ops.WindowDimension(size, self.random.randint(1, 2)) for size in sizes)
        source = self.argument([each.positions(size) for each, size in zip(window, x.sizes, strict=True)])
        larger = Function.of("larger", [Shape(F32)] * 2, lambda a, b: a.compare("GE", b))
        op = ops.SelectAndScatter(window, "", "")
        return Value(op, x, source, constant(0, F32), calls=[larger, reducer("add")])

    def op_products(self, x):
        """Partial sums that are added to each other, one through a transpose."""
        op, size = ops.Dot(F32, (x.rank - 1,), (0,)), self.size()
        a, b, c = (Value(op, x + n, self.argument((x.sizes[-1], size))) for n in range(3))
        return a + b - c if a.rank != 2 else a.transpose((1, 0)) + (b - c).transpose((1, 0))

    def part(self, x):
        sizes = [self.random.choice([size, self.random.randint(1, size)]) for size in x.sizes]
        return sizes, [self.argument((), S32, -3, size + 1) for size in x.sizes]

    def op_dynamic_slice(self, x):
        sizes, starts = self.part(x)
        return Value(ops.DynamicSlice(tuple(sizes)), x, *starts)

    def op_update(self, x):
        sizes, starts = self.part(x)
        return Value(ops.DynamicUpdateSlice(), x, self.argument(sizes), *starts)

    def indexed(self, x):
        axes = tuple(sorted(self.random.sample(range(x.rank), self.random.randint(1, x.rank))))
        indices = self.argument((self.size(), len(axes)), S32, -2, max(x.sizes) + 1)
        return axes, indices, tuple(range(1, 1 + x.rank - len(axes)))

    def op_gather(self, x):
        axes, indices, others = self.indexed(x)
        sizes = tuple(1 if n in axes else size for n, size in enumerate(x.sizes))
        return Value(ops.Gather(others, axes, axes, 1, sizes), x, indices)

    def op_scatter(self, x):
        axes, indices, others = self.indexed(x)
        updates = self.argument(
            (indices.sizes[0], *(size for n, size in enumerate(x.sizes) if n not in axes))
        )
        combiner = reducer(self.random.choice(["add", "maximum"]))
        return Value(ops.Scatter("", others, axes, axes, 1), x, indices, updates, calls=[combiner])

    def op_loop(self, x):
        def step(carry):
            y = self.op_constraint(carry.item(1))
            return tuple_of([carry.item(0) + 1, y + self.op_reverse(y)])

        carry = tuple_of([constant(0, S32), x])
        more = Function.of("more", [carry.shape], lambda carry: carry.item(0).compare("LT", 2))
        return Value(ops.While("", ""), carry, calls=[more, Function.of("step", [carry.shape], step)]).item(1)

    def op_branch(self, x):
        branches = [Function.of("branch", [x.shape], each) for each in (self.op_constraint, self.op_reverse)]
        return Value(
            ops.Conditional(("", ""), x.shape),
            self.argument((), S32, -1, 1).convert(PRED),
            x,
            x,
            calls=branches,
        )

    def module(self, length=4):
        x = self.argument([self.size() for _ in range(self.random.randint(1, 3))])
        for name in self.random.choices([each for each in dir(self) if each.startswith("op_")], k=length):
            x = getattr(self, name)(x) if x.array.elements < 5000 else x
        empty = xlab.parse("ROOT unused = f32[] constant(0)")
        editor = Editor(empty)
        builder = Builder(editor, empty.entry.root)
        for each in self.parameters:
            builder.build(each)
        editor.set_root(builder.build(self.op_constraint(x)))
        for name in editor.computations():
            for each in editor.instructions(name):
                is_argument = name == empty.entry_name and each.opcode == "parameter"
                if each.opcode == "custom-call" or (is_argument and self.random.random() < 0.8):
                    editor.update(each, attributes=(("sharding", self.sharding(each.array.rank)),))
        editor.update_module(attributes=(("num_partitions", str(self.devices)),))
        return editor.finish()
