"""The reference agrees with XLA: on the corpus, on random modules, and at the edges of each rule."""

from types import SimpleNamespace

import numpy as np
import pytest

import xlab
from tests.corpus import CASES, PUBLIC_CASES, assert_close, leaves
from tests.hlo.xla import xla_run
from tests.random_modules import FAMILIES, assert_agree, random_inputs, random_module
from xlab.hlo.types import BF16, F32, PRED, S32, U8

NAN, INF, LEAST = float("nan"), float("inf"), -(2**31)


def is_quick(case):
    """The interpreter takes about a minute for a million trips round a loop."""
    return "constant(1000000)" not in case.path().read_text()


@pytest.mark.parametrize("case", CASES + list(filter(is_quick, PUBLIC_CASES)), ids=str)
def test_corpus(case):
    case.check(xlab.evaluate(case.module(), *case.inputs()))


@pytest.mark.parametrize("family", [each for each in FAMILIES if each != "elementwise"])
def test_each_family_agrees_with_xla(family):
    module = random_module(1, 4, families=[family], types=(PRED, U8, S32, BF16, F32))
    inputs = random_inputs(module, 1)
    assert_agree(xlab.evaluate(module, *inputs), xla_run(module, *inputs))


def test_random_modules_give_their_declared_shapes():
    for seed in range(100):
        module = random_module(seed)
        results = xlab.evaluate(module, *random_inputs(module, seed))
        found = [(each.dtype, each.shape) for each in leaves(results)]
        assert found == [(x.element_type.dtype, x.sizes) for x in module.entry.root.shape.leaves]


@pytest.mark.parametrize(
    ("opcode", "type", "operands", "expected"),
    [
        ("divide", "s32", ([-7, 7, LEAST], [2, 0, -1]), [-3, -1, LEAST]),
        ("divide", "u4", ([7, 15], [0, 2]), [15, 7]),
        ("divide", "s4", ([-8], [-1]), [-8]),
        ("remainder", "s32", ([-7, 7, LEAST], [2, 0, -1]), [-1, 7, 0]),
        ("power", "s32", ([2, 1, -1, -1, 0, 3], [-1, -5, -3, -2, 0, 4]), [0, 1, -1, 1, 1, 81]),
        ("shift-left", "s32", ([1, 1, 1], [31, 32, -1]), [LEAST, 0, 0]),
        ("shift-right-logical", "s4", ([-8, -8], [1, 4]), [4, 0]),
        ("shift-right-arithmetic", "u8", ([128, 128, 64], [1, 200, 8]), [192, 255, 0]),
        ("count-leading-zeros", "s4", ([0, 1, -1],), [4, 3, 0]),
        ("popcnt", "s32", ([-1, 5],), [32, 2]),
        ("maximum", "f32", ([NAN, 1, -0.0, 0.0], [1, NAN, 0.0, -0.0]), [NAN, NAN, 0.0, 0.0]),
        ("minimum", "bf16", ([NAN, -0.0, 0.0], [1, 0.0, -0.0]), [NAN, -0.0, -0.0]),
        ("clamp", "f32", ([5, 0], [1, NAN], [3, 1]), [3.0, NAN]),
        ("sign", "f32", ([-0.0, NAN, -3],), [-0.0, NAN, -1.0]),
        ("round-nearest-afz", "f32", ([0.5, -2.5, 0.49999997, -0.2, INF],), [1.0, -3.0, 0.0, -0.0, INF]),
        ("round-nearest-even", "f32", ([0.5, -2.5],), [0.0, -2.0]),
    ],
)
def test_edges_of_arithmetic(opcode, type, operands, expected):
    shape = f"{type}[{len(expected)}]"
    constants = ", ".join(f"{shape} constant({{{', '.join(map(str, each))}}})" for each in operands)
    assert repr(xlab.evaluate(xlab.parse(f"y = {opcode}({constants})")).tolist()) == repr(expected)


def test_a_power_of_a_half_is_not_a_square_root():
    module = xlab.parse("""
        x = f32[4] constant({-inf, -0, -4, 4})
        half = f32[4] broadcast(f32[] constant(0.5)), dimensions={}
        y = power(x, half)""")
    assert repr(xlab.evaluate(module).tolist()) == "[inf, 0.0, nan, 2.0]"


@pytest.mark.parametrize(
    ("to", "expected"),
    [
        ("s8", [0, 127, -128, -1, 0]),
        ("u64", [0, 2**64 - 1, 0, 0, 0]),
        ("s64", [0, 2**63 - 1, -(2**63), -1, 0]),
        ("pred", [True, True, True, True, False]),
    ],
)
def test_floats_saturate(to, expected):
    module = xlab.parse(f"y = {to}[5] convert(f32[5] constant({{nan, 1e30, -inf, -1.9, -0}}))")
    assert xlab.evaluate(module).tolist() == expected


def test_a_bitcast_reads_memory_in_layout_order():
    module = xlab.parse("x = s32[2,3]{0,1} parameter(0)\n y = s32[6] bitcast(x)")
    assert xlab.evaluate(module, np.int32([[1, 2, 3], [4, 5, 6]])).tolist() == [1, 4, 2, 5, 3, 6]


def test_a_reducer_that_branches_runs_element_by_element():
    module = xlab.parse("""
        up { p = s32[] parameter(0)  r = s32[] add(p, p) }
        down { p = s32[] parameter(0)  r = s32[] negate(p) }
        g { p = s32[] parameter(0)  r = s32[] conditional(p, p, p, p), branch_computations={up, up, down} }
        y = s32[3] map(s32[3] constant({1, 2, -4})), to_apply=g""")
    assert xlab.evaluate(module).tolist() == [2, -2, 4]


@pytest.mark.parametrize(
    "call",
    [
        "(f32[5,3], f32[3], f32[3]) batch-norm-training(x, a, b)",
        "f32[5,3] batch-norm-inference(x, a, b, a, v)",
        "(f32[5,3], f32[3], f32[3]) batch-norm-grad(x, a, b, v, f32[5,3] sine(x))",
    ],
)
def test_batch_norm_agrees_with_xla(call):
    module = xlab.parse(f"""x = f32[5,3] parameter(0)  a = f32[3] parameter(1)  b = f32[3] parameter(2)
        v = f32[3] abs(b)  y = {call}, epsilon=0.001, feature_index=1""")
    inputs = random_inputs(module, special=False)
    assert_close(xlab.evaluate(module, *inputs), xla_run(module, *inputs))


def test_rng_draws_anew_within_its_range():
    module = xlab.parse("y = bf16[999] rng(bf16[] constant(2), bf16[] constant(3)), distribution=rng_uniform")
    first, second = (xlab.evaluate(module).astype(float) for _ in range(2))
    assert first.min() >= 2 and first.max() < 3 and (first != second).any()


def test_an_op_that_cannot_run_is_named_with_its_source_line():
    module = xlab.parse("""x = f32[2,2] parameter(0)
        y = f32[2,2] collective-broadcast(x), metadata={source_file="model.py" source_line=7}""")
    with pytest.raises(xlab.UnsupportedError, match=r"collective-broadcast 'y' \(from model.py:7\)"):
        xlab.evaluate(module, np.eye(2, dtype="f4"))


def test_an_array_too_large_for_the_interpreter_is_refused():
    with pytest.raises(xlab.UnsupportedError, match="bytes of iota 'y'"):
        xlab.evaluate(xlab.parse("y = f32[100000,100000] iota(), iota_dimension=0"))


PAIR = xlab.parse("x = f32[2] parameter(0)\n t = (s32[], f32[2]) parameter(1)\n r = tuple(x, t)")
ONES = np.ones(2, "f4")


def test_results_are_fresh_and_tuples_nest():
    x, (count, y) = xlab.evaluate(PAIR, ONES, (3, ONES))
    assert count == 3 and not np.shares_memory(x, ONES) and y.flags.writeable


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([ONES], r"takes 3 arguments \(f32\[2\], s32\[\], f32\[2\]\), got 1"),
        ([np.ones(2), 1, ONES], r"argument 0 \('x'\) must be f32\[2\].*got float64 of shape \(2,\)"),
        ([np.ones(2), 1, ONES], r'Convert it with .astype\("float32"\)'),
        ([[1.0, 2.0], 1, [1.0, 2.0]], "got 5. A list counts as its items"),
        ([ONES, 1, ONES[:1]], r"argument 2 .* got float32 of shape \(1,\)"),
        ([ONES, 1.5, ONES], r"argument 1 .* must be s32\[\].*got a Python float"),
        ([ONES, 2**40, ONES], "does not fit"),
        ([SimpleNamespace(shape=(2,), dtype=ONES.dtype), 1, ONES], "needs arrays that hold values"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(xlab.InvalidInputError, match=message):
        xlab.evaluate(PAIR, *arguments)


@pytest.mark.parametrize(
    "line",
    [
        "y = bf16[1000] reduce-window(x, zero), window={size=1000 pad=999_0}, to_apply=sum",
        "s = (bf16[1000], bf16[]) scan(x, zero), dimensions={0}, num_carries=1, is_associative=true, "
        "to_apply=step  y = get-tuple-element(s), index=0",
    ],
)
def test_a_narrow_running_sum_does_not_stall(line):
    add = "a = bf16[] parameter(0)  b = bf16[] parameter(1)  c = bf16[] add(a, b)"
    module = xlab.parse(f"""sum {{ {add} }}  step {{ {add}  t = tuple(c, c) }}
        x = bf16[1000] parameter(0)  zero = bf16[] constant(0)  {line}""")
    result = xlab.evaluate(module, np.ones(1000, "bfloat16"))
    np.testing.assert_allclose(result.astype("f"), np.arange(1, 1001), rtol=2**-7)


def test_a_narrow_start_index_keeps_its_value_on_a_long_axis():
    module = xlab.parse("y = f32[300] dynamic-update-slice(f32[300] x, f32[2] u, u8[] i)")
    arrays = np.zeros(300, "f"), np.ones(2, "f"), np.uint8(200)
    for result in (xlab.evaluate(module, *arrays), xlab.compile(module).run(*arrays, on="simulator")):
        assert np.flatnonzero(result).tolist() == [200, 201]
