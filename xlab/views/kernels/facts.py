"""What the Kernels view asks: a kernel's plan as a list of facts, its picture, and its code."""

from dataclasses import asdict
from typing import Any

from xlab.emitters.chain import CHAIN
from xlab.emitters.chain.plan import ChainPlan
from xlab.emitters.matmul.plan import MatmulPlan
from xlab.errors import InvalidInputError
from xlab.record.kernels import Kernel
from xlab.record.logged import DumpedKernel
from xlab.record.lookup import lookup
from xlab.record.wording import floored, format_bytes, format_time
from xlab.views.kernels.autotuning import trials
from xlab.views.kernels.figures import flop_facts, repeat_facts
from xlab.views.kernels.kernel_graph import body_of, drawing
from xlab.views.product.scopes import tiling_of
from xlab.views.subject import Subject
from xlab.views.what_if.measuring import how_taken, where_taken

MOST_LINES = 4000


def find(subject: Subject, id: int) -> Kernel:
    for each in subject.record.kernels:
        if each.instruction.id == id:
            return each
    raise InvalidInputError("this instruction is not a kernel")


def kernel(subject: Subject, id: int) -> dict[str, Any]:
    own = find(subject, id)
    picture, legend = drawing(own)
    return {
        "facts": _facts(subject, own),
        "drawing": asdict(picture),
        "legend": legend,
        "hasCode": own.code is not None,
        "hasTiles": has_tiles(own),
        "hasProduct": tiling_of(own, body_of(own)) is not None,
        "isChain": own.emitter == CHAIN.name and not isinstance(own, DumpedKernel),
        "trials": trials(subject, own),
    }


def has_tiles(kernel: Kernel) -> bool:
    """The passes are run only when they are looked at, so a plan that was made here answers for them."""
    return isinstance(kernel.plan, MatmulPlan | ChainPlan) or bool(kernel.steps)


def predicted(subject: Subject, kernel: Kernel) -> str:
    if isinstance(kernel, DumpedKernel):
        return "not in XLA's dump"
    return kernel.format_weight() + ("" if subject.is_fragment else f" on {subject.record.target}")


def _facts(subject: Subject, kernel: Kernel) -> list[tuple[str, str]]:
    plan, profile, table = kernel.plan, subject.last_profile(), lookup(kernel.module)
    timed = profile[kernel.name] if profile else None
    facts = [("predicted", predicted(subject, kernel))]
    if plan.assumes:
        facts.append(("assumes", plan.assumes))
    if profile and timed and timed.measured_us is not None:
        facts.append((how_taken(profile), f"{format_time(timed.measured_us)} on {where_taken(profile)}"))
    registers = plan.registers and f"about {plan.registers} a thread (estimate)"
    spills = None
    if timed and timed.registers is not None:
        registers = f"{timed.registers} a thread"
        spills = f"up to {format_bytes(timed.local_bytes)} a thread" if timed.local_bytes else "none"
    facts += [
        *repeat_facts(kernel),
        *flop_facts(kernel),
        ("reads", floored(format_bytes(plan.work.bytes_read), kernel.at_least)),
        ("writes", floored(format_bytes(plan.work.bytes_written), kernel.at_least)),
    ]
    facts += [(name, f"{size:,}") for name, size in plan.space]
    is_named = len({each.name for each in plan.launches}) > 1
    facts += [("launch", f"{each.name}: " * is_named + each.describe()) for each in plan.launches[:3]]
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


def code(subject: Subject, id: int, language: str) -> str:
    """As highlighted HTML."""
    own = find(subject, id)
    if language == "tile_ir":
        return highlighted(own.tile_ir or "# This kernel does not go through the tile IR.", "python")
    text = (own.ptx if language == "ptx" else own.llvm_ir) or "The dump does not have this."
    lines = text.splitlines()
    if len(lines) > MOST_LINES:
        lines[MOST_LINES:] = [f"Cut at {MOST_LINES:,} lines. The kernel's .{language} has all of it."]
    return highlighted("\n".join(lines), "ptx" if language == "ptx" else "llvm")


def highlighted(text: str, language: str) -> str:
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import get_lexer_by_name

    lexer = get_lexer_by_name(language, stripnl=False)
    return highlight(text, lexer, HtmlFormatter(nowrap=True, classprefix="xlab-"))
