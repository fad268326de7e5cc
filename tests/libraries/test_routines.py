"""FFTs and linear algebra against JAX on the CPU, whether they were lowered for a GPU or for a CPU."""

import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import jax.scipy.linalg as sl
import numpy as np
import pytest
from jax import lax
from jax.numpy import fft
from jax.numpy import linalg as la

import xlab
from tests.corpus import assert_close
from xlab.frontend.jax.jaxlib_bridge import lowered_to_text
from xlab.runtime.calls import prepared


def matrices(type, *sizes):
    """Well conditioned, but with rows out of order, so that LU must pivot."""
    parts = np.random.default_rng(0).normal(size=(2, *sizes)) / max(sizes[-2:]) ** 0.5
    x = (parts[0] + 1j * parts[1] if np.dtype(type).kind == "c" else parts[0]) + 3 * np.eye(*sizes[-2:])
    return np.roll(x, 1, -2).astype(type)


def times(a, b):
    return jnp.matmul(a, b, precision="highest")


def hermitian(a):
    return times(a, a.mT.conj())


def triangular(a):
    a = jnp.roll(a, -1, -2)
    return [
        sl.solve_triangular(a, a),
        sl.solve_triangular(a, a[..., :1], lower=True, trans="T"),
        sl.solve_triangular(a, a[..., :2], lower=True, trans="C", unit_diagonal=True),
        lax.linalg.triangular_solve(a, a[..., :2, :], left_side=False),
    ]


def eigh(a):
    """Vectors have no fixed sign, so they are judged by the matrix that they make."""
    values, vectors = la.eigh(a, UPLO="U", symmetrize_input=False)
    return values, times(vectors * values[..., None, :], vectors.mT.conj())


def svd(a):
    u, s, vh = la.svd(a, full_matrices=False)
    return s, times(u * s[..., None, :], vh), la.svdvals(a), hermitian(la.svd(a)[0]) + 1


def svd_by_qr(a):
    u, s, vh = lax.linalg.svd(a, full_matrices=False, algorithm=lax.linalg.SvdAlgorithm.QR)
    return s, times(u * s[..., None, :], vh)


def eig(a):
    values, vectors = la.eig(a)
    return values, times(a, vectors) - vectors * values + 1


def reflectors(a):
    packed, taus = la.qr(a, mode="raw")
    sides = ((a + 1, True), (a.mT + 1, False))
    return [
        lax.linalg.ormqr(packed.mT, taus, c, left=x, transpose=y) for c, x in sides for y in (False, True)
    ]


def tridiagonal(a):
    return lax.linalg.tridiagonal_solve(a[..., 0], a[..., 1] + 9, a[..., 2], a)


#: Each function, with the type and sizes of the arguments that it is tried on.
CASES = {
    "fft": (lambda z: (fft.fft(z), fft.ifft2(z), fft.fftn(z)), ["F 3 4 6", "D 2 5 7"]),
    "rfft": (lambda x: (fft.rfft(x), fft.rfft2(x), fft.rfftn(x)), ["f 3 4 6", "d 2 5 7"]),
    "irfft": (
        lambda z: (fft.irfft(z), fft.irfft(z, 9), fft.irfft2(z), fft.irfftn(z), z),
        ["F 3 4 5", "D 2 3 65"],
    ),
    "cholesky": (
        lambda a: (la.cholesky(hermitian(a)), la.cholesky(-hermitian(a)).real),
        ["f 40 40", "D 3 5 5"],
    ),
    "triangular": (triangular, ["f 6 6", "F 3 5 5", "D 4 4"]),
    "lu": (lax.linalg.lu, ["f 40 40", "F 3 5 5", "d 2 6 4"]),
    "qr": (lambda a: (la.qr(a), la.qr(a, mode="complete")), ["f 6 4", "D 3 4 6", "f 2 4 5 3"]),
    "reflectors": (reflectors, ["f 6 4", "F 2 5 3", "D 8 5 3"]),
    "eigh": (lambda a: eigh(hermitian(a)), ["f 40 40", "F 3 5 5", "D 2 33 33"]),
    "svd": (svd, ["f 6 4", "F 3 4 6", "d 2 34 40"]),
    "svd_by_qr": (svd_by_qr, ["F 4 6"]),
    "tridiagonal": (tridiagonal, ["f 6 6", "D 2 5 3"]),
    "eig": (eig, ["f 5 5", "F 4 4"]),
    "on_host": (lambda a: (sl.schur(a), sl.hessenberg(a), sl.qr(a, pivoting=True)), ["f 5 5"]),
    "solve": (lambda a: (la.inv(a), la.slogdet(a), jax.grad(lambda a: la.inv(a).sum())(a)), ["f 2 5 5"]),
    "in_a_loop": (lambda a: lax.fori_loop(0, 3, lambda _, x: la.solve(a, x), a), ["f 5 5"]),
}
every_case = pytest.mark.parametrize(("name", "shape"), [(name, x) for name in CASES for x in CASES[name][1]])


@pytest.fixture
def case(name, shape):
    type, *sizes = shape.split()
    function, x = CASES[name][0], matrices(type, *map(int, sizes))
    with jax.enable_x64(type in "dD"):
        return SimpleNamespace(
            x=x,
            expected=tuple(map(np.asarray, jax.tree.leaves(jax.jit(function)(x)))),
            module=xlab.trace(lambda x: tuple(jax.tree.leaves(function(x))), x),
            for_cpu=lowered_to_text(jax.jit(function).lower(x), 1 << 20)[0],
            tolerance=1e-9 if type in "dD" else 1e-4,
        )


@every_case
def test_without_a_gpu(case):
    assert_close(xlab.evaluate(case.module, case.x), case.expected, case.tolerance)
    assert_close(xlab.evaluate(xlab.parse(case.for_cpu), case.x), case.expected, case.tolerance)
    assert_close(xlab.compile(case.module).run(case.x, on="simulator"), case.expected, case.tolerance)


@pytest.mark.gpu
@every_case
def test_on_a_gpu(case):
    compilation = xlab.compile(case.module)
    for _ in range(2):  # The second run replays the graphs.
        assert_close(compilation.run(case.x, on="gpu"), case.expected, case.tolerance)


@pytest.mark.gpu
def test_calls_outside_a_graph_are_profiled_too():
    a = matrices("f", 8, 8)
    profile = xlab.compile(xlab.trace(la.inv, a)).profile(a)
    assert all(each.measured_us is not None for each in profile.kernels)


def test_an_fft_is_priced_by_its_lengths_factors():
    def us(length):
        x = jax.ShapeDtypeStruct((2048, length), "float32")
        c = xlab.explore(fft.rfft, x, options=xlab.Options(target="h100"))
        return sum(each.predicted_us for each in c.kernels if each.emitter == "library")

    assert 1.5 * us(4096) < us(4000) < 3 * us(4096)
    assert us(4099) > 10 * us(4096)  # It is a prime.


def test_xlas_own_cholesky_zeroes_the_other_triangle():
    a = np.array([[[4, 2], [99, 10]], [[-1, 0], [0, 1]]], "f")
    module = xlab.parse("a = f32[2,2,2] parameter(0)\nc = f32[2,2,2] cholesky(a), lower=false")
    for found in (xlab.evaluate(module, a), xlab.compile(module).run(a, on="simulator")):
        np.testing.assert_array_equal(found, [[[2, 1], [0, 3]], np.full((2, 2), np.nan)])


@pytest.mark.parametrize(
    "line",
    [
        'f32[1,9,9] custom-call(x, x), custom_call_target="xlab$trsm"',
        'c64[1,4,9] custom-call(x), custom_call_target="xlab$rfft"',
        'f32[1,4,4] custom-call(x), custom_call_target="cusolver_potrf_ffi"',
        "c64[1,4,3] fft(x), fft_type=RFFT, fft_length={5}",
    ],
)
def test_shapes_that_do_not_fit_never_reach_a_library(line):
    compilation = xlab.compile(xlab.parse(f"x = f32[1,4,4] parameter(0)\ny = {line}"))
    with pytest.raises(xlab.UnsupportedError, match="'y'"):
        compilation.run(np.ones((1, 4, 4), "f"))


def test_they_are_saved_and_a_missing_package_is_named(tmp_path, monkeypatch):
    a = matrices("f", 4, 4)
    compilation = xlab.compile(xlab.trace(lambda a: fft.rfft(la.inv(a)), a))
    compilation.save(tmp_path / "saved.xlab")
    loaded = xlab.load_history(tmp_path / "saved.xlab")
    assert_close(loaded.run(a, on="simulator"), np.asarray(fft.rfft(la.inv(a))))
    calls = [each.plan for each in compilation.kernels if each.emitter == "library"]
    assert {each.library for each in calls} == {"cuSOLVER", "cuBLAS", "cuFFT"}
    assert "The predictions for cuFFT's routines are uncalibrated" in repr(compilation)
    monkeypatch.setitem(sys.modules, "nvmath.bindings", None)
    with pytest.raises(xlab.DeviceError, match="calls cuFFT, and on a GPU that needs nvmath-python"):
        prepared.__wrapped__(SimpleNamespace(number=0), calls[-1].library, calls[-1].config)


def test_a_batch_of_qrs_is_not_a_call_for_each_matrix():
    a = jax.ShapeDtypeStruct((4096, 8, 8), "float32")
    assert xlab.compile(xlab.trace(la.qr, a), xlab.Options(target="h100")).predicted_us < 4096 / 10
