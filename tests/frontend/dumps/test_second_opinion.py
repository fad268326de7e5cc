"""The installed XLA's own history, xlab's opinion beside it, and timing."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

import xlab
from tests.frontend.dumps.samples import archive, only, opened, unpack
from xlab.frontend.dumps import saving, timing
from xlab.views.session import Session

X = np.linspace(0, 1, 16 * 40, dtype="float32").reshape(16, 40)
TABLE = np.arange(40, dtype="float32")


def softmax(x, axis=1):
    return jax.nn.softmax(x * TABLE, axis=axis)


def test_the_installed_xla_gives_a_history_every_time(tmp_path):
    settings = {
        "jax_compilation_cache_dir": str(tmp_path),
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_persistent_cache_min_entry_size_bytes": -1,
    }
    old = {name: getattr(jax.config, name) for name in settings}

    try:
        for name, value in settings.items():
            jax.config.update(name, value)
        reset_cache()
        jitted = jax.jit(softmax)
        jitted(X)
        cached = len(list(tmp_path.iterdir()))
        histories = [xlab.explore(each, X, compiler="xla") for each in (jitted, jitted, softmax)]
        assert len(list(tmp_path.iterdir())) == cached > 0
        jax.jit(jnp.cumsum)(X)
        assert len(list(tmp_path.iterdir())) > cached  # the cache is on again
    finally:
        for name, value in old.items():
            jax.config.update(name, value)
        reset_cache()
    for history in histories:
        assert len(history.steps) > 10 and history.kernels and history.decisions == ()
        assert "XLA:CPU, which logs no fusion decisions" in repr(history)
        assert "XLA:CPU" in history.rows("edges")[0]["reason"]
        assert history.buffers.total_bytes >= 2 * X.nbytes
        assert "define" in history.ir("llvm_ir")


def test_static_arguments_and_modules_go_to_xla_too():
    assert xlab.explore(softmax, X, 0, static_argnums=1, compiler="xla").kernels
    assert xlab.explore(xlab.trace(softmax, X), compiler="xla").kernels
    with pytest.raises(xlab.InvalidInputError, match='"xlab" or "xla"'):
        xlab.explore(softmax, X, compiler="tvm")
    with pytest.raises(xlab.InvalidInputError, match="are xlab's"):
        xlab.explore(softmax, X, compiler="xla", options=xlab.Options())


def test_a_second_opinion_runs_with_the_constants_that_the_dump_left_out():
    ours = xlab.explore(softmax, X, compiler="xla").second_opinion()
    np.testing.assert_allclose(ours.run(X, on="simulator"), softmax(X), rtol=1e-4, atol=1e-7)


def test_xlas_last_module_gives_the_same_results_in_xlab():
    def function(x):
        return jax.lax.fori_loop(0, 3, lambda _, y: jax.nn.softmax(y) + x, x)

    history = xlab.explore(function, X, compiler="xla")
    copies = [each for each in history.rows("edges") if each["producer"].startswith("copy")]
    assert all("made by XLA's" in each["reason"] for each in copies)
    ours = history.second_opinion(-1)
    np.testing.assert_allclose(ours.run(X, on="simulator"), function(X), rtol=1e-4)


@pytest.mark.parametrize("name", ["causal_attention", "lstm"])
@pytest.mark.parametrize("step", ["layout-assignment", "priority-fusion", "pdl-launch-annotation"])
def test_any_step_can_be_compiled_and_changed(name, step):
    history = opened(name)
    ours = history.second_opinion(next(each for each in history.steps if each.name == step))
    assert ours.failure is None and ours.options.target == "h100"
    assert len(ours.kernels) <= 2 * len(history.kernels)
    move = next(each for each in ours.decisions if each.fused and each.move == "copy")
    split = ours.what_if(split=[(move.producer, move.consumers[0])])
    assert not split.why(move.producer, move.consumers[0]).fused


def test_the_comparison_is_tied_by_source_line():
    history = opened("layernorm_grad")
    told = repr(xlab.compare(history, history.second_opinion())).splitlines()
    assert told[:2] == ["XLA → xlab", "kernels: 6 → 1"]
    assert any(
        each.startswith("programs.py:68: XLA: 6 kernels, 541.1 MB written; xlab: 1 kernel") for each in told
    )
    assert not any("predicted" in each for each in told)


def test_no_view_shows_a_time_for_xlas_kernels(tmp_path):
    history = opened("int8_matmul")
    session, last = Session(history._subject()), len(history.steps)
    answers = [session.answer("outline", {}), session.answer("scene", {"snapshot": last})]
    answers += [session.answer("changes", {"snapshot": 0}), session.answer("chart", {"name": "kernels"})]
    answers += [
        session.answer(x, {"id": history.kernels[0].instruction.id}) for x in ("kernel", "instruction")
    ]
    assert "µs" not in repr(answers) and "compiled by XLA" in answers[0]["summary"]
    history.to_html(tmp_path / "page.html")  # asks every query that there is


def test_launches_are_apportioned_to_twins_and_library_calls():
    record = opened("causal_attention")._record
    symbols = [each.symbols[0] if each.plan.launches else "nvjet_tst" for each in record.kernels]
    runs = [[(symbol, 10.0 * n + run) for n, symbol in enumerate(symbols)] for run in range(3)]
    times = {each.name: (each.measured_us, each.calls) for each in timing.apportion(record, runs)}
    assert times["custom-call.1"] == (21, 1) and times["fusion.10"] == (41, 1)
    assert times["wrapped_transpose"] == times["wrapped_transpose.2"] == (26, 1)

    split = timing.apportion(record, [[*run, ("splitKreduce", 1.0)] for run in runs])
    assert [(x.name, x.measured_us) for x in split if x.emitter == "XLA library"] == [
        ("custom-call.1", None),
        ("nvjet_tst", 21),
        ("splitKreduce", 1),
    ]


def test_a_measurement_shows_in_the_views_and_is_saved(tmp_path):
    record, other = opened("lstm")._record, opened("int8_matmul")._record
    times = timing.apportion(record, [[("gemm_fusion_dot", 5.0)] * 256])
    assert not any(each.measured_us for each in timing.as_twins(other, record, times)[:2])
    profile = timing.XlaProfile(card="H100", target="H100", kernels=tuple(times), program_us=1280, samples=1)
    saving.save(record.dumped, [record.final], profile, tmp_path / "lstm.xlab")
    history = xlab.load_history(tmp_path / "lstm.xlab")
    (row,) = [each for each in history.rows("kernels") if each["measured_us"]]
    assert (row["kernel"], row["measured_us"], row["predicted_us"]) == ("gemm_fusion_dot", 5, None)
    assert [each.name for each in history.chart("roofline").data] == ["recorded on H100"]
    assert "XLA's kernels take 1280.0 µs" in repr(profile)
    assert history.last_profile == profile and history.last_profile.recorded
    assert not timing.why_no_gpu() or history.profile() is history.last_profile


def test_a_run_takes_made_up_or_given_inputs_and_survives_donation(monkeypatch):
    history = xlab.explore(jax.jit(softmax, donate_argnums=0), X, compiler="xla")
    compiled, symbol = history._compiled, history.kernels[0].symbols[0]
    (result,) = timing.made_up_outputs(compiled)
    np.testing.assert_allclose(result.sum(axis=1), 1, rtol=1e-5)

    def launches(executable, inputs):  # CUPTI needs a GPU
        np.testing.assert_allclose(executable.execute(inputs)[0], softmax(X), rtol=1e-4, atol=1e-7)
        return [(symbol, 2.0)]

    monkeypatch.setattr(timing.jaxlib_bridge, "timed_launches", launches)
    assert timing.profile(compiled, compiled.record, [X]).program_us == 2


def test_timing_says_what_it_needs():
    with pytest.raises(xlab.DeviceError, match="JAX runs on cpu"):
        opened("lstm").profile()


ON_THE_GPU = """
import sys, jax, jax.numpy as jnp, xlab

def attention(q, k):
    return jax.nn.softmax(jnp.tanh(q) @ k.T) @ k

for _ in range(2):
    live = xlab.explore(attention, *[jax.ShapeDtypeStruct((2048, 64), "bfloat16")] * 2, compiler="xla")
    assert live.decisions and live.buffers and live.notes == (), live
print(live, live.kernels, live.rows("edges")[0], sep="\\n")
for history in (live, xlab.load_history(sys.argv[1]), xlab.load_history(sys.argv[2])):
    profile = history.profile()
    print(profile)
    assert abs(profile.measured_us / profile.program_us - 1) < 0.25
    assert any(profile[each.name].measured_us for each in history.kernels)
    view = xlab.compare(history, history.second_opinion())
    (figure,) = view._session.answer("measurement", {"edits": view._selection["edits"]})
    agreement = view._session.answer("agreement", {"edits": view._selection["edits"]})
    assert agreement.startswith(("The outputs are equal", "The outputs differ by")), agreement
    print(view, figure, agreement, sep="\\n")
assert all(live.profile()[each.name].measured_us for each in live.kernels if each.plan.launches)
live.profile(*[jnp.ones((2048, 64), "bfloat16")] * 2)
"""


@pytest.mark.gpu
def test_xlas_own_kernels_are_timed():
    # A process of its own, since the suite keeps JAX on the CPU.
    environment = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    command = [sys.executable, "-c", ON_THE_GPU, archive("layernorm_grad"), archive("lstm")]
    subprocess.run(command, env=environment, check=True, timeout=300)


def test_a_namesake_of_a_stored_card_is_described_from_the_dump(tmp_path):
    config = only(unpack("int8_matmul", tmp_path), "*gpu_target_config.pbtxt")
    config.write_text(config.read_text().replace("80GB HBM3", "NVL").replace("3352320", "6704640"))
    (ours, *_), (stored, *_) = (
        each.second_opinion().rows("kernels") for each in (xlab.load_history(tmp_path), opened("int8_matmul"))
    )
    assert (ours["predicted_for"], stored["predicted_for"]) == ("NVIDIA H100 NVL (uncalibrated)", "h100")
    assert ours["predicted_us"] != stored["predicted_us"]
