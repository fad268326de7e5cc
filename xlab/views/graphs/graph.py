"""A computation as the explorer draws it.

An open fusion is a frame around its members. Its walls (parameters, result tuple and the
get-tuple-elements outside) are left out, so an edge runs straight from the instruction that computes a value
to the one that reads it. A collapsed fusion is one node.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.collectives import KINDS
from xlab.record.lookup import Lookup, lookup
from xlab.record.wording import dotted

#: An instruction's id, or a made-up name for a node that is not one.
Key = int | str

_FAMILIES = {
    "input": "parameter constant iota",
    "movement": "broadcast reshape bitcast transpose reverse slice concatenate pad dynamic-slice "
    "dynamic-update-slice gather scatter copy",
    "reduction": "reduce reduce-window select-and-scatter scan sort topk",
    "product": "dot convolution",
    "control": "tuple get-tuple-element while conditional call opt-barrier",
    "collective": " ".join(KINDS),
    "fusion": "fusion",
}
_FAMILY_OF = {opcode: family for family, opcodes in _FAMILIES.items() for opcode in opcodes.split()}
_FAMILY_OF |= {f"{kind}-{half}": "collective" for kind in KINDS for half in ("start", "done")}
# A kernel is named after the work in it: what shapes a kernel first, then its commonest arithmetic.
_FAMILY_WEIGHT = {"product": 3, "reduction": 2, "movement": -1, "input": -2, "control": -2}
_NAMING_WEIGHT = {opcode: _FAMILY_WEIGHT.get(family, 0) for opcode, family in _FAMILY_OF.items()}
_NAMING_WEIGHT |= {"scatter": 2, "dynamic-update-slice": 1, "gather": 1}
_LONGEST_TEXT = 34


@dataclass(frozen=True, slots=True)
class Node:
    """A box, or with no `subtitle` a small pill.

    A click selects the instruction `id`, and the node lights up when any of `ids` is selected. `opens` says
    where a double click leads. `styles` become CSS classes, and `share` of the box is filled as a bar.
    """

    title: str
    note: str = ""
    subtitle: str = ""
    id: int | None = None
    ids: tuple[int, ...] = ()
    frame: Key | None = None
    styles: tuple[str, ...] = ()
    badge: str = ""
    opens: str = ""
    share: float = 0
    name: str = ""


@dataclass(frozen=True, slots=True)
class Link:
    """`reader` reads `value`, inside the fusion `within` if any. `bytes` is set if it crosses memory."""

    value: int | None = None
    reader: int | None = None
    within: int | None = None
    bytes: int = 0
    label: str = ""


@dataclass
class Graph:
    """`nodes` are in program order, and `frames` gives each frame's caption."""

    nodes: dict[Key, Node] = field(default_factory=dict)
    links: dict[tuple[Key, Key], Link] = field(default_factory=dict)
    frames: dict[Key, str] = field(default_factory=dict)


def flatten(
    module: Module,
    computation: Computation,
    is_open: Callable[[Instruction], bool],
    captions: Mapping[int, str],
    as_kernels: bool,
) -> Graph:
    """`captions` has a few words on each kernel, by id. With `as_kernels`, links that cross memory say so."""
    table, graph = lookup(module), Graph()
    shown_as: dict[int, int] = {}
    readers: list[tuple[Instruction, Instruction]] = []
    for each in _inputs_last(computation):
        if table.is_wall(each):
            continue
        members = table.members(each)
        if isinstance(each.op, ops.Fusion) and is_open(each) and members:
            emitter, _, time = captions.get(each.id, "").partition(" · ")
            emitter = "" if each.name.startswith(emitter) else emitter
            graph.frames[each.id] = dotted(shorten(each.name), emitter, time)
            graph.nodes.update((member.id, node_of(member, frame=each.id)) for member in members)
            shown_as.update((member.id, member.id) for member in members)
        else:
            graph.nodes[each.id] = _collapsed(each, members, captions.get(each.id))
            if kind := collective_kind(table, each):
                graph.nodes[each.id] = _as_collective(graph.nodes[each.id], each, kind)
            shown_as.update((member.id, each.id) for member in [each, *members])
        readers += [(member, each) for member in members]

    for reader, outer in readers:
        for value in map(table.source, reader.operands):
            ends = shown_as.get(value.id), shown_as[reader.id]
            if ends[0] is not None and ends[0] != ends[1]:
                size = value.shape.bytes if as_kernels and _crosses_memory(table, value, outer) else 0
                link = Link(value.id, reader.id, outer.id if outer is not reader else None, size)
                if size >= graph.links.get((ends[0], ends[1]), link).bytes:
                    graph.links[ends[0], ends[1]] = link
    return graph


def node_of(instruction: Instruction, frame: int | None = None) -> Node:
    op, origin = instruction.op, instruction.origin
    ids = (instruction.id, origin) if frame is not None and origin is not None else (instruction.id,)
    styles = (_FAMILY_OF.get(op.opcode, "elementwise" if op.is_elementwise else "opaque"),)
    is_scalar = isinstance(instruction.shape, Shape) and not instruction.shape.sizes
    if isinstance(op, ops.Constant) and is_scalar and not op.is_elided:
        return Node(_scalar(op), id=instruction.id, ids=ids, frame=frame, styles=styles)
    enters = isinstance(op, ops.While | ops.Conditional | ops.Call)
    opens = f"computation:{op.body if isinstance(op, ops.While) else op.calls[0]}" if enters else ""
    name, shape = instruction.name, shorten(str(instruction.shape))
    # "reshape reshape.7" would say it twice.
    note = name.removeprefix(op.opcode) if name.startswith(f"{op.opcode}.") else name
    return Node(
        title=shorten(op.opcode),
        note=shorten(note, 15),
        subtitle=shape,
        id=instruction.id,
        ids=ids,
        frame=frame,
        styles=styles,
        opens=opens,
        name=name,
    )


def collective_kind(table: Lookup, instruction: Instruction) -> str | None:
    """Of a collective or either half of one. XLA may wrap it in an `async-start`."""
    is_done = instruction.opcode.endswith("-done")
    kind = table.started(table.writer(instruction.id) if is_done else instruction).opcode.removesuffix(
        "-start"
    )
    return kind if kind in KINDS else None


def _as_collective(node: Node, instruction: Instruction, kind: str) -> Node:
    half = instruction.opcode.removeprefix("async").removeprefix(kind)
    number = instruction.name.rpartition(".")[2]
    note = f".{number}" if number.isdecimal() else ""
    return replace(node, title=kind + half, note=note, styles=("collective",))


def shorten(text: str, length: int = _LONGEST_TEXT) -> str:
    return text if len(text) <= length else f"{text[: length - 7]}…{text[-6:]}"


def _scalar(constant: ops.Constant) -> str:
    value = constant.value.item()
    return f"{value:.6g}" if isinstance(value, float) else shorten(str(value).lower())


def _collapsed(instruction: Instruction, members: list[Instruction], caption: str | None) -> Node:
    if not isinstance(instruction.op, ops.Fusion) and caption is None:
        return node_of(instruction)
    counts = Counter(each.opcode for each in members)
    ranked = sorted(counts, key=lambda opcode: (-_NAMING_WEIGHT.get(opcode, 0), -counts[opcode]))
    more = f" +{len(members) - 1}" if len(members) > 1 else ""
    family = _FAMILY_OF.get(ranked[0], "elementwise") if ranked else "fusion"
    return Node(
        title=shorten(ranked[0] if ranked else "fusion") + more,
        note=shorten(instruction.name, 22),
        subtitle=caption or shorten(str(instruction.shape)),
        id=instruction.id,
        ids=(instruction.id, *(id for x in members for id in (x.id, x.origin) if id is not None)),
        styles=(family, "kernel"),
        opens="kernel:" if caption else "",
        name=instruction.name,
    )


def _crosses_memory(table: Lookup, value: Instruction, reader: Instruction) -> bool:
    """Whether one kernel writes the value and another, `reader`, reads it."""
    if _FAMILY_OF.get(reader.opcode) == "control" or isinstance(reader.op, ops.Bitcast | ops.Reshape):
        return False
    if reader.opcode.endswith("-done"):  # It only waits for its start.
        return False
    while isinstance(value.op, ops.Bitcast | ops.Reshape) and table.fusion_of(value.id) is None:
        value = table.source(value.operands[0])
    writer = table.writer(value.id)
    is_given = isinstance(writer.op, ops.Parameter | ops.Constant)
    return writer.id != reader.id and not is_given and _FAMILY_OF.get(writer.opcode) != "control"


def _inputs_last(computation: Computation) -> list[Instruction]:
    """Program order, with each parameter and constant put off until its first use."""
    order: dict[int, Instruction] = {}
    for each in computation:
        if each.operands:
            order.update((x.id, x) for x in computation.operands(each) if x.id not in order)
            order[each.id] = each
    return [*order.values(), *(each for each in computation if each.id not in order)]
