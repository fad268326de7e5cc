"""Split a fused computation into subgraphs, within which every instruction is needed at just one index.

In `subtract(a, transpose(a))`, one element of the result needs `a` at (i, j) and at (j, i). Emitting each
operand where it is used would emit `a` twice, and a ladder of such diamonds would double at every rung.
So `a` becomes the *root* of a subgraph of its own: a function of an index, which its users call. An
instruction joins its users' subgraph only if they all lie in one, and all need it at the same index.

An *epilogue* is what lies between a kernel's heroes and its outputs. The emitter computes the heroes in its
own way and injects their values, so heroes and their operands are always roots.

XLA's counterpart is `computation_partitioner.cc`.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from xlab.analysis.indexing import index_sizes, operand_map
from xlab.analysis.indexing_map import IndexingMap, identity
from xlab.hlo.module import Computation, Instruction

MAX_SUBGRAPH = 2000
#: Past this many atoms a map is no longer worth composing, and its instruction starts afresh as a root.
MAX_MAP_SIZE = 200

_NO_COMPUTE = frozenset(
    {"parameter", "constant", "iota"}
    | {"bitcast", "reshape", "reverse", "transpose", "broadcast", "slice", "copy"}
)


@dataclass(frozen=True)
class Subgraph:
    """`instructions` lists operands first, and `maps` leads from the root's index to each of theirs."""

    name: str
    root: Instruction
    instructions: tuple[Instruction, ...]
    maps: Mapping[int, IndexingMap]

    @property
    def no_compute(self) -> bool:
        return all(each.opcode in _NO_COMPUTE for each in self.instructions)


@dataclass(frozen=True)
class Epilogue:
    """What the `roots` reach without entering a hero. The `heroes`' values arrive as arguments."""

    name: str
    roots: tuple[Instruction, ...]
    heroes: tuple[Instruction, ...]
    instructions: tuple[Instruction, ...]


@dataclass(frozen=True)
class Partition:
    """`subgraphs` starts with the one that holds the computation's root; `home` finds any by member id."""

    subgraphs: tuple[Subgraph, ...]
    home: Mapping[int, Subgraph]
    epilogue: Epilogue | None


def partition(
    computation: Computation,
    is_root: Callable[[Instruction], bool] = lambda _: False,
    heroes: Sequence[Instruction] = (),
) -> Partition:
    forced = {id for hero in heroes for id in (hero.id, *hero.operands)}
    # Subgraphs go by number while they grow. Users come first, so each instruction finds here which subgraphs
    # ask for it, and at which indices.
    members: list[list[Instruction]] = []
    maps: dict[int, IndexingMap] = {}
    asked_by: dict[int, list[int]] = {each.id: [] for each in computation}
    asked_at: dict[int, dict[IndexingMap, None]] = {each.id: {} for each in computation}

    for instruction in reversed(list(computation)):
        users, indices = asked_by[instruction.id], list(asked_at[instruction.id])
        consistent = (
            len(set(users)) == 1 and len(indices) <= 1 and all(m.size <= MAX_MAP_SIZE for m in indices)
        )
        full = len(users) == 1 and len(members[users[0]]) >= MAX_SUBGRAPH
        joins = consistent and not full and instruction.id not in forced and not is_root(instruction)
        if not joins:
            members.append([])
        number = users[0] if joins else len(members) - 1
        members[number].append(instruction)
        at = maps[instruction.id] = indices[0] if joins and indices else identity(index_sizes(instruction))

        for position, operand in enumerate(instruction.operands):
            asked_by[operand].append(number)
            if (step := operand_map(computation, instruction, position)) is None:
                continue
            # The operands of a tuple or a scatter have index spaces of their own.
            reached = step if instruction.opcode in ("tuple", "scatter") else _follow(at, step)
            if not reached.is_empty:
                asked_at[operand][reached] = None

    subgraphs = tuple(
        Subgraph(
            _name(computation.name, each[0].name),
            each[0],
            tuple(each[::-1]),
            {x.id: maps[x.id] for x in each},
        )
        for each in members
    )
    home = {each.id: subgraph for subgraph in subgraphs for each in subgraph.instructions}
    return Partition(subgraphs, home, _epilogue(computation, heroes) if heroes else None)


def _follow(at: IndexingMap, step: IndexingMap) -> IndexingMap:
    # The parts of a tuple may differ in rank, and then nothing carries over.
    return at.then(step) if len(at.results) == len(step.dimensions) else step


def _epilogue(computation: Computation, heroes: Sequence[Instruction]) -> Epilogue:
    hero_ids = {each.id for each in heroes}
    downstream = set(hero_ids)
    for each in computation:
        if not downstream.isdisjoint(each.operands):
            downstream.add(each.id)
    roots = [each for each in computation.outputs if each.id in downstream]
    reached = {each.id for each in roots}
    for each in reversed(list(computation)):
        if each.id in reached and each.id not in hero_ids:
            reached.update(each.operands)
    name = _name(computation.name, "_epilogue_", *(each.name for each in roots))
    instructions = tuple(each for each in computation if each.id in reached and each.id not in hero_ids)
    return Epilogue(name, tuple(roots), tuple(heroes), instructions)


def _name(*parts: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", "_".join(parts))
