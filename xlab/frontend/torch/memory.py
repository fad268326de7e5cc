"""What each of a trace's tensors holds. HLO has no mutation, so a write gives its storage a new value.

Every view of that storage then reads the new value, which is all that aliasing means.
"""

from dataclasses import dataclass, field

import torch

from xlab.frontend.torch.lowering.call import element_type, reshape, spread
from xlab.frontend.torch.strides import View
from xlab.hlo import ops
from xlab.hlo.types import ElementType, real_type
from xlab.hlo.values import Value


@dataclass
class _Storage:
    #: Kept alive, so that its address is unique.
    owner: torch.UntypedStorage
    value: Value
    writes: int = 0
    known: dict[tuple[View, ElementType], Value] = field(default_factory=dict)


class Memory:
    def __init__(self) -> None:
        self._storages: dict[int, _Storage] = {}

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return _address(tensor) in self._storages

    def read(self, tensor: torch.Tensor) -> Value:
        storage, view, type = self._storages[_address(tensor)], View.of(tensor), element_type(tensor.dtype)
        if (view, type) not in storage.known:
            storage.known[view, type] = view.read(_reinterpreted(storage.value, type))
        value = storage.known[view, type]
        return value.conjugate() if tensor.is_conj() else -value if tensor.is_neg() else value

    def write(self, tensor: torch.Tensor, value: Value) -> None:
        if tensor not in self:
            elements = tensor.untyped_storage().nbytes() // tensor.element_size()
            self._storages[_address(tensor)] = _Storage(
                tensor.untyped_storage(), spread(0, value.type, [elements])
            )
        storage, view = self._storages[_address(tensor)], View.of(tensor)
        value = value.conjugate() if tensor.is_conj() else -value if tensor.is_neg() else value
        storage.value = view.write(_reinterpreted(storage.value, value.type), value)
        storage.known = {(view, value.type): value}
        storage.writes += 1

    def is_written(self, tensor: torch.Tensor) -> bool:
        """Since it got its first value."""
        return self._storages[_address(tensor)].writes > 1


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _reinterpreted(x: Value, type: ElementType) -> Value:
    """The same bytes as elements of another type."""
    if x.type is type:
        return x
    count = x.array.bytes // type.bytes
    if x.type.kind == "complex":
        parts = (x.apply(part).reshape((*x.sizes, 1)) for part in ("real", "imag"))
        return _reinterpreted(Value(ops.Concatenate(x.rank), *parts), type)
    if type.kind == "complex":
        pairs = reshape(_reinterpreted(x, real_type(type)), (count, 2))
        return pairs.along(1, 0, 1).apply("complex", pairs.along(1, 1, 2))
    if type.bytes > x.type.bytes:
        x = reshape(x, (count, type.bytes // x.type.bytes))
    return Value(ops.BitcastConvert(type), x)
