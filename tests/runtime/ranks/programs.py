"""Programs for four devices. Each gives a function, its arguments' shapes, and a reference for it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec as P

from benchmarks.programs.sharded import arg, mesh, mlp, mlp_step


def data_parallel():
    return *mlp(1, mesh(data=4), ["data"], [], []), mlp_step


def two_axes():
    return *mlp(1, mesh(data=2, model=2), ["data"], ["data", "model"], ["model", "data"]), mlp_step


def ring_matmul():
    def ring(x, w):
        me, rows, y = lax.axis_index("model"), x.shape[1], 0
        for step in range(4):
            y += x @ lax.dynamic_slice_in_dim(w, (me + step) % 4 * rows, rows)
            x = lax.ppermute(x, "model", [(i, (i - 1) % 4) for i in range(4)]) if step < 3 else x
        return y

    on, spec = mesh(model=4), P(None, "model")
    function = jax.jit(jax.shard_map(ring, mesh=on, in_specs=spec, out_specs=spec))
    return function, [arg(on, (32, 32), *spec), arg(on, (32, 64), *spec)], np.matmul


def every_collective():
    """Along each dimension, and among groups that are not neighbours. The interpreter is the reference."""

    def local(x, h, n):
        found = [lax.ppermute(x, "a", [(0, 1)]), lax.pmax(n, "a"), lax.pmin(n, "b"), lax.psum(n, ("a", "b"))]
        for axis in range(3):
            found += [
                lax.all_gather(h, "a", axis=axis, tiled=True),
                lax.all_gather(n, ("b", "a"), axis=axis, tiled=True),
                lax.psum_scatter(x, "b", scatter_dimension=axis, tiled=True),
                lax.psum_scatter(n, ("b", "a"), scatter_dimension=axis, tiled=True),
                lax.all_to_all(x, ("a", "b"), axis, axis, tiled=True),
                lax.all_to_all(h, "a", axis, (axis + 1) % 3, tiled=True),
            ]
        return found

    on, spec = mesh(a=2, b=2), P("b", None, "a")
    function = jax.shard_map(local, mesh=on, in_specs=spec, out_specs=spec, check_vma=False)
    types = jnp.float32, jnp.bfloat16, jnp.int32
    return jax.jit(function), [arg(on, (8, 12, 8), *spec, dtype=each) for each in types], None


def awkward_reductions():
    """Those that NCCL lacks or has otherwise, over a size that does not divide."""

    def function(x, n):
        x, n = x[:, :7], n[:7]
        holed, short, turned = x.at[2, 5].set(jnp.nan), n.astype(jnp.int16) * 3000, x * (1 + 1j)
        return (
            *(
                holed.max(1),
                holed.min(1),
                holed.astype(jnp.bfloat16).max(1),
                (x > 0.4).any(1),
                (x < 0.4).all(1),
            ),
            *(short.sum(dtype=jnp.int16), short.max(), jnp.bitwise_xor.reduce(n), jnp.bitwise_or.reduce(n)),
            *(turned.sum(1), (turned + 1).prod(1), x + 1),
        )

    on = mesh(model=4)
    return (
        jax.jit(function),
        [arg(on, (6, 8), None, "model"), arg(on, (8,), "model", dtype=jnp.int32)],
        function,
    )


def until_small():
    """The host decides on every trip, by the result of a collective."""

    def function(u):
        def sweep(u):
            p = jnp.pad(u, 1)
            return 0.2 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])

        return lax.while_loop(lambda u: (u * u).sum() > 0.1, sweep, u)

    return jax.jit(function), [arg(mesh(x=2, y=2), (16, 16), "x", "y")], function


def diverging():
    def local(x):
        return lax.fori_loop(0, 1 + lax.axis_index("model") // 3, lambda _, x: lax.psum(x, "model"), x)

    on = mesh(model=4)
    function = jax.shard_map(local, mesh=on, in_specs=P("model"), out_specs=P("model"), check_vma=False)
    return jax.jit(function), [arg(on, (8,), "model")], None
