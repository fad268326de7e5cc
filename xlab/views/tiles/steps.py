"""What the Tile passes view asks. Step 0 is the program as it came in, and step k follows pass k - 1."""

import difflib
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from xlab.emitters.chain.plan import ChainPlan
from xlab.emitters.chain.wishes import choices_of
from xlab.emitters.matmul.plan import MatmulPlan
from xlab.errors import InvalidInputError
from xlab.record.at_fusion import at_fusion
from xlab.record.kernels import Kernel
from xlab.tiles import Program, parse, program
from xlab.views.kernels.facts import find, highlighted
from xlab.views.subject import Subject
from xlab.views.tiles.memory import memory_map
from xlab.views.tiles.threads import holdings
from xlab.views.tiles.timeline import timeline

Json = dict[str, Any]

_INPUT = "As written"
_INPUT_HELP = """\
The kernel as its emitter writes it: one block that holds whole arrays.

This says what is computed, and nothing of how. The passes cut the arrays into tiles, place those in registers
and shared memory, overlap the loads with the arithmetic, and synchronise.

The text is Python's syntax. `bf16(m=128, k=64)` is a tile's type, with its layout after an `@`, and a name in
quotes is an instruction of the kernel's HLO."""

#: Each takes one launch of a tile program, and gives nothing where that has nothing to draw.
PICTURES: dict[str, Callable[[program.Kernel], Any]] = {
    "threads": holdings,
    "memory": memory_map,
    "timeline": timeline,
}


def tile_steps(subject: Subject, id: int) -> Json:
    kernel = find(subject, id)
    listed = [{"name": each.name, "changed": each.changed} for each in kernel.steps]
    return {
        "steps": [{"name": _INPUT, "changed": True}, *listed] if listed else [],
        "wish": wish(subject, kernel),
    }


def tile_step(subject: Subject, id: int, step: int) -> Json:
    """Its `lines` are the whole program as highlighted HTML, each after a diff's sign."""
    kernel = find(subject, id)
    help = kernel.steps[step - 1].help if step else _INPUT_HELP
    signs, texts = zip(*diff(kernel, step), strict=True)
    return {
        "summary": " ".join(help.partition("\n\n")[0].split()),
        "help": help,
        "lines": list(zip(signs, highlighted("\n".join(texts), "python").split("\n"), strict=False)),
    }


def tile_picture(subject: Subject, id: int, step: int, picture: str) -> list[Json]:
    """The picture of each launch that has one."""
    found = _program_at(find(subject, id), step)
    launches = (found if isinstance(found, Program) else _read(str(found))).kernels
    return [{"launch": each.name, **drawn} for each in launches if (drawn := PICTURES[picture](each))]


def diff(kernel: Kernel, step: int) -> list[tuple[str, str]]:
    """Every line on either side of a step, after a space, a plus or a minus."""
    old, new = (_lines(_program_at(kernel, each)) for each in (max(step - 1, 0), step))
    found: list[tuple[str, str]] = []
    for kind, a, b, c, d in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        found += [(" " if kind == "equal" else "-", each) for each in old[a:b]]
        found += [("+", each) for each in new[c:d] if kind != "equal"]
    return found


def wish(subject: Subject, kernel: Kernel) -> Json | None:
    """The product that a what-if would tune, with the tile and stages that it has or would have."""
    if subject.what_if is None or subject.record.fusion_step is None:
        return None
    seen = at_fusion(subject.record, kernel.instruction, "consumer")
    products, plan = [each for each in seen if each.opcode in ("dot", "convolution")], kernel.plan
    if isinstance(plan, ChainPlan):
        has = choices_of(plan.chain, plan.schedule)
        return {"product": products[-1].name, "tile": has["tile"], "stages": has["stages"]}
    if len(products) != 1:
        return None
    if not isinstance(plan, MatmulPlan):  # It is a library's, or came from a file, which keeps no schedule.
        if not isinstance(other := subject.record.alternatives(kernel).get("matmul"), MatmulPlan):
            return None
        plan = other
    own = plan.schedule
    choices = {"tile": f"{own.m}x{own.n}x{own.k}", "stages": own.stages}
    choices |= {} if plan is kernel.plan else dict(kernel.plan.tuning)
    return {"product": products[0].name, "tile": choices["tile"], "stages": choices["stages"]}


def _program_at(kernel: Kernel, step: int) -> object:
    """A tile program, or in a saved file its text."""
    if not 0 <= step <= len(kernel.steps) or not kernel.steps:
        raise InvalidInputError("this kernel has no such tile pass")
    return kernel.steps[step - 1].after if step else kernel.steps[0].before


def _lines(found: object) -> list[str]:
    """Without the HLO, which no tile pass changes."""
    return str(found).partition("\nHloModule")[0].strip().splitlines()


@lru_cache(maxsize=32)
def _read(text: str) -> Program:
    try:
        return parse(text)
    except InvalidInputError as error:
        raise InvalidInputError(
            f"This saved program can be read as text, but this release cannot draw it: {error}"
        ) from None
