"""A Llama, trained and decoding, and ResNet-50."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.programs.basic import nll
from benchmarks.programs.frontier import attend, rmsnorm
from benchmarks.programs.registry import A, Arg, W, bf16, f32, program, s32


def llama_weights(layers: int, d: int, head: int, hidden: int, vocab: int) -> list[Arg]:
    """A quarter as many key and value heads as query heads."""
    gain = A(bf16, d, scale=0.5, positive=True)
    layer = [
        gain,
        W(bf16, d, d),
        W(bf16, d, d // 4),
        W(bf16, d, d // 4),
        W(bf16, d, d),
        gain,
        W(bf16, d, hidden),
        W(bf16, d, hidden),
        W(bf16, hidden, d),
    ]
    return [
        A(f32, head // 2, scale=0.1, positive=True),
        A(bf16, vocab, d),
        W(bf16, d, vocab),
        *layer * layers,
    ]


def llama(
    tokens: Array,
    positions: Array,
    attention: Callable[..., Array],
    frequency: Array,
    table: Array,
    head: Array,
    *weights: Array,
) -> Array:
    def rotate(x: Array) -> Array:
        angle = (positions[:, None] * frequency)[:, None]
        a, b = jnp.split(x.astype(f32), 2, -1)
        return jnp.concatenate(
            [a * jnp.cos(angle) - b * jnp.sin(angle), b * jnp.cos(angle) + a * jnp.sin(angle)], -1
        ).astype(bf16)

    x = table[tokens]
    for layer in range(len(weights) // 9):
        g1, wq, wk, wv, wo, g2, gate, up, down = weights[9 * layer : 9 * layer + 9]
        h = rmsnorm(x, g1)
        q, k, v = ((h @ w).reshape(*tokens.shape, -1, 2 * len(frequency)) for w in (wq, wk, wv))
        x = x + attention(layer, rotate(q), rotate(k), v).reshape(x.shape) @ wo
        h = rmsnorm(x, g2)
        x = x + (jax.nn.silu(h @ gate) * (h @ up)) @ down
    return x @ head


@program(
    lambda b, t, *s: [A(s32, b, t, high=s[-1]), *llama_weights(*s)],
    (2, 9, 1, 32, 8, 48, 41),
    (2, 4096, 4, 2048, 128, 5632, 32000),
    "model",
)
def llama_grad(tokens: Array, frequency: Array, *weights: Array) -> tuple[Array, ...]:
    def loss(weights: tuple[Array, ...]) -> Array:
        def causal(_: int, *qkv: Array) -> Array:
            return attend(*qkv, is_causal=True)

        return nll(
            llama(tokens, jnp.arange(tokens.shape[1]), causal, frequency, *weights), jnp.roll(tokens, -1, 1)
        )

    value, grads = jax.value_and_grad(loss)(weights)
    return value, *grads


def decode_args(b: int, t: int, layers: int, d: int, head: int, hidden: int, vocab: int) -> list[Arg]:
    cache = A(bf16, b, t, d // head // 4, head)
    return [A(s32, b, 1, high=vocab), *[cache] * (2 * layers), *llama_weights(layers, d, head, hidden, vocab)]


@program(decode_args, (2, 11, 2, 32, 8, 48, 41), (1, 2048, 16, 2048, 64, 8192, 128256), "model")
def llama_decode(tokens: Array, *rest: Array) -> tuple[Array, ...]:
    """One token's logits, and its keys and values, given those of the tokens before it."""
    layers = (len(rest) - 3) // 11
    cache, new = rest[: 2 * layers], []

    def cached(layer: int, q: Array, k: Array, v: Array) -> Array:
        new.extend([k, v])
        return attend(
            q, jnp.concatenate([cache[2 * layer], k], 1), jnp.concatenate([cache[2 * layer + 1], v], 1)
        )

    return llama(tokens, jnp.array([cache[0].shape[1]]), cached, *rest[2 * layers :]), *new


def resnet_blocks(width: int, depths: tuple[int, ...]) -> Iterator[tuple[int, int, int]]:
    """(inputs, middle, stride) of each bottleneck. Width 64 and depths (3, 4, 6, 3) make ResNet-50."""
    inputs = width
    for stage, depth in enumerate(depths):
        for block in range(depth):
            yield inputs, width << stage, 2 if stage and not block else 1
            inputs = 4 * width << stage


def resnet_args(n: int, side: int, width: int, depths: tuple[int, ...]) -> list[Arg]:
    def normed(k: int, i: int, o: int, gain: float = 1.0) -> list[Arg]:
        return [W(bf16, k, k, i, o), A(f32, o, scale=gain, positive=True), A(f32, o)]

    args = [A(bf16, n, side, side, 3), A(s32, n, high=10), *normed(7, 3, width)]
    for i, m, _ in resnet_blocks(width, depths):
        args += (
            normed(1, i, m)
            + normed(3, m, m)
            + normed(1, m, 4 * m, 0.1)
            + (normed(1, i, 4 * m) if i != 4 * m else [])
        )
    return [*args, W(bf16, 4 * m, 1000 if width == 64 else 10)]


@program(resnet_args, (4, 16, 4, (1, 1)), (128, 224, 64, (3, 4, 6, 3)), "model", compared=1)
def resnet50_grad(images: Array, labels: Array, *weights: Array) -> tuple[Array, ...]:
    """Rounding alone moves these gradients by up to 40%, XLA's too. So only the loss is compared."""

    def loss(weights: tuple[Array, ...]) -> Array:
        each = iter(weights)

        def layer(x: Array, stride: int = 1) -> Array:
            w, gain, bias = next(each), next(each), next(each)
            h = lax.conv_general_dilated(
                x, w, (stride,) * 2, [(len(w) // 2,) * 2] * 2, None, None, ("NHWC", "HWIO", "NHWC")
            ).astype(f32)
            mean = h.mean((0, 1, 2))
            return (
                (h - mean) * lax.rsqrt((h * h).mean((0, 1, 2)) - mean * mean + 1e-5) * gain + bias
            ).astype(bf16)

        x = jax.nn.relu(layer(images, 2))
        x = lax.reduce_window(
            x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0))
        )
        for i, m, stride in resnet_blocks(x.shape[-1], (3, 4, 6, 3) if x.shape[-1] == 64 else (1, 1)):
            y = layer(jax.nn.relu(layer(jax.nn.relu(layer(x)), stride)))
            x = jax.nn.relu(y + (layer(x, stride) if i != 4 * m else x))
        return nll(x.mean((1, 2)) @ next(each), labels)

    value, grads = jax.value_and_grad(loss)(weights)
    return value, *grads
