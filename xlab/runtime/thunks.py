"""From the final module and its buffer assignment to kernels and thunks.

A *thunk* is one thing that a run does, on known slices of memory: a launch, a wait, a copy, a loop or a
branch. XLA's counterpart is ThunkEmitter.
"""

from typing import NamedTuple

import numpy as np

from xlab.analysis.aliasing import donated_values
from xlab.analysis.sharding import has_shard_map
from xlab.cost.floor import plan_floor
from xlab.emitters.kernel import KernelCode
from xlab.errors import UnsupportedError
from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.sharding.partitioning import partitioning_of
from xlab.libraries.library import LibraryPlan
from xlab.passes.context import Context
from xlab.passes.layout.entry_layouts import entry_shapes
from xlab.passes.prepare.rng import SEED
from xlab.record.buffers import BufferAssignment, Slice
from xlab.record.decisions import Refusal
from xlab.record.executable import (
    ConditionalThunk,
    CopyThunk,
    DoneThunk,
    Executable,
    KernelThunk,
    LibraryThunk,
    Thunk,
    WhileThunk,
)
from xlab.record.kernels import Kernel
from xlab.record.plans import Plan

_OBSTACLES_LISTED = 5


class Emitted(NamedTuple):
    """The kernels in launch order, and the executable, or else the error that says why there is none."""

    kernels: tuple[Kernel, ...]
    executable: Executable | UnsupportedError


def emit_thunks(module: Module, buffers: BufferAssignment, context: Context) -> Emitted:
    emitter = _Emitter(module, buffers, context)
    thunks = emitter.sequence(module.entry_name)
    if obstacles := emitter.obstacles:
        more = len(obstacles) - _OBSTACLES_LISTED
        listed = "\n  ".join(obstacles[:_OBSTACLES_LISTED] + [f"and {more} more"] * (more > 0))
        if has_shard_map(module):
            listed += (
                "\nA shard_map runs only if the program is partitioned. `notes` says why this one was not."
            )
        return Emitted(tuple(emitter.kernels), UnsupportedError(f"{module.name} cannot run:\n  {listed}"))

    passed = len(module.passed_parameters)
    parameters, bound = module.entry.parameters[:passed], module.entry.parameters[passed:]
    emitter.constants += [
        (buffers.slices[each.id][0], x) for each, x in zip(bound, module.bound, strict=True)
    ]
    donated = donated_values(module, context.options.donate_argnums)
    takes, gives = entry_shapes(module, context.options)
    executable = Executable(
        compute_capability=context.target.compute_capability,
        allocations=buffers.allocations,
        thunks=thunks,
        constants=tuple(emitter.constants),
        parameters=takes,
        arguments=tuple(slice for each in parameters for slice in buffers.slices[each.id]),
        donated=tuple(buffers.slices[id][leaf].allocation for id, leaf in donated),
        result=gives,
        results=buffers.slices[module.entry.root_id],
        seed=next((buffers.slices[each.id][0] for each in bound if each.metadata == SEED), None),
        partitioning=partitioning_of(module),
    )
    return Emitted(tuple(emitter.kernels), executable)


class _Emitter:
    def __init__(self, module: Module, buffers: BufferAssignment, context: Context) -> None:
        self._module, self._buffers, self._context = module, buffers, context
        self.kernels: list[Kernel] = []
        self.constants: list[tuple[Slice, np.ndarray]] = []
        self.obstacles: list[str] = []
        #: The kernel's number for each asynchronous call that is under way, by the id of its start.
        self._started: dict[int, int] = {}

    def sequence(self, name: str) -> tuple[Thunk, ...]:
        computation = self._module.computations[name]
        return tuple(thunk for each in computation for thunk in self._thunks(computation, each))

    def _thunks(self, computation: Computation, instruction: Instruction) -> list[Thunk]:
        slices = self._buffers.slices
        match op := instruction.op:
            case ops.While():
                (predicate,) = slices[self._module.computations[op.condition].root_id]
                # A counted loop never asks its condition, so that has no kernels.
                condition = self.sequence(op.condition) if op.trip_count is None else ()
                return [WhileThunk(condition, predicate, self.sequence(op.body), op.trip_count)]
            case ops.Conditional():
                selector = computation[instruction.operands[0]]
                branches = tuple(map(self.sequence, op.branches))
                return [ConditionalThunk(slices[selector.id][0], selector.array.element_type, branches)]
            case ops.Call():
                return list(self.sequence(op.to_apply))
            case ops.Opaque() if op.opcode.endswith("-done") and instruction.operands[0] in self._started:
                return [DoneThunk(self._started.pop(instruction.operands[0]))]
            case ops.Constant():
                try:
                    self.constants.append((slices[instruction.id][0], op.value))
                except UnsupportedError as error:
                    self.obstacles.append(f"{instruction.describe()}: {error}")
        plan = self._context.plans.of(self._module, computation, instruction)
        if isinstance(plan, Refusal):
            named = instruction.name in str(plan)
            self.obstacles.append(str(plan) if named else f"{instruction.describe()}: {plan}")
            if floor := plan_floor(self._module, computation, instruction, self._context.target):
                self.kernels.append(Kernel(self._module, computation.name, instruction, floor, None))
        elif plan is not None and instruction.shape.bytes:
            return self._launch(computation, instruction, plan)
        return []

    def _launch(self, computation: Computation, instruction: Instruction, plan: Plan) -> list[Thunk]:
        number, code = len(self.kernels), None
        operands = [slice for id in instruction.operands for slice in self._buffers.slices[id]]
        results = self._buffers.slices[instruction.id]
        thunks: list[Thunk]
        if isinstance(instruction.op, ops.Copy):
            thunks = [
                CopyThunk(number, *pair) for pair in zip(operands, results, strict=True) if pair[0].size
            ]
        elif isinstance(plan, LibraryPlan):
            if is_async := instruction.opcode.endswith("-start"):
                done = next(each for each in computation if each.operands == (instruction.id,))
                results, self._started[instruction.id] = self._buffers.slices[done.id], number
            op, arguments = instruction.op, (*operands, *results)
            inside = self._module.computations[op.body].parameters if isinstance(op, ops.Fusion) else None
            ids = [x.id for x in inside] if inside else list(instruction.operands)
            order = (*map(ids.index, plan.reads), *range(len(operands), len(arguments)))
            workspace = self._buffers.workspaces.get(instruction.id)
            thunks = [LibraryThunk(number, plan.library, plan.config, arguments, order, workspace, is_async)]
        else:
            target, options = self._context.target, self._context.options
            math = options.strict_math, options.enable_fast_min_max
            code = KernelCode(self._module, instruction, plan, target, *math)
            scratch = [self._buffers.workspaces[instruction.id]] if plan.scratch_bytes else []
            thunks = [KernelThunk(number, (*operands, *results, *scratch))]
        self.kernels.append(Kernel(self._module, computation.name, instruction, plan, code))
        return thunks
