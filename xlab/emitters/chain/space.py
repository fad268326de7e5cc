"""Lay a chain of products over a kernel's axes.

A block owns some *rows*, m. Every value that it computes is a tile of those rows by one more axis, or has one
element for each row. An axis is either short enough to be *held* whole in registers, or it is n, along which
the block loops. A product turns a tile over one axis into a tile over another, and a reduce folds the axis
away. Those two are the kernel's heroes. Whatever lies between them is left to the elemental emitter.

    [m, u] × [n, u] -> [m, n]     reduce [m, n] -> [m]     [m, n] × [n, u] -> [m, u]

The first product's result gets the axes, and indexing maps carry them to every other instruction.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from xlab.analysis.affine import Expr, Variable, as_expr, delinearize, linearize, variable
from xlab.analysis.indexing_map import IndexingMap, indexing_map
from xlab.analysis.products import allows_tf32, digits, extent, product_of
from xlab.cost.accesses import Placed
from xlab.cost.graph import Node, Region
from xlab.cost.refusals import Refused
from xlab.hlo import ops
from xlab.hlo.editor import Reason
from xlab.hlo.types import BF16, F16, F32
from xlab.record.decisions import Refusal

#: The longest axis that a tile in registers can have whole, and the longest sum that can start a chain.
MAX_HELD, MAX_DEPTH = 256, 512
#: With this many rows along one axis, a block takes its rows from that axis alone.
_ENOUGH_ROWS = 64
FOLDS = ("add", "maximum", "minimum")


@dataclass(frozen=True, slots=True)
class Hero:
    """It folds `term` by `opcode` along the axis `along`, and has a result at `index`.

    A product first multiplies the term by `other`, an input, which brings the result's axis `columns`.
    """

    id: int
    index: IndexingMap
    term: Placed
    opcode: str
    along: str
    other: Placed | None = None
    columns: str | None = None


def refuse(node: Node, why: str, rule: str = "not_a_chain") -> Refused:
    reason = Reason("'{name}' {why}", name=node.name, why=why)
    return Refused(Refusal(rule, reason, node.id))


def operands_at(node: Node, index: IndexingMap) -> tuple[Placed, ...]:
    """What a node reads for its element at `index`."""
    return tuple(Placed(id, index.then(step) if step else index) for id, step in node.edges)


def moved_forward(node: Node, index: IndexingMap, sizes: tuple[int, ...]) -> IndexingMap | None:
    """Where in `node` the element at `index` of an operand of these sizes lands, if in just one place."""
    if node.op.is_elementwise and sizes == node.sizes:
        return index
    if isinstance(node.op, ops.Reshape | ops.Bitcast):
        return indexing_map((), delinearize(linearize(index.results, sizes), node.sizes))
    if isinstance(node.op, ops.Transpose):
        return indexing_map((), (index.results[axis] for axis in node.op.dimensions))
    return None


def folded_axes(node: Node, operand: int) -> Sequence[int]:
    """The axes of an operand, given by its number, that a reduce or a dot folds away."""
    if isinstance(node.op, ops.Dot):
        return (node.op.lhs_contracting, node.op.rhs_contracting)[operand]
    return node.op.dimensions if isinstance(node.op, ops.Reduce) and operand == 0 else ()


def through_product(
    dot: Node, number: int, index: IndexingMap, new_axis: Callable[[int], Expr]
) -> tuple[IndexingMap, IndexingMap]:
    """From one operand's index, the result's and the other operand's, whose free axes count as one."""
    assert isinstance(dot.op, ops.Dot)
    batches, other = (dot.op.lhs_batch, dot.op.rhs_batch), dot.graph[dot.operands[1 - number]]
    ours, theirs = ((*batches[each], *folded_axes(dot, each)) for each in (number, 1 - number))
    shared = {axis: index.results[paired] for axis, paired in zip(theirs, ours, strict=True)}
    sizes = tuple(size for axis, size in enumerate(other.sizes) if axis not in shared)
    columns = delinearize(new_axis(math.prod(sizes)), sizes)
    rows, rest = [x for axis, x in enumerate(index.results) if axis not in ours], iter(columns)
    free = (*rows, *columns) if number == 0 else (*columns, *rows)
    result = indexing_map((), (*(index.results[axis] for axis in batches[number]), *free))
    other_index = (shared[axis] if axis in shared else next(rest) for axis in range(len(other.sizes)))
    return result, indexing_map((), other_index)


def fold_opcode(node: Node) -> str | None:
    """Which of `FOLDS` a reduce is, if it does just that to one array of floats."""
    if not isinstance(node.op, ops.Reduce) or len(node.leaves) > 1:
        return None
    reducer = node.graph.computations[node.op.to_apply]
    is_plain = len(reducer) == 3 and len(set(reducer.root.operands)) == 2 and reducer.root.opcode in FOLDS
    return reducer.root.opcode if is_plain and node.leaves[0].element_type in (BF16, F16, F32) else None


def is_on_tensor_cores(node: Node) -> bool:
    if not isinstance(node.op, ops.Dot) or node.refusal or node.graph.target.compute_capability < 80:
        return False
    type, *others = {node.graph[id].leaves[0].element_type for id in node.operands}
    fits = type in (BF16, F16) or (type is F32 and allows_tf32(node.op))
    return fits and not others and node.leaves[0].element_type in (BF16, F16, F32) and node.elements > 0


def widens(node: Node) -> bool:
    """From bf16, which has the range of f32, so that two of them can stand for one."""
    types = (node.graph[id].leaves[0].element_type for id in (*node.operands, node.id))
    return node.instruction.opcode == "convert" and tuple(types) == (BF16, F32)


class Space:
    """`sizes` has the length of m, of n if the kernel `loops`, and of each held axis.

    Each block also has one value of every `batch` variable. It loops over the `outer` ones as over n.
    """

    def __init__(self, region: Region, loops: bool) -> None:
        self.region, self.graph, self.loops = region, region.graph, loops
        self.sizes: dict[str, int] = {}
        self.batch: list[Variable] = []
        self.outer: list[Variable] = []
        self.heroes: dict[int, Hero] = {}
        #: The members that depend on a product.
        self.chained: set[int] = set()
        for node in region.members:
            if isinstance(node.op, ops.Dot) or not self.chained.isdisjoint(node.operands):
                self.chained.add(node.id)
        self._index: dict[int, IndexingMap] = {}
        #: Pricing asks for these again for every schedule.
        self._operands: dict[Placed, tuple[Placed, ...]] = {}
        self._behind: dict[tuple[Placed, frozenset[int]], tuple[Hero, ...]] = {}
        self._start(next(node for node in region.members if node.id in self.chained))
        while self._spread():
            pass
        for node in region.members:
            is_fold = isinstance(node.op, ops.Reduce | ops.Dot | ops.Convolution | ops.ReduceWindow)
            if is_fold and node.id not in self.heroes:
                raise refuse(node, "does not lie along the rows of the kernel's first product")
        self.heroes = {node.id: self.heroes[node.id] for node in region.members if node.id in self.heroes}
        self.outputs = [self._output(node) for node in dict.fromkeys(region.outputs)]
        for each in (*self.outputs, *(hero.term for hero in self.heroes.values())):
            self.heroes_behind(each)  # It refuses a hero that is read in another arrangement.

    def variable(self, axis: str) -> Variable:
        return Variable(axis, 0, self.sizes[axis] - 1)

    def axes_of(self, index: IndexingMap) -> tuple[str, ...]:
        """m first."""
        return tuple(axis for axis in self.sizes if self.variable(axis) in index.variables)

    def is_input(self, term: Placed) -> bool:
        return term.id not in self.chained

    def operands(self, at: Placed) -> tuple[Placed, ...]:
        if (found := self._operands.get(at)) is None:
            found = self._operands[at] = operands_at(self.graph[at.id], at.index)
        return found

    def cone(self, at: Placed, stops: Collection[int] = ()) -> Iterator[Placed]:
        """What a value is computed from, each once, as far back as heroes, inputs and `stops`."""
        seen, pending = {at}, [at]
        while pending:
            yield (each := pending.pop())
            if each.id in self.region.ids and each.id not in self.heroes and each.id not in stops:
                new = [x for x in dict.fromkeys(self.operands(each)) if x not in seen]
                pending += new
                seen.update(new)

    def heroes_behind(self, at: Placed, stops: Collection[int] = ()) -> tuple[Hero, ...]:
        if (known := self._behind.get(key := (at, frozenset(stops)))) is not None:
            return known
        found = [each for each in self.cone(at, stops) if each.id in self.heroes and each.id not in stops]
        for each in found:
            if each.index is not self.heroes[each.id].index:
                why = "is needed in another arrangement than the one it is made in"
                raise refuse(self.graph[each.id], why)
        self._behind[key] = tuple(x for x in self.heroes.values() if any(each.id == x.id for each in found))
        return self._behind[key]

    def behind_moves(self, at: Placed) -> Placed:
        while self.region.only_moves(at.id):
            at = self.operands(at)[0]
        return at

    def source(self, operand: Placed) -> Placed:
        """What is fetched for a product's operand. One that is only widened is multiplied as it is stored."""
        at = self.behind_moves(operand)
        is_widened = at.id in self.region.ids and widens(self.graph[at.id])
        return self.behind_moves(self.operands(at)[0]) if is_widened else at

    def _start(self, first: Node) -> None:
        if not is_on_tensor_cores(first) or self.region.target.compute_capability < 80:
            raise refuse(first, "is no product that this card's tensor cores can start a chain with")
        assert isinstance(first.op, ops.Dot)
        product = product_of(first.op, *(self.graph[id].leaves[0] for id in first.operands))
        folded = self._first_fold(first, product.result)
        longest = max(folded, key=lambda each: each.extent)
        sides = [side for side in product.free if longest not in side]
        if len(sides) != 1 or not sides[0] or not set(folded).isdisjoint(sides[0]):
            raise refuse(first, "is not folded along just one of its two sides")
        rows, widest = sides[0], max(sides[0], key=lambda each: each.extent)
        rows = (widest,) if self.loops and widest.extent >= _ENOUGH_ROWS else rows
        self.sizes["m"] = extent(rows)
        values = dict(digits(variable("m", extent(rows)), rows))
        if self.loops:
            self.sizes["n"] = longest.extent
            values[longest] = as_expr(self.variable("n"))
        else:
            values |= digits(self._held(first, extent(folded), ()), folded)
        for each in (x for x in (*product.batch, *product.free[0], *product.free[1]) if x not in values):
            kind, name = (self.outer, "outer") if each in folded else (self.batch, "batch")
            kind.append(Variable(f"{name}{len(kind) or ''}", 0, each.high))
            values[each] = as_expr(kind[-1])
        self._place(first, product.result.substitute(values))

    def _first_fold(self, first: Node, index: IndexingMap) -> tuple[Variable, ...]:
        """The variables of `index` that the first hero to read the product folds away."""
        found = {first.id: index}
        for node in self.region.members:
            for number, id in ((n, id) for n, id in enumerate(node.operands) if id in found):
                folded = [x for axis in folded_axes(node, number) for x in found[id].results[axis].variables]
                if folded:
                    return tuple(dict.fromkeys(sorted(folded, key=lambda each: each.name)))
                if moved := moved_forward(node, found[id], self.graph[id].sizes):
                    found[node.id] = moved
        raise refuse(first, "is read by no reduce and no other product")

    def _held(self, node: Node, size: int, taken: Collection[str], limit: int = MAX_HELD) -> Expr:
        """An axis of this size. An existing one serves, so that products can share an operand's tile."""
        if not 1 < size <= limit:
            why = f"has an axis of {size:,} elements, and a block can hold 2 to {limit}"
            raise refuse(node, why, "too_wide")
        names = (x for x in "uvwxyzabcdefgh" if x not in taken and self.sizes.get(x, size) == size)
        if not (name := next(names, None)):
            raise refuse(node, "is one layer too many for a kernel", "too_wide")
        self.sizes[name] = size
        return variable(name, size)

    def _spread(self) -> bool:
        """Carry indices forward as far as they go, and then back. Says whether any is new."""
        count, members = len(self._index), [node for node in self.region.members if node.id in self.chained]
        for node in (each for each in members if each.id not in self._index):
            for number, id in enumerate(node.operands):
                if id in self._index and node.id not in self._index:
                    self._forward(node, number, self._index[id])
        for node in reversed(members):
            if node.id not in self._index or node.id in self.heroes:
                continue
            for each in self.operands(Placed(node.id, self._index[node.id])):
                operand = self.graph[each.id]
                reads_chain = not self.chained.isdisjoint(operand.operands)
                is_fold = reads_chain and isinstance(operand.op, ops.Reduce | ops.Dot)
                if each.id in self.chained and each.id not in self._index and not is_fold:
                    self._place(operand, each.index)
        return len(self._index) > count

    def _place(self, node: Node, index: IndexingMap) -> None:
        """A product of two inputs that is placed like this starts a chain."""
        self._index[node.id] = index
        if not isinstance(node.op, ops.Dot):
            return
        axes = self.axes_of(index)
        summed = product_of(node.op, *(self.graph[id].leaves[0] for id in node.operands)).summed
        depth = self._held(node, extent(summed), axes, MAX_DEPTH)
        along = digits(depth, summed)
        operands = [Placed(x.id, x.index.substitute(along)) for x in self.operands(Placed(node.id, index))]
        term, other = sorted(operands, key=lambda each: "m" not in self.axes_of(each.index))
        self._add_product(node, term, other, str(depth))

    def _forward(self, node: Node, number: int, index: IndexingMap) -> None:
        term = Placed(node.operands[number], index)
        if not isinstance(node.op, ops.Reduce | ops.Dot):
            if moved := moved_forward(node, index, self.graph[term.id].sizes):
                self._index[node.id] = moved
            return
        folded = folded_axes(node, number)
        kept = [each for axis, each in enumerate(index.results) if axis not in folded]
        along = self._axis_folded(node, term, folded)
        if isinstance(node.op, ops.Reduce):
            if not (opcode := fold_opcode(node)):
                raise refuse(node, "is no plain sum, maximum or minimum of floats")
            self._index[node.id] = indexing_map((), kept)
            self.heroes[node.id] = Hero(node.id, self._index[node.id], term, opcode, along)
            return
        new_axis = partial(self._held, node, taken=[along])
        self._index[node.id], other = through_product(node, number, index, new_axis)
        self._add_product(node, term, Placed(node.operands[1 - number], other), along)

    def _axis_folded(self, node: Node, term: Placed, folded: Sequence[int]) -> str:
        index, sizes = term.index, self.graph[term.id].sizes
        inner = indexing_map((), (index.results[axis] for axis in folded))
        kept = indexing_map((), (x for axis, x in enumerate(index.results) if axis not in folded))
        axes = self.axes_of(inner)
        whole = {*map(self.variable, axes), *(self.outer if axes == ("n",) else ())}
        is_whole = inner.variables == whole and math.prod(sizes[x] for x in folded) == extent(tuple(whole))
        if len(axes) != 1 or not is_whole or self.axes_of(kept) != ("m",) or inner.variables & kept.variables:
            raise refuse(node, "folds another axis than the one that runs along the kernel's rows")
        return axes[0]

    def _add_product(self, node: Node, term: Placed, other: Placed, along: str) -> None:
        index, theirs = self._index[node.id], self.axes_of(other.index)
        if not is_on_tensor_cores(node):
            raise refuse(node, "is no product for the tensor cores")
        if other.id in self.chained or "m" in theirs or len(theirs) != 2 or len(self.axes_of(index)) != 2:
            raise refuse(node, "needs both its operands from the kernel's own rows")
        for each in (other, term) if self.is_input(term) else (other,):
            if (source := self.source(each)).id in self.region.ids or source.index.constraints:
                raise refuse(self.graph[each.id], "would have to be computed on its way to shared memory")
        types = {self.graph[self.source(each).id].leaves[0].element_type for each in (term, other)}
        if self.is_input(term) and len(types) > 1:
            raise refuse(node, "has operands of two types in memory")
        self.heroes[node.id] = Hero(node.id, index, term, "add", along, other, self.axes_of(index)[1])

    def _output(self, node: Node) -> Placed:
        index = self._index.get(node.id)
        axes = self.axes_of(index) if index else ()
        if not index or axes[:1] != ("m",) or len(axes) > 2 or "n" in axes:
            why = "must go to memory, and the kernel writes only what it has at the end of its loops"
            raise refuse(node, why)
        if node.elements != math.prod(each.extent for each in index.variables):
            raise refuse(node, "repeats the kernel's results")
        return Placed(node.id, index)
