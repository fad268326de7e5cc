import gc
import re

import numpy as np
import pytest

import xlab
from tests.passes.check import check_pass, context, hlo, module_of, opcodes, run_passes
from xlab.errors import InternalError, InvalidInputError
from xlab.hlo import ops
from xlab.hlo.editor import Reason
from xlab.passes.driver import Pass, Pipeline, run_pass, run_pipeline
from xlab.passes.pipeline import PIPELINE
from xlab.passes.rules import apply_rules, rule

PROGRAM = hlo("x: f32[4]; c: f32[4] 1; a = f32[4] multiply(x, c); y = f32[4] add(a, a)")


@rule("add(x, x)")
def double(x):
    """x + x -> 2 * x

    One operand is cheaper than two.
    """
    return 2 * x


@rule("multiply(x, 2)")
def undouble(x):
    """2 * x -> x + x"""
    return x + x


def run(pipeline=PIPELINE, module=None, resume=(), **options):
    return run_pipeline(pipeline, module or module_of(PROGRAM), context(**options), resume)


def test_steps_chain_and_carry_their_path_and_help():
    steps, failure = run()
    assert failure is None
    assert all(later.before is earlier.after for earlier, later in zip(steps, steps[1:], strict=False))  # noqa: RUF007
    first = next(each for each in steps if each.name == "algsimp")
    assert first.path == ("simplification",)
    assert first.help.startswith("The algebraic simplifier")
    assert all(each.help for each in steps)


def test_a_step_has_only_its_own_events_though_nothing_changed_before_it():
    def remark(editor, _):
        editor.log("remark", Reason("it is fine as it is"))

    steps, _ = run(Pipeline("remarks", Pass.of(remark), Pass.of(remark), Pass.of(double), Pass.of(remark)))
    assert [[x.rule for x in each.events] for each in steps] == [
        ["remark"],
        ["remark"],
        ["double"],
        ["remark"],
    ]


def test_the_garbage_collector_is_left_as_it_was():
    before = gc.isenabled(), gc.get_threshold()
    run()
    assert (gc.isenabled(), gc.get_threshold()) == before


def test_a_fixed_point_ends_with_a_round_that_changes_nothing():
    rounds = [
        each.changed for each in run().steps if each.path == ("simplification",) and each.name == "algsimp"
    ]
    assert rounds == [True, False]


def test_a_fixed_point_stops_at_its_limit():
    seesaw = Pipeline("seesaw", Pass.of(double), Pass.of(undouble), rounds=3)
    assert len(run_passes(module_of(PROGRAM), seesaw)) == 6


@pytest.mark.parametrize("name", ["algsimp", "constant_folding", "simplification", "preparation"])
def test_a_disabled_pass_or_pipeline_runs_only_what_is_required(name):
    steps, failure = run(disable_hlo_passes=(name,))
    required = {each.name for each in PIPELINE.walk() if isinstance(each, Pass) and each.required}
    assert failure is None
    assert {each.name for each in steps if name.replace("_", "-") in (*each.path, each.name)} <= required


def test_a_misspelt_pass_gets_the_nearest_name():
    with pytest.raises(InvalidInputError, match=r"no pass 'algsim'\. Did you mean 'algsimp'"):
        run(disable_hlo_passes=("algsim",))


def test_a_required_pass_cannot_be_disabled():
    with pytest.raises(InvalidInputError, match="'call-inliner' cannot be disabled"):
        run(disable_hlo_passes=("call-inliner",))


def test_resuming_takes_over_earlier_steps_until_they_differ():
    module = module_of(PROGRAM)
    earlier = run(module=module).steps
    assert run(module=module, resume=earlier[:20]).steps[:20] == earlier[:20]
    steps = run(module=module, resume=earlier, disable_hlo_passes=("algsimp",)).steps
    cut = [each.name for each in earlier].index("algsimp")
    assert steps[:cut] == earlier[:cut]
    assert not set(steps[cut:]) & set(earlier)


def test_a_scheduled_module_gets_only_the_required_passes():
    scheduled = module_of(f"HloModule m, is_scheduled=true\nENTRY e {{\n{PROGRAM}\n}}")
    names = {each.name for each in run(module=scheduled).steps}
    assert {"layout-erasure", "fusion-wrapper", "buffer-assignment"} <= names
    assert not {"algsimp", "cse", "priority-fusion"} & names


def test_a_users_rule_is_a_step_like_any_other():
    steps = run(PIPELINE.insert(double)).steps
    (own,) = (each for each in steps if each.name == "double")
    assert own.help.endswith("cheaper than two.")
    assert [(each.rule, str(each.reason)) for each in own.events] == [("double", "x + x -> 2 * x")]
    assert steps[steps.index(own) + 1].path == ("layout",)


def test_a_pass_that_raises_leaves_the_steps_before_it():
    def careless(editor, context):
        raise KeyError("oops")

    steps, failure = run(PIPELINE.insert(careless, before="cse"))
    assert isinstance(failure, InternalError)
    assert isinstance(failure.__cause__, KeyError)
    assert "'careless' raised KeyError" in str(failure)
    assert steps[-1].name == "simplify-while-loops"


def test_a_pass_that_breaks_the_module_is_named():
    def breaks(editor, context):
        root = editor.root(editor.module.entry_name)
        editor.rewrite(root, ops.Convert(root.array.element_type), editor.operands(root))

    assert "'breaks' broke the module" in str(run(PIPELINE.insert(breaks)).failure)


def test_rules_that_undo_each_other_are_named():
    with pytest.raises(InternalError, match=r"still fire: (double, undouble|undouble, double)"):
        check_pass(lambda editor, context: apply_rules(editor, context, [double, undouble]), PROGRAM)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.reshape([2, 2]), r"a f32\[4\], with a f32\[2,2\]"),
        (lambda x: 0, "must return a value or None, not 0"),
        (lambda root: -root, "depend on itself"),
    ],
)
def test_a_wrong_rule_is_told_what_it_did(function, message):
    with pytest.raises(InternalError, match=message):
        check_pass(rule("add(x, x)")(function), PROGRAM)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("add(x, ", "expected a name, found 'the end'"),
        ("x", "one op with its operands"),
        ("add(x, 0) + 1", "one op with its operands"),
        ("add(y, 0)", "takes 'x', which 'add\\(y, 0\\)' does not name"),
        ("log(exp(x))", "no op 'exp'. Did you mean 'exponential'"),
    ],
)
def test_a_wrong_pattern_is_refused_at_once(pattern, message):
    with pytest.raises(InvalidInputError, match=message):
        rule(pattern)(lambda x: x)


@pytest.mark.parametrize(
    "pattern", ["add(x)", "negate(sine(x, y))", "transpose(x, y, *rest)", "add(root, x)"]
)
def test_a_pattern_that_cannot_match_is_warned_of(pattern):
    with pytest.warns(UserWarning, match="can never match"):
        rule(pattern)


@pytest.mark.parametrize("type", ["f32", "bf16", "f64"])
@pytest.mark.parametrize(
    ("pattern", "fires"),
    [("multiply(x, 0.1)", True), ("multiply(%x, constant(.1))", True), ("multiply(x, 0.11)", False)],
)
def test_a_fraction_in_a_pattern_means_what_it_does_in_hlo(type, pattern, fires):
    module = xlab.parse(f"x = {type}[] parameter(0)\ny = multiply(x, {type}[] constant(0.1))")
    step = run_pass(Pass.of(rule(pattern)(lambda x: x / 10)), module, context())
    assert step.changed == fires


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.apply("exp"), "not 'exp'. Did you mean 'exponential'"),
        (lambda x: x.apply("add"), "add: takes 2 operands, got 1"),
        (lambda x: x.convert("s32") * 0.5, r"s32\[4\] cannot hold 0.5"),
        (lambda x: x * np.ones(4), "expected a value or one number"),
        (lambda x: np.exp(x), r"line \d+: \(lambda x: np.exp.*\n.*are not arrays"),
    ],
)
def test_a_slip_inside_a_rule_is_explained(function, message):
    assert re.search(message, str(run(PIPELINE.insert(rule("add(x, x)")(function))).failure))


def test_values_take_pythons_and_numpys_spellings():
    spelled = rule("add(x, x)")(lambda x: (abs(x) ** 2).convert(np.float64).convert("f32"))
    step = run_pass(Pass.of(spelled), xlab.parse("x = f32[] parameter(0)\ny = add(x, x)"), context())
    assert opcodes(step.after) == ["parameter", "abs", "constant", "power", "convert", "convert"]
    assert xlab.evaluate(step.after, -3.0) == 9


def test_a_function_without_its_decorator_is_refused_at_once():
    with pytest.raises(InvalidInputError, match=r"takes \(x\)\. To make a rule"):
        PIPELINE.insert(double.function)


def test_only_decisions_are_kept_of_what_a_pass_returns():
    assert run_pass(Pass.of(lambda editor, context: (1, 2)), module_of(PROGRAM), context()).decisions == ()


@pytest.mark.parametrize("before", ["layout", "fusion"])
def test_a_reduction_of_the_users_counts_its_initial_value_once(before):
    sum_from_five = rule("reshape(slice(x))")(lambda x: x.reduce("add", 5, [1]))
    module = xlab.parse("x = f32[4,800] parameter(0)\ny = f32[4] reshape(slice(x), slice={[0:4], [0:1]})")
    compilation = xlab.compile(module, passes=[sum_from_five], before=before)
    assert compilation.run(np.ones((4, 800), np.float32), on="simulator").tolist() == [805] * 4


def test_a_rewritten_instruction_keeps_its_id_and_source():
    step = check_pass(double, hlo('x: f32[4]; y = f32[4] add(x, x), metadata={op_name="f/add"}'))
    assert step.after.entry.root_id == step.before.entry.root_id
    assert opcodes(step.after)[-1] == "multiply"
    assert [each.metadata.op_name for each in step.after.entry][1:] == ["f/add"] * 3
