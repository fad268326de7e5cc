"""A large computation at a glance: a node for each of the user's scopes, in each phase.

The scopes are those of the Scopes view. From the root of their tree on, the costliest is split, into its
children or else its lines, for as long as the picture stays small. One node serves every layer of a model, so
nodes read each other in circles. Only one input of each is drawn.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass

from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.sharding.collectives import KINDS
from xlab.hlo.sizes import ceil_div
from xlab.record.attribution import grouped
from xlab.record.lookup import lookup
from xlab.record.places import Phase, Place, places
from xlab.record.scopes import ScopeNode, is_product, scope_tree
from xlab.record.wording import floored, format_time, plural
from xlab.views.graphs.graph import Graph, Key, Link, Node, shorten

MOST_GROUPS = 26
_MOST_CHILDREN = 14
_LONGEST_TITLE = 36
#: A scope with less of the whole than this is not split, into scopes or into lines.
_SLIGHT, _SLIGHT_FOR_LINES = 0.04, 0.12
_FRAMES: Mapping[Phase, str] = {
    "forward": "forward",
    "recomputed": "recomputed",
    "backward": "backward",
    "other": "outside the gradient",
}


@dataclass(frozen=True, slots=True)
class Member:
    """An instruction, the id of the fusion around it or else its own, and its share of the whole."""

    instruction: Instruction
    place: Place
    outer: int
    weight: float


@dataclass(frozen=True)
class Group:
    """One with a `node` holds just the members of that scope. `phase` is set where there are several."""

    path: tuple[str, ...]
    members: Sequence[Member]
    node: ScopeNode[Member] | None = None
    phase: str | None = None

    @property
    def label(self) -> str:
        return " › ".join([*filter(None, [self.phase]), *self.path]) or "everything"

    @property
    def weight(self) -> float:
        return sum(each.weight for each in self.members)

    @property
    def outers(self) -> list[int]:
        return list(dict.fromkeys(each.outer for each in self.members))


def groups_of(
    module: Module, computation: Computation, shares: Mapping[int, tuple[Place, float]]
) -> list[Group]:
    """Once there are kernels, `shares` has the place and weight of each instruction in one."""
    table, where = lookup(module), places(module)
    members = [
        Member(each, place, outer.id, weight)
        for outer in computation
        if not table.is_wall(outer) and not (outer.id == computation.root_id and outer.opcode == "tuple")
        for each in table.members(outer)
        for place, weight in [shares.get(each.id, (where[each.id], 0 if shares else 1))]
    ]
    # What launches nothing, such as a parameter, stays out of the tree, so that both views fold alike.
    members = [each for each in members if each.instruction.id in shares] or members
    position = {each.instruction.id: number for number, each in enumerate(members)}

    def start(group: Group) -> int:
        """Where it first does work on a large array: its constants may be set up long before."""
        working = [each for each in group.members if each.instruction.operands]
        large = max((each.instruction.shape.bytes for each in working), default=0) / 4
        return min(
            (position[x.instruction.id] for x in working if x.instruction.shape.bytes >= large), default=0
        )

    cut, phases = _cut(Group((), members, scope_tree(members))), {each.place.phase for each in members}
    groups = []
    for phase, frame in _FRAMES.items():
        parts = ((each.path, [x for x in each.members if x.place.phase == phase]) for each in cut)
        named = frame if len(phases) > 1 else None
        groups += sorted((Group(path, own, phase=named) for path, own in parts if own), key=start)
    return groups


def _cut(whole: Group) -> list[Group]:
    def boxes(groups: Sequence[Group]) -> int:
        return sum(len({each.place.phase for each in group.members}) for group in groups)

    done: list[Group] = []
    pending = [whole]
    while pending:
        pending.sort(key=lambda each: each.weight)
        largest = pending.pop()
        children = _split(largest, is_all=not done and not pending)
        slight = whole.weight * (_SLIGHT if largest.node and largest.node.children else _SLIGHT_FOR_LINES)
        if children and largest.weight >= slight and boxes([*done, *pending, *children]) <= MOST_GROUPS:
            pending += children
        else:
            done.append(largest)
    return done


def _split(group: Group, is_all: bool) -> list[Group]:
    """A program that is nothing but one layer repeated is split into those."""
    path, node = group.path, group.node
    if node and node.children:
        children = [Group((*path, each.label), each.everything, each) for each in node.children]
        children += [Group(path, node.own)] * bool(node.own)
    elif node and is_all and len(node.instances) > 1:
        children = [Group(*each) for each in grouped(group.members, lambda x: x.place.scope).items()]
    else:
        lines = grouped(group.members, lambda each: str(each.place.frame)).values()
        children = [Group((*path, _line(own[0].place)), own) for own in lines if len(lines) > 1]
    phases = len({each.place.phase for each in group.members})
    if not is_all or len(children) <= (most := min(_MOST_CHILDREN, MOST_GROUPS // max(phases, 1))):
        return children
    size = ceil_div(len(children), most)
    return [_joined(children[start : start + size]) for start in range(0, len(children), size)]


def _line(place: Place) -> str:
    return f"line {place.frame.line}" if place.frame else "no line"


def _joined(run: Sequence[Group]) -> Group:
    first, last = (each.path or ("no scope",) for each in (run[0], run[-1]))
    members = [member for each in run for member in each.members]
    return run[0] if len(run) == 1 else Group((*first[:-1], f"{first[-1]} … {last[-1]}"), members)


def overview(
    computation: Computation,
    groups: Sequence[Group],
    write: Callable[[float], str] | None = format_time,
    floors: Set[int] = frozenset(),
) -> Graph:
    """`write` spells a weight, if the members are in kernels. Those of the kernels in `floors` are floors."""
    graph, most = Graph(), max(each.weight for each in groups) or 1
    homes: dict[int, dict[Key, float]] = {}
    for number, group in enumerate(groups):
        if group.phase is not None:
            graph.frames[group.phase] = group.phase
        summary = plural(len(group.members), "instruction")
        if write is not None:
            total = floored(write(group.weight), not floors.isdisjoint(group.outers))
            summary = f"{total} in {plural(len(group.outers), 'kernel')}"
        has_product = any(is_product(each.instruction) for each in group.members)
        collectives = sum(_is_collective(each.instruction) for each in group.members)
        graph.nodes[key := f"scope {number}"] = Node(
            title=_title(group.path),
            subtitle=summary,
            ids=tuple(dict.fromkeys([*group.outers, *(each.instruction.id for each in group.members)])),
            frame=group.phase,
            styles=(
                "scope",
                "product" if has_product else "elementwise",
                *["communicates"] * bool(collectives),
            ),
            badge=f"⇄{collectives}" if collectives else "",
            opens=f"scope:{number}",
            share=group.weight / most,
        )
        for outer, own in grouped(group.members, lambda member: member.outer).items():
            homes.setdefault(outer, {})[key] = sum(member.weight for member in own)
    home = {id: max(weights, key=weights.__getitem__) for id, weights in homes.items()}
    for each in computation:  # A view of an array, or one output of a fusion, is where that is.
        if each.id not in home and each.operands and each.operands[0] in home:
            home[each.id] = home[each.operands[0]]
    graph.links = dict.fromkeys(_main_inputs(graph, computation, home), Link())
    return graph


def _is_collective(instruction: Instruction) -> bool:
    """XLA names an `async-start` after what it starts."""
    name = instruction.name if instruction.opcode == "async-start" else instruction.opcode
    return name.startswith(KINDS) and not name.endswith("-done")


def _title(path: Sequence[str]) -> str:
    """As much of a path as fits. The layer that repeats and the last part are the last to go."""
    parts = list(path[next((n for n, part in enumerate(path) if "×" in part), 0) :]) or ["no scope"]
    while len(" › ".join(parts)) > _LONGEST_TITLE and len(parts) > 1:
        plain = [n for n, part in enumerate(parts[:-1]) if "×" not in part]
        if len(parts) == 2 and not plain:
            break
        del parts[plain[0] if plain else 0]
    return shorten(" › ".join(parts), _LONGEST_TITLE + 8)


def _main_inputs(graph: Graph, computation: Computation, home: Mapping[int, Key]) -> list[tuple[Key, Key]]:
    """One link into each group: from the one just before it if it reads that, else its frame's heaviest."""
    order = {key: number for number, key in enumerate(graph.nodes)}
    traffic: Counter[tuple[Key, Key]] = Counter()
    for each in computation:
        for operand in computation.operands(each):
            if each.id in home and operand.id in home and order[home[operand.id]] < order[home[each.id]]:
                traffic[home[operand.id], home[each.id]] += operand.shape.bytes

    def rank(ends: tuple[Key, Key]) -> tuple[bool, int]:
        return order[ends[1]] - order[ends[0]] == 1, traffic[ends]

    inputs = {
        ends[1]: ends
        for ends in sorted(traffic, key=rank)
        if rank(ends)[0] or graph.nodes[ends[0]].frame == graph.nodes[ends[1]].frame
    }
    return list(inputs.values())
