"""The floats that only software converts agree with ml_dtypes at every value and every tie."""

import numpy as np
import pytest

import xlab
from tests.emitters.check import PLACES
from xlab.hlo.types import F8E8M0FNU, RARE_FLOATS


@pytest.mark.parametrize("type", RARE_FLOATS, ids=str)
def test_conversions(type):
    if type is F8E8M0FNU and np.float32(1.25 * 2.0**-127).astype(type.dtype) > 2.0**-127:
        pytest.skip("this ml_dtypes rounds all of f32's larger subnormals up, and not to the nearest")
    every = np.arange(2**type.bits, dtype=np.uint8).view(type.dtype)
    with np.errstate(all="ignore"):
        exact = np.sort(every.astype("f"))
        ties = exact[:-1] / 2 + exact[1:] / 2
        edges = np.array([0, -0.0, np.inf, -np.inf, 1e-45, 3e38, -3e38], "f")
        x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), edges])
        x = x[~np.isnan(x)]
        expected = every.astype("f"), x.astype(type.dtype), x.astype(type.dtype), every * every
    compilation = xlab.compile(
        xlab.parse(f"""
        n = {type}[{len(every)}] parameter(0)
        x = f32[{len(x)}] parameter(1)
        y = f64[{len(x)}] parameter(2)
        a = f32[{len(every)}] convert(n)
        b = {type}[{len(x)}] convert(x)
        c = {type}[{len(x)}] convert(y)
        d = {type}[{len(every)}] multiply(n, n)
        ROOT t = tuple(a, b, c, d)""")
    )
    assert all(".entry" in each.ptx for each in compilation.kernels)
    for on in PLACES:
        for found, wanted in zip(compilation.run(every, x, x.astype("d"), on=on), expected, strict=True):
            np.testing.assert_array_equal(found.astype("f"), wanted.astype("f"))
