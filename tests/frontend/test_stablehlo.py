"""StableHLO as tools other than JAX write it, and what JAX has already lowered."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlab
from xlab.frontend.files import decode

X = np.array([1, 2], np.float32)
WEIGHTED = """module attributes {tool.version = #tool<"3">} {
  func.func @forward(%x: tensor<2xf32> {tool.name = #tool<input 0>}) -> tensor<2xf32> {
    %w = stablehlo.constant dense_resource<NAME> : tensor<2xf32>
    %y = func.call @add(%x, %w) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
    return %y : tensor<2xf32>
  }
  func.func @add(%a: tensor<2xf32>, %b: tensor<2xf32>) -> tensor<2xf32> {
    %y = stablehlo.add %a, %b {tool.list = [#tool<a>]} : tensor<2xf32> loc(LOCATION)
    return %y : tensor<2xf32>
  }
}
{-# dialect_resources: { builtin: { fc.weight: "0x040000000000803F00004040" } } #-}
"""


def weighted(name="fc.weight", location="unknown"):
    return decode(WEIGHTED.replace("NAME", name).replace("LOCATION", location).encode(), None)


def sine(x):
    return jnp.sin(x)


def printed(function, **how):
    return jax.jit(function).lower(X).compiler_ir().operation.get_asm(**how)


def test_resources_another_entry_and_foreign_attributes():
    np.testing.assert_array_equal(xlab.evaluate(weighted(), X), [2, 5])


def test_elided_weights_are_costed_and_not_run():
    module = weighted("__elided__")
    assert xlab.cost_analysis(module)["flops"] == 2
    with pytest.raises(xlab.UnsupportedError):
        xlab.evaluate(module, X)


@pytest.mark.parametrize(
    "location",
    [
        'callsite("a.py":3:1 at "b.py":7:2)',
        'callsite("f"("a.py":3:1) at callsite(unknown at "g"("b.py":7:2)))',
        'fused["Add:", callsite("add"("a.py":3:1) at "b.py":7:2)]',
    ],
)
def test_call_sites_give_the_innermost_line(location):
    (add,) = (each for each in weighted(location=location).instructions() if each.opcode == "add")
    assert add.metadata.user_frame.place == "a.py:3"


@pytest.mark.parametrize("local", [False, True])
def test_pretty_locations(local):
    text = printed(
        lambda x: sine(x).sum(), enable_debug_info=True, pretty_debug_info=True, use_local_scope=local
    )
    (found,) = (each for each in decode(text.encode(), None).instructions() if each.opcode == "sine")
    assert found.metadata.user_frame.line == sine.__code__.co_firstlineno + 1


@pytest.mark.parametrize("debug", [(False, False), (True, True), (False, True), (True, False)])
def test_modules_in_a_row(debug):
    text = "\n".join(
        printed(f, enable_debug_info=x) for f, x in zip((sine, lambda x: -x), debug, strict=True)
    )
    with pytest.raises(xlab.InvalidInputError, match="there are 2 modules"):
        decode(text.encode(), None)
    np.testing.assert_allclose([xlab.evaluate(decode(text.encode(), n), X) for n in (0, 1)], [np.sin(X), -X])


@pytest.mark.parametrize(
    "stage",
    [
        lambda f, *args, **kwargs: f.trace(*args, **kwargs),
        lambda f, *args, **kwargs: f.lower(*args, **kwargs),
        lambda f, *args, **kwargs: jax.export.export(f, platforms=["cpu", "cuda"])(*args, **kwargs),
    ],
)
def test_what_jax_has_staged_is_called_as_the_function_was(stage):
    function = jax.jit(lambda unused, weights, scale: {"y": weights["w"] * scale})
    compiled = xlab.explore(stage(function, X, {"w": X}, scale=X))
    np.testing.assert_array_equal(compiled(X, {"w": X + 1}, scale=-X)["y"], [-2, -6])


def test_symbolic_shapes_are_refused_in_plain_words():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 3"), "float32")
    exported = jax.export.export(jax.jit(lambda x: x + 1))(shape)
    ways = (xlab.trace, exported), (xlab.trace, sine, shape), (decode, exported.mlir_module().encode(), None)
    for read, *arguments in ways:
        with pytest.raises(xlab.UnsupportedError, match="concrete sizes"):
            read(*arguments)


def test_a_call_gives_symbolic_shapes_their_sizes():
    shape, x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2*n"), "float32"), np.arange(6, dtype="f")
    exported = jax.export.export(jax.jit(lambda x: x.reshape(2, -1).mean(1)), platforms=["cuda"])(shape)
    assert list(xlab.evaluate(xlab.trace(exported.call, x), x)) == [1, 4]
    with pytest.raises(xlab.InvalidInputError, match="remainder"):
        xlab.trace(exported.call, x[:5])


def test_a_proto_that_xla_refuses_gives_its_reason():
    proto = xlab.explore("x = s32[] parameter(0)\nc = s32[] constant(77)\ny = s32[] add(x, c)").ir(
        "hlo_serialized"
    )
    with pytest.raises(xlab.InvalidInputError, match=r"cannot read this HLO proto.*LiteralProto"):
        decode(proto.replace(b"\x22\x01\x4d", b"\x72\x01\x4d"), None)  # Under an unknown field's number.
