"""Every rule of the simplifier has a case that fires and a near miss."""

import numpy as np
import pytest

import xlab
from tests.passes.check import check_pass, check_unchanged, hlo, module_of, opcodes, run_passes
from xlab.hlo.interpreter import evaluate
from xlab.passes.pipeline import PREPARATION, SIMPLIFICATION
from xlab.passes.rules import rules_in
from xlab.passes.simplify import convolution_canonicalizer, dot_canonicalizer
from xlab.passes.simplify.algebraic import BEFORE_LAYOUT, simplify
from xlab.record.diff import Fate

RULES = {
    each.name: each
    for each in BEFORE_LAYOUT + rules_in(dot_canonicalizer.__name__, convolution_canonicalizer.__name__)
}


X, I, P = "x: f32[16];", "x: s32[16];", "x: pred[16];"  # noqa: E741
M = "x: f32[4,6];"
ROWS = "update_window_dims={}, inserted_window_dims={1}, scatter_dims_to_operand_dims={1}, index_vector_dim=2"
BATCHED = ROWS + ", input_batching_dims={0}, scatter_indices_batching_dims={0}, to_apply=sum"
PAIRS = "n = s32[4,1] iota(), iota_dimension=0; i: s32[4,1]; j = s32[4,2] concatenate(n, i), dimensions={1};"
PLAIN = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
IMAGE = "dim_labels=b0f_0io->b0f"

#: For each rule: a program where it fires, then the replacements that turn it into a near miss.
CASES = {
    "times_one": (X + "c: f32[16] 1; y = f32[16] divide(x, c)", "(x, c)", "(c, x)"),
    "plus_zero": (X + "c: f32[16] -0; y = f32[16] add(c, x)", "-0", "0"),
    "plus_either_zero": (X + "c: f32[16] 0; y = f32[16] subtract(x, c)", "(x, c)", "(c, x)"),
    "integer_zero": (I + "y = s32[16] subtract(x, x)", "s32", "f32"),
    "double_negation": (X + "a = f32[16] negate(x); y = f32[16] negate(a)", "negate(x)", "abs(x)"),
    "add_negated": (X + "z: f32[16]; a = f32[16] negate(z); y = f32[16] add(a, x)", "add", "subtract"),
    "absolute_of_sign_change": (X + "a = f32[16] negate(x); y = f32[16] abs(a)", "negate", "sign"),
    "bound_that_never_binds": (X + "c: f32[16] -inf; y = f32[16] maximum(x, c)", "maximum", "minimum"),
    "divide_by_power_of_two": (X + "c: f32[16] -8; y = f32[16] divide(x, c)", "-8", "6"),
    "divide_by_constant": (X + "c: f32[16] 3; y = f32[16] divide(x, c)", "] 3", "] 3e38"),
    "merge_constant_factors": (
        X + "c: f32[16] 3; a = f32[16] multiply(x, c); y = f32[16] multiply(c, a)", "] 3", "] 1e30"),
    "merge_integer_offsets": (
        I + "c: s32[16] -2147483647; a = s32[16] add(x, c); y = s32[16] add(a, c)", "s32", "f32"),
    "power_of_zero": (X + "c: f32[16] 0; y = f32[16] power(x, c)", "(x, c)", "(c, x)"),
    "small_power": (X + "c: f32[16] 3; y = f32[16] power(x, c)", "] 3", "] 2.5"),
    "divide_by_square_root": (
        X + "z: f32[16]; s = f32[16] sqrt(z); y = f32[16] divide(x, s)", "(x, s)", "(s, x)"),
    "log_of_exponential": (X + "e = f32[16] exponential(x); y = f32[16] log(e)", "log", "log-plus-one"),
    "square_root_of_square": (
        X + "z: f32[16]; m = f32[16] multiply(x, x); y = f32[16] sqrt(m)", "x, x", "x, z"),
    "convert_to_same_type": (X + "y = f32[16] convert(x)", "y = f32", "y = f16"),
    "merge_lossless_convert": ("x: f16[16]; a = f32[16] convert(x); y = s8[16] convert(a)", "f32", "bf16"),
    "select_without_choice": (
        X + "z: f32[16]; p: pred[16] false; y = f32[16] select(p, x, z)", " false", ""),
    "select_on_negation": (
        X + "z: f32[16]; p: pred[16]; n = pred[16] not(p); y = f32[16] select(n, x, z)", "(n, x", "(p, x"),
    "bitwise_identity": (I + "y = s32[16] or(x, x)", "or", "xor"),
    "and_true": (P + "c: pred[16] 1; y = pred[16] and(c, x)", "pred", "s32"),
    "absorbing_operand": (P + "c: pred[16] 1; y = pred[16] or(c, x)", "pred", "s32"),
    "compare_with_itself": (I + "y = pred[16] compare(x, x), direction=GE", "s32", "f32"),
    "compare_outside_range": (
        "n = s8[100] iota(), iota_dimension=0; c: s8[100] 0; y = pred[100] compare(n, c), direction=LT",
        "100", "200"),
    "remove_copy": (X + "y = f32[16] copy(x)", "copy", "opt-barrier"),
    "reshape_to_same_sizes": (M + "y = f32[4,6] reshape(x)", "y = f32[4,6]", "y = f32[6,4]"),
    "merge_reshapes": (M + "a = f32[24] reshape(x); y = f32[2,12] reshape(a)", "24] reshape", "4,6] negate"),
    "reshape_of_broadcast": (
        "x: f32[6]; b = f32[4,6] broadcast(x), dimensions={1}; y = f32[2,2,1,3,2] reshape(b)",
        "2,2,1,3,2", "8,3"),
    "merge_broadcasts": (
        M + "a = f32[6,2,4] broadcast(x), dimensions={2,0};"
        "y = f32[3,6,2,4] broadcast(a), dimensions={1,2,3}",
        "broadcast(x), dimensions={2,0}", "parameter(1)"),
    "broadcast_of_iota": (
        "n = s32[4,6] iota(), iota_dimension=1; y = s32[6,2,4] broadcast(n), dimensions={2,0}",
        "iota(), iota_dimension=1", "parameter(0)"),
    "iota_of_one": ("y = s32[4,1] iota(), iota_dimension=1", "=1", "=0"),
    "broadcast_that_transposes": ("x: f32[4,4]; y = f32[4,2,4] broadcast(x), dimensions={2,0}", "2,0", "0,2"),
    "broadcast_that_repeats_nothing": (M + "y = f32[4,1,6] broadcast(x), dimensions={0,2}", "4,1,6", "4,2,6"),
    "squeeze_broadcast_operand": ("x: f32[4,1]; y = f32[4,1,6] broadcast(x), dimensions={0,1}", "4,1", "4,2"),
    "merge_transposes": (
        "x: f32[2,2,2]; a = f32[2,2,2] transpose(x), dimensions={1,0,2};"
        "y = f32[2,2,2] transpose(a), dimensions={0,2,1}",
        "transpose(a)", "transpose(x)"),
    "transpose_that_moves_nothing": (
        "x: f32[3,1,3]; y = f32[3,3,1] transpose(x), dimensions={0,2,1}", "0,2,1", "2,0,1"),
    "transpose_of_broadcast": (
        M + "b = f32[4,2,6] broadcast(x), dimensions={0,2}; y = f32[2,6,4] transpose(b), dimensions={1,2,0}",
        "broadcast(x), dimensions={0,2}", "parameter(1)"),
    "reverse_that_moves_nothing": ("x: f32[4,1]; y = f32[4,1] reverse(x), dimensions={1}", "{1}", "{0}"),
    "merge_reversals": (
        M + "a = f32[4,6] reverse(x), dimensions={0,1}; y = f32[4,6] reverse(a), dimensions={1}",
        "(a)", "(x)"),
    "slice_of_everything": (
        X + "y = f32[16] slice(x), slice={[0:16:1]}", "y = f32[16]", "y = f32[8]", ":1]", ":2]"),
    "merge_slices": (
        X + "a = f32[7] slice(x), slice={[2:15:2]}; y = f32[2] slice(a), slice={[1:6:3]}", "(a)", "(x)"),
    "slice_of_broadcast": (
        X + "b = f32[4,16] broadcast(x), dimensions={1}; y = f32[2,3] slice(b), slice={[1:3], [2:9:3]}",
        "broadcast(x), dimensions={1}", "parameter(1)"),
    "slice_of_iota": (
        "n = s32[9] iota(), iota_dimension=0; y = s32[4] slice(n), slice={[0:4]}", "0:4", "1:5"),
    "slice_of_one_part": (
        X + "z: f32[16]; c = f32[32] concatenate(x, z), dimensions={0};"
        "y = f32[3] slice(c), slice={[16:21:2]}",
        "16:21", "12:17"),
    "slice_inside_padding": (
        X + "c: f32[] 7; p = f32[17] pad(x, c), padding=3_-2; y = f32[4] slice(p), slice={[3:7]}",
        "3:7", "2:6"),
    "pad_that_adds_nothing": (X + "c: f32[] 7; y = f32[13] pad(x, c), padding=-1_-2", "-1_-2", "1_-4"),
    "merge_pads": (
        X + "c: f32[] 7; p = f32[18] pad(x, c), padding=1_1; y = f32[18] pad(p, c), padding=2_-2",
        "1_1", "-1_3"),
    "pad_of_same_splat": ("x: f32[4] 7; d: f32[] 8; y = f32[6] pad(x, x_), padding=1_1", "x, x_", "x, d"),
    "concatenate_one": (
        X + "y = f32[16] concatenate(x), dimensions={0}", "16] concatenate(x", "32] concatenate(x, x"),
    "concatenate_adjacent_slices": (
        X + "a = f32[3] slice(x), slice={[1:4]}; b = f32[3] slice(x), slice={[4:7]};"
        "y = f32[6] concatenate(a, b), dimensions={0}", "a, b", "b, a"),
    "dynamic_slice_at_known_place": (
        M + "i: s32[]; j: s32[] 5; y = f32[4,2] dynamic-slice(x, i, j), dynamic_slice_sizes={4,2}",
        "4,2", "3,2"),
    "index_into_splat": (
        "x: f32[9] 7; i: s32[]; y = f32[2] dynamic-slice(x, i), dynamic_slice_sizes={2}", " 7", ""),
    "read_what_was_written": (
        X + "u: f32[12]; i: s32[]; d = f32[16] dynamic-update-slice(x, u, i);"
        "y = f32[12] dynamic-slice(d, i), dynamic_slice_sizes={12}", "u: f32[12]", "u: f32[14]"),
    "write_what_was_read": (
        X + "i: s32[]; j: s32[]; d = f32[3] dynamic-slice(x, i), dynamic_slice_sizes={3};"
        "y = f32[16] dynamic-update-slice(x, d, i)", "d, i", "d, j"),
    "update_everything": (
        X + "u: f32[16]; i: s32[]; y = f32[16] dynamic-update-slice(x, u, i)", "u: f32[16]", "u: f32[9]"),
    "gather_one_window": (
        M + "i: u8[1,2]; y = f32[1,3] gather(x, i), offset_dims={1}, collapsed_slice_dims={0},"
        " start_index_map={1,0},"
        " index_vector_dim=1, slice_sizes={1,3}", "[1,", "[2,"),
    "scatter_one_known_window": (
        M + "i = s32[2] constant({2, 1}); u: f32[3,4];"
        "y = f32[4,6] scatter(x, i, u), update_window_dims={0,1},"
        " inserted_window_dims={}, scatter_dims_to_operand_dims={1,0}, index_vector_dim=0, to_apply=sum",
        "constant({2, 1})", "parameter(2)"),
    "scatter_once_per_row": (
        M + "a = f32[4,6] abs(x); i: s32[4,1,1]; u: f32[4,1]; y = f32[4,6] scatter(a, i, u), " + BATCHED,
        "4,1", "4,2"),
    "scatter_along_iota": (
        M + PAIRS + "u: f32[4]; y = f32[4,6] scatter(x, j, u), update_window_dims={},"
        " inserted_window_dims={0,1},"
        " scatter_dims_to_operand_dims={0,1}, index_vector_dim=1, to_apply=sum", "4,6", "3,6"),
    "transpose_into_scatter": (
        M + "i: s32[5,1]; u: f32[5,6]; a = f32[6,4] transpose(x), dimensions={1,0};"
        " v = f32[6,5] transpose(u), dimensions={1,0}; s = f32[6,4] scatter(a, i, v), update_window_dims={0},"
        " inserted_window_dims={1}, scatter_dims_to_operand_dims={1}, index_vector_dim=1, to_apply=sum;"
        " y = f32[4,6] transpose(s), dimensions={1,0}", "transpose(x), dimensions={1,0}", "reshape(x)"),
    "gather_along_iota": (
        M + PAIRS + "y = f32[4] gather(x, j), offset_dims={}, collapsed_slice_dims={0,1},"
        " start_index_map={0,1},"
        " index_vector_dim=1, slice_sizes={1,1}", "4,6", "3,6"),
    "reduce_one_element": (
        "x: f32[4,1]; c: f32[] 5; y = f32[4] reduce(x, c), dimensions={1}, to_apply=sum", "4,1", "4,2"),
    "reduce_without_unit_axes": (
        M + "c: f32[] 0; r = f32[1,4,6] reshape(x); y = f32[1,4] reduce(r, c), dimensions={2}, to_apply=sum",
        "x: f32[4,6]", "x: f32[6,4]"),
    "reduce_before_transpose": (
        "x: f32[2,3,4]; c: f32[] 0; t = f32[4,2,3] transpose(x), dimensions={2,0,1};"
        "y = f32[4,3] reduce(t, c), dimensions={1}, to_apply=sum", "=sum", "=overwrite"),
    "reduce_of_repeats": (
        M + "c: f32[] 0; b = f32[4,3,6,2] broadcast(x), dimensions={0,2};"
        "y = f32[6,2] reduce(b, c), dimensions={0,1}, to_apply=sum", "[] 0", "[] 1"),
    "sum_of_negations": (
        X + "c: f32[] 0; n = f32[16] negate(x); y = f32[] reduce(n, c), dimensions={0}, to_apply=sum",
        "=sum", "=largest"),
    "sum_of_one_hot": (
        X + "i: s32[16]; z: f32[16,4] 0; n = s32[16,4] iota(), iota_dimension=1;"
        "b = s32[16,4] broadcast(i), dimensions={0}; v = f32[16,4] broadcast(x), dimensions={0};"
        "p = pred[16,4] compare(n, b), direction=EQ; s = f32[16,4] select(p, v, z);"
        "y = f32[16] reduce(s, z_), dimensions={1}, to_apply=sum", "EQ", "LE"),
    "window_of_one": (
        X + "c: f32[] 1; y = f32[6] reduce-window(x, c), window={size=1 stride=3}, to_apply=sum",
        "=3", "=3 pad=1_0"),
    "window_of_blocks": (
        "x: f32[9,50]; c: f32[] 1; y = f32[1,6] reduce-window(x, c),"
        " window={size=8x16 stride=3x8 pad=0_0x3_5}, to_apply=sum", "=sum", "=overwrite"),
    "window_over_gaps": (
        "x: f32[1,3]; z: f32[] 0; c: f32[] 1; p = f32[16,40] pad(x, z), padding=6_9x13_2_11;"
        "y = f32[9,25] reduce-window(p, c), window={size=8x16}, to_apply=sum", "(x, z)", "(x, c)"),
    "window_of_all_before": (
        M + "c: f32[] 1; y = f32[4,6] reduce-window(x, c), window={size=1x6 pad=0_0x0_5}, to_apply=sum",
        "0_5", "1_4"),
    "sort_one_element": (
        "less { a = f32[] parameter(0); b = f32[] parameter(1); c = pred[] compare(a, b), direction=LT };"
        "x: f32[4,1]; y = f32[4,1] sort(x), dimensions={1}, to_apply=less", "{1}", "{0}"),
    "compute_before_broadcast": (
        X + "z: f32[3]; a = f32[16,2,3] broadcast(x), dimensions={0};"
        "b = f32[16,2,3] broadcast(z), dimensions={2};"
        "y = f32[16,2,3] divide(a, b)", "z: f32[3]", "z: f32[2,3]", "{2}", "{1,2}"),
    "compute_without_unit_axes": (
        X + "z: f32[16,1]; r = f32[16,1] reshape(x); y = f32[16,1] add(r, z)", "16,1", "8,2"),
    "compute_before_reshape": (
        M + "z: f32[4,6]; a = f32[24] reshape(x); b = f32[24] reshape(z); y = f32[24] subtract(a, b)",
        "z: f32[4,6]", "z: f32[6,4]"),
    "compute_before_transpose": (
        "x: f32[2,2,2]; z: f32[2,2,2]; a = f32[2,2,2] transpose(x), dimensions={1,2,0};"
        "b = f32[2,2,2] transpose(z), dimensions={1,2,0}; y = f32[2,2,2] subtract(a, b)",
        "(z), dimensions={1,2,0}", "(z), dimensions={2,1,0}"),
    "count_matches": ("x: pred[4,3]; w: pred[3,5]; y = pred[4,5] dot(x, w), " + PLAIN, "pred", "s32"),
    "outer_product": (
        "x: f32[4,1]; w: f32[1,5]; y = f32[4,5] dot(x, w), " + PLAIN, "4,1", "4,2", "1,5", "2,5"),
    "product_with_vector": (
        "x: bf16[6,2,1]; w: bf16[2,5,6]; y = bf16[2,1,5] dot(x, w), lhs_batch_dims={1}, rhs_batch_dims={0},"
        " lhs_contracting_dims={0}, rhs_contracting_dims={2}", "2,1", "2,3"),
    "one_operand_type": ("x: bf16[4,6]; w: s8[6,5]; y = f32[4,5] dot(x, w), " + PLAIN, "s8", "bf16"),
    "narrow_operands": (
        "x: bf16[4,4]; a = f32[4,4] convert(x); y = f32[4,4] dot(a, a), " + PLAIN, "bf16", "f64"),
    "fold_operand_transpose": (
        "x: f32[3,3,3]; w: f32[3,5]; t = f32[3,3,3] transpose(x), dimensions={1,0,2};"
        "y = f32[3,3,5] dot(t, w), " + PLAIN, "1,0,2", "2,1,0"),
    "order_contracting_axes": (
        "x: f32[4,3,3]; w: f32[3,3,5];"
        "y = f32[4,5] dot(x, w), lhs_contracting_dims={2,1}, rhs_contracting_dims={1,0}",
        "{2,1}", "{1,2}", "{1,0}", "{0,1}"),
    "swap_operands": (
        "x: f32[4,6]; w: f32[6,4]; d = f32[4,4] dot(x, w), " + PLAIN + ";"
        "y = f32[4,4] transpose(d), dimensions={1,0}",
        "{1,0}", "{1,0}; z = f32[4,4] add(y, d)"),
    "pointwise_convolution": (
        "x: f32[2,3,5]; w: f32[4,3,1]; y = f32[3,4,2] convolution(x, w), window={size=1 stride=2},"
        " dim_labels=bf0_oi0->0fb", "stride=2", "stride=2 pad=1_0"),
    "fold_padding": (
        "x: f32[2,5,3]; w: f32[3,3,4]; c: f32[] 0; p = f32[2,8,3] pad(x, c), padding=0_0x1_2x0_0;"
        "y = f32[2,5,4] convolution(p, w), window={size=3 pad=-1_0}, " + IMAGE, "1_2", "-1_4"),
    "fold_reversal": (
        "x: f32[2,5,3]; w: f32[3,3,4]; r = f32[3,3,4] reverse(w), dimensions={0};"
        "y = f32[2,3,4] convolution(x, r), window={size=3}, " + IMAGE, "{0}", "{0,1}"),
}  # fmt: skip


def test_every_rule_has_a_case():
    assert list(CASES) == list(RULES)


@pytest.mark.parametrize("name", CASES)
def test_rule_fires_and_keeps_the_result(name):
    rule = RULES[name]
    tolerance = 1e-2 if "bf16" in CASES[name][0] else 1e-5
    step = check_pass(rule, hlo(CASES[name][0]), exact=rule.exact, tolerance=tolerance)
    assert name in [event.rule for event in step.events]


@pytest.mark.parametrize("name", CASES)
def test_rule_leaves_a_near_miss_alone(name):
    text, *replacements = CASES[name]
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    check_unchanged(RULES[name], hlo(text))


@pytest.mark.parametrize("name", [name for name, rule in RULES.items() if not rule.exact])
def test_strict_math_leaves_out_inexact_rules(name):
    check_unchanged(RULES[name], hlo(CASES[name][0]), strict_math=True)


def test_merged_transposes_compose_in_the_right_order():
    # These permutations do not commute, so composing them backwards fails.
    step = check_pass(
        simplify,
        before="""
            x = f32[2,3,4] parameter(0)
            a = f32[3,2,4] transpose(x), dimensions={1,0,2}
            ROOT b = f32[3,4,2] transpose(a), dimensions={0,2,1}
        """,
        after="""
            x = f32[2,3,4] parameter(0)
            ROOT b = f32[3,4,2] transpose(x), dimensions={1,2,0}
        """,
    )
    assert step.fate("b") == Fate("rewritten", "merge_transposes")
    assert step.fate("a") == Fate("removed", "unused")
    assert str(step.events[0].reason).endswith(
        "p[q]): axis order (1, 0, 2) followed by (0, 2, 1) is (1, 2, 0)"
    )


def test_a_chain_of_reshapes_and_broadcasts_becomes_one_broadcast():
    check_pass(
        simplify,
        before=hlo(
            "x: f32[8]; a = f32[8,1] reshape(x); e = f32[8,1] exponential(a);"
            "b = f32[8,1] broadcast(e), dimensions={0,1}; c = f32[8] reshape(b);"
            "y = f32[8,64] broadcast(c), dimensions={0}"
        ),
        after=hlo("x: f32[8]; e = f32[8] exponential(x); y = f32[8,64] broadcast(e), dimensions={0}"),
    )


def simplified(text, **options):
    return run_passes(module_of(hlo(text)), PREPARATION, SIMPLIFICATION, **options)[-1].after


#: Programs that a careless merge gets wrong: the argument, and the right result.
FAULTS = {
    "two clamps are not one": (
        "i: s32[]; x = s32[8] iota(), iota_dimension=0;"
        "a = s32[4] dynamic-slice(x, i), dynamic_slice_sizes={4};"
        "y = s32[2] dynamic-slice(a, i), dynamic_slice_sizes={2}", np.int32(3), [5, 6]),
    "a slice of a clamped window": (
        "i: s32[]; x = s32[8] iota(), iota_dimension=0;"
        "a = s32[4] dynamic-slice(x, i), dynamic_slice_sizes={4};"
        "y = s32[1] slice(a), slice={[1:2]}", np.int32(6), [5]),
    "what a pad cropped stays cropped": (
        "x: s32[3]; c: s32[] 0; a = s32[2] pad(x, c), padding=-1_0; y = s32[3] pad(a, c), padding=1_0",
        np.int32([1, 2, 3]), [0, 2, 3]),
    "a round trip rounds": (
        "x: f32[]; a = bf16[] convert(x); y = f32[] convert(a)", np.float32(257), 256),
    "a trip through an integer truncates": (
        "x: f32[]; a = s32[] convert(x); y = f32[] convert(a)", np.float32(2.5), 2),
    "a trip through a float saturates": (
        "x: s16[]; a = f32[] convert(x); y = s8[] convert(a)", np.int16(300), 127),
    "a trip through unsigned loses the sign": (
        "x: s8[]; a = u16[] convert(x); y = s32[] convert(a)", np.int8(-1), 65535),
    "adding a large number rounds": (
        "x: f32[]; c: f32[] 12582912; d: f32[] -12582912; a = f32[] add(x, c); y = f32[] add(a, d)",
        np.float32(2.75), 3),
    "a large unsigned start clamps to the end": (
        "x: s32[3]; i: u32[] 4294967295; y = s32[1] dynamic-slice(x, i), dynamic_slice_sizes={1}",
        np.int32([1, 2, 3]), [3]),
    "a negative start clamps to the front": (
        "x: s32[3]; i: s8[] -1; y = s32[1] dynamic-slice(x, i), dynamic_slice_sizes={1}",
        np.int32([1, 2, 3]), [1]),
    "a scatter that sticks out is skipped, not clamped": (
        "x: s32[3]; i: s32[1] 2; u: s32[2] 9; y = s32[3] scatter(x, i, u), update_window_dims={0},"
        " inserted_window_dims={}, scatter_dims_to_operand_dims={0}, index_vector_dim=0, to_apply=sum_s32",
        np.int32([1, 2, 3]), [1, 2, 3]),
    "a narrow index does not meet a wrapped iota": (
        "i: s8[2,1,1]; x: f32[2,300] 0; u: f32[2,1] 1; y = f32[2,300] scatter(x, i, u), " + BATCHED,
        np.int8([[[3]], [[-1]]]), [np.eye(300)[3], np.zeros(300)]),
}  # fmt: skip

STRICT_FAULTS = {
    "log(exp(89))": ("x: f32[]; e = f32[] exponential(x); y = f32[] log(e)", np.float32(89), np.inf),
    "sqrt(1e20 squared)": ("x: f32[]; m = f32[] multiply(x, x); y = f32[] sqrt(m)", np.float32(1e20), np.inf),
    "log(0 ** 0)": ("x: f32[]; p = f32[] power(x, x); y = f32[] log(p)", np.float32(0), 0),
    "1 / (-0 + 0)": (
        "x: f32[]; z: f32[] 0; o: f32[] 1; a = f32[] add(x, z); y = f32[] divide(o, a)",
        np.float32(-0.0), np.inf),
    "inf * 0": ("x: f32[]; z: f32[] 0; y = f32[] multiply(x, z)", np.float32(np.inf), np.nan),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTS)
def test_no_rewrite_loses_clamping_cropping_rounding_or_a_sign(name):
    text, argument, expected = FAULTS[name]
    np.testing.assert_array_equal(evaluate(simplified(text), argument), expected)


@pytest.mark.parametrize("name", STRICT_FAULTS)
def test_strict_math_keeps_overflow_and_special_values(name):
    text, argument, expected = STRICT_FAULTS[name]
    np.testing.assert_array_equal(evaluate(simplified(text, strict_math=True), argument), expected)


def test_the_gradient_of_indexing_by_arange_needs_no_scatter():
    module = simplified(
        "i: s32[400]; u: f32[400]; x: f32[400,6] 0; zero: s32[400] 0; size: s32[400] 400;"
        "n = s32[400] iota(), iota_dimension=0; negative = pred[400] compare(n, zero), direction=LT;"
        "wrapped = s32[400] add(n, size); rows = s32[400] select(negative, wrapped, n);"
        "a = s32[400,1] reshape(rows); b = s32[400,1] reshape(i);"
        "j = s32[400,2] concatenate(a, b), dimensions={1};"
        "y = f32[400,6] scatter(x, j, u), update_window_dims={}, inserted_window_dims={0,1},"
        " scatter_dims_to_operand_dims={0,1}, index_vector_dim=1, to_apply=sum"
    )
    assert "scatter" not in opcodes(module)


def test_a_long_chain_meets_no_recursion_limit():
    chain = "".join(f"; x{i + 1} = f32[2,1] negate(x{i})" for i in range(3000))
    assert opcodes(simplified("x: f32[2]; x0 = f32[2,1] reshape(x)" + chain)) == ["parameter", "reshape"]


def test_equal_products_cancel_under_strict_math():
    text = """a: f32[64]; b: f32[64]; c: f32[64]; d: f32[64];
        p = f32[64] multiply(a, b); q = f32[64] multiply(c, d); y = f32[64] subtract(p, q)"""
    a, b = np.random.default_rng(0).normal(size=(2, 64)).astype(np.float32)
    compiled = xlab.compile(module_of(hlo(text)), xlab.Options(strict_math=True))
    assert not compiled.run(a, b, b, a, on="simulator").any()
    assert "fma" not in compiled.kernels[0].ptx


def test_global_pooling_is_a_reduction():
    module = simplified(
        "x: f32[2,7,7,3]; c: f32[] -inf; y = f32[2,1,1,3] reduce-window(x, c), window={size=1x7x7x1},"
        " to_apply=largest"
    )
    assert "reduce-window" not in opcodes(module)
    x = np.arange(294, dtype="f").reshape(2, 7, 7, 3)
    np.testing.assert_array_equal(evaluate(module, x), x[:, -1:, -1:])
