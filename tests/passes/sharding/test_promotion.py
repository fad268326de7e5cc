"""Every reduction between devices ends as one that NCCL has, and keeps its result."""

import jax
import numpy as np
import pytest

import xlab
from benchmarks.programs.sharded import arg, mesh
from xlab.hlo.sharding.collectives import Collective
from xlab.hlo.types import element_type
from xlab.libraries.nccl import reduction_for

REDUCE = """HloModule m, num_partitions=2
reducer {{
  a = {type}[] parameter(0)
  b = {type}[] parameter(1)
  ROOT c = {type}[] {op}(a, b)
}}
ENTRY main {{
  x = {type}[6,14] parameter(0), sharding={{devices=[1,2]<=[2]}}
  first = {type}[] constant({first})
  ROOT y = {type}[6] reduce(x, first), dimensions={{1}}, to_apply=reducer, sharding={{{sharding}}}
}}"""
FLOATS = [[np.nan, 1], [-2, -np.nan], [-3, -0.5], [-1, 2], [np.inf, 4], [-np.inf, -np.inf]]
INTEGERS = [[-1, 5], [-32768, -7], [30000, 30000], [-(2**62) - 3, 2**40 + 6], [0, 0], [3, 4]]


def compiled(type, op, first, sharding="replicated", **options):
    c = xlab.explore(
        REDUCE.format(type=type, op=op, first=first, sharding=sharding), options=xlab.Options(**options)
    )
    module = next(each.after for each in c.steps if each.name == "all-reduce-promotion")
    (found,) = (each for each in module.entry if each.opcode in ("all-reduce", "reduce-scatter"))
    return c, Collective.of(found, module.computations, 2).reduction, found.array.element_type


@pytest.mark.parametrize(
    ("type", "op", "first", "sharding"),
    [
        ("f32", "maximum", "-inf", "replicated"),
        ("bf16", "minimum", "inf", "devices=[2]<=[2]"),
        ("f64", "maximum", "-inf", "replicated"),
        ("s16", "add", "0", "replicated"),
        ("u16", "maximum", "0", "replicated"),
        ("s8", "and", "-1", "devices=[2]<=[2]"),
        ("u64", "xor", "0", "replicated"),
        ("s32", "or", "0", "replicated"),
        ("pred", "xor", "false", "replicated"),
    ],
)
def test_the_result_is_that_of_one_device(type, op, first, sharding):
    c, reduction, crossing = compiled(type, op, first, sharding)
    assert reduction_for(reduction, crossing.name) and crossing.is_integer
    x = (
        np.array(FLOATS if element_type(type).is_float else INTEGERS)
        .repeat(7, 1)
        .astype(element_type(type).dtype)
    )
    expected = xlab.evaluate(c.steps[0].before, x)
    np.testing.assert_array_equal(
        *(y.astype(float) if "f" in type else y for y in (c.run(x, on="simulator"), expected))
    )
    assert c.rows("collectives")[0]["rule"] != "not_logged"


def test_a_shard_map_sums_complex_numbers():
    on = mesh(a=2)
    total = jax.shard_map(lambda x: jax.lax.psum(x, "a"), mesh=on, in_specs=jax.P("a"), out_specs=jax.P())
    c = xlab.explore(total, arg(on, (4,), "a", dtype="complex64"))
    assert c.run(np.array([1, 2j, 3 + 1j, 4], "complex64"), on="simulator").tolist() == [4 + 1j, 4 + 2j]


def test_what_nccl_has_is_left_alone():
    assert compiled("f32", "add", "0")[2].name == "f32"
    assert compiled("f32", "maximum", "-inf", enable_fast_min_max=True)[2].name == "f32"
