"""Why a collective is there, in words: the shardings that disagreed, the user's line, and the remedy."""

from dataclasses import dataclass

from xlab.hlo import ops
from xlab.hlo.editor import Reason
from xlab.hlo.module import Instruction, Module
from xlab.hlo.sharding.annotations import CONSTRAINT, TO_WHOLE, target_of
from xlab.hlo.sharding.mesh import Mesh, MeshAxes, Sharding
from xlab.passes.sharding.choice import possible
from xlab.passes.sharding.device import Piece
from xlab.passes.sharding.factors import Factors
from xlab.record.lookup import lookup
from xlab.record.wording import listed, location

_Logged = tuple[str, Reason]
_MISMATCH = "{operand} is {given}{origin}, but {user} needs it {wanted}"
_REMEDY = ". To remove it, have that array {wanted} from the start."


@dataclass(frozen=True)
class Causes:
    module: Module
    mesh: Mesh

    def operand(
        self, user: Instruction, number: int, piece: Piece, wanted: Sharding, rule: Factors
    ) -> _Logged:
        facts = self._facts(user, number, piece, wanted)
        if target_of(user) == CONSTRAINT:
            template = (
                _MISMATCH
                + ". To remove it, ask there for {given}, or have the array {wanted} from the start."
            )
            return "constraint", Reason(template, **facts)
        wishes = rule.project(number, piece.sharding).items()
        kept = rule.sharding(
            number, possible(rule, {factor: x for factor, x in wishes if factor not in rule.whole})
        )
        if lost := [n for n, axes in enumerate(piece.sharding.dimensions) if axes != kept.dimensions[n]]:
            because = ", because that {kind} cannot keep dimension {axis} split"
            return "needs_whole", Reason(
                _MISMATCH + because + _REMEDY, kind=user.opcode, axis=lost[0], **facts
            )
        if any((number, n) in rule.reaches and axes for n, axes in enumerate(piece.sharding.dimensions)):
            return "wide_halo", Reason(_MISMATCH + ", because it reads across pieces" + _REMEDY, **facts)
        return "mismatch", Reason(
            _MISMATCH + ", to match its other operands and its result" + _REMEDY, **facts
        )

    def no_rule(self, user: Instruction, number: int, piece: Piece) -> _Logged:
        facts = self._facts(user, number, piece, Sharding.replicated(len(piece.sizes)))
        template = (
            "{operand} is {given}{origin}, but xlab has no sharding rule for {user}, so its operands are "
            "gathered and every device computes all of it. To remove it, call that op inside a shard_map."
        )
        return "no_rule", Reason(template, **facts)

    def leaving(self, boundary: Instruction, piece: Piece, wanted: Sharding) -> _Logged:
        facts = self._facts(boundary, 0, piece, wanted)
        return "shard_map", Reason(_MISMATCH + ", because it leaves a shard_map.", **facts)

    def carried(self, user: Instruction, piece: Piece, wanted: Sharding) -> _Logged:
        template = (
            "an array is {given}{origin}, but {user} holds it {wanted}. To remove it, give the array one "
            "sharding on every trip and in every branch."
        )
        return "control_flow", Reason(template, **self._facts(user, None, piece, wanted))

    def result(self, maker: Instruction, made: Sharding, wanted: Sharding, origin: str) -> _Logged:
        template = (
            "{user} computes its result {made}, but it is wanted {wanted}{origin}. To remove it, use the "
            "result {made}."
        )
        spelled = {"made": self.mesh.spell(made), "wanted": self.mesh.spell(wanted)}
        return "result", Reason(template, user=self._name(maker), origin=self._origin(origin), **spelled)

    def partial(
        self, maker: Instruction, operands: list[Piece], axes: MeshAxes, wanted: Sharding, is_wide: bool
    ) -> _Logged:
        template = (
            "{user} {verb} a dimension that is split along {axes}, so each device has a partial result, and "
            "the whole is wanted {wanted}. It reads {operands}.{wide} To remove it, keep that dimension "
            "whole."
        )
        told = [
            f"{self.mesh.spell(x.sharding)}{self._origin(x.origin) * bool(x.sharding.axes)}"
            for x in operands
            if x.sizes
        ]
        return "partial_result", Reason(
            template,
            user=self._name(maker),
            wide=" The parts are added unrounded, as on one device, and only the total is rounded." * is_wide,
            verb={"gather": "looks up in", "scatter": "takes updates along"}.get(
                maker.opcode, "reduces over"
            ),
            axes=listed(list(map(repr, self.mesh.name_axes(axes)))),
            wanted=self.mesh.spell(wanted),
            operands=listed([f"an array that is {each}" for each in told]),
        )

    def halo(self, user: Instruction, piece: Piece, wanted: Sharding) -> _Logged:
        template = (
            "{operand} is {given}{origin}, and for a result that is {wanted}, {user} reads past the edge "
            "of each piece, so devices exchange halos. To remove it, split a dimension along which "
            "that op does not shift."
        )
        return "halo", Reason(template, **self._facts(user, 0, piece, wanted))

    def written(self) -> _Logged:
        return "shard_map", Reason("the program asks for it, inside a shard_map.")

    def _facts(self, user: Instruction, number: int | None, piece: Piece, wanted: Sharding) -> dict[str, str]:
        has_name = number is not None and number < len(user.operands)
        return {
            "operand": lookup(self.module)[user.operands[number or 0]].name if has_name else "an operand",
            "given": self.mesh.spell(piece.sharding),
            "origin": self._origin(piece.origin),
            "user": self._name(user),
            "wanted": self.mesh.spell(wanted),
        }

    def _origin(self, name: str) -> str:
        table = lookup(self.module)
        source = table[table.names[name]] if name in table.names else None
        is_stated = source and (
            isinstance(source.op, ops.Parameter) or target_of(source) in (CONSTRAINT, TO_WHOLE)
        )
        return f" (from {self._name(source)})" if source and is_stated else ""

    @staticmethod
    def _name(each: Instruction) -> str:
        if isinstance(each.op, ops.Parameter):
            return f"the argument {each.metadata.op_name or each.name}"
        kind = {CONSTRAINT: "constraint", TO_WHOLE: "shard_map"}.get(target_of(each), target_of(each))
        kind = "shard_map" if each.name.startswith("shard_map") and kind == "constraint" else kind
        place = location(each.metadata.user_frame)
        return f"the {kind or each.opcode} " + (f"at {place}" if place else each.name)
