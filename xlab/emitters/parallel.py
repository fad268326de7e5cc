"""Generating many kernels at once, on all cores.

Emitters are Python and llvmlite has one lock, so it takes processes. The caller's cannot safely be forked,
with JAX's threads alive and a CUDA context open, and `multiprocessing` would start others by running the
caller's script again. So one new interpreter runs this file. It has no threads, and forks the workers.

A worker is sent a fusion, plans it again, and answers only if it comes to the caller's own cache key. Workers
only save time: whatever they do not deliver, for any reason, the caller generates itself.
"""

import atexit
import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import IO

from xlab.cost.targets import Target
from xlab.emitters.kernel import Generator, KernelCode
from xlab.emitters.plans import Plans
from xlab.errors import InvalidInputError
from xlab.garbage import collecting_seldom
from xlab.gpu.cache import Generated
from xlab.gpu.nvptx import libdevice
from xlab.hlo.module import Computation, Instruction, Module
from xlab.record.kernels import Kernel
from xlab.record.plans import Plan

#: Starting the interpreter takes about as long as generating this many kernels.
MIN_KERNELS = 16
#: A module with this many instructions is likely to have so many.
MIN_INSTRUCTIONS = 1000
MAX_WORKERS = 16

#: An interpreter that was started ahead of its work, if there is one.
_waiting: list[subprocess.Popen[bytes]] = []


@dataclass(frozen=True)
class _Job:
    """`module` has only what the fusion calls."""

    key: str
    module: Module
    fusion: Instruction
    target: Target
    strict: bool
    fast_min_max: bool


def worker_count() -> int:
    """With 1, the caller does the work."""
    asked = os.environ.get("XLAB_JOBS")
    if asked and not (asked.isdecimal() and int(asked)):
        raise InvalidInputError(f"XLAB_JOBS must be a number of processes, 1 or more, not {asked!r}")
    if sys.platform != "linux":
        return 1
    return int(asked) if asked else min(len(os.sched_getaffinity(0)), MAX_WORKERS)


def start_early(module: Module) -> None:
    """For a large module, let the interpreter start while the passes run."""
    if (
        not _waiting
        and sum(map(len, module.computations.values())) >= MIN_INSTRUCTIONS
        and worker_count() > 1
    ):
        with suppress(OSError):
            _waiting.append(_start())


def with_code(kernels: Sequence[Kernel]) -> Iterator[Kernel]:
    """Each kernel, as soon as its PTX is there to be read. So they come in no fixed order.

    By the time the first comes, the workers have all their jobs, and go on whatever the caller does.
    """
    with ExitStack() as stack:
        with collecting_seldom():  # After the passes a full collection is due, and all workers would wait.
            ready, twins = _sorted_out(kernels)
            workers = min(worker_count(), len(twins))
            is_shared = workers > 1 and (_waiting or len(twins) >= MIN_KERNELS)
            # The longest jobs go first, so that the workers end together.
            generators = sorted(twins, key=_likely_length, reverse=True) if is_shared else []
            delivered = stack.enter_context(_handed_out([_job(x, twins[x][0]) for x in generators], workers))
        yield from ready
        for number, code in delivered:
            generators[number].accept(code)
            yield from twins.pop(generators[number])
    for generator, waiting in twins.items():
        generator.accept(generator.generate())
        yield from waiting


def _sorted_out(kernels: Sequence[Kernel]) -> tuple[list[Kernel], dict[Generator, list[Kernel]]]:
    """Those that need no more work, and the others by the generator that they share."""
    ready, twins = list[Kernel](), dict[Generator, list[Kernel]]()
    for kernel in kernels:
        if isinstance(kernel.code, KernelCode) and not kernel.code.generator.is_ready():
            twins.setdefault(kernel.code.generator, []).append(kernel)
        else:
            ready.append(kernel)
    return ready, twins


def _likely_length(generator: Generator) -> int:
    """A kernel repeats its instructions for each element that a thread holds in registers."""
    return generator.plan.registers * len(generator.computation)


def _job(generator: Generator, kernel: Kernel) -> _Job:
    module = kernel.module
    called = {each.name: each for each in _called(module, [kernel.instruction])}
    alone = Module(module.name, called, kernel.instruction.op.calls[0], module.next_id)
    settings = generator.target, generator.strict, generator.fast_min_max
    return _Job(generator.key, alone, kernel.instruction, *settings)


def _called(module: Module, instructions: Iterable[Instruction]) -> Iterator[Computation]:
    for name in (name for each in instructions for name in each.op.calls):
        yield from _called(module, module.computations[name])
        yield module.computations[name]


@contextmanager
def _handed_out(jobs: list[_Job], workers: int) -> Iterator[Iterator[tuple[int, Generated]]]:
    """The answers end when the interpreter does. If the caller leaves first, the closed pipe ends it."""
    with ExitStack() as stack:
        answers: Iterator[tuple[int, Generated]] = iter(())
        if jobs:
            with suppress(OSError, pickle.PickleError):
                process = stack.enter_context(_waiting.pop() if _waiting else _start())
                assert process.stdin and process.stdout
                with process.stdin:
                    pickle.dump((jobs, workers), process.stdin)
                answers = _read(process.stdout)
        yield answers


def _read(pipe: IO[bytes]) -> Iterator[tuple[int, Generated]]:
    with suppress(OSError, EOFError, pickle.PickleError):
        while True:
            yield pickle.load(pipe)


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"import {__name__} as module; module._serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # Interrupting a cell would signal it too.
    )


@atexit.register
def _dismiss() -> None:
    while _waiting:
        with _waiting.pop() as process:
            process.kill()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_waiting.clear)


# The other side of the pipes.


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Nothing that is printed may get among the answers.
    os.register_at_fork(after_in_child=answers.close)
    libdevice.fingerprint()  # Finding the library is slow, so it is done once for all workers.
    jobs, workers = pickle.load(sys.stdin.buffer)
    gc.freeze()  # Else each worker's collector would touch, and so copy, all that was imported.
    gc.disable()  # A kernel's IR stays alive until it is printed, so workers collect only between jobs.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"))
    try:
        numbers = {pool.submit(_generate, job): number for number, job in enumerate(jobs)}
        for done in as_completed(numbers):
            if not done.exception() and (code := done.result()):
                pickle.dump((numbers[done], code), answers)
                answers.flush()
    finally:
        pool.shutdown(cancel_futures=True)
    os._exit(0)  # The caller waits for this, and there is nothing to tidy.


def _generate(job: _Job) -> Generated | None:
    gc.collect(0)
    if not isinstance(plan := Plans(job.target).of(job.module, job.module.entry, job.fusion), Plan):
        return None
    generator = KernelCode(job.module, job.fusion, plan, job.target, job.strict, job.fast_min_max).generator
    return generator.generate() if generator.key == job.key else None
