"""Along a mesh axis of size 1 nothing is sent, even if that is the whole mesh."""

import jax
import numpy as np
import pytest
from jax import lax

import xlab
from benchmarks.programs.sharded import arg, mesh


def local(x):
    moved = (
        lax.all_gather(x, "one")[0]
        + lax.ppermute(x, "one", [(0, 0)])
        + lax.psum_scatter(x, "one", tiled=True)
    )
    return lax.pmax(x, "one") + moved + lax.axis_index("one") + lax.psum(x, "other")


@pytest.mark.parametrize("others", [1, 2])
def test_only_collectives_with_another_device_are_left(others):
    on, spec, x = mesh(other=others, one=1), jax.P(("other", "one")), np.arange(4, dtype="float32")
    c = xlab.explore(jax.shard_map(local, mesh=on, in_specs=spec, out_specs=spec), arg(on, (4,), *spec))
    assert [row["axes"] for row in c.rows("collectives")] == [("other",)] * (others - 1)
    expected = 4 * x + np.tile(x.reshape(others, -1).sum(0), others)
    for found in (c.run(x, on="simulator"), xlab.evaluate(c.steps[0].before, x)):
        np.testing.assert_array_equal(found, expected)


def test_a_pmap_over_one_device():
    function, x = jax.pmap(lambda x: lax.psum(x, "i") + lax.axis_index("i"), "i"), np.ones((1, 2), "float32")
    np.testing.assert_array_equal(xlab.explore(function, x).run(x, on="simulator"), x)
