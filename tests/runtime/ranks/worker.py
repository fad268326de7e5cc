"""One of four processes. Its arguments are where to run, and then the names of the checks to make."""

import itertools
import os
import re
import signal
import sys
import time

import jax
import numpy as np
import pytest

import xlab
from benchmarks.programs.sharded import draw, mesh, mlp, mlp_step
from tests.passes.sharding.random_programs import Generator
from tests.runtime.ranks import programs
from xlab.runtime.ranks import team
from xlab.runtime.ranks.job import find_job


def compiled(name, **options):
    function, args, reference = getattr(programs, name)()
    with jax.default_matmul_precision("highest"):
        c, arrays = xlab.explore(function, *args, options=xlab.Options(**options)), draw(args)
    return (
        c,
        arrays,
        reference(*map(jax.numpy.asarray, arrays))
        if reference
        else xlab.evaluate(c.steps[0].before, *arrays),
    )


def compare(results, expected):
    for found, wanted in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        found, wanted = np.asarray(found, complex), np.asarray(wanted, complex)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5 * np.nanmax(np.abs(wanted)))


def results(name, on, **options):
    c, arrays, expected = compiled(name, **options)
    assert c.rows("collectives")
    for _ in range(2):
        compare(c.run(*arrays, on=on), expected)
    if on == "gpu":
        import cupy

        compare([each.get() for each in jax.tree.leaves(c.run(*map(cupy.asarray, arrays)))], expected)
    return c


def overlapped(on):
    """Large enough that kernels do run while collectives are under way, all in one graph."""
    function, args = mlp(16, mesh(data=2, model=2), ["data"], ["data", "model"], ["model", "data"])
    with jax.default_matmul_precision("highest"):
        c, arrays = xlab.explore(function, *args), [each / 2 for each in draw(args)]
    runner = c._runnable()
    kinds = "".join(
        "s" if getattr(x, "is_async", False) else type(x).__name__[0] for x in runner.executable.thunks
    )
    assert re.search("s[KL]+D", kinds), kinds
    steps = [new - old for new, old in zip(mlp_step(*arrays), arrays[1:], strict=True)]
    for _ in range(3):
        for new, old, step in zip(c.run(*arrays, on=on), arrays[1:], steps, strict=True):
            np.testing.assert_allclose(new - old, step, rtol=0, atol=1e-3 * np.abs(step).max())
    loaded = team._in_job[find_job()][True]._loaded[runner._partitioned]
    assert {len(each) for each in loaded._graphs.values()} == {1}


def one_card(on):
    del os.environ["NCCL_HOSTID"]
    c, arrays, _ = compiled("ring_matmul")
    with pytest.raises(xlab.DeviceError, match="ranks 0, 1, 2 and 3 have the same card"):
        c.run(*arrays, on=on)


def staged(on):
    c = results("every_collective", on, disable_hlo_passes="collective-major-dimension")
    assert any(each.plan.scratch_bytes for each in c.kernels if each.emitter == "library")


def assigned(on):
    results("ring_matmul", on, device_assignment=(2, 0, 3, 1))
    assert (2, 0, 3, 1) in team._in_job[find_job()][True]._communicators


def random_programs(on, count=10):
    generators = (each for each in map(Generator, itertools.count(2000)) if each.devices == 4)
    for generator in itertools.islice(generators, count):
        module = generator.module()
        found = xlab.compile(module, xlab.Options(strict_math=True)).run(*generator.arguments, on=on)
        np.testing.assert_array_equal(found, xlab.evaluate(module, *generator.arguments), strict=True)


def profile(on):
    c, arrays, _ = compiled("ring_matmul")
    for found in (c.profile(*arrays), c.profile()):
        assert (found.devices, found.is_alone, found.unmatched) == (4, False, ())
        assert all(each.calls == 1 for each in found)


def different(on):
    c, arrays, _ = compiled("until_small" if find_job().rank == 2 else "ring_matmul")
    with pytest.raises(xlab.InvalidInputError, match=r"ranks 0, 1 and 3 came to .*ring.*; rank 2 came to"):
        c.run(*arrays, on=on)


def diverges(on):
    function, args, _ = programs.diverging()
    with pytest.raises(xlab.Error, match="came to different collectives"):
        xlab.explore(function, *args).run(*draw(args), on=on)


def stops(on, how, message, **options):
    """Rank 2 stops just as it should launch its graph, when the others have launched theirs."""
    from xlab.runtime.gpu import Run

    c, arrays, _ = compiled("ring_matmul", **options)
    c.run(*arrays, on=on)
    if find_job().rank == 2:
        Run.launch = lambda *_: how()
    with pytest.raises(xlab.DeviceError, match=message):
        c.run(*arrays, on=on)


def dies(on):
    stops(on, lambda: (time.sleep(1), os.kill(os.getpid(), signal.SIGKILL)), "rank 2 is gone|NCCL reported")


def stalls(on):
    stops(on, lambda: time.sleep(600), "still busy after 5 s", nccl_termination_timeout_seconds=5)


if __name__ == "__main__":
    place, *names = sys.argv[1:]
    for each in names:
        results(each, place) if hasattr(programs, each) else globals()[each](place)
        print("passed", each, flush=True)
