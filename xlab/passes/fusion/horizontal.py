"""Launch small kernels that do not depend on each other as one.

A kernel that takes little longer than its own launch leaves the GPU mostly idle, and an optimiser has one for
every array of a model. Side by side in one launch, each with its own blocks, they pay for the launch once:

    a = f32[100] fusion(x), calls=f            both = (f32[100], f32[300]) fusion(x, y), calls=f_and_g
    b = f32[300] fusion(y), calls=g      =>    a = f32[100] get-tuple-element(both), index=0
                                               b = f32[300] get-tuple-element(both), index=1

Every instruction gets a level above those of its operands, and kernels of one level are joined. Those cannot
depend on each other, however many such sets are joined. A kernel that could run at several levels takes the
one where it finds most company.

XLA once had this as `horizontal_loop_fusion.cc`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from xlab.analysis.control_flow import launching_computations
from xlab.emitters.batch.plan import block_sizes, connected
from xlab.emitters.planner import can_be_batched, plan_batch
from xlab.emitters.plans import Plans
from xlab.hlo import ops
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.shapes import Shape
from xlab.passes.context import Context
from xlab.record.plans import Plan

#: A kernel is small if it is predicted to take no longer than this.
SMALL_US = 7
#: How many levels a kernel may wait for company, keeping its operands alive.
MAX_DELAY = 8
#: Fewer kernels than this are left apart, as the saving is slight and they read better that way. That does
#: not hold in a loop, or where there are this many such sets, as in a model's layers.
MIN_KERNELS = 4
#: The most arrays that one batch reads and writes.
MAX_BUFFERS = 400

_Batch = list[tuple[Instruction, Plan]]


def horizontal_fusion(editor: Editor, context: Context) -> None:
    module = editor.module
    looped = {each.op.body for each in module.instructions() if isinstance(each.op, ops.While)}
    for computation in launching_computations(module):
        is_looped = computation.name in looped
        small = _small_kernels(module, computation, context.plans)
        batches = [each for each in _batches(computation, small, is_looped) if len(each) > 1]
        least = 2 if is_looped or len(batches) >= MIN_KERNELS else MIN_KERNELS
        for batch in batches:
            kernels, plans = zip(*batch, strict=True)
            plan, apart = plan_batch(plans, context.target), sum(each.predicted_us for each in plans)
            if plan and len(batch) >= least and plan.predicted_us < apart:
                reason = Reason(
                    "{n} independent kernels are predicted to take {one:.1f} µs as one, not {apart:.1f} µs",
                    n=len(batch),
                    one=plan.predicted_us,
                    apart=apart,
                )
                editor.log("batch_small_kernels", reason, kernels, [_join(editor, kernels)])


def _small_kernels(module: Module, computation: Computation, plans: Plans) -> dict[int, Plan]:
    users, small = computation.users(), dict[int, Plan]()
    ordered = {id for each in computation for id in each.control_predecessors}
    for each in computation:
        if not isinstance(each.op, ops.Fusion) or each.control_predecessors or each.id in ordered:
            continue
        # Its results must be arrays that it computes, and be taken one at a time.
        results = (body := module.computations[each.op.body]).outputs
        if not all(isinstance(x.shape, Shape) and x.opcode != "parameter" for x in results):
            continue
        picked = all(isinstance(computation[id].op, ops.GetTupleElement) for id in users[each.id])
        if not (isinstance(each.shape, Shape) or (picked and each is not computation.root)):
            continue
        plan = plans.of(module, computation, each)
        if isinstance(plan, Plan) and can_be_batched(plan) and plan.predicted_us <= SMALL_US:
            # An array that others read may be updated in place only after they have.
            arrays = [each.operands[operand] for _, operand in plan.in_place]
            if all(len(users[id]) == 1 for id in arrays) and _is_one_piece(body):
                small[each.id] = plan
    return small


def _is_one_piece(body: Computation) -> bool:
    """The planner will find the kernels of a batch again as its connected pieces."""
    members = (each for each in body if not isinstance(each.op, ops.Tuple))
    return len(connected(members, (each.id for each in body.outputs))) == 1


def _batches(computation: Computation, small: dict[int, Plan], is_looped: bool) -> Iterator[_Batch]:
    def takes_a_level(each: Instruction) -> bool:
        return not isinstance(each.op, ops.GetTupleElement | ops.Bitcast)

    # Forwards: each instruction's earliest level, and the small kernels of each block size on each level.
    level: dict[int, int] = {}
    company: defaultdict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
    for each in computation:
        after = max((level[id] for id in each.operands + each.control_predecessors), default=0)
        level[each.id] = after + takes_a_level(each)
        if each.id in small:
            company[block_sizes(small[each.id])][level[each.id]] += 1

    # Backwards: each small kernel moves to the busiest level that its users, already placed, allow.
    latest = dict.fromkeys(level, max(level.values()))
    alike: defaultdict[tuple[int, tuple[int, ...]], _Batch] = defaultdict(list)
    for each in reversed(list(computation)):
        if plan := small.get(each.id):
            threads, earliest = block_sizes(plan), level[each.id]
            company[threads][earliest] -= 1
            options = range(earliest, min(latest[each.id], earliest + MAX_DELAY) + 1)
            # A loop's next carry is best written late, when nothing reads the old one any more.
            most = 1 if each.id in computation.root.operands and is_looped else len(small)
            found, busiest = max((min(company[threads][x], most), x) for x in options)
            level[each.id] = busiest if found else earliest
            company[threads][level[each.id]] += 1
            alike[level[each.id], threads].insert(0, (each, plan))
        for id in each.operands + each.control_predecessors:
            latest[id] = min(latest[id], level[each.id] - 1 if takes_a_level(each) else latest[each.id])
    for kernels in alike.values():
        size = max(MAX_BUFFERS // max(len(x.operands) + len(x.shape.leaves) for x, _ in kernels), 1)
        yield from (kernels[start : start + size] for start in range(0, len(kernels), size))


def _join(editor: Editor, kernels: tuple[Instruction, ...]) -> Instruction:
    home, body = editor.home(kernels[0]), editor.add_computation("fused_batch")
    operands: list[Instruction] = []
    results: list[Instruction] = []
    for kernel in kernels:  # Each keeps parameters of its own, even for an operand that another reads too.
        old, inside = editor.computation(kernel.op.calls[0]), {}
        for each, operand in zip(old.parameters, editor.operands(kernel), strict=True):
            inside[each.id] = editor.update(
                editor.move(each, [], body), op=ops.Parameter(len(operands), each.shape)
            )
            operands.append(operand)
        for each in old:
            if each.id not in inside and not isinstance(each.op, ops.Tuple):
                inside[each.id] = editor.move(each, [inside[id] for id in each.operands], body)
        results += [inside[each.id] for each in old.outputs]
    editor.set_root(root := editor.add(ops.Tuple(), results))
    batch = editor.add(ops.Fusion(body, "kInput", root.shape), operands, into=home, name="batch_fusion")

    first = 0
    for kernel in kernels:
        if isinstance(kernel.shape, Shape):
            editor.replace_uses(kernel, editor.add(ops.GetTupleElement(first), [batch], like=kernel))
        for pick in editor.users(kernel):
            assert isinstance(pick.op, ops.GetTupleElement)
            editor.rewrite(pick, ops.GetTupleElement(first + pick.op.index), [batch])
        first += len(kernel.shape.leaves)
        editor.remove(kernel)
        editor.remove_computation(kernel.op.calls[0])
    return batch
