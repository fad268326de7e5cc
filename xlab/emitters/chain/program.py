"""A chain's plan as a tile program, and the derivation of that program as steps.

The first steps each write the program again with one more of the plan's rules. Then come `passes/`.
"""

import inspect
import math
from collections.abc import Iterator
from dataclasses import replace

from xlab.analysis.affine import Variable, as_expr
from xlab.cost.hardware import WARP
from xlab.emitters.chain import bounds, loops, masks, space
from xlab.emitters.chain.passes import PASSES
from xlab.emitters.chain.plan import Chain, ChainPlan
from xlab.emitters.chain.schedule import ChainSchedule
from xlab.emitters.chain.scratch import measured_shares, scratch_arrays
from xlab.emitters.chain.walks import Walk
from xlab.emitters.chain.writer import Writer
from xlab.gpu.body import Body
from xlab.gpu.launches import Open
from xlab.hlo.marks import ChainRule
from xlab.hlo.sizes import ceil_div
from xlab.record.tile_steps import TileStep
from xlab.tiles import ops
from xlab.tiles.layouts import MMA_COLUMNS, MMA_ROWS
from xlab.tiles.lowering.kernel import lower
from xlab.tiles.passes.pipeline import run_passes
from xlab.tiles.program import Kernel, Program, fused_module

_SPLIT_HELP = """Let several blocks share the walk along n, when there are too few rows to fill the card.

Each leaves its accumulators, and its running maxima, in scratch memory. A finishing kernel takes them in one
after another, with the same repair as for a tile, and then does whatever followed the loop."""
_MOST_FINISHING_WARPS = 8


def emit_chain(open: Open, plan: ChainPlan) -> None:
    kernels = None
    for number, launch in enumerate(plan.launches):
        with open(launch) as code:
            if kernels is None:
                hlo = fused_module(code.body.computations, code.body.computation)
                *_, last = run_passes(Program(hlo, write(plan.chain, plan.schedule)), plan, PASSES)
                kernels = last.after.kernels
            code.thread.flushes_exponentials = True
            lower(code, kernels[number])


def chain_steps(body: Body, plan: ChainPlan) -> tuple[TileStep[Program], ...]:
    hlo = fused_module(body.computations, body.computation)
    program, steps = Program(hlo, _untiled(plan)), []
    for name, help, rules, schedule in _derivation(plan):
        kernels = write(Chain(plan.chain.space, rules), schedule)
        after = program if kernels == program.kernels else Program(hlo, kernels)
        steps.append(TileStep(name, program, after, help))
        program = after
    return (*steps, *run_passes(program, plan, PASSES))


def _untiled(plan: ChainPlan) -> tuple[Kernel, ...]:
    """Where the derivation starts: with no rule, and whole arrays for tiles."""
    sizes = plan.chain.space.sizes
    whole = replace(plan.schedule, m=sizes["m"], n=sizes.get("n", 1), steps=1, parts=1)
    return tuple(replace(each, threads=None) for each in write(Chain(plan.chain.space, ()), whole))


def _derivation(plan: ChainPlan) -> Iterator[tuple[str, str, tuple[ChainRule, ...], ChainSchedule]]:
    """Each step's name and help, and the rules and the schedule with which it writes the program."""
    chain, schedule = plan.chain, plan.schedule
    unsplit = replace(schedule, parts=1, steps=ceil_div(chain.space.sizes.get("n", 1), schedule.n))
    applied: tuple[ChainRule, ...] = ()
    yield "tile", inspect.getdoc(space) or "", applied, unsplit
    for rule in chain.rules:
        if rule != "skip-tiles" or schedule.parts == 1:  # A loop that will be split skips nothing.
            applied += (rule,)
        yield rule, inspect.getdoc(masks if rule == "skip-tiles" else loops) or "", applied, unsplit
    yield "split-loop", _SPLIT_HELP, chain.rules, schedule


def write(chain: Chain, schedule: ChainSchedule) -> tuple[Kernel, ...]:
    scratch = scratch_arrays(chain, schedule)

    def declaring(kernel: Kernel) -> Kernel:
        used = {access.array for op in ops.walk(kernel.body) for access in ops.pieces(op, ops.Access)}
        return kernel.updated(kernel.body, {name: each for name, each in scratch.items() if name in used})

    return tuple(map(declaring, _kernels(chain, schedule)))


def finishing_warps(chain: Chain, schedule: ChainSchedule) -> int:
    """The finishing kernel has few rows, so its warps go across the columns."""
    columns = (chain.tile_size(x.hero.columns, schedule) for x in chain.loops[0] if x.hero.columns)
    return math.gcd(_MOST_FINISHING_WARPS, *(each // MMA_COLUMNS for each in columns))


def _kernels(chain: Chain, schedule: ChainSchedule) -> Iterator[Kernel]:
    if mask := chain.mask_under(schedule):
        yield bounds.classify(chain, schedule, mask)
        if measured_shares(chain, mask):
            yield bounds.measure(chain, schedule, mask)
        yield bounds.bound(chain, schedule, mask)
    writer, part = Writer(chain, schedule), Variable("part", 0, schedule.parts - 1)
    grid = (*chain.space.batch, part, writer.row_tile)
    if schedule.parts == 1:
        _write_heroes(writer)
        writer.store_outputs(schedule.engine_stores)
        yield writer.kernel("chain", grid, schedule.multiplying_threads)
        return
    walk = Walk(writer, chain.loops[0])
    walk.run(as_expr(part) * schedule.steps)
    writer.body += (ops.Store(access, name) for name, access in walk.partials(as_expr(part)))
    yield writer.kernel("chain", grid, schedule.multiplying_threads)

    writer = Writer(chain, replace(schedule, m=MMA_ROWS))
    walk = Walk(writer, chain.loops[0])
    with writer.nested() as body:
        walk.merge(as_expr(part))
    writer.body.append(ops.For(part, tuple(body), unrolled=True))
    walk.finish()
    writer.store_outputs(by_engine=False)
    threads = WARP * finishing_warps(chain, schedule)
    yield writer.kernel("finish", (*chain.space.batch, writer.row_tile), threads)


def _write_heroes(writer: Writer) -> None:
    chain, done = writer.chain, set[int]()

    def ensure(id: int) -> None:
        hero = chain.space.heroes[id]
        if id in done or hero.columns == "n":
            return
        loop = next((each for each in chain.loops if any(fold.hero is hero for fold in each)), None)
        together = [fold.hero for fold in loop] if loop else [hero]
        done.update(each.id for each in together)
        for earlier in (x for each in together for x in chain.space.heroes_behind(each.term)):
            ensure(earlier.id)
        if loop:
            walk = Walk(writer, loop)
            walk.run(ops.ZERO)
            walk.finish()
        else:
            writer.compute(hero)
            writer.finish(hero)

    for id in chain.space.heroes:
        ensure(id)
