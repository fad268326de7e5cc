"""The inside of one kernel as a picture.

A colour is one of the partitioner's subgraphs or, around a matrix product, one of its scopes. `H` marks a
hero and `E` the epilogue. An edge is labelled with the index at which its operand is read.
"""

from dataclasses import replace

from xlab.analysis.indexing import operand_map
from xlab.analysis.partitioner import partition
from xlab.hlo.module import Computation, Instruction
from xlab.hlo.ops import Fusion, Parameter
from xlab.record.kernels import Kernel
from xlab.record.logged import DumpedKernel
from xlab.record.lookup import lookup
from xlab.record.wording import plural
from xlab.views.graphs.excerpt import WHOLE, excerpts
from xlab.views.graphs.graph import Graph, Link, Node, node_of, shorten
from xlab.views.graphs.layout import lay_out
from xlab.views.graphs.svg import Drawing, draw
from xlab.views.product import scopes as product_scopes

#: Each key of a legend is a colour's class or a badge's letter, and what that means.
Legend = list[tuple[str, str]]

COLOURS = 8
_KEYS_LISTED = 12


def body_of(kernel: Kernel) -> Computation:
    """What a kernel computes. For a library call, that is one instruction on its operands."""
    own, home = kernel.instruction, kernel.module.computations[kernel.computation]
    if isinstance(own.op, Fusion):
        return kernel.module.computations[own.op.body]
    inputs = {
        each.id: replace(each, op=Parameter(number, each.shape), operands=())
        for number, each in enumerate(home.operands(own))
    }
    return Computation(own.name, inputs | {own.id: own}, own.id)


def as_known_outside(kernel: Kernel, instruction: Instruction) -> Instruction:
    """An instruction of a kernel's body; for a parameter, the value outside that it stands for."""
    is_parameter = isinstance(instruction.op, Parameter)
    return lookup(kernel.module).source(instruction.id) if is_parameter else instruction


def drawing(kernel: Kernel) -> tuple[Drawing, Legend]:
    body = body_of(kernel)
    heroes = [body[id] for id in kernel.plan.heroes if id in body.instructions]
    colours, legend = _colours(kernel, body, heroes)
    epilogue = _after_heroes(body, heroes)
    within = kernel.instruction.id if isinstance(kernel.instruction.op, Fusion) else None

    graph = Graph()
    for each in body:
        node = _node(kernel, each)
        if each.id in colours:
            node = replace(node, styles=(*node.styles, "tinted", colours[each.id]))
        if each in heroes:
            node = replace(node, styles=(*node.styles, "hero"), badge="H")
        elif each.id in epilogue:
            node = replace(node, badge="E")
        graph.nodes[each.id] = node
        for number, operand in enumerate(body.operands(each)):
            value, label = as_known_outside(kernel, operand), _index_label(body, each, number)
            graph.links[operand.id, each.id] = Link(value.id, each.id, within, label=label)

    page = list(graph.nodes)[-2 * WHOLE :]
    (shown,) = excerpts([graph], graph, page)
    title = f"The last {len(page)} of {len(body):,} instructions" if len(page) < len(body) else ""
    letters = [("H", "hero: the kernel is built around it")] * bool(heroes)
    letters += [("E", "epilogue: from the heroes to the outputs")] * bool(epilogue)
    return draw(title, shown, lay_out([shown])), letters + legend[:_KEYS_LISTED]


def _node(kernel: Kernel, instruction: Instruction) -> Node:
    node = node_of(instruction)
    if not isinstance(instruction.op, Parameter):
        return node
    outside = as_known_outside(kernel, instruction)
    note = shorten(outside.name, 22)
    return replace(node, title="operand", note=note, id=outside.id, ids=(outside.id,), name=outside.name)


def _colours(kernel: Kernel, body: Computation, heroes: list[Instruction]) -> tuple[dict[int, str], Legend]:
    """By id, the colours of the instructions that have one. Only xlab's own code follows the subgraphs."""
    parts = partition(body, heroes=heroes)
    is_ours = kernel.code is not None and not isinstance(kernel, DumpedKernel)
    computing = [
        each
        for each in reversed(parts.subgraphs)
        if is_ours and not each.no_compute and [x.opcode for x in each.instructions] != ["tuple"]
    ]
    by_name = {each.name: f"colour-{number % COLOURS}" for number, each in enumerate(computing)}
    colours = {x.id: by_name[parts.home[x.id].name] for x in body if parts.home[x.id].name in by_name}
    if tiling := product_scopes.tiling_of(kernel, body):
        for each in body:
            if scopes := tiling.scopes(each.id):
                colours[each.id] = product_scopes.COLOURS[scopes[0]]
        return colours, [(colour, f"{scope} scope") for scope, colour in product_scopes.COLOURS.items()]
    sizes = {each.name: plural(len(each.instructions), "op") for each in computing}
    return colours, [(by_name[x.name], f"subgraph {x.root.name}, {sizes[x.name]}") for x in computing]


def _after_heroes(body: Computation, heroes: list[Instruction]) -> set[int]:
    """The epilogue's own work: what follows a hero and leads to none."""
    follows = {each.id for each in heroes}
    for each in body:
        if not follows.isdisjoint(each.operands) and each.opcode != "tuple":
            follows.add(each.id)
    return follows - body.upstream(each.id for each in heroes)


def _index_label(body: Computation, user: Instruction, number: int) -> str:
    """The index at which an operand is read, unless that is the user's own index, or a scalar's."""
    found = operand_map(body, user, number)
    if found is None or found.is_empty or not found.results or found.results == found.dimensions:
        return ""
    return shorten(f"({', '.join(map(str, found.results))})", 30)
