"""Compilation: the history of a run of xlab's pipeline, which can also run the program and vary it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from numbers import Real
from pathlib import Path
from typing import Any

from xlab.advice.adviser import Adviser
from xlab.api.advice import adviser_of
from xlab.api.history import History
from xlab.cost.targets import with_cudnn
from xlab.errors import Error, InvalidInputError
from xlab.export import dumping
from xlab.frontend.jax.pytrees import TracedArguments
from xlab.frontend.tracing import torch_call
from xlab.hlo.arguments import check_arguments, check_arrays
from xlab.hlo.editor import Editor
from xlab.hlo.module import Module
from xlab.libraries.cudnn.call import NoEngineError
from xlab.libraries.library import LibraryPlan
from xlab.libraries.registry import library_named
from xlab.options import Options
from xlab.outputs import add_inputs, check_spares, inputs_of
from xlab.passes.chains.finder import is_overruled
from xlab.passes.context import Context
from xlab.passes.driver import Pass, Pipeline, run_pipeline
from xlab.passes.pipeline import MEMORY, PIPELINE
from xlab.passes.sharding.editing import resharded
from xlab.record.names import Reference, resolve_product
from xlab.record.profile import Profile
from xlab.record.record import Record
from xlab.record.steps import Step
from xlab.record.wording import format_bytes
from xlab.runtime import profiler
from xlab.runtime.arrays import to_host
from xlab.runtime.bisection import Bisection, Departure, default_tolerance
from xlab.runtime.card import why_no_gpu
from xlab.runtime.progress import progress
from xlab.runtime.runner import Place, Runner, choose_place
from xlab.runtime.tensors import run_on_tensors
from xlab.runtime.thunks import emit_thunks
from xlab.runtime.trees import flatten, nest
from xlab.storage.contents import Contents, save
from xlab.tuning.autotuner import autotuner_for
from xlab.views.subject import Subject

Edges = Iterable[tuple[Reference, Reference]]
Tunings = Mapping[Any, Mapping[str, Any]]


class Compilation(History):
    """A history that can also run, be timed, and be compiled again another way. `compile` makes one."""

    _dump: dumping.Dump | None = None
    #: What runs on the GPU in its place, once cuDNN has refused one of its calls.
    _fallback: Compilation | None = None

    def __init__(
        self, module: Module, context: Context, pipeline: Pipeline, resume: Sequence[Step] = ()
    ) -> None:
        context = replace(context, autotuner=autotuner_for(context.options, context.target))
        with progress("Compiling") as bar:
            steps, failure = run_pipeline(pipeline, module, context, resume, bar.update)
        options = context.options
        needs_results = options.load_autotune_results_from or options.require_complete_aot_autotune_results
        overridden = options.fuse or options.split or options.library or options.matmul or options.tuning
        if isinstance(failure, InvalidInputError) and (overridden or needs_results):
            raise failure
        record = Record(
            module=module,
            steps=steps,
            kernels=(),
            target=context.target.label,
            plans=context.plans,
            failure=str(failure) if failure else None,
        )
        self._context, self._pipeline = context, pipeline
        self._runner: Runner | Error
        if failure:
            warnings.warn(f"the compilation stopped early: {failure}", stacklevel=4)
            self._runner = failure
        else:
            assert record.buffers is not None
            kernels, executable = emit_thunks(record.final, record.buffers, context)
            record = replace(record, kernels=kernels)
            self._runner = (
                executable if isinstance(executable, Error) else Runner(executable, kernels, module, options)
            )
        super().__init__(record)

    @property
    def options(self) -> Options:
        return self._context.options

    @property
    def notes(self) -> tuple[str, ...]:
        """What to know before trusting the figures. The repr, every view and the command line show these."""
        target, plans = self._context.target, (each.plan for each in self.kernels)
        libraries = dict.fromkeys(library_named(x.library) for x in plans if isinstance(x, LibraryPlan))
        notes = (*super().notes, *(each.price_note for each in libraries if each.price_note))
        if self.buffers is None or self.buffers.total_bytes <= target.memory_bytes:
            return notes
        needed, held = map(format_bytes, (self.buffers.total_bytes, target.memory_bytes))
        return (
            *notes,
            f"This program does not fit the {target.name}: it needs {needed} of memory, and the card has "
            f"{held}. Donate arguments, set Options(memory_limit=...), or use smaller arrays.",
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the history, the executable and the last profile as one file, for `xlab.load_history`."""
        check_spares(path, self._inputs_to_spare())
        contents = Contents(
            record=self._record,
            target=self._context.target,
            options=self.options,
            executable=self._runner if isinstance(self._runner, Error) else self._runner.executable,
            profile=self._last_profile,
            own_passes=self._own_passes(),
        )
        save(contents, path)

    def run(self, *arrays: Any, on: Place | None = None) -> Any:
        """Run on "gpu" or "simulator"; by default on the GPU if there is one. A tuple root gives a tuple.

        NumPy arrays give NumPy arrays. Arrays on the GPU are read where they are, and give CuPy arrays.
        A PyTorch program gives tensors.
        """
        results = self._run(self._arguments(arrays), on)
        return nest(self._runnable().executable.result, iter(results))

    def _run(self, arguments: list[Any], on: Place | None) -> list[Any]:
        place, runner, call = choose_place(on), self._runnable(), torch_call(self._record.module)
        if self._fallback and place == "gpu":
            return self._fallback._run(arguments, place)
        dump = self._dump if self.options.dump_hlo_snapshots else None
        before = to_host(arguments) if dump else []  # The run may overwrite those that were donated.
        try:
            results = run_on_tensors(runner, arguments, place) if call else runner.run(arguments, place)
        except NoEngineError as error:  # Calls are prepared before any launch, so no argument has changed.
            if self.options.library or self._own_passes() or not self._context.target.has_cudnn:
                raise
            warnings.warn(f"{error} to see the generated kernels that run instead", stacklevel=3)
            self._fallback = self._without_cudnn()
            return self._fallback._run(arguments, place)
        if dump:
            dump.write_run(before, to_host(results), place)
        return call.in_logical_order(results) if call else results

    def _without_cudnn(self) -> Compilation:
        options = replace(self.options, use_cudnn=False, dump_autotune_results_to=None)
        context = Context(options, with_cudnn(self._context.target, False))
        return Compilation(self._record.module, context, self._pipeline)

    def __call__(self, *arguments: Any, on: Place | None = None, **keywords: Any) -> Any:
        """Run as the function would: give its own pytree, and store what it changes in its arguments.

        A saved file gives a dict of fields in place of an object of a user's class. A module that was read
        from text has no function, so this gives what `run` does.
        """
        module = self._record.module
        if call := torch_call(module):
            inputs = call.inputs(call.positional(arguments, keywords))
            return call.finish(inputs, self._run(check_arrays(module, call.in_memory_order(inputs)), on))
        if isinstance(module.flatten, TracedArguments):
            given = module.flatten.dynamic(arguments, keywords)
        else:
            given = [*arguments, *(keywords[key] for key in sorted(keywords))]
        if module.results is None:
            return self.run(*given, on=on)
        update = module.results.updater(given)
        results = flatten(self.run(*given, on=on))
        update(results)
        return module.results.returned(results)

    def profile(self, *arrays: Any) -> Profile:
        """Time each kernel on the GPU, beside its prediction. With no arguments, inputs are made up."""
        runner = self._runnable()
        given = self._arguments(arrays) if arrays else None
        self._last_profile = runner.profile(given, self._record.target)
        return self._last_profile

    def what_if(
        self,
        *,
        fuse: Edges = (),
        split: Edges = (),
        disable_hlo_passes: Iterable[str] = (),
        library: Iterable[Reference] = (),
        matmul: Iterable[Reference] = (),
        tuning: Tunings | None = None,
        shardings: Mapping[Any, Any] | None = None,
        mesh: Mapping[str, int] | None = None,
    ) -> Compilation:
        """Compile again with these (producer, consumer) edges fused or split, or these passes left out.

        The products in `library` become library calls, and those in `matmul` generated kernels. So do those
        in `tuning`, with the choices given: `{kernel: {"tile": "128x128x64", "stages": 3}}`. All add to this
        compilation's own overrides, and win where the two disagree. The steps before the first difference are
        reused. A fusion that is illegal is left undone, with a warning that says why.

        `shardings` gives arguments or results another `PartitionSpec`, as in `{"x": P("data")}`, and `mesh`
        gives its axes other sizes. The program is partitioned anew, without overrides that name instructions.
        """
        old = self.options
        new = Options(
            fuse=self._edges("fuse", fuse),
            split=self._edges("split", split),
            library=self._products(library),
            matmul=self._products(matmul),
            tuning=self._tunings(tuning),
            disable_hlo_passes=disable_hlo_passes,  # type: ignore[arg-type]
        )
        if both := [edge for edge in new.fuse if edge in new.split]:
            raise InvalidInputError(
                f"the edge from {both[0][0]} to {both[0][1]} cannot be both fused and split"
            )
        tunings = {name: dict(choices) for name, choices in old.tuning if name not in new.library}
        tunings |= {name: tunings.get(name, {}) | dict(choices) for name, choices in new.tuning}
        generated = (*new.matmul, *dict(new.tuning))
        options = replace(
            old,
            fuse=tuple(edge for edge in old.fuse if edge not in new.split) + new.fuse,
            split=tuple(edge for edge in old.split if edge not in new.fuse) + new.split,
            library=tuple(name for name in old.library if name not in generated) + new.library,
            matmul=tuple(name for name in old.matmul if name not in new.library) + new.matmul,
            tuning=tunings,  # type: ignore[arg-type]
            disable_hlo_passes=old.disable_hlo_passes + new.disable_hlo_passes,
        )
        names_instructions = bool(new.fuse or new.split or new.library or generated)
        if shardings is not None or mesh is not None:
            if names_instructions:
                raise InvalidInputError("other shardings give other instructions, so change those first")
            return self._resharded(shardings, mesh, options)
        if names_instructions and self._record.fusion_step is None:
            raise InvalidInputError("nothing can be fused or split, because the fusion pass did not run")
        earlier = self.steps[: self._record.fusion_step]
        finder = next((each for each in earlier if each.name == "chain-finder"), None)
        if finder and is_overruled(finder.before, self._context, options):
            earlier = earlier[: earlier.index(finder)]
        context = replace(self._context, options=options)
        variant = Compilation(self._record.module, context, self._pipeline, earlier)
        variant._warn_of_refusals(set(options.fuse) - set(old.fuse))
        return variant

    def _warn_of_refusals(self, wanted: Collection[tuple[str, str]], stacklevel: int = 3) -> None:
        for each in self.decisions:
            if each.forced and each.refusal and (edge := (each.producer, *each.consumers)) in wanted:
                message = f"{edge[0]} cannot be fused with {edge[1]}: {each.refusal}"
                warnings.warn(message, stacklevel=stacklevel)

    def _resharded(
        self, shardings: Mapping[Any, Any] | None, mesh: Mapping[str, int] | None, options: Options
    ) -> Compilation:
        if not options.use_spmd_partitioning:
            raise InvalidInputError("shardings change nothing while use_spmd_partitioning is off")
        module = resharded(self._record.module, shardings, mesh, options.use_auto_spmd_partitioning)
        add_inputs(module, inputs_of(self._record.module))
        options = replace(options, fuse=(), split=(), library=(), matmul=(), tuning=(), fdo_profile=())
        target = self._context.target
        if mesh:  # These options were about the old mesh.
            options = replace(
                options, num_partitions=None, device_assignment=(), auto_spmd_partitioning_mesh_shape=()
            )
            target = replace(target, links=replace(target.links, cards=())) if target.links else target
        return Compilation(module, replace(self._context, options=options, target=target), self._pipeline)

    def _new_adviser(self) -> Adviser:
        return adviser_of(lambda: self)

    def _experiment(self, module: Module, **changes: Any) -> Compilation:
        """Compile another module as this one was, or this one with other options for its memory."""
        earlier = list(takewhile(lambda each: each.path[:1] != (MEMORY.name,), self.steps))
        options = replace(self.options, dump_autotune_results_to=None, **changes)
        return Compilation(module, replace(self._context, options=options), self._pipeline, earlier)

    def bisect(
        self, *arrays: Any, on: Place | None = None, tolerance: float | None = None
    ) -> Departure | None:
        """The first step, rule or kernel whose result departs from the input module's, or None if none does.

        `tolerance` is relative. By default it allows for rounding in the module's narrowest float type.
        """
        module, place = self._record.module, choose_place(on)
        if tolerance is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
            raise InvalidInputError(f"tolerance must be a number that is not negative, not {tolerance!r}")
        arguments = to_host(self._arguments(arrays))
        bisection = Bisection(
            module, arguments, default_tolerance(module) if tolerance is None else tolerance
        )
        if departure := bisection.among_steps(self.steps, self._rerun):
            return departure
        runner = self._runnable()
        with runner.device(arguments, place) as device:
            return bisection.among_kernels(runner.executable, self.kernels, device)

    def _inputs_to_spare(self) -> list[Path]:
        return inputs_of(self._record.module)

    def _own_passes(self) -> tuple[str, ...]:
        ours = {id(each) for each in PIPELINE.walk()}
        return tuple(x.name for x in self._pipeline.walk() if isinstance(x, Pass) and id(x) not in ours)

    def _runnable(self) -> Runner:
        if isinstance(self._runner, Error):
            raise self._runner.with_traceback(None)
        return self._runner

    def _arguments(self, arrays: Sequence[Any]) -> list[Any]:
        module = self._record.module
        values = check_arguments(module, arrays)
        return flatten(tuple(values[: len(values) - len(module.bound)]))

    def _edges(self, keyword: str, edges: Edges) -> tuple[tuple[str, str], ...]:
        pairs: list[Any] = list(edges) if isinstance(edges, Iterable) else [edges]
        if not all(isinstance(each, tuple | list) and len(each) == 2 for each in pairs):
            raise InvalidInputError(f"{keyword} takes a list of (producer, consumer) pairs, not {edges!r}")
        return tuple(self._edge(*each) for each in pairs)

    def _products(self, products: Iterable[Reference]) -> tuple[str, ...]:
        several = isinstance(products, Iterable) and not isinstance(products, str)
        given: list[Any] = list(products) if several else [products]
        return tuple(resolve_product(self._record, each) for each in given)

    def _tunings(self, tuning: Tunings | None) -> Any:
        """With each product under its name. `Options` says what is wrong with anything but a dict."""
        if not isinstance(tuning, Mapping):
            return () if tuning is None else tuning
        return {resolve_product(self._record, each): choices for each, choices in tuning.items()}

    def _rerun(self, step: Step, editor: Editor) -> None:
        scope = self._pipeline
        for name in step.path:
            scope = next(each for each in scope.items if isinstance(each, Pipeline) and each.name == name)
        next(each for each in scope.items if isinstance(each, Pass) and each.name == step.name).run(
            editor, self._context
        )

    def _made_up_outputs(self) -> list[Any]:
        return to_host(profiler.made_up_outputs(self._runnable().on_gpu("comparing outputs")))

    def _subject(self) -> Subject:
        passes = (each for each in self._pipeline.walk() if isinstance(each, Pass))
        is_one_device = isinstance(self._runner, Runner) and not self._runner.executable.partitioning
        can_measure = isinstance(self._runner, Runner) and why_no_gpu() is None
        return Subject(
            self._record,
            self.options,
            self._context.target,
            switchable=tuple(dict.fromkeys(each.name for each in passes if not each.required)),
            what_if=lambda **changes: self.what_if(**changes)._subject(),
            profile=self.profile if can_measure else None,
            last_profile=lambda: self._last_profile,
            outputs=self._made_up_outputs if can_measure and is_one_device else None,
            notes=self.notes,
            owner=self,
            siblings=self._siblings,
            adviser=None if self.failure else lambda: self._adviser,
        )
