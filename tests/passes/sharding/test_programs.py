"""Ten programs for eight devices give JAX's results, and move no more than XLA does."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pytest

import xlab
from benchmarks.programs import sharded
from benchmarks.sharded import ratios

#: The other three are the same model as two_axes, and as slow to simulate.
SIMULATED = list(sharded.SHARDED)[3:]


@pytest.fixture(scope="module")
def from_jax(tmp_path_factory):
    path = tmp_path_factory.mktemp("sharded") / "results.npz"
    command = [sys.executable, "-m", "benchmarks.sharded", "--results", str(path)]
    subprocess.run(command, check=True, cwd=Path(sharded.__file__).parents[2])
    return dict(np.load(path))


@cache
def compiled(name):
    function, args = sharded.SHARDED[name](1)
    return xlab.explore(function, *args), sharded.draw(args)


def check(results, name, from_jax):
    expected = [array for key, array in from_jax.items() if key.startswith(f"{name}.")]
    for found, wanted in zip(jax.tree.leaves(results), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max(), strict=True)


@pytest.mark.parametrize("name", sharded.SHARDED)
def test_on_the_interpreter(name, from_jax):
    c, arrays = compiled(name)
    for module in (c.steps[0].before, c.steps[-1].after):
        check(xlab.evaluate(module, *arrays), name, from_jax)


@pytest.mark.parametrize("name", SIMULATED)
def test_on_the_simulator(name, from_jax):
    c, arrays = compiled(name)
    check(c.run(*arrays, on="simulator"), name, from_jax)


@pytest.mark.gpu
@pytest.mark.parametrize("name", sharded.SHARDED)
def test_on_one_gpu(name, from_jax):
    import cupy

    function, args = sharded.SHARDED[name](1)
    with jax.default_matmul_precision("highest"):
        c, arrays = xlab.explore(function, *args), sharded.draw(args)
    check(c.run(*arrays, on="gpu"), name, from_jax)
    results = c.run(*map(cupy.asarray, arrays), on="gpu")
    check([each.get() for each in jax.tree.leaves(results)], name, from_jax)


@pytest.mark.parametrize("name", SIMULATED)
def test_no_more_is_moved_than_by_xla(name):
    assert 0 < ratios(name)[0] <= 1


def test_the_costliest_collective_names_the_reshape_that_forced_it():
    c, _ = compiled("accidental_gather")
    costliest = max(c.rows("collectives"), key=lambda row: row["predicted_us"])
    why = c.why(costliest["collective"])
    assert (why.kind, why.axes, why.bytes, why.launches) == (
        "all-to-all",
        ("model",),
        64 * 3 * 16 // 8 * 4,
        1,
    )
    assert "P(None, None, 'model') (from the argument x)" in why.reason
    assert f"the reshape at {costliest['source']} needs it P('model', None, None)" in why.reason
    assert "cannot keep dimension 2 split" in why.reason and "uncalibrated" in str(why)


def test_a_loop_exchanges_its_halos_on_every_trip():
    rows = compiled("halo_stencil")[0].rows("collectives")
    assert {(row["kind"], row["rule"]) for row in rows} == {("collective-permute", "halo")}
    assert sum(row["launches"] for row in rows if row["axes"] == ("x",)) == 8
    assert sum(row["launches"] for row in rows if row["axes"] == ("y",)) == 8
