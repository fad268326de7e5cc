import json
import shutil
import subprocess
from dataclasses import asdict, replace

import pytest

import xlab
from tests.corpus import case
from xlab.cost.architectures import ARCHITECTURES
from xlab.cost.targets import TARGETS, find_target, write_target
from xlab.tuning import calibration


def assemble(ptx, folder, capability):
    architecture = "sm_90a" if ".target sm_90a" in ptx else f"sm_{capability}"
    (folder / "in.ptx").write_text(ptx)
    subprocess.run(["ptxas", f"-arch={architecture}", "in.ptx"], cwd=folder, check=True, timeout=120)


@pytest.mark.ptxas
@pytest.mark.parametrize("target", TARGETS)
def test_ptx_for_each_target_assembles(target, tmp_path):
    names = ("batchnorm_relu", "cumsum", "embedding_grad", "int8_matmul", "softmax_vocab", "transpose_exp")
    compilations = [xlab.compile(case(each).module(), xlab.Options(target=target)) for each in names]
    kernels = {kernel.emitter: kernel for each in compilations for kernel in each.kernels if kernel.code}
    assert len(kernels) >= 4
    for each in kernels.values():
        assert f".target sm_{TARGETS[target].compute_capability}" in each.ptx
        assemble(each.ptx, tmp_path, TARGETS[target].compute_capability)


@pytest.mark.parametrize("target", TARGETS)
def test_a_kernel_that_prefetches_compiles_for_each_target(target, tmp_path):
    # LLVM ends the process when it is asked for its prefetch intrinsic before sm_90.
    compilation = xlab.compile(case("layernorm_grad").module(), xlab.Options(target=target))
    (ptx,) = [each.ptx for each in compilation.kernels if "prefetch.global.L2" in each.ptx]
    if shutil.which("ptxas"):
        assemble(ptx, tmp_path, TARGETS[target].compute_capability)


NARROW_SCATTER = """HloModule scatter
add {
  a = TYPE[] parameter(0)
  b = TYPE[] parameter(1)
  ROOT c = TYPE[] add(a, b)
}
ENTRY main {
  x = TYPE[64] parameter(0)
  i = s32[9,1] parameter(1)
  u = TYPE[9] parameter(2)
  ROOT y = TYPE[64] scatter(x, i, u), update_window_dims={}, inserted_window_dims={0},
    scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add
}"""


@pytest.mark.parametrize(
    ("text", "instruction", "since"),
    [
        ("x = bf16[64] parameter(0)\nROOT y = bf16[64] tanh(x)", "tanh.approx", 75),
        (NARROW_SCATTER.replace("TYPE", "f16"), "red.global.add.noftz", 70),
        (NARROW_SCATTER.replace("TYPE", "bf16"), "red.global.add.noftz", 90),
    ],
    ids=["tanh", "f16 atomics", "bf16 atomics"],
)
def test_a_card_gets_no_instruction_that_is_newer_than_it(text, instruction, since, tmp_path):
    for capability in ARCHITECTURES:
        path = tmp_path / f"sm_{capability}.json"
        write_target(replace(TARGETS["t4"], compute_capability=capability), path)
        ptx = xlab.explore(text, options=xlab.Options(target=path)).ir("ptx")
        assert (instruction in ptx) == (capability >= since), capability


@pytest.mark.ptxas
def test_the_microbenchmarks_assemble(tmp_path):
    assemble(calibration.PTX, tmp_path, 75)


def test_predictions_say_when_they_are_uncalibrated():
    module = case("softmax").module()
    rows = {x: xlab.compile(module, xlab.Options(target=x)).rows("kernels")[0] for x in ("h100", "t4")}
    assert [each["predicted_for"] for each in rows.values()] == ["h100", "t4 (uncalibrated)"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_written_description_is_a_target(tmp_path, encoding):
    slow, path = replace(TARGETS["h100"], name="slow", launch_us=100.0), tmp_path / "card.json"
    write_target(replace(slow, has_cudnn=True), path)  # That is an option's doing, and no fact of the card.
    path.write_text(path.read_text(), encoding)
    assert asdict(find_target(str(path))) == asdict(slow)
    (row,) = xlab.compile(case("softmax").module(), xlab.Options(target=path)).rows("kernels")
    assert row["predicted_for"] == "slow" and row["predicted_us"] > 100


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bytes_per_us": 0}, "bytes_per_us must be a positive number, not 0"),
        ({"launch_us": float("nan")}, "launch_us must be a positive number"),
        ({"multiprocessors": "132"}, "multiprocessors must be a positive integer"),
        ({"compute_capability": 91}, "compute_capability must be one of"),
        ({"l2_bytes": None}, "l2_bytes must be a positive integer, it is missing"),
    ],
)
def test_a_wrong_description_is_refused(tmp_path, changes, message):
    fields = {name: x for name, x in (asdict(TARGETS["t4"]) | changes).items() if x is not None}
    (tmp_path / "card.json").write_text(json.dumps(fields))
    with pytest.raises(xlab.InvalidInputError, match=message):
        find_target(str(tmp_path / "card.json"))


def test_a_description_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(xlab.InvalidInputError, match="cannot read a GPU's description"):
        find_target(str(tmp_path / "card.json"))


def product_us(target, type):
    text = f"x = {type}[4096,4096] parameter(0)\nROOT y = {type}[4096,4096] dot(x, x), "
    text += "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    return sum(each.predicted_us for each in xlab.explore(text, options=xlab.Options(target=target)).kernels)


@pytest.mark.parametrize(
    ("target", "type", "tflops"),
    [
        ("t4", "f16", 65),
        ("t4", "bf16", 8.1),
        ("t4", "f32", 8.1),
        ("a10", "f64", 0.49),
        ("rtx3090", "bf16", 71),
    ],
)
def test_a_product_is_priced_below_the_data_sheets_rate_for_its_type(target, type, tflops):
    assert 0.6 * tflops < 2 * 4096**3 / product_us(target, type) / 1e6 < 1.01 * tflops


def test_a_program_that_is_larger_than_the_card_says_so(tmp_path):
    text = "x = f32[50000,50000] parameter(0)\nROOT y = f32[50000,50000] negate(x)"
    too_large = xlab.explore(text, options=xlab.Options(target="t4"))
    (note,) = too_large.notes
    assert "does not fit the t4: it needs 20.0 GB" in note and note in repr(too_large)
    too_large.save(tmp_path / "large.xlab")
    assert xlab.load_history(tmp_path / "large.xlab").notes == (note,)
    assert xlab.explore(text, options=xlab.Options(target="t4", donate_argnums=[0])).notes == ()


def test_a_serial_product_in_f64_pays_for_its_slower_arithmetic():
    text = "x = f64[50000,8,8] parameter(0)\nROOT y = f64[50000,8,8] dot(x, x), lhs_batch_dims={0}, "
    text += "rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}, "
    text += 'frontend_attributes={xlab_emitter="loop"}'
    (kernel,) = xlab.explore(text, options=xlab.Options(target="a10")).kernels
    assert kernel.emitter == "loop" and 2 * 50000 * 8**3 / kernel.predicted_us / 1e6 < 0.5
