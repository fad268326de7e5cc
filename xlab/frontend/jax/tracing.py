"""A JAX function as a module, lowered as it would be for a GPU. No GPU is needed."""

import functools
import inspect
import itertools
import sys
import traceback
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xlab.analysis.sharding import with_device_count
from xlab.errors import Error, InvalidInputError, UnsupportedError
from xlab.frontend.jax import jaxlib_bridge, returning, state
from xlab.frontend.jax.callbacks import without_token_arguments
from xlab.frontend.jax.captured import bind_captured
from xlab.frontend.jax.layers import naming_layers
from xlab.frontend.jax.pytrees import TracedArguments, are_traced, static_box
from xlab.frontend.jax.quoting import quoter, with_source_text
from xlab.frontend.jax.snapshot import Snapshot
from xlab.hlo.editor import Editor
from xlab.hlo.module import Module
from xlab.hlo.parser import parse
from xlab.hlo.results import Results
from xlab.hlo.source import Frame, Metadata

#: A captured array of more elements becomes a bound parameter.
LARGEST_CONSTANT = 1024
_PASS_STATE = "Pass it as an argument, as in explore(lambda model, x: model(x), model, x)"


def trace(
    function: Callable[..., Any],
    /,
    *args: Any,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    donate_argnums: int | Sequence[int] = (),
    **kwargs: Any,
) -> Module:
    """Lower `function(*args, **kwargs)`. The keywords are `jax.jit`'s, and a jitted function brings its own.

    Arguments are arrays, `jax.ShapeDtypeStruct`s, numbers, or pytrees of those, and each becomes a parameter
    even if it is not used. Anything else, such as a string or a function, is static without being listed.
    What the function changes in its arguments follows its own results, and the module's `mutated` says where.
    """
    lowered, flatten, traced, mutated, results = _lower(
        function, args, kwargs, ("cuda",), static_argnums, static_argnames, donate_argnums
    )
    text, captured = jaxlib_bridge.lowered_to_text(lowered, LARGEST_CONSTANT)
    module = with_source_text(
        _without_callers(without_token_arguments(parse(text))), quoter(jaxlib_bridge.code_that_ran(traced))
    )
    module = with_device_count(module, jaxlib_bridge.unwrap_jit(function).devices)
    return replace(bind_captured(module, captured), flatten=flatten, mutated=mutated, results=results)


class Lowered(NamedTuple):
    """A `jax.stages.Lowered`, and what gives the text of its source lines."""

    program: Any
    quote: Callable[[Frame], str]


def lower(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Lowered:
    """What `trace` takes, lowered for JAX's own device.

    A jitted function is lowered just as a call of it would be, with its shardings and compiler options.
    """
    names = ("static_argnums", "static_argnames", "donate_argnums")
    if jaxlib_bridge.unwrap_jit(function).is_pure and keywords.keys().isdisjoint(names):
        try:
            with naming_layers():
                traced = function.trace(*args, **keywords)  # type: ignore[attr-defined]
            lowered = traced.lower()
        except Exception as error:
            raise InvalidInputError(f"JAX could not trace {_name(function)}: {error}") from error
    else:
        settings = [keywords.pop(name, ()) for name in names]
        lowered, _, traced, *_ = _lower(function, args, keywords, None, *settings)
    return Lowered(lowered, quoter(jaxlib_bridge.code_that_ran(traced)))


def _lower(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    platforms: tuple[str, ...] | None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    donate_argnums: int | Sequence[int] = (),
) -> tuple[Any, TracedArguments, Any, tuple[str, ...], Results]:
    import jax

    if not callable(function):
        raise InvalidInputError(
            f"trace takes a function, got {type(function).__name__}. For a file, use load"
        )
    if isinstance(function, jax.stages.Compiled):
        raise InvalidInputError("XLA has compiled this already. Give the function, or what its lower() gives")
    jitted = jaxlib_bridge.unwrap_jit(function)
    positions = _positions("static_argnums", static_argnums, len(args))
    positions += [each % len(args) for each in jitted.static_argnums if -len(args) <= each < len(args)]
    names = [*_listed(static_argnames), *jitted.static_argnames]
    positions += [i for i, name in enumerate(_parameter_names(jitted.function)[: len(args)]) if name in names]
    donated = _positions("donate_argnums", donate_argnums, len(args))
    donated += [each for each in jitted.donate_argnums if each < len(args)]

    flatten, static = TracedArguments(args, kwargs, positions, names), static_box()
    given = (
        tuple(static(x) if i in positions else x for i, x in enumerate(args)),
        {k: static(x) if k in names else x for k, x in kwargs.items()},
    )
    leaves, structure = jax.tree.flatten(given)
    abstract, keywords = structure.unflatten(map(_abstract, leaves, are_traced(given)))
    name = _name(jitted.function)
    described: list[Results] = []
    # Results that are followed by changed state no longer have the structure that the shardings name.
    shardings = _shardings(jitted, len(args)) if jitted.is_pure and not any(map(state.is_ref, leaves)) else {}

    def traced_without(unchanged: Collection[str]) -> tuple[Any, dict[str, int | None]]:
        mutated: dict[str, int | None] = {}  # Each path, with the number of the input that stood there.

        @functools.wraps(jitted.function, updated=())
        def with_state(*args: Any, **kwargs: Any) -> Any:
            inputs = {id(each): number for number, each in enumerate(jax.tree.leaves((args, kwargs)))}
            args, kwargs = state.as_given(given, (args, kwargs))
            dynamic = (
                tuple(None if i in positions else x for i, x in enumerate(args)),
                {k: x for k, x in kwargs.items() if k not in names},
            )
            before = state.arrays_by_path(*dynamic)
            whole = jitted.function(*args, **kwargs)
            result = state.without_static(whole, given)
            # Under `jax.jit` a function works on copies of its arguments' containers, and only refs change.
            after = before if jitted.is_pure else state.arrays_by_path(*dynamic)
            changed = state.changed_state(before, after, result)
            mutated.update((x, inputs.get(id(before.get(x)))) for x in changed if x not in unchanged)
            new = {path: leaf for path, leaf in after.items() if leaf is not before.get(path)}
            described.append(returning.describe(whole, dynamic, new, mutated))
            return (result, [changed[path] for path in mutated]) if mutated else result

        with_state.__name__ = name
        with naming_layers(), jaxlib_bridge.assuming_cudnn() if platforms else nullcontext():
            traced = jax.jit(with_state, keep_unused=True, donate_argnums=donated, **shardings).trace(
                *abstract, **keywords
            )
        return traced, mutated

    jaxlib_bridge.hide_own_frames()
    try:
        traced, mutated = traced_without(())
        if mutated and (unchanged := state.passed_through(traced.jaxpr.jaxpr, mutated)):
            traced, mutated = traced_without(unchanged)
        _refuse_outside_state(name, traced, (abstract, keywords))
        lowered = jaxlib_bridge.lower_whole(traced, platforms) if platforms else traced.lower()
    except Error:
        raise
    except Exception as error:
        raise _explained(error, name) from error
    return lowered, flatten, traced, tuple(mutated), described[-1]


def _shardings(jitted: jaxlib_bridge.Jitted, count: int) -> dict[str, Any]:
    """Its own `in_shardings` pass over its static arguments, which here keep their places."""
    if not isinstance(given := jitted.shardings.get("in_shardings"), tuple):
        return dict(jitted.shardings)
    entries = list(given)
    for position in sorted({each % count for each in jitted.static_argnums if -count <= each < count}):
        entries.insert(position, None)
    return {**jitted.shardings, "in_shardings": tuple(entries)}


def _refuse_outside_state(name: str, traced: Any, abstract: Any) -> None:
    """Only state in traced arguments can become parameters and results."""
    import jax

    if any(map(state.is_ref, traced.jaxpr.consts)):
        raise UnsupportedError(f"{name} closes over a jax.Ref. {_PASS_STATE}")
    static = static_box()
    boxes = jax.tree.leaves(abstract, is_leaf=lambda x: isinstance(x, static))
    held = Snapshot([each.value for each in boxes if isinstance(each, static)]).atoms()
    if any(isinstance(each, jax.core.Tracer) for each in held):
        raise UnsupportedError(
            f"{name} stores a traced array in a static argument, so its work would be lost. Return the "
            "array, or keep it in a pytree that is not static, such as a dict or a Flax NNX module"
        )


def _explained(error: Exception, name: str) -> Error:
    import jax

    if "different trace level" in str(error):
        return UnsupportedError(f"{name} changes a Flax NNX object that it closes over. {_PASS_STATE}")
    needs_value = isinstance(error, jax.errors.JAXTypeError) or "concrete" in str(error)
    hint = "\nIf an argument decides a shape or a branch, list it in static_argnums." * needs_value
    if isinstance(error, jax.errors.TracerArrayConversionError):
        hint = "\nNumPy cannot work on a traced array. Call jax.numpy instead, as in jnp.exp for np.exp."
    return InvalidInputError(f"JAX could not trace {name}: {type(error).__name__}: {error}{hint}")


def _without_callers(module: Module) -> Module:
    """Cut each stack after the line that asked for the trace. The rest is the notebook's own machinery."""
    outside = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe())]
    callers = {*[each for each in outside if not each[0].startswith(jaxlib_bridge.OWN_FOLDER)][1:]}

    @functools.cache
    def cut(metadata: Metadata) -> Metadata:
        stack = itertools.takewhile(lambda frame: (frame.file, frame.line) not in callers, metadata.stack)
        return replace(metadata, stack=tuple(stack) or metadata.stack)

    editor = Editor(module)
    for each in module.instructions():
        editor.update(each, metadata=cut(each.metadata))
    return editor.finish()


def _abstract(value: Any, is_traced: bool) -> Any:
    """What JAX is to see of one leaf. Other libraries' arrays give only their shape and type."""
    import jax

    if not is_traced:
        return static_box()(value)
    is_number = not hasattr(value, "dtype")
    if is_number or isinstance(value, jax.Array | jax.ShapeDtypeStruct | np.ndarray | np.generic):
        return value
    if state.is_ref(value):
        return jax.ShapeDtypeStruct(value.shape, value.dtype)
    return jax.ShapeDtypeStruct(tuple(value.shape), np.dtype(str(value.dtype).removeprefix("torch.")))


def _listed(items: Any) -> list[Any]:
    return [items] if isinstance(items, int | str) else list(items)


def _positions(keyword: str, given: int | Sequence[int], count: int) -> list[int]:
    if not all(isinstance(each, int) and -count <= each < count for each in _listed(given)):
        raise InvalidInputError(f"{keyword} must be positions among the {count} arguments, got {given!r}")
    return [each % count for each in _listed(given)]


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return []


def _name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)
