import gc
import os
import subprocess
import sys

import pytest

import xlab
from tests.passes.check import module_of
from tests.test_disk_cache import DIES_WHILE_WRITING
from xlab.gpu import cache
from xlab.gpu.nvptx import libdevice
from xlab.gpu.nvptx import thread as nvptx

SCALE = """
    {x} = f32[4096] parameter(0)
    c = f32[] constant({factor})
    b = f32[4096] broadcast(c), dimensions={{}}
    m = f32[4096] {op}({x}, b)
    ROOT y = f32[4096] maximum(m, {x})
"""
COMPILES = (
    "import xlab\nprint(xlab.compile(xlab.parse(sys.argv[1]), xlab.Options(target='h100')).kernels[0].ptx)"
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XLAB_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


@pytest.fixture
def generated(monkeypatch):
    calls, real = [], nvptx.compile_ir
    monkeypatch.setattr(nvptx, "compile_ir", lambda *given: calls.append(1) or real(*given))
    return calls


def program(x="x", factor=3, op="multiply"):
    return module_of(SCALE.format(x=x, factor=factor, op=op))


def code(module, **options):
    gc.collect()  # Kernels that are still alive share their code without any cache.
    (kernel,) = xlab.compile(module, xlab.Options(**{"target": "h100"} | options)).kernels
    return kernel.llvm_ir, kernel.ptx


def start(before=""):
    script = f"import os, signal, sys\nfrom pathlib import Path\n{before}\n{COMPILES}"
    command = [sys.executable, "-c", script, str(program())]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)


def test_a_kernel_is_generated_once_whatever_its_names(generated):
    assert code(program()) == code(program(x="other"))
    assert len(generated) == 1


def test_whatever_changes_the_code_is_a_miss(generated, monkeypatch):
    code(program())
    code(program(factor=3.0000002))
    for options in ({"target": "a100"}, {"strict_math": True}, {"enable_fast_min_max": True}):
        code(program(), **options)
    monkeypatch.setattr(cache, "_COMPILER", "another release")
    code(program())
    assert len(generated) == 6


def test_another_libdevice_is_a_miss_only_for_kernels_that_call_it(generated, monkeypatch):
    for library in ("one", "one", "another"):
        monkeypatch.setattr(libdevice, "fingerprint", lambda library=library: library)
        code(program())
        code(program(op="atan2"))
    assert len(generated) == 3


def test_a_corrupt_entry_is_replaced(generated, folder):
    first = code(program())
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert code(program()) == code(program()) == first
    assert len(generated) == 2


def test_a_cache_that_cannot_be_written_fails_nothing(folder):
    folder.write_text("a file where the folder should be")
    assert ".entry" in code(program())[1]


def test_after_a_kill_mid_write_two_processes_fill_the_cache(generated, folder):
    killed = start(DIES_WHILE_WRITING)
    killed.communicate(timeout=120)
    assert killed.returncode == -9 and len(list(folder.iterdir())) == 1
    listings = [each.communicate(timeout=120)[0] for each in [start(), start()]]
    assert listings == [code(program())[1] + "\n"] * 2
    assert not generated
