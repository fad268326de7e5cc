"""The Python objects around a PyTorch program: a trace leaves them alone, and a call keeps up with them."""

import copy
from dataclasses import dataclass

import pytest

import xlab

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
nn = torch.nn

from tests.frontend.torch.test_programs import close, interpreted  # noqa: E402


def traced(*arguments, **keywords):
    return interpreted(xlab.trace(*arguments, **keywords))


class Stateful(nn.Module):
    def __init__(self, forward, **attributes):
        super().__init__()
        vars(self).update(attributes, function=forward)

    def forward(self, x):
        return self.function(self, x)


def test_a_step_may_assign_to_a_weights_data():
    def training(model):
        def train(x):
            model(x).sin().sum().backward()
            old = model.bias.data
            model.weight.data -= 0.1 * model.weight.grad
            model.bias.data = model.bias.data - 0.1 * model.bias.grad
            model.zero_grad()
            return old * 1

        return train

    eager, x = nn.Linear(3, 2), torch.randn(4, 3)
    run = traced(training(model := copy.deepcopy(eager)), x)
    close(model.state_dict(), eager.state_dict(), 0)
    for _ in range(2):
        close((run(x), model.state_dict()), (training(eager)(x), eager.state_dict()))
    with pytest.raises(xlab.UnsupportedError, match="shape, type or device"):
        xlab.trace(lambda x: setattr(model.weight, "data", x), x)
    with pytest.raises(xlab.UnsupportedError, match=r"makes Linear\.weight anew"):
        xlab.trace(lambda x: model.double()(x.double()), x)
    model.bias.register_post_accumulate_grad_hook(lambda bias: setattr(bias, "data", bias - bias.grad))
    with pytest.raises(xlab.UnsupportedError, match="a hook"):
        xlab.trace(lambda x: model(x).sum().backward(), x)
    close(model.state_dict(), eager.state_dict())


def test_a_cache_grows_by_a_call_and_not_by_a_trace():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    model = transformers.LlamaModel(transformers.LlamaConfig(vocab_size=9, **sizes)).requires_grad_(False)
    cache, token = model(torch.tensor([[1, 2, 3]])).past_key_values, torch.tensor([[4]])
    eager = copy.deepcopy(cache)
    run = traced(lambda x: model(x, None, None, cache)[0], token)
    close(cache.layers[0].keys, eager.layers[0].keys, 0)
    close(run(token), model(token, None, None, eager)[0])
    close(cache.layers[0].keys, eager.layers[0].keys)
    with pytest.raises(xlab.InvalidInputError, match=r"cache\.layers\[0\]\.keys"):
        run(token)


def test_state_in_a_tuple_is_carried_and_what_is_only_written_is_stored():
    def forward(self, x):
        self.state = (self.state[0] + x, self.state[1] * 2)
        self.last = x * 3
        return self.state[0] + self.state[1]

    model = Stateful(forward, state=(torch.zeros(2), torch.ones(2)), last=None)
    run = traced(model, x := torch.ones(2))
    assert model.last is None
    close((run(x), run(x * 2), model.last), (x * 3, x * 7, x * 6))


@pytest.mark.parametrize(
    ("start", "update"), [(0, lambda old, x: old + 1), (None, lambda old, x: x if old is None else old + x)]
)
def test_a_call_that_would_be_another_program_is_refused(start, update):
    def forward(self, x):
        self.total = update(self.total, x)
        return x * self.total

    run = traced(model := Stateful(forward, total=start), x := torch.ones(2))
    assert model.total is start
    close(run(x), x)
    with pytest.raises(xlab.InvalidInputError, match=rf"Stateful\.total was {start} when it was traced"):
        run(x)
    close(traced(model, x)(x), x * 2)


def test_replaced_weights_are_followed_and_replaced_constants_refused():
    def make():
        return nn.Sequential(nn.Linear(2, 2), nn.LeakyReLU(), nn.Linear(2, 2))

    run = traced(model := make(), x := torch.randn(3, 2))
    backward = traced(lambda x: model(x).sum().backward(), x)
    model.load_state_dict(make().state_dict(), assign=True)
    close(run(x), model(x))
    with pytest.raises(xlab.InvalidInputError, match=r"Linear\.\w+ was replaced"):
        backward(x)
    model[1].negative_slope = 0.5
    with pytest.raises(xlab.InvalidInputError, match=r"negative_slope was 0\.01"):
        run(x)
    model[2].weight = model[0].weight
    run = traced(model, x)
    model[2].weight = make()[2].weight
    with pytest.raises(xlab.InvalidInputError, match="were one tensor"):
        run(x)
    model[1] = nn.ReLU()
    with pytest.raises(xlab.InvalidInputError, match="was LeakyReLU"):
        run(x)


def test_an_optimizer_is_followed_into_a_loaded_state():
    def training(model):
        optimizer = torch.optim.Rprop(model.parameters())  # Its state is made like the gradient.
        return optimizer, lambda x: (optimizer.zero_grad(), model(x).sin().sum().backward(), optimizer.step())

    eager, x = nn.Linear(2, 2), torch.randn(3, 2)
    (optimizer, train), (other, reference) = training(model := copy.deepcopy(eager)), training(eager)
    run = traced(train, x)
    reference(x), reference(x)
    model.load_state_dict(eager.state_dict()), optimizer.load_state_dict(copy.deepcopy(other.state_dict()))
    run(x), reference(x)
    close(model.state_dict(), eager.state_dict())


def test_arguments_go_by_their_keys_and_objects_are_bound():
    @dataclass
    class Pair:
        a: torch.Tensor
        b: torch.Tensor

    x, y = torch.randn(2, 3)
    run = traced(lambda given: given["a"] - given["b"], {"a": x, "b": y})
    close((run({"b": y, "a": x}), run(x, y)), (x - y, x - y))
    with pytest.raises(xlab.InvalidInputError, match=r"got \['a'\], \['c'\]"):
        run({"a": x, "c": y})
    run = traced(lambda given: given.a - given.b, pair := Pair(x, y))
    pair.a = x * 2
    close(run(pair), x * 2 - y)
    with pytest.raises(xlab.InvalidInputError, match="Give the same object"):
        run(Pair(y, x))
    with pytest.raises(xlab.UnsupportedError, match="share memory"):
        traced(lambda a, b: a.add_(1) + b, x, y)(x, x)


def test_a_generator_of_the_users_seeds_its_own_draws():
    generator, x = torch.Generator(), torch.zeros(8)
    run = traced(lambda x: (x + torch.randn(8, generator=generator), torch.randn_like(x)), x)
    (first, free), (second, other) = ((generator.manual_seed(1), run(x))[1] for _ in range(2))
    assert first.equal(second) and not free.equal(other) and not run(x)[0].equal(first)
