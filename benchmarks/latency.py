"""The wait for a first result, beside XLA's compile, and for a call, beside JAX's. Needs a GPU.

    python -m benchmarks.latency [NAME | FILE ...]

Each program is compiled in a fresh process with cold caches, from HLO to its first result. "Load" is
generating the kernels and assembling them, which overlap.

A call's cost is the wall time for each of 2,000 queued calls of a program whose kernel takes next to no time,
the least of five rounds.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["TQDM_DISABLE"] = "1"
os.environ["XLAB_CACHE_DIR"] = ""
os.environ["CUDA_CACHE_DISABLE"] = "1"

import xlab
from benchmarks.arguments import Parser
from benchmarks.process import in_fresh_process
from xlab.runtime.arrays import take

CALLS, ROUNDS = 2000, 5
PROGRAMS = ("llama_decode", "gated_recurrence", "resnet50_grad")


def first_result(name: str) -> str:
    import cupy

    from benchmarks.arrays import draw
    from benchmarks.side_by_side import compiled_by_xla

    module, args, xla = compiled_by_xla(name)
    inputs = take([draw(arg, seed) for seed, arg in enumerate(args)])
    compile = xlab.compile  # Importing is not counted, on either side.
    started = time.perf_counter()
    compiled = compile(module)
    passed = time.perf_counter()
    compiled._runnable().on_gpu("the benchmark")
    loaded = time.perf_counter()
    compiled.run(*inputs, on="gpu")
    cupy.cuda.runtime.deviceSynchronize()
    done = time.perf_counter()
    distinct = len({each.ptx for each in compiled.kernels if each.code})
    return (
        f"{name}: first result in {done - started:.1f} s (passes {passed - started:.1f}, load of {distinct} "
        f"distinct kernels {loaded - passed:.1f}, run {done - loaded:.1f}); "
        f"XLA compiles in {xla.compile_s:.1f} s"
    )


def call_cost(count: int) -> str:
    import cupy
    import jax

    def function(*arrays: Any) -> Any:
        return jax.numpy.tanh(sum(arrays))

    theirs = [jax.numpy.full(256, float(n), "float32") for n in range(count)]
    ours, compiled, jitted = take(theirs), xlab.explore(function, *theirs), jax.jit(function)
    cupy.testing.assert_allclose(compiled(*theirs), take([jitted(*theirs)])[0], atol=1e-5)

    def drain(_: Any) -> None:
        cupy.cuda.runtime.deviceSynchronize()

    costs = {
        "jax.jit": _call_us(partial(jitted, *theirs), jax.block_until_ready),
        "run on CuPy's arrays": _call_us(partial(compiled.run, *ours), drain),
        "call on CuPy's": _call_us(partial(compiled, *ours), drain),
        "call on JAX's": _call_us(partial(compiled, *theirs), drain),
    }
    return f"{count} arguments: " + ", ".join(f"{what} {us:.1f} µs" for what, us in costs.items())


def _call_us(call: Callable[[], Any], wait: Callable[[Any], Any]) -> float:
    rounds = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        for _ in range(CALLS):
            result = call()
        wait(result)
        rounds.append((time.perf_counter() - started) / CALLS * 1e6)
    return min(rounds)


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("programs", nargs="*", default=list(PROGRAMS), help="names or HLO files")
    options = parser.parse_args()
    parser.require_gpu()
    jobs = [partial(call_cost, 2), partial(call_cost, 16)]
    for job in jobs + [partial(first_result, name) for name in options.programs]:
        try:
            print(in_fresh_process(job), flush=True)
        except Exception as error:
            print(f"{job.args[0]} failed: {error!r}", flush=True)


if __name__ == "__main__":
    main()
