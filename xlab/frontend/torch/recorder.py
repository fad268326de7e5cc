"""Lower each ATen op as PyTorch dispatches it.

The program runs once, on fake tensors, which have sizes and strides but no data. Autograd and autocast sit
above the dispatcher, so what arrives here includes their casts and the backward pass. An op is, in this
order:

    a composite of other ops     run, so that those arrive instead
    in place                     its functional twin, and a write to `Memory`
    a view                       nothing but strides
    in `LOWERINGS`               lowered
    decomposed                   run as that decomposition, which is in `decompositions/` or is PyTorch's
    anything else                a custom call with its name, which can be drawn and costed but not run
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch._higher_order_ops.flex_attention import sdpa_dense, sdpa_dense_backward
from torch._subclasses import fake_tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from xlab.errors import UnsupportedError
from xlab.frontend.torch import control
from xlab.frontend.torch.assembly import assemble, operands_first
from xlab.frontend.torch.decompositions import COMPOSITES, DECOMPOSITIONS
from xlab.frontend.torch.inputs import Inputs
from xlab.frontend.torch.lowering import LOWERINGS
from xlab.frontend.torch.lowering.call import Call, NotLowered, cast, shape_of, spread
from xlab.frontend.torch.memory import Memory
from xlab.frontend.torch.places import Places
from xlab.hlo import ops
from xlab.hlo.interpreter import evaluate
from xlab.hlo.shapes import one_or_tuple
from xlab.hlo.source import Metadata
from xlab.hlo.values import Function, Value
from xlab.runtime.arrays import to_host

aten, _Key = torch.ops.aten, torch._C.DispatchKey
Op = Any

#: Checks of values, which a kernel has no way to report.
_ASSERTIONS = {"_assert_async", "_assert_scalar", "_assert_tensor_metadata", "_linalg_check_errors"}
#: A decomposition may call its own op once for each axis.
_MOST_RECURSIONS = 8
_TWINS = {"normal_": "normal_functional"}
#: These have a default that their twins lack.
_OTHER_DEFAULTS = (aten.bernoulli_.float,)
_DENSE_FORMS = {"flex_attention": sdpa_dense, "flex_attention_backward": sdpa_dense_backward}
_NAMESPACES = ("aten", "transformers", "xlab")


class Recorder(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """`torch.cond` has Dynamo find what its branches read, which is no part of the program."""
        return True

    def __init__(self, places: Places) -> None:
        super().__init__()
        self.places, self.memory = places, Memory()
        self.fake_mode = fake_tensor.FakeTensorMode(allow_non_fake_inputs=True, allow_fallback_kernels=False)
        self.inputs = Inputs(self.fake_mode, self.memory)
        self.sources: dict[Value, Metadata] = {}
        self._decomposing: list[Op] = []
        self._source = Metadata()

    def __torch_dispatch__(self, op: Op, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(op, torch._ops.OpOverload):
            return self._higher_order(op.name(), args, kwargs)
        if op.namespace in ("prim", "profiler"):
            return op(*args, **kwargs)
        if op._opname in _ASSERTIONS:
            return None
        if not self._decomposing:
            self._source = self.places.now(op._opname)
        if op in (aten.lift_fresh.default, aten.lift_fresh_copy.default) and not is_fake(args[0]):
            return self._literal(args[0])
        if op is aten._conj.default and isinstance(args[0], complex):  # The gradient of `x * 1j` has this.
            with self:
                return torch.full((), args[0].conjugate(), dtype=torch.complex128, device="cpu")
        if op in COMPOSITES or (not _lowering(op) and op._can_decompose()):
            with self:
                return COMPOSITES.get(op, op.decompose)(*args, **kwargs)
        fakes, keywords = pytree.tree_map_only(torch.Tensor, self.inputs.stand_in, (args, kwargs))
        if op is aten._local_scalar_dense.default:
            return self._known(fakes[0]).item()
        if op in (aten.index.Tensor, aten.masked_select.default, aten.nonzero.default):
            with suppress(UnsupportedError, NotLowered):  # Then its shape does depend on data.
                return self._by_known_masks(op, *fakes)
        if op._schema.is_mutable and torch.Tag.inplace_view not in op.tags:
            result = self._mutate(op, fakes, keywords)
            if not _returns_written(op):
                return result if op._schema.returns else None
            written = _written(op, args, kwargs)  # The caller's own tensors, not their stand-ins.
            return written[0] if len(written) == 1 else tuple(written)
        return self._apply(op, fakes, keywords)

    def read(self, tensor: torch.Tensor) -> Value:
        """Its value now. Whatever that newly needs is put down to the current op."""
        value = self.memory.read(self.inputs.stand_in(tensor))
        for each in operands_first([value], self.sources):
            self.sources[each] = self._source
        return value

    def _higher_order(self, name: str, args: Any, kwargs: Any) -> Any:
        if name in ("cond", "while_loop"):
            return self._control_flow(getattr(control, name), args)
        with self:
            if name in _DENSE_FORMS:
                return _DENSE_FORMS[name](*args, **kwargs)
            # `torch.compile` wraps a random op that the backward pass repeats. Its state here is one seed.
            if name == "run_and_save_rng_state":
                seed = torch.randint(2**62, (), device="cpu")
                return seed, self._higher_order("run_with_rng_state", (seed, *args), kwargs)
            if name == "run_with_rng_state":
                with self.inputs.seeded(self.read(args[0])):
                    return args[1](*args[2:], **kwargs)
        raise self.refusal(f"PyTorch's higher-order op {name} is not lowered")

    def _control_flow(self, lower: Callable[..., Any], args: Sequence[Any]) -> Any:
        source = self._source = self.places.now(lower.__name__)

        def traced(function: Any, *arguments: Any) -> Any:
            with self:
                result = function(*arguments)
            self._source = source
            return result

        return lower(self, *(partial(traced, each) if callable(each) else each for each in args))

    def _apply(self, op: Op, args: Any, kwargs: Any) -> Any:
        if op._opname in ("resize_", "resize_as_", "set_"):
            raise self.refusal(f"{op} changes which memory a tensor has, which is not lowered")
        result = self._infer(op, args, kwargs)
        results = pytree.tree_leaves(result)
        new = [each for each in results if isinstance(each, torch.Tensor) and each not in self.memory]
        if new:
            try:
                values = self._lower(op, args, kwargs, results)
            except NotLowered:
                if self._decomposing:
                    raise
                values = self._opaque(op, args, kwargs, results)
            for tensor, value in zip(results, values, strict=True):
                if any(tensor is each for each in new):
                    self.memory.write(tensor, _fitted(op, value, tensor))
        for tensor in _tensors(results):
            self.read(tensor)
        return result

    def _infer(self, op: Op, args: Any, kwargs: Any) -> Any:
        try:
            return op(*args, **kwargs)
        except fake_tensor.DynamicOutputShapeException:
            raise self.refusal(
                f"the shape that {op} gives depends on a tensor's values, and xlab needs static shapes. "
                "Keep the full size and mask it, as with torch.where"
            ) from None
        except fake_tensor.DataDependentOutputException:
            raise self.refusal(_NEEDS_VALUE) from None
        except fake_tensor.UnsupportedOperatorException:
            if op in DECOMPOSITIONS:
                return DECOMPOSITIONS[op](*args, **kwargs)
            advice = "" if op.namespace == "aten" else ". See torch.library.register_fake"
            raise self.refusal(
                f"{op} is not lowered, and cannot be drawn, since only its kernel knows its shape{advice}"
            ) from None

    def _lower(self, op: Op, args: Any, kwargs: Any, results: Sequence[Any]) -> Sequence[Value | None]:
        if not any(each.numel() for each in _tensors(results)):
            return [None] * len(results)
        if lowering := _lowering(op):
            args, kwargs = _with_defaults(op, args, kwargs)
            shapes = [None if each is None else shape_of(each) for each in results]
            call = Call(shapes, args, _tensors(results)[0].device.type, self.inputs.draw)
            operands, keywords = pytree.tree_map_only(torch.Tensor, self.read, (args, kwargs))
            lowered = lowering(call, *operands, **keywords)
            return [lowered] if isinstance(lowered, Value) else lowered
        with self._inside(op):
            decomposed = _decomposition(op)(*args, **kwargs)
        if decomposed is NotImplemented:
            raise NotLowered
        return [
            self.read(each) if isinstance(each, torch.Tensor) else None
            for each in pytree.tree_leaves(decomposed)
        ]

    def _opaque(self, op: Op, args: Any, kwargs: Any, results: Sequence[Any]) -> list[Value | None]:
        shape = one_or_tuple(map(shape_of, _tensors(results)))
        call = Value(
            ops.CustomCall(f"{op.namespace}::{op.__name__}", shape), *map(self.read, _tensors((args, kwargs)))
        )
        items = iter(call.items())
        return [next(items) if isinstance(each, torch.Tensor) else None for each in results]

    def _mutate(self, op: Op, args: Any, kwargs: Any) -> Any:
        """Gives what the op returns besides the tensors that it writes."""
        written, result = _tensors(_written(op, args, kwargs)), None
        try:
            if twin := _functional_twin(op):
                keywords = {
                    x.name: kwargs[x.name] for x in op._schema.arguments if x.name in kwargs and not x.is_out
                }
                given = _with_defaults(op, args, kwargs)[0] if op in _OTHER_DEFAULTS else args
                with self._inside(op):
                    values = [*map(self.read, _tensors(twin(*given, **keywords)))]
            else:
                with self._inside(op):
                    return _decomposition(op)(*args, **kwargs)
        except NotLowered:
            if self._decomposing:
                raise
            result = self._infer(op, args, kwargs)
            written += [each for each in _tensors(result) if each not in self.memory]
            values = self._opaque(op, args, kwargs, written)  # type: ignore[assignment]
        for tensor, value in zip(written, values, strict=True):
            if value.sizes != tensor.shape:
                raise self.refusal(
                    f"{op} would resize its result from {tuple(tensor.shape)} to {value.sizes}"
                )
            self.memory.write(tensor, _fitted(op, value, tensor))
            self.read(tensor)
        return result

    @contextmanager
    def _inside(self, op: Op) -> Iterator[None]:
        """Record the ops that `op` is made of. Some decompositions only lead back to the op itself."""
        if self._decomposing.count(op) > _MOST_RECURSIONS:
            raise NotLowered
        self._decomposing.append(op)
        try:
            with self:
                yield
        finally:
            self._decomposing.pop()

    def _literal(self, real: torch.Tensor) -> torch.Tensor:
        """What `torch.tensor` made."""
        if real.is_meta:
            return self.inputs.stand_in(real)
        with _disable_current_modes():
            (array,) = to_host([real])
        fake = torch.empty(real.shape, dtype=real.dtype, device=real.device)
        self.memory.write(fake, Value(ops.Constant.of(array)))
        return fake

    def _by_known_masks(self, op: Op, x: torch.Tensor, index: Any = None) -> torch.Tensor:
        """A mask that no input has a part in, such as a diagonal, selects a shape that is static."""
        with self:
            if op is aten.nonzero.default:
                return torch.tensor(np.argwhere(self._known(x)), device=x.device)
            if op is aten.masked_select.default:
                x, index = torch.broadcast_tensors(x, index)
                return x[index]
            is_mask = [each is not None and each.dtype in (torch.bool, torch.uint8) for each in index]
            parts = [i.nonzero().unbind(1) if masks else [i] for i, masks in zip(index, is_mask, strict=True)]
        return self._apply(op, (x, [each for part in parts for each in part]), {})

    def _known(self, tensor: torch.Tensor) -> np.ndarray:
        """Python may look at a value that no input has a part in."""
        needed: dict[Value, None] = {}
        for each in operands_first([value := self.read(tensor)], needed):
            if isinstance(each.op, ops.Parameter | ops.CustomCall):
                raise NotLowered if self._decomposing else self.refusal(_NEEDS_VALUE)
            needed[each] = None
        return np.asarray(evaluate(assemble(Function("known", [], value), {})))

    def refusal(self, problem: str) -> UnsupportedError:
        frame = (self._source if self._decomposing else self.places.now("")).user_frame
        return UnsupportedError(f"{frame.place}: {problem}\n    {frame.code}".rstrip() if frame else problem)


_NEEDS_VALUE = (
    "Python needs a tensor's value here, for a branch or a number, and a trace has no values. "
    'Use torch.where, or torch.compile(backend="xlab"), which breaks the graph at this line'
)


def is_fake(value: Any) -> bool:
    return isinstance(value, fake_tensor.FakeTensor)


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [each for each in pytree.tree_leaves(tree) if isinstance(each, torch.Tensor)]


def _lowering(op: Op) -> Callable[..., Any] | None:
    """Where a name is both ATen's and a primitive's, the arguments differ. A user's op may have any name."""
    is_ours = op.namespace in _NAMESPACES or (op.namespace == "prims" and not hasattr(aten, op._opname))
    if not is_ours or op._schema.is_mutable or op._can_decompose():
        return None
    return LOWERINGS.get(op.__name__) or LOWERINGS.get(op._opname)


def _decomposition(op: Op) -> Callable[..., Any]:
    if op.namespace == "prims" and hasattr(op, "impl_aten"):
        return op.impl_aten
    if found := DECOMPOSITIONS.get(op) or decomposition_table.get(op):
        return found
    # These kernels serve every device, so they are written in other ops. The `_foreach` ones are such loops.
    for key in (_Key.CompositeExplicitAutograd, _Key.CompositeExplicitAutogradNonFunctional):
        if op.namespace == "aten" and op.has_kernel_for_dispatch_key(key):
            return lambda *args, **kwargs: op._op_dk(key, *args, **kwargs)
    raise NotLowered


def _functional_twin(op: Op) -> Callable[..., Any] | None:
    """`add` for `add_`, and for `add` with `out=`."""
    name = op._opname
    if op.namespace != "aten" or name.startswith(("_foreach", "_fused")):
        return None
    if name.startswith("__i"):
        return getattr(aten, name.replace("__i", "__"))
    if any(each.is_out for each in op._schema.arguments):
        return op.overloadpacket
    twin = getattr(aten, _TWINS.get(name, name[:-1]), None) if name.endswith("_") else None
    return twin.p if op is aten.bernoulli_.float else twin  # type: ignore[union-attr]


def _written(op: Op, args: Any, kwargs: Any) -> list[Any]:
    given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
    return [given.get(x.name) for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]


def _returns_written(op: Op) -> bool:
    return any(each.alias_info for each in op._schema.returns)


def _with_defaults(op: Op, args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
    rest = op._schema.arguments[len(args) :]
    values = {each.name: kwargs.get(each.name, each.default_value) for each in rest}
    return [*args, *(values.pop(each.name) for each in rest if not each.kwarg_only)], values


def _fitted(op: Op, value: Value | None, tensor: torch.Tensor) -> Value:
    shape = shape_of(tensor)
    if value is None or not shape.elements or not value.array.elements:
        return spread(0, shape.element_type, shape.sizes)  # PyTorch leaves such a result unspecified.
    assert value.sizes == shape.sizes, f"{op} gives {shape}, but was lowered to {value.shape}"
    return cast(value, shape.element_type)
