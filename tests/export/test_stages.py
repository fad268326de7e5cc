import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxlib import _hlo, _jax

import xlab
from tests.corpus import CASES, assert_close, case
from tests.hlo.xla import xla_parse
from xlab.export.stages import INPUT_STAGES, STAGES
from xlab.hlo.messages import message

ELIDED = "ENTRY e {\n c = f32[64] constant({...})\n x = f32[64] parameter(0)\n ROOT y = f32[64] add(x, c)\n}"


def xla_runs(stablehlo, inputs):
    device = jax.devices("cpu")[0]
    with jax.enable_x64():
        program = device.client.compile_and_load(stablehlo, _jax.DeviceList((device,)), _jax.CompileOptions())
        return [np.asarray(x) for x in program.execute([jax.device_put(x, device) for x in inputs])]


def read_back(content, tmp_path):
    (tmp_path / "stage").write_bytes(content.encode() if isinstance(content, str) else content)
    return xlab.load(tmp_path / "stage")


@pytest.mark.parametrize("each", CASES, ids=str)
def test_xla_runs_our_stablehlo_and_parses_our_optimized_hlo(each):
    c = xlab.compile(each.module())
    each.check(xla_runs(c.ir("stablehlo"), each.inputs()))
    assert xla_parse(c.ir("optimized_hlo")).name == c.steps[0].before.name


@pytest.mark.parametrize("stage", [each for each in STAGES if "hlo" in each and "dot" not in each])
@pytest.mark.parametrize("name", ["softmax", "branches_and_while"])
def test_load_reads_each_form_back(name, stage, tmp_path):
    each = case(name)
    content = xlab.compile(each.module()).ir(stage)
    assert isinstance(content, bytes if stage.endswith("_serialized") else str)
    each.check(xlab.evaluate(read_back(content, tmp_path), *each.inputs()))


def test_xla_runs_the_portable_artifact():
    each = case("layernorm")
    each.check(xla_runs(xlab.compile(each.module()).ir("stablehlo_serialized"), each.inputs()))


def test_every_stage_comes_from_shapes_alone_and_keeps_source_lines():
    c = xlab.explore(lambda x: jnp.tanh(x).sum(1), jax.ShapeDtypeStruct((8, 512), "float32"))
    found = {stage: c.ir(stage) for stage in STAGES}
    assert all(found.values())
    assert "test_stages.py" in found["stablehlo"] and "test_stages.py" in found["hlo"]
    assert "test_stages.py" not in found["hlo_no_metadata"] and "metadata" not in found["hlo_no_metadata"]


@pytest.mark.parametrize("stage", ["hlo", "stablehlo", "optimized_hlo", "optimized_hlo_proto_serialized"])
def test_a_captured_array_is_exported_as_a_constant(stage, tmp_path):
    weights, x = np.arange(2000, dtype="float32") / 7, np.ones(2000, "float32")
    module = read_back(xlab.explore(lambda x: x * weights + 1, x).ir(stage), tmp_path)
    assert_close(xlab.evaluate(module, x), weights + 1)


def test_the_hlo_proto_holds_the_buffer_assignment():
    c = xlab.compile(case("mlp").module())
    proto = message("HloProto").FromString(c.ir("optimized_hlo_proto_serialized"))
    assignment, entry = proto.buffer_assignment, c.steps[-1].after.entry
    assert _hlo.HloModule.from_serialized_hlo_module_proto(proto.hlo_module).name == "jit_mlp"
    assert sum(each.size for each in assignment.buffer_allocations) == c.buffers.total_bytes
    parameters = [each for each in assignment.buffer_allocations if each.is_entry_computation_parameter]
    assert {x.parameter_number: x.size for x in parameters} == dict(
        enumerate(x.shape.bytes for x in entry.parameters)
    )
    assert [x.size for x in assignment.buffer_allocations if x.maybe_live_out] == [entry.root.shape.bytes]
    computations = message("Module").FromString(proto.hlo_module).computations
    names = {x.id: x.name for each in computations for x in each.instructions}
    defined = [names[each.defined_at.instruction_id] for each in assignment.logical_buffers]
    assert defined == [each.name for each in c.buffers.buffers]


def test_an_elided_constant_is_explored_but_not_exported():
    c = xlab.compile(xlab.parse(ELIDED))
    assert "digraph" in c.ir("optimized_hlo_dot")
    for stage in [*INPUT_STAGES, "optimized_hlo", "optimized_hlo_proto_serialized"]:
        with pytest.raises(
            xlab.UnsupportedError, match=r"cannot export constant 'c'.*xla_dump_large_constants"
        ):
            c.ir(stage)


def test_a_stage_is_the_same_each_time():
    c = xlab.compile(case("lstm").module())
    assert [each for each in STAGES if c.ir(each) != c.ir(each)] == []
