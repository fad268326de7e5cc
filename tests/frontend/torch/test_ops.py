"""Each op against eager PyTorch, on awkward inputs. A family is one program, which the interpreter runs."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

import xlab
from xlab.hlo.arguments import as_numpy

torch = pytest.importorskip("torch")
F, aten = torch.nn.functional, torch.ops.aten

from xlab.frontend.torch import recorder  # noqa: E402
from xlab.frontend.torch.lowering import LOWERINGS  # noqa: E402


def tensors():
    def normal(*sizes):
        return torch.randn(sizes, generator=generator)

    generator = torch.Generator().manual_seed(0)
    odd = [0.0, -0.0, 0.5, -1.5, 2.5, 1.0, -7.25, 1e-20, 30.0, math.inf, -math.inf, math.nan]
    return {
        "odd": torch.tensor(odd).reshape(3, 4),
        "x": normal(3, 4),
        "y": normal(3, 4),
        "v": normal(4),
        "h": normal(3, 4).bfloat16(),
        "d": normal(4).double(),
        "cube": normal(2, 3, 4),
        "image": normal(2, 4, 7, 6),
        "volume": normal(1, 2, 5, 4, 5),
        "w": normal(6, 2, 3, 2),
        "i": torch.tensor([[7, -7, 0, 2**40], [-1, 5, -6, 3], [3, 3, -2, 3]]),
        "j": torch.tensor([2, -2, 3, -5], dtype=torch.int32),
        "u": torch.tensor([0, 1, 200, 255], dtype=torch.uint8),
        "at": torch.tensor([[2, 0, 1, 1], [0, 0, 2, 1]]),
        "b": normal(3, 4) > 0,
        "s": torch.tensor(1.5, dtype=torch.float64),
        "experts": normal(3, 8, 8).bfloat16(),
        "ends": torch.tensor([3, 3, 8], dtype=torch.int32),
        "none": torch.zeros(0, 4),
        "square": normal(2, 3, 3) + 3 * torch.eye(3),
        "steps": normal(7, 2, 4).log_softmax(2),
        "last": normal(2, 4, 7, 6).contiguous(memory_format=torch.channels_last),
    }


def gradient(function, *arguments):
    arguments = [each.detach().requires_grad_() for each in arguments]
    result = function(*arguments)
    weights = torch.arange(result.numel()).reshape(result.shape).cos()
    return result, torch.autograd.grad((result * weights).sum(), arguments)


def changed(x, statement, **names):
    exec(statement, {"torch": torch, "t": (t := x.clone()), **names})
    return t


UNARY = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor isinf isnan log "
    "log10 log1p log2 logical_not neg reciprocal relu round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"
)
BINARY = (
    "add sub mul div floor_divide fmod remainder maximum minimum atan2 eq ne lt le gt ge "
    "logical_and logical_or logical_xor"
)
REDUCTIONS = "sum prod amax amin argmax argmin any all max min cumsum cumprod"

FAMILIES = {
    "unary": [f"torch.{name}({x})" for name in UNARY.split() for x in ("odd", "h", "j")],
    "binary": [f"torch.{name}({x})" for name in BINARY.split() for x in ("odd, v", "i, j", "h, s", "u, j")],
    "pointwise": """
        torch.add(x, j, alpha=-2); torch.sub(i, 3, alpha=2); 2 - h; h * 0.1; u + 100; b + b; b * x; j / 2
        j > 2.5; x + d; torch.div(i, j, rounding_mode="trunc"); torch.div(x, v, rounding_mode="trunc")
        torch.tensor(1.0) // 0.1; odd // 0; odd ** 2; x ** 3; odd ** -0.5; x.abs() ** 0.5; x.abs() ** y
        2 ** x; j ** 3; x ** 0; x ** -1; torch.hypot(x, v); i & j; i | 3; i ^ j; ~i; ~b; b ^ b[0]; j << 2
        j >> 1; u >> 1; torch.bitwise_left_shift(j, 1); torch.bitwise_right_shift(i, 2); odd.clamp(-1, 1)
        j.clamp(min=0.5); x.clamp(y, v); torch.where(b, i, x); torch.where(b, 1, 0.5)
        x.masked_fill(b, -math.inf); F.gelu(x); F.gelu(h, approximate="tanh"); F.silu(x); F.elu(x)
        F.leaky_relu(odd); F.hardtanh(odd); F.softplus(x); u.abs(); odd.bool(); (x * 9).int()
        i.to(torch.uint8); b.half(); torch.complex(x, v).abs(); (torch.complex(x, y).conj() * 2j).real
        torch.copysign(x, odd); torch.fmax(odd, v); torch.fmin(v, odd); odd.signbit(); j.signbit()
        x.round(decimals=1); torch.lerp(x, y, 0.3); odd.nan_to_num(); none + v; x.view(torch.int32)
        x.view(torch.int16); gradient(lambda x: (x * (1 + 2j) / 3j).exp().real, x)
    """,
    "reductions": [
        f"torch.{name}({x})" for name in REDUCTIONS.split() for x in ("odd, 1", "j, 0", "u, 0", "s, 0")
    ],
    "statistics": """
        odd.cummax(1); i.cummin(0); x.kthvalue(2)
        x.sum(); b.sum(0); b.cumsum(1); b.max(0); none.sum(0); none.mean(0); h.mean((0, 1), keepdim=True)
        j.sum(dtype=torch.float64); odd.max(); i.min(); i.argmax(); cube.var((0, 2))
        torch.var_mean(cube, 1, correction=0, keepdim=True); x.std(); x.logsumexp(0); x.norm(dim=1)
        odd.softmax(1); h.log_softmax(0); s.softmax(0); odd.flatten().sort(stable=True)
        i.sort(dim=0, descending=True, stable=True); odd.topk(2, 0).values; x.topk(3, largest=False)
        x.argsort(); (-odd).topk(1).values; gradient(lambda x, v: F.layer_norm(x, [4], v, v), cube, v)
        gradient(lambda x, v: F.group_norm(x, 2, v, v), image, v)
        gradient(lambda x, v: F.batch_norm(x, None, None, v, v, True), image, v)
        F.batch_norm(image, v, v.abs()); F.rms_norm(x, [4], v)
        gradient(lambda x: F.cross_entropy(x, at[0, :3], ignore_index=1, label_smoothing=0.1), x)
    """,
    "views": """
        x.T; x[1:, ::2].T; cube[1, :, 1:3]; cube.permute(2, 0, 1).reshape(4, 6); v.expand(2, 3, 4)
        x[:, None].expand(3, 2, 4)[1:]; x.diagonal(1); cube.diagonal(0, 1, 2); image[..., ::4, 1::5]
        v.unfold(0, 2, 1); x.as_strided((2, 2), (3, 2), 1); x[2:1]; x[1, 2]; x.split([1, 3], 1)
        cube.unbind(1); x.flatten()[1:11].view(2, 5)[:, 1:]
        image.contiguous(memory_format=torch.channels_last)[:, 1]; changed(x, "t[1:, ::2] = 5")
        changed(x, "t.T[1].mul_(2)"); changed(x, "t.diagonal().zero_()"); changed(x, "t[0] = t[1]")
        changed(x, "a = t[0];t += 1;t[2] = a"); changed(j, "t <<= 1;t //= 3"); changed(h, "t.add_(y)", y=y)
        changed(x, "t.t_()"); changed(x, "torch.mul(y, 2, out=t)", y=y)
        changed(x, "t.flatten()[1:11].view(2, 5)[:, 1:].fill_(3)")
        changed(x, "torch._foreach_add_([t[0], t[1]], 2)"); x.slice_scatter(y[:, :2], 1, 0, 4, 2)
        x.select_scatter(v, 0, -1)
    """,
    "movement": """
        gradient(lambda x: F.pad(x, (2, 1, -1, 3), "replicate"), image)
        torch.cat([x, none, i]); torch.stack([x, y], -1); F.pad(x, (1, -2, 0, 2), value=3); x.flip(0, 1)
        x.repeat(2, 1, 2); x.roll(1, 1); cube.tril(1); x.triu(-1); torch.arange(5); torch.arange(1, 4)
        torch.arange(3, -2, -0.75); torch.linspace(0, 1, 5); torch.eye(3); torch.full((2,), 7)
        torch.full_like(j, 2.5); x.new_full((2,), 3); torch.zeros(2); torch.ones(2); x.new_ones(2)
        x.new_zeros(2); torch.ones_like(b); torch.zeros_like(h); torch.scalar_tensor(2)
        torch.tensor([[1, 2]]) + 1; x.repeat_interleave(2, 0)
        [F.pad(image, (2, 1, 0, 3), mode) for mode in ("reflect", "replicate", "circular")]
        F.pixel_shuffle(image, 2); F.pad(cube, (1, 2), "reflect"); F.pad(volume, (1,) * 6, "reflect")
        F.pad(volume, (1,) * 6, "replicate"); F.fold(F.unfold(image, 2), (7, 6), 2)
    """,
    "indexing": """
        x.histc(3, -1, 1); torch.searchsorted(v.sort()[0], odd)
        torch.searchsorted(i.sort()[0], i, right=True)
        [gradient(lambda x: F.embedding_bag(at, x, mode=mode, padding_idx=1), x) for mode in ("sum", "mean")]
        gradient(lambda x, at: F.grid_sample(x, at, align_corners=True), image, cube.reshape(2, 2, 3, 2))
        gradient(lambda x, g: torch._weight_norm(x, g, 0), x, y[:, :1].clone())
        cube.roll((1, 1, 2), (0, 1, 2)); x.histc(3); x[:1, :1].histc(3); torch.eye(3).nonzero()
        gradient(lambda x: x[:, ~torch.eye(3, 4).bool()], cube); x.masked_select(torch.arange(4) > 1)
        changed(cube, "t[:, k > 0] = y[:2, :2, None]", k=at[0, :3], y=y)
        changed(x, "t[k < 0] = v", k=i, v=v)
        x[at]; x[:, at - 3]; cube[at[1] % 2, :, at[0]]; image[:, at, at[0]]; x.gather(0, at)
        x.gather(1, at[:, :2]); x.index_select(1, at[0]); x.scatter(1, at[:1, :3], y)
        x.scatter(0, at[:1], 2.0); x.scatter_add(0, at, y); x.index_add(1, at[0], y)
        x.index_fill(0, at[0], 1)
        [x.scatter_reduce(0, at, y, how) for how in ("sum", "prod", "mean", "amax", "amin")]
        [i.scatter_reduce(0, at, i % 9 - 4, how, include_self=False) for how in ("prod", "mean", "amax")]
        x.index_put((at[0],), v, accumulate=True); changed(x, "t[b] = 0", b=b)
        changed(x, "t[b[:, 0]] = v", b=b, v=v); changed(x, "t[:, k] = 1", k=at[0] - 3)
        gradient(lambda x, y: x.masked_scatter(b, y), x, cube)
        F.one_hot(at, 3); x.take(at); gradient(lambda x: x[at], x)
        gradient(lambda x: F.embedding(at, x, 1, scale_grad_by_freq=True), x)
        [F.embedding_bag(at[0], x, at[1, :3], mode=mode, padding_idx=1) for mode in ("sum", "mean", "max")]
        [gradient(lambda x: F.interpolate(x, (9, 4), mode=mode), image) for mode in ("nearest", "bilinear")]
        F.grid_sample(image, cube.reshape(2, 2, 3, 2), align_corners=False)
    """,
    "products": """
        gradient(lambda a, b: torch._grouped_mm(a, b, ends), experts[0], experts)
        x @ y.T; cube @ cube.mT; x @ v; v @ v; i @ i.T % 5; h @ h.T; none.T @ none
        torch.addmm(v, x.T, y, beta=2, alpha=0.5); torch.addmm(odd[2], x.T, y, beta=0)
        torch.addmv(v, x.T, y[:, 0]); torch.baddbmm(s.float(), cube, cube.mT); j.addmv(j.diag(), j, beta=2.5)
        torch.einsum("bij,kj->bik", cube, x)
        gradient(lambda x, w, b: F.conv2d(x, w, b, (2, 3), (1, 0), (1, 2), 2), image, w, w[:, 0, 0, 0])
        gradient(lambda x, w: F.conv_transpose2d(x, w[:4], v, 2, 1, (1, 0), 2, (2, 1)), image, w)
        gradient(lambda x, w: F.conv1d(x, w.reshape(3, 1, 4), padding=5, groups=3), cube, x)
        F.conv3d(volume, volume[..., :2, :2, :2]); [torch.cdist(cube, x, p) for p in (0, 1, 2, 3, math.inf)]
        F.pdist(x); torch.fft.rfft(x); torch.fft.irfft(torch.complex(x, y), norm="ortho")
        torch.fft.ifft2(torch.complex(cube, x), dim=(0, 2))
    """,
    "pooling": """
        gradient(lambda x: F.adaptive_max_pool2d(x, (3, 4)), image); F.adaptive_max_pool3d(volume, 3)
        gradient(lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True), image)
        gradient(lambda x: F.max_pool2d(x, 2, 1, dilation=2), image)
        F.max_pool2d(odd[None], 2, 1, return_indices=True); gradient(lambda x: F.max_pool3d(x, 2), volume)
        F.max_pool1d(cube, 2)
        [gradient(lambda x: F.avg_pool2d(x, 3, 2, 1, True, pad), image) for pad in (True, False)]
        gradient(lambda x: F.avg_pool3d(x, 2, divisor_override=3), volume); F.avg_pool1d(cube, 3, 1)
        F.adaptive_avg_pool1d(cube, 3); gradient(lambda x: F.adaptive_avg_pool2d(x, (3, 2)), image)
        gradient(lambda x: F.adaptive_avg_pool3d(x, (7, 2, 2)), volume)
        gradient(lambda x: F.adaptive_max_pool2d(x, (1, 2)), image)
    """,
    "linear algebra": """
        [gradient(lambda a: L.cholesky(a @ a.mT, upper=upper), square) for upper in (False, True)]
        gradient(L.solve, square, cube); gradient(L.solve, square[0], v[:3]); gradient(L.inv, square)
        L.solve(square, cube.mT, left=False); gradient(L.det, square); L.det(square * 0)
        gradient(lambda a: L.slogdet(a.mT)[1], square); L.slogdet(-square.flip(1)); L.lu(x); L.lu(cube.mT)
        L.lu_solve(*L.lu_factor(square), cube, adjoint=True); L.solve_triangular(square, x, upper=True)
        L.solve_triangular(square, x.T, upper=False, left=False, unitriangular=True)
        torch.cholesky_solve(x, square.tril()); torch.cholesky_inverse(square.triu(), True)
        torch.triangular_solve(x, square, transpose=True); L.qr(x); L.qr(cube.mT, "complete"); L.qr(x.T, "r")
        L.householder_product(x.T, v[:2]); torch.ormqr(x.T, v[:3], y, left=False); L.eigh(square, "U")[0]
        gradient(lambda a: L.eigh(a + a.mT)[1].abs(), square); L.eigvals(square).abs().sort()[0]
        [each.abs() for each in L.svd(cube)]; gradient(L.svdvals, x.T); L.pinv(cube); L.matrix_rank(x.T @ x)
        gradient(L.matrix_exp, square.double()); L.inv(torch.complex(square, x[:, 1:])).real
    """,
    "decompositions": """
        [torch.lgamma(each) for each in (odd, x, j, d * 1e3)]; odd.digamma(); gradient(torch.digamma, x)
        odd.erfinv(); (x / 3).erfinv(); gradient(lambda x: x.logcumsumexp(2), image); odd.logcumsumexp(0)
        odd.median(1); odd.nanmedian(1, True); i.median(); odd.nanmedian(); odd.angle()
        torch.complex(x, y).conj_physical().angle(); x.put(at[0], v, True); x.take(at[0, 0])
        gradient(lambda x, y: x.index_reduce(1, at[0], y, "mean"), x, y)
        torch.addbmm(v, cube.mT, cube, beta=2)
        x.as_strided_scatter(v[:2], (2,), (5,), 1); v.repeat_interleave(at[0], output_size=4)
        changed(x, "torch.embedding_renorm_(t, at, 1.5, 2)", at=at); gradient(F.rrelu, x)
        gradient(lambda a, b: torch.cdist(a, b, 3), cube, x); gradient(F.pdist, x)
        gradient(lambda x: F.ctc_loss(x, at + 1, (7, 3), (4, 3), zero_infinity=True), steps)
        gradient(lambda x: F.ctc_loss(x, at[0, :3] + 1, at[:, 1] + 3, at[:, 2], reduction="none"), steps)
        gradient(lambda x, v: F.gaussian_nll_loss(x, y, v.abs(), True, 0.5), x, v[:3])
        gradient(lambda x: F.multilabel_margin_loss(x, at - 1), x[:2])
        gradient(lambda x: F.embedding_bag(at[0], x, at[1, :3], mode="max"), x)
        gradient(lambda x, w: F.embedding_bag(at, x, None, mode="sum", per_sample_weights=w), x, y[:2])
        gradient(lambda x: F.interpolate(x, (3, 9), mode="bicubic", antialias=True), image)
        F.interpolate(image, scale_factor=0.6, mode="bilinear", antialias=True)
    """,
    "memory formats": """
        gradient(lambda x, w: F.conv2d(x, w, None, 2, 1, 1, 2).relu(), last, w)
        gradient(lambda x, w: F.conv_transpose2d(x, w[:4], v, 2, 1, (1, 0), 2), image, w.mT.contiguous().mT)
        gradient(lambda x, v: F.batch_norm(x, None, None, v, v, True), last, v); last + image; image * last
        gradient(lambda x: F.max_pool2d(x, (3, 2), 2, 1), last); gradient(lambda x: F.avg_pool2d(x, 3), last)
        last.sum(2); last.max(0); last.argmax(3); last.cumsum(1); last.flip(1, 3); last * x[:2, :, None, None]
        torch.cat([last.sin(), image[:, 1:]], 1); F.pad(last, (1, 0, 0, 2))
        cube.permute(1, 2, 0) + x[..., None]
        gradient(lambda x: x[:, 1:, -6::2, 3], last); gradient(lambda x: x[1:1].sum() + x[-1], last)
    """,
    "attention": """
        gradient(lambda q, k: attend(q, k, k.cos(), is_causal=True), image, image[:, :, :5])
        gradient(lambda q: attend(q, q, q, scale=2.0), cube)
        gradient(lambda q, k: attend(q, k, k, enable_gqa=True), image, image[:, :2])
        gradient(lambda q, m: attend(q, q, q, m), cube, x[:, :3])
        gradient(lambda q: attend(q, q, q, torch.ones(3, 3).tril(-1).bool()), cube)
    """,
}


def expressions(family):
    cases = FAMILIES[family]
    return re.split(r"; |\n\s*", cases.strip()) if isinstance(cases, str) else cases


def results(cases, given):
    helpers = {"gradient": gradient, "changed": changed, "attend": F.scaled_dot_product_attention}
    names = {"torch": torch, "F": F, "L": torch.linalg, "math": math, **helpers, **given}
    found = {each: torch.utils._pytree.tree_leaves(eval(each, names)) for each in cases}
    return {f"{each} #{n}": x for each, leaves in found.items() for n, x in enumerate(leaves)}


def differences(found, expected):
    for name, tensor in expected.items():
        tolerance = 1e-2 if tensor.dtype in (torch.bfloat16, torch.float16) else 2e-5
        try:
            torch.testing.assert_close(found[name], tensor, rtol=tolerance, atol=tolerance, equal_nan=True)
        except AssertionError as error:
            yield f"{name}: {error}"


@pytest.mark.parametrize("family", FAMILIES)
def test_ops_match_eager(family):
    from xlab.runtime.tensors import from_host

    cases, given = expressions(family), tensors()
    module = xlab.trace(lambda given: results(cases, given), given)
    flat = [from_host(each) for each in xlab.evaluate(module, given)]
    found = module.flatten.rebuild(module.flatten.in_logical_order(flat))
    assert not "\n".join(differences(found, results(cases, given)))


def test_kernels_agree_on_what_only_pytorch_writes():
    cases = [
        "odd.flatten().sort(stable=True)",
        "x.topk(2, 0)",
        "L.solve(square, cube), L.cholesky(x @ x.T), L.svdvals(x), x.lgamma(), (x / 3).erfinv()",
        "odd.max(1)",
        "F.max_pool2d(image, 3, 2, 1, return_indices=True)",
        "gradient(lambda x: F.max_pool2d(x, 3, 2, 1), image)",
        "j.cumsum(0)",
        "i // j",
        "x.scatter_add(0, at, y)",
        "changed(x, 't[1:, ::2] = 5')",
    ]
    compiled = xlab.explore(lambda given: results(cases, given), given := tensors())
    assert not "\n".join(differences(compiled(given), results(cases, given)))


def test_random_ops_have_their_distributions():
    def draws(x):
        return (
            (torch.rand(4000), 0.5, 12**-0.5),
            (torch.rand_like(x, dtype=torch.bfloat16), 0.5, 12**-0.5),
            (x.clone().uniform_(1, 3), 2, 3**-0.5),
            (torch.randn(4000), 0, 1),
            (x.clone().normal_(2, 0.5), 2, 0.5),
            (torch.normal(x, 0.5), 1, 0.5),
            (torch.randint(-1, 2, (4000,)), 0, (2 / 3) ** 0.5),
            (torch.randint_like(x, 2), 0.5, 0.5),
            (torch.bernoulli(x * 0.2), 0.2, 0.4),
            (torch.multinomial(x[:3].cumsum(0) - 1, 4000, True), 5 / 3, 2**0.5 / 3),
            (torch.multinomial(x.view(-1, 2).cumsum(1), 2)[:, 0], 2 / 3, 2**0.5 / 3),
            (F.dropout(x, 0.2), 1, 0.5),
            (F.dropout1d(x[:, None]), 1, 1),
            (x.clone().random_(2), 0.5, 0.5),
            (torch.native_dropout(x, 0.2, True)[0], 1, 0.5),
            (torch.randperm(400).sort().values - torch.arange(400), 0, 0),
        )

    x = torch.ones(4000)
    found = xlab.evaluate(xlab.trace(lambda x: [each[0] for each in draws(x)], x), x)
    for samples, (eager, *moments) in zip(found, draws(x), strict=True):
        assert samples.dtype == as_numpy(eager).dtype
        np.testing.assert_allclose(
            [samples.astype(float).mean(), samples.astype(float).std()], moments, atol=0.07
        )
    assert found[1].max() < 1 and abs(np.corrcoef(found[0], found[2])[0, 1]) < 0.1


def test_a_dropout_mask_has_no_pattern():
    x = torch.ones(4, 128, 512)
    signs = xlab.evaluate(xlab.trace(F.dropout, x), x).reshape(512, 512) - 1
    minors = signs * np.roll(signs, 1, 0) * np.roll(signs, 1, 1) * np.roll(signs, 1, (0, 1))
    assert abs(signs.mean()) < 0.01 and abs(minors.mean()) < 0.01
    assert np.linalg.norm(signs, 2) < 2.1 * 512**0.5  # Independent signs give 2 √n.


def test_the_manual_lists_the_core_ops_that_are_not_lowered():
    def is_lowered(op):
        is_plain = (
            op.is_view
            or op._can_decompose()
            or op in recorder.decomposition_table | recorder.COMPOSITES
            or op._opname.endswith("_scatter")
        )
        return is_plain or op.__name__ in LOWERINGS or op._opname in LOWERINGS

    names = (
        name.partition("::")[2].partition(".")
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("aten::")
    )
    every = (getattr(getattr(aten, name), overload or "default") for name, _, overload in names)
    missing = {op._opname for op in every if torch.Tag.core in op.tags and not is_lowered(op)}
    manual = (Path(__file__).parents[3] / "docs/pytorch.md").read_text()
    listed = re.search(r"Of core ATen, these are not lowered:(.*?)\n\n", manual, re.DOTALL)[1]
    assert set(re.findall(r"`(\w+)`", listed)) == missing


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_erfc_keeps_its_digits_in_the_tail(dtype, tolerance):
    x = torch.cat([torch.linspace(-3, 9, 97), torch.tensor([torch.inf, -torch.inf, torch.nan])]).to(dtype)
    found = xlab.compile(xlab.trace(lambda x: x.erfc(), x)).run(x)
    torch.testing.assert_close(torch.as_tensor(found).cpu(), x.erfc(), rtol=tolerance, atol=0, equal_nan=True)
