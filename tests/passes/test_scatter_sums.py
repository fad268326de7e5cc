"""A narrow scatter's sum does not stall, and a few updates do not widen a large array."""

import jax.numpy as jnp
import numpy as np
import pytest

import xlab

bf16 = jnp.bfloat16

CASES = {
    "bins": ((8,), (2000,), lambda i: i),
    "rows": ((300, 8), (600, 8), lambda i: i),
    "rows of a large array": ((4000, 8), (600, 8), lambda i: i),
    "columns of a large array": ((8, 4000), (8, 600), lambda i: (slice(None), i)),
    "elements of a large array": ((200, 100), (600,), lambda i: (i % 2, i)),
}


@pytest.mark.parametrize("name", CASES)
def test_many_ones_in_one_place_add_up(name):
    sizes, update_sizes, place = CASES[name]

    def added(x, indices, updates):
        return x.at[place(indices)].add(updates, mode="drop")

    indices = np.full(max(update_sizes), 3, np.int32)
    indices[:4] = 0, 7, 7, 100000
    arguments = jnp.zeros(sizes, bf16), indices, jnp.ones(update_sizes, bf16)
    wanted = added(arguments[0].astype("float32"), indices, 1).astype(bf16)
    compiled = xlab.compile(xlab.trace(added, *arguments))
    np.testing.assert_array_equal(compiled.run(*map(np.asarray, arguments)), wanted)
    assert "large" not in name or compiled.buffers.scratch_bytes < 4 * wanted.size


@pytest.mark.parametrize(("count", "unique"), [(16, False), (100, True)])
def test_few_or_unique_updates_stay_narrow(count, unique):
    arguments = jnp.zeros(200, bf16), jnp.arange(count), jnp.ones(count, bf16)
    c = xlab.explore(lambda x, i, u: x.at[i].add(u, unique_indices=unique), *arguments)
    assert not next(each for each in c.steps if each.name == "scatter-widening").changed
