"""Make argmax and argmin give the first NaN, in whatever order a kernel folds the elements.

Their reducer takes two pairs of a value and a position. JAX's breaks a tie by position, but two NaNs are not
equal, so it keeps whichever comes in on the left. That is the first NaN only if elements are folded in order,
which threads and split reductions do not do. So the reducer is told how to break that tie too:

    ROOT r = tuple(value, position)    ->    both = and(is_nan(a), is_nan(b))
                                             ROOT r = tuple(value, select(both, minimum(i, j), position))

Such a reducer is found by trying it on NaNs, so its spelling does not matter.

XLA has no counterpart.
"""

import numpy as np

from xlab.analysis.reducers import positions_kept
from xlab.hlo import ops
from xlab.hlo.builder import Builder
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Computation
from xlab.hlo.values import Function, Value, call, tuple_of
from xlab.passes.call_graph import all_instructions
from xlab.passes.context import Context


def break_nan_ties(editor: Editor, context: Context) -> None:
    for each in all_instructions(editor):
        if not isinstance(each.op, ops.Reduce | ops.ReduceWindow) or len(each.operands) != 4:
            continue
        reducer, types = editor.computation(each.op.to_apply), [x.element_type for x in each.shape.leaves]
        for value, position in ((0, 1), (1, 0)):
            if types[value].is_float and types[position].is_integer and _keeps_left_nan(reducer, value):
                name = Builder(editor, each).define(_with_tie_broken(reducer, value))
                reason = Reason("of two NaNs, its reducer kept whichever came in on the left")
                editor.log("first_nan", reason, [each], [editor.update(each, op=each.op.with_calls([name]))])


def _keeps_left_nan(reducer: Computation, value: int) -> bool:
    """Whether a NaN beats a number on either side, and the left one of two NaNs wins whatever its place."""
    nan = np.nan
    trials = [(nan, 1, 1, 2), (1, 2, nan, 1), (nan, 1, nan, 2), (nan, 2, nan, 1)]
    return positions_kept(reducer, value, trials) == [1, 1, 1, 2]


def _with_tie_broken(reducer: Computation, value: int) -> Function:
    position = 1 - value

    def body(*parameters: Value) -> Value:
        (a, b), (i, j) = parameters[value::2], parameters[position::2]
        results = call(reducer, parameters).items()
        both = a.compare("NE", a) & b.compare("NE", b)
        results[position] = both.select(i.apply("minimum", j), results[position])
        return tuple_of(results)

    return Function.of(reducer.name, [each.shape for each in reducer.parameters], body)
