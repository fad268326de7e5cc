import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xlab
from tests.corpus import FOLDER, assert_close, case
from tests.frontend.dumps.samples import archive
from xlab.cli.main import main
from xlab.cost.targets import TARGETS, write_target
from xlab.record.profile import Profile
from xlab.runtime.card import why_no_gpu

SOFTMAX = case("softmax")
HLO, ARRAYS = SOFTMAX.path(), SOFTMAX.path("npz")
NEGATE = "x = {0} parameter(0)\nn = {0} negate(x)\nm = {0} negate(n)\nROOT y = {0} negate(m)"


@pytest.fixture
def cli(capfdbinary, monkeypatch, tmp_path):
    """Runs a command in an empty folder, and gives its output, or its one message if `status` is not 0."""
    monkeypatch.chdir(tmp_path)

    def run(*words, stdin=b"", status=0, binary=False):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        found = main(list(map(str, words)))
        out, err = capfdbinary.readouterr()
        assert found == status, err.decode()
        run.stderr = err.decode()
        if status:
            said = re.sub(r"(?m)^xlab: note: .*\n", "", run.stderr)
            assert not out and said.startswith("xlab: error: ") and "a bug" not in run.stderr
            return run.stderr
        return out if binary else out.decode()

    return run


@pytest.mark.parametrize("command", ["", "lab", "explore", "opt", "compile", "run", "profile"])
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert capsys.readouterr().out.startswith(f"usage: xlab {command}")


def test_opt_prints_a_stage(cli):
    assert cli("opt", HLO) == xlab.compile(SOFTMAX.module()).ir("optimized_hlo")
    assert ".target sm_80" in cli("opt", "--stage", "ptx", "--xla_dump_to=", HLO, "--target", "a100")
    proto = cli("opt", "--stage=hlo_serialized", stdin=SOFTMAX.path("mlir").read_bytes(), binary=True)
    assert "stablehlo.exponential" in cli("opt", "-", "--stage", "stablehlo", stdin=proto)


def test_opt_runs_just_the_passes_named(cli):
    text = NEGATE.format("f32[4]")
    assert cli("opt", "--passes", "dce", stdin=text).count(" negate(") == 3
    simplified = cli("opt", "--passes", "algsimp,dce", stdin=text)
    assert simplified.count(" negate(") == 1 and "fusion" not in simplified
    assert "  buffer-assignment (required)" in cli("opt", "--list-passes")


def test_options_come_as_flags_xla_flags_and_json(cli, tmp_path):
    def kernels(*flags):
        return len(json.loads(cli("compile", HLO, "--json", *flags))["kernels"])

    (tmp_path / "options.json").write_text('{"optimization_level": 1}')
    unfused = kernels("-O1")
    assert (
        kernels() == kernels("--options=options.json", "-O3") < unfused == kernels("--options=options.json")
    )
    assert kernels("--options", '{"optimization_level": 1}') == unfused
    assert kernels("--options=options.json", "--xla_backend_optimization_level=3") == kernels()
    search = '--options={"use_auto_spmd_partitioning": true}'
    assert kernels(search, "--xla_auto_spmd_partitioning_mesh_shape=2")  # The flag is legal only with it.
    assert kernels("--xla_disable_hlo_passes=priority-fusion", "--xla_gpu_enable_triton_gemm=false") > 1
    assert cli.stderr == "xlab: warning: ignoring what xlab has no option for: --xla_gpu_enable_triton_gemm\n"


@pytest.mark.parametrize("on", ["simulator", "interpreter"])
def test_run_takes_and_writes_numpy_files(cli, on):
    report = json.loads(cli("run", "--on", on, "-o", "out.npz", "--json", "--inputs", ARRAYS, HLO))
    (wanted,), result = SOFTMAX.outputs(), np.load("out.npz")["out0"]
    assert_close(result.astype(wanted.dtype), wanted, SOFTMAX.tolerance())
    assert (report["on"], report["made_up_inputs"]) == (on, False)
    assert report["results"][0]["max"] == result.max()


def test_run_says_when_inputs_are_made_up_and_gives_strict_json(cli):
    assert "with made-up inputs" in cli("run", HLO)
    np.save("x.npy", np.array([np.nan, np.inf, 2]).astype("bfloat16"))
    (result,) = json.loads(cli("run", "--inputs", "x.npy", "--json", stdin=NEGATE.format("bf16[3]")))[
        "results"
    ]
    assert (result["values"], result["mean"], result["nan"], result["infinite"]) == (
        ["nan", "-inf", -2],
        -2,
        1,
        1,
    )


def test_a_compiled_file_runs_and_is_explored(cli, tmp_path):
    assert "predicted to take" in cli("compile", HLO, "-o", "saved.xlab")
    assert (
        cli("run", "saved.xlab")
        == cli("run", stdin=(tmp_path / "saved.xlab").read_bytes())
        == cli("run", HLO)
    )
    assert cli("explore", "saved.xlab").startswith("report.html: ")
    assert (tmp_path / "report.html").read_text().startswith("<!doctype html>")
    assert "compiled already" in cli("run", "saved.xlab", "--target", "t4", status=2)


def test_explore_opens_a_dump_folder(cli, tmp_path):
    (folder := tmp_path / "dump").mkdir()
    for name in ("before_optimizations", "cpu_after_optimizations"):
        (folder / f"module_0000.jit_softmax.{name}.txt").write_text(HLO.read_text())
    cli("explore", "dump", "-o", "page.html")
    assert (tmp_path / "page.html").exists()
    assert "nothing to run" in cli("run", "dump", status=2)


def test_index_picks_a_dumps_module(cli, tmp_path):
    for number, text in enumerate([HLO.read_text(), str(xlab.parse(NEGATE.format("f32[4]")))]):
        (tmp_path / f"module_000{number}.f.before_optimizations.txt").write_text(text)
    assert "negate" not in cli("opt", ".", "--stage", "hlo")
    assert "negate" in cli("opt", ".", "--stage", "hlo", "--index", 1)


@pytest.mark.parametrize("command", ["explore", "opt", "compile", "run", "profile"])
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_output_never_overwrites_an_input(cli, tmp_path, command, link):
    Path("a.hlo").write_text(NEGATE.format("f32[4]"))
    Path("options.json").write_text('{"load_autotune_results_from": "results.json"}')
    Path("results.json").write_text('{"format": "xlab autotune results", "version": 1, "results": []}')
    write_target(TARGETS["t4"], "card.json")
    words = [command, "a.hlo", "--options", "options.json", "--target", "card.json"]
    if command in ("run", "profile"):
        np.save("x.npy", np.ones(4, "float32"))
        words += ["--inputs", "x.npy"]
    for path, content in [(each, each.read_bytes()) for each in tmp_path.iterdir()]:
        output = tmp_path / f"link to {path.name}" if link else path
        if link:
            link(path, output)
        assert "would overwrite" in cli(*words, "-o", output, status=2)
        assert path.read_bytes() == content


def test_a_program_that_is_piped_in_from_a_file_is_an_input_too(tmp_path):
    (path := tmp_path / "a.hlo").write_text(text := NEGATE.format("f32[4]"))
    with path.open() as file:
        command = [sys.executable, "-m", "xlab", "opt", "-o", path]
        done = subprocess.run(command, stdin=file, capture_output=True, text=True)
    assert "would overwrite" in done.stderr and path.read_text() == text


def test_a_saved_file_is_replaced_only_by_itself(cli):
    cli("compile", "-o", "a.xlab", stdin=NEGATE.format("f32[4]"))
    saved = Path("a.xlab").read_bytes()
    cli("compile", "a.xlab", "-o", "a.xlab")
    assert "would overwrite" in cli("opt", "a.xlab", "-o", "a.xlab", status=2)
    assert Path("a.xlab").read_bytes() == saved


def test_a_dash_is_standard_output_and_holds_the_file_alone(cli, tmp_path):
    program = {"stdin": NEGATE.format("f32[4]"), "binary": True}
    saved = cli("compile", "-o", "-", **program)
    assert "predicted" in cli.stderr
    assert np.load(io.BytesIO(cli("run", "-o", "-", stdin=saved, binary=True)))["out0"].shape == (4,)
    assert cli("opt", "-o", "-", **program) == cli("opt", **program)
    assert cli("explore", "-o", "-", **program).rstrip().endswith(b"</html>")
    assert "both write" in cli("run", "--json", "-o", "-", status=2, **program)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not why_no_gpu(), reason="there is a GPU")
@pytest.mark.parametrize("compiler", ["xlab", "XLA"])
def test_profile_says_that_a_saved_one_is_recorded(cli, compiler):
    history = xlab.explore(HLO) if compiler == "xlab" else xlab.load_history(archive("int8_matmul"))
    history._last_profile = Profile(
        card="Test", target="h100", kernels=(), program_us=5, samples=1, date="2026-01-02"
    )
    history.save("saved.xlab")
    assert cli("profile", "saved.xlab").startswith("Recorded on 2026-01-02")
    report = json.loads(cli("profile", "saved.xlab", "--json"))
    assert (report["recorded"], report["date"], report["program_us"]) == (True, "2026-01-02", 5)


@pytest.mark.parametrize(
    ("words", "stdin", "status", "message"),
    [
        (["optt"], "", 2, "invalid choice"),
        (["opt", "absent.hlo"], "", 2, "absent.hlo: cannot read"),
        (["opt"], "", 2, "standard input: the file is empty"),
        (["opt", HLO.with_suffix(".hl")], "", 2, "Did you mean 'softmax.hlo'"),
        (["explore"], '"""A model."""\nimport jax\n', 2, "this is Python"),
        (["explore"], '{\n "cells": []}', 2, "this is a notebook"),
        (["explore"], "<!DOCTYPE html><html>", 2, "this is a web page"),
        (["explore", ARRAYS], "", 2, "holds arrays"),
        (["explore", HLO, "page.html"], "", 2, "an output follows -o"),
        (["run", HLO, ARRAYS], "", 2, "and arrays --inputs"),
        (["opt"], "x = f32[4] parametr(0)", 2, "line 1"),
        (["opt", HLO, "--stage", "sass"], "", 2, "the stages are"),
        (["opt", HLO, "--passes", "algsim"], "", 2, "Did you mean 'algsimp'"),
        (["opt", HLO, "--passes", "cse", "--stage", "ptx"], "", 2, "whole pipeline"),
        (["opt", HLO, "--targt=t4"], "", 2, "did you mean --target"),
        (["opt", HLO, "--options", "absent.json"], "", 2, "cannot read the options"),
        (["opt", HLO, "-o", "absent/out.hlo"], "", 2, "cannot write"),
        (["explore", HLO, "-o", "absent/out.html"], "", 2, "cannot write"),
        (["run", HLO, "--inputs", HLO], "", 2, "not a whole .npy"),
        (["run", HLO, "--inputs", ARRAYS, ARRAYS], "", 2, "--inputs has 2"),
        (["run", "--inputs", ARRAYS], NEGATE.format("s32[4]"), 2, "do not fit"),
        (["run"], "ROOT c = f32[64] constant({...})", 1, "xla_dump_large_constants"),
        (["run", "--on", "simulator"], NEGATE.format("f32[100000,100000]"), 1, "simulator's limit"),
    ],
)
def test_an_error_is_one_message_and_a_status(cli, words, stdin, status, message):
    assert message in cli(*words, stdin=stdin, status=status)


@pytest.mark.skipif(not why_no_gpu(), reason="there is a GPU")
def test_profile_needs_a_gpu(cli):
    assert "needs a GPU" in cli("profile", HLO, status=1)


@pytest.mark.gpu
def test_profile_prints_and_saves_its_times(cli):
    report = json.loads(cli("profile", HLO, "--json", "-o", "saved.xlab"))
    assert report["kernels"][0]["measured_us"] > 0
    assert xlab.load_history("saved.xlab").last_profile.program_us == report["program_us"]


def test_a_closed_pipe_is_no_error_message():
    command = [sys.executable, "-m", "xlab", "opt", "--list-passes"]
    with subprocess.Popen(
        command, cwd=FOLDER.parents[1], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
