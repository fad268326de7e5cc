"""The commands that take a program. Each one's docstring is its help."""

import json
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xlab.api.history import History
from xlab.api.xla_history import XlaHistory
from xlab.cli import arrays, budgets, programs
from xlab.errors import InvalidInputError
from xlab.export.stages import INPUT_STAGES, export
from xlab.hlo.interpreter import evaluate
from xlab.options import Options
from xlab.outputs import replacing
from xlab.passes.driver import Pipeline
from xlab.passes.pipeline import PIPELINE
from xlab.record.wording import floored, format_bytes, plural
from xlab.runtime.runner import choose_place
from xlab.runtime.trees import flatten
from xlab.views.what_if.differences import totals_of

_NEEDS_EVERY_PASS = ("optimized_hlo_proto_serialized", "tile_ir", "llvm_ir", "ptx")


def explore(arguments: Namespace, options: Options) -> None:
    """Write the explorer as one page that needs no Python and no network."""
    found = programs.read(arguments, options)
    history = found if isinstance(found, History) else programs.compiled(found, options)
    history.to_html(arguments.output)
    if history.failure:
        warnings.warn(f"the page ends where the compilation stopped: {history.failure}", stacklevel=1)
    counts = f"{plural(len(history.steps), 'step')}, {plural(len(history.kernels), 'kernel')}"
    print(f"{counts}." if arguments.is_piped else f"{arguments.output}: {counts}. Open it in a browser.")


def opt(arguments: Namespace, options: Options) -> None:
    """Print the program at one stage, or after the passes that you name."""
    if arguments.list_passes:
        _write(arguments.output, "".join(f"{line}\n" for line in _outline(PIPELINE)))
        return
    stage = arguments.stage
    if stage.endswith("_serialized") and arguments.output is None and sys.stdout.isatty():
        raise InvalidInputError(f"{stage} is binary. Send it to a file with -o, or down a pipe")
    if arguments.passes is not None and stage in _NEEDS_EVERY_PASS:
        raise InvalidInputError(
            f"{stage} needs the whole pipeline. Instead of --passes, use --xla_enable_hlo_passes_only"
        )
    found = programs.read(arguments, options)
    if arguments.passes is not None:
        record = programs.after_passes(programs.module_of(found), ",".join(arguments.passes), options)
        result = export(replace(record, module=record.final), stage)
    elif isinstance(found, History):
        result = found.ir(stage)
    elif stage in INPUT_STAGES:
        result = INPUT_STAGES[stage](found)
    else:
        result = programs.compiled(found, options).ir(stage)
    _write(arguments.output, result)


def compile(arguments: Namespace, options: Options) -> None:
    """List the kernels with their predicted times, and save the compilation to run later. Needs no GPU."""
    compilation = programs.compiled(programs.read(arguments, options), options)
    executable, record = compilation._runnable().executable, compilation._record
    verdicts = budgets.judge(arguments, _totals(compilation) | {"measured_us": None})
    if arguments.output:
        compilation.save(arguments.output)
    rows = [{"kernel": x.name, "emitter": x.emitter, "predicted_us": x.predicted_us} for x in record.kernels]
    total = record.estimate(record.final)
    if arguments.json:
        figures = {
            "predicted_us": total.predicted_us,
            "at_least": total.at_least,
            "memory_bytes": executable.total_bytes,
            "kernels": rows,
        }
        _print_json({"module": record.module.name, "target": record.target, **figures})
    else:
        memory = format_bytes(executable.total_bytes)
        time = floored(f"{total.predicted_us:.1f} µs", total.at_least)
        print(f"{record.module.name} is predicted to take {time} on {record.target}, and needs {memory}.")
        cells = [(x.name, x.emitter, f"{x.predicted_us:.1f}") for x in record.kernels]
        _print_table([("kernel", "emitter", "predicted µs"), *cells])
    budgets.enforce(verdicts)


def run(arguments: Namespace, options: Options) -> None:
    """Run the program, and print a summary of each result."""
    found = programs.read(arguments, options)
    module, on = programs.module_of(found), arguments.on or choose_place(None)
    if on == "interpreter":
        inputs = arrays.read(arguments.inputs, module) if arguments.inputs else arrays.made_up(module)
        results = flatten(evaluate(module, *inputs))
    else:
        given = arrays.read(arguments.inputs, module) if arguments.inputs else None
        compilation = programs.compiled(found, options)
        programs.check_can_run(compilation, on)
        results = flatten(compilation.run(*(given or arrays.made_up(module)), on=on))
    if arguments.output:
        arrays.write(arguments.output, results)
    is_made_up = bool(arrays.wanted(module)) and not arguments.inputs
    summaries = [arrays.summary(each) for each in results]
    if arguments.json:
        _print_json({"module": module.name, "on": on, "made_up_inputs": is_made_up, "results": summaries})
        return
    print(f"{module.name} ran on the {on}{', with made-up inputs' * is_made_up}.")
    for number, (each, array) in enumerate(zip(summaries, results, strict=True)):
        figures = (f"{name} {each[name]:.6g}" for name in ("min", "mean", "max") if each[name] is not None)
        odd = (f"{each[name]} {name}" for name in ("nan", "infinite") if each[name])
        print(f"result {number}: {', '.join([each['shape'], *figures, *odd])}")
        print(np.array2string(arrays.portable(array), threshold=64, edgeitems=2, precision=6))


def profile(arguments: Namespace, options: Options) -> None:
    """Time each kernel on the GPU. With no GPU, show the profile that an .xlab file or a trace holds."""
    found = programs.read(arguments, options)
    inputs = arrays.read(arguments.inputs, programs.module_of(found)) if arguments.inputs else []
    history = found if isinstance(found, XlaHistory) else programs.compiled(found, options)
    if arguments.profile and inputs:
        raise InvalidInputError("with --profile nothing runs, so there is no use for --inputs")
    measured = (arguments.profile and history.last_profile) or history.profile(*inputs)
    verdicts = budgets.judge(arguments, _totals(history))
    if arguments.output:
        history.save(arguments.output)
    if arguments.json:
        names = ("card", "date", "recorded", "target", "program_us", "measured_us", "predicted_us", "samples")
        lists = {"kernels": measured.rows(), "unmatched": measured.unmatched}
        sharded = ("devices", "is_alone") if measured.devices > 1 else ()
        _print_json({name: getattr(measured, name) for name in (*names, *sharded)} | lists)
    else:
        print(measured)
    budgets.enforce(verdicts)


def _totals(history: History) -> dict[str, Any]:
    return totals_of(history._subject())


def _write(path: str | None, content: str | bytes) -> None:
    data = content.encode() if isinstance(content, str) else content
    if path is None:
        sys.stdout.buffer.write(data)
        return
    with replacing(path) as file:
        file.write(data)


def _outline(pipeline: Pipeline, depth: int = 0) -> Iterator[str]:
    for each in pipeline.items:
        if isinstance(each, Pipeline):
            yield "  " * depth + each.name
            yield from _outline(each, depth + 1)
        else:
            yield "  " * depth + each.name + " (required)" * each.required


def _print_json(figures: dict[str, Any]) -> None:
    print(json.dumps(figures, indent=2, allow_nan=False))


def _print_table(rows: Sequence[tuple[str, str, str]]) -> None:
    name, emitter, time = (max(map(len, column)) for column in zip(*rows, strict=True))
    print("\n".join(f"{row[0]:{name}}  {row[1]:{emitter}}  {row[2]:>{time}}" for row in rows))
