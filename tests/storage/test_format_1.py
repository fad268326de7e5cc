"""What the first release wrote opens and runs for ever. If not, extend the upgrade. Never edit the file."""

import json
import subprocess
import sys
import warnings
import zipfile

import numpy as np
import pytest

import xlab
from tests.corpus import assert_close
from tests.storage.format_1 import FILE, FOLDER, INPUTS, OF_XLA, TUNED, expected
from xlab.cost.targets import find_target
from xlab.emitters.kernel import KernelCode
from xlab.passes import driver
from xlab.record.executable import launch_thunks
from xlab.runtime.card import default_target
from xlab.runtime.made_up import made_up_on_host
from xlab.storage.upgrade import upgraded
from xlab.storage.values import TAGS
from xlab.tuning.cache import read_results


def on_a_laptop(path, folder):
    """Open and export a file where CuPy and JAX cannot be imported. Gives its profile's time, if any."""
    script = (
        "import sys; sys.modules.update(cupy=None, jax=None, jaxlib=None); import xlab; "
        "c = xlab.load_history(sys.argv[1]); c.to_html(sys.argv[2]); "
        "print(c.last_profile and c.profile().program_us)"
    )
    command = [sys.executable, "-c", script, path, folder / "page.html"]
    return subprocess.check_output(command, cwd=FILE.parents[2], timeout=120, text=True).strip()


@pytest.fixture
def no_compiler(monkeypatch):
    def forbidden(*_, **__):
        pytest.fail("the compiler ran again")

    monkeypatch.setattr(driver, "run_pass", forbidden)
    monkeypatch.setattr(KernelCode, "__init__", forbidden)


def test_it_opens_with_no_pass_run_and_no_code_generated(no_compiler):
    c = xlab.load_history(FILE)
    assert isinstance(c, xlab.Compilation) and c.options.target == "h100"
    assert ".target sm_90" in c.ir("ptx") and any(each.fused for each in c.decisions)
    assert "format_1.py" in c.ir("hlo")
    thunks = c._runnable().executable.thunks
    kinds = {TAGS[type(each)] for each in (*thunks, *launch_thunks(thunks))}
    assert kinds == {"kernel", "library", "copy", "while", "conditional"}
    assert any(each.plan.scratch_bytes for each in c.kernels)


def test_it_opens_with_neither_jax_nor_cupy(tmp_path):
    assert on_a_laptop(FILE, tmp_path) == "None"


def test_it_runs_on_the_simulator():
    assert_close(xlab.load_history(FILE).run(*INPUTS, on="simulator"), expected())


@pytest.mark.gpu
def test_it_runs_on_the_gpu_as_saved_and_its_profile_opens_without_cupy(no_compiler, tmp_path):
    c = xlab.load_history(FILE)
    if default_target().compute_capability < 90:
        with pytest.raises(xlab.DeviceError, match="compiled for sm_90"):
            c.run(*INPUTS, on="gpu")
        return
    assert_close(c.run(*INPUTS, on="gpu"), expected())
    profile = c.profile(*INPUTS)
    c.save(tmp_path / "profiled.xlab")
    assert float(on_a_laptop(tmp_path / "profiled.xlab", tmp_path)) == profile.program_us > 0


def document_in(path):
    with zipfile.ZipFile(path) as archive:
        name = next(each for each in archive.namelist() if each.endswith(("record.json", "xlab_saved.txt")))
        return json.loads(archive.read(name))


def keys_in(data, path=""):
    if isinstance(data, list):
        return set().union(*(keys_in(each, path) for each in data))
    if isinstance(data, dict):
        return {path}.union(*(keys_in(value, f"{path}.{key}") for key, value in data.items()))
    return {path}


@pytest.mark.parametrize("path", [FILE, TUNED, OF_XLA], ids=lambda path: path.stem)
def test_the_upgrade_gives_every_field_that_is_stored_today_and_no_other(path, tmp_path):
    """This fails when a stored class changes. Then add a function to xlab/storage/upgrade.py."""
    old = document_in(path)
    new = upgraded(old, 1)
    assert old == document_in(path)
    xlab.load_history(path).save(tmp_path / "today.xlab")
    given, stored = keys_in(new), keys_in(document_in(tmp_path / "today.xlab"))
    # A new option or a new fact about a card has today's value, and ops are spelled as in HLO.
    free = (".format", ".options.", ".target.", ".tables.ops.attributes.")
    assert not sorted(each for each in stored ^ given if not each.startswith(free))


def tuned_inputs(module):
    return list(made_up_on_host([each.shape for each in module.entry.parameters]))


def test_a_tuned_file_keeps_its_trials_and_its_profile_and_runs():
    c = xlab.load_history(TUNED)
    chosen = [row for row in c.rows("autotuning") if row["chosen"]]
    assert [row["measured_us"] for row in chosen] == [5.0] * 6 and all(row["choices"] for row in chosen)
    assert (c.last_profile.program_us, len(c.last_profile.kernels)) == (30.0, 6)
    inputs = tuned_inputs(module := c.steps[0].before)
    for got, wanted in zip(c.run(*inputs), xlab.evaluate(module, *inputs), strict=True):
        np.testing.assert_allclose(got, wanted, atol=5e-3 * np.abs(wanted).max())


def test_a_history_of_xlas_keeps_its_steps_and_its_profile():
    h = xlab.load_history(OF_XLA)
    assert h.steps and h.last_profile.program_us == 30.0
    assert [each.name for each in h.last_profile.kernels] == [each.name for each in h.kernels] != []


def test_autotune_results_of_version_1_are_read_whole_and_used():
    path = FOLDER / "autotune_results_1.json"
    stored = json.loads(path.read_bytes())["results"]
    assert [len(each.trials) for each in read_results(path).values()] == [len(x["trials"]) for x in stored]
    options = xlab.Options(
        target="h100",
        load_autotune_results_from=path,
        matmul=["generated"],
        library=["called"],
        disable_hlo_passes=["horizontal-fusion"],
    )
    with warnings.catch_warnings():
        # A result lapses when its kernel is no longer planned as it was timed.
        warnings.filterwarnings("ignore", ".*no stored result holds")
        c = xlab.compile(xlab.load(FOLDER / "tuned.hlo"), options)
    launches = {each.emitter: each.plan.launches[0] for each in c.kernels if each.plan.launches}
    assert [launches[each].threads for each in ("loop", "row", "transpose")] == [512, 1024, 128]


def test_a_calibration_is_read_whole():
    path = FOLDER / "calibration.json"
    target = find_target(str(path))
    assert (target.multiprocessors, target.bytes_per_us, target.calibrated) == (132, 3.065e6, True)
    assert (
        xlab.compile(xlab.load(FOLDER / "tuned.hlo"), xlab.Options(target=path)).kernels[0].predicted_us > 0
    )
