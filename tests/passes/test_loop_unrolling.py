import pytest

import xlab
from tests.passes.check import arguments_for, assert_identical, module_of
from tests.passes.control_flow import loop

SWEEP = "flipped = s32[64] reverse(a), dimensions={0}\n c = s32[64] subtract(flipped, b)"


def copies_in_the_loop(trips, **options):
    module = module_of(loop(["s32[64]"] * 2, SWEEP, "c, b", trips))
    compiled, arguments = xlab.compile(module, xlab.Options(**options)), arguments_for(module)
    assert_identical(compiled.run(*arguments, on="simulator"), xlab.evaluate(module, *arguments))
    assert_identical(xlab.evaluate(compiled.steps[-1].after, *arguments), xlab.evaluate(module, *arguments))
    return sum(each.emitter == "memcpy" and each.computation != "main" for each in compiled.kernels)


@pytest.mark.parametrize("trips", [6, 7])
def test_a_counted_loop_copies_no_carry(trips):
    assert copies_in_the_loop(trips, disable_hlo_passes="loop-double-buffering") == 2
    assert copies_in_the_loop(trips) == 0


def test_a_short_loop_is_left_alone():
    assert copies_in_the_loop(3) == 2


@pytest.mark.parametrize("trips", [4, 6, 7])
def test_a_callers_array_is_read_where_it_lies(trips):
    module = module_of(loop(["s32[64]"] * 2, SWEEP, "c, b", trips, initial="pa, ownb"))
    compiled, arguments = xlab.compile(module), arguments_for(module)
    assert_identical(compiled.run(*arguments, on="simulator"), xlab.evaluate(module, *arguments))
    assert "memcpy" not in [each.emitter for each in compiled.kernels]
