"""Give products the tiles and stages that `Options.tuning` asks for. With no such option it does nothing.

Fusion has marked each of those products, and has made a generated kernel of it. This pass finds the fastest
schedule that meets every wish, and writes it on the kernel, where every later plan finds it:

    y = fusion(a, b), calls=f    ->    y = fusion(a, b), calls=f, backend_config={"xlab_tuning":{"stages":3}}

The planner passes over a wish that it cannot meet, which suits a cache of old results. A user's wish is met,
or it is refused with the reason.

XLA's counterpart is the flag `xla_gpu_override_gemm_autotuner`, which sets one tiling for every product.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from xlab.analysis.control_flow import launching_computations
from xlab.analysis.products import Contraction
from xlab.cost.targets import Target
from xlab.emitters.chain.plan import ChainPlan
from xlab.emitters.chain.wishes import chain_tuning, choices_of, why_not_in_a_chain
from xlab.emitters.matmul.plan import MatmulPlan
from xlab.emitters.matmul.problem import Problem
from xlab.emitters.matmul.search import BLOCK_SUMS, SIDES, schedules
from xlab.emitters.matmul.sizing import MAX_STAGES, wished_tile
from xlab.errors import InvalidInputError
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Instruction, Module
from xlab.hlo.ops import Fusion
from xlab.hlo.tuning import NO_TUNING, Tuning
from xlab.options import Options
from xlab.passes.context import Context
from xlab.record.wording import format_bytes, listed, plural
from xlab.tiles.schedule import INSTRUCTION_BYTES, Schedule

Wishes = Mapping[str, Any]

_TILES_SUGGESTED = 3


def override_tunings(editor: Editor, context: Context) -> None:
    module, options = editor.module, context.options
    if not options.tuning:
        return
    found = False
    for computation in launching_computations(module):
        for kernel in computation:
            if not (product := overridden_product(module, kernel, options)):
                continue
            found, wishes = True, dict(product.marks.tuning.choices)
            plan = context.plans.of(module, computation, kernel)
            if not isinstance(plan, MatmulPlan | ChainPlan):
                raise InvalidInputError(f"'{product.name}' cannot be tuned: its kernel has no tiles")
            if not isinstance(tuning := _tuning_or_reason(wishes, plan, context.target), Tuning):
                raise InvalidInputError(f"'{product.name}' cannot have {_spelled(wishes)}: {tuning}")
            tuned = editor.update(kernel, marks=replace(kernel.marks, tuning=tuning))
            taken = context.plans.of(module, computation, tuned)
            if not _is_met(wishes, taken):
                raise InvalidInputError(
                    f"'{product.name}' cannot have {_spelled(wishes)}: its blocks would not fit the card"
                )
            editor.log("override_tuning", Reason("you asked for {x}", x=_spelled(wishes)), [kernel], [tuned])
    if not found:
        raise InvalidInputError("tuning is set, but the fusion pass did not run")


def overridden_product(module: Module, kernel: Instruction, options: Options) -> Instruction | None:
    """The product in this kernel that carries a user's wishes, if there is one."""
    body = module.computations[kernel.op.body] if options.tuning and isinstance(kernel.op, Fusion) else ()
    return next((x for x in body if isinstance(x.op, Contraction) and x.marks.tuning != NO_TUNING), None)


def _tuning_or_reason(wishes: Wishes, plan: MatmulPlan | ChainPlan, target: Target) -> Tuning | str:
    if isinstance(plan, ChainPlan):
        return chain_tuning(wishes, plan.chain) or why_not_in_a_chain(wishes, plan.chain)
    return _tuning_that_meets(wishes, plan.problem, target) or _why_not(wishes, plan.problem, target)


def _is_met(wishes: Wishes, plan: object) -> bool:
    if isinstance(plan, ChainPlan):
        return wishes.items() <= choices_of(plan.chain, plan.schedule).items()
    return isinstance(plan, MatmulPlan) and _meets(wishes, plan.schedule)


def _tuning_that_meets(wishes: Wishes, problem: Problem, target: Target) -> Tuning | None:
    """Where the copy engine can load, the search looks no further, so threads are asked for separately."""
    for asked in (wishes, {"loads": "threads", **wishes}):
        for each in schedules(problem, target, Tuning(**asked)):
            if _meets(wishes, each.schedule):
                return each.tuning
    return None


def _meets(wishes: Wishes, schedule: Schedule) -> bool:
    has = {
        "tile": f"{schedule.m}x{schedule.n}x{schedule.k}",
        "stages": schedule.stages,
        "parts": schedule.split_k,
        "unit": schedule.unit,
        "loads": "engine" if schedule.specialized else "threads",
        "cluster": schedule.cluster,
    }
    return all(has[name] == value for name, value in wishes.items())


def _why_not(wishes: Wishes, problem: Problem, target: Target) -> str:
    """Blame the first wish that cannot be met together with those before it."""
    met: dict[str, Any] = {}
    for name in sorted(wishes, key=lambda name: (name != "tile", name == "stages")):
        if not _tuning_that_meets(met | {name: wishes[name]}, problem, target):
            break
        met[name] = wishes[name]
    if name == "tile":
        return _why_not_the_tile(wished_tile(Tuning(tile=wishes[name])) or (), problem, target)
    if name == "stages":
        return _why_not_the_stages(wishes[name], met, problem, target)
    beside = f" with {_spelled(met)}" if met else ""
    return f"on the {target.name}, no schedule of this product{beside} has {name}={wishes[name]}"


def _why_not_the_tile(tile: tuple[int, ...], problem: Problem, target: Target) -> str:
    (m, n, k), size = tile, problem.arithmetic.factor.bytes
    if m * n > max(BLOCK_SUMS.values()):
        reason = f"its {m * n:,} sums do not fit a block's registers"
    elif (needed := 2 * (m + n) * k * size) > target.shared_bytes_per_block:
        reason = _too_much_shared(2, needed, target)
    elif any(side not in SIDES for side in (m, n)):
        reason = f"m and n are powers of two from {SIDES[0]} to {SIDES[-1]}"
        reason += ", or with the copy engine one is a multiple of 16" * target.has_wgmma
    elif k & (k - 1) or not INSTRUCTION_BYTES // size <= k <= SIDES[-1]:
        reason = f"k is a power of two from {INSTRUCTION_BYTES // size} to {SIDES[-1]}"
    else:
        reason = "its sums and operands do not fit the registers and shared memory of any way to load them"

    def distance(other: tuple[int, ...]) -> float:
        return sum(abs(math.log(a / b)) for a, b in zip(tile, other, strict=True))

    others = ("x".join(map(str, each)) for each in sorted(itertools.product(SIDES, repeat=3), key=distance))
    possible = (each for each in others if _tuning_that_meets({"tile": each}, problem, target))
    nearest = list(itertools.islice(possible, _TILES_SUGGESTED))
    return reason + f". The nearest that it can have: {listed(nearest)}" * bool(nearest)


def _why_not_the_stages(stages: int, met: Wishes, problem: Problem, target: Target) -> str:
    counts = range(2, MAX_STAGES + 1)
    most = max((x for x in counts if _tuning_that_meets({**met, "stages": x}, problem, target)), default=1)
    if stages not in counts:
        reason = f"a pipeline has 2 to {MAX_STAGES} stages"
    else:
        x = schedules(problem, target, _tuning_that_meets(met, problem, target) or NO_TUNING)[0].schedule
        needed = stages * x.k * (x.m * problem.operands[0].size + x.n * problem.operands[1].size)
        if not x.specialized and x.steps > 1 and not any(each.direct for each in problem.operands):
            reason = "both operands reach shared memory through registers, one step ahead"
        elif needed > target.shared_bytes_per_block:
            reason = _too_much_shared(stages, needed, target)
        elif stages > x.steps and not x.specialized:
            reason = f"its loop along K has only {plural(x.steps, 'step')}"
        else:
            reason = "that many stages leave no shared memory for the results to pass through"
    return f"{reason}. The most that it can have is {most}"


def _too_much_shared(stages: int, needed: int, target: Target) -> str:
    return (
        f"{stages} stages take {format_bytes(needed)} of shared memory, and a block on the {target.name} "
        f"may have {format_bytes(target.shared_bytes_per_block)}"
    )


def _spelled(wishes: Wishes) -> str:
    return ", ".join(f"{name}={value}" for name, value in wishes.items())
