"""What an .xlab file holds, to its JSON document and back."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from xlab.cost.targets import DEFAULT_TARGET, TARGETS, Target
from xlab.emitters.parallel import with_code
from xlab.emitters.plans import Plans
from xlab.errors import Error, InternalError, InvalidInputError, UnsupportedError
from xlab.hlo.module import Module
from xlab.options import Options
from xlab.record.executable import Executable
from xlab.record.kernels import Kernel
from xlab.record.plans import Plan
from xlab.record.profile import Profile
from xlab.record.record import Record
from xlab.record.steps import Step
from xlab.record.tile_steps import TileStep
from xlab.runtime.progress import progress
from xlab.storage import archive
from xlab.storage.modules import ModuleWriter, read_modules
from xlab.storage.values import Reader, Writer, fields_of

_Names = tuple[str, ...]
_STEP_FIELDS = {name: kind for name, kind in fields_of(Step).items() if kind is not Module}
_ERRORS: dict[str, type[Error]] = {
    "invalid input": InvalidInputError,
    "unsupported": UnsupportedError,
    "internal": InternalError,
}


@dataclass(frozen=True, kw_only=True)
class Contents:
    """`executable` is the error that running raises, if there is none.

    `own_passes` names the user's passes. They are code, so only their steps are saved.
    """

    record: Record
    target: Target
    options: Options
    executable: Executable | Error
    profile: Profile | None = None
    own_passes: tuple[str, ...] = ()


@dataclass(frozen=True)
class SavedCode:
    llvm_ir: str
    ptx: str
    symbols: tuple[str, ...]
    #: Their programs are kept as text, which no later change to the tile IR can make unreadable.
    steps: tuple[TileStep[str], ...]
    unoptimized_llvm_ir = None


def save(contents: Contents, path: str | os.PathLike[str]) -> None:
    record, values = contents.record, Writer()
    modules = ModuleWriter(values)
    for _ in progress("Generating code", with_code(record.kernels), len(record.kernels)):
        pass
    document = {
        "compiler": record.compiler,
        "module": modules.module(record.module),
        "failure": record.failure,
        "target": values.write(contents.target, Target),
        "options": json.loads(contents.options._portable().to_json()),
        "own_passes": contents.own_passes,
        "steps": [_write_step(each, values, modules) for each in record.steps],
        "kernels": [_write_kernel(each, values, modules) for each in progress("Saving", record.kernels)],
        "profile": values.write(contents.profile, Profile),
        "tables": modules.tables,
    }
    if isinstance(error := contents.executable, Error):
        kind = next((name for name, each in _ERRORS.items() if isinstance(error, each)), "unsupported")
        document["cannot_run"] = {"kind": kind, "message": str(error)}
    else:
        document["executable"] = values.write(contents.executable, Executable)
    archive.write(path, document, list(values.blobs))


def load(source: Path | IO[bytes]) -> Contents:
    document, blobs = archive.read(source)
    with archive.reporting_damage():
        values = Reader(blobs)
        modules = read_modules(document["tables"], values)
        steps = tuple(_read_step(each, values, modules) for each in document["steps"])
        target = _read_target(document["target"], values)
        record = Record(
            module=modules[document["module"]],
            steps=steps,
            kernels=tuple(_read_kernel(each, values, modules) for each in document["kernels"]),
            target=target.label,
            plans=Plans(target),
            failure=values.read(document["failure"], str | None),
            compiler=values.read(document["compiler"], str),
        )
        return Contents(
            record=record,
            target=target,
            options=Options(**document["options"])._portable(),
            executable=_read_executable(document, values),
            profile=values.read(document["profile"], Profile | None),
            own_passes=values.read(document["own_passes"], _Names),
        )


def _write_step(step: Step, values: Writer, modules: ModuleWriter) -> dict[str, Any]:
    sides = {"before": modules.module(step.before), "after": modules.module(step.after)}
    return sides | {name: values.write(getattr(step, name), kind) for name, kind in _STEP_FIELDS.items()}


def _read_step(data: dict[str, Any], values: Reader, modules: list[Module]) -> Step:
    fields = {name: values.read(data[name], kind) for name, kind in _STEP_FIELDS.items() if name in data}
    return Step(before=modules[data["before"]], after=modules[data["after"]], **fields)


def _write_kernel(kernel: Kernel, values: Writer, modules: ModuleWriter) -> dict[str, Any]:
    code = kernel.code
    return {
        "module": modules.module(kernel.module),
        "computation": kernel.computation,
        "instruction": kernel.instruction.id,
        "plan": values.write(kernel.plan, Plan),
        "code": code
        and {
            "llvm_ir": values.blob(code.llvm_ir.encode()),
            "ptx": values.blob(code.ptx.encode()),
            "symbols": code.symbols,
            "steps": [
                [each.name, *(values.blob(str(x).encode()) for x in (each.before, each.after, each.help))]
                for each in code.steps
            ],
        },
    }


def _read_kernel(data: dict[str, Any], values: Reader, modules: list[Module]) -> Kernel:
    module, code = modules[data["module"]], None
    if (stored := data["code"]) is not None:
        llvm_ir, ptx = (values.text(stored[each]) for each in ("llvm_ir", "ptx"))
        steps = tuple(
            TileStep(values.read(name, str), *map(values.text, texts)) for name, *texts in stored["steps"]
        )
        code = SavedCode(llvm_ir, ptx, values.read(stored["symbols"], _Names), steps)
    instruction = module.computations[data["computation"]][data["instruction"]]
    return Kernel(module, data["computation"], instruction, values.read(data["plan"], Plan), code)


def _read_target(data: dict[str, Any], values: Reader) -> Target:
    """What the file does not say of the card comes from today's description of it."""
    stored, today = values.fields(data, Target), TARGETS.get(data["name"], DEFAULT_TARGET)
    return today if all(getattr(today, k) == v for k, v in stored.items()) else replace(today, **stored)


def _read_executable(document: dict[str, Any], values: Reader) -> Executable | Error:
    if (refusal := document.get("cannot_run")) is not None:
        return _ERRORS[refusal["kind"]](str(refusal["message"]))
    return values.read(document["executable"], Executable)
