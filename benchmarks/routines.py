"""Time each library routine beside its price in `xlab/libraries/routines/prices.py`. Needs a GPU."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular

import xlab
from benchmarks.arguments import Parser

#: Each function, and the sizes of the arguments that it is timed on.
FUNCTIONS = {
    "fft": (lambda x: jnp.fft.irfft(jnp.fft.rfft(x)), [(2048, 16384), (64, 1 << 18), (4096, 1000)]),
    "fft of any length": (jnp.fft.rfft, [((1 << 23) // n, n) for n in (257, 1009, 4099, 6000, 44100, 65536)]),
    "fft2": (jnp.fft.rfft2, [(16, 1024, 1024)]),
    "cholesky": (jnp.linalg.cholesky, [(4096, 4096), (512, 512), (4096, 32, 32)]),
    "one column": (lambda a: solve_triangular(a, a[..., :1], lower=True), [(4096, 4096)]),
    "triangular": (lambda a: solve_triangular(a, a + 1), [(2048, 2048), (4096, 32, 32)]),
    "lu": (lax.linalg.lu, [(2048, 2048), (128, 128), (4096, 32, 32)]),
    "qr": (jnp.linalg.qr, [(1024, 1024), (64, 32, 32)]),
    "eigh": (jnp.linalg.eigh, [(512, 512), (1024, 16, 16)]),
    "svd": (jnp.linalg.svd, [(256, 256), (1024, 16, 16)]),
    "tridiagonal": (lambda b: lax.linalg.tridiagonal_solve(b[:, 0], b[:, 1] + 9, b[:, 2], b), [(65536, 4)]),
}


def argument(sizes: tuple[int, ...]) -> np.ndarray:
    """Noise. A square is made symmetric and positive definite."""
    x = np.random.default_rng(0).standard_normal(sizes, np.float32)
    size = sizes[-1]
    return (x + x.mT) / size**0.5 + 4 * np.eye(size, dtype=np.float32) if sizes[-2] == size else x


def main() -> None:
    parser = Parser(__doc__)
    parser.parse_args()
    parser.require_gpu()
    print(f"{'':32}{'routine':24}{'predicted µs':>14}{'measured µs':>14}")
    for name, (function, cases) in FUNCTIONS.items():
        for x in map(argument, cases):
            compilation = xlab.compile(xlab.trace(function, x))
            for kernel, timed in zip(compilation.kernels, compilation.profile(x).kernels, strict=True):
                if kernel.emitter == "library":
                    case, routine = f"{name} {list(x.shape)}", kernel.instruction.op.name
                    print(
                        f"{case:32}{routine:24}{timed.predicted_us:14,.0f}{timed.measured_us:14,.0f}",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
