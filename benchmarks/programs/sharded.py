"""Ten programs for eight devices. They are kept apart from the others, since they are not timed.

Each function gives a jitted function and its arguments' shapes for a scale n: 1 is small enough to check, and
128 is a real size.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P


def mesh(**axes):
    if jax.device_count() < 8:
        return AbstractMesh(tuple(axes.values()), tuple(axes), (AxisType.Auto,) * len(axes))
    return Mesh(np.array(jax.devices()[:8]).reshape(tuple(axes.values())), tuple(axes))


def arg(on, shape, *spec, dtype=jnp.float32):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(on, P(*spec)))


def like(args):
    return tuple(a.sharding for a in args)


def draw(args):
    rng = np.random.default_rng(0)
    draws = (
        rng.integers(0, 16, a.shape) if a.dtype == jnp.int32 else rng.normal(0, 0.3, a.shape) for a in args
    )
    return [x.astype(a.dtype) for x, a in zip(draws, args, strict=True)]


def mlp_step(x, *weights):
    def loss(weights):
        h = x
        for up, down in zip(weights[::2], weights[1::2], strict=True):
            h = h + jax.nn.gelu(h @ up) @ down
        return (h * h).mean()

    return tuple(w - g for w, g in zip(weights, jax.grad(loss)(weights), strict=True))


def mlp(n, on, x, up, down):
    args = [
        arg(on, (128 * n, 16 * n), *x),
        *[arg(on, (16 * n, 64 * n), *up), arg(on, (64 * n, 16 * n), *down)] * 3,
    ]
    return jax.jit(mlp_step, out_shardings=like(args[1:])), args


def data_parallel(n):
    return mlp(n, mesh(data=8), ["data"], [], [])


def tensor_parallel(n):
    return mlp(n, mesh(model=8), [], [None, "model"], ["model"])


def fully_sharded(n):
    return mlp(n, mesh(data=8), ["data"], ["data"], [None, "data"])


def two_axes(n):
    return mlp(n, mesh(data=2, model=4), ["data"], ["data", "model"], ["model", "data"])


def sharded_heads(n):
    def block(x, wq, wk, wv, wo):
        q, k, v = (jnp.einsum("btd,dhe->bthe", x, w) for w in (wq, wk, wv))
        return x + jnp.einsum("bthe,hed->btd", jax.nn.dot_product_attention(q, k, v, is_causal=True), wo)

    on, d = mesh(data=2, model=4), 16 * n
    return jax.jit(block), [
        arg(on, (4, 8 * n, d), "data"),
        *[arg(on, (d, 16, n), None, "model")] * 3,
        arg(on, (16, n, d), "model"),
    ]


def sharded_vocabulary(n):
    def loss(table, tokens):
        logp = jax.nn.log_softmax(table[tokens] @ table.T)
        return -jnp.take_along_axis(logp, jnp.roll(tokens, 1)[:, None], 1).mean()

    on = mesh(model=8)
    return jax.jit(jax.value_and_grad(loss)), [
        arg(on, (256 * n, 8 * n), "model"),
        arg(on, (32 * n,), dtype=jnp.int32),
    ]


def halo_stencil(n):
    def sweep(_, u):
        p = jnp.pad(u, 1)
        return 0.25 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])

    return jax.jit(lambda u: lax.fori_loop(0, 4, sweep, u)), [arg(mesh(x=4, y=2), (64 * n, 64 * n), "x", "y")]


def accidental_gather(n):
    """The reshape merges the sharded axis as the minor one, so the array must move."""
    on = mesh(model=8)

    def f(x, w):
        h = jnp.tanh(x).reshape(len(x), -1)
        return lax.with_sharding_constraint(jnp.sort(h @ w, 0), NamedSharding(on, P("model")))

    return jax.jit(f), [arg(on, (64 * n, 3, 16 * n), None, None, "model"), arg(on, (48 * n, 8 * n))]


def ring_matmul(n):
    def ring(x, w):
        me, rows = lax.axis_index("model"), x.shape[1]
        y = 0
        for step in range(8):
            y += x @ lax.dynamic_slice_in_dim(w, (me + step) % 8 * rows, rows)
            x = lax.ppermute(x, "model", [(i, (i - 1) % 8) for i in range(8)]) if step < 7 else x
        return y

    on, spec = mesh(model=8), P(None, "model")
    return jax.jit(jax.shard_map(ring, mesh=on, in_specs=spec, out_specs=spec)), [
        arg(on, (32 * n, 32 * n), *spec),
        arg(on, (32 * n, 64 * n), *spec),
    ]


def expert_parallel(n):
    def local(x, w):
        y = jax.nn.relu(lax.all_to_all(x, "expert", 1, 0, tiled=True)[:, 0] @ w[0])
        y = lax.all_to_all(y[:, None], "expert", 0, 1, tiled=True)
        return y / lax.pmax(jnp.abs(y).max(), "expert"), lax.psum_scatter(y.sum(0), "expert", tiled=True)

    on = mesh(expert=8)
    f = jax.shard_map(local, mesh=on, in_specs=P("expert"), out_specs=P("expert"))
    return jax.jit(f), [arg(on, (32 * n, 8, 8 * n), "expert"), arg(on, (8, 8 * n, 8 * n), "expert")]


SHARDED = {
    f.__name__: f
    for f in (
        data_parallel,
        tensor_parallel,
        fully_sharded,
        two_axes,
        sharded_heads,
        sharded_vocabulary,
        halo_stencil,
        accidental_gather,
        ring_matmul,
        expert_parallel,
    )
}
