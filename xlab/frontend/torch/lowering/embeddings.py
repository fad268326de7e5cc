"""Looking up rows of a table, one by one or in bags, and the gradients of that."""

from typing import Any

from xlab.analysis.reducers import identity
from xlab.frontend.torch.lowering.call import Call, Lowering, NotLowered, spread, wide, widened
from xlab.frontend.torch.lowering.indexing import read, write
from xlab.frontend.torch.lowering.reductions import fold
from xlab.hlo.types import S32
from xlab.hlo.values import Value, iota

_MEAN, _MAXIMUM = 1, 2


def _embedding_gradient(
    call: Call, grad: Value, index: Value, rows: int, padding: int, by_frequency: bool
) -> Value:
    grad, leading = widened(grad), range(index.rank)
    if by_frequency:
        counts = write(spread(0, grad.type, [rows]), [index], 1, "add")
        grad /= read(counts, [index]).broadcast(grad.sizes, leading)
    if padding >= 0:
        grad = index.compare("EQ", padding).broadcast(grad.sizes, leading).select(grad.filled(0), grad)
    return write(spread(0, grad.type, call.sizes), [index], grad, "add")


def _bags(index: Value, offsets: Value, count: int, padding: int) -> tuple[Value, Value]:
    """Each index's bag, which for padding is out of range, and how many each bag has."""
    pairs = (*index.sizes, *offsets.sizes)
    has_begun = offsets.broadcast(pairs, [1]).compare("LE", iota(offsets.type, pairs, 0))
    bag = fold(has_begun.convert(S32), "add", [1]) - 1
    bag = index.compare("EQ", padding).select(bag.filled(count), bag)
    return bag, write(spread(0, S32, [count]), [bag], 1, "add")


def _weighted(rows: Value, weights: Value | None) -> Value:
    return rows * widened(weights).broadcast(rows.sizes, [0]) if weights else rows


def _embedding_bag(
    call: Call, table: Value, index: Value, offsets: Value, *settings: Any
) -> list[Value | None]:
    """The sum, mean or maximum of each bag's rows. The last result says which row gave each maximum."""
    _, mode, _, weights, _, padding = settings
    rows, (bag, counts) = (
        _weighted(widened(read(table, [index])), weights),
        _bags(index, offsets, call.sizes[0], padding),
    )
    opcode, counts = (
        "maximum" if mode == _MAXIMUM else "add",
        counts.convert(rows.type).broadcast(call.sizes, [0]),
    )
    combined = write(spread(identity(opcode, rows.type), rows.type, call.sizes), [bag], rows, opcode)
    combined = combined / counts if mode == _MEAN else combined
    winners = _winners(rows, combined, index, bag) if mode == _MAXIMUM else None
    return [counts.compare("EQ", 0).select(counts, combined), None, None, winners]


def _winners(rows: Value, maxima: Value, index: Value, bag: Value) -> Value:
    """Of equal rows the first wins. An empty bag has -1."""
    count = index.sizes[0]
    places = rows.compare("EQ", read(maxima, [bag])).select(
        iota(S32, rows.sizes, 0), spread(count, S32, rows.sizes)
    )
    first = write(spread(count, S32, maxima.sizes), [bag], places, "minimum")
    return first.compare("EQ", count).select(spread(-1, index.type, first.sizes), read(index, [first]))


def _bag_gradient(call: Call, grad: Value, index: Value, offsets: Value, *settings: Any) -> Value:
    *_, winners, rows, by_frequency, mode, is_sparse, weights, padding = settings
    if is_sparse or by_frequency:
        raise NotLowered
    if mode == _MAXIMUM:
        return write(spread(0, wide(grad.type), call.sizes), [winners, iota(S32, grad.sizes, 1)], grad, "add")
    grad, (bag, counts) = widened(grad), _bags(index, offsets, grad.sizes[0], padding)
    if mode == _MEAN:
        grad /= counts.convert(grad.type).broadcast(grad.sizes, [0])
    return _embedding_gradient(call, _weighted(read(grad, [bag]), weights), index, rows, padding, False)


def _weights_gradient(
    call: Call, grad: Value, table: Value, index: Value, offsets: Value, *settings: Any
) -> Value:
    bag, _ = _bags(index, offsets, grad.sizes[0], settings[-1])
    products = fold(widened(read(grad, [bag])) * widened(read(table, [index])), "add", [1])
    return bag.compare("LT", grad.sizes[0]).select(products, products.filled(0))


LOWERINGS: dict[str, Lowering] = {
    "_embedding_bag": _embedding_bag,
    "_embedding_bag_backward": _bag_gradient,
    "_embedding_bag_forward_only": _embedding_bag,
    "_embedding_bag_per_sample_weights_backward": _weights_gradient,
    "embedding": lambda call, table, index, *_: read(table, [index]),
    "embedding_dense_backward": _embedding_gradient,
}
