"""Modules, computations and instructions: immutable, so that every snapshot is a whole IR.

An instruction names its operands by id, and a computation is an ordered table of instructions, operands
first. A pass returns a new module that shares every record it did not touch.

Invariants: ids and names are unique in a module, and across the snapshots of one compilation the same id
means the same value. A copy gets a fresh id and an `origin`; so does a value of a new shape or type.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from xlab.display import Displayed
from xlab.hlo.marks import NO_MARKS, Marks
from xlab.hlo.ops import Op, Parameter
from xlab.hlo.results import Results
from xlab.hlo.shapes import AnyShape, Shape
from xlab.hlo.source import NO_METADATA, Metadata

#: Attributes that xlab does not interpret (sharding, backend_config, ...), as (key, HLO text) pairs.
Attributes = tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class Instruction:
    id: int
    name: str
    op: Op
    operands: tuple[int, ...]
    shape: AnyShape
    metadata: Metadata = NO_METADATA
    attributes: Attributes = ()
    control_predecessors: tuple[int, ...] = ()
    origin: int | None = None
    marks: Marks = NO_MARKS

    @property
    def opcode(self) -> str:
        return self.op.opcode

    @property
    def array(self) -> Shape:
        """The shape of an instruction that is known to give one array."""
        assert isinstance(self.shape, Shape), f"{self.name} is a tuple"
        return self.shape

    def describe(self) -> str:
        """The instruction as an error message names it, with the user's source line if there is one."""
        frame = self.metadata.user_frame
        return f"{self.opcode} '{self.name}'" + (f" (from {frame.place})" if frame else "")

    def __repr__(self) -> str:
        return f"<Instruction {self.name}: {self.opcode}, {self.shape}>"


@dataclass(frozen=True, eq=False)
class Computation:
    name: str
    instructions: Mapping[int, Instruction]
    root_id: int
    attributes: Attributes = ()

    def __iter__(self) -> Iterator[Instruction]:
        return iter(self.instructions.values())

    def __len__(self) -> int:
        return len(self.instructions)

    def __getitem__(self, id: int) -> Instruction:
        return self.instructions[id]

    @property
    def root(self) -> Instruction:
        return self.instructions[self.root_id]

    @property
    def outputs(self) -> list[Instruction]:
        """The items of a root that is a tuple, or else the root."""
        return self.operands(self.root) if self.root.opcode == "tuple" else [self.root]

    @cached_property
    def parameters(self) -> tuple[Instruction, ...]:
        numbered = {each.op.number: each for each in self if isinstance(each.op, Parameter)}
        return tuple(numbered[number] for number in sorted(numbered))

    @cached_property
    def callers(self) -> tuple[Instruction, ...]:
        """The instructions that name other computations."""
        return tuple([each for each in self if each.op.calls])

    def operands(self, instruction: Instruction) -> list[Instruction]:
        return [self.instructions[id] for id in instruction.operands]

    def users(self) -> dict[int, list[int]]:
        """Each instruction's distinct users, in order. Built anew, so that snapshots stay small."""
        users: dict[int, list[int]] = {id: [] for id in self.instructions}
        for instruction in self:
            for operand in dict.fromkeys(instruction.operands):
                users[operand].append(instruction.id)
        return users

    def upstream(self, ids: Iterable[int]) -> set[int]:
        """These instructions, and all that they are computed from."""
        reached, pending = set[int](), list(ids)
        while pending:
            if (id := pending.pop()) not in reached:
                reached.add(id)
                pending += self.instructions[id].operands
        return reached

    def use_counts(self) -> Counter[int]:
        """How many times each instruction is an operand. `x * x` is two uses of `x`, by one user."""
        return Counter(id for each in self for id in each.operands)


@dataclass(frozen=True, eq=False, repr=False)
class Module(Displayed):
    """A program. `computations` lists callees before their callers.

    If `is_scheduled`, each computation's order is its launch order. `bound` holds the values of the entry
    computation's last parameters, which callers then leave out. A traced module has `flatten`, which turns
    the arguments of the traced function, static ones and containers included, into a list of arrays.
    If that function changed its arguments, the last results are the new values at the paths in `mutated`.
    `results` says how the flat results make up what it returned.
    """

    name: str
    computations: Mapping[str, Computation]
    entry_name: str
    next_id: int
    is_scheduled: bool = False
    attributes: Attributes = ()
    bound: tuple[np.ndarray, ...] = ()
    flatten: Callable[[Sequence[Any]], Sequence[Any]] | None = None
    mutated: tuple[str, ...] = ()
    results: Results | None = None

    @property
    def entry(self) -> Computation:
        return self.computations[self.entry_name]

    @property
    def passed_parameters(self) -> tuple[Instruction, ...]:
        """The entry computation's parameters that a caller passes: all but the bound ones."""
        return self.entry.parameters[: len(self.entry.parameters) - len(self.bound)]

    def instructions(self) -> Iterator[Instruction]:
        return chain.from_iterable(self.computations.values())

    def to_networkx(self, computation: str | None = None) -> Any:
        """A computation, by default the entry, as a MultiDiGraph of names. Edge keys are operand numbers."""
        from xlab.hlo.networkx_graph import to_networkx

        return to_networkx(self, computation)

    def __str__(self) -> str:
        from xlab.hlo.printer import print_module

        return print_module(self)

    def __repr__(self) -> str:
        count, several = sum(map(len, self.computations.values())), len(self.computations) > 1
        where = f" in {len(self.computations)} computations" * several
        return f"<Module {self.name}: {count} instruction{'s' * (count != 1)}{where}>"
