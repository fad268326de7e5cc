"""What the Kernels view asks: a kernel's plan, its subgraphs and indexing maps, and its code."""

from dataclasses import asdict, replace
from typing import Any

from xlab.analysis.indexing import operand_map
from xlab.analysis.partitioner import partition
from xlab.errors import InvalidInputError
from xlab.hlo.module import Computation, Instruction
from xlab.hlo.ops import Fusion, Parameter
from xlab.record.kernels import Kernel
from xlab.record.logged import DumpedKernel
from xlab.record.lookup import lookup
from xlab.record.wording import format_bytes, format_time, plural
from xlab.views import scopes
from xlab.views.autotuning import trials
from xlab.views.graphs.excerpt import WHOLE, excerpts
from xlab.views.graphs.graph import Graph, Link, node_of, shorten
from xlab.views.graphs.layout import lay_out
from xlab.views.graphs.svg import Drawing, draw
from xlab.views.subject import Subject

COLOURS = 8
MOST_LINES = 4000
_KEYS_LISTED = 12


def find(subject: Subject, id: int) -> Kernel:
    for each in subject.record.kernels:
        if each.instruction.id == id:
            return each
    raise InvalidInputError("this instruction is not a kernel")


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


def operand_of(kernel: Kernel, parameter: Instruction) -> Instruction:
    """The value outside the kernel that a parameter of its body stands for."""
    return lookup(kernel.module).source(parameter.id)


def kernel(subject: Subject, id: int) -> dict[str, Any]:
    own = find(subject, id)
    picture, legend = drawing(own)
    return {
        "facts": _facts(subject, own),
        "drawing": asdict(picture),
        "legend": legend,
        "hasCode": own.code is not None,
        "hasProduct": scopes.tiling_of(own, body_of(own)) is not None,
        "trials": trials(subject, own),
    }


def predicted(subject: Subject, kernel: Kernel) -> str:
    if isinstance(kernel, DumpedKernel):
        return "not in XLA's dump"
    return format_time(kernel.predicted_us) + ("" if subject.is_fragment else f" on {subject.record.target}")


def _facts(subject: Subject, kernel: Kernel) -> list[tuple[str, str]]:
    plan, profile, table = kernel.plan, subject.last_profile(), lookup(kernel.module)
    timed = profile[kernel.name] if profile else None
    facts = [("predicted", predicted(subject, kernel))]
    if profile and timed and timed.measured_us is not None:
        facts.append(("measured", f"{format_time(timed.measured_us)} on {profile.card}"))
    registers = plan.registers and f"about {plan.registers} a thread (estimate)"
    spills = None
    if timed and timed.registers is not None:
        registers = f"{timed.registers} a thread"
        spills = f"up to {format_bytes(timed.local_bytes)} a thread" if timed.local_bytes else "none"
    facts += [
        ("reads", format_bytes(plan.work.bytes_read)),
        ("writes", format_bytes(plan.work.bytes_written)),
    ]
    facts += [(name, f"{size:,}") for name, size in plan.space]
    facts += [("launch", each.describe()) for each in plan.launches[:3]]
    kept: dict[str, list[str]] = {}
    for id, storage in plan.kept:
        kept.setdefault(storage, []).append(table.source(id).name)
    optional = [
        ("launches", len(plan.launches) > 3 and f"{len(plan.launches)} in all"),
        ("tuned", ", ".join(f"{name} {value}" for name, value in plan.tuning)),
        ("vector", plan.vector > 1 and f"{plan.vector} elements"),
        ("registers", registers),
        ("spills", spills),
        ("recomputes", plan.work.recomputation >= 1.05 and f"{plan.work.recomputation:.1f} times over"),
        ("scratch", plan.scratch_bytes and format_bytes(plan.scratch_bytes)),
        *(("keeps", f"{_few(names)} ({storage})") for storage, names in kept.items()),
    ]
    return facts + [(label, str(value)) for label, value in optional if value]


def _few(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 2 else f"{len(names)} values"


def drawing(kernel: Kernel) -> tuple[Drawing, list[tuple[str, str]]]:
    """The body with its subgraphs, or a product's scopes, in colour, and the key to those colours."""
    body = body_of(kernel)
    heroes = [body[id] for id in kernel.plan.heroes if id in body.instructions]
    parts = partition(body, heroes=heroes)
    is_ours = kernel.code is not None and not isinstance(kernel, DumpedKernel)
    computing = [
        each
        for each in reversed(parts.subgraphs)
        if is_ours and not each.no_compute and [x.opcode for x in each.instructions] != ["tuple"]
    ]
    colours = {each.name: f"colour-{number % COLOURS}" for number, each in enumerate(computing)}
    epilogue, tiling = _after_heroes(body, heroes), scopes.tiling_of(kernel, body)

    graph = Graph()
    for each in body:
        node = node_of(each)
        if isinstance(each.op, Parameter):
            outside = operand_of(kernel, each)
            node = replace(
                node,
                title="operand",
                note=shorten(outside.name, 22),
                id=outside.id,
                ids=(outside.id,),
                name=outside.name,
            )
        in_scopes = [scopes.COLOURS[scope] for scope in tiling.scopes(each.id)] if tiling else []
        if colour := in_scopes[0] if in_scopes else colours.get(parts.home[each.id].name):
            node = replace(node, styles=(*node.styles, "tinted", colour))
        if each in heroes:
            node = replace(node, styles=(*node.styles, "hero"), badge="H")
        elif each.id in epilogue:
            node = replace(node, badge="E")
        graph.nodes[each.id] = node
        for number, operand in enumerate(body.operands(each)):
            value = operand_of(kernel, operand) if isinstance(operand.op, Parameter) else operand
            within = kernel.instruction.id if isinstance(kernel.instruction.op, Fusion) else None
            graph.links[operand.id, each.id] = Link(
                value.id, each.id, within, label=_index_label(body, each, number)
            )

    page = list(graph.nodes)[-2 * WHOLE :]
    (shown,) = excerpts([graph], graph, page)
    title = (
        f"The last {len(page)} of {len(graph.nodes):,} instructions" if len(page) < len(graph.nodes) else ""
    )
    legend = [
        (colours[x.name], f"subgraph {x.root.name}, {plural(len(x.instructions), 'op')}") for x in computing
    ]
    if tiling:
        legend = [(colour, f"{scope} scope") for scope, colour in scopes.COLOURS.items()]
    letters = [("H", "hero: the kernel is built around it")] * bool(heroes)
    letters += [("E", "epilogue: from the heroes to the outputs")] * bool(epilogue)
    return draw(title, shown, lay_out([shown])), letters + legend[:_KEYS_LISTED]


def _after_heroes(body: Computation, heroes: list[Instruction]) -> set[int]:
    """The epilogue's own work: what follows a hero and leads to none."""
    follows, leads = {each.id for each in heroes}, {each.id for each in heroes}
    for each in body:
        if not follows.isdisjoint(each.operands) and each.opcode != "tuple":
            follows.add(each.id)
    for each in reversed(list(body)):
        leads.update(each.operands if each.id in leads else ())
    return follows - leads


def _index_label(body: Computation, user: Instruction, number: int) -> str:
    """The index at which an operand is read, unless that is the user's own index, or a scalar's."""
    found = operand_map(body, user, number)
    if found is None or found.is_empty or not found.results or found.results == found.dimensions:
        return ""
    return shorten(f"({', '.join(map(str, found.results))})", 30)


def code(subject: Subject, id: int, language: str) -> str:
    """As highlighted HTML."""
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import get_lexer_by_name

    own = find(subject, id)
    text = (own.ptx if language == "ptx" else own.llvm_ir) or "The dump does not have this."
    lines = text.splitlines()
    if len(lines) > MOST_LINES:
        lines[MOST_LINES:] = [f"Cut at {MOST_LINES:,} lines. The kernel's .{language} has all of it."]
    lexer = get_lexer_by_name("ptx" if language == "ptx" else "llvm")
    return highlight("\n".join(lines), lexer, HtmlFormatter(nowrap=True, classprefix="xlab-"))
