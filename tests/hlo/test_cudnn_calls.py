"""XLA's calls of cuDNN mean what JAX asked for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xlab
from tests.frontend.dumps.samples import opened


def arrays(*shapes, type=np.float32):
    return [np.random.default_rng(n).normal(size=x).astype(type) for n, x in enumerate(shapes)]


def called(target, result, operands, attributes):
    def shape(x):
        return f"f32{list(x.shape)}"

    lines = [f"x{n} = {shape(x)} parameter({n})" for n, x in enumerate(operands)]
    names = ", ".join(f"x{n}" for n in range(len(operands)))
    call = (
        f'({shape(result)}, u8[0]) custom-call({names}), custom_call_target="__cudnn${target}", {attributes}'
    )
    module = xlab.parse("\n".join(["HloModule m", "ENTRY main {", *lines, f"ROOT y = {call}", "}"]))
    np.testing.assert_allclose(xlab.evaluate(module, *operands)[0], result, atol=1e-4)


@pytest.mark.parametrize("groups", [1, 2])
def test_a_convolution_and_its_gradients(groups):
    def convolve(x, w):
        labels = "NHWC", "OHWI", "NHWC"
        return lax.conv_general_dilated(x, w, (2, 3), [(0, 1), (2, 2)], None, (1, 2), labels, groups)

    attributes = "window={size=3x2 stride=2x3 pad=0_1x2_2 rhs_dilate=1x2}, dim_labels=b01f_o01i->b01f"
    attributes += f", feature_group_count={groups}"
    x, w = arrays((2, 9, 8, 4), (6, 3, 2, 4 // groups))
    y, backward = jax.vjp(convolve, x, w)
    dx, dw = backward(y := np.asarray(y))
    called("convForward", y, [x, w], attributes)
    called("convBackwardInput", dx, [y, w], attributes)
    called("convBackwardFilter", dw, [x, y], attributes)

    bias, side = arrays((6,), y.shape)
    config = '{"activation_mode":"kRelu","conv_result_scale":0.5,"side_input_scale":2}'
    attributes += f', backend_config={{"cudnn_conv_backend_config":{config}}}'
    called(
        "convBiasActivationForward", np.maximum(y / 2 + bias + 2 * side, 0), [x, w, bias, side], attributes
    )


@pytest.mark.parametrize(
    "bias, more",
    [
        ([(1, 4, 8, 8)], {"is_causal": True, "local_window_size": (3, 0)}),
        ([], {"query_seq_lengths": np.int32([5, 8]), "key_value_seq_lengths": np.int32([6, 3])}),
    ],
)
def test_attention_and_its_gradient_trace_with_no_gpu(bias, more):
    def both(implementation):
        def function(*given):
            y, backward = jax.vjp(
                lambda *x: jax.nn.dot_product_attention(*x, implementation=implementation, **more), *given
            )
            return y, backward(jnp.cos(y))

        return function

    given = arrays((2, 8, 4, 8), (2, 8, 2, 8), (2, 8, 2, 8), *bias, type=np.float16)
    module = xlab.trace(both("cudnn"), *given)
    assert "__cudnn$fmha" in str(module) and not xlab.cost_analysis(module).is_lower_bound
    pairs = map(
        jax.tree.leaves, (xlab.evaluate(module, *given), jax.jit(both("xla"))(*map(np.float32, given)))
    )
    for got, wanted in zip(*pairs, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-2)


def test_a_second_opinion_has_kernels_for_a_dumps_attention():
    theirs = opened("cudnn_attention_grad")
    scores, products = 4 * 16 * 4096 * 4096, 2 + 5
    assert xlab.cost_analysis(theirs.steps[-1].after)["flops"] > 2 * 128 * scores * products
    emitters = [each.emitter for each in theirs.second_opinion().kernels]
    assert "chain" in emitters and "no kernel" not in emitters


def test_an_images_gradient_in_a_fusion_has_its_weights_reversed():
    text = """HloModule m, is_scheduled=true
        body {
          a = f32[1,6,8] parameter(0)
          b = f32[3,8,8] parameter(1)
          ROOT c = f32[1,6,8] convolution(a, b), window={size=3 pad=1_1},
            dim_labels=b0f_0oi->b0f, convolution_kind=dgrad
        }
        ENTRY main {
          dy = f32[1,6,8] parameter(0)
          w = f32[3,8,8] parameter(1)
          ROOT dx = f32[1,6,8] fusion(dy, w), kind=kCustom, calls=body,
            backend_config={"fusion_backend_config":{"kind":"__cudnn$fusion"}}
        }"""
    dy, w = arrays((1, 6, 8), (3, 8, 8))
    _, backward = jax.vjp(
        lambda x: lax.conv_general_dilated(x, w, (1,), "SAME", None, None, ("NWC", "WIO", "NWC")), dy
    )
    assert xlab.cost_analysis(xlab.parse(text))["flops"] == 2 * 8 * 8 * (6 * 3 - 2)
    found = xlab.compile(xlab.parse(text)).run(dy, w, on="simulator")
    np.testing.assert_allclose(found, *backward(dy), atol=0.03)
