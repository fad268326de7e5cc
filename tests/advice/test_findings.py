"""Each planted mistake is named first, at its line, and a program without one gets no finding."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xlab
from benchmarks.mistakes import MISTAKES, array, bf16, f32, s32
from benchmarks.programs import PROGRAMS

H100 = xlab.Options(target="h100")


def explored(name, is_mended=False):
    function, arguments = MISTAKES[name].side(is_mended)
    return xlab.explore(function, *arguments, options=H100)


def advice(function, *arguments, **options):
    return xlab.explore(function, *arguments, options=xlab.Options(target="h100", **options)).advice()


@pytest.mark.parametrize("name", MISTAKES)
def test_the_first_finding_is_the_mistake_and_saves_what_the_mend_does(name):
    planted, mended = explored(name), explored(name, is_mended=True)
    first = planted.advice()[0]
    assert first.kind == MISTAKES[name].kind
    assert first.place.frame.code.endswith("# mistake") and f"mistakes.py:{first.line}" in str(first)
    if first.kind == "contention":  # The mistake is one only for a compiler with no histogram emitter.
        assert [each.emitter for each in planted.kernels] == ["histogram"]
        assert first.experiment.under_xlab == pytest.approx(
            (planted.predicted_us, mended.predicted_us), rel=0.15
        )
        assert "Under xlab, leave the code as it is" in str(first)
        planted = xlab.compile(first.experiment.control, H100)
    assert first.saved_under == ("XLA" if first.kind == "contention" else "xlab")
    assert first.saved_us == pytest.approx(planted.predicted_us - mended.predicted_us, rel=0.15)
    assert "XLA probably gains" in str(first) and "not been measured" in str(first)
    assert mended.advice() == []


@pytest.mark.parametrize("name", [name for name, each in PROGRAMS.items() if each.family == "memory"])
def test_a_program_near_its_floor_gets_no_finding_about_time(name):
    program = PROGRAMS[name]
    found = advice(program.fn, *(each.spec for each in program.args(*program.large)))
    assert [each.kind for each in found] == ["donation"] * (name == "adam")


@pytest.mark.parametrize("arange", [jnp.arange, np.arange])
def test_a_gather_that_reads_as_its_slice_would_gets_no_finding(arange):
    x = jax.ShapeDtypeStruct((8192, 4096), jnp.float32)
    assert advice(lambda x: x[:, arange(0, 4096, 2)] * 2, x) == []


def test_a_finding_gives_sizes_and_types():
    told = str(explored("odd_vocabulary").advice()[0])
    assert all(each in told for each in ("50257", "50304", "`table`, bf16[50257,768]", "predicted for h100"))


def test_a_cast_that_the_user_wrote_is_no_promotion():
    x, w = array(bf16, 8192, 4096), array(f32, 4096, 4096)
    assert [each.kind for each in advice(lambda x, w: x @ w, x, w)] == ["promotion"]
    deliberate = advice(lambda x, w: x.astype(f32) @ w, x, w)
    assert deliberate == []


def test_wide_state_is_not_narrowed_for_a_narrow_gradient():
    found = advice(lambda m, g: 0.9 * m + g, array(f32, 1 << 26), array(bf16, 1 << 26))
    assert [each.kind for each in found] == ["donation"]


def test_donation_names_the_argument_and_saves_its_memory():
    def step(params, grads):
        return jax.tree.map(lambda p, g: p - 0.1 * g, params, grads)

    tree = {"a": array(f32, 4096, 4096), "b": array(f32, 1024, 4096)}
    (finding,) = advice(step, tree, tree)
    assert "Donate `params`," in str(finding) and finding.saved_bytes == 4 * 5120 * 4096
    assert advice(step, tree, tree, donate_argnums=(0, 1)) == []


def deep(weights, x):
    for w in weights:
        x = jnp.tanh(jax.nn.gelu(x @ w))  # kept
    return x.sum()


def test_too_much_memory_says_what_to_recompute():
    first = advice(jax.grad(deep), [array(f32, 4096, 4096)] * 12, array(f32, 1 << 18, 4096))[0]
    assert first.kind == "memory" and first.place.frame.code.endswith("# kept")
    assert "jax.checkpoint" in str(first) and "f32[262144,4096]" in str(first)
    assert not first.variant.notes and first.saved_us < 0 < first.saved_bytes


def test_a_program_that_fits_with_nothing_recomputed_is_told_to_set_the_limit(monkeypatch):
    monkeypatch.setattr("xlab.advice.kinds.memory._recomputed", lambda record: [])
    first = advice(jax.grad(deep), [array(f32, 4096, 4096)] * 12, array(f32, 1 << 18, 4096))[0]
    assert "Options(memory_limit=" in first.change and "checkpoint" not in first.change and first.variant


def test_what_cannot_be_tried_claims_no_saving():
    too_large = advice(jnp.exp, array(f32, 1 << 35))
    uncounted = advice(lambda x: lax.while_loop(lambda x: x.sum() > 1, lambda x: x / 2, x), array(f32, 99))
    in_python = advice(
        lambda x, w: [x[n] @ w for n in range(40)], array(f32, 40, 64, 256), array(f32, 256, 256)
    )
    for (finding,) in (too_large, uncounted, in_python):
        assert finding.saved_us is None and "no saving is claimed" in str(finding)
        with pytest.raises(xlab.InvalidInputError, match="no experiment"):
            finding.measure()


def test_suspects_without_an_experiment_are_told_of_and_can_be_tried_later():
    c = explored("histogram")
    assert "1 smaller suspect had no experiment" in repr(c.advice(experiments=0))
    assert [each.kind for each in c.advice(experiments=1)] == ["contention"]


def test_a_saved_file_gives_the_same_advice(tmp_path):
    c = explored("promoted_result")
    c.save(tmp_path / "saved.xlab")
    assert repr(xlab.load_history(tmp_path / "saved.xlab").advice()) == repr(c.advice())


def test_a_size_is_padded_through_reshapes_and_splits():
    def gated(x, w):
        gate, up = jnp.split(x.reshape(-1, x.shape[-1]) @ w, 2, -1)
        return gate * up

    first = advice(gated, array(bf16, 8, 1024, 1001), array(bf16, 1001, 8192))[0]
    assert [str(x.shape) for x in first.variant.steps[0].before.entry.parameters][1] == "bf16[1024,8192]"


def test_an_index_from_a_scalar_start_is_a_dynamic_slice():
    arguments = array(f32, 8192, 4096), array(s32)
    (finding,) = advice(lambda x, i: x.at[:, i + jnp.arange(2048)].add(1.0) * 2, *arguments)
    assert "lax.dynamic_update_slice" in finding.change
    assert advice(lambda x, i: jnp.take(x, i + jnp.arange(2048), 1), *arguments) == []


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["promoted_result", "copied_cache", "histogram"])
def test_a_measured_finding_says_whether_xla_gains(name):
    function, arguments = MISTAKES[name].side(False)
    first = xlab.explore(function, *arguments).advice(measure=True)[0]
    assert first.measurement.xlab.saves_time
    if jax.default_backend() == "gpu":
        assert first.measurement.xla.saves_time and "XLA gains time" in str(first)


def test_a_promotion_is_followed_into_the_gradient_and_told_once():
    def loss(table, x, scale, labels, dtype):
        logits = (x * scale.astype(dtype)) @ table.T
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], -1).mean()

    arguments = array(bf16, 32768, 768), array(bf16, 2048, 768), array(f32, 768), array(s32, 2048)
    wide, narrow = (xlab.explore(jax.grad(loss, (0, 2)), *arguments, x, options=H100) for x in (f32, bf16))
    (finding,) = wide.advice()
    assert finding.saved_us == pytest.approx(wide.predicted_us - narrow.predicted_us, rel=0.15)


def test_a_stencils_interior_is_no_size_to_pad():
    assert advice(lambda u: u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2], array(f32, 4096, 4096)) == []


def test_a_static_view_is_a_picture_of_the_findings():
    picture = explored("histogram").view("advice", static=True)._repr_mimebundle_()["image/svg+xml"]
    assert "contended" in picture


def test_a_step_under_filter_jit_is_told_how_equinox_donates():
    import equinox as eqx

    step = eqx.filter_jit(lambda weights, gradient: weights - 0.1 * gradient)
    (found,) = advice(step, array(f32, 2048, 2048), array(f32, 2048, 2048))
    assert 'eqx.filter_jit(donate="all")' in found.change


@pytest.mark.parametrize(
    ("function", "gains"),
    [
        (lambda x, b: jax.nn.gelu(x + b), True),
        (lambda x, b: jax.nn.softmax(x * b), True),
        (lambda x, b: jax.nn.softplus(x + b), False),
        (lambda x, b: jnp.tanh(jnp.tanh(x + b)), False),
        (lambda x, _: x.T - x.T.mean(1, keepdims=True), True),
        (lambda x, _: x.T - x.T.mean(0), False),
        (lambda x, _: jnp.cumsum(x.T, 1), False),
        (lambda x, _: lax.cummax(x, 1).T, False),
    ],
)
def test_xla_is_said_to_gain_only_where_such_a_change_made_it_faster_on_an_h100(function, gains):
    told = str(advice(function, array(bf16, 32768, 4096), array(f32, 4096))[0])
    assert ("XLA probably gains" if gains else "XLA may well gain nothing") in told


@pytest.mark.parametrize(("places", "measured_us"), [(1, 7986), (8, 1630), (32, 956), (1024, 362)])
def test_a_contended_scatter_is_priced_near_its_time_on_an_h100(places, measured_us):
    (found,) = advice(
        lambda x, i: jax.ops.segment_sum(x, i, places), array(f32, 1 << 22), array(s32, 1 << 22)
    )
    assert 1 / 1.5 < found.experiment.time.before / measured_us < 1.5
