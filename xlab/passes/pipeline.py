"""The passes, in order. The back end relies on the `required` ones, so they cannot be disabled."""

from xlab.hlo.editor import Editor
from xlab.passes.autotuning import autotune
from xlab.passes.chains.finder import find_chains
from xlab.passes.chains.forward_result import use_forward_results
from xlab.passes.chains.pieces import separate_pieces
from xlab.passes.chains.preparation import prepare_chains
from xlab.passes.chains.rules import CHAIN_RULES, allowing
from xlab.passes.context import Context
from xlab.passes.driver import Pass, Pipeline
from xlab.passes.fusion.horizontal import horizontal_fusion
from xlab.passes.fusion.priority import priority_fusion
from xlab.passes.fusion.small_products import loop_small_products
from xlab.passes.fusion.wrapper import fusion_wrapper
from xlab.passes.layout.assignment import assign_layouts
from xlab.passes.layout.convolution_layout import lay_out_convolutions
from xlab.passes.layout.convolution_phases import split_into_phases
from xlab.passes.layout.entry_layouts import apply_entry_layouts
from xlab.passes.layout.erasure import erase_layouts
from xlab.passes.layout.normalization import normalize_layouts
from xlab.passes.layout.propagation import propagate_layouts
from xlab.passes.loops.constant_sinking import sink_constants
from xlab.passes.loops.invariant_motion import hoist_invariants
from xlab.passes.loops.trip_counts import annotate_trip_counts
from xlab.passes.loops.while_simplifier import simplify_loops
from xlab.passes.memory.buffer_assignment import buffer_assignment
from xlab.passes.memory.copy_insertion import copy_insertion
from xlab.passes.memory.in_place_donation import in_place_donation
from xlab.passes.memory.loop_unrolling import unroll_loops
from xlab.passes.memory.rematerialization import rematerialization
from xlab.passes.memory.scheduling import scheduling
from xlab.passes.numerics.accumulators import widen_accumulators
from xlab.passes.numerics.contraction import contract_multiply_adds
from xlab.passes.numerics.convert_removal import remove_converts
from xlab.passes.numerics.dot_algorithms import expand_dot_algorithms
from xlab.passes.numerics.first_nan import break_nan_ties
from xlab.passes.numerics.float_normalization import normalize_floats
from xlab.passes.numerics.precision_assignment import assign_precision
from xlab.passes.numerics.result_accuracy import meet_result_accuracy
from xlab.passes.numerics.scatter_sums import widen_scatters
from xlab.passes.one_pass.factors import hoist_factors
from xlab.passes.one_pass.moments import join_moments
from xlab.passes.one_pass.rescaling import join_rescaled_sums
from xlab.passes.overlap.creator import create_async_collectives
from xlab.passes.overlap.latency_hiding import hide_latency
from xlab.passes.overlap.linearizer import communicates, linearize_collectives, may_differ_between_devices
from xlab.passes.prepare.asynchronous import expand_asynchronous_calls
from xlab.passes.prepare.barriers import remove_barriers
from xlab.passes.prepare.call_inliner import inline_calls
from xlab.passes.prepare.complex_numbers import split_complex_numbers
from xlab.passes.prepare.compound_ops import expand_compound_ops
from xlab.passes.prepare.custom_calls import expand_custom_calls
from xlab.passes.prepare.definitions import expand_definitions
from xlab.passes.prepare.flatten_call_graph import flatten_call_graph
from xlab.passes.prepare.initial_values import extract_initial_values
from xlab.passes.prepare.rng import expand_rngs
from xlab.passes.prepare.rng_bit_generator import expand_rng_bit_generators
from xlab.passes.prepare.scan_trees import find_scans
from xlab.passes.prepare.scans import expand_scans
from xlab.passes.prepare.unfuse import unfuse
from xlab.passes.prepare.zero_sized import eliminate_zero_sized
from xlab.passes.sharding import automatic
from xlab.passes.sharding.combiner import combine_collectives
from xlab.passes.sharding.importing import import_shardings, is_to_be_partitioned
from xlab.passes.sharding.lone_collectives import remove_lone_collectives
from xlab.passes.sharding.major_dimension import make_dimensions_major
from xlab.passes.sharding.partitioner import partition
from xlab.passes.sharding.preparing import prepare_for_partitioning
from xlab.passes.sharding.promotion import promote_reductions
from xlab.passes.sharding.propagation import propagate_shardings
from xlab.passes.sharding.reduce_scatter_creator import create_reduce_scatters
from xlab.passes.simplify.algebraic import simplify, simplify_after_fusion, simplify_after_layout
from xlab.passes.simplify.conditional_simplifier import simplify_conditionals
from xlab.passes.simplify.constant_folding import fold_constants
from xlab.passes.simplify.convolution_canonicalizer import canonicalize_convolutions
from xlab.passes.simplify.cse import eliminate_common_subexpressions
from xlab.passes.simplify.dce import eliminate_dead_code
from xlab.passes.simplify.dot_canonicalizer import canonicalize_dots
from xlab.passes.simplify.reduction_splitter import split_reductions
from xlab.passes.simplify.top_k_rewriter import rewrite_top_k
from xlab.passes.simplify.tuple_simplifier import simplify_tuples
from xlab.passes.tuning_overrides import override_tunings


def _search_shardings(editor: Editor, context: Context) -> None:
    """The search compiles its candidates with all the passes that follow it."""
    automatic.shard_automatically(editor, context, PIPELINE.after("automatic"))


SPMD = Pipeline(
    "spmd",
    Pass("sharding-import", import_shardings, required=True),
    Pass("spmd-preparation", prepare_for_partitioning, required=True),
    Pipeline(
        "automatic",
        Pass("auto-sharding", _search_shardings, help=automatic.__doc__, required=True),
        when=automatic.is_automatic,
    ),
    Pass("sharding-propagation", propagate_shardings, required=True),
    Pass("spmd-partitioning", partition, required=True),
    Pass("collective-simplifier", remove_lone_collectives, required=True),
    Pass("reduce-scatter-creator", create_reduce_scatters),
    Pass("collective-major-dimension", make_dimensions_major),
    Pass("collective-combiner", combine_collectives, level=2),
    Pass("all-reduce-promotion", promote_reductions, required=True),
    when=is_to_be_partitioned,
)
PREPARATION = Pipeline(
    "preparation",
    Pass("custom-call-expander", expand_custom_calls, required=True),
    Pass("collective-simplifier", remove_lone_collectives, required=True),
    Pass("layout-erasure", erase_layouts, required=True),
    Pass("definition-expander", expand_definitions, required=True),
    Pass("async-expander", expand_asynchronous_calls, required=True),
    Pass("call-inliner", inline_calls, required=True),
    Pass("result-accuracy-expander", meet_result_accuracy, required=True),
    Pass("dot-algorithm-rewriter", expand_dot_algorithms, required=True),
    Pass("op-expander", expand_compound_ops, required=True),
    Pass("rng-bit-generator-expander", expand_rng_bit_generators, required=True),
    Pass("scan-expander", expand_scans, required=True),
    Pass("complex-expander", split_complex_numbers, required=True),
    Pass("scan-finder", find_scans),
    Pass("accumulator-widening", widen_accumulators, required=True),
    Pass("nan-tie-breaker", break_nan_ties, required=True),
    Pass("flatten-call-graph", flatten_call_graph, required=True),
    Pass("zero-sized-hlo-elimination", eliminate_zero_sized, required=True),
    Pass("tuple-simplifier", simplify_tuples, required=True),
    Pass("reduce-init-extractor", extract_initial_values, required=True),
    Pass("unfuse", unfuse, required=True),
    Pass("rng-expander", expand_rngs, required=True),
    Pass("precision-assignment", assign_precision, required=True),
)
SIMPLIFICATION = Pipeline(
    "simplification",
    Pass("tuple-simplifier", simplify_tuples),
    Pass("algsimp", simplify),
    Pass("constant-folding", fold_constants),
    Pass("convolution-canonicalizer", canonicalize_convolutions),
    Pass("dot-canonicalizer", canonicalize_dots),
    Pass("topk-rewriter", rewrite_top_k),
    Pass("simplify-conditional", simplify_conditionals),
    Pass("while-loop-constant-sinking", sink_constants),
    Pass("while-loop-trip-count-annotator", annotate_trip_counts),
    Pass("simplify-while-loops", simplify_loops),
    Pass("cse", eliminate_common_subexpressions),
    Pass("dce", eliminate_dead_code),
    rounds=25,
)
LAYOUT = Pipeline(
    "layout",
    Pass("scatter-widening", widen_scatters, required=True),
    Pass("convolution-phases", split_into_phases, level=2),
    Pass("layout-assignment", assign_layouts, required=True),
    Pass("layout-normalization", normalize_layouts, required=True),
    Pass("entry-layouts", apply_entry_layouts, required=True),
    Pass("complex-expander", split_complex_numbers, required=True),
    Pass("algsimp", simplify_after_layout),
    Pass("convolution-layout", lay_out_convolutions, level=2),
    Pass("layout-propagation", propagate_layouts, level=2),
    Pass("convolution-layout", lay_out_convolutions, level=2),
    Pass("reduction-splitter", split_reductions),
    Pass("while-loop-invariant-code-motion", hoist_invariants),
    Pass("simplify-while-loops", simplify_loops),
    Pass("cse", eliminate_common_subexpressions),
    Pass("dce", eliminate_dead_code, on_scheduled=True),
)
CHAINS = Pipeline(
    "chains",
    Pass("chain-pieces", separate_pieces, level=2),
    Pass("forward-result", use_forward_results, level=2),
    Pass("chain-preparation", prepare_chains, level=2),
    Pass("chain-finder", find_chains, level=2),
    *(Pass(rule, allowing(rule), help=help, level=2) for rule, help in CHAIN_RULES.items()),
)
ONE_PASS = Pipeline(
    "one-pass",
    Pass("factor-out-of-sum", hoist_factors, level=2),
    Pass("rescaled-sum", join_rescaled_sums, level=2),
    Pass("running-moments", join_moments, level=2),
)
FUSION = Pipeline(
    "fusion",
    Pass("small-products", loop_small_products, level=3),
    Pass("priority-fusion", priority_fusion, level=2),
    Pass("fusion-wrapper", fusion_wrapper, required=True),
)
POST_FUSION = Pipeline(
    "post-fusion",
    Pass("optimization-barrier-expander", remove_barriers, required=True),
    Pass("fp-contraction", contract_multiply_adds, on_scheduled=True),
    Pass("float-normalization", normalize_floats),
    Pass("simplify-fp-conversions", remove_converts),
    Pass("algsimp", simplify_after_fusion),
    Pass("dce", eliminate_dead_code),
    Pass("loop-double-buffering", unroll_loops, level=3),
    Pass("horizontal-fusion", horizontal_fusion, level=3),
    Pass("tuning-overrides", override_tunings, required=True),
    Pipeline(
        "collective-order",
        Pass("collectives-schedule-linearizer", linearize_collectives, level=0),
        when=may_differ_between_devices,
    ),
    Pass("autotuning", autotune, on_scheduled=True, level=0),
)
MEMORY = Pipeline(
    "memory",
    Pass("in-place-donation", in_place_donation, on_scheduled=True),
    Pass("scheduling", scheduling, on_scheduled=True),
    Pass("copy-insertion", copy_insertion, required=True),
    Pass("rematerialization", rematerialization, on_scheduled=True, level=0),
    Pipeline(
        "overlap",
        Pass("async-collective-creator", create_async_collectives, on_scheduled=True),
        Pass("latency-hiding-scheduler", hide_latency, on_scheduled=True),
        when=communicates,
    ),
    Pass("buffer-assignment", buffer_assignment, required=True),
)

PIPELINE = Pipeline(
    "xlab",
    SPMD,
    PREPARATION,
    SIMPLIFICATION,
    LAYOUT,
    CHAINS,
    ONE_PASS,
    FUSION,
    POST_FUSION,
    MEMORY,
)
