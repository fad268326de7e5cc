"""The first thing that the explorer asks: the lists of steps and kernels, and which buttons to offer."""

from typing import Any

from xlab.analysis.sharding import is_partitioned
from xlab.emitters.registry import emitter_named
from xlab.hlo.source import NO_METADATA
from xlab.record.logged import DumpedKernel
from xlab.record.wording import dotted, floored, format_bytes, format_time, plural
from xlab.views.kernels.figures import repeats, weight_in_a_run
from xlab.views.subject import Subject


def outline(subject: Subject) -> dict[str, Any]:
    record = subject.record
    slowest = max(map(weight_in_a_run, record.kernels), default=0) or 1
    return {
        "name": record.module.name,
        "summary": _summary(subject),
        "failure": record.failure,
        "compiler": record.compiler,
        "notes": list(subject.notes),
        "isTimed": any(isinstance(each, DumpedKernel) and each.time for each in record.kernels),
        "isFragment": subject.is_fragment,
        "isSharded": is_partitioned(record.final) and not subject.is_fragment,
        "hasPlaces": any(x.metadata != NO_METADATA for x in record.final.instructions() if x.operands),
        "fusionSnapshot": record.fusion_step,
        "steps": [{"name": x.name, "path": x.path, "changed": x.changed} for x in record.steps],
        "kernels": [
            {
                "id": each.instruction.id,
                "name": each.name,
                "emitter": each.emitter,
                "help": emitter_named(each.emitter).help,
                "time": repeats(each).factor * (weight_in_a_run(each) > 0) + each.format_weight(),
                "share": weight_in_a_run(each) / slowest,
            }
            for each in record.kernels
        ],
        "canWhatIf": subject.what_if is not None,
        "canAskXlab": subject.second_opinion is not None,
        "canMeasure": subject.profile is not None,
        "switchable": subject.switchable if subject.what_if else (),
    }


def _summary(subject: Subject) -> str:
    record = subject.record
    profile = subject.last_profile()
    kernels, buffers = plural(len(record.kernels), "kernel"), record.buffers
    if record.compiler != "xlab":
        return dotted(
            f"compiled by {record.compiler} for {record.target}",
            "" if record.failure else kernels,
            f"recorded {format_time(profile.program_us)}" if profile and profile.recorded else "",
            f"{format_bytes(buffers.total_bytes)} allocated" if buffers else "",
        )
    if subject.is_fragment or record.failure:
        return ""
    total = record.estimate(record.final)
    return dotted(
        f"{kernels} by {record.compiler}",
        f"predicted {floored(format_time(total.predicted_us), total.at_least)} on {record.target}",
        f"peak {floored(format_bytes(buffers.peak_bytes), record.hides_workspaces)}" if buffers else "",
    )
