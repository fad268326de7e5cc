"""The column emitter: a thread folds some of the rows of its columns, then the block folds its threads.

    x, y = the thread's place in a block that is `width` by `height`
    for row in y, y + height, ...:
        total = combine(total, operand[row, x])
    while more than one row of threads is left:
        the upper half puts its totals in shared memory; barrier; the lower half combines them with its own
    if y == 0: write the outputs that use the total

If several blocks share the columns, each leaves its result in scratch, and a finishing launch of the same
shape folds those and computes the epilogue.
"""

from collections.abc import Callable, Sequence

from xlab.analysis.affine import Expr, variable
from xlab.cost.accesses import Placed
from xlab.cost.hardware import WARP
from xlab.emitters.column.plan import ColumnPlan, Columns, Finish
from xlab.gpu.builder import Scalar, both, counter_type
from xlab.gpu.elemental import Accumulator, Elements, Value
from xlab.gpu.folding import Fold, load_all, partial_results, store_all
from xlab.gpu.launches import Open, Place, place

#: A block with more rows of threads than a warp has lanes folds this many rows at each barrier, and not two.
TALL_FAN_IN = 8


def emit_column(open: Open, plan: ColumnPlan) -> None:
    domain, shape = plan.domain, plan.arrangement
    with open(shape.launch) as code:
        code.stream(domain.streamed)
        folds = [Fold(code, each) for each in domain.column_heroes]

        def read(at: Place) -> list[Value]:
            code.write([(each.id, at.locate(each.index), at.valid) for each in domain.full_outputs])
            return [fold.operands(at) for fold in folds]

        columns, part, leads, totals = _fold_columns(code, shape, folds, domain.row, domain.column, read)
        with code.when(both(leads, columns.valid)):
            column = columns.values[domain.column]
            if plan.finish:
                start = code.bind("part", part, shape.parts) * shape.columns + column
                partials = partial_results(code, folds, shape.parts * shape.columns)
                for buffers, total in zip(partials, totals, strict=True):
                    for buffer, lanes in zip(buffers, total, strict=True):
                        code.store(buffer, start, lanes)
            else:
                _epilogue(code, folds, totals, domain.final_outputs, Place({domain.result: column}))
    if plan.finish:
        emit_finish(open, plan.finish, domain.column_heroes, domain.final_outputs, domain.result)


def emit_finish(
    open: Open, plan: Finish, heroes: Sequence[Placed], outputs: Sequence[Placed], result: Expr
) -> None:
    """Fold the heroes' partial results, and write `outputs`, which the variable `result` indexes."""
    shape = plan.arrangement
    with open(shape.launch) as code:
        folds = [Fold(code, each) for each in heroes]
        partials = partial_results(code, folds, shape.rows * shape.columns)
        part = variable("part", shape.rows)

        def read(at: Place) -> list[Value]:
            address = at.values[part] * shape.columns + at.values[result]
            return [[code.load(buffer, address) for buffer in buffers] for buffers in partials]

        columns, _, leads, totals = _fold_columns(code, shape, folds, part, result, read)
        with code.when(both(leads, columns.valid)):
            _epilogue(code, folds, totals, outputs, Place(columns.values))


def _fold_columns(
    code: Elements,
    shape: Columns,
    folds: list[Fold],
    row: Expr,
    column: Expr,
    read: Callable[[Place], list[Value]],
) -> tuple[Place, Scalar, Scalar, list[Value]]:
    """A thread's columns, its block's part, whether it holds the block's results, and those results."""
    thread = code.thread
    x, y = thread.thread_id % shape.width, thread.thread_id // shape.width
    tile, part = thread.block_id % shape.tiles, thread.block_id // shape.tiles
    wide = counter_type(max(shape.rows, shape.columns))
    number = tile.resize(wide) * shape.width + x.resize(wide)
    columns = place(code, column, number, shape.vector, reach=shape.tiles * shape.width)
    accumulators = [Accumulator(fold.initial, shape.vector) for fold in folds]

    def accumulate(rows: list[Scalar]) -> None:
        values = [read(place(code, row, each) & columns) for each in rows]  # All loads first.
        for fold, accumulator, *own in zip(folds, accumulators, *values, strict=True):
            for value in fold.across_steps(own):
                accumulator.set(fold.combine(accumulator.get(), value))

    # First whole trips of `unroll` rows, then the rows that every thread has, then one that only some have.
    stride = shape.height * shape.parts
    first = (part * shape.height + y).resize(wide)
    whole = shape.rows // (stride * shape.unroll) * (stride * shape.unroll)
    if whole:
        with code.loop(thread.constant(0, wide), whole, stride * shape.unroll) as start:
            accumulate([start + first + n * stride for n in range(shape.unroll)])
    if certain := (shape.rows - whole) // stride:
        accumulate([first + (whole + n * stride) for n in range(certain)])
    if shape.rows % stride:
        with code.when(first < shape.rows % stride):
            accumulate([first + (whole + certain * stride)])

    boards = [fold.shared(thread.launch.threads * shape.vector) for fold in folds] if shape.height > 1 else []
    mine, upper = thread.thread_id * shape.vector, shape.height
    while upper > 1:  # The upper rows of threads hand their results to the lower ones, and drop out.
        lower = max(upper // (TALL_FAN_IN if shape.height > WARP else 2), 1)
        with thread.when((y >= lower) & (y < upper)):
            for board, accumulator in zip(boards, accumulators, strict=True):
                store_all(code, board, mine, accumulator.get(), shape.vector)
        thread.barrier()
        with thread.when(y < lower):
            for fold, board, accumulator in zip(folds, boards, accumulators, strict=True):
                for above in range(lower, upper, lower):
                    other = load_all(code, board, mine + above * shape.width * shape.vector, shape.vector)
                    accumulator.set(fold.combine(accumulator.get(), other))
        upper = lower
    return columns, part, y.equals(0), [each.get() for each in accumulators]


def _epilogue(
    code: Elements, folds: list[Fold], totals: list[Value], outputs: Sequence[Placed], at: Place
) -> None:
    for fold, total in zip(folds, totals, strict=True):
        code.inject(fold.id, total)
    code.write([(each.id, at.locate(each.index), None) for each in outputs])
