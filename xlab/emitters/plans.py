"""The plans of one compilation. Each is made once, and then every pass, thunk and view gets that same one."""

from collections.abc import Hashable, Mapping
from functools import partial

from xlab.cost.floor import plan_floor
from xlab.cost.graph import Graph, Region
from xlab.cost.targets import Target
from xlab.emitters.in_place import as_aliased
from xlab.emitters.matmul.choice import every_way
from xlab.emitters.planner import (
    LAUNCH_NOTHING,
    can_stand_in,
    is_offered,
    plan,
    plan_alone,
    region_of,
    rivals,
)
from xlab.emitters.registry import emitter_named
from xlab.hlo import ops
from xlab.hlo.canonical import structure_of
from xlab.hlo.editor import Reason
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.sharding.asynchronous import is_done, is_start, synchronous
from xlab.hlo.tuning import NO_TUNING, Tuning
from xlab.record.decisions import Refusal
from xlab.record.kernels import Kernel
from xlab.record.plans import Plan

UNEXPLAINED = Refusal("unexplained", Reason("an identical kernel was refused"))


class Plans:
    """A plan holds for as long as the passes leave its instruction alone, in what-ifs too."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._kept: dict[Hashable, Plan | Refusal | None] = {}
        self._costs: dict[Hashable, Plan | None] = {}
        self._alternatives: dict[Kernel, dict[str, Plan | Refusal]] = {}
        self._graphs: dict[tuple[Module, Computation], Graph] = {}
        self._kinds: dict[Hashable, int] = {}
        self._by_structure: dict[Hashable, Plan | Refusal] = {}
        #: The plans that can be carried over: first by what is quick to compare, and then by structure.
        self._twins: dict[Hashable, dict[Hashable, Plan]] = {}

    def graph(self, module: Module, computation: Computation) -> Graph:
        """A graph whose regions `like` can compare with those of all others that were made here."""
        if (key := (module, computation)) not in self._graphs:
            self._graphs[key] = Graph(module.computations, computation, self.target)
            self._graphs[key].kinds = self._kinds
        return self._graphs[key]

    def like(self, region: Region, explain: bool = True) -> Plan | Refusal:
        """The plan of this region or of an identical one, for whoever reads only its emitter and costs.

        A refusal names instructions, so it is worked out anew for whoever wants it to `explain` itself.
        """
        found = self._by_structure.get(key := region.structure())
        if found is None or (found is UNEXPLAINED and explain):
            found = plan(region)
            self._by_structure[key] = found if isinstance(found, Plan) else UNEXPLAINED
        return found

    def of(self, module: Module, computation: Computation, instruction: Instruction) -> Plan | Refusal | None:
        """The plan for launching one instruction as it stands, or None if it launches nothing."""
        op, marks = instruction.op, instruction.marks
        if isinstance(op, LAUNCH_NOTHING) or is_done(instruction):
            return None
        if is_start(instruction):
            instruction = synchronous(instruction)
        under = partial(self._under, module, computation, instruction)
        found = under(marks.tuning if marks.insists else NO_TUNING)
        if marks.tuning != NO_TUNING and not marks.insists and isinstance(found, Plan):
            is_safe = is_offered(marks.tuning, found, self.target) or any(
                is_offered(marks.tuning, each, self.target)
                for each in rivals(
                    region_of(module.computations, computation, instruction, self.target), found
                )
            )
            tuned = under(marks.tuning) if is_safe else None
            found = tuned if isinstance(tuned, Plan) and can_stand_in(tuned, found, self.target) else found
        if isinstance(found, Plan) and isinstance(op, ops.Fusion):
            return as_aliased(found, instruction, module.computations[op.body])
        return found

    def _under(
        self, module: Module, computation: Computation, instruction: Instruction, tuning: Tuning
    ) -> Plan | Refusal | None:
        called = [module.computations[name] for name in instruction.op.calls]
        key: Hashable
        if isinstance(instruction.op, ops.Fusion):  # Its plan speaks only of its body, which snapshots share.
            key = (tuning, *called, *(module.computations[x] for each in called[0] for x in each.op.calls))
        else:
            key = (tuning, *called, instruction, *(each.shape for each in computation.operands(instruction)))
        if key not in self._kept:
            self._kept[key] = self._anew(module.computations, computation, instruction, tuning)
        return self._kept[key]

    def _anew(
        self,
        computations: Mapping[str, Computation],
        computation: Computation,
        instruction: Instruction,
        tuning: Tuning,
    ) -> Plan | Refusal | None:
        if not isinstance(instruction.op, ops.Fusion):
            return plan_alone(computations, computation, instruction, self.target, tuning)
        body = computations[instruction.op.body]
        alike = self._twins.setdefault((tuning, instruction.shape, len(body)), {})
        twin = alike.get(structure_of(computations, body)) if alike else None
        if twin and (carry_over := emitter_named(twin.emitter).for_twin):
            return carry_over(twin, region_of(computations, computation, instruction, self.target))
        found = plan_alone(computations, computation, instruction, self.target, tuning)
        if isinstance(found, Plan) and emitter_named(found.emitter).for_twin:
            alike[structure_of(computations, body)] = found
        return found

    def cost_of(self, module: Module, computation: Computation, instruction: Instruction) -> Plan | None:
        """Unfused ops repeat from layer to layer, so this may be a twin's plan. A refusal gets a floor."""
        op = instruction.op
        if isinstance(op, (ops.Reshape, *LAUNCH_NOTHING)):
            return None

        def cost() -> Plan | None:
            found = self.of(module, computation, instruction)
            return (
                plan_floor(module, computation, instruction, self.target)
                if isinstance(found, Refusal)
                else found
            )

        if op.calls:  # The op only names what it calls, so it is no key.
            return cost()
        key = (op, instruction.marks, *(each.shape for each in computation.operands(instruction)))
        if key not in self._costs:
            self._costs[key] = cost()
        return self._costs[key]

    def alternatives(self, kernel: Kernel) -> Mapping[str, Plan | Refusal]:
        if kernel not in self._alternatives:
            computations = kernel.module.computations
            region = region_of(
                computations, computations[kernel.computation], kernel.instruction, self.target
            )
            self._alternatives[kernel] = every_way(region)
        return self._alternatives[kernel]
