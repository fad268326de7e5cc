import itertools

import numpy as np
import pytest

import xlab
from tests.corpus import assert_close, case
from xlab import Options

PLACES = ["simulator", pytest.param("gpu", marks=pytest.mark.gpu)]
TRANSPOSE = "ENTRY e {\n x = f32[64,64] parameter(0)\n ROOT t = f32[64,64] transpose(x), dimensions={1,0}\n}"
MIXED = """ENTRY e {
  x = f32[2,3,4] parameter(0)
  n = f32[2,3,4] negate(x)
  ROOT t = tuple(n, x, n)
}"""


def test_a_layout_can_make_a_transpose_free():
    x = np.arange(64 * 64, dtype="float32").reshape(64, 64)
    assert [each.emitter for each in xlab.compile(xlab.parse(TRANSPOSE)).kernels] != ["memcpy"]
    for options in (Options(argument_layouts=[(0, 1)]), Options(result_layouts=[(0, 1)])):
        c = xlab.compile(xlab.parse(TRANSPOSE), options)
        assert [each.emitter for each in c.kernels] == ["memcpy"]
        assert "f32[64,64]{0,1}" in c.ir("optimized_hlo")
        assert_close(c.run(x), x.T)


@pytest.mark.parametrize("on", PLACES)
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_values_stay_and_results_lie_as_asked(order, on):
    x = np.arange(24, dtype="float32").reshape(2, 3, 4)
    options = Options(argument_layouts=[order], result_layouts=[order[::-1], order, None])
    c = xlab.compile(xlab.parse(MIXED), options)
    results = c.run(x, on=on)
    assert_close(results, (-x, x, -x))
    assert [tuple(np.argsort(each.strides)) for each in results] == [order[::-1], order, (2, 1, 0)]
    assert c.bisect(x, on=on) is None


@pytest.mark.parametrize("name", ["mlp", "lstm", "layernorm_grad", "cache_update_clamps", "jacobi"])
def test_programs_run_with_everything_column_major(name):
    each = case(name)
    arguments, results = ([tuple(range(x.ndim)) for x in xs] for xs in (each.inputs(), each.outputs()))
    c = xlab.compile(each.module(), Options(argument_layouts=arguments, result_layouts=results))
    each.check(c.run(*each.inputs()), tf32=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"argument_layouts": [(0, 1)]}, "each axis of the array once"),
        ({"result_layouts": [None]}, "one entry for each"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused(options, message):
    with pytest.raises(xlab.InvalidInputError, match=message):
        xlab.compile(xlab.parse(MIXED), Options(**options))
