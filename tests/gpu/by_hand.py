"""Run a kernel that is written by hand against the thread interface, on the simulator or on a GPU."""

import subprocess
import tempfile

import numpy as np
import pytest

from xlab.cost.targets import TARGETS
from xlab.emitters.kernel import HostCode
from xlab.gpu.nvptx import thread as nvptx
from xlab.gpu.nvptx.hopper import GpuHopperThread
from xlab.gpu.simulator import jit
from xlab.gpu.simulator.hopper import SimulatedHopperThread
from xlab.hlo.types import type_of
from xlab.runtime.card import attached_card, why_no_gpu
from xlab.runtime.launching import launch_kernel
from xlab.runtime.simulator import simulate_launch

has_hopper = not why_no_gpu() and attached_card("testing").compute_capability == 90
on_both = pytest.mark.parametrize(
    "on",
    [
        "simulator",
        pytest.param(
            "gpu", marks=[pytest.mark.gpu, pytest.mark.skipif(not has_hopper, reason="needs sm_90")]
        ),
    ],
)


def run(body, launch, arrays, on="simulator"):
    """`body(thread, *buffers)` writes the kernel. Returns the last of the arrays, as the kernel leaves it."""
    arrays = [np.array(each, order="C") for each in arrays]
    if on == "gpu":
        return _run_on_gpu(to_ptx(body, launch, arrays), launch, arrays)
    module, buffers, requests = jit.new_module(), [], {}
    _emit(body, arrays, SimulatedHopperThread, module, launch, buffers=buffers, requests=requests)
    engine = jit.load(module)
    code = HostCode(engine, (engine.get_function_address("kernel"),), buffers, (requests["kernel"],))
    simulate_launch(code, 0, launch, [each.reshape(-1).view(np.uint8) for each in arrays])
    return arrays[-1]


def to_llvm_ir(body, launch, arrays, target="h100"):
    target = TARGETS[target]
    _emit(body, arrays, GpuHopperThread, module := nvptx.new_module(target), launch, target=target)
    return str(module)


def to_ptx(body, launch, arrays, target="h100"):
    return nvptx.compile_ir(to_llvm_ir(body, launch, arrays, target), TARGETS[target])[1]


def assemble(ptx):
    """What ptxas reports. It numbers its warnings and its notes of lost speed, and there must be none."""
    architecture = ptx.split(".target ")[1].split()[0]
    with tempfile.TemporaryDirectory() as folder:
        command = ["ptxas", "-v", f"-arch={architecture}", "-"]
        done = subprocess.run(command, input=ptx, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "(C7" not in done.stderr and "warning" not in done.stderr, done.stderr
    return done.stderr


def _emit(body, arrays, kind, module, launch, **more):
    thread = kind(module, "kernel", launch, [f"array {n}" for n in range(len(arrays))], strict=True, **more)
    body(thread, *(thread.buffer(n, type_of(each.dtype), each.size) for n, each in enumerate(arrays)))
    thread.finish()


def _run_on_gpu(ptx, launch, arrays):
    card = attached_card("testing")
    stream, memory = card.stream(), [card.cuda.alloc(each.nbytes) for each in arrays]
    for place, array in zip(memory, arrays, strict=True):
        card.upload(place.ptr, array, stream)
    card.load([ptx])
    function = card.function(ptx, "kernel", launch.shared_bytes)

    def enqueue(stream):
        launch_kernel(function, launch, [each.ptr for each in memory], stream)

    graph = card.capture(enqueue)
    graph.launch(stream)
    return card.download(memory[-1].ptr, arrays[-1].dtype, arrays[-1].shape, stream)
