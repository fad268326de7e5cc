"""Bad text gets an error that says where and what was expected, and large text a quick refusal."""

import contextlib
import random
import re

import numpy as np
import pytest

import xlab
from tests.corpus import case
from tests.hlo.spellings import ADD, BODIES, X
from tests.random_modules import random_module
from xlab.hlo import limits


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ("y = f33[4] negate(x)", 5, "expected an element type such as f32, bf16, s32 or pred, found 'f33'"),
        ("y = f32[4,-1] negate(x)", 5, "expected a size that is a whole number, found '-1'"),
        ("y = f32[4]{1} negate(x)", 5, "expected a layout that lists each of 1 axes once"),
        ("y f32[4] negate(x)", 3, "expected '=' after the instruction's name, found 'f32'"),
        ("y = f32[4] exp(x)", 12, "expected an opcode, found 'exp'. Did you mean 'exponential'?"),
        ("y = f32[4] negate(z)", 19, "expected the name of an instruction defined above, found 'z'"),
        ("y = f32[4] add(x x)", 18, "expected ',' or ')' after an operand, found 'x'"),
        ("y = f32[4] negate(f32[5] x)", 26, "expected 'x' to be f32[5] as stated here, but it is f32[4]"),
        ("x = f32[4] negate(x)", 1, "expected a new name, but 'x' is already defined"),
        ("y = f32[4] reverse(x)", 12, "expected the attribute dimensions on reverse"),
        ("y = f32[4] reverse(x), dimensions=0", 35, "expected whole numbers in braces, such as {0,1}"),
        ("y = f32[4] negate(x), speed=9", 29, "expected an attribute of negate"),
        ("y = f32[4] call(x), to_apply=f", 30, "expected the name of a computation defined above, found 'f'"),
        ("y = f32[3] constant({1, 2})", 21, "expected 3 values in braces nested as its sizes are"),
        ("y = s8[] constant(300)", 19, "expected a value of s8 from -128 to 127, found 300"),
        ("y = f32[] constant(one)", 20, "expected a number, found 'one'"),
        ('y = f32[4] negate(x), metadata={op_name="a}', 41, "expected a '\"' to close this string"),
        ("y = f32[5] negate(x)", 12, "negate 'y': expected the result f32[4], but it is declared as f32[5]"),
    ],
)
def test_errors_say_where_and_what(line, column, message):
    with pytest.raises(xlab.InvalidInputError) as caught:
        xlab.parse(f"ENTRY e {{ /* a\ncomment */ x = f32[4] parameter(0)\n{line}\n}}")
    assert str(caught.value).startswith(f"line 3, column {column}: {message}")
    assert (caught.value.line, caught.value.column) == (3, column)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("y = f32[4] mul(x, x)", "Did you mean 'multiply'?"),
        ("y = f32[4] where(x, x, x)", "Did you mean 'select'?"),
        ("y = f32[] sum(x)", "Every reduction is reduce(x, initial)"),
        ("y = pred[4] greater(x, x)", "Every comparison is compare(x, y)"),
        ("y = float32[4] negate(x)", "HLO calls it f32"),
        ("y = i32[4] convert(x)", "HLO calls it s32"),
        ("y = f32(4) negate(x)", "Sizes go in square brackets"),
        ("y = x + x", "a name, a shape and one op"),
        ("y = f32[4] add(x, 1.0)", "A number needs an instruction of its own"),
        ("y = f32[4] add(x, f32[] constant(1))", "only where a broadcast says so"),
        ("y = f32[4] constant(1)", "broadcast a scalar constant"),
        ("y = f32[4] reverse(x, dimensions={0})", "Attributes follow the parenthesis"),
        ("y = f32[4] reverse(x) dimensions={0}", "as in reverse(...), dimensions={0}"),
        ("y = f32[] dot(x, x)", "expected the attribute lhs_contracting_dims on dot"),
        ("y = f32[4] negate(x)  # why not", "A comment starts with //"),
        ("return x", "ROOT y = ..."),
    ],
)
def test_slips_from_numpy_get_advice(line, advice):
    with pytest.raises(xlab.InvalidInputError, match=re.escape(advice)):
        xlab.parse(f"x = f32[4] parameter(0)\n{line}")


def test_the_advice_for_a_missing_reducer_mends_the_text():
    body = "x = f32[4] parameter(0)\ny = f32[] reduce(x, f32[] constant(0)), dimensions={0}, to_apply=add"
    with pytest.raises(xlab.InvalidInputError, match="Write it before ENTRY") as caught:
        xlab.parse(body)
    reducer = str(caught.value).splitlines()[1]
    assert xlab.evaluate(xlab.parse(f"{reducer}\nENTRY e {{ {body} }}"), np.ones(4, np.float32)) == 4


def test_a_path_is_not_taken_for_text():
    with pytest.raises(xlab.InvalidInputError, match=r"looks like a path\. Use xlab\.load"):
        xlab.parse("dumps/softmax.hlo")


def test_a_shuffle_is_opaque():
    line = "y = f32[4] shuffle(x), dimensions={0}, mode=rotate, shifts={1}"
    module = xlab.parse(f"x = f32[4] parameter(0)\n{line}")
    assert line.partition("), ")[2] in str(module)
    assert xlab.cost_analysis(module)["flops"] == 0
    with pytest.raises(xlab.UnsupportedError, match="does not run it"):
        xlab.evaluate(module, np.ones(4, np.float32))


@pytest.mark.parametrize("text", ["", "// nothing", "HloModule m", "ENTRY e { x = f32[] parameter(0)"])
def test_text_that_ends_too_soon(text):
    with pytest.raises(xlab.InvalidInputError, match=r"line 1, column \d+: expected .* the end of the text"):
        xlab.parse(text)


@pytest.mark.parametrize("header", ["HloModule m\n", "// -----\n"])
def test_several_modules_are_told_apart(header):
    text = "".join(f"{header}ENTRY e {{ c = s32[] constant({n}) }}\n" for n in (5, 6, 7))
    with pytest.raises(xlab.InvalidInputError, match=r"3 modules.*index=0 to 2"):
        xlab.parse(text)
    assert xlab.evaluate(xlab.parse(text, index=1)) == 6
    with pytest.raises(xlab.InvalidInputError, match="index must be from 0 to 2"):
        xlab.parse(text, index=3)


def test_a_chain_of_twenty_thousand_ops():
    lines = (f"v{i + 1} = s32[] add(v{i}, v0)" for i in range(20_000))
    module = xlab.parse(str(xlab.parse("v0 = s32[] parameter(0)\n" + "\n".join(lines))))
    assert xlab.evaluate(module, np.int32(1)) == 20_001
    assert xlab.cost_analysis(module)["flops"] == 20_000


def nested_calls(depth):
    calls = (
        f"c{i + 1} {{ p = s32[] parameter(0) r = s32[] call(p), to_apply=c{i} }}" for i in range(depth - 1)
    )
    return "c0 { p = s32[] parameter(0) }\n" + "\n".join(calls)


def test_nesting_up_to_the_limit_works():
    module = xlab.parse(nested_calls(limits.NESTING))
    assert xlab.evaluate(module, 3) == 3
    assert xlab.cost_analysis(module)["flops"] == 0
    shape = "(" * limits.NESTING + "s32[]" + ")" * limits.NESTING
    assert shape in str(xlab.parse(f"x = {shape} parameter(0)\n y = {shape} copy(x)"))


@pytest.mark.parametrize(
    "text",
    [
        nested_calls(5000),
        "x = " + "(" * 5000 + "f32[]" + ")" * 5000 + " parameter(0)",
        "x = " + "negate(" * 5000 + "y" + ")" * 5000,
        "x = f32[" + ",".join("1" * 99) + "] parameter(0)",
        "x = f32[9999999999,9999999999] parameter(0)",
        "t0 = f32[] parameter(0)\n" + "\n".join(f"t{i + 1} = tuple(t{i}, t{i})" for i in range(60)),
        "x = f32[] parameter(0)\n" * (limits.INSTRUCTIONS + 1),
    ],
    ids=["calls", "tuples", "operands", "rank", "elements", "doubling", "instructions"],
)
def test_past_a_limit_is_refused(text):
    with pytest.raises(xlab.UnsupportedError, match="past xlab's limit"):
        xlab.parse(text)


def mutate(rng, text):
    tokens = re.findall(r"\w+|\s+|.", text)
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(tokens))
        if rng.random() < 0.5:  # A token of the same sort gets past the syntax, to the shape rules.
            kin = [x for x in tokens if x.isdigit() == tokens[at].isdigit() and x.isalnum()]
            tokens[at] = rng.choice(kin) if tokens[at].isalnum() else tokens[at]
        else:
            tokens[at] = rng.choice(
                ["", "", "-1", "0", "9" * 30, "()", "{}", '"', "é", "#0", rng.choice(tokens)]
            )
    return "".join(tokens)[: rng.randrange(len(text)) if rng.random() < 0.05 else None]


def test_mutated_text_raises_only_our_errors(seeds=range(1), count=1500):
    texts = [f"{ADD}ENTRY e {{\n{X}{body}\n}}" for body in BODIES] + [case("lstm").path().read_text()]
    texts += [str(random_module(seed, 2)) for seed in range(80)]
    for rng in map(random.Random, seeds):
        survivors = 0
        for _ in range(count):
            with contextlib.suppress(xlab.Error):
                module = xlab.parse(mutate(rng, rng.choice(texts)))
                xlab.cost_analysis(module)
                survivors += bool(str(module))
        assert 0 < survivors < count
