"""Finding instructions in a snapshot, and seeing through the walls of its fusions.

A fusion's *walls* compute nothing, and only carry values in and out: the parameters of its body, and for
several outputs the tuple inside and the get-tuple-elements outside. Its *members* are all the rest.
"""

from functools import cached_property
from weakref import WeakKeyDictionary

from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.ops import Fusion, GetTupleElement, Parameter, Tuple

#: The ops whose tuples only hold what others wrote.
_HOLD_TUPLES = ("parameter", "constant", "tuple", "while", "conditional", "call", "opt-barrier")

_LOOKUPS: "WeakKeyDictionary[Module, Lookup]" = WeakKeyDictionary()


def lookup(module: Module) -> "Lookup":
    """The tables of a snapshot, built on first use and dropped with it."""
    if module not in _LOOKUPS:
        _LOOKUPS[module] = Lookup(module)
    return _LOOKUPS[module]


class Lookup:
    """A module's instructions by id, whichever computation they are in."""

    def __init__(self, module: Module) -> None:
        self._computations = module.computations
        self._homes = {id: each for each in module.computations.values() for id in each.instructions}
        self._users: dict[str, dict[int, list[int]]] = {}

    def __contains__(self, id: int) -> bool:
        return id in self._homes

    def __getitem__(self, id: int) -> Instruction:
        return self._homes[id][id]

    def home(self, id: int) -> Computation:
        return self._homes[id]

    @cached_property
    def names(self) -> dict[str, int]:
        return {self[id].name: id for id in self._homes}

    @cached_property
    def callers(self) -> dict[str, Instruction]:
        """For each called computation, one instruction that calls it."""
        return {name: self[id] for id in self._homes for name in self[id].op.calls}

    def users(self, id: int) -> list[Instruction]:
        home = self._homes[id]
        if home.name not in self._users:
            self._users[home.name] = home.users()
        return [home[user] for user in self._users[home.name][id]]

    def fusion_of(self, id: int) -> Instruction | None:
        """The fusion whose body holds this instruction."""
        caller = self.callers.get(self._homes[id].name)
        return caller if caller is not None and isinstance(caller.op, Fusion) else None

    def outermost(self, id: int) -> Instruction:
        """The instruction itself, or the fusion around it: what is launched."""
        while (fusion := self.fusion_of(id)) is not None:
            id = fusion.id
        return self[id]

    def writer(self, id: int) -> Instruction:
        """What is launched to write a value. That may give several results, or be an asynchronous start."""
        each = self.outermost(id)
        while each.operands and (
            each.opcode.endswith(("-done", "-update"))
            or (isinstance(each.op, GetTupleElement) and self[each.operands[0]].opcode not in _HOLD_TUPLES)
        ):
            each = self[each.operands[0]]
        return each

    def started(self, instruction: Instruction) -> Instruction:
        """The op that an `async-start` runs. Any other instruction stands for itself."""
        if instruction.opcode != "async-start" or not instruction.op.calls:
            return instruction
        return self._computations[instruction.op.calls[0]].root

    def members(self, instruction: Instruction) -> list[Instruction]:
        """What a fusion computes, without the parameters and the tuple that are only its walls.

        Any other instruction is its own only member.
        """
        if not isinstance(instruction.op, Fusion):
            return [instruction]
        body = self._computations[instruction.op.body]
        return [
            each
            for each in body
            if not isinstance(each.op, Parameter)
            and not (each.id == body.root_id and isinstance(each.op, Tuple))
        ]

    def outputs(self, instruction: Instruction) -> list[Instruction]:
        """The members whose values leave a fusion."""
        if not isinstance(instruction.op, Fusion):
            return [instruction]
        return self._computations[instruction.op.body].outputs

    def is_wall(self, instruction: Instruction) -> bool:
        """Whether this only picks one output of a multi-output fusion."""
        if not isinstance(instruction.op, GetTupleElement):
            return False
        operand = self[instruction.operands[0]].op
        return isinstance(operand, Fusion) and isinstance(self._computations[operand.body].root.op, Tuple)

    def source(self, id: int) -> Instruction:
        """The instruction that really computes a value, through the walls on either side of it."""
        each = self[id]
        if isinstance(each.op, Parameter) and (fusion := self.fusion_of(id)) is not None:
            each = self[fusion.operands[each.op.number]]
        if isinstance(each.op, GetTupleElement) and self.is_wall(each):
            return self.outputs(self[each.operands[0]])[each.op.index]
        return self.outputs(each)[0] if isinstance(each.op, Fusion) else each

    def behind(self, id: int) -> list[Instruction]:
        """A value, then each that it merely passes on, back to the instruction that made the array."""
        chain, picks = [self[id]], []
        while True:
            each = chain[-1]
            if isinstance(each.op, GetTupleElement):
                picks.append(each.op.index)
            if each.opcode == "tuple" and picks:
                chain.append(self[each.operands[picks.pop()]])
            elif each.opcode in ("reshape", "bitcast", "get-tuple-element", "opt-barrier"):
                chain.append(self[each.operands[0]])
            else:
                return chain
