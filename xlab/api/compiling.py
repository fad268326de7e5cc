"""`compile` and `explore`: from what a user passes to a module, a target and a pipeline."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, overload

from xlab.api.compilation import Compilation
from xlab.api.history import History
from xlab.api.xla_history import XlaHistory
from xlab.cost.targets import Target, find_target, with_cudnn
from xlab.emitters import parallel
from xlab.errors import InvalidInputError
from xlab.export import dumping
from xlab.export.stages import with_bound_written_out
from xlab.frontend.dumps import live
from xlab.frontend.files import load
from xlab.frontend.jax.staged import is_staged
from xlab.frontend.jax.tracing import lower
from xlab.frontend.tracing import is_torch, torch_call, trace
from xlab.hlo.module import Module
from xlab.hlo.parser import parse
from xlab.libraries.cudnn.call import is_installed as cudnn_is_installed
from xlab.options import Options
from xlab.outputs import add_inputs, inputs_of
from xlab.passes.context import Context, PassFunction
from xlab.passes.layout.entry_layouts import entry_shapes
from xlab.passes.pipeline import PIPELINE
from xlab.passes.rules import Rule
from xlab.passes.sharding.devices import on_devices
from xlab.runtime.card import default_target, why_no_gpu

OwnPasses = Sequence[Rule | PassFunction]
#: What `explore` takes: a JAX or PyTorch program, a path, HLO text or a module.
Program = Callable[..., Any] | str | os.PathLike[str] | Module


def compile(
    module: Module, options: Options | None = None, *, passes: OwnPasses = (), before: str = "layout"
) -> Compilation:
    """Compile a module, keeping every step.

    `passes` are rules or passes of your own, which run in front of the pass or pipeline named `before`. If a
    pass fails, or an op has no kernel, there is still a history to explore, and only running it raises.
    """
    return compile_for(None, module, options, passes=passes, before=before)


def compile_for(
    card: Target | None,
    module: Module,
    options: Options | None,
    *,
    passes: OwnPasses = (),
    before: str = "layout",
) -> Compilation:
    """As `compile`. Unless the options name a target it is `card`, or failing that the default."""
    if not isinstance(module, Module):
        raise InvalidInputError(
            f"compile takes a Module from trace, load or parse, got {type(module).__name__}; "
            "explore takes a function or a path"
        )
    options = Options() if options is None else options
    if not isinstance(options, Options):
        raise InvalidInputError(f"options must be an xlab.Options, got {type(options).__name__}")
    count = len(module.passed_parameters)
    if past := [number for number in options.donate_argnums if number >= count]:
        raise InvalidInputError(f"cannot donate parameter {past[0]}: {module.name} has only {count}")
    target = (card or default_target()) if options.target is None else find_target(options.target)
    target = with_cudnn(target, cudnn_is_installed() if options.use_cudnn is None else options.use_cudnn)
    if options.topology or options.device_assignment:
        target = replace(
            target, links=target.topology.changed(dict(options.topology), options.device_assignment)
        )
    if options.num_replicas not in (None, 1) and torch_call(module):
        raise InvalidInputError("num_replicas is for JAX programs and HLO, and this is a PyTorch program")
    files = [*inputs_of(module), *map(Path, options._files())]
    add_inputs(module := on_devices(module, options), files)
    own: list[Any] = list(passes) if isinstance(passes, tuple | list) else [passes]
    entry_shapes(module, options)  # A wrong layout is an error now, and no pass's failure.
    if not (card or options.target or why_no_gpu()):  # It is for the attached card, and so likely to run.
        parallel.start_early(module)
    compilation = Compilation(module, Context(options, target), PIPELINE.insert(*own, before=before))
    if options.fuse and compilation._record.fusion_step is None and not compilation.failure:
        warnings.warn("fuse is set, but the fusion pass did not run", stacklevel=3)
    if options.fdo_profile and all(each.name != "latency-hiding-scheduler" for each in compilation.steps):
        warnings.warn("fdo_profile is set, but no collectives were scheduled", stacklevel=3)
    compilation._warn_of_refusals(options.fuse, stacklevel=4)
    if dumping.is_wanted(options, module):
        compilation._dump = dumping.Dump(compilation._record, options, target)
        compilation._dump.write(compilation.save, compilation.to_html)
    return compilation


@overload
def explore(
    program: Program,
    *args: Any,
    options: Options | None = None,
    passes: OwnPasses = (),
    before: str = "layout",
    compiler: Literal["xlab"] = "xlab",
    **tracing: Any,
) -> Compilation: ...
@overload
def explore(program: Program, *args: Any, compiler: Literal["xla"], **tracing: Any) -> XlaHistory: ...
def explore(
    program: Program,
    *args: Any,
    options: Options | None = None,
    passes: OwnPasses = (),
    before: str = "layout",
    compiler: Literal["xlab", "xla"] = "xlab",
    **tracing: Any,
) -> Compilation | XlaHistory:
    """Trace a JAX or PyTorch program on `args`, or read a file or HLO text, then compile.

    The result is a Compilation. With `compiler="xla"`, the installed XLA compiles instead, and the result is
    its history, as `load_history` gives it. Other keywords go to `trace`.
    """
    if compiler not in ("xlab", "xla"):
        raise InvalidInputError(f'compiler must be "xlab" or "xla", not {compiler!r}')
    if compiler == "xla" and (options is not None or passes):
        raise InvalidInputError("options and passes are xlab's. XLA takes jax.jit(fn, compiler_options=...)")
    if isinstance(program, History):
        raise InvalidInputError("this is compiled already. As a cell's value, it shows the explorer")
    if is_staged(program) or is_torch(program, args, tracing):
        program, args, tracing = trace(program, *args, **tracing), (), {}
    if callable(program) and compiler == "xla":
        theirs = live.compile_lowered(lower(program, *args, **tracing))
        return XlaHistory(
            theirs.record, compile_for, theirs.executable, partial(trace, program, *args, **tracing)
        )
    if callable(program):
        module = trace(program, *args, **tracing)
    elif not isinstance(program, Module | str | os.PathLike):
        raise InvalidInputError(f"explore takes a function, a path or a Module, got {type(program).__name__}")
    elif args or tracing:
        raise InvalidInputError(
            "only a function is traced on arguments; pass arrays to run, and Options by name"
        )
    elif isinstance(program, Module):
        module = program
    else:
        module = parse(program) if isinstance(program, str) and "\n" in program else load(program)
    if compiler == "xla":
        theirs = live.compile_module(with_bound_written_out(module))
        return XlaHistory(theirs.record, compile_for, theirs.executable, lambda: module)
    return compile(module, options, passes=passes, before=before)
