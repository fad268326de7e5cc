"""Every elementwise op and conversion against the interpreter, on the values where they go wrong."""

import itertools
import subprocess

import numpy as np
import pytest

import xlab
from tests.emitters.check import PLACES, compile_kernel, parse
from xlab.cost.targets import TARGETS
from xlab.hlo.ops.elementwise import ELEMENTWISE
from xlab.hlo.types import KERNEL_TYPES

FLOATS = [
    np.nan,
    np.inf,
    -np.inf,
    0.0,
    -0.0,
    1,
    -1,
    0.5,
    -2.5,
    1.5,
    0.3,
    1e-3,
    3e-6,
    7.75,
    -20,
    89,
    449,
    470,
    7e4,
    3e9,
]


def edge_values(type):
    if type.is_float:
        with np.errstate(all="ignore"):
            return np.array(FLOATS, np.float32).astype(type.dtype)
    top = 2 ** (type.bits - 1)
    numbers = [0, 1, -1, 2, 3, -3, 7, type.bits - 1, type.bits, top, top - 1]
    return np.array([n % 2**64 for n in numbers], np.uint64).astype(type.dtype)


def every_op(type):
    """A module with each op that `type` has, and its arguments: every pair of edge values."""
    x, y = (
        np.array(each, type.dtype)
        for each in zip(*itertools.product(edge_values(type), repeat=2), strict=True)
    )
    results = {}
    for name, row in ELEMENTWISE.items():
        if type.kind in row.kinds and name not in ("complex", "select"):
            results[name] = (row.result_type(type), f"{name}({', '.join('xyx'[: row.arity])})")
    for direction in ("EQ", "NE", "LT", "GE"):
        results[direction] = ("pred", f"compare(x, y), direction={direction}")
    if type.is_float:
        results["total"] = ("pred", "compare(x, y), direction=LT, type=TOTALORDER")
        results["rounded"] = (type, "reduce-precision(x), exponent_bits=5, mantissa_bits=2")
    results |= {f"to_{to}": (to, "convert(x)") for to in KERNEL_TYPES}
    lines = [f"{name} = {type}[{len(x)}] parameter({n})" for n, name in enumerate("xy")]
    lines += [f"r{n} = {to}[{len(x)}] {text}" for n, (to, text) in enumerate(results.values())]
    shapes = ", ".join(f"{to}[{len(x)}]" for to, _ in results.values())
    lines.append(f"ROOT all = ({shapes}) tuple({', '.join(f'r{n}' for n in range(len(results)))})")
    return parse("\n".join(lines)), list(results), (x, y)


@pytest.mark.parametrize("type", KERNEL_TYPES, ids=str)
def test_every_op_agrees_with_the_interpreter(type):
    module, names, inputs = every_op(type)
    compilation, _ = compile_kernel(module)
    with np.errstate(all="ignore"):
        expected = xlab.evaluate(module, *inputs)
    tolerance = {64: 1e-13, 32: 1e-5, 16: 2**-7, 8: 0.25}.get(type.bits, 0) if type.is_float else 0
    for place in PLACES:
        for name, got, want in zip(names, compilation.run(*inputs, on=place), expected, strict=True):
            label = f"{name} on the {place}"
            if "float" not in want.dtype.name:
                np.testing.assert_array_equal(got, want, err_msg=label)
                continue
            exact = name.startswith("to_") or name == "rounded"
            got, want = got.astype(float), want.astype(float)
            np.testing.assert_allclose(
                got, want, 0 if exact else tolerance, 0 if exact else 1e-37, err_msg=label
            )
            np.testing.assert_array_equal(
                np.signbit(got[want == 0]), np.signbit(want[want == 0]), err_msg=label
            )


@pytest.mark.parametrize("name", ["f16", "bf16", "f8e4m3fn", "f8e5m2"])
def test_every_narrow_float_and_every_tie_between_two_converts_exactly(name):
    type = next(each for each in KERNEL_TYPES if each.name == name)
    narrow = np.arange(2**type.bits).astype(f"u{type.bytes}").view(type.dtype)
    with np.errstate(all="ignore"):
        wide = narrow.astype("f")
        ties = wide / 2 + np.roll(wide, 1) / 2
        entry = f"""
            x = {name}[{len(wide)}] parameter(0)
            y = f32[{len(wide)}] parameter(1)
            a = f32[{len(wide)}] convert(x)
            b = {name}[{len(wide)}] convert(y)
            ROOT both = (f32[{len(wide)}], {name}[{len(wide)}]) tuple(a, b)"""
        for place in PLACES:
            widened, rounded = compile_kernel(parse(entry))[0].run(narrow, ties, on=place)
            np.testing.assert_array_equal(widened, wide)
            np.testing.assert_array_equal(rounded.astype("f"), ties.astype(type.dtype).astype("f"))


def test_strict_math_neither_contracts_nor_approximates():
    module = parse("""
        a = f32[64] parameter(0)
        b = f32[64] parameter(1)
        c = f32[64] parameter(2)
        ab = f32[64] multiply(a, b)
        cb = f32[64] multiply(c, b)
        d = f32[64] subtract(ab, cb)
        ROOT y = f32[64] divide(d, b)""")
    relaxed = compile_kernel(module)[1].ptx
    compilation, kernel = compile_kernel(module, strict_math=True)
    assert "fma.rn" in relaxed and "div.full" in relaxed
    assert "fma" not in kernel.ptx and "mul.rn" in kernel.ptx and "div.rn" in kernel.ptx
    a, b = np.random.default_rng(0).standard_normal((2, 64), "f")
    assert not any(compilation.run(a, b, a, on=place).any() for place in PLACES)


@pytest.mark.ptxas
@pytest.mark.parametrize("target", ["t4", "a100", "h100"])
def test_ptx_assembles_for_each_generation(target, tmp_path):
    module, _, _ = every_op(next(each for each in KERNEL_TYPES if each.name == "bf16"))
    (tmp_path / "kernel.ptx").write_text(compile_kernel(module, target=target)[1].ptx)
    command = ["ptxas", "-O0", f"-arch=sm_{TARGETS[target].compute_capability}", "kernel.ptx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_fma_does_not_round_its_product(name, dtype):
    module = parse(f"x = {name}[1] parameter(0)\ny = {name}[1] parameter(1)\nROOT z = {name}[1] fma(x, x, y)")
    unit = np.finfo(dtype).eps
    x = np.array([1 + unit], dtype)
    results = [compile_kernel(module)[0].run(x, -(x * x), on=place) for place in PLACES]
    assert all(each == unit * unit for each in [*results, xlab.evaluate(module, x, -(x * x))])
