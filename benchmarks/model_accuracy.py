"""How well the performance model predicts the clock, on a GPU.

    python -m benchmarks.model_accuracy [NAME | FAMILY ...] [--json FILE]

Kernels: every kernel of every program is profiled, and its error is |predicted − measured| / measured.

Flips: the edges that the fusion pass finds in a program are shuffled with a fixed seed. The first few that
were fused are split, and the first few that were not are fused where that is legal, one at a time. A flip
counts if it changes the measured time of the whole program by more than 5%, and is right if the prediction
changes in the same direction.

Workers compile side by side, and take turns on the card.
"""

import gc
import json
import multiprocessing
import os
import random
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"  # JAX only traces here
os.environ["TQDM_DISABLE"] = "1"

import numpy as np

import xlab
from benchmarks.arguments import Parser, positive
from benchmarks.programs import PROGRAMS, Arg
from xlab.analysis.control_flow import launching_computations
from xlab.runtime.card import attached_card
from xlab.runtime.made_up import made_up_on_card
from xlab.runtime.profiler import time_whole
from xlab.runtime.stopwatch import Stopwatch

Result = dict[str, Any]

SEED = 0
NOTICEABLE = 0.05
#: The flips of each kind that are drawn from one program. Whole models are slow to compile again.
DRAWS = {"memory": 6, "matmul": 6, "model": 2, "awkward": 2, "attention": 2, "chained": 2, "library": 2}
_NOT_COMPUTED = ("parameter", "constant", "tuple", "get-tuple-element", "while", "conditional", "call")
_TIMES = ("predicted_us", "measured_us")

#: The lock by which workers take turns on the card.
_turn: Any = None


def main() -> int:
    parser = Parser(__doc__)
    parser.add_argument("programs", nargs="*", help=f"names or families ({', '.join(DRAWS)})")
    parser.add_argument("--json", type=Path, help="write every kernel's plan and times, and every flip, here")
    parser.add_argument("--small", action="store_true", help="use the small sizes, as a quick check")
    parser.add_argument(
        "--workers", type=positive, default=min(os.cpu_count() or 1, 15), help="how many processes"
    )
    options = parser.parse_args()
    parser.require_known(options.programs, (*DRAWS, *PROGRAMS))
    parser.require_gpu()
    wanted = options.programs or PROGRAMS
    names = [name for name, each in PROGRAMS.items() if name in wanted or each.family in wanted]
    names.sort(key=lambda name: DRAWS[PROGRAMS[name].family])  # the slow ones first

    jobs = [(name, options.small, *flip) for name in names for flip in [(None, 0), *_flips(name)]]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.workers, context, _start, (context.Lock(),)) as workers:
        results = [each for each in workers.map(_attempt, jobs) if each]
    if options.json:
        options.json.write_text(json.dumps(results))
    print(*report(results), sep="\n")
    return any("failure" in each for each in results)


def report(results: Sequence[Result]) -> Iterator[str]:
    programs = {each["name"]: each for each in results if "kernels" in each}
    yield from _kernel_errors(programs)
    yield from _flip_directions(programs, [x for x in results if "edge" in x and x["name"] in programs])
    yield from (f"{each['name']} FAILED: {each['failure']}" for each in results if "failure" in each)
    if first := next(iter(programs.values()), None):
        yield f"On {first['card']}, predicted for {first['target']}."


def _kernel_errors(programs: dict[str, Result]) -> Iterator[str]:
    """A model's layers repeat their kernels. Those count once among the distinct ones."""
    kernels = [x | {"program": name} for name, each in programs.items() for x in each["kernels"]]
    kernels = [each for each in kernels if each["measured_us"]]
    alike: dict[tuple, Result] = {}
    for each in kernels:
        alike.setdefault((each["program"], each["emitter"], each["predicted_us"]), each)
    distinct = list(alike.values())

    yield "The worst predictions:"
    for each in sorted(distinct, key=_error, reverse=True)[:15]:
        times = f"predicted {each['predicted_us']:.1f} µs, measured {each['measured_us']:.1f}"
        yield f"  {each['program']} {each['kernel']} ({each['emitter']}): {times}"
    yield f"{'kernels':<22} {'count':>6} {'median error':>13} {'90th percentile':>16} {'within 40%':>11}"
    groups = {"all": kernels, "distinct": distinct}
    for each in distinct:
        groups.setdefault(f"distinct, {each['emitter']}", []).append(each)
    for label, group in groups.items():
        if errors := list(map(_error, group)):
            median, high = np.percentile(errors, (50, 90))
            close = np.mean(np.less_equal(errors, 0.4))
            yield f"{label:<22} {len(errors):>6} {median:>13.1%} {high:>16.1%} {close:>11.1%}"


def _flip_directions(programs: dict[str, Result], flips: Sequence[Result]) -> Iterator[str]:
    verdicts: dict[str, list[bool]] = {"all": [], "fuse": [], "split": []}
    for each in flips:
        predicted, measured = (each[key] / programs[each["name"]][key] - 1 for key in _TIMES)
        if abs(measured) > NOTICEABLE:
            verdicts["all"].append(is_right := predicted * measured > 0)
            verdicts[each["kind"]].append(is_right)
            if not is_right:
                flip = f"{each['name']}, {each['kind']} {' → '.join(each['edge'])}"
                yield f"  wrong: {flip}: predicted {predicted:+.1%}, measured {measured:+.1%}"
    yield f"Of {len(flips)} flips, {len(verdicts['all'])} changed the time by more than {NOTICEABLE:.0%}."
    for kind, right in verdicts.items():
        if right:
            yield f"  {kind}: the direction is right for {sum(right)} of {len(right)} ({np.mean(right):.0%})"


def _error(kernel: Result) -> float:
    return abs(kernel["predicted_us"] - kernel["measured_us"]) / kernel["measured_us"]


def _flips(name: str) -> list[tuple[str, int]]:
    return [(kind, number) for kind in ("split", "fuse") for number in range(DRAWS[PROGRAMS[name].family])]


def _start(turn: Any) -> None:
    global _turn
    _turn = turn


def _attempt(job: tuple[str, bool, str | None, int]) -> Result | None:
    name, small, kind, number = job
    try:
        if kind:
            return _flip(name, small, kind, number)
        return _measure(name, small, _compiled(name, small), per_kernel=True)
    except Exception as error:
        return {"name": name, "failure": f"{kind or 'profile'} {number}: {error!r}"[:300]}


def _flip(name: str, small: bool, kind: str, number: int) -> Result | None:
    edges = draw_edges(_compiled(name, small), DRAWS[PROGRAMS[name].family])[kind]
    if number >= len(edges):
        return None
    try:
        flipped = _compiled(name, small).what_if(**{kind: [edges[number]]})
    except xlab.InvalidInputError:  # Not every edge can be flipped.
        return None
    return _measure(name, small, flipped, per_kernel=False) | {"kind": kind, "edge": edges[number]}


@cache
def draw_edges(compiled: xlab.Compilation, count: int) -> dict[str, list[tuple[str, str]]]:
    module = next(each.before for each in compiled.steps if each.name == "priority-fusion")
    edges = [
        (computation[id].name, consumer.name)
        for computation in launching_computations(module)
        for consumer in computation
        for id in dict.fromkeys(consumer.operands)
        if computation[id].opcode not in _NOT_COMPUTED and consumer.opcode not in _NOT_COMPUTED
    ]
    random.Random(SEED).shuffle(edges)
    fused: list[tuple[str, str]] = []
    priced: list[tuple[str, str]] = []
    unpriced: list[tuple[str, str]] = []
    for edge in edges:
        why = compiled.why(*edge)
        (fused if why.fused else unpriced if why.fused_us is None else priced).append(edge)
        if min(len(fused), len(priced)) >= count:
            break
    # An edge that was refused without a price can seldom be fused, so those come last.
    return {"split": fused[:count], "fuse": (priced + unpriced)[:count]}


@cache
def _compiled(name: str, small: bool) -> xlab.Compilation:
    return xlab.explore(PROGRAMS[name].fn, *(each.spec for each in _args(name, small)))


def _args(name: str, small: bool) -> list[Arg]:
    program = PROGRAMS[name]
    return program.args(*(program.small if small else program.large))


def _measure(name: str, small: bool, compiled: xlab.Compilation, per_kernel: bool) -> Result:
    program = compiled._runnable().on_gpu("the benchmark")
    card = program.card
    result: Result = {
        "name": name,
        "card": card.name,
        "target": compiled._record.target,
        "predicted_us": compiled.predicted_us,
    }
    with _alone_on_the_card():
        inputs = _inputs(_args(name, small), program.executable.parameters)
        if per_kernel:
            profile = compiled.profile(*inputs)
            result["measured_us"] = profile.program_us
            result["kernels"] = [
                row | _plan(kernel.plan) | {"registers": time.registers, "local_bytes": time.local_bytes}
                for row, time, kernel in zip(profile.rows(), profile, compiled.kernels, strict=True)
            ]
        else:
            samples = time_whole(program.bind(inputs), Stopwatch(card))
            result["measured_us"] = float(np.median(samples))
        del inputs
        program.release_scratch()
    return result


@contextmanager
def _alone_on_the_card() -> Iterator[None]:
    import cupy

    gc.collect()
    with _turn:
        try:
            yield
        finally:
            cupy.cuda.runtime.deviceSynchronize()
            cupy.get_default_memory_pool().free_all_blocks()


def _inputs(args: Sequence[Arg], shapes: Sequence[Any]) -> list[Any]:
    """Made up as for a profile, except that indices are drawn from their program's own range."""
    arrays, generator = made_up_on_card(attached_card("the benchmark"), shapes), np.random.default_rng(SEED)
    for arg, array in zip(args, arrays, strict=True):
        if array.dtype == np.int32:
            array.set(np.asarray(generator.integers(arg.low, min(arg.high, 2**31), arg.shape), np.int32))
    return arrays


def _plan(plan: Any) -> Result:
    return {
        "space": dict(plan.space),
        "launches": list(map(asdict, plan.launches)),
        "work": asdict(plan.work),
        "vector": plan.vector,
        "planned_registers": plan.registers,
        "kept": [storage for _, storage in plan.kept],
    }


if __name__ == "__main__":
    sys.exit(main())
