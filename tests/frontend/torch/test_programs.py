"""Whole PyTorch programs through `explore` and through `torch.compile`, beside eager PyTorch."""

import copy
import subprocess
import sys
from functools import partial

import pytest

import xlab
from xlab.advice.spellings import JAX, TORCH
from xlab.api.torch_backend import backend
from xlab.record.places import places

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
nn, F = torch.nn, torch.nn.functional

from tests.frontend.torch.models import MODELS, Block, First  # noqa: E402
from xlab.frontend.torch.partitioning import compile_graph  # noqa: E402
from xlab.runtime.tensors import from_host  # noqa: E402

ON_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")]
DEVICES = ["cpu", pytest.param("cuda", marks=ON_GPU)]


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    torch.compiler.reset()
    xlab.torch_compilations(clear=True)


def close(found, expected, tolerance=2e-4):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


def interpreted(module):
    """The module as a function, as a compilation is one, without the time that kernels take to compile."""

    def run(*arguments):
        call, results = module.flatten, xlab.evaluate(module, *arguments)
        results = [from_host(each) for each in (results if isinstance(results, tuple) else [results])]
        return call.finish(call.inputs(arguments), call.in_logical_order(results))

    return run


def interpreting_backend(graph, examples):
    return compile_graph(graph, examples, interpreted)


def keeping(modules):
    return partial(compile_graph, compiler=lambda module: modules.append(module) or interpreted(module))


def made(name, device):
    model, arguments = MODELS[name]()
    for each in model.modules():
        if isinstance(each, nn.Dropout):
            each.p = 0
    return model.to(device), [each.to(device) for each in arguments]


def step(model, *arguments):
    result = model(*arguments)
    result.sin().mean().backward()
    return result.detach()


def state(model):
    return model.state_dict(), {name: each.grad for name, each in model.named_parameters()}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_a_model_and_its_gradients_match_eager_both_ways_in(name, device):
    eager, arguments = made(name, device)
    explored, compiled = copy.deepcopy(eager), copy.deepcopy(eager)
    expected = step(eager, *arguments), state(eager)
    has_kernels = device == "cuda" or name == "block"
    module = xlab.trace(lambda *x: step(explored, *x), *arguments)
    close(((xlab.compile if has_kernels else interpreted)(module)(*arguments), state(explored)), expected)
    fast = torch.compile(compiled, backend=backend if has_kernels else interpreting_backend)
    close((step(fast, *arguments), state(compiled)), expected)


@pytest.mark.parametrize("device", DEVICES)
def test_weights_are_read_at_each_run_and_tensors_come_back(device):
    model, x = nn.Linear(40, 40).to(device, torch.bfloat16), torch.randn(3, 40).to(device, torch.bfloat16)
    compiled = xlab.explore(model, x)
    assert "constant({" not in str(compiled.steps[0].before)
    model.weight.data = model.weight.data * 2
    close((compiled.run(x), compiled(x), compiled(x, on="simulator")), (model(x),) * 3, 2e-2)
    with pytest.raises(xlab.InvalidInputError, match=r"Linear\.training was True"):
        model.eval(), compiled(x)


@pytest.mark.parametrize(
    "make",
    [
        lambda parameters: torch.optim.AdamW(parameters, 0.01),
        lambda parameters: torch.optim.RAdam(parameters, 0.01, foreach=True),
        lambda parameters: torch.optim.SGD(parameters, torch.tensor(0.1), momentum=0.9),
    ],
)
def test_a_step_with_its_optimizer_is_one_program(make):
    def training(model):
        def train(x):
            optimizer.zero_grad()
            loss = model(x).sin().sum()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            return loss.detach()

        optimizer = make(model.parameters())
        return train

    eager, x = nn.Sequential(nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4)), torch.randn(5, 3)
    model = copy.deepcopy(eager)
    module, train = xlab.trace(training(model), x), training(eager)
    close(state(model), state(eager), 0)
    assert {each.phase for each in places(module).values()} == {"forward", "backward", "other"}
    assert {x.scope for x in places(module).values()} & {("AdamW",), ("RAdam",), ("SGD",)}
    for _ in range(3):
        close((interpreted(module)(x), state(model)), (train(x), state(eager)))


def test_gradients_accumulate_unless_the_program_clears_them():
    model, x = nn.Linear(2, 1), torch.ones(1, 2)
    run = interpreted(xlab.trace(lambda x: model(x).sum().backward(), x))
    run(x), run(x)
    assert model.bias.grad == 2


def test_changes_to_arguments_and_attributes_are_stored():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            x[0] += 1
            self.total = self.total + x
            return {"total": self.total, "count": 3}

    model, x = Counter(), torch.zeros(2)
    run = interpreted(xlab.trace(model, x))
    run(x)
    close(
        (run(x), x, model.total),
        ({"total": torch.tensor([3.0, 0]), "count": 3}, torch.tensor([2.0, 0]), torch.tensor([3.0, 0])),
    )
    with pytest.raises(xlab.UnsupportedError, match="share memory"):
        xlab.trace(lambda a, b: a.add_(1) + b[1], x[:1], x)


@pytest.mark.parametrize("device", DEVICES)
def test_what_is_changed_in_place_is_donated(device):
    def update(cache, other, new):
        old = cache * 2
        other.copy_(cache + other)
        return cache.index_copy_(0, torch.arange(1, device=device), new), old

    given = [torch.randn(rows, 64, device=device) for rows in (8, 8, 1)]
    eager, compiled = [each.clone() for each in given], xlab.explore(update, *given)
    compiled.run(*given)
    close(given, eager, 0)
    for _ in range(2):
        found = compiled(*given)
        close((found, given), (update(*eager), eager))
    assert found[0] is given[0]
    alone = xlab.explore(lambda cache, new: cache[:1].copy_(new).shape, given[0], given[2])
    assert "memcpy" not in [each.plan.emitter for each in alone.kernels]


def test_dropout_follows_the_seed_and_is_the_same_in_the_gradient():
    def drop(x):
        y = torch.utils.checkpoint.checkpoint(lambda x: F.dropout(x).square(), x, use_reentrant=False)
        z = F.scaled_dot_product_attention(
            x.detach(), x.detach(), v := torch.eye(8).requires_grad_(), dropout_p=0.5
        )
        return y, torch.autograd.grad(y.sum(), x)[0], z, torch.autograd.grad(z, v, torch.eye(8))[0]

    run = interpreted(xlab.trace(drop, x := torch.ones(8, 8, requires_grad=True)))
    torch.manual_seed(1)
    y, of_x, z, of_v = run(x)
    close((of_x, of_v), (2 * y, z.T))
    assert 0 < z.count_nonzero() < 64 and not torch.equal(run(x)[0], y)
    torch.manual_seed(1)
    assert torch.equal(run(x)[0], y)


def test_the_back_end_repeats_dropout_under_a_checkpoint():
    def drop(x):
        return torch.utils.checkpoint.checkpoint(lambda x: F.dropout(x).square(), x, use_reentrant=False)

    y = torch.compile(drop, backend=interpreting_backend)(x := torch.ones(64, requires_grad=True))
    close(torch.autograd.grad(y.sum(), x)[0], 2 * y)
    assert 0 < y.count_nonzero() < 64


def test_the_back_end_keeps_channels_last_and_no_indices():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2), nn.Conv2d(4, 4, 2)
    model, modules = nn.Sequential(*layers).to(memory_format=torch.channels_last), []
    x = torch.randn(2, 3, 11, 11).to(memory_format=torch.channels_last)
    step(torch.compile(model, backend=keeping(modules)), x)
    assert not [each for module in modules for each in module.entry if each.opcode == "transpose"]
    assert "s64" not in {str(each.array.element_type) for each in modules[1].entry.parameters}
    assert model[1].num_batches_tracked == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_back_end_keeps_images_channels_last_unseen(dynamic):
    layers = nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.ReLU(), nn.Conv2d(4, 5, 2), nn.Tanh(), nn.Flatten(2)
    eager, x, modules = nn.Sequential(*layers), torch.randn(2, 3, 8, 9, requires_grad=True), []
    model = copy.deepcopy(eager)
    results = torch.compile(model, backend=keeping(modules), dynamic=dynamic)(x), eager(x)
    for each in results:
        x.grad = None
        each.sin().sum().backward()
        assert each.is_contiguous() and x.grad.is_contiguous()
    close((results[0], state(model)), (results[1], state(eager)))
    assert (2, 5, 6, 5) in {each.array.sizes for each in modules[1].entry.parameters}


def test_the_back_end_keeps_an_array_and_not_its_pieces():
    def attend(x):
        q, k, v = (each.unflatten(2, (2, 4)).transpose(1, 2) for each in (x @ x.mT).split(8, 2))
        return F.scaled_dot_product_attention(q, k, v).sum()

    saved, fast = [], torch.compile(attend, backend=interpreting_backend)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        fast(torch.randn(2, 24, 3, requires_grad=True))
    assert saved and all(each.nbytes == each.untyped_storage().nbytes() for each in saved)


@pytest.mark.parametrize("device", DEVICES)
def test_flex_attention_is_its_plain_formula(device):
    from torch.nn.attention.flex_attention import flex_attention

    q = torch.randn(
        1, 2, 8, 16, device=device, requires_grad=device == "cuda"
    )  # A CPU has no gradient for it.
    chosen = backend if q.is_cuda else interpreting_backend
    found = torch.compile(flex_attention, backend=chosen)(q, q * 2, q.sin(), lambda x, b, h, i, j: x + i - j)
    places = torch.arange(8.0, device=device)
    expected = F.scaled_dot_product_attention(q, q * 2, q.sin(), places[:, None] - places)
    close(found, expected)
    if q.is_cuda:
        close(*(torch.autograd.grad(each.square().sum(), q) for each in (found, expected)), 1e-3)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: self.left(x).relu(), lambda x: self.right(x) * x, (x,))


def test_a_cond_is_a_conditional_with_a_gradient():
    model, x = Branching(), torch.rand(2, 3)
    eager, compiled = copy.deepcopy(model), copy.deepcopy(model)
    module = xlab.trace(lambda x: step(model, x), x)
    assert [each.opcode for each in module.entry].count("conditional") == 2
    fast = torch.compile(compiled, backend=interpreting_backend)
    for each in (x, -x):
        expected = step(eager, each), state(eager)
        close((interpreted(module)(each), state(model)), expected)
        close((step(fast, each), state(compiled)), expected)


@pytest.mark.parametrize("device", DEVICES)
def test_a_while_loop_stops_by_its_data(device):
    def halved(x, body=lambda count, x: (count + 1, x * factor)):
        return torch.while_loop(lambda count, x: x.sum() > 1, body, (x.new_zeros(()), x))

    factor, x = torch.tensor(0.5, device=device), torch.ones(3, device=device)
    compiled = xlab.explore(halved, x)
    close((compiled(x), compiled(x * 4)), ((x[0] * 2, x / 4), (x[0] * 4, x / 4)))
    with pytest.raises(xlab.UnsupportedError, match="random numbers inside"):
        xlab.trace(halved, x, lambda count, x: (count + 1, x * torch.rand_like(x)))


@pytest.mark.skipif(torch.__version__ < "2.13", reason="transformers then loops over the experts in Python")
def test_experts_match_eager():
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.MixtralConfig(num_hidden_layers=1, vocab_size=31, num_local_experts=3, **sizes)
    eager, tokens = First(transformers.MixtralForCausalLM(config), use_cache=False), torch.randint(31, (2, 5))
    model = copy.deepcopy(eager)
    found = interpreted(xlab.trace(lambda x: step(model, x), tokens))(tokens)
    close((found, state(model)), (step(eager, tokens), state(eager)), 1e-6)


def test_autocast_and_export():
    model, x = Block(), torch.randn(2, 9, 32)
    with torch.autocast("cpu"):
        module, expected = xlab.trace(model, x), model(x)
    assert {
        str(x.array.element_type) for x in module.entry if x.op.opcode == "dot" and x.array.rank == 2
    } == {"bf16"}
    close(interpreted(module)(x), expected, 3e-2)
    module = xlab.trace(torch.export.export(model, (x,)))
    close(interpreted(module)(x), model(x))
    assert ("mlp[2]",) in {each.scope for each in places(module).values()}


def test_a_model_on_the_meta_device_is_explored_by_module():
    with torch.device("meta"):
        model = nn.Sequential(*(nn.Linear(2**16, 2**16, bias=False) for _ in range(2)))
    compiled = xlab.explore(model, x := torch.zeros(8, 2**16))
    assert compiled.buffers.total_bytes > 2**35
    assert any("Sequential" in row["scope"] for row in compiled.rows("scopes"))
    assert {row["scope"] for row in compiled.rows("kernels")} == {"Sequential[0]", "Sequential[1]"}
    with pytest.raises(xlab.InvalidInputError, match="meta device"):
        compiled(x)


def test_the_meta_device_loses_no_gradient():
    def products(device):
        with torch.device(device):
            model, labels = First(nn.LSTM(4, 4)), torch.zeros(2, dtype=torch.int64)
            module = xlab.trace(lambda x: F.cross_entropy(model(x), labels).backward(), torch.zeros(2, 4))
        return module.mutated, sum(each.opcode == "dot" for each in module.entry)

    assert products("meta") == products("cpu")


def test_bound_tensors_are_named_by_their_paths():
    model = nn.Sequential(nn.Sequential(nn.Linear(2, 2, bias=False)))
    model[0].shift = torch.ones(2)
    module = xlab.trace(lambda x: model(x) + model[0].shift, torch.ones(2))
    assert [each.metadata.op_name for each in module.entry.parameters] == ["args[0]", "0.0.weight", "0.shift"]


def test_advice_speaks_pytorch():
    assert TORCH.keys() == JAX.keys() - {"donate_equinox"}
    with torch.device("meta"):
        model, x = nn.Linear(1024, 50257, dtype=torch.bfloat16), torch.zeros(4096, 1024, dtype=torch.bfloat16)
    told = str(xlab.explore(model, x).advice())
    assert "where the tensors are created" in told and "XLA" not in told and "jnp" not in told


def test_a_librarys_model_is_placed_on_the_librarys_own_lines():
    model, arguments = MODELS["llama"]()
    module = xlab.trace(model.model, *arguments)
    codes = {each.metadata.user_frame.code for each in module.entry if each.opcode == "dot"}
    assert any("self.q_proj(" in each for each in codes) and not any("F.linear" in each for each in codes)


def test_both_passes_know_their_lines_and_modules():
    model, x = Block(), torch.randn(2, 9, 32)
    modules = [xlab.trace(lambda x: step(model, x), x)]

    step(torch.compile(model, backend=keeping(modules)), x)
    for way in (modules[:1], modules[1:]):
        products = [
            places(module)[each.id] for module in way for each in module.entry if each.opcode == "dot"
        ]
        found = {(each.phase, each.frame.code) for each in products if each.scope[-1:] == ("mlp[0]",)}
        assert found == {(phase, "return x + self.mlp(x)") for phase in ("forward", "backward")}


def test_what_is_not_lowered_is_named_with_its_line():
    x = torch.ones(4, 4)
    compiled = xlab.explore(lambda x: torch.special.airy_ai(x @ x), x)
    assert len(compiled.kernels) == 2
    with pytest.raises(xlab.UnsupportedError, match=r"(?s)test_programs\.py:\d+.*aten::special_airy_ai"):
        compiled(x)
    for function, problem in ((lambda x: x[x > 0], "shape"), (lambda x: x if x.sum() > 0 else -x, "branch")):
        with pytest.raises(xlab.UnsupportedError, match=rf"test_programs\.py:\d+: .*{problem}"):
            xlab.trace(function, x)
    assert interpreted(xlab.trace(lambda x: x * torch.arange(3).sum().item(), x))(x).max() == 3


@pytest.mark.parametrize("device", DEVICES)
def test_the_back_end_lives_with_graph_breaks_and_new_sizes(device):
    def function(x):
        y = (x * 2).T
        return y.sin() if y.sum() > 0 else y

    fast = torch.compile(function, backend=backend, options={"strict_math": True})
    for rows in (2, 3, 4, 3):
        x = torch.rand(rows, 5, device=device, requires_grad=True)
        found, expected = fast(x), function(x)
        close(
            (found, torch.autograd.grad(found.sum(), x)), (expected, torch.autograd.grad(expected.sum(), x))
        )
        assert found.stride() == expected.stride()
    assert [each.options.strict_math for each in xlab.torch_compilations()] == [True] * 12


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_that_are_views_stay_views(dynamic):
    def function(x, counts):
        counts[1:] += 1
        y = x.sin()
        return x[1:, ::2], y[:, 1:], y.split(2)[1], counts[2]

    fast, x = (
        torch.compile(function, backend=interpreting_backend, dynamic=dynamic),
        torch.randn(4, 5).requires_grad_(),
    )
    found, expected = fast(x, counts := torch.zeros(3)), function(x, torch.zeros(3))
    close((found, counts), (expected, torch.tensor([0.0, 1, 1])))
    assert found[0].data_ptr() == expected[0].data_ptr()
    close(*(torch.autograd.grad(sum(each.sum() for each in results), x) for results in (found, expected)))


@pytest.mark.parametrize("device", DEVICES[1:])
def test_work_is_ordered_by_the_callers_stream(device):
    compiled = xlab.explore(lambda x: (x + 1, x > 0), x := torch.zeros(2**22, device=device))
    compiled(x), torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        compiled(x)
        torch.cuda._sleep(10**8)
        total, is_positive = compiled(x.fill_(2))
        assert total.min() == 3 and is_positive.all()


def test_a_jax_function_may_still_be_traced_on_tensors():
    import jax.numpy as jnp

    assert xlab.evaluate(xlab.trace(lambda x: jnp.sum(x.at[0].set(2)), x := torch.ones(3)), x) == 4


def test_pytorch_is_imported_only_when_used():
    script = "import sys, xlab; xlab.explore(lambda x: -x, 1.0); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
