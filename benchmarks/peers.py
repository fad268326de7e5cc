"""The programs as a PyTorch user who wants speed writes them, at their benchmark sizes, and their timer.

A case gives the ways in which PyTorch can run its program, by name. ResNet-50 needs `torchvision`.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from benchmarks import timeline

bf16, f32 = torch.bfloat16, torch.float32
torch.backends.cudnn.benchmark = True
torch.set_float32_matmul_precision("high")
BACKENDS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash2": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}

Call = Callable[[], object]
Ways = dict[str, Call]
CASES: dict[str, Callable[[], Ways]] = {}


def case(make: Callable[[], Ways]) -> None:
    CASES[make.__name__] = make


def R(*shape: int, dtype: torch.dtype = bf16, grad: bool = False) -> Tensor:
    """A random tensor on the GPU."""
    return torch.randn(shape, device="cuda").to(dtype).requires_grad_(grad)


def heads(b: int, t: int, h: int, kv: int, d: int, grad: bool = False) -> list[Tensor]:
    return [R(b, t, n, d, grad=grad).transpose(1, 2) for n in (h, kv, kv)]


def on(backend: SDPBackend, call: Call) -> Call:
    def run() -> object:
        with sdpa_kernel(backend):
            return call()

    return run


def sdpa(q: Tensor, k: Tensor, v: Tensor, dy: Tensor | None = None, **how: object) -> Ways:
    def call() -> object:
        y = F.scaled_dot_product_attention(q, k, v, enable_gqa=q.shape[1] != k.shape[1], **how)
        return y if dy is None else torch.autograd.grad(y, (q, k, v), dy)

    return {name: on(backend, call) for name, backend in BACKENDS.items()}


def flex(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Callable | None = None,
    score: Callable | None = None,
    dy: Tensor | None = None,
    batch: int | None = None,
) -> Ways:
    blocks = mask and create_block_mask(mask, batch, None, q.shape[2], k.shape[2])
    f = torch.compile(flex_attention)

    def call() -> object:
        y = f(q, k, v, score, blocks, enable_gqa=q.shape[1] != k.shape[1])
        return y if dy is None else torch.autograd.grad(y, (q, k, v), dy)

    return {"flex_attention": call}


def plain(fn: Callable, *args: Tensor) -> Ways:
    """A function as it is written, and compiled."""
    f = torch.compile(fn)
    return {"eager": lambda: fn(*args), "torch.compile": lambda: f(*args)}


def rmsnorm(x: Tensor, gain: Tensor) -> Tensor:
    h = x.float()
    return (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * gain


def distances(x: Tensor, y: Tensor) -> Tensor:
    return x.float().square().sum(1)[:, None] + y.float().square().sum(1) - 2 * (x @ y.T).float()


@case
def mean_and_variance() -> Ways:
    return plain(lambda x: (x.mean(), x.var(correction=0)), R(1 << 27, dtype=f32))


@case
def batchnorm_relu() -> Ways:
    def normalize(x: Tensor, gain: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        h = x.float()
        mean, var = h.mean((0, 1, 2)), h.var((0, 1, 2), correction=0)
        return F.relu((h - mean) * torch.rsqrt(var + 1e-5) * gain + bias).to(bf16), mean, var

    return plain(normalize, R(256, 56, 56, 128), R(128, dtype=f32), R(128, dtype=f32))


@case
def causal_attention() -> Ways:
    return sdpa(*heads(8, 2048, 16, 16, 64), is_causal=True)


@case
def attention_128() -> Ways:
    qkv = heads(4, 4096, 16, 16, 128)
    return sdpa(*qkv, is_causal=True) | flex(*qkv, lambda b, h, i, j: i >= j)


@case
def attention_grad() -> Ways:
    return sdpa(*heads(8, 2048, 16, 16, 64, True), heads(8, 2048, 16, 16, 64)[0], is_causal=True)


@case
def window_attention() -> Ways:
    return flex(*heads(1, 8192, 32, 8, 128), lambda b, h, i, j: (i >= j) & (i - j < 1024))


@case
def softcap_alibi_attention() -> Ways:
    def score(s: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return 30 * torch.tanh(s / 30) - torch.exp2(-8.0 * (h + 1) / 16) * (i - j)

    return flex(*heads(4, 4096, 16, 16, 64), lambda b, h, i, j: i >= j, score)


@case
def padded_attention() -> Ways:
    lengths = torch.randint(288, 578, (64,), device="cuda")
    qkv = heads(64, 577, 12, 12, 64)
    mask = (torch.arange(577, device="cuda") < lengths[:, None])[:, None, None]
    return sdpa(*qkv, attn_mask=mask) | flex(*qkv, lambda b, h, i, j: j < lengths[b], batch=64)


@case
def long_decode_attention() -> Ways:
    return sdpa(heads(1, 1, 32, 8, 128)[0], *heads(1, 65536, 32, 8, 128)[1:])


@case
def narrow_mlp() -> Ways:
    return plain(
        lambda x, *ws: F.relu(F.relu(F.relu(F.relu(x @ ws[0]) @ ws[1]) @ ws[2]) @ ws[3]),
        R(4194304, 64),
        *[R(64, 64) for _ in range(4)],
    )


@case
def nearest_distance() -> Ways:
    return plain(lambda x, y: distances(x, y).amin(1), R(16384, 128), R(65536, 128))


@case
def linear_cross_entropy() -> Ways:
    return plain(
        lambda x, w, y: F.cross_entropy((x @ w).float(), y),
        R(16384, 512),
        R(512, 50304),
        torch.randint(50304, (16384,), device="cuda"),
    )


@case
def project_and_norm() -> Ways:
    return plain(
        lambda x, w, r, g: rmsnorm(x @ w + r, g), R(524288, 256), R(256, 256), R(524288, 256), R(256)
    )


@case
def fp8_matmul() -> Ways:
    x, w = (R(8192, 8192, dtype=torch.float8_e4m3fn) for _ in range(2))
    one = torch.ones((), device="cuda")
    return {"_scaled_mm": lambda: torch._scaled_mm(x, w.T, one, one, out_dtype=bf16)}


@case
def conv_nchw() -> Ways:
    return plain(lambda x, w: F.conv2d(x, w, padding=1).relu(), R(64, 256, 56, 56), R(256, 256, 3, 3))


@case
def depthwise_7x7() -> Ways:
    x, w = (t.to(memory_format=torch.channels_last) for t in (R(128, 128, 56, 56), R(128, 1, 7, 7)))
    return {"eager": lambda: F.conv2d(x, w, padding=3, groups=128)}


@case
def top_50() -> Ways:
    x = R(256, 128256, dtype=f32)
    return {"eager": lambda: x.topk(50)}


@case
def long_sort() -> Ways:
    x = R(1 << 24, dtype=f32)
    return {"eager": lambda: x.sort()}


@case
def histogram() -> Ways:
    x = torch.randint(256, (1 << 26,), device="cuda", dtype=torch.int32)
    return {
        "bincount": lambda: torch.bincount(x, minlength=256),
        "histc": lambda: torch.histc(x, 256, 0, 256),
    }


@case
def experts() -> Ways:
    def f(x: Tensor, w: Tensor, choice: Tensor) -> Tensor:
        order = choice.argsort()
        y = torch._grouped_mm(x[order], w, offs=torch.histc(choice, 16, 0, 16).cumsum(0, dtype=torch.int32))
        return torch.empty_like(y).index_copy_(0, order, y)

    return plain(
        f, R(16384, 2048), R(16, 2048, 2048), torch.randint(16, (16384,), device="cuda", dtype=torch.int32)
    )


def llama_weights(
    layers: int, d: int, head: int, hidden: int, vocab: int, grad: bool = False
) -> list[Tensor]:
    shapes = [(d,), (d, d), (d, d // 4), (d, d // 4), (d, d), (d,), (d, hidden), (d, hidden), (hidden, d)]
    return [(R(*s) * s[0] ** -0.5).requires_grad_(grad) for s in [(vocab, d), (d, vocab), *shapes * layers]]


def llama(
    tokens: Tensor,
    positions: Tensor,
    attention: Callable[..., Tensor],
    frequency: Tensor,
    table: Tensor,
    head: Tensor,
    *weights: Tensor,
) -> Tensor:
    def rotate(x: Tensor) -> Tensor:
        angle = (positions[:, None] * frequency)[:, None]
        a, b = x.float().chunk(2, -1)
        return torch.cat([a * angle.cos() - b * angle.sin(), b * angle.cos() + a * angle.sin()], -1).to(bf16)

    x = F.embedding(tokens, table)
    for layer in range(len(weights) // 9):
        g1, wq, wk, wv, wo, g2, gate, up, down = weights[9 * layer : 9 * layer + 9]
        h = rmsnorm(x, g1)
        q, k, v = ((h @ w).view(*tokens.shape, -1, 2 * len(frequency)) for w in (wq, wk, wv))
        mixed = attention(layer, *(t.transpose(1, 2) for t in (rotate(q), rotate(k), v)))
        x = x + mixed.transpose(1, 2).reshape(x.shape) @ wo
        h = rmsnorm(x, g2)
        x = x + (F.silu(h @ gate) * (h @ up)) @ down
    return x @ head


@case
def llama_grad() -> Ways:
    weights = llama_weights(4, 2048, 128, 5632, 32000, grad=True)
    tokens, frequency = torch.randint(32000, (2, 4096), device="cuda"), R(64, dtype=f32)

    def causal(_: int, *qkv: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(*qkv, is_causal=True, enable_gqa=True)

    @torch.compile
    def loss(tokens: Tensor, *weights: Tensor) -> Tensor:
        logits = llama(tokens, torch.arange(4096, device="cuda"), causal, frequency, *weights)
        return F.cross_entropy(logits.float().flatten(0, 1), tokens.roll(-1, 1).flatten())

    return {
        "torch.compile + cudnn": on(
            BACKENDS["cudnn"], lambda: torch.autograd.grad(loss(tokens, *weights), weights)
        )
    }


@case
def llama_decode() -> Ways:
    weights = llama_weights(16, 2048, 64, 8192, 128256)
    tokens, frequency = torch.randint(128256, (1, 1), device="cuda"), R(32, dtype=f32)
    cache, at = [R(1, 8, 2049, 64) for _ in range(32)], torch.tensor([2048], device="cuda")

    def cached(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(
            q,
            cache[2 * layer].index_copy_(2, at, k),
            cache[2 * layer + 1].index_copy_(2, at, v),
            enable_gqa=True,
        )

    f = torch.compile(lambda: llama(tokens, at, cached, frequency, *weights))
    return {"torch.compile": f}


@case
def gpt_grad() -> Ways:
    d = 768

    def layer() -> list[Tensor]:
        return [
            R(d, dtype=f32),
            R(d, dtype=f32),
            R(d, 3 * d),
            R(d, d),
            R(d, dtype=f32),
            R(d, dtype=f32),
            R(d, 4 * d),
            R(4 * d, d),
        ]

    weights = [(w * 0.03).requires_grad_() for w in [R(50304, d), *(w for _ in range(12) for w in layer())]]
    tokens = torch.randint(50304, (8, 1024), device="cuda")

    def norm(x: Tensor, g: Tensor, b: Tensor) -> Tensor:
        return F.layer_norm(x.float(), (d,), g, b).to(bf16)

    @torch.compile
    def loss(tokens: Tensor, table: Tensor, *weights: Tensor) -> Tensor:
        x = F.embedding(tokens, table)
        for i in range(0, len(weights), 8):
            g1, b1, qkv, out, g2, b2, up, down = weights[i : i + 8]
            q, k, v = (p.view(8, 1024, 12, 64).transpose(1, 2) for p in (norm(x, g1, b1) @ qkv).chunk(3, -1))
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + mixed.transpose(1, 2).reshape(8, 1024, d) @ out
            x = x + F.gelu(norm(x, g2, b2) @ up, approximate="tanh") @ down
        return F.cross_entropy((x @ table.T).float().flatten(0, 1), tokens.roll(-1, 1).flatten())

    return {
        "torch.compile + cudnn": on(
            BACKENDS["cudnn"], lambda: torch.autograd.grad(loss(tokens, *weights), weights)
        )
    }


@case
def resnet50_grad() -> Ways:
    import torchvision

    model = torchvision.models.resnet50().cuda().to(bf16, memory_format=torch.channels_last)
    x, y = R(128, 3, 224, 224).to(memory_format=torch.channels_last), torch.randint(10, (128,), device="cuda")
    loss = torch.compile(lambda: F.cross_entropy(model(x).float(), y))
    return {"torch.compile": lambda: torch.autograd.grad(loss(), list(model.parameters()))}


def measure(name: str, take_turn: Callable[[], None]) -> dict[str, Any]:
    """Each way's time or failure. All are compiled and run once before `take_turn`, and timed after it."""
    ways, results = CASES[name](), {}

    def attempt(way: str, action: Callable[[Call], object]) -> None:
        try:
            results[way] = {"us": action(ways[way])}
        except Exception as error:
            results[way] = {"failure": f"{type(error).__name__}: {error}"[:300]}
            del ways[way]

    for way in list(ways):
        attempt(way, _run)
    _kernel_us(lambda: R(1))  # The profiler is slow to start, and the card is not yet ours alone.
    torch.cuda.empty_cache()
    take_turn()
    for way in list(ways):
        attempt(way, _kernel_us)
    return {"torch": str(torch.__version__), "peers": results}


def _run(call: Call) -> None:
    call()
    torch.cuda.synchronize()


def _kernel_us(call: Call) -> float:
    return timeline.times(call, lambda _: torch.cuda.synchronize())["us"]
