"""Complex arithmetic in f32 kernels against NumPy's in f64, far from 1 and on the branch cuts."""

import itertools

import jax
import numpy as np
import pytest

import xlab
from tests.emitters.check import PLACES
from xlab.hlo.ops import ELEMENTWISE
from xlab.passes.prepare.complex_math import FUNCTIONS
from xlab.runtime.bisection import difference


def grid(*sizes):
    parts = [sign * each for each in sizes for sign in (1.0, -1.0)]
    return np.array([complex(*each) for each in itertools.product(parts, parts)], "F")


MODERATE, EXTREME = grid(0, 1e-6, 0.3, 1.25, 7), grid(0, 1e-25, 0.3, 88.9, 1e25)
#: Those that have no excuse for overflowing or cancelling on the way.
ROBUST = ("abs", "sign", "sqrt", "rsqrt", "log", "log-plus-one", "exponential", "tanh", "tan", "asin", "acos")


def check(opcode, *operands):
    size, names = len(operands[0]), "abc"[: len(operands)]
    lines = [f"{name} = c64[{size}] parameter({number})" for number, name in enumerate(names)]
    compilation = xlab.compile(xlab.parse("\n".join([*lines, f"r = {opcode}({', '.join(names)})"])))
    with np.errstate(all="ignore"):
        exact = ELEMENTWISE[opcode].reference(*(each.astype("D") for each in operands))
        is_finite = np.isfinite(exact.astype("F"))
    for on in PLACES:
        found = compilation.run(*operands, on=on)
        # The real exponential, which is the hardware's, is off by 5e-6 near its overflow.
        np.testing.assert_allclose(found[is_finite], exact[is_finite], rtol=8e-6, atol=1e-37)


@pytest.mark.parametrize("opcode", ["abs", *(each for each in FUNCTIONS if ELEMENTWISE[each].arity == 1)])
def test_functions(opcode):
    check(opcode, np.concatenate([MODERATE, EXTREME]) if opcode in ROBUST else MODERATE)


@pytest.mark.parametrize("opcode", ["multiply", "divide", "maximum", "minimum", "power"])
def test_functions_of_two(opcode):
    z = EXTREME if opcode == "divide" else grid(0, 0.3, 1.25)
    check(opcode, np.repeat(z, len(z)), np.tile(z, len(z)))


def test_a_chain_is_one_kernel():
    module = xlab.parse("z = c64[64] parameter(0)\ne = exponential(z)\np = multiply(e, z)\nq = divide(p, e)")
    assert len(xlab.compile(module).kernels) == 1


@pytest.mark.parametrize("reverse", [False, True])
def test_a_cumulative_product_is_a_scan(reverse):
    z = np.exp(1j * np.arange(600).reshape(2, 300)).astype("F")
    compilation = xlab.compile(xlab.trace(lambda z: jax.lax.cumprod(z, 1, reverse), z))
    assert "reduce-window" not in {each.opcode for each in compilation.steps[-1].after.instructions()}
    order = np.s_[:, :: -1 if reverse else 1]
    np.testing.assert_allclose(compilation.run(z), np.cumprod(z[order], 1)[order], atol=1e-4)


def test_a_loop_updates_a_complex_array_in_place():
    rows = jax.ShapeDtypeStruct((1000, 1000), "complex64")
    module = xlab.trace(lambda z: jax.lax.scan(lambda total, row: (total * row, total), z[0], z), rows)
    in_the_loop = [x for x in xlab.compile(module).kernels if x.computation != module.entry_name]
    assert in_the_loop and all(each.plan.work.bytes_written < 80_000 for each in in_the_loop)


def test_arguments_and_results_may_have_layouts():
    z, layouts = MODERATE.reshape(5, 20), [(0, 1)]
    options = xlab.Options(argument_layouts=layouts, result_layouts=layouts)
    compilation = xlab.compile(xlab.parse("z = c64[5,20] parameter(0)\nn = negate(z)"), options)
    np.testing.assert_array_equal(compilation.run(z), -z)


def test_comparisons_see_the_imaginary_part():
    assert difference([np.array([1 + 1j], "F")], [np.array([1 + 2j], "F")], 1e-4)
