"""`torch.cond` and `torch.while_loop`. Each function that they take is traced once, into a computation.

A computation sees only its parameter. So what a function reads from outside, such as a weight, is *captured*:
it is passed in too, after the function's own arguments.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import _pytree as pytree

from xlab.frontend.torch.assembly import operands_first
from xlab.frontend.torch.lowering.call import cast, reshape, shape_of
from xlab.hlo import ops
from xlab.hlo.shapes import TupleShape
from xlab.hlo.source import NO_METADATA
from xlab.hlo.types import PRED
from xlab.hlo.values import Function, Value, tuple_of

if TYPE_CHECKING:
    from xlab.frontend.torch.recorder import Recorder


@dataclass
class _Region:
    """A function, traced on `arguments` that stand for its real ones."""

    recorder: "Recorder"
    arguments: list[Value]
    tensors: Any
    results: list[Value]
    captured: list[Value]

    @staticmethod
    def of(
        recorder: "Recorder", function: Callable[..., Any], carried: Sequence[Any], fixed: Sequence[Any]
    ) -> "_Region":
        stand_ins = [torch.empty(x.shape, dtype=x.dtype, device=x.device) for x in carried]
        arguments = [Value(ops.Parameter(0, shape_of(each))) for each in stand_ins]
        for tensor, value in zip(stand_ins, arguments, strict=True):
            recorder.memory.write(tensor, value)
        outside = set(recorder.sources)
        tensors = function(*stand_ins, *fixed)
        results = [recorder.read(x) for x in pytree.tree_leaves(tensors) if torch.is_tensor(x)]
        outside.update(each.parameter for each in recorder.inputs.all)
        seen: dict[Value, None] = dict.fromkeys(outside)
        read = list(results)
        for each in operands_first(results, seen):
            seen[each] = None
            read += each.operands
        return _Region(
            recorder, arguments, tensors, results, [x for x in dict.fromkeys(read) if x in outside]
        )

    def function(self, name: str, captured: Sequence[Value], finish: Callable[..., Value]) -> Function:
        """`finish` makes the root from the results and the captured values."""
        given, sources = [*self.arguments, *captured], self.recorder.sources
        parameter = Value(ops.Parameter(0, TupleShape(tuple(each.shape for each in given))))
        copies = dict(zip(given, parameter.items(), strict=True))
        for each in operands_first(self.results, copies):
            copies[each] = Value(each.op, *map(copies.__getitem__, each.operands), calls=each.calls)
            sources[copies[each]] = sources.get(each, NO_METADATA)
        root = finish([copies[each] for each in self.results], [copies[each] for each in captured])
        sources.setdefault(root, NO_METADATA)
        return Function(f"{name}_{len(sources)}", [parameter], root)


def cond(recorder: "Recorder", predicate: Any, on_true: Any, on_false: Any, operands: Sequence[Any]) -> Any:
    if not torch.is_tensor(predicate):
        return (on_true if predicate else on_false)(*operands)
    branches = [_Region.of(recorder, each, (), operands) for each in (on_true, on_false)]
    shapes = [tuple_of(each.results).shape for each in branches]
    if shapes[0] != shapes[1]:
        raise recorder.refusal(f"the branches give {shapes[0]} and {shapes[1]}, and xlab needs static shapes")
    calls = [
        each.function("branch", each.captured, lambda results, _: tuple_of(results)) for each in branches
    ]
    arguments = [_is_true(recorder.read(predicate)), *(tuple_of(each.captured) for each in branches)]
    return _holding(
        recorder, branches[0].tensors, Value(ops.Conditional(("", ""), shapes[0]), *arguments, calls=calls)
    )


def while_loop(
    recorder: "Recorder", goes_on: Any, step: Any, carried: Sequence[Any], fixed: Sequence[Any]
) -> Any:
    if not all(map(torch.is_tensor, carried)):
        raise recorder.refusal("this loop carries a Python number. Make that a tensor")
    condition, body = (_Region.of(recorder, each, carried, fixed) for each in (goes_on, step))
    captured = list(dict.fromkeys(condition.captured + body.captured))
    if any(each.parameter in captured for each in recorder.inputs.seeds.values()):
        raise recorder.refusal("random numbers inside torch.while_loop are not lowered. Draw them before it")
    calls = [
        condition.function("condition", captured, lambda results, _: _is_true(results[0])),
        body.function("body", captured, lambda results, same: tuple_of([*results, *same])),
    ]
    first = tuple_of([*map(recorder.read, carried), *captured])
    return _holding(recorder, body.tensors, Value(ops.While("", ""), first, calls=calls))


def _is_true(x: Value) -> Value:
    return cast(reshape(x, ()), PRED)


def _holding(recorder: "Recorder", like: Any, results: Value) -> Any:
    """New tensors like those, with the first of these values."""
    items = iter(results.items())

    def new(tensor: torch.Tensor) -> torch.Tensor:
        recorder.memory.write(result := torch.empty_like(tensor), next(items))
        recorder.read(result)
        return result

    return pytree.tree_map_only(torch.Tensor, new, like)
