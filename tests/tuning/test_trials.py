"""Timing and checking candidates, and calibration. Only the comparison of outputs runs without a GPU."""

import math

import ml_dtypes
import numpy as np
import pytest

import xlab
from tests.corpus import case
from tests.emitters.check import as_one_fusion, parse
from xlab.cost.targets import find_target
from xlab.hlo.shapes import Shape
from xlab.hlo.types import type_of
from xlab.passes.context import Context
from xlab.runtime.card import default_target, why_no_gpu
from xlab.tuning.trials import difference, measure_for


@pytest.mark.parametrize(
    ("got", "wanted", "dtype", "expected"),
    [
        ([0, math.nan, math.inf], [0, math.nan, math.inf], np.float32, 0),
        ([1, 4, 1], [1, 1, 1], np.float32, 1.5),
        ([1, 4, 1], [1, 1, 1], ml_dtypes.bfloat16, 1.5),
        ([1, math.nan, 1], [1, 1, 1], np.float32, math.inf),
        ([1, 1, 1], [1, math.nan, 1], np.float32, math.inf),
        ([1, 1, 1], [1, math.inf, 1], np.float32, math.inf),
        ([1, 2, 2**30], [1, 2, 2**30], np.int32, 0),
        ([1, 2, 2**30], [1, 2, 2**30 + 1], np.int32, math.inf),
        ([True, False, True], [True, True, True], np.bool_, math.inf),
    ],
)
def test_the_difference_of_two_outputs(got, wanted, dtype, expected):
    shape, arrays = Shape(type_of(np.dtype(dtype)), (3,)), (np.array(each, dtype) for each in (got, wanted))
    assert difference(*arrays, shape, default_target()) == pytest.approx(expected)


@pytest.mark.skipif(not why_no_gpu(), reason="there is a GPU")
def test_calibration_says_that_it_needs_a_gpu(tmp_path):
    with pytest.raises(xlab.DeviceError, match="calibration needs a GPU"):
        xlab.calibrate(tmp_path / "card.json")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["layernorm_grad", "cache_update_clamps", "embedding_grad", "argmax"])
def test_a_tuned_program_gives_xlas_results(name):
    tuned = xlab.compile(case(name).module(), xlab.Options(autotune_level=4))
    case(name).check(tuned.run(*case(name).inputs(), on="gpu"), tf32=True)
    rows = tuned.rows("autotuning")
    assert rows and all(each["measured_us"] > 0 and each["problem"] is None for each in rows)


@pytest.mark.gpu
def test_a_candidate_with_other_outputs_is_rejected():
    text, target = "x = f32[5000] parameter(0)\n ROOT y = f32[5000] {}(x)", default_target()
    candidates = [as_one_fusion(parse(text.format(each))) for each in ("negate", "abs", "negate")]
    _, timings = measure_for(target)(candidates, Context(xlab.Options(), target))
    assert [each.problem is None for each in timings] == [True, False, True]


@pytest.mark.gpu
def test_calibration_writes_a_calibrated_description_of_this_card(tmp_path):
    xlab.calibrate(tmp_path / "card.json")
    target = find_target(str(tmp_path / "card.json"))
    assert target.calibrated and target.device == default_target().device
