"""Attention and other chains as users spell them. `benchmarks.chains` checks and times each.

They are kept apart from `PROGRAMS`, since they have no peers. Each is declared with a small size, and with
one at which its f64 reference still fits on a card.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.programs.basic import nll
from benchmarks.programs.registry import A, Arg, Program, W, bf16, f32, s32

SPELLINGS: dict[str, Program] = {}
attend = jax.nn.dot_product_attention


def spelling(
    name: str, fn: Callable, args: Callable[..., list[Arg]], small: tuple, large: tuple, trained: int = 0
) -> None:
    """With `name_grad`, the result and the gradients of the first `trained` arguments."""

    def with_gradients(*inputs: Array) -> tuple[Array, ...]:
        y, back = jax.vjp(lambda *x: fn(*x, *inputs[trained:-1]), *inputs[:trained])
        return y, *back(inputs[-1])

    def with_cotangent(*size: int) -> list[Arg]:
        y = jax.eval_shape(fn, *(each.spec for each in args(*size)))
        return [*args(*size), A(y.dtype.type, *y.shape, positive=not y.shape)]

    SPELLINGS[name] = Program(fn, args, small, large, "spelling")
    if trained:
        SPELLINGS[f"{name}_grad"] = replace(SPELLINGS[name], fn=with_gradients, args=with_cotangent)


def attention(
    fn: Callable,
    name: str = "",
    more: Callable[[int, int, int], list[Arg]] = lambda b, t, h: [],
    depth: int = 64,
    width: int | None = None,
    group: int = 1,
    tokens: int = 2048,
    dtype: type = bf16,
) -> Callable:
    """Its queries, keys and values are [batch, tokens, heads, depth]. `more` gives any other arguments."""

    def args(b: int, t: int, h: int) -> list[Arg]:
        keys, values = (A(dtype, b, t, h // group, size) for size in (depth, width or depth))
        return [A(dtype, b, t, h, depth), keys, values, *more(b, t, h)]

    spelling(name or fn.__name__, fn, args, (1, 272, group), (2, tokens, 8), trained=3)
    return fn


def scores(q: Array, k: Array) -> Array:
    return jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=f32) * q.shape[-1] ** -0.5


def mix(weights: Array, v: Array) -> Array:
    return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(v.dtype), v)


def causal(q: Array) -> Array:
    return jnp.tri(q.shape[1], dtype=bool)


def lengths(b: int, t: int, h: int) -> list[Arg]:
    return [A(s32, b, low=t // 4, high=t + 1)]


def draws(b: int, t: int, h: int) -> list[Arg]:
    """A document starts at each zero."""
    return [A(s32, b, t, high=t // 6)]


def same_document(draws: Array) -> Array:
    segments = jnp.cumsum(draws == 0, 1)
    return segments[:, None, :, None] == segments[:, None, None, :]


# Masks.


@attention
def by_hand(q: Array, k: Array, v: Array) -> Array:
    return mix(jax.nn.softmax(jnp.where(causal(q), scores(q, k), -jnp.inf)), v)


@attention
def own_softmax(q: Array, k: Array, v: Array) -> Array:
    """Its gradient flows through the maximum too."""
    s = jnp.where(causal(q), scores(q, k), -1e9)
    e = jnp.exp(s - s.max(-1, keepdims=True))
    return mix(e / e.sum(-1, keepdims=True), v)


@attention
def all_in_bf16(q: Array, k: Array, v: Array) -> Array:
    """As Flax does it."""
    s = jnp.einsum("bqhd,bkhd->bhqk", q / jnp.sqrt(q.shape[-1]).astype(q.dtype), k)
    return mix(jax.nn.softmax(jnp.where(causal(q), s, jnp.finfo(s.dtype).min)), v)


@attention
def all_in_f32(q: Array, k: Array, v: Array) -> Array:
    return by_hand(*(x.astype(f32) for x in (q, k, v))).astype(q.dtype)


@attention
def added_billion(q: Array, k: Array, v: Array) -> Array:
    return mix(jax.nn.softmax(scores(q, k) + (1 - jnp.tri(q.shape[1])) * -1e9), v)


@attention
def added_infinity(q: Array, k: Array, v: Array) -> Array:
    return mix(jax.nn.softmax(scores(q, k) + jnp.triu(jnp.full((q.shape[1],) * 2, -jnp.inf), 1)), v)


@partial(attention, more=lengths)
def added_padding(q: Array, k: Array, v: Array, lengths: Array) -> Array:
    is_padding = jnp.arange(k.shape[1]) >= lengths[:, None, None, None]
    return attend(q, k, v, bias=jnp.where(is_padding, jnp.finfo(q.dtype).min, 0).astype(q.dtype))


@attention
def added_array(q: Array, k: Array, v: Array) -> Array:
    mask = np.triu(np.full((q.shape[1],) * 2, -np.inf, np.float32), 1)
    return mix(jax.nn.softmax(scores(q, k) + mask), v)


@attention
def softmax_where(q: Array, k: Array, v: Array) -> Array:
    return mix(jax.nn.softmax(scores(q, k), where=causal(q)), v)


@partial(attention, more=draws)
def documents(q: Array, k: Array, v: Array, draws: Array) -> Array:
    return attend(q, k, v, mask=same_document(draws), is_causal=True)


@partial(attention, more=lengths)
def prefix(q: Array, k: Array, v: Array, lengths: Array) -> Array:
    return attend(q, k, v, mask=causal(q) | (jnp.arange(k.shape[1]) < lengths[:, None, None, None]))


@partial(attention, more=lengths)
def both_padded(q: Array, k: Array, v: Array, lengths: Array) -> Array:
    return attend(q, k, v, query_seq_lengths=lengths, key_value_seq_lengths=lengths, is_causal=True)


@attention
def window_and_first_tokens(q: Array, k: Array, v: Array) -> Array:
    i, j = jnp.arange(q.shape[1])[:, None], jnp.arange(k.shape[1])
    return attend(q, k, v, mask=(j <= i) & ((i - j < q.shape[1] // 8) | (j < 4)))


# Scores and weights.


@partial(attention, more=lambda b, t, h: [A(bf16, 1, h, t, t)])
def biased(q: Array, k: Array, v: Array, bias: Array) -> Array:
    return attend(q, k, v, bias=bias)


@partial(attention, more=lambda b, t, h: [A(f32, h, 2 * t)])
def relative_positions(q: Array, k: Array, v: Array, table: Array) -> Array:
    places = jnp.arange(q.shape[1])
    return mix(jax.nn.softmax(scores(q, k) + table[:, places[:, None] - places + q.shape[1]]), v)


@partial(attention, more=lambda b, t, h: [A(f32, h, 1, 1)])
def with_sinks(q: Array, k: Array, v: Array, sinks: Array) -> Array:
    s = jnp.where(causal(q), scores(q, k), -jnp.inf)
    top = lax.stop_gradient(jnp.maximum(s.max(-1, keepdims=True), sinks))
    e = jnp.exp(s - top)
    return mix(e / (e.sum(-1, keepdims=True) + jnp.exp(sinks - top)), v)


@partial(attention, more=lambda b, t, h: [A(f32, h, 1, 1)])
def sinks_as_a_column(q: Array, k: Array, v: Array, sinks: Array) -> Array:
    s = jnp.where(causal(q), scores(q, k), -jnp.inf)
    return mix(
        jax.nn.softmax(jnp.concatenate([s, jnp.broadcast_to(sinks, (*s.shape[:-1], 1))], -1))[..., :-1], v
    )


@attention
def dropout(q: Array, k: Array, v: Array) -> Array:
    p = jax.nn.softmax(jnp.where(causal(q), scores(q, k), -jnp.inf))
    return mix(jnp.where(jax.random.bernoulli(jax.random.key(0), 0.9, p.shape), p / 0.9, 0), v)


@attention
def sigmoid_weights(q: Array, k: Array, v: Array) -> Array:
    return mix(jax.nn.sigmoid(scores(q, k) - 7) * causal(q), v)


@attention
def relu_weights(q: Array, k: Array, v: Array) -> Array:
    return mix(jnp.where(causal(q), jax.nn.relu(scores(q, k)) ** 2, 0) / q.shape[1], v)


@attention
def linear_weights(q: Array, k: Array, v: Array) -> Array:
    s = jnp.tril(scores(jax.nn.elu(q) + 1, jax.nn.elu(k) + 1))
    return mix(s / s.sum(-1, keepdims=True), v)


@attention
def decaying_weights(q: Array, k: Array, v: Array) -> Array:
    behind = jnp.arange(q.shape[1])[:, None] - jnp.arange(k.shape[1])
    return mix(scores(q, k) * jnp.where(behind >= 0, jnp.exp(-0.01 * jnp.maximum(behind, 0)), 0), v)


# Sizes and types.


@partial(attention, depth=128, more=lambda b, t, h: [A(bf16, b, t, h, 64), A(bf16, b, t, 64)])
def latent(q: Array, k: Array, v: Array, q_place: Array, k_place: Array) -> Array:
    """Each score has a second part, whose keys all the heads share."""
    s = scores(q, k) + jnp.einsum("bqhd,bkd->bhqk", q_place, k_place, preferred_element_type=f32) / 8
    return mix(jax.nn.softmax(jnp.where(causal(q), s, -jnp.inf)), v)


@partial(attention, group=4)
def repeated_heads(q: Array, k: Array, v: Array) -> Array:
    return by_hand(q, jnp.repeat(k, 4, 2), jnp.repeat(v, 4, 2))


for size in (80, 96, 256):
    attention(partial(attend, is_causal=True), f"head_{size}", depth=size)
attention(by_hand, "head_192_128", depth=192, width=128)
attention(partial(attend, is_causal=True), "grouped_heads", depth=128, group=4)
attention(attend, "odd_length", tokens=1501)
attention(by_hand, "in_f16", dtype=jnp.float16)
attention(by_hand, "in_tf32", dtype=f32)


# Other chains.


def two_sets(n: int, m: int, d: int) -> list[Arg]:
    return [A(bf16, n, d, scale=d**-0.5), A(bf16, m, d, scale=d**-0.5)]


def distances(x: Array, y: Array) -> Array:
    squares = [jnp.square(each.astype(f32)).sum(1) for each in (x, y)]
    return squares[0][:, None] + squares[1] - 2 * jnp.dot(x, y.T, preferred_element_type=f32)


def kernel_sum(x: Array, y: Array, weights: Array) -> Array:
    return jnp.exp(-distances(x, y)).astype(bf16) @ weights


def contrastive(x: Array, y: Array) -> Array:
    logits, labels = 10 * jnp.dot(x, y.T, preferred_element_type=f32), jnp.arange(len(x))
    return nll(logits, labels) + nll(logits.T, labels)


def sigmoid_contrastive(x: Array, y: Array) -> Array:
    logits = 10 * jnp.dot(x, y.T, preferred_element_type=f32) - 5
    return -jax.nn.log_sigmoid((2 * jnp.eye(len(x)) - 1) * logits).sum() / len(x)


def gated_mlp(x: Array, gate: Array, up: Array, down: Array) -> Array:
    return (jax.nn.silu(x @ gate) * (x @ up)) @ down


def gated_halves(x: Array, up: Array, down: Array) -> Array:
    gate, value = jnp.split(x @ up, 2, -1)
    return (jax.nn.silu(gate) * value) @ down


def layer_norm(x: Array, w: Array, bias: Array, gain: Array) -> Array:
    return jax.nn.standardize((x @ w + bias).astype(f32)).astype(bf16) * gain


_SETS, _PAIRS = ((70, 300, 16), (8192, 8192, 128)), ((272, 272, 16), (8192, 8192, 128))
spelling("nearest_centre", lambda x, y: distances(x, y).argmin(1), two_sets, *_SETS)
spelling("chamfer", lambda x, y: (d := distances(x, y)).min(0).mean() + d.min(1).mean(), two_sets, *_SETS)
spelling("kernel_sum", kernel_sum, lambda n, m, d: [*two_sets(n, m, d), A(bf16, m, 16)], *_SETS, trained=3)
spelling("contrastive", contrastive, two_sets, *_PAIRS, trained=2)
spelling("sigmoid_contrastive", sigmoid_contrastive, two_sets, *_PAIRS, trained=2)
spelling(
    "classifier",
    lambda x, w, labels: nll(x @ w, labels),
    lambda n, v, d: [A(bf16, n, d), W(bf16, d, v), A(s32, n, high=v)],
    *_SETS,
    trained=2,
)
spelling(
    "gated_mlp",
    gated_mlp,
    lambda n, h, d: [A(bf16, n, d), W(bf16, d, h), W(bf16, d, h), W(bf16, h, d)],
    (300, 48, 16),
    (262144, 256, 64),
    trained=4,
)
spelling(
    "gated_halves",
    gated_halves,
    lambda n, h, d: [A(bf16, n, d), W(bf16, d, 2 * h), W(bf16, h, d)],
    (300, 48, 16),
    (262144, 256, 64),
    trained=3,
)
spelling(
    "gelu_mlp",
    lambda x, up, down: jax.nn.gelu(x @ up) @ down,
    lambda n, h, d: [A(bf16, n, d), W(bf16, d, h), W(bf16, h, d)],
    (70, 300, 16),
    (131072, 512, 128),
    trained=3,
)
spelling(
    "layer_norm",
    layer_norm,
    lambda n, d: [A(bf16, n, d), W(bf16, d, d), A(bf16, d), A(bf16, d)],
    (300, 48),
    (262144, 128),
)
