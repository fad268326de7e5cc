"""What is fused with a matrix product, and who runs it."""

import jax
import jax.numpy as jnp
import pytest

import xlab
from tests.corpus import assert_close
from tests.emitters.check import PLACES, draw, parse
from tests.passes.products import explore, quantised
from xlab.cost.targets import DEFAULT_TARGET
from xlab.emitters.planner import tunings


def emitters(compilation):
    return [each.emitter for each in compilation.kernels]


def rules(compilation):
    return {each.refusal.rule for each in compilation.decisions if each.refusal}


def check(compilation, tolerance=2e-2):
    module = compilation.steps[0].before
    for place in PLACES:
        assert_close(
            compilation.run(*draw(module), on=place), xlab.evaluate(module, *draw(module)), tolerance
        )


def convolve(x, w, stride=1, groups=1):
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, w, (stride, stride), "SAME", None, None, layout, groups)


@pytest.mark.parametrize("type", ["int8", "int4"])
def test_quantised_weights_are_never_written_out(type):
    compilation = explore(quantised, (16, 8192), (type, 8192, 28672), (28672,))
    assert emitters(compilation) == ["matmul"]
    assert compilation.buffers.scratch_bytes < 8192 * 28672 / 10


def large_layer(type):
    arrays = (type, 8192, 2048), (type, 2048, 8192), (type, 8192)
    return explore(lambda x, w, b: jax.nn.gelu(x @ w + b), *arrays)


def test_a_large_product_goes_to_the_library_with_its_epilogue():
    assert emitters(large_layer("float32")) == ["library"]


def test_a_generated_kernel_takes_it_where_ping_pong_hides_the_epilogue():
    compilation = large_layer("bfloat16")
    assert emitters(compilation) == ["matmul"] and compilation.kernels[0].plan.schedule.consumers == 2
    assert emitters(compilation.what_if(library=["dot"])) == ["library"]


def test_the_model_leaves_a_small_prologue_outside_a_large_product():
    compilation = explore(lambda x, w: jnp.tanh(x) @ w, (8192, 4096), (4096, 8192))
    assert emitters(compilation) == ["loop", "library"] and rules(compilation) == {"not_faster"}
    assert emitters(compilation.what_if(fuse=[compilation.kernels])) == ["matmul"]


def test_attention_reads_its_heads_where_they_lie():
    def scores(qk):
        q, k = (each.reshape(8, 1024, 12, 64) for each in jnp.split(qk, 2, -1))
        return jnp.einsum("bqhd,bkhd->bhqk", q, k)

    (kernel,) = explore(scores, (8, 1024, 1536)).kernels
    assert kernel.emitter == "matmul" and all(each.cost.direct for each in kernel.plan.operands)


def test_a_free_reshape_does_not_hide_the_kernel_behind_it():
    compilation = explore(
        lambda x, w: x @ w.astype(x.dtype).reshape(8192, 8192), (16, 8192), ("int8", 64, 128, 8192)
    )
    assert emitters(compilation) == ["matmul"]


def test_a_layer_of_stacked_weights_is_read_in_place():
    def layers(x, stack):
        return jax.lax.scan(lambda x, w: (x @ w.astype(x.dtype) / 64, None), x, stack)[0]

    compilation = explore(layers, (8, 64), ("int8", 3, 64, 64))
    assert "matmul" in emitters(compilation) and "library" not in emitters(compilation)
    check(compilation)


@pytest.mark.parametrize(("function", "rule"), [
    (lambda x, w: jax.nn.softmax(x) @ w, "not_tileable"),
    (lambda x, w: (x @ w).max(1), "not_an_epilogue"),
    (lambda x, w: x @ w @ w, "two_products"),
    (lambda x, w: (x + x.T) @ w, "two_orders"),
])  # fmt: skip
def test_each_refusal_is_a_decision(function, rule):
    assert rule in rules(explore(function, (1024, 1024), (1024, 1024)))


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_and_both_gradients_are_implicit_products(stride):
    def gradients(x, w):
        y, back = jax.vjp(lambda x, w: convolve(x, w, stride), x, w)
        return y, *back(y)

    large = explore(gradients, (32, 56, 56, 64), (3, 3, 64, 64))
    # The strided gradient's weights are first stacked by phase.
    assert sorted(emitters(large)) == ["loop"] * (stride - 1) + ["matmul"] * 3
    plans = [kernel.plan for kernel in large.kernels if kernel.plan.emitter == "matmul"]
    assert all(each.cost.direct for plan in plans for each in plan.operands)
    assert all(plan.schedule.specialized for plan in plans)
    assert sorted(plan.schedule.split_k > 1 for plan in plans) == [False, False, True]
    check(explore(gradients, (8, 6, 6, 16), (3, 3, 16, 24)))


def test_a_depthwise_convolution_is_too_thin_for_tiles():
    compilation = explore(lambda x, w: convolve(x, w, groups=128), (32, 56, 56, 128), (3, 3, 1, 128))
    assert emitters(compilation) == ["depthwise"]


@pytest.mark.parametrize(
    ("batch", "side", "emitter"),
    [(5000, 3, "loop"), (5000, 8, "loop"), (20, 8, "library"), (5000, 64, "library")],
)
def test_a_large_batch_of_tiny_matrices_is_a_loop(batch, side, emitter):
    compilation = explore(jnp.matmul, *[("float32", batch, side, side)] * 2)
    assert emitters(compilation) == [emitter]
    if emitter == "loop":
        check(compilation)
        called = compilation.what_if(library=compilation.kernels)
        assert emitters(called) == ["library"] and called.predicted_us > 2 * compilation.predicted_us


def test_what_if_forces_either_choice():
    first = explore(lambda x, w: x @ w, (64, 96), (96, 48))
    generated = first.what_if(matmul=first.kernels)
    called = generated.what_if(library=["dot"])
    assert [emitters(each) for each in (first, generated, called)] == [["library"], ["matmul"], ["library"]]
    check(generated)

    fused = explore(quantised, (16, 1024), ("int8", 1024, 4096), (4096,))
    assert emitters(fused.what_if(library=fused.kernels)) == ["loop", "library", "loop"]


@pytest.mark.parametrize(("options", "message"), [
    ({"library": ["d"]}, "cuBLASLt cannot compute dot 'd' of s32"),
    ({"matmul": ["a"]}, "no dot or convolution named 'a'"),
    ({"library": ["d"], "matmul": ["d"]}, "cannot be both"),
])  # fmt: skip
def test_a_choice_that_cannot_be_had_is_refused(options, message):
    module = parse(
        "a = s32[8,8] parameter(0)\nd = s32[8,8] dot(a,a), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    )
    with pytest.raises(xlab.InvalidInputError, match=message):
        xlab.compile(module, xlab.Options(**options))


def test_the_autotuner_is_offered_tiles_stages_parts_and_algorithms():
    (kernel,) = explore(quantised, (128, 8192), ("int8", 8192, 1024), (1024,)).kernels
    offered = tunings(kernel.plan, DEFAULT_TARGET)[1:]
    assert all(len({getattr(each, name) for each in offered}) > 1 for name in ("tile", "stages", "parts"))
    (kernel,) = explore(jnp.dot, (512, 512), (512, 512)).kernels
    assert [each.algorithm for each in tunings(kernel.plan, DEFAULT_TARGET)][:3] == [None, 1, 2]


def test_an_odd_vocabulary_is_not_left_to_the_library():
    assert emitters(explore(jnp.dot, (8192, 768), (768, 50257))) == ["matmul"]
    assert emitters(explore(jnp.dot, (8192, 768), (768, 50304))) == ["library"]


def test_a_wish_for_one_product_does_not_reach_its_twin():
    lines = [
        f"""x{n} = bf16[4096,4096] parameter({n})
        d{n} = bf16[4096,4096] dot(x{n}, x{n}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
        y{n} = bf16[4096,4096] sine(d{n})"""
        for n in range(2)
    ]
    module = parse("\n".join([*lines, "ROOT t = (bf16[4096,4096], bf16[4096,4096]) tuple(y0, y1)"]))
    compilation = xlab.compile(module, xlab.Options(target="h100", matmul=["d0"], library=["d1"]))
    assert sorted(each.emitter for each in compilation.kernels) == ["library", "loop", "matmul"]
