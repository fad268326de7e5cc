"""Random chains of products, as JAX functions: any mask, score function and size, and their gradients."""

import dataclasses
import random

import jax
import jax.numpy as jnp
import numpy as np

from xlab.cost.targets import TARGETS, write_target

f32 = jnp.float32
#: The rates of a card on which every skipped tile pays.
SLOW_ARITHMETIC = {"bytes_per_us": 1e6, "operations_per_us": 500.0}


def slow_memory(folder, name="h100", multiprocessors=4, **rates):
    """A card on which even a small product is worth not storing, and few blocks fill it."""
    target, path = TARGETS[name], folder / f"slow_{name}_{multiprocessors}.json"
    changes = {"bytes_per_us": 10.0, "multiprocessors": multiprocessors, "calibrated": False} | rates
    write_target(dataclasses.replace(target, name=f"slow {name}", **changes), path)
    return str(path)


def normal(seed, dtype, *shapes):
    rng = np.random.default_rng(seed)
    return [jnp.asarray(rng.standard_normal(shape), dtype) for shape in shapes]


#: Each takes the row, the column, and a number for each batch and for each place.
MASKS = {
    "none": None,
    "causal": lambda i, j, length, segment: i >= j,
    "window": lambda i, j, length, segment: (i >= j) & (i - j < 40),
    "lengths": lambda i, j, length, segment: j < length,
    "padded rows": lambda i, j, length, segment: (i >= j) & (i < length),
    "documents": lambda i, j, length, segment: segment(i) == segment(j),
}
#: These have gaps, and are drawn apart, in place of one of those.
GAPPY = {
    "first tokens": lambda i, j, length, segment: ((abs(i + 180 - j) < 20) | (j < 3)) & (i != length),
    "blocks": lambda i, j, length, segment: (i // 64 + j // 64) % 4 == 0,
}
SCORES = {
    "plain": lambda s, i, j: s,
    "capped": lambda s, i, j: 3 * jnp.tanh(s / 3),
    "biased": lambda s, i, j: s - 0.02 * jnp.abs(i - j),
}
WEIGHTS = {
    "softmax": lambda s: jax.nn.softmax(s),
    "by logsumexp": lambda s: jnp.exp(s - jax.nn.logsumexp(s, -1, keepdims=True)),
    "warm": lambda s: (lambda e: e / e.sum(-1, keepdims=True))(jnp.exp((s - s.max(-1, keepdims=True)) * 0.5)),
}


def attention(mask, score, weight, fill, is_added=False, drops=False):
    """Grouped heads: q is [batch, rows, heads, group, depth]."""

    def attend(q, k, v, lengths, segments):
        i, j = jnp.arange(q.shape[1])[:, None], jnp.arange(k.shape[1])
        s = jnp.einsum("bqhgd,bkhd->bhgqk", q, k, preferred_element_type=f32) * q.shape[-1] ** -0.5
        s = SCORES[score](s, i, j)
        if find := (MASKS | GAPPY)[mask]:
            on = find(
                i,
                j,
                lengths[:, None, None],
                lambda at: segments[:, : at.size].reshape(-1, *[1][at.ndim - 1 :], *at.shape),
            )
            on = on if on.ndim == 2 else on[:, None, None]
            s = s + jnp.where(on, 0, fill) if is_added else jnp.where(on, s, fill)
        p = WEIGHTS[weight](s)
        p = jnp.where((7 * i + 13 * j) % 10 > 0, p / 0.9, 0) if drops else p
        return jnp.einsum("bhgqk,bkhd->bqhgd", p.astype(v.dtype), v)

    return attend


def with_gradients(function):
    def both(q, k, v, lengths, segments, dy):
        y, back = jax.vjp(lambda *qkv: function(*qkv, lengths, segments), q, k, v)
        return y, *back(dy)

    return both


def random_attention(seed):
    """A function, its arguments, the name of a target, and what it is in words."""
    pick = random.Random(seed)
    choices = [pick.choice([*each]) for each in (MASKS, SCORES, WEIGHTS)]
    fill = pick.choice(
        (-1e30, -1e9) if choices[0] in ("padded rows", "window", "documents") else (-1e30, -np.inf)
    )
    batch, heads, group = pick.choice((1, 2)), pick.choice((1, 2)), pick.choice((1, 1, 2))
    rows, columns = pick.choice((5, 70, 130, 200)), pick.choice((272, 300, 391))
    depth, width = pick.choice((16, 24, 32, 64)), pick.choice((16, 20, 40))
    dtype = pick.choice((jnp.bfloat16, jnp.bfloat16, jnp.float16, f32))
    q, k, v, dy = normal(
        seed,
        dtype,
        (batch, rows, heads, group, depth),
        (batch, columns, heads, depth),
        (batch, columns, heads, width),
        (batch, rows, heads, group, width),
    )
    lengths = jnp.array([pick.randrange(1, columns) for _ in range(batch)])
    segments = jnp.asarray(np.sort(np.random.default_rng(seed).integers(0, 4, (batch, columns))), jnp.int32)
    more = random.Random(f"more {seed}")
    if more.random() < 0.3:
        choices[0], fill = more.choice([*GAPPY]), more.choice((-1e30, -1e9))
    choices += fill, more.random() < 0.4, more.random() < 0.25
    function, arguments = attention(*choices), [q, k, v, lengths, segments]
    if pick.random() < 0.5:
        function, arguments = with_gradients(function), [*arguments, dy]
    return (
        function,
        arguments,
        pick.choice(("h100", "h100", "h100", "a100")),
        (*choices, dtype.dtype.name, q.shape, v.shape),
    )


def errors(results, function, arguments):
    """Each result's relative distance from the same function in f32. NaN must be where JAX has it."""
    wide = [x.astype(f32) if jnp.issubdtype(x.dtype, jnp.floating) else x for x in arguments]
    with jax.default_matmul_precision("highest"):
        wanted = jax.tree.leaves(jax.jit(function)(*wide))
    found = []
    for got, expected in zip(jax.tree.leaves(results), wanted, strict=True):
        got, expected = np.asarray(got, np.float32), np.asarray(expected)
        np.testing.assert_array_equal(np.isnan(got), np.isnan(expected))
        found.append(
            float(np.linalg.norm(np.nan_to_num(got - expected)) / np.linalg.norm(np.nan_to_num(expected)))
        )
    return found
