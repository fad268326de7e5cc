"""The one way to change a module.

An editor holds a mutable view of a module, keeps every instruction's users current, and logs what was done
as events. `finish` returns the next snapshot, which shares every untouched instruction and computation, and
is the very same module if nothing changed.

New instructions may be added in any order: `finish` puts each before its first user.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from xlab.errors import InternalError
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.ops import Op, Parameter
from xlab.hlo.shapes import AnyShape
from xlab.hlo.source import NO_METADATA

_NUMBER = re.compile(r"\.\d+$")


@dataclass(frozen=True, slots=True, init=False)
class Reason:
    """Why something was done or refused: a sentence with holes, and the facts that fill them."""

    template: str
    facts: Mapping[str, Any]

    def __init__(self, template: str, /, **facts: Any) -> None:
        object.__setattr__(self, "template", template)
        object.__setattr__(self, "facts", facts)

    def __str__(self) -> str:
        return self.template.format(**self.facts) if self.facts else self.template

    def __repr__(self) -> str:
        return f"<Reason: {self}>"


@dataclass(frozen=True, slots=True)
class Event:
    """One thing a pass did: `rule` turned the instructions `old` into `new`. Either may be empty."""

    rule: str
    reason: Reason
    old: tuple[int, ...]
    new: tuple[int, ...]

    def __repr__(self) -> str:
        return f"<Event {self.rule}: {self.reason}>"


class Editor:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.events: list[Event] = []
        self._tables = {name: dict(each.instructions) for name, each in module.computations.items()}
        self._roots = {name: each.root_id for name, each in module.computations.items()}
        self._next_id = module.next_id
        self._edited: set[str] = set()
        self._module_changes: dict[str, Any] = {}

    # Most runs of most passes change nothing, and never need these three.

    @cached_property
    def _homes(self) -> dict[int, str]:
        return {id: name for name, each in self.module.computations.items() for id in each.instructions}

    @cached_property
    def _users(self) -> dict[int, dict[int, None]]:
        users: dict[int, dict[int, None]] = {}
        for user in self.module.instructions():
            users[user.id] = {}
            for id in user.operands + user.control_predecessors:
                users[id][user.id] = None
        return users

    @cached_property
    def _names(self) -> set[str]:
        return {each.name for each in self.module.instructions()} | set(self.module.computations)

    # Reading.

    def __getitem__(self, id: int) -> Instruction:
        return self._tables[self._homes[id]][id]

    def __contains__(self, id: int) -> bool:
        return id in self._homes

    def computations(self) -> list[str]:
        """The names of all computations, callees first."""
        if not self._edited:
            return list(self._tables)
        callees = {}
        for name, table in self._tables.items():
            callers = table.values() if name in self._edited else self.module.computations[name].callers
            callees[name] = [callee for each in callers for callee in each.op.calls]
        return _post_order(callees)

    def instructions(self, computation: str) -> list[Instruction]:
        """A computation's instructions as they are now, operands first."""
        table = self._tables[computation]
        if computation not in self._edited:
            return list(table.values())
        needs = {id: each.operands + each.control_predecessors for id, each in table.items()}
        return [table[id] for id in _post_order(needs)]

    def computation(self, name: str) -> Computation:
        """A snapshot of one computation as it is now."""
        before = self.module.computations.get(name)
        if before is not None and name not in self._edited:
            return before
        table = {each.id: each for each in self.instructions(name)}
        return Computation(name, table, self._roots[name], before.attributes if before is not None else ())

    def home(self, instruction: Instruction) -> str:
        """The name of the computation that holds `instruction`."""
        return self._homes[instruction.id]

    def root(self, computation: str) -> Instruction:
        return self[self._roots[computation]]

    def is_root(self, instruction: Instruction) -> bool:
        return self._roots.get(self.home(instruction)) == instruction.id

    def operands(self, instruction: Instruction) -> list[Instruction]:
        return [self[id] for id in self[instruction.id].operands]

    def users(self, instruction: Instruction) -> list[Instruction]:
        """The distinct instructions that read `instruction`, or that must run after it."""
        return [self[id] for id in self._users[instruction.id]]

    def count_users(self, instruction: Instruction) -> int:
        return len(self._users[instruction.id])

    # Changing instructions.

    def add(
        self,
        op: Op,
        operands: Sequence[Instruction] = (),
        *,
        like: Instruction | None = None,
        into: str | None = None,
        name: str | None = None,
        shape: AnyShape | None = None,
    ) -> Instruction:
        """Add an instruction. It takes its source location, origin and (by default) home from `like`."""
        instruction = Instruction(
            id=self._fresh_id(),
            name=self._fresh_name(name or op.opcode),
            op=op,
            operands=tuple([each.id for each in operands]),
            shape=shape or op.infer_shape(*(each.shape for each in operands)),
            metadata=like.metadata if like else NO_METADATA,
            origin=like.id if like else None,
        )
        self._insert(instruction, into or self.home(like or operands[0]))
        return instruction

    def copy(self, instruction: Instruction, operands: Sequence[Instruction], into: str) -> Instruction:
        """Duplicate an instruction, attributes and all, on other operands."""
        twin = replace(
            instruction,
            id=self._fresh_id(),
            name=self._fresh_name(instruction.name),
            operands=tuple(each.id for each in operands),
            control_predecessors=(),
            origin=instruction.id,
        )
        self._insert(twin, into)
        return twin

    def update(self, instruction: Instruction, **changes: Any) -> Instruction:
        """Change fields of an instruction that still gives the same value, and so keeps its id."""
        old = self[instruction.id]
        new = replace(old, **changes)
        self._unlink(old)
        self._insert(new, self.home(old))
        return new

    def rewrite(self, instruction: Instruction, op: Op, operands: Sequence[Instruction]) -> Instruction:
        """Compute the same value another way."""
        return self.update(instruction, op=op, operands=tuple(each.id for each in operands))

    def move(self, instruction: Instruction, operands: Sequence[Instruction], into: str) -> Instruction:
        """Carry an instruction into another computation, where it keeps its id."""
        old = self[instruction.id]
        self._take_out(old)
        new = replace(old, operands=tuple(each.id for each in operands))
        self._insert(new, into)
        return new

    def replace_uses(
        self, old: Instruction, new: Instruction, users: Iterable[Instruction] | None = None
    ) -> None:
        """Make `users` read `new` instead of `old`. By default all do, as does the computation's result."""
        for user in self.users(old) if users is None else [self[each.id] for each in users]:
            if user.id != new.id and user.id in self._users[old.id]:
                # Only this one edge is relinked, since a tuple may have thousands.
                self._tables[self.home(user)][user.id] = replace(
                    user,
                    operands=_swap(user.operands, old.id, new.id),
                    control_predecessors=_swap(user.control_predecessors, old.id, new.id),
                )
                self._users[new.id][user.id] = self._users[old.id].pop(user.id)
                self._edited.add(self.home(user))
        if users is None and self.is_root(old):
            self.set_root(new)

    def remove(self, instruction: Instruction) -> None:
        if self._users[instruction.id] or self.is_root(instruction):
            raise InternalError(f"cannot remove {instruction.describe()}: it is still used")
        self._take_out(self[instruction.id])
        del self._homes[instruction.id], self._users[instruction.id]

    def remove_if_dead(self, instruction: Instruction) -> list[Instruction]:
        """Remove an unused instruction, and the operands that only it used. Returns what went."""
        removed, candidates = [], [instruction.id]
        while candidates:
            id = candidates.pop()
            if id in self and not self._users[id] and self._is_removable(each := self[id]):
                self.remove(each)
                removed.append(each)
                candidates += each.operands
        return removed

    # Changing computations.

    def add_computation(self, name: str) -> str:
        """Start an empty computation, and return the unique name it got. Fill it, then `set_root`."""
        name = self._fresh_name(name)
        self._tables[name] = {}
        self._edited.add(name)
        return name

    def set_root(self, instruction: Instruction) -> None:
        self._roots[self.home(instruction)] = instruction.id
        self._edited.add(self.home(instruction))

    def remove_computation(self, name: str) -> None:
        for id in self._tables.pop(name):
            del self._homes[id], self._users[id]
        del self._roots[name]
        self._edited.add(name)

    def reorder(self, computation: str, order: Sequence[int]) -> None:
        table = self._tables[computation]
        if list(order) != list(table):
            self._tables[computation] = {id: table[id] for id in order}
            self._edited.add(computation)

    def update_module(self, **changes: Any) -> None:
        self._module_changes |= {k: v for k, v in changes.items() if getattr(self.module, k) != v}

    # Finishing.

    def log(
        self, rule: str, reason: Reason, old: Iterable[Instruction] = (), new: Iterable[Instruction] = ()
    ) -> None:
        self.events.append(Event(rule, reason, tuple(x.id for x in old), tuple(x.id for x in new)))

    def finish(self) -> Module:
        if not self._edited and not self._module_changes:
            return self.module
        computations = {name: self.computation(name) for name in self.computations()}
        return replace(self.module, computations=computations, next_id=self._next_id, **self._module_changes)

    def _is_removable(self, instruction: Instruction) -> bool:
        op = instruction.op
        return not (isinstance(op, Parameter) or self.is_root(instruction) or self._has_side_effects(op))

    def _has_side_effects(self, op: Op) -> bool:
        """Its own, or those of anything that it calls."""
        if not op.calls:
            return op.has_side_effects
        pending = [op]
        seen: set[str] = set()
        while pending:
            op = pending.pop()
            if op.has_side_effects:
                return True
            for name in set(op.calls) - seen:
                seen.add(name)
                pending += (each.op for each in self._tables.get(name, {}).values())
        return False

    def _insert(self, instruction: Instruction, computation: str) -> None:
        self._tables[computation][instruction.id] = instruction
        self._homes[instruction.id] = computation
        self._users.setdefault(instruction.id, {})
        self._edited.add(computation)
        self._link(instruction)

    def _take_out(self, instruction: Instruction) -> None:
        self._unlink(instruction)
        del self._tables[self.home(instruction)][instruction.id]
        self._edited.add(self.home(instruction))

    def _link(self, user: Instruction) -> None:
        for id in user.operands + user.control_predecessors:
            self._users[id][user.id] = None

    def _unlink(self, user: Instruction) -> None:
        for id in user.operands + user.control_predecessors:
            self._users[id].pop(user.id, None)

    def _fresh_id(self) -> int:
        self._next_id += 1
        return self._next_id - 1

    def _fresh_name(self, wanted: str) -> str:
        """`wanted` with a number that no earlier snapshot gave out, so that a name means one value."""
        stem = _NUMBER.sub("", wanted)
        while (name := f"{stem}.{self._next_id - 1}") in self._names:
            self._next_id += 1
        self._names.add(name)
        return name


def _swap(ids: tuple[int, ...], old: int, new: int) -> tuple[int, ...]:
    swapped, position = list(ids), -1
    for _ in range(ids.count(old)):
        position = ids.index(old, position + 1)
        swapped[position] = new
    return tuple(swapped)


def _post_order(needs: Mapping[Any, Sequence[Any]]) -> list[Any]:
    """The keys in their own order, except that each is preceded by whatever it needs."""
    order, seen = [], set()
    for start in needs:
        if start in seen:
            continue
        seen.add(start)
        if seen.issuperset(needs[start]):
            order.append(start)
            continue
        stack = [(start, iter(needs[start]))]
        while stack:
            key, pending = stack[-1]
            for needed in pending:
                if needed not in seen and needed in needs:
                    seen.add(needed)
                    stack.append((needed, iter(needs[needed])))
                    break
            else:
                order.append(key)
                stack.pop()
    return order
