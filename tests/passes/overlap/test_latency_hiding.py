"""Collectives run beside kernels, within the memory limit, and change no result."""

import json
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax

import xlab
from benchmarks.programs import sharded
from tests.passes.sharding.small_mesh import MESH, X, explore
from xlab.cost.targets import DEFAULT_TARGET
from xlab.passes.context import Context
from xlab.passes.driver import Pipeline, run_pipeline
from xlab.passes.pipeline import PIPELINE
from xlab.record.timeline import timeline


@cache
def data_parallel(**options):
    function, args = sharded.data_parallel(128)
    return xlab.explore(function, *args, options=xlab.Options(target="h100", **options))


def order(c):
    return [each.name for each in c.steps[-1].after.entry]


def test_all_but_the_last_gradient_is_summed_behind_the_backward_pass():
    c = data_parallel()
    *hidden, last = rows = c.rows("collectives")
    assert [row["exposed_us"] for row in hidden] == [0] * 5 and last["exposed_us"] > 0
    computing = sum(x.predicted_us for x in c.kernels) - sum(row["predicted_us"] for row in rows)
    assert c.predicted_us == pytest.approx(computing + last["exposed_us"])
    assert c.predicted_us == pytest.approx(sum(row["predicted_us"] for row in c.rows("lines")))
    assert c.predicted_us == pytest.approx(timeline(c._record)[-1].end_us)


def test_overlap_stays_within_the_memory_limit():
    serial = data_parallel(disable_hlo_passes="overlap")
    limited = data_parallel(memory_limit=serial.buffers.total_bytes)
    assert limited.buffers.total_bytes <= serial.buffers.total_bytes < data_parallel().buffers.total_bytes
    assert data_parallel().predicted_us < limited.predicted_us < serial.predicted_us


def ring(x, w):
    """Each trip sends `x` on, which the kernel between could write over, were it not for the done."""

    def step(_, carry):
        x, y = carry
        return lax.ppermute(x, "a", [(0, 1), (1, 0)]), jnp.sort(y @ w) + jnp.sort(x + 1, 0)

    return lax.fori_loop(0, 3, step, (x, x))


def test_arrays_live_from_start_to_done_in_a_loop():
    function = jax.shard_map(ring, mesh=MESH, in_specs=(P("a"), P()), out_specs=P("a"))
    c = explore(function, ("a",), ())
    spans = timeline(c._record)
    sent = next(each for each in spans if each.stream == "communication")
    assert any(x.stream == "compute" and sent.start_us <= x.start_us < sent.end_us for x in spans)
    expected = xlab.evaluate(c.steps[0].before, X, X)
    for each in (c, xlab.explore(c.ir("optimized_hlo"))):
        np.testing.assert_array_equal(each.run(X, X, on="simulator"), expected)
    assert c.why(sent.name) is c.why(
        next(x.name for x in c.steps[-1].after.instructions() if "-done" in x.name)
    )


def test_a_profile_takes_the_place_of_predictions(tmp_path):
    def function(x, y):
        return x.sum(0) * 2, jnp.sort(jnp.sort(y) @ y.T @ y)

    def compiled(**options):
        return explore(function, ("a",), (), **options)

    def between(c):
        (start,) = (n for n, name in enumerate(order(c)) if "-start" in name)
        return next(n for n, name in enumerate(order(c)[start:]) if "-done" in name)

    name = compiled().rows("collectives")[0]["collective"]
    path = tmp_path / "profile.json"
    path.write_text(json.dumps({"kernels": [{"kernel": name, "measured_us": 1000}]}))
    slow, quick = compiled(fdo_profile=path), compiled(fdo_profile=f'costs {{ name: "{name}" cost_us: 0 }}')
    assert slow.options.fdo_profile == ((name, 1000),) and between(quick) == 1 < between(slow)
    with pytest.raises(xlab.InvalidInputError, match="would overwrite the input"):
        slow.save(path)
    slow.save(tmp_path / "slow.xlab")
    assert xlab.load_history(tmp_path / "slow.xlab").options == slow.options
    with pytest.warns(UserWarning, match="1 kernel that this compilation lacks"):
        compiled(fdo_profile={"other": 1})
    with pytest.warns(UserWarning, match="no collectives were scheduled"):
        xlab.explore(jnp.tanh, X, options=xlab.Options(fdo_profile={name: 1}))


def test_with_an_autotuner_the_order_of_collectives_is_fixed_first():
    c = explore(lambda x, y: (x.sum(0), y.max(0), x.min()), ("a",), ("b",))
    tuning = next(each for each in c.steps if each.name == "autotuning")
    context = Context(xlab.Options(), DEFAULT_TARGET, autotuner=object())
    steps, failure = run_pipeline(
        Pipeline("", *PIPELINE.find("collective-order"), *PIPELINE.find("memory")), tuning.before, context
    )
    starts = [each for each in steps[-1].after.entry if each.opcode.endswith("-start")]
    assert not failure and [x.control_predecessors for x in starts] == [(), *((x.id,) for x in starts[:-1])]
    np.testing.assert_equal(xlab.evaluate(steps[-1].after, X, X), (X.sum(0), X.max(0), X.min()))
