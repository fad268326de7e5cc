"""Seeded random modules over every op and type that xlab runs, with awkward inputs.

    module = random_module(seed)
    inputs = random_inputs(module, seed)
    assert_agree(xlab.evaluate(other, *inputs), xlab.evaluate(module, *inputs))

Any correct implementation under strict math agrees on these, because nothing amplifies a rounding difference:
the result of an inexact op (a transcendental, or a sum of floats) is only ever an output, and the bits of a
float are only looked at in a parameter, where a NaN's sign is defined. The root is a tuple of all unused
values.
"""

import math
import random

import ml_dtypes
import numpy as np

from tests.corpus import leaves
from tests.random_builder import Builder, Shared, random_array
from xlab.analysis.flops import TRANSCENDENTAL
from xlab.hlo import ops
from xlab.hlo.module import Module
from xlab.hlo.shapes import Shape, TupleShape
from xlab.hlo.types import BF16, F16, F32, F64, KERNEL_TYPES, PRED, S8, S32, U8, U32, U64
from xlab.hlo.verifier import verify

#: Each is a method of `_Builder`. Pass some as `families` to get only those.
FAMILIES = (
    *("elementwise", "compare", "convert", "bitcast_convert", "reduce_precision", "copy", "iota", "barrier"),
    *("broadcast", "reshape", "transpose", "reverse", "slice", "concatenate", "pad", "tuple"),
    *("dynamic_slice", "dynamic_update_slice", "gather", "scatter"),
    *("reduce", "argmax", "reduce_window", "select_and_scatter", "map", "scan", "sort", "top_k"),
    *("dot", "convolution", "random_bits", "call", "while_loop", "conditional"),
)

_SIMPLE = FAMILIES[: FAMILIES.index("dynamic_slice")]
# The XLA that the results are checked against may be too old for the last three.
_LEFT_OUT = ("complex", "real", "imag", "fma", "exp2", "log2")
_OPCODES = [each for each in ops.ELEMENTWISE if each not in _LEFT_OUT]


def random_module(seed, size=12, *, types=KERNEL_TYPES, families=FAMILIES, sizes=(1, 2, 3, 4, 5, 8)):
    """About `size` random ops, plus the operands that they need. Now and then an axis is empty."""
    shared = Shared(random.Random(seed), types, families, sizes)
    entry = _Builder(shared, "main", is_open=True)
    entry.grow(size)
    used = {id for each in entry.table.values() for id in each.operands}
    outputs = [x for x in entry.table.values() if x.id not in used and x.opcode != "parameter"]
    name = entry.finish(entry.add(ops.Tuple(), *outputs))
    module = Module(f"random_{seed}", shared.computations, name, shared.next_id)
    verify(module)
    return module


def random_inputs(module, seed=0, special=True):
    """With `special`, some arrays hold NaN, infinities, -0, and the least and greatest integers."""
    rng = np.random.default_rng(seed)
    parameters = module.passed_parameters
    return [random_array(rng, leaf, special) for each in parameters for leaf in each.shape.leaves]


def assert_agree(result, expected):
    """Integers, NaN and infinities agree exactly, and floats to a few roundings of the largest one."""
    for i, (got, want) in enumerate(zip(leaves(result), leaves(expected), strict=True)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"output {i} is {got.dtype}{got.shape}"
        if "float" not in want.dtype.name:
            np.testing.assert_array_equal(got, want, err_msg=f"output {i}")
            continue
        tolerance = max(4 * float(ml_dtypes.finfo(want.dtype).eps), 1e-5 if want.itemsize < 8 else 1e-11)
        got, want = got.astype(float), want.astype(float)
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, err_msg=f"output {i}")


class _Builder(Builder):
    """Each family is a method, which adds one op and whatever that needs."""

    def grow(self, count):
        families = [x for x in self.shared.families if self.is_open or x in _SIMPLE] or ["copy"]
        weights = [8 if each == "elementwise" else 1 for each in families]
        for family in self.rng.choices(families, weights, k=count):
            getattr(self, family)()

    def elementwise(self):
        common = ["add", "subtract", "multiply", "maximum", "select", "negate"]
        opcode = self.rng.choice(common if self.rng.random() < 0.4 else _OPCODES)
        row = ops.ELEMENTWISE[opcode]
        x = self.pick(lambda type: type.kind in row.kinds and (opcode, type.kind) not in _SIGNED_ONLY)
        operands = [*(self.like(x.shape) for _ in range(row.arity - 1)), x]
        if opcode == "select":
            operands[0] = self.like(x.shape.with_type(PRED))
        is_exact = not (x.shape.element_type.is_float and opcode in TRANSCENDENTAL)
        self.add(ops.Elementwise(opcode), *operands, exact=is_exact)

    def compare(self):
        x = self.pick()
        operands, is_total = (
            [x, self.like(x.shape)],
            x.shape.element_type.is_float and self.rng.random() < 0.3,
        )
        op = ops.Compare(self.rng.choice(["EQ", "NE", "LT", "LE", "GT", "GE"]), is_total)
        self.add(op, *(map(self.with_defined_bits, operands) if is_total else operands))

    def convert(self):
        self.add(ops.Convert(self.type()), self.pick())

    def bitcast_convert(self):
        """Never to a float, where arbitrary bits would make subnormals and signalling NaNs."""
        x = self.with_defined_bits(self.pick(lambda type: type is not PRED))
        bits = x.shape.element_type.bits
        fits = (bits * x.shape.sizes[-1],) if x.shape.rank else ()
        to = self.type(lambda type: type.is_integer and (type.bits <= bits or type.bits in fits))
        self.add(ops.BitcastConvert(to), x)

    def reduce_precision(self):
        x = self.pick(lambda type: type in (F16, BF16, F32, F64))
        self.add(ops.ReducePrecision(self.rng.randint(2, 8), self.rng.randint(1, 10)), x)

    def copy(self):
        self.add(ops.Copy(), self.pick())

    def barrier(self):
        self.add(ops.OptimizationBarrier(), self.pick())

    def tuple(self):
        inner = self.add(ops.Tuple(), self.pick(), self.pick())
        self.unpack(self.add(ops.GetTupleElement(1), self.add(ops.Tuple(), self.pick(), inner)))

    def iota(self):
        sizes = self.pick(rank=1).shape.sizes
        type = self.type(lambda type: type is not PRED and type.bits >= 8)
        self.add(ops.Iota(Shape(type, sizes), self.rng.randrange(len(sizes))))

    def broadcast(self):
        x = self.pick()
        axis = self.rng.randint(0, x.shape.rank)
        sizes = x.shape.sizes[:axis] + self.sizes(1) + x.shape.sizes[axis:]
        self.add(ops.Broadcast(sizes, tuple(each for each in range(len(sizes)) if each != axis)), x)

    def reshape(self):
        x = self.pick()
        left, sizes = x.shape.elements, []
        for _ in range(self.rng.randint(0, 2)):
            sizes.append(math.gcd(left, self.rng.choice([1, 2, 3, 4, 6, 10, 16])))
            left //= sizes[-1]
        self.add(ops.Reshape(tuple(self.rng.sample([*sizes, left], len(sizes) + 1))), x)

    def transpose(self):
        x = self.pick(rank=2)
        self.add(ops.Transpose(self.shuffled(x.shape.rank)), x)

    def reverse(self):
        x = self.pick(rank=1)
        self.add(ops.Reverse(self.axes(x.shape.rank)), x)

    def slice(self):
        x = self.pick(rank=1)
        starts = tuple(self.rng.randint(0, size // 2) for size in x.shape.sizes)
        limits = tuple(self.rng.randint((size + 1) // 2, size) for size in x.shape.sizes)
        self.add(ops.Slice(starts, limits, tuple(self.rng.choice([1, 1, 2, 3]) for _ in starts)), x)

    def concatenate(self):
        x = self.pick(rank=1)
        axis, sizes = self.rng.randrange(x.shape.rank), x.shape.sizes
        other = self.like(x.shape.with_sizes(sizes[:axis] + self.sizes(1) + sizes[axis + 1 :]))
        self.add(ops.Concatenate(axis), *[x, other, self.like(x.shape)][: self.rng.randint(1, 3)])

    def pad(self):
        x = self.pick(rank=1)
        low, high = (tuple(self.rng.randint(-(n > 1), 2) for n in x.shape.sizes) for _ in range(2))
        interior = tuple(self.rng.choice([0, 0, 1]) for _ in low)
        self.add(ops.Pad(low, high, interior), x, self.like(Shape(x.shape.element_type)))

    def starts(self, x):
        first = self.indices(())
        return [first, *(self.like(first.shape) for _ in x.shape.sizes[1:])]

    def part(self, sizes):
        return tuple(self.rng.randint(min(size, 1), size) for size in sizes)

    def dynamic_slice(self):
        x = self.pick(rank=1)
        self.add(ops.DynamicSlice(self.part(x.shape.sizes)), x, *self.starts(x))

    def dynamic_update_slice(self):
        x = self.pick(rank=1)
        update = self.like(x.shape.with_sizes(self.part(x.shape.sizes)))
        self.add(ops.DynamicUpdateSlice(), x, update, *self.starts(x))

    def addressing(self, x):
        """A gather from `x` and its indices, with batching and collapsed axes now and then."""
        sizes, order = x.shape.sizes, self.shuffled(x.shape.rank)
        batching = order[:1] if len(order) > 1 and self.rng.random() < 0.3 else ()
        indexed = order[len(batching) :][: self.rng.randint(1, 2)]
        collapsed = tuple(sorted(axis for axis in indexed if self.rng.random() < 0.6))
        window = tuple(1 if axis in batching + collapsed else n for axis, n in enumerate(self.part(sizes)))
        vectors = [*(sizes[axis] for axis in batching), *self.sizes(self.rng.randint(0, 2))]
        rank = len(vectors) + len(sizes) - len(batching + collapsed)
        offsets = tuple(sorted(self.rng.sample(range(rank), rank - len(vectors))))
        at = self.rng.randint(len(batching), len(vectors))
        if len(indexed) > 1 or at < len(vectors) or self.rng.random() < 0.5:
            vectors.insert(at, len(indexed))
        return ops.Gather(
            offsets, collapsed, indexed, at, window, batching, (0,) * len(batching)
        ), self.indices(vectors)

    def gather(self):
        x = self.pick(rank=1, filled=True)
        op, indices = self.addressing(x)
        self.add(op, x, indices)

    def scatter(self):
        x = self.pick(rank=1, filled=True)
        gather, indices = self.addressing(x)
        op, _, is_exact = self.monoid(x.shape.element_type)
        scatter = ops.Scatter(
            self.binary(op, Shape(x.shape.element_type)),
            *(
                gather.offset_dims,
                gather.collapsed_slice_dims,
                gather.start_index_map,
                gather.index_vector_dim,
            ),
            *(gather.operand_batching_dims, gather.start_indices_batching_dims),
        )
        self.add(scatter, x, indices, self.like(gather.infer_shape(x.shape, indices.shape)), exact=is_exact)

    def reduce(self):
        x = self.pick(rank=1)
        op, identity, is_exact = self.monoid(x.shape.element_type)
        self.add(
            ops.Reduce(self.axes(x.shape.rank, 1), self.binary(op, identity.shape)),
            x,
            identity,
            exact=is_exact,
        )

    def argmax(self):
        x = self.pick(lambda type: type.is_integer, rank=1)
        type, axis = x.shape.element_type, self.rng.randrange(x.shape.rank)
        body = _Builder(self.shared, "argmax", [Shape(type), Shape(S32)] * 2)
        a, i, b, j = body.parameters
        tie = body.add(
            ops.Elementwise("and"), body.add(ops.Compare("EQ"), a, b), body.add(ops.Compare("LT"), i, j)
        )
        first = body.add(ops.Elementwise("or"), body.add(ops.Compare("GT"), a, b), tie)
        picked = [body.add(ops.Elementwise("select"), first, *pair) for pair in ((a, b), (i, j))]
        places = self.add(ops.Iota(x.shape.with_type(S32), axis))
        initial = self.scalar(int(ml_dtypes.iinfo(type.dtype).min), type), self.scalar(2**31 - 1, S32)
        reducer = body.finish(body.add(ops.Tuple(), *picked))
        self.unpack(self.add(ops.Reduce((axis,), reducer), x, places, *initial))

    def reduce_window(self):
        x = self.pick(rank=1)
        op, identity, is_exact = self.monoid(x.shape.element_type)
        window = self.window(self.rng.randint(1, 3) for _ in x.shape.sizes)
        self.add(ops.ReduceWindow(window, self.binary(op, identity.shape)), x, identity, exact=is_exact)

    def select_and_scatter(self):
        x = self.pick(lambda type: type in (S32, U8), rank=1, filled=True)
        window = self.window((self.rng.randint(1, min(size, 3)) for size in x.shape.sizes), dilates=False)
        source = self.like(x.shape.with_sizes(map(ops.WindowDimension.positions, window, x.shape.sizes)))
        zero = self.scalar(0, x.shape.element_type)
        select, scatter = (self.binary(op, zero.shape) for op in (ops.Compare("GE"), ops.Elementwise("add")))
        self.add(ops.SelectAndScatter(window, select, scatter), x, source, zero)

    def map(self):
        x = self.pick()
        type = x.shape.element_type
        self.add(ops.Map(self.binary(self.monoid(type)[0], Shape(type)), type), x, self.like(x.shape))

    def scan(self):
        x = self.pick(rank=1)
        op, identity, is_exact = self.monoid(x.shape.element_type)
        axis = self.rng.randrange(x.shape.rank)
        carry = self.add(ops.Broadcast(x.shape.sizes[:axis] + x.shape.sizes[axis + 1 :], ()), identity)
        body, shape = self.binary(op, carry.shape, twice=True), TupleShape((x.shape, carry.shape))
        scan = ops.Scan(body, axis, 1, shape, self.rng.random() < 0.3, self.rng.choice([True, True, None]))
        self.add(ops.GetTupleElement(0), self.add(scan, x, carry), exact=is_exact)

    def sort(self):
        keys = self.with_defined_bits(self.pick(rank=1))
        operands = [keys, self.like(keys.shape.with_type(self.type()))][: self.rng.randint(1, 2)]
        body = _Builder(
            self.shared, "order", [Shape(x.shape.element_type) for x in operands for _ in range(2)]
        )
        order = ops.Compare(self.rng.choice(["LT", "GT"]), keys.shape.element_type.is_float)
        comparator = body.finish(body.add(order, *body.parameters[:2]))
        self.unpack(self.add(ops.Sort(self.rng.randrange(keys.shape.rank), comparator, True), *operands))

    def top_k(self):
        x = self.with_defined_bits(self.pick(lambda type: type in (F32, BF16, S32), rank=1, filled=True))
        self.unpack(self.add(ops.TopK(self.rng.randint(1, x.shape.sizes[-1]), self.rng.random() < 0.7), x))

    def dot(self):
        x = self.pick(lambda type: type in (F16, BF16, F32, F64, S8, S32), rank=1)
        type, order = x.shape.element_type, self.shuffled(x.shape.rank)
        paired = order[: self.rng.randint(0, len(order))] if self.rng.random() < 0.4 else order[:1]
        batch = self.rng.randint(0, len(paired)) * (len(paired) > 1)
        sizes = [*(x.shape.sizes[axis] for axis in paired), *self.sizes(self.rng.randint(0, 2))]
        places = self.shuffled(len(sizes))
        y = self.like(x.shape.with_sizes(sizes[places.index(axis)] for axis in range(len(sizes))))
        result = {S8: S32, BF16: self.rng.choice([BF16, F32])}.get(type, type)
        contracting, batching = (
            (paired[batch:], places[batch : len(paired)]),
            (paired[:batch], places[:batch]),
        )
        self.add(ops.Dot(result, *contracting, *batching, ("highest",) * 2), x, y, exact=not type.is_float)

    def convolution(self):
        """On finite values: whether padding times infinity is NaN is not defined."""
        type, spatial = self.type(lambda type: type in (F32, BF16, S32)), self.rng.randint(0, 2)
        features, batches = self.rng.choice([(1, 1), (1, 1), (2, 1), (1, 2)])
        inputs, outputs, batch, *kernel = (self.rng.randint(1, 3) for _ in range(3 + spatial))
        orders = [self.shuffled(2 + spatial) for _ in range(3)]
        axes = ops.ConvolutionAxes(*(part for each in orders for part in (*each[:2], each[2:])))
        sizes = [
            (batch * batches, inputs * features, *(self.rng.randint(3, 6) for _ in kernel)),
            (inputs, outputs * features * batches, *kernel),
        ]
        shapes = [
            [n[order.index(axis)] for axis in range(len(n))] for n, order in zip(sizes, orders, strict=False)
        ]
        operands = [self.add(ops.Convert(type), self.fresh(Shape(S8, tuple(each)))) for each in shapes]
        op = ops.Convolution(type, self.window(kernel), axes, features, batches, ("highest",) * 2)
        self.add(op, *operands, exact=not type.is_float)

    def random_bits(self):
        algorithm, length = self.rng.choice([("rng_three_fry", 2), ("rng_philox", 2), ("rng_philox", 3)])
        state = self.fresh(Shape(U64, (length,)))
        bits = Shape(
            self.rng.choice([U32, U32, U64, U8]), tuple(max(n, 1) for n in self.sizes(self.rng.randint(0, 3)))
        )
        self.unpack(self.add(ops.RngBitGenerator(algorithm, TupleShape((state.shape, bits))), state))

    def ending_in(self, shape, count=3):
        """Grow a little, and give a late value of this shape."""
        self.grow(count)
        last = [each for each in self.pool if each.shape == shape][-1]
        return self.add(self.monoid(shape.element_type)[0], last, self.like(shape))

    def branch(self, name, shape):
        body = _Builder(self.shared, name, [shape])
        return body.finish(body.ending_in(shape))

    def call(self):
        x = self.pick()
        self.add(ops.Call(self.branch("callee", x.shape), x.shape), x)

    def conditional(self):
        x = self.pick()
        selector = self.like(Shape(self.rng.choice([PRED, S32])))
        count = 2 if selector.shape.element_type is PRED else self.rng.randint(1, 3)
        branches = tuple(self.branch("branch", x.shape) for _ in range(count))
        self.add(ops.Conditional(branches, x.shape), selector, x, *(self.like(x.shape) for _ in branches[1:]))

    def while_loop(self):
        x = self.pick()
        carry = self.add(ops.Tuple(), self.scalar(self.rng.randint(0, 2), S32), x, self.like(x.shape))
        condition, body = (_Builder(self.shared, name, [carry.shape]) for name in ("condition", "body"))
        counter = condition.add(ops.GetTupleElement(0), condition.parameters[0])
        more = condition.add(ops.Compare("LT"), counter, condition.scalar(self.rng.randint(1, 4), S32))
        counter, a, b = body.unpack(body.parameters[0])
        counted = body.add(ops.Elementwise("add"), counter, body.scalar(1, S32))
        after = body.add(ops.Tuple(), counted, body.ending_in(x.shape), self.rng.choice([a, b]))
        self.unpack(self.add(ops.While(condition.finish(more), body.finish(after)), carry))


_SIGNED_ONLY = {("abs", "unsigned"), ("sign", "unsigned")}
