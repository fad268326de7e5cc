import gc
import os
import subprocess
import sys

import pytest

import xlab
from xlab.emitters import parallel
from xlab.gpu import cache
from xlab.gpu.nvptx import thread as nvptx

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")

#: Three kernels, of which the two sums are alike.
PROGRAM = """
add { p = f32[] parameter(0)  q = f32[] parameter(1)  ROOT sum = f32[] add(p, q) }
ENTRY main {
    a = bf16[256,128] parameter(0)
    b = bf16[128,256] parameter(1)
    x = f32[4096,4096] parameter(2)
    y = f32[4096,4096] parameter(3)
    zero = f32[] constant(0)
    product = bf16[256,256] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    turned = bf16[256,256] atan2(product, product)
    first = f32[4096] reduce(x, zero), dimensions={1}, to_apply=add
    second = f32[4096] reduce(y, zero), dimensions={1}, to_apply=add
    ROOT all = (bf16[256,256], f32[4096], f32[4096]) tuple(turned, first, second)
}
"""
UNGUARDED = """
import sys, xlab
from xlab.emitters import parallel
from xlab.gpu.nvptx import thread
print("started")
parallel.MIN_KERNELS, thread.compile_ir = 2, None
print(".entry" in xlab.compile(xlab.parse(sys.argv[1]), xlab.Options(target="h100")).ir("ptx"))
"""


@pytest.fixture(autouse=True)
def two_workers(monkeypatch):
    monkeypatch.setenv("XLAB_JOBS", "2")
    monkeypatch.setattr(parallel, "MIN_KERNELS", 2)


@pytest.fixture
def generated_here(monkeypatch):
    calls, real = [], nvptx.compile_ir
    monkeypatch.setattr(nvptx, "compile_ir", lambda *given: calls.append(1) or real(*given))
    return calls


def listing():
    gc.collect()  # Kernels that are still alive share their code.
    return xlab.compile(xlab.parse(PROGRAM), xlab.Options(target="h100", matmul=["product"])).ir("ptx")


def test_workers_give_the_same_code_and_it_is_cached(generated_here, monkeypatch, tmp_path):
    monkeypatch.setenv("XLAB_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(parallel, "MIN_INSTRUCTIONS", 1)
    parallel.start_early(xlab.parse(PROGRAM))
    (process,) = parallel._waiting
    theirs = listing()
    assert not generated_here and process.returncode == 0
    monkeypatch.setenv("XLAB_JOBS", "1")
    assert listing() == theirs and not generated_here
    monkeypatch.setenv("XLAB_CACHE_DIR", "")
    assert listing() == theirs and len(generated_here) == 2


def test_workers_start_before_the_first_kernel_comes(generated_here, monkeypatch):
    monkeypatch.setenv("XLAB_CACHE_DIR", "")
    started, start = [], parallel._start
    monkeypatch.setattr(parallel, "_start", lambda: started.append(start()) or started[-1])
    gc.collect()
    kernels = xlab.compile(xlab.parse(PROGRAM), xlab.Options(target="h100", library=["product"])).kernels
    coming = parallel.with_code(kernels)
    first = next(coming)
    assert first.emitter == "library" and started[0].stdin.closed
    assert {first, *coming} == set(kernels) and not generated_here and started[0].returncode == 0


def test_workers_that_run_another_compiler_are_not_believed(generated_here, monkeypatch):
    monkeypatch.setattr(cache, "_COMPILER", "edited since it was imported")
    assert listing().count(".entry") == 3 and len(generated_here) == 2


@pytest.mark.parametrize("interpreter", ["/bin/false", "/no/such/python"])
def test_without_workers_the_caller_generates(generated_here, monkeypatch, interpreter):
    monkeypatch.setattr(sys, "executable", interpreter)
    assert listing().count(".entry") == 3 and len(generated_here) == 2


def test_a_script_needs_no_main_guard(tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED)
    command = [sys.executable, script, PROGRAM]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    assert done.stdout.split() == ["started", "True"], done.stderr


@pytest.mark.parametrize("asked", ["0", "-1", "many"])
def test_a_bad_number_of_jobs_is_refused(monkeypatch, asked):
    monkeypatch.setenv("XLAB_JOBS", asked)
    with pytest.raises(xlab.InvalidInputError, match="XLAB_JOBS must be"):
        listing()
