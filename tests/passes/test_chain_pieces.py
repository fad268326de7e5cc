"""What is joined or cut around a large product is computed in pieces, if a chain can take them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlab
from tests.emitters.chains import errors, normal


def gated(x, up, down):
    gate, value = jnp.split(x @ up, 2, -1)
    return (jnp.tanh(gate) * value) @ down[:20]


def one_more_column(x, up, down):
    s = jnp.dot(x, up, preferred_element_type="float32")
    return jax.nn.softmax(jnp.concatenate([s, jnp.ones((len(x), 1))], 1))[:, :-1].astype(x.dtype) @ down


def with_gradients(function):
    def both(*arguments):
        y, back = jax.vjp(function, *arguments)
        return y, *back(y)

    return both


def explore(function):
    arguments = [each / 2 for each in normal(0, jnp.bfloat16, (70, 16), (16, 40), (40, 16))]
    c = xlab.explore(function, *arguments, options=xlab.Options(force_chains=True))
    return c, next(each for each in c.steps if each.name == "chain-pieces"), arguments


@pytest.mark.parametrize("function", [gated, one_more_column])
def test_the_pieces_make_one_chain_and_the_same_gradients(function):
    assert [each.emitter for each in explore(function)[0].kernels] == ["chain"]
    _, step, arguments = explore(both := with_gradients(function))
    assert step.changed
    assert max(errors(xlab.evaluate(step.after, *map(np.asarray, arguments)), both, arguments)) < 0.02


@pytest.mark.parametrize(
    "function",
    [
        lambda x, up, down: (lambda a, b: a @ b.T)(*jnp.split(x @ up, 2, -1)),
        lambda x, up, down: jnp.exp(jnp.concatenate([x @ up, x], 1)),
    ],
    ids=["slices that never meet", "a result that is stored"],
)
def test_what_no_chain_would_take_stays_whole(function):
    assert not explore(function)[1].changed
