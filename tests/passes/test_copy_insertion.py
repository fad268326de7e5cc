"""Each case counts the copies, then runs in real memory, where a missing one changes the result."""

import numpy as np
import pytest

import xlab
from tests.passes.check import arguments_for, assert_identical, module_of
from tests.passes.control_flow import AS_WRITTEN, loop, random_program

UPDATE = """
    u = f32[2] parameter(1)
    i = s32[] parameter(2)
"""


def copies(text, disable_hlo_passes=(), **options):
    module = module_of(text)
    disabled = [*AS_WRITTEN, *disable_hlo_passes]
    compiled = xlab.compile(module, xlab.Options(disable_hlo_passes=disabled, **options))
    arguments = arguments_for(module)
    assert_identical(compiled.run(*arguments, on="simulator"), xlab.evaluate(module, *arguments))
    (step,) = (each for each in compiled.steps if each.name == "copy-insertion")
    made = {each.id: each for each in step.after.instructions()}
    assert sum(each.emitter == "memcpy" for each in compiled.kernels) == len(step.events)
    return sorted((event.rule, str(made[event.new[0]].shape)) for event in step.events)


def array_copies(text):
    """Leaves out the counter's."""
    return [rule for rule, shape in copies(text) if shape != "s32[]"]


def test_results_that_are_arguments_constants_or_repeats_are_copied():
    text = """
        x = f32[4] parameter(0)
        k = f32[2] constant({1, 2})
        y = f32[4] negate(x)
        inner = (f32[4], f32[2]) tuple(y, k)
        ROOT t = (f32[4], (f32[4], f32[2]), f32[4]) tuple(x, inner, y)
    """
    assert copies(text) == [
        ("returns_borrowed", "f32[2]"),
        ("returns_borrowed", "f32[4]"),
        ("returns_twice", "f32[4]"),
    ]


def test_a_tuple_argument_can_be_returned_whole():
    assert len(copies("ROOT x = (f32[3], (s32[], f32[0])) parameter(0)")) == 2


def test_empty_arrays_need_no_copy():
    assert copies("x = f32[0,3] parameter(0)\n ROOT t = (f32[0,3], f32[0,3]) tuple(x, x)") == []


def test_an_argument_is_updated_in_place_only_if_it_is_donated():
    text = f"x = f32[64] parameter(0) {UPDATE} ROOT y = f32[64] dynamic-update-slice(x, u, i)"
    assert copies(text) == [("overwrites_borrowed", "f32[64]")]
    assert copies(text, donate_argnums=[0]) == []
    assert (
        copies(f"HloModule m, input_output_alias={{ {{}}: (0, {{}}, may-alias) }}\n ENTRY e {{ {text} }}")
        == []
    )


def test_donation_leaves_a_numpy_argument_alone():
    module = module_of(f"x = f32[64] parameter(0) {UPDATE} ROOT y = f32[64] dynamic-update-slice(x, u, i)")
    x = np.zeros(64, np.float32)
    result = xlab.compile(module, xlab.Options(donate_argnums=0)).run(
        x, np.ones(2, np.float32), 5, on="simulator"
    )
    assert result.sum() == 2 and not x.any()


def test_an_array_that_is_also_returned_is_not_overwritten():
    text = f"""
        x = f32[64] parameter(0) {UPDATE}
        a = f32[64] negate(x)
        b = f32[64] dynamic-update-slice(a, u, i)
        ROOT t = (f32[64], f32[64]) tuple(a, b)
    """
    assert copies(text, disable_hlo_passes=["priority-fusion"]) == [("overwrites_live", "f32[64]")]


def test_a_large_carry_whose_element_is_read_then_overwritten_is_not_copied():
    body = """
        old = f32[1] dynamic-slice(a, n), dynamic_slice_sizes={1}
        new = f32[1] add(old, old)
        updated = f32[2097152] dynamic-update-slice(a, new, n)
    """
    assert array_copies(loop(["f32[2097152]"], body, "updated")) == []


def test_a_reader_written_after_the_update_is_scheduled_before_it():
    body = """
        updated = f32[2097152] dynamic-update-slice(a, b, n)
        old = f32[1] dynamic-slice(a, next), dynamic_slice_sizes={1}
    """
    assert "f32[2097152]" not in [
        shape for _, shape in copies(loop(["f32[2097152]", "f32[1]"], body, "updated, old"))
    ]


def test_a_carry_that_never_changes_is_read_where_it_lies():
    text = loop(["f32[8]", "f32[9]"], "c = f32[9] negate(b)", "a, c", initial="pa, ownb")
    assert [each for each in copies(text) if each[1] == "f32[8]"] == [("returns_borrowed", "f32[8]")]


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ("b, a, c", ["carries_over", "carries_over", "exchanges_carries"]),
        ("b, c, a", ["carries_over"] * 3 + ["exchanges_carries"]),
        ("b, c, c", ["carries_over"] * 2),
        ("a, a, b", ["carries_over"] * 2),
    ],
)
def test_carries_that_move_are_copied_in_an_order_that_loses_none(results, expected):
    assert array_copies(loop(["f32[8]"] * 3, "", results)) == expected


def test_one_array_can_start_two_carries():
    body = "c = f32[8] negate(a)\n d = f32[8] add(b, c)"
    assert "overwrites_live" in array_copies(loop(["f32[8]"] * 2, body, "c, d", initial="owna, owna"))


@pytest.mark.parametrize("seed", range(12))
def test_random_control_flow_and_updates_keep_their_results(seed):
    copies(random_program(seed), donate_argnums=[0] * (seed % 2))
