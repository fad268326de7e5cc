"""The script that measures the model's constants, with the model itself standing in for the clock."""

import math
from functools import cache
from pathlib import Path

import pytest

from xlab.cost import model, operations
from xlab.cost.targets import TARGETS
from xlab.tuning.constants import Measurement, Microbenchmark, fit_all, restoring
from xlab.tuning.probes import FITS, Constant, Fit

H100 = TARGETS["h100"]


@cache
def compiled(probe):
    return Microbenchmark(probe, H100)


def as_predicted(microbenchmark):
    return Measurement(microbenchmark.kernel.plan.predicted_us, microbenchmark.kernel.plan.registers)


@pytest.mark.parametrize("fit", FITS, ids=lambda fit: str(fit.constants[0]))
def test_each_constant_moves_the_prediction_for_its_probes(fit):
    microbenchmarks = list(map(compiled, fit.probes))
    for constant in fit.constants:
        assert "tuning/constants.py" in Path(constant.module.__file__).read_text()
        with restoring([constant]):
            constant.set(constant.get() * 4)
            errors = (each.error(fit.quantity, as_predicted(each)) for each in microbenchmarks)
            assert any(abs(each) > 0.01 for each in errors), constant


def test_planted_values_are_found_and_the_source_values_put_back():
    planted = {
        Constant(operations, "_FLOAT_SLOTS", "log"): 31,
        Constant(model, "_LIBRARY_LATENCIES"): 3,
        Constant(model, "_SPLIT_K_LATENCIES"): 9,
    }
    fits = [fit for fit in FITS if fit.constants[0] in planted]
    together = Fit(list(planted)[1:], [*fits[1].probes[:2], *fits[2].probes])
    before = [each.get() for each in planted]

    def clock(microbenchmarks):
        with restoring(list(planted)):
            for constant, value in planted.items():
                constant.set(value)
            unit = Measurement(1, None)
            return {x: Measurement(math.exp(x.error("predicted_us", unit)), None) for x in microbenchmarks}

    results = list(fit_all([fits[0], together], H100, clock))
    assert {each.constant: each.measured for each in results} == pytest.approx(planted, rel=0.1)
    assert all(each.error_after < 0.02 < each.error_before for each in results)
    assert [each.get() for each in planted] == before
