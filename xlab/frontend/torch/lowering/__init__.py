"""ATen's ops as HLO: one table, with a file for each family.

A lowering takes a `Call`, then the op's arguments as its schema lists them, with a `Value` for each tensor.
Its results are converted to the types that PyTorch infers, so it may compute in a wider one. A key is an op's
name, or its name and overload where overloads differ.

The table is small because three kinds of op need no row. A view is only strides (`strides.py`), an in-place
op is its functional twin and a write, and most others are decomposed (`recorder.py`).
"""

from xlab.frontend.torch.lowering import (
    attention,
    embeddings,
    fourier,
    indexing,
    linear_algebra,
    movement,
    pointwise,
    pooling,
    products,
    random,
    reductions,
    special,
)
from xlab.frontend.torch.lowering.call import Lowering

LOWERINGS: dict[str, Lowering] = {
    name: lowering
    for family in (
        attention,
        embeddings,
        fourier,
        indexing,
        linear_algebra,
        movement,
        pointwise,
        pooling,
        products,
        random,
        reductions,
        special,
    )
    for name, lowering in family.LOWERINGS.items()
}
