"""How a partitioned module's arguments and results are pieces of the arrays that a caller deals in.

The partitioner leaves this in the module's frontend attributes, so it survives printing and saving:

    frontend_attributes={xlab_arguments="[16,8]{devices=[8,1]<=[8]};[8]{replicated}",xlab_results="..."}
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from xlab.errors import InvalidInputError
from xlab.hlo.frontend_attributes import frontend_value, with_frontend
from xlab.hlo.module import Attributes, Instruction, Module
from xlab.hlo.shapes import AnyShape, Shape, TupleShape
from xlab.hlo.sharding.annotations import stated_count
from xlab.hlo.sharding.mesh import Sharding
from xlab.hlo.sharding.text import Annotation, read_shardings, write_shardings

_NAMES = "xlab_arguments", "xlab_results"


@dataclass(frozen=True)
class Whole:
    sizes: tuple[int, ...]
    sharding: Sharding


@dataclass(frozen=True)
class Partitioning:
    """There is a `Whole` for each array in the arguments that a caller passes, and in the result."""

    devices: int
    arguments: tuple[Whole, ...]
    results: tuple[Whole, ...]

    def split(self, arrays: Sequence[np.ndarray], device: int) -> list[np.ndarray]:
        return [each.sharding.piece(x, device) for each, x in zip(self.arguments, arrays, strict=True)]

    def join(self, by_device: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
        pieces = zip(*by_device, strict=True)
        return [each.sharding.whole(x, each.sizes) for each, x in zip(self.results, pieces, strict=True)]

    def written_into(self, attributes: Attributes) -> Attributes:
        def write(wholes: Sequence[Whole]) -> str:
            shardings = (write_shardings([Annotation(each.sharding)], self.devices) for each in wholes)
            return ";".join(f"{list(x.sizes)}{text}" for x, text in zip(wholes, shardings, strict=True))

        for name, wholes in zip(_NAMES, (self.arguments, self.results), strict=True):
            attributes = with_frontend(attributes, name, write(wholes))
        return attributes


def partitioning_of(module: Module) -> Partitioning | None:
    """None unless xlab partitioned this module."""
    if not any(texts := [frontend_value(module.attributes, name) for name in _NAMES]):
        return None
    arguments, results = (tuple(map(_read, filter(None, text.split(";")))) for text in texts)
    taken = [leaf for each in module.passed_parameters for leaf in each.shape.leaves]
    for wholes, shapes in ((arguments, taken), (results, module.entry.root.shape.leaves)):
        if [each.sharding.piece_sizes(each.sizes) for each in wholes] != [x.sizes for x in shapes][
            : len(wholes)
        ]:
            raise InvalidInputError(f"the shapes of {module.name} are not those that it was partitioned into")
    # Text does not say which parameters were bound, so there they are passed. All of them are replicated.
    arguments += tuple(Whole(x.sizes, Sharding.replicated(x.rank)) for x in taken[len(arguments) :])
    return Partitioning(stated_count(module, "num_partitions"), arguments, results)


def whole_parameters(module: Module) -> tuple[Instruction, ...]:
    """The parameters that a caller passes, with the shapes that the caller gives them."""
    if (partitioning := partitioning_of(module)) is None:
        return module.passed_parameters
    sizes = (each.sizes for each in partitioning.arguments)
    return tuple(replace(each, shape=resized(each.shape, sizes)) for each in module.passed_parameters)


def resized(shape: AnyShape, sizes: Iterator[tuple[int, ...]]) -> AnyShape:
    """`shape` with the next of `sizes` for each of its arrays."""
    if isinstance(shape, Shape):
        return shape.with_sizes(next(sizes))
    return TupleShape(tuple(resized(each, sizes) for each in shape.items))


def _read(text: str) -> Whole:
    listed, _, sharding = text.partition("]")
    sizes = tuple(map(int, re.findall(r"\d+", listed)))
    return Whole(sizes, read_shardings(sharding, (len(sizes),))[0].sharding)
