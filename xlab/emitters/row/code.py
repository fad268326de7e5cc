"""The row emitter: a group of threads takes each row.

    for each walk:
        for each of my vectors of the row:
            compute this walk's outputs, and accumulate its reductions' operands
        fold each reduction across the group, so that later walks can use it
    the group's first thread writes the per-row outputs

A scan along the row comes first in its walk. A reduction down the columns accumulates in the same walks,
while the block loops over many rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

from xlab.analysis.affine import Expr
from xlab.emitters.column.code import emit_finish
from xlab.emitters.row.plan import RowPlan
from xlab.gpu.addressing import lane
from xlab.gpu.builder import Scalar, both, counter_type
from xlab.gpu.elemental import Accumulator, Elements
from xlab.gpu.folding import Fold, across_groups, partial_results, store_all
from xlab.gpu.launches import Open, Place, place
from xlab.gpu.scanning import Scan
from xlab.hlo.sizes import ceil_div


def emit_row(open: Open, plan: RowPlan) -> None:
    domain = plan.domain
    with open(plan.launches[0]) as code:
        code.stream(domain.streamed)
        _RowKernel(code, plan).emit()
    if plan.finish and domain.column_heroes:
        emit_finish(open, plan.finish, domain.column_heroes, domain.final_outputs, domain.result)
    elif plan.finish:
        emit_finish(open, plan.finish, domain.row_heroes, domain.row_outputs, domain.row)


@dataclass(frozen=True)
class _Step:
    """One vector of a row. In a loop, `slot` is where it waits in shared memory."""

    at: Place
    slot: Scalar | None = None


class _RowKernel:
    def __init__(self, code: Elements, plan: RowPlan) -> None:
        self.code, self.thread, self.plan = code, code.thread, plan
        self.domain, self.groups = domain, groups = plan.domain, plan.groups
        self.wide = counter_type(max(domain.rows, domain.columns))
        self.member = (self.thread.thread_id % groups.threads).resize(self.wide)
        self.group = (self.thread.thread_id // groups.threads).resize(self.wide)
        self.part = (self.thread.block_id % groups.parts).resize(self.wide)
        # A thread takes vectors `first`, `first + stride`, and so on.
        self.first, self.stride = self.part * groups.threads + self.member, groups.threads * groups.parts
        # The whole vectors in a row. A ragged one has more or fewer, by where it starts.
        self.most = domain.columns // groups.vector
        self.least = (domain.columns - (groups.vector - 1) * groups.ragged) // groups.vector
        self.row_folds = [Fold(code, each) for each in domain.row_heroes]
        self.column_folds = [Fold(code, each) for each in domain.column_heroes]
        self.scans = [Scan(code, each, groups.threads) for each in domain.scans]
        self.stages = [
            (each, self.thread.shared("the row", code.inputs[each.id].type, domain.columns))
            for each in plan.staged
        ]

    def emit(self) -> None:
        code, thread, domain, groups = self.code, self.thread, self.domain, self.groups
        tiles = ceil_div(domain.rows, groups.per_block)
        if not self.column_folds:
            self._row((thread.block_id // groups.parts).resize(self.wide), tiles, [])
            return
        # The block stays for many rows, and a thread keeps a running sum for each of its columns.
        steps = range(ceil_div(self.most, self.stride))
        sums = [[Accumulator(fold.initial, groups.vector) for fold in self.column_folds] for _ in steps]
        with code.loop(thread.block_id.resize(self.wide), tiles, thread.launch.blocks) as tile:
            self._row(tile, tiles, sums)
            if len({fold.walk for fold in self.row_folds}) == 1 and thread.launch.shared_bytes:
                thread.barrier()  # With two folds, each one's barrier keeps the other's results safe.
        parts = thread.launch.blocks * groups.per_block
        start = (thread.block_id.resize(self.wide) * groups.per_block + self.group) * domain.columns
        partials = partial_results(code, self.column_folds, parts * domain.columns)
        for step in steps:
            number = self.first + step * self.stride
            with thread.when(number < self.most):
                for buffers, sum in zip(partials, sums[step], strict=True):
                    store_all(code, buffers, start + number * groups.vector, sum.get())

    def _row(self, tile: Scalar, tiles: int, sums: list[list[Accumulator]]) -> None:
        """This group's row in one `tile` of as many rows as a block takes. `sums` are the column folds'."""
        code, domain, groups = self.code, self.domain, self.groups
        row = place(code, domain.row, tile * groups.per_block + self.group, reach=tiles * groups.per_block)
        steps = _Steps(self, row)
        self._prefetch(tile + self.thread.launch.blocks, steps.written_out)
        for walk in range(domain.walks):
            folds = [fold for fold in self.row_folds if fold.walk == walk]
            outputs = [each for each in domain.full_outputs if each.walk == walk]
            accumulators = [Accumulator(fold.initial) for fold in folds]
            for batch in steps.batches():
                self._stage(batch, walk)
                self._scan(row, batch, walk)
                places = [step.at for step in batch]
                in_trees = [bool(x.uniform.operands) and not any(at.valid for at in places) for x in folds]
                for fold, total in compress(zip(folds, accumulators, strict=True), in_trees):
                    for value in fold.across_steps([fold.across_lanes(fold.operands(at)) for at in places]):
                        total.set(fold.combine(total.get(), value))
                for number, at in enumerate(places):
                    for fold, total, is_done in zip(folds, accumulators, in_trees, strict=True):
                        if not is_done:
                            value = fold.across_lanes(fold.operands(at))
                            total.set(fold.combine(total.get(), value, at.valid))
                    for fold, sum in zip(self.column_folds, sums[number] if sums else (), strict=True):
                        if fold.walk == walk:
                            sum.set(fold.combine(sum.get(), fold.operands(at), row.valid))
                code.write([(x.id, at.locate(x.index), at.valid) for at in places for x in outputs])
            totals = across_groups(folds, [each.get() for each in accumulators], groups.threads)
            for fold, value in zip(folds, totals, strict=True):
                code.inject(fold.id, value)

        with code.when(both(self.member.equals(0), row.valid)):
            if groups.parts == 1:
                code.write([(each.id, row.locate(each.index), None) for each in domain.row_outputs])
                return
            partials = partial_results(code, folds, groups.parts * domain.rows)
            for buffers, value in zip(partials, totals, strict=True):
                store_all(code, buffers, self.part * domain.rows + tile, value)

    def _scan(self, row: Place, steps: list[_Step], walk: int) -> None:
        for scan in (each for each in self.scans if each.walk == walk):
            values = scan.results([scan.operands(step.at) for step in steps], Accumulator(scan.initial(row)))
            for step, value in zip(steps, values, strict=True):
                self.code.inject(scan.id, value, step.at.values[self.domain.column].variables)

    def _prefetch(self, tile: Scalar, steps: list[_Step]) -> None:
        code, domain = self.code, self.domain
        for read in self.plan.prefetched:
            row = place(
                code, domain.row, (tile * self.groups.per_block + self.group).at_most(domain.rows - 1)
            )
            for step in steps:
                address = code.address(read.id, (step.at & row).locate(read.index))
                self.thread.prefetch(code.inputs[read.id], code.evaluate(address)[0])

    def _stage(self, batch: list[_Step], walk: int) -> None:
        """The first walk to read an input leaves it in shared memory, for the same thread to find."""
        code = self.code
        for read, buffer in self.stages:
            staged = [(step.slot, step.at.locate(read.index)) for step in batch if step.slot]
            if walk == read.walk:
                for slot, lanes in [(slot, code.lanes(read.id, index)) for slot, index in staged]:
                    store_all(code, [buffer], slot, [lanes], self.groups.vector)
            elif walk > read.walk:
                for slot, index in staged:
                    varies = lane(self.groups.vector).atom in code.address(read.id, index).variables
                    code.provide(
                        read.id, index, self.thread.load(buffer, slot, self.groups.vector if varies else 1)
                    )


class _Steps:
    """The vectors of one row that a thread takes.

    A ragged row's vectors start `head` elements in, at the first aligned address. Those elements and the
    ones after the last vector are the *edge*, and take one thread each.
    """

    def __init__(self, kernel: _RowKernel, row: Place) -> None:
        self.kernel, self.code, self.row = kernel, kernel.code, row
        domain, vector, first = kernel.domain, kernel.groups.vector, kernel.first
        self.count = first.match(kernel.most)
        self.edge: list[_Step] = []
        if kernel.groups.ragged:
            self.start: Expr = row.values[domain.row] * domain.columns
            self.head = self.code.evaluate((self.start * -1) % vector)[0].resize(first.type)
            self.count = (first.match(domain.columns) - self.head) // vector
            column = (first < self.head).choose(first, first + self.count * vector)
            self.edge = [_Step(row & place(self.code, domain.column, column, reach=domain.columns + 1))]
        # Walks that are written out share their steps, so the next finds in registers what one computed.
        steps = range(0 if kernel.groups.unroll else ceil_div(kernel.most, kernel.stride))
        self.written_out = [
            self._step(first + n * kernel.stride, (n + 1) * kernel.stride > kernel.least) for n in steps
        ]

    def batches(self) -> Iterator[list[_Step]]:
        """Steps whose loads can be in flight together. A batch in a loop is yielded inside it."""
        kernel, code, unroll = self.kernel, self.code, self.kernel.groups.unroll
        if unroll is None:
            yield self.written_out + self.edge
            return
        first, stride = kernel.first, kernel.stride
        certain = kernel.least // stride
        looped = certain // unroll * unroll if certain >= 2 * unroll else 0
        if looped:
            with code.loop(first.match(0), looped * stride, unroll * stride) as start:
                yield [self._step(start + first + n * stride) for n in range(unroll)]
        yield [self._step(first + n * stride) for n in range(looped, certain)] + self.edge
        if certain * stride < kernel.most:
            with code.loop(first + certain * stride, self.count, stride) as number:
                yield [self._step(number)]

    def _step(self, number: Scalar, may_overrun: bool = False) -> _Step:
        domain, groups, valid = self.kernel.domain, self.kernel.groups, None
        if may_overrun:
            number, valid = number.at_most(self.count - 1), number < self.count
        if groups.ragged:
            column = self.code.bind(
                "column", self.head + number * groups.vector, domain.columns - groups.vector + 1
            )
            self.code.assume_aligned(self.start + column)
        else:
            column = self.code.bind("column", number, self.kernel.most) * groups.vector
        at = Place({domain.column: column + lane(groups.vector)}, valid, groups.vector)
        return _Step(self.row & at, number * groups.vector if groups.unroll else None)
