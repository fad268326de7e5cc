"""Every small program, through the whole compiler and on to the simulator."""

import pytest

import xlab
from tests.corpus import CASES, case


@pytest.mark.parametrize("each", CASES, ids=str)
def test_the_simulator_gives_xlas_results(each):
    each.check(xlab.compile(each.module()).run(*each.inputs(), on="simulator"))


@pytest.mark.parametrize("target", ["t4", "a100"])
@pytest.mark.parametrize("name", ["layernorm_grad", "mlp", "softmax_vocab"])
def test_older_cards_kernels_give_them_too(name, target):
    # These cards have less shared memory, and other instructions for matrix products or none.
    each = case(name)
    each.check(xlab.compile(each.module(), xlab.Options(target=target)).run(*each.inputs(), on="simulator"))
