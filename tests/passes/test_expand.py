"""The passes that leave only what the back end knows."""

import numpy as np
import pytest

import xlab
from tests.corpus import assert_close
from tests.passes.check import arguments_for, check_pass, check_unchanged, hlo, module_of, opcodes, run_passes
from xlab.passes.pipeline import PIPELINE, PREPARATION
from xlab.passes.prepare.compound_ops import expand_compound_ops
from xlab.passes.prepare.custom_calls import expand_custom_calls
from xlab.passes.prepare.initial_values import extract_initial_values
from xlab.passes.prepare.rng_bit_generator import expand_rng_bit_generators
from xlab.passes.prepare.scans import expand_scans
from xlab.passes.prepare.zero_sized import eliminate_zero_sized

GE = "ge { a = f32[] parameter(0); b = f32[] parameter(1); c = pred[] compare(a, b), direction=GE };"
POOL = (
    GE + "x: f32[7,6]; s: f32[{0}]; z: f32[] 1;"
    "y = f32[7,6] select-and-scatter(x, s, z), select=ge, scatter=sum, "
)
NORM = "x: f32[3,4,5]; a: f32[4]; b: f32[4]; v: f32[4] 2; d: f32[3,4,5];"
TRIPLE, FEATURE = "y = (f32[3,4,5], f32[4], f32[4])", ", epsilon=0.001, feature_index=1"
COMPOUND = [
    "x: f32[2,3]; z: f32[2,3]; y = f32[2,3] map(x, z), dimensions={0,1}, to_apply=largest",
    "x: f64[2,9]; y = (f64[2,3], s32[2,3]) topk(x), k=3, largest=true",
    "x: s32[300]; y = (s32[290], s32[290]) topk(x), k=290, largest=false",
    POOL.replace("{0}", "3,3") + "window={size=2x2 stride=2x2}",
    POOL.replace("{0}", "3,4") + "window={size=3x2 stride=3x2 pad=1_1x2_0}",
    POOL.replace("{0}", "4,4") + "window={size=3x3 stride=2x1 pad=1_1x0_0}",
    POOL.replace("{0}", "2,2") + "window={size=2x1 stride=3x4}",
    POOL.replace("{0}", "4,4") + "window={size=4x3}",
    NORM + TRIPLE + " batch-norm-training(x, a, b)" + FEATURE,
    NORM + "y = f32[3,4,5] batch-norm-inference(x, a, b, a, v)" + FEATURE,
    NORM + TRIPLE + " batch-norm-grad(x, a, b, v, d)" + FEATURE,
]


def check_runs(text):
    """The whole pipeline gives kernels, and they give the reference's result."""
    module = module_of(text)
    arguments = arguments_for(module)
    assert_close(xlab.compile(module).run(*arguments, on="simulator"), xlab.evaluate(module, *arguments))


@pytest.mark.parametrize("text", COMPOUND)
def test_compound_ops_are_spelled_out(text):
    step = check_pass(expand_compound_ops, hlo(text), exact="topk" in text)
    assert step.before.entry.root.opcode not in opcodes(step.after)
    check_runs(hlo(text))


@pytest.mark.parametrize("algorithm", ["rng_three_fry", "rng_philox"])
@pytest.mark.parametrize(("state", "bits"), [(2, "u32[3,5]"), (3, "u64[3]"), (2, "u8[3,4]"), (3, "f32[]")])
def test_random_bits_are_the_references(algorithm, state, bits):
    text = hlo(f"s: u64[{state}]; y = (u64[{state}], {bits}) rng-bit-generator(s), algorithm={algorithm}")
    about_to_carry = np.uint64([2**63 + 5, 2**64 - 2, 7][:state])
    assert check_pass(expand_rng_bit_generators, text, exact=True, arguments=[about_to_carry]).changed


def test_rng_has_its_distribution_and_never_repeats():
    carry = "(s32[], f32[4000], f32[4000])"
    read = f"p = {carry} parameter(0); i = s32[] get-tuple-element(p), index=0;"
    text = f"""
        test {{ {read} n: s32[] 2; c = pred[] compare(i, n), direction=LT }};
        body {{ {read} old = f32[4000] get-tuple-element(p), index=1; one: s32[] 1; j = s32[] add(i, one);
            a: f32[] 3; b: f32[] 2; new = f32[4000] rng(a, b), distribution=rng_normal;
                r = {carry} tuple(j, new, old) }};
        low: s32[] -2; high: s32[] 3; dice = s32[4000] rng(low, high), distribution=rng_uniform;
        a: f32[] 1; b: f32[] 3; u = f32[4000] rng(a, b), distribution=rng_uniform;
        z: s32[] 0; t = {carry} tuple(z, u, u); w = {carry} while(t), condition=test, body=body;
        y = (s32[4000], f32[4000], {carry}) tuple(dice, u, w)"""
    compiled = xlab.compile(module_of(hlo(text)))
    dice, uniform, (_, second, first) = compiled.run(on="simulator")
    assert set(dice) == {-2, -1, 0, 1, 2}
    assert 1 <= uniform.min() < 1.1 < 2.9 < uniform.max() < 3
    np.testing.assert_allclose([first.mean(), first.std()], [3, 2], atol=0.3)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.15
    assert not np.array_equal(uniform, compiled.run(on="simulator")[1])


def scan(op, flags):
    step = f"""step {{ x = f32[3] parameter(0); c = f32[3] parameter(1);
        n = f32[3] {op}(c, x); t = (f32[3], f32[3]) tuple(n, n) }};"""
    return hlo(
        step + f"x: f32[3,5]; c: f32[3];"
        f"y = (f32[3,5], f32[3]) scan(x, c), dimensions={{1}}, num_carries=1, {flags}, to_apply=step"
    )


@pytest.mark.parametrize("flags", ["is_reverse=false", "is_reverse=true"])
def test_a_sequential_scan_becomes_a_loop(flags):
    assert "while" in opcodes(check_pass(expand_scans, scan("subtract", flags), exact=True).after)
    check_runs(scan("subtract", flags))


def test_an_associative_scan_keeps_its_kernel():
    check_unchanged(expand_scans, scan("add", "is_associative=true"))


@pytest.mark.parametrize(("reducer", "identity"), [("sum", "0"), ("product", "1"), ("largest", "-inf")])
def test_an_initial_value_counts_once(reducer, identity):
    text = "x: f32[3,200]; c: f32[] 5; y = f32[3] reduce(x, c), dimensions={1}, to_apply=" + reducer
    assert check_pass(extract_initial_values, hlo(text)).changed
    check_unchanged(extract_initial_values, hlo(text.replace("[] 5", "[] " + identity)))
    check_runs(hlo(text))


EMPTY = "x: f32[4,3]; e: f32[4,0]; c: f32[] 7; i: s32[];"


@pytest.mark.parametrize(
    "text",
    [
        "y = f32[4,0] add(e, e)",
        "y = f32[4,3] concatenate(e, x, e), dimensions={1}",
        "y = f32[4,2] pad(e, c), padding=0_0x1_1",
        "y = f32[4] reduce(e, c), dimensions={1}, to_apply=sum",
        "y = f32[4,1] reduce-window(e, c), window={size=1x2 pad=0_0x1_1}, to_apply=sum",
        "y = f32[4,4] dot(e, e), lhs_contracting_dims={1}, rhs_contracting_dims={1}",
        "y = f32[4,3] dynamic-update-slice(x, e, i, i)",
        "y = (f32[4,0], s32[4,0]) topk(x), k=0",
        "n: s32[2,0]; y = f32[2,2,3] gather(x, n), offset_dims={1,2}, collapsed_slice_dims={},"
        " start_index_map={},"
        " index_vector_dim=1, slice_sizes={2,3}",
        "n: s32[0]; y = f32[4,3] scatter(x, n, x), update_window_dims={0,1}, inserted_window_dims={},"
        " scatter_dims_to_operand_dims={}, index_vector_dim=0, to_apply=sum",
        "n: s32[0]; y = f32[4,3] scatter(x, n, e), update_window_dims={0}, inserted_window_dims={1},"
        " scatter_dims_to_operand_dims={1}, index_vector_dim=1, to_apply=sum",
    ],
)
def test_no_op_reads_an_empty_array(text):
    assert check_pass(eliminate_zero_sized, hlo(EMPTY + text), exact=True).changed
    entry = run_passes(module_of(hlo(EMPTY + text)), PREPARATION)[-1].after.entry
    assert all(x.shape.bytes for each in entry if each.opcode != "tuple" for x in entry.operands(each))
    check_runs(hlo(EMPTY + text))


def expanded(text):
    return xlab.compile(module_of(hlo(text))).steps[-1].after


def test_annotations_go_and_top_k_is_known():
    x = np.float32([[3, 9, 4, 1]])
    text = """x: f32[1,4]; s = f32[1,4] custom-call(x), custom_call_target="Sharding";
        h = f32[1,4] custom-call(s), custom_call_target="annotate_device_placement",
            custom_call_has_side_effect=true;
        y = (f32[1,2], s32[1,2]) custom-call(h), custom_call_target="TopK" """
    np.testing.assert_equal(xlab.compile(module_of(hlo(text))).run(x, on="simulator"), ([[9, 4]], [[1, 2]]))


def test_threefry_gives_its_published_test_vector():
    text = 'z: u32[1]; y = (u32[1], u32[1]) custom-call(z, z, z, z), custom_call_target="cuda_threefry2x32"'
    np.testing.assert_equal(xlab.evaluate(expanded(text), np.uint32([0])), ([0x6B200159], [0x99BA4EFE]))


def test_a_cublas_call_is_a_dot_again():
    config = """{"gemm_backend_config":{"alpha_real":2,"beta":1,"epilogue":"BIAS_RELU",
        "dot_dimension_numbers":{"lhs_contracting_dimensions":["1"],"rhs_contracting_dimensions":["0"]},
        "precision_config":{"operand_precision":["DEFAULT","DEFAULT"]}}}""".replace("\n        ", "")
    text = f"""a: f32[3,4]; b: f32[4,3]; c: f32[3,3]; d: f32[3];
        t = (f32[3,3]{{0,1}}, s8[64]) custom-call(a, b, c, d), custom_call_target="__cublas$lt$matmul",
            backend_config={config};
        y = f32[3,3]{{0,1}} get-tuple-element(t), index=0"""
    a, b, c, d = arguments = arguments_for(module_of(hlo(text)))
    assert_close(xlab.evaluate(expanded(text), *arguments), np.maximum(2 * a @ b + c + d[:, None], 0))


@pytest.mark.parametrize("target", ["mine", "TopK", "cuda_threefry2x32", "__cublas$gemm", "Sharding"])
@pytest.mark.parametrize("operands", ["", "x", "x, x"])
def test_an_unknown_or_misshapen_call_stays(target, operands):
    check_unchanged(
        expand_custom_calls,
        hlo(f'x: f32[4]; y = f32[2] custom-call({operands}), custom_call_target="{target}"'),
    )


def test_an_asynchronous_call_runs():
    text = """work { p = f32[4] parameter(0); n = f32[4] negate(p) }; x: f32[4];
        s = ((f32[4]), f32[4], u32[]) async-start(x), calls=work; y = f32[4] async-done(s)"""
    np.testing.assert_equal(xlab.evaluate(expanded(text), np.ones(4, np.float32)), -1)


@pytest.mark.parametrize(("sizes", "emitter"), [("5000", "scan"), ("3,300", "row")])
def test_a_cumulative_window_runs_as_a_scan(sizes, emitter):
    window = "size=5000 pad=4999_0" if sizes == "5000" else "size=1x300 pad=0_0x299_0"
    text = (
        f"x: f32[{sizes}]; z: f32[] 0;y = f32[{sizes}] reduce-window(x, z), window={{{window}}}, to_apply=sum"
    )
    (kernel,) = xlab.compile(module_of(hlo(text))).kernels
    assert kernel.emitter == emitter and "scan" in opcodes(kernel.module, kernel.instruction.op.body)
    check_runs(hlo(text))


def test_a_barrier_holds_until_fusion_is_over():
    text = """x: f32[64]; a = f32[64] sine(x); b = f32[64] opt-barrier(x); c = f32[64] sine(b);
        y = f32[64] add(a, c)"""
    final = run_passes(module_of(hlo(text)), PIPELINE)[-1].after
    everything = [each.opcode for each in final.instructions()]
    assert (everything.count("sine"), everything.count("opt-barrier")) == (2, 0)
    check_runs(hlo(text))


@pytest.mark.parametrize("sizes", ["2,3", "", "0"])
def test_a_map_with_a_loop_in_its_body_runs(sizes):
    module = module_of(
        hlo(f"""
        small {{ a: s32[]; n: s32[] 50; c = pred[] compare(a, n), direction=LT }};
        grow {{ b = s32[] parameter(0); k: s32[] 7; d = s32[] add(b, k) }};
        f {{ e = s32[] parameter(0); g = s32[] while(e), condition=small, body=grow }};
        x = s32[{sizes}] parameter(0); y = s32[{sizes}] map(x), to_apply=f""")
    )
    (x,) = arguments_for(module)
    np.testing.assert_array_equal(xlab.compile(module).run(x, on="simulator"), 50 + (x - 50) % 7)


def test_the_bits_of_a_pred_are_a_byte():
    text = "x: pred[2,4]; a = u32[2] bitcast-convert(x); b = pred[2,4] bitcast-convert(a); y = tuple(a, b)"
    x = np.array([[1, 0, 0, 1], [0, 1, 0, 0]], bool)
    words, back = xlab.compile(module_of(hlo(text))).run(x, on="simulator")
    assert (words.tolist(), back.tolist()) == ([0x01000001, 0x100], x.tolist())
