"""Find the products whose results need never be stored, and mark them for fusion.

    s = f32[16,4096,4096] dot(q, k)        s = dot(q, k), frontend_attributes={xlab_emitter="chain"}
    m = f32[16,4096] reduce(s, ...)  ->    m = reduce(s, ...), frontend_attributes={xlab_emitter="chain"}
    ...

A value that comes from a short sum is cheaper to compute again, a tile at a time, in each kernel that reads
it. That holds for any *chain* of products with elementwise ops and reductions between them: attention, a
narrow MLP, distances, a product with a loss or a norm after it. Nothing here knows any of those.

Each chain is planned with the rules that are switched on, and priced against what ordinary fusion would make
of the same instructions. `fuse` and `split` overrule the answer. XLA has no counterpart: it calls cuDNN for
the one chain that it recognises.
"""

from dataclasses import replace

from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Module
from xlab.options import Options
from xlab.passes.chains.families import Family
from xlab.passes.chains.pricing import Priced, allowed_rules, families_in, is_large, price
from xlab.passes.context import Context
from xlab.record.decisions import Refusal


def find_chains(editor: Editor, context: Context) -> None:
    for _, family in families_in(editor.module, context):
        if not (priced := verdict(family, context)):
            continue
        seed = editor[family.seeds[0].id]
        if priced.refusal:
            editor.log("store", priced.refusal.reason, [seed], [seed])
            continue
        old = [editor[each.id] for each in priced.family.heroes]
        new = [editor.update(each, marks=replace(each.marks, emitter="chain")) for each in old]
        reason = Reason(
            "computed again in each kernel that reads it, it is predicted to take {fused:,.1f} µs, "
            "and stored {stored:,.1f} µs" + priced.assumption,
            fused=priced.fused_us,
            stored=priced.stored_us,
        )
        editor.log("recompute", reason, old, new)


def verdict(family: Family, context: Context) -> Priced | None:
    """None for a family so small that it is left to ordinary fusion, unless the user asks."""
    is_forced, veto = _wishes(family, context.options)
    if not is_forced and not is_large(family):
        return None
    priced = price(family, allowed_rules(context), context)
    if veto and priced.kernels:
        return replace(priced, refusal=veto)
    return replace(priced, refusal=None) if is_forced and priced.kernels else priced


def is_overruled(module: Module, context: Context, options: Options) -> bool:
    """Whether other options ask something else of a chain than the context's do."""
    families = (family for _, family in families_in(module, context))
    return any(_wishes(each, options) != _wishes(each, context.options) for each in families)


def _wishes(family: Family, options: Options) -> tuple[bool, Refusal | None]:
    """Whether the user asked for this chain, and for anything that rules it out."""
    names = {family.graph[id].name for id in family.large} | {each.name for each in family.sinks}
    # A small family's edges are ordinary fusion's to decide, so only its heroes stand for the chain.
    ends = names if is_large(family) else {each.name for each in family.heroes}
    is_forced = options.force_chains or any(ends.issuperset(edge) for edge in options.fuse)
    for name in (x for x in (*options.library, *options.matmul) if x in names):
        reason = Reason("you asked for '{name}' to have a kernel of another kind", name=name)
        return is_forced, Refusal("kernel_on_request", reason)
    for region in family.kernels() if options.split else ():
        inside = {node.name for node in region.members}
        unwritten = (names & inside) - {node.name for node in region.outputs}
        for name in (edge[0] for edge in options.split if inside.issuperset(edge) or edge[0] in unwritten):
            reason = Reason("you asked for '{name}' to go through memory, so its chain is stored", name=name)
            return is_forced, Refusal("split_on_request", reason, remedy="Take the split back.")
    return is_forced, None
