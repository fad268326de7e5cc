"""Whatever the shardings, a partitioned program gives what the whole one does."""

import numpy as np
import pytest

import xlab
from tests.passes.sharding.random_programs import Generator
from xlab.cost.targets import DEFAULT_TARGET
from xlab.hlo.sharding.partitioning import partitioning_of
from xlab.passes.context import Context
from xlab.passes.driver import run_pipeline
from xlab.passes.pipeline import SPMD


def check_partitioned(seed):
    module = (generator := Generator(seed)).module()
    steps, failure = run_pipeline(SPMD, module, Context(xlab.Options(), DEFAULT_TARGET))
    if failure:
        raise failure
    assert partitioning_of(steps[-1].after).devices == generator.devices
    found, expected = (xlab.evaluate(each, *generator.arguments) for each in (steps[-1].after, module))
    np.testing.assert_array_equal(found, expected, f"seed {seed}", strict=True)


def check_compiled(seed, on="simulator", **options):
    module = (generator := Generator(seed)).module()
    found = xlab.compile(module, xlab.Options(**options)).run(*generator.arguments, on=on)
    np.testing.assert_array_equal(found, xlab.evaluate(module, *generator.arguments), strict=True)


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_on_the_interpreter(first):
    for seed in range(first, first + 50):
        check_partitioned(seed)


@pytest.mark.parametrize("seed", range(1000, 1005))
def test_on_the_simulator(seed):
    check_compiled(seed)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(3000, 3030))
def test_on_a_gpu(seed):
    check_compiled(seed, "gpu", strict_math=True)  # Sums outgrow what TF32 holds exactly.
