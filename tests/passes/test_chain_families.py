"""Finding families, where many products flow into one residual stream."""

import jax
import jax.numpy as jnp

import xlab
from xlab.passes.chains import families


def residual_layers(x, weights):
    for up, down in weights:
        x = x + jnp.tanh(x @ up) @ down
    return x


def compiled(layers):
    x, up, down = (jax.ShapeDtypeStruct(each, "bfloat16") for each in ((65536, 64), (64, 512), (512, 64)))
    return xlab.explore(residual_layers, x, [(up, down)] * layers, options=xlab.Options(target="h100"))


def test_each_layer_of_a_residual_stream_is_a_chain_and_the_stream_is_followed_once(monkeypatch):
    visited, add = [], families._add_large
    monkeypatch.setattr(families, "_add_large", lambda *given: visited.append(1) or add(*given))

    def visits(layers):
        visited.clear()
        assert [each.emitter for each in compiled(layers).kernels].count("chain") == layers
        return len(visited)

    assert visits(24) < 7 * visits(4)
