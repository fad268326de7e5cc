"""Halo exchange: a piece of a window op's result reads parts of other pieces, most often those next door.

Every device runs the same program. So from each distance, all fetch the widest halo that any needs, and then
cut out their own stretch of the result at an offset that depends on their position.
"""

import numpy as np

from xlab.hlo import ops
from xlab.hlo.sharding.mesh import MeshAxes, count
from xlab.hlo.sizes import ceil_div
from xlab.hlo.values import Value
from xlab.passes.sharding.device import Cause, Device, resize, take
from xlab.passes.sharding.factors import Reach

#: With halos from more distances than this, one gather is quicker.
_MOST_DISTANCES = 4

#: By how many pieces further on it lies, the range of a piece that is read. At distance 0 is a device's own.
Halos = dict[int, tuple[int, int]]


def halos_for(size: int, result_size: int, parts: int, reach: Reach) -> Halos | None:
    """None if gathering the whole dimension would be better."""
    held, made, number = ceil_div(size, parts), ceil_div(result_size, parts), np.arange(parts)
    last = np.minimum((number + 1) * made, result_size) - 1
    starts = np.maximum(number * made * reach.stride + reach.offset, 0)
    ends = np.minimum(last * reach.stride + reach.offset + reach.span, size)
    reads = (starts < ends) & (last >= number * made)
    starts, ends = ((each - number * held)[reads] for each in (starts, ends))
    if not reads.any():
        return {0: (0, held)}
    distances = range(int(starts.min()) // held, (int(ends.max()) - 1) // held + 1)
    if len(distances) - (0 in distances) > _MOST_DISTANCES:
        return None
    halos = {}
    for distance in distances:
        low, high = (np.clip(each - distance * held, 0, held) for each in (starts, ends))
        if (low < high).any():
            halos[distance] = (
                (int(low[low < high].min()), int(high[low < high].max())) if distance else (0, held)
            )
    fetched = sum(high - low for distance, (low, high) in halos.items() if distance)
    return halos if fetched < size - held or halos.keys() <= {-1, 0, 1} else None


def stretch(
    device: Device, x: Value, axis: int, axes: MeshAxes, sizes: tuple[int, int], reach: Reach, cause: Cause
) -> tuple[Value, Value]:
    """All that this device's piece of the result reads along `axis`, and which of that is in the operand.

    `sizes` are the whole operand's and the whole result's. `x` is either split along `axes`, or whole.
    """
    (size, result_size), parts = sizes, count(axes)
    made, held, begin = ceil_div(result_size, parts), 0 if x.sizes[axis] == size else x.sizes[axis], 0
    if held:
        halos = halos_for(size, result_size, parts, reach)
        assert halos
        x, begin = _with_halos(device, x, axis, axes, halos, cause)
    step, width = made * reach.stride, (made - 1) * reach.stride + reach.span
    first, drift = reach.offset - begin, step - held
    starts = first, first + drift * (parts - 1)
    low = max(-min(starts), 0)
    x = resize(x, axis, low, low + max(max(starts) + width, x.sizes[axis]))
    if drift:
        x = take(x, axis, device.position(axes) * drift + (first + low), width)
    else:
        x = x.along(axis, first + low, first + low + width)
    indices = device.indices(x.sizes, axis, axes, step) + reach.offset
    return x, indices.compare("GE", 0) & indices.compare("LT", size)


def _with_halos(
    device: Device, x: Value, axis: int, axes: MeshAxes, halos: Halos, cause: Cause
) -> tuple[Value, int]:
    """The halos in their places, and where the first begins, counting from the start of `x`."""
    held, parts, row = x.sizes[axis], count(axes), []
    begin = end = min(halos) * held + halos[min(halos)][0]
    for distance, (low, high) in halos.items():
        pairs = [(n + distance, n) for n in range(parts) if 0 <= n + distance < parts]
        halo = device.permute_along(x.along(axis, low, high), axes, pairs, cause) if distance else x
        gap = distance * held + low - end
        row.append(resize(halo, axis, gap, gap + high - low))
        end = distance * held + high
    return Value(ops.Concatenate(axis), *row) if len(row) > 1 else row[0], begin
