"""One program through XLA and through xlab: compiled, compared and timed on the same card."""

import gc
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

import xlab
from benchmarks.arrays import compare, draw
from benchmarks.programs import PROGRAMS, Arg
from benchmarks.timeline import times
from xlab.runtime.arrays import take
from xlab.runtime.card import attached_card
from xlab.runtime.trees import flatten

#: A program for which XLA needs more scratch than this does not run until it has the card to itself.
LARGE_BYTES = 2e9


@dataclass(frozen=True)
class Xla:
    call: Callable[..., Sequence[jax.Array]]
    compile_s: float
    scratch_bytes: int


def measure(name: str, small: bool, per_kernel: bool, take_turn: Callable[..., None]) -> dict[str, Any]:
    """`name` is one of `PROGRAMS`, or a file of HLO or StableHLO. `take_turn` waits for the card."""
    card = attached_card("the benchmark")
    import cupy

    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()
    module, args, xla = compiled_by_xla(name, small)
    inputs = [draw(arg, seed) for seed, arg in enumerate(args)]
    views = take(inputs)
    jax.block_until_ready(inputs)

    started = time.perf_counter()
    compiled = xlab.compile(module)
    passes_s = time.perf_counter() - started
    if xla.scratch_bytes > LARGE_BYTES:
        compiled._runnable().on_gpu("the benchmark")
        paused = time.perf_counter()
        take_turn(large=True)
        started += time.perf_counter() - paused
    got = flatten(compiled.run(*views, on="gpu"))
    cupy.cuda.runtime.deviceSynchronize()
    first_result_s = time.perf_counter() - started

    wanted = jax.block_until_ready(xla.call(*inputs))
    allowed, compared = _tolerance(module), PROGRAMS[name].compared if name in PROGRAMS else None
    checks = [compare(*pair, allowed) for pair in list(zip(got, wanted, strict=True))[:compared]]
    del got, wanted
    arrays = [*module.entry.parameters, module.entry.root]
    moved = sum(leaf.elements * leaf.element_type.bits / 8 for each in arrays for leaf in each.shape.leaves)
    predicted_us = compiled._record.estimate(compiled.steps[-1].after).predicted_us
    take_turn()
    result = {
        "name": name,
        "compared": compared,
        "card": card.name,
        "jax": jax.__version__,
        "floor_us": moved / card.target.bytes_per_us,
        "error": max((error for error, _ in checks), default=0),
        "mismatch": next((f"output {n} {problem}" for n, (_, problem) in enumerate(checks) if problem), None),
        "xla": times(lambda: xla.call(*inputs), jax.block_until_ready)
        | {"compile_s": xla.compile_s, "scratch_bytes": xla.scratch_bytes},
        "xlab": times(lambda: compiled.run(*views, on="gpu"), lambda _: cupy.cuda.runtime.deviceSynchronize())
        | {
            "compile_s": first_result_s,
            "passes_s": passes_s,
            "scratch_bytes": compiled.buffers.scratch_bytes,
            "predicted_us": predicted_us,
            "copies": sum(each.emitter == "memcpy" for each in compiled.kernels),
        },
    }
    if per_kernel:
        try:
            result["xlab"] |= _profile(compiled, views)
        except Exception as error:  # The times above still hold.
            result["profile_failure"] = f"{type(error).__name__}: {error}"[:300]
    return result


def _profile(compiled: Any, views: Sequence[Any]) -> dict[str, Any]:
    profile = compiled.profile(*views)
    plans = (each.plan for each in compiled.kernels)
    rows = [
        row | {"space": dict(plan.space), "launches": [(x.blocks, x.threads) for x in plan.launches]}
        for row, plan in zip(profile.rows(), plans, strict=True)
    ]
    return {"program_us": profile.program_us, "profile": rows}


def compiled_by_xla(name: str, small: bool = False) -> tuple[xlab.Module, list[Arg], Xla]:
    return _from_program(name, small) if name in PROGRAMS else _from_file(name)


def _tolerance(module: xlab.Module) -> float:
    """Set by the narrowest arithmetic that the program does. f32 products may use TF32 on both sides."""
    types = {leaf.element_type.name for each in module.instructions() for leaf in each.shape.leaves}
    if "bf16" in types:
        return 2e-2
    if any(each.opcode in ("dot", "convolution") for each in module.instructions()):
        return 1e-2
    return 3e-3 if "f16" in types else 1e-4


def _from_program(name: str, small: bool) -> tuple[xlab.Module, list[Arg], Xla]:
    jax.config.update("jax_enable_x64", False)
    program = PROGRAMS[name]
    args = program.args(*(program.small if small else program.large))
    specs = [each.spec for each in args]
    lowered = jax.jit(program.fn).lower(*specs)
    started = time.perf_counter()
    executable = lowered.compile()
    seconds, scratch = time.perf_counter() - started, executable.memory_analysis().temp_size_in_bytes
    xla = Xla(lambda *inputs: jax.tree.leaves(executable(*inputs)), seconds, scratch)
    return xlab.trace(program.fn, *specs), args, xla


def _from_file(path: str) -> tuple[xlab.Module, list[Arg], Xla]:
    """A file does not say what its inputs mean, so floats are small and positive and integers are small."""
    from jax.extend import backend, mlir
    from jaxlib import _hlo, xla_client

    jax.config.update("jax_enable_x64", True)
    module = xlab.load(path)
    leaves = [leaf for each in module.entry.parameters for leaf in each.shape.leaves]
    args = [Arg(np.dtype(x.element_type.dtype).type, x.sizes, 0.1, high=7, positive=True) for x in leaves]
    stablehlo = mlir.hlo_to_stablehlo(_hlo.hlo_module_from_text(str(module)).as_serialized_hlo_module_proto())
    devices = xla_client.DeviceList((jax.devices()[0],))
    started = time.perf_counter()
    executable = backend.get_backend().compile_and_load(stablehlo, devices, xla_client.CompileOptions())
    seconds, scratch = (
        time.perf_counter() - started,
        executable.get_compiled_memory_stats().temp_size_in_bytes,
    )
    return module, args, Xla(lambda *inputs: executable.execute(inputs), seconds, scratch)
