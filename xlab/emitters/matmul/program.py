"""A plan as a tile program: one block for each batch, which holds the whole of both operands.

    def product(batch: range(12)):
        a: bf16(m=1000, k=64) = load("q"[batch, m, k], fill=0)
        b: bf16(n=1000, k=64) = load("keys"[batch, n, k], fill=0)
        sums: f32(m=1000, n=1000) = dot(a, b)
        out: f32(m=1000, n=1000) = map("scaled"[batch, m, n], given={"scores": sums})
        store("scaled"[batch, m, n], out)

That says what is computed, and nothing of how. The tile passes add the rest, as the plan's schedule directs.
"""

from xlab.analysis.affine import Variable
from xlab.cost.accesses import Placed
from xlab.emitters.matmul.arrays import Operand
from xlab.emitters.matmul.plan import MatmulPlan
from xlab.gpu.body import Body
from xlab.gpu.launches import Open
from xlab.hlo.module import Computation
from xlab.hlo.types import ElementType
from xlab.record.tile_steps import TileStep
from xlab.tiles import ops
from xlab.tiles.lowering.kernel import lower
from xlab.tiles.passes.pipeline import run_passes
from xlab.tiles.program import Declaration, Kernel, Program, Tile, fused_module
from xlab.tiles.tensors import Boxed

Axes = tuple[tuple[str, int], ...]


def emit_matmul(open: Open, plan: MatmulPlan) -> None:
    kernels = None
    for number, launch in enumerate(plan.launches):
        with open(launch) as code:
            kernels = kernels or matmul_steps(code.body, plan)[-1].after.kernels
            lower(code, kernels[number])


def matmul_steps(body: Body, plan: MatmulPlan) -> tuple[TileStep[Program], ...]:
    hlo, kernel = fused_module(body.computations, body.computation), _Writer(body.computation, plan).kernel()
    return tuple(run_passes(Program(hlo, (kernel,)), plan.schedule))


class _Writer:
    def __init__(self, hlo: Computation, plan: MatmulPlan) -> None:
        self.hlo, self.plan = hlo, plan
        self.body: list[ops.Op] = []
        self.tiles: dict[str, Tile] = {}
        self.declared: dict[str, Declaration] = {}

    def kernel(self) -> Kernel:
        plan, problem, (hero,) = self.plan, self.plan.problem, self.plan.heroes
        m, n, k = ("m", problem.m), ("n", problem.n), ("k", problem.k)
        a, b = (
            self.operand(name, each, (free, k) if each.cost.along_k else (k, free))
            for name, each, free in zip("ab", plan.operands, (m, n), strict=True)
        )
        sums = self.add(ops.Dot("sums", a, b), problem.arithmetic.total, (m, n))
        product, stores = self.converted(sums, "product", self.type_of(hero)), []
        given = [(hero, product)]
        for number, side in enumerate(plan.sides):
            name, id = f"side{number or ''}", side.tensor.of
            given.append((id, self.add(ops.Load(name, self.tensor(name, side)), self.type_of(id), (m, n))))
        for number, output in enumerate(plan.outputs):
            name, value, target = f"out{number or ''}", product, _access(output)
            if output.id != hero:
                value = self.add(ops.Map(name, target, tuple(given)), self.type_of(output.id), (m, n))
            by_engine = plan.schedule.epilogue == "engine"
            stores.append(ops.Store(self.tensor(name, plan.boxed[number]) if by_engine else target, value))
        grid = (plan.batch.atom,) if isinstance(plan.batch.atom, Variable) else ()
        return Kernel("product", grid, (*self.body, *stores), self.tiles, self.declared)

    def operand(self, name: str, operand: Operand, axes: Axes) -> str:
        sources = [_access(each) for each in operand.inputs]
        if self.plan.schedule.specialized:  # The elemental emitter reads the smaller inputs itself.
            assert operand.boxed
            sources = [self.tensor(name, operand.boxed)]
        if operand.cost.direct:
            return self.add(ops.Load(name, sources[0], fill=0), operand.type, axes)
        given = tuple(
            (each.id, self.add(ops.Load(f"{name}_input{number or ''}", source), self.type_of(each.id), axes))
            for number, (each, source) in enumerate(zip(operand.inputs, sources, strict=False))
        )
        type = self.type_of(operand.value.id)
        value = ops.Map(
            name if type is operand.type else f"{name}_value", _access(operand.value), given, fill=0
        )
        return self.converted(self.add(value, type, axes), name, operand.type)

    def add(self, op: ops.Op, type: ElementType, axes: Axes) -> str:
        name = str(ops.result_of(op))
        self.body.append(op)
        self.tiles[name] = Tile(type, axes)
        return name

    def converted(self, value: str, name: str, type: ElementType) -> str:
        tile = self.tiles[value]
        return value if tile.type is type else self.add(ops.Convert(name, value), type, tile.axes)

    def tensor(self, name: str, boxed: Boxed) -> ops.Access:
        self.declared[f"{name}_tensor"] = boxed.tensor
        return ops.Access(f"{name}_tensor", boxed.index)

    def type_of(self, id: int) -> ElementType:
        return self.hlo[id].array.element_type


def _access(placed: Placed) -> ops.Access:
    return ops.Access(placed.id, placed.index)
