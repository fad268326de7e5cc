import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xlab
from tests.emitters.check import PLACES
from xlab.api import compiling
from xlab.libraries.cudnn import plan
from xlab.libraries.cudnn.call import NoEngineError, is_installed
from xlab.record.autotuning import Timing
from xlab.runtime.runner import Runner
from xlab.tuning import autotuner
from xlab.views.session import Session

LABELS = {1: ("NWC", "WIO", "NWC"), 2: ("NHWC", "HWIO", "NHWC"), 3: ("NDHWC", "DHWIO", "NDHWC")}


def convolve(x, w, stride=1, padding="SAME", dilation=1, labels=None, **more):
    rank = x.ndim - 2
    return lax.conv_general_dilated(
        x, w, [stride] * rank, padding, None, [dilation] * rank, labels or LABELS[rank], **more
    )


def arrays(*shapes, type=jnp.bfloat16):
    return [np.random.default_rng(n).normal(size=x).astype(type) for n, x in enumerate(shapes)]


def through_cudnn(function, given):
    module = xlab.trace(function, *given)
    names = [each.name for each in module.instructions() if each.opcode == "convolution"]
    return xlab.compile(module, xlab.Options(library=names, use_cudnn=False))


def graphs(compiled):
    return [x.plan.config for x in compiled.kernels if getattr(x.plan, "library", None) == "cuDNN"]


def check(compiled, function, given, on):
    if on == "gpu" and not is_installed():
        pytest.skip("cuDNN is not installed")
    for got, wanted in zip(
        *map(jax.tree.leaves, (compiled.run(*given, on=on), function(*given))), strict=True
    ):
        got, wanted = np.float32(got), np.float32(wanted)
        np.testing.assert_allclose(got, wanted, atol=0.015 * np.nanmax(abs(wanted)))


@pytest.mark.parametrize("on", PLACES)
@pytest.mark.parametrize(
    "image, weights, window",
    [
        ((2, 9, 8, 16), (3, 3, 16, 8), {}),
        ((2, 10, 9, 8), (3, 2, 8, 40), {"stride": 2}),
        ((1, 11, 12, 8), (3, 3, 8, 8), {"stride": 3, "dilation": 2, "padding": "VALID"}),
        ((2, 7, 7, 8), (16, 8, 3, 3), {"labels": ("NHWC", "OIHW", "NHWC")}),
        ((2, 7, 7, 8), (16, 3, 3, 8), {"labels": ("NHWC", "OHWI", "NHWC")}),
        ((3, 21, 8), (4, 8, 16), {"stride": 2}),
        ((1, 5, 4, 6, 8), (3, 2, 3, 8, 8), {}),
    ],
)
def test_a_convolution_and_both_its_gradients_are_calls(image, weights, window, on):
    def function(x, w):
        y, backward = jax.vjp(lambda x, w: convolve(x, w, **window), x, w)
        return y, backward(jnp.cos(y / 16))

    given = arrays(image, weights)
    compiled = through_cudnn(function, given)
    assert sorted(each.direction for each in graphs(compiled)) == [
        "forward",
        "image gradient",
        "weight gradient",
    ]
    check(compiled, function, given, on)


LAYER = (2, 6, 6, 8), (3, 3, 8, 16), (16,), (2, 6, 6, 16)
EPILOGUES = {
    "add add relu": lambda y, b, z: jax.nn.relu(y + b + z),
    "sub mul relu add": lambda y, b, z: jax.nn.relu((b - y) * 0.125) + z,
    "mul relu_backward": lambda y, b, z: jnp.where(z > 0, y * b, 0),
    "add relu_backward mul": lambda y, b, z: jnp.where(z > 0, y + z, 0) * b,
}
NEAR_MISSES = {
    "a rounding midway": lambda y, b, z: ((y + b).astype(jnp.float32) + z).astype(y.dtype),
    "a measured rounding": lambda y, b, z: z - (z - y * b),
    "a value with two readers": lambda y, b, z: y * jnp.tanh(y),
    "work beside the chain": lambda y, b, z: y * jnp.exp(z),
    "a bias along another axis": lambda y, b, z: y + b[:6, None],
    "a wider result": lambda y, b, z: y.astype(jnp.float32) + b,
}


@pytest.mark.parametrize("on", PLACES)
@pytest.mark.parametrize("steps", EPILOGUES)
def test_elementwise_neighbours_join_the_graph(steps, on):
    def function(x, w, b, z):
        return EPILOGUES[steps](convolve(x, w), b, z)

    given = arrays(*LAYER)
    given[0][0, 0, 0, 0] = np.nan
    compiled = through_cudnn(function, given)
    (graph,) = graphs(compiled)
    assert [each.operation for each in graph.epilogue] == steps.split() and len(compiled.kernels) == 1
    check(compiled, function, given, on)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_other_work_stays_outside_and_why_says_so(name):
    def function(x, w, b, z):
        return NEAR_MISSES[name](convolve(x, w), b, z)

    compiled = through_cudnn(function, given := arrays(*LAYER))
    why = compiled.why(*compiled.options.library)
    assert len(compiled.kernels) > 1 and "cuDNN, which cannot take on this work" in str(why)
    check(compiled, function, given, "simulator")


@pytest.mark.parametrize(
    "shapes, more, requirement",
    [
        ([(2, 6, 6, 3), (3, 3, 3, 8)], {}, "multiples of 8"),
        ([(2, 6, 6, 16), (3, 3, 8, 16)], {"feature_group_count": 2}, "no groups"),
        (LAYER[:2], {"precision": "highest"}, "strict math"),
        (LAYER[:2], {"padding": [(-1, 0)] * 2}, "negative padding"),
    ],
)
def test_a_wish_that_cannot_be_met_says_what_is_required(shapes, more, requirement):
    with pytest.raises(xlab.InvalidInputError, match=f"cuDNN cannot compute.*{requirement}"):
        through_cudnn(lambda x, w: convolve(x, w, **more), arrays(*shapes)).kernels  # noqa: B018


def layer(installed, monkeypatch, **options):
    monkeypatch.setattr(compiling, "cudnn_is_installed", lambda: installed)
    module = xlab.trace(lambda x, w, b, z: jax.nn.relu(convolve(x, w) + b), *arrays(*LAYER))
    return xlab.compile(module, xlab.Options(target="h100", **options))


def test_the_price_decides_only_where_the_library_is_at_hand(monkeypatch):
    monkeypatch.setattr(plan, "predict_us", lambda graph, target: 0.1)
    assert graphs(layer(True, monkeypatch)) and graphs(layer(False, monkeypatch, use_cudnn=True))
    assert not graphs(layer(False, monkeypatch)) and not graphs(layer(True, monkeypatch, use_cudnn=False))
    assert not graphs(layer(True, monkeypatch, strict_math=True))


def test_what_if_switches_either_way_and_why_gives_both_prices(monkeypatch):
    name, own = "conv_general_dilated.1", layer(True, monkeypatch)
    assert re.search(r"a generated kernel. Predicted: \S+ µs in cuDNN, \S+ µs generated", str(own.why(name)))
    called = own.what_if(library=[name])
    assert graphs(called) and "a cuDNN call as you asked" in str(called.why(name))
    assert [each.emitter for each in called.what_if(matmul=[name]).kernels] == ["matmul"]


@pytest.mark.parametrize("predicted_us, fastest", [(99, "library"), (0.1, "matmul")])
def test_the_autotuner_overrules_the_price(predicted_us, fastest, monkeypatch):
    def measure(candidates, context):
        plans = [context.plans.of(x, x.entry, x.entry.root) for x in candidates]
        assert plans[0].emitter != fastest
        return "Some card", [Timing(measured_us=1.0 if x.emitter == fastest else 2.0) for x in plans]

    monkeypatch.setattr(plan, "predict_us", lambda graph, target: predicted_us)
    monkeypatch.setattr(autotuner, "measure_for", lambda target: measure)
    tuned = layer(True, monkeypatch, autotune_level=1)
    assert [each.emitter for each in tuned.kernels] == [fastest]
    check(tuned, lambda x, w, b, z: jax.nn.relu(convolve(x, w) + b), arrays(*LAYER), "simulator")


def test_a_saved_file_opens_and_runs_without_the_library(monkeypatch, tmp_path):
    monkeypatch.setattr(plan, "predict_us", lambda graph, target: 0.1)
    layer(True, monkeypatch).save(tmp_path / "layer.xlab")
    monkeypatch.setattr(compiling, "cudnn_is_installed", lambda: False)
    opened = xlab.load_history(tmp_path / "layer.xlab")
    assert [each.emitter for each in opened.kernels] == ["library"]
    check(opened, lambda x, w, b, z: jax.nn.relu(convolve(x, w) + b), arrays(*LAYER), "simulator")


def test_generated_kernels_run_where_the_library_has_no_engine(monkeypatch):
    def run_on_a_card_with_no_engines(runner, given, on, run=Runner.run):
        if graphs(runner):
            raise NoEngineError("cuDNN has no engine")
        return run(runner, given, "simulator")

    monkeypatch.setattr(plan, "predict_us", lambda graph, target: 0.1)
    monkeypatch.setattr(Runner, "run", run_on_a_card_with_no_engines)
    chosen, given = layer(True, monkeypatch), arrays(*LAYER)
    with pytest.warns(UserWarning, match="no engine .* generated kernels") as warned:
        first, second = (chosen.run(*given, on="gpu") for _ in range(2))
    assert len(warned) == 1 and graphs(chosen)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(first, layer(False, monkeypatch).run(*given))
    with pytest.raises(NoEngineError):
        chosen.what_if(library=chosen.kernels).run(*given, on="gpu")


def test_the_product_tab_offers_the_other_way(monkeypatch):
    own = layer(True, monkeypatch)
    answer = Session(own._subject()).answer("product", {"id": own.kernels[0].instruction.id})
    assert answer["candidates"][0]["name"] == "cuDNN" and answer["edit"][0] == "library"
