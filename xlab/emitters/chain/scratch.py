"""What a chain's launches leave for one another in scratch memory."""

import math
from collections.abc import Iterator, Sequence

from xlab.analysis.affine import Expr, Variable
from xlab.analysis.indexing_map import indexing_map
from xlab.cost.hardware import aligned
from xlab.emitters.chain.loops import Guard, Loop, Shift
from xlab.emitters.chain.masks import Mask, limited_operands
from xlab.emitters.chain.plan import Chain
from xlab.emitters.chain.schedule import ChainSchedule
from xlab.hlo.sizes import ceil_div
from xlab.hlo.types import F32, S32, ElementType
from xlab.tiles.ops import Access
from xlab.tiles.program import Kernel, Scratch

_MEASURED_AT_ONCE = 4096


def scratch_arrays(chain: Chain, schedule: ChainSchedule) -> dict[str, Scratch]:
    found, offset = {}, 0
    for name, type, sizes in _arrays(chain, schedule):
        found[name] = Scratch(type, tuple(sizes), offset)
        offset += aligned(found[name].bytes)
    return found


def scratch_at(array: str, *index: Expr) -> Access:
    return Access(array, indexing_map((), index))


def if_unmasked(kernel: Kernel, access: Access) -> int:
    """What a kernel would read of `classes` or `bounds` if its mask were on everywhere."""
    steps = kernel.all(Scratch)["classes"].sizes[-1]
    return 2 if access.array == "classes" else steps * (access.index.results[-1].constant == 1)


def class_variables(chain: Chain, mask: Mask) -> list[Variable]:
    """The batch and outer variables on which the mask depends."""
    read = mask.predicate.index.variables
    return [each for each in (*chain.space.batch, *chain.space.outer) if each in read]


def bound_variables(chain: Chain, mask: Mask) -> list[Variable]:
    """Those on which the steps that a block takes depend."""
    looks = mask.limit or any(each.per == "column" for each in mask.residues)
    return [*chain.space.batch, *chain.space.outer] if looks else class_variables(chain, mask)


def class_rows(chain: Chain, mask: Mask, schedule: ChainSchedule) -> int:
    return chain.row_tiles(schedule) if "m" in chain.space.axes_of(mask.predicate.index) else 1


def measured_shares(chain: Chain, mask: Mask) -> int:
    """How many warps share the reading of one batch's limited operands."""
    arrays = (chain.inputs[each] for each in limited_operands(chain.space, mask))
    elements = (math.prod(chain.space.sizes[axis] for axis in each.axes) for each in arrays)
    return ceil_div(max(elements, default=0), _MEASURED_AT_ONCE)


def shifts_of(loop: Loop) -> list[Shift]:
    """One for each running maximum."""
    return list({fold.shift.value: fold.shift for fold in loop if fold.shift}.values())


def guards_of(loop: Loop) -> list[Guard]:
    return list(dict.fromkeys(guard for fold in loop for guard in fold.guards))


def _arrays(chain: Chain, schedule: ChainSchedule) -> Iterator[tuple[str, ElementType, Sequence[int]]]:
    space = chain.space
    if mask := chain.mask_under(schedule):
        rows = class_rows(chain, mask, schedule)
        yield "classes", S32, [*(each.extent for each in class_variables(chain, mask)), rows, schedule.steps]
        numbers = 3 if chain.skips_gaps(schedule) else 2
        yield "bounds", S32, [*(each.extent for each in bound_variables(chain, mask)), rows, numbers]
        if shares := measured_shares(chain, mask):
            yield "too_large", S32, [*(each.extent for each in bound_variables(chain, mask)), shares]
    if schedule.parts > 1:
        (loop,) = chain.loops
        lead = [schedule.parts, *(each.extent for each in space.batch), space.sizes["m"]]
        for number, fold in enumerate(loop):
            columns = [space.sizes[fold.hero.columns]] if fold.hero.columns else []
            yield f"partial{number}", F32, [*lead, *columns]
        for number in range(len(shifts_of(loop))):
            yield f"partial_top{number}", F32, lead
        for number in range(len(guards_of(loop))):
            yield f"partial_selected{number}", F32, lead
