"""Programs whose best peer is a hand-written kernel or a library, written as users write them."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.programs.basic import nll
from benchmarks.programs.registry import A, Arg, W, bf16, f32, program, s32

attend = jax.nn.dot_product_attention


def heads(b: int, t: int, h: int, kv: int, d: int) -> list[Arg]:
    return [A(bf16, b, t, h, d), A(bf16, b, t, kv, d), A(bf16, b, t, kv, d)]


def rmsnorm(x: Array, gain: Array) -> Array:
    h = x.astype(f32)
    return (h * lax.rsqrt((h * h).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype) * gain


# Attention.


@program(heads, (1, 70, 2, 2, 32), (4, 4096, 16, 16, 128), "attention")
def attention_128(q: Array, k: Array, v: Array) -> Array:
    return attend(q, k, v, is_causal=True)


@program(lambda *s: [*heads(*s), heads(*s)[0]], (1, 70, 2, 2, 16), (8, 2048, 16, 16, 64), "attention")
def attention_grad(q: Array, k: Array, v: Array, dy: Array) -> tuple[Array, ...]:
    y, back = jax.vjp(lambda *qkv: attend(*qkv, is_causal=True), q, k, v)
    return y, *back(dy)


@program(heads, (1, 72, 4, 2, 16), (1, 8192, 32, 8, 128), "attention")
def window_attention(q: Array, k: Array, v: Array) -> Array:
    return attend(q, k, v, is_causal=True, local_window_size=(q.shape[1] // 8 - 1, 0))


@program(heads, (2, 37, 3, 3, 16), (4, 4096, 16, 16, 64), "attention")
def softcap_alibi_attention(q: Array, k: Array, v: Array) -> Array:
    t, h, d = q.shape[1:]
    distance = jnp.arange(t)[:, None] - jnp.arange(t)
    slope = 2.0 ** (-8.0 * jnp.arange(1, h + 1) / h)
    s = 30 * jnp.tanh(jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=f32) * d**-0.5 / 30)
    s = jnp.where(distance >= 0, s - slope[:, None, None] * distance, -jnp.inf)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(s).astype(bf16), v)


@program(
    lambda b, t, *s: [*heads(b, t, *s), A(s32, b, low=t // 2, high=t + 1)],
    (3, 21, 2, 2, 16),
    (64, 577, 12, 12, 64),
    "attention",
)
def padded_attention(q: Array, k: Array, v: Array, lengths: Array) -> Array:
    return attend(q, k, v, key_value_seq_lengths=lengths)


@program(
    lambda t, h, kv, d: [heads(1, 1, h, kv, d)[0], *heads(1, t, h, kv, d)[1:]],
    (150, 4, 2, 16),
    (65536, 32, 8, 128),
    "attention",
)
def long_decode_attention(q: Array, k: Array, v: Array) -> Array:
    return attend(q, k, v)


# Other products whose results need not reach memory.


@program(lambda n, d: [A(bf16, n, d)] + [W(bf16, d, d)] * 4, (45, 16), (4194304, 64), "chained")
def narrow_mlp(x: Array, *layers: Array) -> Array:
    for w in layers:
        x = jax.nn.relu(x @ w)
    return x


@program(lambda n, m, d: [A(bf16, n, d), A(bf16, m, d)], (21, 75, 16), (16384, 65536, 128), "chained")
def nearest_distance(x: Array, y: Array) -> Array:
    def squares(a: Array) -> Array:
        return jnp.square(a.astype(f32)).sum(1)

    return (squares(x)[:, None] + squares(y) - 2 * jnp.dot(x, y.T, preferred_element_type=f32)).min(1)


@program(
    lambda n, d, v: [A(bf16, n, d), W(bf16, d, v), A(s32, n, high=v)],
    (13, 16, 83),
    (16384, 512, 50304),
    "chained",
)
def linear_cross_entropy(x: Array, w: Array, labels: Array) -> Array:
    return nll(x @ w, labels)


@program(
    lambda n, d: [A(bf16, n, d), W(bf16, d, d), A(bf16, n, d), A(bf16, d)], (19, 32), (524288, 256), "chained"
)
def project_and_norm(x: Array, w: Array, residual: Array, gain: Array) -> Array:
    return rmsnorm(x @ w + residual, gain)


# Work that libraries do.


@program(lambda n: [A(jnp.float8_e4m3fn, n, n)] * 2 + [A(f32, positive=True)], (48,), (8192,), "library")
def fp8_matmul(x: Array, w: Array, scale: Array) -> Array:
    return (jnp.dot(x, w.T, preferred_element_type=f32) * scale).astype(bf16)


@program(
    lambda n, c, h: [A(bf16, n, c, h, h), A(bf16, c, c, 3, 3, scale=(9 * c) ** -0.5)],
    (2, 8, 7),
    (64, 256, 56),
    "library",
)
def conv_nchw(x: Array, w: Array) -> Array:
    return jax.nn.relu(lax.conv(x, w, (1, 1), "SAME"))


@program(lambda n, c, h: [A(bf16, n, h, h, c), W(bf16, 7, 7, 1, c)], (2, 8, 9), (128, 128, 56), "library")
def depthwise_7x7(x: Array, w: Array) -> Array:
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"), x.shape[-1])


@program(lambda n, v: [A(f32, n, v)], (3, 300), (256, 128256), "library")
def top_50(logits: Array) -> tuple[Array, ...]:
    return lax.top_k(logits, 50)


@program(lambda n: [A(f32, n)], (1001,), (1 << 24,), "library")
def long_sort(x: Array) -> Array:
    return jnp.sort(x)


@program(lambda n: [A(s32, n, high=256)], (999,), (1 << 26,), "library")
def histogram(x: Array) -> Array:
    return jnp.bincount(x, length=256)


@program(
    lambda n, d, e: [A(bf16, n, d), A(bf16, e, d, d, scale=d**-0.5), A(s32, n, high=e)],
    (24, 16, 3),
    (16384, 2048, 16),
    "library",
)
def experts(x: Array, w: Array, choice: Array) -> Array:
    order = jnp.argsort(choice)
    y = lax.ragged_dot(x[order], w, jnp.bincount(choice, length=len(w)))
    return jnp.zeros_like(y).at[order].set(y)


@program(lambda b, t: [A(f32, b, t), A(f32, b, t, scale=t**-0.5)], (3, 20), (2048, 8192), "library")
def fft_convolution(x: Array, kernel: Array) -> Array:
    n = 2 * x.shape[1]
    return jnp.fft.irfft(jnp.fft.rfft(x, n) * jnp.fft.rfft(kernel, n))[:, : n // 2]


@program(lambda n, d: [A(f32, n, d), A(f32, n)], (17, 3), (4096, 8), "library")
def gaussian_process(x: Array, y: Array) -> Array:
    factor = jnp.linalg.cholesky(jnp.exp(-jnp.square(x[:, None] - x).sum(-1)) + jnp.eye(len(x)))
    z = jax.scipy.linalg.solve_triangular(factor, y, lower=True)
    return 0.5 * z @ z + jnp.log(jnp.diag(factor)).sum()


@program(lambda b, t, d: [A(f32, b, t, d)] * 2, (2, 37, 5), (8, 4096, 2048), "library")
def gated_recurrence(gate: Array, x: Array) -> Array:
    def step(early: tuple[Array, ...], late: tuple[Array, ...]) -> tuple[Array, ...]:
        return (early[0] * late[0], late[0] * early[1] + late[1])

    return lax.associative_scan(step, (jax.nn.sigmoid(gate), x), axis=1)[1]
