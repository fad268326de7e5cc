"""A refusal's remedy in terms of the user's code.

A planner knows only instructions, and its own remedy serves for a module that was written by hand. Where the
instruction that blocks a fusion has a source line, the remedy names that instead.
"""

from xlab.hlo.module import Instruction
from xlab.record.decisions import Refusal
from xlab.record.places import place_of
from xlab.record.wording import location, sentence

#: By rule. `{it}` is what the user wrote, and where.
_REMEDIES = {
    "barrier": "Take out {it}.",
    "code_size": "Take fewer slices or shifts of the result of {it}.",
    "control_flow": "Move this work into the body of {it}, or unroll it.",
    "cycle": "Compute {it} before both, or after both, so that it need not run between them.",
    "different_reductions": "Make {it} run along the same axis of an array of the same shape as the other.",
    "different_sizes": "It would fuse if nothing else used the result of {it}.",
    "ends_its_kernel": "Do the work before {it} instead of after it, where it can be fused.",
    "in_place_update": "Finish with the old array before {it}, or use only its result.",
    "index_complexity": "Use fewer reshapes and transposes around {it}.",
    "library_call": "Nothing in your code changes this: {it} is a library's work.",
    "no_emitter": "Write {it} with other operations.",
    "reduction_across_blocks": "Arrange the array so that {it} runs along its last axis. Its result can then "
    "be used in the same kernel.",
    "reduction_read_elsewhere": "Use each result of {it} only with the row or column that it came from.",
    "registers": "Give {it} shorter rows.",
    "too_many_reductions": "Compute fewer reductions of this array at once, such as {it}.",
    "two_products": "Nothing in your code changes this: {it} needs a kernel of its own.",
    "two_sums": "It would fuse if the result of {it} had only this use.",
}
#: These are about a choice made in xlab, not about the program.
_NOT_THE_PROGRAMS = ("not_faster", "split_on_request", "already_fused")


def remedy(refusal: Refusal, blocker: Instruction | None) -> str:
    place = blocker and place_of(blocker.metadata)
    if not blocker or not place or not place.frame or refusal.rule in _NOT_THE_PROGRAMS:
        return sentence(refusal.remedy)
    callees = place.callees or (blocker.opcode,)
    if callees[0] in place.scope[:1] and place.scope[1:]:  # One line calls a library's whole model.
        it = f"the {callees[-1]} in {'/'.join(place.scope[1:])}"
    else:
        it = f"the {callees[0]} at {location(place.frame)}"
    if refusal.rule in _REMEDIES:
        return _REMEDIES[refusal.rule].format(it=it)
    return f"{sentence(refusal.remedy)} In your code, {blocker.name} is {it}.".lstrip()
