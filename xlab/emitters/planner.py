"""One plan per kernel: choose the emitter for a region, or say why there is none.

Fusion asks here what is legal and what it would cost, and the emitters follow the answer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import get_args

from xlab.cost.graph import Graph, Region
from xlab.cost.hardware import MAX_BLOCK_THREADS
from xlab.cost.refusals import Refused, ends_its_kernel
from xlab.cost.support import TERMINAL
from xlab.cost.targets import Target
from xlab.emitters.batch.plan import NAMES, block_sizes, independent_parts, join
from xlab.emitters.emitter import Emitter
from xlab.emitters.grouped.plan import grouped_product
from xlab.emitters.matmul.choice import every_way, is_tiled
from xlab.emitters.memcpy import plan_memcpy
from xlab.emitters.registry import EMITTERS, emitter_named
from xlab.hlo import ops
from xlab.hlo.editor import Reason
from xlab.hlo.marks import ProductEmitter
from xlab.hlo.module import Computation, Instruction
from xlab.hlo.shapes import Shape
from xlab.hlo.tuning import NO_TUNING, Tuning
from xlab.libraries.registry import library_for
from xlab.record.decisions import Refusal
from xlab.record.plans import Plan, Work

#: A kernel's arguments must fit in 32 KiB.
MAX_BUFFERS = 4000
#: Grids are one-dimensional, and CUDA counts their blocks in a signed 32-bit number.
MAX_BLOCKS = 2**31 - 1

LAUNCH_NOTHING = (
    ops.Parameter, ops.Constant, ops.Tuple, ops.GetTupleElement, ops.Bitcast, ops.OptimizationBarrier,
    ops.While, ops.Conditional, ops.Call,
)  # fmt: skip
_RIVALS = set(get_args(ProductEmitter))
_NOTHING_TO_DO = Plan(emitter="loop", space=(("elements", 0),), launches=(), work=Work(), predicted_us=0)


def plan(region: Region, tuning: Tuning = NO_TUNING, among: Sequence[Emitter] = EMITTERS) -> Plan | Refusal:
    """The fastest plan that any emitter has for `region`, or the likeliest emitter's refusal."""
    if refusal := _refuse_outright(region):
        return refusal
    if not region.bytes_written:
        return _NOTHING_TO_DO
    plans, refusals = [], []
    for emitter in among:
        is_settled = False
        for candidate in emitter.candidates(region, tuning):
            is_settled |= candidate.exclusive
            try:
                plans.append(_launchable(candidate.plan(), region))
            except Refused as refused:
                refusals.append(refused.refusal)
        if is_settled:
            break
    found = [each for each in plans if each]
    return min(found, key=lambda each: each.predicted_us) if found else refusals[0]


def plan_alone(
    computations: Mapping[str, Computation],
    computation: Computation,
    instruction: Instruction,
    target: Target,
    tuning: Tuning = NO_TUNING,
) -> Plan | Refusal | None:
    """The plan for one instruction under `tuning`, or None if it launches nothing. `plans.py` keeps these."""
    op = instruction.op
    if isinstance(op, LAUNCH_NOTHING) or op.opcode == "after-all":
        return None
    if isinstance(op, ops.Copy):
        return plan_memcpy(instruction.shape.bytes, target)
    region = region_of(computations, computation, instruction, target)
    if not isinstance(op, ops.Fusion):
        return _numbered(plan(region, tuning), region, instruction.operands)
    found = _plan_whole_or_in_parts(region, tuning)
    if isinstance(found, Plan) and tuning is not NO_TUNING:
        found = replace(found, tuning=tuning.choices)
    return _numbered(found, region, tuple(each.id for each in computations[op.body].parameters))


def region_of(
    computations: Mapping[str, Computation],
    computation: Computation,
    instruction: Instruction,
    target: Target,
) -> Region:
    """What a fusion's outputs need of its body, or any other instruction by itself."""
    if not isinstance(instruction.op, ops.Fusion):
        nearby = {each.id: each for each in (*computation.operands(instruction), instruction)}
        graph = Graph(computations, Computation(computation.name, nearby, instruction.id), target)
        return Region(graph, [instruction.id], [instruction.id])
    body = computations[instruction.op.body]
    written = [each.id for each in body.outputs]
    needed = body.upstream(written)
    members = (each.id for each in body if each.id in needed and not isinstance(each.op, ops.Parameter))
    return Region(Graph(computations, body, target, is_kernel=True), members, written)


def tunings(untuned: Plan, target: Target) -> list[Tuning]:
    """What a plan may be tuned to. The first is no tuning at all."""
    offered = emitter_named(untuned.emitter).tunings(untuned, target) if untuned.predicted_us else ()
    return list(dict.fromkeys([NO_TUNING, *offered]))


def rivals(region: Region, untuned: Plan) -> list[Plan]:
    """A convolution's plan by the library if it is generated, or the other way round. Tunings can switch."""
    if not any(
        isinstance(node.op, ops.Convolution) and not node.instruction.marks.emitter for node in region.members
    ):
        return []
    others = (each for each in every_way(region).values() if isinstance(each, Plan))
    return [each for each in others if {each.emitter, untuned.emitter} == _RIVALS]


def is_offered(tuning: Tuning, untuned: Plan, target: Target) -> bool:
    """Anyone can write a tuning into HLO text or a file of results. Only such a one is sure to be right."""
    return emitter_named(untuned.emitter).checks_tunings or tuning in tunings(untuned, target)


def can_stand_in(tuned: Plan, untuned: Plan, target: Target) -> bool:
    """Whether a tuned plan is what was asked for, fits the card, and overwrites the same operands."""
    storage = dict(tuned.tuning).get("storage")
    if storage and tuned.kept and all(each != storage for _, each in tuned.kept):
        return False
    is_alike = tuned.emitter == untuned.emitter or {tuned.emitter, untuned.emitter} == _RIVALS
    return (
        is_alike
        and tuned.in_place == untuned.in_place
        and all(
            each.threads <= MAX_BLOCK_THREADS and each.shared_bytes <= target.shared_bytes_per_block
            for each in tuned.launches
        )
    )


def can_be_batched(part: Plan) -> bool:
    return emitter_named(part.emitter).batches and 1 <= len(part.launches) <= len(NAMES)


def plan_batch(parts: Sequence[Plan], target: Target) -> Plan | None:
    """None unless every part can be batched, with blocks of one size."""
    if not all(map(can_be_batched, parts)) or len(set(map(block_sizes, parts))) > 1:
        return None
    return join(parts, [emitter_named(each.emitter) for each in parts], target)


def _launchable(found: Plan | None, region: Region) -> Plan | None:
    if found and (blocks := max((each.blocks for each in found.launches), default=0)) > MAX_BLOCKS:
        last, template = region.outputs[0], "{what} needs {n:,} blocks, and a launch may have {limit:,}"
        reason = Reason(template, what=last.instruction.describe(), n=blocks, limit=MAX_BLOCKS)
        raise Refused(Refusal("grid_size", reason, last.id, MAX_BLOCKS, blocks, "Split the array."))
    return found


def _refuse_outright(region: Region) -> Refusal | None:
    for node in region.notable:
        if node.refusal and not library_for(node) and not grouped_product(node):
            return node.refusal
        if isinstance(node.op, TERMINAL) and region.outputs != [node]:
            in_row = node.fold and not any(isinstance(each.op, TERMINAL) for each in region.outputs)
            if not in_row:
                return ends_its_kernel(node)
    for node in region.inputs + (region.outputs if len(region.outputs) > 1 else []):
        if not isinstance(node.instruction.shape, Shape):
            reason = Reason("'{name}' is a tuple, and kernels pass arrays", name=node.name)
            return Refusal("tuple_buffer", reason, node.id, remedy="Use its items one by one.")
    if (count := len(region.inputs) + len(region.outputs)) > MAX_BUFFERS:
        last = region.outputs[0]
        reason = Reason("{what} needs {n} buffers in one kernel", what=last.instruction.describe(), n=count)
        remedy = f"A kernel may have {MAX_BUFFERS:,}: work on the arrays in smaller groups."
        return Refusal("too_many_buffers", reason, last.id, MAX_BUFFERS, count, remedy)
    return None


def _plan_whole_or_in_parts(region: Region, tuning: Tuning) -> Plan | Refusal:
    """A fusion whose outputs share nothing may be a batch, as horizontal fusion makes them."""
    whole = plan(region, tuning)
    if isinstance(whole, Refusal) and any(map(is_tiled, region.notable)):
        # The fusion exists, and a serial loop can compute any product.
        whole = plan(region, tuning, [each for each in EMITTERS if not each.is_for_products])
    if len(region.outputs) == 1 or len(regions := independent_parts(region)) == 1:
        return whole
    parts = [found for each in regions if isinstance(found := plan(each, tuning), Plan)]
    batch = plan_batch(parts, region.target) if len(parts) == len(regions) else None
    if not batch or (isinstance(whole, Plan) and whole.predicted_us <= batch.predicted_us):
        return whole
    pairs = (
        (x.outputs[0], x.inputs[k]) for x, part in zip(regions, parts, strict=True) for _, k in part.in_place
    )
    in_place = tuple((region.outputs.index(new), region.inputs.index(array)) for new, array in pairs)
    return replace(batch, in_place=in_place)


def _numbered(found: Plan | Refusal, region: Region, operands: tuple[int, ...]) -> Plan | Refusal:
    """A region's plan counts inputs in the order they are read; an instruction's, in that of its operands."""
    if isinstance(found, Refusal) or not found.in_place:
        return found
    return replace(found, in_place=tuple((n, operands.index(region.inputs[k].id)) for n, k in found.in_place))
