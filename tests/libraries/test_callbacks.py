"""JAX's callbacks run on the host, between the launches."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

import xlab

X = np.arange(6, dtype="f")
everywhere = pytest.mark.parametrize(
    "on", ["interpreter", "simulator", pytest.param("gpu", marks=pytest.mark.gpu)]
)


def run(function, on):
    module = xlab.trace(function, X)
    jax.clear_caches()  # The module alone must keep its callbacks alive.
    gc.collect()
    return xlab.evaluate(module, X) if on == "interpreter" else xlab.compile(module).run(X, on=on)


@everywhere
def test_a_pure_callback_feeds_the_next_kernel(on):
    found = run(lambda x: jax.pure_callback(lambda a: np.asarray(a, "d").cumsum(), x, x * 2) + 1, on)
    np.testing.assert_array_equal(found, np.cumsum(2 * X) + 1)


@everywhere
def test_a_print_runs_in_every_trip_though_nothing_uses_it(on, capsys):
    def function(x):
        jax.lax.fori_loop(0, 3, lambda i, _: jax.debug.print("{i}: {}", x[i] + 1, i=i), None)
        jax.lax.cond(x[0] > 0, lambda: jax.debug.print("never"), lambda: None)
        return x

    run(function, on)
    assert capsys.readouterr().out == "0: 1.0\n1: 2.0\n2: 3.0\n"


@everywhere
def test_ordered_callbacks_keep_their_order(on):
    seen = []

    def note(value):
        io_callback(lambda x: seen.append(float(x)), None, value, ordered=True)

    def function(x):
        note(jnp.sort(x * x)[-1])
        jax.lax.fori_loop(0, 2, lambda i, _: note(x[i]), None)
        note(-1.0)
        note(-1.0)
        return x + 1

    np.testing.assert_array_equal(run(function, on), X + 1)
    assert seen == [25, 0, 1, -1, -1]


def test_a_result_of_the_wrong_shape_is_refused():
    with pytest.raises(xlab.InvalidInputError, match=r"must return \(f32\[6\]\), got \(float32\[2\]\)"):
        run(lambda x: jax.pure_callback(lambda a: a[:2], x, x), "simulator")


def test_a_saved_program_says_that_it_has_lost_its_function(tmp_path):
    xlab.compile(xlab.trace(lambda x: jax.pure_callback(np.sin, x, x), X)).save(tmp_path / "saved.xlab")
    jax.clear_caches()
    gc.collect()
    with pytest.raises(xlab.UnsupportedError, match="not in this process"):
        xlab.load_history(tmp_path / "saved.xlab").run(X, on="simulator")
