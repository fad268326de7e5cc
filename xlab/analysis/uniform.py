"""The part of a reducer that does not depend on the data.

A reduce may have operands that repeat one number, such as the ones that count a variance's elements. Whatever
its reducer makes from those alone is *uniform*: the same for all of a thread's columns, so that it is
computed once for them, and a constant while a thread combines its own elements in a tree.
"""

from collections.abc import Mapping
from typing import NamedTuple

from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction


class Uniform(NamedTuple):
    """The numbers of the `operands` that repeat one value and of the `results` that stay uniform, and the
    ids of the reducer's uniform `instructions`."""

    operands: frozenset[int] = frozenset()
    results: frozenset[int] = frozenset()
    instructions: frozenset[int] = frozenset()


def find_uniform(
    computations: Mapping[str, Computation], computation: Computation, reduce: Instruction
) -> Uniform:
    assert isinstance(reduce.op, ops.Reduce)
    count, reducer = len(reduce.operands) // 2, computations[reduce.op.to_apply]
    if not isinstance(reducer.root.op, ops.Tuple):
        return Uniform()
    arrays = computation.operands(reduce)[:count]
    repeated = frozenset(
        n for n, x in enumerate(arrays) if isinstance(x.op, ops.Broadcast) and not x.op.dimensions
    )
    if not repeated:
        return Uniform()
    results = repeated
    while True:
        found: set[int] = set()
        for each in reducer:
            if (
                each.op.number % count in results
                if isinstance(each.op, ops.Parameter)
                else found >= {*each.operands}
            ):
                found.add(each.id)
        staying = frozenset(n for n in results if reducer.root.operands[n] in found)
        if staying == results:
            return Uniform(repeated, results, frozenset(found))
        results = staying
