"""Calling a compilation gives what the function gives, and changes what the function changes."""

from collections import OrderedDict, namedtuple

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import xlab
from tests.corpus import assert_close

X = np.linspace(-1, 1, 12, dtype="f4").reshape(3, 4)
Pair = namedtuple("Pair", "low high")


def saved(compilation, folder):
    compilation.save(folder / "c.xlab")
    return xlab.load_history(folder / "c.xlab")


def assert_same_tree(found, wanted):
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        assert_close(np.asarray(ours), np.asarray(theirs))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1,
        lambda x: (x + 1,),
        lambda x: {"b": [x + 1, None], "a": (x * 2, {}), "n": 3},
        lambda x: OrderedDict([(("z", 1), x + 1), (("a", 2), x * 2)]),
        lambda x: None,
    ],
)
def test_containers_come_back_even_from_a_file(function, tmp_path):
    compilation = xlab.explore(function, X)
    for each in (compilation, compilation.what_if(), saved(compilation, tmp_path)):
        assert_same_tree(each(X), jax.jit(function)(X))


def test_run_stays_flat_and_a_module_from_text_gives_its_root():
    compilation = xlab.explore(lambda x: {"a": x + 1, "b": [x * 2]}, X)
    for results in (compilation.run(X), xlab.explore(compilation.ir("hlo"))(X)):
        assert_same_tree(results, (X + 1, X * 2))


def test_a_file_gives_the_fields_of_classes_that_it_cannot_hold(tmp_path):
    model = equinox.nn.MLP(4, 2, 4, 1, activation=jnp.tanh, key=jax.random.key(0))
    compilation = xlab.explore(lambda model, x: (model, Pair(x.min(), x.max())), model, X)
    again, pair = compilation(model, X)
    assert type(pair) is Pair and again.activation is jnp.tanh
    assert_close(np.asarray(again(X[0])), np.asarray(model(X[0])))
    fields, pair = saved(compilation, tmp_path)(equinox.filter(model, equinox.is_array), X)
    assert pair.high == 1 and fields["activation"] == "tanh"
    assert_close(np.asarray(fields["layers"][1]["bias"]), np.asarray(model.layers[1].bias))


def test_keys_are_keys_and_keywords_are_taken():
    def function(key, *, scale, mode, shift):
        return jax.random.fold_in(key, 1), scale * 2 + shift

    key = jax.random.key(1)
    compilation = xlab.explore(function, key, shift=X, scale=X + 1, mode=3, static_argnames="mode")
    folded, value = compilation(key, shift=X, mode=3, scale=X + 1)
    assert folded == jax.random.fold_in(key, 1)
    assert_close(value, 3 * X + 2)
    with pytest.raises(xlab.InvalidInputError, match="mode is static"):
        compilation(key, shift=X, mode=4, scale=X)
    with pytest.raises(xlab.InvalidInputError, match="scale, shift"):
        compilation(key, shift=X, size=X)


def test_a_call_trains_an_nnx_model():
    def made():
        model = nnx.Sequential(nnx.Linear(4, 2, rngs=nnx.Rngs(0)))
        return model, nnx.Optimizer(model, optax.sgd(0.1, 0.9), wrt=nnx.Param)

    def step(model, optimizer, x):
        loss, gradients = nnx.value_and_grad(lambda model: (model(x) ** 2).sum())(model)
        optimizer.update(model, gradients)
        return {"loss": loss}

    ours, theirs = made(), made()
    with jax.default_matmul_precision("highest"):  # A GPU would otherwise multiply in TF32.
        compilation = xlab.explore(step, *ours, X)
    for _ in range(2):
        assert_same_tree(compilation(*ours, X), step(*theirs, X))
    assert_same_tree(jax.tree.leaves(ours), jax.tree.leaves(theirs))
    with pytest.raises(xlab.InvalidInputError, match="containers that were traced"):
        compilation(*jax.tree.leaves(ours), X)


@pytest.mark.gpu
def test_state_on_the_gpu_is_stored_and_used_again():
    import cupy

    def count(totals, key, x):
        totals["sum"] += x
        return {"key": jax.random.fold_in(key, 1), "twice": 2 * x}

    totals, key, x = {"sum": jnp.zeros_like(X)}, jax.random.key(0), cupy.asarray(X)
    compilation = xlab.explore(count, totals, key, x)
    for _ in range(2):
        result = compilation(totals, key, x, on="gpu")
    assert isinstance(totals["sum"], jax.Array) and result["key"] == jax.random.fold_in(key, 1)
    assert_close(np.asarray(totals["sum"]), 2 * X)


def test_a_call_stores_what_the_function_stored(tmp_path):
    def count(x, totals, ref):
        totals["pair"] = (totals["pair"][0], totals["pair"][1] + x)
        totals["last"] = 2 * x
        ref[...] += 1
        return totals["last"]

    totals, ref = {"pair": (X, X)}, jax.new_ref(jnp.zeros(2))
    assert_close(xlab.explore(count, X, totals, ref)(X, totals, ref), 2 * X)
    assert_same_tree((totals, ref[...]), ({"pair": (X, 2 * X), "last": 2 * X}, np.ones(2, "f4")))

    totals = {"sum": X}
    saved(xlab.explore(lambda totals: totals.update(sum=totals["sum"] + 1), totals), tmp_path)(totals)
    assert_close(totals["sum"], X + 1)
