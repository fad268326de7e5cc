"""Every microsecond belongs to exactly one line and one scope."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import xlab
from tests.views.programs import training_step
from xlab.hlo.source import Frame, Metadata
from xlab.record.attribution import shares
from xlab.record.places import PHASES, place_of

X = jax.ShapeDtypeStruct((256, 256), "float32")


@pytest.fixture(scope="module")
def step():
    return training_step()


def control_flow(x):
    x = lax.scan(lambda c, _: (jnp.sort(c @ c), None), x, None, length=7)[0]
    x = lax.cond(x[0, 0] > 0, lambda y: y @ y @ y, jnp.sin, x)
    return lax.while_loop(lambda y: y.sum() < 9, jnp.exp, x)


@pytest.mark.parametrize("table", ["lines", "scopes"])
def test_rows_add_up_to_one_run(step, table, tmp_path):
    step.save(tmp_path / "step.xlab")
    for c in (step, xlab.load_history(tmp_path / "step.xlab"), xlab.explore(control_flow, X)):
        rows = c.rows(table)
        assert sum(row["predicted_us"] for row in rows) == pytest.approx(c.predicted_us)
        for row in rows:
            assert sum(row[f"{phase}_us"] for phase in PHASES) == pytest.approx(row["predicted_us"])
            assert row["measured_us"] is None
    assert any(row["at_least"] for row in rows)


def test_repeated_layers_fold_and_unlike_ones_do_not(step):
    counts = {row["scope"]: row["count"] for row in step.rows("scopes")}
    assert counts["Block_*"] == counts["Block_*/mlp/Dense_0"] == counts["Block_*/mlp/Dense_1"] == 3


def test_a_weights_gradient_is_charged_to_its_layer(step):
    products = [each for each in shares(step._record) if each.instruction.opcode == "dot"]
    assert all(each.place.scope[0].startswith("Block_") for each in products)
    rows = {row["scope"]: row for row in step.rows("scopes")}
    assert rows["optimizer"]["other_us"] == rows["optimizer"]["predicted_us"] < step.predicted_us / 10
    dense = rows["Block_*/mlp/Dense_0"]
    assert dense["backward_us"] > dense["forward_us"] > 0 and dense["recomputed_us"] > 0


def test_the_peak_is_shared_out_but_for_the_arguments(step):
    live = step.buffers.live_at(step.buffers.peak_position)
    written = sum(each.size for each in live if each.role in ("scratch", "output"))
    assert sum(row["peak_bytes"] for row in step.rows("lines")) == written


def test_two_calls_of_one_jitted_function_keep_their_own_lines():
    def f(x, y):
        a = jax.nn.log_softmax(x)
        return a, jax.nn.log_softmax(y)

    first, second = (row["predicted_us"] for row in xlab.explore(f, X, X).rows("lines"))
    assert first == pytest.approx(second)


@pytest.mark.parametrize(
    ("name", "scope", "phase"),
    [
        ("jit(f)/jvp(a/b)/vmap(jit(softmax))/exp", "a/b", "forward"),
        (
            "jit(f)/transpose(jvp(M))/b/jvp(M)/b/checkpoint/rematted_computation/up/tanh",
            "M/b/up",
            "recomputed",
        ),
        ("jit(f)/transpose(jvp(jvp()))/checkpoint/in/mul", "in", "backward"),
        ("jit(f)/body/while/body/closed_call/in/cond/branch_1_fun/sin", "body/in", "other"),
        ("jit(f)/jvp(attention)/ij,jk->ik/transpose;jit(f)/other/add", "attention", "forward"),
        ("jit(f)/transpose(jvp(M))/b/jvp(M)/b/remat2", "M/b", "backward"),
        ("layers/0/mlp/addmm", "layers/0/mlp", "other"),
        ("jit(f)/jvp(open(/add", "open(", "forward"),
    ],
)
def test_an_op_name_gives_its_scope_and_phase(name, scope, phase):
    place = place_of(Metadata(name))
    assert ("/".join(place.scope), place.phase) == (scope, phase)


def test_with_no_name_scope_the_stack_gives_classes_and_functions():
    library = Frame("/lib/site-packages/flax/linear.py", "Linear.__call__")
    stack = (library, *(Frame("my.py", name) for name in ("Block.__call__", "loss", "step", "main")))
    place = place_of(Metadata("jit(step)/jvp()/dot_general", stack=stack))
    assert (place.scope, place.callees) == (("loss", "Block", "Linear"), ("Linear", "dot_general"))


def test_nothing_is_charged_to_the_line_that_calls_a_jitted_function():
    @jax.jit
    def inner(w, x):
        return jax.grad(lambda w: jnp.mean((x @ w) ** 2))(w)

    def outer(w, x):
        return inner(w, x)

    rows = xlab.explore(outer, X, X).rows("lines")
    assert [row["code"] for row in rows] == ["return jax.grad(lambda w: jnp.mean((x @ w) ** 2))(w)"]
