import jax
import numpy as np
import pytest

import xlab
from tests.emitters.check import PLACES
from tests.passes.check import hlo, module_of


def two_readers(terms, reducer="sum"):
    """A reduction that is forced into two kernels, which a barrier keeps apart."""
    text = f"""x: f32[64,{terms}]; z: f32[] 0; s = f32[64] reduce(x, z), dimensions={{1}}, to_apply={reducer};
        first = f32[64] negate(s); stored = f32[64] opt-barrier(first); second = f32[64] add(s, stored)"""
    options = xlab.Options(fuse=[("s", "first"), ("s", "second")])
    compilation = xlab.compile(module_of(hlo(text)), options)
    return compilation, [
        each for each in compilation.steps[-1].after.instructions() if each.opcode == "reduce"
    ]


def test_a_long_sum_is_computed_once():
    with pytest.warns(UserWarning, match="in their own order"):
        _, reduces = two_readers(500)
    assert len(reduces) == 1


def test_a_maximum_may_be_computed_twice():
    assert [each.marks.rounding for each in two_readers(500, "largest")[1]] == [None, None]


def test_the_copies_of_a_short_sum_add_in_one_order():
    compilation, reduces = two_readers(32)
    assert [each.marks.rounding for each in reduces] == ["ordered", "ordered"]
    assert {each.emitter for each in compilation.kernels} == {"loop"}
    x = np.random.default_rng(0).standard_normal((64, 32), "f")
    assert not any(compilation.run(x, on=place).any() for place in PLACES)


def test_no_kernel_owes_its_shape_to_a_sum_that_is_copied():
    """A row kernel can write `s` beside the wider `wide` only while its threads share the sum."""
    text = """x: f32[64,8]; z: f32[] 0; s = f32[64] reduce(x, z), dimensions={1}, to_apply=sum;
        first = f32[64] negate(s); b = f32[64,8] broadcast(first), dimensions={0}; wide = f32[64,8] add(x, b);
        stored = f32[64] opt-barrier(first); second = f32[64] add(s, stored);
        both = (f32[64,8], f32[64]) tuple(wide, second)"""
    with pytest.warns(UserWarning, match="cannot do so in order"):
        compilation = xlab.compile(module_of(hlo(text)), xlab.Options(fuse=[("first", "b"), ("s", "second")]))
    assert not compilation.run(np.ones((64, 8), "f"), on="simulator")[1].any()


def test_a_product_that_two_kernels_read_in_turn_is_not_copied_into_the_second():
    def centred(x, w):
        y = x @ w
        return y - y.mean(axis=0)

    compilation = xlab.explore(centred, *[jax.ShapeDtypeStruct((4096, 4096), "float32")] * 2)
    refused = [x for x in compilation.decisions if x.refusal and x.producer.startswith("dot_general")]
    assert [x.refusal.rule for x in refused if x.consumers[0].startswith("sub")] == ["two_sums"]
